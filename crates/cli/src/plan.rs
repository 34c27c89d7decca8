//! The runs that a command needs on one cohort. A run that several rows or tables ask for is listed once.

use std::collections::HashMap;

use milbench_core::{
    problem::{Problem, Problems, Result},
    run::{Example, RunSpec},
    spec::{Figure, MonteCarlo, Row, Settings, Variant},
    store::RunStore,
};
use milbench_data::Cohort;
use milbench_nn::{
    SavedRun,
    network::{Network, Shape},
};
use milbench_report::{Outcome, Results, RowResults, Trial, VariantResults};
use rayon::prelude::*;

use crate::{
    cohort::ChosenCohort,
    identity::{FoldDigest, MethodDigest},
    inputs::{Inputs, Part},
    table,
};

const RUN_LIMIT: usize = 100_000;

pub struct Run<'a> {
    pub id: String,
    pub pretraining: Option<String>,
    pub settings: &'a Settings,
    pub seed: u64,
    pub fold: usize,
    /// The first row that asks for it, with the variant if it has several.
    pub method: String,
    /// The ways in which it is to be tested and is not yet.
    pub tests: Vec<(String, Option<MonteCarlo>)>,
    pub needs: Needs,
}

impl Run<'_> {
    pub fn name(&self) -> String {
        format!("{}, seed {}, fold {}", self.method, self.seed, self.fold)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Training,
    /// Its weights are stored.
    Testing,
    Nothing,
}

pub struct Plan<'a> {
    pub chosen: &'a ChosenCohort,
    pub cohort: &'a Cohort,
    pub runs: Vec<Run<'a>>,
    /// Each part on this cohort, with its experiment's place and its table, in which nothing is loaded yet.
    pub tables: Vec<(usize, &'a Part, Results)>,
    /// The number of runs without `--only`, and if none were shared.
    pub unfiltered_runs: usize,
    pub folds: Vec<FoldDigest>,
    /// For each run, if they are given.
    pub threads: Option<usize>,
    pub with_weights: bool,
    places: HashMap<String, usize>,
}

impl<'a> Plan<'a> {
    /// For the cohort at `place`. Refuses any method that cannot be built for it.
    pub fn new(
        inputs: &'a Inputs,
        place: usize,
        cohort: &'a Cohort,
        store: &RunStore,
        with_weights: bool,
    ) -> Result<Self> {
        let draws_maps =
            |(index, _): (usize, &Part)| inputs.experiments[index].spec.figures.contains(&Figure::Heatmaps);
        let with_weights = with_weights || inputs.parts_of(place).any(draws_maps);
        let runs_of = |(index, part): (usize, &Part)| part.all_variants * inputs.experiments[index].spec.seeds.len();
        let unfiltered_runs = inputs.parts_of(place).map(runs_of).sum::<usize>() * cohort.folds.len();
        if unfiltered_runs > RUN_LIMIT {
            let problem = Problem::new(format!("the sweep has {unfiltered_runs} runs; the limit is {RUN_LIMIT}"));
            return Err(problem.hint("runs are grid points × seeds × folds; split the experiment").into());
        }
        let (chosen, folds, (runs, tables, places)) =
            (&inputs.cohorts[place], FoldDigest::all(cohort), Default::default());
        let (mut plan, mut problems) = (
            Self {
                chosen,
                cohort,
                runs,
                tables,
                unfiltered_runs,
                folds,
                threads: inputs.threads,
                with_weights,
                places,
            },
            Problems::default(),
        );
        for (index, part) in inputs.parts_of(place) {
            for row in &part.rows {
                let check = |variant: &Variant| Network::check(&variant.settings, plan.shape(&variant.settings)).err();
                problems.0.extend(
                    row.variants.iter().find_map(check).map(|fault| fault.at(format_args!("method `{}`", row.name))),
                );
            }
            let experiment = &inputs.experiments[index];
            let rows = part.rows.iter().map(|row| plan.add(row, &experiment.spec.seeds)).collect();
            let table = problems.collect(table::describe(chosen, cohort, experiment, part, &inputs.changes, rows));
            plan.tables.extend(table.map(|table| (index, part, table)));
        }
        let draws_curves = plan.tables.iter().any(|(.., table)| table.figures.contains(&Figure::Training));
        plan.runs.par_iter_mut().for_each(|run| {
            let folder = store.run(&run.id);
            let has_curve = !draws_curves || folder.read_curve().is_some();
            run.tests.retain(|(test, _)| !has_curve || folder.read_test(test).is_none());
            let lacks_model = with_weights && !SavedRun::new(run.settings, run.seed, run.fold, &folder).is_whole();
            run.needs = match (run.tests.is_empty() && !lacks_model, folder.weights().exists()) {
                (true, _) => Needs::Nothing,
                (false, true) => Needs::Testing,
                (false, false) => Needs::Training,
            };
        });
        problems.or(plan)
    }

    fn add(&mut self, row: &'a Row, seeds: &[u64]) -> RowResults {
        let digests = Vec::from_iter(row.variants.iter().map(|variant| MethodDigest::of(&variant.settings)));
        let (mut trials, folds) = (Vec::new(), if row.predictions.is_some() { 0 } else { self.folds.len() });
        for (&seed, fold) in seeds.iter().flat_map(|seed| (0..folds).map(move |fold| (seed, fold))) {
            let outcomes = row.variants.iter().zip(&digests).map(|(variant, digest)| {
                let method = || {
                    if row.variants.len() > 1 {
                        format!("{} ({})", row.name, variant.name)
                    } else {
                        row.trained_as.clone()
                    }
                };
                self.need(&variant.settings, digest, seed, fold, method)
            });
            trials.push(Trial { seed, fold, outcomes: outcomes.collect() });
        }
        let variants =
            row.variants.iter().map(|variant| VariantResults { variant: variant.clone(), size: None }).collect();
        let (name, trained_as, method) = (row.name.clone(), row.trained_as.clone(), row.method.clone());
        RowResults { name, trained_as, method, variants, trials, timing: None, imported: None, scores: Vec::new() }
    }

    fn need(
        &mut self,
        settings: &'a Settings,
        digest: &MethodDigest,
        seed: u64,
        fold: usize,
        method: impl Fn() -> String,
    ) -> Outcome {
        let (id, test) = (digest.run(&self.folds[fold], seed), digest.test(&self.folds[fold]));
        let place = *self.places.entry(id.clone()).or_insert_with(|| {
            let (id, pretraining) = (id.clone(), digest.pretraining(&self.folds[fold], seed));
            self.runs.push(Run {
                id,
                pretraining,
                settings,
                seed,
                fold,
                method: method(),
                tests: Vec::new(),
                needs: Needs::Training,
            });
            self.runs.len() - 1
        });
        let tests = &mut self.runs[place].tests;
        if tests.iter().all(|(known, _)| *known != test) {
            tests.push((test.clone(), settings.monte_carlo()));
        }
        Outcome { run: id, test, first_stage: self.runs[place].pretraining.clone(), failure: None, loaded: None }
    }

    /// The runs behind a table, each once.
    pub fn runs_of<'t>(&self, outcomes: impl Iterator<Item = &'t Outcome>) -> Vec<&Run<'a>> {
        let places: std::collections::BTreeSet<usize> = outcomes.map(|outcome| self.places[&outcome.run]).collect();
        places.into_iter().map(|place| &self.runs[place]).collect()
    }

    pub fn count(&self, needs: Needs) -> usize {
        self.runs.iter().filter(|run| run.needs == needs).count()
    }

    pub fn shape(&self, settings: &Settings) -> Shape {
        Shape::of(settings, self.cohort.dim(), &self.cohort.task)
    }

    pub fn spec(&self, settings: &Settings, seed: u64, fold: usize) -> RunSpec {
        let (cohort, split) = (self.cohort, &self.cohort.folds[fold]);
        let examples = |slides: &[usize]| {
            slides.iter().map(|&slide| Example { slide, label: cohort.slides[slide].label }).collect()
        };
        RunSpec {
            settings: settings.clone(),
            task: cohort.task.clone(),
            seed,
            fold,
            train: examples(&split.train),
            val: examples(&split.val),
            test: split.test.clone(),
        }
    }
}
