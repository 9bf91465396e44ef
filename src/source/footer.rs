//! The metadata of a file in any format, which is read before its rows.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::open_file::OpenFile;
use super::{Access, Found, Frame, csv, decoding, ipc, parquet};
use crate::error::{Error, Result};

pub enum Footer {
    Parquet(parquet::Footer),
    Arrow(ipc::Footer),
    Csv(csv::Header),
    Frame(Arc<Frame>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Parquet,
    Arrow,
    ArrowStream,
    Csv,
    Frame,
}

impl Format {
    pub fn of_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let mut extensions = name.rsplit('/').next()?.split_once('.')?.1.rsplit('.');
        match (extensions.next()?, extensions.next()) {
            ("parquet" | "parq" | "pq", _) => Some(Self::Parquet),
            ("arrow" | "feather" | "ipc", _) => Some(Self::Arrow),
            ("arrows", _) => Some(Self::ArrowStream),
            ("csv" | "tsv", _) | ("gz" | "zst" | "zstd", Some("csv" | "tsv")) => Some(Self::Csv),
            _ => None,
        }
    }

    /// Detects the format from the file's first bytes. CSV has no signature, so it gives `None`.
    pub fn of_contents(file: &OpenFile) -> std::io::Result<Option<Self>> {
        Ok(match file.read(0, file.stamp.bytes.min(8))?.as_slice() {
            [b'P', b'A', b'R', b'1', ..] => Some(Self::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] => Some(Self::Arrow),
            // A stream starts with its schema's length, which follows a continuation marker in all
            // but the oldest streams.
            [0xff, 0xff, 0xff, 0xff, ..] => Some(Self::ArrowStream),
            [_, _, _, 0, _, 0, 0, 0] if ipc::starts_as_stream(file) => Some(Self::ArrowStream),
            _ => None,
        })
    }
}

impl Footer {
    pub fn read(found: &Found, file: &OpenFile, access: &Access) -> Result<Self> {
        if let Some(frame) = &found.frame {
            return Ok(Self::Frame(frame.clone()));
        }
        let named = Format::of_name(&found.name);
        let format = match named {
            // Trusting the extension of an S3 object saves a request.
            Some(Format::Parquet) if found.object.is_some() && file.stamp.bytes > 0 => named,
            _ => decoding(found, || Ok(Format::of_contents(file)?))?,
        };
        let refuse = |problem: &str| Err(Error::data(problem).unreadable().in_file(&found.path));
        match (format, named) {
            (None, None | Some(Format::Csv)) => {
                csv::Header::read(found, file, access).map(Self::Csv)
            }
            (None, _) if file.stamp.bytes == 0 => refuse("the file is empty"),
            (None, _) => refuse("this is not a Parquet or Arrow IPC file"),
            (Some(format), _) => {
                Self::read_as(format, found, file, !access.spec.filters.columns().is_empty())
            }
        }
    }

    /// Reads the footer of a Parquet or Arrow file. Parquet's column statistics are large, so they
    /// are kept only if `statistics` is set.
    pub fn read_as(
        format: Format,
        found: &Found,
        file: &OpenFile,
        statistics: bool,
    ) -> Result<Self> {
        decoding(found, || match format {
            Format::Parquet => parquet::Footer::read(file, statistics).map(Self::Parquet),
            Format::ArrowStream => ipc::Footer::of_stream(file).map(Self::Arrow),
            Format::Arrow | Format::Csv | Format::Frame => ipc::Footer::read(file).map(Self::Arrow),
        })
    }

    pub fn format(&self) -> Format {
        match self {
            Self::Parquet(_) => Format::Parquet,
            Self::Arrow(footer) if footer.is_stream => Format::ArrowStream,
            Self::Arrow(_) => Format::Arrow,
            Self::Csv(_) => Format::Csv,
            Self::Frame(_) => Format::Frame,
        }
    }

    /// Returns the schema as the file declares it.
    pub fn schema(&self) -> &SchemaRef {
        match self {
            Self::Parquet(footer) => &footer.schema,
            Self::Arrow(footer) => &footer.schema,
            Self::Csv(header) => &header.columns.schema,
            Self::Frame(frame) => &frame.schema,
        }
    }

    /// Returns whether the footer alone shows that the file has no rows.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Parquet(footer) => footer.is_empty(),
            Self::Arrow(footer) => footer.is_empty(),
            Self::Csv(header) => header.is_empty,
            Self::Frame(frame) => frame.rows() == 0,
        }
    }

    /// Estimates the footer's memory, adding half for its encoded form and for heap fragmentation.
    pub fn bytes(&self) -> u64 {
        let own = match self {
            Self::Parquet(footer) => footer.bytes(),
            Self::Arrow(footer) => footer.bytes(),
            Self::Csv(_) | Self::Frame(_) => size_of::<Self>() as u64,
        };
        own * 3 / 2
    }
}
