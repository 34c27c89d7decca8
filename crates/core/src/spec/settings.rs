//! Everything that decides how one method trains. The defaults are the paper's.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_yaml::Value;

use super::{Augment, Count, NonNegative, Positive, RankMix, Subsample};
use crate::{run::EpochRecord, schedule::WarmRestarts, selection::Select};

pub type Epochs = Count<1, 100_000>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub model: String,
    /// The model's own settings, which only it can read.
    #[serde(default)]
    pub options: Value,
    #[serde(default)]
    pub augment: Augment,
    #[serde(default)]
    pub train: Train,
    /// Per feature, fitted on the fold's training bags.
    #[serde(default)]
    pub standardize: bool,
    /// Wider features pass through a trained linear stem of this width.
    #[serde(default = "paper_width")]
    pub width: Count<1, 8192>,
    #[serde(default)]
    pub inference: Inference,
}

pub(super) fn paper_width() -> Count<1, 8192> {
    Count::new(512)
}

impl Settings {
    /// All that decides the weights.
    pub fn training(&self) -> Self {
        Self { inference: Inference::default(), ..self.clone() }
    }

    /// A model's option `file` is a path, and its option `checksum` stands for that file's contents.
    pub fn file(&self) -> Option<&Path> {
        self.options.get("file")?.as_str().map(Path::new)
    }

    /// If there is a file.
    pub fn move_file(&mut self, to: &Path) {
        self.options.get_mut("file").into_iter().for_each(|file| *file = to.to_string_lossy().as_ref().into());
    }

    /// `None` for predictions on whole bags.
    pub fn monte_carlo(&self) -> Option<MonteCarlo> {
        let rate = self.inference.subsample.or(self.augment.subsample)?;
        Some(MonteCarlo { samples: self.inference.mc.get(), rate }).filter(|mc| mc.samples > 0)
    }

    /// What decides the stage before the last, if there is one. Variants that agree in it can share that stage.
    pub fn pretraining(&self) -> Option<Self> {
        let augment = Augment { rankmix: Some(RankMix::default()), ..self.augment };
        self.augment.rankmix?.self_training.then(|| Self { augment, ..self.training() })
    }

    /// Epochs over all stages.
    pub fn total_epochs(&self) -> u32 {
        self.train.epochs.get() * if self.pretraining().is_some() { 2 } else { 1 }
    }

    /// Whether training ends after these epochs. Those before any late mixing do not count, and there must be enough to test.
    pub fn has_lost_patience(&self, curve: &[EpochRecord]) -> bool {
        let Some(patience) = self.train.patience else { return false };
        let counted = curve.iter().skip(self.first_mixing_epoch().unwrap_or(0) as usize).map(|epoch| epoch.validation);
        curve.len() >= self.train.selected_epochs() as usize
            && self.train.select.epochs_since_best(counted) >= patience.get() as usize
    }

    /// The first epoch of Slot-Mixup, if it is used.
    pub fn first_mixing_epoch(&self) -> Option<u32> {
        self.augment.slot_mixup.map(|mixup| (mixup.late.0 * f64::from(self.train.epochs.get())).round() as u32)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Train {
    pub epochs: Epochs,
    pub lr: Positive,
    pub lr_min: NonNegative,
    pub weight_decay: NonNegative,
    /// Equal cosine cycles over the epochs.
    pub cycles: Epochs,
    /// How many of the best validation epochs are tested and averaged. With `patience` the default is 1.
    pub best_epochs: Count<1, 100>,
    pub loss: Loss,
    #[serde(skip_serializing_if = "Precision::is_full")]
    pub precision: Precision,
    /// Bags for each step of the optimiser.
    #[serde(skip_serializing_if = "is_one")]
    pub batch_size: Count<1, 100_000>,
    #[serde(skip_serializing_if = "is_default")]
    pub balance: Balance,
    /// Which epochs are tested.
    #[serde(skip_serializing_if = "is_default")]
    pub select: Select,
    /// Training stops when this many epochs in a row have not improved on the best validation result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patience: Option<Epochs>,
}

// A setting that is left at the paper's protocol is no part of a run's name.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn is_one(size: &Count<1, 100_000>) -> bool {
    size.get() == 1
}

/// What is done about classes of unequal size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Balance {
    #[default]
    None,
    /// A slide's loss is weighted by the inverse of its class's size.
    Weights,
    /// An epoch draws each class equally often, with replacement.
    Sampling,
}

impl Default for Train {
    fn default() -> Self {
        Self {
            epochs: Count::new(200),
            lr: Positive(1e-4),
            lr_min: NonNegative(0.0),
            weight_decay: NonNegative(1e-4),
            cycles: Count::new(5),
            best_epochs: Count::new(10),
            loss: Loss::Ce,
            precision: Precision::Fp32,
            batch_size: Count::new(1),
            balance: Balance::None,
            select: Select::Auc,
            patience: None,
        }
    }
}

impl Train {
    /// How many a run tests.
    pub fn selected_epochs(&self) -> u32 {
        if self.select == Select::Last { 1 } else { self.best_epochs.get().min(self.epochs.get()) }
    }

    pub fn schedule(&self) -> WarmRestarts {
        WarmRestarts { lr: self.lr.0, lr_min: self.lr_min.0, period: self.epochs.get().div_ceil(self.cycles.get()) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Loss {
    /// Softmax cross-entropy.
    Ce,
    /// Sigmoid cross-entropy averaged over the classes, as DSMIL's authors train.
    Bce,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// Float32 throughout.
    Fp32,
    /// Large matrix products round their operands to bfloat16. Weights and sums stay float32.
    Bf16,
}

impl Precision {
    pub fn is_full(&self) -> bool {
        *self == Self::Fp32
    }
}

/// How the test slides are predicted. Validation is always on whole bags, so this changes no weights.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Inference {
    /// How many subsamples of each bag to average the predictions of; 0 takes the whole bag once.
    pub mc: Count<0, 10_000>,
    /// Their size; else that of training.
    pub subsample: Option<Subsample>,
}

impl Default for Inference {
    fn default() -> Self {
        Self { mc: Count::new(0), subsample: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct MonteCarlo {
    pub samples: u32,
    pub rate: Subsample,
}
