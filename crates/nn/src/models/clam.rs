//! CLAM. Lu et al., "Data-efficient and weakly supervised computational pathology on whole-slide images",
//! Nature Biomedical Engineering 2021.
//!
//! ```text
//! h = dropout(ReLU(linear(X)))
//! A = gated attention over h, with one branch (SB) or one for each class (MB)
//! logits = classifier(A h)
//! instance loss: the label's classifier must tell the k most attended patches from the k least attended;
//!                with `subtyping`, every other class's must reject its k most attended
//! loss = 0.7 ℓ(logits) + 0.3 instance loss
//! ```
//!
//! Under a mixed label each class takes both roles, in proportion. A bag of fewer than k patches gives all it has.

use milbench_core::spec::{Count, Fraction, ModelTraits, Rate};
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

pub(super) const MODELS: &[Entry] = &[Entry::of::<Config<SINGLE>>(), Entry::of::<Config<MULTI>>()];

const SINGLE: bool = false;
const MULTI: bool = true;

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default = "Config::<BRANCHES>::default", deny_unknown_fields)]
struct Config<const BRANCHES: bool> {
    /// The width of h. That layer replaces the common stem.
    embed: Width,
    /// The width of the attention.
    hidden: Width,
    dropout: Fraction,
    /// How many patches at each end of the attention get a pseudo-label.
    k: Count<1, 1024>,
    /// For classes that exclude each other, rather than a lesion against its absence.
    subtyping: bool,
    instance_loss: InstanceLoss,
    /// The slide loss's share; the instance loss has the rest.
    bag_weight: Rate,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum InstanceLoss {
    /// A smooth hinge.
    Svm,
    Ce,
}

impl InstanceLoss {
    /// For each `lead` of the wrong logit over the right one.
    fn of(self, lead: &Tensor) -> Tensor {
        match self {
            Self::Ce => lead.softplus(),
            Self::Svm => (lead + 1.0).relu().where_self(&lead.abs().ge(1000f64.ln()), &(lead + 1.0).softplus()),
        }
    }
}

impl<const BRANCHES: bool> Default for Config<BRANCHES> {
    fn default() -> Self {
        Self {
            embed: Width::new(512),
            hidden: Width::new(256),
            dropout: Fraction(0.25),
            k: Count::new(8),
            subtyping: false,
            instance_loss: InstanceLoss::Svm,
            bag_weight: Rate(0.7),
        }
    }
}

impl<const BRANCHES: bool> ModelConfig for Config<BRANCHES> {
    const NAME: &'static str = if BRANCHES == MULTI { "clam-mb" } else { "clam-sb" };
    const ABOUT: &'static str = if BRANCHES == MULTI {
        "Attention for each class, with an instance loss. Lu et al., Nature Biomedical Engineering 2021"
    } else {
        "Attention with an instance loss. Lu et al., Nature Biomedical Engineering 2021"
    };
    const TRAITS: ModelTraits = ModelTraits { mixable: false, order_invariant: true };

    fn has_own_stem(&self) -> bool {
        true
    }

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel> {
        let (width, hidden, gate) = (self.embed.dim(), self.hidden.dim(), scope.sub("attention_net.3"));
        let each_class = |name: &str, logits: i64| {
            Vec::from_iter((0..outputs).map(|class| Linear::new(&scope.sub(name).sub(class), width, logits)))
        };
        Box::new(Clam {
            config: *self,
            embed: Linear::new(&scope.sub("attention_net.0"), dim, width),
            attention: GatedAttention {
                v: Linear::new(&gate.sub("attention_a.0"), width, hidden),
                u: Linear::new(&gate.sub("attention_b.0"), width, hidden),
                w: Linear::new(&gate.sub("attention_c"), hidden, if BRANCHES == MULTI { outputs } else { 1 }),
            },
            classifiers: match BRANCHES {
                MULTI => each_class("classifiers", 1),
                SINGLE => vec![Linear::new(&scope.sub("classifiers"), width, outputs)],
            },
            instance_classifiers: each_class("instance_classifiers", 2),
        })
    }
}

struct Clam<const BRANCHES: bool> {
    config: Config<BRANCHES>,
    embed: Linear,
    attention: GatedAttention,
    /// One for each branch.
    classifiers: Vec<Linear>,
    instance_classifiers: Vec<Linear>,
}

impl<const BRANCHES: bool> Clam<BRANCHES> {
    fn instance_loss(&self, h: &Tensor, attention: &Tensor, target: &Target) -> Tensor {
        let Config { k, subtyping, instance_loss, .. } = self.config;
        let (bags, classes) = (target.bags(), self.instance_classifiers.len());
        let k = k.dim().min(ops::width(attention));
        let ends = Tensor::cat(&[true, false].map(|most| attention.topk(k, 1, most, true).1), 1);
        let by_branch = Bag::stack(h, bags).select(&ends).view([bags, -1, 2 * k, ops::width(h)]).unbind(1);
        // A classifier that has no say gets no gradient, and so does not decay.
        let terms = (0..classes).filter(|class| subtyping || target.classes.contains(class)).map(|class| {
            let logits = self.instance_classifiers[class].forward(&by_branch[class % by_branch.len()].flatten(0, 1));
            let margins = (logits.select(1, 1) - logits.select(1, 0)).view([bags, 2, k]).unbind(1);
            let (most, least, share) = (&margins[0], &margins[1], target.share(class));
            let inside = (instance_loss.of(&Tensor::cat(&[&-most, least], 1)) * &share).mean(None);
            if subtyping { inside + (instance_loss.of(most) * (-share + 1.0)).mean(None) } else { inside }
        });
        terms.sum::<Tensor>() / if subtyping { classes as f64 } else { 1.0 }
    }
}

impl<const BRANCHES: bool> MilModel for Clam<BRANCHES> {
    /// The summary is `A h`, and for the instance loss h and A.
    fn encode(&self, bag: &Bag, pass: &mut Pass) -> Summary {
        let h = bag.rectified(&self.embed, self.config.dropout.0, pass);
        let attention = self.attention.scores(&h, self.config.dropout.0, pass).softmax(1, None);
        Summary(vec![ops::weighted_means(&attention, h.rows()), h.features(), attention.detach()])
    }

    fn classify(&self, summary: &Summary, _: &mut Pass) -> Tensor {
        Linear::by_branch(&self.classifiers, &summary.0[0]).view(-1)
    }

    fn loss(&self, summary: &Summary, logits: &Tensor, target: &Target) -> Tensor {
        let Rate(share) = self.config.bag_weight;
        target.loss(logits) * share + self.instance_loss(&summary.0[1], &summary.0[2], target) * (1.0 - share)
    }

    /// With several branches, the predicted class's.
    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let summary = self.encode(bag, pass);
        let logits = self.classify(&summary, pass);
        let scores = summary.0[2].index_select(0, &logits.argmax(0, true).remainder(self.classifiers.len() as i64));
        (logits, scores.view(-1))
    }

    fn takes_stacks(&self) -> bool {
        true
    }

    fn macs(&self, patches: i64) -> i64 {
        let classifiers: i64 = self.classifiers.iter().map(|layer| layer.macs(1)).sum();
        self.embed.macs(patches) + self.attention.macs(patches) + classifiers
    }
}
