//! Per-feature standardisation.

use serde::{Deserialize, Serialize};

use crate::MappedBag;

/// `(x - mean) * inverse_sd` has mean 0 and variance 1 over the patches that it was fitted on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Scaling {
    pub mean: Vec<f32>,
    pub inverse_sd: Vec<f32>,
}

impl Scaling {
    /// A feature that is constant in these bags is only centred.
    pub fn fit(bags: &[&MappedBag]) -> Self {
        let dim = bags[0].dim;
        let patches = bags.iter().map(|bag| bag.patches).sum::<usize>() as f64;
        // Summing around the first patch keeps a constant feature's variance exactly 0.
        let origin = &bags[0].values()[..dim];
        let mut sums = vec![(0.0, 0.0); dim];
        for patch in bags.iter().flat_map(|bag| bag.values().chunks_exact(dim)) {
            for ((sum, squares), (&value, &origin)) in sums.iter_mut().zip(patch.iter().zip(origin)) {
                let offset = f64::from(value) - f64::from(origin);
                *sum += offset;
                *squares += offset * offset;
            }
        }
        let moments = sums.iter().zip(origin).map(|(&(sum, squares), &origin)| {
            let offset = sum / patches;
            let inverse_sd = (squares / patches - offset * offset).sqrt().recip() as f32;
            ((f64::from(origin) + offset) as f32, if inverse_sd.is_finite() { inverse_sd } else { 1.0 })
        });
        let (mean, inverse_sd) = moments.unzip();
        Self { mean, inverse_sd }
    }
}
