//! Standard errors and measures of fit, from the sums of a pass at the optimum.

use faer::Mat;
use serde::{Deserialize, Serialize};

use super::hessian::Hessian;
use super::structure::Structure;
use super::{Problem, separated_levels};
use crate::linalg::{Cholesky, Gram, PANEL, PreciseGram, dot};

use crate::stats::{NullSums, Sums};

/// How [`Solver::Newton`](crate::Solver::Newton) estimates standard errors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StdErrors {
    /// From the family's own variance.
    #[default]
    Classical,
    /// The sandwich estimate times n / (n − rank), which holds whatever the rows' variances.
    Hc1,
}

/// How well a model fits its training rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measures {
    pub std_errors: StdErrors,
    /// The coefficients that are not aliased.
    pub rank: u64,
    pub deviance: f64,
    pub null_deviance: Option<f64>,
    /// What the inverse of the information was multiplied by.
    pub dispersion: Option<f64>,
    pub pearson_dispersion: Option<f64>,
    pub log_likelihood: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inference {
    /// For each term, in the columns' own units.
    pub std_errors: Vec<Option<f64>>,
    pub measures: Measures,
}

/// The model with only an intercept and the offset, fitted beside the real one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NullModel {
    pub intercept: f64,
    pub loss: Option<f64>,
    pub is_fitted: bool,
}

impl NullModel {
    pub fn new(problem: &Problem) -> Self {
        let intercept = if problem.moments.rows > 0 { problem.null_intercept() } else { 0.0 };
        Self { intercept, loss: None, is_fitted: false }
    }

    pub fn update(
        &mut self,
        &NullSums { deviance, slope, curvature }: &NullSums,
        problem: &Problem,
    ) {
        /// A step that gains less than this share of the loss is extrapolated to about ten digits.
        const SHORT: f64 = 1e-7;
        let loss = problem.objective.loss;
        let step = if problem.layout.intercept { -slope / curvature } else { 0.0 };
        let least = deviance + step * slope;
        self.loss = Some(least.max(0.0)).filter(|_| least.is_finite() && !loss.is_robust());
        self.is_fitted = self.loss.is_none()
            || !loss.has_exponential_curvature()
            || step.abs() < SHORT
            || deviance - least <= SHORT * deviance;
        let step = loss.intercept_step(step);
        self.intercept += if step.is_finite() { step } else { 0.0 };
    }
}

/// Σ (weight·slope)²·x·xᵀ
#[derive(Clone, Copy)]
pub enum Meat<'a> {
    Plain(&'a Gram),
    Precise(&'a PreciseGram),
}

/// All of an [`Inference`] but the last products.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pending {
    factors: Cholesky,
    /// The terms that only rows with no curvature left could tell apart.
    lost: Vec<usize>,
    measures: Measures,
}

impl Pending {
    /// The three numbers are the deviance, the dispersion that `sums` were taken with and the null
    /// deviance.
    pub fn new(
        hessian: Hessian,
        sums: &Sums,
        structure: &Structure,
        (deviance, summed_at, null_deviance): (f64, f64, Option<f64>),
        problem: &Problem,
    ) -> Self {
        let (loss, rows) = (problem.objective.loss, problem.moments.rows as f64);
        let rank = problem.layout.order.len() - structure.aliased.len();
        let pearson = if loss.is_least_squares() { deviance } else { sums.fitness.pearson };
        let pearson_dispersion =
            Some(pearson / (rows - rank as f64)).filter(|it| it.is_finite() && *it >= 0.0);
        let dispersion = match () {
            () if loss.has_unit_dispersion() => Some(1.0),
            // Huber's (1973): only the rows within delta carry information.
            () if loss.is_robust() => {
                pearson_dispersion.map(|it| it * (sums.weight / sums.fitness.curvature).powi(2))
            }
            () => pearson_dispersion,
        };
        let measures = Measures {
            std_errors: StdErrors::Classical,
            rank: rank as u64,
            deviance,
            null_deviance,
            dispersion: dispersion.filter(|it| it.is_finite()),
            pearson_dispersion,
            log_likelihood: loss.log_likelihood(deviance, sums.fitness.likelihood, summed_at, rows),
        };

        let (factors, gram) = (hessian.preconditioner(), hessian.gram());
        let mut lost = Vec::new();
        for &term in factors.aliased().iter().filter(|term| !structure.aliased.contains(term)) {
            let parts = factors.explain(gram, term).into_iter().enumerate();
            let matters = |&(other, part): &(usize, f64)| {
                part * part * gram.get(other, other) > 1e-8 * gram.get(term, term)
            };
            lost.extend(parts.filter(matters).map(|(other, _)| other).chain([term]));
        }
        lost.sort_unstable();
        lost.dedup();
        Self { factors: hessian.into_preconditioner(), lost, measures }
    }

    /// The terms whose estimates are infinite for a reason other than a separated level.
    pub fn lost_terms(&self, problem: &Problem) -> Vec<usize> {
        let is_explained =
            !problem.objective.loss.can_separate() || !separated_levels(problem).is_empty();
        if is_explained { Vec::new() } else { self.lost.clone() }
    }

    pub fn finish(
        &self,
        meat: Option<Meat>,
        structure: &Structure,
        problem: &Problem,
    ) -> Inference {
        let (layout, rows) = (problem.layout, problem.moments.rows as f64);
        let mut measures = self.measures.clone();
        let mut factor = measures.dispersion;
        if meat.is_some() {
            (measures.std_errors, factor) =
                (StdErrors::Hc1, Some(rows / (rows - measures.rank as f64)));
        }

        // Each reported coefficient is its own term's, plus multiples of the numeric terms'.
        let mut parts: Vec<Vec<(usize, f64)>> =
            (0..layout.terms).map(|term| vec![(term, 1.0)]).collect();
        for column in &layout.numeric {
            let mut unit = vec![0.0; layout.terms];
            unit[column.term] = 1.0;
            structure.uncentre(&mut unit, layout);
            unit[column.term] -= 1.0;
            for (parts, part) in parts.iter_mut().zip(unit).filter(|(_, part)| *part != 0.0) {
                parts.push((column.term, part));
            }
        }
        let mut places = vec![None; layout.terms];
        for (place, &(term, scale)) in self.factors.kept.iter().enumerate() {
            places[term] = self.lost.binary_search(&term).is_err().then_some((place, scale));
        }

        let mut std_errors = vec![None; layout.terms];
        let known: Vec<usize> = (0..layout.terms).filter(|&term| places[term].is_some()).collect();
        for panel in known.chunks(PANEL) {
            let mut columns = Mat::zeros(self.factors.kept.len(), panel.len());
            for (at, &term) in panel.iter().enumerate() {
                for &(other, part) in &parts[term] {
                    places[other].iter().for_each(|&(place, by)| columns[(place, at)] += part * by);
                }
            }
            self.factors.forward_panel(&mut columns);
            for (at, &term) in panel.iter().enumerate() {
                let variance = self.variance(columns.col_as_slice(at), meat);
                std_errors[term] =
                    factor.map(|it| (it * variance).sqrt()).filter(|it| it.is_finite());
            }
        }
        Inference { std_errors, measures }
    }

    /// Of aᵀβ, but for a factor, given L⁻¹·a.
    fn variance(&self, halfway: &[f64], meat: Option<Meat>) -> f64 {
        let Some(meat) = meat else { return dot(halfway, halfway) };
        let v = self.factors.finish_solving(halfway.to_vec());
        match meat {
            Meat::Plain(gram) => dot(&v, &gram.times(&v)).max(0.0),
            Meat::Precise(gram) => gram.quadratic_form(&v).max(0.0),
        }
    }
}
