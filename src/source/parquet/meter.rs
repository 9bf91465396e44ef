//! Measuring what the reader of a row group holds, page by page, before it is allocated.
//!
//! A footer gives only the mean size of a column's pages and values. So each page is charged when
//! its header is read, and its values before they are decoded.

use std::io::{self, BufRead, BufReader};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::thrift::Skimmer;
use super::values::Values;
use crate::source::gauge::Gauge;
use crate::source::open_file::{OpenFile, ReaderAt};
use crate::sync::lock;

/// Memory allowed for one column's decoders and their scratch space.
pub const DECODER_BYTES: u64 = 32 << 10;

/// What the reader of one row group holds.
pub struct Meter {
    gauge: Arc<Gauge>,
    /// The memory of all but the batch's values of varying size.
    held: u64,
    /// The columns whose values vary in size, and the memory that they take in this batch.
    varying: Vec<Values>,
    batch: u64,
}

impl Meter {
    /// Starts a meter for a reader that holds `bytes` besides its columns.
    pub fn new(gauge: Arc<Gauge>, bytes: u64) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { gauge, held: bytes, varying: Vec::new(), batch: 0 }))
    }

    /// Notes that memory of `before` bytes is to be replaced by `after`, and fails if there is no room for that.
    pub fn replace(&mut self, before: u64, after: u64) -> Result<()> {
        self.held = self.held + after - before;
        if after > before { self.check(0) } else { Ok(()) }
    }

    pub fn start_batch(&mut self) -> Result<()> {
        self.varying.iter_mut().for_each(Values::start_batch);
        self.batch = self.varying.iter().map(Values::bytes).sum();
        self.check(0)
    }

    /// Fails unless there is room for `more`. Values are measured closely only if their quick bounds leave none.
    fn check(&mut self, more: u64) -> Result<()> {
        if !self.gauge.has_room(self.held + self.batch + more) {
            self.varying.iter_mut().for_each(Values::measure);
            self.batch = self.varying.iter().map(Values::bytes).sum();
        }
        self.gauge.check(self.held + self.batch + more).map_err(ParquetError::External)
    }
}

/// One row group, whose pages are charged to a meter.
pub struct MeteredGroup<'a> {
    pub file: OpenFile,
    pub metadata: &'a ParquetMetaData,
    pub group: &'a RowGroupMetaData,
    pub meter: &'a Arc<Mutex<Meter>>,
    pub batch_rows: usize,
    /// For each leaf column, whether it is decoded as a dictionary.
    pub is_dictionary: &'a [bool],
}

impl RowGroups for MeteredGroup<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let (chunk, meter) = (self.group.column(leaf), self.meter.clone());
        let bytes =
            Stored { file: self.file.clone(), meter: meter.clone(), inflated: Arc::default() };
        let inner = SerializedPageReader::new(bytes.into(), chunk, self.num_rows(), None)?;
        let mut own = lock(self.meter);
        own.held += DECODER_BYTES;
        let batch_rows = self.batch_rows.min(self.num_rows());
        let place = match Values::new(chunk, batch_rows, self.is_dictionary[leaf]) {
            Ok(values) => {
                own.varying.push(values);
                Some(own.varying.len() - 1)
            }
            Err(fixed_bytes) => {
                own.held += fixed_bytes;
                None
            }
        };
        Ok(Box::new(Only(Some(Box::new(Pages { inner, meter, place, page: 0 })))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

struct Only(Option<Box<dyn PageReader>>);

impl Iterator for Only {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for Only {}

/// The bytes of one column chunk. The crate reads a page's header as a stream, and then asks for its body.
struct Stored {
    file: OpenFile,
    meter: Arc<Mutex<Meter>>,
    /// The size after decompression that the last header gave.
    inflated: Arc<AtomicU64>,
}

impl Length for Stored {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl ChunkReader for Stored {
    type T = Header;

    fn get_read(&self, start: u64) -> Result<Header> {
        Ok(Header { reader: self.file.get_read(start)?, inflated: Some(self.inflated.clone()) })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.file.check(start, length as u64)?;
        lock(&self.meter).check(length as u64 + self.inflated.load(Ordering::Relaxed))?;
        self.file.get_bytes(start, length)
    }
}

/// A reader of a page's header, which notes the page's size if it is read from at all.
struct Header {
    reader: BufReader<ReaderAt>,
    inflated: Option<Arc<AtomicU64>>,
}

impl Header {
    #[cold]
    fn note_size(&mut self, inflated: &AtomicU64) -> io::Result<()> {
        // The first field is the page's type, and the second its size.
        let mut header = Skimmer::new(self.reader.fill_buf()?, 0);
        let mut next = |last| header.head(last).and_then(|_| header.integer());
        let size = next(0).and_then(|_| u32::try_from(next(1)?).ok());
        inflated.store(size.unwrap_or(0).into(), Ordering::Relaxed);
        Ok(())
    }

    #[inline]
    fn reader(&mut self) -> io::Result<&mut BufReader<ReaderAt>> {
        if let Some(inflated) = self.inflated.take() {
            self.note_size(&inflated)?;
        }
        Ok(&mut self.reader)
    }
}

impl io::Read for Header {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader()?.read(buffer)
    }

    #[inline]
    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.reader()?.read_exact(buffer)
    }
}

struct Pages {
    inner: SerializedPageReader<Stored>,
    meter: Arc<Mutex<Meter>>,
    /// The column's index among the meter's `varying`.
    place: Option<usize>,
    /// The size of the data page that is held.
    page: u64,
}

impl Pages {
    fn charge(&mut self, page: Option<Page>) -> Result<Option<Page>> {
        let (Some(new), mut meter) = (&page, lock(&self.meter)) else { return Ok(None) };
        let bytes = new.buffer().len() as u64;
        let freed = if new.is_data_page() { std::mem::replace(&mut self.page, bytes) } else { 0 };
        meter.held = meter.held + bytes - freed;
        if let Some(place) = self.place {
            let before = meter.varying[place].bytes();
            meter.held += meter.varying[place].add(new);
            meter.batch = meter.batch + meter.varying[place].bytes() - before;
        }
        // A dictionary is copied out of its page, which is then freed.
        meter.check(if new.is_data_page() { freed } else { bytes })?;
        drop(meter);
        Ok(page)
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.inner.get_next_page().and_then(|page| self.charge(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.inner.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.inner.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.inner.at_record_boundary()
    }
}
