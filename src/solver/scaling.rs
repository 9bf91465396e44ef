//! Standardising as algebra on coefficients and gradients, so that no column is rewritten.
//!
//! Sums are gathered about each numeric column's *centre*, a typical value fixed when the column
//! is first seen. A [`Scaling`] measures the columns from another *origin*, such as their means.

use serde::{Deserialize, Serialize};

use crate::design::{CONSTANT, Layout};
use crate::stats::Moments;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scaling {
    /// For each numeric column.
    pub origins: Vec<f64>,
    /// For each term: 1 / standard deviation, 1 if it is left as it is, or 0 if it is left out.
    pub factors: Vec<f64>,
}

impl Scaling {
    /// The columns in their own units.
    pub fn raw(layout: &Layout) -> Self {
        let mut factors = vec![1.0; layout.terms];
        factors[CONSTANT] = f64::from(layout.intercept);
        Self { origins: vec![0.0; layout.numeric.len()], factors }
    }

    /// Numeric columns over the weighted population standard deviation of their values present, less their
    /// mean if there is an intercept to take it up.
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

    /// Coefficients about the origins, as coefficients about the centres.
    pub fn coef_about_centres(&self, coef: &[f64], layout: &Layout) -> Vec<f64> {
        self.move_coef(coef, layout, 1.0)
    }

    /// The other way.
    pub fn coef_about_origins(&self, coef: &[f64], layout: &Layout) -> Vec<f64> {
        self.move_coef(coef, layout, -1.0)
    }

    fn move_coef(&self, coef: &[f64], layout: &Layout, sign: f64) -> Vec<f64> {
        let mut moved = coef.to_vec();
        for (column, origin) in layout.numeric.iter().zip(&self.origins) {
            let amount = sign * coef[column.term] * (column.centre - origin);
            moved[CONSTANT] += amount;
            if let Some(missing) = layout.uncentred_rows(column) {
                moved[missing] -= amount;
            }
        }
        moved
    }

    /// A gradient about the centres, as one about the origins.
    pub fn gradient_about_origins(&self, gradient: &[f64], layout: &Layout) -> Vec<f64> {
        self.move_gradient(gradient, layout, 1.0)
    }

    /// A gradient about the origins, as one about the centres.
    pub fn gradient_about_centres(&self, gradient: &[f64], layout: &Layout) -> Vec<f64> {
        self.move_gradient(gradient, layout, -1.0)
    }

    fn move_gradient(&self, gradient: &[f64], layout: &Layout, sign: f64) -> Vec<f64> {
        let mut moved = gradient.to_vec();
        for (column, origin) in layout.numeric.iter().zip(&self.origins) {
            let present = gradient[CONSTANT]
                - layout.uncentred_rows(column).map_or(0.0, |term| gradient[term]);
            moved[column.term] += sign * (column.centre - origin) * present;
        }
        moved
    }

    /// A gradient about the centres, as the gradient for the scaled columns.
    pub fn scaled_gradient(&self, gradient: &[f64], layout: &Layout) -> Vec<f64> {
        let mut scaled = self.gradient_about_origins(gradient, layout);
        scaled.iter_mut().zip(&self.factors).for_each(|(entry, factor)| *entry *= factor);
        scaled
    }
}
