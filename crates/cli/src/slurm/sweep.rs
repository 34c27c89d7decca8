//! `milbench run --slurm`: an array that trains, then a job that writes the tables.
//!
//! The jobs read the experiment as it was resolved here, so its spec may be edited while they wait.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use milbench_core::{
    atomic,
    problem::{self, Problem, count},
    store::{self, RunStore},
};
use milbench_nn::device::Device;
use serde::{Deserialize, Serialize};

use super::{Batch, Queued, Resources, TASK_LIMIT, packing, queue};
use crate::{
    args::{RunArgs, Shard},
    inputs::Inputs,
    plan::{Needs, Plan},
    say,
    sweep::Sweep,
};

const INPUTS: &str = "inputs.json";
const RECORD: &str = "submission.json";
/// A shorter task would be mostly queueing and starting up.
const LEAST_TASK_SECONDS: f64 = 600.0;
/// Runs are timed here on one core. This only sizes the array, and is an estimate.
const CORES_PER_GPU: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct Submission {
    pub experiment: String,
    /// Slurm's ids.
    pub array: Option<String>,
    pub tables: Option<String>,
    pub tasks: Vec<Vec<Assigned>>,
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Assigned {
    pub run: String,
    pub name: String,
    /// It is done when it has these.
    pub tests: Vec<String>,
}

impl Submission {
    pub fn read(folder: &Path) -> Option<Self> {
        Some(Self { folder: folder.to_owned(), ..store::read(&folder.join(RECORD))? })
    }

    /// The oldest first.
    pub fn all(store: &RunStore) -> Vec<Self> {
        let mut folders = Vec::from_iter(
            fs::read_dir(store.0.join("slurm")).into_iter().flatten().flatten().map(|entry| entry.path()),
        );
        folders.sort();
        folders.iter().filter_map(|folder| Self::read(folder)).collect()
    }

    /// Counted from 1.
    pub fn queued<'q>(&self, queue: &'q [Queued], task: usize) -> Option<&'q Queued> {
        queue.iter().find(|queued| Some(&queued.job) == self.array.as_ref() && queued.task == Some(task))
    }

    pub fn runs_of(&self, shard: Shard) -> impl Iterator<Item = String> {
        self.tasks.get(shard.number - 1).into_iter().flatten().map(|own| own.run.clone())
    }

    fn failures_file(&self, task: usize) -> PathBuf {
        self.folder.join(format!("failures-{task}.json"))
    }

    /// By run.
    pub fn failures(&self) -> HashMap<String, String> {
        (1..=self.tasks.len())
            .filter_map(|task| store::read::<HashMap<_, _>>(&self.failures_file(task)))
            .flatten()
            .collect()
    }

    pub fn note_failures(&self, shard: Shard, failures: &HashMap<String, String>) -> Result<()> {
        Ok(store::write(&self.failures_file(shard.number), failures)?)
    }

    /// A task that cannot start fails all its runs.
    pub fn note_refusal(&self, shard: Shard, reason: &str) -> Result<()> {
        self.note_failures(shard, &self.runs_of(shard).map(|run| (run, reason.to_owned())).collect())
    }

    /// Runs are named by their inputs, so changed inputs would leave a task nothing to do.
    pub fn check(&self, plans: &[Plan]) -> problem::Result<()> {
        let planned: HashSet<&String> = plans.iter().flat_map(|plan| &plan.runs).map(|run| &run.id).collect();
        let problem =
            Problem::new("the labels, features or splits have changed since the submission").hint("submit again");
        if self.tasks.iter().flatten().all(|own| planned.contains(&own.run)) { Ok(()) } else { Err(problem.into()) }
    }

    /// What the jobs of the submission in `folder` work from.
    pub fn open(folder: &Path) -> problem::Result<(Self, Inputs)> {
        let opened = Self::read(folder).zip(store::read(&folder.join(INPUTS)));
        Ok(opened.ok_or_else(|| Problem::in_file(folder, "is no submission that this milbench can read"))?)
    }
}

pub fn submit(args: &RunArgs, inputs: &Inputs, plans: &[Plan], store: &RunStore) -> Result<()> {
    let (cluster, threads) = (&args.cluster, inputs.threads.unwrap_or(1));
    let mut batch =
        Batch::new(cluster, Resources::new(cluster, &args.device, threads, args.memory), &store.0.join("slurm"))?;
    batch.only_prints |= args.dry_run;
    let (taken, mut after) = in_hand(store, plans)?;
    let mut left = Vec::new();
    for plan in plans {
        let runs =
            Vec::from_iter(plan.runs.iter().filter(|run| run.needs != Needs::Nothing && !taken.contains(&run.id)));
        let seconds = Sweep::new(args, &[Device::Cpu], plan, store).gently().estimate(&runs)?;
        left.extend(runs.into_iter().zip(seconds));
    }
    // Two cohorts may share runs.
    let mut by_id = HashMap::new();
    left.retain(|(run, _)| by_id.insert(&run.id, *run).is_none());
    let (units, Resources { gpus, cpus, .. }) = (packing::units(left), batch.resources);
    let tasks = cluster.tasks.unwrap_or_else(|| match gpus {
        0 => packing::task_count(&units, (cpus / threads).max(1), LEAST_TASK_SECONDS),
        gpus => packing::task_count(&units, gpus, LEAST_TASK_SECONDS * CORES_PER_GPU as f64),
    });
    let assigned = |id: String| {
        let run = by_id[&id];
        Assigned { name: run.name(), tests: run.tests.iter().map(|(test, _)| test.clone()).collect(), run: id }
    };
    let tasks =
        packing::pack(units, tasks.min(TASK_LIMIT)).into_iter().map(|runs| runs.into_iter().map(assigned).collect());
    let mut submission = Submission { experiment: args.spec.clone(), tasks: tasks.collect(), ..Submission::default() };

    let save = |submission: &Submission| store::write(&batch.folder.join(RECORD), submission).context("the store");
    store::write(&batch.folder.join(INPUTS), &with_own_modules(inputs, &batch.folder)?).context("the store")?;
    save(&submission)?;
    let (runs, tasks) = (count(by_id.len(), "run"), submission.tasks.len());
    if tasks > 0 {
        submission.array = batch.submit("train", Some(tasks), &[])?;
        save(&submission)?;
        after.extend(submission.array.clone());
    }
    submission.tables = batch.submit("tables", None, &after)?;
    save(&submission)?;
    let (folder, others) = (
        batch.folder.display(),
        if taken.is_empty() {
            String::new()
        } else {
            format!(" {} are left to earlier jobs.", count(taken.len(), "run"))
        },
    );
    match (&submission.array, &submission.tables) {
        (_, None) => say!(
            "Nothing was submitted. {runs} would take {}.{others} To submit by hand, in {folder}:\n  sbatch --dependency=afterany:$(sbatch --parsable train.sh) tables.sh",
            count(tasks, "task")
        ),
        (array, Some(tables)) => {
            let array = array
                .as_ref()
                .map(|id| format!("job {id} with {runs} in {}, and ", count(tasks, "task")))
                .unwrap_or_default();
            say!(
                "Submitted {array}job {tables} for the tables.{others}\n`milbench status` shows their progress, and their logs are in {folder}."
            );
        }
    }
    Ok(())
}

/// A user's module may be exported again while the jobs wait.
fn with_own_modules(inputs: &Inputs, folder: &Path) -> Result<Inputs> {
    let mut inputs = inputs.clone();
    let rows =
        inputs.experiments.iter_mut().flat_map(|experiment| &mut experiment.parts).flat_map(|part| &mut part.rows);
    for settings in rows.flat_map(|row| &mut row.variants).map(|variant| &mut variant.settings) {
        let Some((file, checksum)) = settings.file().zip(settings.options["checksum"].as_str()) else { continue };
        let copy = folder.join(format!("{checksum}.pt"));
        if !copy.exists() {
            atomic::write(&copy, &[&fs::read(file)?]).context("the store")?;
        }
        settings.move_file(&copy);
    }
    Ok(inputs)
}

/// The unfinished runs that tasks in the queue have, and the jobs that the tables must wait for.
fn in_hand(store: &RunStore, plans: &[Plan]) -> Result<(HashSet<String>, Vec<String>)> {
    let earlier = Vec::from_iter(Submission::all(store).into_iter().filter(|earlier| earlier.array.is_some()));
    let (queue, mut taken, mut after) =
        (if earlier.is_empty() { Vec::new() } else { queue()? }, HashSet::new(), Vec::new());
    let wanted: HashMap<_, _> = plans
        .iter()
        .flat_map(|plan| &plan.runs)
        .filter(|run| run.needs != Needs::Nothing)
        .map(|run| (&run.id, run))
        .collect();
    for submission in &earlier {
        let live = submission.tasks.iter().zip(1..).filter(|&(_, task)| submission.queued(&queue, task).is_some());
        let covers = |own: &&Assigned| {
            wanted.get(&own.run).is_some_and(|run| run.tests.iter().all(|(test, _)| own.tests.contains(test)))
        };
        taken.extend(live.flat_map(|(runs, _)| runs).filter(covers).map(|own| own.run.clone()));
        // Its own tables must not be written over these.
        if submission.tasks.iter().flatten().any(|own| wanted.contains_key(&own.run)) {
            let jobs = submission.array.iter().chain(&submission.tables);
            after.extend(jobs.filter(|&job| queue.iter().any(|queued| queued.job == *job)).cloned());
        }
    }
    Ok((taken, after))
}
