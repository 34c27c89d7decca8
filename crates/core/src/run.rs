//! One run (a method on a fold with a seed): what a worker is told, and what it leaves in the store.

use serde::{Deserialize, Serialize};

use crate::{
    random::Key,
    selection::Validation,
    spec::Settings,
    task::{Classification, Label, Prediction, metrics::TopAttention},
};

/// The bag size at which the paper counts multiply-accumulates.
pub const MACS_PATCHES: usize = 10_000;

/// A slide, by its place in the cohort, and its label.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Example {
    pub slide: usize,
    pub label: Label,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    pub settings: Settings,
    pub task: Classification,
    pub seed: u64,
    pub fold: usize,
    pub train: Vec<Example>,
    pub val: Vec<Example>,
    /// Without labels, so that they cannot steer anything.
    pub test: Vec<usize>,
}

impl RunSpec {
    /// The root of the run's random streams. Methods share it, so they see the bags in the same order.
    pub fn key(&self) -> Key {
        Key::new(self.seed).child("run").child(self.fold)
    }
}

/// How training went, epoch by epoch. Of two stages, it is the second's.
pub type Curve = Vec<EpochRecord>;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct EpochRecord {
    /// The mean over the epoch's steps, with any mixing and any further heads.
    pub train_loss: f64,
    pub validation: Validation,
    /// The mean over the validation slides, for a model that has attention.
    pub attention: Option<TopAttention>,
}

/// A run's selected epochs, tested in one way on one test set.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    /// The epochs with the best validation results, best first.
    pub selected: Vec<SelectedEpoch>,
    /// On whole bags, for a model that has attention.
    pub attention: Option<TestAttention>,
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SelectedEpoch {
    /// Counted from 0.
    pub epoch: u32,
    pub validation: Validation,
    /// In the order of [`RunSpec::test`].
    pub test: Vec<Prediction>,
}

/// One seed on one fold, of a model that was trained elsewhere.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ImportedRun {
    pub seed: u64,
    pub fold: usize,
    /// The latest first, each with its predictions in the order of the fold's test slides.
    pub epochs: Vec<(Option<u32>, Vec<Prediction>)>,
}

/// Means over the test slides and the selected epochs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TestAttention {
    pub top: TopAttention,
    /// The highest score of a bag, its second highest, and so on. A bag that has run out of patches counts as 0.
    pub by_rank: Vec<f32>,
}

/// Where weights were trained, which decides their last digits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub device: String,
    pub threads: usize,
    /// A checksum of the weights.
    pub weights: String,
}

impl RunRecord {
    /// The mean over the selected epochs, by which variants are compared.
    pub fn validation(&self) -> Validation {
        let mean = |of: fn(&Validation) -> f64| {
            self.selected.iter().map(|epoch| of(&epoch.validation)).sum::<f64>() / self.selected.len() as f64
        };
        Validation { auc: mean(|v| v.auc), nll: mean(|v| v.nll) }
    }
}

/// A network's size. Multiply-accumulates are for one prediction on [`MACS_PATCHES`] patches.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Size {
    pub params: u64,
    /// Of the model as its paper writes it.
    pub macs: u64,
    /// Of the equivalent form that runs here.
    pub macs_executed: u64,
}

/// Seconds for one pass over a fold's training slides, and over its test slides.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub train_s: f64,
    pub infer_s: f64,
    pub device: String,
    pub threads: usize,
}
