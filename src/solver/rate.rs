//! `gd`'s automatic learning rate.

use std::num::NonZeroU64;

use super::hessian::Hessian;
use super::{Problem, Scaling};
use crate::design::{CONSTANT, Coding, Layout};
use crate::linalg::dot;

/// An automatic mini-batch rate is low enough that an epoch shrinks a typical error by only e to
/// this power. Any higher, and noise would cost more than the speed is worth.
const SHRINKAGE_PER_EPOCH: f64 = 10.0;
const POWER_ITERATIONS: usize = 50;

/// Returns a rate at which batches of this size are stable, near where `hessian` and `gradient`
/// were taken.
pub fn automatic(
    hessian: &Hessian,
    gradient: &[f64],
    scaling: &Scaling,
    batch_rows: Option<NonZeroU64>,
    problem: &Problem,
) -> f64 {
    let (layout, moments) = (problem.layout, problem.moments);
    let (rows, weight) = (moments.rows as f64, moments.weight());
    let mut steepest =
        largest_eigenvalue(hessian, scaling, layout) / weight + problem.objective.penalty.l2;
    let mut curvature = hessian.gram().get(CONSTANT, CONSTANT) / weight;
    if problem.objective.loss.has_unbounded_curvature() {
        // The curvature grows without bound, so no step may move `eta` by much more than 1.
        let scaled = scaling.scaled_gradient(gradient, layout);
        steepest = steepest.max(1.5 * dot(&scaled, &scaled).sqrt() / weight);
        curvature = curvature.max(gradient[CONSTANT].abs() / weight);
    }
    if steepest <= 0.0 {
        return 1.0;
    }
    let Some(batch_rows) = batch_rows.map(|m| m.get() as f64).filter(|&m| m < rows) else {
        // Rates up to 2 / `steepest` are stable, and 1.5 allows for a rough eigenvalue.
        return 1.5 / steepest;
    };
    let (mut about_origins, mut longest_row) = (moments.clone(), 0.0);
    for (column, shift) in layout.numeric.iter().zip(scaling.shifts(layout)) {
        // Missing values are counted as if they moved too, which errs towards a lower rate.
        about_origins.shift(&shift, None);
        let gap = if layout.coding == Coding::Full && column.missing.is_some() {
            shift.to.abs()
        } else {
            0.0
        };
        longest_row += (about_origins.terms[column.term].furthest.max(gap)
            * scaling.factors[column.term])
            .powi(2);
    }
    for &term in &layout.slopes {
        longest_row += (moments.terms[term].furthest * scaling.factors[term]).powi(2);
    }
    let scaled =
        about_origins.terms.iter().zip(&scaling.factors).map(|(it, by)| it.squares * by * by);
    let trace = curvature * scaled.sum::<f64>() / weight;
    // One outlying row can make its batch far steeper than the data as a whole.
    let stable = 1.0 / (steepest + (2.0 * trace + curvature * longest_row) / batch_rows);
    stable.min(SHRINKAGE_PER_EPOCH * batch_rows / rows * layout.terms as f64 / trace)
}

/// Returns the largest eigenvalue of the Gram matrix of the scaled columns, by power iteration.
fn largest_eigenvalue(hessian: &Hessian, scaling: &Scaling, layout: &Layout) -> f64 {
    // Any starting vector will do, unless real data could make it orthogonal to the answer.
    let mut vector: Vec<f64> = (0..layout.terms).map(|term| 2.0 + (term as f64).sin()).collect();
    let mut length = dot(&vector, &vector).sqrt();
    for _ in 0..POWER_ITERATIONS {
        vector.iter_mut().zip(&scaling.factors).for_each(|(x, by)| *x *= by / length);
        let product = hessian.gram().times(&scaling.coef_about_centres(&vector, layout));
        vector = scaling.scaled_gradient(&product, layout);
        length = vector.iter().fold(0.0, |length: f64, &x| length.hypot(x));
        if length == 0.0 {
            break;
        }
    }
    length * hessian.overlap()
}
