//! Newton's method, β ← β − H⁻¹·gradient with both summed over every row, and the inference that H
//! gives.
//!
//! For least squares that is the normal equations, solved in one pass from the sample's fit. For
//! the other families it is iteratively reweighted least squares, after the epoch of a [`Start`].

use serde::{Deserialize, Serialize};

use super::descent::Descent;
use super::hessian::{Hessian, Step};
use super::inference::{Inference, Meat, NullModel, Pending};
use super::search::LEAST_OUTLIER_SHARE;
use super::start::Start;
use super::{Coefficients, Coverage, Diverged, Problem, Solution, Span, StdErrors, precise};
use crate::design::{CONSTANT, Layout};
use crate::linalg::dot;
use crate::loss::Loss;
use crate::stats::{Curvature, Request, Sums, Weighting};

/// Past this inflation of its rounding, an `f64` Gram matrix would cost the standard errors digits.
const MOST_INFLATION: f64 = 1e7;
/// The relative rounding error of an `f64` Gram matrix, as it usually is.
const GRAM_ROUNDING: f64 = 1e-14;
/// Least squares with no more rows times terms squared is solved precisely, as that takes no time.
const SMALL: u64 = 1 << 26;
/// Taking the decrement from the loss costs digits if it leaves less than this share.
const LEAST_LOSS_LEFT: f64 = 1e-6;

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Goal {
    Optimum,
    /// The optimum is reached, but the last H was not the one that standard errors need.
    Information,
    /// The middle of the sandwich estimate.
    Meat(Box<Pending>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Passes {
    descent: Descent,
    goal: Goal,
    is_precise: bool,
    null: NullModel,
    /// Pearson's, by the last pass.
    dispersion: f64,
    /// At the coefficients now, if that is known.
    loss: Option<f64>,
    inference: Option<Inference>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum NewtonPhase {
    Starting(Box<Start>),
    Passing(Box<Passes>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Newton {
    loss: Loss,
    /// `None` under a penalty.
    std_errors: Option<StdErrors>,
    total_rows: u64,
    stage: NewtonPhase,
    pub(super) steps: u64,
    pub(super) converged: bool,
}

impl Newton {
    pub fn new(loss: Loss, std_errors: Option<StdErrors>, total_rows: u64) -> Self {
        let stage = NewtonPhase::Starting(Box::default());
        Self { loss, std_errors, total_rows, stage, steps: 0, converged: false }
    }

    /// For a run that starts near the optimum, and whose every pass a cache answers.
    pub fn start_near(&mut self) {
        self.stage = NewtonPhase::Starting(Start::near().into());
    }

    pub fn start(&mut self) -> Option<&mut Start> {
        if let NewtonPhase::Starting(start) = &mut self.stage { Some(start) } else { None }
    }

    /// Whether its coefficients are finite ones, fit for a later run to start from.
    pub fn is_at_rest(&self) -> bool {
        self.converged
            && matches!(&self.stage, NewtonPhase::Passing(it) if it.descent.runaway.is_empty())
    }

    pub fn span(&self) -> Span {
        match &self.stage {
            NewtonPhase::Starting(start) => start.span(),
            NewtonPhase::Passing(_) => Span::Whole,
        }
    }

    pub fn request(&self, rows: u64, total_rows: u64) -> Request {
        let request = match &self.stage {
            NewtonPhase::Starting(start) => start.request(self.loss, rows, total_rows),
            NewtonPhase::Passing(passes) => passes.request(self.loss, self.std_errors),
        };
        Request { is_full: true, ..request }
    }

    pub fn step(
        &mut self,
        request: &Request,
        sums: Sums,
        coverage: Coverage,
        problem: &Problem,
    ) -> Result<(), Diverged> {
        self.steps += u64::from(self.span().is_in_epoch() && sums.weight > 0.0);
        match &mut self.stage {
            NewtonPhase::Starting(start) => {
                let least_squares = problem.objective.loss.is_least_squares();
                if start.step(request, sums, coverage, problem) || least_squares {
                    let (descent, hessian) = Descent::new(start, problem);
                    let work = self.total_rows.saturating_mul(problem.layout.terms.pow(2) as u64);
                    let is_precise = self.std_errors.is_some()
                        && ((least_squares && work <= SMALL) || needs_precision(&hessian, true));
                    self.stage = NewtonPhase::Passing(Box::new(Passes {
                        descent,
                        goal: Goal::Optimum,
                        is_precise,
                        null: NullModel::new(problem),
                        dispersion: 1.0,
                        loss: None,
                        inference: None,
                    }));
                }
            }
            NewtonPhase::Passing(passes) => {
                self.converged = passes.step(request, sums, self.std_errors, problem)?;
            }
        }
        Ok(())
    }

    pub fn restart_epoch(&mut self) {
        if let NewtonPhase::Starting(start) = &mut self.stage {
            start.restart_epoch();
        }
    }

    pub fn coef(&self) -> &[f64] {
        match &self.stage {
            NewtonPhase::Starting(start) => &start.coef,
            NewtonPhase::Passing(passes) => &passes.descent.coef,
        }
    }

    pub fn learnt(&self, layout: &Layout) -> Option<(Coefficients, u64)> {
        let coefficients = match &self.stage {
            NewtonPhase::Starting(start) => start.learnt(),
            NewtonPhase::Passing(later) => later.descent.learnt(layout),
        };
        coefficients.map(|it| (it, self.steps))
    }

    pub fn loss(&self) -> Option<f64> {
        match &self.stage {
            NewtonPhase::Starting(_) => None,
            NewtonPhase::Passing(passes) => passes.descent.fallback_loss().or(passes.loss),
        }
    }

    pub fn solution(&self, problem: &Problem) -> Solution {
        match &self.stage {
            NewtonPhase::Starting(start) => start.solution(problem),
            NewtonPhase::Passing(passes) => Solution {
                inference: passes.inference.clone(),
                ..passes.descent.solution(false, problem.layout)
            },
        }
    }
}

fn needs_precision(hessian: &Hessian, to_settle: bool) -> bool {
    let factors = hessian.preconditioner();
    factors.inflation > MOST_INFLATION || (to_settle && factors.has_doubts)
}

/// A pass's Hessian, the step that it gives, and the loss after that step.
struct Solved {
    hessian: Hessian,
    step: Step,
    loss: f64,
}

impl Passes {
    fn request(&self, loss: Loss, std_errors: Option<StdErrors>) -> Request {
        let weighting = match (&self.goal, std_errors) {
            (Goal::Optimum, _) => self.descent.search.weighting(),
            (Goal::Information, Some(StdErrors::Classical)) => Weighting::Expected,
            (Goal::Information, _) => Weighting::Observed { outlier_share: LEAST_OUTLIER_SHARE },
            (Goal::Meat(_), _) => Weighting::Score,
        };
        // From zero the residuals are the targets, with no rounding.
        let from_zero = self.is_precise && loss.is_least_squares() && weighting != Weighting::Score;
        let coef = if from_zero { Vec::new() } else { self.descent.point() };
        let curvature = if self.is_precise { Curvature::Precise } else { Curvature::Exact };
        Request {
            weighting,
            null: self.descent.fallback.or(std_errors.map(|_| self.null.intercept)),
            dispersion: std_errors.map(|_| self.dispersion),
            ..Request::new(loss, coef, curvature)
        }
    }

    /// Says whether the fit has converged.
    fn step(
        &mut self,
        request: &Request,
        mut sums: Sums,
        std_errors: Option<StdErrors>,
        problem: &Problem,
    ) -> Result<bool, Diverged> {
        if request.coef.is_empty() {
            self.descent.coef.clear();
        }
        self.descent.coef.resize(problem.layout.terms, 0.0);
        if let Goal::Meat(pending) = &self.goal {
            let meat =
                sums.precise.as_ref().map(Meat::Precise).or(sums.gram.as_ref().map(Meat::Plain));
            self.inference = Some(pending.finish(meat, &self.descent.structure, problem));
            return Ok(true);
        }
        self.null.update(&sums.null, problem);
        let is_searching = matches!(self.goal, Goal::Optimum);
        if !problem.objective.loss.is_least_squares() && is_searching {
            self.loss = None;
            if !self.descent.accepts(&sums, problem)? {
                return Ok(false);
            }
        }
        let Some(solved) = self.solve(&mut sums, std_errors.is_some(), problem)? else {
            return Ok(false);
        };
        let (is_near, is_current) = self.judge(&solved, &sums, problem);
        self.descent.advance(&solved.hessian, &solved.step.change, problem);
        self.loss = (is_near || problem.objective.loss.is_least_squares()).then_some(solved.loss);
        let Some(std_errors) = std_errors else { return Ok(is_near) };

        let was_precise = self.is_precise;
        self.is_precise = needs_precision(&solved.hessian, !self.descent.is_settled());
        let rank = problem.layout.order.len() - self.descent.structure.aliased.len();
        let freedom = (problem.moments.rows as f64 - rank as f64).max(1.0);
        let dispersion = std::mem::replace(&mut self.dispersion, sums.fitness.pearson / freedom);
        if is_searching {
            if !is_near || (self.is_precise && !was_precise) || !self.null.is_fitted {
                return Ok(false);
            }
            if !(is_current && problem.objective.loss.is_canonical()) {
                if !problem.objective.loss.is_least_squares() {
                    self.goal = Goal::Information;
                }
                return Ok(false);
            }
        }
        let measures = (solved.loss, dispersion, self.null.loss);
        let pending =
            Pending::new(solved.hessian, &sums, &self.descent.structure, measures, problem);
        self.descent.runaway.extend(pending.lost_terms(problem));
        if std_errors == StdErrors::Hc1 {
            self.goal = Goal::Meat(Box::new(pending));
            return Ok(false);
        }
        self.inference = Some(pending.finish(None, &self.descent.structure, problem));
        Ok(true)
    }

    /// Gives nothing if levels proved to be separated, which leaves the sums out of date.
    fn solve(
        &mut self,
        sums: &mut Sums,
        can_refine: bool,
        problem: &Problem,
    ) -> Result<Option<Solved>, Diverged> {
        let (hessian, exact) = match (sums.precise.take(), sums.gram.take()) {
            _ if !sums.is_finite() => return Err(Diverged::Overflow),
            (Some(gram), _) => {
                let precise::Solved { factors, step, loss } =
                    precise::solve(&gram, self.descent.layout(problem), problem);
                let hessian = self.descent.hessian(gram.rounded(), problem).with_factors(factors);
                (hessian, Some((step, loss)))
            }
            (None, Some(gram)) => (self.descent.hessian(gram, problem), None),
            (None, None) => return Ok(None),
        };
        if !self.descent.is_settled() {
            let for_good = exact.is_some() || !(can_refine && needs_precision(&hessian, true));
            if self.descent.settle(&hessian, for_good, problem) {
                self.is_precise = can_refine && needs_precision(&hessian, false);
                return Ok(None);
            }
        }
        let (step, loss) = match exact {
            Some((step, loss)) if problem.objective.loss.is_least_squares() => (step, loss),
            exact => {
                let step = exact
                    .map_or_else(|| hessian.step(&self.descent.coef, &sums.gradient), |it| it.0);
                let pull = hessian.gram().times(&step.change);
                let rise = 2.0 * dot(&sums.gradient, &step.change) + dot(&pull, &step.change);
                let loss = sums.deviance + if can_refine { -step.decrement } else { rise };
                (step, loss.max(0.0))
            }
        };
        Ok(Some(Solved { hessian, step, loss }))
    }

    /// Whether the step ends within the tolerance; and whether the sums still describe the fit then.
    fn judge(
        &self,
        Solved { hessian, step, loss: deviance }: &Solved,
        sums: &Sums,
        problem: &Problem,
    ) -> (bool, bool) {
        let tolerance = problem.tolerance;
        let distance = hessian.distance(&self.descent.coef, sums, step.decrement, problem);
        // The share of the distance that the step leaves.
        let loss = problem.objective.loss;
        let (error, is_current) = match loss.is_least_squares() {
            _ if !step.is_whole => (1.0, false),
            true if self.is_precise => return (tolerance > 0.0, true),
            true if problem.objective.l1 > 0.0 => (GRAM_ROUNDING, true),
            true => (
                GRAM_ROUNDING * hessian.preconditioner().inflation,
                *deviance >= LEAST_LOSS_LEFT * sums.deviance,
            ),
            false if loss.has_stepped_curvature() => (1.0, false),
            false => {
                let most = furthest_move(&step.change, hessian.layout(), problem);
                (most.min(1.0), most < 10.0 * tolerance)
            }
        };
        (distance * error < tolerance, is_current || distance < tolerance)
    }
}

/// A bound on how far a step moves any row's `eta`, and so on the relative change in its curvature.
fn furthest_move(change: &[f64], layout: &Layout, problem: &Problem) -> f64 {
    let moved = |term: usize| change[term].abs() * problem.moments.terms[term].furthest;
    let numeric = layout.numeric.iter().flat_map(|column| [Some(column.term), column.missing]);
    let levels =
        layout.factors.iter().map(|terms| terms.iter().map(|&it| moved(it)).fold(0.0, f64::max));
    moved(CONSTANT) + numeric.flatten().map(moved).sum::<f64>() + levels.sum::<f64>()
}
