//! Multi-head attention, a block of queries and keys at a time (Dao et al., "FlashAttention", NeurIPS 2022).
//!
//! Queries lie along the lanes, so a softmax adds whole vectors, and a head of any width fills the registers.

use std::ops::Range;

use milbench_core::spec::Precision;
use tch::Tensor;

use super::{
    lanes::all,
    matrix::{Matrix, Scratch, blank, blocks, by_rows},
    simd, threads,
    tile::prefetch,
};
use crate::shim::differentiable;

const QUERIES: usize = 256;
const KEYS: usize = 128;

/// Some of the heads, with their columns of q, k and v.
struct Heads<'a> {
    q: Matrix<'a>,
    k: Matrix<'a>,
    v: Matrix<'a>,
    /// `[heads, queries]`: each softmax's largest score, and the inverse of its sum.
    tops: Matrix<'a>,
    inverse_sums: Matrix<'a>,
    columns: Range<usize>,
    width: usize,
    precision: Precision,
}

impl<'a> Heads<'a> {
    /// Runs `work` on each thread's heads.
    fn split(tensors: &'a [Tensor; 5], precision: Precision, work: impl Fn(Self) + Sync + Send) {
        let [q, k, v, tops, inverse_sums] = tensors.each_ref().map(Matrix::of);
        assert!(q.columns == k.columns && (k.rows, k.columns) == (v.rows, v.columns) && q.columns % tops.rows == 0);
        let width = q.columns / tops.rows;
        threads::split(tops.rows, 2 * q.rows * k.rows * q.columns, |heads| {
            let columns = heads.start * width..heads.end * width;
            let ([q, k, v], [tops, inverse_sums]) =
                ([q, k, v].map(|all| all.columns_in(&columns)), [tops, inverse_sums].map(|all| all.rows_in(&heads)));
            work(Self { q, k, v, tops, inverse_sums, columns, width, precision });
        });
    }

    fn each(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        blocks(self.columns.len(), self.width).enumerate()
    }

    fn scale(&self) -> f32 {
        (self.width as f32).sqrt().recip()
    }

    #[simd]
    fn forward(&self, blank_keys: usize, output: Matrix) {
        let Self { q, k, v, precision, .. } = *self;
        let (output, most) = (output.columns_in(&self.columns), QUERIES.min(q.rows));
        let scratch = [q.columns, q.columns, KEYS].map(|rows| Scratch::new(rows, most));
        for queries in blocks(q.rows, QUERIES) {
            let turned = scratch[0].corner(q.columns, queries.len()).copy_from(q.rows_in(&queries).t());
            let mixed = scratch[1].corner(q.columns, queries.len()).fill(0.0);
            let tops = self.tops.columns_in(&queries).fill(if blank_keys > 0 { 0.0 } else { f32::MIN });
            let sums = self.inverse_sums.columns_in(&queries).fill(blank_keys as f32);
            prefetch([q.rows_after(&queries)]);
            for keys in blocks(k.rows, KEYS) {
                if k.rows > q.rows {
                    prefetch([k.rows_after(&keys), v.rows_after(&keys)]);
                }
                let scores = scratch[2].corner(keys.len(), queries.len());
                for (head, columns) in self.each() {
                    k.part(&keys, &columns)
                        .times(turned.rows_in(&columns), precision)
                        .scaled(self.scale())
                        .write(scores);
                    let (tops, sums, mixed) = (tops.row(head), sums.row(head), mixed.rows_in(&columns));
                    for at in tops.places() {
                        let mut top = tops.get(at);
                        for row in scores.each_row() {
                            top = top.max(row.get(at));
                        }
                        let shrink = (tops.get(at) - top).exp();
                        let mut sum = sums.get(at) * shrink;
                        for row in scores.each_row() {
                            let weight = (row.get(at) - top).exp();
                            row.set(at, weight);
                            sum = sum + weight;
                        }
                        tops.set(at, top);
                        sums.set(at, sum);
                        if keys.start > 0 {
                            mixed.each_row().for_each(|row| row.set(at, row.get(at) * shrink));
                        }
                    }
                    v.part(&keys, &columns).t().times(scores, precision).add_to(mixed);
                }
            }
            for (head, columns) in self.each() {
                let sums = sums.row(head);
                sums.write(|at| all(1.0) / sums.get(at));
                mixed.rows_in(&columns).each_row().for_each(|row| row.write(|at| row.get(at) * sums.get(at)));
            }
            output.rows_in(&queries).copy_from(mixed.t());
        }
    }

    #[simd]
    fn backward(&self, matrices: [Matrix; 5]) {
        let Self { q, k, v, precision, .. } = *self;
        let [output, incoming, of_q, of_k, of_v] = matrices.map(|all| all.columns_in(&self.columns));
        let scratch = [q.columns, q.columns, q.columns, self.tops.rows, KEYS, KEYS];
        let scratch = scratch.map(|rows| Scratch::new(rows, QUERIES.min(q.rows)));
        for queries in blocks(q.rows, QUERIES) {
            let turn = |slot: usize, from: Matrix| {
                scratch[slot].corner(q.columns, queries.len()).copy_from(from.rows_in(&queries).t())
            };
            let (turned, turned_incoming, of_turned) = (turn(0, q), turn(1, incoming), turn(2, output));
            // What each softmax's gradient is centred on.
            let centres = scratch[3].corner(self.tops.rows, queries.len()).fill(0.0);
            for (index, (output, incoming)) in of_turned.each_row().zip(turned_incoming.each_row()).enumerate() {
                let centres = centres.row(index / self.width);
                centres.write(|at| output.get(at).mul_add(incoming.get(at), centres.get(at)));
            }
            prefetch([q.rows_after(&queries), output.rows_after(&queries)]);
            for keys in blocks(k.rows, KEYS) {
                if k.rows > q.rows {
                    prefetch([k.rows_after(&keys), v.rows_after(&keys)]);
                }
                let [weights, of_scores] = [4, 5].map(|slot| scratch[slot].corner(keys.len(), queries.len()));
                for (head, columns) in self.each() {
                    let [k, v, of_k, of_v] = [k, v, of_k, of_v].map(|all| all.part(&keys, &columns));
                    k.times(turned.rows_in(&columns), precision).scaled(self.scale()).write(weights);
                    v.times(turned_incoming.rows_in(&columns), precision).write(of_scores);
                    let [tops, inverse_sums] =
                        [self.tops, self.inverse_sums].map(|all| all.columns_in(&queries).row(head));
                    for at in tops.places() {
                        let (top, inverse_sum, centre) =
                            (tops.get(at), inverse_sums.get(at), centres.row(head).get(at));
                        for (weights, of_scores) in weights.each_row().zip(of_scores.each_row()) {
                            let weight = (weights.get(at) - top).exp() * inverse_sum;
                            weights.set(at, weight);
                            of_scores.set(at, weight * (of_scores.get(at) - centre));
                        }
                    }
                    let ([q, incoming], of_turned) =
                        ([q, incoming].map(|all| all.part(&queries, &columns)), of_turned.rows_in(&columns));
                    let earlier = |block: &Range<usize>, sum| (block.start > 0).then_some(sum);
                    weights.times(incoming, precision).plus(earlier(&queries, of_v)).write(of_v);
                    of_scores.times(q, precision).scaled(self.scale()).plus(earlier(&queries, of_k)).write(of_k);
                    k.t()
                        .times(of_scores, precision)
                        .scaled(self.scale())
                        .plus(earlier(&keys, of_turned))
                        .write(of_turned);
                }
            }
            of_q.rows_in(&queries).copy_from(of_turned.t());
        }
    }
}

fn blank_like(tensor: &Tensor) -> Tensor {
    let like = Matrix::of(tensor);
    blank(&[like.rows, like.columns])
}

#[simd]
pub fn attention([q, k, v]: [&Tensor; 3], heads: usize, blank_keys: usize, precision: Precision) -> Tensor {
    let by_head = || blank(&[heads, Matrix::of(q).rows]);
    let (tensors, output) = ([by_rows(q), by_rows(k), by_rows(v), by_head(), by_head()], blank_like(q));
    let out = Matrix::of(&output);
    Heads::split(&tensors, precision, |heads| heads.forward(blank_keys, out));
    let kept = output.detach();
    differentiable(output, &[q, k, v].map(Some), move |incoming| {
        let (incoming, gradients) = (by_rows(&incoming), [0, 1, 2].map(|input| blank_like(&tensors[input])));
        let matrices = [&kept, &incoming, &gradients[0], &gradients[1], &gradients[2]].map(Matrix::of);
        Heads::split(&tensors, precision, |heads| heads.backward(matrices));
        gradients.map(Some)
    })
}

/// The weights are kept for the backward pass, which turns them into the scores' gradient where they lie.
#[simd]
pub fn blended_attention(blend: &Tensor, q: &Tensor, k: &Tensor, blank_keys: usize, precision: Precision) -> Tensor {
    let (inputs, tensors) = ([blend, q, k].map(Some), [blend, q, k].map(by_rows));
    let [blend, q, k] = tensors.each_ref().map(Matrix::of);
    let (heads, width, work) = (blend.rows, q.columns / blend.rows, q.rows * k.rows * k.columns);
    let (scale, columns) = ((width as f32).sqrt().recip(), move |head: usize| head * width..(head + 1) * width);
    let (kept, output) = (Vec::from_iter((0..heads).map(|_| blank(&[q.rows, k.rows]))), blank(&[heads, k.rows]));
    let (weights, out) = (Vec::from_iter(kept.iter().map(Matrix::of)), Matrix::of(&output).fill(0.0));
    let forward = |head: usize| {
        q.columns_in(&columns(head))
            .times(k.columns_in(&columns(head)).t(), precision)
            .scaled(scale)
            .write(weights[head]);
        for (query, row) in weights[head].each_row().enumerate() {
            let top = row.largest(if blank_keys > 0 { 0.0 } else { f32::MIN });
            let blanks = if blank_keys > 0 { blank_keys as f32 * (-top).exp() } else { 0.0 };
            row.scale((row.exponentiate(top) + blanks).recip());
            let (share, out) = (all(blend.at(head, query)), out.row(head));
            out.write(|at| row.get(at).mul_add(share, out.get(at)));
        }
    };
    threads::split(heads, work, |heads| heads.for_each(forward));

    differentiable(output, &inputs, move |incoming| {
        let (incoming, gradients) = (by_rows(&incoming), tensors.each_ref().map(blank_like));
        let ([blend, q, k], [of_blend, of_q, of_k]) =
            (tensors.each_ref().map(Matrix::of), gradients.each_ref().map(Matrix::of));
        let (weights, incoming) = (Vec::from_iter(kept.iter().map(Matrix::of)), Matrix::of(&incoming));
        let backward = |head: usize| {
            let (incoming, of_scores) = (incoming.row(head), weights[head]);
            for (query, row) in weights[head].each_row().enumerate() {
                let (centre, share) = (row.dot(incoming), all(blend.at(head, query) * scale));
                of_blend.put(head, query, centre);
                row.write(|at| row.get(at) * share * (incoming.get(at) - all(centre)));
            }
            let [q, k, of_q, of_k] = [q, k, of_q, of_k].map(|all| all.columns_in(&columns(head)));
            of_scores.times(k, precision).write(of_q);
            of_scores.t().times(q, precision).write(of_k);
        };
        threads::split(heads, work, |heads| heads.for_each(backward));
        gradients.map(Some)
    })
}
