//! Threads that a solver may be lent for work that falls into independent parts.

use std::sync::Mutex;

use crate::sync::lock;

pub trait Crew {
    /// Runs `work` on this thread and on any others, and returns once they have all ended.
    fn share(&self, work: &(dyn Fn() + Sync));
}

/// The crew of the calling thread alone.
pub struct Alone;

impl Crew for Alone {
    fn share(&self, work: &(dyn Fn() + Sync)) {
        work();
    }
}

impl dyn Crew + '_ {
    /// Returns what `work` makes of each part, in order. The result does not depend on which thread takes which.
    pub fn map<T: Send, U: Send>(&self, parts: Vec<T>, work: impl Fn(T) -> U + Sync) -> Vec<U> {
        let (left, done) = (Mutex::new(parts.into_iter().enumerate()), Mutex::new(Vec::new()));
        self.share(&|| {
            for (at, part) in std::iter::from_fn(|| lock(&left).next()) {
                let result = work(part);
                lock(&done).push((at, result));
            }
        });
        let mut done = std::mem::take(&mut *lock(&done));
        done.sort_unstable_by_key(|it| it.0);
        done.into_iter().map(|it| it.1).collect()
    }
}
