//! Attention pooling in one pass over the bag, and its gradient in another. A block of patches is scored and added
//! to the weighted means while it is in the cache.

use std::ops::Range;

use milbench_core::spec::Precision;
use tch::Tensor;

use super::{
    lanes::all,
    matrix::{Matrix, Scratch, blank, blocks, by_rows},
    norm::{Moments, unstandardise},
    row::Row,
    simd, threads,
    tile::prefetch,
};
use crate::{
    ops::{LEAST_SHARE, Pooled, Pooling},
    shim::{differentiable, wants_gradient},
};

/// Gives each patch a score for each mean.
pub trait Scorer: 'static {
    /// Views of its tensors, for any thread.
    type Views<'a>: Copy + Send + Sync;

    fn views(&self) -> Self::Views<'_>;

    /// The shapes of its parameters.
    fn shapes(&self) -> Vec<Vec<usize>>;

    /// Multiply-adds for each feature of a patch.
    fn work(&self) -> usize;

    /// Fills in `[means, patches]`.
    ///
    /// # Safety
    /// The processor has the instruction set.
    unsafe fn score(views: Self::Views<'_>, block: Block, scores: Matrix);

    /// Adds to the gradients of the parameters and, if there is one, of the block.
    ///
    /// # Safety
    /// As above.
    unsafe fn differentiate(
        views: Self::Views<'_>,
        block: Block,
        of_scores: Matrix,
        sums: &[Matrix],
        of_block: Option<Matrix>,
    );
}

#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub patches: &'a Range<usize>,
    pub rows: Matrix<'a>,
    pub precision: Precision,
}

/// A bag as blocks.
#[derive(Clone, Copy)]
struct Blocks<'a> {
    bag: Matrix<'a>,
    size: usize,
    standardised: bool,
}

impl<'a> Blocks<'a> {
    fn new(bag: &'a Tensor, pooling: Pooling) -> Self {
        let bag = Matrix::of(bag);
        let size = ((96 << 10) / bag.columns / 96 * 96).clamp(192, 384).min(bag.rows);
        Self { bag, size, standardised: pooling.standardise }
    }

    fn count(self) -> usize {
        self.bag.rows.div_ceil(self.size)
    }

    fn patches(self, block: usize) -> Range<usize> {
        (block * self.size).min(self.bag.rows)..((block + 1) * self.size).min(self.bag.rows)
    }

    /// Calls `visit` with each block's number and rows. If they are to be standardised, `moments` is asked how.
    #[simd]
    fn visit(
        self,
        order: impl Iterator<Item = usize>,
        mut moments: impl FnMut(usize, Row) -> Moments,
        mut visit: impl FnMut(usize, Matrix),
    ) {
        let (scratch, mut order) = (Scratch::new(self.size, self.bag.columns), order.peekable());
        while let Some(block) = order.next() {
            let mut rows = self.bag.rows_in(&self.patches(block));
            if self.standardised {
                rows = scratch.corner(rows.rows, rows.columns);
                for (patch, to) in self.patches(block).zip(rows.each_row()) {
                    let from = self.bag.streamed_row(patch);
                    let moments = moments(patch, from);
                    to.write(|at| moments.standardise(from.get(at)));
                }
            }
            prefetch([self.bag.rows_in(&self.patches(order.peek().copied().unwrap_or(self.count())))]);
            visit(block, rows);
        }
    }
}

/// Turns each group of rows into its shares of each patch.
#[simd]
fn share_out(scores: Matrix, rivals: usize) {
    for group in blocks(scores.rows, rivals).map(|rows| scores.rows_in(&rows)) {
        for at in group.row(0).places() {
            let top = group.each_row().fold(all(f32::MIN), |top, row| top.max(row.get(at)));
            let sum = group.each_row().fold(all(0.0), |sum, row| {
                let weight = (row.get(at) - top).exp();
                row.set(at, weight);
                sum + weight
            });
            let inverse = all(1.0) / sum;
            group.each_row().for_each(|row| row.set(at, row.get(at).mul_add(inverse, all(LEAST_SHARE as f32))));
        }
    }
}

#[simd]
pub fn pool<S: Scorer>(
    bag: &Tensor,
    scorer: S,
    parameters: &[Option<&Tensor>],
    pooling: Pooling,
    precision: Precision,
) -> Pooled {
    let (inputs, wants_bag, bag) = ([&[Some(bag)], parameters].concat(), wants_gradient(bag), by_rows(bag));
    let (blocked, views, means) = (Blocks::new(&bag, pooling), scorer.views(), pooling.means as usize);
    let (dim, free) = (blocked.bag.columns, means - pooling.rival_means as usize);
    let work = blocked.bag.rows * dim * (means + scorer.work());
    let (output, attention) = (blank(&[means, dim]), blank(&[means, blocked.bag.rows]));
    // A block's weights are first relative to the largest score so far, which is kept here.
    let (weights, tops) = (Matrix::of(&attention), Scratch::new(blocked.count(), means));
    let tops = tops.all().fill(0.0);
    let parts = threads::split(blocked.count(), work, |part| {
        let (pooled, mut sums) = (Scratch::new(means, dim), vec![0.0; means]);
        pooled.all().fill(0.0);
        let mut moments = Vec::new();
        let measure = |_, row: Row| {
            moments.push(Moments::of(row));
            moments[moments.len() - 1]
        };
        blocked.visit(part.clone(), measure, |block, rows| {
            let patches = &blocked.patches(block);
            let weights = weights.columns_in(patches);
            // SAFETY: this function has the instruction set.
            unsafe { S::score(views, Block { patches, rows, precision }, weights) };
            share_out(weights.rows_in(&(free..means)), pooling.rivals as usize);
            for (mean, row) in weights.each_row().enumerate() {
                if mean >= free {
                    sums[mean] += row.total(|at| row.get(at));
                    continue;
                }
                let before = if block == part.start { f32::MIN } else { tops.at(block - 1, mean) };
                let top = row.largest(before);
                if top > before && block > part.start {
                    sums[mean] *= (before - top).exp();
                    pooled.all().row(mean).scale((before - top).exp());
                }
                sums[mean] += row.exponentiate(top);
                tops.put(block, mean, top);
            }
            weights.times(rows, precision).add_to(pooled.all());
        });
        ((part.end - 1, sums, pooled), moments)
    });
    let (parts, moments): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let (moments, mut totals) = (moments.concat(), Vec::new());
    for (mean, out) in Matrix::of(&output).fill(0.0).each_row().enumerate() {
        let top = parts.iter().map(|&(last, ..)| tops.at(last, mean)).fold(f32::MIN, f32::max);
        let shrink = |block: usize| (tops.at(block, mean) - top).exp();
        let total: f32 = parts.iter().map(|(last, sums, _)| sums[mean] * shrink(*last)).sum();
        for (last, _, pooled) in &parts {
            let (pooled, factor) = (pooled.all().row(mean), all(shrink(*last) / total));
            out.write(|at| pooled.get(at).mul_add(factor, out.get(at)));
        }
        (0..blocked.count())
            .for_each(|block| weights.columns_in(&blocked.patches(block)).row(mean).scale(shrink(block) / total));
        totals.push(total);
    }

    let kept = [output.detach(), attention.shallow_clone()];
    let rows = differentiable(output, &inputs, move |incoming| {
        let (blocked, views, incoming) = (Blocks::new(&bag, pooling), scorer.views(), by_rows(&incoming));
        let [output, weights, incoming] = [&kept[0], &kept[1], &incoming].map(Matrix::of);
        let centres =
            Vec::from_iter(output.each_row().zip(incoming.each_row()).map(|(output, incoming)| output.dot(incoming)));
        let (bag_gradient, shapes) = (wants_bag.then(|| blank(&[blocked.bag.rows, dim])), scorer.shapes());
        let of_bag = bag_gradient.as_ref().map(Matrix::of);
        let parts = threads::split(blocked.count(), work, |part| {
            let (gradients, scratch) =
                (Vec::from_iter(shapes.iter().map(|shape| blank(shape))), Scratch::new(means, blocked.size));
            let sums = Vec::from_iter(gradients.iter().map(|gradient| Matrix::of(gradient).fill(0.0)));
            // Backwards, since the last blocks may still be in the cache.
            blocked.visit(
                part.rev(),
                |patch, _| moments[patch],
                |block, rows| {
                    let patches = &blocked.patches(block);
                    let (weights, of_scores) = (weights.columns_in(patches), scratch.corner(means, patches.len()));
                    incoming.times(rows.t(), precision).write(of_scores);
                    for (mean, row) in of_scores.each_row().enumerate() {
                        let (weights, centre) = (weights.row(mean), all(centres[mean]));
                        if mean < free {
                            row.write(|at| (row.get(at) - centre) * weights.get(at));
                        } else {
                            row.write(|at| (row.get(at) - centre) * all(totals[mean].recip()));
                        }
                    }
                    for group in
                        blocks(means - free, pooling.rivals as usize).map(|rows| free + rows.start..free + rows.end)
                    {
                        for at in of_scores.row(0).places() {
                            let share = |mean: usize| {
                                weights.row(mean).get(at).mul_add(all(totals[mean]), all(-LEAST_SHARE as f32))
                            };
                            let centre = group
                                .clone()
                                .fold(all(0.0), |sum, mean| share(mean).mul_add(of_scores.row(mean).get(at), sum));
                            group.clone().for_each(|mean| {
                                of_scores.row(mean).set(at, share(mean) * (of_scores.row(mean).get(at) - centre))
                            });
                        }
                    }
                    let of_block = of_bag.map(|of_bag| of_bag.rows_in(patches));
                    of_block.into_iter().for_each(|of_block| weights.t().times(incoming, precision).write(of_block));
                    // SAFETY: this function has the instruction set.
                    unsafe { S::differentiate(views, Block { patches, rows, precision }, of_scores, &sums, of_block) };
                    if let Some(of_block) = of_block.filter(|_| pooling.standardise) {
                        for (row, moments) in moments[patches.clone()].iter().enumerate() {
                            unstandardise(of_block.row(row), rows.row(row), moments.factor);
                        }
                    }
                },
            );
            gradients
        });
        let total =
            parts.into_iter().reduce(|sums, more| sums.into_iter().zip(more).map(|(sum, more)| sum + more).collect());
        Vec::from_iter([bag_gradient].into_iter().chain(total.into_iter().flatten().map(Some)))
    });
    Pooled { rows, weights: attention }
}
