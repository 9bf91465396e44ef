//! Input files as one table, and as one numbered sequence of rows cut into partitions: Parquet's
//! row groups, Arrow's record batches and blocks of CSV.
//!
//! A [`Discovery`] finds the files, a [`Lake`] has their footers and their columns, a [`Catalog`]
//! plans the reading of some of those columns, and a [`Cursor`] reads them.

mod blank;
mod catalog;
mod columns;
mod compact;
mod csv;
mod cursor;
mod discover;
mod fingerprint;
mod folders;
mod footer;
mod foreign;
mod found;
mod frame;
mod gauge;
mod heading;
mod in_order;
mod ipc;
mod lake;
mod nodes;
mod open_file;
mod parquet;
mod projection;
#[cfg_attr(not(feature = "s3"), path = "s3/absent.rs")]
mod s3;
mod scope;
mod scores;
mod sizes;
mod skipped;
mod spill;
mod stdin;
mod storage;
mod tables;
mod twins;
mod wants;
mod widen;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use arrow::array::RecordBatch;

pub use catalog::{CHUNK_BATCHES, Catalog, SourceFile};
pub use columns::ASIDE;
pub use csv::NullWords;
pub use cursor::{Cursor, Piece};
pub use discover::Discovery;
pub use fingerprint::{Fingerprint, Identity, Stamp};
pub use folders::Folders;
pub use found::Found;
pub use frame::Frame;
pub use heading::Heading;
pub use in_order::in_order;
use in_order::{AT_ONCE, on_threads};
pub use lake::Lake;
pub use parquet::compare_decoders;
pub use s3::{Object as RemoteObject, WRITING_BYTES};
pub use scores::{mark as mark_of_output, note_stray_output};
pub use sizes::{Load, is_surely_composed};
pub use skipped::Skipped;
pub use storage::{Listing, Storage, address, without_scheme};
pub use tables::{Member, Pin, Rewrite, Snapshot};
pub use twins::twins;
pub use wants::{Guide, Use, Wants};

use crate::error::{Error, ErrorKind, Result, caught};

use crate::spec::{InputSpec, Machine};

/// A decoder's complaint, before the file's name is put to it.
type Fault = Box<dyn std::error::Error + Send + Sync>;
type Decoded<T> = std::result::Result<T, Fault>;
type Batches = Box<dyn Iterator<Item = Decoded<RecordBatch>> + Send>;

/// What the calling program lends a job besides its options. None of it can be serialised.
#[derive(Clone, Default)]
pub struct Host {
    /// Each frame is the input that has its name.
    pub frames: Vec<Arc<Frame>>,
    /// The caller sets this when the job is to stop.
    pub stop: Arc<AtomicBool>,
    /// When the time allowed runs out. Past that, a request that has stalled is given up.
    pub deadline: Option<Instant>,
    pub stdin: stdin::Stdin,
    /// Whether the files in question are outputs.
    #[cfg_attr(not(feature = "s3"), expect(dead_code))]
    pub writes: bool,
}

/// What a job asks of its inputs.
#[derive(Clone)]
pub struct Access {
    pub spec: InputSpec,
    pub wants: Wants,
    pub machine: Machine,
    pub host: Host,
    /// The versions at which to read the tables, in the order in which the inputs lead to them.
    pub pins: Vec<Pin>,
}

impl Access {
    /// Returns on how many threads to open these files.
    fn openers<'a>(&self, mut files: impl ExactSizeIterator<Item = &'a Found>) -> usize {
        /// A thread repays its start with this many local files, and needs this much room for its heap.
        const FILES: usize = 16;
        const BYTES: u64 = 32 << 20;
        let local = (files.len() / FILES)
            .min(self.machine.threads.min(self.machine.room() / BYTES) as usize);
        if files.any(Found::is_remote) { AT_ONCE } else { local.min(AT_ONCE / 2) }
    }

    fn check_stop(&self) -> Result<()> {
        match self.host.stop.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorKind::Stopped, "stopped while opening the inputs")),
            false => Ok(()),
        }
    }
}

/// How files are read.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// The number of rows in each batch but a partition's last.
    pub batch_rows: usize,
    pub map_files: bool,
}

/// What a file's footer says of one partition.
pub struct Partition {
    rows: u64,
    /// The most memory that reading the partition holds at once.
    stream_bytes: u64,
    /// The mean size of a value, for each column that is decoded.
    row_bytes: Vec<u64>,
}

/// Runs a decoder, and blames the file for its errors and panics, unless a request to S3 failed.
fn decoding<T>(found: &Found, decode: impl FnOnce() -> Decoded<T>) -> Result<T> {
    let cause = match caught(decode) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(fault)) => fault.to_string(),
        Err(panic) => panic,
    };
    let error = found.object.as_ref().and_then(|object| object.failure()).unwrap_or_else(|| {
        Error::data(format!("cannot decode it: {cause}; it may be corrupt or cut short"))
            .unreadable()
    });
    Err(error.in_file(&found.path))
}

/// Returns `whole` from its row `skip` on, in batches of `rows` rows.
fn slices(whole: RecordBatch, skip: usize, rows: usize) -> impl Iterator<Item = RecordBatch> {
    let end = whole.num_rows();
    (skip..end).step_by(rows).map(move |first| whole.slice(first, rows.min(end - first)))
}
