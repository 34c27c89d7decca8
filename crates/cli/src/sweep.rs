//! Carries out a plan: sizes each method up, trains the longest runs first, then times each method alone.

use std::{collections::HashMap, num::NonZero, sync::Mutex};

use milbench_core::problem;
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
    let slides: Vec<_> = plan.cohort.slides.iter().map(|slide| (slide.id.clone(), slide.bag.clone())).collect();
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
    let answers = watched(plan, pool, "Sizing up", &runs, |run| Job::Probe(plan.spec(run)), |_| (1, 1.0));
    runs.iter().zip(answers).map(|(run, (answer, _))| ((run.row, run.variant), answer.map(Answer::probe))).collect()
}

/// In the order of the plan's runs.
fn train(plan: &Plan, probes: &Probes, pool: &mut Pool) -> Vec<Outcome> {
    let epoch_seconds = |run: RunId| probes[&(run.row, run.variant)].as_ref().map_or(1e-3, |probe| probe.epoch_seconds);
    let seconds = |index: usize| f64::from(plan.epochs(plan.runs[index])) * epoch_seconds(plan.runs[index]);
    let mut order: Vec<usize> = (0..plan.runs.len()).collect();
    order.sort_by(|&a, &b| seconds(b).total_cmp(&seconds(a)));
    let runs: Vec<RunId> = order.iter().map(|&index| plan.runs[index]).collect();
    let answers = watched(
        plan,
        pool,
        "Training",
        &runs,
        |run| Job::Train(plan.spec(run)),
        |run| (plan.epochs(run), epoch_seconds(run)),
    );

    let mut answers: Vec<_> = order.into_iter().zip(answers).collect();
    answers.sort_by_key(|&(index, _)| index);
    let outcome = |(_, (answer, device)): (_, Finished)| Outcome {
        record: answer.map(Answer::record),
        device: device.to_string(),
    };
    answers.into_iter().map(outcome).collect()
}

fn time(plan: &Plan, rows: &mut [RowResults], pool: &mut Pool) {
    let trained = rows.iter().enumerate().filter(|(_, row)| row.finished().next().is_some());
    let runs: Vec<RunId> =
        trained.map(|(index, row)| RunId { row: index, variant: row.representative(), seed: 0, fold: 0 }).collect();
    for (run, (answer, _)) in
        runs.iter().zip(watched(plan, pool, "Timing", &runs, |run| Job::Time(plan.spec(run)), |_| (1, 1.0)))
    {
        rows[run.row].timing = Some(answer.map(Answer::timing));
    }
}

/// Does a job for each run while showing progress. `work` gives a job's epochs, and the relative cost of one.
fn watched(
    plan: &Plan,
    pool: &mut Pool,
    doing: &'static str,
    runs: &[RunId],
    job: impl Fn(RunId) -> Job + Sync,
    work: impl Fn(RunId) -> (u32, f64),
) -> Vec<Finished> {
    let (epochs_left, epoch_cost): (Vec<u32>, Vec<f64>) = runs.iter().map(|&run| work(run)).unzip();
    let total: f64 = epochs_left.iter().zip(&epoch_cost).map(|(&epochs, cost)| f64::from(epochs) * cost).sum();
    let (progress, state) = (Progress::new(doing), Mutex::new((epochs_left, 0.0, 0)));
    let watch = |index: usize, notice: Notice| {
        let (epochs_left, done, ended) = &mut *state.lock().expect("no holder panics");
        let epochs = if let Notice::Ended { failure } = notice {
            *ended += 1;
            if let Some(reason) = failure {
                progress.say(&format!("{doing} failed for {}: {reason}", plan.describe(runs[index])));
            }
            epochs_left[index]
        } else {
            1
        };
        epochs_left[index] -= epochs;
        *done += f64::from(epochs) * epoch_cost[index];
        progress.update(*done / total, &format!("{ended} of {} done", runs.len()));
    };
    pool.run(runs.len(), |index| job(runs[index]), watch)
}
