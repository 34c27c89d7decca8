//! Spreads jobs over worker processes. A seat is one lane of one worker.

use std::sync::mpsc::{self, Receiver, Sender};

use milbench_core::problem::{self, Problem};
use milbench_nn::device::Device;

use crate::{
    process::Process,
    queue::{Demand, Queue},
    say,
    task::Reached,
    worker::{Answer, Event, Failure, Job, Order, Remedy, Setup},
};

pub enum Notice<'a> {
    Reached(Reached),
    /// It failed beside others, and will be tried alone.
    PutOff {
        reason: &'a str,
    },
    Ended {
        failure: Option<&'a str>,
    },
}

struct Worker {
    setup: Setup,
    /// `None` once it has died, until it is next needed.
    process: Option<Process>,
    /// Its place in [`Pool::memories`].
    memory: usize,
}

pub struct Pool {
    workers: Vec<Worker>,
    /// The bytes that runs may take on each device.
    memories: Vec<u64>,
    sender: Sender<(usize, Option<Event>)>,
    events: Receiver<(usize, Option<Event>)>,
}

type Outcome = Result<Answer, Failure>;

impl Pool {
    /// A worker for each setup that can compute. One that cannot would fail run after run from the shared queue.
    pub fn start(setups: Vec<Setup>) -> problem::Result<Self> {
        let mut devices = Vec::from_iter(setups.iter().map(|setup| setup.device));
        devices.dedup();
        let worker = |setup: Setup| {
            let memory = devices.iter().position(|&device| device == setup.device).expect("is listed");
            Worker { setup, process: None, memory }
        };
        let ((sender, events), workers) = (mpsc::channel(), setups.into_iter().map(worker).collect());
        let mut pool = Self { workers, memories: vec![0; devices.len()], sender, events };
        let mut tried = Vec::from_iter((0..pool.workers.len()).map(|index| pool.process(index).err().map(Err)));
        while tried.iter().any(Option::is_none) {
            match pool.events.recv().expect("the pool has a sender") {
                (index, Some(Event::Ready(room))) => tried[index] = Some(room),
                (index, None) => _ = tried[index].get_or_insert(Err(pool.bury(index))),
                _ => unreachable!("there is no job yet"),
            }
        }
        let mut faults = Vec::new();
        for (worker, tried) in pool.workers.iter_mut().zip(tried.into_iter().flatten()) {
            match tried {
                Ok(room) => pool.memories[worker.memory] = room,
                Err(fault) => {
                    faults.push(format!("a worker cannot compute on {}: {}", worker.setup.device, fault.reason));
                    (worker.process, worker.setup.lanes) = (None, 0);
                }
            }
        }
        if faults.len() == pool.workers.len() {
            let hint = "a GPU must be free and of compute capability 7.5 or later; --device cpu needs none";
            return Err(Problem::new(&faults[0]).hint(hint).into());
        }
        faults.iter().for_each(|fault| say!("Going on with fewer jobs, because {fault}"));
        Ok(pool)
    }

    fn process(&mut self, index: usize) -> Result<&mut Process, Failure> {
        let (Worker { setup, process, .. }, sender) = (&mut self.workers[index], self.sender.clone());
        match process {
            Some(process) => Ok(process),
            none => Process::start(setup, move |event| _ = sender.send((index, event)))
                .map(|started| none.insert(started))
                .map_err(|error| format!("no worker process could be started: {error}").into()),
        }
    }

    fn bury(&mut self, index: usize) -> Failure {
        let process = self.workers[index].process.take();
        process.map_or_else(|| "its process was ended".to_owned().into(), Process::cause_of_death)
    }

    /// Ends every process, which gives all their memory back.
    fn rest(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.process = None);
        self.events.try_iter().for_each(drop);
    }

    /// Workers and their lanes.
    fn seats(&self, most: usize) -> Vec<(usize, usize)> {
        let lanes = |(index, worker): (usize, &Worker)| (0..worker.setup.lanes).map(move |lane| (index, lane));
        self.workers.iter().enumerate().flat_map(lanes).take(most).collect()
    }

    /// Does a job for each demand, `at_once` at most, and tells `watch` how each is doing.
    /// Gives each job's answer, or the reason that it has none.
    pub fn run(
        &mut self,
        demands: &[Demand],
        at_once: usize,
        job: &dyn Fn(usize) -> Job,
        watch: &mut dyn FnMut(usize, Notice),
    ) -> Vec<Result<Answer, String>> {
        let seats = self.seats(at_once);
        // A GPU's own bags crowd it too.
        let is_crowded = (seats.len() > 1 && demands.len() > 1) || self.workers[seats[0].0].setup.device != Device::Cpu;
        let (mut outcomes, mut put_off) = (Vec::from_iter(demands.iter().map(|_| None)), Vec::new());
        let mut round = Round { demands, job, watch, stopped: None };
        for (index, outcome) in self.play(&mut round, &Vec::from_iter(0..demands.len()), &seats, is_crowded) {
            match outcome {
                Err(Failure { remedy: Remedy::TryAlone, .. }) if is_crowded => put_off.push(index),
                outcome => outcomes[index] = Some(outcome),
            }
        }
        if !put_off.is_empty() {
            // Not even bags stay on the device.
            self.rest();
            let seats = self.seats(1);
            self.workers[seats[0].0].setup.keeps_bags = false;
            for (index, outcome) in self.play(&mut round, &put_off, &seats, false) {
                outcomes[index] = Some(outcome);
            }
            self.rest();
            self.workers[seats[0].0].setup.keeps_bags = true;
        }
        outcomes.into_iter().map(|outcome| outcome.expect("every job ends").map_err(|failure| failure.reason)).collect()
    }

    /// Takes each of `jobs` to its end, on these workers and lanes.
    fn play(
        &mut self,
        round: &mut Round,
        jobs: &[usize],
        seats: &[(usize, usize)],
        is_crowded: bool,
    ) -> Vec<(usize, Outcome)> {
        let (memories, mut ended) = (self.memories.clone(), Vec::new());
        let drawn_on = Vec::from_iter(seats.iter().map(|&(worker, _)| self.workers[worker].memory));
        let mut queue = Queue::new(round.demands, jobs, &drawn_on, &memories);
        let mut end = |queue: &mut Queue, round: &mut Round, seat: usize, outcome: Outcome| {
            let (job, is_over) =
                (queue.job_of(seat).expect("the seat has a job"), !matches!(outcome, Ok(Answer::Paused)));
            queue.leave(seat, is_over);
            if is_over {
                round.note(job, outcome.as_ref().err(), is_crowded);
                ended.push((job, outcome));
            }
        };
        loop {
            while let Some((seat, job)) = queue.start() {
                let (worker, lane) = seats[seat];
                let process = match &round.stopped {
                    Some(reason) => Err(format!("not started, because {reason}").into()),
                    None => self.process(worker),
                };
                match process {
                    Ok(process) => process.order(&Order::Start { lane, job: (round.job)(job) }),
                    Err(failure) => end(&mut queue, round, seat, Err(failure)),
                }
            }
            if queue.is_idle() {
                return ended;
            }
            if let Some((worker, lane)) = queue.pause().map(|seat| seats[seat]) {
                self.workers[worker].process.iter_mut().for_each(|process| process.order(&Order::Pause { lane }));
            }
            let (worker, event) = self.events.recv().expect("the pool has a sender");
            let seat_of =
                |lane: usize| seats.iter().position(|&seat| seat == (worker, lane)).expect("it was given a job");
            let failure = match event {
                Some(Event::Ready(Ok(_))) => continue,
                Some(Event::Reached { lane, reached }) => {
                    let job = queue.job_of(seat_of(lane)).expect("the seat has a job");
                    queue.advance(job, reached.share);
                    (round.watch)(job, Notice::Reached(reached));
                    continue;
                }
                Some(Event::Done { lane, outcome }) => {
                    end(&mut queue, round, seat_of(lane), outcome);
                    continue;
                }
                // It ends by itself, and its jobs with it. Left in the pool, it would take and lose all the others.
                Some(Event::Ready(Err(failure))) => {
                    say!("A worker on {} could not start again: {}", self.workers[worker].setup.device, failure.reason);
                    if seats.iter().any(|&(other, _)| other != worker && self.workers[other].setup.lanes > 0) {
                        self.workers[worker].setup.lanes = 0;
                        (0..seats.len()).filter(|&seat| seats[seat].0 == worker).for_each(|seat| queue.close(seat));
                    }
                    continue;
                }
                None => self.bury(worker),
            };
            for seat in (0..seats.len()).filter(|&seat| seats[seat].0 == worker) {
                if queue.job_of(seat).is_some() {
                    end(&mut queue, round, seat, Err(failure.clone()));
                }
            }
        }
    }
}

/// One call of [`Pool::run`].
struct Round<'a> {
    demands: &'a [Demand],
    job: &'a dyn Fn(usize) -> Job,
    watch: &'a mut dyn FnMut(usize, Notice),
    /// Why no further job is started.
    stopped: Option<String>,
}

impl Round<'_> {
    fn note(&mut self, job: usize, failure: Option<&Failure>, is_crowded: bool) {
        if let Some(Failure { reason, remedy: Remedy::StopAll }) = failure {
            self.stopped.get_or_insert_with(|| reason.clone());
        }
        let notice = match failure {
            Some(Failure { reason, remedy: Remedy::TryAlone }) if is_crowded => Notice::PutOff { reason },
            // What stopped the sweep is said once, and not again for each job that it kept from starting.
            Some(Failure { remedy: Remedy::None, .. }) if self.stopped.is_some() => Notice::Ended { failure: None },
            _ => Notice::Ended { failure: failure.map(|failure| failure.reason.as_str()) },
        };
        (self.watch)(job, notice);
    }
}
