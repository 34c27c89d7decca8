//! Carries out a plan: sizes each method up, trains the longest runs first, then times each method alone.

use std::{collections::HashMap, num::NonZero, sync::Mutex};

use milbench_core::{
    problem::{self, count},
    run::Timing,
    spec::{Settings, Train},
    store::{self, RunStore},
};
use milbench_nn::{Probe, device::Device};
use milbench_report::Results;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    args::RunArgs,
    identity::{self, MethodDigest},
    plan::{Needs, Plan, Run},
    pool::{Notice, Pool},
    progress::Progress,
    say,
    task::{Reached, Task, test_cost},
    worker::{Answer, Job, Setup},
};

/// Steps on one bag gain little from more.
const MOST_DEFAULT_THREADS: usize = 4;
/// One run leaves a GPU waiting on launches, while many would exhaust its memory.
const DEFAULT_JOBS_PER_GPU: usize = 2;

pub struct Sweep<'a> {
    plan: &'a Plan<'a>,
    store: &'a RunStore,
    devices: &'a [Device],
    jobs: usize,
    threads: usize,
    machine: String,
    /// Started when there is first something to do.
    pool: Option<Pool>,
    /// By [`rough`] settings.
    probes: HashMap<String, Result<Probe, String>>,
    /// By run.
    failures: HashMap<String, String>,
}

/// Settings that cost alike share one probe.
fn rough(settings: &Settings) -> Settings {
    Settings { train: Train::default(), ..settings.training() }
}

/// A job's part in the progress.
struct Work {
    name: String,
    epochs: f64,
    /// Relative to the other jobs.
    epoch_cost: f64,
}

impl<'a> Sweep<'a> {
    /// The default thread count ignores `--jobs`, `--only` and what is stored, so that none of them can change a result.
    pub fn new(args: &RunArgs, devices: &'a [Device], plan: &'a Plan, store: &'a RunStore) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let on_cpu = devices == [Device::Cpu];
        let spare_cores = if on_cpu { (cores / plan.unfiltered_runs.max(1)).clamp(1, MOST_DEFAULT_THREADS) } else { 1 };
        let threads = args.threads.unwrap_or(spare_cores);
        let fitting = if on_cpu { cores / threads } else { cores.min(DEFAULT_JOBS_PER_GPU * devices.len()) };
        let jobs = args.jobs.unwrap_or(fitting).min(plan.runs.len()).max(1);
        let (machine, (probes, failures)) = (identity::machine(devices[0], threads), Default::default());
        Self { plan, store, devices, jobs, threads, machine, pool: None, probes, failures }
    }

    /// Leaves every run in the store, or a reason why it is not.
    pub fn train(&mut self) -> problem::Result<()> {
        let mut left: Vec<&Run> = self.plan.runs.iter().filter(|run| run.needs != Needs::Nothing).collect();
        if !left.is_empty() {
            let devices: Vec<String> = self.devices.iter().map(ToString::to_string).collect();
            say!(
                "Working on {}, {} at a time with {} each.",
                devices.join(", "),
                self.jobs,
                count(self.threads, "thread")
            );
        }
        let sized = self
            .plan
            .runs
            .iter()
            .map(|run| (identity::digest(&rough(run.settings)), (rough(run.settings), run.method.clone())));
        let (keys, sized): (Vec<_>, Vec<_>) = sized.rev().collect::<HashMap<_, _>>().into_iter().unzip();
        let probes = self.measure("Sizing up", Job::Probe, Answer::probe, sized, false)?;
        self.probes = keys.into_iter().zip(probes).collect();

        // Runs that another command has are left to it, and waited for at the end.
        for (doing, wait) in [("Training", false), ("Waiting for another command", true)] {
            let (plan, store, (work, batches)) = (self.plan, self.store, self.schedule(&left));
            let task = |index: usize| {
                let Run { id, pretraining, settings, seed, fold, method, tests, .. } = left[index];
                let (id, pretraining, method, tests) = (id.clone(), pretraining.clone(), method.clone(), tests.clone());
                let (run, cohort) = (plan.spec(settings, *seed, *fold), plan.chosen.name.clone());
                Job::Train(Box::new(Task { store: store.clone(), id, pretraining, run, cohort, method, tests, wait }))
            };
            let mut answers = self.watched(doing, task, &work, &batches)?.into_iter();
            left.retain(|run| match answers.next() {
                Some(Err(reason)) => {
                    self.failures.insert(run.id.clone(), reason);
                    false
                }
                answer => matches!(answer, Some(Ok(Answer::Busy))),
            });
        }
        Ok(())
    }

    /// Longest first. Runs that share their first stage go to one worker, one after the other.
    fn schedule(&self, runs: &[&Run]) -> (Vec<Work>, Vec<Vec<usize>>) {
        let work = runs.iter().map(|run| {
            let (train, fold) = (run.settings.train, &self.plan.cohort.folds[run.fold]);
            let tests =
                run.tests.iter().map(|&(_, mc)| test_cost(mc, fold.test.len() as f64 / fold.train.len() as f64));
            let testing = tests.sum::<f64>() * f64::from(train.best_epochs.get().min(train.epochs.get()));
            Work {
                name: format!("{}, seed {}, fold {}", run.method, run.seed, run.fold),
                epochs: f64::from(run.settings.total_epochs()) + testing,
                epoch_cost: self.probe(run.settings).as_ref().map_or(1e-3, |probe| probe.epoch_seconds),
            }
        });
        let (work, mut batches) = (work.collect::<Vec<_>>(), HashMap::<&str, Vec<usize>>::new());
        for (index, run) in runs.iter().enumerate() {
            batches.entry(run.pretraining.as_ref().unwrap_or(&run.id)).or_default().push(index);
        }
        let cost =
            |batch: &[usize]| batch.iter().map(|&index| work[index].epochs * work[index].epoch_cost).sum::<f64>();
        let mut batches: Vec<Vec<usize>> = batches.into_values().collect();
        batches.sort_by(|a, b| cost(b).total_cmp(&cost(a)).then(a.cmp(b)));
        (work, batches)
    }

    fn probe(&self, settings: &Settings) -> &Result<Probe, String> {
        &self.probes[&identity::digest(&rough(settings))]
    }

    /// Gives the table its runs from the store, its sizes and, if it is to be `timed`, its seconds.
    pub fn fill(&mut self, table: &mut Results, timed: bool, retime: bool) -> problem::Result<()> {
        for row in &mut table.rows {
            for each in &mut row.variants {
                each.size = Some(self.probe(&each.variant.settings).clone().map(|probe| probe.size));
            }
            for outcome in row.trials.iter_mut().flat_map(|trial| &mut trial.outcomes) {
                outcome.failure = self.failures.get(&outcome.run).cloned();
            }
        }
        table.load(self.store);
        let rows: Vec<_> = table.rows.iter_mut().filter(|row| timed && row.finished().next().is_some()).collect();
        let methods =
            rows.iter().map(|row| (row.variants[row.representative()].variant.settings.clone(), row.name.clone()));
        if timed {
            self.jobs = 1;
            self.pool.iter_mut().for_each(Pool::keep_one);
        }
        let timings: Vec<Result<Timing, String>> =
            self.measure("Timing", Job::Time, Answer::timing, methods.collect(), retime)?;
        rows.into_iter().zip(timings).for_each(|(row, timing)| row.timing = Some(timing));
        Ok(())
    }

    /// A measurement of each method on fold 0: from the store if this program made it on such a machine, unless `anew`.
    fn measure<T: Serialize + DeserializeOwned>(
        &mut self,
        doing: &'static str,
        job: fn(milbench_core::run::RunSpec) -> Job,
        unwrap: fn(Answer) -> T,
        methods: Vec<(Settings, String)>,
        anew: bool,
    ) -> problem::Result<Vec<Result<T, String>>> {
        let (plan, fold) = (self.plan, &self.plan.folds[0]);
        let path = |(settings, _): &(Settings, _)| {
            let digest = MethodDigest::of(settings);
            self.store.cost(&identity::digest(&(doing, &self.machine, digest.run(fold, 0), digest.test(fold))))
        };
        let paths: Vec<_> = methods.iter().map(path).collect();
        let mut known: Vec<_> = paths.iter().map(|path| store::read(path).filter(|_| !anew).map(Ok)).collect();
        let wanted: Vec<usize> = (0..methods.len()).filter(|&index| known[index].is_none()).collect();
        let work: Vec<Work> =
            wanted.iter().map(|&index| Work { name: methods[index].1.clone(), epochs: 1.0, epoch_cost: 1.0 }).collect();
        let batches: Vec<_> = (0..wanted.len()).map(|index| vec![index]).collect();
        let answers = self.watched(doing, |index| job(plan.spec(&methods[wanted[index]].0, 0, 0)), &work, &batches)?;
        for (index, answer) in wanted.into_iter().zip(answers) {
            // If it cannot be kept, it is measured again the next time.
            known[index] = Some(answer.map(unwrap).inspect(|value| _ = store::write(&paths[index], value)));
        }
        Ok(known.into_iter().flatten().collect())
    }

    /// Does `job` for each piece of `work`, in `batches` of their indices, while showing progress.
    fn watched(
        &mut self,
        doing: &'static str,
        job: impl Fn(usize) -> Job + Sync,
        work: &[Work],
        batches: &[Vec<usize>],
    ) -> problem::Result<Vec<Result<Answer, String>>> {
        if work.is_empty() {
            return Ok(Vec::new());
        }
        let total: f64 = work.iter().map(|work| work.epochs * work.epoch_cost).sum();
        let (progress, state) = (Progress::new(doing), Mutex::new((vec![0.0; work.len()], [0.0, total], 0)));
        let watch = |index: usize, notice: Notice| {
            let (reached, [done, total], ended) = &mut *state.lock().expect("no holder panics");
            let Work { name, epochs: all, epoch_cost } = &work[index];
            let Reached { epochs, by_working } = match notice {
                Notice::Reached(reached) => reached,
                Notice::Ended { failure } => {
                    *ended += 1;
                    failure
                        .into_iter()
                        .for_each(|reason| progress.say(&format!("{doing} failed for {name}: {reason}")));
                    Reached { epochs: *all, by_working: *all == 1.0 }
                }
            };
            // Work that was found done says nothing about the pace.
            let gain = (epochs.min(*all) - std::mem::replace(&mut reached[index], epochs.min(*all))) * epoch_cost;
            if by_working {
                *done += gain
            } else {
                *total -= gain
            }
            if *done > 0.0 {
                progress.update((*done / *total).min(1.0), &format!("{ended} of {} done", work.len()));
            }
        };
        let pool = match &mut self.pool {
            Some(pool) => pool,
            none => {
                let slides = self.plan.cohort.slides.iter().map(|slide| (slide.id.clone(), slide.features.bag.clone()));
                let (slides, threads) = (slides.collect::<Vec<_>>(), self.threads);
                let devices = self.devices.iter().cycle().take(self.jobs);
                none.insert(Pool::start(devices.map(|&device| Setup { slides: slides.clone(), device, threads }))?)
            }
        };
        Ok(pool.run(batches, job, watch))
    }
}
