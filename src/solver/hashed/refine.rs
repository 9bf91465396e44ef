//! The epochs after the first: L-BFGS on the terms and the table together.
//!
//! It is preconditioned by the terms' Gram matrix and the table's diagonal. Deviances and gradients
//! here are in [`Units`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FittedWeights, LEAST_PRIOR, Units};
use crate::design::{CONSTANT, Floats, Slots, Table};
use crate::linalg::{Cholesky, Gram};
use crate::solver::lbfgs::{Lbfgs, Scale};
use crate::solver::line_search::LineSearch;
use crate::solver::penalty::{ElasticNet, Penalty};
use crate::solver::point::Point;
use crate::solver::start::weak_prior;
use crate::solver::structure::Structure;
use crate::solver::vector::Vector;
use crate::solver::{Diverged, Objective, Problem, Solution};
use crate::stats::{GramKind, Request, Sums, TableRequest};

/// L-BFGS keeps its past steps in about this much memory, within the two bounds below.
const HISTORY_BYTES: usize = 64 << 20;
const LEAST_HISTORY: usize = 3;
const MOST_HISTORY: usize = 16;
/// The memory for each slot, in the vectors other than the past steps.
const SLOT_BYTES: u64 = 60;
/// The fit has converged after this many epochs in a row that did not help.
const IDLE_EPOCHS: u32 = 2;
/// Unless the loss is least squares, its curvature is gathered again after each of these steps.
const REFRESHES: [u32; 3] = [3, 12, 40];
/// A prior that came from an atypical sample is estimated again up to this many times.
const MOST_ESTIMATES: u32 = 4;
/// The prior has settled once an estimate moves it by less than this factor.
const SETTLED_PRIOR: f64 = 1.3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refine {
    pub units: Units,
    slots: Arc<Slots>,
    penalty: Penalty,
    structure: Structure,
    /// The next point to try.
    coef: Vector,
    search: LineSearch,
    lbfgs: Lbfgs,
    /// The intercept of the null model, to fall back on if epoch 1 proves worse than that model.
    fallback: Option<f64>,
    /// The Cholesky factors for the terms, and the diagonal curvatures for the table.
    preconditioner: Option<(Cholesky, Floats)>,
    /// The terms' Gram matrix, kept under an L1 penalty. It is factorised for each step, without
    /// the terms that stay at 0.
    gram: Option<Gram>,
    wants_curvature: bool,
    /// The share of the whole step that is being tried.
    length: f64,
    /// The fall in the objective that the whole step is expected to bring.
    promised: f64,
    /// How many more times the prior may be estimated from the weights.
    estimates_left: u32,
    /// The mean curvature of a row, which is 1 if the sample was typical.
    row_curvature: f64,
    steps: u32,
    idle_epochs: u32,
    /// The deviance of the fit, if the last point tried was worse and is not the fit.
    kept_deviance: Option<f64>,
}

/// The prior on the hashed weights, as epoch 1 chose it.
pub struct Prior {
    pub precision: f64,
    /// Whether the prior was chosen on a sample that proved to be unlike the other rows.
    pub is_unrepresentative: bool,
    pub row_curvature: f64,
}

fn history(used: usize) -> usize {
    (HISTORY_BYTES / (8 * used).max(1)).clamp(LEAST_HISTORY, MOST_HISTORY)
}

impl Refine {
    pub fn new(
        coef: Vec<f64>,
        Table { slots, weights }: Table,
        aliased: Vec<usize>,
        (units, prior): (Units, Prior),
        problem: &Problem,
    ) -> Self {
        // The weak prior stays, as a level with no events would otherwise predict none for ever.
        let mut penalty =
            if problem.objective.is_penalised() { problem.penalty() } else { weak_prior(problem) };
        penalty.terms.iter_mut().for_each(|net| *net = net.rescaled(units.loss.recip(), 1.0));
        let ElasticNet { l1, l2 } = units.penalty(problem.moments.weight(), problem);
        penalty.slots = ElasticNet { l1, l2: l2.max(prior.precision) };
        Self {
            lbfgs: Lbfgs::new(history(slots.count())),
            slots,
            penalty,
            units,
            structure: Structure::with_aliased(aliased),
            coef: Vector { terms: coef, slots: weights },
            search: LineSearch::default(),
            fallback: Some(problem.null_intercept()),
            preconditioner: None,
            gram: None,
            wants_curvature: true,
            length: 1.0,
            promised: 0.0,
            estimates_left: if prior.is_unrepresentative && l1 == 0.0 { MOST_ESTIMATES } else { 0 },
            row_curvature: prior.row_curvature,
            steps: 0,
            idle_epochs: 0,
            kept_deviance: None,
        }
    }

    pub fn bytes(used: u64) -> u64 {
        used * (SLOT_BYTES + 8 * history(used as usize) as u64)
    }

    /// Moves to a warm start. Slots that `table` lacks keep their weights. `scale` is the scale of
    /// `feature` in the warm start, from which all its weights are converted to these units.
    pub fn start_from(&mut self, terms: Vec<f64>, table: &Table, (feature, scale): (usize, f64)) {
        let factor = (scale / self.units.scales[feature]) as f32;
        let weight = |(slot, &own): (usize, &f32)| {
            table.slots.index(slot as u32).map_or(own, |at| factor * table.weights.0[at as usize])
        };
        self.coef =
            Vector::new(terms, self.slots.used().zip(&self.coef.slots.0).map(weight).collect());
    }

    fn table(&self, coef: &Vector) -> Table {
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

    /// Takes an epoch's sums and chooses the next point. Returns whether the fit has converged.
    pub fn step(&mut self, mut sums: Sums, problem: &Problem) -> Result<bool, Diverged> {
        if let Some(intercept) = self.fallback.take()
            && !(sums.is_finite() && sums.totals.deviance <= sums.null.deviance)
        {
            self.coef = self.coef.like(|at| if at == CONSTANT { intercept } else { 0.0 });
            self.kept_deviance = Some(sums.null.deviance);
            return Ok(false);
        }
        let curvature = sums.gram.take().zip(Some(std::mem::take(&mut sums.table.curvature)));
        if self.search.best.is_none() {
            let Some((gram, _)) = curvature.as_ref().filter(|_| sums.is_finite()) else {
                return Err(Diverged::Overflow);
            };
            let hessian = problem.hessian(gram.clone());
            self.structure = Structure::find(&hessian, &mut self.coef.terms, problem);
        }

        let Floats(of_slots) = std::mem::take(&mut sums.table.gradient);
        let tried =
            Point::new(self.coef.clone(), &sums.totals, of_slots, self.units.loss, &self.penalty);
        let size = 0.5 * problem.spread(&sums) / self.units.loss
            + tried.penalty_above(|_| 0.0, &self.penalty);
        let gain = self.compare(tried, size, problem);
        // A perfect fit's loss falls for ever, so the objective's size is given a floor.
        let least = 1e-9 * problem.moments.rows as f64;
        let is_idle =
            gain.abs() < (problem.tolerance / 10.0).powi(2) * size.max(least) && size.is_finite();
        self.idle_epochs = if is_idle { self.idle_epochs + 1 } else { 0 };
        let kept = self.search.best.as_ref().filter(|_| self.search.is_retrying);
        self.kept_deviance = kept.map(|best| best.deviance * self.units.loss);
        if !self.search.is_retrying {
            self.precondition(curvature, problem);
        }
        if self.idle_epochs >= IDLE_EPOCHS && self.estimates_left > 0 {
            self.estimate_prior(&sums, problem);
        }
        self.advance(problem);
        Ok(self.idle_epochs >= IDLE_EPOCHS)
    }

    /// Keeps the better point, and returns how much the step gained or was expected to gain. If it
    /// gained nothing, a shorter step is to be tried. `size` is the objective's rough magnitude.
    fn compare(&mut self, tried: Point, size: f64, problem: &Problem) -> f64 {
        if problem.objective.is_quadratic()
            && let Some((least, fall)) = self.lbfgs.observe_least_on_line(&tried, &self.penalty)
        {
            self.search.accept(least);
            return fall;
        }
        let verdict = self.search.judge(tried.clone(), &self.penalty, problem.objective.loss);
        let gain = (-verdict.rise).max(self.promised);
        let Some(share) = verdict.retry else {
            self.lbfgs.observe(tried);
            self.length = (4.0 * self.length).min(1.0);
            return gain;
        };
        self.length *= share;
        // So short a step has failed only by rounding.
        let is_rounding = self.length < 1e-6 && verdict.rise.abs() < 1e-9 * size;
        if is_rounding { 0.0 } else { gain }
    }

    /// Renews the preconditioner after an accepted step, with the new curvature if there is any.
    fn precondition(&mut self, curvature: Option<(Gram, Floats)>, problem: &Problem) {
        if let Some((gram, diagonal)) = curvature {
            let (rows, unit) =
                (problem.moments.rows as f64, self.units.loss / self.units.eta.powi(2));
            self.row_curvature =
                (gram.get(CONSTANT, CONSTANT) / (rows * unit)).max(f64::MIN_POSITIVE);
            self.preconditioner = Some((self.factorise(&gram, problem), diagonal));
            self.gram = self.penalty.has_l1().then_some(gram);
        } else if let Some(factors) = self.gram.as_ref().map(|it| self.factorise(it, problem)) {
            self.preconditioner = self.preconditioner.take().map(|(_, it)| (factors, it));
        }
        self.steps += 1;
        self.wants_curvature =
            !problem.objective.loss.is_least_squares() && REFRESHES.contains(&self.steps);
    }

    /// Applies MacKay's (1992) rule: the prior's variance is the weights' sum of squares, over the
    /// number of them that the rows determine.
    fn estimate_prior(&mut self, sums: &Sums, problem: &Problem) {
        let (Some(best), Some((_, Floats(diagonal)))) =
            (&mut self.search.best, &self.preconditioner)
        else {
            return;
        };
        let now = self.penalty.slots.l2;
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
        if !(next.is_normal() && (next / now).ln().abs() > SETTLED_PRIOR.ln()) {
            return;
        }
        let (coef, terms) = (&best.coef, best.coef.terms.len());
        let added = |at: usize| if at < terms { 0.0 } else { (next - now) * coef.get(at) };
        best.gradient = coef.like(|at| best.gradient.get(at) + added(at));
        (self.penalty.slots.l2, self.idle_epochs, self.length) = (next, 0, 1.0);
        self.lbfgs.forget();
        self.lbfgs.observe(best.clone());
    }

    fn factorise(&self, gram: &Gram, problem: &Problem) -> Cholesky {
        let (mut layout, nets) = (problem.layout.clone(), &self.penalty.terms);
        layout.pin(self.structure.aliased.iter().copied());
        if let Some(Point { coef, gradient, .. }) = &self.search.best {
            let stays =
                |&at: &usize| coef.terms[at] == 0.0 && gradient.terms[at].abs() < nets[at].l1;
            layout.pin(Vec::from_iter((0..layout.terms).filter(stays)));
        }
        // An L1 penalty shares an effect among collinear terms, so none may be passed over.
        let slack =
            |term: usize| if nets[term].l1 > 0.0 { 1e-3 * gram.get(term, term) } else { 0.0 };
        let ridge = (0..layout.terms).map(|term| self.units.loss * nets[term].l2 + slack(term));
        Cholesky::new(gram, &layout, &Vec::from_iter(ridge), self.penalty.has_l1())
    }

    /// Chooses the next point to try. A shortened step is clipped afresh, since part of a clipped
    /// step need not lead downhill.
    fn advance(&mut self, problem: &Problem) {
        let (Some(best), Some((factors, diagonal))) = (&self.search.best, &self.preconditioner)
        else {
            return;
        };
        let solve = |v: &Vector| {
            let terms = factors.solve(&v.terms);
            v.like(|at| match at.checked_sub(terms.len()) {
                Some(slot) => v.get(at) / (f64::from(diagonal.0[slot]) + self.penalty.slots.l2),
                None => self.units.loss * terms[at],
            })
        };
        // A step that overshoots costs an epoch, unless the loss is least squares.
        let at_first = if problem.objective.loss.is_least_squares() { 1.0 } else { 0.25 };
        let way = self.lbfgs.direction(
            best,
            &self.penalty,
            solve,
            Scale::Measured { at_first, most: 1.0 },
        );
        self.promised = 0.5 * way.decrement().abs();
        self.coef = best.coef.like(|at| {
            let (coef, change) = (best.coef.get(at), -self.length * way.uphill.get(at));
            coef + self.penalty.at(at).clip(coef, change, way.steepest.get(at))
        });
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
        let (table, scales) = (self.table(self.fitted()), self.units.scales.clone());
        let hashed = Some(FittedWeights {
            table,
            scales,
            prior: self.penalty.slots.l2 / self.row_curvature,
        });
        Solution { hashed, ..self.structure.solution(self.coef(), problem.layout) }
    }
}
