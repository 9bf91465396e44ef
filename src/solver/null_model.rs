//! The model with only an intercept and the offset, which is fitted beside the real one.

use serde::{Deserialize, Serialize};

use super::Problem;
use crate::stats::NullSums;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NullModel {
    pub intercept: f64,
    /// The null deviance at the best intercept. A robust loss has no meaningful one.
    pub deviance: Option<f64>,
    pub is_fitted: bool,
}

impl NullModel {
    pub fn new(problem: &Problem) -> Self {
        let intercept = if problem.moments.rows > 0 { problem.null_intercept() } else { 0.0 };
        Self { intercept, deviance: None, is_fitted: false }
    }

    pub fn update(
        &mut self,
        &NullSums { deviance, slope, curvature }: &NullSums,
        problem: &Problem,
    ) {
        /// A step that gains less than this share of the deviance is extrapolated to about ten
        /// digits.
        const SHORT: f64 = 1e-7;
        let loss = problem.objective.loss;
        let step = if problem.layout.intercept { -slope / curvature } else { 0.0 };
        let least = deviance + step * slope;
        self.deviance = Some(least.max(0.0)).filter(|_| least.is_finite() && !loss.is_robust());
        self.is_fitted = self.deviance.is_none()
            || !loss.has_exponential_curvature()
            || step.abs() < SHORT
            || deviance - least <= SHORT * deviance;
        let step = loss.intercept_step(step);
        self.intercept += if step.is_finite() { step } else { 0.0 };
    }
}
