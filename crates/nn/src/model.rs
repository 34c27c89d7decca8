//! What every model provides. Augmentations, the optimiser and the task are no part of it.

use std::collections::HashMap;

use milbench_core::{
    random::Rng,
    spec::{Fault, ModelTraits, Settings},
};
use rand::seq::SliceRandom;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use tch::Tensor;

use crate::{bag::Bag, criterion::Target, layers::PatchClassifier, ops, params::Scope};

pub trait MilModel {
    /// Reduces a bag to a summary.
    fn encode(&self, bag: &Bag, pass: &mut Pass) -> Summary;

    /// `[outputs]` logits.
    fn classify(&self, summary: &Summary, pass: &mut Pass) -> Tensor;

    /// The training loss. A model with further heads adds their terms here.
    fn loss(&self, _summary: &Summary, logits: &Tensor, target: &Target) -> Tensor {
        target.loss(logits)
    }

    /// The logits of [`Self::encode`] and [`Self::classify`], and one non-negative score per patch, summing to 1.
    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor);

    /// Such scores for each slot, `[slots, patches]`, if the model has slots.
    fn slot_scores(&self, _bag: &Bag, _pass: &mut Pass) -> Option<Tensor> {
        None
    }

    /// Whether those scores are a learned attention, whose spread is then recorded in each epoch.
    fn has_attention(&self) -> bool {
        true
    }

    /// Whether `encode`, `classify` and `loss` also work on a [`Bag::stack`]. Else a batch goes bag by bag.
    fn takes_stacks(&self) -> bool {
        false
    }

    /// Multiply-accumulates of one prediction, with the model written as in its paper.
    fn macs(&self, patches: i64) -> i64;

    /// The model's own patch classifier, which RankMix then uses instead of adding one.
    fn patch_classifier(&self) -> Option<&PatchClassifier> {
        None
    }

    fn clipping(&self) -> Option<Clipping> {
        None
    }
}

/// A model's `options`. Each has a default, and bad values fail while they are parsed.
pub trait ModelConfig: Default + Serialize + DeserializeOwned + JsonSchema + 'static {
    /// What specs call the model.
    const NAME: &'static str;
    /// What it is and where it is from, for `milbench methods`.
    const ABOUT: &'static str;
    /// Raise it with any change to what the same options compute, rounding and random draws aside.
    /// Stored runs are then trained again.
    const VERSION: u32 = 1;
    const TRAITS: ModelTraits = ModelTraits { mixable: true, order_invariant: true };

    /// Refuses options that do not fit each other, or features `dim` wide.
    fn check(&self, _dim: i64) -> Result<(), Fault> {
        Ok(())
    }

    /// A costlier check, which is made once before a sweep.
    fn try_out(&self, _settings: &Settings, _dim: i64, _outputs: i64) -> Result<(), Fault> {
        Ok(())
    }

    /// Whether the model narrows the features itself, in place of the common stem.
    fn has_own_stem(&self) -> bool {
        false
    }

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel>;
}

/// What a model keeps of a bag. In a `mixable` model the shapes do not depend on the number of patches.
pub struct Summary(pub Vec<Tensor>);

impl Summary {
    /// For each bag, its λ of this summary and the rest of `other`.
    pub fn mix(&self, other: &Self, lambdas: &[f64]) -> Self {
        let mix = |(this, other): (&Tensor, &Tensor)| match *lambdas {
            [lambda] => other.lerp(this, lambda),
            _ => {
                let lambdas = ops::upload(lambdas, this.device()).to_kind(this.kind()).unsqueeze(1);
                let by_bag = |summary: &Tensor| summary.reshape([ops::rows(&lambdas), -1]);
                by_bag(other).lerp_tensor(&by_bag(this), &lambdas).view_as(this)
            }
        };
        Self(self.0.iter().zip(&other.0).map(mix).collect())
    }
}

/// Limits the gradient's L2 norm, separately in each group of parameters.
#[derive(Debug, Clone, Copy)]
pub struct Clipping {
    pub max_norm: f64,
    /// A group is the parameters whose names start so.
    pub groups: &'static [&'static str],
}

/// The state of the forward passes between two changes of the weights.
pub struct Pass {
    training: bool,
    rng: Rng,
    next_shuffle: Option<Vec<i64>>,
    shared: HashMap<*const Tensor, Vec<Tensor>>,
}

impl Pass {
    pub fn training(rng: Rng) -> Self {
        Self { training: true, ..Self::evaluation(rng) }
    }

    pub fn evaluation(rng: Rng) -> Self {
        Self { training: false, rng, next_shuffle: None, shared: HashMap::new() }
    }

    pub fn is_training(&self) -> bool {
        self.training
    }

    pub(crate) fn rng(&mut self) -> &mut Rng {
        &mut self.rng
    }

    pub fn reseed(&mut self, rng: Rng) {
        self.rng = rng;
    }

    /// Dictates the next [`Self::shuffle`], to repeat a result that was computed elsewhere.
    pub fn with_shuffle(self, order: Vec<i64>) -> Self {
        Self { next_shuffle: Some(order), ..self }
    }

    /// The numbers below `count` in random order.
    pub fn shuffle(&mut self, count: i64) -> Vec<i64> {
        self.next_shuffle.take().unwrap_or_else(|| {
            let mut order: Vec<i64> = (0..count).collect();
            order.shuffle(&mut self.rng);
            order
        })
    }

    /// `dropout(x) + residual`.
    pub fn dropout(&mut self, x: &Tensor, rate: f64, residual: Option<&Tensor>) -> Tensor {
        self.activate(|rate, rng| ops::dropout(x, rate, residual, rng), rate)
    }

    /// An operation of `ops` that ends in dropout, which is at `rate` in training alone.
    pub fn activate(&mut self, operation: impl FnOnce(f64, &mut Rng) -> Tensor, rate: f64) -> Tensor {
        operation(if self.training { rate } else { 0.0 }, &mut self.rng)
    }

    /// Tensors that depend on the weights alone, computed once for all the bags of this pass.
    /// `owner` is any field of the model that no other call of this function names.
    pub fn shared<const N: usize>(&mut self, owner: &Tensor, compute: impl FnOnce() -> [Tensor; N]) -> [Tensor; N] {
        let tensors = self.shared.entry(owner).or_insert_with(|| compute().into());
        std::array::from_fn(|index| tensors[index].shallow_clone())
    }
}
