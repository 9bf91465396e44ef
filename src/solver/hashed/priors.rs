//! Each shrunk column's prior, estimated again from each epoch until there is nothing more to gain.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::evidence::Evidence;
use super::{FittedPrior, Units};
use crate::design::{Floats, ShrunkColumn, Slots};
use crate::solver::Problem;
use crate::solver::penalty::{ElasticNet, Penalty};
use crate::solver::point::Point;
use crate::stats::{TableSums, Uncertainty};

/// The weights are near enough to their optimum to tell the priors once their decrement is less than
/// this share of what noise alone moves them by.
const NEAR: f64 = 0.3;
/// After this many changes the priors stay as they are.
const MOST_CHANGES: u32 = 24;
const MOST_OVERRULINGS: u32 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Priors {
    /// Each shrunk column's precision, in the table's units.
    precisions: Vec<f64>,
    /// The information in each slot.
    information: Arc<Floats>,
    /// The dispersion, in the table's units.
    pub dispersion: f64,
    is_dispersion_fixed: bool,
    /// The mean curvature of a row, which is 1 if the sample was typical.
    pub row_curvature: f64,
    /// What is to be added to the intercept of the model that is published.
    pub intercept_bias: f64,
    /// The logarithm of each precision's last change.
    last_changes: Vec<f64>,
    changes: u32,
    /// How many times the precisions have been set from outside. From the first on, they are not estimated here.
    overrulings: u32,
    mean_weight: f64,
    /// Whether the last estimate had too little to gain.
    pub are_settled: bool,
}

impl Priors {
    pub fn new(
        precisions: Vec<f64>,
        information: Vec<f32>,
        dispersion: f64,
        row_curvature: f64,
        problem: &Problem,
    ) -> Self {
        Self {
            last_changes: vec![0.0; precisions.len()],
            precisions,
            information: Floats(information).into(),
            dispersion,
            row_curvature,
            intercept_bias: 0.0,
            changes: 0,
            overrulings: 0,
            is_dispersion_fixed: false,
            mean_weight: problem.moments.mean_weight(),
            are_settled: false,
        }
    }

    /// Returns the penalty on each column's slots: its prior, or the objective's `own` where that is stronger.
    pub fn nets(&self, own: ElasticNet, slots: &Slots) -> Vec<(usize, ElasticNet)> {
        let net = |precision: f64| ElasticNet { l1: own.l1, l2: own.l2.max(precision) };
        slots.runs().zip(&self.precisions).map(|(it, &by)| (it.1.keys.count(), net(by))).collect()
    }

    pub fn uncertainty(&self, penalty: &Penalty, slots: &Slots, features: usize) -> Uncertainty {
        let (mut posterior, mut prior) = (Vec::with_capacity(slots.count()), vec![0.0; features]);
        for ((feature, run), (_, net)) in slots.runs().zip(&penalty.slots) {
            prior[feature] = net.l2.recip();
            let own = self.information.0[run.range()].iter();
            posterior.extend(own.map(|&it| (f64::from(it) + net.l2).recip() as f32));
        }
        Uncertainty { posterior: Floats(posterior).into(), prior, mean_weight: self.mean_weight }
    }

    /// Takes the information and the noise from a pass at a point that was accepted.
    pub fn observe(&mut self, sums: &mut TableSums, units: &Units, problem: &Problem) {
        self.information = std::mem::take(&mut sums.information).into();
        self.intercept_bias =
            if problem.layout.intercept { sums.noise.intercept_bias() } else { 0.0 };
        let (rows, named) = (problem.moments.rows as f64, problem.layout.order.len() as f64);
        if let Some(dispersion) = sums.noise.dispersion().filter(|_| !self.is_dispersion_fixed) {
            // The weights are 32-bit, so even a perfect fit keeps that much noise.
            let found = dispersion / units.loss * rows / (rows - named).max(1.0);
            self.dispersion = found.max(f64::from(f32::EPSILON).powi(2));
        }
    }

    /// Estimates the priors at `best`, whose `decrement` says how far it is from the optimum under
    /// `penalty`. If that gains more than `enough`, it changes them. Returns whether it has.
    pub fn estimate(
        &mut self,
        (best, decrement): (&Point, f64),
        (penalty, least): (&Penalty, f64),
        slots: &Slots,
        enough: f64,
        problem: &Problem,
    ) -> bool {
        let columns = slots.runs().zip(&penalty.slots).zip(&problem.layout.shrunk);
        let all = Vec::from_iter(columns.map(|(((_, run), (_, net)), column)| {
            let level = |at: usize| {
                let (own, weight) = (self.information.0[at], f64::from(best.coef.slots.0[at]));
                ((f64::from(own) + net.l2) * weight - f64::from(best.gradient.slots.0[at]), own)
            };
            (Evidence::new(run.range().map(level), run.keys.entries, column), net.l2)
        }));
        let freedom: f64 = all.iter().map(|(evidence, now)| evidence.freedom(*now)).sum();
        self.are_settled = self.changes >= MOST_CHANGES || self.overrulings > 0;
        if self.are_settled || decrement > (NEAR * self.dispersion * freedom).max(2.0 * enough) {
            return false;
        }
        let next = all.iter().zip(&self.last_changes).map(|((evidence, now), last)| {
            let change = (evidence
                .precision(self.dispersion, problem.objective.loss.link(), |_| 0.0)
                .unwrap_or(*now)
                .max(least)
                / now)
                .ln();
            // Columns that are nested in each other can each claim the same variance, and overshoot.
            now * if change * last < 0.0 && change.abs() > 0.5 * last.abs() {
                0.5 * change
            } else {
                change
            }
            .exp()
        });
        let next = Vec::from_iter(next);
        let gain: f64 = all.iter().zip(&next).map(|((it, now), &next)| it.gain(*now, next)).sum();
        // A prior that the formula asks for is an estimate in its own right, though predictions may not feel it.
        let is_off =
            |(((evidence, now), next), column): ((&(Evidence, f64), &f64), &ShrunkColumn)| {
                let fall = evidence.deviance(*now, self.dispersion)
                    - evidence.deviance(*next, self.dispersion);
                column.is_asked
                    && fall > problem.tolerance
                    && (next / now).ln().abs() > problem.tolerance
            };
        self.are_settled =
            gain < enough && !all.iter().zip(&next).zip(&problem.layout.shrunk).any(is_off);
        // The first change costs nothing, since the weights have their first step to take in any case.
        if self.are_settled && self.changes > 0 {
            return false;
        }
        self.last_changes =
            all.iter().zip(&next).map(|((_, now), next)| (next / now).ln()).collect();
        (self.precisions, self.changes, self.are_settled) = (next, self.changes + 1, false);
        true
    }

    /// Takes the dispersion, if it is known better than an epoch can tell.
    pub fn fix_dispersion(&mut self, exact: Option<f64>) {
        self.dispersion = exact.unwrap_or(self.dispersion);
        self.is_dispersion_fixed |= exact.is_some();
    }

    /// Multiplies each precision by its factor, unless that has been done too often. Returns whether it has.
    pub fn overrule(&mut self, factors: impl Iterator<Item = f64>) -> bool {
        self.overrulings += 1;
        let is_allowed = self.overrulings <= MOST_OVERRULINGS;
        self.precisions
            .iter_mut()
            .zip(factors)
            .filter(|_| is_allowed)
            .for_each(|(own, by)| *own *= by);
        is_allowed
    }

    pub fn fitted(&self, penalty: &Penalty, slots: &Slots, units: &Units) -> Vec<FittedPrior> {
        let prior = |((feature, _), (_, net)): ((usize, _), &(usize, ElasticNet))| FittedPrior {
            feature,
            deviation: units.scales[feature] * (self.dispersion / net.l2).sqrt(),
            rows: net.l2 / self.row_curvature,
        };
        slots.runs().zip(&penalty.slots).map(prior).collect()
    }
}
