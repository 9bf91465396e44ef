//! Starting from an earlier model's coefficients.

use std::path::Path;

use super::Trainer;
use super::state::State;
use crate::encode::{Binder, WarmStart};
use crate::error::Result;
use crate::event::{Event, Observer};

use crate::model::Model;
use crate::solver::{Solver, Span};
use crate::spec;

impl Trainer<'_> {
    /// The state of a run that has no checkpoint.
    pub(super) fn first_state(&self, observer: Observer) -> Result<State> {
        let mut state = State::new(self.options, &self.data);
        let last = self.cache.as_ref().and_then(|cache| cache.last_optimum());
        if let (Some(guess), Solver::Newton(newton)) = (last, &mut state.solver) {
            newton.start_near();
            state.guess = Some(guess);
        } else if let Some(path) = &self.options.warm_start {
            state.guess = self.guess(path, observer)?;
        }
        Ok(state)
    }

    /// The state of a run that goes on from a checkpoint's header.
    pub(super) fn inherit(
        &self,
        mut header: crate::store::Header,
        observer: Observer,
    ) -> Result<State> {
        let Some(learnt) = header.fits.pop().filter(|it| it.coefficients.is_some()) else {
            return self.first_state(observer);
        };
        Ok(State {
            guess: learnt.coefficients,
            epochs: learnt.epochs,
            best: learnt.best.filter(|_| self.rules.patience.is_some()),
            history: learnt.history,
            inherited: Some((learnt.epochs, learnt.steps)),
            ..State::hashing(header.hashed, learnt.steps, self.options, &self.data)
        })
    }

    fn guess(&self, path: &Path, observer: Observer) -> Result<Option<WarmStart>> {
        let (shown, recipe) = (path.display(), &self.data.recipe);
        if !path.exists() {
            observer(Event::Note(format!("starting cold, as {shown} does not exist yet")));
            return Ok(None);
        }
        let Model(fit) = Model::load(path)?;
        if !fit.response.has_same_link(&recipe.response) {
            let what = fit.response.describe();
            observer(Event::Warning(format!("starting cold, as {shown} is {what}")));
            return Ok(None);
        }
        // The normal equations take one pass from anywhere.
        if self.options.fit.solver() == spec::Solver::Newton
            && self.options.fit.objective.loss.is_least_squares()
        {
            return Ok(None);
        }
        let guess = fit.guess(&recipe.features);
        observer(Event::Note(match guess {
            Some(_) => format!("starting from the coefficients of {shown}"),
            None => {
                format!("starting cold, as some estimates in {shown} stand in for infinite ones")
            }
        }));
        Ok(guess)
    }
}

impl State {
    pub fn learnt(&self) -> crate::fit::Learnt {
        let (own, steps) = self.solver.learnt(&self.layout).unzip();
        let coefficients = self
            .guess
            .clone()
            .or_else(|| Some(WarmStart::new(&self.terms, self.terms.zero_gaps, own?)));
        let steps = steps.unwrap_or(0) + self.inherited.map_or(0, |it| it.1);
        crate::fit::Learnt {
            epochs: self.epochs,
            steps,
            coefficients,
            best: self.best.clone(),
            history: self.history.clone(),
        }
    }

    /// The guess, for the terms found so far.
    pub fn guessed(&self) -> Option<Vec<f64>> {
        self.guess.as_ref().map(|guess| guess.coef(&Binder::new(&self.terms)))
    }

    /// `sgd` and `newton` take their first sums at the guess, whatever terms those turn up.
    pub fn sums_at_guess(&self) -> Option<&WarmStart> {
        self.guess.as_ref().filter(|_| matches!(self.solver, Solver::Sgd(_) | Solver::Newton(_)))
    }

    /// Comes before each request, and before each step. The others need a pass of their own first.
    pub fn hand_over_guess(&mut self) {
        let Some(coef) = self.guessed() else { return };
        match (self.solver.span(), &mut self.solver) {
            (Span::Survey, Solver::Gd(_)) | (Span::Sample | Span::Online, Solver::Hashed(_)) => {
                return;
            }
            (_, Solver::Gd(gd)) => gd.start_from(&coef, &self.layout),
            (_, Solver::Hashed(hashed)) => {
                let Some(WarmStart { features, table: Some(table), .. }) = self.guess.take() else {
                    return;
                };
                let scales =
                    features.iter().enumerate().filter_map(|(at, it)| Some((at, it.scale?)));
                let is_alike = table.slots.bits() == self.terms.hash_bits
                    && scales.clone().map(|it| it.0).eq(self.terms.hashed().iter().copied());
                if let Some(scale) = scales.clone().next().filter(|_| is_alike) {
                    hashed.start_from(coef, &table, scale);
                }
            }
            (_, solver) => {
                if let Some(start) = solver.start() {
                    return start.start_from(coef);
                }
            }
        }
        self.guess = None;
    }
}
