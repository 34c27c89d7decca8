//! LayerNorm.

use tch::Tensor;

use super::{
    lanes::all,
    matrix::{Matrix, Row, Scratch, blank, by_rows},
};
use crate::{ops::NORM_EPSILON, shim::differentiable};

/// Writes `from` at mean 0 and variance 1, and gives the factor that took.
#[inline]
#[target_feature(enable = "avx512f")]
pub fn standardise(from: Row, to: Row) -> f32 {
    let share = (from.len as f32).recip();
    let mean = all(from.total(|at| from.get(at)) * share);
    let variance = from.total(|at| (from.get(at) - mean) * (from.get(at) - mean)) * share;
    let factor = (variance + NORM_EPSILON as f32).sqrt().recip();
    to.write(|at| (from.get(at) - mean) * all(factor));
    factor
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
    for (row, out) in Matrix::of(&output).each_row().enumerate() {
        if let Some(others) = others {
            let [own, other] = [rows.row(row), others.row(row)];
            sums.row(row).write(|at| own.get(at) + other.get(at));
        }
        standardise(sums.row(row), out);
        out.write(|at| out.get(at).mul_add(gains.get(at), biases.get(at)));
    }

    let has_residual = residual.is_some();
    differentiable(output, &inputs, move |incoming| {
        let (incoming, sums, gains) = (by_rows(&incoming), Matrix::of(&sum), Matrix::of(&gain).row(0));
        let (of_x, of_gain, of_bias) = (blank(&shape), blank(&[sums.columns]), blank(&[sums.columns]));
        let [gain_sums, bias_sums] = [&of_gain, &of_bias].map(|total| Matrix::of(total).fill(0.0).row(0));
        let scratch = Scratch::new(1, sums.columns);
        let standardised = scratch.all().row(0);
        for ((row, incoming), out) in
            sums.each_row().zip(Matrix::of(&incoming).each_row()).zip(Matrix::of(&of_x).each_row())
        {
            let factor = standardise(row, standardised);
            out.write(|at| {
                gain_sums.set(at, incoming.get(at).mul_add(standardised.get(at), gain_sums.get(at)));
                bias_sums.set(at, incoming.get(at) + bias_sums.get(at));
                incoming.get(at) * gains.get(at)
            });
            unstandardise(out, standardised, factor);
        }
        let of_residual = has_residual.then(|| of_x.shallow_clone());
        [Some(of_x), of_residual, Some(of_gain), Some(of_bias)]
    })
}
