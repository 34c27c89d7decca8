//! A synthetic cohort in which a few patches of each bag carry its class.

use std::{path::Path, time::Duration};

use milbench_core::{
    random::Key,
    run::{Example, RunRecord, RunSpec},
    store::RunFolder,
};
use milbench_data::FeatureStore;
use milbench_nn::{Bags, Keeping, Next, Status, Trainer};
use rand::RngExt;
use rand_distr::StandardNormal;
use serde_json::Value;
use tch::Tensor;

pub const DIM: usize = 16;

pub struct Planted {
    pub classes: usize,
    pub values: Vec<Vec<f32>>,
    /// Bytes of bags that stay on the device.
    pub room: u64,
    /// Whether runs pause after each epoch.
    pub pauses: bool,
}

impl Planted {
    /// Slide i has class `i % classes` and `patches(i)` patches, of which every fourth is shifted along that axis.
    pub fn new(slides: usize, classes: usize, patches: impl Fn(usize) -> usize) -> Self {
        let mut rng = Key::new(1).rng();
        let bag = |slide: usize| {
            let shift = |index: usize| if index % (4 * DIM) == slide % classes { 6.0 } else { 0.0 };
            (0..patches(slide) * DIM).map(|index| rng.sample::<f32, _>(StandardNormal) + shift(index)).collect()
        };
        Self { classes, values: (0..slides).map(bag).collect(), room: u64::MAX, pauses: false }
    }

    /// Half the slides train, a quarter validate and a quarter are tested.
    pub fn run(&self, settings: Value) -> RunSpec {
        let examples: Vec<Example> =
            (0..self.values.len()).map(|slide| Example { slide, label: slide % self.classes }).collect();
        let (train, rest) = examples.split_at(examples.len() / 2);
        let (val, test) = rest.split_at(rest.len() / 2);
        RunSpec {
            settings: super::settings(settings),
            task: super::task(self.classes),
            seed: 0,
            fold: 0,
            train: train.to_vec(),
            val: val.to_vec(),
            test: test.iter().map(|example| example.slide).collect(),
        }
    }

    /// Keeps the run in `kept`, and stops it by a panic after `limit` epochs. Also gives the number that were trained.
    pub fn try_train(&self, run: &RunSpec, kept: &Path, limit: u32) -> anyhow::Result<(RunRecord, u32)> {
        let folder = tempfile::tempdir().unwrap();
        let store = FeatureStore::open(folder.path()).unwrap();
        let stored = self.values.iter().enumerate().map(|(slide, values)| {
            let path = folder.path().join(format!("{slide}.npy"));
            Tensor::from_slice(values).view([-1, DIM as i64]).write_npy(&path).unwrap();
            (slide.to_string(), store.convert(&path).unwrap().bag.unwrap())
        });
        let bags = Bags::open(&stored.collect::<Vec<_>>(), super::device(), self.room).unwrap();
        let keeping = Keeping {
            folder: RunFolder(kept.join("run")),
            pretraining: run.settings.pretraining().map(|_| RunFolder(kept.join("pretraining"))),
            checkpoint_every: if limit == u32::MAX { Duration::MAX } else { Duration::ZERO },
        };
        let (trainer, mut epochs) = (Trainer::new(&bags, run)?, 0);
        let mut watch = |status: Status| {
            epochs += u32::from(status.was_trained);
            if epochs == limit {
                std::panic::resume_unwind(Box::new(()));
            }
            if self.pauses { Next::Pause } else { Next::GoOn }
        };
        let trained =
            std::iter::repeat_with(|| trainer.train(&keeping, &mut watch)).find_map(Result::transpose).unwrap()?;
        Ok((trainer.test(&trained, run.settings.monte_carlo(), &mut || {})?, epochs))
    }

    pub fn train(&self, run: &RunSpec) -> RunRecord {
        let (record, epochs) = self.try_train(run, tempfile::tempdir().unwrap().path(), u32::MAX).unwrap();
        assert_eq!(epochs, run.settings.total_epochs());
        record
    }
}
