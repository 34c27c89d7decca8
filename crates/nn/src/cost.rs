//! What a method costs: its size, and the seconds that an epoch takes.

use std::time::{Duration, Instant};

use anyhow::Result;
use milbench_core::run::{Example, MACS_PATCHES, RunSpec, Size, Timing};
use serde::{Deserialize, Serialize};
use tch::{Kind, Tensor};

use crate::{
    Bags, augment,
    device::{Device, synchronize},
    model::Pass,
    ops,
    train::Trainer,
};

/// How long a measurement for the table is repeated, and how long one for the time estimate is.
const CAREFUL: Duration = Duration::from_millis(400);
const ROUGH: Duration = Duration::from_millis(15);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Probe {
    pub size: Size,
    /// A rough figure, to order the runs and to tell the time remaining.
    pub epoch_seconds: f64,
}

pub fn probe(bags: &Bags, run: &RunSpec, device: Device) -> Result<Probe> {
    let trainer = Trainer::new(bags, run, device)?;
    let network = &trainer.network;
    let executed = ops::count_macs(|| {
        let _no_grad = tch::no_grad_guard();
        let bag = Tensor::zeros([MACS_PATCHES as i64, bags.dim() as i64], (Kind::Float, device.tch()));
        drop(network.logits(&bag, &mut Pass::evaluation(run.key().rng())));
    });
    let params = network.parameters.flat.numel() as u64;
    let size = Size { params, macs: network.macs(MACS_PATCHES as i64) as u64, macs_executed: executed as u64 };
    // The first step pays for setting kernels up.
    training_seconds(&trainer, run, &[typical(bags, run)], device, Duration::ZERO);
    let step_seconds = training_seconds(&trainer, run, &[typical(bags, run)], device, ROUGH);
    Ok(Probe { size, epoch_seconds: step_seconds * run.train.len() as f64 })
}

/// Times a pass over the training slides as the last epoch makes it, with any mixing on, and one over the test slides.
pub fn time_epoch(bags: &Bags, run: &RunSpec, device: Device) -> Result<Timing> {
    let trainer = Trainer::new(bags, run, device)?;
    training_seconds(&trainer, run, &[typical(bags, run)], device, ROUGH);
    let train_s = training_seconds(&trainer, run, &run.train, device, CAREFUL);
    let predict = || match run.settings.monte_carlo() {
        Some(mc) => trainer.predict_sampled(&run.test, mc).map(drop),
        None => trainer.predict(&run.test, false).map(drop),
    };
    let mut outcome = Ok(());
    let infer_s = median_seconds(device, CAREFUL, || outcome = predict());
    outcome.map(|()| Timing { train_s, infer_s, device: device.to_string(), threads: tch::get_num_threads() as usize })
}

/// The training slide of median size.
fn typical(bags: &Bags, run: &RunSpec) -> Example {
    *run.train.clone().select_nth_unstable_by_key(run.train.len() / 2, |example| bags.patches(example.slide)).1
}

fn training_seconds(trainer: &Trainer, run: &RunSpec, slides: &[Example], device: Device, budget: Duration) -> f64 {
    let objective = augment::objective(&run.settings, &run.train);
    let epoch = run.settings.first_mixing_epoch().unwrap_or(0);
    let mut adam = trainer.optimiser();
    median_seconds(device, budget, || _ = trainer.steps(objective.as_ref(), &mut adam, slides, epoch, run.key()))
}

/// Repeats `work` until `budget` is spent.
fn median_seconds(device: Device, budget: Duration, mut work: impl FnMut()) -> f64 {
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.is_empty() || start.elapsed() < budget {
        let lap = Instant::now();
        work();
        synchronize(device.tch());
        times.push(lap.elapsed());
    }
    times.sort();
    times[(times.len() - 1) / 2].as_secs_f64()
}
