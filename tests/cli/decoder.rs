//! The tuned Parquet decoder, against the parquet crate.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray, Float64Array, RecordBatch, StructArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, TimeUnit};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{WriterProperties, WriterVersion};
use streamfit::internals::compare_decoders;

use crate::support::*;

/// Returns a column of each kind that the decoder takes, with about this many `distinct` values and this share of nulls.
fn every_kind(
    dice: &mut Dice,
    rows: usize,
    distinct: usize,
    nulls: f64,
) -> Vec<(String, ArrayRef)> {
    use DataType::*;
    let mut numbers = |data_type: &DataType| {
        let (run, mut value) = (1 + dice.below(2) * dice.below(40), None);
        let values = Float64Array::from_iter((0..rows).map(|row| {
            if row % run == 0 {
                value = (dice.uniform() >= nulls)
                    .then(|| dice.below(distinct) as f64 - 100.0 + dice.below(2) as f64 / 3.0);
            }
            value
        }));
        let by = match data_type {
            Date32 => Int32,
            Timestamp(..) | Boolean => Int64,
            other => other.clone(),
        };
        cast(&cast(&values, &by).unwrap(), data_type).unwrap()
    };
    let time = Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
    let types = [
        Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float32, Float64,
        Date32, time, Utf8, LargeUtf8,
    ];
    types.iter().map(|it| (it.to_string(), numbers(it))).collect()
}

fn lists(dice: &mut Dice, rows: usize, width: usize, nulls: Option<NullBuffer>) -> ArrayRef {
    let values = cast(&floats(&dice.normals(rows * width)), &DataType::Float32).unwrap();
    let item = Field::new("item", DataType::Float32, dice.below(2) == 0);
    Arc::new(FixedSizeListArray::new(item.into(), width as i32, values, nulls))
}

fn compare(rows: &RecordBatch, properties: WriterProperties, batch_rows: usize, skip: u64) -> u64 {
    let scratch = Scratch::new();
    scratch.write_parquet("data.parquet", rows, properties);
    compare_decoders(&scratch.path("data.parquet"), batch_rows, skip).unwrap()
}

#[test]
fn it_matches_over_encodings_codecs_page_sizes_page_versions_and_nulls() {
    for seed in 0..150 {
        let mut dice = Dice::new(seed);
        let (rows, batch_rows) = (
            1 + dice.below(3000),
            [1, 61, 256, 1024][1 + dice.below(3) - usize::from(seed % 50 == 0)],
        );
        let (distinct, nulls) = (1 << dice.below(20), [0.0, 0.0, 0.02, 0.5, 1.0][dice.below(5)]);
        let mut columns = every_kind(&mut dice, rows, distinct, nulls);
        let width = 1 + dice.below(20);
        columns.push(("list".to_owned(), lists(&mut dice, rows, width, None)));
        // These two are the crate's, and lie among the others.
        let decimal = cast(&columns[4].1, &DataType::Decimal128(30, 2)).unwrap();
        let nested = StructArray::try_from(vec![("a", columns[3].1.clone())]).unwrap();
        if seed % 3 == 0 {
            columns.insert(2, ("decimal".to_owned(), decimal));
            columns.insert(7, ("nested".to_owned(), Arc::new(nested)));
        }
        let mut properties = WriterProperties::builder()
            .set_compression(
                [
                    Compression::UNCOMPRESSED,
                    Compression::SNAPPY,
                    Compression::ZSTD(Default::default()),
                ][dice.below(3)],
            )
            .set_writer_version(
                [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][dice.below(2)],
            )
            .set_dictionary_enabled(dice.below(3) > 0)
            .set_dictionary_page_size_limit(16 << dice.below(14))
            .set_write_batch_size(1 + dice.below(200))
            .set_data_page_row_count_limit(1 + dice.below(2 * rows));
        if seed % 4 > 0 {
            properties = properties.set_encoding(Encoding::PLAIN);
        }
        let skip = dice.below(rows.div_ceil(batch_rows)) as u64 * (seed % 2);
        let required = columns
            .into_iter()
            .map(|(name, it)| (name, it.clone(), it.null_count() > 0 || dice.below(2) == 0));
        let tuned = compare(
            &RecordBatch::try_from_iter_with_nullable(required).unwrap(),
            properties.build(),
            batch_rows,
            skip,
        );
        // With the default encoding, version 2 has deltas, which leave at least the floats.
        assert_eq!(tuned, rows.div_ceil(batch_rows) as u64 - skip, "{seed}");
    }
}

#[test]
fn pages_that_did_not_compress_are_read_in_place_at_any_size() {
    for rows in [4_000, 8_191, 8_192, 8_193, 8_199, 8_230, 30_000] {
        let mut dice = Dice::new(rows as u64);
        let rows =
            table([("x", floats(&dice.normals(3 * rows))), ("y", floats(&dice.normals(3 * rows)))]);
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false);
        let pages =
            properties.set_write_batch_size(1).set_data_page_row_count_limit(rows.num_rows() / 3);
        assert_eq!(compare(&rows, pages.build(), 1024, 0), rows.num_rows().div_ceil(1024) as u64);
    }
}

#[test]
fn the_crate_takes_over_from_the_page_that_has_a_null_list() {
    let nulls = NullBuffer::from_iter((0..1000).map(|row| row != 600));
    let rows = table([
        ("list", lists(&mut Dice::new(1), 1000, 1, Some(nulls))),
        ("x", floats(&Dice::new(2).normals(1000))),
    ]);
    let properties =
        WriterProperties::builder().set_write_batch_size(100).set_data_page_row_count_limit(100);
    assert_eq!(compare(&rows, properties.build(), 100, 0), 6);
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn it_matches_on_every_outside_file() {
    let files = walkdir::WalkDir::new(outside("")).into_iter().map(|it| it.unwrap().into_path());
    let (mut all, mut tuned) = (0, 0);
    for path in files.filter(|it| it.is_file() && it.extension().is_some_and(|it| it == "parquet"))
    {
        // One file's strings come to gigabytes.
        if path.to_string_lossy().contains("large_string_map") {
            continue;
        }
        let batches = [(1000, 0), (3, 1), (8192, 1)]
            .into_iter()
            .filter(|it| it.0 > 3 || path.metadata().unwrap().len() < 100_000)
            .map(|(batch_rows, skip)| {
                compare_decoders(&path, batch_rows, skip)
                    .unwrap_or_else(|it| panic!("{}: {it:.2000}", path.display()))
            });
        (all, tuned) = (all + 1, tuned + usize::from(batches.sum::<u64>() > 0));
    }
    assert!(2 * tuned > all, "{tuned} of {all}");
}
