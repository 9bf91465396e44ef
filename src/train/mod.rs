//! The training job.

mod checkpoint;
mod data;
mod epoch;
mod feed;
mod inputs;
mod job;
mod memory;
mod publish;
mod state;
mod step;
mod tally;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use data::Data;
pub use job::train;
use memory::Room;
use serde::Serialize;
use state::State;

use crate::design::Layout;
use crate::encode::training_wants;
use crate::error::{Result, counted};
use crate::event::{Event, Observer};
use crate::filter::Filters;
use crate::machine::Machine;
use crate::model::{Fit, Model};
use crate::options::{Solver, TrainOptions};
use crate::pipeline::Pipeline;
use crate::solver::Problem;
use crate::solver::stop::{Rules, StopReason};
use crate::source::Access;
use crate::stats::Moments;

/// The distance at which the fit has converged, in standard errors.
const DEFAULT_TOLERANCE: f64 = 0.05;
const NEWTON_TOLERANCE: f64 = 1e-6;

/// The outcome of [`train`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained {
    /// The fit. Check `report.stop_reason` before relying on it.
    pub model: Model,
    /// How the run went.
    pub report: Report,
    /// Where the model was written, if the options named a path.
    pub saved_at: Option<PathBuf>,
}

/// How a training run went. Rows are counted for one pass, validation files included.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Those used, held out and skipped.
    pub rows_read: u64,
    /// Those trained on.
    pub rows_used: u64,
    /// Those kept for validation.
    pub rows_held_out: u64,
    /// Those skipped, by reason: `missing_target`, `missing_feature`, `zero_weight` or `filtered`.
    pub rows_skipped: BTreeMap<String, u64>,
    /// The rows of the row groups that the filters ruled out, which were not read.
    pub rows_pruned: u64,
    /// The input and validation files, but for those skipped.
    pub files: usize,
    /// Those that the filters ruled out by their folders, which were not opened.
    pub files_pruned: usize,
    /// The files that were left out as unreadable.
    pub files_skipped: Vec<String>,
    /// Those whose rows were decoded.
    pub files_read: usize,
    /// Passes over the training rows, the sample and `gd`'s standardising pass aside.
    pub epochs: u64,
    /// Updates of the coefficients.
    pub steps: u64,
    /// Whether the model is estimated to be within the tolerance of the optimum.
    pub converged: bool,
    /// The features whose levels were hashed.
    pub hashed: Vec<String>,
    /// Why training ended.
    pub stop_reason: StopReason,
    /// Whether the run went on from a checkpoint.
    pub resumed: bool,
    /// Why a checkpoint was not used, if there was one.
    pub checkpoint_discarded: Option<String>,
    /// The mean loss in the last epoch, each row scored as it was read, if one has ended.
    pub train_loss: Option<f64>,
    /// The model's mean loss on the validation rows, if there were any.
    pub validation_loss: Option<f64>,
    /// The time taken.
    pub seconds: f64,
}

impl Report {
    /// For a run that stopped before it read a row.
    fn empty(files: usize, stop_reason: StopReason) -> Self {
        Self {
            rows_read: 0,
            rows_used: 0,
            rows_held_out: 0,
            rows_skipped: BTreeMap::new(),
            rows_pruned: 0,
            files,
            files_pruned: 0,
            files_skipped: Vec::new(),
            files_read: 0,
            epochs: 0,
            steps: 0,
            converged: false,
            hashed: Vec::new(),
            stop_reason,
            resumed: false,
            checkpoint_discarded: None,
            train_loss: None,
            validation_loss: None,
            seconds: 0.0,
        }
    }
}

fn access(options: &TrainOptions, filters: Filters) -> Result<Access<'_>> {
    Ok(Access {
        options: &options.input,
        wants: training_wants(options, &filters)?,
        filters,
        machine: Machine::new(&options.resources),
        stop: options.checkpoints.stop.clone(),
    })
}

/// Is asked, wherever the state is whole, whether to stop there for now.
type Pause<'a> = &'a mut dyn FnMut(&State) -> Result<bool>;

/// What a run works with. It learns nothing itself: all of that is in the [`State`].
struct Trainer<'a> {
    options: &'a TrainOptions,
    rules: Rules,
    data: Data,
    machine: Machine,
    pipeline: Pipeline,
    /// What the pipeline's budget allows for.
    room: Cell<Room>,
}

impl<'a> Trainer<'a> {
    fn new(options: &'a TrainOptions, data: Data, observer: Observer) -> Result<Self> {
        let machine = Machine::new(&options.resources);
        let room = Room::first(options, &data, &machine)?;
        let budget = room.budget(options, &data, &machine, observer)?;
        let rules = Rules {
            epochs: options.epochs,
            max_steps: options.max_steps,
            gradient: options.stop_gradient,
            loss_change: options.stop_loss_change,
            patience: options.patience,
        };
        let pipeline = Pipeline::new(budget)?;
        Ok(Self { options, rules, data, machine, pipeline, room: room.into() })
    }

    fn problem<'s>(&self, layout: &'s Layout, moments: &'s Moments) -> Problem<'s> {
        let tolerance = self.options.tolerance.unwrap_or(match self.options.solver {
            Solver::Newton => NEWTON_TOLERANCE,
            Solver::Sgd | Solver::Gd => DEFAULT_TOLERANCE,
        });
        Problem { objective: state::objective(self.options), layout, moments, tolerance }
    }

    /// Trains on from `state` to the end, and gives the model; or until `pause` says so.
    fn run(
        &self,
        state: &mut State,
        observer: Observer,
        pause: Pause,
    ) -> Result<Option<(Fit, StopReason)>> {
        loop {
            if let Some(reason) = state.stop
                && let Some(mut fit) = state.best.clone()
            {
                fit.training.stop_reason = Some(reason);
                return Ok(Some((fit, reason)));
            }
            let advance = if state.review.is_some() { Self::review } else { Self::step };
            if advance(self, state, observer, pause)?.is_break() || pause(state)? {
                return Ok(None);
            }
        }
    }

    /// The state from a checkpoint, whose position was counted in the plan with this hash.
    fn take_up(&self, mut state: State, plan: u64, observer: Observer) -> State {
        if plan != self.plan_hash(&state) {
            state.restart_pass();
            observer(Event::Warning(
                "the checkpoint is from a release that read the rows in another order, so its \
                 epoch starts again from its coefficients"
                    .to_owned(),
            ));
        }
        observer(Event::Note(format!(
            "resuming from the checkpoint, after {} and {}",
            counted(state.epochs, "epoch"),
            counted(state.pass.counts.read(), "row"),
        )));
        state
    }

    /// There is no `fit` for a run that was stopped.
    fn report(&self, state: &State, fit: Option<&Fit>, stop_reason: StopReason) -> Report {
        let mut counts = if state.moments.is_some() { state.counts } else { state.pass.counts };
        counts.merge(&state.validation_counts);
        Report {
            rows_read: counts.read(),
            rows_used: counts.used,
            rows_held_out: counts.held_out,
            rows_skipped: counts.skipped(),
            rows_pruned: self.data.catalog.pruned_rows,
            files_pruned: self.data.files_pruned,
            files_skipped: self.data.files_skipped.clone(),
            files_read: self.data.catalog.files_read(),
            epochs: state.epochs,
            steps: state.solver.steps(),
            converged: fit.is_some_and(|fit| fit.training.converged),
            hashed: state
                .terms
                .hashed()
                .iter()
                .map(|&at| state.terms.features[at].name.clone())
                .collect(),
            train_loss: state.train_loss,
            validation_loss: fit.and_then(|fit| fit.training.validation_loss),
            ..Report::empty(self.data.catalog.files.len() + self.data.files_pruned, stop_reason)
        }
    }
}
