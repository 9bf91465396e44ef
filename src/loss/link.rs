//! The links. Each takes a mean `mu` to a linear predictor `eta`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Link {
    Identity,
    Logit,
    Log,
}

impl Link {
    pub fn eta(self, mu: f64) -> f64 {
        match self {
            Self::Identity => mu,
            Self::Logit => (mu / (1.0 - mu)).ln(),
            Self::Log => mu.ln(),
        }
    }

    /// Returns the mean at `eta`, by the inverse link.
    pub fn mu(self, eta: f64) -> f64 {
        match self {
            Self::Identity => eta,
            Self::Logit => 1.0 / (1.0 + (-eta).exp()),
            Self::Log => eta.exp(),
        }
    }

    /// Returns the inverse link as SQL, given `eta` as SQL in brackets.
    pub fn mu_sql(self, eta: &str) -> String {
        match self {
            Self::Identity => eta.to_owned(),
            Self::Logit => format!("(1e0 / (1e0 + EXP(0e0 - {eta})))"),
            Self::Log => format!("EXP{eta}"),
        }
    }

    /// Returns whether `eta` is a pure number, such as a logarithm, and not in the target's units.
    /// A change of 1 in it is then a large one, whatever the data.
    pub fn is_unitless(self) -> bool {
        match self {
            Self::Identity => false,
            Self::Logit | Self::Log => true,
        }
    }

    /// Returns whether what is added to `eta` multiplies the mean, as an exposure must.
    pub fn is_multiplicative(self) -> bool {
        match self {
            Self::Identity | Self::Logit => false,
            Self::Log => true,
        }
    }
}
