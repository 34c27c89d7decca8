//! A row of a matrix, a register at a time.

use std::{arch::x86_64::*, marker::PhantomData};

use super::{
    isa,
    lanes::{LANES, Lanes, all},
    simd,
};

/// Values in a line of the cache.
pub const LINE: usize = 16;

/// Values side by side. Lanes past its end read as 0 and are not written.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    data: *mut f32,
    pub len: usize,
    owner: PhantomData<&'a ()>,
}

impl Row<'_> {
    /// # Safety
    /// `len` values from `data` on stay valid for as long as the row does.
    #[inline(always)]
    pub unsafe fn new(data: *mut f32, len: usize) -> Self {
        Self { data, len, owner: PhantomData }
    }

    /// Where each vector starts.
    #[inline(always)]
    pub fn places(self) -> impl Iterator<Item = usize> {
        (0..self.len.div_ceil(LANES)).map(|vector| vector * LANES)
    }

    #[inline(always)]
    fn is_whole(self, at: usize) -> bool {
        at / LANES < self.len / LANES && at.is_multiple_of(LANES)
    }

    #[inline]
    #[simd]
    fn inside(self, at: usize) -> isa::Mask {
        isa::first(self.len.saturating_sub(at))
    }

    #[inline]
    #[simd]
    pub fn get(self, at: usize) -> Lanes {
        let place = self.data.wrapping_add(at);
        // SAFETY: lanes outside the row are masked. A mask is slow, so it is used only there.
        Lanes(unsafe { if self.is_whole(at) { isa::load(place) } else { isa::load_masked(self.inside(at), place) } })
    }

    #[inline]
    #[simd]
    pub fn set(self, at: usize, values: Lanes) {
        let place = self.data.wrapping_add(at);
        // SAFETY: as in `get`.
        unsafe {
            if self.is_whole(at) {
                isa::store(place, values.0)
            } else {
                isa::store_masked(place, self.inside(at), values.0)
            }
        }
    }

    /// Starts to fetch what lies `distance` values after this row. The processor's own prefetching stops at each page.
    #[inline]
    #[simd]
    pub fn prefetch(self, distance: usize) {
        for line in 0..self.len.div_ceil(LINE) {
            _mm_prefetch::<_MM_HINT_T0>(self.data.wrapping_add(distance + line * LINE).cast());
        }
    }

    #[inline]
    #[simd]
    pub fn write(self, mut values: impl FnMut(usize) -> Lanes) {
        for at in self.places() {
            self.set(at, values(at));
        }
    }

    #[inline]
    #[simd]
    pub fn scale(self, factor: f32) {
        self.write(|at| self.get(at) * all(factor));
    }

    /// The sum of `term` over the row's places.
    #[inline]
    #[simd]
    pub fn total(self, mut term: impl FnMut(usize) -> Lanes) -> f32 {
        // Two sums, since each addition has to wait for the last.
        let (mut sum, mut other) = (all(0.0), all(0.0));
        for at in self.places() {
            let more = other + term(at);
            (sum, other) = (if self.is_whole(at) { more } else { more.or_else(self.inside(at), other) }, sum);
        }
        (sum + other).sum()
    }

    #[inline]
    #[simd]
    pub fn dot(self, other: Row) -> f32 {
        self.total(|at| self.get(at) * other.get(at))
    }

    /// Its dot products with several rows, whose sums do not have to wait for each other.
    /// What lies `ahead` values after each is fetched meanwhile.
    #[inline]
    #[simd]
    pub fn dots<const N: usize>(self, others: &[Row; N], ahead: usize) -> [f32; N] {
        assert!(others.iter().all(|other| other.len == self.len));
        let (mut sums, mut totals) = ([all(0.0); N], [0.0; N]);
        for at in self.places() {
            for (sum, other) in sums.iter_mut().zip(others) {
                _mm_prefetch::<_MM_HINT_T0>(other.data.wrapping_add(at + ahead).cast());
                *sum = self.get(at).mul_add(Row { len: self.len, ..*other }.get(at), *sum);
            }
        }
        totals.iter_mut().zip(sums).for_each(|(total, sum)| *total = sum.sum());
        totals
    }

    /// The largest value, or `least`.
    #[inline]
    #[simd]
    pub fn largest(self, least: f32) -> f32 {
        let mut top = all(least);
        for at in self.places() {
            let higher = top.max(self.get(at));
            top = if self.is_whole(at) { higher } else { higher.or_else(self.inside(at), top) };
        }
        top.largest()
    }

    /// Replaces each value by `exp(value − shift)`, and gives their sum.
    #[inline]
    #[simd]
    pub fn exponentiate(self, shift: f32) -> f32 {
        self.total(|at| {
            let value = (self.get(at) - all(shift)).exp();
            self.set(at, value);
            value
        })
    }
}
