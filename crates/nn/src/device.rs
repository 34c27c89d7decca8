//! Where a run computes.

use std::{
    cell::Cell,
    fmt,
    str::FromStr,
    sync::atomic::{AtomicUsize, Ordering},
};

use milbench_core::problem::{Problem, Result, count};
use serde::{Deserialize, Serialize};
use tch::{Cuda, Kind, TchError, Tensor};

use crate::{kernels, library, shim};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Device {
    Cpu,
    Cuda(usize),
}

impl Device {
    pub fn tch(self) -> tch::Device {
        match self {
            Self::Cpu => tch::Device::Cpu,
            Self::Cuda(index) => tch::Device::Cuda(index),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => write!(f, "cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

/// The value of `--device`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    Auto,
    Cpu,
    Cuda(Vec<usize>),
}

impl FromStr for Request {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let gpus = || {
            text.strip_prefix("cuda:")?
                .split(',')
                .map(|index| index.trim().parse().ok())
                .collect::<Option<Vec<usize>>>()
        };
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(vec![0])),
            _ => match gpus().ok_or("expected auto, cpu, cuda, or GPUs by number as in cuda:0,1")? {
                gpus if (1..gpus.len()).any(|place| gpus[..place].contains(&gpus[place])) => {
                    Err("a GPU is named twice; --jobs sets how many runs share it")
                }
                gpus => Ok(Self::Cuda(gpus)),
            },
        }
    }
}

impl Request {
    /// Asking for a GPU that is not there is an error, never a run on the CPU.
    pub fn resolve(&self) -> Result<Vec<Device>> {
        let visible = visible_gpus;
        match self {
            Self::Cpu => Ok(vec![Device::Cpu]),
            Self::Auto => Ok(vec![if visible() > 0 { Device::Cuda(0) } else { Device::Cpu }]),
            Self::Cuda(wanted) => match wanted.iter().find(|&&index| index >= visible()) {
                None => Ok(wanted.iter().copied().map(Device::Cuda).collect()),
                Some(absent) => {
                    let message =
                        format!("--device asks for cuda:{absent}, but libtorch sees {}", count(visible(), "GPU"));
                    Err(Problem::new(message).hint(no_gpu_hint()).into())
                }
            },
        }
    }
}

/// NVIDIA's, on Linux or under Windows.
pub fn has_driver() -> bool {
    ["/dev/nvidiactl", "/dev/dxg"].iter().any(|file| std::path::Path::new(file).exists())
}

/// Without a driver, CUDA's gigabytes are not even loaded.
pub fn visible_gpus() -> usize {
    if has_driver() && library::load_cuda().is_ok() { Cuda::device_count() as usize } else { 0 }
}

/// Why libtorch may not see a GPU that the machine has.
pub fn no_gpu_hint() -> &'static str {
    library::load_cuda().as_ref().map_or_else(
        String::as_str,
        |()| "check nvidia-smi and CUDA_VISIBLE_DEVICES; CUDA 13 needs driver 580 or later",
    )
}

/// Computes something small. A GPU can be visible and yet be too old, full, or reserved for one process.
pub fn try_out(device: Device) -> std::result::Result<(), TchError> {
    let ones = Tensor::f_ones([2, 2], (Kind::Float, device.tch()))?;
    ones.f_mm(&ones)?.f_double_value(&[0, 0]).map(drop)
}

static THREADS: AtomicUsize = AtomicUsize::new(1);

/// Sets up a process that is about to train. The thread count decides the order of sums, and so the last digits.
pub fn prepare_process(threads: usize) {
    THREADS.store(threads, Ordering::Relaxed);
    // Two pools would fight over the cores.
    if kernels::in_use().is_some() {
        kernels::start_threads(threads);
    }
    tch::set_num_threads(if kernels::in_use().is_some() { 1 } else { threads as i32 });
    // cuDNN rounds convolutions to TF32, and plans anew for every bag size.
    shim::turn_cudnn_off();
}

pub(crate) fn threads() -> usize {
    THREADS.load(Ordering::Relaxed)
}

/// Sets up a thread that is about to take runs. Runs on one GPU are threads of one process, because only then do
/// their kernels run side by side and their bags exist once.
pub fn prepare_thread(device: Device) {
    // A thread takes up the process's count when it first asks for it.
    tch::get_num_threads();
    thread_local!(static HAS_STREAM: Cell<bool> = const { Cell::new(false) });
    if let (Device::Cuda(gpu), false) = (device, HAS_STREAM.replace(true)) {
        shim::take_stream(gpu);
    }
}

/// The memory of a GPU that is not in use.
pub fn free_bytes(gpu: usize) -> u64 {
    shim::free_gpu_bytes(gpu)
}

/// Waits for this thread's queued work, so that a clock can be read.
pub(crate) fn synchronize(device: Device) {
    if let Device::Cuda(gpu) = device {
        shim::wait_for_stream(gpu);
    }
}
