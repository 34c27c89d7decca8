//! Matrix products and convolution.

use tch::Tensor;

use super::{counting::charged, precision, precision::in_libtorch, rows, width};
use crate::kernels::kernel;

/// A weight, `[outputs, inputs]`, and its bias.
pub type Affine<'a> = (&'a Tensor, Option<&'a Tensor>);

/// `x·weightᵀ + bias`, for a vector or a matrix `x`.
pub fn linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Tensor {
    let [output] = linears(x, [(weight, bias)]);
    output
}

/// Several layers on one input, whose gradient is then summed as it is computed.
pub fn linears<const N: usize>(x: &Tensor, layers: [Affine; N]) -> [Tensor; N] {
    let count = || x.numel() as i64 / width(x);
    let in_libtorch = |(weight, bias): Affine| {
        let sides = || [count(), width(x), rows(weight)];
        match bias {
            Some(bias) => in_libtorch(sides, [x, weight, bias], |[x, weight, bias]| x.linear(weight, Some(bias))),
            None => in_libtorch(sides, [x, weight], |[x, weight]| x.linear(weight, None::<Tensor>)),
        }
    };
    charged(
        || layers.iter().map(|(weight, _)| count() * weight.numel() as i64).sum(),
        || match kernel!(x, linears(x, &layers, precision())) {
            Some(outputs) => outputs.try_into().expect("one for each layer"),
            None => layers.map(in_libtorch),
        },
    )
}

/// For two matrices, or two batches of them.
pub fn matmul(a: &Tensor, b: &Tensor) -> Tensor {
    product(None, 1.0, a, b, || {
        // `matmul` wraps a batched product in views, each of them a node in the backward pass.
        in_libtorch(|| sides(a, b), [a, b], |[a, b]| if a.dim() == 3 { a.bmm(b) } else { a.mm(b) })
    })
}

/// `c + scale·a·b` for three batches of matrices.
pub fn add_matmul(c: &Tensor, scale: f64, a: &Tensor, b: &Tensor) -> Tensor {
    product(Some(c), scale, a, b, || in_libtorch(|| sides(a, b), [c, a, b], |[c, a, b]| c.baddbmm(a, b, 1.0, scale)))
}

fn sides(a: &Tensor, b: &Tensor) -> [i64; 3] {
    [a.size()[a.dim() - 2], width(a), width(b)]
}

fn product(c: Option<&Tensor>, scale: f64, a: &Tensor, b: &Tensor, in_libtorch: impl FnOnce() -> Tensor) -> Tensor {
    assert!(a.dim() == b.dim() && a.dim() >= 2, "a product takes two matrices or two batches");
    charged(
        || a.numel() as i64 * width(b),
        || kernel!(a, matmul(c, scale, a, b, precision())).unwrap_or_else(in_libtorch),
    )
}

/// Filters each channel of a `[height, width, channels]` image with its own `[channels, 1, h, w]` kernel of odd
/// sides, and adds a bias or another image. Zero padding keeps the size.
pub fn depthwise_conv(image: &Tensor, kernel: &Tensor, addend: &Tensor) -> Tensor {
    let (channels, _, high, wide) = kernel.size4().expect("a kernel has four axes");
    let in_libtorch = || {
        let channels_first = image.unsqueeze(0).permute([0, 3, 1, 2]);
        let output = channels_first.conv2d(kernel, None::<Tensor>, 1, [high / 2, wide / 2], 1, channels);
        addend + output.permute([0, 2, 3, 1]).squeeze_dim(0)
    };
    let pixels = |image: &Tensor| if image.dim() == 1 { image.shallow_clone() } else { image.flatten(0, 1) };
    let (taps, widths) = (|| kernel.flatten(1, 3).tr(), [image.size()[1] as usize, wide as usize]);
    charged(
        || image.numel() as i64 * high * wide,
        || {
            kernel!(image, depthwise_conv(&pixels(image), &taps(), widths, &pixels(addend)))
                .map_or_else(in_libtorch, |output| output.view_as(image))
        },
    )
}
