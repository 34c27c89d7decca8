//! Gated ABMIL. Ilse, Tomczak and Welling, "Attention-based Deep Multiple Instance Learning", ICML 2018.
//!
//! ```text
//! a = softmax over patches of  w(tanh(V X) ⊙ sigmoid(U X))
//! logits = classifier(aᵀ X)
//! ```
//!
//! The original's image layers are gone, since the input is features, and there is one logit per class.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::{Entry, Width};
use crate::{
    bag::Bag,
    layers::{GatedAttention, Linear},
    model::{MilModel, ModelConfig, Pass, Summary},
    params::Scope,
};

pub(super) const MODELS: &[Entry] = &[Entry::of::<Config>()];

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Config {
    /// The width of V and U.
    hidden: Width,
}

impl Default for Config {
    fn default() -> Self {
        Self { hidden: Width::new(128) }
    }
}

impl ModelConfig for Config {
    const NAME: &'static str = "abmil";
    const ABOUT: &'static str = "Gated attention pooling. Ilse, Tomczak and Welling, ICML 2018";

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel> {
        Box::new(Abmil {
            attention: GatedAttention::new(scope, dim, self.hidden.dim(), "attention_w"),
            classifier: Linear::new(&scope.sub("classifier.0"), dim, outputs),
        })
    }
}

struct Abmil {
    attention: GatedAttention,
    classifier: Linear,
}

impl MilModel for Abmil {
    fn encode(&self, bag: &Bag, _: &mut Pass) -> Summary {
        Summary(vec![self.attention.pool(bag, None).rows])
    }

    fn classify(&self, summary: &Summary, _: &mut Pass) -> Tensor {
        self.classifier.forward(&summary.0[0]).view(-1)
    }

    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let pooled = self.attention.pool(bag, None);
        (self.classify(&Summary(vec![pooled.rows]), pass), pooled.weights.view(-1))
    }

    fn macs(&self, patches: i64) -> i64 {
        self.attention.macs(patches) + self.classifier.macs(1)
    }
}
