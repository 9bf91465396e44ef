//! Numbers of about 32 digits, each the unrounded sum of two `f64` (Dekker, 1971).

use std::ops::{Add, AddAssign, Div, Mul, Sub};

use fearless_simd::{Level, Simd, dispatch, f64x8, prelude::*};
use serde::{Deserialize, Serialize};

use crate::design::kernels::LANES;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[repr(C)]
pub struct DoubleDouble(f64, f64);

impl DoubleDouble {
    /// Returns a + b exactly.
    #[inline(always)]
    pub fn sum(a: f64, b: f64) -> Self {
        let high = a + b;
        let from_b = high - a;
        Self(high, (a - (high - from_b)) + (b - from_b))
    }

    /// Returns the product as a high and a low part, which may overlap.
    #[inline(always)]
    fn product(self, other: Self) -> (f64, f64) {
        let high = self.0 * other.0;
        (high, self.0.mul_add(other.0, -high) + (self.0 * other.1 + self.1 * other.0))
    }

    pub fn rounded(self) -> f64 {
        self.0
    }

    pub fn sqrt(self) -> Self {
        let root = Self::from(self.0.sqrt());
        Self::sum(root.0, (self - root * root).0 / (2.0 * root.0))
    }

    /// Returns the dot product Σ a·b, over the length of the shorter slice.
    pub fn dot(a: &[Self], b: &[Self]) -> Self {
        let len = a.len().min(b.len());
        dispatch!(Level::new(), simd => dot(simd, &a[..len], &b[..len]))
    }
}

/// Splits `values` into a vector of their high parts and a vector of their low parts.
#[inline(always)]
fn parts<S: Simd>(simd: S, values: &[DoubleDouble; LANES]) -> (f64x8<S>, f64x8<S>) {
    // SAFETY: `DoubleDouble` is two `f64` in a row, so both types are sixteen of them with no
    // padding.
    let flat = unsafe { &*std::ptr::from_ref(values).cast::<[[f64; LANES]; 2]>() };
    f64x8::load_array_ref(simd, &flat[0]).deinterleave(f64x8::load_array_ref(simd, &flat[1]))
}

/// Returns the dot product by vectorised [`DoubleDouble::product`] and [`DoubleDouble::sum`].
#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[DoubleDouble], b: &[DoubleDouble]) -> DoubleDouble {
    let ((a, last_a), (b, last_b)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let (mut high, mut low) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, 0.0));
    for (a, b) in a.iter().zip(b) {
        let (a, b) = (parts(simd, a), parts(simd, b));
        let product = a.0 * b.0;
        let rest = a.0.mul_add(b.1, a.1.mul_add(b.0, a.0.mul_add_precise(b.0, -product)));
        let sum = high + product;
        let added = sum - high;
        low += ((high - (sum - added)) + (product - added)) + rest;
        high = sum;
    }
    let mut total = DoubleDouble(0.0, low.reduce_sum());
    for &high in high.as_slice() {
        let DoubleDouble(sum, lost) = DoubleDouble::sum(total.0, high);
        total = DoubleDouble(sum, total.1 + lost);
    }
    total = DoubleDouble::sum(total.0, total.1);
    for (&a, &b) in last_a.iter().zip(last_b) {
        total += a * b;
    }
    total
}

impl From<f64> for DoubleDouble {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self(value, 0.0)
    }
}

impl Add for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let Self(high, low) = Self::sum(self.0, other.0);
        Self::sum(high, low + (self.1 + other.1))
    }
}

impl AddAssign for DoubleDouble {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for DoubleDouble {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(Self(-other.0, -other.1))
    }
}

impl Mul for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let (high, low) = self.product(other);
        Self::sum(high, low)
    }
}

impl Div for DoubleDouble {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let rough = self.0 / other.0;
        Self::sum(rough, (self - other * rough.into()).0 / other.0)
    }
}
