//! The training job.

mod appraisal;
mod cache;
mod checkpoint;
mod data;
mod epoch;
mod feed;
mod gate;
mod inputs;
mod job;
mod memory;
mod outcome;
mod publish;
mod remote;
mod state;
mod step;
mod tally;
#[cfg(test)]
mod tests;
mod warm;

use std::cell::Cell;

use cache::Cache;
use data::Data;
pub use job::{carry_out, train};
use memory::Room;
pub use outcome::Trained;
pub use remote::{fit_part, publish_average, recipe};

use state::State;

use crate::design::Layout;
use crate::encode::training_wants;
use crate::error::Result;
use crate::event::Observer;
use crate::exec::Pipeline;
use crate::filter::Filters;
use crate::model::{Fitted, Model};
use crate::outcome::{Report, StopReason};
use crate::solver::Problem;
use crate::solver::stop::Rules;
use crate::source::Access;
use crate::spec::Machine;

use crate::stats::Moments;

/// A specification, with what the caller lends the run.
#[derive(Clone)]
pub struct Run {
    pub spec: crate::spec::TrainSpec,
    pub host: crate::source::Host,
    pub cluster: Option<crate::jobs::cluster::Cluster>,
    pub assignment: Option<crate::jobs::cluster::Assignment>,
}

impl Run {
    pub fn new(
        options: &crate::TrainOptions,
        frames: Vec<std::sync::Arc<crate::source::Frame>>,
    ) -> Result<Self> {
        let host = crate::source::Host { frames, stop: options.checkpoints.stop.clone() };
        Ok(Self { spec: options.resolve()?, host, cluster: None, assignment: None })
    }
}

impl std::ops::Deref for Run {
    type Target = crate::spec::TrainSpec;
    fn deref(&self) -> &Self::Target {
        &self.spec
    }
}

fn access(options: &Run, filters: Filters) -> Result<Access> {
    Ok(Access {
        wants: training_wants(&options.columns, &filters),
        spec: crate::spec::InputSpec { filters, ..options.input.clone() },
        machine: Machine::new(&options.resources),
        host: options.host.clone(),
    })
}

/// Is asked, wherever the state is whole, whether to stop there for now.
type Pause<'a> = &'a mut dyn FnMut(&State) -> Result<bool>;

/// What a run works with. It learns nothing itself: all of that is in the [`State`].
struct Trainer<'a> {
    options: &'a Run,
    rules: Rules,
    data: Data,
    machine: Machine,
    pipeline: Pipeline,
    /// What the pipeline's budget allows for.
    room: Cell<Room>,
    cache: Option<Cache>,
}

impl<'a> Trainer<'a> {
    fn new(
        options: &'a Run,
        data: Data,
        existing: Option<&Model>,
        observer: Observer,
    ) -> Result<Self> {
        let machine = Machine::new(&options.resources);
        let room = Room::first(options, &data, &machine, existing.map_or(0, |it| it.0.bytes()))?;
        let budget = room.budget(options, &data, &machine, observer)?;
        let rules = options.rules;
        let pipeline = Pipeline::new(budget)?;
        let cache =
            options.cache.as_ref().map(|it| Cache::open(&it.folder, options, &data)).transpose()?;
        Ok(Self { options, rules, data, machine, pipeline, room: room.into(), cache })
    }

    fn problem<'s>(&self, layout: &'s Layout, moments: &'s Moments) -> Problem<'s> {
        let tolerance = self.options.fit.tolerance;
        Problem { objective: self.options.fit.objective, layout, moments, tolerance }
    }

    /// Trains on from `state` to the end, and gives the model; or until `pause` says so.
    fn run(
        &self,
        state: &mut State,
        observer: Observer,
        pause: Pause,
    ) -> Result<Option<(Fitted, StopReason)>> {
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

    /// There is no `fit` for a run that was stopped.
    fn report(&self, state: &State, fit: Option<&Fitted>, stop_reason: StopReason) -> Report {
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
            steps: state.steps(),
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
