//! Copies of a product's operands, in the form in which a tile multiplies them.

use super::{
    isa,
    lanes::{Lanes, word},
    matrix::{Matrix, Scratch},
    simd,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Float32,
    /// Two bfloat16s in the place of one float32.
    Paired,
    /// Float32s that have been rounded to bfloat16. It is no faster, but bf16 then means the same on every processor.
    Rounded,
}

impl Form {
    pub fn bfloat16() -> Self {
        if isa::MAY_PAIR && is_x86_feature_detected!("avx512bf16") { Self::Paired } else { Self::Rounded }
    }

    /// Terms of a sum in each value.
    pub fn terms(self) -> usize {
        if self == Self::Paired { 2 } else { 1 }
    }

    /// Copies `from`, whose rows are the terms of a sum, into the layout of `to`.
    #[simd]
    pub fn lay_out(self, from: Matrix, to: Matrix) {
        if self != Self::Paired {
            let copy = if to.is_row_major() { to.copy_from(from) } else { to.t().copy_from(from.t()) };
            copy.each_row().filter(|_| self == Self::Rounded).for_each(|row| row.write(|at| round(row.get(at))));
        } else if from.is_row_major() == to.is_row_major() {
            self.pair(from, to);
        } else {
            let turned =
                if from.is_row_major() { Scratch::new(to.rows, to.columns) } else { Scratch::new(to.columns, to.rows) };
            let pairs = if from.is_row_major() { turned.all() } else { turned.all().t() };
            self.pair(from, pairs);
            Self::Float32.lay_out(pairs, to);
        }
    }

    fn pair(self, from: Matrix, to: Matrix) {
        assert_eq!([self, Self::bfloat16()], [Self::Paired; 2]);
        // SAFETY: just checked, and AVX-512 BF16 comes with BW.
        unsafe { isa::pair_up(from, to) };
    }
}

/// To the nearest bfloat16, and to the even one of two.
#[inline]
#[simd]
fn round(values: Lanes) -> Lanes {
    let bits = isa::to_bits(values.0);
    let nudge = isa::add_words(isa::and(isa::shift_right(bits, word(16)), word(1)), word(0x7fff));
    Lanes(isa::from_bits(isa::and(isa::add_words(bits, nudge), word(!0xffff))))
}
