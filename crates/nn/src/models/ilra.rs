//! ILRA. Xiang and Zhang, "Exploring Low-Rank Property in Multiple Instance Learning for Whole Slide Image
//! Classification", ICLR 2023. Their contrastive training of the patch encoder is no part of this model.
//!
//! ```text
//! Unit(U, Y):  q = fc_q(U)
//!              O = ln0(q + MultiheadAttention(q, fc_k(Y), fc_v(Y)))       which projects all three again
//!              O = ln1(O + ReLU(fc_o(O))),  times SiLU(gate(U)) if gated
//! each block:  X ← Unit(X, Unit(latent, X))
//! logits = classifier(Unit(S, X)),  ungated
//! ```

use milbench_core::spec::{Count, Fault};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::{Entry, Width, check_heads};
use crate::{
    bag::Bag,
    layers::{LayerNorm, Linear},
    model::{MilModel, ModelConfig, Pass, Summary},
    ops,
    params::{Init, Scope},
};

pub(super) const MODELS: &[Entry] = &[Entry::of::<Config>()];

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Config {
    /// The rows of each block's latent.
    rank: Width,
    blocks: Count<1, 64>,
    hidden: Width,
    heads: Count<1, 256>,
}

impl Default for Config {
    fn default() -> Self {
        Self { rank: Width::new(64), blocks: Count::new(4), hidden: Width::new(128), heads: Count::new(8) }
    }
}

impl ModelConfig for Config {
    const NAME: &'static str = "ilra";
    const ABOUT: &'static str = "Low-rank attention. Xiang and Zhang, ICLR 2023";

    fn check(&self, _dim: i64) -> Result<(), Fault> {
        check_heads(self.hidden.dim(), self.heads.dim())
    }

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel> {
        let (d, rank) = (self.hidden.dim(), self.rank.dim());
        let block = |index: u32| {
            let (scope, dim) = (scope.sub("gab_blocks").sub(index), if index == 0 { dim } else { d });
            Block {
                latent: scope.param("latent", &[1, rank, d], Init::xavier_uniform(rank * d, d)),
                down: Unit::gated(&scope.sub("project_forward"), self, d, dim),
                up: Unit::gated(&scope.sub("project_backward"), self, dim, d),
            }
        };
        Box::new(Ilra {
            blocks: (0..self.blocks.get()).map(block).collect(),
            seed: scope.param("pooling.S", &[1, 1, d], Init::xavier_uniform(d, d)),
            pool: Unit::ungated(&scope.sub("pooling.mha"), self, d, d),
            classifier: xavier_linear(&scope.sub("classifier"), d, outputs),
        })
    }
}

fn xavier_linear(scope: &Scope, inputs: i64, outputs: i64) -> Linear {
    Linear::with_init(scope, inputs, outputs, Init::xavier_normal(inputs, outputs), Some(Init::fan_in(inputs)))
}

struct Unit {
    fc_q: Linear,
    fc_k: Linear,
    fc_v: Linear,
    /// The attention's own three projections, stacked.
    in_proj: Linear,
    out_proj: Linear,
    ln0: LayerNorm,
    fc_o: Linear,
    ln1: LayerNorm,
    gate: Option<Linear>,
    heads: i64,
}

impl Unit {
    fn ungated(scope: &Scope, config: &Config, query_dim: i64, context_dim: i64) -> Self {
        let (d, attention, zeros) = (config.hidden.dim(), scope.sub("multihead_attn"), Init::Constant(0.0));
        Self {
            fc_q: xavier_linear(&scope.sub("fc_q"), query_dim, d),
            fc_k: xavier_linear(&scope.sub("fc_k"), context_dim, d),
            fc_v: xavier_linear(&scope.sub("fc_v"), context_dim, d),
            in_proj: Linear {
                weight: attention.param("in_proj_weight", &[3 * d, d], Init::xavier_uniform(d, 3 * d)),
                bias: Some(attention.param("in_proj_bias", &[3 * d], zeros)),
            },
            out_proj: Linear::with_init(&attention.sub("out_proj"), d, d, Init::xavier_normal(d, d), Some(zeros)),
            ln0: LayerNorm::new(&scope.sub("ln0"), d),
            fc_o: xavier_linear(&scope.sub("fc_o"), d, d),
            ln1: LayerNorm::new(&scope.sub("ln1"), d),
            gate: None,
            heads: config.heads.dim(),
        }
    }

    fn gated(scope: &Scope, config: &Config, query_dim: i64, context_dim: i64) -> Self {
        let gate = Some(xavier_linear(&scope.sub("gate.0"), query_dim, config.hidden.dim()));
        Self { gate, ..Self::ungated(scope, config, query_dim, context_dim) }
    }

    /// The output, and the attention's own queries and keys.
    fn attend(&self, queries: &Bag, context: &Bag) -> (Tensor, [Tensor; 2]) {
        let [in_q, in_k, in_v] = self.in_proj.split();
        // With many rows it is cheaper to multiply each pair of layers out first.
        let [k, v] = if ops::rows(context.rows()) > 2 * self.fc_k.inputs() {
            context.project([&in_k.after(&self.fc_k), &in_v.after(&self.fc_v)])
        } else {
            let [k, v] = context.project([&self.fc_k, &self.fc_v]);
            [in_k.forward(&k), in_v.forward(&v)]
        };
        let (residual, gate) = match &self.gate {
            Some(gate) => {
                let [q, gate] = queries.project([&self.fc_q, gate]);
                (q, Some(gate))
            }
            None => (self.fc_q.forward(&queries.features()), None),
        };
        let q = in_q.forward(&residual);
        let out = self.ln0.of_sum(
            &residual,
            &self.out_proj.forward(&ops::attention_by_bag([&q, &k, &v], self.heads, context.count())),
        );
        let out = self.ln1.of_sum(&out, &self.fc_o.forward(&out).relu_());
        (gate.iter().fold(out, |out, gate| ops::silu_gate(&out, gate)), [q, k])
    }

    fn forward(&self, queries: &Bag, context: &Bag) -> Bag<'static> {
        Bag::stack(&self.attend(queries, context).0, context.count())
    }

    fn macs(&self, queries: i64, context: i64) -> i64 {
        let d = self.fc_q.outputs();
        let per_query = [&self.fc_q, &self.out_proj, &self.fc_o].into_iter().chain(&self.gate);
        per_query.map(|layer| layer.macs(queries)).sum::<i64>()
            + self.fc_k.macs(context)
            + self.fc_v.macs(context)
            + self.in_proj.macs(queries + 2 * context) / 3
            + 2 * queries * context * d
            + self.ln0.macs(queries)
            + self.ln1.macs(queries)
    }
}

struct Block {
    latent: Tensor,
    down: Unit,
    up: Unit,
}

struct Ilra {
    blocks: Vec<Block>,
    seed: Tensor,
    pool: Unit,
    classifier: Linear,
}

impl Ilra {
    /// What the pooling unit gives.
    fn pooled(&self, bag: &Bag) -> (Tensor, [Tensor; 2]) {
        // The first block reads the bag through four layers.
        let patches = self.blocks.iter().fold(bag.for_outputs(4 * self.classifier.inputs()), |x, block| {
            block.up.forward(&x, &block.down.forward(&x.for_each(&block.latent.squeeze_dim(0)), &x))
        });
        self.pool.attend(&bag.for_each(&self.seed.squeeze_dim(0)), &patches)
    }
}

impl MilModel for Ilra {
    fn encode(&self, bag: &Bag, _: &mut Pass) -> Summary {
        Summary(vec![self.pooled(bag).0])
    }

    fn classify(&self, summary: &Summary, _: &mut Pass) -> Tensor {
        self.classifier.forward(&summary.0[0]).view(-1)
    }

    /// The pooling unit's attention, averaged over heads.
    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let (pooled, [q, k]) = self.pooled(bag);
        let scores = ops::attention_weights(&q, &k, self.pool.heads).mean_dim(0, false, None).view(-1);
        (self.classify(&Summary(vec![pooled]), pass), scores)
    }

    fn takes_stacks(&self) -> bool {
        true
    }

    fn macs(&self, patches: i64) -> i64 {
        let block = |block: &Block| {
            let rank = block.latent.size()[1];
            block.down.macs(rank, patches) + block.up.macs(patches, rank)
        };
        self.blocks.iter().map(block).sum::<i64>() + self.pool.macs(1, patches) + self.classifier.macs(1)
    }
}
