//! Newton's method, β ← β − H⁻¹·gradient, with both summed over every row.
//!
//! For least squares that is the normal equations, solved in one pass from the sample's fit. For
//! the other losses it is iteratively reweighted least squares (Nelder and Wedderburn, 1972), after
//! the epoch of a [`Start`]. Each pass has four stages: accept the point, solve for the step, take
//! it, and if standard errors are wanted see whether H is the one that they need.

use serde::{Deserialize, Serialize};

use super::convergence::moves;
use super::descent::Descent;
use super::hessian::{Hessian, Step};
use super::start::LEAST_LOSS_LEFT;

use super::null_model::NullModel;
use super::separation::flat_terms;
use super::start::Start;
use super::{
    Abilities, AnyInformation, Coefficients, Coverage, Diverged, Information, Objective, Problem,
    Quadratic, Share, Solution, Solver, SolverConfig, Span, Uptake, precise,
};
use crate::design::Layout;
use crate::linalg::{Effort, dot};
use crate::stats::{GramKind, Request, Sums, Weighting};

/// An `f64` Gram matrix whose rounding is magnified more than this costs the standard errors
/// digits.
const MOST_INFLATION: f64 = 1e7;

/// Least squares with at most this many rows × terms² is solved in double-double arithmetic, as
/// that takes no time.
const SMALL: u64 = 1 << 26;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Newton {
    objective: Objective,
    abilities: Abilities,
    /// The weighting of the information that standard errors need, if they are wanted.
    information: Option<Weighting>,
    phase: NewtonPhase,
    steps: u64,
    converged: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum NewtonPhase {
    /// Least squares needs no start, so with no sample its first pass is from zero.
    Unstarted,
    Starting(Box<Start>),
    Passing(Box<Passes>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Passes {
    objective: Objective,
    /// The weighting of the information that standard errors need, if they are wanted.
    wanted: Option<Weighting>,
    descent: Descent,
    /// Whether the optimum is reached, and only the H that standard errors need is still wanted.
    is_at_optimum: bool,
    is_precise: bool,
    /// Whether the backend can sum in double-double arithmetic.
    has_precision: bool,
    /// Whether the backend keeps sums, which it can only do with a full Gram matrix.
    is_full: bool,
    null: NullModel,

    /// The deviance at the coefficients now, if that is known.
    deviance: Option<f64>,
    information: Option<Information>,
}

impl Newton {
    pub fn new(objective: Objective, setting: &SolverConfig) -> Self {
        let &SolverConfig { abilities, information, .. } = setting;
        let phase = match setting.is_unsampled {
            true if objective.loss.is_least_squares() => NewtonPhase::Unstarted,
            true => NewtonPhase::Starting(Start::surveying().into()),
            false => NewtonPhase::Starting(Box::default()),
        };
        Self { objective, abilities, information, phase, steps: 0, converged: false }
    }
}

impl Solver for Newton {
    fn span(&self) -> Span {
        match &self.phase {
            NewtonPhase::Starting(start) => start.span(),
            NewtonPhase::Unstarted | NewtonPhase::Passing(_) => Span::Whole,
        }
    }

    fn request(&self, share: &Share, _: &Layout) -> Request {
        match &self.phase {
            NewtonPhase::Starting(start) => Request {
                is_full: self.abilities.keeps_sums,
                ..start.request(&self.objective, share)
            },
            NewtonPhase::Passing(passes) => passes.request(),
            NewtonPhase::Unstarted => Request {
                null: self.information.map(|_| 0.0),
                wants_fitness: self.information.is_some(),
                ..self.objective.request(Vec::new(), GramKind::Exact)
            },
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
        match &mut self.phase {
            NewtonPhase::Unstarted => {
                let gram =
                    sums.gram.clone().filter(|_| sums.is_finite()).ok_or(Diverged::Overflow)?;
                let mut start = Start::ended(problem.hessian(gram));
                let mut passes = Passes::new(&mut start, self.information, self.abilities, problem);
                if !passes.is_precise {
                    passes.null.intercept = 0.0;
                    self.converged = passes.update(request, sums, problem)?;
                }
                self.phase = NewtonPhase::Passing(passes.into());
            }
            NewtonPhase::Passing(passes) => {
                self.converged = passes.update(request, sums, problem)?
            }
            NewtonPhase::Starting(start) => {
                if start.step(request, sums, coverage, problem)
                    || self.objective.loss.is_least_squares()
                {
                    let passes = Passes::new(start, self.information, self.abilities, problem);
                    self.phase = NewtonPhase::Passing(passes.into());
                } else if !self.abilities.mini_batches {
                    start.take_epoch_whole();
                }
            }
        }
        Ok(())
    }

    fn start_from(&mut self, from: Coefficients, _: &Layout) -> Uptake {
        let NewtonPhase::Starting(start) = &mut self.phase else { return Uptake::Done };
        start.start_from(from.terms);
        Uptake::SumsThere
    }

    fn start_near(&mut self) {
        self.phase = NewtonPhase::Starting(Start::near().into());
    }

    fn has_accepted(&self) -> bool {
        match &self.phase {
            NewtonPhase::Unstarted => true,
            NewtonPhase::Starting(start) => start.has_accepted(),
            NewtonPhase::Passing(passes) => {
                passes.descent.search.has_accepted() && !passes.is_at_optimum
            }
        }
    }

    fn quadratics(&self, sums: &Sums, coverage: Coverage, problem: &Problem) -> Vec<Quadratic> {
        Vec::from_iter(match &self.phase {
            NewtonPhase::Unstarted => Quadratic::of(&[], sums, None),
            NewtonPhase::Starting(start) => start.quadratic(sums, coverage),
            NewtonPhase::Passing(passes) if passes.is_at_optimum => None,
            NewtonPhase::Passing(passes) => passes.descent.quadratic(sums, None, problem),
        })
    }

    fn repenalise(&mut self, _: &Problem) {
        match &mut self.phase {
            NewtonPhase::Unstarted => {}
            NewtonPhase::Starting(start) => start.repenalise(),
            NewtonPhase::Passing(passes) => passes.descent.repenalise(),
        }
    }

    fn shed(&mut self) {
        if let NewtonPhase::Starting(start) = &mut self.phase {
            start.shed();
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
            NewtonPhase::Unstarted => &[],
            NewtonPhase::Starting(start) => &start.coef,
            NewtonPhase::Passing(passes) => &passes.descent.coef,
        }
    }

    fn learnt(&self, _: &Layout) -> Option<Coefficients> {
        match &self.phase {
            NewtonPhase::Unstarted => None,
            NewtonPhase::Starting(start) => start.learnt(),
            NewtonPhase::Passing(passes) => passes.descent.learnt(),
        }
    }

    fn deviance(&self) -> Option<f64> {
        let NewtonPhase::Passing(passes) = &self.phase else { return None };
        passes.descent.fallback_deviance().or(passes.deviance)
    }

    fn solution(&self, problem: &Problem) -> Solution {
        match &self.phase {
            NewtonPhase::Unstarted => Start::default().solution(problem),
            NewtonPhase::Starting(start) => start.solution(problem),
            NewtonPhase::Passing(passes) => passes.descent.solution(false, problem.layout),
        }
    }

    fn take_information(&mut self) -> Option<AnyInformation> {
        let NewtonPhase::Passing(passes) = &mut self.phase else { return None };
        passes.information.take().map(|it| AnyInformation::Plain(it.into()))
    }
}

/// Returns whether the Gram matrix must be summed in double-double arithmetic. `to_settle` says
/// that the aliased terms are yet to be decided.
fn needs_precision(hessian: &Hessian, to_settle: bool, problem: &Problem) -> bool {
    let inverse = hessian.inverse(problem.watch);
    hessian.gram().is_full()
        && (inverse.core().inflation > MOST_INFLATION
            || (to_settle && !inverse.suspects().is_empty()))
}

/// A pass's Hessian, the step that it gives, and the deviance after that step.
struct Solved {
    hessian: Hessian,
    step: Step,
    deviance: f64,
}

impl Passes {
    fn new(
        start: &mut Start,
        wanted: Option<Weighting>,
        abilities: Abilities,
        problem: &Problem,
    ) -> Self {
        let (descent, hessian) =
            Descent::new(start, abilities, Effort::MOST_FOR_INFERENCE, problem);
        // Sums that are kept for later runs must not change precision with the number of rows.
        let work = abilities.rows.saturating_mul(problem.layout.terms.pow(2) as u64);
        let is_small =
            problem.objective.loss.is_least_squares() && work <= SMALL && !abilities.keeps_sums;
        Self {
            objective: problem.objective,
            wanted,
            descent,
            is_at_optimum: false,
            has_precision: abilities.precision,
            is_precise: wanted.is_some()
                && abilities.precision
                && (is_small || needs_precision(&hessian, true, problem)),
            is_full: abilities.keeps_sums,
            null: NullModel::new(problem),

            deviance: None,
            information: None,
        }
    }

    fn at_next_point(&self) -> Request {
        let gram = if self.is_precise { GramKind::Precise } else { GramKind::Exact };
        Request {
            is_full: self.is_full || self.is_precise,
            ..self.descent.request(&self.objective, gram)
        }
    }

    fn request(&self) -> Request {
        let mut request = self.at_next_point();
        if self.is_precise && self.objective.loss.is_least_squares() {
            // From zero the residuals are the targets, with no rounding.
            request.coef.clear();
        }
        if let Some(weighting) = self.wanted {
            request.null = request.null.or(Some(self.null.intercept));
            request.wants_fitness = true;
            if self.is_at_optimum {
                request.weighting = weighting;
            }
        }
        request
    }

    /// Takes a pass's sums and steps from them. Returns whether the fit has converged.
    fn update(
        &mut self,
        request: &Request,
        mut sums: Sums,
        problem: &Problem,
    ) -> Result<bool, Diverged> {
        if request.coef.is_empty() {
            self.descent.coef.clear();
        }
        self.descent.coef.resize(problem.layout.terms, 0.0);
        self.null.update(&sums.null, problem);
        let is_least_squares = self.objective.loss.is_least_squares();
        if !is_least_squares && !self.is_at_optimum {
            self.deviance = None;
            if !self.descent.accepts(&sums, problem)? {
                return Ok(false);
            }
        }
        let Some(solved) = self.solve(request, &mut sums, problem)? else { return Ok(false) };
        let (is_near, is_current) = match self.is_at_optimum {
            true => (true, true),
            false => self.take_step(&solved, &sums, problem),
        };
        self.deviance = (is_near || is_least_squares).then_some(solved.deviance);
        if self.wanted.is_none() {
            return Ok(is_near);
        }
        Ok(self.keep_information(solved, &sums, (is_near, is_current), problem))
    }

    /// Solves for the Newton step. Returns `None` if levels proved to be separated, which leaves
    /// the sums out of date.
    fn solve(
        &mut self,
        request: &Request,
        sums: &mut Sums,
        problem: &Problem,
    ) -> Result<Option<Solved>, Diverged> {
        let can_refine = self.wanted.is_some();
        let (hessian, precise) = match (sums.precise.take(), sums.gram.take()) {
            _ if !sums.is_finite() => return Err(Diverged::Overflow),
            (Some(gram), _) => {
                let (factors, step, deviance) =
                    precise::solve(&gram, self.descent.identification.layout(problem), problem);
                let hessian = self
                    .descent
                    .hessian(gram.rounded(), request, sums, problem)
                    .with_inverse(factors.into());
                (hessian, Some((step, deviance)))
            }
            (None, Some(gram)) => (self.descent.hessian(gram, request, sums, problem), None),
            (None, None) => return Ok(None),
        };
        if !self.descent.identification.is_settled() {
            let for_good = precise.is_some()
                || !(can_refine && self.has_precision && needs_precision(&hessian, true, problem));
            if self.descent.settle(
                &hessian,
                (
                    for_good,
                    !hessian.gram().is_full()
                        || !self.has_precision
                        || self.objective.is_penalised(),
                ),
                problem,
            ) {
                self.is_precise =
                    can_refine && self.has_precision && needs_precision(&hessian, false, problem);
                return Ok(None);
            }
        }
        let gradient = &sums.totals.gradient;
        let step = match precise {
            Some((step, deviance)) if self.objective.loss.is_least_squares() => {
                return Ok(Some(Solved { hessian, step, deviance }));
            }
            Some((step, _)) => step,
            None => hessian.step(&self.descent.coef, gradient, problem.watch),
        };
        // With no penalty the deviance falls by the decrement, which has fewer roundings.
        let rise = match can_refine && problem.layout.smooths.is_empty() {
            true => -step.decrement,
            false => {
                2.0 * dot(gradient, &step.change)
                    + dot(&hessian.gram().times(&step.change), &step.change)
            }
        };
        Ok(Some(Solved { hessian, step, deviance: (sums.totals.deviance + rise).max(0.0) }))
    }

    /// Takes the step. Returns whether it ends within the tolerance of the optimum, and whether the
    /// sums still describe the fit there.
    fn take_step(&mut self, solved: &Solved, sums: &Sums, problem: &Problem) -> (bool, bool) {
        let (Solved { hessian, step, deviance }, loss) = (solved, self.objective.loss);
        let taken = self.descent.take(hessian, step, sums, 1.0, problem);
        if self.is_precise && loss.is_least_squares() {
            return (problem.tolerance > 0.0, true);
        }
        let is_current = match loss.is_least_squares() {
            true => *deviance >= LEAST_LOSS_LEFT * sums.totals.deviance,
            false => {
                loss.has_exponential_curvature()
                    && moves(&step.change, &[], problem).by_all < 10.0 * problem.tolerance
            }
        };
        (taken.verdict.is_converged(), is_current || taken.distance < problem.tolerance)
    }

    /// Returns whether this pass has given all that standard errors need, and if so keeps that.
    fn keep_information(
        &mut self,
        solved: Solved,
        sums: &Sums,
        (is_near, is_current): (bool, bool),
        problem: &Problem,
    ) -> bool {
        let (loss, was_precise) = (self.objective.loss, self.is_precise);
        self.is_precise = self.has_precision
            && needs_precision(&solved.hessian, !self.descent.identification.is_settled(), problem);

        if !self.is_at_optimum {
            if !is_near || (self.is_precise && !was_precise) || !self.null.is_fitted {
                return false;
            }
            if !(is_current && loss.is_canonical()) {
                self.is_at_optimum = !loss.is_least_squares();
                return false;
            }
        }
        let mut hessian = solved.hessian;
        if !was_precise {
            hessian = hessian.finding_aliased(Effort::MOST_FOR_INFERENCE);
        }
        let (structure, mut lost) =
            (&self.descent.identification.structure, self.descent.identification.undetermined());
        let aliased = hessian.inverse(problem.watch).aliased();
        if structure.is_complete && aliased.iter().any(|term| !structure.aliased.contains(term)) {
            lost.extend(flat_terms(&hessian, None, structure, problem));
        }
        lost.sort_unstable();
        self.information = Some(Information {
            inverse: hessian.into_inverse(problem.watch),
            structure: self.descent.identification.structure.clone(),
            lost,
            deviance: solved.deviance,
            null_deviance: self.null.deviance,
            weight: sums.totals.weight,
            fitness: sums.fitness,
            absorption: None,
            at_optimum: self.at_next_point(),
        });
        true
    }
}
