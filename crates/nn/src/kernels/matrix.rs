//! Views of float32 memory. Like `Cell`s they may overlap and be written through, so they hand out no references.

use std::{arch::x86_64::*, marker::PhantomData, ops::Range};

use tch::Tensor;

pub use super::threads::blocks;
use super::{
    isa,
    lanes::{LANES, Lanes, all},
    row::{LINE, Row},
    simd,
};
pub use crate::shim::blank;
use crate::shim::{self, Layout};

pub fn layout(tensor: &Tensor) -> Layout {
    shim::layout(tensor).expect("kernels take float32 tensors on the CPU")
}

/// The same values, with each row's side by side.
pub fn by_rows(tensor: &Tensor) -> Tensor {
    if layout(tensor).steps[2] == 1 { tensor.shallow_clone() } else { tensor.contiguous() }
}

#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub(super) data: *mut f32,
    pub rows: usize,
    pub columns: usize,
    pub(super) row_step: usize,
    pub(super) column_step: usize,
    owner: PhantomData<&'a ()>,
}

// SAFETY: `threads::split` is the only way to another thread, and its parts write to separate places.
unsafe impl Send for Matrix<'_> {}
// SAFETY: as above.
unsafe impl Sync for Matrix<'_> {}

impl<'a> Matrix<'a> {
    #[inline(always)]
    fn new(data: *mut f32, [rows, columns]: [usize; 2], [row_step, column_step]: [usize; 2]) -> Self {
        // An axis of one is never stepped along, so it may as well be the contiguous one.
        let step = |size, step| if size == 1 { 1 } else { step };
        let (row_step, column_step) = (step(rows, row_step), step(columns, column_step));
        Self { data, rows, columns, row_step, column_step, owner: PhantomData }
    }

    /// Each matrix of a batch. A matrix is a batch of one, and a vector a matrix of one row.
    pub fn batch(tensor: &'a Tensor) -> impl Iterator<Item = Self> {
        let Layout { data, sizes: [count, sizes @ ..], steps: [step, steps @ ..], .. } = layout(tensor);
        (0..count).map(move |index| Self::new(data.wrapping_add(index * step), sizes, steps))
    }

    pub fn of(tensor: &'a Tensor) -> Self {
        let Layout { data, sizes: [count, sizes @ ..], steps: [_, steps @ ..], .. } = layout(tensor);
        assert_eq!(count, 1);
        Self::new(data, sizes, steps)
    }

    /// The one row of this matrix, `rows` times.
    #[inline(always)]
    pub fn repeated(self, rows: usize) -> Self {
        assert_eq!(self.rows, 1);
        Self::new(self.data, [rows, self.columns], [0, self.column_step])
    }

    #[inline(always)]
    pub fn t(self) -> Self {
        Self::new(self.data, [self.columns, self.rows], [self.column_step, self.row_step])
    }

    #[inline(always)]
    pub fn part(self, rows: &Range<usize>, columns: &Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let data = self.data.wrapping_add(rows.start * self.row_step + columns.start * self.column_step);
        Self::new(data, [rows.len(), columns.len()], [self.row_step, self.column_step])
    }

    #[inline(always)]
    pub fn rows_in(self, rows: &Range<usize>) -> Self {
        self.part(rows, &(0..self.columns))
    }

    #[inline(always)]
    pub fn columns_in(self, columns: &Range<usize>) -> Self {
        self.part(&(0..self.rows), columns)
    }

    /// As many rows as `rows` has, starting where it ends, as far as there are any.
    #[inline(always)]
    pub fn rows_after(self, rows: &Range<usize>) -> Self {
        self.rows_in(&(rows.end..self.rows.min(rows.end + rows.len())))
    }

    #[inline(always)]
    pub fn is_row_major(self) -> bool {
        self.column_step == 1
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> Row<'a> {
        assert!(row < self.rows && self.is_row_major());
        // SAFETY: the row is part of this matrix.
        unsafe { Row::new(self.data.wrapping_add(row * self.row_step), self.columns) }
    }

    #[inline(always)]
    pub fn each_row(self) -> impl Iterator<Item = Row<'a>> {
        (0..self.rows).map(move |row| self.row(row))
    }

    /// A register of columns of the `N` rows from `row` on. What is outside the matrix is 0.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)] // The index is an offset too.
    pub fn column_run<const N: usize>(self, row: isize, column: usize) -> [Lanes; N] {
        let (columns, start) = (self.row(0).len.saturating_sub(column), self.data.wrapping_add(column));
        // SAFETY: lanes outside the matrix are masked.
        unsafe {
            let mut values = [all(0.0); N];
            let place = |index: usize| start.wrapping_offset((row + index as isize) * self.row_step as isize);
            if row >= 0 && row as usize + N <= self.rows && columns >= LANES {
                for index in 0..N {
                    values[index] = Lanes(isa::load(place(index)));
                }
            } else {
                for index in 0..N {
                    if ((row + index as isize) as usize) < self.rows {
                        values[index] = Lanes(isa::load_masked(isa::first(columns), place(index)));
                    }
                }
            }
            values
        }
    }

    /// The place may be outside the matrix.
    #[inline]
    #[simd]
    pub fn prefetch_at(self, row: usize, column: usize) {
        _mm_prefetch::<_MM_HINT_T1>(self.data.wrapping_add(row * self.row_step + column).cast());
    }

    /// A row, for a pass through a matrix that is not in the cache.
    #[inline]
    #[simd]
    pub fn streamed_row(self, row: usize) -> Row<'a> {
        const AHEAD: usize = 1024;
        let row = self.row(row);
        row.prefetch(self.row_step * (AHEAD >> row.len.ilog2()).max(1));
        row
    }

    #[inline(always)]
    fn place(self, row: usize, column: usize) -> *mut f32 {
        self.part(&(row..row + 1), &(column..column + 1)).data
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> f32 {
        // SAFETY: `part` checks the bounds.
        unsafe { *self.place(row, column) }
    }

    #[inline(always)]
    pub fn put(self, row: usize, column: usize, value: f32) {
        // SAFETY: `part` checks the bounds.
        unsafe { *self.place(row, column) = value };
    }

    #[simd]
    pub fn fill(self, value: f32) -> Self {
        self.each_row().for_each(|row| row.write(|_| all(value)));
        self
    }

    /// Adds up the rows, into the one row of `total`.
    #[simd]
    pub fn add_rows_to(self, total: Matrix) {
        let total = total.row(0);
        for row in (0..self.rows).map(|row| self.streamed_row(row)) {
            total.write(|at| total.get(at) + row.get(at));
        }
    }

    /// Copies from either layout into this row-major matrix.
    #[simd]
    pub fn copy_from(self, from: Matrix) -> Self {
        assert_eq!((self.rows, self.columns), (from.rows, from.columns));
        if from.is_row_major() {
            self.each_row().zip(from.each_row()).for_each(|(to, from)| to.write(|at| from.get(at)));
            return self;
        }
        let from = from.t();
        assert!(from.is_row_major() && self.is_row_major());
        for across in blocks(from.rows, LANES) {
            for down in blocks(self.rows, LANES) {
                let (from, to) = (from.part(&across, &down), self.part(&down, &across));
                if from.rows == LANES && to.rows == LANES {
                    // With sizes that the compiler can see, no check is left.
                    Matrix { rows: LANES, columns: LANES, ..from }.turn_square(Matrix {
                        rows: LANES,
                        columns: LANES,
                        ..to
                    });
                } else {
                    from.turn_square(to);
                }
            }
        }
        self
    }

    /// Writes the transpose of at most a register of rows and of columns.
    #[inline(always)]
    fn turn_square(self, to: Matrix) {
        // SAFETY: only `copy_from` calls this, and it has the instruction set.
        unsafe {
            isa::transpose(
                #[inline(always)]
                |line| if line < self.rows { self.row(line).get(0).0 } else { all(0.0).0 },
                #[inline(always)]
                |line, values| {
                    if line < to.rows {
                        to.row(line).set(0, Lanes(values));
                    }
                },
            );
        }
    }
}

#[repr(C, align(64))]
struct Line([f32; LINE]);

/// A kernel's own working memory. It has to be written before it is read.
pub struct Scratch {
    _memory: Vec<Line>,
    whole: Matrix<'static>,
}

impl Scratch {
    pub fn new(rows: usize, columns: usize) -> Self {
        // Long rows take an odd number of cache lines, or a column would fall into a few sets of the cache.
        let lines = columns.div_ceil(LINE) | usize::from(columns > 4 * LINE);
        let mut memory = Vec::<Line>::with_capacity(rows * lines);
        Self { whole: Matrix::new(memory.as_mut_ptr().cast(), [rows, columns], [lines * LINE, 1]), _memory: memory }
    }

    #[inline(always)]
    pub fn all(&self) -> Matrix<'_> {
        self.whole
    }

    #[inline(always)]
    pub fn corner(&self, rows: usize, columns: usize) -> Matrix<'_> {
        self.whole.part(&(0..rows), &(0..columns))
    }
}
