//! The table in `fixtures/iceberg` has been moved, and has every kind of delete.

use std::fs;

use serde_json::{Value, json};

use super::kept;
use crate::support::*;

fn expected(snapshot: &str) -> Value {
    let all: Value =
        serde_json::from_slice(&fs::read(fixture("expected_iceberg.json")).unwrap()).unwrap();
    all[snapshot].clone()
}

/// Copies the table to `t`, and returns the path of the one file whose name has each of `parts`.
pub fn copy<const N: usize>(scratch: &Scratch, parts: [&str; N]) -> [String; N] {
    let (root, mut names) = (fixture("iceberg"), Vec::new());
    for entry in walkdir::WalkDir::new(&root).into_iter().flatten().filter(|it| it.path().is_file())
    {
        let name = format!("t/{}", entry.path().strip_prefix(&root).unwrap().display());
        scratch.put(&name, fs::read(entry.path()).unwrap());
        names.push(name);
    }
    parts.map(|part| names.iter().find(|it| it.contains(part)).unwrap().clone())
}

#[test]
fn each_snapshot_gives_its_live_rows_under_its_own_names() {
    let scratch = Scratch::new();
    let [metadata] = copy(&scratch, [".metadata.json"]);
    for name in ["first", "renamed", "compacted", "positions", "vectors", "keys"] {
        let (snapshot, slope) = (expected(name), if name == "first" { "x" } else { "size" });
        let input = format!("t --table-version {}", snapshot["snapshot"]);
        assert_eq!(json!(kept(&scratch, &input, "id")), snapshot["ids"], "{name}");
        let report = scratch.train(&format!("{input} --exclude id")).exits(0).json();
        assert_eq!(report["tables"], json!([{"path": "t", "version": snapshot["snapshot"]}]));
        assert_eq!(scratch.names(), ["(intercept)", slope]);
        let inspected = scratch.run(&format!("inspect {input} --json")).exits(0).json();
        assert_eq!(inspected["rows"], report["rows_read"]);
    }
    for input in ["t/data", "t/**/*.parquet", &metadata] {
        assert_eq!(json!(kept(&scratch, input, "id")), expected("keys")["ids"], "{input}");
    }
    scratch.train("t --table-version 7").exits(1).says("it has no snapshot 7");
}

#[test]
fn the_statistics_of_a_manifest_rule_files_out_unopened() {
    let scratch = Scratch::new();
    let [first_day] = copy(&scratch, ["at_day=2026-01-01/"]);
    fs::remove_file(scratch.path(&first_day)).unwrap();
    assert_eq!(scratch.train("t --where «at >= '2026-01-03'»").exits(0).json()["files_pruned"], 2);
    scratch.train("t").exits(1).says(&first_day).says("vacuum");
}

#[test]
fn the_hint_outranks_a_newer_metadata_file_and_a_tie_is_refused() {
    let scratch = Scratch::new();
    let [metadata] = copy(&scratch, [".metadata.json"]);
    let mut newer: Value = serde_json::from_slice(&scratch.bytes(&metadata)).unwrap();
    newer["current-snapshot-id"] = expected("renamed")["snapshot"].clone();
    scratch.put("t/metadata/00050-a.metadata.json", newer.to_string());
    assert_eq!(scratch.train("t").exits(0).says("by 00050-a").json()["rows_used"], 20);
    scratch.put("t/metadata/00050-b.metadata.json", newer.to_string());
    scratch.train("t").exits(1).says("00050-b.metadata.json\" may be the current one");
    scratch.put("t/metadata/version-hint.text", "9\n");
    assert_eq!(scratch.train("t").exits(0).says("is newer than").json()["rows_used"], 23);
}

#[test]
fn damage_to_the_log_or_to_a_file_of_deletes_is_never_skipped() {
    let last = format!("snap-{}", expected("keys")["snapshot"]);
    for part in [".metadata.json", &last, ".puffin"] {
        let scratch = Scratch::new();
        let [name] = copy(&scratch, [part]);
        let mut bytes = scratch.bytes(&name);
        bytes[20] ^= 0x55;
        scratch.put(&name, &bytes[..bytes.len() - 30]);
        scratch
            .train("t --skip-bad-files")
            .exits(1)
            .says("t: cannot read this Iceberg table")
            .says(&name);
    }
}

#[test]
fn a_later_format_and_a_manifest_in_another_store_are_refused() {
    let scratch = Scratch::new();
    let [name] = copy(&scratch, [".metadata.json"]);
    let text = String::from_utf8(scratch.bytes(&name)).unwrap();
    scratch.put(&name, text.replace("\"format-version\":2", "\"format-version\":4"));
    scratch.train("t").exits(1).says("format version 4");
    scratch.put(&name, text.replace("\"manifest-list\":\"", "\"manifest-list\":\"s3://other/"));
    scratch.train("t").exits(1).says("outside the table's own store");
}

#[test]
#[ignore = "needs the outside test data"]
fn tables_that_spark_wrote_give_their_live_rows() {
    let (scratch, table) =
        (Scratch::new(), |name: &str| outside(name).canonicalize().unwrap().display().to_string());
    assert_eq!(kept(&scratch, &table("iceberg/equality_deletes"), "id"), [4, 5]);
    let partitioned = table("iceberg/hive_partitioned_table");
    assert_eq!(kept(&scratch, &partitioned, "user_id").len(), 6);
    // Its files lack the columns that they are partitioned by.
    let filter = "--where «event_date >= '2024-01-02' and event_type = 'purchase'»";
    assert_eq!(kept(&scratch, &format!("{partitioned} {filter}"), "user_id").len(), 2);
}
