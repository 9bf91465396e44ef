//! Tests and intervals for estimates that have standard errors.

use statrs::distribution::{ChiSquared, ContinuousCDF, FisherSnedecor, Normal, StudentsT};

use super::Fitted;

/// Degrees of freedom past which Student's t equals the normal distribution to computing accuracy.
const MOST_FREEDOM: u64 = 10_000_000;

/// The distribution of an estimate's error divided by its standard error: Student's t, or with no degrees of freedom the normal.
pub struct NullDistribution {
    freedom: Option<u64>,
}

impl Fitted {
    /// Returns the rows less the coefficients that are not aliased, if the fit has standard errors.
    pub(super) fn residual_freedom(&self) -> Option<u64> {
        self.measures.as_ref().map(|it| {
            self.training.rows.saturating_sub((it.rank as f64 - self.freedom_lost()).round() as u64)
        })
    }

    pub(super) fn null_distribution(&self) -> NullDistribution {
        let of_clusters = self
            .measures
            .as_ref()
            .and_then(|it| it.clusters.iter().min())
            .map(|it| it.saturating_sub(1));
        NullDistribution {
            freedom: of_clusters
                .or(self.residual_freedom())
                .filter(|_| !self.response.loss.has_unit_dispersion()),
        }
    }
}

impl NullDistribution {
    fn finite_freedom(&self) -> Option<f64> {
        self.freedom.filter(|it| (1..=MOST_FREEDOM).contains(it)).map(|it| it as f64)
    }

    /// Returns the two-sided critical value of an interval that covers with the probability `level`.
    pub fn critical(&self, level: f64) -> f64 {
        // It is found by bisection, as the library's quantile function fails at millions of degrees of freedom.
        let is_inside = |it: f64| self.p_value(it) >= 1.0 - level;
        let first = (3..64).find(|&it| !is_inside(2f64.powi(it + 1))).unwrap_or(64);
        (first - 54..=first).rev().fold(0.0, |near, power| {
            Some(near + 2f64.powi(power)).filter(|&it| is_inside(it)).unwrap_or(near)
        })
    }

    /// Returns the two-sided p-value of `statistic`.
    pub fn p_value(&self, statistic: f64) -> f64 {
        let (size, students) = (
            statistic.abs(),
            self.finite_freedom().and_then(|it| StudentsT::new(0.0, 1.0, it).ok()),
        );
        2.0 * students.map_or_else(|| Normal::standard().sf(size), |it| it.sf(size))
    }

    /// Returns the statistic and the p-value for Wald's form `wald` in this many coefficients.
    pub fn joint(&self, wald: f64, count: usize) -> Option<(f64, f64)> {
        let count = count as f64;
        let p_value = match self.finite_freedom() {
            Some(freedom) => FisherSnedecor::new(count, freedom).ok()?.sf(wald / count),
            None => ChiSquared::new(count).ok()?.sf(wald),
        };
        Some((if self.freedom.is_some() { wald / count } else { wald }, p_value))
    }
}
