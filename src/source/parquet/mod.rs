//! Reading Parquet files, page by page.

mod compare;
mod decoder;
mod estimate;
mod metadata;
mod meter;
mod schema;
mod template;
mod thrift;
mod tuned;
mod values;

use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use bytes::Bytes;
pub use compare::compare_decoders;
pub use decoder::Decoder;
use estimate::{page_bytes, row_bytes};
pub use template::Template;

use parquet::arrow::arrow_reader::statistics::StatisticsConverter;

use parquet::basic::Type;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};

use super::gauge::Gauge;
use super::nodes::Node;
use super::open_file::{OpenFile, ReaderAt};
use super::{Decoded, Partition, Reading};
use crate::filter::Known;

/// Buffer size for reading a page header. Most headers fit, and a larger buffer would copy part of
/// each page twice.
const HEADER_BYTES: usize = 256;

impl Length for OpenFile {
    fn len(&self) -> u64 {
        self.stamp.bytes
    }
}

impl ChunkReader for OpenFile {
    type T = BufReader<ReaderAt>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(HEADER_BYTES, self.reader(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.read(start, length as u64)?.into())
    }
}

pub struct Footer {
    pub schema: SchemaRef,
    metadata: Arc<ParquetMetaData>,
    pub is_of_table: bool,
}

impl Footer {
    /// Reads a footer. A table's file is read by its own types and field ids, and not as its writer had it in Arrow.
    pub fn read(
        file: &OpenFile,
        statistics: bool,
        is_of_table: bool,
        (gauge, template): (&Gauge, &Template),
    ) -> Decoded<Self> {
        let (metadata, senseless, opening) = metadata::read(file, statistics, gauge, template)?;
        let about = metadata.file_metadata();
        let declared = || schema::declared(about, !is_of_table, &senseless).map(Arc::new);
        let schema = template.schema_like(about, is_of_table).map_or_else(declared, Ok)?;
        opening.into_iter().for_each(|it| template.offer(it, about, is_of_table, &schema));
        Ok(Self { schema, metadata: metadata.into(), is_of_table })
    }

    /// Estimates the footer's memory. The schema counts three times, as a decoder holds two more forms of it.
    pub fn bytes(&self) -> u64 {
        let notes = self.schema.metadata().iter().map(|(_, note)| note.len()).sum::<usize>();
        (self.metadata.memory_size() + 3 * self.schema.fields().size() + 2 * notes) as u64
    }

    fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.row_groups()
    }

    pub fn is_empty(&self) -> bool {
        self.groups().iter().all(|group| group.num_rows() == 0)
    }

    /// Returns a column's bounds in each row group, or `None` if its statistics are unusable.
    pub fn bounds(&self, node: &Node) -> Option<Known> {
        let (leaf, leaves) = (node.leaves.start, self.metadata.file_metadata().schema_descr());
        let field = match node.field.data_type() {
            DataType::Dictionary(_, values) => &Field::new("", (**values).clone(), true),
            nested if nested.is_nested() => return None,
            _ => &*node.field,
        };
        let all = || self.groups().iter().map(|group| group.column(leaf).statistics());
        // Old writers ordered bytes and unsigned numbers as if they were signed.
        let is_signed = leaves.column(leaf).physical_type() != Type::BYTE_ARRAY
            && leaves.column(leaf).physical_type() != Type::FIXED_LEN_BYTE_ARRAY
            && !field.data_type().is_unsigned_integer();
        if !is_signed
            && all().flatten().any(|it| it.is_min_max_deprecated() && it.min_bytes_opt().is_some())
        {
            return None;
        }
        let converter = StatisticsConverter::from_column_index(leaf, field, leaves).ok()?;
        let nulls = || all().map(|statistics| statistics?.null_count_opt());
        let is_float = field.data_type().is_floating();
        let rows = self.groups().iter().map(|group| group.num_rows() as u64);
        Some(Known::Bounds {
            min: converter.row_group_mins(self.groups()).ok()?,
            max: converter.row_group_maxes(self.groups()).ok()?,
            // Parquet's null count leaves out NaN, which filters treat as null.
            may_be_null: nulls().map(|count| is_float || count != Some(0)).collect(),
            may_be_set: nulls()
                .zip(rows)
                .map(|(count, rows)| count != Some(rows) || rows == 0)
                .collect(),
        })
    }

    pub fn partitions(
        &self,
        file: &OpenFile,
        columns: &[Node],
        reading: Reading,
    ) -> Decoded<Vec<Partition>> {
        let mut partitions = Vec::new();
        for group in self.groups() {
            let rows = u64::try_from(group.num_rows())?;
            let mut partition =
                Partition { rows, stream_bytes: 0, row_bytes: vec![0; columns.len()] };
            for (at, node) in columns.iter().enumerate().filter(|_| rows > 0) {
                for chunk in group.columns().get(node.leaves.clone()).ok_or("it lacks a column")? {
                    let row_bytes = row_bytes(chunk, rows);
                    let batch = row_bytes.saturating_mul(rows.min(reading.batch_rows as u64));
                    partition.stream_bytes +=
                        page_bytes(file, chunk, rows)? + 2 * batch.min(1 << 40);
                    partition.row_bytes[at] += row_bytes;
                }
            }
            partition.stream_bytes +=
                if rows > 0 { file.ahead_bytes(ranges(group, columns)) } else { 0 };
            partitions.push(partition);
        }
        let rows: u64 = partitions.iter().map(|partition| partition.rows).sum();
        let declared = self.metadata.file_metadata().num_rows();
        // Some writers leave the file's total row count at 0.
        if declared != 0 && declared as u64 != rows {
            return Err(format!("it declares {declared} rows, and its row groups {rows}").into());
        }
        Ok(partitions)
    }
}

/// Returns the byte ranges of the column chunks that store `columns` in a row group.
fn ranges(group: &RowGroupMetaData, columns: &[Node]) -> impl Iterator<Item = Range<u64>> {
    let chunks = columns.iter().flat_map(|node| &group.columns()[node.leaves.clone()]);
    chunks.map(ColumnChunkMetaData::byte_range).map(|(start, length)| start..start + length)
}
