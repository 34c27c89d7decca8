//! The approximate pseudo-inverse of Nyström attention: Z after six steps of
//! `Z ← ¼ Z (13 − Y (15 − Y (7 − Y)))` with `Y = A Z`, from `Z₀ = Aᵀ/c`.
//!
//! Z is never formed. In terms of the residual `R = 1 − A Z`, a step multiplies Z by `1 + R + R² + R³/4` and turns R
//! into `R² (3R + R²)/4`. The six factors are symmetric and commute, so they can be applied one by one to a thin
//! matrix. That takes 11 square products where the iteration takes 24.
//!
//! It is always float32: R is raised to the power 4⁶, and rounding must not lift an eigenvalue above 1.

use milbench_core::spec::Precision;
use tch::Tensor;

use crate::ops;

pub struct PseudoInverse {
    start: Tensor,
    residuals: Vec<Tensor>,
    twins: Option<Twins>,
}

/// The first p rows of A are equal, and so are its first p columns. One of each, times √p, can stand for them all:
/// that is a change to an orthonormal basis, with which the iteration commutes.
struct Twins {
    count: i64,
    /// A column of √p and then ones.
    weights: Tensor,
}

impl Twins {
    fn merge(&self, rows: &Tensor) -> Tensor {
        rows.slice(1, self.count - 1, None, 1) * &self.weights
    }

    fn part(&self, rows: &Tensor) -> Tensor {
        let rows = rows / &self.weights;
        Tensor::cat(&[rows.narrow(1, 0, 1).expand([-1, self.count - 1, -1], false), rows], 1)
    }
}

fn in_float32<T>(work: impl FnOnce() -> T) -> T {
    ops::in_precision(Precision::Fp32, work)
}

impl PseudoInverse {
    pub const ITERATIONS: i64 = 6;

    /// Of `[heads, m, m]` attention weights among landmarks of which the first `equal` are the same.
    pub fn new(a: &Tensor, equal: i64) -> Self {
        // c is the largest row sum, which is 1, times the largest column sum of any head.
        let inverse_c = a.sum_dim_intlist(1, false, None).max().reciprocal();
        let twins = (equal > ops::width(a) / 8).then(|| {
            let weights = Tensor::ones([ops::width(a) - equal + 1, 1], (a.kind(), a.device()));
            let _ = weights.get(0).fill_((equal as f64).sqrt());
            Twins { count: equal, weights }
        });
        let a = twins
            .iter()
            .fold(a.shallow_clone(), |a, twins| twins.merge(&twins.merge(&a).transpose(1, 2)).transpose(1, 2));
        let (start, identity) = ((&a * inverse_c).transpose(1, 2), Tensor::eye(ops::width(&a), (a.kind(), a.device())));
        let mut residuals = vec![in_float32(|| ops::add_matmul(&identity.expand_as(&a), -1.0, &a, &start))];
        for step in 1..Self::ITERATIONS as usize {
            let residual = &residuals[step - 1];
            let square = in_float32(|| ops::matmul(residual, residual));
            residuals.push(in_float32(|| ops::matmul(&square, &residual.lerp(&square, 0.25))));
        }
        Self { start, residuals, twins }
    }

    fn factors_times(&self, b: &Tensor) -> Tensor {
        self.residuals.iter().fold(b.shallow_clone(), |b, residual| {
            // B + R (B + R (B + R B/4))
            [0.25, 1.0, 1.0]
                .into_iter()
                .fold(b.shallow_clone(), |inner, weight| ops::add_matmul(&b, weight, residual, &inner))
        })
    }

    fn merged(&self, b: &Tensor, product: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
        in_float32(|| match &self.twins {
            Some(twins) => twins.part(&product(&twins.merge(b))),
            None => product(b),
        })
    }

    /// `Z B`, where equal landmarks have equal rows of B.
    pub fn times(&self, b: &Tensor) -> Tensor {
        self.merged(b, |b| ops::matmul(&self.start, &self.factors_times(b)))
    }

    /// `B Z`, where equal landmarks have equal columns of B.
    pub fn after(&self, b: &Tensor) -> Tensor {
        self.merged(&b.transpose(1, 2), |b| self.factors_times(&ops::matmul(&self.start.transpose(1, 2), b)))
            .transpose(1, 2)
    }
}

#[cfg(test)]
mod tests {
    use milbench_core::random::Key;
    use tch::{Device, Kind};

    use super::*;
    use crate::params::Init;

    fn relative_error(got: &Tensor, want: &Tensor) -> f64 {
        ((got - want).abs().max() / want.abs().max()).double_value(&[])
    }

    /// The golden vectors have 16 landmarks. This has the 256 of real features.
    #[test]
    fn equals_the_iteration_in_float64_even_in_a_bf16_run() {
        // From nearly uniform attention, which is nearly singular, to sharp.
        for (sharpness, equal) in [(0.01, 0), (1.0, 0), (10.0, 0), (1.0, 40), (3.0, 254)] {
            let scores = Init::Normal(1.0).draw(&[2, 256 - equal, 256 - equal], Key::new(0)) * sharpness;
            let a = scores.constant_pad_nd([equal, 0, equal, 0]).softmax(-1, None);
            let exact = a.to_kind(Kind::Double);
            let identity = Tensor::eye(256, (Kind::Double, Device::Cpu));
            let largest_sum = |axis: i64| exact.sum_dim_intlist(axis, false, None).max();
            let mut z = exact.transpose(1, 2) / (largest_sum(1) * largest_sum(2));
            for _ in 0..PseudoInverse::ITERATIONS {
                let y = exact.bmm(&z);
                z = z.bmm(&(&identity * 13 - y.bmm(&(&identity * 15 - y.bmm(&(&identity * 7 - &y)))))) / 4;
            }
            let b = Init::Normal(1.0).draw(&[2, 256 - equal, 64], Key::new(0)).constant_pad_nd([0, 0, equal, 0]) + 0.5;
            let (turned, z) = (b.transpose(1, 2), z.to_kind(Kind::Float));
            let (times, after) = ops::in_precision(Precision::Bf16, || {
                let inverse = PseudoInverse::new(&a, equal);
                (inverse.times(&b), inverse.after(&turned))
            });
            assert!(relative_error(&times, &z.bmm(&b)) < 1e-3, "{sharpness}, {equal}");
            assert!(relative_error(&after, &turned.bmm(&z)) < 1e-3, "{sharpness}, {equal}");
        }
    }
}
