//! The task's side of training: what a label asks of a model's outputs. No model knows of labels or losses.

use milbench_core::{
    run::Example,
    spec::Loss,
    task::{Classification, Label},
};
use tch::{Device, Kind, Reduction, Tensor};

use crate::ops;

pub struct Criterion {
    loss: Loss,
    one_hot: Vec<Tensor>,
    weights: Option<Tensor>,
}

impl Criterion {
    pub fn new(task: &Classification, loss: Loss, device: Device) -> Self {
        Self { loss, one_hot: Tensor::eye(task.outputs() as i64, (Kind::Float, device)).unbind(0), weights: None }
    }

    /// Each class of `train` then weighs the same in all, and the mean slide weighs 1.
    pub fn balanced(self, train: &[Example]) -> Self {
        let mut counts = vec![0f32; self.one_hot.len()];
        train.iter().for_each(|example| counts[example.label] += 1.0);
        let each = train.len() as f32 / counts.iter().filter(|&&count| count > 0.0).count() as f32;
        let weights = Vec::from_iter(counts.iter().map(|count| each / count.max(1.0)));
        Self { weights: Some(ops::upload(&weights, self.one_hot[0].device())), ..self }
    }

    pub fn target(&self, label: Label) -> Target {
        let (distribution, weights) =
            (self.one_hot[label].shallow_clone(), self.weights.as_ref().map(Tensor::shallow_clone));
        Target { loss: self.loss, distribution, classes: vec![label], weights }
    }
}

/// A distribution over the classes, so that mixed labels need no second path. A stack has a row for each bag.
pub struct Target {
    loss: Loss,
    pub distribution: Tensor,
    /// Those that have any share.
    pub classes: Vec<Label>,
    weights: Option<Tensor>,
}

impl Target {
    /// `lambda` of this target and the rest of `other`.
    pub fn mix(self, other: &Self, lambda: f64) -> Self {
        let classes = [self.classes, other.classes.clone()].concat();
        Self { distribution: other.distribution.lerp(&self.distribution, lambda), classes, ..self }
    }

    pub(crate) fn stacked(mut targets: Vec<Self>) -> Self {
        if targets.len() == 1 {
            return targets.remove(0);
        }
        let distribution = Tensor::stack(&Vec::from_iter(targets.iter().map(|target| &target.distribution)), 0);
        let classes = targets.iter().flat_map(|target| target.classes.clone()).collect();
        Self { distribution, classes, ..targets.remove(0) }
    }

    pub fn bags(&self) -> i64 {
        self.distribution.numel() as i64 / ops::width(&self.distribution)
    }

    /// `[bags, 1]`.
    pub fn share(&self, class: Label) -> Tensor {
        self.distribution.select(-1, class as i64).view([-1, 1])
    }

    /// The mean loss of one or more sets of logits for each bag, bag after bag.
    pub fn loss(&self, logits: &Tensor) -> Tensor {
        let (bags, classes) = (self.bags(), ops::width(&self.distribution));
        let (logits, target) = if bags == 1 && ops::width(logits) == classes {
            (logits.shallow_clone(), self.distribution.expand_as(logits))
        } else {
            let sets = logits.numel() as i64 / (bags * classes);
            (logits.reshape([-1, classes]), self.distribution.view([bags, -1]).repeat([1, sets]).view([-1, classes]))
        };
        match self.loss {
            // With distributions as targets, libtorch does not divide by the weights.
            Loss::Ce => logits.cross_entropy_loss(&target, self.weights.as_ref(), Reduction::Mean, -100, 0.0),
            Loss::Bce => {
                let weights = self.weights.as_ref().map(|weights| (&target * weights).sum_dim_intlist(-1, true, None));
                logits.binary_cross_entropy_with_logits(&target, weights, None, Reduction::Mean)
            }
        }
    }
}
