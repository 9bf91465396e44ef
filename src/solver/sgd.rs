//! Preconditioned mini-batch SGD that tunes itself.
//!
//! After the sample and the mini-batches of its [`Start`], each epoch takes the exact gradient and
//! an L-BFGS step preconditioned by H, the Gram matrix from epoch 1. H is gathered again only if it
//! has gone out of date, or proves too rough.

use serde::{Deserialize, Serialize};

use super::descent::Descent;
use super::hessian::{BLOCK_CAUTION, Hessian, Step};
use super::lbfgs::{Lbfgs, Scale};
use super::point::Point;
use super::start::{Start, thinning, thinning_noise};
use super::vector::Vector;
use super::{
    Abilities, Coefficients, Coverage, Diverged, Objective, Problem, Setting, Share, Solution,
    Solver, Span, Uptake,
};
use crate::design::Layout;

use crate::stats::{GramKind, Request, Sums};

/// An exact-gradient step is assumed to leave at least this share of the distance from the optimum.
/// Sampling theory gives far less; the margin is for data with heavy tails.
const LEAST_CONTRACTION: f64 = 0.25;
/// An epoch that leaves more than this share of the distance shows that H is poor.
const SLOW_CONTRACTION: f64 = 0.3;
/// Past this many numeric columns an exact H costs several epochs.
const WIDE_COLUMNS: usize = 256;
/// With that many columns, H is gathered again only if an epoch leaves more than this share of the
/// distance.
const WIDE_SLOW_CONTRACTION: f64 = 0.6;
/// H is out of date once the rows' curvatures may have changed by this factor.
const MOST_DRIFT: f64 = 1.7;
/// L-BFGS remembers this many steps.
const LBFGS_MEMORY: usize = 8;
/// After this many steps L-BFGS has met the flat directions that a block H hides.
const LBFGS_WARMUP_STEPS: u64 = 60;
/// After the warm-up, the fit need be only this many times nearer than the tolerance.
const WARMED_UP_CAUTION: f64 = 100.0;
/// A fit must be this many times nearer than the tolerance if its last step was long for some term,
/// or changed which coefficients are 0.
const UNSETTLED_CAUTION: f64 = 50.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
enum SgdPhase {
    Starting(Box<Start>),
    Descending(Box<ExactGradients>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Refresh {
    No,
    /// H is gathered from a share of the rows, if that will do.
    Roughly,
    Exactly,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct ExactGradients {
    descent: Descent,
    hessian: Hessian,
    /// The number of rows in H.
    rows: f64,
    /// The noise that thinning left in H. This and `drift` mean what they do in [`Start`].
    thinning_noise: f64,
    drift: f64,
    /// Whether the next epoch gathers H again.
    refresh: Refresh,
    lbfgs: Lbfgs,
    /// The Newton decrement of the last epoch.
    decrement: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sgd {
    objective: Objective,
    abilities: Abilities,
    phase: SgdPhase,
    steps: u64,
    converged: bool,
}

impl Sgd {
    pub fn new(objective: Objective, setting: &Setting) -> Self {
        let phase = SgdPhase::Starting(Box::default());
        Self { objective, abilities: setting.abilities, phase, steps: 0, converged: false }
    }
}

impl Solver for Sgd {
    fn span(&self) -> Span {
        match &self.phase {
            SgdPhase::Starting(start) => start.span(),
            SgdPhase::Descending(_) => Span::Whole,
        }
    }

    fn request(&self, share: &Share, _: &Layout) -> Request {
        let later = match &self.phase {
            SgdPhase::Starting(start) => return start.request(&self.objective, share),
            SgdPhase::Descending(later) => later,
        };
        let gram = match later.refresh {
            Refresh::No => GramKind::None,
            Refresh::Roughly if self.abilities.thinning => {
                thinning(&later.hessian, later.rows, share)
            }
            Refresh::Roughly | Refresh::Exactly => GramKind::Exact,
        };
        later.descent.request(&self.objective, gram)
    }

    fn update(
        &mut self,
        request: &Request,
        sums: Sums,
        coverage: Coverage,
        problem: &Problem,
    ) -> Result<(), Diverged> {
        self.steps += u64::from(self.span().is_in_epoch() && sums.totals.weight > 0.0);
        let least_squares = problem.objective.loss.is_least_squares();
        if least_squares && !sums.is_finite() {
            return Err(Diverged::Overflow);
        }
        if let SgdPhase::Starting(start) = &mut self.phase {
            // The sample was every row, so this is an exact gradient already.
            let is_exact =
                least_squares && coverage == Coverage::Whole && start.has_whole_hessian();
            if !is_exact {
                if start.step(request, sums, coverage, problem) {
                    self.phase = SgdPhase::Descending(ExactGradients::new(start, problem).into());
                } else if !self.abilities.mini_batches {
                    start.take_epoch_whole();
                }
                return Ok(());
            }
            self.phase = SgdPhase::Descending(ExactGradients::new(start, problem).into());
        }
        if let SgdPhase::Descending(later) = &mut self.phase {
            let caution =
                if self.steps >= LBFGS_WARMUP_STEPS { WARMED_UP_CAUTION } else { BLOCK_CAUTION };
            self.converged = later.step(request, sums, caution, problem)? < problem.tolerance;
        }
        Ok(())
    }

    fn start_from(&mut self, from: Coefficients, _: &Layout) -> Uptake {
        let SgdPhase::Starting(start) = &mut self.phase else { return Uptake::Done };
        start.start_from(from.terms);
        Uptake::SumsThere
    }

    fn steps(&self) -> u64 {
        self.steps
    }

    fn converged(&self) -> bool {
        self.converged
    }

    fn coef(&self) -> &[f64] {
        match &self.phase {
            SgdPhase::Starting(start) => &start.coef,
            SgdPhase::Descending(later) => &later.descent.coef,
        }
    }

    fn learnt(&self, layout: &Layout) -> Option<Coefficients> {
        match &self.phase {
            SgdPhase::Starting(start) => start.learnt(),
            SgdPhase::Descending(later) => later.descent.learnt(layout),
        }
    }

    fn deviance(&self) -> Option<f64> {
        match &self.phase {
            SgdPhase::Starting(_) => None,
            SgdPhase::Descending(later) => later.descent.fallback_deviance(),
        }
    }

    fn solution(&self, problem: &Problem) -> Solution {
        match &self.phase {
            SgdPhase::Starting(start) => start.solution(problem),
            // Without the cross products, a step that has not been tried may overshoot.
            SgdPhase::Descending(later) => {
                later.descent.solution(!later.hessian.gram().is_full(), problem.layout)
            }
        }
    }
}

impl ExactGradients {
    fn new(start: &mut Start, problem: &Problem) -> Self {
        let (descent, hessian) = Descent::new(start, problem);
        let mut this = Self {
            descent,
            hessian,
            rows: problem.moments.rows as f64,
            thinning_noise: start.thinning_noise,
            drift: start.drift.max(1.0),
            refresh: Refresh::No,
            lbfgs: Lbfgs::new(LBFGS_MEMORY),
            decrement: None,
        };
        this.plan_refresh(false, problem);
        let is_wide = problem.layout.numeric.len() > WIDE_COLUMNS;
        if this.drift > MOST_DRIFT.powi(if is_wide { 16 } else { 4 }) {
            // An H this far out of date can't even say which rows are unusual.
            this.refresh = Refresh::Exactly;
        }
        this
    }

    /// Returns whether H holds every row, at its curvature for the coefficients now.
    fn is_exact(&self) -> bool {
        self.thinning_noise == 0.0 && self.drift == 1.0
    }

    fn can_settle(&self, problem: &Problem) -> bool {
        self.is_exact() || problem.objective.is_penalised() || !self.hessian.is_collinear()
    }

    fn plan_refresh(&mut self, is_slow: bool, problem: &Problem) {
        let could_improve = self.thinning_noise > 0.0 || self.drift > 1.01;

        let is_stepped = problem.objective.loss.has_stepped_curvature();
        self.refresh = match self.descent.is_settled() || self.can_settle(problem) {
            false => Refresh::Exactly,
            true if is_slow && could_improve => Refresh::Exactly,
            true if self.drift > MOST_DRIFT || is_stepped => Refresh::Roughly,
            true => Refresh::No,
        };
    }

    /// Takes a step, and returns the distance from the optimum that it is expected to leave.
    fn step(
        &mut self,
        request: &Request,
        mut sums: Sums,
        block_caution: f64,
        problem: &Problem,
    ) -> Result<f64, Diverged> {
        // On a quadratic, L-BFGS learns as much from a step that overshoots.
        let is_quadratic = problem.objective.is_quadratic();
        if !is_quadratic && !self.descent.accepts(&sums, problem)? {
            let has_restarted = self.descent.search.best.is_none();
            if has_restarted || self.thinning_noise > 0.0 || self.drift > 1.0 {
                self.refresh = Refresh::Exactly;
            }
            return Ok(f64::INFINITY);
        }
        if let Some(gram) = sums.gram.take() {
            self.hessian = self.descent.hessian(gram, problem);
            (self.thinning_noise, self.drift) = (thinning_noise(request, self.rows), 1.0);
            self.lbfgs.forget();
        }
        if !self.descent.is_settled() {
            let for_good = self.can_settle(problem);
            if self.descent.settle(&self.hessian, for_good, problem) {
                self.refresh = Refresh::Exactly;
                return Ok(f64::INFINITY);
            }
        }

        let before = self.descent.coef.clone();
        let step = self.direction(&sums, is_quadratic);
        let mut distance = self.hessian.distance(&before, &sums, step.decrement, problem);
        let drift = self.drift;
        self.drift *= self.descent.advance(&self.hessian, &step.change, problem);
        let zeros = |coef: &[f64]| Vec::from_iter(coef.iter().map(|&coef| coef == 0.0));
        let is_unsettled = !self.descent.runaway.is_empty()
            || (problem.objective.penalty.l1 > 0.0 && zeros(&before) != zeros(&self.descent.coef));
        if !self.hessian.gram().is_full() {
            distance *= block_caution / BLOCK_CAUTION;
        } else if is_unsettled {
            distance *= UNSETTLED_CAUTION * drift.sqrt();
        } else if !problem.objective.loss.has_stepped_curvature() {
            // The spectral error of a sampled covariance is twice `error`; eight times is a safe
            // bound.
            let terms = self.hessian.layout().order.len() as f64;
            let error = (terms * self.thinning_noise).sqrt() / self.rows;
            distance *= (8.0 * error + (self.drift - 1.0)).clamp(LEAST_CONTRACTION, 1.0);
        }
        let earlier = self.decrement.replace(step.decrement);
        let slow = if problem.layout.numeric.len() > WIDE_COLUMNS {
            WIDE_SLOW_CONTRACTION
        } else {
            SLOW_CONTRACTION
        };
        let is_slow = earlier.is_some_and(|it| step.decrement > slow.powi(2) * it);
        let is_block = !self.hessian.gram().is_full() && !is_quadratic;
        self.plan_refresh((is_slow && !is_block) || !self.descent.runaway.is_empty(), problem);
        Ok(distance)
    }

    fn direction(&mut self, sums: &Sums, is_quadratic: bool) -> Step {
        let (hessian, coef) = (&self.hessian, &self.descent.coef);
        // With an exact H only rounding is left, and L-BFGS would learn from noise.
        if hessian.gram().is_full() && (self.is_exact() || hessian.penalty().has_l1()) {
            return hessian.step(coef, &sums.totals.gradient);
        }
        let (penalty, factors) = (hessian.penalty(), hessian.preconditioner());
        let solve = |v: &Vector| Vector::of_terms(factors.solve(&v.terms));
        let tried = Point::of_terms(coef, &sums.totals, penalty);
        if !is_quadratic {
            let scale = match (hessian.gram().is_full(), factors.overlap().recip()) {
                (true, scale) => Scale::Fixed(scale),
                (false, at_first) => Scale::Measured { at_first, most: f64::INFINITY },
            };
            self.lbfgs.observe(tried.clone());
            let way = self.lbfgs.direction(&tried, penalty, solve, scale);
            let change = penalty.along(coef, &way.steepest.terms, &way.uphill.terms, 1.0);
            return Step { change, decrement: way.decrement(), is_whole: false };
        }
        let decrement = self.lbfgs.direction(&tried, penalty, solve, Scale::Fixed(1.0)).decrement();
        // The best point on the last line is known without having been tried.
        let least = self.lbfgs.observe_least_on_line(&tried, penalty).map(|(least, _)| least);
        let least = least.unwrap_or_else(|| {
            self.lbfgs.observe(tried.clone());
            tried.clone()
        });
        let way = self.lbfgs.direction(&least, penalty, solve, Scale::Fixed(1.0));
        let change = least.coef.minus(&tried.coef).minus(&way.uphill).terms;
        self.descent.search.accept(least);
        Step { change, decrement, is_whole: false }
    }
}
