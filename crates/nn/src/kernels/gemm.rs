//! The matrix product: how its operands are cut into blocks and laid out for [`Tile`].
//!
//! A BLAS copies both operands into its own layout on every call. On a small bag that costs more than the
//! arithmetic, so operands are read in place where they can be. bfloat16 is rounded to while copying, so that tensors
//! and sums stay float32.

use std::ops::Range;

use milbench_core::spec::Precision;

use super::{
    isa,
    lanes::LANES,
    matrix::{Matrix, Scratch, blocks},
    operands::Form,
    simd, threads,
    tile::{self, Tile, WIDTH, prefetch},
};
use crate::ops::{charged, rounds};

/// Values of `b` that are prepared at once.
const PACKED: usize = isa::CACHED;
/// The longest run of the summed axis, and the rows of `a` that are prepared at once.
const DEPTH: usize = 512;
const STRIP: usize = 96;
/// Patches that are taken at once, when they are the rows of the result and when they are summed over.
const TALL: usize = 768;
const DEEP: usize = 256;

/// `addend + scale·a·b`, not yet computed.
#[derive(Clone, Copy)]
#[must_use]
pub struct Product<'a> {
    a: Matrix<'a>,
    b: Matrix<'a>,
    scale: f32,
    addend: Option<Matrix<'a>>,
    form: Form,
}

impl<'a> Matrix<'a> {
    pub fn times(self, b: Self, precision: Precision) -> Product<'a> {
        assert_eq!(self.columns, b.rows);
        let rounded = rounds(precision, [self.rows, self.columns, b.columns].map(|side| side as i64));
        Product { a: self, b, scale: 1.0, addend: None, form: if rounded { Form::bfloat16() } else { Form::Float32 } }
    }
}

impl<'a> Product<'a> {
    pub fn scaled(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    pub fn plus(self, addend: Option<Matrix<'a>>) -> Self {
        Self { addend, ..self }
    }

    #[simd]
    pub fn add_to(self, out: Matrix<'a>) {
        self.plus(Some(out)).write(out);
    }

    /// `out` and any addend have one layout.
    #[simd]
    pub fn write(self, out: Matrix<'a>) {
        let Self { a, b, addend, .. } = self;
        assert_eq!((out.rows, out.columns), (a.rows, b.columns));
        if !out.is_row_major() {
            return Self { a: b.t(), b: a.t(), addend: addend.map(Matrix::t), ..self }.write(out.t());
        }
        let work = a.rows * a.columns * b.columns;
        let compute = || {
            if a.rows >= b.columns {
                threads::split(a.rows, work, |rows| self.rows_in(&rows).streamed(out.rows_in(&rows)))
            } else {
                threads::split(b.columns, work, |columns| self.columns_in(&columns).streamed(out.columns_in(&columns)))
            }
        };
        // Only a backward pass is counted here; in a forward pass the operation has taken the count over.
        charged(|| work as i64, compute);
    }

    fn rows_in(self, rows: &Range<usize>) -> Self {
        Self { a: self.a.rows_in(rows), addend: self.addend.map(|addend| addend.rows_in(rows)), ..self }
    }

    fn columns_in(self, columns: &Range<usize>) -> Self {
        Self { b: self.b.columns_in(columns), addend: self.addend.map(|addend| addend.columns_in(columns)), ..self }
    }

    /// A run of the summed axis. All but the first add to `out`.
    fn terms_in(self, terms: &Range<usize>, out: Matrix<'a>) -> Self {
        let addend = if terms.start == 0 { self.addend } else { Some(out) };
        Self { a: self.a.columns_in(terms), b: self.b.rows_in(terms), addend, ..self }
    }

    /// Goes along the bag, if an axis is as long as one, while the next patches are fetched.
    #[simd]
    fn streamed(self, out: Matrix<'a>) {
        let Self { a, b, .. } = self;
        match a.rows.max(a.columns).max(b.columns) {
            longest if longest <= 2 * TALL => self.by_cheapest_way(out),
            longest if longest == a.rows => blocks(longest, TALL).for_each(|rows| {
                prefetch([a.rows_after(&rows)]);
                self.rows_in(&rows).by_cheapest_way(out.rows_in(&rows));
            }),
            longest if longest == a.columns => blocks(longest, DEEP * self.form.terms()).for_each(|terms| {
                prefetch([b.rows_after(&terms), a.t().rows_after(&terms)]);
                self.terms_in(&terms, out).by_cheapest_way(out);
            }),
            longest => blocks(longest, TALL).for_each(|columns| {
                prefetch([b.t().rows_after(&columns)]);
                self.columns_in(&columns).by_cheapest_way(out.columns_in(&columns));
            }),
        }
    }

    /// Tiles need the rows of `b` side by side. If they are not, and `a` is small, there are other ways than to turn `b`.
    #[simd]
    fn by_cheapest_way(self, out: Matrix<'a>) {
        let Self { a, b, addend, .. } = self;
        if !(a.is_row_major() && b.t().is_row_major()) {
            return self.by_tiles(out);
        }
        // In turns of the two multiply-add units. Turning a vector takes about eight.
        let (m, k, n, vectors) = (a.rows, a.columns, b.columns, |values: usize| values.div_ceil(LANES));
        let plain = k * vectors(n) * (8 + m);
        let swapped = (k + n) * vectors(m) * 8 + k * n * vectors(m);
        let dots = if self.form != Form::Float32 { usize::MAX } else { m * n * (vectors(k) * 3 / 2 + 10) };
        if dots < plain.min(swapped) {
            self.by_dots(out);
        } else if swapped < plain {
            let [turned, back] = [Scratch::new(n, m), Scratch::new(m, n)];
            Product { a: b.t(), b: a.t(), addend: None, ..self }.by_tiles(turned.all());
            let Some(addend) = addend else {
                out.copy_from(turned.all().t());
                return;
            };
            for (row, product) in back.all().copy_from(turned.all().t()).each_row().enumerate() {
                out.row(row).write(|at| product.get(at) + addend.row(row).get(at));
            }
        } else {
            self.by_tiles(out);
        }
    }

    #[simd]
    fn by_dots(self, out: Matrix<'a>) {
        const AT_ONCE: usize = 8;
        let Self { a, b, scale, addend, .. } = self;
        let (few, many, addend, out) =
            if a.rows <= b.columns { (a, b.t(), addend, out) } else { (b.t(), a, addend.map(Matrix::t), out.t()) };
        for group in blocks(many.rows, AT_ONCE) {
            let mut others = [many.row(group.start); AT_ONCE];
            for (index, other) in others.iter_mut().enumerate() {
                *other = many.row((group.start + index).min(group.end - 1));
            }
            for (index, row) in few.each_row().enumerate() {
                let sums = row.dots(&others, AT_ONCE * many.row_step);
                for (other, sum) in group.clone().zip(sums) {
                    out.put(index, other, addend.map_or(0.0, |addend| addend.at(index, other)) + scale * sum);
                }
            }
        }
    }

    #[simd]
    fn by_tiles(self, out: Matrix<'a>) {
        let Self { a, b, form, .. } = self;
        let in_place = form == Form::Float32 && b.is_row_major() && (a.rows <= 48 || b.rows * b.row_step <= PACKED / 4);
        // A wide `b` that is read once goes a few rows at a time, which the processor can prefetch.
        let most = if in_place && b.rows * b.columns > PACKED / 4 { 32 } else { DEPTH * form.terms() };
        let depth = a.columns.div_ceil(a.columns.div_ceil(most)).next_multiple_of(2);
        let width = if in_place { b.columns } else { PACKED * form.terms() / depth / WIDTH * WIDTH };
        for terms in blocks(a.columns, depth) {
            for columns in blocks(b.columns, width) {
                self.terms_in(&terms, out).columns_in(&columns).block(in_place, out.columns_in(&columns));
            }
        }
    }

    /// For a `b` that fits the cache.
    #[simd]
    fn block(self, in_place: bool, out: Matrix<'a>) {
        let Self { a, b, scale, addend, form } = self;
        let depth = a.columns.div_ceil(form.terms());
        let panels = blocks(b.columns, WIDTH);
        let packed = (!in_place).then(|| Scratch::new(b.columns.div_ceil(WIDTH) * depth, WIDTH));
        let panel = |columns: &Range<usize>| match &packed {
            None => b.columns_in(columns),
            Some(packed) => {
                let start = columns.start / WIDTH * depth;
                packed.all().part(&(start..start + depth), &(0..columns.len()))
            }
        };
        if !in_place {
            panels.clone().for_each(|columns| form.lay_out(b.columns_in(&columns), panel(&columns)));
        }
        // A column-major `a` takes a cache line for each term, which is too many if it is read again and again.
        let copies_a = form != Form::Float32 || (!a.is_row_major() && b.columns > WIDTH && depth > 64);
        let copy = copies_a.then(|| Scratch::new(STRIP.min(a.rows), depth));
        for rows in blocks(a.rows, STRIP) {
            let strip = copy.as_ref().map_or(a.rows_in(&rows), |copy| copy.corner(rows.len(), depth));
            if copies_a {
                form.lay_out(a.rows_in(&rows).t(), strip.t());
            }
            let height = rows.len().div_ceil(rows.len().div_ceil(tile::height(b.columns)));
            for within in blocks(rows.len(), height) {
                let (a, rows) = (strip.rows_in(&within), rows.start + within.start..rows.start + within.end);
                for columns in panels.clone() {
                    let (addend, out) = (addend.map(|addend| addend.part(&rows, &columns)), out.part(&rows, &columns));
                    Tile { a, b: panel(&columns), paired: form == Form::Paired, scale, addend, out }.compute();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use milbench_core::random::Key;
    use tch::Kind;

    use super::*;
    use crate::{params::Init, shim::blank};

    #[test]
    fn bf16_is_the_exact_product_of_rounded_operands_with_or_without_its_instructions() {
        if !isa::is_present() {
            // Past the test harness, which would hide it.
            return writeln!(std::io::stderr(), "not run on this processor: {}", module_path!()).unwrap();
        }
        let [a, b] = [[70, 1301], [90, 1301]].map(|shape| Init::Normal(1.0).draw(&shape, Key::new(shape[0] as u64)));
        let [exact_a, exact_b] = [&a, &b].map(|operand| operand.to_kind(Kind::BFloat16).to_kind(Kind::Double));
        for form in [Form::Rounded, Form::bfloat16()] {
            let out = blank(&[70, 90]);
            let product = Product { form, ..Matrix::of(&a).times(Matrix::of(&b).t(), Precision::Bf16) };
            // SAFETY: checked above.
            unsafe { product.write(Matrix::of(&out)) };
            assert!((out - exact_a.mm(&exact_b.tr())).abs().max().double_value(&[]) < 1e-3, "{form:?}");
        }
    }
}
