//! Which of an Iceberg table's delete files apply to a data file, and reading those of positions.
//!
//! A delete applies within its partition. One of positions applies to files up to its own sequence
//! number, and one of keys only to earlier files. Keys that were written with no partitioning apply
//! everywhere. A deletion vector has all of its file's deleted positions, so it replaces the others.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use roaring::RoaringTreemap;

use super::manifest::Entry;
use crate::error::Result;
use crate::source::open_file::OpenFile;
use crate::source::tables::deletes::{Deletes, Keys, ReadOnce, read_delete_file};
use crate::source::tables::member::cast_exactly;
use crate::source::tables::schema::{Declared, TableSchema};
use crate::source::tables::snapshot::Table;
use crate::source::{Found, decoding};

/// The field ids of the two columns of a file of positions.
const FILE_PATH: i64 = 2_147_483_546;
const POSITION: i64 = 2_147_483_545;
const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];
/// The memory for reading a Parquet file of deletes, which has a few narrow columns.
const READER_BYTES: u64 = 8 << 20;
/// The memory of a deleted position that is kept, with room for a vector that has doubled.
const POSITION_BYTES: u64 = 4;

struct PositionFile {
    found: Found,
    sequence: i64,
    /// The least and the greatest path that it names, if they are known.
    paths: [Option<Vec<u8>>; 2],
    positions: ReadOnce<HashMap<String, RoaringTreemap>>,
}

#[derive(Clone)]
struct Vector {
    found: Found,
    sequence: i64,
    offset: u64,
    length: u64,
}

/// A file of keys, its sequence number and its number of rows.
type KeyFile = (Found, i64, u64);

/// The delete files of a snapshot, as its manifests are read.
#[derive(Default)]
pub struct DeleteFiles {
    vectors: HashMap<String, Vector>,
    /// The files of positions that are for one data file, by its path, and the others by partition.
    of_files: HashMap<Vec<u8>, Vec<Arc<PositionFile>>>,
    of_partitions: HashMap<u64, Vec<Arc<PositionFile>>>,
    /// The files of keys, by partition and by the ids of their columns.
    pending: BTreeMap<(Option<u64>, Vec<i64>), Vec<KeyFile>>,
    keys: HashMap<Option<u64>, Vec<Arc<Keys>>>,
}

impl DeleteFiles {
    /// Adds a delete file, given its partition and whether it was written with no partitioning.
    pub fn add(
        &mut self,
        found: Found,
        entry: &Entry,
        partition: (u64, bool),
        table: &Table,
    ) -> Result<()> {
        let (Entry { file, sequence, .. }, (partition, is_global)) = (entry, partition);
        let lacks = |what: &str| table.location.damaged(format!("{:?} has no {what}", entry.path));
        let count = |name: &str| {
            file.number(name).and_then(|it| u64::try_from(it).ok()).ok_or_else(|| lacks(name))
        };
        let (rows, target, sequence) =
            (count("record_count")?, file.text("referenced_data_file"), *sequence);
        table.hold(2 * (size_of::<PositionFile>() + 2 * entry.path.len()) as u64)?;
        match file.number("content") {
            Some(1)
                if file.text("file_format").is_some_and(|it| it.eq_ignore_ascii_case("puffin")) =>
            {
                let vector = Vector {
                    found,
                    sequence,
                    offset: count("content_offset")?,
                    length: count("content_size_in_bytes")?,
                };
                let target = target.ok_or_else(|| lacks("referenced_data_file"))?;
                if self.vectors.insert(target.to_owned(), vector).is_some() {
                    return Err(table
                        .location
                        .damaged(format!("{target:?} has two deletion vectors")));
                }
            }
            Some(1) => {
                table.hold(POSITION_BYTES.saturating_mul(rows))?;
                let paths = ["lower_bounds", "upper_bounds"]
                    .map(|it| file.bound(it, FILE_PATH).map(<[u8]>::to_vec));
                let only = target
                    .map(|it| it.as_bytes().to_vec())
                    .or(paths[0].clone().filter(|_| paths[0] == paths[1]));
                let files = match only {
                    Some(path) => self.of_files.entry(path).or_default(),
                    None => self.of_partitions.entry(partition).or_default(),
                };
                files.push(Arc::new(PositionFile {
                    found,
                    sequence,
                    paths,
                    positions: ReadOnce::default(),
                }));
            }
            Some(2) => {
                table.hold(Keys::BYTES_PER_ROW.saturating_mul(rows))?;
                let ids = file.numbers("equality_ids").filter(|it| !it.is_empty());
                let mut ids = ids.ok_or_else(|| lacks("equality_ids"))?;
                ids.sort_unstable();
                ids.dedup();
                self.pending
                    .entry(((!is_global).then_some(partition), ids))
                    .or_default()
                    .push((found, sequence, rows));
            }
            _ => return Err(lacks("known kind of content")),
        }
        Ok(())
    }

    /// Ends the adding. `key` gives a column that has been in any schema, within the structs that hold it.
    pub fn finish(&mut self, key: impl Fn(i64) -> Result<Declared>) -> Result<()> {
        for ((partition, ids), all) in std::mem::take(&mut self.pending) {
            let schema = TableSchema::new(ids.into_iter().map(&key).collect::<Result<_>>()?);
            let (rows, files) =
                (all.iter().map(|it| it.2).sum(), all.into_iter().map(|it| (it.0, it.1)));
            let keys = Keys { schema, files: files.collect(), rows, sorted: ReadOnce::default() };
            self.keys.entry(partition).or_default().push(keys.into());
        }
        Ok(())
    }

    /// Returns the deletes that apply to a data file in this `partition`.
    pub fn of(&self, &Entry { path, sequence, .. }: &Entry, partition: u64) -> Deletes {
        let mut deletes = Deletes { sequence, ..Deletes::default() };
        if let Some(vector) = self.vectors.get(path).filter(|it| it.sequence >= sequence).cloned() {
            deletes.note(&format!("{} {}", vector.found.name, vector.offset));
            deletes.scratch_bytes = 2 * vector.length;
            deletes.positions.push(Arc::new(move || vector.read()));
        } else {
            let files = self
                .of_files
                .get(path.as_bytes())
                .into_iter()
                .chain(self.of_partitions.get(&partition));
            for file in files.flatten().filter(|it| it.sequence >= sequence && it.may_name(path)) {
                deletes.note(&file.found.name);
                deletes.scratch_bytes = READER_BYTES;
                let (file, path) = (file.clone(), path.to_owned());
                deletes.positions.push(Arc::new(move || {
                    Ok(file.positions.get(|| file.read())?.get(&path).cloned().unwrap_or_default())
                }));
            }
        }
        for keys in [None, Some(partition)].iter().filter_map(|it| self.keys.get(it)).flatten() {
            let later = keys.files.iter().filter(|it| it.1 > sequence);
            if later.map(|it| deletes.note(&it.0.name)).count() > 0 {
                deletes.scratch_bytes = deletes.scratch_bytes.max(READER_BYTES);
                deletes.keys.push(keys.clone());
            }
        }
        deletes
    }
}

impl PositionFile {
    fn may_name(&self, path: &str) -> bool {
        let [least, greatest] = self.paths.each_ref().map(|it| it.as_deref());
        least.is_none_or(|it| it <= path.as_bytes())
            && greatest.is_none_or(|it| path.as_bytes() <= it)
    }

    /// Reads the positions of each data file that this file names.
    fn read(&self) -> Result<HashMap<String, RoaringTreemap>> {
        let column = |name: &str, id, data_type| Declared {
            name: name.to_owned(),
            id: Some(id),
            stored_names: vec![name.to_owned()],
            data_type,
            children: Vec::new(),
            default: None,
        };
        let schema = TableSchema::new(vec![
            column("file_path", FILE_PATH, DataType::Utf8),
            column("pos", POSITION, DataType::Int64),
        ]);
        let mut all = HashMap::<String, RoaringTreemap>::new();
        read_delete_file(&self.found, &schema, 0..2, |columns| {
            let paths = cast_exactly(
                &columns[0],
                &DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()),
            )?;
            let (paths, positions) =
                (paths.as_dictionary::<Int32Type>(), columns[1].as_primitive::<Int64Type>());
            if paths.null_count() + positions.null_count() > 0 {
                return Err("it has a null".into());
            }
            let mut positions = positions.values().iter();
            for run in paths.keys().values().chunk_by(|a, b| a == b) {
                let own = all
                    .entry(paths.values().as_string::<i32>().value(run[0] as usize).to_owned())
                    .or_default();
                own.extend(positions.by_ref().take(run.len()).map(|&it| it as u64));
            }
            Ok(())
        })?;
        Ok(all)
    }
}

impl Vector {
    /// Reads the blob: its length, a magic number, a portable 64-bit Roaring bitmap, and a CRC of those two.
    fn read(&self) -> Result<RoaringTreemap> {
        let file = OpenFile::new(&self.found)?;
        decoding(&self.found, || {
            let blob = file.read(self.offset, self.length)?;
            let parts = blob.get(4..).and_then(<[u8]>::split_last_chunk);
            let ((body, stored), mut sum) =
                (parts.ok_or("a deletion vector is too short")?, flate2::Crc::new());
            sum.update(body);
            let bitmap = body
                .strip_prefix(&VECTOR_MAGIC)
                .filter(|_| sum.sum() == u32::from_be_bytes(*stored));
            Ok(RoaringTreemap::deserialize_from(
                bitmap.ok_or("a deletion vector fails its checksum")?,
            )?)
        })
    }
}
