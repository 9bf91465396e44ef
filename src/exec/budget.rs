//! Sharing out the memory limit before any row is read.

use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Observer};
use crate::source::Catalog;
use crate::spec::{FOOTER_SHARE, Machine, PROGRAM_BYTES};

const MIB: u64 = 1 << 20;

/// Memory allowed for a worker's stack, and for what its decompressors and heap keep between uses.
const THREAD_BYTES: u64 = 2 * MIB;
/// The number of results that each worker may run ahead by, when memory allows.
const RESULTS_AHEAD: u64 = 128;

/// The most memory, in bytes, that a job needs besides the streams that it reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// Memory that is needed once for the whole job.
    pub fixed: u64,
    /// The part of `fixed` that is needed only between passes, when there are no batches or results.
    pub between: u64,
    /// Memory that a worker needs while it processes one batch.
    pub batch: u64,
    /// Memory for the result of one chunk.
    pub result: u64,
    /// Memory that is taken as a share of the limit: this many eighths, up to `most_shared`.
    pub eighths: u64,
    pub most_shared: u64,
    /// Memory to cache every encoded row, if the job would benefit from that.
    pub cache: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub workers: usize,
    /// Memory for results that are being computed or are waiting to be merged.
    pub results: u64,
    /// Size of the largest result of one chunk.
    pub result: u64,
    /// Memory for caching encoded rows: either 0, or enough for all of them.
    pub cache: u64,
    /// Memory that each worker may decode in.
    pub decoding: u64,
}

impl Machine {
    /// Shares the memory limit among as many workers as fit. If none fits, the error names a limit
    /// at which one would, by what is known so far.
    pub fn budget(
        &self,
        catalog: &Catalog,
        chunks: usize,
        needs: Needs,
        observer: Observer,
    ) -> Result<Budget> {
        // Add an eighth for the heap fragmentation that freed pages leave.
        let stream = catalog.stream_bytes().saturating_add(catalog.stream_bytes() / 8);
        let worker = stream.saturating_add(THREAD_BYTES + needs.batch + needs.result);
        let plan = 3 * (chunks * size_of::<super::Chunk>()) as u64;
        let fixed = PROGRAM_BYTES
            + catalog.bytes()
            + catalog.least_footer_bytes
            + plan
            + needs.fixed
            + needs.result
            - needs.between.min(needs.result);
        let footers = catalog.footer_bytes.min(self.footer_room());
        let shared = needs.most_shared.min(self.memory_limit / 8 * needs.eighths);
        let room = self.memory_limit.saturating_sub(fixed + footers + shared);
        let lent = |workers: u64| {
            (workers * (needs.batch + needs.result)).min(needs.between.saturating_sub(needs.result))
        };
        let of_workers = |workers: u64| workers.saturating_mul(worker) - lent(workers);

        if room < of_workers(1) {
            let least = fixed.saturating_add(of_workers(1));
            // An eighth is left out for the footers.
            let least = least
                .saturating_add(needs.most_shared.min(least / (7 - needs.eighths) * needs.eighths));
            let least = least.saturating_add(catalog.footer_bytes.min(least / (FOOTER_SHARE - 1)));
            let cause = match stream > least / 2 {
                true => {
                    format!(", most of all for reading {}", catalog.sizes().hungriest.display())
                }
                false => String::new(),
            };
            let least = least / MIB + 1;
            // The rows that are still to come may be larger again, and each try would find only the next of them.
            let advice = match catalog.sizes().is_uneven {
                true => format!(
                    "try --memory-limit {}MiB as it needs {least}MiB at least",
                    least + least / 2
                ),
                false => format!("it needs --memory-limit {least}MiB at least"),
            };
            let limit = bytesize::ByteSize(self.memory_limit);
            let message =
                format!("the memory limit of {limit} is too small for this job{cause}; {advice}");
            return Err(Error::new(ErrorKind::Limit, message));
        }

        let wanted = self.threads.min(chunks.max(1) as u64);
        let workers = (1..=wanted).take_while(|&it| of_workers(it) <= room).last().unwrap_or(1);
        if workers < wanted {
            observer(Event::Note(format!(
                "the memory limit has room for {workers} of {wanted} threads; each takes {}MiB",
                worker.div_ceil(MIB),
            )));
        }
        let mut spare = room - of_workers(workers);
        let cache = if needs.cache + workers * needs.result <= spare { needs.cache } else { 0 };
        spare -= cache;
        // Use only half the spare memory: results are freed by a different thread from the one that
        // made them, which fragments the heap more.
        let ahead = (spare / 2).min(RESULTS_AHEAD * workers * needs.result);
        let results = workers * needs.result + ahead;
        // What is still spare lets a page be larger than its footer suggests, with no new plan.
        let decoding = catalog.sizes().decoding + (spare - 2 * ahead) / (2 * workers);
        Ok(Budget { workers: workers as usize, results, result: needs.result, cache, decoding })
    }
}
