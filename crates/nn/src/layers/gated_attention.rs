use tch::Tensor;

use super::Linear;
use crate::{
    bag::Bag,
    ops::{self, Gate, Pooled},
    params::Scope,
};

/// The attention of Ilse et al. (2018): a softmax over the patches of `w(tanh(V x) ⊙ sigmoid(U x))`.
pub struct GatedAttention {
    v: Linear,
    u: Linear,
    /// The softmax drops its bias.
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

    /// The attention-weighted mean of the features: one, or one for each row of `mask`, which is added to the scores.
    pub fn pool(&self, bag: &Bag, mask: Option<&Tensor>) -> Pooled {
        let bag = bag.for_outputs(2 * self.v.outputs());
        let layers = [&self.v, &self.u].map(|layer| bag.fold(layer));
        let [v, u] = layers.each_ref().map(|layer| (&layer.weight, layer.bias.as_ref().expect("it has a bias")));
        let pooled = ops::gated_pool(bag.rows(), Gate { v, u, w: &self.w.weight }, mask);
        Pooled { rows: bag.stemmed(&pooled.rows), ..pooled }
    }

    /// Of [`Self::pool`].
    pub fn macs(&self, patches: i64) -> i64 {
        self.v.macs(patches) + self.u.macs(patches) + self.w.macs(patches) + patches * self.v.inputs()
    }
}
