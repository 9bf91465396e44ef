//! A run from start to finish: the lock, resuming, checkpoints as it goes, and publishing.

use std::borrow::Cow;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::checkpoint::{self, Checkpoint, Start};
use super::data::Data;
use super::inputs::{self, Selection};
use super::state::State;
use super::{Report, Trained, Trainer, access, publish};
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Observer};
use crate::model::{Fit, Model};
use crate::options::TrainOptions;
use crate::solver::stop::StopReason;
use crate::source::{Access, Found, Skipped};
use crate::store::{CheckpointFile, Lock, Replacement, beside, clear_leftovers};

/// Fits a linear model or a GLM, and publishes it if the options name a path.
///
/// It goes on from a checkpoint if there is one for these options and files. If it is told to stop
/// or runs out of time, it writes one and returns an error of kind [`ErrorKind::Stopped`].
///
/// A fit that uses up the default epochs is not an error: its report says
/// [`StopReason::NotConverged`], and it is saved as `PATH.rejected`.
pub fn train(options: &TrainOptions, mut on_event: impl FnMut(Event)) -> Result<Trained> {
    let observer: Observer = &mut on_event;
    options.check()?;
    let access = access(options, options.input.check(options.validate_where.as_ref())?)?;
    let checkpoints = options.checkpoint_path().map(CheckpointFile::new);
    let job = Job { options, started: Instant::now(), checkpoints };
    let _locks = job.claim_outputs()?;
    let files = inputs::find(options, &access, observer)?;
    job.refuse_overwriting(&files)?;
    Skipped::retrying(&options.input, observer, |skipped, observer| {
        job.attempt(&files, access.clone(), skipped, observer).map_err(|error| match error.kind() {
            ErrorKind::Stopped if error.report().is_none() => {
                job.stopped(Report::empty(files.len(), StopReason::Signal))
            }
            _ => error,
        })
    })
}

struct Job<'a> {
    options: &'a TrainOptions,
    started: Instant,
    checkpoints: Option<CheckpointFile>,
}

impl<'a> Job<'a> {
    fn attempt(
        &self,
        files: &[Found],
        access: Access<'a>,
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<Trained> {
        let options = self.options;
        let (start, data) = self.begin(files, access, skipped, observer)?;
        let trainer = Trainer::new(options, data, observer)?;
        let resumed = matches!(start, Start::Resumed { .. });
        let (mut state, checkpoint_discarded) = match start {
            Start::Fresh => (State::new(options, &trainer.data), None),
            Start::Discarded(reason) => (State::new(options, &trainer.data), Some(reason)),
            Start::Resumed { state, plan } => (trainer.take_up(*state, plan, observer), None),
        };
        let (fit, reason) = self.run(&trainer, &mut state, observer)?;
        let mut report = Report {
            resumed,
            checkpoint_discarded,
            ..trainer.report(&state, fit.as_ref(), reason)
        };
        let Some(fit) = fit else { return Err(self.stopped(report)) };

        trainer.data.catalog.check_unchanged(true)?;
        trainer.explain(&state, &fit, &report, observer);
        let model = Model(fit);
        let publish = |path| publish::publish(&model, reason, path, observer);
        let saved_at = options.model.as_deref().map(publish).transpose().inspect_err(|_| {
            // If this succeeds, the next run has only to publish. If not, the first error is the one to tell.
            let _ = self.save(&trainer, &state);
        })?;
        if let Some(Err(error)) = self.checkpoints.as_ref().map(CheckpointFile::remove) {
            observer(Event::Warning(error.to_string()));
        }
        report.seconds = self.started.elapsed().as_secs_f64();
        Ok(Trained { model, report, saved_at })
    }

    fn begin(
        &self,
        files: &[Found],
        access: Access<'a>,
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<(Start, Data)> {
        let options = self.options;
        let (start, selection) = match &self.checkpoints {
            Some(file) => {
                checkpoint::resume(file, options, (files, access.clone()), skipped, observer)?
            }
            None => {
                if let Some(left) = options
                    .checkpoint_place()
                    .map(CheckpointFile::new)
                    .filter(CheckpointFile::exists)
                {
                    observer(Event::Warning(format!(
                        "leaving {}, which a run without --no-checkpoint would finish and publish",
                        left.path().display()
                    )));
                }
                (Start::Fresh, Selection::new(files, access.clone(), skipped, observer)?)
            }
        };
        let covered = selection.inputs.len();
        let data = Data::open(options, selection, skipped, observer)?;
        // A folder that was added can change the type of a column, and a file can go bad unchanged.
        match &start {
            Start::Resumed { state, .. }
                if state.terms.features != data.recipe.features
                    || data.identities.len() < covered =>
            {
                drop(data);
                let start = Start::discarded(
                    "its files no longer give the same columns".to_owned(),
                    observer,
                );
                let selection = Selection::new(files, access, skipped, observer)?;
                Ok((start, Data::open(options, selection, skipped, observer)?))
            }
            _ => Ok((start, data)),
        }
    }

    /// The model and the checkpoint.
    fn outputs(&self) -> impl Iterator<Item = &Path> {
        let checkpoint = self.checkpoints.as_ref().map(CheckpointFile::path);
        self.options.model.as_deref().into_iter().chain(checkpoint)
    }

    /// Takes the locks, and finds out now, not after hours, if an output can't be written.
    fn claim_outputs(&self) -> Result<Vec<Lock>> {
        self.outputs().try_for_each(|path| Replacement::new(path).map(drop))?;
        let locks = self.outputs().map(Lock::take).collect::<Result<_>>()?;
        for path in self.outputs() {
            clear_leftovers(path);
            clear_leftovers(&beside(path, "rejected"));
        }
        Ok(locks)
    }

    fn refuse_overwriting(&self, inputs: &[Found]) -> Result<()> {
        for path in self.outputs() {
            if path.canonicalize().is_ok_and(|it| inputs.iter().any(|input| input.identity() == it))
            {
                return Err(Error::io(path, "write there", "it is one of the inputs"));
            }
        }
        Ok(())
    }

    /// Trains to the end, or until it must stop, in which case there is no fit.
    fn run(
        &self,
        trainer: &Trainer,
        state: &mut State,
        observer: Observer,
    ) -> Result<(Option<Fit>, StopReason)> {
        let mut saved_at = Instant::now();
        // Saving from here lets the workers read on meanwhile.
        let mut pause = |state: &State| {
            let stopping = self.reason_to_stop().is_some() && state.stop.is_none();
            if stopping || saved_at.elapsed() >= self.options.checkpoints.every {
                self.save(trainer, state)?;
                saved_at = Instant::now();
            }
            Ok(stopping)
        };
        Ok(match trainer.run(state, observer, &mut pause)? {
            Some((fit, reason)) => (Some(fit), reason),
            None => (None, self.reason_to_stop().unwrap_or(StopReason::Signal)),
        })
    }

    fn reason_to_stop(&self) -> Option<StopReason> {
        let checkpoints = &self.options.checkpoints;
        if checkpoints.stop.load(Ordering::Relaxed) {
            return Some(StopReason::Signal);
        }
        checkpoints
            .max_time
            .filter(|&most| self.started.elapsed() >= most)
            .map(|_| StopReason::MaxTime)
    }

    fn save(&self, trainer: &Trainer, state: &State) -> Result<()> {
        let Some(file) = &self.checkpoints else { return Ok(()) };
        file.save(&Checkpoint {
            settings: checkpoint::settings(self.options),
            conditions: Cow::Borrowed(&trainer.data.conditions),
            files: Cow::Borrowed(&trainer.data.identities),
            skipped: Cow::Borrowed(&trainer.data.files_skipped),
            plan: trainer.plan_hash(state),
            state: Cow::Borrowed(state),
        })
    }

    fn stopped(&self, mut report: Report) -> Error {
        report.seconds = self.started.elapsed().as_secs_f64();
        let next = if self.checkpoints.is_some() { "; run the same command to go on" } else { "" };
        Error::new(ErrorKind::Stopped, format!("{}{next}", report.stop_reason)).with_report(report)
    }
}
