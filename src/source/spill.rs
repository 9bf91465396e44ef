//! A temporary Arrow file that keeps parsed CSV, and streams that can be read only once, for later
//! passes.
//!
//! The file has no name, so it disappears however the process ends.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

use super::open_file::read_exactly;
use super::{Batches, Decoded, Fault, Reading, slices};
use crate::error::{Error, Result};

pub struct Spill {
    file: File,
    folder: PathBuf,
    end: AtomicU64,
}

/// The location of one record batch in the spill. Each batch is a separate IPC stream, since a
/// column's type can widen from one batch to the next.
#[derive(Clone, Copy)]
pub struct Extent {
    start: u64,
    pub length: u64,
}

impl Spill {
    pub fn new(folder: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(|error| failure(folder, error.into()))?;
        Ok(Self { file, folder: folder.to_owned(), end: 0.into() })
    }

    pub fn bytes(&self) -> u64 {
        self.end.load(Ordering::Relaxed)
    }

    pub fn write(&self, batch: &RecordBatch) -> Result<Extent> {
        let write = || -> Decoded<Extent> {
            let bytes = Vec::with_capacity(batch.get_array_memory_size() + 1024);
            let mut writer = StreamWriter::try_new(bytes, batch.schema_ref())?;
            writer.write(batch)?;
            let bytes = writer.into_inner()?;
            let start = self.end.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            self.file.write_all_at(&bytes, start)?;
            Ok(Extent { start, length: bytes.len() as u64 })
        };
        write().map_err(|fault| failure(&self.folder, fault))
    }

    /// Returns the rows of `extent` in batches, leaving out the first `skip` rows.
    pub fn open(&self, extent: Extent, skip: u64, reading: Reading) -> Result<Batches> {
        let read = || -> Decoded<RecordBatch> {
            let mut bytes = Buffer::from(read_exactly(&self.file, extent.start, extent.length)?);
            Ok(StreamDecoder::new().decode(&mut bytes)?.ok_or("it is damaged")?)
        };
        let whole = read().map_err(|fault| failure(&self.folder, fault))?;
        Ok(Box::new(slices(whole, skip as usize, reading.batch_rows).map(Ok)))
    }
}

pub fn failure(folder: &Path, fault: Fault) -> Error {
    Error::io(folder, "keep rows there", format!("{fault}; choose another --temp-dir"))
}
