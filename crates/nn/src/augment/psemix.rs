//! PseMix. Liu, Ji, Zhang and Ye, "Pseudo-Bag Mixup Augmentation for Multiple Instance Learning-Based Whole Slide
//! Image Classification", IEEE Transactions on Medical Imaging 2024.
//!
//! ```text
//! divide   once: patches are binned by their cosine to the bag's mean, the bins refined by cosine k-means into
//!          phenotypes, and each phenotype dealt evenly into n pseudo-bags
//! mix      with k = ⌊λ (n + 1)⌋: k of the bag's pseudo-bags, and by chance n − k of another's beside them,
//!          in which case the label has the weight k / n
//! ```
//!
//! On a small bag the chosen pseudo-bags may all be empty. The other side then stands alone, under its own label.

use milbench_core::{
    random::{Key, Rng},
    run::Example,
    spec,
};
use rand::{RngExt, seq::SliceRandom};
use tch::{Kind, Tensor};

use super::{
    Augmentation, Labelled, Partner, Step,
    clusters::{self, Clusters, PerSlide},
    partners,
};
use crate::{batch::Lesson, model::Pass, network::Network, ops};

const ITERATIONS: u32 = 8;

pub fn phenotypes(bag: &Tensor, count: i64) -> Clusters {
    // A patch's own length does not change which mean is nearest in angle.
    let likeness = |means: &Tensor| ops::linear(&clusters::unit(means), bag, None);
    let cosines =
        likeness(&bag.mean_dim(0, true, None)).view(-1) / bag.norm_scalaropt_dim(2, 1, false).clamp_min(1e-12);
    let bins = ((cosines + 1.0) * (count as f64 / 2.0)).to_kind(Kind::Int64).clamp(0, count - 1);
    clusters::refine(bag, clusters::grouped(&bins), ITERATIONS, |means| clusters::by_score(&likeness(means)))
}

/// The patches of each pseudo-bag, in stored order.
pub fn deal(phenotypes: Clusters, count: usize, rng: &mut Rng) -> Vec<Vec<i64>> {
    let mut pseudo_bags = vec![Vec::new(); count];
    for mut patches in phenotypes {
        patches.shuffle(rng);
        pseudo_bags.shuffle(rng);
        patches.into_iter().enumerate().for_each(|(turn, patch)| pseudo_bags[turn % count].push(patch));
    }
    pseudo_bags.iter_mut().for_each(|patches| patches.sort_unstable());
    pseudo_bags
}

/// One of the two bags of a step.
pub struct Side<'a> {
    pub bag: &'a Tensor,
    pub pseudo_bags: &'a [Vec<i64>],
    /// Their numbers, in random order.
    pub order: Vec<i64>,
}

/// The new bag, and the weight of the first side's label.
pub fn mix([own, other]: [Side; 2], lambda: f64, joins: bool) -> (Tensor, f64) {
    let count = own.pseudo_bags.len();
    let kept = ((lambda * (count + 1) as f64) as usize).min(count);
    let take = |side: &Side, number: usize| {
        let rows =
            Vec::from_iter(side.order[..number].iter().flat_map(|&chosen| &side.pseudo_bags[chosen as usize]).copied());
        (!rows.is_empty()).then(|| ops::upload(&rows, side.bag.device()))
    };
    match (take(&own, kept), take(&other, count - kept)) {
        (Some(a), Some(b)) if joins => {
            let sizes = [&a, &b].map(ops::rows);
            let mixed =
                own.bag.new_empty([sizes[0] + sizes[1], ops::width(own.bag)], (own.bag.kind(), own.bag.device()));
            for ((side, rows), part) in [(own, a), (other, b)].into_iter().zip(mixed.split_with_sizes(sizes, 0)) {
                drop(side.bag.index_select_out(&part, 0, &rows));
            }
            (mixed, kept as f64 / count as f64)
        }
        (Some(a), _) => (own.bag.index_select(0, &a), 1.0),
        (None, Some(b)) => (other.bag.index_select(0, &b), 0.0),
        (None, None) => (own.bag.shallow_clone(), 1.0),
    }
}

pub(super) struct PseMix {
    options: spec::PseMix,
    train: Vec<Example>,
    divided: PerSlide<Vec<Vec<i64>>>,
}

impl PseMix {
    pub fn new(options: spec::PseMix, train: &[Example], key: Key) -> Self {
        Self { options, train: train.to_vec(), divided: PerSlide::new(key) }
    }
}

impl Augmentation for PseMix {
    fn partner(&self, example: Example, _: u32, rng: &mut Rng) -> Option<Partner> {
        Some(Partner::weighted(partners::other(example, &self.train, rng), self.options.alpha, rng))
    }

    fn lesson<'a>(&self, Step { own, partner }: Step<'a>, _: &Network, pass: &mut Pass) -> Lesson<'a> {
        let ((partner, lambda), options) = (partner.expect("every step has one"), self.options);
        let divide = |slide: &Labelled| {
            self.divided.get(slide, |bag, rng| {
                deal(phenotypes(bag, options.phenotypes.dim()), options.pseudo_bags.get() as usize, rng)
            })
        };
        let divided = [&own, &partner].map(|slide| (slide.bag.rows(), divide(slide)));
        let sides = divided.each_ref().map(|(bag, pseudo_bags)| Side {
            bag,
            pseudo_bags,
            order: pass.shuffle(options.pseudo_bags.dim()),
        });
        let (bag, weight) = mix(sides, lambda, pass.rng().random_bool(options.chance.0));
        let target = match weight {
            0.0 => partner.target,
            1.0 => own.target,
            _ => own.target.mix(&partner.target, weight),
        };
        Lesson::new(&bag, target)
    }
}
