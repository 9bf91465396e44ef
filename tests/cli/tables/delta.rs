//! Delta tables, and a writer of their logs.

use std::cell::Cell;
use std::fs;

use arrow::array::RecordBatch;
use roaring::RoaringTreemap;
use serde_json::{Value, json};

use super::kept;
use crate::support::*;

/// A table of `id`, `x` and `y`, partitioned by the integer `day`. Its files have other names for them.
pub struct Delta<'a> {
    scratch: &'a Scratch,
    root: &'a str,
    next: Cell<u64>,
}

pub fn columns(names: [&str; 4]) -> Value {
    let stored = [("a", "double"), ("b", "double"), ("c", "double"), ("d", "integer")];
    let fields = names.iter().zip(stored).zip(1..).map(|((name, (stored, kind)), id)| {
        let metadata =
            json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": stored});
        json!({"name": name, "type": kind, "nullable": true, "metadata": metadata})
    });
    json!({"metaData": {
        "id": "7", "format": {"provider": "parquet", "options": {}}, "partitionColumns": [names[3]],
        "schemaString": json!({"type": "struct", "fields": Vec::from_iter(fields)}).to_string(),
        "configuration": {"delta.columnMapping.mode": "name"},
    }})
}

fn protocol(features: &[&str]) -> Value {
    json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}})
}

/// Returns rows with these ids, whose y is about `slope` times x.
pub fn rows(ids: impl IntoIterator<Item = u64>, slope: f64) -> RecordBatch {
    let ids = Vec::from_iter(ids.into_iter().map(|it| it as f64));
    let x = Vec::from_iter(ids.iter().map(|it| it.sin()));
    let y = each(ids.len(), |row| slope * x[row] + 0.01 * (7.0 * ids[row]).cos());
    table([("a", floats(&ids)), ("b", floats(&x)), ("c", floats(&y))])
}

pub fn remove(added: &Value) -> Value {
    json!({"remove": added["add"]})
}

/// Returns the action as part of a commit that changes no row.
pub fn moving(mut action: Value) -> Value {
    action.as_object_mut().unwrap().values_mut().for_each(|it| it["dataChange"] = json!(false));
    action
}

impl<'a> Delta<'a> {
    pub fn new(scratch: &'a Scratch, root: &'a str) -> Self {
        let this = Self { scratch, root, next: Cell::new(0) };
        this.commit([
            protocol(&["columnMapping", "deletionVectors"]),
            columns(["id", "x", "y", "day"]),
        ]);
        this
    }

    pub fn commit(&self, actions: impl IntoIterator<Item = Value>) {
        let name =
            format!("{}/_delta_log/{:020}.json", self.root, self.next.replace(self.next.get() + 1));
        self.scratch.put(&name, String::from_iter(actions.into_iter().map(|it| format!("{it}\n"))));
    }

    /// Writes a file, and returns the action that adds it.
    pub fn write(&self, name: &str, day: u64, rows: &RecordBatch) -> Value {
        let name = format!("d={day}/{name}.parquet");
        self.scratch.write(&format!("{}/{name}", self.root), rows);
        let size = self.scratch.bytes(&format!("{}/{name}", self.root)).len();
        json!({"add": {
            "path": name.replace('%', "%25").replace(' ', "%20"), "partitionValues": {"d": day.to_string()},
            "size": size, "modificationTime": 0, "dataChange": true,
        }})
    }

    pub fn append(&self, name: &str, day: u64, rows: &RecordBatch) -> Value {
        let added = self.write(name, day, rows);
        self.commit([added.clone()]);
        added
    }

    /// Deletes the rows at these positions of a file, by a deletion vector.
    pub fn delete(&self, added: &Value, positions: impl IntoIterator<Item = u64>) {
        let (positions, mut body) =
            (RoaringTreemap::from_iter(positions), 1_681_511_377u32.to_le_bytes().to_vec());
        positions.serialize_into(&mut body).unwrap();
        let (mut sum, name) =
            (flate2::Crc::new(), format!("{}/vector{}.bin", self.root, self.next.get()));
        sum.update(&body);
        self.scratch.put(
            &name,
            [&[1], &(body.len() as u32).to_be_bytes()[..], &body, &sum.sum().to_be_bytes()]
                .concat(),
        );
        let mut again = added.clone();
        again["add"]["deletionVector"] = json!({
            "storageType": "p", "pathOrInlineDv": format!("file://{}", self.scratch.path(&name).display()),
            "offset": 1, "sizeInBytes": body.len(), "cardinality": positions.len(),
        });
        self.commit([remove(added), again]);
    }
}

/// Returns a table whose day 1 has been overwritten, at version 3.
pub fn overwritten<'a>(scratch: &'a Scratch, root: &'a str) -> Delta<'a> {
    let table = Delta::new(scratch, root);
    let old = table.append("old", 1, &rows(0..10, 1.0));
    table.append("a b%", 2, &rows(20..30, 3.0));
    table.commit([remove(&old), table.write("new", 1, &rows(10..20, 3.0))]);
    table.write("uncommitted", 1, &rows(30..40, 1.0));
    table
}

#[test]
fn every_way_into_a_table_gives_only_live_rows() {
    let scratch = Scratch::new();
    overwritten(&scratch, "lake/t");
    std::os::unix::fs::symlink("lake/t/d=1", scratch.path("link")).unwrap();
    fs::create_dir(scratch.path("links")).unwrap();
    for name in ["old.parquet", "new.parquet"] {
        std::os::unix::fs::symlink(
            format!("../lake/t/d=1/{name}"),
            scratch.path("links").join(name),
        )
        .unwrap();
    }
    let ways = [
        ("lake/t", 10..30),
        ("lake", 10..30),
        ("./lake/*/*/*.parquet", 10..30),
        ("lake/t/**/*.parquet", 10..30),
        ("lake/t/d=2/..", 10..30),
        ("lake/t/d=1/", 10..20),
        ("link", 10..20),
        ("links", 10..20),
        ("lake//*", 10..30),
        ("lake/t//*/", 10..30),
        ("lake/t/d=1/old.parquet lake/t/d=1/new.parquet", 10..20),
        ("lake/t --table-version 1", 0..10),
    ];
    for (input, ids) in ways {
        assert_eq!(kept(&scratch, input, "id"), Vec::from_iter(ids), "{input}");
    }
    let report = scratch.train("lake/t/ --exclude id").exits(0).json();
    assert_eq!(report["tables"], json!([{"path": "lake/t", "version": 3}]));
    assert_eq!(scratch.names(), ["(intercept)", "x", "day"]);
    assert_close(scratch.estimates()[1], 3.0, 1e-2);
    scratch
        .train("lake/t/d=1/old.parquet")
        .exits(1)
        .says("version 3 of the Delta table lake/t has no live file");
    scratch.train("lake/t --table-version 9").exits(1).says("version 9");
}

#[test]
fn deleted_rows_are_not_counted_and_errors_keep_the_rows_numbers() {
    let scratch = Scratch::new();
    let table = Delta::new(&scratch, "t");
    let (large, small) =
        (table.append("a", 1, &rows(0..200_000, 2.0)), table.append("b", 2, &rows(0..9, 0.0)));
    table.delete(&large, (0..200_000).filter(|it| it % 3 == 0 || (8000..70_000).contains(it)));
    table.delete(&small, 0..9);
    let live = Vec::from_iter((0..200_000).filter(|it| it % 3 > 0 && !(8000..70_000).contains(it)));
    assert_eq!(kept(&scratch, "t", "id"), live);
    let report = scratch.train("t --where «id < 100» --features x").exits(0).json();
    assert_eq!([&report["rows_used"], &report["rows_skipped"]["filtered"]], [66, live.len() - 66]);
    scratch.train("t --holdout 0.2 --threads 1").exits(0);
    let alone = scratch.bytes("model.json");
    scratch.train("t --holdout 0.2 --threads 3").exits(0);
    assert_eq!(scratch.bytes("model.json"), alone);
    // The sine is first negative at 4, which is the fifth row of the file.
    scratch.train("t --weight x").exits(1).says("a.parquet: row 5: ");
}

#[test]
fn partitions_and_statistics_rule_files_out_unopened_but_rounded_bounds_do_not() {
    let scratch = Scratch::new();
    let table = Delta::new(&scratch, "t");
    for day in 1..4 {
        let mut added = table.write("a", day, &rows(10 * day..10 * day + 10, 1.0));
        let bounds = json!({"numRecords": 10, "minValues": {"a": 10 * day}, "maxValues": {"a": 10 * day + 9}});
        added["add"]["stats"] = json!(bounds.to_string());
        table.commit([added]);
    }
    fs::remove_file(scratch.path("t/d=1/a.parquet")).unwrap();
    for (filter, pruned, rows) in [("day > 1", 1, 20), ("id > 32", 2, 7), ("id >= 29", 1, 11)] {
        let report = scratch.train(&format!("t --where «{filter}»")).exits(0).json();
        assert_eq!([&report["files_pruned"], &report["rows_used"]], [pruned, rows], "{filter}");
    }
    scratch.train("t/*/*.parquet").exits(1).says("t/d=1/a.parquet: ").says("vacuum");
}

#[test]
fn a_log_that_cannot_be_read_rightly_is_refused_by_name() {
    let outside = |path: &str| {
        json!({"add": {"path": path, "partitionValues": {"d": "1"}, "size": 9, "modificationTime": 0, "dataChange": true}}).to_string()
    };
    let commits = [
        (4, protocol(&["columnMapping", "futureFeature"]).to_string(), "futureFeature"),
        (4, r#"{"remove": {"path": "d=1/ne"#.to_owned(), "00000000000000000004.json"),
        (4, String::new(), "it is empty"),
        (5, outside("a.parquet"), "version 4"),
        (4, outside("s3://other/a.parquet"), "outside the table's own store"),
        (
            4,
            outside("http://127.0.0.1:9/a.parquet?X-Amz-Signature=1"),
            "outside the table's own store",
        ),
    ];
    for (version, text, problem) in commits {
        let scratch = Scratch::new();
        overwritten(&scratch, "t");
        scratch.put(&format!("t/_delta_log/{version:020}.json"), text);
        scratch.train("t --skip-bad-files").exits(1).says("error: t: ").says(problem);
    }
}

#[test]
#[ignore = "needs the outside test data"]
fn tables_that_spark_wrote_give_their_live_rows() {
    let tables = fs::read_dir(outside("delta"))
        .unwrap()
        .map(|it| it.unwrap().path().canonicalize().unwrap());
    let tables = Vec::from_iter(tables.filter(|it| it.is_dir()));
    assert_eq!(tables.len(), 7);
    for folder in tables {
        let (scratch, folder) = (Scratch::new(), folder.display());
        let about = scratch.run(&format!("inspect {folder}/expected --json")).exits(0).json();
        let all = about["columns"].as_array().unwrap().iter();
        let plain = all.filter(|it| {
            !["List", "Map", "Struct", "Binary"]
                .iter()
                .any(|kind| it["type"].to_string().contains(kind))
        });
        let plain = Vec::from_iter(plain.map(|it| it["name"].as_str().unwrap()));
        let target =
            ["col1", "id", "IntegerType"].into_iter().find(|it| plain.contains(it)).unwrap();
        scratch.run(&format!("train {folder}/delta --formula {target}~1 --model m.json")).exits(0);
        let [got, expected] = ["delta", "expected"].map(|part| {
            scratch
                .run(&format!(
                    "predict {folder}/{part} --model m.json --keep {} --output out.csv",
                    plain.join(",")
                ))
                .exits(0);
            // The expected times are INT96, which names no zone.
            let text = String::from_utf8(scratch.bytes("out.csv")).unwrap().replace('Z', "");
            let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
            lines.sort();
            lines
        });
        assert_eq!(got, expected, "{folder}");
    }
}

#[test]
fn a_log_too_long_for_the_memory_limit_is_refused() {
    let scratch = Scratch::new();
    let gone = |at| json!({"remove": {"path": format!("{at}.parquet"), "dataChange": true}});
    overwritten(&scratch, "t").commit((0..150_000).map(gone));
    scratch.train("t --memory-limit 64MiB").exits(1).says("needs a --memory-limit of at least");
}

#[test]
fn folders_above_tables_are_columns_unless_the_tables_have_them() {
    let scratch = Scratch::new();
    ["lake/id=1/shop=1", "lake/id=2/shop=2"].iter().for_each(|it| _ = overwritten(&scratch, it));
    assert_eq!(kept(&scratch, "lake --where «id < 12»", "id"), [10, 10, 11, 11]);
    assert_eq!(kept(&scratch, "lake --where «id = 20»", "shop"), [1, 2]);
}
