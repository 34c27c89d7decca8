//! RankMix. Chen and Lu, "RankMix: Data Augmentation for Weakly Supervised Learning of Classifying Whole Slide
//! Images with Diverse Sizes and Imbalanced Categories", CVPR 2023.
//!
//! The larger of two bags is cut to the size of the smaller, keeping the patches that speak most for its own
//! label, in stored order. The two are then mixed patch by patch, before the stem.

use milbench_core::{random::Rng, run::Example, spec, task::Label};
use rand::seq::IndexedRandom;
use tch::Tensor;

use super::{Objective, Partner, Step};
use crate::ops;

pub(super) struct RankMix {
    options: spec::RankMix,
    /// The training slides of each class.
    classes: Vec<Vec<Example>>,
}

impl RankMix {
    pub fn new(options: spec::RankMix, train: &[Example]) -> Self {
        let mut sorted = train.to_vec();
        sorted.sort_by_key(|example| example.label);
        Self { options, classes: sorted.chunk_by(|a, b| a.label == b.label).map(<[_]>::to_vec).collect() }
    }

    /// A class first, then one of its slides, so that rare classes are partners as often as common ones.
    fn draw(&self, rng: &mut Rng) -> Example {
        *self.classes.choose(rng).and_then(|class| class.choose(rng)).expect("there are training slides")
    }
}

impl Objective for RankMix {
    fn partner(&self, _: Example, _: u32, rng: &mut Rng) -> Option<Partner> {
        Some(Partner::weighted(self.draw(rng), self.options.alpha, rng))
    }

    fn loss(&self, Step { network, own, partner, mut pass }: Step) -> Tensor {
        let (partner, lambda) = partner.expect("every step has one");
        let patch_logits = |bag: &Tensor| network.patch_logits(bag).expect("a network for RankMix classifies patches");
        let mixed = mix([&own, &partner].map(|each| (each.bag.rows(), each.label)), lambda, patch_logits);
        let mixed = pass.dropout(&mixed, self.options.dropout.0, None);
        network.loss(&mixed, &own.target.mix(&partner.target, lambda), &mut pass)
    }
}

/// `lambda` of the first bag and the rest of the second. `patch_logits` gives a bag's `[patches, classes]`.
pub fn mix(bags: [(&Tensor, Label); 2], lambda: f64, patch_logits: impl Fn(&Tensor) -> Tensor) -> Tensor {
    let _no_grad = tch::no_grad_guard();
    let size = ops::rows(bags[0].0).min(ops::rows(bags[1].0));
    let [a, b] = bags.map(|(bag, label)| {
        if ops::rows(bag) == size {
            return bag.shallow_clone();
        }
        let (_, ranking) = patch_logits(bag).select(1, label as i64).sort_stable(true, 0, true);
        bag.index_select(0, &ranking.narrow(0, 0, size).sort(0, false).0)
    });
    b.lerp(&a, lambda)
}

#[cfg(test)]
mod tests {
    use milbench_core::random::Key;

    use super::*;

    #[test]
    fn the_one_slide_of_a_rare_class_is_half_of_all_partners() {
        let train: Vec<Example> = (0..20).map(|slide| Example { slide, label: usize::from(slide == 7) }).collect();
        let (rankmix, mut rng) = (RankMix::new(spec::RankMix::default(), &train), Key::new(0).rng());
        let rare = (0..1000).filter(|_| rankmix.draw(&mut rng).slide == 7).count();
        assert!((440..560).contains(&rare), "{rare}");
    }
}
