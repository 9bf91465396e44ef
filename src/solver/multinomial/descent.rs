//! A multinomial's steps, and its test of convergence.
//!
//! As in a scalar fit, a small Newton decrement shows that the optimum is near only if the step moves no row far. Rows
//! whose loss is vanishing never stop moving, so they are followed until that loss could hide nothing: then either the
//! other rows have a long step to take, or the rows are separated.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::curvature::Curvature;
use super::frame::{Frame, HIDDEN};
use super::report::Ending;
use crate::linalg::{add_scaled, difference};
use crate::loss::{Family, Loss};
use crate::solver::convergence::{MAX_ETA_CHANGE, Moves, moves};
use crate::solver::descent::RUNAWAY_STRIDE;
use crate::solver::lbfgs::{Lbfgs, Scale};
use crate::solver::line_search::LineSearch;
use crate::solver::penalty::Penalty;
use crate::solver::point::Point;
use crate::solver::vector::Vector;
use crate::solver::{Diverged, Problem, Share, unit_of_distance};
use crate::stats::{ClassRequest, ClassSums, CurvatureForm, Thinning, Totals};

const LBFGS_MEMORY: usize = 16;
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
/// The Hessian of the standard errors must be from a point that no row's `eta` is further from than this.
const MOST_MOVE_FOR_ERRORS: f64 = 1e-5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Descent {
    pub frame: Frame,
    /// The next entries to try, or once the fit has converged the optimum. They lack the hidden entries' offset.
    coef: Vec<f64>,
    /// How many passes there have been over the sample, while it is being fitted.
    sample_passes: Option<u32>,
    search: LineSearch,
    lbfgs: Lbfgs,
    curvature: Option<Curvature>,
    refresh: Refresh,
    /// How many times the budget for the Gram matrices has doubled.
    effort: u32,
    /// The last step from the best point, the objective's gradient there, and the share of the step that is being tried.
    change: Vec<f64>,
    gradient: Vec<f64>,
    length: f64,
    decrement: f64,
    steps: u32,
    pub deviance: f64,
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
    pub fn new(frame: Frame, problem: &Problem) -> Self {
        let (coef, deviance) = frame.null_model(problem);
        Self {
            expected: vec![0.0; frame.hidden.len()],
            frame,
            coef,
            deviance,
            sample_passes: Some(0),
            search: LineSearch::default(),
            lbfgs: Lbfgs::new(LBFGS_MEMORY),
            curvature: None,
            refresh: Refresh::Roughly,
            effort: 0,
            change: Vec::new(),
            gradient: Vec::new(),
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

    pub fn shed(&mut self) {
        self.curvature.iter_mut().for_each(Curvature::shed);
    }

    /// Returns the fit as it stands. A step that has not been tried may overshoot, and is left out.
    pub fn fitted(&self) -> &[f64] {
        self.search
            .best
            .as_ref()
            .filter(|_| self.ending.is_none())
            .map_or(&self.coef, |it| &it.coef.terms)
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
        let mut coef = self.coef.clone();
        self.frame.hidden.iter().for_each(|&entry| coef[entry] -= HIDDEN);
        ClassRequest {
            places: self.frame.places.clone(),
            coef,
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
            self.coef = self.fitted().to_vec();
            self.end_sample();
            return Ok(());
        }
        let of_terms = self.frame.penalty(weight, self.is_sampling(), problem);
        let (penalty, mut gradient) =
            (self.frame.for_entries(&of_terms), vec![0.0; self.coef.len()]);
        self.frame.free().for_each(|entry| gradient[entry] = sums.gradient[entry]);
        let totals = Totals { weight, deviance: sums.deviance, gradient, ..Totals::default() };
        let tried = Point::of_terms(&self.coef, &totals, &penalty);
        if !self.accepts(&tried, &penalty, problem)? {
            return Ok(());
        }
        self.gradient = tried.steepest(&penalty).terms;
        let is_fresh = self.refresh != Refresh::No;
        if is_fresh {
            self.curvature = None;
            self.curvature = Some(Curvature::new(
                &self.frame,
                &mut sums,
                (&self.coef, &self.gradient),
                &of_terms,
                !is_thinned,
                problem,
            ));
            if self.frame.form == CurvatureForm::Joint {
                self.lbfgs.forget();
            }
        }
        self.lbfgs.observe(tried.clone());
        let decrement = self.find_step(&tried, &totals, &penalty, problem);
        let ratio = decrement / std::mem::replace(&mut self.decrement, decrement);
        let unit = unit_of_distance(Loss::of(Family::Binomial), &totals, problem.moments, 0.0, 0);
        (self.length, self.steps) = (1.0, self.steps + 1);
        if self.is_sampling() {
            self.advance(&penalty);
            // The sample's optimum is about that far from that of all the rows.
            if decrement
                < 0.25
                    * self.coef.len() as f64
                    * problem.moments.mean_weight()
                    * (totals.deviance / weight).min(1.0)
            {
                self.end_sample();
            }
            return Ok(());
        }
        self.note(&sums, problem);
        self.judge((decrement, ratio, unit), is_fresh, problem);
        match self.ending {
            None => self.advance(&penalty),
            Some(_) => self.curvature = None,
        }
        Ok(())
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
            let is_better = tried.deviance + 2.0 * penalty.change(&null, &self.coef) <= deviance;
            if self.coef != null && !(tried.is_finite() && is_better) {
                self.coef = null;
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
        self.advance(penalty);
        Ok(false)
    }

    /// Sets the step from `best`, and returns its decrement.
    fn find_step(
        &mut self,
        best: &Point,
        totals: &Totals,
        penalty: &Penalty,
        problem: &Problem,
    ) -> f64 {
        let (Some(curvature), frame) = (&self.curvature, &self.frame) else { return f64::MAX };
        if let Some(joint) = curvature.joint(frame).filter(|_| penalty.has_l1()) {
            let step = joint.step(&self.coef, &totals.gradient, problem.watch);
            self.change = step.change;
            return if step.is_whole { step.decrement } else { f64::MAX };
        }
        // Under a ridge each term's entries sum to 0 at the optimum, which blocks alone would find slowly.
        let is_centred = frame.form != CurvatureForm::Joint
            && problem.objective.is_penalised()
            && !penalty.has_l1();
        let centred = |mut v: Vec<f64>| {
            for own in v.chunks_exact_mut(frame.count()).filter(|_| is_centred) {
                let mean = own.iter().sum::<f64>() / own.len() as f64;
                own.iter_mut().for_each(|it| *it -= mean);
            }
            v
        };
        let solve = |v: &Vector| {
            Vector::of_terms(centred(curvature.solve(
                frame,
                &centred(v.terms.clone()),
                problem.watch,
            )))
        };
        let scale = if frame.form == CurvatureForm::Joint {
            Scale::Fixed(1.0)
        } else {
            Scale::Measured { at_first: 0.5, most: 4.0 }
        };
        let way = self.lbfgs.direction(best, penalty, solve, scale);
        self.change = way.uphill.terms.iter().map(|it| -it).collect();
        way.decrement().abs()
    }

    fn advance(&mut self, penalty: &Penalty) {
        let Some(best) = &self.search.best else { return };
        self.coef.clone_from(&best.coef.terms);
        match self.frame.form {
            CurvatureForm::Joint => add_scaled(&mut self.coef, self.length, &self.change),
            _ => add_scaled(
                &mut self.coef,
                1.0,
                &penalty.along(&best.coef.terms, &self.gradient, &self.change, -self.length),
            ),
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
        self.steepest = Some(self.gradient.iter().enumerate().map(scaled).fold(0.0, f64::max));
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
        let (is_joint, since) =
            (self.frame.form == CurvatureForm::Joint, difference(&self.coef, &curvature.coef));
        let is_current = self.most_move(&since, |it| it.by_one_term, problem) <= MAX_ETA_CHANGE;
        let is_running = self.most_move(&self.change, |it| it.by_all, problem) > MAX_ETA_CHANGE;
        let is_spent =
            problem.tolerance > 0.0 && decrement < LEAST_DECREMENT * problem.moments.mean_weight();
        let is_near = is_spent
            || decrement * (if is_joint { 1.0 } else { PARTIAL_ERROR })
                < problem.tolerance.powi(2) * unit;
        let is_optimum = is_near && is_current && (is_spent || !is_running);
        let has_errors = curvature.is_exact
            && self.most_move(&since, |it| it.by_all, problem) <= MOST_MOVE_FOR_ERRORS;
        if is_optimum && (has_errors || !self.frame.wants_errors) {
            let running = is_running.then_some(self.change.as_slice());
            self.ending = Some(Ending::new(&self.frame, curvature, running, problem));
            if is_joint && !is_running {
                add_scaled(&mut self.coef, 1.0, &self.change);
            }
            return;
        }
        let is_slow = ratio > SLOW && !is_running;
        self.effort += u32::from(is_joint && is_slow && !curvature.is_exact && self.effort < 24);
        let will_be_current = self.most_move(
            &difference(&since, &Vec::from_iter(self.change.iter().map(|it| -it))),
            |it| it.by_one_term,
            problem,
        ) <= MAX_ETA_CHANGE;
        self.refresh = match is_joint {
            _ if is_optimum => Refresh::Exactly,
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
