//! ACMIL, in its gated form. Zhang et al., "Attention-Challenging Multiple Instance Learning for Whole Slide Image
//! Classification", arXiv 2311.07125.
//!
//! ```text
//! h = ReLU(linear(X))
//! A = gated attention over h, with K branches; in training each loses a random share of its top patches
//! logits = classifier(mean over branches of A h)
//! loss = ℓ(logits) + mean_k ℓ(classifier_k(A_k h)) + mean over pairs of cos(A_i, A_j)
//! ```

use milbench_core::spec::{Count, Probability};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::{Entry, Width};
use crate::{
    bag::Bag,
    criterion::Target,
    layers::{GatedAttention, Linear},
    model::{MilModel, ModelConfig, Pass, Summary},
    ops,
    params::Scope,
};

pub(super) const MODELS: &[Entry] = &[Entry::of::<Config>()];

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Config {
    /// K.
    branches: Count<2, 64>,
    /// The width of h; else half that of the features. That layer replaces the common stem.
    embed: Option<Width>,
    /// The width of the attention.
    hidden: Width,
    /// How many of a branch's most attended patches may be masked in training.
    top: Count<0, 1024>,
    /// The share of them that are.
    mask: Probability,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            branches: Count::new(5),
            embed: None,
            hidden: Width::new(128),
            top: Count::new(10),
            mask: Probability(0.6),
        }
    }
}

impl ModelConfig for Config {
    const NAME: &'static str = "acmil";
    const ABOUT: &'static str =
        "Branches of attention, kept apart and off their top patches. Zhang et al., arXiv 2311.07125";

    fn has_own_stem(&self) -> bool {
        true
    }

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel> {
        let (width, branches) = (self.embed.map_or((dim + 1) / 2, Width::dim), self.branches.dim());
        let classifier = |scope: &Scope| Linear::new(&scope.sub("fc"), width, outputs);
        Box::new(Acmil {
            config: *self,
            embed: Linear::without_bias(&scope.sub("dimreduction.fc1"), dim, width),
            attention: GatedAttention::new(
                &scope.sub("attention"),
                width,
                self.hidden.dim(),
                ("attention_weights", branches),
            ),
            branch_classifiers: (0..branches).map(|branch| classifier(&scope.sub("classifier").sub(branch))).collect(),
            classifier: classifier(&scope.sub("Slide_classifier")),
        })
    }
}

struct Acmil {
    config: Config,
    embed: Linear,
    attention: GatedAttention,
    branch_classifiers: Vec<Linear>,
    classifier: Linear,
}

impl Acmil {
    fn masked(&self, scores: Tensor, pass: &mut Pass) -> Tensor {
        let (rows, top) = (ops::rows(&scores), self.config.top.dim().min(ops::width(&scores)));
        let count = (top as f64 * self.config.mask.0) as usize;
        if !pass.is_training() || count == 0 {
            return scores;
        }
        let ranks = Vec::from_iter((0..rows).flat_map(|_| pass.shuffle(top).into_iter().take(count)));
        let ranks = ops::upload(&ranks, scores.device()).view([rows, -1]);
        scores.scatter_value(1, &scores.detach().topk(top, 1, true, true).1.gather(1, &ranks, false), -1e9)
    }

    /// A, and the summary: `A h`, and the cosines of all pairs of branches.
    fn attend(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Summary) {
        let h = bag.rectified(&self.embed, 0.0, pass);
        let attention = self.masked(self.attention.scores(&h, 0.0, pass), pass).softmax(1, None);
        let by_bag = attention.view([bag.count(), self.config.branches.dim(), -1]);
        let unit = &by_bag / by_bag.square().sum_dim_intlist(2, true, None).sqrt();
        let cosines = ops::matmul(&unit, &unit.transpose(1, 2));
        let summary = Summary(vec![ops::weighted_means(&attention, h.rows()), cosines]);
        (attention, summary)
    }
}

impl MilModel for Acmil {
    fn encode(&self, bag: &Bag, pass: &mut Pass) -> Summary {
        self.attend(bag, pass).1
    }

    fn classify(&self, summary: &Summary, _: &mut Pass) -> Tensor {
        let by_bag = summary.0[0].unflatten(0, [-1, self.config.branches.dim()]);
        self.classifier.forward(&by_bag.mean_dim(1, false, None)).view(-1)
    }

    fn loss(&self, summary: &Summary, logits: &Tensor, target: &Target) -> Tensor {
        let (branches, of_branches) =
            (self.config.branches.dim(), Linear::by_branch(&self.branch_classifiers, &summary.0[0]));
        let pairs = target.bags() * branches * (branches - 1) / 2;
        target.loss(logits) + target.loss(&of_branches) + summary.0[1].triu(1).sum(None) / pairs
    }

    /// A, averaged over the branches.
    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let (attention, summary) = self.attend(bag, pass);
        (self.classify(&summary, pass), attention.mean_dim(0, false, None))
    }

    fn takes_stacks(&self) -> bool {
        true
    }

    fn macs(&self, patches: i64) -> i64 {
        self.embed.macs(patches) + self.attention.macs(patches) + self.classifier.macs(1)
    }
}
