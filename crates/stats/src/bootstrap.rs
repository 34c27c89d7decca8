//! The studentised bootstrap over patients. A few confident mistakes make NLL too skewed for a symmetric interval.

use milbench_core::random::Key;
use rand::Rng;

use crate::TAIL;

pub const RESAMPLES: usize = 10_000;

/// How many standard errors the interval reaches below and above a mean that the patients move so.
pub fn reach(by_patient: &[f64], resamples: usize) -> [f64; 2] {
    let (mut rng, count) = (Key::new(0).child("bootstrap").rng(), by_patient.len());
    let mut draws = vec![0; 4 * count];
    let statistic = |_| {
        rng.fill_bytes(&mut draws);
        let drawn =
            draws.as_chunks().0.iter().map(|&draw| by_patient[(u32::from_le_bytes(draw) as usize * count) >> 32]);
        let (sum, squares) = drawn.fold((0.0, 0.0), |(sum, squares), own| (sum + own, squares + own * own));
        let spread = (squares - sum * sum / count as f64).max(0.0).sqrt();
        // A resample of one patient, over and over, has no spread to divide by.
        (spread > 1e-6 * squares.sqrt()).then(|| sum / spread)
    };
    let mut statistics = Vec::from_iter((0..resamples).filter_map(statistic));
    statistics.sort_unstable_by(f64::total_cmp);
    let quantile = |share: f64| statistics.get((share * statistics.len() as f64) as usize).map_or(0.0, |t| t.abs());
    [quantile(1.0 - TAIL), quantile(TAIL)]
}
