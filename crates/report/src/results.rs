//! An experiment's runs, and the statistics that its table shows.

use milbench_core::{
    run::{RunRecord, Size, Timing},
    spec::{BagOf, Variant},
    split::Fold,
    task::{Classification, Label, metrics::Metric},
};
use statrs::statistics::Statistics;

pub struct Results {
    pub experiment: String,
    pub cohort: String,
    /// The cohort's own caveat, such as that it is a demonstration.
    pub caveat: Option<String>,
    /// How the command line changed the spec.
    pub changes: Vec<String>,
    pub notes: Vec<String>,
    pub bag_of: BagOf,
    pub task: Classification,
    pub slides: Vec<Slide>,
    pub folds: Vec<Fold>,
    pub seeds: Vec<u64>,
    pub threads: usize,
    pub rows: Vec<RowResults>,
}

pub struct Slide {
    pub id: String,
    pub patient: String,
    pub label: Label,
}

pub struct RowResults {
    pub name: String,
    pub variants: Vec<VariantResults>,
    pub trials: Vec<Trial>,
    /// Of the [`Self::representative`] variant, if it was timed.
    pub timing: Option<Result<Timing, String>>,
}

pub struct VariantResults {
    pub variant: Variant,
    pub size: Result<Size, String>,
}

/// One seed on one fold, with an outcome for each variant.
pub struct Trial {
    pub seed: u64,
    pub fold: usize,
    pub outcomes: Vec<Outcome>,
}

pub struct Outcome {
    /// Or why the run failed.
    pub record: Result<RunRecord, String>,
    pub device: String,
}

impl Trial {
    /// The variant with the best validation result; the first of equals. If any variant failed there is no fair choice.
    pub fn chosen(&self) -> Option<(usize, &RunRecord)> {
        let records: Option<Vec<&RunRecord>> =
            self.outcomes.iter().map(|outcome| outcome.record.as_ref().ok()).collect();
        records?.into_iter().enumerate().min_by(|a, b| a.1.validation().best_first(&b.1.validation()))
    }
}

impl RowResults {
    /// The trials that finished, each with its chosen variant and that variant's record.
    pub fn finished(&self) -> impl Iterator<Item = (&Trial, usize, &RunRecord)> {
        self.trials.iter().filter_map(|trial| trial.chosen().map(|(variant, record)| (trial, variant, record)))
    }

    pub fn failed(&self) -> usize {
        self.trials.len() - self.finished().count()
    }

    pub fn times_chosen(&self, variant: usize) -> usize {
        self.finished().filter(|&(_, chosen, _)| chosen == variant).count()
    }

    /// The variant that was chosen most often, whose costs the row shows.
    pub fn representative(&self) -> usize {
        (0..self.variants.len()).rev().max_by_key(|&variant| self.times_chosen(variant)).unwrap_or(0)
    }

    pub fn size(&self) -> Option<Size> {
        self.variants[self.representative()].size.clone().ok()
    }

    pub fn seconds(&self) -> Option<Timing> {
        self.timing.clone()?.ok()
    }
}

/// A mean and a sample standard deviation, each `None` where it is undefined.
#[derive(Debug, Clone, Copy)]
pub struct Spread {
    pub mean: Option<f64>,
    pub sd: Option<f64>,
}

impl Results {
    /// A run's result: the mean of the test metric over its selected epochs.
    pub fn score(&self, fold: usize, record: &RunRecord, metric: Metric) -> Option<f64> {
        let labels: Vec<Label> = self.folds[fold].test.iter().map(|&slide| self.slides[slide].label).collect();
        let scores: Option<Vec<f64>> = record.selected.iter().map(|epoch| metric.score(&labels, &epoch.test)).collect();
        Some(scores?.mean())
    }

    /// Over a row's finished runs. A metric that is undefined in any of them is undefined for the row.
    pub fn spread(&self, row: &RowResults, metric: Metric) -> Spread {
        let scores: Option<Vec<f64>> =
            row.finished().map(|(trial, _, record)| self.score(trial.fold, record, metric)).collect();
        let scores = scores.unwrap_or_default();
        let defined = |value: f64| Some(value).filter(|value| !value.is_nan());
        Spread { mean: defined(scores.iter().mean()), sd: defined(scores.iter().std_dev()) }
    }

    pub fn any_failed(&self) -> bool {
        self.rows.iter().any(|row| row.failed() > 0)
    }
}
