//! The runs that an experiment consists of: every variant, on every fold, with every seed.

use milbench_core::{
    problem::{Problem, Problems, Result},
    run::{Example, RunSpec},
    spec::Settings,
};
use milbench_data::Cohort;
use milbench_nn::network::{Network, Shape};

use crate::inputs::Inputs;

const RUN_LIMIT: usize = 100_000;

/// A run, by its indices into the rows, the row's variants, the seeds and the folds.
#[derive(Debug, Clone, Copy)]
pub struct RunId {
    pub row: usize,
    pub variant: usize,
    pub seed: usize,
    pub fold: usize,
}

pub struct Plan<'a> {
    pub inputs: &'a Inputs,
    pub cohort: &'a Cohort,
    /// By row, then seed, then fold, then variant.
    pub runs: Vec<RunId>,
}

impl<'a> Plan<'a> {
    /// Refuses any method that cannot be built for this cohort.
    pub fn new(inputs: &'a Inputs, cohort: &'a Cohort) -> Result<Self> {
        let mut plan = Self { inputs, cohort, runs: Vec::new() };
        if plan.unfiltered_runs() > RUN_LIMIT {
            return Err(Problem::new(format!(
                "the experiment has {} runs; the limit is {RUN_LIMIT}",
                plan.unfiltered_runs()
            ))
            .into());
        }
        let shape = Shape {
            dim: cohort.dim() as i64,
            width: inputs.cohort.spec.width.dim(),
            outputs: cohort.task.outputs() as i64,
        };
        let mut problems = Problems::default();
        for (index, row) in inputs.rows.iter().enumerate() {
            if let Some(fault) = row.variants.iter().find_map(|variant| Network::check(&variant.settings, shape).err())
            {
                problems.push(fault.at(format_args!("method `{}`", row.name)));
            }
            for seed in 0..inputs.seeds.len() {
                for fold in 0..cohort.folds.len() {
                    plan.runs.extend((0..row.variants.len()).map(|variant| RunId { row: index, variant, seed, fold }));
                }
            }
        }
        problems.or(plan)
    }

    /// The number of runs without `--only`.
    pub fn unfiltered_runs(&self) -> usize {
        self.inputs.all_variants * self.inputs.seeds.len() * self.cohort.folds.len()
    }

    pub fn spec(&self, run: RunId) -> RunSpec {
        let Self { inputs, cohort, .. } = self;
        let fold = &cohort.folds[run.fold];
        let examples = |slides: &[usize]| {
            slides.iter().map(|&slide| Example { slide, label: cohort.slides[slide].label }).collect()
        };
        RunSpec {
            settings: self.settings(run).clone(),
            task: cohort.task.clone(),
            standardize: inputs.cohort.spec.standardize,
            width: inputs.cohort.spec.width.get(),
            seed: inputs.seeds[run.seed],
            fold: run.fold,
            train: examples(&fold.train),
            val: examples(&fold.val),
            test: fold.test.clone(),
        }
    }

    pub fn settings(&self, run: RunId) -> &Settings {
        &self.inputs.rows[run.row].variants[run.variant].settings
    }

    /// Whether a worker that has done `first` can start `second` from the same pretrained weights.
    pub fn share_pretraining(&self, first: RunId, second: RunId) -> bool {
        let [a, b] = [first, second].map(|run| (self.settings(run).pretraining(), run.seed, run.fold));
        a.0.is_some() && a == b
    }

    /// For messages.
    pub fn describe(&self, run: RunId) -> String {
        let row = &self.inputs.rows[run.row];
        let variant =
            if row.variants.len() > 1 { format!(" ({})", row.variants[run.variant].name) } else { String::new() };
        format!("{}{variant}, seed {}, fold {}", row.name, self.inputs.seeds[run.seed], run.fold)
    }
}
