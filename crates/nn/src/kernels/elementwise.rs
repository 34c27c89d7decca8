//! Operations that take one pass over a matrix where libtorch takes several.

use tch::Tensor;

use super::{
    isa,
    lanes::{Lanes, all},
    matrix::{Matrix, Scratch, blank, by_rows},
    simd,
};
use crate::shim::differentiable;

/// Applies `function` to tensors of one shape, a register at a time. It is also told their place.
#[inline]
#[simd]
pub(super) fn map<const IN: usize, const OUT: usize>(
    inputs: [&Tensor; IN],
    function: impl Fn(usize, [Lanes; IN]) -> [Lanes; OUT],
) -> [Tensor; OUT] {
    let shape = Vec::from_iter(inputs[0].size().into_iter().map(|size| size as usize));
    assert!(inputs.iter().all(|input| input.size() == inputs[0].size()));
    let (inputs, outputs) = (inputs.map(by_rows), [(); OUT].map(|()| blank(&shape)));
    let (from, to) = (inputs.each_ref().map(Matrix::of), outputs.each_ref().map(Matrix::of));
    for row in 0..to[0].rows {
        let (from, to) = (from.map(|matrix| matrix.streamed_row(row)), to.map(|matrix| matrix.streamed_row(row)));
        for at in to[0].places() {
            let mut values = [all(0.0); IN];
            for (value, from) in values.iter_mut().zip(from) {
                *value = from.get(at);
            }
            for (to, value) in to.into_iter().zip(function(row * to[0].len + at, values)) {
                to.set(at, value);
            }
        }
    }
    outputs
}

#[simd]
pub fn silu_gate(x: &Tensor, gate: &Tensor) -> Tensor {
    let ([output], kept) =
        (map([x, gate], |_, [x, gate]| [x * gate * gate.sigmoid()]), [x, gate].map(Tensor::shallow_clone));
    differentiable(output, &[Some(x), Some(gate)], move |incoming| {
        let gradients = map([&incoming, &kept[0], &kept[1]], |_, [incoming, x, gate]| {
            let open = gate.sigmoid();
            [incoming * gate * open, incoming * x * open * gate.mul_add(all(1.0) - open, all(1.0))]
        });
        gradients.map(Some)
    })
}

#[simd]
pub fn group_means(x: &Tensor, groups: usize, blank_rows: usize) -> Tensor {
    let dense = by_rows(x);
    let whole @ Matrix { rows, columns, .. } = Matrix::of(&dense);
    let (output, size) = (blank(&[groups, columns]), (rows + blank_rows) / groups);
    let (means, share) = (Matrix::of(&output).fill(0.0), all((size as f32).recip()));
    for (index, row) in whole.each_row().enumerate() {
        let mean = means.row((index + blank_rows) / size);
        mean.write(|at| row.get(at).mul_add(share, mean.get(at)));
    }
    differentiable(output, &[Some(x)], move |incoming| {
        let (incoming, of_x) = (by_rows(&incoming), blank(&[rows, columns]));
        let of_means = Matrix::of(&incoming);
        for (index, row) in Matrix::of(&of_x).each_row().enumerate() {
            let of_mean = of_means.row((index + blank_rows) / size);
            row.write(|at| of_mean.get(at) * share);
        }
        [Some(of_x)]
    })
}

#[simd]
pub fn top_rows(x: &Tensor) -> Tensor {
    let x = by_rows(x);
    let x = Matrix::of(&x);
    let scratch = Scratch::new(2, x.columns);
    // The places are kept as the bits of floats, which only move.
    let (tops, places) = (scratch.all().fill(0.0).row(0), scratch.all().row(1));
    tops.write(|_| all(f32::NEG_INFINITY));
    for (index, row) in x.each_row().enumerate() {
        for at in row.places() {
            let higher = row.get(at).exceeds(tops.get(at));
            if isa::any(higher) {
                tops.set(at, row.get(at).or_else(higher, tops.get(at)));
                places.set(at, all(f32::from_bits(index as u32)).or_else(higher, places.get(at)));
            }
        }
    }
    Tensor::from_slice(&Vec::from_iter((0..x.columns).map(|column| i64::from(scratch.all().at(1, column).to_bits()))))
}
