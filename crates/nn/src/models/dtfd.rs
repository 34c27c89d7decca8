//! DTFD-MIL. Zhang et al., "DTFD-MIL: Double-Tier Feature Distillation Multiple Instance Learning for
//! Histopathology Whole Slide Image Classification", CVPR 2022.
//!
//! ```text
//! the patches are shuffled and cut into G pseudo-bags
//! tier 1:  a = gated attention within each pseudo-bag,  f_g = Σ a_i h_i,  z_g = classifier(f_g)
//! distil:  AFS keeps f_g;  MaxMinS keeps the patches with the highest and lowest softmax(W a_i h_i)[last class]
//! tier 2:  logits = a second ABMIL on the distilled rows, detached
//! loss = mean_g ℓ(z_g) + ℓ(logits)
//! ```
//!
//! The detach keeps each term to its own tier, so one Adam takes the same steps as the authors' two.
//! No pseudo-bag is copied out: all patches are scored at once, and a mask keeps each softmax to its own.

use milbench_core::spec::{Count, ModelTraits, Positive};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::{Entry, Width};
use crate::{
    bag::Bag,
    criterion::Target,
    layers::{GatedAttention, Linear},
    model::{Clipping, MilModel, ModelConfig, Pass, Summary},
    ops::{self, Pooled},
    params::Scope,
};

pub(super) const MODELS: &[Entry] = &[Entry::of::<Config>()];

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Config {
    /// G. A bag with fewer patches gets one pseudo-bag for each.
    pseudo_bags: Count<1, 1024>,
    distill: Distill,
    /// The width of both tiers' attention.
    hidden: Width,
    /// The width of the authors' own first layer (no bias, then ReLU), which then replaces the common stem.
    reduce: Option<Width>,
    /// The limit on the gradient's norm, for each part of the model.
    clip: Positive,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Distill {
    Afs,
    MaxMinS,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            pseudo_bags: Count::new(8),
            distill: Distill::Afs,
            hidden: Width::new(128),
            reduce: None,
            clip: Positive(5.0),
        }
    }
}

impl ModelConfig for Config {
    const NAME: &'static str = "dtfd";
    const ABOUT: &'static str = "Two tiers of attention over pseudo-bags. Zhang et al., CVPR 2022";
    const TRAITS: ModelTraits = ModelTraits { mixable: false, order_invariant: false };

    fn has_own_stem(&self) -> bool {
        self.reduce.is_some()
    }

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel> {
        let reduce = self.reduce.map(|width| Linear::without_bias(&scope.sub("dim_reduction.fc1"), dim, width.dim()));
        let dim = reduce.as_ref().map_or(dim, Linear::outputs);
        let tier = |scope: &Scope| Tier {
            attention: GatedAttention::new(&scope.sub("attention"), dim, self.hidden.dim(), ("attention_weights", 1)),
            classifier: Linear::new(&scope.sub("classifier.fc"), dim, outputs),
        };
        Box::new(Dtfd { config: *self, reduce, first: tier(scope), second: tier(&scope.sub("att_classifier")) })
    }
}

struct Tier {
    attention: GatedAttention,
    classifier: Linear,
}

struct Dtfd {
    config: Config,
    reduce: Option<Linear>,
    first: Tier,
    second: Tier,
}

impl Dtfd {
    fn reduced<'a>(&self, bag: &Bag<'a>, pass: &mut Pass) -> Option<Bag<'a>> {
        self.reduce.as_ref().map(|layer| bag.rectified(layer, 0.0, pass))
    }

    fn pseudo_bags(&self, patches: i64) -> i64 {
        self.config.pseudo_bags.dim().min(patches)
    }

    /// `[G, patches]`: 0 where the patch is in the pseudo-bag, and -∞ elsewhere.
    fn deal(&self, bag: &Bag, pass: &mut Pass) -> Tensor {
        let patches = bag.patches();
        let groups = self.pseudo_bags(patches);
        let sizes = (0..groups).map(|group| (group, patches / groups + i64::from(group < patches % groups)));
        let mut masks = vec![f32::NEG_INFINITY; (bag.count() * groups * patches) as usize];
        for mask in masks.chunks_mut((groups * patches) as usize) {
            let places = sizes.clone().flat_map(|(group, size)| (0..size).map(move |_| group));
            places.zip(pass.shuffle(patches)).for_each(|(group, patch)| mask[(group * patches + patch) as usize] = 0.0);
        }
        ops::upload(&masks, bag.rows().device()).view([-1, patches])
    }

    /// Each pseudo-bag's most and least positive patch, in turn: `[2G, dim]`.
    fn extremes(&self, bag: &Bag, attention: &Tensor, mask: &Tensor) -> Tensor {
        let _no_grad = tch::no_grad_guard();
        let unbiased = Linear { bias: None, ..self.first.classifier.clone() };
        let [logits] = bag.for_outputs(unbiased.outputs()).project([&unbiased]);
        let [logits, attention, mask] = [&ops::by_bag(&logits.tr(), bag.count()).contiguous(), attention, mask]
            .map(|rows| rows.unflatten(0, [bag.count(), -1]));
        let logits = logits * attention.sum_dim_intlist(1, true, None);
        // Log-odds rank as the probability does, and do not round to one value when attention is thin.
        let log_odds = logits.narrow(1, -1, 1) - logits.slice(1, 0, -1, 1).logsumexp(1, true);
        bag.select(&Tensor::stack(&[(&mask + &log_odds).argmax(2, false), (&mask - &log_odds).argmax(2, false)], 2))
    }

    /// The summary is the distilled rows, and the pseudo-bags' features f as `[bags, G, dim]`.
    fn distil(&self, bag: &Bag, mask: &Tensor, Pooled { rows: features, weights }: Pooled) -> Summary {
        let distilled = match self.config.distill {
            Distill::Afs => features.detach(),
            Distill::MaxMinS => self.extremes(bag, &weights, mask),
        };
        Summary(vec![distilled, features.unflatten(0, [bag.count(), -1])])
    }
}

impl MilModel for Dtfd {
    fn encode(&self, bag: &Bag, pass: &mut Pass) -> Summary {
        let (reduced, mask) = (self.reduced(bag, pass), self.deal(bag, pass));
        let bag = reduced.as_ref().unwrap_or(bag);
        self.distil(bag, &mask, self.first.attention.pool(bag, Some(&mask)))
    }

    fn classify(&self, summary: &Summary, _: &mut Pass) -> Tensor {
        let distilled = Bag::stack(&summary.0[0], ops::rows(&summary.0[1]));
        self.second.classifier.forward(&self.second.attention.pool(&distilled, None).rows).view(-1)
    }

    fn loss(&self, summary: &Summary, logits: &Tensor, target: &Target) -> Tensor {
        target.loss(&self.first.classifier.forward(&summary.0[1].flatten(0, 1))) + target.loss(logits)
    }

    /// Tier 1's attention over the whole bag, which is pooled as one more pseudo-bag.
    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let (reduced, mask) = (self.reduced(bag, pass), self.deal(bag, pass));
        let (bag, groups) = (reduced.as_ref().unwrap_or(bag), ops::rows(&mask));
        let Pooled { rows, weights } = self.first.attention.pool(bag, Some(&mask.constant_pad_nd([0, 0, 0, 1])));
        let pooled = Pooled { rows: rows.narrow(0, 0, groups), weights: weights.narrow(0, 0, groups) };
        (self.classify(&self.distil(bag, &mask, pooled), pass), weights.get(groups))
    }

    fn takes_stacks(&self) -> bool {
        true
    }

    fn macs(&self, patches: i64) -> i64 {
        let groups = self.pseudo_bags(patches);
        let (distilled, ranking) = match self.config.distill {
            Distill::Afs => (groups, 0),
            Distill::MaxMinS => (2 * groups, self.first.classifier.macs(patches)),
        };
        let first = self.first.attention.macs(patches) + self.first.classifier.macs(groups) + ranking;
        let second = self.second.attention.macs(distilled) + self.second.classifier.macs(1);
        self.reduce.as_ref().map_or(0, |layer| layer.macs(patches)) + first + second
    }

    fn clipping(&self) -> Option<Clipping> {
        let groups = &["stem.", "dim_reduction.", "attention.", "classifier.", "att_classifier."];
        Some(Clipping { max_norm: self.config.clip.0, groups })
    }
}
