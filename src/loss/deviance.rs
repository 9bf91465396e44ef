//! One row's deviance, slope and curvature, for each pair of a distribution and a link.
//!
//! Each pair has formulas of its own, since the chain rule would lose digits far from the optimum.

use super::math::{exp, exp_past_linear, ln, ln_1p};
use super::normal::{LEAST_LOG_PROBABILITY, tail};
use super::quantile::Pinball;
use super::{Family, Link, Loss, Shape, negative_binomial};

/// One row's deviance and its derivatives, before the row's weight is applied.
#[derive(Clone, Copy, Debug)]
pub struct RowLoss {
    pub deviance: f64,
    pub slope: f64,
    pub curvature: f64,
    /// The Fisher information: the curvature that is expected if the model is true.
    pub information: f64,
}

/// The pairs of a distribution and a link that have formulas.
#[derive(Clone, Copy)]
pub(super) enum Pair {
    LeastSquares,
    Huber {
        delta: f64,
    },
    Logistic,
    LogPoisson,
    LogGamma,
    LogTweedie {
        power: f64,
    },
    Probit,
    Cloglog,
    LogNegativeBinomial {
        theta: f64,
    },
    Quantile(Pinball),
    /// The slope is the mean less the target, and nothing else is given.
    Residual(Link),
    /// A row has a predictor for each class, so `stats/` has the formulas. The curvature here is 1.
    Softmax,
}

impl Loss {
    pub(super) fn pair(self) -> Pair {
        match (self.link, self.family) {
            _ if self.shape == Some(Shape::Residual) => Pair::Residual(self.link),
            (Link::Identity, Family::Gaussian) => Pair::LeastSquares,
            (Link::Identity, Family::Huber { delta }) => Pair::Huber { delta },
            (Link::Logit, Family::Binomial) => Pair::Logistic,
            // Tweedie's formulas divide by zero at each end of their range.
            (
                Link::Log,
                Family::Poisson | Family::Quasipoisson | Family::Tweedie { power: 1.0 },
            ) => Pair::LogPoisson,
            (Link::Log, Family::Gamma | Family::Tweedie { power: 2.0 }) => Pair::LogGamma,
            (Link::Log, Family::Tweedie { power }) => Pair::LogTweedie { power },
            (Link::Probit, Family::Binomial) => Pair::Probit,
            (Link::Cloglog, Family::Binomial) => Pair::Cloglog,
            (Link::Log, _) if let Some(theta) = self.theta() => Pair::LogNegativeBinomial { theta },
            (Link::Identity, Family::Quantile { quantile }) => Pair::Quantile(match self.shape {
                Some(Shape::Smoothed(pinball)) => pinball,
                _ => Pinball::new(quantile),
            }),
            (Link::Softmax, Family::Multinomial) => Pair::Softmax,
            _ => unreachable!("no such loss is made"),
        }
    }

    /// Returns the loss of one row whose target is `y`.
    pub fn at(self, eta: f64, y: f64) -> RowLoss {
        match self.pair() {
            Pair::LeastSquares => gaussian(eta, y),
            Pair::Huber { delta } => huber(delta, 0.0, eta, y),
            Pair::Logistic => binomial::<true>(eta, y),
            Pair::LogPoisson => poisson(eta, y),
            Pair::LogGamma => gamma(eta, y),
            Pair::LogTweedie { power } => tweedie(power, eta, y),
            Pair::Probit => probit(eta, y),
            Pair::Cloglog => cloglog(eta, y),
            Pair::LogNegativeBinomial { theta } => negative_binomial::row(theta, eta, y),
            Pair::Quantile(pinball) => pinball.row(0.0, eta, y),
            Pair::Residual(link) => residual(link, eta, y),
            Pair::Softmax => gaussian(0.0, 0.0),
        }
    }
}

#[inline(always)]
pub(super) fn gaussian(eta: f64, y: f64) -> RowLoss {
    let slope = eta - y;
    RowLoss { deviance: slope * slope, slope, curvature: 1.0, information: 1.0 }
}

/// Returns the logistic loss of one row. Without `PROPORTIONS`, y must be 0 or 1.
#[inline(always)]
pub(super) fn binomial<const PROPORTIONS: bool>(eta: f64, y: f64) -> RowLoss {
    // Both mu and 1 − mu come from e^−|eta|, as subtracting from 1 would lose the smaller.
    let odds = exp(-eta.abs());
    let likelier = 1.0 / (1.0 + odds);
    let rarer = odds * likelier;
    let (mu, rest, against) =
        if eta >= 0.0 { (likelier, rarer, 1.0 - y) } else { (rarer, likelier, y) };
    let saturated = if PROPORTIONS { y * ln(y) + (1.0 - y) * ln(1.0 - y) } else { 0.0 };
    RowLoss {
        deviance: 2.0 * (ln_1p(odds) + against * eta.abs() + saturated),
        slope: (1.0 - y) * mu - y * rest,
        curvature: likelier * rarer,
        information: likelier * rarer,
    }
}

#[inline(always)]
pub(super) fn probit(eta: f64, y: f64) -> RowLoss {
    let (rarer, against) = (tail(eta.abs()), if eta >= 0.0 { 1.0 - y } else { y });
    let along = if eta >= 0.0 { y } else { 1.0 - y };
    let odds = rarer.probability / (1.0 - rarer.probability);
    // This is the density over the probability of the likelier outcome.
    let pull = rarer.hazard * odds;
    let saturated = y * ln(y) + (1.0 - y) * ln(1.0 - y);
    let outwards = against * rarer.hazard - along * pull;
    RowLoss {
        deviance: 2.0 * (along * ln_1p(odds) - against * rarer.log_probability + saturated),
        slope: if eta >= 0.0 { outwards } else { -outwards },
        curvature: against * rarer.hazard * rarer.excess + along * pull * (pull + eta.abs()),
        information: pull * rarer.hazard,
    }
}

#[inline(always)]
pub(super) fn cloglog(eta: f64, y: f64) -> RowLoss {
    let hazard = exp(eta);
    let capped = hazard.min(-LEAST_LOG_PROBABILITY);
    let (survival, is_low) = (exp(-capped), capped < 1.0);
    // The mean is the hazard times 1 − `shortfall`, which has a series where that would cancel.
    let shortfall =
        if is_low { capped * exp_past_linear(-capped) } else { 1.0 - (1.0 - survival) / capped };
    let per_mean = if is_low { (1.0 - shortfall).recip() } else { capped / (1.0 - survival) };
    let log_mean = if is_low { eta - ln(per_mean) } else { -ln_1p(survival / (1.0 - survival)) };
    let (pull, saturated) = (survival * per_mean, y * ln(y) + (1.0 - y) * ln(1.0 - y));
    RowLoss {
        deviance: 2.0 * ((1.0 - y) * hazard - y * log_mean + saturated),
        slope: (1.0 - y) * hazard - y * pull,
        curvature: (1.0 - y) * hazard + y * pull * shortfall * per_mean,
        information: capped * pull,
    }
}

pub(super) fn residual(link: Link, eta: f64, y: f64) -> RowLoss {
    RowLoss { slope: link.mu(eta) - y, ..gaussian(0.0, 0.0) }
}

#[inline(always)]
pub(super) fn poisson(eta: f64, y: f64) -> RowLoss {
    let mu = exp(eta);
    let deviance = 2.0 * (y * (ln(y) - eta) + (mu - y));
    RowLoss { deviance, slope: mu - y, curvature: mu, information: mu }
}

#[inline(always)]
pub(super) fn gamma(eta: f64, y: f64) -> RowLoss {
    let ratio = y * exp(-eta);
    let deviance = 2.0 * ((eta - ln(y)) + (ratio - 1.0));
    RowLoss { deviance, slope: 1.0 - ratio, curvature: ratio, information: 1.0 }
}

#[inline(always)]
pub(super) fn tweedie(power: f64, eta: f64, y: f64) -> RowLoss {
    let (up, down) = (2.0 - power, power - 1.0);
    let (rising, falling) = (exp(up * eta), y * exp(-down * eta));
    let saturated = if y > 0.0 { exp(up * ln(y)) } else { 0.0 };
    RowLoss {
        deviance: 2.0 * ((rising - saturated) * up.recip() + (falling - saturated) * down.recip()),
        slope: rising - falling,
        curvature: up * rising + down * falling,
        information: rising,
    }
}

/// Returns Huber's loss for one row. An outlier has no curvature, so it is given `outlier_share` of
/// delta / |residual|. At a share of 1, that is the weight at which a least squares step cannot
/// overshoot.
#[inline(always)]
pub(super) fn huber(delta: f64, outlier_share: f64, eta: f64, y: f64) -> RowLoss {
    let residual = eta - y;
    let inside = residual.abs() <= delta;
    let slope = if inside { residual } else { delta.copysign(residual) };
    let curvature = if inside { 1.0 } else { outlier_share * delta / residual.abs() };
    RowLoss { deviance: slope * (2.0 * residual - slope), slope, curvature, information: 1.0 }
}

#[cfg(test)]
mod tests {
    use crate::loss::examples;

    #[test]
    fn slopes_and_curvatures_match_finite_differences_at_extreme_predictors_too() {
        for (loss, targets) in examples() {
            // The other losses need a shorter step, whose differences have more rounding.
            let (step, share, floor) =
                if loss.is_extrapolable() { (1e-4, 1e-11, 0.0) } else { (1e-5, 2e-9, 1e-200) };
            for (&y, eta) in targets.iter().flat_map(|y| {
                [-600.0, -200.0, -37.0, -5.0, -0.7, 0.0, 0.4, 3.0, 37.0, 200.0, 600.0]
                    .map(|eta| (y, eta))
            }) {
                let [low, at, high] = [eta - step, eta, eta + step].map(|eta| loss.at(eta, y));
                for (derivative, low, high) in [
                    (at.slope, low.deviance / 2.0, high.deviance / 2.0),
                    (at.curvature, low.slope, high.slope),
                ] {
                    let rounding = share * low.abs().max(high.abs());
                    let error = ((high - low) / (2.0 * step) - derivative).abs();
                    let allowed = 1e-7 * (derivative.abs() + at.curvature) + rounding + floor;
                    assert!(error <= allowed, "{loss:?} at eta {eta}, y {y}: off by {error}");
                }
            }
        }
    }

    #[test]
    fn the_deviance_is_zero_where_the_mean_is_the_target() {
        for (loss, targets) in examples().into_iter().filter(|it| it.0.quantile().is_none()) {
            for &y in targets.iter().filter(|&&y| loss.link().eta(y).is_finite()) {
                let point = loss.at(loss.link().eta(y), y);
                assert!(point.deviance.abs() < 1e-11 && point.slope.abs() < 1e-11, "{loss:?}");
                assert!((point.curvature / point.information - 1.0).abs() < 1e-12, "{loss:?}");
            }
        }
    }
}
