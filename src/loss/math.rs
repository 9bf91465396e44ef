//! exp and ln with no branches, tables or calls, so that a loop over them is vectorised.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// Adding this rounds a number to an integer, and leaves that integer in the lowest bits.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
/// ln 2 with its low bits clear, so that a product with any exponent is exact.
const LN_2_HIGH: f64 = f64::from_bits(LN_2.to_bits() & !0xffff_ffff);
/// The rest of ln 2. The last part is what `LN_2` itself lacks.
const LN_2_LOW: f64 = (LN_2 - LN_2_HIGH) + 2.319_046_813_846_3e-17;
/// The largest |x| for which e^x is taken. Within it the result is a normal number.
const LARGEST_EXPONENT: f64 = 708.0;

/// The Taylor coefficients of exp, 1/0!, 1/1!, …: enough for 17 digits within ±ln 2 / 2.
const EXP_SERIES: [f64; 14] = {
    let (mut series, mut n) = ([1.0; 14], 1);
    while n < 14 {
        series[n] = series[n - 1] / n as f64;
        n += 1;
    }
    series
};

/// The coefficients 2/1, 2/3, 2/5, … of ln((1 + s) / (1 − s)) / s, in powers of s².
const LN_SERIES: [f64; 11] = {
    let (mut series, mut n) = ([2.0; 11], 1);
    while n < 11 {
        series[n] = 2.0 / (2 * n + 1) as f64;
        n += 1;
    }
    series
};

#[inline(always)]
pub(super) fn polynomial<const N: usize>(series: &[f64; N], x: f64) -> f64 {
    let mut sum = series[N - 1];
    for at in 1..N {
        sum = sum * x + series[N - 1 - at];
    }
    sum
}

/// Returns e^x, with x clamped to ±708.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    let x = x.clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT);
    let shifted = x * LOG2_E + ROUNDER;
    let twos = shifted - ROUNDER;
    let rest = (x - twos * LN_2_HIGH) - twos * LN_2_LOW;
    polynomial(&EXP_SERIES, rest) * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

/// Returns ln |x|. At 0 it is about −709, so that 0·ln 0 is 0.
#[inline(always)]
pub fn ln(x: f64) -> f64 {
    // |x| = fraction · 2^twos, with the fraction from √½ to √2.
    let lowest = FRAC_1_SQRT_2.to_bits();
    let bits = x.abs().to_bits() + (1f64.to_bits() - lowest);
    let twos = f64::from_bits(ROUNDER.to_bits() | (bits >> 52)) - (ROUNDER + 1023.0);
    let fraction = f64::from_bits((bits & ((1 << 52) - 1)) + lowest);
    let s = (fraction - 1.0) / (fraction + 1.0);
    twos * LN_2_HIGH + (s * polynomial(&LN_SERIES, s * s) + twos * LN_2_LOW)
}

/// Returns ln(1 + x) for x from 0 to 1, with a relative error near 1e-16 even for small x.
#[inline(always)]
pub fn ln_1p(x: f64) -> f64 {
    let sum = 1.0 + x;
    ln(sum) + (x - (sum - 1.0)) * (1.0 - 0.5 * x)
}

/// The Taylor coefficients of (e^x − 1 − x) / x²: enough for 17 digits within ±1.
const EXP_REMAINDER: [f64; 18] = {
    let (mut series, mut n) = ([0.5; 18], 1);
    while n < 18 {
        series[n] = series[n - 1] / (n + 2) as f64;
        n += 1;
    }
    series
};

/// Returns (e^x − 1 − x) / x² for x from −1 to 1.
#[inline(always)]
pub fn exp_past_linear(x: f64) -> f64 {
    polynomial(&EXP_REMAINDER, x)
}

/// Returns ln((base + rise) / base), where `sum` is base + rise and both are above 0.
#[inline(always)]
pub fn ln_ratio(sum: f64, rise: f64, base: f64) -> f64 {
    let share = rise / base;
    let near = 1.0 + share;
    if share.abs() < 0.5 { ln(near) + (share - (near - 1.0)) / near } else { ln(sum) - ln(base) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_and_ln_match_the_standard_library() {
        let close = |got: f64, exact: f64| (got - exact).abs() <= 6e-16 * exact.abs();
        for step in -70_000..70_000 {
            for x in [f64::from(step) * 0.010_003, f64::from(step) * 1.7e-5] {
                assert!(close(exp(x), x.exp()), "exp {x}");
                assert!(close(ln(x.exp()), x.exp().ln()), "ln of exp {x}");
                assert!(x > 0.0 || close(ln_1p(x.exp()), x.exp().ln_1p()), "ln_1p of exp {x}");
            }
        }
        assert_eq!([exp(0.0), ln(1.0), 0.0 * ln(0.0), 0.0 * ln(-0.0)], [1.0, 0.0, 0.0, 0.0]);
        assert!(exp(1e300).is_finite() && exp(-1e300) > 0.0 && exp(f64::NAN).is_nan());
    }
}
