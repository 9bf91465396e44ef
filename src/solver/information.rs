//! What a solver knows at the optimum, and hands to the stage that finds standard errors.

use serde::{Deserialize, Serialize};

use super::structure::Structure;
use crate::linalg::Inverse;
use crate::stats::{Fitness, Request};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Information {
    /// The inverse of the information matrix.
    pub inverse: Inverse,
    pub structure: Structure,
    /// The terms that only rows with no curvature left could tell apart, in ascending order.
    pub lost: Vec<usize>,
    pub deviance: f64,
    pub null_deviance: Option<f64>,
    pub weight: f64,
    pub fitness: Fitness,
    /// The dispersion with which `fitness` was summed.
    pub summed_dispersion: f64,
    /// A request for sums at the optimum, in the precision that the columns need.
    pub at_optimum: Request,
}
