use tch::Tensor;

use crate::{
    ops,
    params::{Init, Scope},
};

pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Tensor,
    pub bias: Option<Tensor>,
}

/// The clone shares the weights.
impl Clone for Linear {
    fn clone(&self) -> Self {
        Self { weight: self.weight.shallow_clone(), bias: self.bias.as_ref().map(Tensor::shallow_clone) }
    }
}

impl Linear {
    /// With a bias, starting as in PyTorch.
    pub fn new(scope: &Scope, inputs: i64, outputs: i64) -> Self {
        Self::with_init(scope, inputs, outputs, Init::fan_in(inputs), Some(Init::fan_in(inputs)))
    }

    pub fn without_bias(scope: &Scope, inputs: i64, outputs: i64) -> Self {
        Self::with_init(scope, inputs, outputs, Init::fan_in(inputs), None)
    }

    pub fn with_init(scope: &Scope, inputs: i64, outputs: i64, weight: Init, bias: Option<Init>) -> Self {
        let weight = scope.param("weight", &[outputs, inputs], weight);
        Self { weight, bias: bias.map(|init| scope.param("bias", &[outputs], init)) }
    }

    pub fn forward(&self, x: &Tensor) -> Tensor {
        ops::linear(x, &self.weight, self.bias.as_ref())
    }

    /// The outputs of several layers for one input.
    pub fn each<const N: usize>(layers: [&Self; N], x: &Tensor) -> [Tensor; N] {
        ops::linears(x, layers.map(|layer| (&layer.weight, layer.bias.as_ref())))
    }

    /// Each layer on its own row of `[bags·layers, inputs]`: `[bags, layers·outputs]`.
    pub fn by_branch(layers: &[Self], rows: &Tensor) -> Tensor {
        let branches = rows.unflatten(0, [-1, layers.len() as i64]).unbind(1);
        Tensor::cat(&Vec::from_iter(layers.iter().zip(&branches).map(|(layer, rows)| layer.forward(rows))), 1)
    }

    /// The weight and the bias of a layer that has one.
    pub fn biased(&self) -> (&Tensor, &Tensor) {
        (&self.weight, self.bias.as_ref().expect("it has a bias"))
    }

    /// `x ↦ self(first(x))`, multiplied out. That pays when x has more rows than columns.
    pub fn after(&self, first: &Self) -> Self {
        let bias = first.bias.as_ref().map(|bias| self.forward(bias)).or_else(|| self.clone().bias);
        Self { weight: ops::matmul(&self.weight, &first.weight), bias }
    }

    /// The `N` layers that are stacked in this one's outputs.
    pub fn split<const N: usize>(&self) -> [Self; N] {
        let weights = self.weight.chunk(N as i64, 0);
        let biases = self.bias.as_ref().map(|bias| bias.chunk(N as i64, 0));
        std::array::from_fn(|part| Self {
            weight: weights[part].shallow_clone(),
            bias: biases.as_ref().map(|biases| biases[part].shallow_clone()),
        })
    }

    pub fn inputs(&self) -> i64 {
        ops::width(&self.weight)
    }

    pub fn outputs(&self) -> i64 {
        ops::rows(&self.weight)
    }

    pub fn macs(&self, rows: i64) -> i64 {
        rows * self.weight.numel() as i64
    }
}
