//! The threads that help a solver with the rows that it is fed, while the workers read on.

use std::cell::OnceCell;

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::solver::Crew;

/// A step has few parts, and waking more threads for them would cost more than it saved.
const MOST_HELPERS: usize = 7;

pub struct Helpers {
    count: usize,
    /// Most fits need none, so they are started when they are first wanted.
    pool: OnceCell<Option<ThreadPool>>,
}

impl Helpers {
    /// Returns the helpers that make the calling thread as strong as so many `workers`.
    pub fn new(workers: usize) -> Self {
        Self { count: workers.saturating_sub(1).min(MOST_HELPERS), pool: OnceCell::new() }
    }
}

impl Crew for Helpers {
    fn share(&self, work: &(dyn Fn() + Sync)) {
        let start = || {
            ThreadPoolBuilder::new()
                .num_threads(self.count)
                .thread_name(|it| format!("helper-{it}"))
                .build()
                .ok()
        };
        // Without helpers the work is only slower.
        match self.pool.get_or_init(|| (self.count > 0).then(start).flatten()) {
            Some(pool) => pool.in_place_scope(|scope| {
                scope.spawn_broadcast(|_, _| work());
                work();
            }),
            None => work(),
        }
    }
}
