//! Numbers of about 32 digits, each the unrounded sum of two `f64` (Dekker, 1971).

use std::ops::{Add, AddAssign, Div, Mul, Sub};

use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use super::kernels::LANES;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Wide(f64, f64);

impl Wide {
    /// a + b, exactly.
    #[inline(always)]
    pub fn sum(a: f64, b: f64) -> Self {
        let high = a + b;
        let from_b = high - a;
        Self(high, (a - (high - from_b)) + (b - from_b))
    }

    /// The product as two parts that may overlap.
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

    /// Σ a·b over the length of the shorter.
    pub fn dot(a: &[Self], b: &[Self]) -> Self {
        let len = a.len().min(b.len());
        dispatch!(Level::new(), _ => dot(&a[..len], &b[..len]))
    }
}

#[inline(always)]
fn dot(a: &[Wide], b: &[Wide]) -> Wide {
    let ((a, last_a), (b, last_b)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let (mut high, mut low) = ([0.0; LANES], [0.0; LANES]);
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            let product = a[lane].product(b[lane]);
            let sum = Wide::sum(high[lane], product.0);
            (high[lane], low[lane]) = (sum.0, low[lane] + (sum.1 + product.1));
        }
    }
    let mut total = Wide::default();
    for lane in 0..LANES {
        total += Wide(high[lane], low[lane]);
    }
    for (&a, &b) in last_a.iter().zip(last_b) {
        total += a * b;
    }
    total
}

impl From<f64> for Wide {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self(value, 0.0)
    }
}

impl Add for Wide {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let Self(high, low) = Self::sum(self.0, other.0);
        Self::sum(high, low + (self.1 + other.1))
    }
}

impl AddAssign for Wide {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Wide {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(Self(-other.0, -other.1))
    }
}

impl Mul for Wide {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let (high, low) = self.product(other);
        Self::sum(high, low)
    }
}

impl Div for Wide {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let rough = self.0 / other.0;
        Self::sum(rough, (self - other * rough.into()).0 / other.0)
    }
}
