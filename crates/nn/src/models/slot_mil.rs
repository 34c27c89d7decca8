//! Slot-MIL, from "Slot-Mixup with Subsampling: A Simple Regularization for WSI Classification".
//!
//! ```text
//! patches to slots   Q = q(LN(inducing)),  K = k(LN(X)),  V = v(LN(X)),  E_h = Q_h K_hᵀ / √e
//!                    A_h = softmax of E_h over patches; in the second half of the heads, over slots
//!                          and then rescaled so that each slot's weights sum to 1
//!                    Z = Q + [A_h V_h],   slots = Z + ReLU(ff(LN(Z)))
//! slots to logits    N = LN(slots),   logits = softmax(q(LN(inducing)) k(N)ᵀ / √d) v(N)
//! ```
//!
//! No patch is projected. With X̂ the standardised patches, LN(X) = X̂ ⊙ γ + β, and so
//!
//! ```text
//! E_h √e  = ((Q_h Wk_h) ⊙ γ) X̂ᵀ + Q_h k(β)_h
//! A_h V_h = v((A_h X̂) ⊙ γ + β)_h                    because each row of A_h sums to 1
//! ```
//!
//! That is 2·heads·slots multiply-adds per feature of a patch, where projecting takes 2·d.

use milbench_core::spec::{Count, Fault};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::{Entry, Width, check_heads};
use crate::{
    bag::Bag,
    layers::{LayerNorm, Linear},
    model::{MilModel, ModelConfig, Pass, Summary},
    ops::{self, Pooled, Pooling},
    params::{Init, Scope},
};

pub(super) const MODELS: &[Entry] = &[Entry::of::<Config>()];

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Config {
    /// At least two: with one, all classes would get the same logit.
    slots: Count<2, 1024>,
    /// d, the width of a slot.
    hidden: Width,
    heads: Count<1, 256>,
    normalize: Normalize,
}

/// The axis of the first stage's softmax.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Normalize {
    /// Patches in half the heads, slots in the other half.
    Hybrid,
    Patches,
    Slots,
}

impl Default for Config {
    fn default() -> Self {
        Self { slots: Count::new(16), hidden: Width::new(512), heads: Count::new(8), normalize: Normalize::Hybrid }
    }
}

impl ModelConfig for Config {
    const NAME: &'static str = "slot-mil";
    const ABOUT: &'static str = "Attention into a fixed number of slots. \"Slot-Mixup with Subsampling\"";

    fn check(&self, _dim: i64) -> Result<(), Fault> {
        if self.normalize == Normalize::Hybrid && self.heads.get() % 2 == 1 {
            return Err(Fault::new(&[], "`normalize: hybrid` needs an even number of heads"));
        }
        check_heads(self.hidden.dim(), self.heads.dim())
    }

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel> {
        let (d, pool) = (self.hidden.dim(), scope.sub("pool"));
        Box::new(SlotMil {
            pool: Stage::new(&pool, self.slots.dim(), dim, d, d),
            norm_ff: LayerNorm::new(&pool.sub("norm_ff"), d),
            ff: Linear::new(&pool.sub("ff"), d, d),
            head: Stage::new(&scope.sub("head"), outputs, d, d, 1),
            heads: self.heads.dim(),
            normalize: self.normalize,
        })
    }
}

/// Learned points that attend to a set of rows.
struct Stage {
    inducing: Tensor,
    norm_q: LayerNorm,
    norm_kv: LayerNorm,
    q: Linear,
    k: Linear,
    v: Linear,
}

impl Stage {
    fn new(scope: &Scope, points: i64, dim: i64, d: i64, value_width: i64) -> Self {
        Self {
            inducing: scope.param("inducing", &[points, d], Init::xavier_uniform(points, d)),
            norm_q: LayerNorm::new(&scope.sub("norm_q"), d),
            norm_kv: LayerNorm::new(&scope.sub("norm_kv"), dim),
            q: Linear::new(&scope.sub("q"), d, d),
            k: Linear::new(&scope.sub("k"), dim, d),
            v: Linear::new(&scope.sub("v"), dim, value_width),
        }
    }

    fn queries(&self) -> Tensor {
        self.q.forward(&self.norm_q.forward(&self.inducing))
    }

    fn points(&self) -> i64 {
        ops::rows(&self.inducing)
    }

    fn macs(&self, rows: i64) -> i64 {
        let points = self.points();
        let projections = self.q.macs(points) + self.k.macs(rows) + self.v.macs(rows);
        let attention = points * rows * (self.k.outputs() + self.v.outputs());
        self.norm_q.macs(points) + self.norm_kv.macs(rows) + projections + attention
    }
}

struct SlotMil {
    pool: Stage,
    norm_ff: LayerNorm,
    ff: Linear,
    head: Stage,
    heads: i64,
    normalize: Normalize,
}

impl SlotMil {
    /// Q; what multiplies X̂ in E, as `[heads·slots, dim]`; and what is added.
    fn probes(&self, pass: &mut Pass) -> [Tensor; 3] {
        let Stage { norm_kv, k, .. } = &self.pool;
        pass.shared(&self.pool.inducing, || {
            let (queries, e) = (self.pool.queries(), k.outputs() / self.heads);
            let scaled = ops::split_heads(&(&queries / (e as f64).sqrt()), self.heads);
            let folded = ops::matmul(&scaled, &k.weight.view([self.heads, e, -1])).flatten(0, 1);
            let key_bias = k.bias.as_ref().expect("k has a bias").view([self.heads, e, 1]);
            let offsets = ops::linear(&norm_kv.bias, &folded, Some(&ops::matmul(&scaled, &key_bias).view(-1)));
            [queries, folded * &norm_kv.gain, offsets]
        })
    }

    /// The slots, and A as `[heads·slots, patches]`.
    fn slots(&self, bag: &Bag, pass: &mut Pass) -> (Summary, Tensor) {
        let (Stage { norm_kv, v, .. }, [queries, probes, offsets]) = (&self.pool, self.probes(pass));
        let (slots, means) = (self.pool.points(), ops::rows(&probes));
        let rival_means = match self.normalize {
            Normalize::Patches => 0,
            Normalize::Hybrid => means / 2,
            Normalize::Slots => means,
        };
        let pooling = Pooling { bags: bag.count(), means, rival_means, rivals: slots, standardise: true };
        let Pooled { rows, weights: attention } = ops::probe_pool(&bag.features(), &probes, Some(&offsets), pooling);
        let pooled = norm_kv.bias.addcmul(&rows, &norm_kv.gain);
        // Wv_h times the transposed rows, so that the weight's gradient comes out in the weight's own layout.
        let by_head = pooled.view([-1, self.heads, slots, v.inputs()]).transpose(0, 1).flatten(1, 2);
        let values =
            ops::matmul(&v.weight.view([self.heads, -1, v.inputs()]), &by_head.transpose(1, 2)).flatten(0, 1).tr();
        let z = bag.for_each(&queries).rows() + values + v.bias.as_ref().expect("v has a bias");
        let update = self.ff.forward(&self.norm_ff.forward(&z)).relu_();
        (Summary(vec![z + update]), attention)
    }
}

impl MilModel for SlotMil {
    /// The summary is the slots, `[slots, d]`.
    fn encode(&self, bag: &Bag, pass: &mut Pass) -> Summary {
        self.slots(bag, pass).0
    }

    fn classify(&self, summary: &Summary, pass: &mut Pass) -> Tensor {
        let Stage { norm_kv, k, v, .. } = &self.head;
        // The keys fold into the queries here too, and the softmax drops their bias.
        let [probes] = pass.shared(&self.head.inducing, || {
            [ops::matmul(&self.head.queries(), &k.weight) / (k.outputs() as f64).sqrt()]
        });
        let slots = norm_kv.forward(&summary.0[0]);
        let scores = ops::by_bag(&ops::linear(&probes, &slots, None), ops::rows(&slots) / self.pool.points());
        ops::weighted_means(&scores.softmax(1, None), &v.forward(&slots)).view(-1)
    }

    /// A, averaged over heads and slots.
    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let (slots, attention) = self.slots(bag, pass);
        (self.classify(&slots, pass), attention.mean_dim(0, false, None))
    }

    fn slot_scores(&self, bag: &Bag, pass: &mut Pass) -> Option<Tensor> {
        Some(self.slots(bag, pass).1.unflatten(0, [self.heads, -1]).mean_dim(0, false, None))
    }

    fn takes_stacks(&self) -> bool {
        true
    }

    fn macs(&self, patches: i64) -> i64 {
        let slots = self.pool.points();
        self.pool.macs(patches) + self.norm_ff.macs(slots) + self.ff.macs(slots) + self.head.macs(slots)
    }
}
