//! One method's runs under one metric: the interval of their mean, and its difference from another method's.

use std::collections::BTreeSet;

use milbench_core::task::{Prediction, metrics::Metric};

use crate::{
    Difference, Interval, Noise, TAIL, TestSet, bootstrap, critical,
    influence::{average, influence},
    variance::{Runs, Score, Variance},
};

/// One seed on one fold.
pub struct Run<'a> {
    pub seed: u64,
    pub fold: usize,
    /// Each selected epoch's predictions, in the order of the fold's test slides.
    pub models: Vec<&'a [Prediction]>,
}

pub struct Sample {
    metric: Metric,
    runs: Runs,
    /// Those who were tested, and those of them in the smallest group that the metric compares.
    patients: Vec<usize>,
    fewest: f64,
}

impl Sample {
    /// `None` if the metric has no interval: it is ECE, it is undefined in a run, or a class has one patient in a test set.
    pub fn new(metric: Metric, tests: &[TestSet], runs: &[Run], seeds_span_folds: bool) -> Option<Self> {
        let score = |Run { seed, fold, models }: &Run| {
            let test = &tests[*fold];
            let by_slide = models.iter().map(|model| influence(metric, &test.labels, model));
            let by_slide = average(by_slide.collect::<Option<Vec<_>>>()?.into_iter())?;
            let mut by_patient = vec![0.0; test.cohort];
            for ((influence, &patient), &label) in by_slide.into_iter().zip(&test.patients).zip(&test.labels) {
                // Deviations from a sample's own mean are too small by this much.
                let peers = Some(test.peers(metric, label) as f64).filter(|&peers| peers > 1.0)?;
                by_patient[patient] += influence * (peers / (peers - 1.0)).sqrt();
            }
            Some(((*fold, *seed), Score { value: test.score(metric, models)?, by_patient }))
        };
        let scores = runs.iter().map(score).collect::<Option<_>>()?;
        let folds = BTreeSet::from_iter(runs.iter().map(|run| run.fold));
        let slides =
            folds.iter().flat_map(|&fold| tests[fold].labels.iter().copied().zip(tests[fold].patients.iter().copied()));
        let everyone = TestSet::all([slides.clone().collect()]).pop()?;
        let fewest = everyone.labels.iter().map(|&label| everyone.peers(metric, label)).min()? as f64;
        let patients = BTreeSet::from_iter(slides.map(|(_, patient)| patient)).into_iter().collect();
        Some(Self { metric, runs: Runs { scores, seeds_span_folds }, patients, fewest })
    }

    pub fn noise(&self) -> Noise {
        self.runs.noise()
    }

    fn variance(&self, mean: &Score, sets: &[&Runs]) -> Variance {
        Variance::of(mean, &Vec::from_iter(sets.iter().filter_map(|runs| runs.scatter())), self.fewest - 1.0)
    }

    /// The largest share of patients that could well have been missed altogether.
    fn unseen_share(&self) -> f64 {
        1.0 - TAIL.powf(self.fewest.recip())
    }

    pub fn interval(&self, resamples: usize) -> Interval {
        let mean = self.runs.mean();
        let (value, variance) = (mean.value, self.variance(&mean, &[&self.runs]));
        let reach = critical(variance.freedom) * variance.total.sqrt();
        let [low, high] = if self.metric == Metric::Nll {
            // The patients' share of the reach is replaced by the bootstrap's, and training's is taken as a factor.
            let training = (reach.powi(2) - critical(self.fewest - 1.0).powi(2) * mean.variance()).max(0.0).sqrt();
            let by_patient = Vec::from_iter(self.patients.iter().map(|&patient| mean.by_patient[patient]));
            let [below, above] = bootstrap::reach(&by_patient, resamples).map(|t| t * mean.variance().sqrt());
            let [shrunk, grown] = [-training, training].map(|step| value * (step / value).exp_m1());
            [(value - below.hypot(shrunk)).max(0.0), value + above.hypot(grown)]
        } else if variance.is_zero() || !(1e-12..1.0 - 1e-12).contains(&value) {
            [value - value * self.unseen_share(), value + (1.0 - value) * self.unseen_share()]
        } else {
            // On the scale of log odds, where the spread depends less on the value.
            let factor = (reach / (value * (1.0 - value))).exp();
            [factor, factor.recip()].map(|factor| value / (value + (1.0 - value) * factor))
        };
        Interval { low, high }
    }

    /// This method less `reference`, whose samples are of the same test sets. `None` unless both ran on the same folds.
    pub fn less(&self, reference: &Self) -> Option<(Difference, Noise)> {
        let (own, other) = (&self.runs, &reference.runs);
        let by_fold = own.by_fold().less(&other.by_fold())?;
        let (mean, noise) = (own.mean().less(&other.mean()), own.noise().max(other.noise()));
        let variance = match own.less(other) {
            Some(paired) => self.variance(&mean, &[&paired]),
            None if noise == Noise::Folds => self.variance(&mean, &[&by_fold]),
            None => self.variance(&mean, &[own, other]),
        };
        if !variance.is_zero() {
            let difference = Difference::new(mean.value, variance.total.sqrt(), variance.freedom);
            let (Interval { low, high }, most) =
                (difference.interval, if self.metric == Metric::Nll { f64::INFINITY } else { 1.0 });
            return Some((
                Difference { interval: Interval { low: low.max(-most), high: high.min(most) }, ..difference },
                noise,
            ));
        }
        // Every patient shows the same difference, which leaves the sign test.
        let (value, reach) = (mean.value, if self.metric == Metric::Nll { 0.0 } else { self.unseen_share() });
        let p = if value.abs() < 1e-12 { 1.0 } else { 0.5f64.powf(self.fewest - 1.0) };
        Some((Difference { value, interval: Interval { low: value - reach, high: value + reach }, p }, noise))
    }
}
