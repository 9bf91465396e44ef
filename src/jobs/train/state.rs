//! Everything that a run has learnt. With the options and the files, it is enough to go on from.

use serde::{Deserialize, Serialize};

use super::data::Data;
use crate::design::Layout;
use crate::encode::{Counts, Terms, WarmStart};
use crate::exec::plan;
use crate::fit::LossPoint;
use crate::jobs::evaluate::Scored;
use crate::model::Fitted;
use crate::outcome::StopReason;
use crate::solver::{Diverged, Gd, Hashed, Method, Newton, Sgd, Solver, hashed};

use crate::jobs::train::Run;
use crate::stats::{Moments, Sums};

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
    /// The first full pass's, from which come means, scales and the weights of levels.
    pub moments: Option<Moments>,
    /// The rows of the training files, by the last full pass.
    pub counts: Counts,
    /// The rows of the validation files.
    pub validation_counts: Counts,
    /// The last epoch's.
    pub train_loss: Option<f64>,
    /// The model to publish, if training were to end now. It is kept only under `patience`, as the
    /// one with the best validation loss, or once training has ended.
    pub best: Option<Fitted>,
    pub stop: Option<StopReason>,
    /// A warm start, until the solver has taken it over.
    #[serde(default)]
    pub guess: Option<WarmStart>,
    #[serde(default)]
    pub history: Vec<LossPoint>,
    /// The epochs and steps of a checkpoint that the run went on from by its header.
    pub inherited: Option<(u64, u64)>,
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
    /// The same, if this is the first pass.
    pub moments: Moments,
    pub counts: Counts,
    /// The file that is being read for the cache.
    #[serde(default)]
    pub unfinished: Unfinished,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Unfinished {
    /// The name that its entry is to have.
    pub name: String,
    pub merged: usize,
    pub sums: Sums,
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
    pub fn new(options: &Run, data: &Data) -> Self {
        Self::hashing(options.assignment.iter().flat_map(|it| it.hashed.clone()), 0, options, data)
    }

    /// At the start of a run in which these features are known to have too many levels.
    pub fn hashing(
        features: impl IntoIterator<Item = usize>,
        earlier_steps: u64,
        options: &Run,
        data: &Data,
    ) -> Self {
        let (recipe, is_penalised) = (&data.recipe, options.fit.objective.is_penalised());
        let mut terms = Terms::new(
            recipe.features.clone(),
            recipe.intercept,
            is_penalised,
            options.columns.hash_bits,
        );
        features.into_iter().for_each(|feature| terms.hash(feature));
        let rows =
            options.cluster.as_ref().map_or(plan::total_rows(&data.training), |it| it.census.rows);
        let solver = match options.fit.method {
            Method::Sgd if !terms.hashed().is_empty() => {
                Solver::Hashed(Hashed::new(hashed::Settings {
                    loss: options.fit.objective.loss,
                    bits: options.columns.hash_bits,
                    features: recipe.features.len(),
                    total_rows: rows,
                    seed: options.order.seed,
                }))
            }
            Method::Sgd => Solver::Sgd(Sgd::new(options.fit.objective.loss)),
            Method::Newton => {
                let std_errors = options.fit.std_errors;
                // With a cache, the kind of sums must not change as the rows come and go.
                let rows = if options.cache.is_some() { u64::MAX } else { rows };
                Solver::Newton(Newton::new(options.fit.objective.loss, std_errors, rows))
            }
            Method::Gd(updates) => {
                Solver::Gd(Box::new(Gd::new(options.fit.objective, updates, earlier_steps)))
            }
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
            guess: None,
            history: Vec::new(),
            inherited: None,
        }
    }

    /// Fails if the fit, as the last epoch left it, has gone astray.
    pub fn check_sound(&self) -> Result<(), Diverged> {
        self.solver.check_end(&self.layout)?;
        self.train_loss.filter(|loss| loss.is_finite()).map(drop).ok_or(Diverged::Overflow)
    }

    pub fn steps(&self) -> u64 {
        self.solver.steps() + self.inherited.map_or(0, |it| it.1)
    }
}

impl Pass {
    pub fn loss(&self) -> Option<f64> {
        (self.as_read.weight > 0.0).then(|| self.as_read.deviance / self.as_read.weight)
    }
}
