//! Mean and max pooling: `logits = classifier(r)`, where r is each feature's mean or maximum over the patches.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::{Kind, Tensor};

use super::Entry;
use crate::{
    bag::Bag,
    layers::Linear,
    model::{MilModel, ModelConfig, Pass, Summary},
    ops,
    params::Scope,
};

pub(super) const MODELS: &[Entry] = &[Entry::of::<Config<MEAN>>(), Entry::of::<Config<MAX>>()];

const MEAN: bool = false;
const MAX: bool = true;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config<const POOLING: bool> {}

impl<const POOLING: bool> ModelConfig for Config<POOLING> {
    const NAME: &'static str = if POOLING == MAX { "max" } else { "mean" };
    const ABOUT: &'static str = if POOLING == MAX {
        "A linear classifier of each feature's maximum"
    } else {
        "A linear classifier of the mean patch"
    };

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel> {
        Box::new(Pool::<POOLING> { classifier: Linear::new(&scope.sub("classifier"), dim, outputs) })
    }
}

struct Pool<const POOLING: bool> {
    classifier: Linear,
}

impl<const POOLING: bool> MilModel for Pool<POOLING> {
    fn encode(&self, bag: &Bag, _: &mut Pass) -> Summary {
        Summary(vec![if POOLING == MAX { bag.max() } else { bag.mean() }])
    }

    fn classify(&self, summary: &Summary, _: &mut Pass) -> Tensor {
        self.classifier.forward(&summary.0[0])
    }

    /// For max pooling, the share of the features whose maximum a patch supplies.
    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let patches = bag.patches();
        let scores = if POOLING == MAX {
            ops::top_rows(&bag.features()).bincount(None::<Tensor>, patches).to_kind(Kind::Float)
                / self.classifier.inputs()
        } else {
            Tensor::ones(patches, (Kind::Float, bag.rows().device())) / patches
        };
        (self.classify(&self.encode(bag, pass), pass), scores)
    }

    fn has_attention(&self) -> bool {
        false
    }

    fn takes_stacks(&self) -> bool {
        true
    }

    fn macs(&self, _patches: i64) -> i64 {
        self.classifier.macs(1)
    }
}
