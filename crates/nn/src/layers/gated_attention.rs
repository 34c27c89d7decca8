use tch::Tensor;

use super::Linear;
use crate::{ops, params::Scope};

/// The attention of Ilse et al. (2018): `w(tanh(V x) ⊙ sigmoid(U x))` for each patch.
pub struct GatedAttention {
    v: Linear,
    u: Linear,
    w: Linear,
}

impl GatedAttention {
    /// `score_name` is what the model's authors call the last layer.
    pub fn new(scope: &Scope, dim: i64, hidden: i64, score_name: &str) -> Self {
        Self {
            v: Linear::new(&scope.sub("attention_V.0"), dim, hidden),
            u: Linear::new(&scope.sub("attention_U.0"), dim, hidden),
            w: Linear::new(&scope.sub(score_name), hidden, 1),
        }
    }

    /// `[patches]`, before the softmax.
    pub fn scores(&self, bag: &Tensor) -> Tensor {
        self.w.forward(&(self.v.forward(bag).tanh_() * self.u.forward(bag).sigmoid_())).view(-1)
    }

    /// `[patches]`, summing to 1.
    pub fn weights(&self, bag: &Tensor) -> Tensor {
        self.scores(bag).softmax(0, None)
    }

    /// The attention-weighted mean of the patches, `[dim]`.
    pub fn pool(&self, bag: &Tensor) -> Tensor {
        ops::matmul(&self.weights(bag), bag)
    }

    /// Of [`Self::pool`].
    pub fn macs(&self, patches: i64) -> i64 {
        self.v.macs(patches) + self.u.macs(patches) + self.w.macs(patches) + patches * self.v.inputs()
    }
}
