//! Carries out a plan: sizes each method up, trains the longest runs first, then times each method alone.

use std::{collections::HashMap, num::NonZero, sync::Mutex};

use milbench_core::{problem, run::RunSpec};
use milbench_nn::{Probe, device::Device};
use milbench_report::{Outcome, RowResults, Trial, VariantResults};

use crate::{
    args::RunArgs,
    plan::{Plan, RunId},
    pool::{Finished, Notice, Pool},
    progress::Progress,
    worker::{Answer, Job, Setup},
};

/// Steps on one bag gain little from more.
const MOST_DEFAULT_THREADS: usize = 4;
/// One run leaves a GPU waiting on launches, while many would exhaust its memory.
const DEFAULT_JOBS_PER_GPU: usize = 2;

pub struct Resources {
    pub devices: Vec<Device>,
    pub jobs: usize,
    pub threads: usize,
}

impl Resources {
    /// The default thread count ignores `--jobs` and `--only`, so that neither can change a result.
    pub fn choose(args: &RunArgs, devices: Vec<Device>, plan: &Plan) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let on_cpu = devices == [Device::Cpu];
        let spare_cores = if on_cpu { (cores / plan.unfiltered_runs()).clamp(1, MOST_DEFAULT_THREADS) } else { 1 };
        let threads = args.threads.unwrap_or(spare_cores);
        let fitting = if on_cpu { cores / threads } else { cores.min(DEFAULT_JOBS_PER_GPU * devices.len()) };
        Self { jobs: args.jobs.unwrap_or(fitting).clamp(1, plan.runs.len()), devices, threads }
    }
}

/// By row and variant.
type Probes = HashMap<(usize, usize), Result<Probe, String>>;

pub fn sweep(plan: &Plan, resources: &Resources) -> problem::Result<Vec<RowResults>> {
    let slides: Vec<_> =
        plan.cohort.slides.iter().map(|slide| (slide.id.clone(), slide.features.bag.clone())).collect();
    let devices = resources.devices.iter().cycle().take(resources.jobs);
    let mut pool =
        Pool::start(devices.map(|&device| Setup { slides: slides.clone(), device, threads: resources.threads }))?;

    let probes = probe(plan, &mut pool);
    let mut outcomes = train(plan, &probes, &mut pool).into_iter();
    let rows = plan.inputs.rows.iter().enumerate().map(|(index, row)| {
        let size = |variant| probes[&(index, variant)].clone().map(|probe| probe.size);
        let variants = row
            .variants
            .iter()
            .enumerate()
            .map(|(at, variant)| VariantResults { variant: variant.clone(), size: size(at) });
        let trials =
            plan.inputs.seeds.iter().flat_map(|&seed| (0..plan.cohort.folds.len()).map(move |fold| (seed, fold)));
        let trials = trials.map(|(seed, fold)| Trial {
            seed,
            fold,
            outcomes: outcomes.by_ref().take(row.variants.len()).collect(),
        });
        RowResults { name: row.name.clone(), variants: variants.collect(), trials: trials.collect(), timing: None }
    });
    let mut rows: Vec<RowResults> = rows.collect();
    if plan.inputs.timing {
        pool.keep_one();
        time(plan, &mut rows, &mut pool);
    }
    Ok(rows)
}

fn probe(plan: &Plan, pool: &mut Pool) -> Probes {
    let runs: Vec<RunId> = plan.runs.iter().copied().filter(|run| run.seed == 0 && run.fold == 0).collect();
    let answers = one_by_one(plan, pool, "Sizing up", Job::Probe, &runs);
    runs.iter().zip(answers).map(|(run, (answer, _))| ((run.row, run.variant), answer.map(Answer::probe))).collect()
}

/// In the order of the plan's runs.
fn train(plan: &Plan, probes: &Probes, pool: &mut Pool) -> Vec<Outcome> {
    let (mut work, mut batches) = (Vec::new(), Vec::<Vec<usize>>::new());
    for (index, &run) in plan.runs.iter().enumerate() {
        let (settings, probe) = (plan.settings(run), &probes[&(run.row, run.variant)]);
        let (epochs, epoch_cost) = (settings.total_epochs(), probe.as_ref().map_or(1e-3, |probe| probe.epoch_seconds));
        match batches.last_mut().filter(|batch| plan.share_pretraining(plan.runs[batch[0]], run)) {
            Some(batch) => {
                batch.push(index);
                work.push(Work { run, epochs: settings.train.epochs.get(), epoch_cost });
            }
            None => {
                batches.push(vec![index]);
                work.push(Work { run, epochs, epoch_cost });
            }
        }
    }
    let cost = |batch: &[usize]| batch.iter().map(|&index| work[index].cost()).sum::<f64>();
    batches.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
    let outcome =
        |(answer, device): Finished| Outcome { record: answer.map(Answer::record), device: device.to_string() };
    watched(plan, pool, "Training", Job::Train, &work, &batches).into_iter().map(outcome).collect()
}

fn time(plan: &Plan, rows: &mut [RowResults], pool: &mut Pool) {
    let trained = rows.iter().enumerate().filter(|(_, row)| row.finished().next().is_some());
    let runs: Vec<RunId> =
        trained.map(|(index, row)| RunId { row: index, variant: row.representative(), seed: 0, fold: 0 }).collect();
    for (run, (answer, _)) in runs.iter().zip(one_by_one(plan, pool, "Timing", Job::Time, &runs)) {
        rows[run.row].timing = Some(answer.map(Answer::timing));
    }
}

/// A job's part in the progress.
struct Work {
    run: RunId,
    epochs: u32,
    /// Relative to the other jobs.
    epoch_cost: f64,
}

impl Work {
    fn cost(&self) -> f64 {
        f64::from(self.epochs) * self.epoch_cost
    }
}

fn one_by_one(
    plan: &Plan,
    pool: &mut Pool,
    doing: &'static str,
    job: fn(RunSpec) -> Job,
    runs: &[RunId],
) -> Vec<Finished> {
    let work: Vec<Work> = runs.iter().map(|&run| Work { run, epochs: 1, epoch_cost: 1.0 }).collect();
    watched(plan, pool, doing, job, &work, &(0..runs.len()).map(|index| vec![index]).collect::<Vec<_>>())
}

/// Does `job` for each piece of `work`, in `batches` of their indices, while showing progress.
fn watched(
    plan: &Plan,
    pool: &mut Pool,
    doing: &'static str,
    job: fn(RunSpec) -> Job,
    work: &[Work],
    batches: &[Vec<usize>],
) -> Vec<Finished> {
    let total: f64 = work.iter().map(Work::cost).sum();
    let epochs_left: Vec<u32> = work.iter().map(|work| work.epochs).collect();
    let (progress, state) = (Progress::new(doing), Mutex::new((epochs_left, 0.0, 0)));
    let watch = |index: usize, notice: Notice| {
        let (epochs_left, done, ended) = &mut *state.lock().expect("no holder panics");
        let mut epochs = epochs_left[index].min(1);
        if let Notice::Ended { failure } = notice {
            (epochs, *ended) = (epochs_left[index], *ended + 1);
            if let Some(reason) = failure {
                progress.say(&format!("{doing} failed for {}: {reason}", plan.describe(work[index].run)));
            }
        }
        epochs_left[index] -= epochs;
        *done += f64::from(epochs) * work[index].epoch_cost;
        progress.update(*done / total, &format!("{ended} of {} done", work.len()));
    };
    pool.run(batches, |index| job(plan.spec(work[index].run)), watch)
}
