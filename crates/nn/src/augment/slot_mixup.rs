//! Slot-Mixup: two bags are encoded, their summaries mixed slot by slot, and their labels with them.
//! Together with subsampling it is SubMix.

use milbench_core::{random::Rng, run::Example, spec::Positive};
use rand::RngExt;
use tch::Tensor;

use super::{Objective, Partner, Plain, Step};

pub struct SlotMixup {
    pub alpha: Positive,
    /// Late mix: earlier epochs are plain.
    pub first_epoch: u32,
    pub train: Vec<Example>,
}

impl Objective for SlotMixup {
    fn partner(&self, example: Example, epoch: u32, rng: &mut Rng) -> Option<Partner> {
        (epoch >= self.first_epoch).then(|| Partner::weighted(partner(example, &self.train, rng), self.alpha, rng))
    }

    fn loss(&self, step: Step) -> Tensor {
        let Step { network, own, partner: Some((partner, lambda)), mut pass } = step else { return Plain.loss(step) };
        let target = own.target.mix(&partner.target, lambda);
        let [a, b] = [own.bag, partner.bag].map(|bag| network.encode(bag, &mut pass));
        network.summary_loss(&a.mix(&b, lambda), &target, &mut pass)
    }
}

/// Any other training slide, or the slide itself if it is the only one.
fn partner(example: Example, train: &[Example], rng: &mut Rng) -> Example {
    loop {
        let drawn = train[rng.random_range(..train.len())];
        if drawn != example || train.len() == 1 {
            return drawn;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use milbench_core::random::Key;

    use super::*;

    #[test]
    fn a_partner_is_any_other_slide() {
        let train: Vec<Example> = (0..4).map(|slide| Example { slide, label: slide % 2 }).collect();
        let mut rng = Key::new(0).rng();
        let drawn: BTreeSet<usize> = (0..100).map(|_| partner(train[1], &train, &mut rng).slide).collect();
        assert_eq!(drawn, BTreeSet::from([0, 2, 3]));
        assert_eq!(partner(train[0], &train[..1], &mut rng), train[0]);
    }
}
