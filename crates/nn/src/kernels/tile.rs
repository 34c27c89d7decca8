//! The innermost loop of a matrix product: a few rows of the result, held in registers.

use std::{arch::x86_64::*, cell::Cell};

use super::{
    isa,
    lanes::{LANES, Lanes, all},
    matrix::Matrix,
    simd,
};

pub const WIDTH: usize = isa::TILE_VECTORS * LANES;

/// The most rows of a tile.
pub const fn height(columns: usize) -> usize {
    if columns > WIDTH - LANES { isa::TILE_SUMS / isa::TILE_VECTORS } else { 8 }
}

/// Bytes that are prefetched in each turn of the loop, which is about what memory delivers meanwhile.
const PREFETCH_STEP: usize = 2 * LANES;

thread_local!(static UPCOMING: Cell<[(usize, usize); 2]> = const { Cell::new([(0, 0); 2]) });

/// Has the next products fetch one or two matrices from memory while they compute.
pub fn prefetch<const N: usize>(matrices: [Matrix; N]) {
    let mut spans = [(0, 0); 2];
    for (span, matrix) in spans.iter_mut().zip(matrices) {
        let matrix = if matrix.is_row_major() { matrix } else { matrix.t() };
        if matrix.row_step <= 2 * matrix.columns {
            *span = (matrix.data.addr(), matrix.data.addr() + 4 * matrix.rows * matrix.row_step);
        }
    }
    UPCOMING.set(spans);
}

/// Where a loop of `turns` should prefetch, if anywhere.
fn next_prefetch(turns: usize) -> Option<*const i8> {
    let mut spans = UPCOMING.get();
    let (start, _) = spans.iter_mut().find(|(start, end)| start < end)?;
    let here = std::mem::replace(start, *start + turns * PREFETCH_STEP);
    UPCOMING.set(spans);
    Some(std::ptr::without_provenance(here))
}

/// `out = addend + scale·a·b`. If `paired`, each value of `a` and `b` is two bfloat16s along the axis that is summed.
pub struct Tile<'a> {
    pub a: Matrix<'a>,
    pub b: Matrix<'a>,
    pub paired: bool,
    pub scale: f32,
    pub addend: Option<Matrix<'a>>,
    pub out: Matrix<'a>,
}

impl Tile<'_> {
    #[inline]
    #[simd]
    pub fn compute(&self) {
        let Self { a, b, addend, out, .. } = *self;
        let fits = |matrix: Matrix| matrix.is_row_major() && (matrix.rows, matrix.columns) == (a.rows, b.columns);
        assert!(a.columns == b.rows && b.is_row_major() && fits(out) && addend.is_none_or(fits));
        const fn exists(rows: usize, vectors: usize, paired: bool) -> bool {
            vectors <= isa::TILE_VECTORS && rows <= height(vectors * LANES) && (isa::MAY_PAIR || !paired)
        }
        macro_rules! by_size {
            ($($vectors:literal: $($rows:literal)*;)*) => {
                match (out.columns.div_ceil(LANES), out.rows, self.paired, out.columns % LANES == 0) {
                    $($(
                        ($vectors, $rows, false, false) if const { exists($rows, $vectors, false) } => self.sized::<$rows, $vectors, false, false>(),
                        ($vectors, $rows, false, true) if const { exists($rows, $vectors, false) } => self.sized::<$rows, $vectors, false, true>(),
                        ($vectors, $rows, true, false) if const { exists($rows, $vectors, true) } => self.sized::<$rows, $vectors, true, false>(),
                        ($vectors, $rows, true, true) if const { exists($rows, $vectors, true) } => self.sized::<$rows, $vectors, true, true>(),
                    )*)*
                    _ => unreachable!("a tile is at most WIDTH by height()"),
                }
            };
        }
        by_size! {
            1: 1 2 3 4 5 6 7 8;
            2: 1 2 3 4 5 6 7 8;
            3: 1 2 3 4 5 6 7 8;
            4: 1 2 3 4 5 6;
        }
    }

    #[inline(never)]
    #[simd]
    #[allow(clippy::needless_range_loop)] // The indices are offsets too.
    fn sized<const ROWS: usize, const VECTORS: usize, const PAIRED: bool, const WHOLE: bool>(&self) {
        let Self { a, b, scale, addend, out, .. } = *self;
        let last = isa::first(out.columns - (VECTORS - 1) * LANES);
        let is_cut = |vector: usize| vector + 1 == VECTORS && !WHOLE;
        let place = |of: Matrix, row: usize, vector: usize| of.data.wrapping_add(row * of.row_step + vector * LANES);
        let ahead = next_prefetch(a.columns).unwrap_or(out.data.cast());
        let mut sums = [[all(0.0); VECTORS]; ROWS];
        // SAFETY: `compute` has checked the sizes, and lanes past the last column are masked. Only a processor that
        // has bfloat16 instructions pairs values.
        unsafe {
            let load = |of: Matrix, row: usize, vector: usize| {
                let place = place(of, row, vector);
                Lanes(if is_cut(vector) { isa::load_masked(last, place) } else { isa::load(place) })
            };
            // A short loop would be over before they arrive.
            for row in (0..ROWS).filter(|_| a.columns > 32) {
                for vector in 0..VECTORS {
                    _mm_prefetch::<_MM_HINT_T0>(place(out, row, vector).cast());
                }
            }
            for turn in 0..a.columns {
                _mm_prefetch::<_MM_HINT_T1>(ahead.wrapping_add(turn * PREFETCH_STEP));
                let mut line = [all(0.0); VECTORS];
                for vector in 0..VECTORS {
                    line[vector] = load(b, turn, vector);
                }
                for row in 0..ROWS {
                    let factor = all(*a.data.add(row * a.row_step + turn * a.column_step));
                    for (sum, line) in sums[row].iter_mut().zip(line) {
                        *sum = if PAIRED {
                            Lanes(isa::add_pairs(sum.0, factor.0, line.0))
                        } else {
                            factor.mul_add(line, *sum)
                        };
                    }
                }
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let start = match addend {
                        Some(addend) => load(addend, row, vector),
                        None => all(0.0),
                    };
                    let value = sums[row][vector].mul_add(all(scale), start);
                    let place = place(out, row, vector);
                    if is_cut(vector) { isa::store_masked(place, last, value.0) } else { isa::store(place, value.0) }
                }
            }
        }
    }
}
