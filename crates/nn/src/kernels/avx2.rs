//! What the kernels take from AVX2. `avx512.rs` says what each name means.

use std::arch::x86_64::*;
pub use std::arch::x86_64::{
    __m256 as Floats, __m256i as Mask, __m256i as Words, _mm256_add_epi32 as add_words, _mm256_add_ps as add,
    _mm256_and_si256 as and, _mm256_castps_si256 as to_bits, _mm256_castsi256_ps as from_bits, _mm256_div_ps as div,
    _mm256_fmadd_ps as mul_add, _mm256_loadu_ps as load, _mm256_maskstore_ps as store_masked, _mm256_max_ps as max,
    _mm256_min_ps as min, _mm256_mul_ps as mul, _mm256_mullo_epi32 as mul_words, _mm256_set1_epi32 as all_words,
    _mm256_set1_ps as all, _mm256_srlv_epi32 as shift_right, _mm256_storeu_ps as store, _mm256_sub_ps as sub,
    _mm256_xor_si256 as xor,
};

use super::{matrix::Matrix, simd};

pub const LANES: usize = 8;
pub const TILE_VECTORS: usize = 2;
pub const TILE_SUMS: usize = 12;
pub const CACHED: usize = 64 << 10;
pub const MAY_PAIR: bool = false;

pub fn is_present() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

#[inline]
#[simd]
pub fn first(count: usize) -> Mask {
    _mm256_cmpgt_epi32(all_words(count.min(LANES) as i32), counting())
}

#[inline]
#[simd]
pub fn exceeds(a: Floats, b: Floats) -> Mask {
    to_bits(_mm256_cmp_ps::<_CMP_GT_OQ>(a, b))
}

#[inline]
#[simd]
pub fn at_least(a: Words, b: Words) -> Mask {
    _mm256_cmpeq_epi32(_mm256_max_epu32(a, b), a)
}

#[inline]
#[simd]
pub fn any(mask: Mask) -> bool {
    _mm256_movemask_ps(from_bits(mask)) != 0
}

#[inline]
#[simd]
pub fn choose(mask: Mask, outside: Floats, inside: Floats) -> Floats {
    _mm256_blendv_ps(outside, inside, from_bits(mask))
}

/// # Safety
/// The lanes of `mask` can be read.
#[inline]
#[simd]
pub unsafe fn load_masked(mask: Mask, place: *const f32) -> Floats {
    // SAFETY: the caller's.
    unsafe { _mm256_maskload_ps(place, mask) }
}

#[inline]
#[simd]
pub fn round(values: Floats) -> Floats {
    _mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(values)
}

/// For whole powers from −126 to 127.
#[inline]
#[simd]
pub fn times_power_of_two(values: Floats, powers: Floats) -> Floats {
    mul(values, from_bits(_mm256_slli_epi32::<23>(add_words(_mm256_cvtps_epi32(powers), all_words(127)))))
}

macro_rules! reduction {
    ($name:ident, $combine:ident) => {
        #[inline]
        #[simd]
        pub fn $name(values: Floats) -> f32 {
            let four = $combine(_mm256_castps256_ps128(values), _mm256_extractf128_ps::<1>(values));
            let two = $combine(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32($combine(two, _mm_movehdup_ps(two)))
        }
    };
}

reduction!(sum, _mm_add_ps);
reduction!(largest, _mm_max_ps);

#[inline]
#[simd]
pub fn counting() -> Words {
    _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)
}

/// # Safety
/// The processor has this instruction set.
#[inline(always)]
pub unsafe fn transpose(read: impl Fn(usize) -> Floats, write: impl Fn(usize, Floats)) {
    // SAFETY: the caller's.
    unsafe {
        // Four lines as two 4 × 4 squares, each transposed.
        macro_rules! quarter {
            ($first:literal) => {{
                let [a, b, c, d] = [read($first), read($first + 1), read($first + 2), read($first + 3)];
                let [low, high] = [
                    [_mm256_unpacklo_ps(a, c), _mm256_unpacklo_ps(b, d)],
                    [_mm256_unpackhi_ps(a, c), _mm256_unpackhi_ps(b, d)],
                ];
                [
                    _mm256_unpacklo_ps(low[0], low[1]),
                    _mm256_unpackhi_ps(low[0], low[1]),
                    _mm256_unpacklo_ps(high[0], high[1]),
                    _mm256_unpackhi_ps(high[0], high[1]),
                ]
            }};
        }
        let (upper, lower) = (quarter!(0), quarter!(4));
        for line in 0..4 {
            write(line, _mm256_permute2f128_ps::<0x20>(upper[line], lower[line]));
            write(line + 4, _mm256_permute2f128_ps::<0x31>(upper[line], lower[line]));
        }
    }
}

/// # Safety
/// It is never called: see `MAY_PAIR`.
pub unsafe fn add_pairs(_: Floats, _: Floats, _: Floats) -> Floats {
    unreachable!("AVX2 has no bfloat16")
}

/// # Safety
/// As above.
pub unsafe fn pair_up(_: Matrix, _: Matrix) {
    unreachable!("AVX2 has no bfloat16")
}
