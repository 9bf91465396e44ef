//! Tests and intervals for estimates that have standard errors.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// Past this, t is as near to the normal distribution as it can be computed.
const MOST_FREEDOM: u64 = 10_000_000;

/// How an estimate's error, over its standard error, is distributed.
pub struct NullDistribution {
    /// `None` is the normal distribution.
    students: Option<StudentsT>,
    /// The size that is passed one time in twenty.
    pub critical: f64,
}

impl NullDistribution {
    /// Student's t with these degrees of freedom, or the normal distribution.
    pub fn new(freedom: Option<u64>) -> Self {
        let students = freedom
            .filter(|&it| it <= MOST_FREEDOM)
            .and_then(|it| StudentsT::new(0.0, 1.0, it as f64).ok());
        let mut errors = Self { students, critical: 0.0 };
        // By bisection, as the library's own quantile fails at millions of degrees of freedom.
        for halvings in -3..52 {
            let further = errors.critical + 0.5f64.powi(halvings);
            if errors.p_value(further) >= 0.05 {
                errors.critical = further;
            }
        }
        errors
    }

    /// Two-sided.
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
