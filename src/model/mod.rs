//! The fitted model.

mod build;
mod covariance;
mod curves;
mod diff;
mod idle;
mod intervals;
mod members;
mod posterior;
mod predictor;
mod provenance;
mod rating;
mod rebase;
mod row;
mod score;
mod scored;
mod scores;
pub(crate) mod sheet;
mod shrunk;
mod significance;
mod spelling;
mod summary;
mod vetting;
mod warm_start;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use covariance::TermTest;
pub use curves::{CurveChange, CurvePoint, SmoothSummary};
pub use diff::{Change, Diff, Drift};
pub(crate) use intervals::Intervals;
pub use members::{Member, Members};
pub use posterior::{LearntFile, LearntInputs, LearntTable, Posterior};
pub use provenance::Provenance;
pub use rating::Rating;
pub use row::RowScorer;
pub(crate) use score::{Scorer, Unmet, UnseenCounts};
pub(crate) use scored::Scored;
pub(crate) use scores::{LabelType, Scores, probability_name};
use serde::{Deserialize, Serialize};
pub use shrunk::{AbsorbedSummary, HashedSummary, ShrunkSummary};
pub use summary::{Coefficient, GroupSummary, Summary};
pub use vetting::{KnownWarnings, Standout, Vetting};

use crate::design::Absorbed;
use crate::design::Table;
use crate::encode::{Conventions, Feature, Response, Variable};
use crate::infer::Covariance;

use crate::infer::Measures;
use crate::outcome::StopReason;
use crate::solver::{CurveFit, FittedPrior, PathPoint};
use crate::spec::{Missing, Solver};

/// A fitted linear model or GLM. It holds all that is needed to score new rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Model(pub(crate) Fitted);

/// What a model holds. `store/model/` decides how it is written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fitted {
    pub response: Response,
    pub missing: Missing,
    /// How later files are to be read. A model of format version 1 has none.
    pub conventions: Option<Conventions>,
    pub intercept: Option<Estimate>,
    pub features: Vec<FittedFeature>,
    pub training: Training,
    /// The number of rows that it was validated on, which a model of format version 1 does not know.
    pub validation_rows: u64,
    pub vetting: Vetting,
    /// The measures of fit, which are known only if the standard errors are.
    pub measures: Option<Measures>,
    pub hashed: Option<FittedTable>,
    /// The absorbed features' effects. Those features are [`Effect::Hashed`], and the intercept is their mean.
    pub absorbed: Option<Absorbed>,
    /// The covariance of the estimates that have standard errors, unless they are too many.
    pub covariance: Option<Covariance>,
    /// The columns by which the standard errors are clustered.
    pub cluster_by: Vec<String>,
    /// For each categorical feature, the features that it is nested in, finest first.
    pub nested: Vec<FittedNesting>,
    pub members: Option<Arc<Members>>,
    /// There is one for each spline, in the order of the features, once its smoothness has been chosen.
    pub curves: Vec<CurveFit>,
    /// The strengths that cross-validation tried, from strong to weak.
    pub path: Vec<PathPoint>,
    /// What `--update` needs. It is added once the fit has ended, so no checkpoint holds it.
    #[serde(skip)]
    pub posterior: Option<Arc<Posterior>>,
}

/// The effect of a level that training never saw, where another feature tells its parent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FittedNesting {
    /// The places of the two features.
    pub child: usize,
    pub parent: usize,
    /// For each of the parent's levels, the mean effect of the child's levels within it.
    pub mean_effects: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FittedTable {
    /// The table had room for 2 to this power of levels.
    pub bits: u32,
    /// The strength of the weakest prior, as a number of typical rows.
    pub prior_rows: f64,
    /// Each shrunk feature's prior. A model of format version 1 has none.
    pub priors: Vec<FittedPrior>,
    pub table: Table,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Training {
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
    pub rows_from: Provenance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FittedFeature {
    pub name: String,
    pub variables: Vec<Variable>,
    pub effect: Effect,
    /// The estimate for the missing-value indicator, if the feature had missing values.
    pub missing: Option<Estimate>,
}

const INTERCEPT: &str = "(intercept)";

impl FittedFeature {
    /// Returns the feature's name, in backticks if it is the intercept's.
    fn shown_name(&self) -> String {
        if self.name == INTERCEPT { format!("`{INTERCEPT}`") } else { self.name.clone() }
    }

    fn feature(&self) -> Feature {
        Feature::new(self.variables.clone(), Vec::new())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    Numeric {
        /// The weighted mean of the values present in training.
        mean: f64,
        /// The weighted standard deviation of the values present in training.
        deviation: f64,
        slope: Estimate,
    },
    Categorical {
        /// The feature's mean contribution to the training rows' `eta`.
        mean_effect: f64,
        levels: Vec<FittedLevel>,
    },
    Hashed {
        /// The factor that turns the feature's weights in the table into coefficients.
        scale: f64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FittedLevel {
    /// The level's key, which [`Feature::cell`] decodes.
    pub level: String,
    /// Whether this is a reference level, whose estimate is 0 by definition.
    pub reference: bool,
    pub effect: Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub estimate: f64,
    pub std_error: Option<f64>,
    /// The total weight of the training rows that had this level, or a value in this column.
    pub weight: f64,
    pub aliased: bool,
    /// Whether `estimate` stands in for an infinite one, because the term separates its rows.
    pub separated: bool,
}
