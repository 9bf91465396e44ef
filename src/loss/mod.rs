//! One row's loss: a distribution ([`Family`]) and a [`Link`].
//!
//! `eta` is a row's linear predictor, and `mu` is its mean. The *slope* and the *curvature* are the
//! first and second derivatives of half the deviance with respect to `eta`.
//!
//! No other module asks which family or link a loss has. They ask for its properties, which
//! `properties.rs` declares.

mod deviance;
mod family;
mod likelihood;
mod link;
pub mod math;
mod properties;
mod rows;

pub use family::Family;
pub use link::Link;
pub use rows::{Outcomes, RowLosses};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    family: Family,
    link: Link,
}

impl Loss {
    /// Returns `family` with its usual link.
    pub fn of(family: Family) -> Self {
        let link = match family {
            Family::Gaussian | Family::Huber { .. } => Link::Identity,
            Family::Binomial => Link::Logit,
            Family::Poisson | Family::Gamma | Family::Tweedie { .. } => Link::Log,
        };
        Self { family, link }
    }

    pub fn family(self) -> Family {
        self.family
    }

    pub fn link(self) -> Link {
        self.link
    }
}

/// Returns every loss, each with some targets in its range. The tests check each one's formulas and
/// declared properties.
#[cfg(test)]
fn examples() -> [(Loss, &'static [f64]); 9] {
    [
        (Loss::of(Family::Gaussian), &[-3.0, 0.0, 1e6]),
        (Loss::of(Family::Binomial), &[0.0, 0.25, 1.0]),
        (Loss::of(Family::Poisson), &[0.0, 1.0, 2.5, 4000.0]),
        (Loss::of(Family::Gamma), &[1e-6, 1.0, 4000.0]),
        (Loss::of(Family::Tweedie { power: 1.0 }), &[0.0, 3.0]),
        (Loss::of(Family::Tweedie { power: 1.1 }), &[0.0, 3.0]),
        (Loss::of(Family::Tweedie { power: 1.5 }), &[0.0, 0.01, 4000.0]),
        (Loss::of(Family::Tweedie { power: 2.0 }), &[0.5, 3.0]),
        (Loss::of(Family::Huber { delta: 1.3 }), &[-3.0, 0.0, 50.0]),
    ]
}
