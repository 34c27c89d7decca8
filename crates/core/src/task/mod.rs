//! What is predicted and how it is scored. Models know only how many outputs to give.

pub mod metrics;
pub mod ranking;

use serde::{Deserialize, Serialize};

use crate::selection::Validation;

/// A slide's class, as an index into [`Classification::classes`].
pub type Label = usize;

/// One probability per class.
pub type Prediction = Vec<f64>;

/// Each slide's mean probabilities over several models.
pub fn mean_predictions(models: &[Vec<Prediction>]) -> Vec<Prediction> {
    let mean =
        |slide: usize, class: usize| models.iter().map(|model| model[slide][class]).sum::<f64>() / models.len() as f64;
    let slides = models[0].iter().enumerate();
    slides.map(|(slide, first)| (0..first.len()).map(|class| mean(slide, class)).collect()).collect()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Classification {
    /// Of two classes, the second is the positive one.
    pub classes: Vec<String>,
}

impl Classification {
    pub fn outputs(&self) -> usize {
        self.classes.len()
    }

    /// The softmax of a model's outputs.
    pub fn predict(&self, logits: &[f64]) -> Prediction {
        let top = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let odds: Vec<f64> = logits.iter().map(|logit| (logit - top).exp()).collect();
        let total: f64 = odds.iter().sum();
        odds.iter().map(|odd| odd / total).collect()
    }

    /// What epochs are ranked by. Undefined when the slides are all of one class.
    pub fn validate(&self, labels: &[Label], predictions: &[Prediction]) -> Option<Validation> {
        Some(Validation { auc: metrics::auc(labels, predictions)?, nll: metrics::nll(labels, predictions) })
    }
}
