//! Tests and intervals for estimates that have standard errors.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// Degrees of freedom past which Student's t equals the normal distribution to computing accuracy.
const MOST_FREEDOM: u64 = 10_000_000;

/// The distribution of an estimate's error divided by its standard error.
pub struct NullDistribution {
    /// Student's t distribution, or `None` for the normal distribution.
    students: Option<StudentsT>,
    /// The two-sided 5% critical value.
    pub critical: f64,
}

impl NullDistribution {
    /// Returns Student's t with `freedom` degrees of freedom, or the normal for `None`.
    pub fn new(freedom: Option<u64>) -> Self {
        let students = freedom
            .filter(|&it| it <= MOST_FREEDOM)
            .and_then(|it| StudentsT::new(0.0, 1.0, it as f64).ok());
        let mut errors = Self { students, critical: 0.0 };
        // Find the critical value by bisection, as the library's quantile function fails at
        // millions of degrees of freedom.
        for halvings in -3..52 {
            let further = errors.critical + 0.5f64.powi(halvings);
            if errors.p_value(further) >= 0.05 {
                errors.critical = further;
            }
        }
        errors
    }

    /// Returns the two-sided p-value of `statistic`.
    pub fn p_value(&self, statistic: f64) -> f64 {
        let size = statistic.abs();
        2.0 * self.students.map_or_else(|| Normal::standard().sf(size), |it| it.sf(size))
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::PI;

    use super::*;

    #[test]
    fn critical_values_match_the_closed_forms_and_tend_to_the_normal_one() {
        let normal = 1.959_963_984_540_054;
        for (freedom, exact, allowed) in [
            (Some(1), (0.475 * PI).tan(), 1e-9),
            (Some(2), 0.95 * f64::sqrt(2.0 / (1.0 - 0.95 * 0.95)), 1e-9),
            (Some(10_000_000), normal, 1e-6),
            (Some(100_000_000_000), normal, 1e-6),
            (None, normal, 1e-9),
        ] {
            let critical = NullDistribution::new(freedom).critical;
            assert!((critical - exact).abs() < allowed, "{freedom:?}: {critical}");
        }
    }
}
