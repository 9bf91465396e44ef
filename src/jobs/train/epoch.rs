//! The end of an epoch: validation, the stopping rules, and the model as it stands.

use std::ops::ControlFlow::{self, Break, Continue};

use super::state::{Review, State};
use super::{Pause, Trainer};
use crate::design::CONSTANT;
use crate::encode::{Counts, Part, Reads};
use crate::error::{Error, ErrorKind, Result, counted};
use crate::event::{Epoch, Event, Observer, Stage};
use crate::exec::{Chunk, plan};
use crate::filter::FilterOutcome;
use crate::fit::LossPoint;
use crate::jobs::evaluate::Scored;
use crate::model::{Fitted, Scorer, Training};
use crate::outcome::StopReason;
use crate::solver::Diverged;
use crate::solver::stop::Standing;
use crate::source::Cursor;

impl Trainer<'_> {
    /// If this pass is the first, keeps what it learnt of the data, or refuses data that can't be fitted.
    pub(super) fn keep_first_pass(&self, state: &mut State) -> Result<()> {
        if state.moments.is_some() {
            return Ok(());
        }
        if state.pass.counts.used == 0 {
            return Err(self.no_rows(&state.pass.counts));
        }
        // `max_steps` may have cut the pass short.
        if state.pass.merged == self.data.training.len() {
            self.data.recipe.response.check_variety(
                self.options.fit.objective.loss,
                &state.pass.moments.terms[CONSTANT],
            )?;
            if self.options.assignment.is_none() {
                state.terms.check_references()?;
            }
        }
        (state.moments, state.counts) =
            (Some(std::mem::take(&mut state.pass.moments)), state.pass.counts);
        Ok(())
    }

    fn no_rows(&self, counts: &Counts) -> Error {
        let skipped = counts
            .reasons()
            .map(|(rows, _, reason)| format!("{} with {reason}", counted(rows, "row")));
        let held_out =
            (counts.held_out > 0).then(|| format!("{} held out", counted(counts.held_out, "row")));
        let is_filtered = self.data.conditions != Default::default() && counts.filtered == 0;
        let filtered = is_filtered.then(|| "no other row that the filters leave".to_owned());
        let mut reasons: Vec<String> = skipped.chain(held_out).collect();
        reasons.extend(
            filtered.map(|it| if reasons.is_empty() { it.replace("other ", "") } else { it }),
        );
        let cause = if reasons.is_empty() { "no rows".to_owned() } else { reasons.join(", and ") };
        let error = Error::data(format!("there are no rows to train on: the input has {cause}"));
        match self.options.inputs.as_slice() {
            [only] => error.in_file(only),
            _ => error,
        }
    }

    /// Also ends an epoch that `max_steps` has cut short. [`Trainer::review`] comes next.
    pub(super) fn end_epoch(&self, state: &mut State) -> Result<()> {
        self.data.catalog.check_unchanged(false)?;
        self.keep_first_pass(state)?;
        let pass = std::mem::take(&mut state.pass);
        let moments = state.moments.as_ref().unwrap_or(&pass.moments);
        let loss = state.solver.loss().map(|total| total / moments.weight()).or(pass.loss());
        // `gd` reads no row in an epoch that it gives up.
        let loss = loss.or(state.train_loss).unwrap_or(f64::INFINITY);
        state.epochs += 1;
        state.review = Some(Review {
            gradient: state.solver.steepest(&pass.as_read, &self.problem(&state.layout, moments)),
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
        if is_candidate && state.check_sound().is_ok() {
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
        let epochs = state.epochs as f64;
        state.history.push(LossPoint { epochs, train: train_loss, validation: validation_loss });
        state.stop = self.stop_reason(state);
        if state.stop.is_some() && state.best.is_none() {
            state.check_sound()?;
        }
        state.review = None;
        Ok(Continue(()))
    }

    fn stop_reason(&self, state: &State) -> Option<StopReason> {
        let review = state.review.as_ref()?;
        self.rules.check(&Standing {
            converged: state.solver.converged(),
            epochs: state.epochs,
            steps: state.steps(),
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
    fn fit(&self, state: &State) -> Result<Fitted> {
        let Some(moments) = &state.moments else { return Err(self.no_rows(&state.counts)) };
        let problem = self.problem(&state.layout, moments);
        let training = Training {
            solver: self.options.fit.solver(),
            l1: self.options.fit.objective.l1,
            l2: self.options.fit.objective.l2,
            rows: state.counts.used,
            mean_target: moments.mean_target(),
            epochs: state.epochs,
            converged: state.solver.converged(),
            stop_reason: None,
            train_loss: state.train_loss.unwrap_or(0.0),
            validation_loss: None,
            rows_from: self.data.provenance(),
        };
        let fit = Fitted::new(
            &self.data.recipe,
            &state.terms,
            state.solver.solution(&problem),
            &problem,
            training,
        );
        if !fit.is_finite() {
            return Err(Diverged::Overflow.into());
        }
        Ok(fit)
    }

    /// Gives `fit` its validation loss, going on from the chunks that the review has scored.
    fn validate(
        &self,
        fit: &mut Fitted,
        state: &mut State,
        observer: Observer,
        pause: Pause,
    ) -> Result<ControlFlow<()>> {
        let scorer = Scorer::new(fit, Reads::Everything);
        let chunks = self.data.validation_chunks();
        let total_rows = plan::total_rows(&chunks);
        let data = &self.data;
        let score = |chunk: &Chunk, cursor: &mut Cursor| {
            let mut scored = Scored::default();
            scored.counts = data.read(chunk, Part::Validation, cursor, |encoded| {
                scored.add(&scorer, encoded, |_| {});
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
            if !chunk.outcome.has(FilterOutcome::KEPT) {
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
    fn from(diverged: Diverged) -> Self {
        let message = match diverged {
            Diverged::AtRate { learning_rate, steps } => format!(
                "the fit diverged after {}; use a --learning-rate below {learning_rate}",
                counted(steps, "step")
            ),
            Diverged::Overflow => {
                "the fit diverged, as its loss overflows; a column's values may span \
                too many powers of ten, or an offset may be far too large"
                    .to_owned()
            }
        };
        Error::new(ErrorKind::Diverged, message)
    }
}
