//! Softmax regression, under `sgd` and `newton` alike.
//!
//! A survey finds the classes, the terms and those that are aliased. Newton's method on the sample gives a start. Each
//! epoch then takes the exact gradient and an L-BFGS step, preconditioned by as much of the Hessian as is small
//! enough to keep. For standard errors, a last epoch sums the whole Hessian over every row.

mod curvature;
mod descent;
mod frame;
mod report;

use descent::Descent;
use frame::Frame;
pub use frame::{MOST_JOINT_CLASSES, MOST_JOINT_TERMS};
pub use report::{ClassSolution, ClassTotals};
use serde::{Deserialize, Serialize};

use super::{
    Abilities, Coefficients, Coverage, Diverged, Objective, Problem, Setting, Share, Solution,
    Solver, Span, Uptake,
};
use crate::design::Layout;
use crate::stats::{GramKind, Request, Sums};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Multinomial {
    objective: Objective,
    abilities: Abilities,
    wants_errors: bool,
    phase: Phase,
    steps: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Phase {
    /// A first look at the sample fixes the columns' centres.
    Glancing,
    Surveying,
    Descending(Box<Descent>),
}

impl Multinomial {
    pub fn new(objective: Objective, setting: &Setting) -> Self {
        let (abilities, wants_errors) = (setting.abilities, setting.information.is_some());
        Self { objective, abilities, wants_errors, phase: Phase::Glancing, steps: 0 }
    }

    fn descent(&self) -> Option<&Descent> {
        if let Phase::Descending(descent) = &self.phase { Some(descent) } else { None }
    }
}

impl Solver for Multinomial {
    fn span(&self) -> Span {
        match &self.phase {
            Phase::Glancing => Span::Sample,
            Phase::Surveying => Span::Survey,
            Phase::Descending(descent) if descent.is_sampling() => Span::Sample,
            Phase::Descending(_) => Span::Whole,
        }
    }

    fn request(&self, share: &Share, _: &Layout) -> Request {
        let gram =
            if matches!(self.phase, Phase::Surveying) { GramKind::Exact } else { GramKind::None };
        let classes = self.descent().map(|it| it.request(share, self.abilities.rows));
        Request { classes, ..self.objective.request(Vec::new(), gram) }
    }

    fn update(
        &mut self,
        request: &Request,
        sums: Sums,
        _: Coverage,
        problem: &Problem,
    ) -> Result<(), Diverged> {
        self.steps += u64::from(self.span().is_in_epoch());
        match &mut self.phase {
            Phase::Glancing => self.phase = Phase::Surveying,
            Phase::Surveying => {
                let frame = Frame::new(
                    sums.class_counts,
                    sums.gram.ok_or(Diverged::Overflow)?,
                    self.wants_errors,
                    problem,
                );
                self.phase = Phase::Descending(Descent::new(frame, problem).into());
            }
            Phase::Descending(descent) => {
                let is_thinned = request.classes.as_ref().is_some_and(|it| it.thinning.is_some());
                descent.update(sums.classes, sums.totals.weight, is_thinned, problem)?;
            }
        }
        Ok(())
    }

    fn start_from(&mut self, _: Coefficients, _: &Layout) -> Uptake {
        Uptake::Done
    }

    fn shed(&mut self) {
        if let Phase::Descending(descent) = &mut self.phase {
            descent.shed();
        }
    }

    fn steps(&self) -> u64 {
        self.steps
    }

    fn converged(&self) -> bool {
        self.descent().is_some_and(|it| it.ending.is_some())
    }

    fn expects_many_epochs(&self, _: u64) -> bool {
        true
    }

    fn coef(&self) -> &[f64] {
        &[]
    }

    fn learnt(&self, _: &Layout) -> Option<Coefficients> {
        None
    }

    fn deviance(&self) -> Option<f64> {
        self.descent().map(|it| it.deviance)
    }

    fn steepest_in_table(&self) -> Option<f64> {
        self.descent()?.steepest
    }

    fn solution(&self, problem: &Problem) -> Solution {
        let structure = self.descent().map(|it| it.frame.structure.clone()).unwrap_or_default();
        structure.solution(&vec![0.0; problem.layout.terms], problem.layout)
    }

    fn classes(&self, problem: &Problem) -> Vec<ClassSolution> {
        self.descent().map_or(Vec::new(), |it| report::classes(it, problem))
    }
}
