use tch::Tensor;

use crate::{
    ops,
    params::{Init, Scope},
};

pub struct LayerNorm {
    pub gain: Tensor,
    pub bias: Tensor,
}

impl LayerNorm {
    pub fn new(scope: &Scope, width: i64) -> Self {
        Self {
            gain: scope.param("weight", &[width], Init::Constant(1.0)),
            bias: scope.param("bias", &[width], Init::Constant(0.0)),
        }
    }

    pub fn forward(&self, x: &Tensor) -> Tensor {
        ops::layer_norm(x, None, &self.gain, &self.bias)
    }

    /// `forward(a + b)`.
    pub fn of_sum(&self, a: &Tensor, b: &Tensor) -> Tensor {
        ops::layer_norm(a, Some(b), &self.gain, &self.bias)
    }

    pub fn macs(&self, rows: i64) -> i64 {
        ops::NORM_MACS * rows * self.gain.numel() as i64
    }
}
