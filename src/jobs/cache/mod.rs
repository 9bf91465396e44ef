//! `--cache`: a backend that answers from each file's stored sums, and reads only the files for
//! which those are absent or no longer good enough.

mod entries;
mod extrapolation;
mod keys;
mod lookup;
mod reading;

use std::ops::ControlFlow;

use entries::{Entries, HELD_BYTES};
pub use keys::model as model_key;
use lookup::Lookup;

use crate::design::WarmStart;
use crate::error::{Result, counted};
use crate::event::Observer;
use crate::exec::{
    Allowance, Backend, Caller, Chunk, Reply, Reserved, Threads, Validated, ValidationRequest,
};

use crate::solver::{Abilities, Share};
use crate::spec::{CacheSpec, TrainSpec};
use crate::stats::{Query, RowSet};
use crate::warning::WarningCode;

pub struct Cache<'a> {
    threads: &'a Threads<'a>,
    spec: &'a CacheSpec,
    entries: Entries,
}

impl<'a> Cache<'a> {
    /// The memory that the cache holds. Its answers are the sum of the entries, one entry as it was
    /// stored and as it is moved, and the checks of the extrapolations.
    pub const RESERVED: Reserved = Reserved { bytes: HELD_BYTES as u64, answers: 6, result: 0 };

    pub fn open(spec: &'a CacheSpec, run: &TrainSpec, threads: &'a Threads) -> Result<Self> {
        let cache =
            Self { threads, spec, entries: Entries::open(&spec.folder, run, threads.data)? };
        for (file, profiler) in (0..cache.entries.files.len())
            .flat_map(|file| Some((file, threads.data.profiler.as_ref()?)))
        {
            if let Some(stored) = cache.entries.profile(file) {
                profiler.restore(cache.entries.files[file].place, cache.chunks_of(file), stored);
            }
        }
        Ok(cache)
    }

    /// Returns the optimum of the run whose files were most like these.
    pub fn last_optimum(&self) -> Option<WarmStart> {
        self.entries.last_optimum()
    }

    /// Returns the chunks of the last training file.
    pub fn last_file(&self) -> &[Chunk] {
        self.entries.files.len().checked_sub(1).map_or(&[], |file| self.chunks_of(file))
    }

    fn chunks_of(&self, file: usize) -> &[Chunk] {
        &self.threads.data.training[self.entries.files[file].chunks.clone()]
    }

    /// Leaves the cache ready for the next run, which is to start from `optimum`.
    pub fn close(&self, optimum: Option<WarmStart>, observer: Observer) -> Result<()> {
        if let Some(profiler) = &self.threads.data.profiler {
            self.entries.keep_profiles(&profiler.taken().profiles)?;
        }
        let damaged = self.entries.damaged.borrow().len() as u64;
        if damaged > 0 {
            let files = counted(damaged, "file");
            observer(
                WarningCode::CacheDamaged
                    .says(format!(
                        "the cache's entries for {files} were damaged, and have been made again"
                    ))
                    .into(),
            );
        }
        self.entries.close(optimum)
    }
}

impl Backend for Cache<'_> {
    fn abilities(&self) -> Abilities {
        Abilities { keeps_sums: true, ..self.threads.abilities() }
    }

    fn room_to_factorise(&self) -> Allowance {
        self.threads.room_to_factorise()
    }

    fn share(&self, rows: RowSet) -> Share {
        self.threads.share(rows)
    }

    fn answer(&self, query: &Query, caller: &mut dyn Caller) -> Result<Reply> {
        let partial = caller.work().1;
        let has_threads_at_work = partial.bookmark.is_none() && partial.chunks > 0;
        match Lookup::new(self, query).filter(|_| !has_threads_at_work) {
            Some(lookup) => {
                self.threads.forget_rows();
                lookup.answer(caller)
            }
            None => {
                if partial.bookmark.is_some() {
                    *partial = Default::default();
                }
                self.threads.answer(query, caller)
            }
        }
    }

    fn validate(
        &self,
        asked: ValidationRequest,
        done: usize,
        take: &mut dyn FnMut(Validated) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.threads.validate(asked, done, take)
    }
}
