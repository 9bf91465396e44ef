//! The epochs after the first: L-BFGS on the terms and the table together.
//!
//! It is preconditioned by the terms' Gram matrix and the table's [`Blocks`]. Deviances and gradients
//! here are in [`Units`].

mod joint;
mod quadratic;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::blocks::Blocks;
use super::gains::Gains;
use super::named::Named;
use super::priors::Priors;
use super::ties::Ties;
use super::{FittedWeights, Units};
use crate::design::{CONSTANT, Floats, Slots, Table};
use crate::linalg::{Gram, Inverse, add_scaled, difference};
use crate::solver::convergence::Verdict;
use crate::solver::hessian::Hessian;
use crate::solver::lbfgs::{Direction, Lbfgs, Scale};
use crate::solver::line_search::LineSearch;
use crate::solver::penalty::Penalty;
use crate::solver::point::Point;
pub use joint::MOST_LEVELS_FOR_ERRORS;

use crate::solver::vector::Vector;
use crate::solver::{Coefficients, Diverged, Objective, Problem, Quadratic, Solution};
use crate::stats::{Request, Sums, TableRequest};

/// L-BFGS keeps its past steps in about this much memory, within the two bounds below.
const HISTORY_BYTES: usize = 64 << 20;
const LEAST_HISTORY: usize = 3;
const MOST_HISTORY: usize = 16;
/// The memory for each slot, in the vectors other than the past steps.
pub const SLOT_BYTES: u64 = 88;

/// L-BFGS forgets its steps if a numeric term's curvature has changed by this factor since.
const MOST_CURVATURE_CHANGE: f64 = 4.0;
/// The curvature is gathered again if a new shape of the loss changes it by more than this factor.
const MOST_SHAPE_DRIFT: f64 = 1.2;
/// Unless the loss is least squares, its curvature is gathered again after each of these steps.
const REFRESHES: [u32; 3] = [3, 12, 40];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refine {
    pub units: Units,
    slots: Arc<Slots>,
    penalty: Penalty,

    /// The next point to try.
    coef: Vector,
    search: LineSearch,
    lbfgs: Lbfgs,
    /// The intercept of the null model, to fall back on if epoch 1 proves worse than that model.
    fallback: Option<f64>,
    /// That model's deviance. No fit that is far above it has converged, whatever rounding makes of the rest.
    null_deviance: f64,
    /// The diagonal of the table's Hessian.
    diagonal: Floats,
    named: Named,
    ties: Ties,
    /// Whether a step on the joint matrix may be taken, and how many have been.
    pub may_join: bool,
    joint_steps: u32,

    /// Whether the weights are done, so that only the terms move.
    is_frozen: bool,
    /// Whether the next epoch may well be the last, so that it needs a fresh Hessian and no new priors.
    is_closing: bool,
    wants_curvature: bool,
    /// The share of the whole step that is being tried.
    length: f64,
    /// Whether the step was cut short by a single row, which says nothing of the next step.
    has_met_wall: bool,
    priors: Priors,
    steps: u32,
    gains: Gains,

    /// The deviance of the fit, if the last point tried was worse and is not the fit.
    kept_deviance: Option<f64>,
}

pub fn history(used: usize) -> usize {
    (HISTORY_BYTES / (8 * used).max(1)).clamp(LEAST_HISTORY, MOST_HISTORY)
}

impl Refine {
    pub fn new(
        coef: Vec<f64>,
        Table { slots, weights }: Table,
        (aliased, ties): (Vec<usize>, Ties),
        (units, priors): (Units, Priors),
        problem: &Problem,
    ) -> Self {
        let mut penalty = problem.penalty().scaled(units.loss.recip());
        penalty.slots = priors.nets(units.penalty(problem.moments.weight(), problem), &slots);
        Self {
            lbfgs: Lbfgs::new(history(slots.count())),
            slots,
            penalty,
            units,

            coef: Vector { terms: coef, slots: weights },
            search: LineSearch::default(),
            fallback: Some(problem.null_intercept()),
            null_deviance: f64::MAX,
            diagonal: Floats::default(),
            named: Named::new(aliased),
            ties,
            may_join: true,
            joint_steps: 0,
            is_frozen: false,
            is_closing: false,
            wants_curvature: true,
            length: 1.0,
            has_met_wall: false,
            priors,
            steps: 0,
            gains: Gains::default(),

            kept_deviance: None,
        }
    }

    /// Returns the memory that the fit needs up to the end of its next step.
    pub fn bytes(&self) -> u64 {
        let slots = self.slots.count();
        let steps = history(slots).min(self.steps as usize + 1) as u64;
        slots as u64 * (SLOT_BYTES + 8 * steps) + self.slots.bytes() as u64
    }

    /// Moves to a warm start. Levels that it lacks keep their weights.
    pub fn start_from(&mut self, start: Coefficients) {
        let Some(table) = &start.table else { return };
        let Floats(weights) = Arc::make_mut(&mut self.coef.slots);
        for (feature, run) in self.slots.runs() {
            let factor = start.scales[feature].unwrap_or(0.0) / self.units.scales[feature];
            let keys = Vec::from_iter(run.keys.all().map(|it| it.1));
            for (own, earlier) in
                weights[run.range()].iter_mut().zip(table.weights_of(feature, &keys))
            {
                *own = earlier.map_or(*own, |it| (factor * f64::from(it)) as f32);
            }
        }
        self.coef.terms = start.terms;
    }

    pub fn has_accepted(&self) -> bool {
        self.search.has_accepted()
    }

    /// Goes on under a loss with a new shape, for which the past steps and gains say little.
    pub fn reshape(&mut self, drift: f64) {
        self.lbfgs.forget();
        (self.gains, self.is_frozen, self.is_closing) = (Gains::default(), false, false);
        self.wants_curvature |= drift > MOST_SHAPE_DRIFT;
        // A deviance grows with the shape no faster than the curvature does.
        self.null_deviance *= drift;
    }

    /// Returns the terms' quadratic with the weights held, unless the point of `sums` will be rejected.
    pub fn quadratic(&self, sums: &Sums, problem: &Problem) -> Option<Quadratic> {
        let tried = Point::new(
            self.coef.clone(),
            &sums.totals,
            sums.table.gradient.0.clone(),
            self.units.loss,
            &self.penalty,
        );
        let is_accepted =
            self.search.clone().judge(tried, &self.penalty, problem.objective.loss).retry.is_none()
                && (self.fallback.is_none() || sums.totals.deviance <= sums.null.deviance)
                && self.named.convergence.omitting().is_none();
        Quadratic::of(&self.coef.terms, sums, self.named.gram()).filter(|_| is_accepted)
    }

    pub fn repenalise(&mut self, problem: &Problem) {
        let mut added = self.penalty.replace_priors(self.penalty.slots.clone());
        let before = std::mem::replace(
            &mut self.penalty.terms,
            problem.penalty().scaled(self.units.loss.recip()).terms,
        );
        added
            .terms
            .iter_mut()
            .zip(self.penalty.terms.iter().zip(before))
            .for_each(|(it, (now, was))| it.l2 = now.l2 - was.l2);
        self.lbfgs.add_ridge(&added);
        self.named.repenalise(problem);
        self.search.forget();
        (self.gains, self.is_frozen, self.is_closing, self.length) =
            (Gains::default(), false, false, 1.0);
    }

    fn table(&self, coef: &Vector) -> Table {
        Table { slots: self.slots.clone(), weights: coef.slots.clone() }
    }

    fn table_request(&self, coef: &Vector, wants_information: bool) -> TableRequest {
        let (scales, unit) = (self.units.scales.clone(), self.units.loss);
        let uncertainty = wants_information
            .then(|| self.priors.uncertainty(&self.penalty, &self.slots, scales.len()));
        TableRequest { table: self.table(coef), scales, unit, uncertainty, is_in_gram: false }
    }

    pub fn request(&self, objective: &Objective, wants_information: bool) -> Request {
        Request {
            table: Some(self.table_request(&self.coef, wants_information || !self.is_closing)),
            null: self.fallback,
            ..self.named.request(objective, &self.coef.terms, self.wants_curvature)
        }
    }

    /// Takes an epoch's sums and chooses the next point. Returns whether the fit has converged.
    pub fn step(
        &mut self,
        request: &Request,
        mut sums: Sums,
        problem: &Problem,
    ) -> Result<bool, Diverged> {
        self.null_deviance = self.fallback.map_or(self.null_deviance, |_| sums.null.deviance);
        if let Some(intercept) = self.fallback.take()
            && !(sums.is_finite() && sums.totals.deviance <= sums.null.deviance)
        {
            self.coef = self.coef.like(|at| if at == CONSTANT { intercept } else { 0.0 });
            self.kept_deviance = Some(sums.null.deviance);
            return Ok(false);
        }
        if self.search.best.is_none() && !sums.is_finite() {
            return Err(Diverged::Overflow);
        }
        let hessian = self.named.hessian(&self.coef.terms, request, &mut sums, problem);
        if hessian.as_ref().is_some_and(|it| self.named.settle(it, &mut self.coef.terms, problem)) {
            return Ok(false);
        }

        let Floats(of_slots) = std::mem::take(&mut sums.table.gradient);
        let tried =
            Point::new(self.coef.clone(), &sums.totals, of_slots, self.units.loss, &self.penalty);
        let size = 0.5 * problem.spread(&sums) / self.units.loss
            + tried.penalty_above(|_| 0.0, &self.penalty);

        let (gain, is_stuck) = self.compare(tried, size, &sums, problem);
        let kept = self.search.best.as_ref().filter(|_| self.search.is_retrying);
        self.kept_deviance = kept.map(|best| best.deviance * self.units.loss);
        if !self.search.is_retrying {
            self.precondition(hessian, problem);
            self.diagonal = std::mem::take(&mut sums.table.curvature);
            if !self.is_closing {
                self.priors.observe(&mut sums.table, &self.units, problem);
            }
        }
        // A loss can fall for ever, towards 0, but not by a share of a standard error that matters.
        let size =
            size.max(0.5 * self.units.least_dispersion(problem) * problem.moments.rows as f64);
        let of_a_standard_error = 0.5 * problem.unit_of_distance(&sums, 0.0, 0) / self.units.loss;
        let enough = problem.tolerance.powi(2) * (size / 100.0).max(of_a_standard_error);
        if is_stuck {
            // The weights have met their rounding, so only the terms can still be improved.
            (self.is_frozen, self.length) = (true, 0.0);
        }
        if self.is_frozen && gain > enough {
            // The terms had a long way still to go, so the weights must follow them.
            (self.is_frozen, self.gains) = (false, Gains::default());
        }
        self.priors.are_settled &= gain < enough || !self.is_closing;
        let Some(mut way) = self.direction(problem) else { return Ok(false) };
        if !self.search.is_retrying {
            if !self.is_closing && self.estimate_priors(way.decrement().abs(), enough, problem) {
                way = self.direction(problem).unwrap_or(way);
            }
            let remaining = self.gains.remaining().max(0.5 * way.decrement().abs());
            let is_sound =
                sums.totals.deviance <= 2.0 * (self.null_deviance + enough * self.units.loss);
            let is_level =
                is_sound && self.priors.are_settled && size.is_finite() && remaining < enough;
            self.is_closing =
                self.is_frozen || (self.priors.are_settled && 0.5 * way.decrement().abs() < enough);
            match self.judge(is_level.then_some((gain, remaining)), &sums, problem) {
                Verdict::Step => {}
                Verdict::SumAgain => {
                    (self.coef, self.wants_curvature) = (self.fitted().clone(), true);
                    return Ok(false);
                }
                Verdict::Converged => return Ok(true),
                Verdict::ConvergedAfterStep => {
                    let best = self.search.best.iter_mut();
                    best.for_each(|best| add_scaled(&mut best.coef.terms, 1.0, &self.named.change));
                    return Ok(true);
                }
            }
        }
        self.advance(&way, problem);
        if !self.search.is_retrying {
            let change = difference(&self.coef.terms, self.coef());
            let decrement = if self.is_frozen {
                self.named.decrement
            } else {
                self.units.loss * way.decrement().abs()
            };
            self.wants_curvature |=
                self.named.has_drifted(&self.coef.terms, self.is_closing, problem);
            self.named.expect(change, self.length * decrement, problem);
        }
        Ok(false)
    }

    /// Tests the best point, which is where `sums` were taken or on a line through there. If little is left to
    /// gain, `gains` has what the last step gained and what remains.
    fn judge(&mut self, gains: Option<(f64, f64)>, sums: &Sums, problem: &Problem) -> Verdict {
        let Some(best) = &self.search.best else { return Verdict::Step };
        self.named.update(best, sums, &self.units, problem);
        self.is_frozen |= gains.is_some_and(|it| {
            match self.inflation(problem).filter(|_| !self.needs_joint_step(problem)) {
                Some(inflation) => self.named.is_near_when_tied(inflation, problem),
                None => self.named.has_followed(it, problem),
            }
        });
        self.named.judge((best, self.is_frozen), sums, &self.units, problem)
    }

    /// Returns how many times the variance of a tied term may be what it is with the weights held, if any
    /// term is tied.
    fn inflation(&self, problem: &Problem) -> Option<f64> {
        // Noise counts as at least the least dispersion, and the priors weigh in step with it.
        let raised = (self.units.least_dispersion(problem) / self.priors.dispersion).max(1.0);
        let columns =
            self.slots.runs().zip(&self.penalty.slots).zip(&self.ties.of_terms).filter(|it| *it.1);
        let each = columns.map(|(((_, run), (_, net)), _)| {
            let levels = || self.diagonal.0[run.range()].iter().map(|&it| f64::from(it));
            (levels().sum::<f64>()
                / levels().map(|it| it / (it / (raised * net.l2) + 1.0)).sum::<f64>())
            .max(1.0)
        });
        each.reduce(|a, b| a + b)
    }

    /// Keeps the better point. If that is not `tried`, a shorter step is to be tried. Returns the gain,
    /// and whether a step has failed only by rounding. `size` is the objective's rough magnitude.
    fn compare(&mut self, tried: Point, size: f64, sums: &Sums, problem: &Problem) -> (f64, bool) {
        if problem.objective.is_quadratic()
            && let Some((mut least, fall)) = self.lbfgs.observe_least_on_line(&tried, &self.penalty)
        {
            // The deviance there is worked out from the last one, by gradients that are 32-bit.
            least.slack = self.search.best.as_ref().map_or(0.0, |it| it.slack)
                + f64::from(f32::EPSILON) * fall.abs();
            self.search.accept(least);
            self.gains.push(fall);
            return (fall, false);
        }
        let verdict = self.search.judge(tried.clone(), &self.penalty, problem.objective.loss);
        let Some(share) = verdict.retry else {
            self.lbfgs.observe(tried);
            self.gains.push(-verdict.rise / self.length);
            self.length = if self.length == 0.0 || self.has_met_wall {
                1.0
            } else {
                (4.0 * self.length).min(1.0)
            };
            self.has_met_wall = false;
            return (-verdict.rise, false);
        };
        self.has_met_wall = sums.probe.wall.is_some();
        // The probe leaves out the table's part of the step, so only its walls are to be trusted.
        let share = self.named.convergence.retreat(share, &sums.probe.walls_only(), |_| 0.0);
        self.length *= share;
        self.wants_curvature |= self.has_met_wall;
        (0.0, !self.has_met_wall && self.length < 1e-6 && verdict.rise.abs() < 1e-9 * size)
    }

    /// Renews the preconditioner after an accepted step, with the new curvature if there is any.
    fn precondition(&mut self, hessian: Option<Hessian>, problem: &Problem) {
        if let Some(hessian) = hessian {
            let gram = hessian.gram();
            let has_changed = |old: &Gram| {
                (1..old.dense()).any(|it| {
                    (old.get(it, it) / gram.get(it, it)).ln().abs() > MOST_CURVATURE_CHANGE.ln()
                })
            };
            if let Some(best) =
                self.search.best.as_ref().filter(|_| self.named.gram().is_some_and(has_changed))
            {
                self.lbfgs.forget();
                self.lbfgs.observe(best.clone());
            }

            let (rows, unit) =
                (problem.moments.rows as f64, self.units.loss / self.units.eta.powi(2));
            self.priors.row_curvature =
                (gram.get(CONSTANT, CONSTANT) / (rows * unit)).max(f64::MIN_POSITIVE);

            self.search.best.iter().for_each(|best| self.named.renew(hessian.clone(), best));
        }
        self.steps += 1;
        self.wants_curvature =
            !problem.objective.loss.is_least_squares() && REFRESHES.contains(&self.steps);
    }

    /// Estimates the priors at the best point, and returns whether they have changed.
    fn estimate_priors(&mut self, decrement: f64, enough: f64, problem: &Problem) -> bool {
        let (Some(best), own) =
            (&mut self.search.best, self.units.penalty(problem.moments.weight(), problem))
        else {
            return false;
        };
        let has_changed = self.priors.estimate(
            (best, decrement),
            (&self.penalty, own.l2),
            &self.slots,
            enough,
            problem,
        );
        if !has_changed {
            return false;
        }
        let added = self.penalty.replace_priors(self.priors.nets(own, &self.slots));
        best.add_ridge(&added);
        self.lbfgs.add_ridge(&added);
        true
    }

    /// Returns the L-BFGS direction from the best point.
    fn direction(&self, problem: &Problem) -> Option<Direction> {
        let (best, gram) = self.search.best.as_ref().zip(self.named.gram())?;
        let Self { slots, diagonal, penalty, units, .. } = self;
        let blocks = Blocks {
            slots,
            diagonal,
            penalty,
            scales: &units.scales,
            unit: units.loss,
            gram,
            problem,
        };
        let solve = |inverse: &Inverse, v: &Vector| {
            let terms =
                inverse.solve(&v.terms, problem.watch).x.into_iter().map(|it| units.loss * it);
            blocks.solve(v, terms.collect(), |term| self.named.is_free(term))
        };
        // Words overlap, and a step that overshoots costs an epoch unless the loss is least squares.
        let has_sets = problem.layout.shrunk.iter().any(|it| it.is_set);
        let at_first =
            if has_sets && !problem.objective.loss.is_least_squares() { 0.25 } else { 1.0 };
        let scale = Scale::Measured { at_first, most: 1.0 };
        self.named.with_inverse(best, &self.units, problem, |inverse| {
            self.lbfgs.direction(best, &self.penalty, |v| solve(inverse, v), scale)
        })
    }

    /// Chooses the next point to try. A shortened step is clipped afresh, since part of a clipped step
    /// need not lead downhill.
    fn advance(&mut self, way: &Direction, problem: &Problem) {
        let Some(best) = &self.search.best else { return };
        if self.is_frozen {
            self.coef = best.coef.clone();
            return add_scaled(&mut self.coef.terms, self.length, &self.named.change);
        }
        self.coef = self.penalty.map(|at, net| {
            let (coef, change) = (best.coef.get(at), -self.length * way.uphill.get(at));
            coef + net.clip(coef, change, way.steepest.get(at))
        });
        if let Some(terms) = self.named.projected(&best.coef.terms, way, self.length, problem) {
            self.coef.terms = terms;
        }
    }

    /// Returns the best point so far. A step that has not been tried may overshoot, and is left
    /// out.
    fn fitted(&self) -> &Vector {
        self.search.best.as_ref().map_or(&self.coef, |best| &best.coef)
    }

    pub fn coef(&self) -> &[f64] {
        &self.fitted().terms
    }

    pub fn coefficients(&self) -> (Vec<f64>, Table) {
        (self.coef().to_vec(), self.table(self.fitted()))
    }

    pub fn deviance(&self) -> Option<f64> {
        self.kept_deviance
    }

    pub fn steepest(&self) -> Option<f64> {
        let steepest = self.search.best.as_ref()?.steepest(&self.penalty);
        let most = steepest.slots.0.iter().fold(0f32, |most, entry| most.max(entry.abs()));
        Some(f64::from(most) * self.units.loss / self.units.eta)
    }

    pub fn solution(&self, problem: &Problem) -> Solution {
        let request = self.table_request(self.fitted(), true);
        let priors = self.priors.fitted(&self.penalty, &self.slots, &self.units);
        let mut solution = self.named.solution(self.coef(), problem.layout);
        solution.coef[CONSTANT] += self.priors.intercept_bias;
        Solution { hashed: Some(FittedWeights { request, priors }), ..solution }
    }
}
