//! Coefficients by name and in the columns' own units, which a fit can start from before it knows
//! its own levels and centres. `encode/` converts them to and from numbered terms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Table;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WarmStart {
    pub intercept: f64,
    /// There is one for each of the run's features.
    pub features: Vec<FeatureStart>,
    pub table: Option<Table>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FeatureStart {
    pub slope: f64,
    pub levels: BTreeMap<String, f64>,
    /// The coefficient of any level that is not in `levels`.
    pub unseen: f64,
    pub missing: f64,
    /// What the weights in the table are multiplied by, if the feature was hashed.
    pub scale: Option<f64>,
}
