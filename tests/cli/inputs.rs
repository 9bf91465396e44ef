//! Finding and decoding files.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::IpcWriteOptions;
use parquet::basic::Compression;
use parquet::file::properties::{WriterProperties, WriterVersion};

use crate::support::*;

fn line(rows: usize) -> RecordBatch {
    let x = Dice::new(1).normals(rows);
    let y = each(rows, |row| 2.0 + 3.0 * x[row]);
    numeric_table(&[x], &y)
}

#[track_caller]
fn assert_fits_the_line(scratch: &Scratch, input: &str, rows: usize) {
    assert_eq!(scratch.train(input).exits(0).json()["rows_used"], rows);
    let estimates = scratch.estimates();
    assert_close(estimates[0], 2.0, 1e-12);
    assert_close(estimates[1], 3.0, 1e-12);
}

#[test]
fn every_parquet_codec_and_page_version_is_read() {
    use Compression::*;
    let scratch = Scratch::new();
    let levelled = [GZIP(Default::default()), BROTLI(Default::default()), ZSTD(Default::default())];
    for codec in [UNCOMPRESSED, SNAPPY, LZ4, LZ4_RAW].into_iter().chain(levelled) {
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            let properties = WriterProperties::builder().set_compression(codec);
            scratch.write_parquet(
                "data.parquet",
                &line(999),
                properties.set_writer_version(version).build(),
            );
            assert_fits_the_line(&scratch, "data.parquet", 999);
        }
    }
}

#[test]
fn arrow_is_read_compressed_or_not() {
    let scratch = Scratch::new();
    for codec in [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)] {
        let options = IpcWriteOptions::default().try_with_compression(codec).unwrap();
        scratch.write_arrow("data.arrow", &line(MANY), options);
        assert_fits_the_line(&scratch, "data.arrow", MANY);
    }
}

#[test]
fn feather_from_pyarrow_gives_the_model_that_parquet_does() {
    let scratch = Scratch::with_file(fixture("houses.feather"));
    scratch.train("houses.feather --target price").exits(0);
    assert_close(scratch.loss("houses.feather"), number(&expected()["houses"]["mse"]), 1e-9);
}

#[test]
fn folders_and_globs_find_each_file_once_and_pass_over_bookkeeping() {
    let scratch = Scratch::new();
    scratch.write("lake/a.parquet", &line(100));
    scratch.write("lake/deep/b.PARQUET", &line(20));
    scratch.write("lake/deep/c.arrow", &line(3));
    scratch.write("lake/deep/000000_0", &line(4000));
    scratch.write("lake/empty.parquet", &line(0));
    scratch.write("lake/_temporary/d.parquet", &line(50_000));
    for name in ["lake/_SUCCESS", "lake/.a.parquet.crc", "lake/notes.txt"] {
        scratch.create(name).write_all(b"not data").unwrap();
    }
    let report = scratch.train("lake").exits(0).says("notes.txt").json();
    assert_eq!((&report["files"], &report["files_read"]), (&5.into(), &4.into()));
    assert_fits_the_line(&scratch, "lake ./lake/a.parquet lake/deep", 4123);
    assert_fits_the_line(&scratch, "./lake/**/*.parquet", 100);
    assert_fits_the_line(&scratch, "lake/d*", 4023);
}

#[test]
fn columns_are_matched_by_name_and_unused_ones_are_not_decoded() {
    let scratch = Scratch::new();
    let data = line(50);
    scratch.write("lake/a.parquet", &data);
    let extra = floats(&[f64::INFINITY; 50]);
    scratch.write(
        "lake/b.parquet",
        &table([("y", data["y"].clone()), ("z", extra), ("x0", data["x0"].clone())]),
    );
    scratch.train("lake").exits(1).says("infinite");
    assert_eq!(scratch.train("lake --exclude z --quiet").exits(0).stderr, "");
    assert_fits_the_line(&scratch, "lake --exclude z", 100);
}

#[test]
fn the_library_gives_the_commands_bytes_without_mapping_files() {
    let scratch = Scratch::new();
    // Over 32 MiB in one record batch, which the command copies out of its mapping in parts.
    let mut dice = Dice::new(2);
    scratch.write(
        "data.arrow",
        &numeric_table(&each(15, |_| dice.normals(MANY)), &dice.normals(MANY)),
    );
    scratch.train("data.arrow").exits(0);
    let options = streamfit::TrainOptions::new([scratch.path("data.arrow")], "y");
    streamfit::train(&options, |_| {}).unwrap().model.save(scratch.path("library.json")).unwrap();
    assert_eq!(scratch.bytes("library.json"), scratch.bytes("model.json"));
}
