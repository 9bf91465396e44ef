//! A file in any format: recognising it, and passing each question to that format's reader.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::gauge::Gauge;
use super::nodes::Node;
use super::open_file::OpenFile;
use super::parquet::Template;
use super::{
    Access, Batches, Found, Frame, Partition, Reading, csv, decoding, foreign, ipc, parquet,
};
use crate::error::{Error, Result};
use crate::filter::Known;

/// What a reader keeps from one partition of a file to the next.
#[derive(Default)]
pub struct Carried {
    /// The decoder of an Arrow file, once its dictionaries are loaded.
    decoder: Option<ipc::Decoder>,
    parquet: Option<Arc<parquet::Decoder>>,
    pub gauge: Arc<Gauge>,
}

impl Carried {
    pub fn new(gauge: Arc<Gauge>) -> Self {
        Self { decoder: None, parquet: None, gauge }
    }
}

/// The metadata of a file, which is read before its rows.
pub enum Footer {
    Parquet(parquet::Footer),
    Arrow(ipc::Footer),
    Csv(csv::Header),
    Frame(Arc<Frame>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Parquet,
    /// A Parquet file that is part of a Delta or Iceberg table.
    TableParquet,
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

    /// Returns whether going back to a row means decoding it again.
    pub fn is_slow_to_reread(self) -> bool {
        match self {
            Self::Parquet | Self::TableParquet => true,
            Self::Arrow | Self::ArrowStream | Self::Csv | Self::Frame => false,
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
    /// Reads the footer of a file in any format, if that takes no more memory than `room`.
    pub fn read(
        found: &Found,
        file: &OpenFile,
        access: &Access,
        room: (u64, &Template),
    ) -> Result<Self> {
        if let Some(frame) = &found.frame {
            return Ok(Self::Frame(frame.clone()));
        }
        let statistics = !access.spec.filters.columns().is_empty();
        if let Some(member) = &found.member {
            let footer = Self::read_as(Format::TableParquet, found, file, statistics, room)?;
            return member
                .check(footer.schema())
                .map(|()| footer)
                .map_err(|it| it.in_file(&found.path));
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
                csv::Header::read(found, file, access, room.0).map(Self::Csv)
            }
            (None, _) if file.stamp.bytes == 0 => refuse("the file is empty"),
            (None, _) => match file
                .read(0, file.stamp.bytes.min(4096))
                .ok()
                .and_then(|it| foreign::refusal(&it))
            {
                Some(error) => Err(error.in_file(&found.path)),
                None => refuse("this is not a Parquet or Arrow IPC file"),
            },
            (Some(format), _) => Self::read_as(format, found, file, statistics, room),
        }
    }

    /// Reads the footer of a Parquet or Arrow file. Parquet's column statistics are large, so they
    /// are kept only if `statistics` is set.
    pub fn read_as(
        format: Format,
        found: &Found,
        file: &OpenFile,
        statistics: bool,
        (room, template): (u64, &Template),
    ) -> Result<Self> {
        let gauge = Gauge::new(room);
        let footer = decoding(found, || match format {
            Format::Parquet | Format::TableParquet => parquet::Footer::read(
                file,
                statistics,
                format == Format::TableParquet,
                (&gauge, template),
            )
            .map(Self::Parquet),
            Format::ArrowStream => ipc::Footer::of_stream(file).map(Self::Arrow),
            Format::Arrow | Format::Csv | Format::Frame => {
                ipc::Footer::read(file, &gauge).map(Self::Arrow)
            }
        });
        match gauge.explain(footer, found, drop)? {
            // A program that writes to a pipe may just close it.
            Self::Arrow(footer) if footer.is_unfinished && found.piped.is_none() => {
                let problem = "the Arrow stream has no end mark, so it may be cut short; if it is whole, give it on standard input as -";
                Err(Error::data(problem).unreadable().in_file(&found.path))
            }
            footer => Ok(footer),
        }
    }

    pub fn format(&self) -> Format {
        match self {
            Self::Parquet(footer) if footer.is_of_table => Format::TableParquet,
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

    /// Lists the partitions, with the cost of decoding `columns` from each. Text has none until it
    /// is parsed into the spill, so it gives `None`.
    pub fn partitions(
        &self,
        found: &Found,
        file: &OpenFile,
        columns: &[Node],
        reading: Reading,
    ) -> Result<Option<Vec<Partition>>> {
        decoding(found, || match self {
            Self::Parquet(footer) => footer.partitions(file, columns, reading).map(Some),
            Self::Arrow(footer) => footer.partitions(file, columns, reading).map(Some),
            Self::Csv(_) => Ok(None),
            Self::Frame(frame) => Ok(Some(frame.partitions(columns))),
        })
    }

    /// Returns the bounds of `column` in each partition, if the format records them.
    pub fn bounds(&self, column: &Node) -> Option<Known> {
        match self {
            Self::Parquet(footer) => footer.bounds(column),
            Self::Arrow(_) | Self::Csv(_) | Self::Frame(_) => None,
        }
    }

    /// Starts decoding `columns` of a partition, `skip` rows into it.
    pub fn open(
        &self,
        found: &Found,
        file: &OpenFile,
        carried: &mut Carried,
        columns: &[Node],
        (partition, skip): (usize, u64),
        reading: Reading,
    ) -> Result<Batches> {
        match self {
            Self::Parquet(footer) => decoding(found, || {
                let decoder = carried
                    .parquet
                    .get_or_insert_with(|| parquet::Decoder::new(footer, columns, true));
                Ok(Box::new(decoder.open(
                    file,
                    (partition, skip),
                    reading.batch_rows,
                    &carried.gauge,
                )) as Batches)
            }),
            Self::Arrow(footer) => decoding(found, || {
                let decoder = footer.load(&mut carried.decoder, file, columns, partition)?;
                decoder.open(footer, file, partition, skip, reading)
            }),
            Self::Csv(_) => unreachable!("text is read from the spill"),
            Self::Frame(frame) => frame.open(partition, skip, reading),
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
