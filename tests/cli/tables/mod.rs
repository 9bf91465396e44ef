//! A table gives the rows that its log says are live. Here the Delta logs are written by hand, and
//! `python/tests/test_tables.py` has tables that other libraries write.

#[cfg(feature = "delta")]
pub mod delta;
pub mod iceberg;
#[cfg(feature = "delta")]
mod nights;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use serde_json::json;

use crate::support::*;

/// Returns the sorted values of an integer column, as `predict` passes them on.
pub fn kept(scratch: &Scratch, input: &str, column: &str) -> Vec<i64> {
    scratch.run(&format!("train {input} --formula {column}~1 --model ones.json")).exits(0);
    scratch
        .run(&format!("predict {input} --model ones.json --keep {column} --output kept.parquet"))
        .exits(0);
    let values =
        arrow::compute::cast(&scratch.read_parquet("kept.parquet")[column], &DataType::Int64)
            .unwrap();
    let mut values = Vec::from_iter(values.as_primitive::<Int64Type>().iter().flatten());
    values.sort_unstable();
    values
}

#[test]
fn a_streaming_sink_has_only_the_files_of_batches_that_ended() {
    let scratch = Scratch::new();
    for name in ["a b", "second", "third", "failed"] {
        scratch.write(&format!("run=1/g=2/{name}.parquet"), &day_of_data(1, 10));
    }
    let batch = |names: &[&str]| {
        let entry =
            |name| json!({"path": format!("hdfs://old/run=1/g=2/{name}.parquet"), "action": "add"});
        names.iter().fold("v1".to_owned(), |all, name| format!("{all}\n{}", entry(name)))
    };
    scratch.put("run=1/_spark_metadata/9.compact", batch(&["a%20b", "second"]));
    scratch.put("run=1/_spark_metadata/10", batch(&["third"]));
    for input in ["run=1", "run=1/g=2", "run=1/*/*.parquet", "."] {
        assert_eq!(scratch.train(input).exits(0).json()["rows_used"], 30, "{input}");
    }
    scratch.put("run=1/_spark_metadata/12", batch(&["failed"]));
    scratch.train("run=1").exits(1).says("streaming sink's log: it lacks batch 11");
}

#[test]
fn a_hudi_table_is_refused_wherever_it_is_entered() {
    let scratch = Scratch::new();
    scratch.write("lake/t/g=1/a.parquet", &day_of_data(1, 10));
    scratch.put("lake/t/.hoodie/hoodie.properties", "");
    for input in ["lake", "lake/t/g=1/a.parquet", "lake/**/*.parquet --skip-bad-files"] {
        scratch.train(input).exits(1).says("lake/t: this is a Hudi table");
    }
}

#[test]
fn a_folder_named_metadata_makes_no_table_and_a_version_needs_one() {
    let scratch = Scratch::new();
    scratch.write("lake/metadata/a.parquet", &day_of_data(1, 10));
    scratch.put("lake/metadata/notes.metadata.json", "{}");
    assert_eq!(scratch.train("lake").exits(0).json()["tables"], json!([]));
    scratch.train("lake --table-version 1").exits(2).says("no input is a Delta or Iceberg table");
}

#[test]
fn a_glob_that_ends_in_a_slash_matches_only_folders() {
    let scratch = Scratch::new();
    ["lake/a/0.parquet", "lake/stray.parquet"]
        .iter()
        .for_each(|it| scratch.write(it, &day_of_data(1, 10)));
    assert_eq!(scratch.train("lake/*/").exits(0).json()["rows_used"], 10);
}
