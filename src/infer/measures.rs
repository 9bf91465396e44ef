//! The dispersion, the deviances and the log-likelihood at the optimum.

use serde::{Deserialize, Serialize};

use super::StdErrors;
use crate::solver::{ClassTotals, Information, Problem};

/// How well a model fits its training rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measures {
    pub std_errors: StdErrors,
    /// The number of coefficients that are not aliased, with the levels of absorbed effects.
    pub rank: u64,
    pub deviance: f64,
    pub null_deviance: Option<f64>,
    /// The dispersion by which classical standard errors scale the inverse of the information.
    pub dispersion: Option<f64>,
    pub pearson_dispersion: Option<f64>,
    pub log_likelihood: Option<f64>,
    /// The number of clusters under each way of clustering.
    pub clusters: Vec<u64>,
}

impl Measures {
    pub(super) fn of_classes(ClassTotals { rank, deviance, null_deviance }: ClassTotals) -> Self {
        Self {
            std_errors: StdErrors::Classical,
            rank,
            deviance,
            null_deviance: Some(null_deviance),
            dispersion: Some(1.0),
            pearson_dispersion: None,
            log_likelihood: Some(-0.5 * deviance),
            clusters: Vec::new(),
        }
    }

    pub(super) fn new(information: &Information, problem: &Problem) -> Self {
        let &Information { deviance, null_deviance, weight, fitness, .. } = information;
        let (loss, rows) = (problem.objective.loss, problem.moments.rows as f64);
        // Each effect after the first has one level that the others cover, as fixest counts them.
        let absorbed = information
            .absorption
            .as_ref()
            .map_or(0, |it| 1 + it.levels.iter().map(|it| it.0 - 1).sum::<usize>());
        let rank = problem.layout.order.len() - information.structure.aliased.len() + absorbed;
        let pearson = if loss.is_least_squares() { deviance } else { fitness.pearson };
        let pearson_dispersion = Some(pearson / problem.residual_freedom(rank))
            .filter(|it| it.is_finite() && *it >= 0.0 && loss.score_variance().is_none());
        let dispersion = if loss.has_unit_dispersion() {
            Some(1.0)
        } else if loss.is_robust() {
            // Only the rows that are not outliers carry information (Huber, 1973).
            pearson_dispersion.map(|it| it * (weight / fitness.curvature).powi(2))
        } else {
            pearson_dispersion
        };
        Self {
            std_errors: StdErrors::Classical,
            rank: rank as u64,
            deviance,
            null_deviance,
            dispersion: dispersion.filter(|it| it.is_finite()),
            pearson_dispersion,
            log_likelihood: loss.log_likelihood(deviance, fitness.likelihood, rows, weight),
            clusters: Vec::new(),
        }
    }
}
