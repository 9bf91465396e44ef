//! Where predictions go: Parquet, Arrow or CSV.

use std::borrow::Cow;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::csv::WriterBuilder;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::ipc::writer::FileWriter;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::error::{Error, ErrorKind, Result, counted};
use crate::event::Observer;
use crate::export::escape;
use crate::store::{Place, Replacement};
use crate::warning::WarningCode;

/// A Parquet row group is written out when it takes this much memory.
const ROW_GROUP_BYTES: usize = 8 << 20;

type Written<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Parquet,
    Arrow,
    Csv,
    Stdout,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            _ if path == Path::new("-") => Ok(Self::Stdout),
            Some("parquet" | "parq" | "pq") => Ok(Self::Parquet),
            Some("arrow" | "feather" | "ipc") => Ok(Self::Arrow),
            Some("csv") => Ok(Self::Csv),
            _ => {
                let problem = "--output must end in .parquet, .arrow, .feather or .csv, or be -";
                Err(Error::new(ErrorKind::Options, problem).in_file(path))
            }
        }
    }

    /// Estimates the memory that this format's writer holds, for an output of `total_bytes` in all.
    pub fn buffer_bytes(self, columns: usize, total_bytes: u64) -> u64 {
        let working =
            (3 * ROW_GROUP_BYTES as u64).min(4 * total_bytes) + (256 << 10) * columns as u64;
        // A Parquet footer grows with the file, and stays in memory until the end.
        working + if self == Self::Parquet { total_bytes / (1 << 12) } else { 0 }
    }
}

enum Writer {
    Parquet(Box<ArrowWriter<Replacement>>),
    Arrow(Box<FileWriter<Replacement>>),
    Csv(Replacement),
    Stdout,
}

pub struct Output {
    path: PathBuf,
    writer: Writer,
    /// Number of text cells that were escaped so that a spreadsheet will not run them as formulas.
    escaped: u64,
}

impl Output {
    pub fn new(place: &Place, format: Format, schema: SchemaRef) -> Result<Self> {
        let path = &place.path;
        let failed = |error: &(dyn std::error::Error + 'static)| unwritten(path, error);
        let writer = match format {
            Format::Parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_column_dictionary_enabled(super::PREDICTION.into(), false);
                ArrowWriter::try_new(
                    Replacement::new(place)?,
                    schema.clone(),
                    Some(properties.build()),
                )
                .map(|writer| Writer::Parquet(Box::new(writer)))
                .map_err(|error| failed(&error))?
            }
            Format::Arrow => FileWriter::try_new(Replacement::new(place)?, &schema)
                .map(|writer| Writer::Arrow(Box::new(writer)))
                .map_err(|error| failed(&error))?,
            Format::Csv => Writer::Csv(Replacement::new(place)?),
            Format::Stdout => Writer::Stdout,
        };
        let mut output = Self { path: path.to_owned(), writer, escaped: 0 };
        if matches!(format, Format::Csv | Format::Stdout) {
            let _ =
                output.checked(|output| output.write_csv(&RecordBatch::new_empty(schema), true))?;
        }
        Ok(output)
    }

    /// Writes `batch`. Returns `Break` if the reader of standard output has closed the pipe.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<ControlFlow<()>> {
        self.checked(|output| match &mut output.writer {
            Writer::Parquet(writer) => {
                writer.write(batch)?;
                if writer.memory_size() >= ROW_GROUP_BYTES {
                    writer.flush()?;
                }
                Ok(())
            }
            Writer::Arrow(writer) => Ok(writer.write(batch)?),
            Writer::Csv(_) | Writer::Stdout => output.write_csv(batch, false),
        })
    }

    fn checked(&mut self, write: impl FnOnce(&mut Self) -> Written<()>) -> Result<ControlFlow<()>> {
        let Err(error) = write(self) else { return Ok(ControlFlow::Continue(())) };
        match error.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::BrokenPipe) => Ok(ControlFlow::Break(())),
            _ => Err(unwritten(&self.path, &*error)),
        }
    }

    fn write_csv(&mut self, batch: &RecordBatch, header: bool) -> Written<()> {
        let mut columns = Vec::new();
        for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
            let column = match field.data_type().is_string() {
                true => self.escape_column(cast(column, &DataType::Utf8)?.as_string()),
                false => column.clone(),
            };
            columns.push((escape(field.name()).into_owned(), column));
        }
        let mut text = Vec::new();
        let mut csv = WriterBuilder::new().with_header(header).build(&mut text);
        csv.write(&RecordBatch::try_from_iter(columns)?)?;
        drop(csv);
        match &mut self.writer {
            Writer::Csv(file) => Ok(file.write_all(&text)?),
            _ => Ok(io::stdout().write_all(&text)?),
        }
    }

    fn escape_column(&mut self, column: &StringArray) -> ArrayRef {
        let cells = column.iter().map(|cell| cell.map(escape));
        let cells =
            cells.inspect(|cell| self.escaped += u64::from(matches!(cell, Some(Cow::Owned(_)))));
        Arc::new(cells.collect::<StringArray>())
    }

    pub fn finish(self) -> Result<()> {
        let failed = |error: &(dyn std::error::Error + 'static)| unwritten(&self.path, error);
        match self.writer {
            Writer::Parquet(writer) => {
                writer.into_inner().map_err(|error| failed(&error))?.commit()?
            }
            Writer::Arrow(writer) => {
                writer.into_inner().map_err(|error| failed(&error))?.commit()?
            }
            Writer::Csv(file) => file.commit()?,
            Writer::Stdout => {}
        }
        Ok(())
    }

    pub fn warn(&self, observer: Observer) {
        if self.escaped > 0 {
            observer(WarningCode::EscapedText.says(format!(
                "put ' before {} that a spreadsheet would run as a formula; Parquet and Arrow \
                 output keep text as it is",
                counted(self.escaped, "kept value"),
            )).into());
        }
    }
}

/// Returns a write error with only the root cause of `error`, as the writers' wrappers add nothing.
fn unwritten(path: &Path, error: &(dyn std::error::Error + 'static)) -> Error {
    let root = std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error);
    let kind = root.downcast_ref().map_or(std::io::ErrorKind::Other, std::io::Error::kind);
    Error::io(path, "write it", std::io::Error::new(kind, root.to_string()))
}
