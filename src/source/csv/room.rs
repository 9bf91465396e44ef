//! Sharing the memory limit among the threads that parse blocks of text.

use std::sync::{Condvar, Mutex};

use super::blocks::{BLOCK_BYTES, Block, MOST_ROW_BYTES, lines_in};
use crate::error::{Error, Result};
use crate::spec::{Machine, PROGRAM_BYTES};
use crate::sync::lock;

/// The most that a thread holds while it waits: a block with the longest row, in a buffer that has doubled.
const WAITING_BYTES: u64 = 2 * (MOST_ROW_BYTES + BLOCK_BYTES) as u64;
/// The most that any block takes. A second thread starts only past this, so that none causes a refusal.
const MOST_BYTES: u64 = 11 * (MOST_ROW_BYTES + BLOCK_BYTES) as u64;
/// Each further thread needs this much, which is enough for any block of ordinary rows.
const THREAD_BYTES: u64 = 48 << 20;

pub struct Room {
    pub threads: u64,
    whole: u64,
    free: Mutex<u64>,
    freed: Condvar,
}

/// Memory that is given back when this is dropped.
pub struct Share<'a>(&'a Room, u64);

impl Room {
    /// Each thread also holds `fetching` bytes.
    pub fn new(machine: &Machine, fetching: u64) -> Self {
        let threads = machine.threads.min(
            1 + machine.room().saturating_sub(MOST_BYTES + fetching) / (THREAD_BYTES + fetching),
        );
        let whole = machine.room() - (threads - 1) * (WAITING_BYTES + fetching);
        Self { threads, whole, free: whole.into(), freed: Condvar::new() }
    }

    /// Waits until there is memory to parse so many `columns` of `block`, and to spill them.
    pub fn take(&self, block: &Block, columns: usize, has_text: bool) -> Result<Share<'_>> {
        let (bytes, rows) = (block.bytes.len() as u64, lines_in(&block.bytes) + 1);
        // Text is in the block, in a builder that may have doubled, and twice as it is spilled. A long row is also copied as it is split into fields.
        let copies =
            2 + 4 * u64::from(has_text) + 4 * u64::from(rows < 64 || bytes > BLOCK_BYTES as u64);
        let wanted = copies * bytes + 24 * (rows * columns as u64).min(bytes);
        if wanted > self.whole {
            return Err(
                Error::out_of_memory("for parsing it", wanted + PROGRAM_BYTES).at_line(block.line)
            );
        }
        let waited = self.freed.wait_while(lock(&self.free), |free| *free < wanted);
        *waited.unwrap_or_else(|it| it.into_inner()) -= wanted;
        Ok(Share(self, wanted))
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        *lock(&self.0.free) += self.1;
        self.0.freed.notify_all();
    }
}
