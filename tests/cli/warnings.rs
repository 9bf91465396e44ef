//! The codes of warnings, `--allow` and `--deny`, and warnings that were so the night before.

use serde_json::json;

use crate::support::*;

/// Writes rows of which one in `every` has no target, with a constant column of this name.
fn put(scratch: &Scratch, every: usize, constant: &str) {
    let x = Dice::new(1).normals(1000);
    let y = each(1000, |row| if row % every == 0 { f64::NAN } else { x[row] + (row % 7) as f64 });
    scratch.write(
        "data.parquet",
        &table([("x", floats(&x)), (constant, floats(&[7.0; 1000])), ("y", floats(&y))]),
    );
}

fn codes(run: Run) -> Vec<String> {
    let report = run.json();
    report["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["code"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn what_was_so_the_night_before_is_a_note_until_it_grows() {
    let scratch = Scratch::new();
    put(&scratch, 50, "batch");
    assert_eq!(
        codes(scratch.train("data.parquet").exits(0).says("[aliased]")),
        ["missing_target", "aliased"]
    );
    let first = scratch.bytes("model.json");
    assert_eq!(scratch.train("data.parquet --quiet").exits(0).stderr, "");
    assert!(codes(scratch.train("data.parquet").says("skipped 20 rows")).is_empty());
    assert_eq!(scratch.bytes("model.json"), first);

    put(&scratch, 40, "batch");
    assert!(codes(scratch.train("data.parquet")).is_empty());
    put(&scratch, 2, "lot");
    assert_eq!(
        codes(scratch.train("data.parquet")),
        ["missing_target", "aliased", "features_changed", "features_changed"]
    );
}

#[test]
fn a_warning_can_be_allowed_or_denied() {
    let scratch = Scratch::new();
    put(&scratch, 50, "batch");
    assert_eq!(codes(scratch.train("data.parquet --allow aliased").exits(0)), ["missing_target"]);
    let live = scratch.bytes("model.json");
    let denied = scratch.train("data.parquet --l2 1 --deny missing_target").exits(1).json();
    assert!(
        denied["error"]["message"]
            .as_str()
            .unwrap()
            .starts_with("--deny missing_target: skipped 20 rows")
    );
    scratch.train("data.parquet --exclude batch --deny features_changed").exits(1);
    assert_eq!((scratch.bytes("model.json"), scratch.listing().len()), (live, 2));

    scratch.train("data.parquet --deny alias").exits(2).says("aliased");
    scratch.train("data.parquet --allow aliased --deny aliased").exits(2);
}

#[test]
fn every_command_lists_its_warnings_and_a_denied_prediction_is_not_written() {
    let scratch = Scratch::with(&day_of_data(1, 500));
    scratch.train("data.parquet").exits(0);
    scratch.write("new.parquet", &day_of_data(5, 500));
    let predict = "predict new.parquet --model model.json --output scores.csv --json";
    scratch.run(&format!("{predict} --deny unseen_levels")).exits(1);
    assert!(!scratch.path("scores.csv").exists());
    for line in [predict, "evaluate new.parquet --model model.json --json"] {
        assert_eq!(codes(scratch.run(line).exits(0)), ["unseen_levels"]);
    }
    for line in [
        "summary model.json",
        "inspect new.parquet",
        "diff model.json model.json",
        "export model.json --output -",
        "publish model.json --model copy.json",
    ] {
        assert_eq!(scratch.run(&format!("{line} --json")).exits(0).json()["warnings"], json!([]));
    }
}
