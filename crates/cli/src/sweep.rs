//! Carries out a plan: sizes each method up, trains the longest runs first, then times each method alone.

use std::collections::HashMap;

use milbench_core::{
    problem,
    run::{RunSpec, Timing},
    spec::{Settings, Train},
    store::{self, RunStore},
};
use milbench_nn::{Probe, device::Device};
use milbench_report::Results;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    args::RunArgs,
    crew::Crew,
    identity::{self, MethodDigest},
    plan::{Needs, Plan, Run},
    pool::{Notice, Pool},
    progress::Progress,
    queue::Demand,
    say,
    task::{Reached, Task, effort},
    worker::{Answer, Job},
};

/// What sizing a method up takes at most, unless its options make it huge.
const MEASURING_BYTES: u64 = 500_000_000;

pub struct Sweep<'a> {
    plan: &'a Plan<'a>,
    store: &'a RunStore,
    crew: Crew,
    machine: String,
    /// Started when there is first something to do.
    pool: Option<Pool>,
    /// By [`rough`] settings.
    probes: HashMap<String, Result<Probe, String>>,
    /// By run.
    pub failures: HashMap<String, String>,
}

/// Settings that cost alike share one probe.
fn rough(settings: &Settings) -> Settings {
    Settings { train: Train { precision: settings.train.precision, ..Train::default() }, ..settings.training() }
}

impl<'a> Sweep<'a> {
    pub fn new(args: &RunArgs, devices: &[Device], plan: &'a Plan, store: &'a RunStore) -> Self {
        let (crew, (probes, failures)) = (Crew::new(args, devices, plan), Default::default());
        Self { plan, store, machine: identity::machine(devices[0], crew.threads), crew, pool: None, probes, failures }
    }

    /// With one worker, as on a cluster's login node.
    pub fn gently(self) -> Self {
        Self { crew: self.crew.alone(), ..self }
    }

    /// Probes the methods of these runs, unless it has.
    pub fn size_up<'r>(&mut self, runs: impl IntoIterator<Item = &'r Run<'r>>) -> problem::Result<()> {
        let mut sized = HashMap::new();
        for run in runs {
            sized
                .entry(identity::digest(&rough(run.settings)))
                .or_insert_with(|| (rough(run.settings), run.method.clone()));
        }
        let (keys, sized): (Vec<_>, Vec<_>) =
            sized.into_iter().filter(|(key, _)| !self.probes.contains_key(key)).unzip();
        let probes = self.measure("Sizing up", Job::Probe, Answer::probe, sized, usize::MAX, false)?;
        self.probes.extend(keys.into_iter().zip(probes));
        Ok(())
    }

    /// Each run's seconds.
    pub fn estimate(&mut self, runs: &[&Run]) -> problem::Result<Vec<f64>> {
        self.size_up(runs.iter().copied())?;
        Ok(self.demands(runs).iter().map(|demand| demand.seconds * (1.0 - demand.done)).collect())
    }

    /// Leaves each of these runs in the store, or a reason why it is not.
    pub fn train(&mut self, is_meant: impl Fn(&Run) -> bool) -> problem::Result<()> {
        let mut left: Vec<&Run> =
            self.plan.runs.iter().filter(|run| run.needs != Needs::Nothing && is_meant(run)).collect();
        if !left.is_empty() {
            say!("{}", self.crew);
        }
        self.size_up(left.iter().copied())?;

        // Runs that another command has are left to it, and waited for at the end.
        for (doing, wait) in [("Training", false), ("Waiting for another command", true)] {
            let (plan, store, demands) = (self.plan, self.store, self.demands(&left));
            let task = |index: usize| {
                let Run { id, pretraining, settings, seed, fold, method, tests, .. } = left[index];
                let (id, pretraining, method, tests) = (id.clone(), pretraining.clone(), method.clone(), tests.clone());
                let (run, cohort) = (plan.spec(settings, *seed, *fold), plan.chosen.name.clone());
                let (store, follows) = (store.clone(), demands[index].after.is_some());
                Job::Train(Box::new(Task {
                    store,
                    id,
                    pretraining,
                    run,
                    cohort,
                    method,
                    tests,
                    with_weights: plan.with_weights,
                    wait,
                    follows,
                }))
            };
            let name = |index: usize| left[index].name();
            let mut answers = self.watched(doing, &demands, usize::MAX, &task, &name)?.into_iter();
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

    /// Of runs that share their first stage, the first trains it and the others follow.
    fn demands(&self, runs: &[&Run]) -> Vec<Demand> {
        let mut first_stages = HashMap::new();
        let demand = |(index, run): (usize, &&Run)| {
            let fold = &self.plan.cohort.folds[run.fold];
            let after = run.pretraining.as_ref().and_then(|id| first_stages.get(id).copied());
            let epochs =
                effort(run.settings, &run.tests, fold.test.len() as f64 / fold.train.len() as f64, after.is_some());
            if let (Some(id), None) = (&run.pretraining, after) {
                first_stages.insert(id.clone(), (index, f64::from(run.settings.train.epochs.get()) / epochs));
            }
            let probe = self.probe(run.settings).as_ref();
            let (epoch_seconds, bytes) =
                probe.map_or((1e-3, u64::MAX), |probe| (probe.epoch_seconds, probe.peak_bytes(run.settings)));
            let trained = effort(run.settings, &[], 0.0, after.is_some()) / epochs;
            Demand {
                seconds: epochs * epoch_seconds,
                bytes,
                done: if run.needs == Needs::Testing { trained } else { 0.0 },
                after,
            }
        };
        runs.iter().enumerate().map(demand).collect()
    }

    fn probe(&self, settings: &Settings) -> &Result<Probe, String> {
        &self.probes[&identity::digest(&rough(settings))]
    }

    /// Gives the table its runs from the store, its sizes and, if it is to be `timed`, its seconds.
    pub fn fill(&mut self, table: &mut Results, timed: bool, retime: bool) -> problem::Result<()> {
        self.size_up(&self.plan.runs)?;
        for row in &mut table.rows {
            for each in &mut row.variants {
                each.size = Some(self.probe(&each.variant.settings).clone().map(|probe| probe.size));
            }
            for outcome in row.trials.iter_mut().flat_map(|trial| &mut trial.outcomes) {
                outcome.failure = self.failures.get(&outcome.run).cloned();
            }
        }
        table.load(self.store);
        table.analyse();
        let rows: Vec<_> = table.rows.iter_mut().filter(|row| timed && row.finished().next().is_some()).collect();
        let methods = rows.iter().filter_map(|row| Some((row.settings()?.clone(), row.name.clone())));
        let timings: Vec<Result<Timing, String>> =
            self.measure("Timing", Job::Time, Answer::timing, methods.collect(), 1, retime)?;
        rows.into_iter().zip(timings).for_each(|(row, timing)| row.timing = Some(timing));
        Ok(())
    }

    /// A measurement of each method on fold 0: from the store if this program made it on such a machine, unless `anew`.
    fn measure<T: Serialize + DeserializeOwned>(
        &mut self,
        doing: &'static str,
        job: fn(Box<RunSpec>) -> Job,
        unwrap: fn(Answer) -> T,
        methods: Vec<(Settings, String)>,
        at_once: usize,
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
        let demands = vec![Demand { seconds: 1.0, bytes: MEASURING_BYTES, done: 0.0, after: None }; wanted.len()];
        let job = |index: usize| job(Box::new(plan.spec(&methods[wanted[index]].0, 0, 0)));
        let answers = self.watched(doing, &demands, at_once, &job, &|index| methods[wanted[index]].1.clone())?;
        for (index, answer) in wanted.into_iter().zip(answers) {
            // If it cannot be kept, it is measured again the next time.
            known[index] = Some(answer.map(unwrap).inspect(|value| _ = store::write(&paths[index], value)));
        }
        Ok(known.into_iter().flatten().collect())
    }

    /// Does a job for each demand, while showing progress.
    fn watched(
        &mut self,
        doing: &'static str,
        demands: &[Demand],
        at_once: usize,
        job: &dyn Fn(usize) -> Job,
        name: &dyn Fn(usize) -> String,
    ) -> problem::Result<Vec<Result<Answer, String>>> {
        if demands.is_empty() {
            return Ok(Vec::new());
        }
        let (progress, mut reached) = (Progress::new(doing), Vec::from_iter(demands.iter().map(|demand| demand.done)));
        let (mut done, mut total, mut ended) =
            (0.0, demands.iter().map(|demand| demand.seconds * (1.0 - demand.done)).sum::<f64>(), 0);
        let mut watch = |index: usize, notice: Notice| {
            let Reached { share, by_working } = match notice {
                Notice::Reached(reached) => reached,
                Notice::PutOff { reason } => {
                    return progress.say(&format!("{} will be tried again alone: {reason}", name(index)));
                }
                Notice::Ended { failure } => {
                    ended += 1;
                    failure
                        .into_iter()
                        .for_each(|reason| progress.say(&format!("{doing} failed for {}: {reason}", name(index))));
                    // A measurement reports nothing before its end.
                    Reached { share: 1.0, by_working: demands[index].seconds == 1.0 }
                }
            };
            // Work that was found done says nothing about the pace.
            let gain =
                (share.min(1.0) - std::mem::replace(&mut reached[index], share.min(1.0))) * demands[index].seconds;
            if by_working {
                done += gain
            } else {
                total -= gain
            }
            if done > 0.0 {
                progress.update((done / total).min(1.0), &format!("{ended} of {} done", demands.len()));
            }
        };
        let pool = match &mut self.pool {
            Some(pool) => pool,
            none => none.insert(Pool::start(self.crew.setups(self.plan.cohort))?),
        };
        Ok(pool.run(demands, at_once, job, &mut watch))
    }
}
