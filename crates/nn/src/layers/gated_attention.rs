use tch::Tensor;

use super::Linear;
use crate::{
    bag::Bag,
    model::Pass,
    ops::{self, Gate, Pooled},
    params::Scope,
};

/// The attention of Ilse et al. (2018): a softmax over the patches of `w(tanh(V x) ⊙ sigmoid(U x))`.
pub struct GatedAttention {
    pub v: Linear,
    pub u: Linear,
    /// A row for each branch. The softmax drops its bias.
    pub w: Linear,
}

impl GatedAttention {
    /// `score_name` is what the model's authors call the last layer.
    pub fn new(scope: &Scope, dim: i64, hidden: i64, (score_name, branches): (&str, i64)) -> Self {
        Self {
            v: Linear::new(&scope.sub("attention_V.0"), dim, hidden),
            u: Linear::new(&scope.sub("attention_U.0"), dim, hidden),
            w: Linear::new(&scope.sub(score_name), hidden, branches),
        }
    }

    /// For one branch, the attention-weighted mean of the features: one, or one for each row of `mask`, which is added
    /// to the scores.
    pub fn pool(&self, bag: &Bag, mask: Option<&Tensor>) -> Pooled {
        let bag = bag.for_outputs(2 * self.v.outputs());
        let [v, u] = [&self.v, &self.u].map(|layer| bag.fold(layer));
        let pooled = ops::gated_pool(
            bag.rows(),
            Gate { v: v.biased(), u: Some(u.biased()), w: &self.w.weight },
            mask,
            bag.count(),
        );
        Pooled { rows: bag.stemmed(&pooled.rows), ..pooled }
    }

    /// `[branches, patches]` before the softmax, with `dropout` after the tanh and after the sigmoid.
    pub fn scores(&self, bag: &Bag, dropout: f64, pass: &mut Pass) -> Tensor {
        let [v, u] = bag.project([&self.v, &self.u]);
        // A product survives if both its factors do.
        let gated = pass.activate(|rate, rng| ops::tanh_gate(&v, &u, rate, rng), 1.0 - (1.0 - dropout).powi(2));
        ops::by_bag(&ops::linear(&self.w.weight, &gated, None), bag.count())
    }

    /// Of the scores and the weighted means.
    pub fn macs(&self, patches: i64) -> i64 {
        self.v.macs(patches)
            + self.u.macs(patches)
            + self.w.macs(patches)
            + self.w.outputs() * patches * self.v.inputs()
    }
}
