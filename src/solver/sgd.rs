//! Preconditioned mini-batch SGD that tunes itself.
//!
//! After the sample and the mini-batches of its [`Start`], each epoch takes the exact gradient and
//! an L-BFGS step preconditioned by H, the Gram matrix from epoch 1. H is gathered again only if it
//! has gone out of date, or proves too rough. For least squares with an exact H, epoch 1 is all that it takes.

use std::cell::Cell;

use serde::{Deserialize, Serialize};

use super::convergence::Verdict;
use super::descent::Descent;
use super::hessian::{Hessian, Step};
use super::lbfgs::{Lbfgs, Scale};
use super::point::Point;
use super::start::{Start, thinning, thinning_noise};
use super::vector::Vector;
use super::working_set::{self, WorkingSet};
use super::{
    Abilities, Coefficients, Coverage, Diverged, Objective, Problem, Quadratic, Share, Solution,
    Solver, SolverConfig, Span, Uptake,
};
use crate::design::Layout;
use crate::linalg::{Effort, Gram};

use crate::stats::{GramKind, Request, Sums};

/// The spectral error of a covariance from n rows of p terms is 2·√(p / n). This many times √(p / n)
/// is a safe bound for a thinned H.
const THINNING_ERROR: f64 = 8.0;
/// An epoch that leaves more than this share of the distance shows that H is poor.
const SLOW_CONTRACTION: f64 = 0.3;
/// Past this many numeric columns an exact H costs several epochs.
const WIDE_COLUMNS: usize = 256;
/// With that many columns, H is gathered again only if an epoch leaves more than this share of the
/// distance.
const WIDE_SLOW_CONTRACTION: f64 = 0.6;
/// H is out of date once the rows' curvatures may have changed by this factor.
const MOST_DRIFT: f64 = 1.7;
/// An L1 penalty takes several times the epochs with a bordered H. So H is then full up to this
/// many numeric columns, which the default memory limit holds.
const MOST_FULL_UNDER_L1: usize = 6000;
/// Up to this many numeric columns, an exact H costs less than the second epoch that it saves least squares.
const ONE_PASS_COLUMNS: usize = 80;
/// Epoch 1 is enough if its rounding is under this share of the tolerance.
const MOST_ROUNDING: f64 = 0.1;
/// L-BFGS remembers this many steps.
const LBFGS_MEMORY: usize = 24;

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
    /// There is one under an L1 penalty with a bordered H.
    working_set: Option<WorkingSet>,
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
    has_one_epoch: bool,
    /// The deviance at the optimum, if epoch 1 was enough.
    deviance: Option<f64>,
}

impl Sgd {
    pub fn new(objective: Objective, setting: &SolverConfig) -> Self {
        let phase = SgdPhase::Starting(Box::default());
        let &SolverConfig { abilities, has_one_epoch, .. } = setting;
        Self {
            objective,
            abilities,
            phase,
            steps: 0,
            converged: false,
            has_one_epoch,
            deviance: None,
        }
    }
}

impl Solver for Sgd {
    fn span(&self) -> Span {
        match &self.phase {
            SgdPhase::Starting(start) => start.span(),
            SgdPhase::Descending(_) => Span::Whole,
        }
    }

    fn request(&self, share: &Share, layout: &Layout) -> Request {
        let columns = layout.numeric.len();
        let is_full = self.objective.penalty.l1 > 0.0
            && Gram::most_full(1 + columns) <= columns
            && columns <= MOST_FULL_UNDER_L1;
        let later = match &self.phase {
            SgdPhase::Starting(start) => {
                let mut request = Request { is_full, ..start.request(&self.objective, share) };
                let saves_an_epoch = self.objective.loss.is_least_squares()
                    && self.objective.penalty.l1 == 0.0
                    && columns <= ONE_PASS_COLUMNS
                    && !self.has_one_epoch;
                if saves_an_epoch && matches!(request.gram, GramKind::Thinned(_)) {
                    request.gram = GramKind::Exact;
                }
                return request;
            }
            SgdPhase::Descending(later) => later,
        };
        let gram = match later.refresh {
            Refresh::No => GramKind::None,
            Refresh::Roughly
                if self.abilities.thinning && later.descent.identification.suspects.is_empty() =>
            {
                thinning(&later.hessian, later.rows, share)
            }
            Refresh::Roughly | Refresh::Exactly => GramKind::Exact,
        };
        let working_set = later.working_set.as_ref().map(|it| it.terms(&later.descent.coef));
        Request {
            is_full,
            working_set: working_set.unwrap_or_default(),
            ..later.descent.request(&self.objective, gram)
        }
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
                    let known = start.exact_sums(problem);
                    let mut later = ExactGradients::new(start, self.abilities, problem);
                    if let Some((sums, _)) =
                        known.filter(|(_, moved)| later.can_trust(*moved, problem))
                    {
                        let deviance = sums.totals.deviance;
                        self.converged = later.step(request, sums, problem)?;
                        self.deviance = self.converged.then_some(deviance);
                    }
                    self.phase = SgdPhase::Descending(later.into());
                } else if !self.abilities.mini_batches {
                    start.take_epoch_whole();
                }
                return Ok(());
            }
            self.phase =
                SgdPhase::Descending(ExactGradients::new(start, self.abilities, problem).into());
        }
        if let SgdPhase::Descending(later) = &mut self.phase {
            self.converged = later.step(request, sums, problem)?;
        }
        Ok(())
    }

    fn start_from(&mut self, from: Coefficients, _: &Layout) -> Uptake {
        let SgdPhase::Starting(start) = &mut self.phase else { return Uptake::Done };
        start.start_from(from.terms);
        Uptake::SumsThere
    }

    fn has_accepted(&self) -> bool {
        match &self.phase {
            SgdPhase::Starting(start) => start.has_accepted(),
            SgdPhase::Descending(later) => later.descent.search.has_accepted(),
        }
    }

    fn reshape(&mut self, drift: f64, problem: &Problem) {
        match &mut self.phase {
            SgdPhase::Starting(start) => start.drift *= drift,
            SgdPhase::Descending(later) => {
                (later.drift, later.decrement) = (later.drift * drift, None);
                later.lbfgs.forget();
                if later.refresh == Refresh::No {
                    later.plan_refresh(false, problem);
                }
            }
        }
    }

    fn quadratics(&self, sums: &Sums, coverage: Coverage, problem: &Problem) -> Vec<Quadratic> {
        Vec::from_iter(match &self.phase {
            SgdPhase::Starting(start) => start.quadratic(sums, coverage),
            SgdPhase::Descending(later) => {
                later.descent.quadratic(sums, Some(later.hessian.gram()), problem)
            }
        })
    }

    fn repenalise(&mut self, problem: &Problem) {
        match &mut self.phase {
            SgdPhase::Starting(start) => start.repenalise(),
            SgdPhase::Descending(later) => {
                (later.hessian, later.decrement) =
                    (later.hessian.clone().with_penalty(problem.penalty()), None);
                later.descent.repenalise();
                later.lbfgs.forget();
            }
        }
    }

    fn shed(&mut self) {
        match &mut self.phase {
            SgdPhase::Starting(start) => start.shed(),
            SgdPhase::Descending(later) => later.hessian.forget_inverse(),
        }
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

    fn learnt(&self, _: &Layout) -> Option<Coefficients> {
        match &self.phase {
            SgdPhase::Starting(start) => start.learnt(),
            SgdPhase::Descending(later) => later.descent.learnt(),
        }
    }

    fn deviance(&self) -> Option<f64> {
        match &self.phase {
            SgdPhase::Starting(_) => None,
            SgdPhase::Descending(later) => later.descent.fallback_deviance().or(self.deviance),
        }
    }

    fn solution(&self, problem: &Problem) -> Solution {
        match &self.phase {
            SgdPhase::Starting(start) => start.solution(problem),
            // Without the cross products, a step that has not been tried may overshoot.
            SgdPhase::Descending(later) => {
                later.descent.solution(later.hessian.gram().has_border(), problem.layout)
            }
        }
    }
}

impl ExactGradients {
    fn new(start: &mut Start, abilities: Abilities, problem: &Problem) -> Self {
        let (mut descent, hessian) =
            Descent::new(start, abilities, Effort::STEP.most_entries, problem);
        descent.identification.suspect(&hessian, problem);
        let working_set = (hessian.gram().has_border() && hessian.penalty().has_l1())
            .then(|| WorkingSet::new(&mut descent.coef, hessian.penalty(), problem));
        let mut this = Self {
            descent,
            hessian,
            rows: problem.moments.rows as f64,
            thinning_noise: start.thinning_noise,
            drift: start.drift.max(1.0),
            refresh: Refresh::No,
            lbfgs: Lbfgs::new(LBFGS_MEMORY),
            working_set,
            decrement: None,
        };
        this.plan_refresh(false, problem);
        let is_wide = problem.layout.numeric.len() > WIDE_COLUMNS;
        // An H that is far out of date can't even say which rows are unusual.
        if this.drift > MOST_DRIFT.powi(if is_wide { 16 } else { 4 })
            || !this.descent.identification.suspects.is_empty()
        {
            this.refresh = Refresh::Exactly;
        }
        this
    }

    /// Returns whether H holds every row, at its curvature for the coefficients now.
    fn is_exact(&self) -> bool {
        self.thinning_noise == 0.0 && self.drift == 1.0
    }

    /// Returns whether sums that were followed through steps of `moved` standard errors can stand for a pass.
    fn can_trust(&self, moved: f64, problem: &Problem) -> bool {
        // A lasso has no factors of H, so nothing shows how far collinear columns have magnified the rounding.
        self.refresh == Refresh::No
            && !self.hessian.penalty().has_l1()
            && moved * self.hessian.step_error(problem.watch) < MOST_ROUNDING * problem.tolerance
    }

    fn can_settle(&self, problem: &Problem) -> bool {
        self.is_exact()
            || problem.objective.is_penalised()
            || !self.hessian.is_collinear(problem.watch)
    }

    fn plan_refresh(&mut self, is_slow: bool, problem: &Problem) {
        let could_improve = self.thinning_noise > 0.0 || self.drift > 1.01;

        let is_stepped = problem.objective.loss.has_stepped_curvature();
        self.refresh = match self.descent.identification.is_settled() || self.can_settle(problem) {
            false => Refresh::Exactly,
            true if self.descent.convergence.omitting().is_some() => Refresh::Exactly,
            true if is_slow && could_improve => Refresh::Exactly,
            true if self.drift > MOST_DRIFT || is_stepped => Refresh::Roughly,
            true => Refresh::No,
        };
    }

    /// Takes a step, and returns whether the fit has converged.
    fn step(
        &mut self,
        request: &Request,
        mut sums: Sums,
        problem: &Problem,
    ) -> Result<bool, Diverged> {
        // On a quadratic, L-BFGS learns as much from a step that overshoots.
        let is_quadratic = problem.objective.is_quadratic();
        if !is_quadratic && !self.descent.accepts(&sums, problem)? {
            let has_restarted = self.descent.search.best.is_none();
            if has_restarted || self.thinning_noise > 0.0 || self.drift > 1.0 {
                self.refresh = Refresh::Exactly;
            }
            return Ok(false);
        }
        let was_fresh = sums.gram.is_some();
        if let Some(gram) = sums.gram.take() {
            self.hessian = self.descent.hessian(gram, request, &mut sums, problem);
            (self.thinning_noise, self.drift) = (thinning_noise(request, self.rows), 1.0);
            self.lbfgs.forget();
        }
        if !self.descent.identification.is_settled() {
            let is_unexamined = !was_fresh && !self.descent.identification.suspects.is_empty();
            if is_unexamined
                || self.descent.settle(&self.hessian, (self.can_settle(problem), true), problem)
            {
                self.refresh = Refresh::Exactly;
                return Ok(false);
            }
        }

        let step = self.direction(request, &mut sums, problem);
        let terms = self.hessian.layout().order.len() as f64;
        let noise = THINNING_ERROR * (terms * self.thinning_noise).sqrt() / self.rows;
        let taken =
            self.descent.take(&self.hessian, &step, &sums, self.drift + noise.min(1.0), problem);
        self.drift *= taken.drift;
        let earlier = self.decrement.replace(step.decrement);
        let slow = if problem.layout.numeric.len() > WIDE_COLUMNS {
            WIDE_SLOW_CONTRACTION
        } else {
            SLOW_CONTRACTION
        };
        let is_slow = earlier.is_some_and(|it| step.decrement > slow.powi(2) * it);
        self.plan_refresh(is_slow && (is_quadratic || !self.hessian.gram().has_border()), problem);
        if taken.verdict == Verdict::SumAgain
            || request.probe.as_ref().is_some_and(|it| it.omitting.is_some())
        {
            // H lacks the rows that were left out.
            self.refresh = Refresh::Exactly;
        }
        Ok(taken.verdict.is_converged())
    }

    fn direction(&mut self, request: &Request, sums: &mut Sums, problem: &Problem) -> Step {
        let (hessian, coef) = (&self.hessian, &self.descent.coef);
        // With an exact H only rounding is left, and L-BFGS would learn from noise.
        if !hessian.gram().has_border() && (self.is_exact() || hessian.penalty().has_l1()) {
            return hessian.step(coef, &sums.totals.gradient, problem.watch);
        }

        let (penalty, inverse, is_whole) =
            (hessian.penalty(), hessian.inverse(problem.watch), Cell::new(true));
        let tried = Point::of_terms(coef, &sums.totals, penalty);
        if penalty.has_l1() {
            self.lbfgs.observe(tried.clone());
            let gradient = &sums.totals.gradient;
            self.working_set.iter_mut().for_each(|it| it.observe(gradient, penalty));
            if let Some(gram) = sums.working_set.0.take() {
                return working_set::step(
                    (&request.working_set, gram),
                    hessian,
                    (coef, gradient),
                    problem,
                );
            }
            let model = (inverse.core().low_rank(), hessian.overlap());
            return super::proximal::step(&tried, penalty, model, &self.lbfgs, problem.watch);
        }
        let solve = |v: &Vector| {
            let solved = inverse.solve(&v.terms, problem.watch);
            is_whole.update(|it| it && solved.is_whole);
            Vector::of_terms(solved.x)
        };

        if !problem.objective.is_quadratic() {
            let scale = match (!hessian.gram().has_border(), hessian.overlap().recip()) {
                (true, scale) => Scale::Fixed(scale),
                (false, at_first) => Scale::Measured { at_first, most: f64::INFINITY },
            };
            self.lbfgs.observe(tried.clone());
            let way = self.lbfgs.direction(&tried, penalty, solve, scale);
            let change = way.uphill.terms.iter().map(|it| -it).collect();
            return Step {
                change,
                decrement: way.decrement(),
                is_whole: is_whole.get(),
                is_rough: false,
            };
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
        Step { change, decrement, is_whole: is_whole.get(), is_rough: false }
    }
}
