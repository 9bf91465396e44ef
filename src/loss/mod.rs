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
mod negative_binomial;
mod normal;
mod properties;
mod quantile;
mod rows;
mod shape;

pub use family::Family;
pub use link::Link;
pub use rows::{Outcomes, RowLosses};
use serde::{Deserialize, Serialize};
use shape::Shape;
pub use shape::{ShapeSums, Tuning};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    family: Family,
    link: Link,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shape: Option<Shape>,
}

impl Loss {
    /// Returns `family` with its usual link.
    pub fn of(family: Family) -> Self {
        Self { family, link: family.links()[0], shape: None }
    }

    /// Returns `family` with `link`, if it may have that.
    pub fn with_link(family: Family, link: Link) -> Option<Self> {
        family.links().contains(&link).then(|| Self { link, ..Self::of(family) })
    }

    /// Returns the link, unless it is the family's usual one.
    pub fn unusual_link(self) -> Option<Link> {
        Some(self.link).filter(|&it| it != self.family.links()[0])
    }

    /// Returns whether the two losses measure the same thing, so that models can be compared by them.
    pub fn is_comparable(self, other: Self) -> bool {
        self.family == other.family || (self.theta().is_some() && other.theta().is_some())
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
fn examples() -> [(Loss, &'static [f64]); 15] {
    let binomial = |link| Loss::with_link(Family::Binomial, link).unwrap();
    let counts = |theta| Loss::of(Family::NegativeBinomial { theta: Some(theta) });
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
        (Loss::of(Family::Quasipoisson), &[0.0, 2.5]),
        (binomial(Link::Probit), &[0.0, 0.25, 1.0]),
        (binomial(Link::Cloglog), &[0.0, 0.25, 1.0]),
        (counts(0.3), &[0.0, 1.0, 2.5, 4000.0]),
        (counts(1e6), &[0.0, 3.0]),
        (Loss::of(Family::Quantile { quantile: 0.9 }), &[-3.0, 0.0, 50.0]),
    ]
}
