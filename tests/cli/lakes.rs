//! Many files as one table: folders as columns, schemas that drift, and files that are bad.

use std::fs;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, DictionaryArray, Int32Array, NullArray, RecordBatch, StructArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int8Type};
use arrow::ipc::writer::StreamWriter;
use serde_json::json;

use crate::support::*;

/// y = 2 + 3x + `shift`, for x from 0 to 19 as `data_type`.
fn line(data_type: DataType, shift: f64) -> RecordBatch {
    let x = cast(&Int32Array::from_iter_values(0..20), &data_type).unwrap();
    table([("x", x), ("y", floats(&each(20, |x| 2.0 + 3.0 * x as f64 + shift)))])
}

fn with(batch: &RecordBatch, name: &str, column: ArrayRef) -> RecordBatch {
    table([(name, column), ("y", batch["y"].clone()), ("x", batch["x"].clone())])
}

#[test]
fn reordered_and_widened_columns_are_matched_by_name_and_case() {
    use DataType::*;
    let scratch = Scratch::new();
    let types = [Int32, Int64, Float64, Float16, Decimal128(9, 2), UInt8];
    for (at, data_type) in types.into_iter().enumerate() {
        scratch.write(
            &format!("lake/{at}.parquet"),
            &line(data_type, 0.0).project(&[at % 2, 1 - at % 2]).unwrap(),
        );
    }
    let shouted = line(Int8, 0.0);
    scratch
        .write("lake/z.arrow", &table([("X", shouted["x"].clone()), ("Y", shouted["y"].clone())]));
    assert_eq!(scratch.train("lake -q").exits(0).json()["rows_used"], 140);
    scratch.assert_estimates(&json!({"(intercept)": 2, "x": 3}), 1e-12);
    scratch.run("predict lake --model model.json --keep x --output out.parquet").exits(0);
    assert_eq!(scratch.read_parquet("out.parquet")["x"].data_type(), &Float64);
}

#[test]
fn a_column_that_is_absent_or_typed_null_is_missing_there() {
    for first in [None, Some(Arc::new(NullArray::new(20)))] {
        let (scratch, early) = (Scratch::new(), line(DataType::Int32, 7.0));
        scratch.write(
            "lake/a.parquet",
            &first.clone().map_or(early.clone(), |it| with(&early, "z", it)),
        );
        for (name, z) in [("b", 1.0), ("c", 2.0)] {
            let later = with(&line(DataType::Int32, 5.0 * z), "z", floats(&[z; 20]));
            scratch.write(&format!("lake/{name}.parquet"), &later);
        }
        let run = scratch.train("lake --solver newton").exits(0);
        assert_eq!(run.stderr.contains(r#""z" is absent from 1 file"#), first.is_none());
        scratch
            .assert_estimates(&json!({"(intercept)": 2, "x": 3, "z": 5, "z[missing]": 7}), 1e-10);
        scratch.train("lake --weight z").exits(1).says("a.parquet");
        let run = scratch.run("predict lake/a.parquet --model model.json --output -");
        assert_eq!(run.status, i32::from(first.is_none()), "{}", run.stderr);
    }
}

#[test]
fn a_conflict_in_the_last_file_names_both_before_any_row_is_read() {
    let scratch = Scratch::new();
    let infinite = floats(&[f64::INFINITY; 20]);
    scratch.write("lake/a.parquet", &with(&line(DataType::Int32, 0.0), "w", infinite));
    scratch.write("lake/z.parquet", &line(DataType::Utf8, 0.0));
    scratch.train("lake").exits(1).says("lake/z.parquet: column \"x\"").says("lake/a.parquet");
    scratch.train("lake --skip-bad-files").exits(1);

    let found = scratch.run("inspect lake --json").exits(0).json();
    assert_eq!((&found["files"], &found["rows"]), (&2.into(), &40.into()));
    assert_eq!(found["conflicts"][0]["files"], json!(["lake/a.parquet", "lake/z.parquet"]));
    let w = json!({"name": "w", "type": "Float64", "partition": false, "files_lacking": 1});
    assert_eq!(found["columns"][0], w);
    assert!(scratch.run("inspect lake").exits(0).stdout.contains("conflict: lake/z.parquet"));
}

#[test]
fn folders_are_columns_with_nulls_and_escapes() {
    let scratch = Scratch::new();
    for (folder, shift) in [("1", 0.0), ("__HIVE_DEFAULT_PARTITION__", 4.0), ("a%3Db", 9.0)] {
        scratch.write(&format!("run=7/lake/k={folder}/0.parquet"), &line(DataType::Int32, shift));
    }
    let expected = json!({"(intercept)": 2, "x": 3, "k[a=b]": 9, "k[missing]": 4});
    for input in ["run=7/lake", "run=7/lake/k=1 run=7/lake/k=[_a]*"] {
        scratch.train(input).exits(0);
        scratch.assert_estimates(&expected, 1e-10);
    }
    // Alone, this folder would be a number.
    let run = scratch.run("predict run=7/lake/k=1 --model model.json --keep k,run --output -");
    assert!(run.exits(0).stdout.starts_with("k,run,prediction\n1,7,"));
}

#[test]
fn a_folders_values_are_integers_or_dates_if_all_are() {
    let scratch = Scratch::new();
    for folders in ["n=1/d=2026-01-31/s=2026-01-31", "n=-2/d=2026-02-01/s=3"] {
        scratch.write(&format!("lake/{folders}/0.parquet"), &line(DataType::Int32, 0.0));
    }
    let found = scratch.run("inspect lake --json").exits(0).json();
    assert_eq!([2, 3, 4].map(|at| &found["columns"][at]["type"]), ["Int64", "Date32", "Utf8"]);
}

#[test]
fn bookkeeping_is_harmless_and_a_truncated_file_fails_by_name() {
    let scratch = Scratch::new();
    scratch.write("lake/b.parquet", &line(DataType::Int32, 0.0));
    scratch.write("lake/a.parquet", &line(DataType::Utf8, 0.0).slice(0, 0));
    for name in
        ["_SUCCESS", ".b.parquet.crc", "b.parquet.crc", "_temporary/c.parquet", "c.parquet.tmp"]
    {
        scratch.put(&format!("lake/{name}"), b"PAR1");
    }
    assert_eq!(scratch.train("lake -q").exits(0).stderr, "");
    let whole = scratch.bytes("model.json");

    scratch.put("lake/cut.parquet", &scratch.bytes("lake/b.parquet")[..300]);
    scratch.train("lake").exits(1).says("lake/cut.parquet");
    scratch.run("inspect lake").exits(1).says("lake/cut.parquet");
    let report =
        scratch.train("lake --skip-bad-files").exits(0).says("skipping lake/cut.parquet").json();
    assert_eq!(report["files_skipped"], json!(["lake/cut.parquet"]));
    assert_eq!(scratch.bytes("model.json"), whole);
    scratch.train("lake missing.parquet --skip-bad-files").exits(1).says("missing.parquet");
}

#[test]
fn a_file_that_is_bad_past_its_footer_is_skipped_as_if_it_were_not_there() {
    let scratch = lake();
    let mut bytes = scratch.bytes("lake/3.parquet");
    fs::remove_file(scratch.path("lake/3.parquet")).unwrap();
    scratch.train("lake").exits(0);
    let (without, predictions) = (scratch.bytes("model.json"), scratch.predictions("lake"));
    bytes[4..100].fill(0xff);
    scratch.put("lake/3.parquet", bytes);

    scratch.train("lake").exits(1).says("3.parquet");
    let finished = (0..100)
        .map(|_| scratch.train("lake --skip-bad-files --max-time 0s"))
        .find(|it| it.status != 75);
    assert_eq!(finished.unwrap().exits(0).json()["files_skipped"], json!(["lake/3.parquet"]));
    assert_eq!(scratch.bytes("model.json"), without);
    assert_eq!(scratch.predictions("lake --skip-bad-files"), predictions);
    assert_eq!(scratch.evaluate("lake --skip-bad-files")["rows"], 210_000);
}

#[test]
fn a_structs_fields_are_columns_that_are_null_where_it_is() {
    let nest = |fields: Vec<(&str, ArrayRef)>, nulls| -> ArrayRef {
        let field = |it: &(&str, ArrayRef)| Field::new(it.0, it.1.data_type().clone(), true);
        let arrays = fields.iter().map(|it| it.1.clone()).collect();
        Arc::new(StructArray::new(fields.iter().map(field).collect(), arrays, nulls))
    };
    let k = strings(each(30, |row| ["a", "b"][row % 2]));
    let inner = nest(
        vec![("junk", floats(&[f64::INFINITY; 30])), ("x", floats(&each(30, |it| it as f64)))],
        None,
    );
    let outer = nest(vec![("k", k), ("in", inner)], Some(each(30, |row| row % 5 > 0).into()));
    let y = each(30, |row| if row % 5 > 0 { 2 + 3 * row + 4 * (row % 2) } else { 1 } as f64);
    for name in ["data.parquet", "data.arrow"] {
        let scratch = Scratch::new();
        scratch.write(name, &table([("s", outer.clone()), ("y", floats(&y))]));
        let report =
            scratch.train(&format!("{name} --exclude s.in.junk --missing drop")).exits(0).json();
        assert_eq!(report["rows_used"], 24);
        scratch.assert_estimates(&json!({"(intercept)": 2, "s.k[b]": 4, "s.in.x": 3}), 1e-10);
        assert_eq!(scratch.evaluate(&format!("{name} --where s.in.x<5"))["rows"], 4);
        scratch.train(&format!("{name} --exclude s.in")).exits(0);
        assert_eq!(scratch.names(), ["(intercept)", "s.k[b]", "s.k[missing]"]);
    }
}

#[test]
fn a_stream_may_replace_its_dictionaries_and_may_not_be_cut_short() {
    let scratch = Scratch::new();
    let batch = |levels: [&str; 2], effects: [f64; 2]| {
        let k = DictionaryArray::<Int8Type>::from_iter(levels.repeat(5));
        table([("k", Arc::new(k) as ArrayRef), ("y", floats(&effects.repeat(5)))])
    };
    let batches = [batch(["a", "b"], [1.0, 3.0]), batch(["c", "a"], [8.0, 1.0])];
    let mut writer =
        StreamWriter::try_new(scratch.create("data.stream"), &batches[0].schema()).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.finish().unwrap();
    scratch.train("data.stream").exits(0);
    scratch.assert_estimates(&json!({"(intercept)": 1, "k[b]": 2, "k[c]": 7}), 1e-10);
    scratch.run("predict data.stream --model model.json --keep k --output out.parquet").exits(0);
    assert_eq!(scratch.read_parquet("out.parquet")["k"].as_string::<i32>().value(10), "c");

    let bytes = scratch.bytes("data.stream");
    scratch.put("data.stream", &bytes[..bytes.len() - 8]);
    scratch.train("data.stream").exits(1).says("no end mark");
    scratch.put("data.stream", &bytes[..bytes.len() - 20]);
    scratch.train("data.stream").exits(1).says("cut short");
}

#[test]
#[ignore = "needs the outside data"]
fn times_that_spark_wrote_beyond_the_range_of_nanoseconds_keep_their_year() {
    let scratch = Scratch::with_file(outside("parquet-testing/int96_from_spark.parquet"));
    scratch.write("other.parquet", &day_of_data(1, 100));
    scratch.train("other.parquet --features b").exits(0);
    let both = "int96_from_spark.parquet other.parquet";
    scratch.write("other.parquet", &table([("b", floats(&[1.0]))]));
    let run = scratch.run(&format!(
        "predict {both} --model model.json --keep a --output - --where a<'9999-12-31T23:00:00'"
    ));
    assert!(run.exits(0).stdout.contains("9999-12-31T03:00:00"));
}
