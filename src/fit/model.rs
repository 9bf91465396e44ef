//! A fit as a model.

use super::Fit;
use crate::encode::{Recipe, Terms};
use crate::infer::Inference;
use crate::model::{Fitted, Member, Members, Provenance, Training};
use crate::solver::ClassSolution;
use crate::stats::Moments;

impl Fit {
    /// Returns the model as it stands, for this many `rows`.
    pub(super) fn model(
        &self,
        recipe: &Recipe,
        terms: &Terms,
        moments: &Moments,
        rows: u64,
        rows_from: Provenance,
    ) -> Fitted {
        let training = Training {
            solver: self.spec.solver(),
            l1: self.spec.objective.penalty.l1,
            l2: self.spec.objective.penalty.l2,
            rows,
            // The places of labels have no mean.
            mean_target: if self.spec.objective.loss.has_classes() {
                1.0
            } else {
                moments.mean_target()
            },
            epochs: self.epochs,
            converged: self.converged(),
            stop_reason: None,
            train_loss: self.train_loss.unwrap_or(0.0),
            validation_loss: None,
            rows_from,
        };
        let (problem, inferred) =
            (self.problem(moments), self.inference.as_ref().and_then(Inference::result));
        let (std_errors, count) =
            (inferred.map_or(&[][..], |it| &it.std_errors), self.layout.terms);
        let mut model =
            Fitted::new(recipe, terms, self.solution(moments), std_errors, &problem, training);
        (model.measures, model.absorbed) =
            (inferred.and_then(|it| it.measures.clone()), self.solver.absorbed(&self.layout));
        model.curves.clone_from(&self.chooser.smoothing.curves);
        let member = |(class, ClassSolution { label, rows, solution }): (usize, _)| {
            let training = Training { rows, rows_from: Provenance::default(), ..model.training };
            let std_errors = std_errors.get(class * count..).unwrap_or_default();
            Member::new(
                label,
                Fitted {
                    curves: model.curves.clone(),
                    ..Fitted::new(recipe, terms, solution, std_errors, &problem, training)
                },
            )
        };
        let all = Vec::from_iter(self.solver.classes(&problem).into_iter().enumerate().map(member));
        model.members = (!all.is_empty()).then(|| Members { by: None, all }.into());
        model.covariance =
            inferred.and_then(|it| model.select_covariance(it.covariance.as_ref()?, &self.layout));
        model
    }
}
