//! Coefficients at which the objective and its gradient are known.

use serde::{Deserialize, Serialize};

use super::penalty::Penalty;
use super::vector::Vector;
use crate::stats::Totals;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Point {
    pub coef: Vector,
    /// The gradient of the objective's smooth part, which is all but the L1 penalty.
    pub gradient: Vector,
    /// The deviance. It and the fields below come from the [`Totals`], in the objective's units.
    pub deviance: f64,
    pub weight: f64,
    pub clipped: f64,
    pub curvature: f64,
    pub slack: f64,
    /// The deviance under the loss that the last accepted point had.
    pub earlier_deviance: f64,
}

impl Point {
    /// Returns the point of a fit with no hash table.
    pub fn of_terms(coef: &[f64], totals: &Totals, penalty: &Penalty) -> Self {
        Self::new(Vector::of_terms(coef.to_vec()), totals, Vec::new(), 1.0, penalty)
    }

    /// Builds a point from `totals`, which it divides by `unit`. The slots' gradient, `of_slots`,
    /// has been divided already.
    pub fn new(
        coef: Vector,
        totals: &Totals,
        of_slots: Vec<f32>,
        unit: f64,
        penalty: &Penalty,
    ) -> Self {
        let of_loss = Vector::new(totals.gradient.iter().map(|sum| sum / unit).collect(), of_slots);
        let gradient = penalty.map(|at, net| net.smooth_slope(coef.get(at), of_loss.get(at)));
        let [deviance, weight, clipped, curvature, slack] =
            [totals.deviance, totals.weight, totals.clipped, totals.curvature, totals.slack]
                .map(|it| it / unit);
        let earlier_deviance = totals.earlier_deviance.map_or(deviance, |it| it / unit);
        Self { coef, gradient, deviance, weight, clipped, curvature, slack, earlier_deviance }
    }

    /// Allows for a change in the L2 penalty, by which `added` raises each entry's strength.
    pub fn add_ridge(&mut self, added: &Penalty) {
        self.gradient =
            added.map(|at, net| net.smooth_slope(self.coef.get(at), self.gradient.get(at)));
    }

    pub fn is_finite(&self) -> bool {
        self.deviance.is_finite() && self.gradient.is_finite()
    }

    /// Returns the smallest subgradient of the whole objective.
    pub fn steepest(&self, penalty: &Penalty) -> Vector {
        match penalty.has_l1() {
            true => penalty.map(|at, net| net.steepest(self.coef.get(at), self.gradient.get(at))),
            false => self.gradient.clone(),
        }
    }

    /// Returns how much greater the penalty is here than at the coefficients `from`.
    pub fn penalty_above(&self, from: impl Fn(usize) -> f64, penalty: &Penalty) -> f64 {
        penalty.entries().map(|(at, net)| net.change(from(at), self.coef.get(at))).sum()
    }
}
