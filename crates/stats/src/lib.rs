//! Intervals and paired tests over patients and training runs, as `docs/statistics.md` describes them.

mod bootstrap;
mod delong;
mod influence;
mod sample;
mod test_set;
mod variance;

pub use bootstrap::RESAMPLES;
pub use delong::delong;
pub use influence::influence;
pub use sample::{Run, Sample};
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};
pub use test_set::TestSet;
pub use variance::Noise;

/// The chance that is left on each side of an interval.
const TAIL: f64 = 0.025;

/// At 95%.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

/// One result less another, with its two-sided p-value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Difference {
    pub value: f64,
    pub interval: Interval,
    pub p: f64,
}

impl Difference {
    /// By Student's t, which is the normal distribution if `freedom` is infinite.
    fn new(value: f64, standard_error: f64, freedom: f64) -> Self {
        let (reach, t) = (critical(freedom) * standard_error, (value / standard_error).abs());
        let tail = if freedom.is_finite() { student(freedom).sf(t) } else { Normal::standard().sf(t) };
        Self { value, interval: Interval { low: value - reach, high: value + reach }, p: 2.0 * tail }
    }
}

fn student(freedom: f64) -> StudentsT {
    StudentsT::new(0.0, 1.0, freedom).expect("there is at least one degree of freedom")
}

/// The standard errors that an interval reaches to each side.
fn critical(freedom: f64) -> f64 {
    if freedom.is_finite() {
        student(freedom).inverse_cdf(1.0 - TAIL)
    } else {
        Normal::standard().inverse_cdf(1.0 - TAIL)
    }
}

/// Holm's adjustment, over the tests that could be made.
pub fn holm(p: &[Option<f64>]) -> Vec<Option<f64>> {
    let mut made = Vec::from_iter(p.iter().enumerate().filter_map(|(place, &p)| Some((p?, place))));
    made.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut adjusted, mut highest) = (vec![None; p.len()], 0f64);
    for (rank, &(p, place)) in made.iter().enumerate() {
        highest = highest.max(p * (made.len() - rank) as f64).min(1.0);
        adjusted[place] = Some(highest);
    }
    adjusted
}
