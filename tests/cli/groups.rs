//! `--by`: a fit for each group.

use arrow::array::RecordBatch;
use serde_json::Value;

use crate::support::*;

/// Rows in which each group has its own slope, its own range of `far`, and only some of the levels of `k`.
fn stores(rows: usize, groups: usize) -> RecordBatch {
    let mut dice = Dice::new(groups as u64);
    let (store, x, far, noise) = (
        each(rows, |_| dice.below(groups)),
        dice.normals(rows),
        dice.normals(rows),
        dice.normals(rows),
    );
    let level = each(rows, |row| store[row] % 3 + dice.below(2));
    table([
        ("store", floats(&each(rows, |row| store[row] as f64))),
        ("x", floats(&each(rows, |row| if row % 13 == 0 { f64::NAN } else { x[row] }))),
        ("far", floats(&each(rows, |row| 1e5 * store[row] as f64 + far[row]))),
        ("k", strings(each(rows, |row| format!("k{}", level[row])))),
        ("w", floats(&each(rows, |_| 0.5 + dice.uniform()))),
        (
            "y",
            floats(&each(rows, |row| {
                x[row] * (store[row] % 4) as f64 + far[row] + level[row] as f64 + noise[row]
            })),
        ),
    ])
}

fn of_group(scratch: &Scratch, group: Value) -> Vec<Value> {
    scratch.coefficients().into_iter().filter(|it| it["group"] == group).collect()
}

#[test]
fn each_group_has_the_fit_to_its_rows_alone_and_the_pooled_fit_is_that_to_all() {
    let scratch = Scratch::with(&stores(MANY, 30));
    for (flags, allowed) in [
        ("--formula y~x+far+k --weight w --solver newton --std-errors hc1", 1e-8),
        ("--formula y~x+far+k --l1 0.01 --l2 0.01 --solver newton", 1e-8),
        ("--formula I(y^2)~x+far+k --family negative-binomial --solver newton", 1e-5),
        ("--formula y~x*k+far", 1e-8),
    ] {
        scratch.train(&format!("data.parquet {flags} --by store")).exits(0);
        let (pooled, own, mu) = (
            of_group(&scratch, Value::Null),
            of_group(&scratch, "7".into()),
            scratch.predictions("data.parquet --where store=7"),
        );
        for (ours, filter) in [(pooled, ""), (own, "--where store=7")] {
            scratch.train(&format!("data.parquet {flags} {filter}")).exits(0);
            let alone = scratch.coefficients();
            assert_eq!(ours.len(), alone.len());
            for (ours, theirs) in ours.iter().zip(&alone) {
                assert_eq!(ours["name"], theirs["name"]);
                for field in
                    ["estimate", "std_error"].into_iter().filter(|it| !theirs[it].is_null())
                {
                    assert_close(number(&ours[field]), number(&theirs[field]), allowed);
                }
            }
        }
        scratch
            .predictions("data.parquet --where store=7")
            .into_iter()
            .zip(mu)
            .for_each(|(a, b)| assert!((a - b).abs() < 1e-4 * (1.0 + a.abs())));
    }
}

#[test]
fn a_group_that_is_tiny_constant_separated_null_or_unseen_does_not_fail() {
    let rows = [
        ("one", 1.0, 1.0),
        ("flat", 1.0, 0.0),
        ("flat", 2.0, 0.0),
        ("split", 1.0, 0.0),
        ("split", 2.0, 1.0),
        ("", 1.0, 1.0),
    ];
    let rows = Vec::from_iter(rows.into_iter().chain(
        [(0.0, 0.0), (0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0)].map(|(x, y)| ("sound", x, y)),
    ));
    let scratch = Scratch::with(&table([
        ("g", strings(each(11, |row| Some(rows[row].0).filter(|it| !it.is_empty())))),
        ("x", floats(&each(11, |row| rows[row].1))),
        ("y", floats(&each(11, |row| rows[row].2))),
    ]));
    scratch.train("data.parquet --features x --family binomial --solver newton").exits(0);
    let pooled = scratch.predictions("data.parquet");
    scratch
        .train("data.parquet --family binomial --solver newton --by g")
        .exits(0)
        .says("2 groups in which the target never varies")
        .says("separation");
    let mu = scratch.predictions("data.parquet");
    [0, 1, 2, 5].into_iter().for_each(|row| assert_close(mu[row], pooled[row], 1e-6));
    assert!(mu[3] < 1e-3 && mu[4] > 0.999);
    assert_close(mu[6], 1.0 / 3.0, 1e-6);
    scratch
        .run("evaluate data.parquet --model model.json")
        .exits(0)
        .says("4 rows in a group that has no fit of its own");

    scratch.train("data.parquet --by g --solver newton").exits(0);
    assert_all_close(&scratch.predictions("data.parquet")[..5], &[1.0, 0.0, 0.0, 0.0, 1.0]);
    scratch.train("data.parquet --formula y~x+g --by g").exits(1).says("is the --by column");
}

#[test]
fn rounds_give_the_bytes_of_one_within_the_limit_and_the_summary_stays_short() {
    let scratch = Scratch::with(&stores(100_000, 4000));
    scratch.train("data.parquet --by store").exits(0);
    let bytes = scratch.bytes("model.json");
    let (run, peak) =
        scratch.start_training("data.parquet --by store --memory-limit 160MiB").finish_watched();
    run.exits(0).says("rounds");
    assert!(peak < 160 << 20 && scratch.bytes("model.json") == bytes);
    let shown = scratch.run("summary model.json").exits(0).stdout;
    assert!(shown.lines().count() < 50 && shown.contains("4,000"), "{shown}");
    assert_eq!(
        scratch.run("summary model.json --group 17 --json").exits(0).json()["coefficients"][1]["estimate"],
        of_group(&scratch, "17".into())[1]["estimate"]
    );
}

#[test]
fn the_gate_and_diff_see_each_groups_fit() {
    let scratch = Scratch::with(&stores(20_000, 5));
    let flags = "data.parquet --formula y~x+far+k --holdout 0.2 --max-loss-increase 0.01";
    let grouped =
        number(&scratch.train(&format!("{flags} --by store")).exits(0).json()["validation_loss"]);
    let report = scratch.train(flags).exits(3).json();
    assert_close(number(&report["previous_validation_loss"]), grouped, 1e-12);
    scratch
        .run("train data.parquet --formula y~x+far+k --by store --where store<4 --model new.json")
        .exits(0);
    let diff = scratch.run("diff model.json new.json --json").exits(0).json();
    assert_eq!(diff["levels_removed"], serde_json::json!(["store[4]"]));
    assert!(diff["coefficients"].as_array().unwrap().iter().any(|it| it["group"] == "3"));
}
