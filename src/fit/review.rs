//! The end of an epoch: the model as it stands, its validation, and the stopping rules.

use std::ops::ControlFlow::{self, Break, Continue};

use super::{Engine, Fit, LossPoint, Pause, State};
use crate::encode::Reads;
use crate::error::Result;
use crate::event::{Epoch, Event, Observer, Stage};
use crate::exec::ValidationRequest;
use crate::model::{Fitted, Members, Scorer};
use crate::solver::Diverged;

impl Engine<'_> {
    /// Reviews each fit whose epoch has ended, and decides whether it stops. It breaks if `pause`
    /// asks to, with the validation still under way.
    pub(super) fn review(
        &self,
        state: &mut State,
        observer: Observer,
        pause: Pause,
    ) -> Result<ControlFlow<()>> {
        let candidate = |fit: &Fit| self.is_candidate(fit).then(|| self.model(fit, state));
        let mut models =
            state.fits.iter().map(|fit| candidate(fit).transpose()).collect::<Result<Vec<_>>>()?;
        if (self.validates || state.fold().is_some())
            && self.validate(&mut models, state, observer, pause)?.is_break()
        {
            return Ok(Break(()));
        }
        for (fit, model) in state.fits.iter_mut().zip(models).filter(|it| it.0.review.is_some()) {
            self.conclude(fit, model, observer)?;
        }
        Ok(Continue(()))
    }

    /// Returns whether the fit, as its epoch has left it, could be the model that is published.
    fn is_candidate(&self, fit: &Fit) -> bool {
        let is_wanted = self.rules.patience.is_some() || fit.stop_reason(&self.rules).is_some();
        // A decaying rate may yet bring back a fit that has diverged, but it is no candidate now.
        fit.review.is_some() && is_wanted && fit.check_sound().is_ok()
    }

    fn conclude(&self, fit: &mut Fit, model: Option<Fitted>, observer: Observer) -> Result<()> {
        let validation_loss = model.as_ref().and_then(|it| it.training.validation_loss);
        // With no validation rows, each model is as good as the last. A tie is no gain, unless the fit has now converged.
        let is_better = |best: &Fitted| {
            let least = best.training.validation_loss;
            validation_loss < least
                || (validation_loss == least && (least.is_none() || fit.converged()))
        };
        if model.is_some() && fit.best.as_ref().is_none_or(is_better) {
            fit.best = model;
        }
        let (number, train_loss) = (fit.epochs, fit.train_loss.unwrap_or(0.0));
        observer(Event::Epoch(Epoch { number, train_loss, validation_loss }));
        fit.history.push(LossPoint {
            epochs: number as f64,
            train: train_loss,
            validation: validation_loss,
        });
        fit.stop = fit.stop_reason(&self.rules);
        match &mut fit.best {
            Some(best) => best.training.stop_reason = fit.stop,
            None if fit.stop.is_some() => fit.check_sound()?,
            None => {}
        }
        fit.review = None;
        Ok(())
    }

    /// Returns the model as it stands.
    fn model(&self, fit: &Fit, State { facts, groups, refits, .. }: &State) -> Result<Fitted> {
        let Some(moments) = &facts.moments else { return Err(self.data.no_rows(&facts.counts)) };
        let rows = facts.counts.used + facts.past.as_ref().map_or(0, |it| it.moments.rows);
        let mut model =
            fit.model(&self.data.recipe, &facts.terms, moments, rows, self.data.provenance());
        if let Some(by) = &self.data.recipe.by {
            model.members = Some(Members { by: Some(by.clone()), all: groups.members(by) }.into());
        }
        if let Some((conventions, column)) =
            model.conventions.as_mut().zip(facts.counts.unnormalised)
        {
            conventions.unnormalised = Some(self.data.recipe.columns[column].clone());
        }
        let paths = [
            fit.chooser.cross_validation.as_ref().map(|it| &it.path),
            refits.as_ref().map(|it| &it.path),
        ];
        paths.into_iter().flatten().flatten().for_each(|it| model.set_path(it));
        if let Some(earlier) = self.earlier() {
            model.training.rows_from.add(&earlier.training.rows_from);
            model.measures.iter_mut().for_each(|it| it.log_likelihood = None);
        }
        if model.is_sound() { Ok(model) } else { Err(Diverged::Overflow.into()) }
    }

    /// Gives each of `models` its validation loss, in one pass that resumes from the state's.
    /// `models` has a place for each fit.
    fn validate(
        &self,
        models: &mut [Option<Fitted>],
        state: &mut State,
        observer: Observer,
        pause: Pause,
    ) -> Result<ControlFlow<()>> {
        let scorers =
            Vec::from_iter(models.iter().flatten().map(|it| Scorer::new(it, Reads::Everything)));
        if scorers.is_empty() {
            return Ok(Continue(()));
        }
        state.validation.scores.resize_with(scorers.len(), Default::default);
        let mut flow = Continue(());
        let asked =
            ValidationRequest { scorers: &scorers, fold: state.fold().zip(models[0].as_ref()) };
        self.backend.validate(asked, state.validation.chunks, &mut |chunk| {
            let validation = &mut state.validation;
            validation.chunks += 1;
            validation.scores.iter_mut().zip(&chunk.scores).for_each(|(all, it)| all.merge(it));
            if chunk.is_apart {
                validation.counts_apart.merge(&chunk.scores[0].counts);
            }
            observer(validation.scores[0].progress(Stage::Validating, chunk.total_rows));
            flow = if pause(state)? { Break(()) } else { Continue(()) };
            Ok(flow)
        })?;
        if flow.is_break() {
            return Ok(flow);
        }
        let validation = std::mem::take(&mut state.validation);
        state.facts.validation_counts = validation.counts_apart;
        let validated =
            state.fits.iter().zip(models).filter_map(|(fit, it)| Some((fit, it.as_mut()?)));
        for ((fit, model), (scorer, scored)) in validated.zip(scorers.iter().zip(validation.scores))
        {
            if fit.best.is_none() {
                state.facts.unmet = scorer.unmet(&scored.unseen, "validation row");
            }
            // The job reports an overflow, unless its checks of the data find the cause.
            model.training.validation_loss = scored.loss().unwrap_or(Some(f64::MAX));
            model.validation_rows = scored.errors.rows;
            state.facts.held_out = (scored.errors.deviance, scored.errors.weight);
        }
        Ok(Continue(()))
    }
}
