//! A run from start to finish: the lock, resuming, checkpoints as it goes, and publishing.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::appraisal::Appraisal;
use super::checkpoint::{self, Start};
use super::data::Data;
use super::gate::{self, Gate};
use super::inputs::{self, Selection};
use super::state::State;
use super::{Trained, Trainer, access, publish};
use crate::error::{Count, Error, ErrorKind, Result, counted};
use crate::event::{Event, Observer};
use crate::jobs::report::{self, Notes};
use crate::jobs::train::Run;
use crate::model::{Fitted, Model};
use crate::outcome::{Rejection, Report, StopReason};
use crate::paths::beside;
use crate::source::{Access, Found, Skipped};
use crate::store::{CheckpointFile, Lock, Replacement, check_replacing, clear_leftovers};

/// Fits a linear model or a GLM, and publishes it if the options name a path.
///
/// It goes on from a checkpoint if there is one for these options and files. If it is told to stop
/// or runs out of time, it writes one and returns an error of kind [`ErrorKind::Stopped`].
///
/// A fit that uses up the default epochs, or that the gate refuses, is not an error: its report says
/// why it was [`rejected`](Report::rejected), and it is saved as `PATH.rejected`.
pub fn train(options: &crate::TrainOptions, mut on_event: impl FnMut(Event)) -> Result<Trained> {
    carry_out(&Run::new(options, Vec::new())?, &mut on_event)
}

pub fn carry_out(options: &Run, on_event: Observer) -> Result<Trained> {
    let access = access(options, options.input.filters.clone())?;
    let started = Instant::now();
    let _locks = claim_outputs(options)?;
    let (mut notes, mut warnings) = (Notes::default(), Vec::new());
    let observer: Observer = &mut |event| {
        if let Event::Warning(warning) = &event {
            warnings.extend(options.outputs.report.as_ref().map(|_| warning.clone()));
        }
        on_event(event);
    };
    let outcome = gate::existing(options).and_then(|existing| {
        let checkpoints = options.outputs.checkpoint.clone().map(CheckpointFile::new);
        let gate = Gate::new(options, existing.as_ref())?;
        let job = Job { options, started, checkpoints, existing: existing.as_ref(), gate };
        job.carry_out(access, &mut notes, observer)
    });
    if let Some(path) = &options.outputs.report
        && let Err(error) =
            report::write(path, options, outcome.as_ref(), &Notes { warnings, ..notes })
    {
        // The model may be in place by now, which an error would deny.
        on_event(Event::Warning(error.to_string()));
    }
    outcome
}

/// The model, the checkpoint and the report.
fn outputs(options: &Run) -> impl Iterator<Item = PathBuf> {
    [
        options.outputs.model.clone(),
        options.outputs.checkpoint.clone(),
        options.outputs.report.clone(),
    ]
    .into_iter()
    .flatten()
}

/// Takes the locks, and finds out now, not after hours, if an output can't be written.
pub fn claim_outputs(options: &Run) -> Result<Vec<Lock>> {
    outputs(options).try_for_each(|path| Replacement::new(&path).map(drop))?;
    // The page is written even if the run fails, before the inputs are known.
    options.outputs.report.iter().try_for_each(|path| check_replacing(path, "html", &["<"]))?;
    let guarded = || outputs(options).filter(|path| Some(path) != options.outputs.report.as_ref());
    let locks = guarded().map(|path| Lock::take(&path)).collect::<Result<_>>()?;
    for path in outputs(options) {
        clear_leftovers(&path);
        clear_leftovers(&beside(&path, "rejected"));
    }
    Ok(locks)
}

struct Job<'a> {
    options: &'a Run,
    started: Instant,
    checkpoints: Option<CheckpointFile>,
    /// The model that is to be replaced.
    existing: Option<&'a Model>,
    gate: Option<Gate<'a>>,
}

impl<'a> Job<'a> {
    fn carry_out(
        &self,
        mut access: Access,
        notes: &mut Notes,
        observer: Observer,
    ) -> Result<Trained> {
        self.gate.iter().for_each(|gate| access.wants.also(gate.wants()));
        let files = inputs::find(self.options, &access, observer)?;
        self.refuse_overwriting(&files)?;
        Skipped::retrying(&self.options.input, observer, |skipped, observer| {
            let outcome = self.attempt(&files, access.clone(), skipped, notes, observer);
            outcome.map_err(|error| match error.kind() {
                ErrorKind::Stopped if error.report().is_none() => {
                    self.stopped(Report::empty(files.len(), StopReason::Signal))
                }
                _ => error,
            })
        })
    }

    fn attempt(
        &self,
        files: &[Found],
        access: Access,
        skipped: &mut Skipped,
        notes: &mut Notes,
        observer: Observer,
    ) -> Result<Trained> {
        let (start, data) = self.begin(files, access, skipped, observer)?;
        self.gate.iter().try_for_each(|gate| gate.check(&data))?;
        let trainer = Trainer::new(self.options, data, self.existing, observer)?;
        let resumed = matches!(start, Start::Resumed(_));
        let (mut state, checkpoint_discarded) = match start {
            Start::Fresh => (trainer.first_state(observer)?, None),
            Start::Discarded(reason) => (trainer.first_state(observer)?, Some(reason)),
            Start::Resumed(checkpoint) => {
                match checkpoint.state.filter(|(plan, state)| *plan == trainer.plan_hash(state)) {
                    Some((_, state)) => (state, None),
                    None => (trainer.inherit(checkpoint.header, observer)?, None),
                }
            }
        };
        if resumed {
            observer(Event::Note(format!(
                "resuming from the checkpoint, after {} and {}",
                counted(state.epochs, "epoch"),
                counted(state.pass.counts.read(), "row")
            )));
        }
        let ended = self.run(&trainer, &mut state, observer);
        notes.history.clone_from(&state.history);
        let (fit, reason) = ended?;
        let report = |fit: Option<&Fitted>, reason| Report {
            resumed,
            checkpoint_discarded: checkpoint_discarded.clone(),
            ..trainer.report(&state, fit, reason)
        };
        let Some(fit) = fit else { return Err(self.stopped(report(None, reason))) };
        let Some(appraisal) = self.appraise(&trainer, &fit, observer)? else {
            self.save(&trainer, &state)?;
            return Err(self.stopped(report(None, StopReason::Signal)));
        };

        trainer.data.catalog.check_unchanged(true)?;
        trainer.close_cache(&state, observer)?;
        let mut report = report(Some(&fit), reason);
        trainer.explain(&state, &fit, &report, observer);
        self.judge(&appraisal, &mut report, observer);
        let model = Model(fit);
        notes.calibration = appraisal.calibration;
        notes.diff = self
            .existing
            .filter(|_| self.options.outputs.report.is_some())
            .map(|it| it.diff(&model));
        let publish =
            |path| publish::publish(&model, self.existing, report.rejected, path, observer);
        let saved_at =
            self.options.outputs.model.as_deref().map(publish).transpose().inspect_err(|_| {
                // If this succeeds, the next run has only to publish. If not, the first error is the one to tell.
                let _ = self.save(&trainer, &state);
            })?;
        self.remove_checkpoint(observer);
        report.seconds = self.started.elapsed().as_secs_f64();
        Ok(Trained { model, report, saved_at })
    }

    /// Gives nothing if the run is told to stop. `max_time` is let pass, as this can't be resumed.
    fn appraise(
        &self,
        trainer: &Trainer,
        fit: &Fitted,
        observer: Observer,
    ) -> Result<Option<Appraisal>> {
        let must_stop = || self.options.host.stop.load(Ordering::Relaxed);
        let outcome = match &self.gate {
            Some(_) if fit.training.validation_loss.is_none() => {
                Err(gate::no_rows(trainer.data.conditions.validate.as_ref()))
            }
            gate => trainer.appraise(fit, gate.as_ref(), &must_stop, observer),
        };
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Data) {
            // Every later run would finish it on the same rows, and fail alike.
            self.remove_checkpoint(observer);
        }
        outcome
    }

    /// Decides whether the model is rejected.
    fn judge(&self, appraisal: &Appraisal, report: &mut Report, observer: Observer) {
        let previous = appraisal.existing.loss();
        let most = previous.zip(self.options.max_loss_increase).map(|(loss, by)| loss * (1.0 + by));
        report.previous_validation_loss = previous.filter(|loss| loss.is_finite());
        report.rejected = match report.validation_loss.zip(most) {
            _ if report.stop_reason == StopReason::NotConverged => Some(Rejection::NotConverged),
            Some((loss, most)) if loss > most => Some(Rejection::LossIncreased),
            _ => None,
        };
        if let Some(gate) = self.gate.as_ref().filter(|_| appraisal.rows_seen > 0) {
            observer(Event::Warning(format!(
                "the existing model {} was trained on {} of the {}, so the gate favours it",
                gate.path.display(),
                Count(appraisal.rows_seen),
                counted(appraisal.existing.rows, "validation row"),
            )));
        }
    }

    fn remove_checkpoint(&self, observer: Observer) {
        if let Some(Err(error)) = self.checkpoints.as_ref().map(CheckpointFile::remove) {
            observer(Event::Warning(error.to_string()));
        }
    }

    fn begin(
        &self,
        files: &[Found],
        access: Access,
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
                    .outputs
                    .unused_checkpoint
                    .clone()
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
        let data = Data::open(options, selection, self.gate.as_ref(), skipped, observer)?;
        // A folder that was added can change the type of a column, and a file can go bad unchanged.
        match &start {
            Start::Resumed(checkpoint)
                if !checkpoint.header.features.iter().eq(data
                    .recipe
                    .features
                    .iter()
                    .map(|it| &it.variables))
                    || data.identities.len() < covered =>
            {
                drop(data);
                let start = Start::discarded(
                    "its files no longer give the same columns".to_owned(),
                    observer,
                );
                let selection = Selection::new(files, access, skipped, observer)?;
                Ok((start, Data::open(options, selection, self.gate.as_ref(), skipped, observer)?))
            }
            _ => Ok((start, data)),
        }
    }

    fn refuse_overwriting(&self, inputs: &[Found]) -> Result<()> {
        for path in outputs(self.options) {
            if path.canonicalize().is_ok_and(|it| inputs.iter().any(|input| input.identity() == it))
            {
                return Err(Error::io(&path, "write there", "it is one of the inputs"));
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
    ) -> Result<(Option<Fitted>, StopReason)> {
        let mut saved_at = Instant::now();
        // Saving from here lets the workers read on meanwhile.
        let mut pause = |state: &State| {
            let stopping = self.reason_to_stop().is_some() && state.stop.is_none();
            if stopping || saved_at.elapsed() >= self.options.checkpoint_every {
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
        let checkpoints = self.options;
        if checkpoints.host.stop.load(Ordering::Relaxed) {
            return Some(StopReason::Signal);
        }
        checkpoints
            .max_time
            .filter(|&most| self.started.elapsed() >= most)
            .map(|_| StopReason::MaxTime)
    }

    fn save(&self, trainer: &Trainer, state: &State) -> Result<()> {
        let Some(file) = &self.checkpoints else { return Ok(()) };
        let header = crate::store::Header {
            settings: self.options.settings.clone(),
            conditions: trainer.data.conditions.clone(),
            files: trainer.data.identities.clone(),
            skipped: trainer.data.files_skipped.clone(),
            features: state.terms.features.iter().map(|it| it.variables.clone()).collect(),
            hashed: state.terms.hashed().iter().copied().collect(),
            fits: vec![state.learnt()],
        };
        file.save(header, checkpoint::STATE_TAG, &(trainer.plan_hash(state), state))
    }

    fn stopped(&self, mut report: Report) -> Error {
        report.seconds = self.started.elapsed().as_secs_f64();
        let next = if self.checkpoints.is_some() { "; run the same command to go on" } else { "" };
        Error::new(ErrorKind::Stopped, format!("{}{next}", report.stop_reason)).with_report(report)
    }
}
