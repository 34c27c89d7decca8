//! An experiment's runs on one cohort, and the statistics that its table shows.

use std::collections::HashMap;

use milbench_core::{
    run::{Curve, ImportedRun, RunRecord, Size, Timing},
    spec::{BagOf, Figure, Grouping, Settings, TableLayout, Variant},
    split::Fold,
    store::RunStore,
    task::{Classification, Label, Prediction, metrics::Metric},
};
use milbench_stats::{Run, TestSet};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use statrs::statistics::Statistics;

use crate::analysis::{self, Analysis};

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
    /// The place of the row that the others are compared with.
    #[serde(default)]
    pub reference: usize,
    /// Columns of the label table, each with every slide's value.
    #[serde(default)]
    pub by: Vec<(String, Vec<String>)>,
    #[serde(default)]
    pub source: Source,
    #[serde(skip)]
    pub analysis: Analysis,
}

/// What the methods paragraph and an ensemble need to know of the inputs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Source {
    pub software: Option<String>,
    pub encoder: Option<String>,
    /// The least, the median and the most of a bag.
    pub patches: Option<[usize; 3]>,
    /// `None` for folds that were imported.
    pub dealt_by: Option<Grouping>,
    /// If the cohort names it.
    pub label_column: Option<String>,
    /// What was selected by `where` or let through by `allow`, naming no slide.
    #[serde(default)]
    pub conditions: Vec<String>,
    /// For each class, the labels that it covers.
    pub covers: Vec<Vec<String>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Slide {
    pub id: String,
    pub patient: String,
    pub label: Label,
    /// The first slide that is of its patient, whatever the table calls them.
    pub person: Option<usize>,
    /// The slides whose patches it holds: each one's name, and the checksum of its features.
    #[serde(default)]
    pub parts: Vec<(String, String)>,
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
    /// In place of variants and trials.
    pub imported: Option<Imported>,
    /// For each of [`Self::tested`].
    #[serde(skip)]
    pub scores: Vec<Scores>,
}

/// The predictions of a model that was trained elsewhere.
#[derive(Clone, Serialize, Deserialize)]
pub struct Imported {
    pub file: String,
    pub runs: Vec<ImportedRun>,
}

/// A run's result under each of [`Metric::ALL`].
pub type Scores = [Option<f64>; Metric::ALL.len()];

/// A run that a row reports, wherever it was trained.
pub struct Tested<'a> {
    pub run: Run<'a>,
    /// Of its models.
    pub epochs: Vec<Option<u32>>,
    pub variant: &'a str,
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
    pub scores: Scores,
    /// Read only for a figure that needs it.
    pub curve: Curve,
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

    pub fn tested(&self) -> Vec<Tested<'_>> {
        let trained = self.finished().map(|(&Trial { seed, fold, .. }, variant, run)| Tested {
            run: Run { seed, fold, models: models(&run.record) },
            epochs: run.record.selected.iter().map(|selected| Some(selected.epoch)).collect(),
            variant: &self.variants[variant].variant.name,
        });
        let imported =
            self.imported.iter().flat_map(|imported| &imported.runs).map(|&ImportedRun { seed, fold, ref epochs }| {
                let (epochs, models) = epochs.iter().map(|(epoch, model)| (*epoch, model.as_slice())).unzip();
                Tested { run: Run { seed, fold, models }, epochs, variant: "" }
            });
        trained.chain(imported).collect()
    }

    pub fn runs(&self) -> Vec<Run<'_>> {
        self.tested().into_iter().map(|tested| tested.run).collect()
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

    /// `None` for a model that was trained elsewhere.
    pub fn settings(&self) -> Option<&Settings> {
        Some(&self.variants.get(self.representative())?.variant.settings)
    }

    pub fn size(&self) -> Option<Size> {
        self.variants.get(self.representative())?.size.clone()?.ok()
    }

    /// Its size, unless it is a user's module, whose operations cannot be counted.
    pub fn counted(&self) -> Option<Size> {
        self.size().filter(|size| size.macs > 0)
    }

    pub fn seconds(&self) -> Option<&Timing> {
        self.timing.as_ref()?.as_ref().ok()
    }

    /// Over the finished runs. A metric that is undefined in any of them is undefined for the row.
    pub fn spread(&self, metric: Metric) -> Spread {
        Spread::of(
            &self.scores.iter().map(|scores| scores[metric as usize]).collect::<Option<Vec<f64>>>().unwrap_or_default(),
        )
    }
}

fn models(record: &RunRecord) -> Vec<&[Prediction]> {
    record.selected.iter().map(|selected| selected.test.as_slice()).collect()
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
        let (tests, wants_curves) = (self.fold_tests(), self.figures.contains(&Figure::Training));
        let score = |fold: usize, models: &[&[Prediction]]| Metric::ALL.map(|metric| tests[fold].score(metric, models));
        let read = |outcome: &Outcome, fold: usize| {
            let folder = store.run(&outcome.run);
            let record = folder.read_test(&outcome.test)?;
            let curve = if wants_curves { folder.read_curve()? } else { Curve::new() };
            Some(Loaded { scores: score(fold, &models(&record)), record, curve })
        };
        let trials = self.rows.par_iter_mut().flat_map(|row| &mut row.trials);
        let outcomes =
            trials.flat_map(|Trial { fold, outcomes, .. }| outcomes.par_iter_mut().map(|outcome| (*fold, outcome)));
        let is_lost = |(fold, outcome): (usize, &mut Outcome)| {
            outcome.loaded = read(outcome, fold);
            let is_lost = outcome.loaded.is_none() && outcome.failure.is_none();
            let failure = outcome.failure.take().unwrap_or_else(|| "it is no longer in the store".into());
            outcome.failure = outcome.loaded.is_none().then_some(failure);
            usize::from(is_lost)
        };
        let lost = outcomes.map(is_lost).sum();
        self.rows.par_iter_mut().for_each(|row| {
            row.scores = match row.imported {
                Some(_) => row.runs().iter().map(|run| score(run.fold, &run.models)).collect(),
                None => row.finished().map(|(.., run)| run.scores).collect(),
            }
        });
        lost
    }

    /// Between [`Self::load`] and drawing anything.
    pub fn analyse(&mut self) {
        self.analysis = analysis::of(self);
    }

    /// One for each list of slides.
    pub fn test_sets<'a>(&self, lists: impl IntoIterator<Item = &'a Vec<usize>>) -> Vec<TestSet> {
        let mut people = HashMap::new();
        let mut member = |slide: usize| {
            let Slide { label, person, patient, .. } = &self.slides[slide];
            (*label, *people.entry(person.ok_or(patient)).or_insert(slide))
        };
        TestSet::all(lists.into_iter().map(|slides| slides.iter().map(|&slide| member(slide)).collect()))
    }

    pub fn fold_tests(&self) -> Vec<TestSet> {
        self.test_sets(self.folds.iter().map(|fold| &fold.test))
    }

    pub fn has_fixed_test(&self) -> bool {
        self.folds.iter().all(|fold| fold.test == self.folds[0].test)
    }

    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.rows.iter().flat_map(RowResults::outcomes)
    }

    pub fn any_failed(&self) -> bool {
        self.outcomes().any(|outcome| outcome.loaded.is_none())
    }
}
