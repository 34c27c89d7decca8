//! Classification metrics, as `docs/protocol.md` defines them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Label, Prediction, ranking::Ranking};

pub const ECE_BINS: usize = 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    Acc,
    Auc,
    Nll,
    Ece,
    /// Balanced accuracy.
    Bacc,
    /// Macro F1.
    F1,
    /// Average precision.
    Ap,
}

impl Metric {
    pub const ALL: [Self; 7] = [Self::Acc, Self::Auc, Self::Nll, Self::Ece, Self::Bacc, Self::F1, Self::Ap];
    /// Those that the paper reports.
    pub const USUAL: [Self; 4] = [Self::Acc, Self::Auc, Self::Nll, Self::Ece];

    /// The name in CSV headers.
    pub fn key(self) -> &'static str {
        match self {
            Self::Acc => "acc",
            Self::Auc => "auc",
            Self::Nll => "nll",
            Self::Ece => "ece",
            Self::Bacc => "bacc",
            Self::F1 => "f1",
            Self::Ap => "ap",
        }
    }

    pub fn higher_is_better(self) -> bool {
        !matches!(self, Self::Nll | Self::Ece)
    }

    /// `None` where the metric is undefined.
    pub fn score(self, labels: &[Label], predictions: &[Prediction]) -> Option<f64> {
        predictions.first()?;
        match self {
            Self::Acc => Some(accuracy(labels, predictions)),
            Self::Auc => auc(labels, predictions),
            Self::Nll => Some(nll(labels, predictions)),
            Self::Ece => Some(ece(labels, predictions, ECE_BINS)),
            Self::Bacc => mean(Tally::by_class(labels, predictions).iter().filter_map(Tally::recall)),
            Self::F1 => mean(Tally::by_class(labels, predictions).iter().filter_map(Tally::f1)),
            Self::Ap => mean(Ranking::by_class(labels, predictions).map(|ranking| ranking.average_precision())),
        }
    }
}

impl std::fmt::Display for Metric {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.key().to_uppercase())
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// The most probable class; the first of equals.
pub fn predicted_class(prediction: &[f64]) -> Label {
    (0..prediction.len()).fold(0, |best, class| if prediction[class] > prediction[best] { class } else { best })
}

pub fn accuracy(labels: &[Label], predictions: &[Prediction]) -> f64 {
    let correct = labels.iter().zip(predictions).filter(|&(&label, p)| predicted_class(p) == label).count();
    correct as f64 / labels.len() as f64
}

/// One class's slides, those predicted to be of it, and those that are both.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub labelled: f64,
    pub predicted: f64,
    pub right: f64,
}

impl Tally {
    pub fn by_class(labels: &[Label], predictions: &[Prediction]) -> Vec<Self> {
        let mut tallies = vec![Self::default(); predictions[0].len()];
        for (&label, predicted) in labels.iter().zip(predictions.iter().map(|p| predicted_class(p))) {
            tallies[label].labelled += 1.0;
            tallies[predicted].predicted += 1.0;
            tallies[label].right += f64::from(label == predicted);
        }
        tallies
    }

    pub fn recall(&self) -> Option<f64> {
        (self.labelled > 0.0).then(|| self.right / self.labelled)
    }

    pub fn f1(&self) -> Option<f64> {
        (self.labelled + self.predicted > 0.0).then(|| 2.0 * self.right / (self.labelled + self.predicted))
    }
}

/// Of two classes, the second's AUC; of more, the mean one-vs-rest AUC of the classes that have one.
pub fn auc(labels: &[Label], predictions: &[Prediction]) -> Option<f64> {
    mean(Ranking::by_class(labels, predictions).map(|ranking| ranking.auc()))
}

/// The chance that a slide of `class` outscores a slide of another class, ties counting half.
pub fn class_auc(labels: &[Label], predictions: &[Prediction], class: Label) -> Option<f64> {
    Some(Ranking::new(labels, predictions, class)?.auc())
}

pub fn log_loss(label: Label, prediction: &[f64]) -> f64 {
    -prediction[label].clamp(f64::EPSILON, 1.0 - f64::EPSILON).ln()
}

pub fn nll(labels: &[Label], predictions: &[Prediction]) -> f64 {
    labels.iter().zip(predictions).map(|(&label, p)| log_loss(label, p)).sum::<f64>() / labels.len() as f64
}

/// The slides whose top probability lies in one range: how many, how many are right, and those probabilities' sum.
#[derive(Debug, Clone, Copy, Default)]
pub struct Bin {
    pub slides: f64,
    pub right: f64,
    pub confidence: f64,
}

/// Equal bins that include their upper edge.
pub fn calibration(labels: &[Label], predictions: &[Prediction], count: usize) -> Vec<Bin> {
    let mut bins = vec![Bin::default(); count];
    for (&label, prediction) in labels.iter().zip(predictions) {
        let class = predicted_class(prediction);
        let confidence = prediction[class];
        let bin = &mut bins[(1..count).filter(|&edge| confidence > edge as f64 / count as f64).count()];
        bin.slides += 1.0;
        bin.right += f64::from(class == label);
        bin.confidence += confidence;
    }
    bins
}

/// Expected calibration error of the top probability.
pub fn ece(labels: &[Label], predictions: &[Prediction], bins: usize) -> f64 {
    let gaps = calibration(labels, predictions, bins).into_iter().map(|bin| (bin.right - bin.confidence).abs());
    gaps.sum::<f64>() / labels.len() as f64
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
