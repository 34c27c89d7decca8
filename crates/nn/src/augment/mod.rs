//! How a training step gets from its slide to a loss. Each augmentation works beside any model.

pub mod rankmix;
mod slot_mixup;
pub(crate) mod subsample;

use milbench_core::{
    random::{Key, Rng},
    run::Example,
    spec::{Positive, Rate, Settings},
};
use rand::RngExt;
use rand_distr::Beta;
use tch::Tensor;

use crate::{
    bags::Feed,
    criterion::{Criterion, Target},
    model::Pass,
    network::Network,
};

pub(crate) trait Objective {
    fn loss(&self, step: &mut Step) -> Tensor;
}

/// The objective of the stage that is reported. Any pretraining before it is [`Plain`].
pub(crate) fn objective(settings: &Settings, train: &[Example]) -> Box<dyn Objective> {
    let augment = &settings.augment;
    if let Some(options) = augment.rankmix {
        return Box::new(rankmix::RankMix::new(options, train));
    }
    match augment.slot_mixup.zip(settings.first_mixing_epoch()) {
        Some((options, first_epoch)) => Box::new(slot_mixup::SlotMixup { alpha: options.alpha, first_epoch }),
        None => Box::new(Plain),
    }
}

/// One bag against its own label.
pub(crate) struct Plain;

impl Objective for Plain {
    fn loss(&self, step: &mut Step) -> Tensor {
        let (bag, target) = step.load(step.example);
        step.network.loss(&bag, &target, &mut step.pass)
    }
}

/// An epoch's random streams.
pub(crate) struct Streams {
    subsample: Rng,
    mix: Rng,
}

impl Streams {
    pub fn new(epoch_key: Key) -> Self {
        Self { subsample: epoch_key.child("subsample").rng(), mix: epoch_key.child("mix").rng() }
    }
}

/// What an objective has to work with.
pub(crate) struct Step<'a> {
    pub network: &'a Network,
    pub feed: &'a Feed<'a>,
    pub criterion: &'a Criterion,
    pub train: &'a [Example],
    pub subsample: Option<Rate>,
    /// The slide whose turn it is.
    pub example: Example,
    pub epoch: u32,
    pub streams: &'a mut Streams,
    pub pass: Pass,
}

impl Step<'_> {
    /// A training bag, freshly subsampled if the method subsamples, and its target.
    fn load(&mut self, example: Example) -> (Tensor, Target) {
        let patches = self.feed.bags.patches(example.slide);
        let rows = self.subsample.map(|rate| subsample::draw(patches, rate, &mut self.streams.subsample));
        (self.feed.get(example.slide, rows.as_deref()), self.criterion.target(example.label))
    }

    /// λ ~ Beta(α, α).
    fn mixing_weight(&mut self, Positive(alpha): Positive) -> f64 {
        self.streams.mix.sample(Beta::new(alpha, alpha).expect("alpha is positive"))
    }
}
