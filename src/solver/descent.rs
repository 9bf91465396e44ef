//! The exact-gradient descent that `sgd` and `newton` share after their [`Start`]. Each step sees
//! every row.

use serde::{Deserialize, Serialize};

use super::hessian::Hessian;
use super::line_search::LineSearch;
use super::separation::Separation;
use super::start::{Start, shorten};
use super::structure::Structure;
use super::{Coefficients, Diverged, Objective, Problem, Solution};
use crate::design::{CONSTANT, Layout};
use crate::linalg::{Gram, add_scaled};
use crate::stats::{GramKind, Request, Sums};

/// A term whose step moves some row's `eta` this far is not near its optimum, whatever the loss
/// says.
const LONG_STEP: f64 = 0.3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Descent {
    /// The next point to try.
    pub coef: Vec<f64>,
    pub search: LineSearch,
    pub structure: Structure,
    /// The layout with the aliased and separated terms pinned, once those are final.
    settled: Option<Layout>,
    separation: Separation,
    /// The intercept of the null model, to fall back on if the start proves worse than that model.
    pub fallback: Option<f64>,
    /// The terms that the last step moved far.
    pub runaway: Vec<usize>,
}

impl Descent {
    /// Returns the descent that follows `start`, and the Hessian that `start` gathered.
    pub fn new(start: &mut Start, problem: &Problem) -> (Self, Hessian) {
        let hessian = start.take_hessian(problem);
        let mut coef = std::mem::take(&mut start.coef);
        let descent = Self {
            structure: Structure::find(&hessian, &mut coef, problem),
            coef,
            search: start.next_search(),
            settled: None,
            separation: Separation::default(),
            fallback: (!problem.objective.loss.is_least_squares()
                || (problem.objective.penalty.l1 > 0.0 && !hessian.gram().is_full()))
            .then(|| problem.null_intercept()),
            runaway: Vec::new(),
        };
        (descent, hessian)
    }

    /// Returns a request for the sums at the next point.
    pub fn request(&self, objective: &Objective, gram: GramKind) -> Request {
        Request {
            separated: self.separation.terms().collect(),
            weighting: self.search.weighting(),
            null: self.fallback,
            ..objective.request(self.separation.hide(&self.coef), gram)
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
        let accepts =
            self.search.accepts(&mut self.coef, &sums.totals, &penalty, problem.objective.loss);
        if accepts {
            self.separation.observe(sums, problem);
        }
        Ok(accepts)
    }

    /// Returns the layout of the terms that may move.
    pub fn layout<'a>(&'a self, problem: &Problem<'a>) -> &'a Layout {
        self.settled.as_ref().unwrap_or(problem.layout)
    }

    pub fn is_settled(&self) -> bool {
        self.settled.is_some()
    }

    pub fn hessian(&self, gram: Gram, problem: &Problem) -> Hessian {
        match &self.settled {
            Some(layout) => Hessian::new(gram, layout.clone(), problem.penalty()),
            None => problem.hessian(gram),
        }
    }

    /// Finds the aliased terms from `hessian`, and if `for_good` pins them and the separated
    /// levels. Returns whether that moved any row's `eta`, in which case the Hessian must be summed
    /// again.
    pub fn settle(&mut self, hessian: &Hessian, for_good: bool, problem: &Problem) -> bool {
        self.structure = Structure::find(hessian, &mut self.coef, problem);
        self.search.best.iter_mut().for_each(|best| best.coef.terms.clone_from(&self.coef));
        if for_good {
            let layout = self.settled.insert(problem.layout.clone());
            layout.pin(self.structure.aliased.iter().copied());
            self.separation = Separation::find(problem);
            layout.pin(self.separation.terms());
        }
        self.separation.terms().next().is_some()
    }

    /// Takes as much of a step as is safe, and returns the factor by which the rows' curvatures may
    /// have changed.
    pub fn advance(&mut self, hessian: &Hessian, change: &[f64], problem: &Problem) -> f64 {
        let (share, drift) = shorten(hessian, change, problem);
        add_scaled(&mut self.coef, share, change);
        let moved = |term: usize| change[term].abs() * problem.moments.terms[term].furthest;
        let can_run = problem.objective.loss.can_separate() && !problem.objective.is_penalised();
        self.runaway =
            (1..change.len()).filter(|&term| can_run && moved(term) > LONG_STEP).collect();
        self.runaway.sort_by(|&a, &b| moved(b).total_cmp(&moved(a)));
        drift
    }

    /// Returns the coefficients for another run to go on from. There are none while a numeric
    /// column may be separating the rows, since a Hessian taken so far out would show sound terms
    /// as aliased.
    pub fn learnt(&self, layout: &Layout) -> Option<Coefficients> {
        let accepted = self.search.best.as_ref().filter(|_| self.search.is_retrying);
        let coef = accepted.map_or(&self.coef, |best| &best.coef.terms);
        let is_safe = self.runaway.iter().all(|&term| term > layout.numeric.len());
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
        let solution = self.structure.solution(&self.separation.show(coef), layout);
        Solution { runaway: self.runaway.clone(), ..solution }
    }
}
