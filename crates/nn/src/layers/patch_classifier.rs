use tch::Tensor;

use super::Linear;
use crate::{bag::Bag, ops, params::Scope};

/// Class logits for every patch, of which only each class's highest is trained. DSMIL and RankMix have one.
pub struct PatchClassifier(Linear);

impl PatchClassifier {
    pub fn new(scope: &Scope, dim: i64, outputs: i64) -> Self {
        Self(Linear::new(scope, dim, outputs))
    }

    /// `[patches, classes]`.
    pub fn logits(&self, bag: &Bag) -> Tensor {
        let [logits] = bag.for_outputs(self.0.outputs()).project([&self.0]);
        logits
    }

    /// Each class's top patch, `[classes, dim]`, and its logit for that class, `[bags, classes]`.
    pub fn top(&self, bag: &Bag) -> (Tensor, Tensor) {
        // Scoring the top patches a second time spares the backward pass all the others.
        let best = {
            let _no_grad = tch::no_grad_guard();
            let logits = self.logits(bag);
            ops::top_rows(&logits.unflatten(0, [bag.count(), -1]).transpose(0, 1).flatten(1, 2))
        };
        let patches = bag.select(&best);
        let logits = self.0.forward(&patches).unflatten(0, [bag.count(), -1]).diagonal(0, 1, 2);
        (patches, logits)
    }

    pub fn macs(&self, patches: i64) -> i64 {
        self.0.macs(patches)
    }
}
