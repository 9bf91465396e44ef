//! Cutting rows into chunks, and putting the chunks in order.
//!
//! A chunk's rows are summed by one worker from first to last, and the chunks' sums are merged in
//! the plan's order. The plan follows from row counts, the options and the seed alone, which is why
//! threads and memory never change a result.

use std::ops::Range;

use crate::filter::FilterOutcome;
use crate::random::{Purpose, Random};
use crate::solver::{Coverage, Share};
use crate::source::{CHUNK_BATCHES, SourceFile};
use crate::spec::RowOrder;
use crate::stats::RowSet;

/// The number of values decoded at once: about what fits in a core's own cache.
const BATCH_VALUES: usize = 1 << 18;

/// Runs of chunks are shuffled whole, as a seek into Parquet costs as much as several chunks. A run
/// has at least this many chunks, and is cut inside a partition only at four times as many.
const RUN_CHUNKS: usize = 8;
/// A seek reads the header of every page before it, so a partition is cut at most this often.
const RUNS_PER_PARTITION: usize = 16;
/// Each mini-batch of the first epoch has this many times the rows before it.
const STEP_GROWTH: usize = 2;
/// The number of chunks in each turn of [`taking_turns`].
const TURN_CHUNKS: usize = 4;

/// Returns the number of rows in a decoded batch of this many columns.
pub fn batch_rows(columns: usize) -> usize {
    1 << (BATCH_VALUES / columns.max(1)).clamp(256, 8192).ilog2()
}

pub fn chunk_rows(batch_rows: usize) -> u64 {
    CHUNK_BATCHES * batch_rows as u64
}

/// Returns the rows in a chunk that is split into groups. It is longer, so that each group has more rows to repay its sums.
pub fn grouped_chunk_rows(batch_rows: usize, columns: usize) -> u64 {
    const VALUES: u64 = 3 << 20;
    chunk_rows(batch_rows) * (VALUES / (chunk_rows(batch_rows) * columns as u64)).clamp(1, 4)
}

/// The rows that one worker sums at a time: part of one partition, or several small ones whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    pub rows: Range<u64>,
    /// Whether the chunk begins a partition, and so needs no seek.
    pub opens: bool,
    /// What the filters can make of the chunk's rows.
    pub outcome: FilterOutcome,
}

impl Chunk {
    pub fn len(&self) -> u64 {
        self.rows.end - self.rows.start
    }
}

pub fn total_rows(chunks: &[Chunk]) -> u64 {
    chunks.iter().map(Chunk::len).sum()
}

/// Cuts the partitions of `files` whose filter outcome is `wanted` into chunks of up to
/// `chunk_rows`.
pub fn cut(
    files: &[SourceFile],
    chunk_rows: u64,
    wanted: impl Fn(FilterOutcome) -> bool,
) -> Vec<Chunk> {
    let mut chunks: Vec<Chunk> = Vec::new();
    for (rows, outcome) in files.iter().flat_map(SourceFile::partitions).filter(|it| wanted(it.1)) {
        match chunks.last_mut() {
            Some(last)
                if last.opens
                    && last.rows.end == rows.start
                    && rows.end - last.rows.start <= chunk_rows =>
            {
                (last.rows.end, last.outcome) = (rows.end, last.outcome | outcome);
            }
            _ => chunks.extend(rows.clone().step_by(chunk_rows as usize).map(|start| Chunk {
                rows: start..rows.end.min(start + chunk_rows),
                opens: start == rows.start,
                outcome,
            })),
        }
    }
    chunks
}

/// A named set of rows, as its place in the order of a pass.
pub struct Step {
    /// The chunks of the whole pass.
    pub pass: Vec<Chunk>,
    pub places: Range<usize>,
}

impl Step {
    /// Finds the chunks of `rows`. `chunks` are all the training chunks, in file order.
    pub fn new(rows: RowSet, chunks: &[Chunk], RowOrder { seed, shuffle }: RowOrder) -> Self {
        let random = |epoch| Random::new(seed, Purpose::ChunkOrder, epoch, 0);
        let mut order = chunks.to_vec();
        match rows {
            // A sum over every row is the same in any order.
            RowSet::All => {}
            _ if !shuffle => {}
            RowSet::Shuffled { epoch } => random(epoch).shuffle(&mut order),
            RowSet::Sample | RowSet::MiniBatch(_) | RowSet::InTurns => {
                order = shuffle_runs(&order, &mut random(0))
            }
        }
        let (steps, step) = match rows {
            RowSet::Sample => (growing_steps(&order, shuffle), 0),
            RowSet::MiniBatch(step) => (growing_steps(&order, shuffle), step),
            RowSet::InTurns => (vec![taking_turns(&order, shuffle)], 0),
            RowSet::All | RowSet::Shuffled { .. } => (vec![order], 0),
        };
        let start = steps[..step].iter().map(Vec::len).sum();
        Self { places: start..start + steps[step].len(), pass: steps.concat() }
    }

    pub fn chunks(&self) -> &[Chunk] {
        &self.pass[self.places.clone()]
    }

    pub fn share(&self) -> Share {
        let coverage = match (self.places.start, self.places.end == self.pass.len()) {
            (0, true) => Coverage::Whole,
            (_, true) => Coverage::LastPart,
            (_, false) => Coverage::Part,
        };
        let done = self.places.end as f64 / self.pass.len() as f64;
        Share {
            rows: total_rows(self.chunks()),
            rows_in_pass: total_rows(&self.pass),
            coverage,
            done,
        }
    }
}

/// Returns `chunks` with whole runs of them shuffled.
fn shuffle_runs(chunks: &[Chunk], random: &mut Random) -> Vec<Chunk> {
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

/// Cuts `order` into mini-batches that grow, the first of which is the sample.
///
/// With `mixed`, each draws equally on the two halves of `order`. That sets two parts of sorted
/// data side by side, and lets two workers read on through the small steps without a seek. More
/// workers share a step by seeking, which costs little once the steps are large.
fn growing_steps(order: &[Chunk], mixed: bool) -> Vec<Vec<Chunk>> {
    let (first, second) = order.split_at(if mixed { order.len().div_ceil(2) } else { order.len() });
    let mut steps = Vec::new();
    let mut start = 0;
    while start < first.len() || steps.is_empty() {
        let length = (STEP_GROWTH * start).max(1);
        // A remainder much shorter than this step is not worth a step of its own.
        let end =
            if first.len() <= start + length + length / 2 { first.len() } else { start + length };
        let mut halves =
            [&first[start..end], &second[start.min(second.len())..end.min(second.len())]];
        if steps.len() % 2 == 1 {
            // A lone worker then starts each step where it ended the last.
            halves.reverse();
        }
        steps.push(halves.concat());
        start = end;
    }
    steps
}

/// Rearranges `order` for a solver that takes chunk after chunk. It starts with the sample.
///
/// With `mixed`, the two halves of `order` take turns, so that two workers read on without a seek.
/// The turns are short, as a chunk that is read ahead is held whole.
fn taking_turns(order: &[Chunk], mixed: bool) -> Vec<Chunk> {
    let (first, second) = order.split_at(if mixed { order.len().div_ceil(2) } else { order.len() });
    let later = (1..first.len()).step_by(TURN_CHUNKS).map(|start| (start, TURN_CHUNKS));
    let turns = [(0, 1)].into_iter().chain(later);
    let turns = turns
        .flat_map(|(start, length)| [first, second].map(|it| it.iter().skip(start).take(length)));
    turns.flatten().cloned().collect()
}
