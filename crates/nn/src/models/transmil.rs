//! TransMIL. Shao et al., "TransMIL: Transformer based Correlated Multiple Instance Learning for Whole Slide
//! Image Classification", NeurIPS 2021. The common stem stands in for the original's first layer.
//!
//! ```text
//! T = [class token; the patches, with the first ones repeated to fill a square]
//! T += Nys(LN(T));   the square += three depthwise convolutions of itself;   T += Nys(LN(T))
//! logits = fc(LN(T_0))
//!
//! Nys(U):  zero rows go in front of U until m groups divide it;  q̃, k̃ are the group means of q, k
//!          A1 = softmax(q k̃ᵀ/√e),  A2 = softmax(q̃ k̃ᵀ/√e),  A3 = softmax(q̃ kᵀ/√e),  Z ≈ A2⁺
//!          dropout(out(A1 Z A3 v + conv(v)))
//! ```
//!
//! Only the class token's row of the second layer is ever read, so only that row is computed. The zero rows
//! are never made either: they only dilute the first groups, and take their part of A3's softmax.

use milbench_core::spec::{Fault, Fraction, ModelTraits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::{Entry, check_heads};
use crate::{
    bag::Bag,
    layers::{LayerNorm, Linear, PseudoInverse},
    model::{MilModel, ModelConfig, Pass, Summary},
    ops,
    params::{Init, Scope},
};

pub(super) const MODELS: &[Entry] = &[Entry::of::<Config>()];

const HEADS: i64 = 8;
const CONV_TAPS: i64 = 33;
/// The sides of the position layer's kernels, by the authors' names.
const POSITION_KERNELS: [(&str, i64); 3] = [("proj", 7), ("proj1", 5), ("proj2", 3)];

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Config {
    dropout: Fraction,
}

impl Default for Config {
    fn default() -> Self {
        Self { dropout: Fraction(0.1) }
    }
}

impl ModelConfig for Config {
    const NAME: &'static str = "transmil";
    const ABOUT: &'static str = "A transformer with Nyström attention. Shao et al., NeurIPS 2021";
    const TRAITS: ModelTraits = ModelTraits { mixable: true, order_invariant: false };

    fn check(&self, dim: i64) -> Result<(), Fault> {
        let hint = format!("give the cohort a `width` that is a multiple of {HEADS} and below {dim}");
        check_heads(dim, HEADS).map_err(|fault| fault.hint(hint))
    }

    fn build(&self, scope: &Scope, dim: i64, outputs: i64) -> Box<dyn MilModel> {
        Box::new(TransMil {
            class_token: scope.param("cls_token", &[1, 1, dim], Init::Normal(1.0)),
            first: Nystrom::new(&scope.sub("layer1"), dim),
            position: Position::new(&scope.sub("pos_layer"), dim),
            second: Nystrom::new(&scope.sub("layer2"), dim),
            norm: LayerNorm::new(&scope.sub("norm"), dim),
            classifier: Linear::new(&scope.sub("_fc2"), dim, outputs),
            dropout: self.dropout.0,
        })
    }
}

struct TransMil {
    class_token: Tensor,
    first: Nystrom,
    position: Position,
    second: Nystrom,
    norm: LayerNorm,
    classifier: Linear,
    dropout: f64,
}

/// The side of the smallest square that holds the patches.
fn side(patches: i64) -> i64 {
    (patches - 1).isqrt() + 1
}

impl TransMil {
    /// The class token, and all the tokens, as they enter the second layer.
    fn tokens(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let patches = bag.patches();
        let side = side(patches);
        let features = bag.features();
        let repeated = features.narrow(0, 0, side * side - patches);
        let tokens = Tensor::cat(&[&self.class_token.squeeze_dim(0), &features, &repeated], 0);
        let tokens = pass.dropout(&self.first.all_rows(&tokens), self.dropout, Some(&tokens));
        let [class_token, square] = tokens.split_with_sizes([1, side * side], 0).try_into().expect("two parts");
        let square = self.position.forward(&square.view([side, side, -1]), pass).flatten(0, 1);
        let tokens = Tensor::cat(&[&class_token, &square], 0);
        (class_token, tokens)
    }

    /// The class token after the second layer, and its attention there.
    fn attend(&self, bag: &Bag, pass: &mut Pass) -> (Summary, Tensor) {
        let (class_token, tokens) = self.tokens(bag, pass);
        let (update, attention) = self.second.first_row(&class_token, &tokens);
        (Summary(vec![pass.dropout(&update, self.dropout, Some(&class_token))]), attention)
    }
}

impl MilModel for TransMil {
    fn encode(&self, bag: &Bag, pass: &mut Pass) -> Summary {
        self.attend(bag, pass).0
    }

    fn classify(&self, summary: &Summary, _: &mut Pass) -> Tensor {
        self.classifier.forward(&self.norm.forward(&summary.0[0])).view(-1)
    }

    /// The class token's attention in the second layer, averaged over heads, without its negative part.
    fn explain(&self, bag: &Bag, pass: &mut Pass) -> (Tensor, Tensor) {
        let (summary, attention) = self.attend(bag, pass);
        (
            self.classify(&summary, pass),
            super::as_shares(&attention.mean_dim(0, false, None).narrow(0, 1, bag.patches())),
        )
    }

    fn macs(&self, patches: i64) -> i64 {
        let square = side(patches).pow(2);
        let layers = self.first.macs(square + 1) + self.position.macs(square) + self.second.macs(square + 1);
        layers + self.norm.macs(square + 1) + self.classifier.macs(1)
    }
}

/// The pyramid position encoding: weights and biases of three depthwise convolutions.
struct Position([(Tensor, Tensor); 3]);

impl Position {
    fn new(scope: &Scope, dim: i64) -> Self {
        Self(POSITION_KERNELS.map(|(name, side)| {
            let (scope, init) = (scope.sub(name), Init::fan_in(side * side));
            (scope.param("weight", &[dim, 1, side, side], init), scope.param("bias", &[dim], init))
        }))
    }

    /// All three read the same image, so they and the image itself add up to one convolution.
    fn forward(&self, image: &Tensor, pass: &mut Pass) -> Tensor {
        let [(large, large_bias), (middle, middle_bias), (small, small_bias)] = &self.0;
        let [kernel, bias] = pass.shared(large, || {
            let grown = |kernel: &Tensor| kernel.constant_pad_nd([1; 4]);
            let identity = Tensor::ones([1, 1], (large.kind(), large.device()));
            [large + grown(&(middle + grown(&(small + grown(&identity))))), large_bias + middle_bias + small_bias]
        });
        ops::depthwise_conv(image, &kernel, &bias)
    }

    fn macs(&self, pixels: i64) -> i64 {
        self.0.iter().map(|(weight, _)| pixels * weight.numel() as i64).sum()
    }
}

/// LayerNorm and Nyström attention (Xiong et al., AAAI 2021).
struct Nystrom {
    norm: LayerNorm,
    qkv: Linear,
    /// One filter along the tokens for each head.
    conv: Tensor,
    out: Linear,
    landmarks: i64,
}

impl Nystrom {
    fn new(scope: &Scope, dim: i64) -> Self {
        Self {
            norm: LayerNorm::new(&scope.sub("norm"), dim),
            qkv: Linear::without_bias(&scope.sub("attn.to_qkv"), dim, 3 * dim),
            conv: scope.param("attn.res_conv.weight", &[HEADS, 1, CONV_TAPS, 1], Init::fan_in(CONV_TAPS)),
            out: Linear::new(&scope.sub("attn.to_out.0"), dim, dim),
            landmarks: dim / 2,
        }
    }

    /// The number of zero rows.
    fn padding(&self, tokens: i64) -> i64 {
        (-tokens).rem_euclid(self.landmarks)
    }

    /// q̃, k̃ and Z. The projections have no bias, so U is averaged first.
    fn landmarks(&self, u: &Tensor, [to_q, to_k, _]: &[Linear; 3]) -> (Tensor, Tensor, PseudoInverse) {
        let padding = self.padding(ops::rows(u));
        let [q_means, k_means] = Linear::each([to_q, to_k], &ops::group_means(u, self.landmarks, padding));
        let blank_groups = padding * self.landmarks / (padding + ops::rows(u));
        let inverse = PseudoInverse::new(&ops::attention_weights(&q_means, &k_means, HEADS), blank_groups);
        (q_means, k_means, inverse)
    }

    fn all_rows(&self, tokens: &Tensor) -> Tensor {
        let (u, layers) = (self.norm.forward(tokens), self.qkv.split());
        let (q_means, k_means, inverse) = self.landmarks(&u, &layers);
        let [q, k, v] = Linear::each(layers.each_ref(), &u);
        let values = ops::attention([&q_means, &k, &v], HEADS, self.padding(ops::rows(&u)));
        let values = ops::merge_heads(&inverse.times(&ops::split_heads(&values, HEADS)));
        let attended = ops::attention([&q, &k_means, &values], HEADS, 0);
        let filters = self.conv.transpose(2, 3).repeat_interleave_self_int(ops::width(&v) / HEADS, 0, None);
        self.out.forward(&ops::depthwise_conv(&v.unsqueeze(0), &filters, &attended.unsqueeze(0)).squeeze_dim(0))
    }

    /// Row 0 of [`Self::all_rows`], whose token is `first`, and its row of `A1 Z A3` in each head.
    /// Attention and convolution both weigh the rows of U, so U is pooled, then projected.
    fn first_row(&self, first: &Tensor, tokens: &Tensor) -> (Tensor, Tensor) {
        let (u, layers, count) = (self.norm.forward(tokens), self.qkv.split(), ops::rows(tokens));
        let ((q_means, k_means, inverse), [to_q, to_k, to_v]) = (self.landmarks(&u, &layers), &layers);
        let q = to_q.forward(&self.norm.forward(first));
        let blend = inverse.after(&ops::attention_weights(&q, &k_means, HEADS)).squeeze_dim(1);
        let attention = ops::blended_attention(&blend, &q_means, &to_k.forward(&u), self.padding(count));
        let reach = CONV_TAPS / 2;
        let taps = self.conv.view([HEADS, CONV_TAPS]).constant_pad_nd([-reach, count - 1 - reach]);
        let pooled = ops::matmul(&(&attention + taps), &u);
        let values = ops::matmul(&to_v.weight.view([HEADS, -1, ops::width(&u)]), &pooled.unsqueeze(2));
        (self.out.forward(&values.view([1, -1])), attention)
    }

    fn macs(&self, tokens: i64) -> i64 {
        let (n, m, dim) = (tokens + self.padding(tokens), self.landmarks, self.out.inputs());
        let scores = (2 * n + m) * m * dim;
        let inverse = PseudoInverse::ITERATIONS * 4 * HEADS * m.pow(3);
        let output = HEADS * n * m * m + 2 * n * m * dim + CONV_TAPS * n * dim;
        self.norm.macs(tokens) + self.qkv.macs(n) + scores + inverse + output + self.out.macs(n)
    }
}

/// The golden vectors have 16 landmarks, fewer than the convolution's taps. This covers a real width.
#[cfg(test)]
mod tests {
    use milbench_core::random::Key;
    use tch::Device;

    use super::*;
    use crate::params::Parameters;

    #[test]
    fn the_class_token_alone_equals_the_first_of_all_rows() {
        let (layer, _) = Parameters::collect(Key::new(0), Device::Cpu, |scope| Nystrom::new(scope, 128));
        for count in [2, 17, 50, 64, 65, 290] {
            let tokens = Init::Normal(1.0).draw(&[count, 128], Key::new(0));
            let (got, want) =
                (layer.first_row(&tokens.narrow(0, 0, 1), &tokens).0, layer.all_rows(&tokens).narrow(0, 0, 1));
            assert!(got.allclose(&want, 1e-4, 1e-5, false), "{count}");
        }
    }
}
