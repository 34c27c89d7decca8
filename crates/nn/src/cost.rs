//! What a method costs: its size, its memory, and the seconds that an epoch takes.

use std::time::{Duration, Instant};

use anyhow::Result;
use milbench_core::{
    run::{Example, MACS_PATCHES, RunSpec, Size, Timing},
    spec::Settings,
};
use serde::{Deserialize, Serialize};
use tch::Tensor;

use crate::{
    Bags,
    augment::{self, Step, subsample},
    bag::Bag,
    batch,
    device::{self, Device, synchronize},
    feed::SCALED_BYTES,
    model::Pass,
    ops, shim,
    train::Trainer,
};

/// How long a measurement for the table is repeated, and how long one for the time estimate is.
const CAREFUL: Duration = Duration::from_millis(400);
const ROUGH: Duration = Duration::from_millis(10);
/// Costs grow in step with the patches, so bags of at most these sizes tell those of any.
const PROBED_PATCHES: [usize; 2] = [768, 2304];

/// With rough figures, to order the runs, to fit them into memory, and to tell the time remaining.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Probe {
    pub size: Size,
    pub epoch_seconds: f64,
    /// For the largest bag, and for any scaled copies of bags.
    bag_bytes: u64,
}

impl Probe {
    /// The most that a run's tensors take at once.
    pub fn peak_bytes(&self, settings: &Settings) -> u64 {
        // The weights, Adam's two moments and the selected epochs, all of which are copied twice to be resumed.
        // That also covers the gradients.
        let copies = 3 * (3 + u64::from(settings.train.selected_epochs()));
        self.bag_bytes + 4 * self.size.params * copies
    }
}

pub fn probe(bags: &Bags, run: &RunSpec) -> Result<Probe> {
    // Fitting a scaling would read the whole cohort.
    let unscaled = RunSpec { settings: Settings { standardize: false, ..run.settings.clone() }, ..run.clone() };
    let trainer = Trainer::new(bags, &unscaled)?;
    let (network, device) = (&trainer.network, bags.device);
    let patches_of = |slide: usize| bags.patches(slide);
    let largest = (0..bags.count()).map(patches_of).max().unwrap_or(1);
    let mean = run.train.iter().map(|example| patches_of(example.slide)).sum::<usize>() / run.train.len();
    // One real patch, so that the values are of the cohort's scale.
    let bag_of = |patches: usize| bags.mapped(0).narrow(0, 0, 1).to(device.tch()).repeat([patches as i64, 1]);
    let predict = |bag: &Tensor| {
        let _no_grad = tch::no_grad_guard();
        drop(network.logits(bag, &mut Pass::evaluation(run.key().rng())));
    };
    let executed = ops::count_macs(|| predict(&bag_of(MACS_PATCHES)));
    let params = network.parameters.flat.numel() as u64;
    let size = Size { params, macs: network.macs(MACS_PATCHES as i64) as u64, macs_executed: executed as u64 };

    let (augmentation, mut adam) = (augment::of(run), trainer.optimiser());
    let mixes = augmentation.partner(run.train[0], u32::MAX, &mut run.key().rng()).is_some();
    let seen = |patches: usize| run.settings.augment.subsample.map_or(patches, |rate| subsample::count(patches, rate));
    let loss = |patches: usize| {
        let pass = &mut Pass::training(run.key().rng());
        // What an augmentation keeps of a slide holds for one size.
        let mut labelled =
            || trainer.labelled(Bag::from(&bag_of(seen(patches))), Example { slide: patches, label: 0 }, pass);
        let step = Step { own: labelled(), partner: mixes.then(|| (labelled(), 0.5)) };
        network.summed_loss(vec![augmentation.lesson(step, network, pass)], false, pass)
    };
    let sizes = [mean.min(PROBED_PATCHES[0]), largest.min(PROBED_PATCHES[1])];
    // Each on its own and with the gradients thrown away, or a peak that does not grow would hide one that does.
    let works: [&dyn Fn(usize); 2] =
        [&|patches| shim::backward(&loss(patches), &mut |_, _| {}), &|patches| predict(&bag_of(patches))];
    let bytes = works.map(|work| sizes.map(|patches| shim::peak_bytes(|| work(patches)) as f64));
    let seconds = sizes.map(|patches| median_seconds(device, ROUGH, || network.learn([loss(patches)], &mut adam, 0.0)));
    let at = |patches: usize, [first, second]: [f64; 2]| {
        first + (second - first).max(0.0) * (patches - sizes[0]) as f64 / (sizes[1] - sizes[0]).max(1) as f64
    };
    let scaled = (0..bags.count()).map(|slide| bags.bytes(slide)).sum::<u64>().min(SCALED_BYTES);
    // The bags of a batch that share a backward pass.
    let together = (batch::patches_at_once(device.tch()) / seen(largest).max(batch::LEAST_PATCHES) + 1)
        .min(run.settings.train.batch_size.get() as usize);
    let bag_bytes = (at(largest, bytes[0]) * together as f64).max(at(largest, bytes[1])) as u64
        + if run.settings.standardize { scaled } else { 0 };
    Ok(Probe { size, epoch_seconds: at(mean, seconds) * run.train.len() as f64, bag_bytes })
}

/// Times a pass over the training slides as the last epoch makes it, with any mixing on, and one over the test slides.
pub fn time_epoch(bags: &Bags, run: &RunSpec) -> Result<Timing> {
    let (trainer, device) = (Trainer::new(bags, run)?, bags.device);
    let (augmentation, mut adam) = (augment::of(run), trainer.optimiser());
    let epoch = run.settings.first_mixing_epoch().unwrap_or(0);
    let mut train = |slides: &[Example]| _ = trainer.steps(augmentation.as_ref(), &mut adam, slides, epoch, run.key());
    // The first step pays for setting kernels up, and the first epoch for any clustering.
    let clusters = run.settings.augment.remix.is_some() || run.settings.augment.psemix.is_some();
    train(if clusters { &run.train } else { &run.train[..1] });
    let train_s = median_seconds(device, CAREFUL, || train(&run.train));
    let predict = || match run.settings.monte_carlo() {
        Some(mc) => trainer.predict_sampled(&run.test, mc).map(drop),
        None => trainer.predict(&run.test, false).map(drop),
    };
    let mut outcome = Ok(());
    let infer_s = median_seconds(device, CAREFUL, || outcome = predict());
    outcome.map(|()| Timing { train_s, infer_s, device: device.to_string(), threads: device::threads() })
}

/// Repeats `work` until `budget` is spent.
fn median_seconds(device: Device, budget: Duration, mut work: impl FnMut()) -> f64 {
    synchronize(device);
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.is_empty() || start.elapsed() < budget {
        let lap = Instant::now();
        work();
        synchronize(device);
        times.push(lap.elapsed());
    }
    times.sort();
    times[(times.len() - 1) / 2].as_secs_f64()
}
