//! Attention pooling: weighted means of a bag's patches, whose weights are a softmax of the patches' scores.

use tch::Tensor;

use super::{
    NORM_EPSILON, NORM_MACS, by_bag, counting::charged, linear, linears, matmul, precision, rows, weighted_means, width,
};
use crate::kernels::kernel;

/// Added to each rival's share of a patch, so that no mean is without weight.
pub const LEAST_SHARE: f64 = 1e-8;

pub struct Pooled {
    /// `[means, dim]`. The backward pass reads them, so they must not be changed in place.
    pub rows: Tensor,
    /// `[means, patches]`, each row summing to 1. They carry no gradient.
    pub weights: Tensor,
}

#[derive(Debug, Clone, Copy)]
pub struct Pooling {
    /// Above 1 the bag is a stack of so many, and each has its own means.
    pub bags: i64,
    pub means: i64,
    /// The last of them take their softmax over groups of `rivals` means, and are then rescaled to sum to 1.
    pub rival_means: i64,
    pub rivals: i64,
    /// Each patch is brought to mean 0 and variance 1 before it is scored and pooled.
    pub standardise: bool,
}

impl Pooling {
    /// Of the patches as they are, with every softmax over them.
    pub fn plain(means: i64) -> Self {
        Self { bags: 1, means, rival_means: 0, rivals: 1, standardise: false }
    }

    fn macs(self, bag: &Tensor) -> i64 {
        bag.numel() as i64 * (self.means + if self.standardise { NORM_MACS } else { 0 })
    }

    fn in_libtorch(self, bag: &Tensor, scores: impl FnOnce(&Tensor) -> Tensor) -> Pooled {
        let standardised =
            self.standardise.then(|| bag.layer_norm([width(bag)], None::<Tensor>, None, NORM_EPSILON, false));
        let bag = standardised.as_ref().unwrap_or(bag);
        let scores = scores(bag);
        let shared_out = |scores: &Tensor| {
            let shares = scores.view([-1, self.rivals, width(scores)]).softmax(1, None).flatten(0, 1) + LEAST_SHARE;
            &shares * shares.sum_dim_intlist(1, true, None).reciprocal()
        };
        let weights = match [self.means - self.rival_means, self.rival_means] {
            [_, 0] => scores.softmax(1, None),
            [0, _] => shared_out(&scores),
            sizes => {
                let parts = scores.unflatten(0, [self.bags, -1]).split_with_sizes(sizes, 1);
                Tensor::cat(&[parts[0].softmax(2, None), shared_out(&parts[1].flatten(0, 1)).view_as(&parts[1])], 1)
                    .flatten(0, 1)
            }
        };
        Pooled { rows: weighted_means(&weights, bag), weights: weights.detach() }
    }
}

/// A patch x scores `probe·x + offset` for each mean. In a stack, each bag may have probes of its own.
pub fn probe_pool(bag: &Tensor, probes: &Tensor, offsets: Option<&Tensor>, pooling: Pooling) -> Pooled {
    let scores = |bag: &Tensor| {
        if rows(probes) > pooling.means {
            assert!(offsets.is_none());
            let [probes, bags] = [probes, bag].map(|stack| stack.unflatten(0, [pooling.bags, -1]));
            return matmul(&probes, &bags.transpose(1, 2)).flatten(0, 1);
        }
        let scores =
            offsets.into_iter().fold(linear(probes, bag, None), |scores, offsets| scores + offsets.unsqueeze(1));
        by_bag(&scores, pooling.bags)
    };
    charged(
        || pooling.macs(bag) + pooling.means * bag.numel() as i64,
        || {
            (pooling.bags == 1)
                .then(|| kernel!(bag, probe_pool(bag, probes, offsets, pooling, precision())))
                .flatten()
                .unwrap_or_else(|| pooling.in_libtorch(bag, scores))
        },
    )
}

/// The weights and biases of V and U, and the one row of w.
#[derive(Clone, Copy)]
pub struct Gate<'a> {
    pub v: (&'a Tensor, &'a Tensor),
    pub u: Option<(&'a Tensor, &'a Tensor)>,
    pub w: &'a Tensor,
}

/// A patch x scores `w·(tanh(V x) ⊙ sigmoid(U x))`, or without U `w·tanh(V x)`. Each of the `bags` has one mean, or one for each row of `mask`, which is
/// added to the scores.
pub fn gated_pool(bag: &Tensor, gate: Gate, mask: Option<&Tensor>, bags: i64) -> Pooled {
    let pooling = Pooling { bags, ..Pooling::plain(mask.map_or(1, |mask| rows(mask) / bags)) };
    let scores = |bag: &Tensor| {
        let hidden = match gate.u {
            Some(u) => {
                let [mut v, mut u] = linears(bag, [gate.v, u].map(|(weight, bias)| (weight, Some(bias))));
                v.tanh_() * u.sigmoid_()
            }
            None => linear(bag, gate.v.0, Some(gate.v.1)).tanh_(),
        };
        let scores = linear(gate.w, &hidden, None).view([bags, 1, -1]);
        mask.into_iter().fold(scores, |scores, mask| mask.unflatten(0, [bags, -1]) + scores).flatten(0, 1)
    };
    charged(
        || {
            pooling.macs(bag)
                + rows(bag) * (gate.v.0.numel() + gate.u.map_or(0, |u| u.0.numel()) + gate.w.numel()) as i64
        },
        || {
            (bags == 1)
                .then(|| kernel!(bag, gated_pool(bag, gate, mask, pooling, precision())))
                .flatten()
                .unwrap_or_else(|| pooling.in_libtorch(bag, scores))
        },
    )
}
