//! Reading any range of a catalog's rows, with one file open at a time.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::ArrayRef;
use arrow::ipc::reader::FileDecoder;

use super::catalog::Projection;
use super::open_file::OpenFile;
use super::{Batches, Catalog, Footer, SourceFile, decoding};
use crate::error::Result;

/// One decoded batch.
pub struct Piece<'a> {
    pub file: &'a SourceFile,
    /// Counted from 0 in its file.
    pub first_row: u64,
    pub rows: usize,
    /// In the catalog's order.
    pub columns: Vec<ArrayRef>,
}

/// Keeps its place, so that reading on from where it stopped needs no seek.
#[derive(Default)]
pub struct Cursor {
    file: Option<Current>,
    stream: Option<Stream>,
}

struct Current {
    index: usize,
    file: OpenFile,
    footer: Arc<Footer>,
    projection: Projection,
    /// For an Arrow file, once its dictionaries are loaded.
    decoder: Option<FileDecoder>,
}

struct Stream {
    batches: Batches,
    /// The rows of the partition that are still to come.
    rows: Range<u64>,
}

impl Cursor {
    /// The row that it can read next without a seek.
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
        read.try_for_each(|file| file.stamp.check(&file.path)).and(outcome)
    }

    fn read_unchecked<'a>(
        &mut self,
        catalog: &'a Catalog,
        mut rows: Range<u64>,
        mut take: impl FnMut(Piece<'a>) -> Result<()>,
    ) -> Result<()> {
        while !rows.is_empty() {
            let index = catalog.files.partition_point(|file| file.rows.end <= rows.start);
            let source = &catalog.files[index];
            // A stream that is of no use is dropped first, so that two are never held at once.
            let stream = self.stream.take().filter(|stream| stream.rows.start == rows.start);
            let current = match self.file.take().filter(|current| current.index == index) {
                Some(current) => self.file.insert(current),
                None => self.file.insert(Current::open(catalog, index)?),
            };
            let mut stream = stream.map_or_else(|| current.seek(catalog, rows.start), Ok)?;

            let expected = (stream.rows.end - rows.start).min(catalog.reading.batch_rows as u64);
            let batch = decoding(&source.path, || match stream.batches.next().transpose()? {
                Some(batch) if batch.num_rows() as u64 == expected => Ok(batch),
                _ => Err("it does not hold the rows that its footer declares".into()),
            })?;
            let columns = current.projection.order.iter().map(|&at| batch.column(at).clone());
            take(Piece {
                file: source,
                first_row: rows.start - source.rows.start,
                rows: batch.num_rows(),
                columns: columns.collect(),
            })?;
            rows.start += expected;
            stream.rows.start += expected;
            self.stream = Some(stream).filter(|stream| !stream.rows.is_empty());
        }
        Ok(())
    }
}

impl Current {
    fn open(catalog: &Catalog, index: usize) -> Result<Self> {
        let source = &catalog.files[index];
        let file = OpenFile::new(&source.path)?;
        source.stamp.expect(file.stamp, &source.path)?;
        let footer = match &source.footer {
            Some(footer) => footer.clone(),
            None => Arc::new(Footer::read(&source.path, &file)?),
        };
        let projection = catalog.projection(&source.path, footer.schema())?;
        source.was_read.store(true, Ordering::Relaxed);
        Ok(Self { index, file, footer, projection, decoder: None })
    }

    fn seek(&mut self, catalog: &Catalog, row: u64) -> Result<Stream> {
        let source = &catalog.files[self.index];
        let ends = &source.partition_ends;
        let partition = ends.partition_point(|&end| end <= row);
        let skip = row - partition.checked_sub(1).map_or(source.rows.start, |before| ends[before]);
        let (file, columns, reading) = (&self.file, &self.projection.decoded, catalog.reading);
        let batches = decoding(&source.path, || match &*self.footer {
            Footer::Parquet(footer) => footer.open(file, columns, partition, skip, reading),
            Footer::Arrow(footer) => {
                let decoder = match &mut self.decoder {
                    Some(decoder) => decoder,
                    unloaded => unloaded.insert(footer.decoder(file, columns)?),
                };
                footer.open(file, decoder, partition, skip, reading)
            }
        })?;
        Ok(Stream { batches, rows: row..ends[partition] })
    }
}
