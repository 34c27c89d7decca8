//! Ways to draw a training slide.

use milbench_core::{random::Rng, run::Example, spec::Positive};
use rand::{RngExt, seq::IndexedRandom};
use rand_distr::Beta;

#[derive(Clone, Copy)]
pub struct Partner {
    pub example: Example,
    /// How the two are weighed.
    pub lambda: f64,
}

impl Partner {
    /// With λ ~ Beta(α, α).
    pub(super) fn weighted(example: Example, Positive(alpha): Positive, rng: &mut Rng) -> Self {
        Self { example, lambda: rng.sample(Beta::new(alpha, alpha).expect("alpha is positive")) }
    }
}

/// Any other training slide, or the slide itself if it is the only one.
pub(super) fn other(example: Example, train: &[Example], rng: &mut Rng) -> Example {
    loop {
        let drawn = train[rng.random_range(..train.len())];
        if drawn != example || train.len() == 1 {
            return drawn;
        }
    }
}

/// The training slides of each class that has any.
pub struct Classes(Vec<Vec<Example>>);

impl Classes {
    pub fn of(train: &[Example]) -> Self {
        let mut sorted = train.to_vec();
        sorted.sort_by_key(|example| example.label);
        Self(sorted.chunk_by(|a, b| a.label == b.label).map(<[_]>::to_vec).collect())
    }

    /// A class first, then one of its slides, so that rare classes come as often as common ones.
    pub fn balanced(&self, rng: &mut Rng) -> Example {
        *self.0.choose(rng).and_then(|class| class.choose(rng)).expect("there are training slides")
    }

    /// Of the same class, and possibly the slide itself.
    pub(super) fn alike(&self, example: Example, rng: &mut Rng) -> Example {
        let class = self.0.iter().find(|class| class[0].label == example.label);
        *class.and_then(|class| class.choose(rng)).expect("it is a training slide")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use milbench_core::random::Key;

    use super::*;

    #[test]
    fn a_partner_is_any_other_slide_or_any_of_the_class() {
        let train: Vec<Example> = (0..4).map(|slide| Example { slide, label: slide % 2 }).collect();
        let mut rng = Key::new(0).rng();
        let drawn: BTreeSet<usize> = (0..100).map(|_| other(train[1], &train, &mut rng).slide).collect();
        assert_eq!(drawn, BTreeSet::from([0, 2, 3]));
        assert_eq!(other(train[0], &train[..1], &mut rng), train[0]);
        let drawn: BTreeSet<usize> = (0..100).map(|_| Classes::of(&train).alike(train[1], &mut rng).slide).collect();
        assert_eq!(drawn, BTreeSet::from([1, 3]));
    }

    #[test]
    fn the_one_slide_of_a_rare_class_is_half_of_all_balanced_draws() {
        let train: Vec<Example> = (0..20).map(|slide| Example { slide, label: usize::from(slide == 7) }).collect();
        let (classes, mut rng) = (Classes::of(&train), Key::new(0).rng());
        let rare = (0..1000).filter(|_| classes.balanced(&mut rng).slide == 7).count();
        assert!((440..560).contains(&rare), "{rare}");
    }
}
