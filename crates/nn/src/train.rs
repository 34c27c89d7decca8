//! The one training loop, for every model and augmentation.

use std::{
    iter,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use milbench_core::{
    atomic::Unwritable,
    random::Key,
    run::{EpochRecord, Example, Origin, RunSpec},
    selection::Leaderboard,
    store::{self, RunFolder},
};
use milbench_data::Scaling;
use rand::seq::SliceRandom;
use tch::{Kind, Tensor};

use crate::{
    Bags,
    adam::Adam,
    augment::{self, Labelled, Objective, Plain, Step, subsample},
    criterion::Criterion,
    device,
    feed::{Feed, Visit},
    model::Pass,
    network::{Network, Shape},
    weights::{Selected, Trained},
};

/// Raise it with any change to the loop, the optimiser or an augmentation that changes what the same settings
/// compute, rounding and random draws aside. Stored runs are then trained again.
pub const VERSION: u32 = 1;

/// Where a run is kept.
pub struct Keeping {
    pub folder: RunFolder,
    /// For the first of two stages, which other runs may share.
    pub pretraining: Option<RunFolder>,
    /// A checkpoint is written after the first epoch that ends this long after the last one.
    pub checkpoint_every: Duration,
}

/// Where training stands: after each epoch, and once before a stage's first.
pub struct Status<'a> {
    pub is_pretraining: bool,
    /// The stage so far.
    pub curve: &'a [EpochRecord],
    /// False for epochs that were found in the store.
    pub was_trained: bool,
}

/// A watcher's answer after an epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    GoOn,
    /// Leave a checkpoint and stop.
    Pause,
}

type Watch<'a> = &'a mut dyn FnMut(Status) -> Next;

pub struct Trainer<'a> {
    pub(crate) run: &'a RunSpec,
    pub(crate) network: Network,
    pub(crate) feed: Feed<'a>,
    pub(crate) criterion: Criterion,
    /// Fitted on the training bags, if they are standardised.
    pub scaling: Option<Scaling>,
}

/// One pass through the epochs, with a fresh optimiser and schedule.
struct Stage<'a> {
    objective: &'a dyn Objective,
    key: Key,
    folder: &'a RunFolder,
    best_epochs: usize,
    is_pretraining: bool,
    checkpoint_every: Duration,
}

impl<'a> Trainer<'a> {
    pub fn new(bags: &'a Bags, run: &'a RunSpec) -> Result<Self> {
        Self::with_scaling(
            bags,
            run,
            run.settings.standardize.then(|| bags.scaling(run.train.iter().map(|example| example.slide))),
        )
    }

    pub(crate) fn with_scaling(bags: &'a Bags, run: &'a RunSpec, scaling: Option<Scaling>) -> Result<Self> {
        let (shape, device) = (Shape::of(&run.settings, bags.dim(), &run.task), bags.device);
        let network = Network::new(&run.settings, shape, run.key().child("init"), device.tch())
            .map_err(|fault| anyhow!(fault.message))?;
        let criterion = Criterion::new(&run.task, run.settings.train.loss, device.tch());
        Ok(Self { run, network, feed: Feed::new(bags, scaling.as_ref()), criterion, scaling })
    }

    pub(crate) fn optimiser(&self) -> Adam {
        Adam::new(&self.network.parameters, self.run.settings.train.weight_decay.0)
    }

    /// Gives the run's selected epochs, training only what the store does not hold. `None` if it was paused.
    pub fn train(&self, keeping: &Keeping, watch: Watch) -> Result<Option<Trained>> {
        let (RunSpec { settings, train, .. }, key) = (self.run, self.run.key());
        let objective = augment::objective(settings, train);
        let main = Stage {
            objective: objective.as_ref(),
            key: key.child("train"),
            folder: &keeping.folder,
            best_epochs: settings.train.best_epochs.get() as usize,
            is_pretraining: false,
            checkpoint_every: keeping.checkpoint_every,
        };
        let stored = self.stored(&keeping.folder);
        if let (None, Some(folder)) = (&stored, &keeping.pretraining) {
            let _lock = folder.lock(true)?;
            let key = key.child("pretrain");
            let first = Stage { objective: &Plain, key, folder, best_epochs: 1, is_pretraining: true, ..main };
            let Some(pretrained) = self.fit(&first, self.stored(folder), watch)? else { return Ok(None) };
            self.network.parameters.restore(&pretrained.selected[0].weights);
        }
        self.fit(&main, stored, watch)
    }

    fn stored(&self, folder: &RunFolder) -> Option<Trained> {
        let load =
            |path: std::path::PathBuf| Trained::load(&path, &self.network.parameters, self.feed.bags.device.tch());
        load(folder.weights()).or_else(|| load(folder.checkpoint()))
    }

    /// Every random choice of an epoch follows from its number, so going on from a checkpoint changes no digit.
    fn fit(&self, stage: &Stage, stored: Option<Trained>, watch: Watch) -> Result<Option<Trained>> {
        let (parameters, is_pretraining) = (&self.network.parameters, stage.is_pretraining);
        let (mut adam, mut best, mut curve) = (self.optimiser(), Leaderboard::new(stage.best_epochs), Vec::new());
        watch(Status {
            is_pretraining,
            curve: stored.as_ref().map_or(&[], |stored| &stored.curve),
            was_trained: false,
        });
        if let Some(mut stored) = stored {
            let Some((latest, state)) = stored.unfinished.take() else { return Ok(Some(stored)) };
            parameters.restore(&latest);
            (adam.state, curve) = (state, stored.curve);
            stored.selected.into_iter().for_each(|each| best.offer(each.validation, || (each.epoch, each.weights)));
        }
        let so_far = |best: &Leaderboard<(u32, Tensor)>, curve: &[EpochRecord], unfinished| {
            let selected = best.entries().iter().map(|&(validation, (epoch, ref weights))| Selected {
                epoch,
                validation,
                weights: weights.shallow_clone(),
            });
            let origin = Origin {
                device: self.feed.bags.device.to_string(),
                threads: device::threads(),
                weights: String::new(),
            };
            Trained { selected: selected.collect(), curve: curve.to_vec(), unfinished, origin }
        };

        let (epochs, mut saved) = (self.run.settings.train.epochs.get(), Instant::now());
        for epoch in curve.len() as u32..epochs {
            let record = self.epoch(stage, &mut adam, epoch)?;
            best.offer(record.validation, || (epoch, parameters.snapshot()));
            curve.push(record);
            let (is_last, checkpoint) = (epoch + 1 == epochs, || {
                let unfinished = Some((parameters.flat.shallow_clone(), adam.state.shallow_clone()));
                so_far(&best, &curve, unfinished).save(&stage.folder.checkpoint(), parameters)
            });
            if saved.elapsed() >= stage.checkpoint_every && !is_last {
                checkpoint()?;
                saved = Instant::now();
            }
            if watch(Status { is_pretraining, curve: &curve, was_trained: true }) == Next::Pause && !is_last {
                return checkpoint().map(|()| None);
            }
        }
        let mut trained = so_far(&best, &curve, None);
        trained.save(&stage.folder.weights(), parameters)?;
        store::remove(&stage.folder.checkpoint()).map_err(Unwritable::from)?;
        Ok(Some(trained))
    }

    fn epoch(&self, stage: &Stage, adam: &mut Adam, epoch: u32) -> Result<EpochRecord> {
        let (RunSpec { task, train, val, .. }, key) = (self.run, stage.key.child(epoch));
        let mut order = train.clone();
        order.shuffle(&mut key.child("order").rng());
        let loss = self.steps(stage.objective, adam, &order, epoch, key);
        ensure!(loss.is_finite(), "the training loss became {loss} in epoch {epoch}");

        let (slides, labels): (Vec<_>, Vec<_>) = val.iter().map(|example| (example.slide, example.label)).unzip();
        let (predictions, scores) = self.predict(&slides, !stage.is_pretraining)?;
        let validation = task.validate(&labels, &predictions).context("the validation AUC is undefined")?;
        Ok(EpochRecord {
            train_loss: loss / order.len() as f64,
            validation,
            attention: scores.map(|top| top.summary()),
        })
    }

    /// One step for each slide of `order`. Gives the summed loss, which is all that is read back from the device.
    pub(crate) fn steps(
        &self,
        objective: &dyn Objective,
        adam: &mut Adam,
        order: &[Example],
        epoch: u32,
        key: Key,
    ) -> f64 {
        let Self { run, network, feed, criterion, .. } = self;
        let (bags, rate) = (feed.bags, run.settings.augment.subsample);
        let [mut mixing, mut sampling] = ["mix", "subsample"].map(|purpose| key.child(purpose).rng());
        let turns = Vec::from_iter(order.iter().map(|&own| (own, objective.partner(own, epoch, &mut mixing))));
        let examples =
            turns.iter().flat_map(|&(own, partner)| iter::once(own).chain(partner.map(|partner| partner.example)));
        let visits = examples.map(move |Example { slide, .. }| Visit {
            slide,
            rows: rate.map(|rate| subsample::draw(bags.patches(slide), rate, &mut sampling)),
        });
        let (lr, model_key) = (run.settings.train.schedule().lr_at(epoch), key.child("model"));
        let mut total = Tensor::zeros([], (Kind::Float, network.parameters.flat.device()));
        feed.stream(visits, |next_bag| {
            let mut next = |Example { label, .. }| Labelled { bag: next_bag(), label, target: criterion.target(label) };
            for (index, &(own, partner)) in turns.iter().enumerate() {
                let (own, partner) = (next(own), partner.map(|partner| (next(partner.example), partner.lambda)));
                let pass = Pass::training(model_key.child(index).rng());
                let loss = objective.loss(Step { network, own, partner, pass });
                network.learn(&loss, adam, lr);
                total += loss.detach();
            }
        });
        total.double_value(&[])
    }
}
