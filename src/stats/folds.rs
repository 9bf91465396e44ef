//! A request's sums for each fold of a cross-validation, and those of the fits that are being tried without one fold.

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, BoundBatch, GramKind, Moments, Request, Statistic, Sums, same_terms};
use crate::design::Subset;
use crate::random::Random;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoldRequest {
    pub count: usize,
    pub wants_moments: bool,
    /// Each trial's fold, and its coefficients.
    pub trials: Vec<(usize, Vec<f64>)>,
    /// Whether each trial has Gram matrices of its own.
    pub has_trial_grams: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FoldSums {
    pub folds: Vec<(Sums, Moments)>,
    pub trials: Vec<TrialSums>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TrialSums {
    pub training: Sums,
    pub held_out: Sums,
    /// The total of the training rows' diagonal D.
    pub curvature: f64,
}

impl FoldSums {
    /// Adds a batch, in which `request` has the coefficients `coef`.
    pub(super) fn add_rows(
        &mut self,
        rows: &BoundBatch,
        (request, asked): (&Request, &FoldRequest),
        coef: &[f64],
        random: &mut Random,
    ) {
        self.folds.resize_with(asked.count, Default::default);
        self.trials.resize_with(asked.trials.len(), Default::default);
        let mut picks = vec![Vec::with_capacity(2 * rows.batch.rows / asked.count); asked.count];
        (0..)
            .zip(rows.outcomes.folds.iter().flatten())
            .for_each(|(row, &fold)| picks[usize::from(fold)].push(row));
        let gram = if asked.has_trial_grams { GramKind::Exact } else { GramKind::None };
        let plain = Request {
            weighting: request.weighting,
            ..Request::new(request.loss, request.coding, Vec::new(), gram)
        };
        for (fold, picks) in picks.iter().enumerate().filter(|it| !it.1.is_empty()) {
            let (subset, outcomes) = (Subset::new(&rows.batch, picks), rows.outcomes.select(picks));
            let own = BoundBatch {
                batch: subset.batch(),
                coded: Vec::new(),
                outcomes: &outcomes,
                ..*rows
            };
            let ((sums, moments), evaluated) =
                (&mut self.folds[fold], Evaluated::new(&own, request, coef, random));
            sums.add(&evaluated);
            if asked.wants_moments {
                moments.add(&own, evaluated.column_sums.into_inner());
            }
            for (sums, (left_out, coef)) in self.trials.iter_mut().zip(&asked.trials) {
                let evaluated = Evaluated::new(&own, &plain, coef, random);
                if *left_out == fold {
                    sums.held_out.add(&evaluated);
                } else {
                    sums.training.add(&evaluated);
                    sums.curvature +=
                        evaluated.diagonal().map_or(picks.len() as f64, |it| it.iter().sum());
                }
            }
        }
    }
}

impl Sums {
    /// Makes these the sums of all their folds, unless they are already.
    pub fn total_folds(&mut self) {
        if self.totals.weight == 0.0 {
            for (sums, _) in self.folds.folds.clone() {
                let terms = same_terms(sums.totals.gradient.len());
                self.merge(sums, &terms);
            }
        }
    }
}

impl Statistic for FoldSums {
    /// The folds take their rows before those are evaluated.
    fn add(&mut self, _: &Evaluated) {}
}

impl Accumulator for FoldSums {
    fn merge(&mut self, other: Self, renumber: &[usize]) {
        self.folds.resize_with(self.folds.len().max(other.folds.len()), Default::default);
        self.trials.resize_with(self.trials.len().max(other.trials.len()), Default::default);
        for (own, (sums, moments)) in self.folds.iter_mut().zip(other.folds) {
            own.0.merge(sums, renumber);
            own.1.merge(moments, renumber);
        }
        for (own, added) in self.trials.iter_mut().zip(other.trials) {
            own.training.merge(added.training, renumber);
            own.held_out.merge(added.held_out, renumber);
            own.curvature += added.curvature;
        }
    }

    fn grow(&mut self, terms: usize) {
        for (sums, moments) in &mut self.folds {
            sums.grow(terms);
            moments.grow(terms);
        }
        self.trials
            .iter_mut()
            .flat_map(|it| [&mut it.training, &mut it.held_out])
            .for_each(|it| it.grow(terms));
    }

    fn bytes(&self) -> usize {
        let of_trials = self.trials.iter().map(|it| it.training.bytes() + it.held_out.bytes());
        self.folds.iter().map(|it| it.0.bytes() + it.1.bytes()).chain(of_trials).sum()
    }
}
