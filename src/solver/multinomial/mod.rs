//! Softmax regression, under `sgd` and `newton` alike.
//!
//! A survey finds the classes, the shrunk levels, the terms and those that are aliased. Newton's method on the sample gives a start. Each
//! epoch then takes the exact gradient and an L-BFGS step, preconditioned by as much of the Hessian as is small
//! enough to keep. For standard errors, a last epoch sums the whole Hessian over every row.

mod curvature;
mod descent;
mod frame;
mod report;
mod shrunk;

use descent::Descent;
use frame::Frame;
pub use frame::{MOST_JOINT_CLASSES, MOST_JOINT_TERMS};
pub use report::{ClassSolution, ClassTotals};
use serde::{Deserialize, Serialize};
use shrunk::Shrunk;

use super::{
    Abilities, AnyInformation, ClassInformation, Coefficients, Coverage, Diverged,
    MOST_NAMED_LEVELS, Objective, Problem, Quadratic, Share, Solution, Solver, SolverConfig, Span,
    Uptake,
};
use crate::design::{Capacity, Layout, Slots};
use crate::stats::ClassRequest;
use crate::stats::{GramKind, Request, Sums};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Multinomial {
    objective: Objective,
    abilities: Abilities,
    wants_errors: bool,
    hash_bits: u32,
    phase: Phase,
    steps: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Phase {
    /// A first look at the sample fixes the columns' centres.
    Glancing,
    Surveying {
        capacity: usize,
    },
    Descending(Box<Descent>),
}

impl Multinomial {
    pub fn new(objective: Objective, setting: &SolverConfig) -> Self {
        let (abilities, wants_errors) = (setting.abilities, setting.information.is_some());
        Self {
            objective,
            abilities,
            wants_errors,
            hash_bits: setting.hash_bits.unwrap_or(0),
            phase: Phase::Glancing,
            steps: 0,
        }
    }

    fn descent(&self) -> Option<&Descent> {
        if let Phase::Descending(descent) = &self.phase { Some(descent) } else { None }
    }
}

impl Solver for Multinomial {
    fn span(&self) -> Span {
        match &self.phase {
            Phase::Glancing => Span::Sample,
            Phase::Surveying { .. } => Span::Survey,
            Phase::Descending(descent) if descent.is_sampling() => Span::Sample,
            Phase::Descending(_) => Span::Whole,
        }
    }

    fn request(&self, share: &Share, layout: &Layout) -> Request {
        let Phase::Surveying { capacity } = self.phase else {
            let classes = self.descent().map(|it| it.request(share, self.abilities.rows));
            return Request { classes, ..self.objective.request(Vec::new(), GramKind::None) };
        };
        let limited = Capacity { levels: capacity, named: MOST_NAMED_LEVELS };
        let enrols = layout
            .shrunk
            .iter()
            .map(|it| (it.feature, if it.is_asked { Capacity::UNLIMITED } else { limited }));
        Request { enrols: enrols.collect(), ..self.objective.request(Vec::new(), GramKind::Exact) }
    }

    fn update(
        &mut self,
        request: &Request,
        mut sums: Sums,
        _: Coverage,
        problem: &Problem,
    ) -> Result<(), Diverged> {
        self.steps += u64::from(self.span().is_in_epoch());
        match &mut self.phase {
            Phase::Glancing => {
                // The table's room is counted in weights.
                self.phase = Phase::Surveying {
                    capacity: (1 << self.hash_bits) / sums.class_counts.0.len().max(2),
                };
            }
            Phase::Surveying { .. } => {
                let frame = Frame::new(
                    sums.class_counts,
                    sums.gram.ok_or(Diverged::Overflow)?,
                    self.wants_errors && problem.layout.shrunk.is_empty(),
                    problem,
                );
                let keys = |feature: usize| {
                    (
                        feature,
                        sums.enrolment.0.remove(&feature).map(|it| it.0).unwrap_or_default().into(),
                    )
                };
                let slots = Slots::new(problem.layout.shrunk.iter().map(|it| it.feature).map(keys));
                let shrunk = Shrunk::new(slots, frame.count(), problem);
                self.phase = Phase::Descending(Descent::new(frame, shrunk, problem).into());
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

    fn quadratics(&self, sums: &Sums, _: Coverage, problem: &Problem) -> Vec<Quadratic> {
        self.descent().map_or(Vec::new(), |it| it.quadratics(&sums.classes, problem))
    }

    fn repenalise(&mut self, _: &Problem) {
        if let Phase::Descending(descent) = &mut self.phase {
            descent.repenalise();
        }
    }

    fn shed(&mut self) {
        if let Phase::Descending(descent) = &mut self.phase {
            descent.shed();
        }
    }

    fn table_bytes(&self) -> u64 {
        self.descent().map_or(0, Descent::table_bytes)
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
        // The model's own table has the levels and the priors, and the weights of the last class.
        let hashed = self.descent().and_then(|it| {
            it.shrunk.fitted(&it.fitted().slots.0, it.frame.count() - 1, None, problem)
        });
        Solution { hashed, ..structure.solution(&vec![0.0; problem.layout.terms], problem.layout) }
    }

    fn take_information(&mut self) -> Option<AnyInformation> {
        let Phase::Descending(descent) = &mut self.phase else { return None };
        let (inverse, reported) = descent.ending.as_mut()?.information.take()?;
        let rows = self.abilities.rows;
        let classes = descent.request(
            &Share { rows, rows_in_pass: rows, coverage: Coverage::Whole, done: 1.0 },
            rows,
        );
        let totals = ClassTotals {
            rank: reported.len() as u64,
            deviance: descent.deviance,
            null_deviance: descent.null_deviance,
        };
        let classes = Some(ClassRequest { wants_curvature: false, thinning: None, ..classes });
        let at_optimum = Request { classes, ..self.objective.request(Vec::new(), GramKind::None) };
        Some(AnyInformation::Classes(
            ClassInformation {
                inverse,
                entries: descent.frame.entries(),
                reported,
                totals,
                at_optimum,
            }
            .into(),
        ))
    }

    fn classes(&self, problem: &Problem) -> Vec<ClassSolution> {
        self.descent().map_or(Vec::new(), |it| report::classes(it, problem))
    }
}
