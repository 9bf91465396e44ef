//! The end of an epoch: validation, the stopping rules, and the model as it stands.

use std::ops::ControlFlow::{self, Break, Continue};

use super::state::{Review, State};
use super::{Pause, Trainer};
use crate::encode::{Counts, Part};
use crate::error::{Error, ErrorKind, Result, counted};
use crate::evaluate::Scored;
use crate::event::{Epoch, Event, Observer, Stage};
use crate::model::{Fit, Scorer, Training};
use crate::pipeline::{Chunk, plan};
use crate::solver::stop::{Standing, StopReason};
use crate::solver::{Diverged, Scaling};
use crate::source::Cursor;

impl Trainer<'_> {
    /// Keeps what a pass learnt of the data, and makes way for the next.
    pub(super) fn end_pass(&self, state: &mut State) -> Result<()> {
        let mut pass = std::mem::take(&mut state.pass);
        if state.moments.is_some() {
            return Ok(());
        }
        if pass.counts.used == 0 {
            return Err(self.no_rows(&pass.counts));
        }
        pass.as_read.grow(state.layout.terms);
        (state.moments, state.counts) = (Some(pass.as_read), pass.counts);
        Ok(())
    }

    fn no_rows(&self, counts: &Counts) -> Error {
        let reasons = [
            (counts.missing_target, "with no target"),
            (counts.missing_feature, "with a missing feature, under --missing drop"),
            (counts.held_out, "held out"),
        ];
        let reasons: Vec<String> = (reasons.into_iter().filter(|&(rows, _)| rows > 0))
            .map(|(rows, reason)| format!("{} {reason}", counted(rows, "row")))
            .collect();
        let cause = if reasons.is_empty() { "no rows".to_owned() } else { reasons.join(", and ") };
        let error = Error::data(format!("there are no rows to train on: the input has {cause}"));
        match self.options.inputs.as_slice() {
            [only] => error.in_file(only),
            _ => error,
        }
    }

    /// Also ends an epoch that `max_steps` has cut short. [`Trainer::review`] comes next.
    pub(super) fn end_epoch(&self, state: &mut State) -> Result<()> {
        self.data.catalog.check_unchanged()?;
        let (loss, as_read) = (state.pass.loss().unwrap_or(0.0), state.pass.as_read.clone());
        self.end_pass(state)?;
        state.epochs += 1;
        let scaling =
            state.moments.as_ref().map(|moments| Scaling::standard(moments, &state.layout));
        let sums =
            scaling.map_or(Vec::new(), |it| it.scaled_gradient(&as_read.gradient, &state.layout));
        state.review = Some(Review {
            gradient: sums
                .iter()
                .fold(0.0, |largest, sum| (sum / as_read.rows()).abs().max(largest)),
            previous_loss: state.train_loss.replace(loss),
            ..Review::default()
        });
        Ok(())
    }

    /// Validates the epoch that has ended, if that is called for, and decides whether to stop.
    /// Breaks if `pause` asks to, with the validation still under way.
    pub(super) fn review(
        &self,
        state: &mut State,
        observer: Observer,
        pause: Pause,
    ) -> Result<ControlFlow<()>> {
        let mut validation_loss = None;
        // A decaying rate may yet bring back a fit that has strayed, but that fit is no candidate.
        let is_candidate = self.rules.patience.is_some() || self.stop_reason(state).is_some();
        if is_candidate && state.solver.check_end(&state.layout).is_ok() {
            let mut fit = self.fit(state)?;
            if self.options.validates()
                && self.validate(&mut fit, state, observer, pause)?.is_break()
            {
                return Ok(Break(()));
            }
            validation_loss = fit.training.validation_loss;
            // With no validation rows, each model is as good as the last.
            if state
                .best
                .as_ref()
                .is_none_or(|best| validation_loss <= best.training.validation_loss)
            {
                state.best = Some(fit);
            }
        }
        let train_loss = state.train_loss.unwrap_or(0.0);
        observer(Event::Epoch(Epoch { number: state.epochs, train_loss, validation_loss }));
        state.stop = self.stop_reason(state);
        if state.stop.is_some() && state.best.is_none() {
            state.solver.check_end(&state.layout)?;
        }
        state.review = None;
        Ok(Continue(()))
    }

    fn stop_reason(&self, state: &State) -> Option<StopReason> {
        let review = state.review.as_ref()?;
        self.rules.check(&Standing {
            converged: state.solver.converged(),
            epochs: state.epochs,
            steps: state.solver.steps(),
            gradient: review.gradient,
            loss: state.train_loss?,
            previous_loss: review.previous_loss,
            epochs_since_best: state
                .best
                .as_ref()
                .map_or(0, |it| state.epochs - it.training.epochs),
        })
    }

    /// The model as it stands.
    fn fit(&self, state: &State) -> Result<Fit> {
        let (Some(solution), Some(moments)) =
            (state.solver.solution(&state.layout), &state.moments)
        else {
            return Err(self.no_rows(&state.counts));
        };
        let training = Training {
            solver: self.options.solver,
            rows: state.counts.used,
            epochs: state.epochs,
            converged: state.solver.converged(),
            stop_reason: None,
            train_loss: state.train_loss.unwrap_or(0.0),
            validation_loss: None,
        };
        let fit = Fit::new(self.options, &state.terms, solution, moments, training);
        if !fit.is_finite() {
            return Err(Diverged { learning_rate: None, steps: state.solver.steps() }.into());
        }
        Ok(fit)
    }

    /// Gives `fit` its validation loss, going on from the chunks that the review has scored.
    fn validate(
        &self,
        fit: &mut Fit,
        state: &mut State,
        observer: Observer,
        pause: Pause,
    ) -> Result<ControlFlow<()>> {
        let scorer = Scorer::new(fit);
        let chunks = self.data.validation_chunks();
        let total_rows = plan::total_rows(&chunks);
        let score = |chunk: &Chunk, cursor: &mut Cursor| {
            let mut scored = Scored::default();
            scored.counts = self.data.read(chunk, Part::Validation, cursor, |encoded| {
                scored.add(&scorer, encoded);
                Ok(())
            })?;
            Ok(scored)
        };
        let first = state.review.as_ref().map_or(0, |review| review.merged);
        let mut paused = false;
        self.pipeline.run(&chunks[first..], Scored::BYTES, score, |chunk, scored| {
            let review = state.review.get_or_insert_default();
            review.merged += 1;
            review.scored.merge(&scored);
            if self.data.is_validation(chunk) {
                review.file_counts.merge(&scored.counts);
            }
            observer(review.scored.progress(Stage::Validating, total_rows));
            paused = pause(state)?;
            Ok(if paused { Break(()) } else { Continue(()) })
        })?;
        let Some(review) = state.review.as_ref().filter(|_| !paused) else { return Ok(Break(())) };
        if state.best.is_none() {
            scorer.warn(&review.scored.surprises, "validation row", observer);
        }
        state.validation_counts = review.file_counts;
        fit.training.validation_loss = review.scored.loss()?;
        Ok(Continue(()))
    }
}

impl From<Diverged> for Error {
    fn from(Diverged { learning_rate, steps }: Diverged) -> Self {
        let advice = match learning_rate {
            Some(rate) => format!("use a --learning-rate below {rate}"),
            None => "a column's values may span too many powers of ten".to_owned(),
        };
        let steps = counted(steps, "step");
        Error::new(ErrorKind::Diverged, format!("the fit diverged after {steps}; {advice}"))
    }
}
