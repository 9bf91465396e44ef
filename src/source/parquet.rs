//! Reading Parquet files, page by page.

use std::io::BufReader;
use std::iter::once;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{PageType, Type};
use parquet::column::page::PageReader;
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
    RowGroupMetaData,
};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::nodes::Node;
use super::open_file::{OpenFile, ReaderAt};
use super::{Batches, Decoded, Partition, Reading};
use crate::filter::Known;

/// Buffer size for reading a page header. Most headers fit, and a larger buffer would copy part of
/// each page twice.
const HEADER_BYTES: usize = 256;
/// Bytes fetched at once from the end of an S3 object, to get its footer in one request.
const USUAL_FOOTER_BYTES: u64 = 64 << 10;
/// Page size that writers aim to stay within, unless they write one page per column chunk.
const USUAL_PAGE_BYTES: u64 = 1 << 20;
/// Memory allowed for one column's decoders and their scratch space.
const DECODER_BYTES: u64 = 32 << 10;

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
    /// Metadata for the Arrow reader. Its schema asks for strings as dictionaries, which is how
    /// they are usually stored.
    reader: ArrowReaderMetadata,
    pub is_of_table: bool,
}

impl Footer {
    /// Reads a footer. A table's file is read by its own types and field ids, and not as its writer had it in Arrow.
    pub fn read(file: &OpenFile, statistics: bool, is_of_table: bool) -> Decoded<Self> {
        use ParquetStatisticsPolicy::{KeepAll, SkipAll};
        let options = ParquetMetaDataOptions::new()
            .with_encoding_stats_as_mask(false)
            .with_column_stats_policy(if statistics { KeepAll } else { SkipAll });
        let tail = file.stamp.bytes.saturating_sub(USUAL_FOOTER_BYTES)..file.stamp.bytes;
        let metadata = ParquetMetaDataReader::new().with_metadata_options(Some(options));
        let metadata = Arc::new(metadata.parse_and_finish(&file.expecting(once(tail)))?);
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(is_of_table);
        let declared = ArrowReaderMetadata::try_new(metadata.clone(), options)?;
        let schema = with_long_times(&declared);
        let fields: Vec<Field> = schema.fields().iter().map(|field| as_read(field)).collect();
        let hint = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        if hint == *declared.schema() {
            return Ok(Self { schema, reader: declared, is_of_table });
        }
        let options = ArrowReaderOptions::new().with_schema(hint);
        Ok(Self { schema, reader: ArrowReaderMetadata::try_new(metadata, options)?, is_of_table })
    }

    /// Estimates the footer's memory. The schema counts three times, as the reader holds two more
    /// forms of it.
    pub fn bytes(&self) -> u64 {
        let notes = self.schema.metadata().iter().map(|(_, note)| note.len()).sum::<usize>();
        (self.reader.metadata().memory_size() + 3 * self.schema.fields().size() + 2 * notes) as u64
    }

    fn groups(&self) -> &[RowGroupMetaData] {
        self.reader.metadata().row_groups()
    }

    pub fn is_empty(&self) -> bool {
        self.groups().iter().all(|group| group.num_rows() == 0)
    }

    /// Returns a column's bounds in each row group, or `None` if its statistics are unusable.
    pub fn bounds(&self, node: &Node) -> Option<Known> {
        let (leaf, leaves) = (node.leaves.start, self.reader.parquet_schema());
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
        let declared = self.reader.metadata().file_metadata().num_rows();
        // Some writers leave the file's total row count at 0.
        if declared != 0 && declared as u64 != rows {
            return Err(format!("it declares {declared} rows, and its row groups {rows}").into());
        }
        Ok(partitions)
    }

    /// Returns the batches of one row group, leaving out its first `skip` rows.
    pub fn open(
        &self,
        file: &OpenFile,
        columns: &[Node],
        group: usize,
        skip: u64,
        reading: Reading,
    ) -> Decoded<Batches> {
        let file = file.expecting(ranges(&self.groups()[group], columns));
        let leaves = columns.iter().flat_map(|node| node.leaves.clone());
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.reader.clone())
                .with_projection(ProjectionMask::leaves(self.reader.parquet_schema(), leaves))
                .with_row_groups(vec![group])
                .with_batch_size(reading.batch_rows);
        if skip > 0 {
            builder = builder.with_offset(skip as usize);
        }
        Ok(Box::new(builder.build()?.map(|batch| Ok(batch?))))
    }
}

/// Returns the byte ranges of the column chunks that store `columns` in a row group.
fn ranges(group: &RowGroupMetaData, columns: &[Node]) -> impl Iterator<Item = Range<u64>> {
    let chunks = columns.iter().flat_map(|node| &group.columns()[node.leaves.clone()]);
    chunks.map(ColumnChunkMetaData::byte_range).map(|(start, length)| start..start + length)
}

/// Returns the schema with INT96 timestamps in microseconds. Such timestamps can lie far outside
/// the range of 64-bit nanoseconds: Spark writes 9999-12-31.
fn with_long_times(declared: &ArrowReaderMetadata) -> SchemaRef {
    let (schema, stored) =
        (declared.schema(), declared.parquet_schema().root_schema().get_fields());
    let fields =
        schema.fields().iter().zip(stored).map(|(field, stored)| match field.data_type() {
            DataType::Timestamp(_, zone)
                if stored.is_primitive() && stored.get_physical_type() == Type::INT96 =>
            {
                Field::clone(field)
                    .with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
            }
            _ => Field::clone(field),
        });
    Arc::new(Schema::new_with_metadata(Vec::from_iter(fields), schema.metadata().clone()))
}

fn as_read(field: &Field) -> Field {
    let values = match field.data_type() {
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| as_read(field)).collect();
            return field.clone().with_data_type(DataType::Struct(fields));
        }
        DataType::Dictionary(_, values) => values,
        plain => plain,
    };
    if !values.is_string() {
        return field.clone();
    }
    let dictionary = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
    field.clone().with_data_type(dictionary)
}

/// Estimates the mean decoded size of one row of a column chunk, including its offsets.
fn row_bytes(chunk: &ColumnChunkMetaData, rows: u64) -> u64 {
    let bytes = chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0));
    let values = (chunk.num_values().max(0) as u64).div_ceil(rows);
    (bytes.max(0) as u64 / rows).saturating_add(values.saturating_mul(8)).min(1 << 40)
}

/// Estimates the memory that one column's reader holds between batches: its dictionary and a page.
fn page_bytes(file: &OpenFile, chunk: &ColumnChunkMetaData, rows: u64) -> Decoded<u64> {
    let (start, stored) = chunk.byte_range();
    file.check(start, stored)?;
    let whole = u64::try_from(chunk.uncompressed_size())?.clamp(stored, stored.max(1 << 40));
    let stored_dictionary = (chunk.data_page_offset() as u64).saturating_sub(start).min(stored);
    // The footer gives only the dictionary's compressed size. Assume that it compressed up to four
    // times better than the chunk, but saved no more bytes than the whole chunk did.
    let dictionary = (stored_dictionary + (whole - stored))
        .min(stored_dictionary.saturating_mul(4 * whole.div_ceil(stored.max(1))));
    let pages = match chunk.page_encoding_stats() {
        Some(stats) => (stats.iter().filter(|stat| stat.page_type != PageType::DICTIONARY_PAGE))
            .map(|stat| stat.count.max(0) as u64)
            .sum(),
        // Counting the pages of an S3 object would take a request for each page.
        None if whole <= USUAL_PAGE_BYTES || file.local().is_none() => 1,
        None => count_data_pages(file, chunk, rows)?,
    };
    // Pages vary in size, and the next page is read before the previous one is freed.
    let page = (whole - stored_dictionary) / pages.max(1);
    let pages_held = whole.min(page + page / 2) + page / 4;
    Ok(dictionary + pages_held + DECODER_BYTES)
}

fn count_data_pages(file: &OpenFile, chunk: &ColumnChunkMetaData, rows: u64) -> Decoded<u64> {
    let mut reader = SerializedPageReader::new(Arc::new(file.clone()), chunk, rows as usize, None)?;
    let mut pages = 0;
    while let Some(page) = reader.peek_next_page()? {
        pages += u64::from(!page.is_dict);
        reader.skip_next_page()?;
    }
    Ok(pages)
}
