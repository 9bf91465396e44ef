//! The links. Each takes a mean `mu` to a linear predictor `eta`.

use serde::{Deserialize, Serialize};

use super::normal;

/// The function of the mean that the linear predictor gives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Link {
    /// The mean itself.
    Identity,
    /// The log odds.
    Logit,
    /// The logarithm.
    Log,
    /// The quantile of the normal distribution.
    Probit,
    /// The complementary log-log, ln(−ln(1 − mean)).
    Cloglog,
    /// The logarithm of a class's probability, up to a constant that all the classes share.
    Softmax,
}

impl Link {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Logit => "logit",
            Self::Log => "log",
            Self::Probit => "probit",
            Self::Cloglog => "cloglog",
            Self::Softmax => "softmax",
        }
    }

    pub(crate) fn eta(self, mu: f64) -> f64 {
        match self {
            Self::Identity => mu,
            Self::Logit => (mu / (1.0 - mu)).ln(),
            Self::Log | Self::Softmax => mu.ln(),
            Self::Probit => normal::quantile(mu),
            Self::Cloglog => (-(-mu).ln_1p()).ln(),
        }
    }

    /// Returns the mean at `eta`, by the inverse link.
    pub(crate) fn mu(self, eta: f64) -> f64 {
        match self {
            Self::Identity => eta,
            Self::Logit => 1.0 / (1.0 + (-eta).exp()),
            Self::Log | Self::Softmax => eta.exp(),
            Self::Probit => normal::cdf(eta),
            Self::Cloglog => -(-eta.exp()).exp_m1(),
        }
    }

    /// Returns the inverse link as a formula would spell it, for an export. Its one column is `eta`.
    pub(crate) fn mu_formula(self) -> String {
        match self {
            Self::Identity => "eta".to_owned(),
            Self::Logit => "1/(1 + exp(-eta))".to_owned(),
            Self::Log | Self::Softmax => "exp(eta)".to_owned(),
            Self::Probit => normal::cdf_formula("eta"),
            Self::Cloglog => "1 - exp(-exp(eta))".to_owned(),
        }
    }

    /// Returns whether `eta` is a pure number, such as a logarithm, and not in the target's units.
    /// A change of 1 in it is then a large one, whatever the data.
    pub(crate) fn is_unitless(self) -> bool {
        self != Self::Identity
    }

    /// Returns whether exp of an effect is a ratio, of means or of odds.
    pub(crate) fn has_ratios(self) -> bool {
        matches!(self, Self::Log | Self::Logit | Self::Softmax)
    }

    /// Returns whether what is added to `eta` multiplies the mean, as an exposure must.
    pub(crate) fn is_multiplicative(self) -> bool {
        self == Self::Log
    }
}
