//! Depthwise convolution of an image whose channels lie side by side.

use tch::Tensor;

use super::{
    lanes::{LANES, Lanes, all},
    matrix::{Matrix, blank, blocks, by_rows},
    simd, threads,
};
use crate::shim::differentiable;

/// Pixels and taps of a row that are held in registers, so that each value is loaded once for many products.
const RUN: usize = LANES;
const TAPS: usize = 7;

/// `[height·width, channels]`.
#[derive(Clone, Copy)]
struct Image<'a> {
    pixels: Matrix<'a>,
    width: usize,
}

impl Image<'_> {
    /// A register of channels of `N` pixels of row `y`, from `x` on. What is outside the image is 0.
    #[inline]
    #[simd]
    fn run<const N: usize>(self, y: usize, x: isize, channel: usize) -> [Lanes; N] {
        self.pixels.rows_in(&(y * self.width..(y + 1) * self.width)).column_run(x, channel)
    }

    /// Calls `visit` with each place of the taps that overlaps the image when they are centred on row `y`, and with the
    /// pixels that a run from `x` on sees through it.
    #[inline]
    #[simd]
    fn windows(
        self,
        taps: Image,
        [y, x, channel]: [usize; 3],
        mut visit: impl FnMut(usize, usize, &[Lanes; RUN + TAPS - 1]),
    ) {
        let (height, high) = (self.pixels.rows / self.width, taps.pixels.rows / taps.width);
        for tap_y in (high / 2).saturating_sub(y)..high.min(height + high / 2 - y) {
            for tap_x in (0..taps.width).step_by(TAPS) {
                visit(
                    tap_y,
                    tap_x,
                    &self.run(y + tap_y - high / 2, (x + tap_x) as isize - (taps.width / 2) as isize, channel),
                );
            }
        }
    }

    /// Fetches the pixels that the next run will be the first to see, and that run of `others`.
    #[inline]
    #[simd]
    fn prefetch(self, taps: Image, [y, x, channel]: [usize; 3], others: [Option<Matrix>; 2]) {
        let (next, reach) = (y * self.width + x + RUN, taps.pixels.rows / taps.width / 2 * self.width + taps.width / 2);
        for pixel in next..next + RUN {
            self.pixels.prefetch_at(pixel + reach, channel);
            others.iter().flatten().for_each(|other| other.prefetch_at(pixel, channel));
        }
    }

    /// Calls `visit` with the row, first column and first channel of each run. Threads take channels of their own.
    #[inline]
    fn runs(self, taps: Image, visit: impl Fn([usize; 3]) + Sync + Send) {
        let Matrix { rows, columns, .. } = self.pixels;
        threads::split(columns.div_ceil(LANES), rows * columns * taps.pixels.rows, |vectors| {
            for y in 0..rows / self.width {
                for run in blocks(self.width, RUN) {
                    vectors.clone().for_each(|vector| visit([y, run.start, vector * LANES]));
                }
            }
        });
    }

    #[simd]
    fn convolve(self, taps: Image, addend: Option<Matrix>, out: Matrix) {
        self.runs(taps, |[y, x, channel]| {
            self.prefetch(taps, [y, x, channel], [Some(out), addend]);
            let mut sums =
                addend.map_or([all(0.0); RUN], |pixels| Image { pixels, ..self }.run(y, x as isize, channel));
            self.windows(taps, [y, x, channel], |tap_y, tap_x, seen| {
                for (tap, weight) in taps.run::<TAPS>(tap_y, tap_x as isize, channel).into_iter().enumerate() {
                    for (sum, value) in sums.iter_mut().zip(&seen[tap..]) {
                        *sum = value.mul_add(weight, *sum);
                    }
                }
            });
            (x..self.width).zip(sums).for_each(|(x, sum)| out.row(y * self.width + x).set(channel, sum));
        });
    }

    #[simd]
    fn add_tap_gradients(self, incoming: Image, of_taps: Image) {
        self.runs(of_taps, |[y, x, channel]| {
            self.prefetch(of_taps, [y, x, channel], [Some(incoming.pixels), None]);
            let incoming = incoming.run::<RUN>(y, x as isize, channel);
            self.windows(of_taps, [y, x, channel], |tap_y, tap_x, seen| {
                let mut sums = of_taps.run::<TAPS>(tap_y, tap_x as isize, channel);
                for (pixel, gradient) in incoming.into_iter().enumerate() {
                    for (sum, value) in sums.iter_mut().zip(&seen[pixel..]) {
                        *sum = value.mul_add(gradient, *sum);
                    }
                }
                let places = (tap_x..of_taps.width).map(|tap_x| of_taps.pixels.row(tap_y * of_taps.width + tap_x));
                places.zip(sums).for_each(|(place, sum)| place.set(channel, sum));
            });
        });
    }
}

/// `pixels` is `[height·width, channels]`, `taps` is `[high·wide, channels]`, and `addend` is one row or all.
#[simd]
pub fn depthwise_conv(pixels: &Tensor, taps: &Tensor, [width, wide]: [usize; 2], addend: &Tensor) -> Tensor {
    let (inputs, is_bias) = ([pixels, taps, addend].map(Some), addend.dim() == 1);
    let [pixels, taps, addend] = [pixels, taps, addend].map(by_rows);
    let image = |tensor, width| Image { pixels: Matrix::of(tensor), width };
    let Matrix { rows, columns, .. } = Matrix::of(&pixels);
    let (output, addend) = (blank(&[rows, columns]), Matrix::of(&addend));
    let addend = if is_bias { addend.repeated(rows) } else { addend };
    image(&pixels, width).convolve(image(&taps, wide), Some(addend), Matrix::of(&output));

    differentiable(output, &inputs, move |incoming| {
        let image = |tensor, width| Image { pixels: Matrix::of(tensor), width };
        let (incoming, flipped, of_pixels, of_taps) =
            (by_rows(&incoming), taps.flip(0), blank(&[rows, columns]), taps.zeros_like());
        image(&incoming, width).convolve(image(&flipped, wide), None, Matrix::of(&of_pixels));
        image(&pixels, width).add_tap_gradients(image(&incoming, width), image(&of_taps, wide));
        let of_addend = if is_bias { blank(&[columns]) } else { incoming.shallow_clone() };
        if is_bias {
            Matrix::of(&incoming).add_rows_to(Matrix::of(&of_addend).fill(0.0));
        }
        [of_pixels, of_taps, of_addend].map(Some)
    })
}
