//! The fitted model.

mod build;
mod score;
mod summary;

use std::path::Path;

pub(crate) use score::{Scorer, Surprises};
use serde::{Deserialize, Serialize};
pub use summary::{Coefficient, Summary};

use crate::error::Result;
use crate::options::{Missing, Solver};
use crate::solver::stop::StopReason;
use crate::store;

/// A fitted linear model. It holds all that is needed to score new rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Model(pub(crate) Fit);

impl Model {
    /// Reads a model file, from this release or any earlier one.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        store::read_model(path.as_ref()).map(Self)
    }

    /// Writes the model. Readers of `path` see the old file or the new, never a part of either.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        store::stage_model(&self.0, path.as_ref())?.commit()
    }
}

/// The contents of a model file. A change to these types is a new version of the format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fit {
    family: Family,
    target: String,
    missing: Missing,
    intercept: Option<f64>,
    features: Vec<FittedFeature>,
    pub training: Training,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Family {
    Gaussian,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Training {
    pub solver: Solver,
    pub rows: u64,
    pub epochs: u64,
    pub converged: bool,
    pub stop_reason: Option<StopReason>,
    pub train_loss: f64,
    pub validation_loss: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FittedFeature {
    name: String,
    #[serde(flatten)]
    effect: Effect,
    /// For a column that had missing values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    missing: Option<Estimate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum Effect {
    Numeric {
        /// Of the values present.
        mean: f64,
        slope: Estimate,
    },
    Categorical {
        /// Whether the levels are numbers, not strings.
        numbers: bool,
        /// The level whose estimate is 0 by definition.
        reference: Option<String>,
        levels: Vec<Level>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Level {
    level: String,
    #[serde(flatten)]
    effect: Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Estimate {
    estimate: f64,
    /// The training rows that had this level, or a value in this column.
    rows: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    aliased: bool,
}
