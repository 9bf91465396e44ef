//! The deviance of the null model, which has only an intercept and the offset.

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, Statistic};

/// The weighted deviance, and the first two derivatives of half of it by the intercept.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct NullSums {
    pub deviance: f64,
    pub slope: f64,
    pub curvature: f64,
}

impl Statistic for NullSums {
    fn add(&mut self, at: &Evaluated) {
        let Some(intercept) = at.request.null else { return };
        let eta = vec![intercept; at.rows.batch.rows];
        let null = at.request.loss.at_rows(eta, at.rows.outcomes, 1.0);
        self.deviance += at.total(&null.deviance);
        self.slope += at.total(&null.slope);
        self.curvature += at.total(&null.curvature);
    }
}

impl Accumulator for NullSums {
    fn merge(&mut self, other: Self, _: &[usize]) {
        self.deviance += other.deviance;
        self.slope += other.slope;
        self.curvature += other.curvature;
    }
}
