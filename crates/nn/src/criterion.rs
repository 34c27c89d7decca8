//! The task's side of training: what a label asks of a model's outputs. No model knows of labels or losses.

use milbench_core::{
    spec::Loss,
    task::{Classification, Label},
};
use tch::{Device, Kind, Reduction, Tensor};

pub struct Criterion {
    loss: Loss,
    one_hot: Vec<Tensor>,
}

impl Criterion {
    pub fn new(task: &Classification, loss: Loss, device: Device) -> Self {
        Self { loss, one_hot: Tensor::eye(task.outputs() as i64, (Kind::Float, device)).unbind(0) }
    }

    pub fn target(&self, label: Label) -> Target {
        Target { loss: self.loss, distribution: self.one_hot[label].shallow_clone() }
    }
}

/// A distribution over the classes, so that mixed labels need no second path.
pub struct Target {
    loss: Loss,
    pub distribution: Tensor,
}

impl Target {
    /// `lambda` of this target and the rest of `other`.
    pub fn mix(&self, other: &Self, lambda: f64) -> Self {
        Self { loss: self.loss, distribution: other.distribution.lerp(&self.distribution, lambda) }
    }

    /// The loss of `[classes]` logits, or the mean loss of `[rows, classes]`.
    pub fn loss(&self, logits: &Tensor) -> Tensor {
        let target = self.distribution.expand_as(logits);
        match self.loss {
            Loss::Ce => logits.cross_entropy_loss(&target, None::<Tensor>, Reduction::Mean, -100, 0.0),
            Loss::Bce => logits.binary_cross_entropy_with_logits(&target, None::<Tensor>, None, Reduction::Mean),
        }
    }
}
