//! The one training loop, for every model and augmentation.

use anyhow::{Context, Result, anyhow, ensure};
use milbench_core::{
    random::Key,
    run::{Example, RunRecord, RunSpec, SelectedEpoch},
    selection::{Leaderboard, Validation},
    task::Prediction,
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
};

/// The last pretraining that was done on some bags and device, and its best weights, for the next run to reuse.
#[derive(Default)]
pub struct Pretrained(Option<(RunSpec, Tensor)>);

/// Trains one run, calling `after_epoch` as it goes, and predicts the test slides at the best epochs.
pub fn train(
    bags: &Bags,
    run: &RunSpec,
    device: Device,
    Pretrained(pretrained): &mut Pretrained,
    after_epoch: &mut dyn FnMut(),
) -> Result<RunRecord> {
    let trainer = Trainer::new(bags, run, device)?;
    let weights = &trainer.network.parameters;
    if let Some(settings) = run.settings.pretraining() {
        let wanted = RunSpec { settings, ..run.clone() };
        let start = match pretrained.take() {
            Some((done, start)) if done == wanted => start,
            _ => trainer.fit(&Plain, run.key().child("pretrain"), after_epoch)?.swap_remove(0).1.weights,
        };
        weights.restore(&start);
        *pretrained = Some((wanted, start));
    }
    let objective = augment::objective(&run.settings, &run.train);
    let best = trainer.fit(objective.as_ref(), run.key().child("train"), after_epoch)?;
    let selected = best.into_iter().map(|(validation, checkpoint)| {
        weights.restore(&checkpoint.weights);
        Ok(SelectedEpoch { epoch: checkpoint.epoch, validation, test: trainer.predict(&run.test)? })
    });
    Ok(RunRecord { selected: selected.collect::<Result<_>>()? })
}

struct Checkpoint {
    epoch: u32,
    weights: Tensor,
}

pub(crate) struct Trainer<'a> {
    run: &'a RunSpec,
    pub network: Network,
    feed: Feed<'a>,
    criterion: Criterion,
}

impl<'a> Trainer<'a> {
    pub fn new(bags: &'a Bags, run: &'a RunSpec, device: Device) -> Result<Self> {
        let device = device.tch();
        let shape = Shape { dim: bags.dim() as i64, width: run.width.into(), outputs: run.task.outputs() as i64 };
        let network = Network::new(&run.settings, shape, run.key().child("init"), device)
            .map_err(|fault| anyhow!(fault.message))?;
        let criterion = Criterion::new(&run.task, run.settings.train.loss, device);
        Ok(Self { run, network, feed: Feed::new(bags, run, device), criterion })
    }

    pub fn optimiser(&self) -> Adam {
        Adam::new(&self.network.parameters, self.run.settings.train.weight_decay.0)
    }

    /// One stage, with a fresh optimiser and schedule. Gives its best epochs, best first.
    fn fit(
        &self,
        objective: &dyn Objective,
        key: Key,
        after_epoch: &mut dyn FnMut(),
    ) -> Result<Vec<(Validation, Checkpoint)>> {
        let RunSpec { settings, task, train, val, .. } = self.run;
        let (val_slides, val_labels): (Vec<_>, Vec<_>) =
            val.iter().map(|example| (example.slide, example.label)).unzip();
        let mut adam = self.optimiser();
        let mut best = Leaderboard::new(settings.train.best_epochs.get() as usize);
        for epoch in 0..settings.train.epochs.get() {
            let key = key.child(epoch);
            let mut order = train.clone();
            order.shuffle(&mut key.child("order").rng());
            let loss = self.steps(objective, &mut adam, &order, epoch, key);
            ensure!(loss.is_finite(), "the training loss became {loss} in epoch {epoch}");
            let validation =
                task.validate(&val_labels, &self.predict(&val_slides)?).context("the validation AUC is undefined")?;
            best.offer(validation, || Checkpoint { epoch, weights: self.network.parameters.snapshot() });
            after_epoch();
        }
        Ok(best.into_entries())
    }

    /// One step for each slide of `order`. Gives the summed loss, which is all that is read back from the device.
    pub fn steps(&self, objective: &dyn Objective, adam: &mut Adam, order: &[Example], epoch: u32, key: Key) -> f64 {
        let Self { run, network, feed, criterion } = self;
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

    /// Predictions on whole bags. What a model draws at random follows from the run and the slide's id alone.
    pub fn predict(&self, slides: &[usize]) -> Result<Vec<Prediction>> {
        let _no_grad = tch::no_grad_guard();
        let key = self.run.key().child("predict");
        let mut pass = Pass::evaluation(key.rng());
        // Filled in place: small tensors that outlive each bag's large ones would fragment the heap.
        let shape = [slides.len() as i64, self.run.task.outputs() as i64];
        let logits = Tensor::empty(shape, (Kind::Double, self.network.parameters.flat.device()));
        for (row, &slide) in slides.iter().enumerate() {
            pass.reseed(key.child(self.feed.bags.id(slide)).rng());
            logits.get(row as i64).copy_(&self.network.logits(&self.feed.get(slide, None), &mut pass));
        }
        let logits = Vec::<f64>::try_from(logits.view(-1))?;
        let predictions = logits.chunks(self.run.task.outputs()).zip(slides).map(|(logits, &slide)| {
            ensure!(
                logits.iter().all(|logit| logit.is_finite()),
                "the logits of slide {} are not finite",
                self.feed.bags.id(slide)
            );
            Ok(self.run.task.predict(logits))
        });
        predictions.collect()
    }
}
