//! What is minimised, and what is known of the data so far.

use serde::{Deserialize, Serialize};

use super::Scaling;
use super::hessian::Hessian;
use super::penalty::Penalty;
use crate::design::{CONSTANT, Layout};
use crate::linalg::Gram;
use crate::loss::Loss;
use crate::stats::{Moments, Sums};

/// The weighted mean deviance / 2 + l1·‖β‖₁ + l2/2·‖β‖².
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Objective {
    pub loss: Loss,
    pub l1: f64,
    pub l2: f64,
    /// Whether β is per standard deviation.
    pub standardize: bool,
}

impl Objective {
    pub fn is_penalised(&self) -> bool {
        self.l1 > 0.0 || self.l2 > 0.0
    }
}

pub struct Problem<'a> {
    pub objective: Objective,
    pub layout: &'a Layout,
    /// Of every row, or during the first pass of those so far.
    pub moments: &'a Moments,
    /// The distance at which the fit has converged, in standard errors.
    pub tolerance: f64,
}

impl Problem<'_> {
    pub fn scaling(&self) -> Scaling {
        match self.objective.standardize {
            true => Scaling::standard(self.moments, self.layout),
            false => Scaling::raw(self.layout),
        }
    }

    /// For half the loss summed over the rows.
    pub fn penalty(&self) -> Penalty {
        let mut penalty = Penalty::none(self.layout.terms);
        if self.objective.is_penalised() {
            let weight = self.moments.weight();
            for (term, factor) in self.scaling().factors.into_iter().enumerate() {
                let scale = if term == CONSTANT || factor == 0.0 { 0.0 } else { factor.recip() };
                penalty.l1[term] = weight * self.objective.l1 * scale;
                penalty.l2[term] = weight * self.objective.l2 * scale * scale;
            }
        }
        penalty
    }

    /// The terms with no spread to be penalised by. They are held at 0.
    pub fn constants(&self) -> Vec<usize> {
        let factors = self.scaling().factors;
        let is_constant = |&term: &usize| self.objective.is_penalised() && factors[term] == 0.0;
        self.layout.order.iter().copied().filter(is_constant).collect()
    }

    pub fn hessian(&self, gram: Gram) -> Hessian {
        let mut layout = self.layout.clone();
        layout.pin(self.constants());
        Hessian::new(gram, layout, self.penalty())
    }

    /// The mean target, moved off any end of its range at which the link is infinite.
    pub fn typical_target(&self) -> f64 {
        let (mean, half_a_row) = (self.moments.mean_target(), 0.5 / (self.moments.rows + 1) as f64);
        if self.is_one_sided() { mean.clamp(half_a_row, 1.0 - half_a_row) } else { mean }
    }

    /// Near the best intercept for a model with nothing else, or 0 if there is to be none.
    pub fn null_intercept(&self) -> f64 {
        let offset = self.moments.offset / self.moments.weight();
        let intercept = self.objective.loss.link().eta(self.typical_target()) - offset;
        if self.layout.intercept { intercept } else { 0.0 }
    }

    /// Returns the deviance, but under a robust loss with outliers counted as if at its threshold.
    pub fn spread(&self, sums: &Sums) -> f64 {
        if self.objective.loss.is_robust() { sums.clipped } else { sums.deviance }
    }

    /// Whether every target so far lies at one end of the family's range.
    pub fn is_one_sided(&self) -> bool {
        !self.objective.loss.link().eta(self.moments.mean_target()).is_finite()
    }

    /// The squared distance from the optimum, in the Hessian's metric, that counts as one standard
    /// error. It errs low, and scales with the weights even where the dispersion is 1 by definition.
    pub fn unit_of_distance(&self, sums: &Sums, decrement: f64, rank: usize) -> f64 {
        let freedom = (self.moments.rows as f64 - rank as f64).max(1.0);
        let mean_deviance = (self.spread(sums) - decrement).max(0.0) / freedom;
        self.objective.loss.working_dispersion(mean_deviance, self.moments.mean_weight())
    }
}
