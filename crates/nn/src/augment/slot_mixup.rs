//! Slot-Mixup: two bags are encoded, their summaries mixed slot by slot, and their labels with them.
//! Together with subsampling it is SubMix.

use milbench_core::{random::Rng, run::Example, spec::Positive};

use super::{Augmentation, Partner, Step, partners};
use crate::{batch::Lesson, model::Pass, network::Network};

pub struct SlotMixup {
    pub alpha: Positive,
    /// Late mix: earlier epochs are plain.
    pub first_epoch: u32,
    pub train: Vec<Example>,
}

impl Augmentation for SlotMixup {
    fn partner(&self, example: Example, epoch: u32, rng: &mut Rng) -> Option<Partner> {
        (epoch >= self.first_epoch)
            .then(|| Partner::weighted(partners::other(example, &self.train, rng), self.alpha, rng))
    }

    fn lesson<'a>(&self, Step { own, partner }: Step<'a>, _: &Network, _: &mut Pass) -> Lesson<'a> {
        let Some((partner, lambda)) = partner else { return Lesson::new(own.bag, own.target) };
        Lesson { bag: own.bag, target: own.target.mix(&partner.target, lambda), partner: Some((partner.bag, lambda)) }
    }
}
