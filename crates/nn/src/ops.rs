//! Tensor operations that the models share. Products go through here so that the work done can be counted.

use std::{cell::Cell, sync::Mutex};

use rand::RngExt;
use tch::Tensor;

use milbench_core::random::Rng;

/// fvcore, with which the paper counts, charges a LayerNorm 5 multiply-accumulates an element.
pub const NORM_MACS: i64 = 5;

thread_local!(static EXECUTED: Cell<Option<i64>> = const { Cell::new(None) });

/// The multiply-accumulates that `work` executes in its forward pass.
pub fn count_macs(work: impl FnOnce()) -> i64 {
    EXECUTED.set(Some(0));
    work();
    EXECUTED.take().unwrap_or(0)
}

/// Charges `per_element` for each element of `output`.
fn charged(output: Tensor, per_element: impl FnOnce() -> i64) -> Tensor {
    if let Some(so_far) = EXECUTED.get() {
        EXECUTED.set(Some(so_far + output.numel() as i64 * per_element()));
    }
    output
}

pub fn rows(x: &Tensor) -> i64 {
    x.size()[0]
}

pub fn width(x: &Tensor) -> i64 {
    x.size().last().copied().unwrap_or(1)
}

pub fn matmul(a: &Tensor, b: &Tensor) -> Tensor {
    // `matmul` wraps a batched product in views, each of them a node in the backward pass.
    charged(if a.dim() == 3 && b.dim() == 3 { a.bmm(b) } else { a.matmul(b) }, || width(a))
}

/// `c + weight·a·b` for batches of matrices.
pub fn add_matmul(c: &Tensor, weight: f64, a: &Tensor, b: &Tensor) -> Tensor {
    charged(c.baddbmm(a, b, 1.0, weight), || width(a))
}

/// `x·weightᵀ + bias`.
pub fn linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Tensor {
    charged(x.linear(weight, bias), || width(x))
}

/// Each row to mean 0 and variance 1, then to the given gain and bias.
pub fn layer_norm(x: &Tensor, affine: Option<(&Tensor, &Tensor)>) -> Tensor {
    let (gain, bias) = affine.unzip();
    charged(x.layer_norm([width(x)], gain, bias, 1e-5, false), || NORM_MACS)
}

/// `[rows, heads·e]` as `[heads, rows, e]`.
pub fn split_heads(x: &Tensor, heads: i64) -> Tensor {
    x.view([rows(x), heads, -1]).transpose(0, 1)
}

/// `[heads, rows, e]` as `[rows, heads·e]`.
pub fn merge_heads(x: &Tensor) -> Tensor {
    x.transpose(0, 1).flatten(1, 2)
}

/// `softmax(q·kᵀ/√e)` for each head: `[heads, queries, keys]`.
pub fn attention_weights(q: &Tensor, k: &Tensor) -> Tensor {
    matmul(&(q / (width(q) as f64).sqrt()), &k.transpose(1, 2)).softmax(-1, None)
}

/// `attention_weights(q, k)·v`, without holding the weights in memory.
pub fn attention(q: &Tensor, k: &Tensor, v: &Tensor) -> Tensor {
    let [q4, k4, v4] = [q, k, v].map(|x| x.unsqueeze(0));
    let output = Tensor::scaled_dot_product_attention(&q4, &k4, &v4, None::<Tensor>, 0.0, false, None, false);
    charged(output.squeeze_dim(0), || 2 * k.size()[1])
}

/// Filters each channel of a `[height, width, channels]` image with its own `[channels, 1, h, w]` kernel.
/// Zero padding keeps the size.
pub fn depthwise_conv(image: &Tensor, kernel: &Tensor, bias: Option<&Tensor>) -> Tensor {
    let (channels, _, high, wide) = kernel.size4().expect("a kernel has four axes");
    let channels_last = image.unsqueeze(0).permute([0, 3, 1, 2]);
    let output = channels_last.conv2d(kernel, bias, 1, [high / 2, wide / 2], 1, channels);
    charged(output.permute([0, 2, 3, 1]).squeeze_dim(0), || high * wide)
}

/// Dropout whose mask follows from `rng` alone, although libtorch has only one generator for the whole process.
pub fn dropout(x: &Tensor, rate: f64, rng: &mut Rng) -> Tensor {
    static GENERATOR: Mutex<()> = Mutex::new(());
    let _alone = GENERATOR.lock();
    tch::manual_seed(rng.random::<u32>().into());
    x.dropout(rate, true)
}

/// Row numbers as a tensor beside `like`.
pub fn indices(numbers: &[i64], like: &Tensor) -> Tensor {
    Tensor::from_slice(numbers).to_device_(like.device(), tch::Kind::Int64, true, false)
}
