//! What the rest of the program may know about a loss.
//!
//! [`Loss::properties`] declares the facts for each loss, and the other functions follow from
//! those.

use super::deviance::Pair;
use super::{Family, Loss};

/// The deviance of a separated fit can vanish, so the mean deviance has a floor, as a share of a typical row's
/// information. It is lower where the dispersion is estimated, since that may truly be small.
const LEAST_UNIT_DEVIANCE: f64 = 1e-6;
const LEAST_DEVIANCE: f64 = 1e-11;

/// How a row's curvature changes with its `eta`.
#[derive(Clone, Copy, PartialEq)]
enum Curvature {
    Constant,
    /// The curvature is constant up to some residual, and drops to 0 beyond it.
    Stepped,
    /// The curvature is mu·(1 − mu).
    Logistic,
    /// The curvature has two parts, which go as mu to the powers 2 − `power` and 1 − `power`. For a
    /// typical row their shares are 2 − `power` and `power` − 1.
    Tweedie {
        power: f64,
    },
    /// The curvature changes by a factor of about e, at most, within `span`, wherever a row has a loss that `f64` could
    /// tell from 0. It follows no rule simple enough for sums to be extrapolated by.
    Smooth {
        span: f64,
        is_bounded: bool,
    },
}

struct Properties {
    curvature: Curvature,
    /// The curvature equals its own expectation, as it does under a canonical link.
    is_canonical: bool,
    /// The dispersion is 1 by definition.
    has_unit_dispersion: bool,
    /// The slope is bounded, so the deviance of outliers says little about the fit.
    is_robust: bool,
    /// The mean is the probability of a class.
    is_classification: bool,
}

impl Loss {
    fn properties(self) -> Properties {
        let (curvature, is_canonical) = match self.pair() {
            Pair::LeastSquares => (Curvature::Constant, true),
            Pair::Huber { .. } | Pair::Quantile(_) => (Curvature::Stepped, false),
            Pair::Probit => (Curvature::Smooth { span: 1.0 / 8.0, is_bounded: true }, false),
            Pair::Cloglog => (Curvature::Smooth { span: 1.0 / 32.0, is_bounded: false }, false),
            Pair::LogNegativeBinomial { .. } | Pair::Residual(_) => {
                (Curvature::Smooth { span: 1.0, is_bounded: false }, false)
            }
            Pair::Softmax => (Curvature::Smooth { span: 1.0, is_bounded: true }, true),
            Pair::Logistic => (Curvature::Logistic, true),
            Pair::LogPoisson => (
                Curvature::Tweedie { power: 1.0 },
                matches!(self.family, Family::Poisson | Family::Quasipoisson),
            ),
            Pair::LogGamma => (Curvature::Tweedie { power: 2.0 }, false),
            Pair::LogTweedie { power } => (Curvature::Tweedie { power }, false),
        };
        let plain = Properties {
            curvature,
            is_canonical,
            has_unit_dispersion: false,
            is_robust: false,
            is_classification: false,
        };
        match self.family {
            Family::Gaussian | Family::Quasipoisson | Family::Gamma | Family::Tweedie { .. } => {
                plain
            }
            Family::Binomial => {
                Properties { has_unit_dispersion: true, is_classification: true, ..plain }
            }
            Family::Poisson | Family::NegativeBinomial { .. } | Family::Multinomial => {
                Properties { has_unit_dispersion: true, ..plain }
            }
            Family::Huber { .. } | Family::Quantile { .. } => {
                Properties { is_robust: true, ..plain }
            }
        }
    }

    /// Returns whether the deviance is the squared residual, so that the Hessian is constant.
    pub fn is_least_squares(self) -> bool {
        self.properties().curvature == Curvature::Constant
    }

    /// Returns whether the observed Hessian is the expected information.
    pub fn is_canonical(self) -> bool {
        self.properties().is_canonical
    }

    pub fn has_unit_dispersion(self) -> bool {
        self.properties().has_unit_dispersion
    }

    /// Returns whether the slope is bounded, so that outliers can't sway the fit.
    pub fn is_robust(self) -> bool {
        self.properties().is_robust
    }

    /// Returns whether the mean is the probability of a class.
    pub fn is_classification(self) -> bool {
        self.properties().is_classification
    }

    /// Returns whether the target holds labels, and a row has a predictor for each class.
    pub fn has_classes(self) -> bool {
        self.family == Family::Multinomial
    }

    /// Returns whether sums at some coefficients tell those at others nearby, as `--cache` and `--update` need.
    pub fn is_extrapolable(self) -> bool {
        !self.is_tuned() && !matches!(self.properties().curvature, Curvature::Smooth { .. })
    }

    /// Returns the variance of a row's slope, if it is the same for all the rows though their information differs.
    /// Standard errors must then be a sandwich.
    pub fn score_variance(self) -> Option<f64> {
        self.quantile().map(|it| it * (1.0 - it))
    }

    /// Returns the mean size of an outlier's slope under a robust loss.
    pub fn outlier_slope(self) -> f64 {
        self.score_variance().map_or(self.curvature_span(), |it| 2.0 * it)
    }

    /// Returns what stands for the deviance in judging distances under a robust loss, given the rows' total squared
    /// slope and their mean curvature.
    pub fn robust_spread(self, squared_slopes: f64, curvature: f64) -> f64 {
        if self.score_variance().is_some() { squared_slopes / curvature } else { squared_slopes }
    }

    /// Returns the rate at which a row's loss vanishes as its `eta` runs away, given its slope and curvature.
    pub fn vanishing_rate(self, slope: f64, curvature: f64) -> f64 {
        match self.properties().curvature {
            Curvature::Smooth { .. } => curvature / slope.abs(),
            _ => self.information_rate(),
        }
    }

    /// Returns whether a row's curvature can jump, however short the step.
    pub fn has_stepped_curvature(self) -> bool {
        self.properties().curvature == Curvature::Stepped
    }

    /// Returns whether a row's curvature changes by up to a factor of e when its `eta` moves by 1.
    /// That is what limits a safe step.
    pub fn has_exponential_curvature(self) -> bool {
        match self.properties().curvature {
            Curvature::Constant | Curvature::Stepped => false,
            Curvature::Logistic | Curvature::Tweedie { .. } | Curvature::Smooth { .. } => true,
        }
    }

    /// Returns how far a row's `eta` must move for its curvature to be quite different.
    pub fn curvature_span(self) -> f64 {
        match self.pair() {
            Pair::LeastSquares => f64::INFINITY,
            Pair::Huber { delta } => delta,
            Pair::Quantile(pinball) => 2.0 * pinball.bandwidth,
            _ if let Curvature::Smooth { span, .. } = self.properties().curvature => span,
            _ => 1.0,
        }
    }

    /// Returns how far the rows must move for their mean curvature to be quite different, given their mean deviance.
    /// Under a robust loss that is a typical residual, however sharp the corner.
    pub fn mean_curvature_span(self, mean_deviance: f64) -> f64 {
        match self.properties().curvature {
            Curvature::Stepped => {
                self.curvature_span().max(0.5 * mean_deviance / self.outlier_slope())
            }
            Curvature::Constant => f64::INFINITY,
            // Only the rows far out in a tail change any faster.
            Curvature::Logistic | Curvature::Tweedie { .. } | Curvature::Smooth { .. } => 1.0,
        }
    }

    /// Returns whether a row lies past the step in the curvature, and so has none.
    pub fn is_outlier(self, eta: f64, y: f64) -> bool {
        self.has_stepped_curvature() && (eta - y).abs() > self.curvature_span()
    }

    /// Returns whether a row's curvature grows without bound as its `eta` moves.
    pub fn has_unbounded_curvature(self) -> bool {
        match self.properties().curvature {
            Curvature::Constant | Curvature::Stepped | Curvature::Logistic => false,
            Curvature::Tweedie { .. } => true,
            Curvature::Smooth { is_bounded, .. } => !is_bounded,
        }
    }

    /// Returns the rate at which the logarithm of a typical row's curvature rises with `eta`, among
    /// rows whose mean is `mu`.
    pub fn curvature_rate(self, mu: f64) -> f64 {
        match self.properties().curvature {
            Curvature::Constant | Curvature::Stepped | Curvature::Smooth { .. } => 0.0,
            Curvature::Logistic => 1.0 - 2.0 * mu,
            Curvature::Tweedie { power } => 3.0 - 2.0 * power,
        }
    }

    /// Returns the [`Loss::curvature_rate`] of a set of rows, from their total slope, target and
    /// weight.
    pub fn curvature_rate_of_rows(self, slope: f64, target: f64, weight: f64) -> f64 {
        let mu = match self.properties().curvature {
            // The slope is mu − y.
            Curvature::Logistic => (slope + target) / weight,
            // The rate is the same at any mean.
            _ => 1.0,
        };
        self.curvature_rate(mu)
    }

    /// Returns how far [`Loss::curvature_rate`] may be off for one row in a set of rows, given
    /// their mean curvature.
    pub fn curvature_rate_error(self, curvature: f64) -> f64 {
        match self.properties().curvature {
            Curvature::Constant | Curvature::Tweedie { power: 1.0 | 2.0 } => 0.0,
            Curvature::Logistic => 4.0 * curvature,
            Curvature::Stepped | Curvature::Tweedie { .. } | Curvature::Smooth { .. } => 1.0,
        }
    }

    /// Returns whether every row has the same curvature rate, wherever its `eta` is.
    pub fn has_one_curvature_rate(self) -> bool {
        self.curvature_rate_error(1.0) == 0.0
    }

    /// Returns whether a row's curvature is its mean, so that a level's sums are known exactly
    /// however far its coefficient moves.
    pub fn is_curvature_the_mean(self) -> bool {
        self.properties().curvature == Curvature::Tweedie { power: 1.0 }
    }

    /// Returns the greatest rate at which the logarithm of a row's information changes with `eta`.
    /// Callers rely on two more facts: it is the rate of every row unless the loss is canonical, and
    /// it is the rate at which the slopes of separated rows vanish.
    pub fn information_rate(self) -> f64 {
        match self.properties().curvature {
            Curvature::Constant | Curvature::Stepped => 0.0,
            Curvature::Logistic | Curvature::Smooth { .. } => 1.0,
            Curvature::Tweedie { power } => 2.0 - power,
        }
    }

    /// Returns the curvature that one event brings, where the mean target is `mu`.
    pub fn curvature_of_an_event(self, mu: f64) -> f64 {
        let of_a_row = match self.properties().curvature {
            Curvature::Tweedie { power } => mu.powf(2.0 - power),
            _ => 0.0,
        };
        of_a_row.max(f64::from(self.has_unit_dispersion()))
    }

    /// Turns the Newton step for a lone intercept into one that is exact, or at least safe.
    pub fn intercept_step(self, newton_step: f64) -> f64 {
        let step = newton_step;
        match self.properties().curvature {
            Curvature::Constant | Curvature::Stepped => step,
            Curvature::Logistic | Curvature::Smooth { .. } => step.abs().ln_1p().copysign(step),
            // The loss is a sum of two exponentials in the intercept, so this is exact.
            Curvature::Tweedie { power } => {
                ((1.0 + (2.0 - power) * step) / (1.0 - (power - 1.0) * step)).ln()
            }
        }
    }

    /// Returns whether the mean only tends to an end of its range, so that the best coefficients
    /// can be infinite.
    pub fn can_separate(self) -> bool {
        self.link.eta(0.0).is_infinite()
    }

    /// Returns −1 or 1 if some rows' targets all lie at the lower or the upper end of the range,
    /// where the link is infinite. The arguments are the rows' total weight and weighted target.
    pub fn separated_side(self, weight: f64, target: f64) -> Option<f64> {
        let range = self.family.range();
        let is_at = |end: f64| {
            end.is_finite() && target == end * weight && self.link.eta(end).is_infinite()
        };
        [(range.least, -1.0), (range.most, 1.0)].into_iter().find(|it| is_at(it.0)).map(|it| it.1)
    }

    /// Returns the dispersion by which to judge distances from the optimum. It errs low, and it
    /// scales with the weights even where the dispersion is 1 by definition.
    pub fn working_dispersion(self, mean_deviance: f64, mean_weight: f64, mean_target: f64) -> f64 {
        let typical = mean_weight
            * match self.can_separate() {
                _ if self.is_classification() || self.has_classes() => 1.0,
                true if mean_target > 0.0 => {
                    self.at(self.link.eta(mean_target), mean_target).information
                }
                _ => 0.0,
            };
        match self.has_unit_dispersion() {
            true => mean_deviance.max(LEAST_UNIT_DEVIANCE * typical).min(1.0),
            false => mean_deviance.max(LEAST_DEVIANCE * typical),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::loss::examples;

    const FAMILIES: [Family; 6] = [
        Family::Gaussian,
        Family::Binomial,
        Family::Poisson,
        Family::Gamma,
        Family::Tweedie { power: 1.3 },
        Family::Huber { delta: 1.0 },
    ];

    #[test]
    fn the_declared_rates_are_those_of_the_formulas() {
        const STEP: f64 = 1e-5;
        for (loss, _) in examples().into_iter().filter(|it| it.0.is_extrapolable()) {
            let (mu, eta) = (0.3, loss.link().eta(0.3));
            assert!((loss.link().mu(eta) - mu).abs() < 1e-15);
            let [low, high] = [eta - STEP, eta + STEP].map(|eta| loss.at(eta, mu));
            let rate = (high.curvature / low.curvature).ln() / (2.0 * STEP);
            assert!((rate - loss.curvature_rate(mu)).abs() < 1e-8, "{loss:?}");
            let rate = (high.information / low.information).ln() / (2.0 * STEP);
            let excess = loss.information_rate() - rate.abs();
            assert!(excess > -1e-8 && (excess < 1e-8 || loss.is_canonical()), "{loss:?}");
            let far = loss.at(eta + 3.0, mu);
            assert!(far.curvature == far.information || !loss.is_canonical(), "{loss:?}");
            let rate = loss.curvature_rate_of_rows(2.0 * loss.at(eta, 1.0).slope, 2.0, 2.0);
            assert!((rate - loss.curvature_rate(mu)).abs() < 1e-8, "{loss:?}");
        }
    }

    #[test]
    fn the_slopes_of_separated_rows_vanish_at_the_declared_rate() {
        for (loss, _) in examples() {
            for y in [0.0, 1.0] {
                let Some(side) = loss.separated_side(1.0, y) else { continue };
                let far = loss.at(300.0 * side / loss.information_rate(), y);
                let excess = far.slope.abs().ln() + 300.0;
                assert!(excess < 1e-6 && (excess > -1e-6 || !loss.is_extrapolable()), "{loss:?}");
                assert!(far.information > 0.0, "{loss:?}");
            }
        }
    }

    #[test]
    fn rows_are_separated_only_at_an_end_where_the_link_is_infinite() {
        let sides = |target| FAMILIES.map(|it| Loss::of(it).separated_side(4.0, target));
        assert_eq!(sides(0.0), [None, Some(-1.0), Some(-1.0), None, Some(-1.0), None]);
        assert_eq!(sides(4.0), [None, Some(1.0), None, None, None, None]);
        assert_eq!(sides(1.0), [None; 6]);
    }
}
