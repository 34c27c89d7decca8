//! DSMIL in its 2021 form, with a linear query and value. Li, Li and Eliceiri, "Dual-stream Multiple Instance
//! Learning Network for Whole Slide Image Classification with Self-supervised Contrastive Learning", CVPR 2021.
//!
//! ```text
//! m_k = the patch with the highest logit for class k                   (the critical patch)
//! A_k = softmax over patches i of  q(X_i)·q(X_{m_k}) / √hidden
//! logits = fcc(A v(X))          loss = ½ ℓ(logits) + ½ ℓ(the critical patches' logits)
//! ```
//!
//! No patch is projected. `q(X_i)·c = X_i·(Wqᵀ c)` plus a constant that the softmax drops, and
//! `A v(X) = v(A X)` because each row of A sums to 1.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::{Entry, Width};
use crate::{
    bag::Bag,
    criterion::Target,
    layers::{Linear, PatchClassifier},
    model::{MilModel, ModelConfig, Pass, Summary},
    ops::{self, Pooling},
    params::{Init, Scope},
};

pub(super) const MODELS: &[Entry] = &[Entry::of::<Config>()];

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Config {
    /// The width of the queries.
    hidden: Width,
}

impl Default for Config {
    fn default() -> Self {
        Self { hidden: Width::new(128) }
    }
}

impl ModelConfig for Config {
    const NAME: &'static str = "dsmil";
    const ABOUT: &'static str = "Attention around the critical patch. Li, Li and Eliceiri, CVPR 2021";

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel> {
        let bag_stream = scope.sub("b_classifier");
        Box::new(Dsmil {
            patches: PatchClassifier::new(&scope.sub("i_classifier.fc.0"), dim, outputs),
            q: Linear::new(&bag_stream.sub("q"), dim, self.hidden.dim()),
            v: Linear::new(&bag_stream.sub("v.1"), dim, dim),
            fcc_weight: bag_stream.param("fcc.weight", &[outputs, outputs, dim], Init::fan_in(outputs * dim)),
            fcc_bias: bag_stream.param("fcc.bias", &[outputs], Init::fan_in(outputs * dim)),
        })
    }
}

struct Dsmil {
    patches: PatchClassifier,
    q: Linear,
    v: Linear,
    fcc_weight: Tensor,
    fcc_bias: Tensor,
}

impl Dsmil {
    /// A, `[classes, patches]`, and the summary: `A X`, and the critical patches' logits.
    fn attend(&self, bag: &Bag) -> (Tensor, Summary) {
        let classes = ops::rows(&self.fcc_weight);
        let bag = bag.for_outputs(2 * classes);
        let (critical, critical_logits) = self.patches.top(&bag);
        let queries = self.q.forward(&critical) / (self.q.outputs() as f64).sqrt();
        let probes = bag.fold(&Linear { weight: ops::matmul(&queries, &self.q.weight), bias: None }).weight;
        let pooled =
            ops::probe_pool(bag.rows(), &probes, None, Pooling { bags: bag.count(), ..Pooling::plain(classes) });
        (pooled.weights, Summary(vec![bag.stemmed(&pooled.rows), critical_logits]))
    }
}

impl MilModel for Dsmil {
    fn encode(&self, bag: &Bag, _: &mut Pass) -> Summary {
        self.attend(bag).1
    }

    fn classify(&self, summary: &Summary, _: &mut Pass) -> Tensor {
        let weight = self.fcc_weight.flatten(1, 2);
        ops::linear(&self.v.forward(&summary.0[0]).view([-1, ops::width(&weight)]), &weight, Some(&self.fcc_bias))
            .view(-1)
    }

    fn loss(&self, summary: &Summary, logits: &Tensor, target: &Target) -> Tensor {
        target.loss(&Tensor::stack(&[&logits.view_as(&summary.0[1]), &summary.0[1]], 1).flatten(0, 1))
    }

    /// The predicted class's row of A.
    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let (attention, summary) = self.attend(bag);
        let logits = self.classify(&summary, pass);
        let scores = attention.index_select(0, &logits.argmax(0, true)).view(-1);
        (logits, scores)
    }

    fn takes_stacks(&self) -> bool {
        true
    }

    fn macs(&self, patches: i64) -> i64 {
        let classes = ops::rows(&self.fcc_weight);
        let projections = self.patches.macs(patches) + self.q.macs(patches + classes) + self.v.macs(patches);
        projections + classes * patches * (self.q.outputs() + self.v.outputs()) + self.fcc_weight.numel() as i64
    }

    fn patch_classifier(&self) -> Option<&PatchClassifier> {
        Some(&self.patches)
    }
}
