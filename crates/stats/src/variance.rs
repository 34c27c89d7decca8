//! The variance of a mean over runs, from patients and from training together.
//!
//! This is Obuchowski and Rockette's analysis of several readers on the same cases, with a run for a reader.

use std::collections::BTreeMap;

use crate::influence::average;

/// What shows how much the result varies from one training to the next. The later, the weaker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Noise {
    Seeds,
    /// Folds differ in more than their seed, so this overstates it.
    Folds,
    LeftOut,
}

/// A result, and how far each patient moves it.
#[derive(Clone)]
pub struct Score {
    pub value: f64,
    pub by_patient: Vec<f64>,
}

impl Score {
    pub fn mean<'a>(scores: impl IntoIterator<Item = &'a Self>) -> Self {
        let scores = Vec::from_iter(scores);
        Self {
            value: scores.iter().map(|score| score.value).sum::<f64>() / scores.len() as f64,
            by_patient: average(scores.iter().map(|score| score.by_patient.clone())).unwrap_or_default(),
        }
    }

    pub fn less(&self, other: &Self) -> Self {
        let by_patient = self.by_patient.iter().zip(&other.by_patient).map(|(own, other)| own - other).collect();
        Self { value: self.value - other.value, by_patient }
    }

    /// Over new patients, for these very models.
    pub fn variance(&self) -> f64 {
        self.by_patient.iter().map(|influence| influence * influence).sum()
    }
}

/// By fold, then seed.
#[derive(Clone)]
pub struct Runs {
    pub scores: BTreeMap<(usize, u64), Score>,
    /// Whether one seed's runs may be alike, as when they start from the same weights.
    pub seeds_span_folds: bool,
}

/// How runs that should be equal scatter, as a variance of their mean.
pub struct Scatter {
    variance: f64,
    /// What the choice of patients explains of it, and so is in their variance too.
    from_patients: f64,
    freedom: f64,
    /// Whether it rests on whole seeds, of which there are so few that Satterthwaite's rule would trust it too far.
    is_of_seeds: bool,
}

impl Runs {
    pub fn mean(&self) -> Score {
        Score::mean(self.scores.values())
    }

    fn grouped<K: Ord>(&self, key: fn(&(usize, u64)) -> K) -> BTreeMap<K, Vec<&Score>> {
        let mut groups = BTreeMap::<K, Vec<&Score>>::new();
        self.scores.iter().for_each(|(run, score)| groups.entry(key(run)).or_default().push(score));
        groups
    }

    pub fn noise(&self) -> Noise {
        match self.grouped(|run| run.0).len() {
            folds if folds < self.scores.len() => Noise::Seeds,
            1 => Noise::LeftOut,
            _ => Noise::Folds,
        }
    }

    /// Each fold's mean, as its only run.
    pub fn by_fold(&self) -> Self {
        let means = self.grouped(|run| run.0).into_iter().map(|(fold, runs)| ((fold, 0), Score::mean(runs)));
        Self { scores: means.collect(), seeds_span_folds: false }
    }

    /// Run by run; `None` unless they have the same seeds and folds.
    pub fn less(&self, other: &Self) -> Option<Self> {
        let differences =
            self.scores.iter().zip(other.scores.values()).map(|((&run, own), other)| (run, own.less(other)));
        self.scores.keys().eq(other.scores.keys()).then(|| Self {
            scores: differences.collect(),
            seeds_span_folds: self.seeds_span_folds || other.seeds_span_folds,
        })
    }

    pub fn scatter(&self) -> Option<Scatter> {
        Some(match self.noise() {
            Noise::LeftOut => return None,
            Noise::Folds => Scatter::within(vec![self.scores.values().collect()]),
            Noise::Seeds if self.seeds_span_folds || self.grouped(|run| run.0).len() == 1 => {
                let seeds = Vec::from_iter(self.grouped(|run| run.1).into_values().map(Score::mean));
                Scatter { is_of_seeds: true, ..Scatter::within(vec![seeds.iter().collect()]) }
            }
            Noise::Seeds => Scatter::within(self.grouped(|run| run.0).into_values().collect()),
        })
    }
}

impl Scatter {
    fn within(groups: Vec<Vec<&Score>>) -> Self {
        let count = groups.iter().map(Vec::len).sum::<usize>() as f64;
        let (freedom, mut squares) = (count - groups.len() as f64, [0.0; 2]);
        for group in groups {
            let mean = Score::mean(group.iter().copied());
            for deviation in group.into_iter().map(|score| score.less(&mean)) {
                squares = [squares[0] + deviation.value.powi(2), squares[1] + deviation.variance()];
            }
        }
        let [variance, from_patients] = squares.map(|squares| squares / freedom / count);
        Self { variance, from_patients, freedom, is_of_seeds: false }
    }
}

pub struct Variance {
    pub total: f64,
    /// Satterthwaite's degrees of freedom.
    pub freedom: f64,
}

impl Variance {
    /// Of `mean`, which is of one set of runs, or is the difference of independent sets.
    pub fn of(mean: &Score, scatters: &[Scatter], patient_freedom: f64) -> Self {
        let sum = |of: fn(&Scatter) -> f64| scatters.iter().map(of).sum::<f64>();
        let shared = (mean.variance() - sum(|scatter| scatter.from_patients)).max(0.0);
        // Training cannot make a result steadier than it is for fixed models.
        let total = (shared + sum(|scatter| scatter.variance)).max(mean.variance());
        // With `total` in place of its own variance, a scatter's t counts in step with its share, as Cochran and Cox have it.
        let own = |scatter: &Scatter| {
            scatter.variance * if scatter.is_of_seeds { total } else { scatter.variance } / scatter.freedom
        };
        let unsteadiness = scatters.iter().map(own).sum::<f64>() + shared.powi(2) / patient_freedom;
        Self {
            total,
            freedom: (total.powi(2) / unsteadiness).min(patient_freedom + sum(|scatter| scatter.freedom)).max(1.0),
        }
    }

    /// Rounding aside.
    pub fn is_zero(&self) -> bool {
        self.total < 1e-24
    }
}
