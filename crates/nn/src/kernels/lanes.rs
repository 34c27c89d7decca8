//! Sixteen floats in a register.

use std::{
    arch::x86_64::*,
    f32::consts::LOG2_E,
    ops::{Add, Div, Mul, Sub},
};

pub const LANES: usize = 16;

/// Only functions that enable AVX-512 can make one, so whoever holds one may use those instructions.
#[derive(Clone, Copy)]
pub struct Lanes(pub __m512);

macro_rules! operators {
    ($($operator:ident $method:ident $intrinsic:ident,)*) => {$(
        impl $operator for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: see `Lanes`.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}

operators! {
    Add add _mm512_add_ps,
    Sub sub _mm512_sub_ps,
    Mul mul _mm512_mul_ps,
    Div div _mm512_div_ps,
}

#[inline]
#[target_feature(enable = "avx512f")]
pub fn all(value: f32) -> Lanes {
    Lanes(_mm512_set1_ps(value))
}

/// The first `count` lanes, or all.
#[inline(always)]
pub fn first(count: usize) -> __mmask16 {
    ((1u32 << count.min(LANES)) - 1) as u16
}

impl Lanes {
    /// `self·factor + addend`.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(_mm512_fmadd_ps(self.0, factor.0, addend.0))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn max(self, other: Self) -> Self {
        Self(_mm512_max_ps(self.0, other.0))
    }

    /// `self` in the lanes of `mask`, and `other` in the rest.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn or_else(self, mask: __mmask16, other: Self) -> Self {
        Self(_mm512_mask_mov_ps(other.0, mask, self.0))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn exceeds(self, other: Self) -> __mmask16 {
        _mm512_cmp_ps_mask::<_CMP_GT_OQ>(self.0, other.0)
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn sum(self) -> f32 {
        _mm512_reduce_add_ps(self.0)
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn largest(self) -> f32 {
        _mm512_reduce_max_ps(self.0)
    }

    /// Within 3e-7 of the true value, relatively. Below e⁻⁶⁰ it is 0, which keeps slow subnormals out of products.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn exp(self) -> Self {
        // ln 2 in two parts, the first so short that its multiples are exact.
        const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
        let x = Self(_mm512_min_ps(all(88.0).0, self.0));
        let power = Self(_mm512_roundscale_ps::<0>((x * all(LOG2_E)).0));
        let rest = power.mul_add(all(-LN_2[1]), power.mul_add(all(-LN_2[0]), x));
        let mut series = all(1.0 / 720.0);
        for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
            series = series.mul_add(rest, all(coefficient));
        }
        Self(_mm512_maskz_scalef_ps(!all(-60.0).exceeds(x), series.0, power.0))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn sigmoid(self) -> Self {
        all(1.0) / (all(1.0) + (all(0.0) - self).exp())
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn tanh(self) -> Self {
        (self + self).sigmoid().mul_add(all(2.0), all(-1.0))
    }
}
