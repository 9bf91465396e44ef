//! Everything that a run has learnt. With the options and the files, it is enough to go on from.

use serde::{Deserialize, Serialize};

use crate::design::Layout;
use crate::encode::{Counts, Recipe, Terms};
use crate::evaluate::Scored;
use crate::model::Fit;
use crate::options::{self, BatchSize, TrainOptions};
use crate::solver::stop::StopReason;
use crate::solver::{Gd, Solver, gd};
use crate::stats::Sums;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    pub terms: Terms,
    /// The terms as the last step left them.
    pub layout: Layout,
    pub solver: Solver,
    /// Epochs that have ended.
    pub epochs: u64,
    pub pass: Pass,
    /// Between the end of an epoch and the decision whether to stop.
    pub review: Option<Review>,
    /// The first full pass's sums, from which come means, scales and the counts of levels.
    pub moments: Option<Sums>,
    /// The rows of the training files, by the last full pass.
    pub counts: Counts,
    /// The rows of the validation files.
    pub validation_counts: Counts,
    /// The last epoch's.
    pub train_loss: Option<f64>,
    /// The model to publish, if training were to end now. It is kept only under `patience`, as the
    /// one with the best validation loss, or once training has ended.
    pub best: Option<Fit>,
    pub stop: Option<StopReason>,
}

/// The pass under way. Chunks are numbered by their place in its plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pass {
    /// How many of its steps have ended.
    pub steps: usize,
    /// How many chunks have been merged. What was read ahead of them is not part of the state.
    pub merged: usize,
    /// Over the step's merged chunks.
    pub step: Sums,
    /// Over the pass's merged chunks, each row scored as it was read.
    pub as_read: Sums,
    pub counts: Counts,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Review {
    /// The largest entry of the epoch's mean gradient, for standardised columns.
    pub gradient: f64,
    pub previous_loss: Option<f64>,
    /// How many chunks have been scored for validation.
    pub merged: usize,
    pub scored: Scored,
    /// The part of `scored` that came from validation files.
    pub file_counts: Counts,
}

impl State {
    pub fn new(options: &TrainOptions, recipe: &Recipe) -> Self {
        let terms = Terms::new(recipe.features.clone(), options.intercept);
        let solver = match options.solver {
            options::Solver::Sgd => Solver::Sgd(Box::default()),
            options::Solver::Gd => Solver::Gd(Box::new(Gd::new(gd::Settings {
                batch_rows: match options.batch_size {
                    Some(BatchSize::Rows(rows)) => Some(rows),
                    Some(BatchSize::Full) | None => None,
                },
                learning_rate: options.learning_rate,
                schedule: options.schedule,
                decay: options.decay,
                standardize: options.standardize,
            }))),
        };
        Self {
            layout: terms.layout(),
            terms,
            solver,
            epochs: 0,
            pass: Pass::default(),
            review: None,
            moments: None,
            counts: Counts::default(),
            validation_counts: Counts::default(),
            train_loss: None,
            best: None,
            stop: None,
        }
    }

    /// Goes back to the start of the pass under way, and keeps the coefficients.
    pub fn restart_pass(&mut self) {
        self.pass = Pass::default();
        if let Some(Review { gradient, previous_loss, .. }) = self.review {
            self.review = Some(Review { gradient, previous_loss, ..Review::default() });
        } else {
            self.solver.restart_epoch();
        }
    }

    pub fn is_sgd(&self) -> bool {
        matches!(self.solver, Solver::Sgd(_))
    }
}

impl Pass {
    pub fn loss(&self) -> Option<f64> {
        (self.as_read.rows() > 0.0).then(|| self.as_read.loss / self.as_read.rows())
    }
}
