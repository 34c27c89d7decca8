//! Threads on which stored models run inside the command's own process.

use anyhow::Result;
use milbench_data::Cohort;
use milbench_nn::device::{self, Device};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::limits::Limits;

/// What a thread takes at most: multiples of the largest bag, and besides.
const WORKING_COPIES: u64 = 12;
const OTHER_BYTES: u64 = 500_000_000;
const THREADS_ON_A_GPU: usize = 4;

/// One for each core, as far as memory allows. Each computes alone, so that results do not depend on their number.
pub fn pool(device: Device, cohort: &Cohort) -> Result<ThreadPool> {
    let (Limits { cores, memory }, sizes) =
        (Limits::find(), cohort.slides.iter().map(|slide| slide.features.bag.bytes()));
    let fitting = (memory / (WORKING_COPIES * sizes.max().unwrap_or(0) + OTHER_BYTES)).max(1) as usize;
    let threads = if device == Device::Cpu { cores.min(fitting) } else { THREADS_ON_A_GPU };
    device::prepare_process(1);
    Ok(ThreadPoolBuilder::new().num_threads(threads).start_handler(move |_| device::prepare_thread(device)).build()?)
}
