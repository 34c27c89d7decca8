//! Copies of a product's operands, in the form in which a tile multiplies them.

use std::arch::x86_64::*;

use super::{
    lanes::{LANES, Lanes, all},
    matrix::{Matrix, Scratch},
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
        if is_x86_feature_detected!("avx512bf16") { Self::Paired } else { Self::Rounded }
    }

    /// Terms of a sum in each value.
    pub fn terms(self) -> usize {
        if self == Self::Paired { 2 } else { 1 }
    }

    /// Copies `from`, whose rows are the terms of a sum, into the layout of `to`.
    #[target_feature(enable = "avx512f")]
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
        unsafe { pair_up(from, to) };
    }
}

/// To the nearest bfloat16, and to the even one of two.
#[inline]
#[target_feature(enable = "avx512f")]
fn round(values: Lanes) -> Lanes {
    let bits = _mm512_castps_si512(values.0);
    let nudge = _mm512_add_epi32(
        _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1)),
        _mm512_set1_epi32(0x7fff),
    );
    Lanes(_mm512_castsi512_ps(_mm512_and_si512(_mm512_add_epi32(bits, nudge), _mm512_set1_epi32(!0xffff))))
}

/// Rounds to bfloat16, and puts each two rows' values together in one row of `to`, which has the same layout.
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn pair_up(from: Matrix, to: Matrix) {
    // SAFETY: all three are 64 bytes, of any bits.
    let rounded = |low: Lanes, high: Lanes| unsafe {
        std::mem::transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(high.0, low.0))
    };
    if from.is_row_major() {
        let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        let riffle = _mm512_or_si512(lanes, _mm512_slli_epi32::<16>(_mm512_add_epi32(lanes, _mm512_set1_epi32(16))));
        for (pair, to) in to.each_row().enumerate() {
            let (even, odd) =
                (from.streamed_row(2 * pair), (2 * pair + 1 < from.rows).then(|| from.streamed_row(2 * pair + 1)));
            to.write(|at| {
                let both = rounded(even.get(at), odd.map_or(all(0.0), |odd| odd.get(at)));
                Lanes(_mm512_castsi512_ps(_mm512_permutexvar_epi16(riffle, both)))
            });
        }
    } else {
        for (column, to) in to.t().each_row().enumerate() {
            let from = from.t().streamed_row(column);
            to.write(|at| Lanes(_mm512_castsi512_ps(rounded(from.get(2 * at), from.get(2 * at + LANES)))));
        }
    }
}
