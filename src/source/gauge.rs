//! The memory that one reader may hold, and what it has found that it needs.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Decoded, Found};
use crate::error::{Error, Result};
use crate::spec::PROGRAM_BYTES;

pub struct Gauge {
    room: AtomicU64,
    /// The need that was refused, or 0.
    wanted: AtomicU64,
}

impl Default for Gauge {
    fn default() -> Self {
        Self::new(u64::MAX)
    }
}

impl Gauge {
    pub fn new(room: u64) -> Self {
        Self { room: room.into(), wanted: 0.into() }
    }

    pub fn set_room(&self, room: u64) {
        self.room.store(room, Relaxed);
    }

    pub fn has_room(&self, bytes: u64) -> bool {
        bytes <= self.room.load(Relaxed)
    }

    /// Fails unless the reader may hold `bytes` in all.
    pub fn check(&self, bytes: u64) -> Decoded<()> {
        if self.has_room(bytes) {
            return Ok(());
        }
        self.wanted.store(bytes, Relaxed);
        Err("there is no room for it".into())
    }

    /// Passes on what came of reading `found`. If the gauge stopped that, `note` is told the need, and the
    /// file is not blamed.
    pub fn explain<T>(
        &self,
        result: Result<T>,
        found: &Found,
        note: impl FnOnce(u64),
    ) -> Result<T> {
        result.map_err(|error| match self.wanted.swap(0, Relaxed) {
            0 => error,
            wanted => {
                note(wanted);
                outgrown(found, wanted)
            }
        })
    }
}

/// Returns the error for a file whose reading proves to need `bytes`, which is more than was planned.
pub fn outgrown(found: &Found, bytes: u64) -> Error {
    Error::out_of_memory("for reading it", bytes + PROGRAM_BYTES).outgrown().in_file(&found.path)
}
