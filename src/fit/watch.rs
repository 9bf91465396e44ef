//! Showing progress, and obeying a signal, while a solver works between passes.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::event::{Event, Observer, Progress, Stage};
use crate::linalg::Watch;

/// The time between reports of progress.
const INTERVAL: Duration = Duration::from_millis(100);

pub struct SolveWatch<'a> {
    observer: RefCell<Observer<'a>>,
    stop: &'a AtomicBool,
    /// The memory that a factorisation may take.
    room: u64,
    shown: Cell<Instant>,
    is_abandoned: Cell<bool>,
    /// The memory that a factorisation wanted, if that was more than `room`.
    pub wanted: Cell<Option<u64>>,
}

impl<'a> SolveWatch<'a> {
    pub fn new(observer: Observer<'a>, stop: &'a AtomicBool, room: u64) -> Self {
        let (is_abandoned, wanted) = Default::default();
        Self {
            observer: observer.into(),
            stop,
            room,
            shown: Instant::now().into(),
            is_abandoned,
            wanted,
        }
    }

    /// Returns whether some computation was told to end early, so that its result is void.
    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.get()
    }
}

impl Watch for SolveWatch<'_> {
    fn goes_on(&self) -> bool {
        // A solve that is over within the interval is never abandoned.
        if self.shown.get().elapsed() >= INTERVAL {
            let progress = Progress { stage: Stage::Solving, rows: 0, total_rows: 0, loss: None };
            self.observer.borrow_mut()(Event::Progress(progress));
            self.shown.set(Instant::now());
            self.is_abandoned.update(|it| it || self.stop.load(Ordering::Relaxed));
        }
        !self.is_abandoned()
    }

    fn has_room(&self, bytes: usize) -> bool {
        if bytes as u64 > self.room {
            self.wanted.set(Some(bytes as u64));
            self.is_abandoned.set(true);
        }
        !self.is_abandoned()
    }
}
