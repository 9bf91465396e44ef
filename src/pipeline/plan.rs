//! Cutting rows into chunks, and putting the chunks in order.
//!
//! A chunk's rows are summed by one worker from first to last, and the chunks' sums are merged in
//! the plan's order. The plan follows from row counts, the options and the seed alone, which is why
//! threads and memory never change a result.

use std::ops::Range;

use crate::random::Random;
use crate::source::SourceFile;

/// Values decoded at once: about what fits in a core's own cache.
const BATCH_VALUES: usize = 1 << 18;
const CHUNK_BATCHES: u64 = 8;
/// Runs of chunks are shuffled whole, as a seek into Parquet costs as much as several chunks. A run
/// has at least this many, and is cut inside a partition only at four times as many.
const RUN_CHUNKS: usize = 8;
/// A seek reads the header of every page before it, so a partition is cut at most this often.
const RUNS_PER_PARTITION: usize = 16;
/// The first mini-batch, in chunks.
const FIRST_STEP_CHUNKS: u64 = 4;
/// Each later one has this many times the rows before it.
const STEP_GROWTH: u64 = 1;

/// Rows in a decoded batch of this many columns.
pub fn batch_rows(columns: usize) -> usize {
    1 << (BATCH_VALUES / columns.max(1)).clamp(256, 8192).ilog2()
}

pub fn chunk_rows(batch_rows: usize) -> u64 {
    CHUNK_BATCHES * batch_rows as u64
}

/// Part of one partition, or several small ones whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    pub rows: Range<u64>,
    /// Whether it begins a partition, and so needs no seek.
    pub opens: bool,
}

impl Chunk {
    pub fn len(&self) -> u64 {
        self.rows.end - self.rows.start
    }
}

pub fn total_rows(chunks: &[Chunk]) -> u64 {
    chunks.iter().map(Chunk::len).sum()
}

/// The rows of `files`, in order, in chunks of up to `chunk_rows`.
pub fn cut(files: &[SourceFile], chunk_rows: u64) -> Vec<Chunk> {
    let mut chunks: Vec<Chunk> = Vec::new();
    for rows in files.iter().flat_map(SourceFile::partitions) {
        match chunks.last_mut() {
            Some(last) if last.opens && rows.end - last.rows.start <= chunk_rows => {
                last.rows.end = rows.end;
            }
            _ => chunks.extend(rows.clone().step_by(chunk_rows as usize).map(|start| Chunk {
                rows: start..rows.end.min(start + chunk_rows),
                opens: start == rows.start,
            })),
        }
    }
    chunks
}

/// `chunks` with whole runs of them shuffled.
pub fn shuffle_runs(chunks: &[Chunk], random: &mut Random) -> Vec<Chunk> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut at = 0;
    for partition in chunks.chunk_by(|_, next| !next.opens) {
        let longest = (4 * RUN_CHUNKS).max(partition.len().div_ceil(RUNS_PER_PARTITION));
        for part in partition.chunks(longest) {
            at += part.len();
            match runs.last_mut() {
                Some(last) if last.len() < RUN_CHUNKS => last.end = at,
                _ => runs.push(at - part.len()..at),
            }
        }
    }
    random.shuffle(&mut runs);
    runs.into_iter().flat_map(|run| &chunks[run]).cloned().collect()
}

/// How many of the first chunks make the sample.
pub fn sample_len(chunks: &[Chunk], chunk_rows: u64) -> usize {
    leading(chunks, chunk_rows / 2)
}

/// Where the growing mini-batch that starts at chunk `start` ends.
pub fn step_end(chunks: &[Chunk], start: usize, chunk_rows: u64) -> usize {
    let (before, rest) = chunks.split_at(start);
    let rows = (STEP_GROWTH * total_rows(before)).max(FIRST_STEP_CHUNKS * chunk_rows);
    // A remainder much shorter than this step is not worth a step of its own.
    if total_rows(rest) < rows + rows / 2 { chunks.len() } else { start + leading(rest, rows) }
}

/// How many chunks it takes to reach `rows` rows, or all of them.
fn leading(chunks: &[Chunk], rows: u64) -> usize {
    let mut taken = 0;
    let enough = chunks.iter().position(|chunk| {
        taken += chunk.len();
        taken >= rows
    });
    enough.map_or(chunks.len(), |last| last + 1)
}
