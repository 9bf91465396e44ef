//! A multinomial's steps, and its test of convergence.
//!
//! As in a scalar fit, a small Newton decrement shows that the optimum is near only if the step moves no row far. Rows
//! whose loss is vanishing never stop moving, so they are followed until that loss could hide nothing: then either the
//! other rows have a long step to take, or the rows are separated.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::curvature::{Curvature, quadratics};
use super::frame::{Frame, HIDDEN};
use super::report::Ending;
use super::shrunk::Shrunk;
use crate::design::{Floats, Table};
use crate::linalg::{add_scaled, difference};

use crate::solver::convergence::{MAX_ETA_CHANGE, Moves, moves};
use crate::solver::descent::RUNAWAY_STRIDE;
use crate::solver::hashed::{SLOT_BYTES, history};
use crate::solver::lbfgs::{Lbfgs, Scale};
use crate::solver::line_search::{LineSearch, USUAL_ROUNDING};
use crate::solver::penalty::Penalty;
use crate::solver::point::Point;
use crate::solver::vector::Vector;
use crate::solver::{Diverged, Problem, Quadratic, Share, unit_of_distance};
use crate::stats::{ClassRequest, ClassSums, CurvatureForm, Thinning, Totals};

const MOST_SAMPLE_PASSES: u32 = 15;

/// The work, in products, that a pass may spend on its Gram matrices at first. One over the sample spends an eighth of it.
const GRAM_BUDGET: u64 = 1 << 34;
/// They have at least this many rows for each term of a class, and each class has as many that count.
const LEAST_ROWS_PER_TERM: u64 = 8;
/// An epoch that leaves more than this share of the decrement shows that the whole Hessian is out of date, or too thin.
const SLOW: f64 = 0.1;
/// A Newton step that runaway rows decide leaves about 1/e of the decrement.
const RUNAWAY_RATIOS: Range<f64> = 0.25..0.5;
/// Such rows are followed until the decrement is this share of one row's weight.
const LEAST_DECREMENT: f64 = 1e-12;
/// Without the products of one class with another, the decrement is taken to be up to this many times too small.
const PARTIAL_ERROR: f64 = 25.0;
/// The priors are estimated again once the decrement is under this share of the deviance.
const NEAR_FOR_PRIORS: f64 = 1e-2;
/// The Hessian of the standard errors must be from a point that no row's `eta` is further from than this.
const MOST_MOVE_FOR_ERRORS: f64 = 1e-5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Descent {
    pub frame: Frame,
    pub shrunk: Shrunk,
    /// The next entries to try, or once the fit has converged the optimum. They lack the hidden entries' offset.
    coef: Vector,
    /// How many passes there have been over the sample, while it is being fitted.
    sample_passes: Option<u32>,
    search: LineSearch,
    lbfgs: Lbfgs,
    curvature: Option<Curvature>,
    refresh: Refresh,
    /// Whether the penalty has just been chosen again, which the next pass must check.
    is_repenalised: bool,
    /// How many times the budget for the Gram matrices has doubled.
    effort: u32,
    /// The last step from the best point, the objective's gradient there, and the share of the step that is being tried.
    change: Vector,
    gradient: Vector,
    length: f64,
    decrement: f64,
    steps: u32,
    pub deviance: f64,
    pub null_deviance: f64,
    /// The largest entry of the gradient, for standardised columns.
    pub steepest: Option<f64>,
    /// For each hidden entry, the weight that its rows would give its class without the offset.
    pub expected: Vec<f64>,
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Refresh {
    No,
    Roughly,
    Exactly,
}

impl Descent {
    pub fn new(frame: Frame, shrunk: Shrunk, problem: &Problem) -> Self {
        let (coef, deviance) = frame.null_model(problem);
        Self {
            expected: vec![0.0; frame.hidden.len()],
            coef: Vector::new(coef, vec![0.0; shrunk.weights()]),
            lbfgs: Lbfgs::new(history(shrunk.weights())),
            frame,
            shrunk,
            deviance,
            null_deviance: deviance,
            sample_passes: Some(0),
            search: LineSearch::default(),

            curvature: None,
            refresh: Refresh::Roughly,
            is_repenalised: false,
            effort: 0,
            change: Vector::of_terms(Vec::new()),
            gradient: Vector::of_terms(Vec::new()),
            length: 1.0,
            decrement: f64::MAX,
            steps: 0,
            steepest: None,
            ending: None,
        }
    }

    pub fn is_sampling(&self) -> bool {
        self.sample_passes.is_some()
    }

    /// Returns the memory of the shrunk levels, up to the end of the next step.
    pub fn table_bytes(&self) -> u64 {
        let weights = self.shrunk.weights();
        weights as u64 * (SLOT_BYTES + 8 * history(weights).min(self.steps as usize + 1) as u64)
            + self.shrunk.slots.bytes() as u64
    }

    pub fn shed(&mut self) {
        self.curvature.iter_mut().for_each(Curvature::shed);
    }

    /// Returns the fit as it stands. A step that has not been tried may overshoot, and is left out.
    pub fn fitted(&self) -> &Vector {
        self.search
            .best
            .as_ref()
            .filter(|_| self.ending.is_none())
            .map_or(&self.coef, |it| &it.coef)
    }

    /// Returns the request for `share` of the training rows, of which there are `all_rows`.
    pub fn request(&self, share: &Share, all_rows: u64) -> ClassRequest {
        let Frame { layout, form, classes, .. } = &self.frame;
        let (dense, columns, terms) =
            (1 + layout.numeric.len(), layout.factors.len(), layout.terms as u64);
        let work = form.grams(classes.len()).max(1)
            * (200 + dense * dense / 2 + 8 * columns * (dense + columns));
        let budget = if self.is_sampling() { GRAM_BUDGET / 8 } else { GRAM_BUDGET << self.effort };
        let stride = share.rows
            / (budget / work as u64).max(LEAST_ROWS_PER_TERM * terms * classes.len() as u64);
        let thinning =
            (self.refresh == Refresh::Roughly && stride > 1 && *form != CurvatureForm::Diagonal)
                .then(|| {
                    let per_weight = share.rows as f64
                        / all_rows as f64
                        / (stride * LEAST_ROWS_PER_TERM * terms) as f64;
                    (
                        Thinning::new(stride as usize, &self.frame.gram, all_rows as f64),
                        classes.iter().map(|it| it.1.weight * per_weight).collect(),
                    )
                });
        let mut coef = self.coef.terms.clone();
        let table = Table { slots: self.shrunk.slots.clone(), weights: self.coef.slots.clone() };
        self.frame.hidden.iter().for_each(|&entry| coef[entry] -= HIDDEN);
        ClassRequest {
            places: self.frame.places.clone(),
            coef,
            // The sample's fit leaves the shrunk levels at 0.
            table: Some(table).filter(|_| !self.is_sampling() && !layout.shrunk.is_empty()),
            dense,
            form: *form,
            wants_curvature: self.refresh != Refresh::No,
            thinning,
        }
    }

    /// Takes the sums of rows that have this total `weight`, and chooses the next point.
    pub fn update(
        &mut self,
        mut sums: ClassSums,
        weight: f64,
        is_thinned: bool,
        problem: &Problem,
    ) -> Result<(), Diverged> {
        self.sample_passes = self.sample_passes.map(|it| it + 1);
        if weight == 0.0 || self.sample_passes > Some(MOST_SAMPLE_PASSES) {
            self.coef = self.fitted().clone();
            self.end_sample();
            return Ok(());
        }
        let of_terms = self.frame.penalty(weight, self.is_sampling(), problem);
        let (mut penalty, mut gradient) = (
            Penalty { slots: self.shrunk.nets(problem), ..self.frame.for_entries(&of_terms) },
            vec![0.0; self.coef.terms.len()],
        );
        self.frame.free().for_each(|entry| gradient[entry] = sums.gradient[entry]);
        let totals = Totals { weight, deviance: sums.deviance, gradient, ..Totals::default() };
        let Floats(mut of_slots) = std::mem::take(&mut sums.table.gradient);
        of_slots.resize(self.shrunk.weights(), 0.0);
        let mut tried = Point::new(self.coef.clone(), &totals, of_slots.clone(), 1.0, &penalty);
        if !self.accepts(&tried, &penalty, problem)? {
            return Ok(());
        }
        self.shrunk.curvature = std::mem::take(&mut sums.table.curvature);
        self.shrunk.curvature.0.resize(of_slots.len(), 0.0);
        if !self.shrunk.are_settled
            && !self.is_sampling()
            && (self.steps == 0 || self.decrement < NEAR_FOR_PRIORS * sums.deviance)
        {
            match self.shrunk.estimate(
                &self.coef.slots.0,
                &of_slots,
                sums.table.squared_weights / weight,
                problem,
            ) {
                true => self.take_priors(&mut tried, &mut penalty, problem),
                false => {
                    self.shrunk.are_settled |=
                        self.decrement < 0.1 * NEAR_FOR_PRIORS * sums.deviance
                }
            }
        }
        self.gradient = tried.steepest(&penalty);
        let is_fresh = self.refresh != Refresh::No;
        if is_fresh {
            self.curvature = None;
            self.curvature = Some(Curvature::new(
                &self.frame,
                &mut sums,
                (&self.coef.terms, &self.gradient.terms),
                &of_terms,
                !is_thinned,
                problem,
            ));
            if self.frame.is_direct() {
                self.lbfgs.forget();
            }
        }
        self.lbfgs.observe(tried.clone());
        let decrement = self.find_step(&tried, &totals, (&penalty, &of_terms), problem);
        let ratio = decrement / std::mem::replace(&mut self.decrement, decrement);
        let unit = unit_of_distance(problem.objective.loss, &totals, problem.moments, 0.0, 0);
        (self.length, self.steps) = (1.0, self.steps + 1);
        if self.is_sampling() {
            self.advance(&penalty, problem);
            // The sample's optimum is about that far from that of all the rows.
            if decrement
                < 0.25
                    * self.coef.terms.len() as f64
                    * problem.moments.mean_weight()
                    * (totals.deviance / weight).min(1.0)
            {
                self.end_sample();
            }
            return Ok(());
        }
        // Each shrunk level's own noise is far more than the distance that a standard error stands for.
        let unit = if self.coef.slots.0.is_empty() {
            unit
        } else {
            unit.max(PARTIAL_ERROR * sums.deviance / 400.0)
        };
        self.note(&sums, problem);
        self.judge((decrement, ratio, unit), is_fresh, problem);
        match self.ending {
            None => self.advance(&penalty, problem),
            Some(_) => self.curvature = None,
        }
        Ok(())
    }

    /// Returns the classes' quadratics, if `sums` are of every row, have the curvature, and are no worse than the best point.
    pub fn quadratics(&self, sums: &ClassSums, problem: &Problem) -> Vec<Quadratic> {
        let penalty = Penalty {
            slots: self.shrunk.nets(problem),
            ..self.frame.for_entries(&problem.penalty())
        };
        let most = self.search.best.as_ref().map_or_else(
            || self.frame.null_model(problem).1,
            |best| best.deviance + 2.0 * best.penalty_above(|at| self.coef.get(at), &penalty),
        );
        let is_sound = !self.is_sampling()
            && self.refresh != Refresh::No
            && sums.deviance <= most * (1.0 + USUAL_ROUNDING);
        if is_sound { quadratics(&self.frame, sums, &self.coef.terms) } else { Vec::new() }
    }

    pub fn repenalise(&mut self) {
        self.search.forget();
        self.lbfgs.forget();
        (self.decrement, self.is_repenalised) = (f64::MAX, true);
    }

    /// Moves the best point, the past steps and `penalty` to the priors that have just been estimated.
    fn take_priors(&mut self, best: &mut Point, penalty: &mut Penalty, problem: &Problem) {
        let added = penalty.replace_priors(self.shrunk.nets(problem));
        best.add_ridge(&added);
        self.lbfgs.add_ridge(&added);
        self.search.best = Some(best.clone());
    }

    fn end_sample(&mut self) {
        (self.sample_passes, self.search, self.curvature) = (None, LineSearch::default(), None);
        (self.decrement, self.steps, self.refresh) = (f64::MAX, 0, Refresh::Roughly);
        self.lbfgs.forget();
    }

    /// Returns whether `tried` is downhill. If it is not, the next point is chosen.
    fn accepts(
        &mut self,
        tried: &Point,
        penalty: &Penalty,
        problem: &Problem,
    ) -> Result<bool, Diverged> {
        if self.search.best.is_none() {
            let (null, deviance) = self.frame.null_model(problem);
            let is_better =
                tried.deviance + 2.0 * penalty.change(&null, &self.coef.terms) <= deviance;
            if self.coef.terms != null && !(tried.is_finite() && is_better) {
                self.coef.terms = null;
                return Ok(false);
            } else if !tried.is_finite() {
                return Err(Diverged::Overflow);
            }
        }
        let Some(share) = self.search.judge(tried.clone(), penalty, problem.objective.loss).retry
        else {
            return Ok(true);
        };
        self.length *= share;
        if self.frame.form == CurvatureForm::Joint && self.refresh == Refresh::No {
            self.refresh = Refresh::Roughly;
        }
        self.advance(penalty, problem);
        Ok(false)
    }

    /// Sets the step from `best`, and returns its decrement.
    fn find_step(
        &mut self,
        best: &Point,
        totals: &Totals,
        (penalty, of_terms): (&Penalty, &Penalty),
        problem: &Problem,
    ) -> f64 {
        let (Some(curvature), frame) = (&self.curvature, &self.frame) else { return f64::MAX };
        if let Some(joint) =
            curvature.joint(frame).filter(|_| penalty.has_l1() && frame.is_direct())
        {
            let step = joint.step(&self.coef.terms, &totals.gradient, problem.watch);
            self.change = Vector::of_terms(step.change);
            return if step.is_whole { step.decrement } else { f64::MAX };
        }
        // Under a ridge each term's entries sum to 0 at the optimum, which blocks alone would find slowly.
        let is_centred = frame.form != CurvatureForm::Joint
            && problem.objective.is_penalised()
            && !penalty.has_l1();
        let centred = |v: Vector| {
            let mut slots = Arc::unwrap_or_clone(v.slots).0;
            let mut terms = v.terms;
            terms.chunks_exact_mut(frame.count()).filter(|_| is_centred).for_each(|own| {
                let mean = own.iter().sum::<f64>() / own.len() as f64;
                own.iter_mut().for_each(|it| *it -= mean);
            });
            slots.chunks_exact_mut(frame.count()).filter(|_| !penalty.has_l1()).for_each(|own| {
                let mean = own.iter().sum::<f32>() / own.len() as f32;
                own.iter_mut().for_each(|it| *it -= mean);
            });
            Vector::new(terms, slots)
        };
        let is_free = Vec::from_iter(
            best.coef
                .terms
                .iter()
                .zip(&self.gradient.terms)
                .map(|(&coef, &slope)| coef != 0.0 || slope != 0.0),
        );
        let solve = |v: &Vector| {
            let v = centred(v.clone());
            let terms = match penalty.has_l1() {
                true => curvature.solve_among(frame, &v.terms, &is_free, problem.watch),
                false => curvature.solve(frame, &v.terms, problem.watch),
            };
            match self.is_sampling() {
                true => centred(Vector::new(terms, vec![0.0; v.slots.0.len()])),
                false => centred(self.shrunk.solve(frame, &v, terms, of_terms, problem)),
            }
        };
        // Words overlap, so a first step on them would overshoot.
        let at_first = if frame.layout.shrunk.iter().any(|it| it.is_set) { 0.25 } else { 0.5 };
        let is_newton =
            frame.is_direct() || (frame.form == CurvatureForm::Joint && self.is_sampling());
        let way = self.lbfgs.direction(
            best,
            penalty,
            solve,
            if is_newton { Scale::Fixed(1.0) } else { Scale::Measured { at_first, most: 4.0 } },
        );
        self.change = way.uphill.like(|at| -way.uphill.get(at));
        way.decrement().abs()
    }

    fn advance(&mut self, penalty: &Penalty, problem: &Problem) {
        let Some(best) = &self.search.best else { return };
        let is_clipped = !self.frame.is_direct();
        self.coef = penalty.map(|at, net| {
            let (coef, change) = (best.coef.get(at), self.length * self.change.get(at));
            coef + if is_clipped { net.clip(coef, change, self.gradient.get(at)) } else { change }
        });
        if is_clipped && penalty.has_l1() {
            self.frame.lighten(&mut self.coef.terms, penalty, problem);
        }
    }

    /// Keeps what is reported of the best point.
    fn note(&mut self, sums: &ClassSums, problem: &Problem) {
        self.deviance = sums.deviance;
        self.expected =
            self.frame.hidden.iter().map(|&entry| sums.gradient[entry] * HIDDEN.exp()).collect();
        let scaled = |(entry, slope): (usize, &f64)| {
            slope.abs() / self.frame.size_of(entry / self.frame.count(), problem)
        };
        self.steepest = Some(
            self.gradient
                .terms
                .iter()
                .enumerate()
                .map(scaled)
                .chain(self.gradient.slots.0.iter().map(|it| it.abs().into()))
                .fold(0.0, f64::max),
        );
    }

    /// Returns the most that `of` finds `change` to move any class.
    fn most_move(&self, change: &[f64], of: fn(Moves) -> f64, problem: &Problem) -> f64 {
        (0..self.frame.count())
            .map(|class| of(moves(&self.frame.of_class(change, class), &[], problem)))
            .fold(0.0, f64::max)
    }

    /// Ends the fit if it has converged, and otherwise plans the next pass. The decrement is `ratio` times the last, and
    /// `unit` is that of one standard error.
    fn judge(
        &mut self,
        (decrement, ratio, unit): (f64, f64, f64),
        is_fresh: bool,
        problem: &Problem,
    ) {
        let Some(curvature) = &self.curvature else { return };
        let (is_joint, mut since) =
            (self.frame.is_direct(), difference(&self.coef.terms, &curvature.coef));
        let is_current = self.most_move(&since, |it| it.by_one_term, problem) <= MAX_ETA_CHANGE;
        let is_running = self.most_move(
            &self.change.terms,
            if self.coef.slots.0.is_empty() { |it| it.by_all } else { |it| it.by_one_number },
            problem,
        ) > MAX_ETA_CHANGE;
        let is_spent =
            problem.tolerance > 0.0 && decrement < LEAST_DECREMENT * problem.moments.mean_weight();
        let is_near = is_spent
            || decrement * (if is_joint { 1.0 } else { PARTIAL_ERROR })
                < problem.tolerance.powi(2) * unit;
        let is_repenalised = std::mem::take(&mut self.is_repenalised);
        let is_optimum = is_near
            && !is_repenalised
            && self.shrunk.are_settled
            && is_current
            && (is_spent || !is_running);
        let has_errors = curvature.is_exact
            && self.most_move(&since, |it| it.by_all, problem) <= MOST_MOVE_FOR_ERRORS;
        if is_optimum && (has_errors || !self.frame.wants_errors) {
            let running = is_running.then_some(self.change.terms.as_slice());
            self.ending = Some(Ending::new(&self.frame, curvature, running, problem));
            if is_joint && !is_running {
                add_scaled(&mut self.coef.terms, 1.0, &self.change.terms);
            }
            return;
        }
        let is_slow = ratio > SLOW && !is_running;
        self.effort += u32::from(is_joint && is_slow && !curvature.is_exact && self.effort < 24);
        add_scaled(&mut since, 1.0, &self.change.terms);
        let will_be_current =
            self.most_move(&since, |it| it.by_one_term, problem) <= MAX_ETA_CHANGE;
        self.refresh = match is_joint {
            _ if is_optimum => Refresh::Exactly,
            _ if is_repenalised => Refresh::Roughly,
            true if is_slow || !will_be_current || curvature.is_exact => Refresh::Roughly,
            false if self.steps.is_power_of_two() || (is_near && !will_be_current) => {
                Refresh::Roughly
            }
            _ => Refresh::No,
        };
        if is_running
            && is_fresh
            && RUNAWAY_RATIOS.contains(&ratio)
            && decrement < problem.moments.mean_weight()
            && !problem.objective.is_penalised()
        {
            self.length = RUNAWAY_STRIDE;
        }
    }
}
