//! L-BFGS on the terms and the table together, with one exact gradient an epoch.
//!
//! It is preconditioned by the terms' Gram matrix and the table's diagonal. Under an L1 penalty no
//! step crosses 0 (Andrew and Gao, 2007). Losses and gradients here are in [`Units`].

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::joint::Joint;
use super::{ElasticNet, FittedWeights, LEAST_PRIOR, Units};
use crate::design::{CONSTANT, Floats, Slots, Table};
use crate::linalg::{Cholesky, Gram};

use crate::solver::penalty::{Penalty, least_slope, stops_at_zero};
use crate::solver::search::share_to_retry;
use crate::solver::start::weak_prior;
use crate::solver::structure::Structure;
use crate::solver::{Diverged, Objective, Problem, Solution};
use crate::stats::{GramKind, Request, Sums, TableRequest};

/// Past steps are remembered in about this much memory, but no fewer and no more than these.
const HISTORY_BYTES: usize = 64 << 20;
const HISTORY: (usize, usize) = (3, 16);
/// For each slot, in the vectors other than those.
const SLOT_BYTES: u64 = 60;
/// The fit has converged after this many epochs in a row that did not help.
const IDLE_EPOCHS: u32 = 2;
/// Unless the loss is quadratic, its curvature is gathered again after this many steps.
const REFRESHES: [u32; 3] = [3, 12, 40];
/// A doubtful prior is estimated again up to this many times, until it moves by under this factor.
const MOST_ESTIMATES: u32 = 4;
const SETTLED_PRIOR: f64 = 1.3;
/// The furthest that a line is followed, in lengths of the step tried.
const LONGEST_STEP: f64 = 100.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Point {
    coef: Joint,
    /// Of the objective's smooth part.
    gradient: Joint,
    objective: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refine {
    pub units: Units,
    slots: Arc<Slots>,
    /// On the terms, and on the table.
    penalty: Penalty,
    pull: ElasticNet,
    structure: Structure,
    /// The next point to try.
    coef: Joint,
    best: Option<Point>,
    /// The intercept of the null model, to fall back on if epoch 1 proves worse than that.
    fallback: Option<f64>,
    /// The terms' factors, and the table's curvatures.
    preconditioner: Option<(Cholesky, Floats)>,
    /// Under an L1 penalty it is factorised for each step, without the terms that stay at 0.
    gram: Option<Gram>,
    wants_curvature: bool,
    /// The share of the whole step that is being tried, and what the whole is expected to gain.
    length: f64,
    promised: f64,
    /// How many more times the prior may be estimated from the weights.
    estimates_left: u32,
    /// The mean curvature of a row, which is 1 if the sample was typical.
    row_curvature: f64,
    /// Changes in the coefficients and in the gradient, oldest first.
    history: VecDeque<(Joint, Joint)>,
    steps: u32,
    idle_epochs: u32,
    /// The deviance at `best`, if the last point tried was worse.
    kept_loss: Option<f64>,
}

/// What epoch 1 found.
pub struct Prior {
    pub precision: f64,
    /// Whether it was chosen on a sample that proved to be unlike the other rows.
    pub is_doubtful: bool,
    pub row_curvature: f64,
}

fn history(used: usize) -> usize {
    (HISTORY_BYTES / (8 * used).max(1)).clamp(HISTORY.0, HISTORY.1)
}

impl Refine {
    pub fn new(
        coef: Vec<f64>,
        Table { slots, weights }: Table,
        aliased: Vec<usize>,
        (units, prior): (Units, Prior),
        problem: &Problem,
    ) -> Self {
        let pull = units.penalty(problem.moments.weight(), problem);
        // The weak prior stays, as a level with no events would otherwise predict none for ever.
        let is_penalised = problem.objective.is_penalised();
        let mut penalty = if is_penalised { problem.penalty() } else { weak_prior(problem) };
        penalty.l1.iter_mut().chain(&mut penalty.l2).for_each(|it| *it /= units.loss);
        Self {
            slots,
            penalty,
            pull: ElasticNet { l2: pull.l2.max(prior.precision), ..pull },
            units,
            structure: Structure::with_aliased(aliased),
            coef: Joint { terms: coef, slots: weights },
            best: None,
            fallback: Some(problem.null_intercept()),
            preconditioner: None,
            gram: None,
            wants_curvature: true,
            length: 1.0,
            promised: 0.0,
            estimates_left: if prior.is_doubtful && pull.l1 == 0.0 { MOST_ESTIMATES } else { 0 },
            row_curvature: prior.row_curvature,
            history: VecDeque::new(),
            steps: 0,
            idle_epochs: 0,
            kept_loss: None,
        }
    }

    pub fn bytes(used: u64) -> u64 {
        used * (SLOT_BYTES + 8 * history(used as usize) as u64)
    }

    fn used(&self) -> usize {
        self.slots.count()
    }

    /// Slots that `table` lacks keep their weights. `scale` is one feature's there.
    pub fn start_from(&mut self, terms: Vec<f64>, table: &Table, (feature, scale): (usize, f64)) {
        let factor = (scale / self.units.scales[feature]) as f32;
        let weight = |(slot, &own): (usize, &f32)| {
            table.slots.index(slot as u32).map_or(own, |at| factor * table.weights.0[at as usize])
        };
        self.coef =
            Joint::new(terms, self.slots.used().zip(&self.coef.slots.0).map(weight).collect());
    }

    fn table(&self, coef: &Joint) -> Table {
        Table { slots: self.slots.clone(), weights: coef.slots.clone() }
    }

    pub fn request(&self, objective: &Objective) -> Request {
        let curvature = if self.wants_curvature { GramKind::Exact } else { GramKind::None };
        let (scales, unit) = (self.units.scales.clone(), self.units.loss);
        Request {
            table: Some(TableRequest { table: self.table(&self.coef), scales, unit }),
            null: self.fallback,
            ..objective.request(self.coef.terms.clone(), curvature)
        }
    }

    #[inline(always)]
    fn pull(&self, at: usize) -> ElasticNet {
        self.penalty.l1.get(at).map_or(self.pull, |&l1| ElasticNet { l1, l2: self.penalty.l2[at] })
    }

    fn penalty_of(&self, coef: &Joint) -> f64 {
        let entry = |at: usize| {
            let (ElasticNet { l1, l2 }, size) = (self.pull(at), coef.get(at).abs());
            (l1 + 0.5 * l2 * size) * size
        };
        (0..coef.len()).map(entry).sum()
    }

    /// The smallest subgradient.
    fn steepest_at(&self, Point { coef, gradient, .. }: &Point) -> Joint {
        coef.like(|at| least_slope(coef.get(at), gradient.get(at), self.pull(at).l1))
    }

    /// Says whether the fit has converged.
    pub fn step(&mut self, mut sums: Sums, problem: &Problem) -> Result<bool, Diverged> {
        if let Some(intercept) = self.fallback.take()
            && !(sums.is_finite() && sums.totals.deviance <= sums.null.deviance)
        {
            self.coef = self.coef.like(|at| if at == CONSTANT { intercept } else { 0.0 });
            self.kept_loss = Some(sums.null.deviance);
            return Ok(false);
        }
        let mut curvature = sums.gram.take().zip(Some(std::mem::take(&mut sums.table.curvature)));
        if self.best.is_none() {
            let Some((gram, _)) = curvature.as_ref().filter(|_| sums.is_finite()) else {
                return Err(Diverged::Overflow);
            };
            let hessian = problem.hessian(gram.clone());
            self.structure = Structure::find(&hessian, &mut self.coef.terms, problem);
        }

        let of_loss = Joint::new(
            sums.totals.gradient.iter().map(|sum| sum / self.units.loss).collect(),
            std::mem::take(&mut sums.table.gradient).0,
        );
        let (coef, penalty) = (self.coef.clone(), self.penalty_of(&self.coef));
        let gradient = coef.like(|at| of_loss.get(at) + self.pull(at).l2 * coef.get(at));
        drop(of_loss);
        let tried = Point {
            coef,
            gradient,
            objective: 0.5 * sums.totals.deviance / self.units.loss + penalty,
        };
        let size = 0.5 * problem.spread(&sums) / self.units.loss + penalty;
        self.kept_loss = None;
        let gain = match self.best.take() {
            Some(best) => self.compare(best, tried, problem),
            None => {
                self.best = Some(tried);
                f64::INFINITY
            }
        };
        // A perfect fit's loss falls for ever, so it is taken as no less than this for a row.
        let least = 1e-9 * problem.moments.rows as f64;
        let helped = !(gain.abs() < (problem.tolerance / 10.0).powi(2) * size.max(least)
            && size.is_finite());
        self.idle_epochs = if helped { 0 } else { self.idle_epochs + 1 };
        if self.kept_loss.is_none() {
            if let Some((gram, diagonal)) = curvature.take() {
                let (rows, unit) =
                    (problem.moments.rows as f64, self.units.loss / self.units.eta.powi(2));
                self.row_curvature =
                    (gram.get(CONSTANT, CONSTANT) / (rows * unit)).max(f64::MIN_POSITIVE);
                self.preconditioner = Some((self.factorise(&gram, problem), diagonal));
                self.gram = (self.pull.l1 > 0.0).then_some(gram);
            } else if let Some(factors) = self.gram.as_ref().map(|it| self.factorise(it, problem)) {
                self.preconditioner = self.preconditioner.take().map(|(_, it)| (factors, it));
            }
            self.steps += 1;
            self.wants_curvature =
                !problem.objective.loss.is_least_squares() && REFRESHES.contains(&self.steps);
        }
        if self.idle_epochs >= IDLE_EPOCHS && self.estimates_left > 0 {
            self.estimate_prior(&sums, problem);
        }
        self.advance(problem);
        Ok(self.idle_epochs >= IDLE_EPOCHS)
    }

    /// MacKay's (1992) rule: the prior's variance is the weights' sum of squares, over the number of
    /// them that the rows determine.
    fn estimate_prior(&mut self, sums: &Sums, problem: &Problem) {
        let (Some(best), Some((_, Floats(diagonal)))) = (&mut self.best, &self.preconditioner)
        else {
            return;
        };
        let now = self.pull.l2;
        let determined: f64 =
            diagonal.iter().map(|&it| f64::from(it) / (f64::from(it) + now)).sum();
        let squares: f64 = best.coef.slots.0.iter().map(|&it| f64::from(it).powi(2)).sum();
        let dispersion = match problem.objective.loss.has_unit_dispersion() {
            true => problem.moments.mean_weight(),
            false => problem.spread(sums) / (problem.moments.rows as f64 - determined).max(1.0),
        };
        let least = self.units.penalty(problem.moments.weight(), problem).l2;
        let next = (dispersion / self.units.loss * determined / squares)
            .max(least)
            .max(LEAST_PRIOR * self.row_curvature);
        self.estimates_left -= 1;
        if next.is_normal() && (next / now).ln().abs() > SETTLED_PRIOR.ln() {
            let (coef, terms) = (&best.coef, best.coef.terms.len());
            let added = |at: usize| if at < terms { 0.0 } else { (next - now) * coef.get(at) };
            best.gradient = coef.like(|at| best.gradient.get(at) + added(at));
            best.objective += 0.5 * (next - now) * squares;
            (self.pull.l2, self.idle_epochs, self.length) = (next, 0, 1.0);
            self.history.clear();
        }
    }

    /// Keeps the better point, and gives how much the step gained or was expected to. If it gained
    /// nothing, a shorter one is to be tried.
    fn compare(&mut self, best: Point, tried: Point, problem: &Problem) -> f64 {
        let step = tried.coef.clone().plus(-1.0, &best.coef);
        let (slope, rise) = (self.steepest_at(&best).dot(&step), tried.objective - best.objective);
        let turn = tried.gradient.clone().plus(-1.0, &best.gradient);
        let curvature = step.dot(&turn);
        let curves_up = curvature.is_normal() && curvature > 0.0;
        let mut gain = (-rise).max(self.promised);
        if curves_up && problem.objective.loss.is_least_squares() && problem.objective.l1 == 0.0 {
            // Two gradients give the best point on the line, which makes this conjugate gradients.
            drop(tried);
            let length = (-slope / curvature).clamp(0.0, LONGEST_STEP);
            gain = -length * (slope + 0.5 * length * curvature);
            let (coef, gradient) =
                (best.coef.plus(length, &step), best.gradient.plus(length, &turn));
            self.best = Some(Point { coef, gradient, objective: best.objective - gain });
        } else if rise <= 0.0 && curvature.is_finite() {
            (self.best, self.length) = (Some(tried), (4.0 * self.length).min(1.0));
        } else {
            self.length *= share_to_retry(slope, rise);
            self.kept_loss =
                Some(2.0 * self.units.loss * (best.objective - self.penalty_of(&best.coef)));
            self.best = Some(best);
            // So short a step has failed only by rounding.
            return if self.length < 1e-6 && rise.abs() < 1e-9 * tried.objective {
                0.0
            } else {
                gain
            };
        }
        if curves_up {
            if self.history.len() == history(self.used()) {
                self.history.pop_front();
            }
            self.history.push_back((step, turn));
        }
        gain
    }

    fn factorise(&self, gram: &Gram, problem: &Problem) -> Cholesky {
        let mut layout = problem.layout.clone();
        layout.pin(self.structure.aliased.iter().copied());
        if let Some(Point { coef, gradient, .. }) = &self.best {
            let stays =
                |&at: &usize| coef.terms[at] == 0.0 && gradient.terms[at].abs() < self.pull(at).l1;
            layout.pin(Vec::from_iter((0..layout.terms).filter(stays)));
        }
        // An L1 penalty shares an effect among collinear terms, so none may be passed over.
        let slack = |term| if self.pull(term).l1 > 0.0 { 1e-3 * gram.get(term, term) } else { 0.0 };
        let ridge = |term: usize| self.units.loss * self.pull(term).l2 + slack(term);
        Cholesky::new(
            gram,
            &layout,
            &Vec::from_iter((0..layout.terms).map(ridge)),
            self.pull.l1 > 0.0,
        )
    }

    /// Chooses the next point to try.
    fn advance(&mut self, problem: &Problem) {
        let (Some(best), Some((factors, diagonal))) = (&self.best, &self.preconditioner) else {
            return;
        };
        let steepest = self.steepest_at(best);
        let is_free = |at: usize| best.coef.get(at) != 0.0 || steepest.get(at) != 0.0;
        let solve = |v: &Joint| {
            let free = (0..v.terms.len()).map(|at| if is_free(at) { v.terms[at] } else { 0.0 });
            let terms = factors.solve(&Vec::from_iter(free));
            v.like(|at| match at.checked_sub(terms.len()) {
                _ if !is_free(at) => 0.0,
                Some(slot) => v.get(at) / (f64::from(diagonal.0[slot]) + self.pull.l2),
                None => self.units.loss * terms[at],
            })
        };
        // The preconditioner is too flat by an unknown factor, which the last change measures.
        let scale = self.history.back().map(|(step, turn)| step.dot(turn) / turn.dot(&solve(turn)));
        let first = if problem.objective.loss.is_least_squares() { 1.0 } else { 0.25 };
        let scale = scale.filter(|it| it.is_normal()).unwrap_or(first).min(1.0);

        let (mut rest, mut shares) = (steepest.clone(), Vec::new());
        for (step, turn) in self.history.iter().rev() {
            let curvature = step.dot(turn);
            shares.push((step.dot(&rest) / curvature, curvature));
            rest = rest.plus(-shares[shares.len() - 1].0, turn);
        }
        let mut direction = solve(&rest);
        drop(rest);
        direction = direction.like(|at| scale * direction.get(at));
        for ((step, turn), (share, curvature)) in self.history.iter().zip(shares.into_iter().rev())
        {
            let excess = turn.dot(&direction) / curvature;
            direction = direction.plus(share - excess, step);
        }
        self.promised = 0.5 * steepest.dot(&direction).abs();
        self.coef = direction.like(|at| {
            let coef = best.coef.get(at);
            let next = coef - self.length * direction.get(at);
            if stops_at_zero(coef, next, steepest.get(at), self.pull(at).l1) { 0.0 } else { next }
        });
    }

    /// A step that has not been tried may overshoot, and is left out.
    fn fitted(&self) -> &Joint {
        self.best.as_ref().map_or(&self.coef, |best| &best.coef)
    }

    pub fn coef(&self) -> &[f64] {
        &self.fitted().terms
    }

    pub fn coefficients(&self) -> (Vec<f64>, Table) {
        (self.coef().to_vec(), self.table(self.fitted()))
    }

    pub fn deviance(&self) -> Option<f64> {
        self.kept_loss
    }

    pub fn steepest(&self) -> Option<f64> {
        let steepest = self.steepest_at(self.best.as_ref()?);
        let most = steepest.slots.0.iter().fold(0f32, |most, entry| most.max(entry.abs()));
        Some(f64::from(most) * self.units.loss / self.units.eta)
    }

    pub fn solution(&self, problem: &Problem) -> Solution {
        let (table, scales) = (self.table(self.fitted()), self.units.scales.clone());
        let hashed =
            Some(FittedWeights { table, scales, prior: self.pull.l2 / self.row_curvature });
        Solution { hashed, ..self.structure.solution(self.coef(), problem.layout) }
    }
}
