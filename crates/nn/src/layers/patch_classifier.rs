use tch::Tensor;

use super::Linear;
use crate::params::Scope;

/// Class logits for every patch, of which only each class's highest is trained. DSMIL and RankMix have one.
pub struct PatchClassifier(Linear);

impl PatchClassifier {
    pub fn new(scope: &Scope, dim: i64, outputs: i64) -> Self {
        Self(Linear::new(scope, dim, outputs))
    }

    /// `[patches, classes]`.
    pub fn logits(&self, bag: &Tensor) -> Tensor {
        self.0.forward(bag)
    }

    /// Each class's top patch, `[classes, dim]`, and its logit for that class, `[classes]`.
    pub fn top(&self, bag: &Tensor) -> (Tensor, Tensor) {
        // Scoring the top patches a second time spares the backward pass all the others.
        let best = {
            let _no_grad = tch::no_grad_guard();
            self.logits(bag).argmax(0, false)
        };
        let patches = bag.index_select(0, &best);
        let logits = self.logits(&patches).diagonal(0, 0, 1);
        (patches, logits)
    }

    pub fn macs(&self, patches: i64) -> i64 {
        self.0.macs(patches)
    }
}
