//! What a solver needs to know about the terms, without their names.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NumericTerm {
    pub term: usize,
    pub centre: f64,
    /// The indicator of this column's missing values, once there has been one.
    pub missing: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// How many terms there are, the constant included.
    pub terms: usize,
    /// The terms that are reported, in the order of the columns. Reference levels are left out,
    /// as is the constant in a model without an intercept. Of collinear terms the later gives way.
    pub order: Vec<usize>,
    pub numeric: Vec<NumericTerm>,
    /// How many categorical columns there are.
    pub factors: usize,
    pub intercept: bool,
}
