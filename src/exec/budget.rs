//! Sharing out the memory limit before any row is read.

use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Observer};
use crate::source::Catalog;
use crate::spec::{FOOTER_SHARE, Machine};

const MIB: u64 = 1 << 20;
/// The program's code, its main threads' stacks and the allocator's bookkeeping.
const PROGRAM_BYTES: u64 = 24 * MIB;
/// A worker's stack, and what its decompressors and its heap keep between uses.
const THREAD_BYTES: u64 = 2 * MIB;
/// Results that each worker may run ahead by, when memory allows.
const RESULTS_AHEAD: u64 = 128;

/// What a job holds, at the most, besides the streams that it reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// Once for the whole job.
    pub fixed: u64,
    /// While a worker deals with one batch.
    pub batch: u64,
    /// For the result of one chunk.
    pub result: u64,
    /// To keep every encoded row, if that would be of use.
    pub cache: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub workers: usize,
    /// For results that are being computed or are waiting to be merged.
    pub results: u64,
    /// The largest result.
    pub result: u64,
    /// For encoded rows: either 0, or enough for all of them.
    pub cache: u64,
}

impl Machine {
    /// As many workers as fit, or an error that gives the limit at which one would.
    pub fn budget(
        &self,
        catalog: &Catalog,
        chunks: usize,
        needs: Needs,
        observer: Observer,
    ) -> Result<Budget> {
        // An eighth more for the gaps that freed pages leave in the heap.
        let stream = catalog.stream_bytes.saturating_add(catalog.stream_bytes / 8);
        let worker = stream.saturating_add(THREAD_BYTES + needs.batch + needs.result);
        let plan = 3 * (chunks * size_of::<super::Chunk>()) as u64;
        let fixed = PROGRAM_BYTES
            + catalog.bytes()
            + catalog.least_footer_bytes
            + plan
            + needs.fixed
            + needs.result;
        let footers = catalog.footer_bytes.min(self.footer_room());
        let room = self.memory_limit.saturating_sub(fixed + footers);
        if room < worker {
            let least = fixed.saturating_add(worker);
            let least = least.saturating_add(catalog.footer_bytes.min(least / (FOOTER_SHARE - 1)));
            let cause = match stream > least / 2 {
                true => format!(", most of all for reading {}", catalog.hungriest.display()),
                false => String::new(),
            };
            let message = format!(
                "the memory limit of {} is too small for this job{cause}; --memory-limit {}MiB would do",
                bytesize::ByteSize(self.memory_limit),
                least / MIB + 1,
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }

        let wanted = self.threads.min(chunks.max(1) as u64);
        let workers = wanted.min(room / worker);
        if workers < wanted {
            observer(Event::Note(format!(
                "the memory limit has room for {workers} of {wanted} threads; each takes {}MiB",
                worker.div_ceil(MIB),
            )));
        }
        let mut spare = room - workers * worker;
        let cache = if needs.cache + workers * needs.result <= spare { needs.cache } else { 0 };
        spare -= cache;
        // Results are freed by another thread than made them, which leaves more gaps.
        let ahead = (spare / 2).min(RESULTS_AHEAD * workers * needs.result);
        let results = workers * needs.result + ahead;
        Ok(Budget { workers: workers as usize, results, result: needs.result, cache })
    }
}
