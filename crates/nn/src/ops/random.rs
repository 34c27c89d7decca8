//! Operations that draw a number for each value. The draws follow from `rng` alone.

use std::sync::{Mutex, MutexGuard, PoisonError};

use milbench_core::random::Rng;
use rand::RngExt;
use tch::Tensor;

use super::{rows::plus, upload, width};
use crate::kernels::kernel;

/// libtorch has one generator for the whole process, so whoever draws from it holds this meanwhile.
pub fn seeded(seed: u32) -> MutexGuard<'static, ()> {
    static GENERATOR: Mutex<()> = Mutex::new(());
    let alone = GENERATOR.lock().unwrap_or_else(PoisonError::into_inner);
    tch::manual_seed(seed.into());
    alone
}

fn dropped(x: &Tensor, rate: f64, keys: [u32; 2]) -> Tensor {
    let _generator = (rate > 0.0).then(|| seeded(keys[0]));
    x.dropout(rate, true)
}

/// `dropout(x) + residual`.
pub fn dropout(x: &Tensor, rate: f64, residual: Option<&Tensor>, rng: &mut Rng) -> Tensor {
    if rate == 0.0 {
        return plus(x, residual);
    }
    let keys = rng.random();
    kernel!(x, dropout(x, rate, residual, keys)).unwrap_or_else(|| plus(&dropped(x, rate, keys), residual))
}

/// `dropout(ReLU(x))`. It may write over x.
pub fn relu(mut x: Tensor, rate: f64, rng: &mut Rng) -> Tensor {
    if rate == 0.0 {
        return x.relu_();
    }
    let keys = rng.random();
    kernel!(&x, relu(&x, rate, keys)).unwrap_or_else(|| dropped(&x.relu_(), rate, keys))
}

/// `dropout(tanh(x) ⊙ sigmoid(gate))`.
pub fn tanh_gate(x: &Tensor, gate: &Tensor, rate: f64, rng: &mut Rng) -> Tensor {
    let keys = rng.random();
    kernel!(x, tanh_gate(x, gate, rate, keys)).unwrap_or_else(|| dropped(&(x.tanh() * gate.sigmoid()), rate, keys))
}

/// For each pair of rows a uniform point between them, or with `by_value` between each two of their values.
/// There is no gradient.
pub fn blend_rows(x: &Tensor, pairs: &[[i64; 2]], by_value: bool, rng: &mut Rng) -> Tensor {
    let keys: [u32; 2] = rng.random();
    kernel!(x, blend_rows(x, pairs, by_value, keys)).unwrap_or_else(|| {
        let ends = upload(pairs.as_flattened(), x.device()).view([-1, 2]);
        let [mut from, to] = [0, 1].map(|end| x.index_select(0, &ends.select(1, end)));
        let _generator = seeded(keys[0]);
        from.lerp_tensor_(
            &to,
            &Tensor::rand([pairs.len() as i64, if by_value { width(x) } else { 1 }], (x.kind(), x.device())),
        )
    })
}
