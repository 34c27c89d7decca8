//! LayerNorm.

use tch::Tensor;

use super::{
    lanes::{Lanes, all},
    matrix::{Matrix, Row, Scratch, blank, by_rows},
};
use crate::{ops::NORM_EPSILON, shim::differentiable};

/// What brings a row to mean 0 and variance 1.
#[derive(Clone, Copy)]
pub struct Moments {
    mean: f32,
    pub factor: f32,
}

impl Moments {
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn of(row: Row) -> Self {
        let share = (row.len as f32).recip();
        let mean = row.total(|at| row.get(at)) * share;
        let variance = row.total(|at| (row.get(at) - all(mean)) * (row.get(at) - all(mean))) * share;
        Self { mean, factor: (variance + NORM_EPSILON as f32).sqrt().recip() }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn standardise(self, values: Lanes) -> Lanes {
        (values - all(self.mean)) * all(self.factor)
    }
}

/// Turns the gradient of a standardised row into that of the row itself.
#[inline]
#[target_feature(enable = "avx512f")]
pub fn unstandardise(gradient: Row, standardised: Row, factor: f32) {
    let share = (gradient.len as f32).recip();
    let (mean, along) = (gradient.total(|at| gradient.get(at)) * share, gradient.dot(standardised) * share);
    gradient.write(|at| standardised.get(at).mul_add(all(-along), gradient.get(at) - all(mean)) * all(factor));
}

#[target_feature(enable = "avx512f")]
pub fn layer_norm(x: &Tensor, residual: Option<&Tensor>, gain: &Tensor, bias: &Tensor) -> Tensor {
    let inputs = [Some(x), residual, Some(gain), Some(bias)];
    let ([x, gain, bias], residual) = ([x, gain, bias].map(by_rows), residual.map(by_rows));
    let ([rows, gains, biases], others) = ([&x, &gain, &bias].map(Matrix::of), residual.as_ref().map(Matrix::of));
    assert!(others.is_none_or(|others| (others.rows, others.columns) == (rows.rows, rows.columns)));
    assert_eq!([gains.columns, biases.columns], [rows.columns; 2]);
    let shape = [rows.rows, rows.columns][2 - x.dim()..].to_vec();
    let (output, sum) = (blank(&shape), if residual.is_some() { blank(&shape) } else { x.shallow_clone() });
    let (sums, gains, biases) = (Matrix::of(&sum), gains.row(0), biases.row(0));
    let (out, mut moments) = (Matrix::of(&output), Vec::with_capacity(rows.rows));
    for row in 0..rows.rows {
        let (sum, out) = (sums.streamed_row(row), out.streamed_row(row));
        if let Some(others) = others {
            let [own, other] = [rows.streamed_row(row), others.streamed_row(row)];
            sum.write(|at| own.get(at) + other.get(at));
        }
        moments.push(Moments::of(sum));
        let moments = moments[row];
        out.write(|at| moments.standardise(sum.get(at)).mul_add(gains.get(at), biases.get(at)));
    }

    let has_residual = residual.is_some();
    differentiable(output, &inputs, move |incoming| {
        let (incoming, sums, gains) = (by_rows(&incoming), Matrix::of(&sum), Matrix::of(&gain).row(0));
        let (of_x, of_gain, of_bias) = (blank(&shape), blank(&[sums.columns]), blank(&[sums.columns]));
        let [gain_sums, bias_sums] = [&of_gain, &of_bias].map(|total| Matrix::of(total).fill(0.0).row(0));
        let scratch = Scratch::new(1, sums.columns);
        let standardised = scratch.all().row(0);
        let [incoming, out] = [&incoming, &of_x].map(Matrix::of);
        for (row, moments) in moments.into_iter().enumerate() {
            let (row, incoming, out) = (sums.streamed_row(row), incoming.streamed_row(row), out.streamed_row(row));
            out.write(|at| {
                standardised.set(at, moments.standardise(row.get(at)));
                gain_sums.set(at, incoming.get(at).mul_add(standardised.get(at), gain_sums.get(at)));
                bias_sums.set(at, incoming.get(at) + bias_sums.get(at));
                incoming.get(at) * gains.get(at)
            });
            unstandardise(out, standardised, moments.factor);
        }
        let of_residual = has_residual.then(|| of_x.shallow_clone());
        [Some(of_x), of_residual, Some(of_gain), Some(of_bias)]
    })
}
