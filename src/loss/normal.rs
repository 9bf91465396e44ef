//! The tail of the normal distribution, with no branches or calls, so that a loop over it is vectorised.

use std::f64::consts::{SQRT_2, TAU};

use super::math::{exp, ln, polynomial};

/// A probability is never taken below e to this power, so that its products stay normal numbers.
pub const LEAST_LOG_PROBABILITY: f64 = -600.0;

const PIVOT: f64 = 5.0;
/// The polynomial in t = (x − 5) / (x + 5) that equals (hazard − x)·(x + 5) at 26 Chebyshev nodes. Its
/// relative error is under 4e-15.
const EXCESS: [f64; 26] = [
    1.8650396712584156,
    -1.404603790452799,
    0.7386350010161727,
    -0.18497224415342037,
    -0.08631347412086368,
    0.11308979132376439,
    -0.04060625995669411,
    -0.014677292763315747,
    0.022232386520763012,
    -0.006933582021957143,
    -0.00404143353934589,
    0.004397989784657153,
    -0.0007887878824509611,
    -0.0010810368170351852,
    0.0007624392972885744,
    -4.62723633210005e-06,
    -0.00024118432173787297,
    0.00011073833258317664,
    2.8881264488786666e-05,
    -4.653039918744737e-05,
    7.424145107734284e-06,
    1.0298807471886039e-05,
    -3.803604252888996e-06,
    -1.1464668953165346e-06,
    5.419302770205377e-07,
    3.005530073927911e-08,
];

/// The distribution beyond some x of 0 or more.
pub struct Tail {
    pub probability: f64,
    pub log_probability: f64,
    /// The density at x over the probability, which is the inverse Mills ratio.
    pub hazard: f64,
    /// The hazard less x.
    pub excess: f64,
}

#[inline(always)]
pub fn tail(x: f64) -> Tail {
    let scale = (x + PIVOT).recip();
    let excess = polynomial(&EXCESS, (x - PIVOT) * scale) * scale;
    let hazard = x + excess;
    let log_probability = -0.5 * x * x - ln(hazard * TAU.sqrt());
    let probability = exp(log_probability.max(LEAST_LOG_PROBABILITY));
    Tail { probability, log_probability, hazard, excess }
}

pub fn cdf(x: f64) -> f64 {
    let beyond = tail(x.abs()).log_probability.exp();
    if x < 0.0 { beyond } else { 1.0 - beyond }
}

pub fn quantile(probability: f64) -> f64 {
    -SQRT_2 * statrs::function::erf::erfc_inv(2.0 * probability)
}

/// Returns [`cdf`] as a formula would spell it, to 7.5e-8 (Abramowitz and Stegun, 26.2.17).
pub fn cdf_formula(x: &str) -> String {
    const SERIES: [f64; 5] = [0.31938153, -0.356563782, 1.781477937, -1.821255978, 1.330274429];
    let series = SERIES.iter().rev().fold("0".to_owned(), |inner, part| {
        format!("({part} + {inner}) / (1 + 0.2316419 * abs({x}))")
    });
    format!("abs(({x} >= 0) - exp(-0.5 * {x}^2) / {} * {series})", TAU.sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_matches_mpmath() {
        // These are ncdf(-x) and npdf(x) / ncdf(-x) - x, at 50 digits.
        for (x, probability, excess) in [
            (0.0, 0.5, 0.797884560802865),
            (0.5, 0.308537538725987, 0.641077770368064),
            (2.0, 0.0227501319481792, 0.373215532822841),
            (6.0, 9.86587645037698e-10, 0.158482604544599),
            (20.0, 2.75362411860623e-89, 0.0497530685278505),
            (35.0, 1.12491070647241e-268, 0.0285249705966879),
        ] {
            assert!((cdf(-x) / probability - 1.0).abs() < 1e-12, "{x}");
            assert!((tail(x).excess / excess - 1.0).abs() < 1e-14, "{x}");
            assert!((quantile(probability) + x).abs() < 1e-9, "{x}");
        }
    }
}
