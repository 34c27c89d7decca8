//! Linear layers and matrix products, with their gradients.

use milbench_core::spec::Precision;
use tch::Tensor;

use super::{
    matrix::{Matrix, blank, by_rows, layout},
    simd, threads,
};
use crate::{
    ops::Affine,
    shim::{Layout, differentiable, record, wants_gradient},
};

/// The same values, with those of each row or of each column side by side.
fn operand(tensor: &Tensor) -> Tensor {
    let Layout { axes, steps, .. } = layout(tensor);
    if steps[2] == 1 || (axes > 1 && steps[1] == 1) { tensor.shallow_clone() } else { tensor.contiguous() }
}

#[simd]
pub fn linears(x: &Tensor, layers: &[Affine], precision: Precision) -> Vec<Tensor> {
    let mut inputs = vec![Some(x)];
    inputs.extend(layers.iter().flat_map(|&(weight, bias)| [Some(weight), bias]));
    let wanted: Vec<bool> = inputs.iter().map(|input| input.is_some_and(wants_gradient)).collect();
    let (x, weights) = (operand(x), Vec::from_iter(layers.iter().map(|(weight, _)| operand(weight))));
    let outputs = weights.iter().zip(layers).map(|(weight, (_, bias))| {
        let (rows, weight, bias) = (Matrix::of(&x), Matrix::of(weight), bias.map(by_rows));
        let output = blank(&[rows.rows, weight.rows][2 - x.dim()..]);
        let bias = bias.as_ref().map(|bias| Matrix::of(bias).repeated(rows.rows));
        rows.times(weight.t(), precision).plus(bias).write(Matrix::of(&output));
        output
    });
    let outputs: Vec<Tensor> = outputs.collect();

    record(&outputs, &inputs, move |incoming| {
        let (rows, mut gradients) = (Matrix::of(&x), vec![None]);
        for ((incoming, weight), wanted_here) in incoming.into_iter().zip(&weights).zip(wanted[1..].chunks(2)) {
            let Some(incoming) = incoming.as_ref().map(by_rows) else {
                gradients.extend([None, None]);
                continue;
            };
            let (incoming, weight) = (Matrix::of(&incoming), Matrix::of(weight));
            if wanted[0] {
                let is_first = gradients[0].is_none();
                let out =
                    Matrix::of(gradients[0].get_or_insert_with(|| blank(&[rows.rows, rows.columns][2 - x.dim()..])));
                incoming.times(weight, precision).plus((!is_first).then_some(out)).write(out);
            }
            gradients.push(wanted_here[0].then(|| {
                let out = blank(&[weight.rows, weight.columns]);
                incoming.t().times(rows, precision).write(Matrix::of(&out));
                out
            }));
            gradients.push(wanted_here[1].then(|| {
                let out = blank(&[weight.rows]);
                incoming.add_rows_to(Matrix::of(&out).fill(0.0));
                out
            }));
        }
        gradients
    });
    outputs
}

/// `addend + scale·a·b`, for two matrices or two batches of them. The addend has the result's shape.
#[simd]
pub fn matmul(addend: Option<&Tensor>, scale: f64, a: &Tensor, b: &Tensor, precision: Precision) -> Tensor {
    let (inputs, wanted) = ([addend, Some(a), Some(b)], [a, b].map(wants_gradient));
    let (has_addend, a, b) = (addend.is_some(), operand(a), operand(b));
    let multiply = move |addend: Option<&Tensor>, [a, b]: [(&Tensor, bool); 2]| {
        let batch =
            |(tensor, turned)| Vec::from_iter(Matrix::batch(tensor).map(|each| if turned { each.t() } else { each }));
        let (axes, a, b) = (a.0.dim(), batch(a), batch(b));
        assert_eq!(a.len(), b.len());
        let output = blank(&[a.len(), a[0].rows, b[0].columns][3 - axes..]);
        let (outputs, addends) = (batch((&output, false)), addend.map(|addend| batch((addend, false))));
        let one = |index: usize| {
            let addend = addends.as_ref().map(|addends| addends[index]);
            a[index].times(b[index], precision).scaled(scale as f32).plus(addend).write(outputs[index]);
        };
        let work = if a.len() == 1 { 0 } else { output.numel() * a[0].columns };
        threads::split(a.len(), work, |part| part.for_each(one));
        output
    };
    let output = multiply(addend.map(by_rows).as_ref(), [(&a, false), (&b, false)]);
    differentiable(output, &inputs, move |incoming| {
        let incoming = operand(&incoming);
        // A gradient has its operand's layout, so that a transposed weight's needs no copy.
        let laid_out_as = |operand: &Tensor, [left, right]: [(&Tensor, bool); 2]| {
            if Matrix::batch(operand).all(Matrix::is_row_major) {
                multiply(None, [left, right])
            } else {
                multiply(None, [(right.0, !right.1), (left.0, !left.1)]).transpose(-1, -2)
            }
        };
        let of_a = wanted[0].then(|| laid_out_as(&a, [(&incoming, false), (&b, true)]));
        let of_b = wanted[1].then(|| laid_out_as(&b, [(&a, true), (&incoming, false)]));
        [has_addend.then_some(incoming), of_a, of_b]
    })
}
