//! The exact-gradient descent that `sgd` and `newton` share after their [`Start`]. Each step sees
//! every row.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::convergence::{Convergence, NewtonStep, Verdict};

use super::hessian::{Hessian, Step};
use super::identification::{Identification, Settling};
use super::line_search::LineSearch;
use super::start::{Start, shorten};
use super::structure::Structure;

use super::{Abilities, Coefficients, Diverged, Objective, Problem, Quadratic, Solution};
use crate::design::{CONSTANT, Layout};
use crate::linalg::{Gram, add_scaled};
use crate::stats::{GramKind, Request, Sums};

/// A fit is no start for another once it has shrunk the loss of some rows this many times running.
const MOST_RUNAWAY_STEPS: u32 = 6;
/// Where all that is left to gain is the loss of runaway rows, a Newton step divides that by e, and
/// the distance by √e. A step that follows such a one is made this many times as long.
pub const RUNAWAY_STRIDE: f64 = 4.0;
pub const RUNAWAY_RATIOS: Range<f64> = 0.55..0.67;
const RUNAWAY_DRIFT: f64 = 2.5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Descent {
    /// The next point to try.
    pub coef: Vec<f64>,
    pub search: LineSearch,
    pub convergence: Convergence,
    pub identification: Identification,
    /// How many steps in a row have moved some row far.
    long_steps: u32,
    /// The distance from which the last step was taken.
    distance: f64,
    /// The intercept of the null model, to fall back on if the start proves worse than that model.
    pub fallback: Option<f64>,
}

/// What came of a step.
pub struct Taken {
    pub verdict: Verdict,
    /// How many standard errors from the optimum the step began.
    pub distance: f64,
    /// The factor by which the step may have changed the rows' curvatures.
    pub drift: f64,
}

impl Descent {
    /// Returns the descent that follows `start`, and the Hessian that `start` gathered.
    pub fn new(
        start: &mut Start,
        abilities: Abilities,
        most_entries: usize,
        problem: &Problem,
    ) -> (Self, Hessian) {
        let hessian = start.take_hessian(problem);
        let mut coef = std::mem::take(&mut start.coef);
        let mut descent = Self {
            identification: Identification::new(
                Structure::find(&hessian, &mut coef, problem),
                most_entries,
            ),
            coef,
            search: start.next_search(),
            convergence: Convergence::new(abilities.keeps_sums, problem.objective.can_separate()),

            long_steps: 0,
            distance: f64::MAX,
            fallback: (!problem.objective.loss.is_least_squares()
                || (problem.objective.penalty.l1 > 0.0 && hessian.gram().has_border()))
            .then(|| problem.null_intercept()),
        };
        if let Some(intercept) = descent.fallback.take_if(|_| start.has_overflowed) {
            descent.coef.fill(0.0);
            descent.coef[CONSTANT] = intercept;
        }
        (descent, hessian)
    }

    /// Returns a request for the sums at the next point.
    pub fn request(&self, objective: &Objective, gram: GramKind) -> Request {
        Request {
            weighting: self.search.weighting(),
            null: self.fallback,
            ..self.identification.request(objective, (&self.coef, self.convergence.probe()), gram)
        }
    }

    /// Returns whether the line search accepts `coef`, where `sums` were taken. If it does not,
    /// `coef` is moved to the next point to try.
    pub fn accepts(&mut self, sums: &Sums, problem: &Problem) -> Result<bool, Diverged> {
        let penalty = problem.penalty();
        if let Some(intercept) = self.fallback.take() {
            let mut null = vec![0.0; self.coef.len()];
            null[CONSTANT] = intercept;
            let objective = 0.5 * sums.totals.deviance + penalty.change(&null, &self.coef);
            if !(sums.is_finite() && objective <= 0.5 * sums.null.deviance * (1.0 + 1e-3)) {
                self.coef = null;
                return Ok(false);
            }
        }
        if self.search.best.is_none() && !sums.is_finite() {
            return Err(Diverged::Overflow);
        }
        let (tried, best) = (
            self.coef.clone(),
            self.search.best.as_ref().map(|it| it.coef.terms.clone()).unwrap_or_default(),
        );
        let at = |share: f64| {
            Vec::from_iter(
                best.iter().zip(&tried).map(|(best, tried)| best + share * (tried - best)),
            )
        };
        let retreat = |guess| {
            self.convergence.retreat(guess, &sums.probe, |share| penalty.change(&best, &at(share)))
        };
        let accepts = self.search.accepts(
            &mut self.coef,
            &sums.totals,
            (&penalty, problem.objective.loss),
            retreat,
        );
        if accepts {
            self.identification.observe(sums, &self.convergence, problem);
        }
        Ok(accepts)
    }

    /// Returns the quadratic of `sums`, unless the line search would reject their point.
    pub fn quadratic(
        &self,
        sums: &Sums,
        kept: Option<&Gram>,
        problem: &Problem,
    ) -> Option<Quadratic> {
        let is_accepted = problem.objective.loss.is_least_squares()
            || self.clone().accepts(sums, problem).unwrap_or(false);
        Quadratic::of(&self.coef, sums, kept)
            .filter(|_| is_accepted && self.convergence.omitting().is_none())
    }

    pub fn repenalise(&mut self) {
        self.search.forget();
        self.convergence.reopen();
        self.fallback = None;
    }

    /// Returns the Hessian of the pass that gave `gram` and `sums`, as `request` asked.
    pub fn hessian(
        &self,
        gram: Gram,
        request: &Request,
        sums: &mut Sums,
        problem: &Problem,
    ) -> Hessian {
        self.identification.hessian((gram, &self.coef), request, sums, problem)
    }

    /// Calls [`Identification::settle`], and returns whether the Hessian must be summed again.
    pub fn settle(&mut self, hessian: &Hessian, how: (bool, bool), problem: &Problem) -> bool {
        let settling = self.identification.settle(hessian, &mut self.coef, how, problem);
        self.search.best.take_if(|_| settling == Settling::HasSuspects);
        self.search.best.iter_mut().for_each(|best| best.coef.terms.clone_from(&self.coef));
        settling != Settling::Unchanged
    }

    /// Judges a Newton step from `coef`, and takes as much of it as is safe. `staleness` is the
    /// factor by which the rows' curvatures may differ from those in `hessian`.
    pub fn take(
        &mut self,
        hessian: &Hessian,
        step: &Step,
        sums: &Sums,
        staleness: f64,
        problem: &Problem,
    ) -> Taken {
        self.identification.find_lost(hessian, &step.change, problem);
        let (loss, (share, drift)) =
            (problem.objective.loss, shorten(hessian, &step.change, problem));
        let distance = match step.is_whole {
            true => hessian.distance(&self.coef, sums, step, problem),
            false => f64::INFINITY,
        };
        let error = match loss.has_stepped_curvature() || step.is_rough {
            true => 1.0,
            false => {
                hessian.step_error(problem.watch)
                    + hessian.most_damping()
                    + (staleness * drift - 1.0)
            }
        };
        // An old Hessian may hold curvature that the rows have since lost.
        let estimate =
            NewtonStep { change: &step.change, distance: distance * staleness.sqrt(), error };
        let verdict =
            self.identification.judge(&mut self.convergence, (hessian, &estimate), sums, problem);
        if !verdict.takes_step() {
            return Taken { verdict, distance, drift: 1.0 };
        }
        let ratio = distance / std::mem::replace(&mut self.distance, distance);
        let is_running = share == 1.0
            && staleness == 1.0
            && drift > RUNAWAY_DRIFT
            && RUNAWAY_RATIOS.contains(&ratio);
        let share = if is_running { RUNAWAY_STRIDE } else { share };
        add_scaled(&mut self.coef, share, &step.change);
        self.long_steps = if drift.ln() > 0.5 { self.long_steps + 1 } else { 0 };
        let taken = Vec::from_iter(step.change.iter().map(|change| share * change));
        if is_running {
            self.convergence.note_stride(&taken);
        }
        self.convergence.expect(taken, share * step.decrement, distance, problem);
        Taken { verdict, distance, drift }
    }

    /// Returns the coefficients for another run to go on from. There are none while rows may be
    /// separating, since a Hessian taken so far out would show sound terms as aliased.
    pub fn learnt(&self) -> Option<Coefficients> {
        let accepted = self.search.best.as_ref().filter(|_| self.search.is_retrying);
        let coef = accepted.map_or(&self.coef, |best| &best.coef.terms);
        let is_safe =
            self.identification.separated.is_empty() && self.long_steps < MOST_RUNAWAY_STEPS;
        is_safe.then(|| Coefficients::of_terms(coef.clone()))
    }

    /// Returns the deviance at the point that [`Descent::solution`] falls back on, if it does.
    pub fn fallback_deviance(&self) -> Option<f64> {
        self.search.best.as_ref().filter(|_| self.search.is_retrying).map(|best| best.deviance)
    }

    /// Returns the fit as it stands. A step that has not been tried is left out if `is_wary`, or if
    /// it follows a rejected step.
    pub fn solution(&self, is_wary: bool, layout: &Layout) -> Solution {
        let tried = self.search.best.as_ref().filter(|_| is_wary || self.search.is_retrying);
        let coef = tried.map_or(&self.coef, |best| &best.coef.terms);
        self.identification.solution(coef, layout)
    }
}
