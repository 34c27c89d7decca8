//! How a training step gets from its slide to a loss. Each augmentation works beside any model.

pub mod rankmix;
mod slot_mixup;
pub(crate) mod subsample;

use milbench_core::{
    random::Rng,
    run::Example,
    spec::{Positive, Settings},
    task::Label,
};
use rand::RngExt;
use rand_distr::Beta;
use tch::Tensor;

use crate::{bag::Bag, criterion::Target, model::Pass, network::Network};

pub(crate) trait Objective {
    /// The slide to mix a step's own with. All of an epoch's are drawn first, so that their bags can be fetched ahead.
    fn partner(&self, _example: Example, _epoch: u32, _rng: &mut Rng) -> Option<Partner> {
        None
    }

    fn loss(&self, step: Step) -> Tensor;
}

#[derive(Clone, Copy)]
pub(crate) struct Partner {
    pub example: Example,
    /// The weight of the step's own slide.
    pub lambda: f64,
}

impl Partner {
    /// With λ ~ Beta(α, α).
    fn weighted(example: Example, Positive(alpha): Positive, rng: &mut Rng) -> Self {
        Self { example, lambda: rng.sample(Beta::new(alpha, alpha).expect("alpha is positive")) }
    }
}

/// The objective of the stage that is reported. Any pretraining before it is [`Plain`].
pub(crate) fn objective(settings: &Settings, train: &[Example]) -> Box<dyn Objective> {
    let augment = &settings.augment;
    if let Some(options) = augment.rankmix {
        return Box::new(rankmix::RankMix::new(options, train));
    }
    match augment.slot_mixup.zip(settings.first_mixing_epoch()) {
        Some((options, first_epoch)) => {
            Box::new(slot_mixup::SlotMixup { alpha: options.alpha, first_epoch, train: train.to_vec() })
        }
        None => Box::new(Plain),
    }
}

/// One bag against its own label.
pub(crate) struct Plain;

impl Objective for Plain {
    fn loss(&self, Step { network, own, mut pass, .. }: Step) -> Tensor {
        network.loss(own.bag, &own.target, &mut pass)
    }
}

/// A training bag, freshly subsampled if the method subsamples.
pub(crate) struct Labelled<'a> {
    pub bag: Bag<'a>,
    pub label: Label,
    pub target: Target,
}

/// What an objective has to work with.
pub(crate) struct Step<'a> {
    pub network: &'a Network,
    /// The slide whose turn it is.
    pub own: Labelled<'a>,
    /// Its partner, and λ.
    pub partner: Option<(Labelled<'a>, f64)>,
    pub pass: Pass,
}
