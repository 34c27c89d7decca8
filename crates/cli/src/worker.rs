//! A worker process, and the lines of JSON that it exchanges with the command that started it.
//!
//! Runs live in processes because libtorch's thread count is per process, and so that a run which exhausts
//! the memory takes no other with it. A worker takes job after job, since loading libtorch is not free.

use std::{
    io::{self, Write},
    panic::{AssertUnwindSafe, catch_unwind},
};

use anyhow::{Context, Result};
use milbench_core::run::{RunRecord, RunSpec, Timing};
use milbench_data::StoredBag;
use milbench_nn::{Bags, Pretrained, Probe, device::Device};
use serde::{Deserialize, Serialize};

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
    Train(RunSpec),
    Time(RunSpec),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Ready,
    Probe(Probe),
    Train(RunRecord),
    Time(Timing),
}

/// Each kind of job has its own kind of answer.
impl Answer {
    pub fn probe(self) -> Probe {
        if let Self::Probe(probe) = self { probe } else { unreachable!() }
    }

    pub fn record(self) -> RunRecord {
        if let Self::Train(record) = self { record } else { unreachable!() }
    }

    pub fn timing(self) -> Timing {
        if let Self::Time(timing) = self { timing } else { unreachable!() }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Epoch,
    /// The job is over: its answer, or why it failed.
    Done(Result<Answer, String>),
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
    let bags = Bags::map(&setup.slides).map_err(|error| format!("{error:#}"));
    let mut pretrained = Pretrained::default();
    for line in lines {
        let job = serde_json::from_str(&line?)?;
        let answer = bags.as_ref().map_err(String::clone).and_then(|bags| {
            match catch_unwind(AssertUnwindSafe(|| work(job, bags, setup.device, &mut pretrained))) {
                Ok(result) => {
                    result.map_err(|error| format!("{error:#}").lines().next().unwrap_or_default().to_owned())
                }
                Err(panic) => Err(crate::panic_message(&*panic)),
            }
        });
        report(&Event::Done(answer));
    }
    Ok(())
}

fn work(job: Job, bags: &Bags, device: Device, pretrained: &mut Pretrained) -> Result<Answer> {
    match job {
        Job::TryDevice => Ok(milbench_nn::device::try_out(device).map(|()| Answer::Ready)?),
        Job::Probe(run) => milbench_nn::probe(bags, &run, device).map(Answer::Probe),
        Job::Train(run) => {
            milbench_nn::train(bags, &run, device, pretrained, &mut || report(&Event::Epoch)).map(Answer::Train)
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
