//! Reading any range of a catalog's rows, with one file open at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::FilterBuilder;

use super::footer::{Carried, Footer};
use super::gauge::{Gauge, outgrown};
use super::open_file::OpenFile;
use super::projection::Projection;
use super::sizes::Watch;
use super::tables::Deleted;
use super::{Batches, Catalog, SourceFile, decoding, s3};
use crate::error::{Error, Result};
use crate::filter::{FilterOutcome, Known};
use crate::source::CHUNK_BATCHES;
use crate::sync::lock;

/// One decoded batch, less the rows that its table has deleted and those that the filters drop.
pub struct Piece<'a> {
    pub file: &'a SourceFile,
    pub rows: usize,
    /// How many live rows the filters dropped.
    pub dropped: usize,
    /// The job's columns, in the catalog's order.
    pub columns: Vec<ArrayRef>,
    /// For each column, whether its text is known to be in Unicode's composed form.
    pub is_composed: Vec<bool>,
    /// Number of the batch's first row in its file, counted from 0.
    first_row: u64,
    /// The filter outcome of the piece's rows as a whole.
    pub outcome: FilterOutcome,
    /// If the rows were filtered one by one, each kept row's index in the batch and its outcome.
    each: Vec<(u32, FilterOutcome)>,
}

impl Piece<'_> {
    /// Returns the number in its file, counted from 0, of this piece's `row`.
    pub fn number(&self, row: usize) -> u64 {
        self.first_row + self.each.get(row).map_or(row as u64, |it| it.0.into())
    }

    pub fn validates(&self, row: usize) -> bool {
        self.each.get(row).map_or(self.outcome, |it| it.1) == FilterOutcome::VALIDATES
    }

    /// Adds the file to `error`, and converts its row from a row of this piece to one of the file.
    pub fn blame(&self, error: Error) -> Error {
        let row = error.row().map(|row| self.number(row as usize - 1));
        row.into_iter().fold(error, Error::at_row).in_file(&self.file.found().path)
    }

    /// Takes out the rows that the filters drop, and any that are not `live`.
    fn filter(&mut self, catalog: &Catalog, live: Option<Vec<bool>>) -> Result<()> {
        let known =
            |name: &str| Some(Known::Values(self.columns[catalog.filter_column(name)?].clone()));
        let settled = Some(self.outcome).filter(|it| it.is_settled());
        let mut outcome = settled.map_or_else(
            || catalog.filters.outcome(self.rows, &known),
            |it| Ok(vec![it; self.rows]),
        )?;
        for (outcome, _) in outcome.iter_mut().zip(live.unwrap_or_default()).filter(|it| !it.1) {
            (*outcome, self.rows) = (FilterOutcome::DROPPED, self.rows - 1);
        }
        let kept: BooleanArray = outcome.iter().map(|&it| it != FilterOutcome::DROPPED).collect();
        self.each = (0..).zip(outcome).filter(|it| it.1 != FilterOutcome::DROPPED).collect();
        self.outcome = self
            .each
            .iter()
            .map(|it| it.1)
            .reduce(|a, b| a | b)
            .or(settled)
            .unwrap_or(FilterOutcome::KEPT);
        (self.rows, self.dropped) = (self.each.len(), self.rows - self.each.len());
        let filter = FilterBuilder::new(&kept).optimize().build();
        for column in &mut self.columns[..catalog.handed_on] {
            *column = filter.filter(column).map_err(Error::caused)?;
        }
        Ok(())
    }
}

/// A reader that keeps its position, so that reading on from where it stopped needs no seek.
#[derive(Default)]
pub struct Cursor {
    file: Option<Current>,
    stream: Option<Stream>,
    /// Small S3 objects that are being prefetched, each with its file's index in the catalog.
    ahead: VecDeque<(usize, OpenFile)>,
    gauge: Arc<Gauge>,
    /// Whether rows that are larger than the catalog plans for end the reading.
    is_planned: bool,
}

struct Current {
    index: usize,
    file: OpenFile,
    footer: Arc<Footer>,
    projection: Projection,
    carried: Carried,
    deleted: Option<Deleted>,
}

struct Stream {
    batches: Batches,
    /// The rows of the partition that are still to come.
    rows: Range<u64>,
    outcome: FilterOutcome,
    watches: Vec<Watch>,
}

impl Cursor {
    /// Returns a cursor that has the memory to itself.
    pub fn alone(catalog: &Catalog) -> Self {
        Self { gauge: Gauge::new(catalog.room).into(), ..Self::default() }
    }

    /// Holds the cursor to a plan, in which it has `room` to decode in. If rows prove to need more than was planned,
    /// it tells the catalog and fails as outgrown, before they take that memory.
    pub fn keep_to(&mut self, room: u64) {
        self.gauge.set_room(room);
        self.is_planned = true;
    }

    /// Returns the row that the cursor can read next without a seek.
    pub fn position(&self) -> Option<u64> {
        self.stream.as_ref().map(|stream| stream.rows.start)
    }

    /// Hands `rows` to `take` batch by batch. Each end of the range is an end of a partition, or a
    /// whole number of batches into one, so the batches are the same wherever reading began.
    pub fn read<'a>(
        &mut self,
        catalog: &'a Catalog,
        rows: Range<u64>,
        take: impl FnMut(Piece<'a>) -> Result<()>,
    ) -> Result<()> {
        let outcome = self.read_unchecked(catalog, rows.clone(), take);
        // Rows of a file that changed meanwhile must not be used, and its errors would mislead.
        let first = catalog.files.partition_point(|file| file.rows.end <= rows.start);
        let mut read = catalog.files[first..].iter().take_while(|file| file.rows.start < rows.end);
        read.try_for_each(|file| file.stamp().check(file.found())).and(outcome)
    }

    fn read_unchecked<'a>(
        &mut self,
        catalog: &'a Catalog,
        rows: Range<u64>,
        mut take: impl FnMut(Piece<'a>) -> Result<()>,
    ) -> Result<()> {
        // Reading through one chunk costs less than a seek, which decodes the dictionaries again.
        let near = CHUNK_BATCHES * catalog.reading.batch_rows as u64;
        let is_near = |it: &&Stream| {
            it.rows.contains(&rows.start) && (1..=near).contains(&(rows.start - it.rows.start))
        };
        if let Some(from) = self.stream.as_ref().filter(is_near).map(|it| it.rows.start) {
            self.read_on(catalog, from..rows.start, &mut |_| Ok(()))?;
        }
        self.read_on(catalog, rows, &mut take)
    }

    fn read_on<'a>(
        &mut self,
        catalog: &'a Catalog,
        mut rows: Range<u64>,
        take: &mut dyn FnMut(Piece<'a>) -> Result<()>,
    ) -> Result<()> {
        let mut chunk_bytes = vec![0; catalog.columns.len()];
        while !rows.is_empty() {
            let index = catalog.files.partition_point(|file| file.rows.end <= rows.start);
            let source = &catalog.files[index];
            // Drop a stream that is at the wrong row first, so that two are never held at once.
            let stream = self.stream.take().filter(|stream| stream.rows.start == rows.start);
            let current = match self.file.take().filter(|current| current.index == index) {
                Some(current) => current,
                None => self.open(catalog, index, rows.end)?,
            };
            let current = self.file.insert(current);
            let mut stream = stream.map_or_else(|| current.seek(catalog, rows.start), Ok)?;

            let expected = (stream.rows.end - rows.start).min(catalog.reading.batch_rows as u64);
            let columns = decoding(source.found(), || match stream.batches.next().transpose()? {
                Some(batch) if batch.num_rows() as u64 == expected => {
                    let columns = current.projection.columns(&batch)?;
                    current.projection.blank_out(columns, source.null_words(), &catalog.verbatim)
                }
                _ => Err("it does not hold the rows that its footer declares".into()),
            });
            let columns = self.gauge.explain(columns, source.found(), |wanted| {
                let mut sizes = lock(&catalog.measured);
                (sizes.decoding, sizes.hungriest) =
                    (sizes.decoding.max(with_margin(wanted)), source.found().path.clone());
            })?;
            let watched = stream.watches.iter_mut().zip(&columns).zip(&catalog.is_spelt_out);
            let batch_bytes = Vec::from_iter(
                watched.map(|((watch, column), &is_spelt_out)| watch.measure(column, is_spelt_out)),
            );
            if self.is_planned {
                check_loads(catalog, source, &batch_bytes, &mut chunk_bytes)?;
            }
            let first_row = rows.start - source.rows.start;
            let keys = &columns[catalog.columns.len()..];
            let live = decoding(source.found(), || {
                current
                    .deleted
                    .as_ref()
                    .map(|it| it.live(first_row, expected as usize, keys))
                    .transpose()
            })?;
            let live = live.filter(|it| it.contains(&false));
            let mut piece = Piece {
                file: source,
                rows: expected as usize,
                dropped: 0,
                columns,
                is_composed: stream.watches.iter().map(Watch::is_composed).collect(),
                first_row,
                outcome: stream.outcome,
                each: Vec::new(),
            };
            if !stream.outcome.is_settled() || live.is_some() {
                piece.filter(catalog, live).map_err(|error| error.in_file(&source.found().path))?;
            }
            piece.columns.truncate(catalog.handed_on);
            take(piece)?;
            rows.start += expected;
            stream.rows.start += expected;
            self.stream = Some(stream).filter(|stream| !stream.rows.is_empty());
        }
        Ok(())
    }

    /// Opens file `index`, and starts prefetching the next small S3 objects, up to row `end`.
    fn open(&mut self, catalog: &Catalog, index: usize, end: u64) -> Result<Current> {
        let coming = (index..catalog.files.len()).take(s3::AHEAD_OBJECTS);
        let coming = coming.take_while(|&at| catalog.files[at].rows.start < end);
        self.ahead.retain(|(at, _)| (index..index + s3::AHEAD_OBJECTS).contains(at));
        for at in coming {
            let entry = &catalog.files[at].entry;
            let is_small = entry.stamp.bytes <= s3::AHEAD_BYTES / s3::AHEAD_OBJECTS as u64;
            let is_sent = self.ahead.iter().any(|(other, _)| *other == at);
            if entry.found.is_remote()
                && is_small
                && !is_sent
                && catalog.files[at].conversion.is_none()
            {
                self.ahead.push_back((
                    at,
                    entry.open()?.expecting(std::iter::once(0..entry.stamp.bytes)),
                ));
            }
        }
        let source = &catalog.files[index];
        let fetched = self.ahead.iter().find(|(at, _)| *at == index).map(|it| it.1.clone());
        let file = fetched.map_or_else(|| source.entry.open(), Ok)?;
        let footer = source.entry.footer(&file, false)?;
        let projection = Projection::new(&catalog.columns, source.found(), footer.schema());
        source.was_read.store(true, Ordering::Relaxed);
        let deleted = Deleted::read(source.found(), source.rows.end - source.rows.start)?;
        Ok(Current {
            index,
            file,
            footer,
            projection,
            carried: Carried::new(self.gauge.clone()),
            deleted,
        })
    }
}

/// Returns a little more than `bytes`, so that sizes which creep up need few new plans.
fn with_margin(bytes: u64) -> u64 {
    bytes + bytes / 8
}

/// Adds a batch's sizes to its chunk's, and fails if either is more than was planned.
fn check_loads(
    catalog: &Catalog,
    source: &SourceFile,
    batch: &[u64],
    chunk: &mut [u64],
) -> Result<()> {
    chunk.iter_mut().zip(batch).for_each(|(all, more)| *all += more);
    let met = || batch.iter().zip(&*chunk);
    if catalog
        .sizes()
        .loads
        .iter()
        .zip(met())
        .all(|(load, (&batch, &chunk))| batch <= load.batch && chunk <= load.chunk)
    {
        return Ok(());
    }
    let mut sizes = lock(&catalog.measured);
    for (load, (&batch, &chunk)) in sizes.loads.iter_mut().zip(met()) {
        for (known, met) in [(&mut load.batch, batch), (&mut load.chunk, chunk)] {
            *known = if met > *known { with_margin(met) } else { *known };
        }
    }
    Err(outgrown(source.found(), chunk.iter().sum()))
}

impl Current {
    fn seek(&mut self, catalog: &Catalog, row: u64) -> Result<Stream> {
        let source = &catalog.files[self.index];
        let at = source.partitions.partition_point(|&(end, _)| end <= row);
        let skip = row - at.checked_sub(1).map_or(source.rows.start, |it| source.partitions[it].0);
        let (file, columns, reading) = (&self.file, &self.projection.stored, catalog.reading);
        let batches = match catalog.spill.as_ref().zip(source.conversion.as_ref()) {
            Some((spill, conversion)) => conversion.open(spill, (at, skip), reading)?,
            None => self.footer.open(
                source.found(),
                file,
                &mut self.carried,
                columns,
                (at, skip),
                reading,
            )?,
        };
        let (end, outcome) = source.partitions[at];
        let watches = catalog.columns.iter().map(|_| Watch::default()).collect();
        Ok(Stream { batches, rows: row..end, outcome, watches })
    }
}
