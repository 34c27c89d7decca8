//! ABMIL. Ilse, Tomczak and Welling, "Attention-based Deep Multiple Instance Learning", ICML 2018.
//!
//! ```text
//! a = softmax over patches of  w(tanh(V X) ⊙ sigmoid(U X)),  or ungated of  w(tanh(V X))
//! logits = classifier(aᵀ X)
//! ```
//!
//! The original's image layers are gone, since the input is features, and there is one logit per class.

use milbench_core::spec::{Fault, Fraction};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::{Entry, Width};
use crate::{
    bag::Bag,
    layers::{GatedAttention, Linear},
    model::{MilModel, ModelConfig, Pass, Summary},
    ops::{self, Gate, Pooled},
    params::Scope,
};

pub(super) const MODELS: &[Entry] = &[Entry::of::<Config<GATED>>(), Entry::of::<Config<UNGATED>>()];

const GATED: bool = true;
const UNGATED: bool = false;
const LAYER_LIMIT: usize = 8;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default = "Config::<GATING>::default", deny_unknown_fields)]
struct Config<const GATING: bool> {
    /// The attention's width.
    hidden: Width,
    /// The widths of ReLU layers that come first, as in [256, 128, 64]. They replace the common stem.
    layers: Option<Vec<Width>>,
    /// After each of those layers.
    layer_dropout: Option<Fraction>,
}

impl<const GATING: bool> Default for Config<GATING> {
    fn default() -> Self {
        Self { hidden: Width::new(128), layers: None, layer_dropout: None }
    }
}

impl<const GATING: bool> ModelConfig for Config<GATING> {
    const NAME: &'static str = if GATING == GATED { "abmil" } else { "abmil-ungated" };
    const ABOUT: &'static str = if GATING == GATED {
        "Gated attention pooling. Ilse, Tomczak and Welling, ICML 2018"
    } else {
        "Attention pooling without the gate. Ilse, Tomczak and Welling, ICML 2018"
    };

    fn check(&self, _dim: i64) -> Result<(), Fault> {
        match self.layers.as_ref().map_or(0, Vec::len) {
            0 if self.layer_dropout.is_some() => {
                Err(Fault::new(&[], "`layer_dropout` follows each of the `layers`, and there are none"))
            }
            0..=LAYER_LIMIT => Ok(()),
            count => Err(Fault::new(&[], format!("there are {count} `layers`; the limit is {LAYER_LIMIT}"))),
        }
    }

    fn has_own_stem(&self) -> bool {
        self.layers.iter().flatten().next().is_some()
    }

    fn build(&self, scope: &Scope, mut dim: i64, outputs: i64) -> Box<dyn MilModel> {
        let layer = |(index, width): (usize, &Width)| {
            Linear::new(&scope.sub("layers").sub(index), std::mem::replace(&mut dim, width.dim()), width.dim())
        };
        let (layers, hidden) = (self.layers.iter().flatten().enumerate().map(layer).collect(), self.hidden.dim());
        let attention = match GATING {
            GATED => Attention::Gated(GatedAttention::new(scope, dim, hidden, ("attention_w", 1))),
            UNGATED => Attention::Ungated {
                v: Linear::new(&scope.sub("attention_V.0"), dim, hidden),
                w: Linear::new(&scope.sub("attention_w"), hidden, 1),
            },
        };
        let (dropout, classifier) =
            (self.layer_dropout.map_or(0.0, |rate| rate.0), Linear::new(&scope.sub("classifier.0"), dim, outputs));
        Box::new(Abmil { layers, dropout, attention, classifier })
    }
}

enum Attention {
    Gated(GatedAttention),
    Ungated { v: Linear, w: Linear },
}

struct Abmil {
    layers: Vec<Linear>,
    dropout: f64,
    attention: Attention,
    classifier: Linear,
}

impl Abmil {
    fn pool<'a>(&self, bag: &Bag<'a>, pass: &mut Pass) -> Pooled {
        let embedded = self.layers.iter().fold(None, |so_far: Option<Bag<'a>>, layer| {
            Some(so_far.as_ref().unwrap_or(bag).rectified(layer, self.dropout, pass))
        });
        let bag = embedded.as_ref().unwrap_or(bag);
        match &self.attention {
            Attention::Gated(attention) => attention.pool(bag, None),
            Attention::Ungated { v, w } => {
                let bag = bag.for_outputs(v.outputs());
                let pooled = ops::gated_pool(
                    bag.rows(),
                    Gate { v: bag.fold(v).biased(), u: None, w: &w.weight },
                    None,
                    bag.count(),
                );
                Pooled { rows: bag.stemmed(&pooled.rows), ..pooled }
            }
        }
    }
}

impl MilModel for Abmil {
    fn encode(&self, bag: &Bag, pass: &mut Pass) -> Summary {
        Summary(vec![self.pool(bag, pass).rows])
    }

    fn classify(&self, summary: &Summary, _: &mut Pass) -> Tensor {
        self.classifier.forward(&summary.0[0]).view(-1)
    }

    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let pooled = self.pool(bag, pass);
        (self.classify(&Summary(vec![pooled.rows]), pass), pooled.weights.view(-1))
    }

    fn takes_stacks(&self) -> bool {
        true
    }

    fn macs(&self, patches: i64) -> i64 {
        let attention = match &self.attention {
            Attention::Gated(attention) => attention.macs(patches),
            Attention::Ungated { v, w } => v.macs(patches) + w.macs(patches) + patches * v.inputs(),
        };
        self.layers.iter().map(|layer| layer.macs(patches)).sum::<i64>() + attention + self.classifier.macs(1)
    }
}
