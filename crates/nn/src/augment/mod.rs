//! How a training step gets from its slide to a lesson. Each augmentation works beside any model.

mod clusters;
mod mixup_mil;
mod partners;
pub mod psemix;
pub mod rankmix;
pub mod remix;
mod slot_mixup;
pub(crate) mod subsample;

use milbench_core::{
    random::Rng,
    run::{Example, RunSpec},
    spec::Settings,
};
pub(crate) use partners::{Classes, Partner};

use crate::{bag::Bag, batch::Lesson, criterion::Target, model::Pass, network::Network};

pub(crate) trait Augmentation {
    /// The slide to mix a step's own with. All of an epoch's are drawn first, so that their bags can be fetched ahead.
    fn partner(&self, _example: Example, _epoch: u32, _rng: &mut Rng) -> Option<Partner> {
        None
    }

    fn lesson<'a>(&self, step: Step<'a>, network: &Network, pass: &mut Pass) -> Lesson<'a>;
}

/// That of the stage that is reported. Any pretraining before it is [`Plain`].
pub(crate) fn of(run: &RunSpec) -> Box<dyn Augmentation> {
    let (RunSpec { settings, train, .. }, augment, key) = (run, &run.settings.augment, run.key().child("clusters"));
    if let Some(options) = augment.rankmix {
        Box::new(rankmix::RankMix { options, classes: Classes::of(train) })
    } else if let Some(options) = augment.remix {
        Box::new(remix::ReMix::new(options, train, key))
    } else if let Some(options) = augment.psemix {
        Box::new(psemix::PseMix::new(options, train, key))
    } else if let Some((options, first_epoch)) = augment.slot_mixup.zip(settings.first_mixing_epoch()) {
        Box::new(slot_mixup::SlotMixup { alpha: options.alpha, first_epoch, train: train.clone() })
    } else {
        Box::new(Plain)
    }
}

/// One bag against its own label.
pub(crate) struct Plain;

impl Augmentation for Plain {
    fn lesson<'a>(&self, Step { own, .. }: Step<'a>, _: &Network, _: &mut Pass) -> Lesson<'a> {
        Lesson::new(own.bag, own.target)
    }
}

/// A training bag, freshly subsampled if the method subsamples.
pub(crate) struct Labelled<'a> {
    pub bag: Bag<'a>,
    pub example: Example,
    pub target: Target,
}

impl Labelled<'_> {
    /// After the augmentation that stays within a bag.
    pub fn blended(self, settings: &Settings, pass: &mut Pass) -> Self {
        let Some(options) = settings.augment.mixup_mil else { return self };
        Self { bag: Bag::from(&mixup_mil::blend(self.bag.rows(), options, pass.rng())), ..self }
    }
}

/// What an augmentation has to work with.
pub(crate) struct Step<'a> {
    /// The slide whose turn it is.
    pub own: Labelled<'a>,
    /// Its partner, and λ.
    pub partner: Option<(Labelled<'a>, f64)>,
}
