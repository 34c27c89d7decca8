//! A worker process, and the lines of JSON that it exchanges with the command that started it.
//!
//! Runs live in processes because libtorch's thread count is per process, and so that a run which exhausts
//! the memory takes no other with it. A worker takes job after job, since loading libtorch is not free.

use std::{
    io::{self, Write},
    panic::{AssertUnwindSafe, catch_unwind},
};

use anyhow::{Context, Result};
use milbench_core::{
    atomic::Unwritable,
    run::{RunSpec, Timing},
};
use milbench_data::StoredBag;
use milbench_nn::{Bags, Probe, device::Device};
use serde::{Deserialize, Serialize};

use crate::task::{Reached, Task};

/// The first line that a worker reads.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub slides: Vec<(String, StoredBag)>,
    pub device: Device,
    pub threads: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    TryDevice,
    Probe(RunSpec),
    Train(Box<Task>),
    Time(RunSpec),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Ready,
    Probe(Probe),
    Stored,
    /// Another command has the run.
    Busy,
    Time(Timing),
}

/// Each kind of job has its own kind of answer.
impl Answer {
    pub fn probe(self) -> Probe {
        if let Self::Probe(probe) = self { probe } else { unreachable!() }
    }

    pub fn timing(self) -> Timing {
        if let Self::Time(timing) = self { timing } else { unreachable!() }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Reached(Reached),
    /// The job is over: its answer, or why it failed.
    Done(Result<Answer, Failure>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    pub reason: String,
    /// The store cannot be written to, so any further training would be lost.
    pub stops_all: bool,
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self { reason, stops_all: false }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast_ref::<Unwritable>() {
            Some(unwritable) => Self { reason: format!("the store {unwritable}"), stops_all: true },
            None => format!("{error:#}").lines().next().unwrap_or_default().to_owned().into(),
        }
    }
}

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line)?;
    to.flush()
}

pub fn serve() -> Result<()> {
    let mut lines = io::stdin().lines();
    let setup: Setup = serde_json::from_str(&lines.next().context("no setup")??)?;
    milbench_nn::device::prepare_process(setup.threads);
    let bags = Bags::map(&setup.slides).map_err(Failure::from);
    for line in lines {
        let job = serde_json::from_str(&line?)?;
        let answer = bags.as_ref().map_err(Failure::clone).and_then(|bags| {
            match catch_unwind(AssertUnwindSafe(|| work(job, bags, setup.device))) {
                Ok(result) => result.map_err(Failure::from),
                Err(panic) => Err(crate::panic_message(&*panic).into()),
            }
        });
        report(&Event::Done(answer));
    }
    Ok(())
}

fn work(job: Job, bags: &Bags, device: Device) -> Result<Answer> {
    match job {
        Job::TryDevice => Ok(milbench_nn::device::try_out(device).map(|()| Answer::Ready)?),
        Job::Probe(run) => milbench_nn::probe(bags, &run, device).map(Answer::Probe),
        Job::Train(task) => {
            let is_stored = task.carry_out(bags, device, &|reached| report(&Event::Reached(reached)))?;
            Ok(if is_stored { Answer::Stored } else { Answer::Busy })
        }
        Job::Time(run) => milbench_nn::time_epoch(bags, &run, device).map(Answer::Time),
    }
}

/// Ends the process if the command is gone, so that no worker outlives it by more than an epoch.
fn report(event: &Event) {
    if send(io::stdout().lock(), event).is_err() {
        std::process::exit(1);
    }
}
