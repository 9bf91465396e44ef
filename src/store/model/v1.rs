//! Version 1 of the model format. It is released, so these types never change.
//!
//! The fields mean what those of the working types in `model/` mean.

use std::ops::Not;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Model {
    #[serde(flatten)]
    pub response: Response,
    pub missing: Missing,
    pub intercept: Option<Estimate>,
    pub features: Vec<Feature>,
    pub training: Training,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measures: Option<Measures>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hashed: Option<Hashed>,
}

#[derive(Serialize, Deserialize)]
pub struct Response {
    /// The family, which implies the link: logit for `binomial`, log for `poisson`, `gamma` and
    /// `tweedie`, and otherwise identity.
    pub family: Family,
    pub target: Expression,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub positive: Option<Positive>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exposure: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    Gaussian,
    Binomial,
    Poisson,
    Gamma,
    Tweedie { power: f64 },
    Huber { delta: f64 },
}

/// An expression on the columns, as a formula would spell it.
#[derive(Serialize, Deserialize)]
pub struct Expression(pub String);

#[derive(Serialize, Deserialize)]
pub struct Positive {
    pub label: String,
    pub is_text: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Missing {
    Indicator,
    Drop,
    Error,
}

#[derive(Serialize, Deserialize)]
pub struct Estimate {
    pub estimate: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub std_error: Option<f64>,
    pub weight: f64,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub aliased: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub separated: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Feature {
    pub name: String,
    pub variables: Vec<Variable>,
    #[serde(flatten)]
    pub effect: Effect,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<Estimate>,
}

#[derive(Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub value: Expression,
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<Item>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Numeric,
    TextLevels,
    NumberLevels,
    Words,
    TextTags,
    NumberTags,
}

#[derive(Serialize, Deserialize)]
pub struct Item {
    pub index: usize,
    pub of: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Effect {
    Numeric {
        mean: f64,
        #[serde(default)]
        deviation: f64,
        slope: Estimate,
    },
    Categorical {
        mean_effect: f64,
        levels: Vec<Level>,
    },
    Hashed {
        scale: f64,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Level {
    pub level: String,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub reference: bool,
    #[serde(flatten)]
    pub effect: Estimate,
}

#[derive(Serialize, Deserialize)]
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
    #[serde(default)]
    pub rows_from: Provenance,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Solver {
    Sgd,
    Gd,
    Newton,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Converged,
    Epochs,
    MaxSteps,
    Gradient,
    LossChange,
    Patience,
    NotConverged,
    Signal,
    MaxTime,
    Averaged,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Provenance {
    /// The files' 32-bit marks, ascending, as little-endian bytes in Base64.
    pub files: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Conditions>,
    pub holdout: Holdout,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Conditions {
    pub keep: Option<String>,
    pub validate: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Holdout {
    #[default]
    None,
    Share {
        fraction: f64,
        seed: u64,
    },
    All,
}

#[derive(Serialize, Deserialize)]
pub struct Measures {
    pub std_errors: StdErrors,
    pub rank: u64,
    pub deviance: f64,
    pub null_deviance: Option<f64>,
    pub dispersion: Option<f64>,
    pub pearson_dispersion: Option<f64>,
    pub log_likelihood: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StdErrors {
    Classical,
    Hc1,
}

#[derive(Serialize, Deserialize)]
pub struct Hashed {
    pub prior: f64,
    pub table: Table,
}

#[derive(Serialize, Deserialize)]
pub struct Table {
    pub slots: Slots,
    /// The weight of each slot in use.
    pub weights: Floats,
}

#[derive(Serialize, Deserialize)]
pub struct Slots {
    pub bits: u32,
    /// A bit for each slot, lowest first, under Zstandard and Base64.
    pub used: String,
}

/// Little-endian 32-bit floats in Base64, cut into strings.
#[derive(Serialize, Deserialize)]
pub struct Floats(pub Vec<String>);
