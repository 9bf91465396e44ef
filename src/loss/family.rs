//! The distributions, apart from their links.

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
        }
    }

    /// Returns the name and the value of the family's parameter, if it has one.
    pub(crate) fn parameter(self) -> Option<(&'static str, f64)> {
        match self {
            Self::Tweedie { power } => Some(("power", power)),
            Self::Huber { delta } => Some(("delta", delta)),
            Self::Gaussian | Self::Binomial | Self::Poisson | Self::Gamma => None,
        }
    }

    pub(crate) fn range(self) -> TargetRange {
        let (least, most, in_words) = match self {
            Self::Gaussian | Self::Huber { .. } => (f64::NEG_INFINITY, f64::INFINITY, "any number"),
            Self::Binomial => (0.0, 1.0, "from 0 to 1"),
            Self::Gamma | Self::Tweedie { power: 2.0 } => {
                (f64::MIN_POSITIVE, f64::INFINITY, "above 0")
            }
            Self::Poisson | Self::Tweedie { .. } => (0.0, f64::INFINITY, "0 or more"),
        };
        TargetRange { least, most, in_words }
    }
}
