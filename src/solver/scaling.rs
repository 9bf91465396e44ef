//! Standardising as algebra on coefficients and gradients, so that no column is rewritten.
//!
//! Sums are gathered about each numeric column's *centre*, a typical value fixed when the column
//! is first seen. A [`Scaling`] measures the columns from another *origin*, such as their means.

use serde::{Deserialize, Serialize};

use crate::design::{CONSTANT, Layout};
use crate::linalg::Shift;
use crate::stats::Moments;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scaling {
    /// The origin of each numeric column.
    pub origins: Vec<f64>,
    /// Each term's scale factor: 1 / standard deviation, 1 if unscaled, or 0 if the term is left
    /// out.
    pub factors: Vec<f64>,
}

impl Scaling {
    /// Returns the scaling that leaves the columns in their own units.
    pub fn raw(layout: &Layout) -> Self {
        let mut factors = vec![1.0; layout.terms];
        factors[CONSTANT] = f64::from(layout.intercept);
        Self { origins: vec![0.0; layout.numeric.len()], factors }
    }

    /// Returns the scaling that divides each numeric column by the weighted population standard
    /// deviation of the values present, and subtracts their mean if there is an intercept.
    pub fn standard(moments: &Moments, layout: &Layout) -> Self {
        let mut scaling = Self::raw(layout);
        for (column, origin) in layout.numeric.iter().zip(&mut scaling.origins) {
            let missing = column.missing.map_or(0.0, |term| moments.terms[term].weight);
            let present = (moments.weight() - missing).max(f64::MIN_POSITIVE);
            let mean = moments.terms[column.term].sum / present;
            let mean_square = moments.terms[column.term].squares / present;
            let mut variance = mean_square - mean * mean;
            if layout.intercept {
                *origin = column.centre + mean;
            } else if variance <= 1e-12 * mean_square {
                // Here a constant column is of use: it stands in for the intercept.
                variance = mean_square;
            }
            scaling.factors[column.term] =
                if variance > 0.0 { variance.sqrt().recip() } else { 0.0 };
        }
        for &term in &layout.slopes {
            let [mean, mean_square] = [moments.terms[term].sum, moments.terms[term].squares]
                .map(|it| it / moments.weight());
            let variance = mean_square - mean * mean;
            scaling.factors[term] =
                if variance > 1e-12 * mean_square { variance.sqrt().recip() } else { 0.0 };
        }
        scaling
    }

    /// Returns the change from each numeric column's centre to its origin.
    pub fn shifts(&self, layout: &Layout) -> impl Iterator<Item = Shift> {
        let pairs = layout.numeric.iter().zip(&self.origins);
        pairs.map(|(column, &origin)| Shift::new(layout, column, column.centre, origin))
    }

    /// Converts coefficients about the origins to coefficients about the centres.
    pub fn coef_about_centres(&self, coef: &[f64], layout: &Layout) -> Vec<f64> {
        self.moved(coef, layout, |shift, coef| shift.back().coef(coef))
    }

    pub fn coef_about_origins(&self, coef: &[f64], layout: &Layout) -> Vec<f64> {
        self.moved(coef, layout, |shift, coef| shift.coef(coef))
    }

    /// Converts a gradient about the centres to a gradient about the origins.
    pub fn gradient_about_origins(&self, gradient: &[f64], layout: &Layout) -> Vec<f64> {
        self.moved(gradient, layout, |shift, gradient| shift.gradient(gradient))
    }

    pub fn gradient_about_centres(&self, gradient: &[f64], layout: &Layout) -> Vec<f64> {
        self.moved(gradient, layout, |shift, gradient| shift.back().gradient(gradient))
    }

    fn moved(
        &self,
        values: &[f64],
        layout: &Layout,
        apply: impl Fn(Shift, &mut [f64]),
    ) -> Vec<f64> {
        let mut moved = values.to_vec();
        self.shifts(layout).for_each(|shift| apply(shift, &mut moved));
        moved
    }

    /// Converts a gradient about the centres to the gradient for the scaled columns.
    pub fn scaled_gradient(&self, gradient: &[f64], layout: &Layout) -> Vec<f64> {
        let mut scaled = self.gradient_about_origins(gradient, layout);
        scaled.iter_mut().zip(&self.factors).for_each(|(entry, factor)| *entry *= factor);
        scaled
    }
}
