//! What the kernels take from AVX-512. `avx2.rs` has the same names.

pub use std::arch::x86_64::{
    __m512 as Floats, __m512i as Words, __mmask16 as Mask, _mm512_add_epi32 as add_words, _mm512_add_ps as add,
    _mm512_and_si512 as and, _mm512_castps_si512 as to_bits, _mm512_castsi512_ps as from_bits,
    _mm512_cmpge_epu32_mask as at_least, _mm512_div_ps as div, _mm512_fmadd_ps as mul_add, _mm512_loadu_ps as load,
    _mm512_mask_blend_ps as choose, _mm512_mask_storeu_ps as store_masked, _mm512_maskz_loadu_ps as load_masked,
    _mm512_max_ps as max, _mm512_min_ps as min, _mm512_mul_ps as mul, _mm512_mullo_epi32 as mul_words,
    _mm512_reduce_add_ps as sum, _mm512_reduce_max_ps as largest, _mm512_scalef_ps as times_power_of_two,
    _mm512_set1_epi32 as all_words, _mm512_set1_ps as all, _mm512_srlv_epi32 as shift_right, _mm512_storeu_ps as store,
    _mm512_sub_ps as sub, _mm512_xor_si512 as xor,
};
use std::arch::{asm, x86_64::*};

use super::{
    lanes::{self, Lanes},
    matrix::Matrix,
    simd,
};

pub const LANES: usize = 16;
/// Of a tile: its most vectors across, and the registers for its sums.
pub const TILE_VECTORS: usize = 4;
pub const TILE_SUMS: usize = 24;
/// Values that are held in the second-level cache.
pub const CACHED: usize = 128 << 10;
pub const MAY_PAIR: bool = true;

pub fn is_present() -> bool {
    is_x86_feature_detected!("avx512f")
}

/// The first `count` lanes, or all.
#[inline]
#[simd]
pub fn first(count: usize) -> Mask {
    ((1u32 << count.min(LANES)) - 1) as u16
}

#[inline]
#[simd]
pub fn exceeds(a: Floats, b: Floats) -> Mask {
    _mm512_cmp_ps_mask::<_CMP_GT_OQ>(a, b)
}

#[inline]
#[simd]
pub fn any(mask: Mask) -> bool {
    mask != 0
}

#[inline]
#[simd]
pub fn round(values: Floats) -> Floats {
    _mm512_roundscale_ps::<0>(values)
}

/// Each lane's number.
#[inline]
#[simd]
pub fn counting() -> Words {
    _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
}

/// Reads the lines of a square, and writes those of its transpose.
///
/// # Safety
/// The processor has this instruction set.
#[inline(always)]
pub unsafe fn transpose(read: impl Fn(usize) -> Floats, write: impl Fn(usize, Floats)) {
    macro_rules! each_line {
        ($line:ident => $value:expr) => { each_line!($line => $value; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15) };
        ($line:ident => $value:expr; $($index:literal)*) => { [$({ let $line: usize = $index; $value }),*] };
    }
    // SAFETY: the caller's.
    unsafe {
        let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        let riffles = [low, _mm512_add_epi32(low, _mm512_set1_epi32(8))];
        let mut square = each_line!(line => read(line));
        // Riffling the two halves four times transposes the square.
        for _ in 0..4 {
            square =
                each_line!(line => _mm512_permutex2var_ps(square[line / 2], riffles[line % 2], square[line / 2 + 8]));
        }
        each_line!(line => write(line, square[line]));
    }
}

/// `sum` plus the dot products of pairs of bfloat16s.
///
/// # Safety
/// The processor has AVX-512 BF16.
#[inline]
#[simd]
pub unsafe fn add_pairs(mut sum: Floats, a: Floats, b: Floats) -> Floats {
    // SAFETY: the caller's. The intrinsic would require bfloat16 of the float32 loop too.
    unsafe {
        asm!("vdpbf16ps {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack))
    };
    sum
}

/// Rounds to bfloat16, and puts each two rows' values together in one row of `to`, which has the same layout.
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
pub fn pair_up(from: Matrix, to: Matrix) {
    // SAFETY: all three are 64 bytes, of any bits.
    let rounded = |low: Lanes, high: Lanes| unsafe {
        std::mem::transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(high.0, low.0))
    };
    if from.is_row_major() {
        let riffle = _mm512_or_si512(counting(), _mm512_slli_epi32::<16>(add_words(counting(), all_words(16))));
        for (pair, to) in to.each_row().enumerate() {
            let (even, odd) =
                (from.streamed_row(2 * pair), (2 * pair + 1 < from.rows).then(|| from.streamed_row(2 * pair + 1)));
            to.write(|at| {
                let both = rounded(even.get(at), odd.map_or(lanes::all(0.0), |odd| odd.get(at)));
                Lanes(from_bits(_mm512_permutexvar_epi16(riffle, both)))
            });
        }
    } else {
        for (column, to) in to.t().each_row().enumerate() {
            let from = from.t().streamed_row(column);
            to.write(|at| Lanes(from_bits(rounded(from.get(2 * at), from.get(2 * at + LANES)))));
        }
    }
}
