//! Loading a Parquet footer: measuring it before it is parsed, and mending what other writers get wrong.

use std::iter::once;

use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::{
    ColumnChunkMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader, ParquetStatisticsPolicy,
};

use super::Template;
use super::thrift::{Field, Skimmer, write_struct};
use crate::source::Decoded;
use crate::source::gauge::Gauge;
use crate::source::open_file::OpenFile;

/// Bytes fetched at once from the end of an S3 object, to get its footer in one request.
const USUAL_FOOTER_BYTES: u64 = 64 << 10;
/// No footer takes more than this many times its stored size once it is parsed.
const MOST_GROWTH: u64 = 256;
/// The memory of a column chunk's description, with what it has on the heap.
const CHUNK_BYTES: u64 = size_of::<ColumnChunkMetaData>() as u64 + 256;
/// The memory of a column's description, in Parquet's schema and in Arrow's.
const COLUMN_BYTES: u64 = 1024;

/// The writer's notes are copied again as the Arrow schema is made from them.
const NOTE_COPIES: u64 = 3;

// The ids of fields in parquet.thrift, in `FileMetaData` and then in `SchemaElement`.
const SCHEMA: i64 = 2;
const ROW_GROUPS: i64 = 4;
const NOTES: i64 = 5;
const PHYSICAL_TYPE: i64 = 1;
const CONVERTED_TYPE: i64 = 6;
const SCALE: i64 = 7;
const PRECISION: i64 = 8;
const LOGICAL_TYPE: i64 = 10;
const LAST_CONVERTED_TYPE: i64 = 21;

/// Returns the footer, and the indices of the leaf columns whose types make no sense. If the `template` has yet to be
/// filled, it also returns the footer's bytes up to the end of its schema.
pub fn read(
    file: &OpenFile,
    statistics: bool,
    gauge: &Gauge,
    template: &Template,
) -> Decoded<(ParquetMetaData, Vec<usize>, Option<Vec<u8>>)> {
    use ParquetStatisticsPolicy::{KeepAll, SkipAll};
    let end = file.stamp.bytes;
    let file = file.expecting(once(end.saturating_sub(USUAL_FOOTER_BYTES)..end));
    let end = end.checked_sub(8).ok_or("it is too short to have a footer")?;
    let tail = FooterTail::try_new(file.read(end, 8)?.as_slice().try_into()?)?;
    if tail.is_encrypted_footer() {
        return Err("it is encrypted".into());
    }
    let length = tail.metadata_length() as u64;
    let start = end.checked_sub(length).ok_or("its footer is longer than the file")?;
    gauge.check(2 * length)?;
    let bytes = file.read(start, length)?;
    if !gauge.has_room(MOST_GROWTH * length) {
        gauge.check(2 * length + parsed_bytes(&bytes).ok_or("its footer is damaged")?)?;
    }
    let mut options = ParquetMetaDataOptions::new()
        .with_encoding_stats_as_mask(false)
        .with_column_stats_policy(if statistics { KeepAll } else { SkipAll });
    template.stored_like(&bytes).into_iter().for_each(|it| options.set_schema(it));
    let parse =
        |bytes: &[u8]| ParquetMetaDataReader::decode_metadata_with_options(bytes, Some(&options));
    let opening =
        || Some(bytes[..find(&Skimmer::new(&bytes, 0).fields()?, SCHEMA)?.value.end].to_vec());
    parse(&bytes).map(|it| (it, Vec::new(), template.is_empty().then(opening).flatten())).or_else(
        |error| {
            let mended = mend(&bytes)
                .and_then(|(bytes, senseless)| Some((parse(&bytes).ok()?, senseless, None)));
            mended.ok_or(error.into())
        },
    )
}

/// Returns the memory that a footer's columns, column chunks and notes will take.
fn parsed_bytes(bytes: &[u8]) -> Option<u64> {
    let fields = Skimmer::new(bytes, 0).fields()?;
    let list = |id| Some(Skimmer::new(bytes, find(&fields, id)?.value.start));
    let (columns, mut groups) = (list(SCHEMA)?.list()?.0, list(ROW_GROUPS)?);
    let (count, notes) =
        (groups.list()?.0, find(&fields, NOTES).map_or(0, |it| it.value.len() as u64));
    // A row group's first field is the list of its column chunks.
    let chunks = if count == 0 { 0 } else { groups.head(0).and_then(|_| groups.list())?.0 };
    Some(
        (count.saturating_mul(chunks + 1).min(1 << 40)) * CHUNK_BYTES
            + columns * COLUMN_BYTES
            + NOTE_COPIES * notes,
    )
}

fn find(fields: &[Field], id: i64) -> Option<&Field> {
    fields.iter().find(|it| it.id == id)
}

/// Returns the footer with a schema that the crate accepts, and the leaves that lost their types to make it so.
fn mend(bytes: &[u8]) -> Option<(Vec<u8>, Vec<usize>)> {
    let schema = find(&Skimmer::new(bytes, 0).fields()?, SCHEMA)?.value.clone();
    let mut elements = Skimmer::new(bytes, schema.start);
    let count = elements.list()?.0;
    let (mut mended, mut senseless, mut leaves) = (bytes[..elements.at].to_vec(), Vec::new(), 0);
    for at in 0..count {
        let mut fields = elements.fields()?;
        // Early writers had a converted type for a column of nulls, which the format later dropped.
        fields.retain(|it| {
            let is_unknown =
                || Skimmer::new(bytes, it.value.start).integer() > Some(LAST_CONVERTED_TYPE);
            (1..=LOGICAL_TYPE).contains(&it.id) && !(it.id == CONVERTED_TYPE && is_unknown())
        });
        // The format says that a decimal with no scale has a scale of 0.
        let lacks_scale = find(&fields, PRECISION).is_some() && find(&fields, SCALE).is_none();
        let mut element = write_struct(bytes, &fields, if lacks_scale { &[SCALE] } else { &[] });
        let is_leaf = at > 0 && find(&fields, PHYSICAL_TYPE).is_some();
        if is_leaf && !makes_sense(&element) {
            fields.retain(|it| ![CONVERTED_TYPE, SCALE, PRECISION, LOGICAL_TYPE].contains(&it.id));
            element = write_struct(bytes, &fields, &[]);
            senseless.push(leaves);
        }
        leaves += usize::from(is_leaf);
        mended.extend(element);
    }
    mended.extend(&bytes[schema.end..]);
    Some((mended, senseless))
}

/// Returns whether the crate accepts a schema that has this one leaf.
fn makes_sense(element: &[u8]) -> bool {
    // This opens a footer with a schema of two elements, the first of which is a root with one child.
    const OPENING: &[u8] = b"\x15\x02\x19\x2c\x48\x01r\x15\x02\x00";
    ParquetMetaDataReader::decode_schema(&[OPENING, element, &[0]].concat())
        .is_ok_and(|schema| parquet_to_arrow_schema(&schema, None).is_ok())
}
