//! Operations on the rows of a matrix.

use tch::Tensor;

use super::{NORM_MACS, counting::charged, width};
use crate::kernels::kernel;

pub const NORM_EPSILON: f64 = 1e-5;

pub fn plus(x: &Tensor, residual: Option<&Tensor>) -> Tensor {
    residual.map_or_else(|| x.shallow_clone(), |residual| x + residual)
}

pub fn after_blanks(x: &Tensor, blank_rows: i64) -> Tensor {
    if blank_rows == 0 { x.shallow_clone() } else { x.constant_pad_nd([0, 0, blank_rows, 0]) }
}

/// Each row of `x + residual` to mean 0 and variance 1, then to the given gain and bias.
pub fn layer_norm(x: &Tensor, residual: Option<&Tensor>, gain: &Tensor, bias: &Tensor) -> Tensor {
    let in_libtorch = || plus(x, residual).layer_norm([width(x)], Some(gain), Some(bias), NORM_EPSILON, false);
    charged(
        || NORM_MACS * x.numel() as i64,
        || kernel!(x, layer_norm(x, residual, gain, bias)).unwrap_or_else(in_libtorch),
    )
}

/// `x ⊙ SiLU(gate)`.
pub fn silu_gate(x: &Tensor, gate: &Tensor) -> Tensor {
    kernel!(x, silu_gate(x, gate)).unwrap_or_else(|| x * gate.silu())
}

/// The means of equal groups of consecutive rows, as if `blank_rows` rows of zeros came first.
pub fn group_means(x: &Tensor, groups: i64, blank_rows: i64) -> Tensor {
    kernel!(x, group_means(x, groups as usize, blank_rows as usize))
        .unwrap_or_else(|| after_blanks(x, blank_rows).reshape([groups, -1, width(x)]).mean_dim(1, false, None))
}

/// For each column, the first row that has its largest value.
pub fn top_rows(x: &Tensor) -> Tensor {
    kernel!(x, top_rows(x)).unwrap_or_else(|| x.argmax(0, false))
}
