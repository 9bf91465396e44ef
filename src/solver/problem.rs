//! What is minimised, and what is known of the data so far.

use serde::{Deserialize, Serialize};

use super::Scaling;
use super::hessian::Hessian;
use super::penalty::{ElasticNet, Penalty};
use crate::design::{CONSTANT, Coding, Layout};
use crate::linalg::{Effort, Gram, Watch};
use crate::loss::Loss;
use crate::stats::{GramKind, Moments, Request, Sums, Totals};

/// The objective: the weighted mean deviance / 2 + l1·‖β‖₁ + l2/2·‖β‖².
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Objective {
    pub loss: Loss,
    pub penalty: ElasticNet,
    /// Whether the penalty applies to the coefficients of the standardised columns.
    pub standardize: bool,
}

impl Objective {
    pub fn is_penalised(&self) -> bool {
        self.penalty.is_active()
    }

    /// Returns whether the objective is quadratic in the coefficients.
    pub fn is_quadratic(&self) -> bool {
        self.loss.is_least_squares() && self.penalty.l1 == 0.0
    }

    /// Returns whether the best coefficients can be infinite.
    pub fn can_separate(&self) -> bool {
        self.loss.can_separate() && !self.is_penalised()
    }

    pub fn coding(&self) -> Coding {
        if self.is_penalised() { Coding::Full } else { Coding::Reference }
    }

    /// Returns a request for this objective's deviance and gradient at `coef`.
    pub fn request(&self, coef: Vec<f64>, gram: GramKind) -> Request {
        Request::new(self.loss, self.coding(), coef, gram)
    }
}

pub struct Problem<'a> {
    pub objective: Objective,
    pub layout: &'a Layout,
    /// The moments of every row, or during the first pass of the rows so far.
    pub moments: &'a Moments,
    /// The distance at which the fit has converged, in standard errors.
    pub tolerance: f64,
    pub watch: &'a dyn Watch,
    pub crew: &'a dyn super::Crew,
}

impl Problem<'_> {
    pub fn scaling(&self) -> Scaling {
        match self.objective.standardize {
            true => Scaling::standard(self.moments, self.layout),
            false => Scaling::raw(self.layout),
        }
    }

    /// Returns the penalty, on the scale of half the deviance summed over the rows.
    pub fn penalty(&self) -> Penalty {
        let mut penalty = Penalty::none(self.layout.terms);
        if self.objective.is_penalised() {
            let weight = self.moments.weight();
            for (term, factor) in self.scaling().factors.into_iter().enumerate() {
                let scale = if term == CONSTANT || factor == 0.0 { 0.0 } else { factor.recip() };
                penalty.terms[term] = self.objective.penalty.rescaled(weight, scale);
            }
        }
        for smooth in &self.layout.smooths {
            for (term, roughness) in smooth.terms().zip(&smooth.roughness).skip(1) {
                penalty.terms[term] = ElasticNet { l1: 0.0, l2: smooth.strength * roughness };
            }
        }
        penalty
    }

    /// Returns the rows less the coefficients, of which a spline has only its effective number.
    pub fn residual_freedom(&self, rank: usize) -> f64 {
        self.moments.rows as f64 - rank as f64
            + self.layout.smooths.iter().map(|it| it.freedom_lost).sum::<f64>()
    }

    /// Returns the constant columns' terms in a penalised fit. They have no spread to scale the
    /// penalty by, and are held at 0.
    pub fn constants(&self) -> Vec<usize> {
        let factors = self.scaling().factors;
        let is_constant = |&term: &usize| self.objective.is_penalised() && factors[term] == 0.0;
        self.layout.order.iter().copied().filter(is_constant).collect()
    }

    /// Returns the Hessian of every term. Unless there is a penalty, it finds the aliased ones.
    pub fn hessian(&self, gram: Gram) -> Hessian {
        let mut layout = self.layout.clone();
        layout.pin(self.constants());
        let hessian = Hessian::new(gram, layout, self.penalty());
        if self.objective.is_penalised() {
            hessian
        } else {
            hessian.finding_aliased(Effort::STEP.most_entries)
        }
    }

    /// Returns the largest entry of the objective's mean gradient, for standardised columns, given
    /// the totals of an epoch. `in_table` is the largest in the hash table, if that is known.
    pub fn steepest(&self, coef: &[f64], epoch: &Totals, in_table: Option<f64>) -> f64 {
        let Some(in_table) = in_table.filter(|_| epoch.is_finite()) else { return f64::MAX };
        let (layout, penalty) = (self.layout, self.penalty());
        let (mut coef, mut gradient) = (coef.to_vec(), epoch.gradient.clone());
        coef.resize(layout.terms, 0.0);
        gradient.resize(layout.terms, 0.0);
        let scaling = Scaling::standard(self.moments, layout);
        let gradient = scaling.gradient_about_origins(&gradient, layout);
        let gradient = penalty.steepest(&coef, &gradient);
        let scaled = gradient.iter().zip(&scaling.factors).map(|(sum, by)| (sum * by).abs());
        scaled.fold(in_table, f64::max) / epoch.weight
    }

    /// Returns the mean target, moved off any end of its range at which the link is infinite.
    pub fn typical_target(&self) -> f64 {
        let (mean, half_a_row) = (self.moments.mean_target(), 0.5 / (self.moments.rows + 1) as f64);
        if self.is_one_sided() { mean.clamp(half_a_row, 1.0 - half_a_row) } else { mean }
    }

    /// Returns roughly the best intercept for the null model, or 0 if the fit has no intercept.
    pub fn null_intercept(&self) -> f64 {
        let offset = self.moments.offset / self.moments.weight();
        let intercept = self.objective.loss.link().eta(self.typical_target()) - offset;
        if self.layout.intercept { intercept } else { 0.0 }
    }

    /// Returns the deviance, but under a robust loss with outliers counted as if at its threshold.
    pub fn spread(&self, sums: &Sums) -> f64 {
        spread(self.objective.loss, &sums.totals)
    }

    /// Returns whether every target so far lies at one end of the family's range.
    pub fn is_one_sided(&self) -> bool {
        !self.objective.loss.link().eta(self.moments.mean_target()).is_finite()
    }

    /// Returns the squared distance from the optimum, in the Hessian's metric, that counts as one
    /// standard error.
    pub fn unit_of_distance(&self, sums: &Sums, decrement: f64, rank: usize) -> f64 {
        unit_of_distance(self.objective.loss, &sums.totals, self.moments, decrement, rank)
    }
}

fn spread(loss: Loss, totals: &Totals) -> f64 {
    match loss.is_robust() {
        true => loss.robust_spread(totals.clipped, totals.curvature / totals.weight),
        false => totals.deviance,
    }
}

/// Returns [`Problem::unit_of_distance`], for a caller that has only sums.
pub fn unit_of_distance(
    loss: Loss,
    totals: &Totals,
    moments: &Moments,
    decrement: f64,
    rank: usize,
) -> f64 {
    let freedom = (moments.rows as f64 - rank as f64).max(1.0);
    let mean_deviance = (spread(loss, totals) - decrement).max(0.0) / freedom;
    loss.working_dispersion(mean_deviance, moments.mean_weight(), moments.mean_target())
}
