//! Convolution and pooling of `[images, height, width, channels]`, for tile encoders. They have no gradient.

use std::ops::Range;

use milbench_core::spec::Precision;
use tch::Tensor;

use super::{
    lanes::{Lanes, all},
    matrix::{Matrix, Scratch, blank, blocks},
    simd,
    tile::{WIDTH, prefetch},
};
use crate::ops::Finish;

/// The longest run of the summed axis, at which a panel is still read in place.
const DEPTH: usize = 512;
/// Values of the windows, outputs and residuals that are held at once, and the fewest pixels that are worth a pass over the weights.
const BLOCK_VALUES: usize = 64 << 10;
const LEAST_PIXELS: usize = 96;

/// `[.., terms, outputs]` as panels of [`WIDTH`] outputs, one under the other, so that no product has to copy them.
#[simd]
pub fn as_panels(weights: &Tensor) -> Option<Tensor> {
    let (width, outputs) = (WIDTH as i64, *weights.size().last()?);
    (outputs % width == 0).then(|| weights.unflatten(-1, [-1, width]).transpose(-3, -2).contiguous().view([-1, width]))
}

/// `out = bias + a·weights`, for the weights whose panels begin at row `first`.
#[simd]
pub(super) fn multiply(a: Matrix, panels: Matrix, first: usize, bias: Option<Matrix>, out: Matrix) {
    for (panel, columns) in blocks(out.columns, WIDTH).enumerate() {
        let (start, out) = (first + panel * a.columns, out.columns_in(&columns));
        for terms in blocks(a.columns, DEPTH) {
            let rows = start + terms.start..start + terms.end;
            let addend =
                if terms.start == 0 { bias.map(|bias| bias.columns_in(&columns).repeated(a.rows)) } else { Some(out) };
            prefetch([panels.rows_after(&rows)]);
            a.columns_in(&terms).times(panels.rows_in(&rows), Precision::Fp32).plus(addend).write(out);
        }
    }
}

/// What no output falls below.
#[simd]
pub(super) fn floor(finish: Finish) -> Lanes {
    all(if finish.relu { 0.0 } else { f32::NEG_INFINITY })
}

/// A square window of odd side that moves over images, which are padded by half of it.
#[derive(Clone, Copy)]
struct Windows {
    /// Images, height and width: of the input, and of the output.
    input: [usize; 3],
    output: [usize; 3],
    side: usize,
    stride: usize,
}

impl Windows {
    fn new(images: &Tensor, side: usize, stride: usize) -> Self {
        let input @ [count, height, width] = [0, 1, 2].map(|axis| images.size()[axis] as usize);
        Self { input, output: [count, height.div_ceil(stride), width.div_ceil(stride)], side, stride }
    }

    fn blank(self, channels: usize) -> Tensor {
        blank(&[self.output.iter().product(), channels])
    }

    /// An output pixel's window: its rows and columns that lie in the image, and the input pixel at the first of them.
    #[inline(always)]
    fn at(self, pixel: usize) -> ([Range<usize>; 2], usize) {
        let ([_, height, width], [_, rows, columns], half) = (self.input, self.output, self.side / 2);
        let (y, x) = (pixel / columns % rows * self.stride, pixel % columns * self.stride);
        let inside = |centre: usize, size: usize| half.saturating_sub(centre)..self.side.min(size + half - centre);
        let first = (pixel / (rows * columns) * height + y.saturating_sub(half)) * width + x.saturating_sub(half);
        ([inside(y, height), inside(x, width)], first)
    }
}

/// `[pixels, outputs]`. The terms of `panels` go by row, column and channel of the window.
#[simd]
pub fn convolve(images: &Tensor, panels: &Tensor, bias: &Tensor, [side, stride]: [usize; 2], finish: Finish) -> Tensor {
    let (windows, channels) = (Windows::new(images, side, stride), images.size()[3] as usize);
    let (flat, pixels, output) = (images.view(-1), images.flatten(0, 2), windows.blank(bias.numel()));
    let ([flat, pixels, panels, bias, out], terms) =
        ([&flat, &pixels, panels, bias, &output].map(Matrix::of), side * side * channels);
    let (most, residual, floor) = (
        (BLOCK_VALUES / (terms + 2 * out.columns) / 6 * 6).clamp(LEAST_PIXELS, 768),
        finish.residual.map(Matrix::of),
        floor(finish),
    );
    let gathered = Scratch::new(most, terms);
    for block in blocks(out.rows, most) {
        let a = if [side, stride] == [1, 1] { pixels.rows_in(&block) } else { gathered.corner(block.len(), terms) };
        for (row, pixel) in block.clone().enumerate().filter(|_| [side, stride] != [1, 1]) {
            let (([rows, columns], first), to) = (windows.at(pixel), a.rows_in(&(row..row + 1)));
            if rows.len() * columns.len() < side * side {
                to.fill(0.0);
            }
            for (line, y) in rows.enumerate() {
                let run = |pixel: usize| pixel * channels..(pixel + columns.len()) * channels;
                let from = flat.columns_in(&run(first + line * windows.input[2])).row(0);
                to.columns_in(&run(y * side + columns.start)).row(0).write(|at| from.get(at));
            }
        }
        multiply(a, panels, 0, Some(bias), out.rows_in(&block));
        for pixel in block {
            let (own, residual) = (out.row(pixel), residual.map(|residual| residual.streamed_row(pixel)));
            own.write(|at| {
                floor.max(if let Some(residual) = residual { own.get(at) + residual.get(at) } else { own.get(at) })
            });
        }
    }
    output
}

/// `[pixels, channels]`.
#[simd]
pub fn max_pool(images: &Tensor, side: usize, stride: usize) -> Tensor {
    let (windows, pixels) = (Windows::new(images, side, stride), images.flatten(0, 2));
    let output = windows.blank(images.size()[3] as usize);
    let pixels = Matrix::of(&pixels);
    for (pixel, own) in Matrix::of(&output).each_row().enumerate() {
        let ([rows, columns], first) = windows.at(pixel);
        own.write(|at| {
            let mut highest = all(f32::NEG_INFINITY);
            for line in (0..rows.len()).map(|line| first + line * windows.input[2]) {
                for pixel in line..line + columns.len() {
                    highest = highest.max(pixels.row(pixel).get(at));
                }
            }
            highest
        });
    }
    output
}
