//! The gate's checks of the data.

use arrow::array::RecordBatch;
use serde_json::{Value, json};

use crate::support::*;

const ROWS: usize = 600;

/// A day of delays, each column of which goes through `change`. A column that it gives another name is renamed.
fn day(number: u64, change: impl Fn(&'static str, f64) -> (&'static str, f64)) -> RecordBatch {
    let mut dice = Dice::new(number);
    let (delay, noise) = (dice.normals(ROWS), dice.normals(ROWS));
    let distance = each(ROWS, |_| 200.0 + 2000.0 * dice.uniform());
    let y = each(ROWS, |row| (0.5 * delay[row] + 0.2 * noise[row]).exp());
    let column = |name, values: Vec<f64>| {
        (change(name, 0.0).0, floats(&each(ROWS, |row| change(name, values[row]).1)))
    };
    let month = vec![if number < 9 { 12.0 } else { 1.0 }; ROWS];
    table([
        column("delay", delay),
        column("distance", distance),
        column("month", month),
        column("y", y),
    ])
}

fn put(scratch: &Scratch, number: u64, table: &RecordBatch) {
    scratch.write(&format!("lake/day={number}/part.parquet"), table);
}

fn clean(number: u64) -> RecordBatch {
    day(number, |name, x| (name, x))
}

fn scaled(number: u64, column: &str, by: f64) -> RecordBatch {
    day(number, |name, x| (name, if name == column { by * x } else { x }))
}

fn night(scratch: &Scratch, number: u64, flags: &str) -> Run {
    scratch.train(&format!(
        "lake --where day<{number} --validate-where day={number} --max-loss-increase 9 {flags}"
    ))
}

/// Thirteen clean days, and a live model of the first ten.
fn live(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    (0..13).for_each(|number| put(&scratch, number, &clean(number)));
    night(&scratch, 10, flags).exits(0);
    scratch
}

fn findings(run: Run) -> Value {
    let report = run.exits(3).says("--accept-data").json();
    assert_eq!(report["rejected"], "data_changed");
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["column"], it["files"]]))
        .collect()
}

#[test]
fn a_ruined_day_is_named_when_it_validates_and_when_it_is_trained_on() {
    let accidents = [
        ("delay", scaled(11, "delay", 60.0)),
        ("delay", scaled(11, "delay", 1e6)),
        ("y", scaled(11, "y", 0.01)),
        ("distance", scaled(11, "distance", 1.609)),
        ("distance", scaled(11, "distance", f64::NAN)),
        ("distance", scaled(11, "distance", 0.0)),
        ("delay", day(11, |name, x| (if name == "delay" { "departure_delay" } else { name }, x))),
    ];
    for flags in
        ["--solver newton --cache cache --report page.html", "--family gamma --report page.html"]
    {
        let scratch = live(flags);
        let before = scratch.bytes("model.json");
        for ((column, ruined), number) in accidents.iter().flat_map(|it| [(it, 11), (it, 12)]) {
            put(&scratch, 11, ruined);
            let found = findings(night(&scratch, number, flags).says("day=11/part.parquet"));
            assert_eq!(found, json!([[column, ["lake/day=11/part.parquet"]]]));
            assert!(
                String::from_utf8(scratch.bytes("page.html"))
                    .unwrap()
                    .contains("day=11/part.parquet")
            );
        }
        assert_eq!(scratch.bytes("model.json"), before);
    }
}

#[test]
fn a_renamed_target_is_named_though_it_leaves_no_validation_rows() {
    let scratch = live("");
    put(&scratch, 11, &day(11, |name, x| (if name == "y" { "z" } else { name }, x)));
    let report = night(&scratch, 11, "").exits(3).says("renamed").json();
    assert_eq!(
        (&report["rejected"], &report["findings"][0]["column"]),
        (&json!("too_few_rows"), &json!("y"))
    );
    assert_eq!(findings(night(&scratch, 12, ""))[0][0], "y");
}

#[test]
fn what_is_accepted_stays_accepted_and_nothing_else_does() {
    let scratch = live("");
    put(&scratch, 5, &scaled(5, "distance", 1000.0));
    findings(night(&scratch, 11, ""));
    night(&scratch, 11, "--accept-data").exits(0);
    assert_eq!(night(&scratch, 12, "").exits(0).json()["findings"], json!([]));
    put(&scratch, 13, &scaled(13, "distance", 1000.0));
    assert_eq!(
        findings(night(&scratch, 13, "")),
        json!([["distance", ["lake/day=13/part.parquet"]]])
    );
}

#[test]
fn a_file_that_is_there_twice_is_named_and_one_that_only_ends_alike_is_not() {
    let scratch = live("");
    scratch.put("lake/day=5/copy.parquet", scratch.bytes("lake/day=5/part.parquet"));
    let expected = json!([[null, ["lake/day=5/copy.parquet", "lake/day=5/part.parquet"]]]);
    assert_eq!(findings(night(&scratch, 11, "")), expected);
    night(&scratch, 11, "--accept-data").exits(0);
    night(&scratch, 12, "").exits(0);

    for number in 0..3 {
        let (x, tail) = (Dice::new(number).normals(20_000), each(20_000, |row| row as f64));
        scratch.write(
            &format!("alike/{number}.arrow"),
            &table([("y", floats(&x)), ("z", floats(&tail))]),
        );
    }
    scratch.train("alike --holdout 0.1 --max-loss 9").exits(0);
}

#[test]
fn a_cached_night_reads_no_more_for_the_checks() {
    let flags = "--solver newton --cache cache";
    assert_eq!(night(&live(flags), 11, flags).exits(0).json()["files_read"], 2);
}

#[test]
fn an_update_is_checked_against_files_that_have_gone() {
    let scratch = Scratch::new();
    let night = |table: &RecordBatch| {
        scratch.write("new.parquet", table);
        scratch.train("new.parquet --update model.json --holdout 0.2 --max-loss-increase 9")
    };
    (0..6).for_each(|number| drop(night(&clean(number)).exits(0)));
    assert_eq!(
        findings(night(&scaled(6, "distance", 0.1))),
        json!([["distance", ["new.parquet"]]])
    );
}

#[test]
fn a_run_that_is_stopped_at_every_chance_finds_the_same_and_gives_the_same_bytes() {
    let scratch = live("--solver newton");
    put(&scratch, 5, &scaled(5, "distance", 1000.0));
    let unbroken = (
        findings(night(&scratch, 11, "--solver newton --threads 1")),
        scratch.bytes("model.json.rejected"),
    );
    let mut runs = std::iter::repeat_with(|| night(&scratch, 11, "--solver newton --max-time 0s"));
    let last = runs.find(|run| run.status != 75).unwrap();
    assert_eq!(last.json()["resumed"], true);
    assert_eq!((findings(last), scratch.bytes("model.json.rejected")), unbroken);
}

#[test]
fn one_accepted_day_of_many_files_vouches_for_no_other() {
    let scratch = Scratch::new();
    let put = |number: u64, by: f64| {
        (0..3).for_each(|region| {
            scratch.write(
                &format!("lake/region=r{region}/day={number}/part.parquet"),
                &scaled(3 * number + region, "delay", by),
            );
        })
    };
    (0..8).for_each(|number| put(number, if number == 3 { f64::NAN } else { 1.0 }));
    assert_eq!(findings(night(&scratch, 7, ""))[0][1].as_array().unwrap().len(), 3);
    night(&scratch, 7, "--accept-data").exits(0);
    put(8, f64::NAN);
    assert_eq!(findings(night(&scratch, 8, ""))[0][1][0], "lake/region=r0/day=8/part.parquet");
}

#[test]
fn a_scale_that_is_accepted_twice_is_a_pattern() {
    let scratch = live("");
    for (number, status) in [(11, 3), (12, 0), (13, 3), (14, 0), (15, 0)] {
        put(&scratch, number, &scaled(number, "distance", if number % 2 == 1 { 3.0 } else { 1.0 }));
        night(&scratch, number, "").exits(status);
        night(&scratch, number, "--accept-data").exits(0);
    }
}

#[test]
fn validation_rows_that_ruin_both_models_are_a_finding() {
    let scratch = Scratch::new();
    let put = |number: u64, sign: f64| {
        let (x, noise) = (Dice::new(number).normals(ROWS), Dice::new(number + 50).normals(ROWS));
        put(
            &scratch,
            number,
            &table([
                ("x", floats(&x)),
                ("y", floats(&each(ROWS, |row| 9.0 * sign * x[row] + noise[row]))),
            ]),
        );
    };
    (0..7).for_each(|number| put(number, if number < 6 { 1.0 } else { -1.0 }));
    night(&scratch, 5, "").exits(0);
    assert_eq!(findings(night(&scratch, 6, "")), json!([[null, ["lake/day=6/part.parquet"]]]));
}

#[test]
fn an_update_learns_a_large_store_and_no_copy_of_an_old_day() {
    let scratch = Scratch::new();
    let night = |number: u64, flags: &str| {
        scratch.train(&format!("lake --update model.json --holdout 0.2 --max-loss-increase 9 --where day={number} {flags}"))
    };
    for number in 0..3 {
        for store in 0..25 {
            let rows = scaled(25 * number + store, "distance", if store == 0 { 5.0 } else { 1.0 });
            scratch.write(&format!("lake/day={number}/store-{store}.parquet"), &rows);
        }
        night(number, if number < 2 { "--exclude day --accept-data" } else { "--exclude day" })
            .exits(0);
    }
    scratch.put("lake/day=3/store-1.parquet", scratch.bytes("lake/day=1/store-1.parquet"));
    assert_eq!(
        findings(night(3, "--exclude day --min-validation-rows 1")),
        json!([[null, ["lake/day=3/store-1.parquet"]]])
    );
}
