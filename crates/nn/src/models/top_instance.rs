//! Top-instance MIL: every patch is classified, and one speaks for the bag. This is the baseline of CLAM (Lu et al.,
//! Nature Biomedical Engineering 2021) and of HIPT (Chen et al., CVPR 2022).
//!
//! ```text
//! z = classifier(dropout(ReLU(linear(X))))
//! logits = z of the patch most likely to be positive; of more than two classes, of the patch most sure of any
//! ```
//!
//! Only that patch has a gradient, so the backward pass needs no other.

use milbench_core::spec::Fraction;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::{Entry, Width, as_shares};
use crate::{
    bag::Bag,
    layers::Linear,
    model::{MilModel, ModelConfig, Pass, Summary},
    ops,
    params::{Init, Scope},
};

pub(super) const MODELS: &[Entry] = &[Entry::of::<Config>()];

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Config {
    /// The first layer's width; else that of the features, up to 512. It replaces the common stem.
    embed: Option<Width>,
    dropout: Fraction,
}

impl Default for Config {
    fn default() -> Self {
        Self { embed: None, dropout: Fraction(0.25) }
    }
}

impl ModelConfig for Config {
    const NAME: &'static str = "top-instance";
    const ABOUT: &'static str =
        "The logits of one patch (max-instance MIL), as in Lu et al., Nature Biomedical Engineering 2021";

    fn has_own_stem(&self) -> bool {
        true
    }

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel> {
        let width = self.embed.map_or(dim.min(512), Width::dim);
        let layer = |name: &str, inputs, outputs| {
            Linear::with_init(
                &scope.sub(name),
                inputs,
                outputs,
                Init::xavier_normal(inputs, outputs),
                Some(Init::Constant(0.0)),
            )
        };
        Box::new(TopInstance {
            embed: layer("embed", dim, width),
            classifier: layer("classifier", width, outputs),
            dropout: self.dropout.0,
        })
    }
}

struct TopInstance {
    embed: Linear,
    classifier: Linear,
    dropout: f64,
}

impl TopInstance {
    /// Every patch's logits as `[classes, patches]`, and the summary: the top patch before the classifier.
    fn rank(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Summary) {
        let no_grad = tch::no_grad_guard();
        let hidden = bag.rectified(&self.embed, self.dropout, pass);
        let (weight, bias) = self.classifier.biased();
        let logits = ops::linear(weight, hidden.rows(), None) + bias.unsqueeze(1);
        // Log-odds rank as the probabilities do, and do not round to one value.
        let log_odds = if self.classifier.outputs() == 2 {
            logits.get(1) - logits.get(0)
        } else {
            let (highest, class) = logits.max_dim(0, true);
            highest.squeeze_dim(0) - logits.scatter_value(0, &class, f64::NEG_INFINITY).logsumexp(0, false)
        };
        let top = log_odds.view([bag.count(), -1]).argmax(1, false);
        // What the ReLU and the dropout did to that patch.
        let factors = hidden.select(&top).sign() / if pass.is_training() { 1.0 - self.dropout } else { 1.0 };
        drop(no_grad);
        (logits, Summary(vec![self.embed.forward(&bag.select(&top)) * factors]))
    }
}

impl MilModel for TopInstance {
    fn encode(&self, bag: &Bag, pass: &mut Pass) -> Summary {
        self.rank(bag, pass).1
    }

    fn classify(&self, summary: &Summary, _: &mut Pass) -> Tensor {
        self.classifier.forward(&summary.0[0]).view(-1)
    }

    /// Each patch's probability of the positive class, or of the predicted one of more than two.
    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let (of_patches, summary) = self.rank(bag, pass);
        let (logits, probabilities) = (self.classify(&summary, pass), of_patches.softmax(0, None));
        let own = if ops::rows(&logits) == 2 {
            probabilities.get(1)
        } else {
            probabilities.index_select(0, &logits.argmax(0, true))
        };
        (logits, as_shares(&own.view(-1)))
    }

    fn has_attention(&self) -> bool {
        false
    }

    fn takes_stacks(&self) -> bool {
        true
    }

    fn macs(&self, patches: i64) -> i64 {
        self.embed.macs(patches) + self.classifier.macs(patches)
    }
}
