//! A 3 × 3 convolution in a quarter of its multiplications: Winograd's F(4 × 4, 3 × 3), after Lavin and Gray (2016).
//!
//! ```text
//! 4 × 4 outputs = Aᵀ [ Σ over channels of (G g Gᵀ) ⊙ (Bᵀ d B) ] A      for a filter g and 6 × 6 inputs d
//! ```
//!
//! Each of the 36 places in the brackets is one matrix product, over many such squares at once.
#![allow(clippy::needless_range_loop)] // The indices are offsets too.

use std::arch::x86_64::*;

use tch::{Kind, Tensor};

use super::{
    filters::{as_panels, floor, multiply},
    isa,
    lanes::{LANES, Lanes, all},
    matrix::{Matrix, Scratch, blank, blocks},
    row::LINE,
    simd,
};
use crate::ops::Finish;

const PLACES: usize = 36;

/// G g Gᵀ of `[outputs, channels, 3, 3]`, as the panels of each place.
#[simd]
pub fn transformed_panels(weight: &Tensor) -> Option<Tensor> {
    let g =
        [[6.0, 0.0, 0.0], [-4.0, -4.0, -4.0], [-4.0, 4.0, -4.0], [1.0, 2.0, 4.0], [1.0, -2.0, 4.0], [0.0, 0.0, 24.0]];
    let (g, [outputs, channels]) = (Tensor::from_slice2::<f64, _>(&g) / 24.0, [0, 1].map(|axis| weight.size()[axis]));
    let taps = weight.permute([2, 3, 1, 0]).reshape([9, -1]);
    (channels % LANES as i64 == 0)
        .then(|| as_panels(&g.kron(&g).to_kind(Kind::Float).mm(&taps).view([-1, channels, outputs])))?
}

/// Bᵀ d.
#[inline]
#[simd]
fn spread(d: [Lanes; 6]) -> [Lanes; 6] {
    let (even, odd) = (d[2].mul_add(all(-4.0), d[4]), d[1].mul_add(all(-4.0), d[3]));
    let (far_even, far_odd) = (d[4] - d[2], d[3] - d[1]);
    [
        d[0].mul_add(all(4.0), d[2].mul_add(all(-5.0), d[4])),
        even + odd,
        even - odd,
        far_odd.mul_add(all(2.0), far_even),
        far_odd.mul_add(all(-2.0), far_even),
        d[1].mul_add(all(4.0), d[3].mul_add(all(-5.0), d[5])),
    ]
}

/// Aᵀ m.
#[inline]
#[simd]
fn gather(m: [Lanes; 6]) -> [Lanes; 4] {
    let (sum, gap, far_sum, far_gap) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [
        m[0] + sum + far_sum,
        far_gap.mul_add(all(2.0), gap),
        far_sum.mul_add(all(4.0), sum),
        far_gap.mul_add(all(8.0), gap) + m[5],
    ]
}

/// `[pixels, outputs]`, for `[images, height, width, channels]` with a padding of 1.
#[simd]
pub fn convolve_3x3(images: &Tensor, panels: &Tensor, bias: &Tensor, finish: Finish) -> Tensor {
    let ([count, height, width, channels], outputs) =
        ([0, 1, 2, 3].map(|axis| images.size()[axis] as usize), bias.numel());
    let (pixels, output) = (images.flatten(0, 2), blank(&[count * height * width, outputs]));
    let ([pixels, panels, bias, out], residual) =
        ([&pixels, panels, bias, &output].map(Matrix::of), finish.residual.map(Matrix::of));
    let [down, across] = [height, width].map(|size| size.div_ceil(4));
    // The pixel at a place of a square's 6 × 6 inputs, if it lies in the image.
    let pixels_of = |square: usize| {
        let (image, top, left) = (square / (down * across), square / across % down * 4, square % across * 4);
        move |row: usize, column: usize| {
            let (y, x) = ((top + row).wrapping_sub(1), (left + column).wrapping_sub(1));
            (y < height && x < width).then(|| (image * height + y) * width + x)
        }
    };
    // Few squares stay in the cache, but wide weights come from memory and need many to be worth it.
    let (squares, most) = (
        count * down * across,
        if channels <= 64 {
            24
        } else if channels <= 128 {
            48
        } else {
            132
        },
    );
    let size = squares.div_ceil(squares.div_ceil(most)).next_multiple_of(6);
    // A gap between the places keeps them in different sets of the cache.
    let [in_step, out_step] = [channels, outputs].map(|width| width + LINE);
    let (inputs, products) = (Scratch::new(size, PLACES * in_step), Scratch::new(size, PLACES * out_step));
    let zeros = Scratch::new(1, channels);
    zeros.all().fill(0.0);
    for block in blocks(squares, size) {
        let (inputs, products) =
            (inputs.corner(block.len(), PLACES * in_step), products.corner(block.len(), PLACES * out_step));
        for (line, pixel_at) in block.clone().map(pixels_of).enumerate() {
            let from =
                |place: usize| pixel_at(place / 6, place % 6).map_or(zeros.all().data, |pixel| start(pixels, pixel));
            // SAFETY: each pointer is to a whole row of `channels`, a multiple of the lanes, and `inputs` has the 36 places.
            unsafe { spread_square(std::array::from_fn(from), channels, start(inputs, line), in_step) };
        }
        for place in 0..PLACES {
            let (a, out) = (place * in_step..place * in_step + channels, place * out_step..place * out_step + outputs);
            multiply(inputs.columns_in(&a), panels, place * panels.rows / PLACES, None, products.columns_in(&out));
        }
        for (line, pixel_at) in block.map(pixels_of).enumerate() {
            let to = |place: usize| {
                pixel_at(place / 4 + 1, place % 4 + 1)
                    .map(|pixel| (start(out, pixel), residual.map(|all| start(all, pixel))))
            };
            // SAFETY: likewise, with rows of `outputs`.
            unsafe { gather_square(start(products, line), out_step, bias, std::array::from_fn(to), floor(finish)) };
        }
    }
    output
}

#[inline(always)]
fn start(matrix: Matrix, row: usize) -> *mut f32 {
    assert!(matrix.is_row_major());
    matrix.rows_in(&(row..row + 1)).data
}

/// # Safety
/// Each of `from` has `channels` values, and so has `to` after every `step`.
#[simd]
unsafe fn spread_square(from: [*mut f32; PLACES], channels: usize, to: *mut f32, step: usize) {
    for at in (0..channels).step_by(LANES) {
        let mut square = [[all(0.0); 6]; 6];
        for column in 0..6 {
            let mut values = [all(0.0); 6];
            for row in 0..6 {
                let place = from[6 * row + column];
                if column >= 2 {
                    // The next square's.
                    _mm_prefetch::<_MM_HINT_T1>(place.wrapping_add(at + 4 * channels).cast());
                }
                // SAFETY: the caller's.
                values[row] = Lanes(unsafe { isa::load(place.add(at)) });
            }
            let values = spread(values);
            for row in 0..6 {
                square[row][column] = values[row];
            }
        }
        for row in 0..6 {
            let values = spread(square[row]);
            for column in 0..6 {
                // SAFETY: the caller's.
                unsafe { isa::store(to.add((6 * row + column) * step + at), values[column].0) };
            }
        }
    }
}

/// An output pixel and its residual, unless it lies outside the image.
type Target = Option<(*mut f32, Option<*mut f32>)>;

/// # Safety
/// `from` has as many values as `bias` after every `step`, and so has each pointer of `to`.
#[simd]
unsafe fn gather_square(from: *mut f32, step: usize, bias: Matrix, to: [Target; 16], floor: Lanes) {
    for at in (0..bias.columns).step_by(LANES) {
        let (mut square, bias) = ([[all(0.0); 6]; 4], bias.row(0).get(at));
        for column in 0..6 {
            let mut values = [all(0.0); 6];
            for row in 0..6 {
                // SAFETY: the caller's.
                values[row] = Lanes(unsafe { isa::load(from.add((6 * row + column) * step + at)) });
            }
            let values = gather(values);
            for row in 0..4 {
                square[row][column] = values[row];
            }
        }
        for row in 0..4 {
            let values = gather(square[row]);
            for column in 0..4 {
                let Some((out, residual)) = to[4 * row + column] else { continue };
                // SAFETY: the caller's.
                unsafe {
                    let addend =
                        if let Some(residual) = residual { bias + Lanes(isa::load(residual.add(at))) } else { bias };
                    isa::store(out.add(at), floor.max(values[column] + addend).0);
                }
            }
        }
    }
}
