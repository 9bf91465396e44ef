//! Holding back the steps of single levels, so that one with little curvature need not shorten the
//! step of all the rest (Levenberg, 1944).

use super::Problem;
use super::hessian::safe_share;
use crate::linalg::Gram;
use crate::stats::{Request, Sums, Weighting};

/// Returns what to add to each term's curvature. It vanishes with the gradient.
pub fn damping(
    gram: &Gram,
    coef: &[f64],
    sums: &Sums,
    request: &Request,
    problem: &Problem,
) -> Vec<f64> {
    let (loss, penalty) = (problem.objective.loss, problem.penalty());
    let steepest = penalty.steepest(coef, &sums.totals.gradient);
    let outlier_share = match request.weighting {
        Weighting::Observed { outlier_share } => outlier_share,
        Weighting::Expected | Weighting::Score => 1.0,
    };
    let typical_residual = loss.mean_curvature_span(sums.totals.deviance / sums.totals.weight);
    let of_term = |term: usize| {
        let (slope, own) = (steepest[term].abs(), gram.get(term, term) + penalty.terms[term].l2);
        if !problem.layout.is_indicator(term) || own <= 0.0 {
            0.0
        } else if loss.has_exponential_curvature() {
            own * (safe_share(slope / own).recip() - 1.0)
        } else if loss.has_stepped_curvature() {
            // With the outliers' whole share of curvature, any step is safe.
            (slope / typical_residual).min(own * (outlier_share.recip() - 1.0))
        } else {
            0.0
        }
    };
    (0..coef.len()).map(of_term).map(|it| if it.is_finite() { it } else { 0.0 }).collect()
}
