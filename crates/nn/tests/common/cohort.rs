//! A synthetic cohort in which a few patches of each bag carry its class.

use milbench_core::{
    random::Key,
    run::{Example, RunRecord, RunSpec},
};
use milbench_data::FeatureStore;
use milbench_nn::{Bags, Pretrained};
use rand::RngExt;
use rand_distr::StandardNormal;
use serde_json::Value;
use tch::Tensor;

pub const DIM: usize = 16;

pub struct Planted {
    pub classes: usize,
    pub values: Vec<Vec<f32>>,
}

impl Planted {
    /// Slide i has class `i % classes` and `patches(i)` patches, of which every fourth is shifted along that axis.
    pub fn new(slides: usize, classes: usize, patches: impl Fn(usize) -> usize) -> Self {
        let mut rng = Key::new(1).rng();
        let bag = |slide: usize| {
            let shift = |index: usize| if index % (4 * DIM) == slide % classes { 6.0 } else { 0.0 };
            (0..patches(slide) * DIM).map(|index| rng.sample::<f32, _>(StandardNormal) + shift(index)).collect()
        };
        Self { classes, values: (0..slides).map(bag).collect() }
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
            standardize: false,
            width: 512,
            seed: 0,
            fold: 0,
            train: train.to_vec(),
            val: val.to_vec(),
            test: test.iter().map(|example| example.slide).collect(),
        }
    }

    /// Also gives the number of epochs that were trained.
    pub fn try_train(&self, run: &RunSpec, pretrained: &mut Pretrained) -> anyhow::Result<(RunRecord, u32)> {
        let folder = tempfile::tempdir().unwrap();
        let store = FeatureStore::open(folder.path()).unwrap();
        let stored = self.values.iter().enumerate().map(|(slide, values)| {
            let path = folder.path().join(format!("{slide}.npy"));
            Tensor::from_slice(values).view([-1, DIM as i64]).write_npy(&path).unwrap();
            (slide.to_string(), store.convert(&path).unwrap().bag.unwrap())
        });
        let bags = Bags::map(&stored.collect::<Vec<_>>()).unwrap();
        let mut epochs = 0;
        Ok((milbench_nn::train(&bags, run, super::device(), pretrained, &mut || epochs += 1)?, epochs))
    }

    pub fn train(&self, run: &RunSpec) -> RunRecord {
        let (record, epochs) = self.try_train(run, &mut Pretrained::default()).unwrap();
        assert_eq!(epochs, run.settings.total_epochs());
        record
    }
}
