//! How many runs go at once, on which devices, and with how many threads.

use std::fmt;

use indicatif::DecimalBytes;
use milbench_core::problem::count;
use milbench_data::Cohort;
use milbench_nn::device::Device;

use crate::{args::RunArgs, limits::Limits, plan::Plan, worker::Setup};

/// Steps on one bag gain little from more.
const MOST_DEFAULT_THREADS: usize = 4;
/// One run leaves a GPU waiting on launches. How many fill it is an estimate, not yet measured.
const MOST_DEFAULT_JOBS_PER_GPU: usize = 8;
/// What a worker process takes before its first tensor, and the least that is worth starting one for.
const WORKER_BYTES: u64 = 150_000_000;
const LEAST_RUN_BYTES: u64 = 150_000_000;

pub struct Crew {
    devices: Vec<Device>,
    jobs: usize,
    pub threads: usize,
    /// On each device. A GPU's own size is found by its worker.
    memory: u64,
}

impl Crew {
    /// The default thread count ignores `--jobs`, `--only`, memory and what is stored, so that none of them can change a result.
    pub fn new(args: &RunArgs, devices: &[Device], plan: &Plan) -> Self {
        let (Limits { cores, memory }, on_cpu) = (Limits::find(), devices == [Device::Cpu]);
        let spare_cores = if on_cpu { (cores / plan.unfiltered_runs.max(1)).clamp(1, MOST_DEFAULT_THREADS) } else { 1 };
        let (threads, memory) =
            (plan.threads.unwrap_or(spare_cores), args.memory.unwrap_or(if on_cpu { memory } else { u64::MAX }));
        let fitting = if on_cpu {
            (cores / threads).min((memory / (WORKER_BYTES + LEAST_RUN_BYTES)) as usize)
        } else {
            cores.clamp(devices.len(), MOST_DEFAULT_JOBS_PER_GPU * devices.len())
        };
        let jobs = args.jobs.unwrap_or(fitting).min(plan.runs.len()).max(1);
        Self { devices: devices.iter().copied().take(jobs).collect(), jobs, threads, memory }
    }

    pub fn alone(self) -> Self {
        Self { jobs: 1, ..self }
    }

    /// A worker for each job on a CPU, and one for each GPU.
    pub fn setups(&self, cohort: &Cohort) -> Vec<Setup> {
        let Self { ref devices, jobs, threads, memory } = *self;
        let slides = Vec::from_iter(cohort.slides.iter().map(|slide| (slide.id.clone(), slide.features.bag.clone())));
        let setup =
            |device, lanes, memory| Setup { slides: slides.clone(), device, threads, lanes, memory, keeps_bags: true };
        match devices[..] {
            // The variable lets a machine without a GPU test how one is driven.
            [Device::Cpu] if std::env::var_os("MILBENCH_ONE_WORKER").is_none() => {
                vec![setup(Device::Cpu, 1, memory.saturating_sub(jobs as u64 * WORKER_BYTES)); jobs]
            }
            _ => devices
                .iter()
                .enumerate()
                .map(|(place, &gpu)| setup(gpu, (jobs - place).div_ceil(devices.len()), memory))
                .collect(),
        }
    }
}

impl fmt::Display for Crew {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let devices = Vec::from_iter(self.devices.iter().map(ToString::to_string)).join(", ");
        write!(f, "Working on {devices}, {} at a time with {} each", self.jobs, count(self.threads, "thread"))?;
        if self.memory == u64::MAX {
            write!(f, ".")
        } else {
            write!(f, ", as far as {} allow.", DecimalBytes(self.memory))
        }
    }
}
