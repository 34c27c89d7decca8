//! LayerNorm.

use tch::Tensor;

use super::{
    lanes::{Lanes, all},
    matrix::{Matrix, Scratch, blank, by_rows},
    row::Row,
    simd,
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
    #[simd]
    pub fn of(row: Row) -> Self {
        let share = (row.len as f32).recip();
        let mean = row.total(|at| row.get(at)) * share;
        let variance = row.total(|at| (row.get(at) - all(mean)) * (row.get(at) - all(mean))) * share;
        Self { mean, factor: (variance + NORM_EPSILON as f32).sqrt().recip() }
    }

    #[inline]
    #[simd]
    pub fn standardise(self, values: Lanes) -> Lanes {
        (values - all(self.mean)) * all(self.factor)
    }
}

/// Turns the gradient of a standardised row into that of the row itself.
#[inline]
#[simd]
pub fn unstandardise(gradient: Row, standardised: Row, factor: f32) {
    let share = (gradient.len as f32).recip();
    let (mean, along) = (gradient.total(|at| gradient.get(at)) * share, gradient.dot(standardised) * share);
    gradient.write(|at| standardised.get(at).mul_add(all(-along), gradient.get(at) - all(mean)) * all(factor));
}

/// A row of `x + residual`. The sum is made again for the backward pass, which is cheaper than to keep it.
#[inline]
#[simd]
fn input_row<'a>(x: Matrix<'a>, residual: Option<Matrix>, row: usize, room: Row<'a>) -> Row<'a> {
    let own = x.streamed_row(row);
    let Some(other) = residual.map(|residual| residual.streamed_row(row)) else { return own };
    room.write(|at| own.get(at) + other.get(at));
    room
}

#[simd]
pub fn layer_norm(x: &Tensor, residual: Option<&Tensor>, gain: &Tensor, bias: &Tensor) -> Tensor {
    let inputs = [Some(x), residual, Some(gain), Some(bias)];
    let ([x, gain, bias], residual) = ([x, gain, bias].map(by_rows), residual.map(by_rows));
    let ([rows, gains, biases], others) = ([&x, &gain, &bias].map(Matrix::of), residual.as_ref().map(Matrix::of));
    assert!(others.is_none_or(|others| (others.rows, others.columns) == (rows.rows, rows.columns)));
    assert_eq!([gains.columns, biases.columns], [rows.columns; 2]);
    let shape = [rows.rows, rows.columns][2 - x.dim()..].to_vec();
    let (output, mut moments) = (blank(&shape), Vec::with_capacity(rows.rows));
    let (out, gains, biases) = (Matrix::of(&output), gains.row(0), biases.row(0));
    for row in 0..rows.rows {
        let out = out.streamed_row(row);
        let input = input_row(rows, others, row, out);
        let own = Moments::of(input);
        out.write(|at| own.standardise(input.get(at)).mul_add(gains.get(at), biases.get(at)));
        moments.push(own);
    }

    differentiable(output, &inputs, move |incoming| {
        let (incoming, rows, others) = (by_rows(&incoming), Matrix::of(&x), residual.as_ref().map(Matrix::of));
        let (of_x, of_gain, of_bias) = (blank(&shape), blank(&[rows.columns]), blank(&[rows.columns]));
        let [gain_sums, bias_sums] = [&of_gain, &of_bias].map(|total| Matrix::of(total).fill(0.0).row(0));
        let (scratch, [incoming, out, gains]) =
            (Scratch::new(1, rows.columns), [&incoming, &of_x, &gain].map(Matrix::of));
        let (standardised, gains) = (scratch.all().row(0), gains.row(0));
        for (row, moments) in moments.into_iter().enumerate() {
            let (input, incoming, out) =
                (input_row(rows, others, row, standardised), incoming.streamed_row(row), out.streamed_row(row));
            out.write(|at| {
                let (value, incoming) = (moments.standardise(input.get(at)), incoming.get(at));
                standardised.set(at, value);
                gain_sums.set(at, incoming.mul_add(value, gain_sums.get(at)));
                bias_sums.set(at, incoming + bias_sums.get(at));
                incoming * gains.get(at)
            });
            unstandardise(out, standardised, moments.factor);
        }
        let of_residual = residual.is_some().then(|| of_x.shallow_clone());
        [Some(of_x), of_residual, Some(of_gain), Some(of_bias)]
    })
}
