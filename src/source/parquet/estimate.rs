//! What reading a column chunk is likely to take, by its footer. The meter finds out what it does take.

use std::sync::Arc;

use parquet::basic::{Encoding, PageType};
use parquet::column::page::PageReader;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::meter::DECODER_BYTES;
use crate::source::Decoded;
use crate::source::open_file::OpenFile;

/// Page size that writers aim to stay within, unless they write one page per column chunk.
const USUAL_PAGE_BYTES: u64 = 1 << 20;

/// Estimates the mean decoded size of one row of a column chunk, including its offsets.
pub fn row_bytes(chunk: &ColumnChunkMetaData, rows: u64) -> u64 {
    // Strings that are not in a list stay in their dictionary, however many rows share them.
    let is_spelt_out = chunk.column_descr().max_rep_level() > 0
        || chunk.encodings().any(|it| it == Encoding::DELTA_BYTE_ARRAY);
    let bytes = chunk
        .uncompressed_size()
        .max(chunk.unencoded_byte_array_data_bytes().filter(|_| is_spelt_out).unwrap_or(0));
    let values = (chunk.num_values().max(0) as u64).div_ceil(rows);
    (bytes.max(0) as u64 / rows).saturating_add(values.saturating_mul(8)).min(1 << 40)
}

/// Estimates the memory that one column's reader holds between batches: its dictionary and a page.
pub fn page_bytes(file: &OpenFile, chunk: &ColumnChunkMetaData, rows: u64) -> Decoded<u64> {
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
