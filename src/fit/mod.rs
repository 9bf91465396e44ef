//! The loop over rounds, and stopping.
//!
//! The [`State`] is the data set's facts and a list of fits. A *round* joins the requests of the
//! fits that want the same rows into one query, has a backend answer it, and hands each fit its
//! sums. Nothing here knows which solver or which backend it has.

mod chooser;
mod groups;
mod learnt;
mod model;
mod refits;
mod review;
mod round;
mod single;
mod state;
mod summary;
mod tuner;
mod watch;

use std::ops::ControlFlow::Continue;
use std::sync::atomic::AtomicBool;

pub use learnt::{Learnt, LossPoint};
pub use single::Fit;
pub use state::{STATE_TAG, State};

use crate::encode::Terms;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Observer};
use crate::exec::{Backend, Data};
use crate::model::Fitted;
use crate::solver::stop::Rules;
use crate::solver::{Abilities, SolverConfig};
use crate::spec::{FitSpec, RowOrder};

/// A callback that is shown the state whenever that is consistent, and returns whether to pause.
pub type Pause<'a> = &'a mut dyn FnMut(&State) -> Result<bool>;

/// What a run works with. It learns nothing itself: all of that is in the [`State`].
pub struct Engine<'a> {
    pub data: &'a Data,
    pub backend: &'a dyn Backend,
    /// The fits to train. They share the encoded rows, whose targets must be in the range of every
    /// fit's loss.
    pub fits: &'a [FitSpec],
    pub rules: Rules,
    pub order: RowOrder,
    /// Whether any rows are meant for validation.
    pub validates: bool,
    /// What is learnt on top of, if the run is an update and so is summed up for the next.
    pub update: Option<Update<'a>>,
    /// Set when the run must stop at once, even in the middle of a solve.
    pub stop: &'a AtomicBool,
}

#[derive(Clone, Copy)]
pub struct Update<'a> {
    /// The model that has the earlier rows' sums, unless this is the first night.
    pub earlier: Option<&'a Fitted>,
    /// How much those rows count.
    pub discount: f64,
}

impl Engine<'_> {
    fn earlier(&self) -> Option<&Fitted> {
        self.update?.earlier
    }

    /// Returns what the solvers can count on. Groups join only whole passes, and so do earlier rows, in `f64`.
    fn abilities(&self) -> Abilities {
        let own = self.backend.abilities();
        let plain = Abilities { mini_batches: false, thinning: false, precision: false, ..own };
        match self.earlier() {
            Some(_) => plain,
            None => {
                Abilities { mini_batches: own.mini_batches && self.data.recipe.by.is_none(), ..own }
            }
        }
    }

    fn setting(&self, spec: FitSpec, terms: &Terms) -> SolverConfig {
        let mut abilities = self.abilities();
        // The folds' sums must be at one point, and the precise solver knows no penalty.
        abilities.mini_batches &= spec.auto.is_none();
        abilities.precision &= terms.features.iter().all(|it| it.roughness.is_none());
        SolverConfig {
            has_one_epoch: self.rules.epochs == Some(1),
            abilities,
            is_summarised: self.update.is_some(),
            hash_bits: (!terms.hashed().is_empty()).then_some(terms.hash_bits),
            features: terms.features.len(),
            seed: self.order.seed,
            shuffle: self.order.shuffle,
            information: spec.std_errors.map(|it| it.weighting(spec.objective.loss)),
            sandwich: spec.std_errors.and_then(|it| it.sandwich()),
            absorbs: terms.absorbs(),
            earlier_steps: 0,
            is_unsampled: false,
        }
    }

    /// Returns whether `fit` is to be reviewed now. Its last review waits for the groups, which are part of its model.
    fn is_due(&self, fit: &Fit, state: &State) -> bool {
        fit.review.is_some()
            && (state.groups.is_finished() || fit.stop_reason(&self.rules).is_none())
    }

    /// Trains on from `state` until every fit has stopped, or until `pause` says so.
    pub fn run(&self, state: &mut State, observer: Observer, pause: Pause) -> Result<()> {
        loop {
            let fold = state.fold();
            let observer: Observer = &mut |event| {
                if fold.is_none() || !matches!(event, Event::Epoch(_)) {
                    observer(event)
                }
            };
            let flow = match state.next_rows() {
                _ if state.fits.iter().any(|fit| self.is_due(fit, state)) => {
                    self.review(state, observer, pause)
                }
                Some(rows) => self.round(rows, state, observer, pause),
                None if self.next_refit(state, observer) => Ok(Continue(())),
                None => return Ok(()),
            };
            let in_fold = |error: Error| match fold
                .filter(|_| error.kind() == ErrorKind::Data && error.path().is_none())
            {
                Some(fold) => error.with_postscript(&format!(" (with fold {} left out)", fold + 1)),
                None => error,
            };
            if flow.map_err(in_fold)? != Continue(()) || pause(state)? {
                return Ok(());
            }
        }
    }
}
