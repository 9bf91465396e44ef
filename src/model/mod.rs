//! The fitted model.

mod average;
mod build;
mod diff;
mod provenance;
mod rebase;
mod score;
mod significance;
mod sql;
mod summary;
mod warm_start;

use std::ops::Not;
use std::path::Path;

pub(crate) use average::Average;
pub use diff::{Change, Diff, Drift};
pub(crate) use provenance::Provenance;
pub(crate) use score::{Scorer, UnseenCounts};
use serde::{Deserialize, Serialize};
pub use summary::{Coefficient, HashedSummary, Summary};

use crate::design::Table;
use crate::encode::{Feature, Response, Variable};
use crate::error::Result;
use crate::outcome::StopReason;
use crate::solver::Measures;
use crate::spec::{Missing, Solver};
use crate::store;

/// A fitted linear model or GLM. It holds all that is needed to score new rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Model(pub(crate) Fitted);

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
pub(crate) struct Fitted {
    #[serde(flatten)]
    pub response: Response,
    missing: Missing,
    intercept: Option<Estimate>,
    features: Vec<FittedFeature>,
    pub training: Training,
    /// With the standard errors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    measures: Option<Measures>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hashed: Option<Hashed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Hashed {
    /// How many typical rows the prior was worth.
    prior: f64,
    table: Table,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Training {
    pub solver: Solver,
    pub l1: f64,
    pub l2: f64,
    pub rows: u64,
    pub mean_target: f64,
    pub epochs: u64,
    pub converged: bool,
    pub stop_reason: Option<StopReason>,
    pub train_loss: f64,
    pub validation_loss: Option<f64>,
    #[serde(default)]
    pub rows_from: Provenance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FittedFeature {
    name: String,
    variables: Vec<Variable>,
    #[serde(flatten)]
    effect: Effect,
    /// For a feature that had missing values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    missing: Option<Estimate>,
}

impl FittedFeature {
    fn feature(&self) -> Feature {
        Feature::new(self.variables.clone(), Vec::new())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum Effect {
    Numeric {
        /// Of the values present.
        mean: f64,
        /// Their standard deviation.
        #[serde(default)]
        deviation: f64,
        slope: Estimate,
    },
    Categorical {
        /// What it added to the training rows' `eta`, on average.
        mean_effect: f64,
        levels: Vec<Level>,
    },
    Hashed {
        /// What the weights in the table are multiplied by.
        scale: f64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Level {
    /// See [`Feature::cell`].
    level: String,
    /// Whether its estimate is 0 by definition.
    #[serde(default, skip_serializing_if = "Not::not")]
    reference: bool,
    #[serde(flatten)]
    effect: Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Estimate {
    estimate: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    std_error: Option<f64>,
    /// Of the training rows that had this level, or a value in this column.
    weight: f64,
    #[serde(default, skip_serializing_if = "Not::not")]
    aliased: bool,
    /// Whether it stands in for an infinite estimate.
    #[serde(default, skip_serializing_if = "Not::not")]
    separated: bool,
}
