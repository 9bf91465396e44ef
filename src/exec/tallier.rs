//! The pass that takes a [`Tally`] before training. It reads only the columns that the tally needs.

use std::cell::Cell;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Chunk, Data, Needs, Pipeline, Product, plan};
use crate::encode::{Part, Tally};
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Observer, Progress, Stage};
use crate::source::Cursor;
use crate::spec::Machine;
use crate::stats::Counts;
use crate::sync::lock;

/// Knots come from about this many chunks, spread evenly from the first to the last, if those have this many rows.
const SAMPLED_CHUNKS: usize = 256;
const LEAST_ROWS: u64 = 1 << 16;
/// The counts of levels may take this share of the memory limit, as a divisor.
const LEVELS_SHARE: u64 = 4;

impl Product for (Tally, u64) {
    fn bytes(&self) -> usize {
        self.0.bytes() as usize
    }
}

/// Adds the training rows of `data` to `empty`.
pub fn tally(
    data: &Data,
    empty: Tally,
    (machine, stop): (&Machine, &AtomicBool),
    observer: Observer,
) -> Result<Tally> {
    let (chunks, rows) = (&data.training, data.chunk_rows.min(data.catalog.rows));
    let room =
        empty.bytes() + if empty.counts_levels() { machine.memory_limit / LEVELS_SHARE } else { 0 };
    let result = empty.bytes() + u64::from(empty.counts_levels()) * rows * (data.row_bytes() + 96);
    let needs = Needs {
        fixed: room,
        batch: 4 * data.row_bytes() * data.catalog.reading.batch_rows as u64,
        result,
        ..Needs::default()
    };
    let plan = || machine.budget(&data.catalog, chunks.len(), needs, &mut |_| {});
    let (pipeline, all, used) = (Pipeline::new(plan()?)?, Mutex::new(empty), Cell::new(0));
    let read = |chunk: &Chunk, cursor: &mut Cursor| {
        let (mut own, mut counts) = (lock(&all).emptied(), Counts::default());
        cursor.read(&data.catalog, chunk.rows.clone(), |piece| {
            data.recipe
                .select(&piece, data.holdout, Part::Training, &mut counts)
                .map(|it| own.add(&it))
        })?;
        Ok((own, counts.used))
    };
    let stride = chunks.len().div_ceil(SAMPLED_CHUNKS).max(1);
    let (mut done, total_rows) = (0, plan::total_rows(chunks));
    for is_sample in [true, false] {
        let is_wanted = || {
            let all = lock(&all);
            all.wants_every_row() || (all.wants_values() && (is_sample || used.get() < LEAST_ROWS))
        };
        let own = chunks
            .iter()
            .enumerate()
            .filter(|(at, _)| (at % stride == 0 || at + 1 == chunks.len()) == is_sample);
        let own = Vec::from_iter(own.filter(|_| is_wanted()).map(|it| it.1.clone()));
        pipeline.run_adapting((&data.catalog, &own), result, plan, read, |chunk, (more, rows)| {
            lock(&all).merge(more);
            used.update(|it| it + rows);
            done += chunk.len();
            observer(Event::Progress(Progress { stage: Stage::Preparing, rows: done, total_rows, loss: None }));
            if stop.load(Ordering::Relaxed) {
                return Err(Error::new(ErrorKind::Stopped, "stopped before training began"));
            }
            if lock(&all).bytes() > room {
                let problem = "the memory limit is too small to count the rows of each level for min_rows; raise --memory-limit, or shrink the levels as (1 | id) does";
                return Err(Error::new(ErrorKind::Limit, problem));
            }
            Ok(if is_wanted() { Continue(()) } else { Break(()) })
        })?;
    }
    Ok(std::mem::take(&mut *lock(&all)))
}
