//! A register of floats.

use std::{
    f32::consts::LOG2_E,
    ops::{Add, Div, Mul, Sub},
};

pub use super::isa::LANES;
use super::{isa, simd};

/// Only functions that enable the instruction set can make one, so whoever holds one may use those instructions.
#[derive(Clone, Copy)]
pub struct Lanes(pub isa::Floats);

macro_rules! operators {
    ($($operator:ident $method:ident,)*) => {$(
        impl $operator for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: see `Lanes`.
                Self(unsafe { isa::$method(self.0, other.0) })
            }
        }
    )*};
}

operators! {
    Add add,
    Sub sub,
    Mul mul,
    Div div,
}

#[inline]
#[simd]
pub fn all(value: f32) -> Lanes {
    Lanes(isa::all(value))
}

#[inline]
#[simd]
pub fn word(value: u32) -> isa::Words {
    isa::all_words(value as i32)
}

impl Lanes {
    /// `self·factor + addend`.
    #[inline]
    #[simd]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(isa::mul_add(self.0, factor.0, addend.0))
    }

    #[inline]
    #[simd]
    pub fn max(self, other: Self) -> Self {
        Self(isa::max(self.0, other.0))
    }

    /// `self` in the lanes of `mask`, and `other` in the rest.
    #[inline]
    #[simd]
    pub fn or_else(self, mask: isa::Mask, other: Self) -> Self {
        Self(isa::choose(mask, other.0, self.0))
    }

    #[inline]
    #[simd]
    pub fn exceeds(self, other: Self) -> isa::Mask {
        isa::exceeds(self.0, other.0)
    }

    #[inline]
    #[simd]
    pub fn sum(self) -> f32 {
        isa::sum(self.0)
    }

    #[inline]
    #[simd]
    pub fn largest(self) -> f32 {
        isa::largest(self.0)
    }

    /// Within 3e-7 of the true value, relatively. Below e⁻⁶⁰ it is 0, which keeps slow subnormals out of products.
    #[inline]
    #[simd]
    pub fn exp(self) -> Self {
        // ln 2 in two parts, the first so short that its multiples are exact.
        const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
        let x = Self(isa::min(all(88.0).0, self.0));
        let power = Self(isa::round((x * all(LOG2_E)).0));
        let rest = power.mul_add(all(-LN_2[1]), power.mul_add(all(-LN_2[0]), x));
        let mut series = all(1.0 / 720.0);
        for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
            series = series.mul_add(rest, all(coefficient));
        }
        all(0.0).or_else(all(-60.0).exceeds(x), Self(isa::times_power_of_two(series.0, power.0)))
    }

    #[inline]
    #[simd]
    pub fn sigmoid(self) -> Self {
        all(1.0) / (all(1.0) + (all(0.0) - self).exp())
    }

    #[inline]
    #[simd]
    pub fn tanh(self) -> Self {
        (self + self).sigmoid().mul_add(all(2.0), all(-1.0))
    }
}
