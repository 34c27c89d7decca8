//! Subsampling: a training step sees a fresh random part of its bag.

use milbench_core::{
    random::Rng,
    spec::{Rate, Subsample},
};

/// `max(1, ⌊rate·patches⌋)`, or the fixed count. A bag that has fewer stays whole.
pub fn count(patches: usize, size: Subsample) -> usize {
    match size {
        // Without the nudge, 0.29 × 100 would round down to 28.
        Subsample::Share(Rate(rate)) => ((rate * patches as f64 + 1e-9) as usize).max(1),
        Subsample::Fixed { count } => patches.min(count.get() as usize),
    }
}

/// That many distinct rows, in stored order.
pub fn draw(patches: usize, size: Subsample, rng: &mut Rng) -> Vec<i64> {
    let drawn = rand::seq::index::sample(rng, patches, count(patches, size));
    let mut rows: Vec<i64> = drawn.into_iter().map(|row| row as i64).collect();
    rows.sort_unstable();
    rows
}

#[cfg(test)]
mod tests {
    use milbench_core::random::Key;

    use super::*;

    #[test]
    fn draws_the_floor_of_the_share_but_at_least_one() {
        let mut rng = Key::new(0).rng();
        for (patches, rate, count) in
            [(100, 0.29, 29), (19, 0.1, 1), (4, 0.1, 1), (1, 0.1, 1), (7, 1.0, 7), (10_000, 0.2, 2000)]
        {
            let rows = draw(patches, Subsample::Share(Rate(rate)), &mut rng);
            assert_eq!(rows.len(), count);
            assert!(rows.is_sorted_by(|a, b| a < b) && rows[count - 1] < patches as i64);
        }
        let fixed = Subsample::Fixed { count: milbench_core::spec::Count::new(5) };
        assert_eq!([3, 5, 900].map(|patches| draw(patches, fixed, &mut rng).len()), [3, 5, 5]);
    }

    #[test]
    fn every_patch_is_as_likely_as_any_other() {
        let (mut rng, mut seen) = (Key::new(0).rng(), [0; 10]);
        (0..5000).flat_map(|_| draw(10, Subsample::Share(Rate(0.2)), &mut rng)).for_each(|row| seen[row as usize] += 1);
        assert!(seen.iter().all(|count| (880..1120).contains(count)), "{seen:?}");
    }
}
