//! The named coefficients beside a hash table, and how near they are to their optimum.
//!
//! With the table's weights held, the terms have a Newton step of their own, to which the usual
//! test of convergence applies. Where that step leads also moves as the weights do, and the weights
//! are not done until it has all but stopped.

use serde::{Deserialize, Serialize};

use super::Units;
use crate::design::CONSTANT;
use crate::linalg::{Gram, add_scaled};
use crate::solver::Problem;
use crate::solver::convergence::{Estimate, MAX_ETA_CHANGE, moves};
use crate::solver::hessian::Hessian;
use crate::solver::lbfgs::Direction;
use crate::solver::point::Point;
use crate::solver::start::USUAL_EXTENT;
use crate::stats::Sums;

/// Under an L1 penalty, L-BFGS raises each term's curvature by this share.
pub const SLACK: f64 = 1e-3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Named {
    gathered: Option<Gathered>,
    /// The terms' Newton step from the best point, its decrement, and its length in standard errors.
    pub change: Vec<f64>,
    pub decrement: f64,
    pub distance: f64,
    /// The point to which that step leads.
    aim: Vec<f64>,
    /// The most standard errors by which a slope has moved there, with the last step of the weights.
    pub following: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Gathered {
    hessian: Hessian,
    /// The terms' coefficients and the deviance, in the table's units, where it was summed.
    coef: Vec<f64>,
    deviance: f64,
}

impl Named {
    pub fn gram(&self) -> Option<&Gram> {
        Some(self.gathered.as_ref()?.hessian.gram())
    }

    /// Takes the terms' Hessian, as it was summed at `point`.
    pub fn renew(&mut self, hessian: Hessian, point: &Point) {
        self.gathered =
            Some(Gathered { hessian, coef: point.coef.terms.clone(), deviance: point.deviance });
    }

    /// Finds the terms' step from a new best point.
    pub fn update(&mut self, best: &Point, sums: &Sums, units: &Units, problem: &Problem) {
        let Some(Gathered { hessian, .. }) = &self.gathered else { return };
        let (coef, nets) = (&best.coef.terms, &hessian.penalty().terms);
        let of_loss =
            |term: usize| units.loss * best.gradient.terms[term] - nets[term].l2 * coef[term];
        let step = hessian.step(coef, &Vec::from_iter((0..coef.len()).map(of_loss)), problem.watch);
        // The weights are 32-bit, so even a perfect fit keeps that much of the targets' spread.
        let unit = problem.unit_of_distance(sums, 0.0, 0).max(f64::from(f32::EPSILON) * units.loss);
        self.distance = if step.is_whole { (step.decrement / unit).sqrt() } else { f64::INFINITY };

        let mut aim = coef.clone();
        add_scaled(&mut aim, 1.0, &step.change);
        let gram = hessian.gram();
        // This curvature takes all but the constant as known, so the standard errors err low.
        let about_mean = |it: usize| {
            gram.get(it, it) - gram.get(it, CONSTANT).powi(2) / gram.get(CONSTANT, CONSTANT)
        };
        let moved =
            |term: usize| (aim[term] - self.aim[term]).abs() * (about_mean(term) / unit).sqrt();
        let slopes = (0..self.aim.len()).filter(|&term| problem.layout.holds_numbers(term));
        self.following = slopes.map(moved).fold(0.0, f64::max);
        (self.aim, self.change, self.decrement) = (aim, step.change, step.decrement);
    }

    pub fn estimate(&self, best: &Point, units: &Units, problem: &Problem) -> Estimate<'_> {
        let loss = problem.objective.loss;
        let error = match &self.gathered {
            Some(Gathered { hessian, .. }) if loss.is_least_squares() => {
                hessian.step_error(problem.watch)
            }
            Some(Gathered { hessian, coef, deviance }) if loss.has_exponential_curvature() => {
                // The fall in the deviance since tells how far the rows have moved.
                let fall = units.loss * (deviance - best.deviance).abs();
                let overall = (fall / hessian.gram().get(CONSTANT, CONSTANT)).sqrt();
                let most = moves(&minus(&self.aim, coef), &[], problem).by_one_term;
                (hessian.step_error(problem.watch) + most.max(USUAL_EXTENT * overall).exp_m1())
                    .min(1.0)
            }
            _ => 1.0,
        };
        Estimate { change: &self.change, distance: self.distance, error }
    }

    /// Returns whether the Hessian may hold curvature that a row with a far value has lost by `coef`.
    pub fn has_drifted(&self, coef: &[f64], problem: &Problem) -> bool {
        let moved = |it: &Gathered| moves(&minus(coef, &it.coef), &[], problem).by_one_number;
        self.gathered.as_ref().is_none_or(|it| moved(it) > MAX_ETA_CHANGE)
    }

    /// Returns where the terms go from `coef`, for this `length` of an L-BFGS step that would take
    /// some through 0. Clipping those alone would undo what collinear terms cancel among themselves,
    /// so the step is projected in the Hessian's metric.
    pub fn projected(
        &self,
        coef: &[f64],
        way: &Direction,
        length: f64,
        problem: &Problem,
    ) -> Option<Vec<f64>> {
        let hessian = &self.gathered.as_ref()?.hessian;
        let (nets, gram, steepest) =
            (&hessian.penalty().terms, hessian.gram(), &way.steepest.terms);
        let change = Vec::from_iter(way.uphill.terms.iter().map(|it| -length * it));
        let is_clipped =
            |it: usize| nets[it].clip(coef[it], change[it], steepest[it]) != change[it];
        if gram.has_border() || !(0..coef.len()).any(is_clipped) {
            return None;
        }
        let slack =
            |term: usize| if nets[term].l1 > 0.0 { SLACK * gram.get(term, term) } else { 0.0 };
        // With this gradient, the model's minimum is the whole step if no sign changes.
        let gradient = gram.times(&change).into_iter().enumerate().map(|(term, product)| {
            let side = if coef[term] == 0.0 { -steepest[term] } else { coef[term] };
            let of_l1 = if side == 0.0 { 0.0 } else { nets[term].l1.copysign(side) };
            -product
                - slack(term) * change[term]
                - nets[term].l2 * (coef[term] + change[term])
                - of_l1
        });
        let gradient = Vec::from_iter(gradient);
        let damped = hessian.clone().damped((0..coef.len()).map(slack).collect());
        let step = damped.step(coef, &gradient, problem.watch).change;
        Some(coef.iter().zip(step).map(|(coef, change)| coef + change).collect())
    }
}

fn minus(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}
