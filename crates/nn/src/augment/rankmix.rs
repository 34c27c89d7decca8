//! RankMix. Chen and Lu, "RankMix: Data Augmentation for Weakly Supervised Learning of Classifying Whole Slide
//! Images with Diverse Sizes and Imbalanced Categories", CVPR 2023.
//!
//! The larger of two bags is cut to the size of the smaller, keeping the patches that speak most for its own
//! label, in stored order. The two are then mixed patch by patch, before the stem.

use milbench_core::{random::Rng, run::Example, spec, task::Label};
use tch::Tensor;

use super::{Augmentation, Classes, Partner, Step};
use crate::{batch::Lesson, model::Pass, network::Network, ops};

pub(super) struct RankMix {
    pub options: spec::RankMix,
    pub classes: Classes,
}

impl Augmentation for RankMix {
    fn partner(&self, _: Example, _: u32, rng: &mut Rng) -> Option<Partner> {
        Some(Partner::weighted(self.classes.balanced(rng), self.options.alpha, rng))
    }

    fn lesson<'a>(&self, Step { own, partner }: Step<'a>, network: &Network, pass: &mut Pass) -> Lesson<'a> {
        let (partner, lambda) = partner.expect("every step has one");
        let patch_logits = |bag: &Tensor| network.patch_logits(bag).expect("a network for RankMix classifies patches");
        let mixed = mix([&own, &partner].map(|each| (each.bag.rows(), each.example.label)), lambda, patch_logits);
        Lesson::new(&pass.dropout(&mixed, self.options.dropout.0, None), own.target.mix(&partner.target, lambda))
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
