//! The two ways in which [`pool`] scores patches.

use milbench_core::spec::Precision;
use tch::Tensor;

use super::{
    lanes::all,
    matrix::{Matrix, Scratch, blank, by_rows},
    pool::{Block, Scorer, pool},
    simd,
};
use crate::ops::{Gate, Pooled, Pooling};

/// Probes and their offsets.
struct Probes([Tensor; 2]);

#[simd]
pub fn probe_pool(
    bag: &Tensor,
    probes: &Tensor,
    offsets: Option<&Tensor>,
    pooling: Pooling,
    precision: Precision,
) -> Pooled {
    let or_zeros = offsets.map_or_else(|| Tensor::zeros([pooling.means], tch::kind::FLOAT_CPU), by_rows);
    pool(bag, Probes([by_rows(probes), or_zeros]), &[Some(probes), offsets], pooling, precision)
}

impl Scorer for Probes {
    type Views<'a> = [Matrix<'a>; 2];

    fn views(&self) -> Self::Views<'_> {
        self.0.each_ref().map(Matrix::of)
    }

    fn shapes(&self) -> Vec<Vec<usize>> {
        let [probes, _] = self.views();
        vec![vec![probes.rows, probes.columns], vec![probes.rows]]
    }

    fn work(&self) -> usize {
        self.views()[0].rows
    }

    #[simd]
    unsafe fn score([probes, offsets]: Self::Views<'_>, block: Block, scores: Matrix) {
        probes.times(block.rows.t(), block.precision).write(scores);
        for (mean, row) in scores.each_row().enumerate() {
            let offset = all(offsets.at(0, mean));
            row.write(|at| row.get(at) + offset);
        }
    }

    #[simd]
    unsafe fn differentiate(
        [probes, _]: Self::Views<'_>,
        block: Block,
        of_scores: Matrix,
        sums: &[Matrix],
        of_block: Option<Matrix>,
    ) {
        of_scores.times(block.rows, block.precision).add_to(sums[0]);
        for (mean, row) in of_scores.each_row().enumerate() {
            sums[1].put(0, mean, sums[1].at(0, mean) + row.total(|at| row.get(at)));
        }
        of_block.into_iter().for_each(|of_block| of_scores.t().times(probes, block.precision).add_to(of_block));
    }
}

struct Gated {
    /// V over any U, their biases, and w.
    parameters: [Tensor; 3],
    mask: Option<Tensor>,
    /// Each patch's `tanh(V x)` and `sigmoid(U x)`, if there will be a backward pass.
    kept: Option<Tensor>,
}

#[simd]
pub fn gated_pool(bag: &Tensor, gate: Gate, mask: Option<&Tensor>, pooling: Pooling, precision: Precision) -> Pooled {
    // As one layer, V and U read each block once.
    let [weight, bias] = match gate.u {
        Some(u) => [[gate.v.0, u.0], [gate.v.1, u.1]].map(|both| Tensor::cat(&both, 0)),
        None => [gate.v.0, gate.v.1].map(Tensor::shallow_clone),
    };
    let parameters = [&weight, &bias, gate.w];
    let is_trained = parameters.into_iter().chain([bag]).any(crate::shim::wants_gradient);
    let kept = is_trained.then(|| blank(&[Matrix::of(bag).rows, bias.numel()]));
    let scorer = Gated { parameters: parameters.map(by_rows), mask: mask.map(by_rows), kept };
    pool(bag, scorer, &parameters.map(Some), pooling, precision)
}

/// V's columns and U's. Without U the second has none.
fn halves(both: Matrix, hidden: usize) -> [Matrix; 2] {
    [0..hidden, hidden..both.columns].map(|half| both.columns_in(&half))
}

impl Scorer for Gated {
    type Views<'a> = ([Matrix<'a>; 3], Option<Matrix<'a>>, Option<Matrix<'a>>);

    fn views(&self) -> Self::Views<'_> {
        (
            self.parameters.each_ref().map(Matrix::of),
            self.mask.as_ref().map(Matrix::of),
            self.kept.as_ref().map(Matrix::of),
        )
    }

    fn shapes(&self) -> Vec<Vec<usize>> {
        self.parameters.iter().map(|tensor| tensor.size().into_iter().map(|size| size as usize).collect()).collect()
    }

    fn work(&self) -> usize {
        self.parameters[1].numel()
    }

    #[simd]
    unsafe fn score(([weight, bias, w], mask, kept): Self::Views<'_>, block: Block, scores: Matrix) {
        let (Block { patches, rows, precision }, w) = (block, w.row(0));
        let scratch = [Scratch::new(rows.rows, weight.rows), Scratch::new(1, rows.rows)];
        let (both, own) = (kept.map_or(scratch[0].all(), |kept| kept.rows_in(patches)), scratch[1].all());
        rows.times(weight.t(), precision).plus(Some(bias.repeated(rows.rows))).write(both);
        let [tanh, sigmoid] = halves(both, w.len);
        for (patch, (tanh, sigmoid)) in tanh.each_row().zip(sigmoid.each_row()).enumerate() {
            let score = w.total(|at| {
                let (t, s) = (tanh.get(at).tanh(), if sigmoid.len > 0 { sigmoid.get(at).sigmoid() } else { all(1.0) });
                tanh.set(at, t);
                if sigmoid.len > 0 {
                    sigmoid.set(at, s);
                }
                t * s * w.get(at)
            });
            own.put(0, patch, score);
        }
        for (mean, row) in scores.each_row().enumerate() {
            let mask = mask.map(|mask| mask.columns_in(patches).row(mean));
            row.write(|at| own.row(0).get(at) + mask.map_or(all(0.0), |mask| mask.get(at)));
        }
    }

    #[simd]
    unsafe fn differentiate(
        ([weight, _, w], _, kept): Self::Views<'_>,
        block: Block,
        of_scores: Matrix,
        sums: &[Matrix],
        of_block: Option<Matrix>,
    ) {
        let (Block { patches, rows, precision }, w, of_w) = (block, w.row(0), sums[2].row(0));
        let scratch = [Scratch::new(rows.rows, weight.rows), Scratch::new(1, rows.rows)];
        let (of_inputs, of_own) = (halves(scratch[0].all(), w.len), scratch[1].all().fill(0.0));
        of_scores.add_rows_to(of_own);
        let kept = kept.expect("it was kept");
        let [tanh, sigmoid] = halves(kept.rows_in(patches), w.len);
        for patch in 0..rows.rows {
            let (of_score, [tanh, sigmoid, of_v, of_u]) =
                (all(of_own.at(0, patch)), [tanh, sigmoid, of_inputs[0], of_inputs[1]].map(|all| all.row(patch)));
            kept.streamed_row(patches.start + patch);
            of_w.write(|at| {
                let (t, s) = (tanh.get(at), if sigmoid.len > 0 { sigmoid.get(at) } else { all(1.0) });
                let of_tanh = of_score * w.get(at) * s;
                of_v.set(at, of_tanh * (all(1.0) - t * t));
                if of_u.len > 0 {
                    of_u.set(at, of_tanh * t * (all(1.0) - s));
                }
                (t * s).mul_add(of_score, of_w.get(at))
            });
        }
        let of_both = scratch[0].all();
        of_both.t().times(rows, precision).add_to(sums[0]);
        of_both.add_rows_to(sums[1]);
        of_block.into_iter().for_each(|of_block| of_both.times(weight, precision).add_to(of_block));
    }
}
