//! Tensor operations that the models share. Products go through here, so that they are counted and follow the
//! run's precision.
//!
//! Each is defined in libtorch's terms, which is what a GPU runs. Where `kernels` has a faster form it takes over.

mod attention;
mod counting;
mod images;
mod pool;
mod precision;
mod products;
mod random;
mod rows;
mod stacks;
#[cfg(test)]
mod tests;

pub use attention::{attention, attention_weights, blended_attention, merge_heads, split_heads};
pub(crate) use counting::charged;
pub use counting::{NORM_MACS, count_macs};
pub use images::{Filter, Finish, channels_first, max_pool};
pub use pool::{Gate, LEAST_SHARE, Pooled, Pooling, gated_pool, probe_pool};
pub use precision::{in_precision, precision, rounds};
pub use products::{Affine, add_matmul, depthwise_conv, linear, linears, matmul};
pub(crate) use random::seeded;
pub use random::{blend_rows, dropout, relu, tanh_gate};
pub use rows::{NORM_EPSILON, group_means, layer_norm, silu_gate, top_rows};
pub use stacks::{attention_by_bag, by_bag, weighted_means};
use tch::{Device, Tensor, kind::Element};

pub fn rows(x: &Tensor) -> i64 {
    x.size()[0]
}

pub fn width(x: &Tensor) -> i64 {
    x.size().last().copied().unwrap_or(1)
}

/// Numbers as a tensor on `device`.
pub fn upload<T: Element>(values: &[T], device: Device) -> Tensor {
    send(&staged(Tensor::from_slice(values), device), device)
}

/// A host tensor in memory that `device` can copy from while the host goes on.
pub fn staged(tensor: Tensor, device: Device) -> Tensor {
    // `pin_memory` prints a warning about its argument on every call.
    if device == Device::Cpu { tensor } else { tensor.internal_pin_memory(device) }
}

/// Moves a [`staged`] tensor.
pub fn send(tensor: &Tensor, device: Device) -> Tensor {
    tensor.to_device_(device, tensor.kind(), true, false)
}
