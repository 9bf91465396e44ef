//! The distributions, apart from their links.

use serde::{Deserialize, Serialize};

use super::Link;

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
    /// Counts whose variance is the mean times a dispersion, which Pearson's χ² estimates.
    Quasipoisson,
    /// Counts whose variance is μ + μ²/θ, with a log link.
    NegativeBinomial {
        /// The value of θ. With `None` it is estimated.
        theta: Option<f64>,
    },
    /// A quantile of the target, by the pinball loss.
    Quantile {
        /// The share of the targets that is to lie under the prediction.
        quantile: f64,
    },
    /// Labels of any number of classes, by softmax regression.
    Multinomial,
}

/// The range of targets that a family allows.
pub struct TargetRange {
    pub least: f64,
    pub most: f64,
    pub in_words: &'static str,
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
            Self::Quasipoisson => "quasipoisson",
            Self::NegativeBinomial { .. } => "negative-binomial",
            Self::Quantile { .. } => "quantile",
            Self::Multinomial => "multinomial",
        }
    }

    /// Returns the name and the value of the family's parameter, if it has one.
    pub(crate) fn parameter(self) -> Option<(&'static str, f64)> {
        match self {
            Self::Tweedie { power } => Some(("power", power)),
            Self::Huber { delta } => Some(("delta", delta)),
            Self::Quantile { quantile } => Some(("quantile", quantile)),
            Self::NegativeBinomial { theta } => Some(("theta", theta?)),
            Self::Gaussian
            | Self::Binomial
            | Self::Poisson
            | Self::Gamma
            | Self::Quasipoisson
            | Self::Multinomial => None,
        }
    }

    /// Returns the links that the family may have. The first is its usual one.
    pub(crate) fn links(self) -> &'static [Link] {
        match self {
            Self::Gaussian | Self::Huber { .. } | Self::Quantile { .. } => &[Link::Identity],
            Self::Binomial => &[Link::Logit, Link::Probit, Link::Cloglog],
            Self::Poisson
            | Self::Quasipoisson
            | Self::NegativeBinomial { .. }
            | Self::Gamma
            | Self::Tweedie { .. } => &[Link::Log],
            Self::Multinomial => &[Link::Softmax],
        }
    }

    /// Returns what is wrong with the family's parameter, if anything is.
    pub(crate) fn fault(self) -> Option<String> {
        let (is_sound, range) = match self {
            Self::Tweedie { power } => ((1.0..=2.0).contains(&power), "from 1 to 2"),
            Self::Huber { delta } => (delta.is_normal() && delta > 0.0, "above 0"),
            Self::NegativeBinomial { theta } => {
                ((1e-12..=1e15).contains(&theta?), "from 1e-12 to 1e15")
            }
            Self::Quantile { quantile } => {
                (0.0 < quantile && quantile < 1.0, "above 0 and below 1")
            }
            _ => return None,
        };
        let (name, value) = self.parameter().filter(|_| !is_sound)?;
        Some(format!("--{name} must be {range}, not {value}"))
    }

    pub(crate) fn range(self) -> TargetRange {
        let (least, most, in_words) = match self {
            Self::Gaussian | Self::Huber { .. } | Self::Quantile { .. } | Self::Multinomial => {
                (f64::NEG_INFINITY, f64::INFINITY, "any number")
            }
            Self::Binomial => (0.0, 1.0, "from 0 to 1"),
            Self::Gamma | Self::Tweedie { power: 2.0 } => {
                (f64::MIN_POSITIVE, f64::INFINITY, "above 0")
            }
            Self::Poisson
            | Self::Quasipoisson
            | Self::NegativeBinomial { .. }
            | Self::Tweedie { .. } => (0.0, f64::INFINITY, "0 or more"),
        };
        TargetRange { least, most, in_words }
    }
}
