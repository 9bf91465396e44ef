//! Iceberg's manifests, which list data files or delete files, and its lists of manifests.

use std::io::{BufReader, Read};

use apache_avro::Reader;
use apache_avro::types::Value;

use super::types::Single;
use crate::error::Result;
use crate::filter::Known;
use crate::source::open_file::OpenFile;
use crate::source::tables::member::known_from;
use crate::source::tables::schema::TableColumn;
use crate::source::{Decoded, Found, decoding};

/// The status of an entry that this manifest's commit added, and of one that it removed.
const ADDED: i64 = 1;
const REMOVED: i64 = 2;

/// An Avro record, whose fields may be absent or null.
#[derive(Clone, Copy)]
pub struct Record<'a>(&'a [(String, Value)]);

impl<'a> Record<'a> {
    fn of(value: &'a Value) -> Option<Self> {
        if let Value::Record(fields) = value { Some(Self(fields)) } else { None }
    }

    fn get(self, name: &str) -> Option<&'a Value> {
        match &self.0.iter().find(|it| it.0 == name)?.1 {
            Value::Union(_, inner) => Some(inner),
            value => Some(value),
        }
    }

    pub fn number(self, name: &str) -> Option<i64> {
        self.get(name).and_then(number)
    }

    pub fn text(self, name: &str) -> Option<&'a str> {
        if let Value::String(text) = self.get(name)? { Some(text) } else { None }
    }

    pub fn numbers(self, name: &str) -> Option<Vec<i64>> {
        self.list(name)?.iter().map(number).collect()
    }

    fn list(self, name: &str) -> Option<&'a [Value]> {
        if let Value::Array(items) = self.get(name)? { Some(items) } else { None }
    }

    /// Returns a column's entry in one of the maps of statistics.
    fn of_column(self, map: &str, id: i64) -> Option<Record<'a>> {
        self.list(map)?.iter().filter_map(Record::of).find(|it| it.number("key") == Some(id))
    }

    /// Returns a column's entry in `lower_bounds` or `upper_bounds`.
    pub fn bound(self, map: &str, id: i64) -> Option<&'a [u8]> {
        if let Value::Bytes(bytes) = self.of_column(map, id)?.get("value")? {
            Some(bytes)
        } else {
            None
        }
    }
}

fn number(value: &Value) -> Option<i64> {
    match *value {
        Value::Int(it) => Some(it.into()),
        Value::Long(it) => Some(it),
        _ => None,
    }
}

fn open(found: &Found) -> Result<Reader<'static, impl Read>> {
    let file = OpenFile::new(found)?;
    let bytes = BufReader::new(file.expecting(std::iter::once(0..file.stamp.bytes)).reader(0));
    decoding(found, || Ok(Reader::new(bytes)?))
}

/// Hands `take` each record of an Avro file.
fn read_records(found: &Found, mut take: impl FnMut(Record) -> Result<()>) -> Result<()> {
    let mut records = open(found)?;
    while let Some(value) = decoding(found, || Ok(records.next().transpose()?))? {
        take(decoding(found, || Ok(Record::of(&value).ok_or("it holds no records")?))?)?;
    }
    Ok(())
}

#[derive(Default)]
pub struct Manifest {
    pub path: String,
    pub has_deletes: bool,
    pub spec: i64,
    sequence: i64,
    /// How many live entries the list says that it has.
    live: Option<i64>,
}

/// A live file of a manifest.
pub struct Entry<'a> {
    pub path: &'a str,
    pub sequence: i64,
    pub partition: Vec<Single>,
    pub file: Record<'a>,
}

impl Manifest {
    /// Returns a manifest that is in no list, as its own header describes it.
    pub fn unlisted(path: &str, found: &Found) -> Result<Self> {
        let spec = open(found)?
            .user_metadata()
            .get("partition-spec-id")
            .and_then(|it| str::from_utf8(it).ok()?.parse().ok());
        Ok(Self { path: path.to_owned(), spec: spec.unwrap_or(0), ..Self::default() })
    }

    pub fn read_list(found: &Found) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        read_records(found, |it| {
            let path = decoding(found, || {
                Ok(it.text("manifest_path").ok_or("a manifest has no path")?)
            })?;
            let count = |kind| {
                it.number(&format!("{kind}_files_count"))
                    .or(it.number(&format!("{kind}_data_files_count")))
            };
            all.push(Self {
                path: path.to_owned(),
                has_deletes: it.number("content").is_some_and(|it| it != 0),
                spec: it.number("partition_spec_id").unwrap_or(0),
                sequence: it.number("sequence_number").unwrap_or(0),
                live: count("added").zip(count("existing")).map(|it| it.0 + it.1),
            });
            Ok(())
        })?;
        Ok(all)
    }

    /// Hands `take` each live entry.
    pub fn read(&self, found: &Found, mut take: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let mut live = 0;
        read_records(found, |record| {
            let Some(entry) = decoding(found, || self.entry(record))? else { return Ok(()) };
            live += 1;
            take(entry)
        })?;
        // An Avro file that is cut off between two blocks looks whole.
        decoding(found, || match self.live {
            Some(listed) if live < listed => {
                Err(format!("it has {live} of its {listed} files").into())
            }
            _ => Ok(()),
        })
    }

    fn entry<'a>(&self, record: Record<'a>) -> Decoded<Option<Entry<'a>>> {
        let status = record.number("status").ok_or("an entry has no status")?;
        if status == REMOVED {
            return Ok(None);
        }
        let file = record.get("data_file").and_then(Record::of).ok_or("an entry has no file")?;
        let partition = file.get("partition").and_then(Record::of).map_or(&[][..], |it| it.0);
        // An entry inherits the number of the commit that added it, and format version 1 has only 0.
        let inherited = (status == ADDED || self.sequence == 0).then_some(self.sequence);
        Ok(Some(Entry {
            path: file.text("file_path").ok_or("a file has no path")?,
            sequence: record
                .number("sequence_number")
                .or(inherited)
                .ok_or("a file has no sequence number")?,
            partition: partition.iter().map(|it| Single::of_avro(&it.1)).collect::<Decoded<_>>()?,
            file,
        }))
    }
}

impl Entry<'_> {
    /// Returns what the entry's statistics say of a column.
    pub fn bounds(&self, column: &TableColumn) -> Option<Known> {
        let (id, data_type) = (column.declared.id?, &column.declared.data_type);
        let bound =
            |map| Single::of_bound(self.file.bound(map, id)?, data_type)?.to_array(data_type);
        let nulls = self.file.of_column("null_value_counts", id).and_then(|it| it.number("value"));
        known_from(
            column,
            ["lower_bounds", "upper_bounds"].map(bound),
            nulls,
            self.file.number("record_count"),
        )
    }
}
