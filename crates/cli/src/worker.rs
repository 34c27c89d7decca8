//! A worker process, and the lines of JSON that it exchanges with the command that started it.
//!
//! Runs live in processes so that one which exhausts the memory takes no other with it. A worker takes job after
//! job, since loading libtorch is not free. On a CPU it has one lane; a GPU's one worker has a lane for each run.

use std::{
    io::{self, Write},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
};

use anyhow::{Context, Result};
use milbench_core::{
    atomic::Unwritable,
    run::{RunSpec, Timing},
};
use milbench_data::StoredBag;
use milbench_nn::{
    Bags, Next, Probe,
    device::{self, Device},
};
use serde::{Deserialize, Serialize};

use crate::task::{Reached, Task};

/// The first line that a worker reads.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub slides: Vec<(String, StoredBag)>,
    pub device: Device,
    pub threads: usize,
    pub lanes: usize,
    /// The most bytes that bags and runs may take on the device, together with any other workers there.
    pub memory: u64,
    pub keeps_bags: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Start {
        lane: usize,
        job: Job,
    },
    /// After this epoch, if the lane is training.
    Pause {
        lane: usize,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    Probe(Box<RunSpec>),
    Train(Box<Task>),
    Time(Box<RunSpec>),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Probe(Probe),
    Stored,
    /// Another command has the run.
    Busy,
    Paused,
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
    /// The first: how many bytes runs may take on the device.
    Ready(Result<u64, Failure>),
    Reached {
        lane: usize,
        reached: Reached,
    },
    Done {
        lane: usize,
        outcome: Result<Answer, Failure>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    pub reason: String,
    pub remedy: Remedy,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Remedy {
    None,
    /// Other runs may have taken the memory, or the process.
    TryAlone,
    /// The store cannot be written to, so any further training would be lost.
    StopAll,
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        // As libtorch's allocators, CUDA and cuBLAS word it.
        let signs = ["out of memory", "allocate memory", "ALLOC_FAILED", "lack of memory"];
        let remedy = if signs.iter().any(|sign| reason.contains(sign)) { Remedy::TryAlone } else { Remedy::None };
        Self { reason, remedy }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast_ref::<Unwritable>() {
            Some(unwritable) => Self { reason: format!("the store {unwritable}"), remedy: Remedy::StopAll },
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

/// Ends the process when the command is gone, or when the device can no longer compute.
pub fn serve() -> Result<()> {
    let mut lines = io::stdin().lines();
    let setup: Setup = serde_json::from_str(&lines.next().context("no setup")??)?;
    if setup.device != Device::Cpu {
        milbench_nn::library::load_cuda();
    }
    device::prepare_process(setup.threads);
    let opened = caught(|| open(&setup));
    report(&Event::Ready(opened.as_ref().map(|&(_, room)| room).map_err(Failure::clone)));
    let Ok((bags, _)) = &opened else { return Ok(()) };
    let pauses = Vec::from_iter((0..setup.lanes).map(|_| AtomicBool::new(false)));
    thread::scope(|scope| {
        let lane = |(lane, pause)| {
            let (sender, jobs) = mpsc::channel();
            scope.spawn(move || take_jobs(lane, jobs, bags, setup.device, pause));
            sender
        };
        let lanes = Vec::from_iter(pauses.iter().enumerate().map(lane));
        for order in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
            match order {
                Order::Start { lane, job } => {
                    pauses[lane].store(false, Ordering::Relaxed);
                    let _ = lanes[lane].send(job);
                }
                Order::Pause { lane } => pauses[lane].store(true, Ordering::Relaxed),
            }
        }
        quit()
    })
}

/// The bags, and the bytes that are left for runs.
fn open(setup: &Setup) -> Result<(Bags, u64)> {
    device::try_out(setup.device)?;
    let cohort: u64 = setup.slides.iter().map(|(_, bag)| bag.bytes()).sum();
    let (for_bags, for_runs) = match setup.device {
        // The system gives mapped pages up when it has to. It would keep no bag of a larger cohort until its next turn.
        Device::Cpu => (if cohort <= setup.memory / 2 { cohort } else { 0 }, setup.memory),
        Device::Cuda(gpu) => {
            let memory = setup.memory.min(device::free_bytes(gpu));
            let for_bags = cohort.min(memory / 3 * 2);
            // Each lane's freed blocks are kept for it alone, and do not fit a bag of another size exactly.
            (for_bags, (memory - for_bags) / 2)
        }
    };
    Ok((Bags::open(&setup.slides, setup.device, if setup.keeps_bags { for_bags } else { 0 })?, for_runs))
}

fn take_jobs(lane: usize, jobs: mpsc::Receiver<Job>, bags: &Bags, device: Device, pause: &AtomicBool) {
    let watch = |reached| {
        report(&Event::Reached { lane, reached });
        if pause.load(Ordering::Relaxed) { Next::Pause } else { Next::GoOn }
    };
    for job in jobs {
        let outcome = caught(|| {
            device::prepare_thread(device);
            match job {
                Job::Probe(run) => milbench_nn::probe(bags, &run).map(Answer::Probe),
                Job::Train(task) => task.carry_out(bags, &watch),
                Job::Time(run) => milbench_nn::time_epoch(bags, &run).map(Answer::Time),
            }
        });
        // The queue counts on this job's memory being free for any worker.
        milbench_nn::allocator::release();
        // Some failures leave a CUDA context unusable. Its jobs then end with the process, and are tried alone.
        if let Err(Failure { reason, remedy: Remedy::None }) = &outcome
            && device::try_out(device).is_err()
        {
            crate::say!("{device} can no longer compute, after this: {reason}");
            quit();
        }
        report(&Event::Done { lane, outcome });
    }
}

fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T, Failure> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(Failure::from),
        Err(panic) => Err(crate::panic_message(&*panic).into()),
    }
}

fn report(event: &Event) {
    if send(io::stdout().lock(), event).is_err() {
        quit();
    }
}

/// At once: other lanes may be using what an orderly exit would take apart.
fn quit() -> ! {
    // SAFETY: the call takes no pointer, and does not return.
    unsafe { libc::_exit(1) }
}
