//! The end of an epoch: validation, the stopping rules, and the model as it stands.

use super::Trainer;
use super::state::State;
use crate::encode::{Counts, Part};
use crate::error::{Error, ErrorKind, Result, counted};
use crate::evaluate::{Scored, score_chunks};
use crate::event::{Epoch, Event, Observer, Stage};
use crate::model::{Fit, Scorer, Training};
use crate::pipeline::Chunk;
use crate::solver::stop::Standing;
use crate::solver::{Diverged, Scaling};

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

    /// Also ends an epoch that `max_steps` has cut short.
    pub(super) fn end_epoch(&self, state: &mut State, observer: Observer) -> Result<()> {
        let (loss, rows) = (state.pass.loss().unwrap_or(0.0), state.pass.as_read.rows());
        let gradient = state.pass.as_read.gradient.clone();
        self.end_pass(state)?;
        state.epochs += 1;
        let previous_loss = state.train_loss.replace(loss);

        let mut validation_loss = None;
        // A decaying rate may yet bring back a fit that has strayed, but that fit is no candidate.
        if self.rules.patience.is_some() && state.solver.check_end(&state.layout).is_ok() {
            let fit = self.fit(state, observer)?;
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
        observer(Event::Epoch(Epoch { number: state.epochs, train_loss: loss, validation_loss }));

        let scaling =
            state.moments.as_ref().map(|moments| Scaling::standard(moments, &state.layout));
        let gradient =
            scaling.map_or(Vec::new(), |it| it.scaled_gradient(&gradient, &state.layout));
        state.stop = self.rules.check(&Standing {
            converged: state.solver.converged(),
            epochs: state.epochs,
            steps: state.solver.steps(),
            gradient: gradient.iter().fold(0.0, |largest, sum| (sum / rows).abs().max(largest)),
            loss,
            previous_loss,
            epochs_since_best: state
                .best
                .as_ref()
                .map_or(0, |it| state.epochs - it.training.epochs),
        });
        if state.stop.is_some() && state.best.is_none() {
            state.best = Some(self.fit(state, observer)?);
        }
        Ok(())
    }

    /// The model as it stands, scored on the validation rows.
    fn fit(&self, state: &mut State, observer: Observer) -> Result<Fit> {
        state.solver.check_end(&state.layout)?;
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
        let mut fit = Fit::new(self.options, &state.terms, solution, moments, training);
        if !fit.is_finite() {
            return Err(Diverged { learning_rate: None, steps: state.solver.steps() }.into());
        }
        if self.options.validates() {
            let scorer = Scorer::new(&fit);
            let held_out =
                if self.options.holdout.is_some() { &self.data.training[..] } else { &[] };
            let mut scored = self.validate(&scorer, held_out, observer)?;
            let files = self.validate(&scorer, &self.data.validation, observer)?;
            scored.merge(&files);
            if state.best.is_none() {
                scorer.warn(&scored.surprises, "validation row", observer);
            }
            state.validation_counts = files.counts;
            fit.training.validation_loss = scored.loss()?;
        }
        Ok(fit)
    }

    fn validate(&self, scorer: &Scorer, chunks: &[Chunk], observer: Observer) -> Result<Scored> {
        score_chunks(
            &self.pipeline,
            chunks,
            Stage::Validating,
            observer,
            |chunk, cursor, scored| {
                let counts = self.data.read(chunk, Part::Validation, cursor, |encoded| {
                    scored.add(scorer, encoded);
                    Ok(())
                })?;
                scored.counts = counts;
                Ok(())
            },
        )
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
