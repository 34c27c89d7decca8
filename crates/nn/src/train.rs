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
    spec::{Balance, Subsample},
    store::{self, RunFolder},
};
use milbench_data::Scaling;
use rand::seq::SliceRandom;
use tch::{Kind, Tensor};

use crate::{
    Bags,
    adam::Adam,
    augment::{self, Augmentation, Classes, Labelled, Partner, Plain, Step, subsample},
    bag::Bag,
    batch,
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

/// A slide of an epoch, and the one that it is mixed with.
type Turn = (Example, Option<Partner>);

type Watch<'a> = &'a mut dyn FnMut(Status) -> Next;

pub struct Trainer<'a> {
    pub(crate) run: &'a RunSpec,
    pub(crate) network: Network,
    pub(crate) feed: Feed<'a>,
    criterion: Criterion,
    /// Fitted on the training bags, if they are standardised.
    pub scaling: Option<Scaling>,
}

/// One pass through the epochs, with a fresh optimiser and schedule.
struct Stage<'a> {
    augmentation: &'a dyn Augmentation,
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
        let criterion =
            if run.settings.train.balance == Balance::Weights { criterion.balanced(&run.train) } else { criterion };
        Ok(Self { run, network, feed: Feed::new(bags, scaling.as_ref()), criterion, scaling })
    }

    pub(crate) fn optimiser(&self) -> Adam {
        Adam::new(&self.network.parameters, self.run.settings.train.weight_decay.0)
    }

    /// Gives the run's selected epochs, training only what the store does not hold. `None` if it was paused.
    pub fn train(&self, keeping: &Keeping, watch: Watch) -> Result<Option<Trained>> {
        let (settings, key) = (&self.run.settings, self.run.key());
        let augmentation = augment::of(self.run);
        let main = Stage {
            augmentation: augmentation.as_ref(),
            key: key.child("train"),
            folder: &keeping.folder,
            best_epochs: settings.train.selected_epochs() as usize,
            is_pretraining: false,
            checkpoint_every: keeping.checkpoint_every,
        };
        let stored = self.stored(&keeping.folder);
        if let (None, Some(folder)) = (&stored, &keeping.pretraining) {
            let _lock = folder.lock(true)?;
            let key = key.child("pretrain");
            let first = Stage { augmentation: &Plain, key, folder, best_epochs: 1, is_pretraining: true, ..main };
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
        let (mut adam, mut curve, settings) = (self.optimiser(), Vec::new(), &self.run.settings);
        let mut best = Leaderboard::new(stage.best_epochs, settings.train.select);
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

        let (epochs, mut saved) = (settings.train.epochs.get(), Instant::now());
        for epoch in curve.len() as u32..epochs {
            let record = self.epoch(stage, &mut adam, epoch)?;
            best.offer(record.validation, || (epoch, parameters.snapshot()));
            curve.push(record);
            let (is_last, checkpoint) = (epoch + 1 == epochs || settings.has_lost_patience(&curve), || {
                let unfinished = Some((parameters.flat.shallow_clone(), adam.state.shallow_clone()));
                so_far(&best, &curve, unfinished).save(&stage.folder.checkpoint(), parameters)
            });
            if saved.elapsed() >= stage.checkpoint_every && !is_last {
                checkpoint()?;
                saved = Instant::now();
            }
            match watch(Status { is_pretraining, curve: &curve, was_trained: true }) {
                _ if is_last => break,
                Next::Pause => return checkpoint().map(|()| None),
                Next::GoOn => {}
            }
        }
        let mut trained = so_far(&best, &curve, None);
        trained.save(&stage.folder.weights(), parameters)?;
        store::remove(&stage.folder.checkpoint()).map_err(Unwritable::from)?;
        Ok(Some(trained))
    }

    fn epoch(&self, stage: &Stage, adam: &mut Adam, epoch: u32) -> Result<EpochRecord> {
        let (RunSpec { task, train, val, .. }, key) = (self.run, stage.key.child(epoch));
        let (mut order, mut rng) = (train.clone(), key.child("order").rng());
        if self.run.settings.train.balance == Balance::Sampling {
            let classes = Classes::of(train);
            order.fill_with(|| classes.balanced(&mut rng));
        } else {
            order.shuffle(&mut rng);
        }
        let loss = self.steps(stage.augmentation, adam, &order, epoch, key);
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

    pub(crate) fn labelled<'b>(&self, bag: Bag<'b>, example: Example, pass: &mut Pass) -> Labelled<'b> {
        Labelled { bag, example, target: self.criterion.target(example.label) }.blended(&self.run.settings, pass)
    }

    /// One step for each batch of `order`. Gives the summed loss, which is read back from the device once.
    pub(crate) fn steps(
        &self,
        augmentation: &dyn Augmentation,
        adam: &mut Adam,
        order: &[Example],
        epoch: u32,
        key: Key,
    ) -> f64 {
        let Self { run, network, feed, .. } = self;
        let (bags, rate) = (feed.bags, run.settings.augment.subsample);
        let [mut mixing, mut sampling] = ["mix", "subsample"].map(|purpose| key.child(purpose).rng());
        let turns = Vec::from_iter(order.iter().map(|&own| (own, augmentation.partner(own, epoch, &mut mixing))));
        let examples =
            turns.iter().flat_map(|&(own, partner)| iter::once(own).chain(partner.map(|partner| partner.example)));
        let visits = examples.map(move |Example { slide, .. }| Visit {
            slide,
            rows: rate.map(|rate| subsample::draw(bags.patches(slide), rate, &mut sampling)),
        });
        let (lr, model_key) = (run.settings.train.schedule().lr_at(epoch), key.child("model"));
        let mut total = Tensor::zeros([], (Kind::Float, network.parameters.flat.device()));
        let (size, device) = (run.settings.train.batch_size.get() as usize, total.device());
        let stacks = size > 1 && matches!(rate, Some(Subsample::Fixed { .. }));
        let seen = |Example { slide, .. }| rate.into_iter().fold(bags.patches(slide), subsample::count);
        let patches = |&(own, partner): &Turn| seen(own) + partner.map_or(0, |partner| seen(partner.example));
        let mut done = 0;
        feed.stream(visits, |next_bag| {
            for batch in turns.chunks(size) {
                let losses = batch::parts(batch, device, patches).into_iter().map(|part| {
                    let pass = &mut Pass::training(model_key.child(done).rng());
                    done += part.len();
                    let lessons = part.iter().map(|&(own, partner)| {
                        let mut next = |example| self.labelled(next_bag(), example, pass);
                        let step = Step {
                            own: next(own),
                            partner: partner.map(|partner| (next(partner.example), partner.lambda)),
                        };
                        augmentation.lesson(step, network, pass)
                    });
                    let loss = network.summed_loss(lessons.collect(), stacks, pass);
                    total += loss.detach();
                    if batch.len() == 1 { loss } else { loss / batch.len() as f64 }
                });
                network.learn(losses, adam, lr);
            }
        });
        total.double_value(&[])
    }
}
