//! The slides that a fold is tested on, and whose they are.

use std::collections::{HashMap, HashSet};

use milbench_core::task::{Label, Prediction, metrics::Metric};

pub struct TestSet {
    pub labels: Vec<Label>,
    /// Each slide's, numbered from 0 over all the folds.
    pub(crate) patients: Vec<usize>,
    /// The patients of all the folds.
    pub cohort: usize,
    /// The patients here, and those who have a slide of each class.
    pub everyone: usize,
    pub(crate) by_class: Vec<usize>,
}

impl TestSet {
    /// From each fold's test slides: their labels, and any numbers that tell their patients apart.
    pub fn all(folds: impl IntoIterator<Item = Vec<(Label, usize)>>) -> Vec<Self> {
        let mut numbers = HashMap::new();
        let set = |slides: Vec<(Label, usize)>| {
            let mut by_class = vec![0; slides.iter().map(|&(label, _)| label + 1).max().unwrap_or(0)];
            slides.iter().collect::<HashSet<_>>().into_iter().for_each(|&(label, _)| by_class[label] += 1);
            let (labels, patients): (_, Vec<usize>) = slides.into_iter().unzip();
            let everyone = patients.iter().collect::<HashSet<_>>().len();
            let number = |patient| {
                let next = numbers.len();
                *numbers.entry(patient).or_insert(next)
            };
            Self { labels, patients: patients.into_iter().map(number).collect(), cohort: 0, everyone, by_class }
        };
        let sets = Vec::from_iter(folds.into_iter().map(set));
        sets.into_iter().map(|set| Self { cohort: numbers.len(), ..set }).collect()
    }

    /// A run's result: the mean over its models. `None` if it is undefined for any.
    pub fn score(&self, metric: Metric, models: &[&[Prediction]]) -> Option<f64> {
        let sum: Option<f64> = models.iter().map(|model| metric.score(&self.labels, model)).sum();
        Some(sum? / models.len() as f64)
    }

    /// The patients that a metric compares a slide of this label with.
    pub(crate) fn peers(&self, metric: Metric, label: Label) -> usize {
        if matches!(metric, Metric::Acc | Metric::Nll) { self.everyone } else { self.by_class[label] }
    }
}
