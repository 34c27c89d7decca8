//! Classification metrics, as `docs/protocol.md` defines them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Label, Prediction};

pub const ECE_BINS: usize = 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    Acc,
    Auc,
    Nll,
    Ece,
}

impl Metric {
    pub const ALL: [Self; 4] = [Self::Acc, Self::Auc, Self::Nll, Self::Ece];

    /// The name in CSV headers.
    pub fn key(self) -> &'static str {
        match self {
            Self::Acc => "acc",
            Self::Auc => "auc",
            Self::Nll => "nll",
            Self::Ece => "ece",
        }
    }

    pub fn higher_is_better(self) -> bool {
        matches!(self, Self::Acc | Self::Auc)
    }

    /// `None` where the metric is undefined.
    pub fn score(self, labels: &[Label], predictions: &[Prediction]) -> Option<f64> {
        match self {
            Self::Acc => Some(accuracy(labels, predictions)),
            Self::Auc => auc(labels, predictions),
            Self::Nll => Some(nll(labels, predictions)),
            Self::Ece => Some(ece(labels, predictions, ECE_BINS)),
        }
    }
}

/// The most probable class; the first of equals.
pub fn predicted_class(prediction: &[f64]) -> Label {
    (0..prediction.len()).fold(0, |best, class| if prediction[class] > prediction[best] { class } else { best })
}

pub fn accuracy(labels: &[Label], predictions: &[Prediction]) -> f64 {
    let correct = labels.iter().zip(predictions).filter(|&(&label, p)| predicted_class(p) == label).count();
    correct as f64 / labels.len() as f64
}

/// Of two classes, the second's AUC; of more, the mean one-vs-rest AUC of the classes that have one.
pub fn auc(labels: &[Label], predictions: &[Prediction]) -> Option<f64> {
    let classes = predictions.first()?.len();
    let scored = if classes == 2 { 1..2 } else { 0..classes };
    let areas: Vec<f64> = scored.filter_map(|class| class_auc(labels, predictions, class)).collect();
    (!areas.is_empty()).then(|| areas.iter().sum::<f64>() / areas.len() as f64)
}

/// The chance that a slide of `class` outscores a slide of another class, ties counting half.
pub fn class_auc(labels: &[Label], predictions: &[Prediction], class: Label) -> Option<f64> {
    let mut slides: Vec<(f64, bool)> = predictions.iter().zip(labels).map(|(p, &y)| (p[class], y == class)).collect();
    slides.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut positives, mut negatives, mut half_wins) = (0, 0, 0);
    for tied in slides.chunk_by(|a, b| a.0 == b.0) {
        let tied_positives = tied.iter().filter(|slide| slide.1).count();
        let tied_negatives = tied.len() - tied_positives;
        half_wins += tied_positives * (2 * negatives + tied_negatives);
        positives += tied_positives;
        negatives += tied_negatives;
    }
    (positives > 0 && negatives > 0).then(|| half_wins as f64 / (2 * positives * negatives) as f64)
}

pub fn nll(labels: &[Label], predictions: &[Prediction]) -> f64 {
    let losses =
        labels.iter().zip(predictions).map(|(&label, p)| -p[label].clamp(f64::EPSILON, 1.0 - f64::EPSILON).ln());
    losses.sum::<f64>() / labels.len() as f64
}

/// Expected calibration error of the top probability, over equal bins that include their upper edge.
pub fn ece(labels: &[Label], predictions: &[Prediction], bins: usize) -> f64 {
    let mut gaps = vec![0.0; bins];
    for (&label, prediction) in labels.iter().zip(predictions) {
        let class = predicted_class(prediction);
        let confidence = prediction[class];
        let bin = (1..bins).filter(|&edge| confidence > edge as f64 / bins as f64).count();
        gaps[bin] += f64::from(class == label) - confidence;
    }
    gaps.iter().map(|gap| gap.abs()).sum::<f64>() / labels.len() as f64
}

/// How a bag's attention is spread over its 100 highest-scoring patches.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TopAttention {
    /// In bits, after rescaling those scores to sum to 1.
    pub entropy: f64,
    /// Their sum before rescaling.
    pub mass: f64,
}

impl TopAttention {
    pub const PATCHES: usize = 100;

    pub fn mean(bags: &[Self]) -> Self {
        let mean = |of: fn(&Self) -> f64| bags.iter().map(of).sum::<f64>() / bags.len() as f64;
        Self { entropy: mean(|bag| bag.entropy), mass: mean(|bag| bag.mass) }
    }

    pub fn of(patch_scores: &[f64]) -> Self {
        let mut top: Vec<f64> = patch_scores.iter().copied().filter(|&score| score > 0.0).collect();
        top.sort_by(|a, b| b.total_cmp(a));
        top.truncate(Self::PATCHES);
        let mass: f64 = top.iter().sum();
        Self { entropy: top.iter().map(|score| score / mass * (mass / score).log2()).sum(), mass }
    }
}
