//! Rows that a program hands over, and that stand in for a file.

use std::hash::Hasher;
use std::path::PathBuf;
use std::sync::OnceLock;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use twox_hash::XxHash3_64;

use super::compact::{compact, row_bytes};
use super::nodes::Node;
use super::spill::{Extent, Spill};
use super::{Batches, Partition, Reading, slices};
use crate::error::{Error, Result};
use crate::spec::{Machine, Resources};

/// A batch is spilled, and hashed, in parts of about this size.
const PART_BYTES: u64 = 4 << 20;
/// This many rows at each end tell one frame from another well enough for a warning.
const END_ROWS: usize = 64;

/// A table that is held where it lies, or in the spill if it can be read only once.
pub struct Frame {
    /// The name that messages give the frame.
    pub(crate) name: PathBuf,
    pub(crate) schema: SchemaRef,
    parts: Vec<Part>,
    spill: Option<Spill>,
    /// The running hash of every value, if a checkpoint or a cache needs it.
    hasher: Option<XxHash3_64>,
    /// The hashes of the first rows and of the last rows.
    ends: [u64; 2],
    digest: OnceLock<u64>,
}

struct Part {
    rows: u64,
    place: Place,
    /// The mean size of a value, for each top-level column.
    row_bytes: Vec<u64>,
}

enum Place {
    Held(RecordBatch),
    Spilled(Extent),
}

impl std::fmt::Debug for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}

/// Hashes a batch by way of Arrow IPC, which writes equal slices alike.
fn hash(batch: &RecordBatch) -> Result<u64> {
    let mut writer =
        StreamWriter::try_new(Vec::new(), batch.schema_ref()).map_err(Error::caused)?;
    writer.write(batch).map_err(Error::caused)?;
    Ok(XxHash3_64::oneshot(writer.get_ref()))
}

impl Frame {
    /// Returns a frame with no rows yet.
    pub fn new(name: &str, schema: SchemaRef) -> Self {
        Self {
            name: name.into(),
            schema,
            parts: Vec::new(),
            spill: None,
            hasher: None,
            ends: [0; 2],
            digest: OnceLock::new(),
        }
    }

    /// Makes the frame write to disk the batches that are added from now on.
    pub fn spill(&mut self, resources: &Resources) -> Result<()> {
        self.spill = Some(Spill::new(&Machine::new(resources).temp_dir)?);
        Ok(())
    }

    /// Makes the frame hash every value of the batches that are added from now on.
    pub fn identify(&mut self) {
        self.hasher = Some(XxHash3_64::new());
    }

    /// Marks the frame as a sample, which is known by the `digest` of the rows that it stands for.
    pub(crate) fn stand_for(&self, digest: u64) {
        self.digest.get_or_init(|| digest);
    }

    /// Adds a batch.
    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(());
        }
        let sizes = batch.columns().iter().map(|it| row_bytes(it).map_err(Error::caused));
        let row_bytes: Vec<u64> = sizes.collect::<Result<_>>()?;
        let cut = |start: usize, length: usize| {
            compact(&batch.slice(start, length.min(rows - start))).map_err(Error::caused)
        };
        if self.parts.is_empty() {
            self.ends[0] = hash(&cut(0, END_ROWS)?)?;
        }
        self.ends[1] = hash(&cut(rows.saturating_sub(END_ROWS), END_ROWS)?)?;
        let part_rows = (PART_BYTES / row_bytes.iter().sum::<u64>().max(1)).max(1) as usize;
        let is_copied = self.hasher.is_some() || self.spill.is_some();
        for start in (0..rows).step_by(part_rows).take_while(|_| is_copied) {
            let part = cut(start, part_rows)?;
            if let Some(hasher) = &mut self.hasher {
                hasher.write_u64(hash(&part)?);
            }
            if let Some(spill) = &self.spill {
                let (rows, place) = (part.num_rows() as u64, Place::Spilled(spill.write(&part)?));
                self.parts.push(Part { rows, place, row_bytes: row_bytes.clone() });
            }
        }
        if self.spill.is_none() {
            self.parts.push(Part { rows: rows as u64, place: Place::Held(batch), row_bytes });
        }
        Ok(())
    }

    pub(super) fn spilled_bytes(&self) -> u64 {
        self.spill.as_ref().map_or(0, Spill::bytes)
    }

    pub(super) fn rows(&self) -> u64 {
        self.parts.iter().map(|part| part.rows).sum()
    }

    /// Returns the hash of every value (0 if none was taken), and the hash of the frame's two ends.
    /// For a sample the second is its digest.
    pub(super) fn hashes(&self) -> (u64, u64) {
        if let Some(&digest) = self.digest.get() {
            return (0, digest);
        }
        (self.hasher.as_ref().map_or(0, Hasher::finish), self.ends[0] ^ self.ends[1].rotate_left(1))
    }

    pub(super) fn partitions(&self, columns: &[Node]) -> Vec<Partition> {
        let partition = |part: &Part| Partition {
            rows: part.rows,
            stream_bytes: if let Place::Spilled(extent) = part.place {
                2 * extent.length
            } else {
                0
            },
            row_bytes: columns.iter().map(|node| part.row_bytes[node.path[0]] + 8).collect(),
        };
        self.parts.iter().map(partition).collect()
    }

    /// Returns the batches of one partition, from its row `skip` on.
    pub(super) fn open(&self, partition: usize, skip: u64, reading: Reading) -> Result<Batches> {
        match (&self.parts[partition].place, &self.spill) {
            (Place::Held(batch), _) => {
                Ok(Box::new(slices(batch.clone(), skip as usize, reading.batch_rows).map(Ok)))
            }
            (&Place::Spilled(extent), Some(spill)) => spill.open(extent, skip, reading),
            (Place::Spilled(_), None) => unreachable!("a frame with a spilled part has a spill"),
        }
    }
}
