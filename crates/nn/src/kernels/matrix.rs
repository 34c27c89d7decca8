//! Views of float32 memory. Like `Cell`s they may overlap and be written through, so they hand out no references.

use std::{arch::x86_64::*, marker::PhantomData, ops::Range};

use tch::{Kind, Tensor, kind::FLOAT_CPU};

use super::lanes::{LANES, Lanes, all, first};

/// `0..length` in runs of `size`.
#[inline(always)]
pub fn blocks(length: usize, size: usize) -> impl DoubleEndedIterator<Item = Range<usize>> + Clone {
    (0..length.div_ceil(size)).map(move |block| block * size..length.min((block + 1) * size))
}

/// A tensor whose values a kernel is about to write.
pub fn blank(shape: &[usize]) -> Tensor {
    Tensor::empty(Vec::from_iter(shape.iter().map(|&size| size as i64)), FLOAT_CPU)
}

/// The same values, with each row's side by side.
pub fn by_rows(tensor: &Tensor) -> Tensor {
    if tensor.stride().last() == Some(&1) { tensor.shallow_clone() } else { tensor.contiguous() }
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
    pub fn batch(tensor: &'a Tensor) -> impl Iterator<Item = Self> + Clone + Send + Sync {
        assert!(tensor.kind() == Kind::Float && tensor.device() == tch::Device::Cpu && tensor.dim() <= 3);
        let last_three =
            |all: Vec<i64>| [3, 2, 1].map(|back| all.len().checked_sub(back).map_or(1, |at| all[at] as usize));
        let ([count, sizes @ ..], [step, steps @ ..]) = (last_three(tensor.size()), last_three(tensor.stride()));
        Self::new(tensor.data_ptr().cast(), sizes, steps).every(step, count)
    }

    fn every(self, step: usize, count: usize) -> impl Iterator<Item = Self> + Clone + Send + Sync {
        (0..count).map(move |index| {
            let first = self;
            Self { data: first.data.wrapping_add(index * step), ..first }
        })
    }

    pub fn of(tensor: &'a Tensor) -> Self {
        assert!(tensor.dim() <= 2);
        Self::batch(tensor).next().expect("a batch of one")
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
        Row { data: self.data.wrapping_add(row * self.row_step), len: self.columns, owner: PhantomData }
    }

    #[inline(always)]
    pub fn each_row(self) -> impl Iterator<Item = Row<'a>> {
        (0..self.rows).map(move |row| self.row(row))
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

    #[target_feature(enable = "avx512f")]
    pub fn fill(self, value: f32) -> Self {
        self.each_row().for_each(|row| row.write(|_| all(value)));
        self
    }

    /// Adds up the rows, into the one row of `total`.
    #[target_feature(enable = "avx512f")]
    pub fn add_rows_to(self, total: Matrix) {
        let total = total.row(0);
        self.each_row().for_each(|row| total.write(|at| total.get(at) + row.get(at)));
    }

    /// Copies from either layout into this row-major matrix.
    #[target_feature(enable = "avx512f")]
    pub fn copy_from(self, from: Matrix) -> Self {
        assert_eq!((self.rows, self.columns), (from.rows, from.columns));
        if from.is_row_major() {
            self.each_row().zip(from.each_row()).for_each(|(to, from)| to.write(|at| from.get(at)));
            return self;
        }
        let from = from.t();
        assert!(from.is_row_major() && self.is_row_major());
        let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
        for across in blocks(from.rows, LANES) {
            for down in blocks(self.rows, LANES) {
                let (from, to) = (from.part(&across, &down), self.part(&down, &across));
                let mask = |matrix: Matrix, line: usize| if line < matrix.rows { first(matrix.columns) } else { 0 };
                let start = |matrix: Matrix, line: usize| matrix.data.wrapping_add(line * matrix.row_step);
                let mut square = [all(0.0).0; LANES];
                for (line, values) in square.iter_mut().enumerate() {
                    // SAFETY: lanes outside the matrix are masked.
                    *values = unsafe { _mm512_maskz_loadu_ps(mask(from, line), start(from, line)) };
                }
                // Riffling the two halves four times transposes the square.
                for _ in 0..4 {
                    let before = square;
                    for line in 0..LANES / 2 {
                        square[2 * line] = _mm512_permutex2var_ps(before[line], low, before[line + LANES / 2]);
                        square[2 * line + 1] = _mm512_permutex2var_ps(before[line], high, before[line + LANES / 2]);
                    }
                }
                for (line, values) in square.iter().enumerate().take(to.rows) {
                    // SAFETY: as above.
                    unsafe { _mm512_mask_storeu_ps(start(to, line), first(to.columns), *values) };
                }
            }
        }
        self
    }
}

/// Values side by side. Lanes past its end read as 0 and are not written.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    data: *mut f32,
    pub len: usize,
    owner: PhantomData<&'a ()>,
}

impl Row<'_> {
    /// Where each vector starts.
    #[inline(always)]
    pub fn places(self) -> impl Iterator<Item = usize> {
        (0..self.len.div_ceil(LANES)).map(|vector| vector * LANES)
    }

    #[inline(always)]
    pub fn inside(self, at: usize) -> __mmask16 {
        first(self.len.saturating_sub(at))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn get(self, at: usize) -> Lanes {
        // SAFETY: lanes outside the row are masked.
        Lanes(unsafe { _mm512_maskz_loadu_ps(self.inside(at), self.data.wrapping_add(at)) })
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn set(self, at: usize, values: Lanes) {
        // SAFETY: lanes outside the row are masked.
        unsafe { _mm512_mask_storeu_ps(self.data.wrapping_add(at), self.inside(at), values.0) };
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn write(self, mut values: impl FnMut(usize) -> Lanes) {
        for at in self.places() {
            self.set(at, values(at));
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn scale(self, factor: f32) {
        self.write(|at| self.get(at) * all(factor));
    }

    /// The sum of `term` over the row's places.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn total(self, mut term: impl FnMut(usize) -> Lanes) -> f32 {
        let mut sum = all(0.0);
        for at in self.places() {
            sum = (sum + term(at)).or_else(self.inside(at), sum);
        }
        sum.sum()
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn dot(self, other: Row) -> f32 {
        self.total(|at| self.get(at) * other.get(at))
    }

    /// The largest value, or `least`.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn largest(self, least: f32) -> f32 {
        let mut top = all(least);
        for at in self.places() {
            top = top.max(self.get(at)).or_else(self.inside(at), top);
        }
        top.largest()
    }

    /// Replaces each value by `exp(value − shift)`, and gives their sum.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn exponentiate(self, shift: f32) -> f32 {
        self.total(|at| {
            let value = (self.get(at) - all(shift)).exp();
            self.set(at, value);
            value
        })
    }
}

/// A kernel's own working memory. It has to be written before it is read.
pub struct Scratch {
    _memory: Vec<__m512>,
    whole: Matrix<'static>,
}

impl Scratch {
    pub fn new(rows: usize, columns: usize) -> Self {
        // Long rows take an odd number of cache lines, or a column would fall into a few sets of the cache.
        let lines = columns.div_ceil(LANES) | usize::from(columns > 4 * LANES);
        let mut memory = Vec::<__m512>::with_capacity(rows * lines);
        Self { whole: Matrix::new(memory.as_mut_ptr().cast(), [rows, columns], [lines * LANES, 1]), _memory: memory }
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
