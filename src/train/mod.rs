//! The training job.

mod data;
mod epoch;
mod memory;
mod publish;
mod state;
mod step;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use data::Data;
use serde::Serialize;
use state::State;

use crate::error::{Error, Result};
use crate::event::{Event, Observer};
use crate::model::{Fit, Model};
use crate::options::TrainOptions;
use crate::pipeline::{Machine, Pipeline};
use crate::solver::stop::{Rules, StopReason};
use crate::store::Replacement;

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
    /// Those skipped, by reason: `missing_target` or `missing_feature`.
    pub rows_skipped: BTreeMap<String, u64>,
    /// The input and validation files.
    pub files: usize,
    /// Those whose rows were decoded.
    pub files_read: usize,
    /// Passes over the training rows, the sample and `gd`'s standardising pass aside.
    pub epochs: u64,
    /// Updates of the coefficients.
    pub steps: u64,
    /// Whether the model is estimated to be within the tolerance of the optimum.
    pub converged: bool,
    /// Why training ended.
    pub stop_reason: StopReason,
    /// Whether the run went on from a checkpoint.
    pub resumed: bool,
    /// Why a checkpoint was not used, if there was one.
    pub checkpoint_discarded: Option<String>,
    /// The mean loss in the last epoch, each row scored as it was read.
    pub train_loss: f64,
    /// The model's mean loss on the validation rows, if there were any.
    pub validation_loss: Option<f64>,
    /// The time taken.
    pub seconds: f64,
}

/// Fits a linear model by least squares, and publishes it if the options name a path.
///
/// A fit that uses up the default epochs is not an error: its report says
/// [`StopReason::NotConverged`], and it is saved as `PATH.rejected`.
pub fn train(options: &TrainOptions, mut on_event: impl FnMut(Event)) -> Result<Trained> {
    let started = Instant::now();
    let observer: Observer = &mut on_event;
    options.check()?;
    // Find out now, not after hours, that the model can't be written.
    options.model.as_deref().map(Replacement::new).transpose()?;

    let trainer = Trainer::new(options, observer)?;
    let mut state = State::new(options, &trainer.data.recipe);
    let (fit, stop_reason) = loop {
        if let Some(ending) = trainer.run(&mut state, observer, &mut |_| false)? {
            break ending;
        }
    };
    let mut report = trainer.report(&state, &fit, stop_reason);
    trainer.explain(&state, &fit, &report, observer);
    drop((trainer, state));

    let model = Model(fit);
    let publish = |path| publish::publish(&model, stop_reason, path, observer);
    let saved_at = options.model.as_deref().map(publish).transpose()?;
    report.seconds = started.elapsed().as_secs_f64();
    Ok(Trained { model, report, saved_at })
}

/// Is asked, wherever the state is whole, whether to stop there for now.
type Pause<'a> = &'a mut dyn FnMut(&State) -> bool;

/// What a run works with. It learns nothing itself: all of that is in the [`State`].
struct Trainer<'a> {
    options: &'a TrainOptions,
    rules: Rules,
    data: Data,
    pipeline: Pipeline,
}

impl<'a> Trainer<'a> {
    fn new(options: &'a TrainOptions, observer: Observer) -> Result<Self> {
        let machine = Machine::new(&options.resources);
        let data = Data::open(options, &machine, observer)?;
        if let Some(path) = options.model.as_deref().filter(|path| data.catalog.has_file(path)) {
            return Err(Error::io(path, "write the model there", "it is one of the inputs"));
        }
        let chunks = data.training.len() + data.validation.len();
        let budget =
            machine.budget(&data.catalog, chunks, memory::needs(options, &data), observer)?;
        let rules = Rules {
            epochs: options.epochs,
            max_steps: options.max_steps,
            gradient: options.stop_gradient,
            loss_change: options.stop_loss_change,
            patience: options.patience,
        };
        Ok(Self { options, rules, data, pipeline: Pipeline::new(budget)? })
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
            if self.step(state, observer, pause)?.is_break() || pause(state) {
                return Ok(None);
            }
        }
    }

    fn report(&self, state: &State, fit: &Fit, stop_reason: StopReason) -> Report {
        let mut counts = state.counts;
        counts.merge(&state.validation_counts);
        Report {
            rows_read: counts.read(),
            rows_used: counts.used,
            rows_held_out: counts.held_out,
            rows_skipped: counts.skipped(),
            files: self.data.catalog.files.len(),
            files_read: self.data.catalog.files_read(),
            epochs: state.epochs,
            steps: state.solver.steps(),
            converged: fit.training.converged,
            stop_reason,
            resumed: false,
            checkpoint_discarded: None,
            train_loss: state.train_loss.unwrap_or(fit.training.train_loss),
            validation_loss: fit.training.validation_loss,
            seconds: 0.0,
        }
    }
}
