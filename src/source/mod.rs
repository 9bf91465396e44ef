//! Input files as one numbered sequence of rows, cut into partitions: Parquet's row groups and
//! Arrow's record batches.

mod catalog;
mod cursor;
mod discover;
mod fingerprint;
mod ipc;
mod open_file;
mod parquet;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
pub use catalog::{Catalog, SourceFile};
pub use cursor::{Cursor, Piece};
pub use discover::{Found, discover};
pub use fingerprint::Fingerprint;
use open_file::OpenFile;

use crate::error::{Error, Result, caught, listed};

/// A decoder's complaint, before the file's name is put to it.
type Fault = Box<dyn std::error::Error + Send + Sync>;
type Decoded<T> = std::result::Result<T, Fault>;
type Batches = Box<dyn Iterator<Item = Decoded<RecordBatch>> + Send>;

/// How files are read.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// Rows in each batch but a partition's last.
    pub batch_rows: usize,
    pub map_files: bool,
}

/// What a file's footer says of one partition.
struct Partition {
    rows: u64,
    /// The most memory that reading it holds at once.
    stream_bytes: u64,
    /// The mean size of a value, for each column that is decoded.
    row_bytes: Vec<u64>,
}

#[derive(Clone, Copy)]
enum Format {
    Parquet,
    Arrow,
}

impl Format {
    fn of_file(path: &Path) -> Result<Option<Self>> {
        let mut magic = Vec::new();
        File::open(path)
            .and_then(|file| file.take(6).read_to_end(&mut magic))
            .map_err(|error| Error::io(path, "read it", error))?;
        Ok(match magic.as_slice() {
            [b'P', b'A', b'R', b'1', ..] => Some(Self::Parquet),
            b"ARROW1" => Some(Self::Arrow),
            _ => None,
        })
    }
}

enum Footer {
    Parquet(parquet::Footer),
    Arrow(ipc::Footer),
}

impl Footer {
    fn read(path: &Path, file: &OpenFile) -> Result<Self> {
        match Format::of_file(path)? {
            Some(Format::Parquet) => {
                decoding(path, || parquet::Footer::read(file).map(Self::Parquet))
            }
            Some(Format::Arrow) => decoding(path, || ipc::Footer::read(file).map(Self::Arrow)),
            None if file.stamp.bytes == 0 => Err(Error::data("the file is empty").in_file(path)),
            None => Err(Error::data("this is not a Parquet or Arrow IPC file").in_file(path)),
        }
    }

    /// The columns as the file declares them.
    fn schema(&self) -> &SchemaRef {
        match self {
            Self::Parquet(footer) => &footer.schema,
            Self::Arrow(footer) => &footer.schema,
        }
    }

    fn bytes(&self) -> u64 {
        match self {
            Self::Parquet(footer) => footer.bytes(),
            Self::Arrow(footer) => footer.bytes(),
        }
    }
}

/// The columns of one file.
pub fn read_schema(path: &Path) -> Result<SchemaRef> {
    Ok(Footer::read(path, &OpenFile::new(path)?)?.schema().clone())
}

/// Where the column `name` is, or an error that suggests the nearest name.
pub fn find_column(schema: &Schema, name: &str) -> Result<usize> {
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    let mut matches = names().enumerate().filter(|(_, other)| *other == name);
    let problem = match (matches.next(), matches.next()) {
        (Some((index, _)), None) => return Ok(index),
        (Some(_), Some(_)) => "appears more than once; rename or exclude it".to_owned(),
        (None, _) => {
            let likeness = |other: &&str| {
                strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase())
            };
            let nearest = names().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            match nearest.filter(|nearest| likeness(nearest) >= 0.5) {
                Some(nearest) => format!("does not exist; did you mean {nearest:?}?"),
                None => format!("does not exist; the columns are {}", listed(names())),
            }
        }
    };
    Err(Error::data(problem).in_column(name))
}

/// Runs a decoder, and blames the file for its errors and panics.
fn decoding<T>(path: &Path, decode: impl FnOnce() -> Decoded<T>) -> Result<T> {
    let cause = match caught(decode) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(fault)) => fault.to_string(),
        Err(panic) => panic,
    };
    Err(Error::data(format!("cannot decode it: {cause}; it may be corrupt or cut short"))
        .in_file(path))
}
