//! The rows that a table has deleted from a file without rewriting it.
//!
//! They are named by their positions, or by the values of some key columns. Nothing is read of
//! them until the file's rows are.

use std::sync::{Arc, Mutex};

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, SortField};
use roaring::RoaringTreemap;
use twox_hash::{XxHash3_64, XxHash3_128};

use super::Member;
use super::member::{Partition, Source, cast_exactly};
use super::schema::{Stored, TableSchema};
use crate::error::{Error, Result};
use crate::source::footer::{Carried, Footer, Format};
use crate::source::open_file::OpenFile;
use crate::source::projection::Projection;
use crate::source::{Decoded, Found, Reading, decoding};
use crate::sync::lock;

/// Something that can give the positions of a file's deleted rows, counted from 0.
pub type Positions = Arc<dyn Fn() -> Result<RoaringTreemap> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Deletes {
    /// A hash of what the log calls them all, or 0 if there are none.
    pub mark: u64,
    pub positions: Vec<Positions>,
    /// The most memory that reading the positions takes, beside their own bitmap.
    pub scratch_bytes: u64,
    pub keys: Vec<Arc<Keys>>,
    /// The file's sequence number. A key deletes its rows only if the key's is greater.
    pub sequence: i64,
}

impl Deletes {
    /// Adds a source of deletes, by a hash of its name, to the mark. The order does not matter.
    pub fn note(&mut self, name: &str) {
        self.mark = self.mark.wrapping_add(XxHash3_64::oneshot(name.as_bytes()));
    }

    pub fn bytes(&self) -> usize {
        const CLOSURE_BYTES: usize = 256;
        CLOSURE_BYTES * self.positions.len() + size_of_val(self.keys.as_slice())
    }
}

/// A value that the first thread to need it reads, and the others wait for.
pub struct ReadOnce<T>(Mutex<Option<Arc<T>>>);

impl<T> Default for ReadOnce<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> ReadOnce<T> {
    pub fn get(&self, read: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        match &mut *lock(&self.0) {
            Some(value) => Ok(value.clone()),
            empty => Ok(empty.insert(read()?.into()).clone()),
        }
    }
}

/// A 128-bit hash of a row's key, in halves so that it needs no padding, and a sequence number.
type DeletedKey = ([u64; 2], i64);

/// The equality deletes of one partition, or of all, that have the same key columns.
pub struct Keys {
    /// The key columns, and any structs that hold them.
    pub schema: TableSchema,
    /// The delete files, each with its sequence number.
    pub files: Vec<(Found, i64)>,
    pub rows: u64,
    pub sorted: ReadOnce<Vec<DeletedKey>>,
}

impl Keys {
    pub const BYTES_PER_ROW: u64 = size_of::<DeletedKey>() as u64;

    /// Returns the places of the key columns in `schema`.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        (0..self.schema.columns.len()).filter(|&at| self.schema.columns[at].children.is_empty())
    }

    fn hashes(&self, columns: &[ArrayRef]) -> Decoded<Vec<[u64; 2]>> {
        let types = || self.columns().map(|at| &self.schema.columns[at].declared.data_type);
        let columns = columns.iter().zip(types()).map(|(values, to)| cast_exactly(values, to));
        let converter = RowConverter::new(types().cloned().map(SortField::new).collect())?;
        let rows = converter.convert_columns(&columns.collect::<Decoded<Vec<_>>>()?)?;
        let hashes = rows.iter().map(|row| XxHash3_128::oneshot(row.as_ref()));
        Ok(hashes.map(|it| [it as u64, (it >> 64) as u64]).collect())
    }

    /// Reads every key, in ascending order.
    fn read(&self) -> Result<Vec<DeletedKey>> {
        let mut all = Vec::with_capacity(self.rows as usize);
        for (file, sequence) in &self.files {
            read_delete_file(file, &self.schema, self.columns(), |columns| {
                all.extend(self.hashes(columns)?.into_iter().map(|it| (it, *sequence)));
                Ok(())
            })?;
        }
        all.sort_unstable();
        Ok(all)
    }
}

/// Hands `take` these `columns` of a Parquet file of deletes, batch by batch.
pub fn read_delete_file(
    found: &Found,
    schema: &TableSchema,
    columns: impl Iterator<Item = usize>,
    mut take: impl FnMut(&[ArrayRef]) -> Decoded<()>,
) -> Result<()> {
    let file = OpenFile::new(found)?;
    let footer = Footer::read_as(
        Format::TableParquet,
        found,
        &file,
        false,
        (u64::MAX, &Default::default()),
    )?;
    let (stored, partition) = (Stored::new(footer.schema()), Partition::default());
    let sources = columns.map(|at| match partition.source(&stored, schema, at) {
        Source::Constant(_) => Err(Error::data("is not in this file of deletes")
            .in_column(&schema.columns[at].declared.name)
            .in_file(&found.path)),
        source => Ok(Some(source)),
    });
    let projection = Projection::of_sources(sources.collect::<Result<Vec<_>>>()?);
    scan((found, &file), &footer, projection, |_, columns| take(columns))
}

/// Hands `take` each batch of a whole file: its number of rows, and its columns.
fn scan(
    (found, file): (&Found, &OpenFile),
    footer: &Footer,
    mut projection: Projection,
    mut take: impl FnMut(usize, &[ArrayRef]) -> Decoded<()>,
) -> Result<()> {
    let (reading, stored) =
        (Reading { batch_rows: 8192, map_files: false }, projection.stored.clone());
    let partitions = footer.partitions(found, file, &stored, reading)?.unwrap_or_default();
    for at in (0..partitions.len()).filter(|&at| partitions[at].rows > 0) {
        let mut batches =
            footer.open(found, file, &mut Carried::default(), &stored, (at, 0), reading)?;
        decoding(found, || {
            batches.try_for_each(|batch| {
                let batch = batch?;
                take(batch.num_rows(), &projection.columns(&batch)?)
            })
        })?;
    }
    Ok(())
}

/// One file's deletes, once they have been read.
pub struct Deleted {
    positions: RoaringTreemap,
    keys: Vec<(Arc<Keys>, Arc<Vec<DeletedKey>>)>,
    sequence: i64,
}

impl Deleted {
    /// Reads the deletes of a file with this many rows, if it has any.
    pub fn read(found: &Found, rows: u64) -> Result<Option<Self>> {
        let Some(member) = found.member.as_ref().filter(|it| it.has_deletes()) else {
            return Ok(None);
        };
        let (Member { deletes, .. }, location) = (&**member, &member.table.location);
        let read = || {
            let mut positions = RoaringTreemap::new();
            deletes.positions.iter().try_for_each(|read| read().map(|more| positions |= more))?;
            if positions.max().is_some_and(|last| last >= rows) {
                return Err(
                    location.damaged(format!("it deletes rows past the end of {:?}", found.name))
                );
            }
            let keys = deletes.keys.iter().map(|it| Ok((it.clone(), it.sorted.get(|| it.read())?)));
            Ok(Self { positions, keys: keys.collect::<Result<_>>()?, sequence: deletes.sequence })
        };
        read()
            .map(Some)
            .or_else(|error| location.storage.check_stop().and(Err(location.blame(error))))
    }

    /// Returns whether each of `count` rows from `first` on is live. `columns` are their keys.
    pub fn live(&self, first: u64, count: usize, mut columns: &[ArrayRef]) -> Decoded<Vec<bool>> {
        let mut live = Vec::from_iter((first..).take(count).map(|it| !self.positions.contains(it)));
        for (keys, sorted) in &self.keys {
            let own = columns.split_off(..keys.columns().count()).ok_or("a key has no data")?;
            for (is_live, hash) in live.iter_mut().zip(keys.hashes(own)?) {
                let later = sorted.partition_point(|it| *it <= (hash, self.sequence));
                *is_live &= sorted.get(later).is_none_or(|it| it.0 != hash);
            }
        }
        Ok(live)
    }

    /// Returns how many of the file's `rows` are live. Only equality deletes need any to be read.
    pub fn count_live(&self, file: (&Found, &OpenFile), footer: &Footer, rows: u64) -> Result<u64> {
        if self.keys.is_empty() {
            return Ok(rows - self.positions.len());
        }
        let (mut first, mut live) = (0, 0);
        scan(file, footer, Projection::new(&[], file.0, footer.schema()), |count, keys| {
            live += self.live(first, count, keys)?.into_iter().filter(|&it| it).count() as u64;
            first += count as u64;
            Ok(())
        })?;
        Ok(live)
    }
}
