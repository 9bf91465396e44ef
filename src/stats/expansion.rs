//! Extrapolating sums to other coefficients, without the rows.
//!
//! Suppose that a row's curvature changes by e^(rate·d) when its `eta` moves by d, and that over
//! the rows d is normally distributed. The sums then follow from the gradient and the Gram matrix.
//! For least squares the curvature rate is 0, and they are exact.

use super::{Moment, NullSums, Sums};
use crate::design::CONSTANT;
use crate::design::kernels::Kernels;
use crate::linalg::Gram;

/// What a change in the coefficients does to `eta`, in means weighted by the rows' curvatures.
pub struct Movement {
    /// The sum of the curvatures.
    pub weight: f64,
    pub mean: f64,
    pub mean_square: f64,
    /// The product XᵀDX·change.
    pub product: Vec<f64>,
}

impl Movement {
    pub fn new(gram: &Gram, change: &[f64]) -> Self {
        let (weight, product) = (gram.get(CONSTANT, CONSTANT), gram.times(change));
        let mean = |sum: f64| if weight == 0.0 { 0.0 } else { sum / weight };
        let mean_square = mean(Kernels::best().dot(change, &product)).abs();
        Self { weight, mean: mean(product[CONSTANT]), mean_square, product }
    }
}

/// Returns (eᶻ − 1 − z) / z².
pub fn exp_remainder(z: f64) -> f64 {
    if z.abs() < 1e-4 { 0.5 + z / 6.0 } else { (z.exp_m1() - z) / (z * z) }
}

/// Returns three things for moves in `eta` of this mean and variance: the factor on the curvatures,
/// and for each unit of curvature the rise in the slope and the rise in half the deviance beyond
/// the first order.
fn moved_rows(rate: f64, mean: f64, variance: f64) -> (f64, f64, f64) {
    let lead = mean + 0.5 * rate * variance;
    let (z, remainder) = (rate * lead, exp_remainder(rate * lead));
    (z.exp(), lead * (1.0 + z * remainder), lead * lead * remainder + 0.5 * variance)
}

impl Sums {
    /// Moves the coefficient of the indicator `term` alone. If `rate` is right for its rows, the
    /// deviance and the gradient are exact however far it goes. Returns the factor on those rows'
    /// curvatures.
    pub fn move_level(&mut self, term: usize, change: f64, rate: f64, moment: &Moment) -> f64 {
        let Some(gram) = &mut self.gram else { return 1.0 };
        let ((factor, slope, rise), before) =
            (moved_rows(rate, change, 0.0), self.totals.gradient[term]);
        self.totals.deviance += 2.0 * (before * change + gram.get(term, term) * rise);
        gram.reweigh(term, factor)
            .into_iter()
            .for_each(|(at, sum)| self.totals.gradient[at] += slope * sum);
        if moment.target == 0.0 && rate == 1.0 {
            self.totals.gradient[term] = factor * before;
        }
        factor
    }

    /// Moves the deviance, the gradient and the Gram matrix by a `change` in the coefficients.
    pub fn extrapolate(&mut self, change: &[f64], moved: &Movement, rate: f64) {
        let Some(gram) = &mut self.gram else { return };
        let variance = moved.mean_square - moved.mean * moved.mean;
        let (factor, slope, rise) = moved_rows(rate, moved.mean, variance);
        let rise = Kernels::best().dot(&self.totals.gradient, change) + moved.weight * rise;
        self.totals.deviance = (self.totals.deviance + 2.0 * rise).max(0.0);
        for (term, (sum, product)) in
            self.totals.gradient.iter_mut().zip(&moved.product).enumerate()
        {
            *sum += factor * product + (slope - factor * moved.mean) * gram.get(term, CONSTANT);
        }
        gram.scale(factor);
        for (sums, _) in &mut self.folds.folds {
            if let Some(moved) = sums.gram.as_ref().map(|gram| Movement::new(gram, change)) {
                sums.extrapolate(change, &moved, rate);
            }
        }
    }
}

impl NullSums {
    pub fn extrapolate(&mut self, change: f64, rate: f64) {
        let (factor, slope, rise) = moved_rows(rate, change, 0.0);
        self.deviance += 2.0 * (self.slope * change + self.curvature * rise);
        self.slope += self.curvature * slope;
        self.curvature *= factor;
    }
}
