//! The one training loop, for every model and augmentation.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use milbench_core::{
    atomic::Unwritable,
    random::Key,
    run::{EpochRecord, Example, Origin, RunSpec},
    selection::Leaderboard,
    store::{self, RunFolder},
};
use rand::seq::SliceRandom;
use tch::{Kind, Tensor};

use crate::{
    Bags,
    adam::Adam,
    augment::{self, Objective, Plain, Step, Streams},
    bags::Feed,
    criterion::Criterion,
    device::Device,
    model::Pass,
    network::{Network, Shape},
    weights::{Selected, Trained},
};

/// Raise it with any change to the loop, the optimiser or an augmentation that gives the same settings other weights.
/// Stored runs are then trained again.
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

type Watch<'a> = &'a mut dyn FnMut(Status);

pub struct Trainer<'a> {
    pub(crate) run: &'a RunSpec,
    pub(crate) network: Network,
    pub(crate) feed: Feed<'a>,
    criterion: Criterion,
    device: Device,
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
    pub fn new(bags: &'a Bags, run: &'a RunSpec, device: Device) -> Result<Self> {
        let shape = Shape::of(&run.settings, bags.dim(), &run.task);
        let network = Network::new(&run.settings, shape, run.key().child("init"), device.tch())
            .map_err(|fault| anyhow!(fault.message))?;
        let criterion = Criterion::new(&run.task, run.settings.train.loss, device.tch());
        Ok(Self { run, network, feed: Feed::new(bags, run, device.tch()), criterion, device })
    }

    pub(crate) fn optimiser(&self) -> Adam {
        Adam::new(&self.network.parameters, self.run.settings.train.weight_decay.0)
    }

    /// Gives the run's selected epochs, training only what the store does not hold.
    pub fn train(&self, keeping: &Keeping, watch: Watch) -> Result<Trained> {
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
            self.network.parameters.restore(&self.fit(&first, self.stored(folder), watch)?.selected[0].weights);
        }
        self.fit(&main, stored, watch)
    }

    fn stored(&self, folder: &RunFolder) -> Option<Trained> {
        let load = |path: std::path::PathBuf| Trained::load(&path, &self.network.parameters, self.device.tch());
        load(folder.weights()).or_else(|| load(folder.checkpoint()))
    }

    /// Every random choice of an epoch follows from its number, so going on from a checkpoint changes no digit.
    fn fit(&self, stage: &Stage, stored: Option<Trained>, watch: Watch) -> Result<Trained> {
        let (parameters, is_pretraining) = (&self.network.parameters, stage.is_pretraining);
        let (mut adam, mut best, mut curve) = (self.optimiser(), Leaderboard::new(stage.best_epochs), Vec::new());
        watch(Status {
            is_pretraining,
            curve: stored.as_ref().map_or(&[], |stored| &stored.curve),
            was_trained: false,
        });
        if let Some(mut stored) = stored {
            let Some((latest, state)) = stored.unfinished.take() else { return Ok(stored) };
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
                device: self.device.to_string(),
                threads: tch::get_num_threads() as usize,
                weights: String::new(),
            };
            Trained { selected: selected.collect(), curve: curve.to_vec(), unfinished, origin }
        };

        let (epochs, mut saved) = (self.run.settings.train.epochs.get(), Instant::now());
        for epoch in curve.len() as u32..epochs {
            let record = self.epoch(stage, &mut adam, epoch)?;
            best.offer(record.validation, || (epoch, parameters.snapshot()));
            curve.push(record);
            if saved.elapsed() >= stage.checkpoint_every && epoch + 1 < epochs {
                let unfinished = Some((parameters.flat.shallow_clone(), adam.state.shallow_clone()));
                so_far(&best, &curve, unfinished).save(&stage.folder.checkpoint(), parameters)?;
                saved = Instant::now();
            }
            watch(Status { is_pretraining, curve: &curve, was_trained: true });
        }
        let mut trained = so_far(&best, &curve, None);
        trained.save(&stage.folder.weights(), parameters)?;
        store::remove(&stage.folder.checkpoint()).map_err(Unwritable::from)?;
        Ok(trained)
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
        let (lr, subsample) = (run.settings.train.schedule().lr_at(epoch), run.settings.augment.subsample);
        let (streams, model_key) = (&mut Streams::new(key), key.child("model"));
        let mut total = Tensor::zeros([], (Kind::Float, network.parameters.flat.device()));
        for (index, &example) in order.iter().enumerate() {
            let pass = Pass::training(model_key.child(index).rng());
            let mut step =
                Step { network, feed, criterion, train: &run.train, subsample, example, epoch, streams, pass };
            let loss = objective.loss(&mut step);
            adam.step(&network.parameters, &network.gradients(&loss), lr);
            total += loss.detach();
        }
        total.double_value(&[])
    }
}
