//! The error distributions: for one row, its mean, deviance, slope and curvature at a given `eta`.
//!
//! The slope and curvature are the derivatives of half the deviance with respect to `eta`.

mod likelihood;
pub mod math;
mod rows;

use math::{exp, ln, ln_1p};
pub use rows::{Outcomes, Points};
use serde::{Deserialize, Serialize};

/// How the target is distributed about its mean, and so what is minimised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Family {
    /// Least squares.
    #[default]
    Gaussian,
    /// Logistic regression, for a target from 0 to 1.
    Binomial,
    /// Counts, with a log link.
    Poisson,
    /// Positive amounts, with a log link.
    Gamma,
    /// Amounts that may be 0, with a log link.
    Tweedie {
        /// The variance goes as the mean to this power, from 1 to 2.
        power: f64,
    },
    /// Least squares that outliers cannot sway.
    Huber {
        /// Residuals past this size, in the target's units, count linearly.
        delta: f64,
    },
}

/// One row's part in a fit, before its weight.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub deviance: f64,
    pub slope: f64,
    pub curvature: f64,
    /// The curvature that is expected, were the model true.
    pub information: f64,
}

impl Family {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Gaussian => "gaussian",
            Self::Binomial => "binomial",
            Self::Poisson => "poisson",
            Self::Gamma => "gamma",
            Self::Tweedie { .. } => "tweedie",
            Self::Huber { .. } => "huber",
        }
    }

    /// The power of the mean in the variance, for the families with a log link.
    pub(crate) fn log_power(self) -> Option<f64> {
        match self {
            Self::Poisson => Some(1.0),
            Self::Gamma => Some(2.0),
            Self::Tweedie { power } => Some(power),
            Self::Gaussian | Self::Binomial | Self::Huber { .. } => None,
        }
    }

    /// Whether `eta` is a logarithm or log odds, so that the curvature changes by up to a factor
    /// of e when it moves by 1.
    pub(crate) fn is_exponential(self) -> bool {
        self == Self::Binomial || self.log_power().is_some()
    }

    /// Whether the dispersion is 1 by definition.
    pub(crate) fn has_unit_dispersion(self) -> bool {
        matches!(self, Self::Binomial | Self::Poisson)
    }

    pub(crate) fn mean(self, eta: f64) -> f64 {
        match self {
            Self::Gaussian | Self::Huber { .. } => eta,
            Self::Binomial => 1.0 / (1.0 + (-eta).exp()),
            Self::Poisson | Self::Gamma | Self::Tweedie { .. } => eta.exp(),
        }
    }

    pub(crate) fn link(self, mu: f64) -> f64 {
        match self {
            Self::Gaussian | Self::Huber { .. } => mu,
            Self::Binomial => (mu / (1.0 - mu)).ln(),
            Self::Poisson | Self::Gamma | Self::Tweedie { .. } => mu.ln(),
        }
    }

    /// The least and greatest target, and the same in words.
    pub(crate) fn range(self) -> (f64, f64, &'static str) {
        match self.log_power() {
            Some(2.0) => (f64::MIN_POSITIVE, f64::INFINITY, "above 0"),
            Some(_) => (0.0, f64::INFINITY, "0 or more"),
            None if self == Self::Binomial => (0.0, 1.0, "from 0 to 1"),
            None => (f64::NEG_INFINITY, f64::INFINITY, "any number"),
        }
    }

    pub(crate) fn point(self, eta: f64, y: f64) -> Point {
        match self.simplest() {
            Self::Gaussian => gaussian(eta, y),
            Self::Binomial => binomial::<true>(eta, y),
            Self::Poisson => poisson(eta, y),
            Self::Gamma => gamma(eta, y),
            Self::Tweedie { power } => tweedie(power, eta, y),
            Self::Huber { delta } => huber(delta, 0.0, eta, y),
        }
    }

    /// The Tweedie formulas divide by zero at each end of their range.
    fn simplest(self) -> Self {
        match self.log_power() {
            Some(1.0) => Self::Poisson,
            Some(2.0) => Self::Gamma,
            _ => self,
        }
    }
}

#[inline(always)]
fn gaussian(eta: f64, y: f64) -> Point {
    let slope = eta - y;
    Point { deviance: slope * slope, slope, curvature: 1.0, information: 1.0 }
}

/// Without `PROPORTIONS`, y must be 0 or 1.
#[inline(always)]
fn binomial<const PROPORTIONS: bool>(eta: f64, y: f64) -> Point {
    // Both mu and 1 − mu come from e^−|eta|, as subtracting from 1 would lose the smaller.
    let odds = exp(-eta.abs());
    let likelier = 1.0 / (1.0 + odds);
    let rarer = odds * likelier;
    let (mu, rest, against) =
        if eta >= 0.0 { (likelier, rarer, 1.0 - y) } else { (rarer, likelier, y) };
    let saturated = if PROPORTIONS { y * ln(y) + (1.0 - y) * ln(1.0 - y) } else { 0.0 };
    Point {
        deviance: 2.0 * (ln_1p(odds) + against * eta.abs() + saturated),
        slope: (1.0 - y) * mu - y * rest,
        curvature: likelier * rarer,
        information: likelier * rarer,
    }
}

#[inline(always)]
fn poisson(eta: f64, y: f64) -> Point {
    let mu = exp(eta);
    let deviance = 2.0 * (y * (ln(y) - eta) + (mu - y));
    Point { deviance, slope: mu - y, curvature: mu, information: mu }
}

#[inline(always)]
fn gamma(eta: f64, y: f64) -> Point {
    let ratio = y * exp(-eta);
    let deviance = 2.0 * ((eta - ln(y)) + (ratio - 1.0));
    Point { deviance, slope: 1.0 - ratio, curvature: ratio, information: 1.0 }
}

#[inline(always)]
fn tweedie(power: f64, eta: f64, y: f64) -> Point {
    let (up, down) = (2.0 - power, power - 1.0);
    let (rising, falling) = (exp(up * eta), y * exp(-down * eta));
    let saturated = if y > 0.0 { exp(up * ln(y)) } else { 0.0 };
    Point {
        deviance: 2.0 * ((rising - saturated) * up.recip() + (falling - saturated) * down.recip()),
        slope: rising - falling,
        curvature: up * rising + down * falling,
        information: rising,
    }
}

/// An outlier has no curvature. It is given `outlier_share` of delta / |residual|, which at a share
/// of 1 is the weight at which a least squares step cannot overshoot.
#[inline(always)]
fn huber(delta: f64, outlier_share: f64, eta: f64, y: f64) -> Point {
    let residual = eta - y;
    let inside = residual.abs() <= delta;
    let slope = if inside { residual } else { delta.copysign(residual) };
    let curvature = if inside { 1.0 } else { outlier_share * delta / residual.abs() };
    Point { deviance: slope * (2.0 * residual - slope), slope, curvature, information: 1.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CASES: [(Family, &[f64]); 9] = [
        (Family::Gaussian, &[-3.0, 0.0, 1e6]),
        (Family::Binomial, &[0.0, 0.25, 1.0]),
        (Family::Poisson, &[0.0, 1.0, 2.5, 4000.0]),
        (Family::Gamma, &[1e-6, 1.0, 4000.0]),
        (Family::Tweedie { power: 1.0 }, &[0.0, 3.0]),
        (Family::Tweedie { power: 1.1 }, &[0.0, 3.0]),
        (Family::Tweedie { power: 1.5 }, &[0.0, 0.01, 4000.0]),
        (Family::Tweedie { power: 2.0 }, &[0.5, 3.0]),
        (Family::Huber { delta: 1.3 }, &[-3.0, 0.0, 50.0]),
    ];

    #[test]
    fn slopes_and_curvatures_match_finite_differences_at_extreme_predictors_too() {
        const STEP: f64 = 1e-4;
        for (family, targets) in CASES {
            for (&y, eta) in targets.iter().flat_map(|y| {
                [-600.0, -200.0, -37.0, -5.0, -0.7, 0.0, 0.4, 3.0, 37.0, 200.0, 600.0]
                    .map(|eta| (y, eta))
            }) {
                let [low, at, high] = [eta - STEP, eta, eta + STEP].map(|eta| family.point(eta, y));
                for (derivative, low, high) in [
                    (at.slope, low.deviance / 2.0, high.deviance / 2.0),
                    (at.curvature, low.slope, high.slope),
                ] {
                    let rounding = 1e-11 * low.abs().max(high.abs());
                    let error = ((high - low) / (2.0 * STEP) - derivative).abs();
                    let allowed = 1e-7 * (derivative.abs() + at.curvature) + rounding;
                    assert!(error <= allowed, "{family:?} at eta {eta}, y {y}: off by {error}");
                }
            }
        }
    }

    #[test]
    fn the_deviance_is_zero_where_the_mean_is_the_target() {
        for (family, targets) in CASES {
            for &y in targets.iter().filter(|&&y| family.link(y).is_finite()) {
                let point = family.point(family.link(y), y);
                assert!(point.deviance.abs() < 1e-11 && point.slope.abs() < 1e-11, "{family:?}");
                assert!((point.curvature / point.information - 1.0).abs() < 1e-12, "{family:?}");
            }
        }
    }
}
