//! What lies in a lake beside its data, and files that are not quite as their format says.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, RecordBatch};
use arrow::ipc::writer::StreamWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowWriter};
use parquet::file::metadata::KeyValue;

use crate::support::*;

fn line() -> RecordBatch {
    table([("x", floats(&[1.0, 2.0, 3.0])), ("y", floats(&[1.0, 2.0, 4.0]))])
}

fn rows(scratch: &Scratch, arguments: &str) -> u64 {
    scratch.train(&format!("{arguments} --formula y~1")).exits(0).json()["rows_used"]
        .as_u64()
        .unwrap()
}

fn lake_of(names: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    names.iter().for_each(|name| scratch.write(&format!("lake/{name}"), &line()));
    scratch
}

#[test]
fn a_glob_may_end_in_two_stars() {
    assert_eq!(
        rows(&lake_of(&["a.parquet", "sub/b.parquet", "sub/_temporary/c.parquet"]), "lake/**"),
        6
    );
}

#[test]
fn a_folder_named_null_is_null() {
    let scratch =
        lake_of(&["day=2026-01-02/a.parquet", "day=2026-01-03/a.parquet", "day=NULL/a.parquet"]);
    assert_eq!(
        [
            rows(&scratch, "lake --where day>='2026-01-03'"),
            rows(&scratch, "lake --where «day is null»")
        ],
        [3, 3]
    );
}

#[test]
fn an_equals_sign_does_not_make_data_of_an_unfinished_file() {
    assert_eq!(
        rows(
            &lake_of(&["day=1.parquet", "day=1.parquet._COPYING_", "kind=a.tmp/b.parquet"]),
            "lake"
        ),
        6
    );
}

#[test]
fn a_partition_column_has_the_type_that_the_files_give_it() {
    let scratch = Scratch::new();
    for rate in [1.5, 2.5, 10.5] {
        scratch.write(
            &format!("lake/rate={rate}/a.parquet"),
            &table([("rate", floats(&[rate; 2])), ("y", floats(&[2.0 * rate; 2]))]),
        );
    }
    scratch.train("lake --solver newton").exits(0);
    assert_all_close(&scratch.estimates(), &[0.0, 2.0]);
    let report = scratch.train("lake --formula y~1 --where rate>'2'").json();
    assert_eq!((&report["rows_used"], &report["files_pruned"]), (&4.into(), &1.into()));
}

#[test]
fn scores_are_not_trained_on() {
    for name in ["scores.parquet", "scores.arrow"] {
        let scratch = lake_of(&["a.parquet"]);
        scratch.train("lake --update model.json").exits(0);
        for output in [format!("lake/{name}"), format!("lake/{name}"), format!("out/{name}")] {
            scratch.create("out/.keep");
            scratch
                .run(&format!("predict lake --model model.json --keep x,y --output {output}"))
                .exits(0);
        }
        scratch.train("lake --update model.json").exits(0).says("nothing new");
        scratch.train("lake").says("1 file that predict wrote");
        let counts =
            ["lake", "out", "lake out", &format!("lake lake/{name}")].map(|it| rows(&scratch, it));
        assert_eq!(counts, [3, 3, 6, 6]);
    }
}

fn stream(has_end: bool) -> Vec<u8> {
    let mut writer = StreamWriter::try_new(Vec::new(), line().schema_ref()).unwrap();
    writer.write(&line()).unwrap();
    if has_end { writer.into_inner().unwrap() } else { writer.get_ref().clone() }
}

fn piping(scratch: &Scratch, bytes: &[u8], line: &str) -> Run {
    scratch.put("piped", bytes);
    scratch.start_under(&["sh", "-c", "cat piped | \"$@\"", "sh"], line).finish()
}

#[test]
fn a_stream_with_no_end_mark_is_an_error_unless_it_is_piped() {
    let scratch = Scratch::new();
    scratch.put("a.arrows", stream(false));
    scratch.train("a.arrows").exits(1).says("a.arrows").says("no end mark");
    for bytes in [stream(false), stream(true), b"x,y\n1,1\n2,2\n3,4\n".to_vec()] {
        piping(&scratch, &bytes, "train - --target y --solver newton --model model.json").exits(0);
        assert_all_close(&scratch.estimates(), &[-2.0 / 3.0, 1.5]);
        assert_eq!(
            piping(&scratch, &bytes, "predict - --model model.json --output -")
                .stdout
                .lines()
                .count(),
            4
        );
    }
    piping(&scratch, b"x,y\n1,1\n2,?\n3,4\n", "train - --target y --model model.json")
        .exits(1)
        .says("<stdin>: line 3");
}

#[test]
fn other_formats_are_named() {
    let scratch = Scratch::new();
    for (name, text, format) in [
        ("a.jsonl", "{\"x\": 1, \"y\": 2}\n{\"x\": 2, \"y\": 3}\n", "JSON Lines"),
        ("a.csv", "[\n  {\"x\": 1, \"y\": 2}\n]\n", "is JSON,"),
        ("a.txt", "+1 1:0.5 7:1\n-1 2:1\n", "libsvm"),
        ("a.parquet", "Obj\x01\x04", "Avro"),
    ] {
        scratch.put(name, text);
        scratch.train(name).exits(1).says(name).says(format);
    }
}

#[test]
fn a_hint_that_cannot_be_parsed_is_ignored() {
    let (scratch, options) =
        (Scratch::new(), ArrowWriterOptions::new().with_skip_arrow_metadata(true));
    let mut writer =
        ArrowWriter::try_new_with_options(scratch.create("a.parquet"), line().schema(), options)
            .unwrap();
    writer.append_key_value_metadata(KeyValue::new(
        ARROW_SCHEMA_META_KEY.to_owned(),
        "bm9uc2Vuc2U=".to_owned(),
    ));
    writer.write(&line()).and_then(|()| writer.close()).unwrap();
    assert_eq!(rows(&scratch, "a.parquet"), 3);
}

#[test]
fn a_column_of_an_impossible_type_is_an_error_only_if_it_is_used() {
    let price: ArrayRef =
        Arc::new(Decimal128Array::from(vec![1, 2, 3]).with_precision_and_scale(9, 7).unwrap());
    let scratch = Scratch::with(&table([("price", price), ("y", line()["y"].clone())]));
    // Thrift writes the scale and then the precision, doubled, in the schema and in its logical type. Make the scale the larger.
    let mut bytes = scratch.bytes("data.parquet");
    for at in Vec::from_iter(memchr::memmem::find_iter(&bytes, b"\x15\x0e\x15\x12")) {
        bytes[at + 1] = 0x28;
    }
    scratch.put("data.parquet", bytes);
    assert_eq!(rows(&scratch, "data.parquet"), 3);
    scratch.train("data.parquet").exits(1).says("\"price\" has a type that Parquet does not allow");
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn footers_from_other_writers_are_read() {
    // The means are pyarrow's.
    for (name, column, mean) in [
        ("nanoparquet", "y", 7.0 / 3.0),
        ("null_column_from_2019", "__index_level_0__", 5.5),
        ("decimal_with_no_scale", "FFACT", 15.976390594012654),
    ] {
        let scratch = Scratch::with_file(outside(&format!("writers/{name}.parquet")));
        scratch.train(&format!("{name}.parquet --solver newton --formula `{column}`~1")).exits(0);
        assert_close(scratch.estimates()[0], mean, 1e-12);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_spill_to_memory_is_told_of() {
    let scratch = Scratch::new();
    scratch.put("a.csv", "x,y\n1,1\n2,2\n3,4\n");
    let run = |flags: &str| {
        scratch
            .start_under(
                &["env", "TMPDIR=/dev/shm"],
                &format!("train a.csv --target y --model m.json {flags}"),
            )
            .finish()
    };
    run("").exits(0).says("/dev/shm, a tmpfs");
    assert!(!run("--temp-dir /dev/shm").exits(0).stderr.contains("tmpfs"));
}

#[test]
fn the_cache_knows_whether_a_folder_or_a_file_gives_a_column() {
    let scratch = Scratch::new();
    let write = |band: &str, age: f64| {
        scratch.write(
            &format!("lake/age={band}/a.parquet"),
            &table([
                ("age", floats(&[age + 3.0, age + 8.0])),
                ("y", floats(&[age + 3.0, age + 8.0])),
            ]),
        )
    };
    write("10", 10.0);
    write("20", 20.0);
    scratch.train("lake --solver newton --cache cache").exits(0);
    write("40plus", 40.0);
    scratch.train("lake --solver newton --cache cache").exits(0);
    assert_all_close(&scratch.estimates(), &[0.0, 1.0]);
}
