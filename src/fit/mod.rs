//! The loop over rounds, and stopping.
//!
//! The [`State`] is the data set's facts and a list of fits. A *round* joins the requests of the
//! fits that want the same rows into one query, has a backend answer it, and hands each fit its
//! sums. Nothing here knows which solver or which backend it has.

mod learnt;
mod review;
mod round;
mod single;
mod state;
mod watch;

use std::ops::ControlFlow::Continue;
use std::sync::atomic::AtomicBool;

pub use learnt::{Learnt, LossPoint};
pub use single::Fit;
pub use state::{STATE_TAG, State};

use crate::error::Result;
use crate::event::Observer;
use crate::exec::{Backend, Data};
use crate::solver::stop::Rules;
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
    /// Set when the run must stop at once, even in the middle of a solve.
    pub stop: &'a AtomicBool,
}

impl Engine<'_> {
    /// Trains on from `state` until every fit has stopped, or until `pause` says so.
    pub fn run(&self, state: &mut State, observer: Observer, pause: Pause) -> Result<()> {
        loop {
            let flow = match state.next_rows() {
                _ if state.fits.iter().any(|fit| fit.review.is_some()) => {
                    self.review(state, observer, pause)?
                }
                Some(rows) => self.round(rows, state, observer, pause)?,
                None => return Ok(()),
            };
            if flow != Continue(()) || pause(state)? {
                return Ok(());
            }
        }
    }
}
