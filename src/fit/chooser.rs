//! Choosing a fit's penalty, in the same passes as its coefficients.

use serde::{Deserialize, Serialize};

use super::Fit;
use super::single::problem;
use crate::linalg::Watch;
use crate::solver::{Auto, Coverage, Crew, CrossValidation, Problem, Smoothing, Span};
use crate::stats::{Moments, Request, Sums};

/// The folds wait for a loss whose next shape changes the curvatures by more than this factor.
const MOST_SHAPE_DRIFT: f64 = 1.05;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Chooser {
    pub smoothing: Smoothing,
    pub cross_validation: Option<CrossValidation>,
    has_seen_sample: bool,
}

impl Chooser {
    pub fn new(auto: Option<Auto>) -> Self {
        Self { cross_validation: auto.map(CrossValidation::new), ..Self::default() }
    }
}

impl Fit {
    /// Adds to a solver's request what the choice needs.
    pub(super) fn ask_for_choice(&self, request: &mut Request) {
        let loss = request.loss;
        if !self.layout.smooths.is_empty()
            && !loss.has_unit_dispersion()
            && !loss.is_least_squares()
        {
            request.wants_fitness = true;
        }
        let folds = self.chooser.cross_validation.as_ref().filter(|_| self.span() == Span::Whole);
        request.folds = folds.and_then(CrossValidation::request);
    }

    /// Returns whether the penalty has been chosen from all the rows, so that the fit may converge under it.
    pub(super) fn has_chosen(&self) -> bool {
        let Chooser { smoothing, cross_validation, .. } = &self.chooser;
        (self.layout.smooths.is_empty() || smoothing.has_seen_all())
            && cross_validation.as_ref().is_none_or(|it| it.is_settled)
    }

    /// Chooses the penalty from `sums`, before the solver steps from them. The loss's next shape changes the
    /// curvatures by the factor `drift`.
    pub(super) fn choose(
        &mut self,
        (sums, coverage): (&Sums, Coverage),
        moments: &Moments,
        drift: f64,
        (watch, crew): (&dyn Watch, &dyn Crew),
    ) {
        let (is_sample, chooser) = (self.span() == Span::Sample, &mut self.chooser);
        let is_open = !self.layout.smooths.is_empty()
            || chooser.cross_validation.as_ref().is_some_and(|it| !it.is_settled);
        if !is_open || (is_sample && chooser.has_seen_sample) {
            return;
        }
        let before = Problem { watch, ..problem(&self.spec, &self.layout, moments) };
        let quadratics = self.solver.quadratics(sums, coverage, &before);
        let Some((anchor, gram)) = quadratics.first().map(|it| (it.coef.clone(), it.gram.clone()))
        else {
            return;
        };
        chooser.has_seen_sample = true;
        let mut has_changed = !self.layout.smooths.is_empty()
            && chooser.smoothing.choose(quadratics, sums, is_sample, &before);
        chooser.smoothing.apply(&mut self.layout);

        let smoothed = Problem { watch, ..problem(&self.spec, &self.layout, moments) };
        let penalty = match chooser.cross_validation.as_mut().filter(|it| !it.is_settled) {
            Some(folds) if is_sample => Some(folds.provisional(&gram, &smoothed)),
            Some(folds)
                if !sums.folds.folds.is_empty()
                    && (folds.path.is_none() || drift <= MOST_SHAPE_DRIFT) =>
            {
                let chosen = folds.choose(sums, &anchor, &smoothed, crew);
                folds.is_settled &= drift <= MOST_SHAPE_DRIFT;
                chosen
            }
            _ => None,
        };
        has_changed |=
            penalty.is_some_and(|it| std::mem::replace(&mut self.spec.objective.penalty, it) != it);
        if has_changed {
            self.solver
                .repenalise(&Problem { watch, ..problem(&self.spec, &self.layout, moments) });
        }
    }
}
