//! Parquet, streamed page by page.

use std::io::BufReader;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::PageType;
use parquet::column::page::PageReader;
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::open_file::{OpenFile, ReaderAt};
use super::{Batches, Decoded, Partition, Reading};

/// Most page headers fit in this, and reading more would copy part of each page twice.
const HEADER_BYTES: usize = 256;
/// Writers aim for pages of this size or less, unless they write one page to a column chunk.
const USUAL_PAGE_BYTES: u64 = 1 << 20;
/// A column's decoders and their scratch space.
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
    /// Its schema asks for strings as dictionaries, which is how they are mostly stored.
    reader: ArrowReaderMetadata,
}

impl Footer {
    pub fn read(file: &OpenFile) -> Decoded<Self> {
        let options = ParquetMetaDataOptions::new()
            .with_encoding_stats_as_mask(false)
            .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
        let metadata = ParquetMetaDataReader::new().with_metadata_options(Some(options));
        let metadata = Arc::new(metadata.parse_and_finish(file)?);
        let declared = ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new())?;
        let schema = declared.schema().clone();
        let fields: Vec<Field> = schema.fields().iter().map(|field| as_read(field)).collect();
        let hint = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let options = ArrowReaderOptions::new().with_schema(hint);
        Ok(Self { schema, reader: ArrowReaderMetadata::try_new(metadata, options)? })
    }

    pub fn bytes(&self) -> u64 {
        self.reader.metadata().memory_size() as u64
    }

    fn mask(&self, columns: &[usize]) -> ProjectionMask {
        ProjectionMask::roots(self.reader.parquet_schema(), columns.iter().copied())
    }

    pub fn partitions(
        &self,
        file: &OpenFile,
        columns: &[usize],
        reading: Reading,
    ) -> Decoded<Vec<Partition>> {
        let leaves = self.reader.parquet_schema();
        let mut partitions = Vec::new();
        for group in self.reader.metadata().row_groups() {
            let rows = u64::try_from(group.num_rows())?;
            let mut partition =
                Partition { rows, stream_bytes: 0, row_bytes: vec![0; columns.len()] };
            for (leaf, chunk) in group.columns().iter().enumerate() {
                let Ok(at) = columns.binary_search(&leaves.get_column_root_idx(leaf)) else {
                    continue;
                };
                if rows > 0 {
                    let row_bytes = row_bytes(chunk, rows);
                    let batch = row_bytes.saturating_mul(rows.min(reading.batch_rows as u64));
                    partition.stream_bytes +=
                        page_bytes(file, chunk, rows)? + 2 * batch.min(1 << 40);
                    partition.row_bytes[at] += row_bytes;
                }
            }
            partitions.push(partition);
        }
        let rows: u64 = partitions.iter().map(|partition| partition.rows).sum();
        let declared = self.reader.metadata().file_metadata().num_rows();
        // Some writers leave the total at 0.
        if declared != 0 && declared as u64 != rows {
            return Err(format!("it declares {declared} rows, and its row groups {rows}").into());
        }
        Ok(partitions)
    }

    /// The batches of one row group, from its row `skip` on.
    pub fn open(
        &self,
        file: &OpenFile,
        columns: &[usize],
        group: usize,
        skip: u64,
        reading: Reading,
    ) -> Decoded<Batches> {
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), self.reader.clone())
                .with_projection(self.mask(columns))
                .with_row_groups(vec![group])
                .with_batch_size(reading.batch_rows);
        if skip > 0 {
            builder = builder.with_offset(skip as usize);
        }
        Ok(Box::new(builder.build()?.map(|batch| Ok(batch?))))
    }
}

fn as_read(field: &Field) -> Field {
    let values = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        plain => plain,
    };
    if !values.is_string() {
        return field.clone();
    }
    let dictionary = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
    field.clone().with_data_type(dictionary)
}

/// The mean size of a decoded row of one column, with room for its offsets.
fn row_bytes(chunk: &ColumnChunkMetaData, rows: u64) -> u64 {
    let bytes = chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0));
    let values = (chunk.num_values().max(0) as u64).div_ceil(rows);
    (bytes.max(0) as u64 / rows).saturating_add(values.saturating_mul(8)).min(1 << 40)
}

/// The memory that one column holds between batches: its dictionary and a page.
fn page_bytes(file: &OpenFile, chunk: &ColumnChunkMetaData, rows: u64) -> Decoded<u64> {
    let (start, stored) = chunk.byte_range();
    file.check(start, stored)?;
    let whole = u64::try_from(chunk.uncompressed_size())?.clamp(stored, stored.max(1 << 40));
    let stored_dictionary = (chunk.data_page_offset() as u64).saturating_sub(start).min(stored);
    // The footer gives only the stored size. Take it that the dictionary compressed up to four
    // times better than the chunk, and no better than would explain all of the chunk's saving.
    let dictionary = (stored_dictionary + (whole - stored))
        .min(stored_dictionary.saturating_mul(4 * whole.div_ceil(stored.max(1))));
    let pages = match chunk.page_encoding_stats() {
        Some(stats) => (stats.iter().filter(|stat| stat.page_type != PageType::DICTIONARY_PAGE))
            .map(|stat| stat.count.max(0) as u64)
            .sum(),
        None if whole <= USUAL_PAGE_BYTES => 1,
        None => count_data_pages(file, chunk, rows)?,
    };
    // Pages are uneven, and the next is read before the last is let go.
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
