//! Carrying out a plan.
//!
//! ```text
//! reader ─▶ bounded channels ─▶ rayon workers: decode, encode, sum ─▶ reader ─▶ merge, in order
//! ```
//!
//! The channels carry chunks that are still to be decoded. Decoding is most of the work, so every
//! core does it, and a batch is used while it is in that core's cache.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::Mutex;

use crossbeam_channel::bounded;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::reader::{Done, QUEUE_DEPTH, Reader};
use super::schedule::Scheduler;
use super::{Budget, Chunk};

use crate::error::{Error, ErrorKind, Result, caught};
use crate::source::{Catalog, Cursor};
use crate::sync::lock;

/// What a worker makes of a chunk.
pub trait Product: Send {
    /// Returns the memory that the product holds.
    fn bytes(&self) -> usize;
}

pub struct Pipeline {
    pool: ThreadPool,
    /// Each worker has a cursor, which keeps its place from one step to the next.
    cursors: Vec<Mutex<Cursor>>,
    budget: Cell<Budget>,
}

impl Pipeline {
    pub fn new(budget: Budget) -> Result<Self> {
        return_freed_memory();
        let pool = ThreadPoolBuilder::new().num_threads(budget.workers);
        let pool =
            pool.thread_name(|index| format!("worker-{index}")).build().map_err(|error| {
                Error::new(
                    ErrorKind::Limit,
                    format!("cannot start the workers: {error}; lower --threads"),
                )
            })?;
        let cursors = (0..pool.current_num_threads()).map(|_| Mutex::default()).collect();
        Ok(Self { pool, cursors, budget: budget.into() })
    }

    pub fn budget(&self) -> Budget {
        self.budget.get()
    }

    /// Goes on under another budget, with no more workers than before.
    pub fn narrow(&self, mut budget: Budget) {
        budget.workers = budget.workers.min(self.budget().workers);
        for idle in &self.cursors[budget.workers..] {
            *lock(idle) = Cursor::default();
        }
        self.budget.set(budget);
        return_freed_memory();
    }

    /// Frees what the cursors hold, and makes `catalog` plan for the rows that have outgrown its estimates.
    pub fn start_again(&self, catalog: &Catalog) {
        self.cursors.iter().for_each(|it| *lock(it) = Cursor::default());
        catalog.adopt_measures();
    }

    /// Does as [`Pipeline::run`], but goes on under the budget from `replan` whenever rows outgrow the last.
    pub fn run_adapting<T: Product>(
        &self,
        (catalog, mut chunks): (&Catalog, &[Chunk]),
        usual_bytes: u64,
        replan: impl Fn() -> Result<Budget>,
        work: impl Fn(&Chunk, &mut Cursor) -> Result<T> + Sync,
        mut merge: impl FnMut(&Chunk, T) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        loop {
            let mut done = 0;
            match self.run(chunks, usual_bytes, &work, |chunk, product| {
                merge(chunk, product).inspect(|_| done += 1)
            }) {
                Err(error) if error.is_outgrown() => {
                    self.start_again(catalog);
                    self.narrow(replan().map_err(|it| it.blaming(&error))?);
                }
                ended => return ended,
            }
            chunks = &chunks[done..];
        }
    }

    /// Runs `work` on each chunk in parallel, and `merge` on the products in order, on this thread.
    /// It ends early if `merge` breaks or at the first error in that order, and leaves no worker
    /// running. A product is expected to hold about `usual_bytes`.
    pub fn run<T: Product>(
        &self,
        chunks: &[Chunk],
        usual_bytes: u64,
        work: impl Fn(&Chunk, &mut Cursor) -> Result<T> + Sync,
        mut merge: impl FnMut(&Chunk, T) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let budget = self.budget();
        let (workers, cursors) = (budget.workers, &self.cursors[..budget.workers]);
        let (queues, inboxes): (Vec<_>, Vec<_>) =
            (0..workers).map(|_| bounded(QUEUE_DEPTH)).unzip();
        let (finish, done) = bounded(workers * QUEUE_DEPTH);
        let (ordered, products) = bounded(0);
        let positions = cursors.iter().map(|cursor| lock(cursor).position()).collect();
        let schedule = Scheduler::new(chunks, positions);
        let reader =
            Reader { schedule, chunks: chunks.len(), budget, usual_bytes, queues, done, ordered };

        let serve = |worker: usize| {
            let Some(mut cursor) = cursors.get(worker).map(lock) else { return };
            cursor.keep_to(budget.decoding);
            for chunk in &inboxes[worker] {
                let result = caught(|| work(&chunks[chunk], &mut cursor))
                    .unwrap_or_else(|panic| Err(internal(&panic)));
                let bytes = result.as_ref().map_or(0, T::bytes) as u64;
                if finish.send(Done { worker, chunk, bytes, result }).is_err() {
                    return;
                }
            }
        };
        self.pool.in_place_scope(|pool| {
            pool.spawn_broadcast(|_, thread| serve(thread.index()));
            std::thread::scope(|threads| {
                threads.spawn(|| reader.run());
                // Leaving the loop drops `products`, which ends the reader and then the workers.
                for (chunk, product) in chunks.iter().zip(products) {
                    if merge(chunk, product?)?.is_break() {
                        break;
                    }
                }
                Ok(())
            })
        })
    }
}

/// What one thread has freed, such as a parser of CSV, is no use to another until the allocator gives it back.
pub(super) fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call takes no pointers, and locks each heap that it trims.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Returns the error for a worker's panic. A decoder's panic has been blamed on its file by now, so
/// any other is our own fault.
fn internal(panic: &str) -> Error {
    let message = format!("internal error: {panic}; please report it, as the data is not at fault");
    Error::new(ErrorKind::Internal, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::FilterOutcome;

    impl Product for () {
        fn bytes(&self) -> usize {
            0
        }
    }

    #[test]
    fn a_panic_in_a_worker_is_an_internal_error() {
        let pipeline =
            Pipeline::new(Budget { workers: 2, results: 2, result: 1, cache: 0, decoding: 0 })
                .unwrap();
        let chunks = [Chunk { rows: 0..1, opens: true, outcome: FilterOutcome::KEPT }];
        let work = |_: &Chunk, _: &mut Cursor| -> Result<()> { panic!("a broken invariant") };
        let error =
            pipeline.run(&chunks, 1, work, |_, ()| Ok(ControlFlow::Continue(()))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(error.to_string().contains("a broken invariant"));
    }
}
