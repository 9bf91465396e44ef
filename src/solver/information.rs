//! What a solver knows at the optimum, and hands to the stage that finds standard errors.

use serde::{Deserialize, Serialize};

use super::hessian::Hessian;
use super::structure::Structure;
use crate::linalg::Cholesky;
use crate::stats::{Fitness, Request};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Information {
    /// The Cholesky factors of the information matrix.
    pub factors: Cholesky,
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

/// Returns the terms that `hessian` can't tell apart although the columns can, with those that
/// they are confused with.
pub fn lost_terms(hessian: &Hessian, structure: &Structure) -> Vec<usize> {
    /// A term is involved if it explains more than this share of the other's curvature.
    const LEAST_SHARE: f64 = 1e-8;
    let (factors, gram) = (hessian.preconditioner(), hessian.gram());
    let mut lost = Vec::new();
    for &term in factors.aliased().iter().filter(|term| !structure.aliased.contains(term)) {
        let parts = factors.explain(gram, term).into_iter().enumerate();
        let matters = |&(other, part): &(usize, f64)| {
            part * part * gram.get(other, other) > LEAST_SHARE * gram.get(term, term)
        };
        lost.extend(parts.filter(matters).map(|(other, _)| other).chain([term]));
    }
    lost.sort_unstable();
    lost.dedup();
    lost
}
