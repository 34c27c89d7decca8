//! An experiment's runs on one cohort, and the statistics that its table shows.

use milbench_core::{
    run::{Curve, RunRecord, Size, Timing},
    spec::{BagOf, Figure, Settings, TableLayout, Variant},
    split::Fold,
    store::RunStore,
    task::{Classification, Label, metrics::Metric},
};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use statrs::statistics::Statistics;

/// Saved as it is, less what [`Self::load`] reads from the store.
#[derive(Clone, Serialize, Deserialize)]
pub struct Results {
    pub experiment: String,
    pub cohort: String,
    /// The experiment's and the cohort's own, such as that it is a demonstration.
    pub caveats: Vec<String>,
    /// How the command line changed the spec.
    pub changes: Vec<String>,
    pub notes: Vec<String>,
    /// The experiment's cohorts that are not here yet.
    pub absent: Vec<String>,
    /// The paper's name for the cohort and its features.
    pub published: Option<String>,
    pub layout: TableLayout,
    pub figures: Vec<Figure>,
    pub bag_of: BagOf,
    /// Features per patch.
    pub dim: usize,
    pub task: Classification,
    pub slides: Vec<Slide>,
    pub folds: Vec<Fold>,
    pub seeds: Vec<u64>,
    pub rows: Vec<RowResults>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Slide {
    pub id: String,
    pub patient: String,
    pub label: Label,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RowResults {
    pub name: String,
    /// The name without any MC inference.
    pub trained_as: String,
    /// The name without its grid point.
    pub method: String,
    pub variants: Vec<VariantResults>,
    pub trials: Vec<Trial>,
    /// Of the [`Self::representative`] variant, if it was timed.
    pub timing: Option<Result<Timing, String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct VariantResults {
    pub variant: Variant,
    pub size: Option<Result<Size, String>>,
}

/// One seed on one fold, with an outcome for each variant.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub seed: u64,
    pub fold: usize,
    pub outcomes: Vec<Outcome>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    /// Its names in the store.
    pub run: String,
    pub test: String,
    /// The run that it starts from.
    pub first_stage: Option<String>,
    /// Why it is not there.
    pub failure: Option<String>,
    #[serde(skip)]
    pub loaded: Option<Loaded>,
}

#[derive(Clone)]
pub struct Loaded {
    pub record: RunRecord,
    /// In the order of [`Metric::ALL`].
    scores: [Option<f64>; 4],
    /// Read only for a figure that needs it.
    pub curve: Curve,
}

impl Loaded {
    /// A run's result: the mean of the test metric over its selected epochs.
    pub fn score(&self, metric: Metric) -> Option<f64> {
        self.scores[metric as usize]
    }
}

impl Outcome {
    pub fn record(&self) -> Option<&RunRecord> {
        Some(&self.loaded.as_ref()?.record)
    }
}

impl Trial {
    /// The variant with the best validation result; the first of equals. If any variant failed there is no fair choice.
    pub fn chosen(&self) -> Option<(usize, &Loaded)> {
        let all = self.outcomes.iter().map(|outcome| outcome.loaded.as_ref()).collect::<Option<Vec<_>>>()?;
        all.into_iter().enumerate().min_by(|a, b| a.1.record.validation().best_first(&b.1.record.validation()))
    }
}

impl RowResults {
    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.trials.iter().flat_map(|trial| &trial.outcomes)
    }

    /// The trials that finished, each with its chosen variant and that variant's run.
    pub fn finished(&self) -> impl Iterator<Item = (&Trial, usize, &Loaded)> {
        self.trials.iter().filter_map(|trial| trial.chosen().map(|(variant, run)| (trial, variant, run)))
    }

    pub fn failed(&self) -> usize {
        self.trials.len() - self.finished().count()
    }

    /// For each variant.
    pub fn times_chosen(&self) -> Vec<usize> {
        let mut times = vec![0; self.variants.len()];
        self.finished().for_each(|(_, variant, _)| times[variant] += 1);
        times
    }

    /// The variant that was chosen most often, whose costs the row shows.
    pub fn representative(&self) -> usize {
        self.times_chosen()
            .into_iter()
            .enumerate()
            .rev()
            .max_by_key(|&(_, times)| times)
            .map_or(0, |(variant, _)| variant)
    }

    pub fn settings(&self) -> &Settings {
        &self.variants[self.representative()].variant.settings
    }

    pub fn size(&self) -> Option<Size> {
        self.variants[self.representative()].size.clone()?.ok()
    }

    pub fn seconds(&self) -> Option<&Timing> {
        self.timing.as_ref()?.as_ref().ok()
    }

    /// Over the finished runs. A metric that is undefined in any of them is undefined for the row.
    pub fn spread(&self, metric: Metric) -> Spread {
        Spread::of(
            &self.finished().map(|(.., run)| run.score(metric)).collect::<Option<Vec<f64>>>().unwrap_or_default(),
        )
    }
}

/// A mean and a sample standard deviation, each `None` where it is undefined.
#[derive(Debug, Clone, Copy)]
pub struct Spread {
    pub mean: Option<f64>,
    pub sd: Option<f64>,
    pub runs: usize,
}

impl Spread {
    pub fn of(values: &[f64]) -> Self {
        let defined = |value: f64| Some(value).filter(|value| !value.is_nan());
        Self { mean: defined(values.mean()), sd: defined(values.std_dev()), runs: values.len() }
    }
}

impl Results {
    /// Reads and scores every run. Gives the number that are neither stored nor known to have failed.
    pub fn load(&mut self, store: &RunStore) -> usize {
        let labels: Vec<Vec<Label>> =
            self.folds.iter().map(|fold| fold.test.iter().map(|&slide| self.slides[slide].label).collect()).collect();
        let wants_curves = self.figures.contains(&Figure::Training);
        let read = |outcome: &Outcome, labels: &[Label]| {
            let folder = store.run(&outcome.run);
            let record = folder.read_test(&outcome.test)?;
            let score = |metric: Metric| {
                Some(
                    record
                        .selected
                        .iter()
                        .map(|epoch| metric.score(labels, &epoch.test))
                        .collect::<Option<Vec<f64>>>()?
                        .mean(),
                )
            };
            let curve = if wants_curves { folder.read_curve()? } else { Curve::new() };
            Some(Loaded { scores: Metric::ALL.map(score), record, curve })
        };
        let trials = self.rows.par_iter_mut().flat_map(|row| &mut row.trials);
        let outcomes =
            trials.flat_map(|Trial { fold, outcomes, .. }| outcomes.par_iter_mut().map(|outcome| (*fold, outcome)));
        let is_lost = |(fold, outcome): (usize, &mut Outcome)| {
            outcome.loaded = read(outcome, &labels[fold]);
            let is_lost = outcome.loaded.is_none() && outcome.failure.is_none();
            let failure = outcome.failure.take().unwrap_or_else(|| "it is no longer in the store".into());
            outcome.failure = outcome.loaded.is_none().then_some(failure);
            usize::from(is_lost)
        };
        outcomes.map(is_lost).sum()
    }

    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.rows.iter().flat_map(RowResults::outcomes)
    }

    pub fn any_failed(&self) -> bool {
        self.outcomes().any(|outcome| outcome.loaded.is_none())
    }
}
