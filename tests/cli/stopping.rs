//! When training ends, and validation.

use crate::support::*;

const GD: &str = "houses.parquet --target price --solver gd";

fn noise(rows: usize, seed: u64) -> arrow::array::RecordBatch {
    let mut dice = Dice::new(seed);
    numeric_table(&[dice.normals(rows)], &dice.normals(rows))
}

#[test]
fn each_rule_stops_with_its_reason_and_exits_0() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    for (flags, reason) in [
        ("--epochs 2", "epochs"),
        ("--max-steps 2", "max_steps"),
        ("--max-steps 70 --batch-size 32", "max_steps"),
        ("--stop-gradient 5000", "gradient"),
        ("--stop-loss-change 0.01", "loss_change"),
    ] {
        let report = scratch.train(&format!("{GD} {flags}")).exits(0).json();
        assert_eq!((&report["stop_reason"], &report["converged"]), (&reason.into(), &false.into()));
    }
    let report = scratch.train(&format!("{GD} --max-steps 70 --batch-size 32")).json();
    assert_eq!((&report["steps"], &report["epochs"]), (&70.into(), &2.into()));
}

#[test]
fn sgd_stops_within_an_epoch_at_max_steps() {
    let report =
        Scratch::with(&noise(3 * MANY, 1)).train("data.parquet --max-steps 1").exits(0).json();
    assert_eq!((&report["stop_reason"], &report["steps"]), (&"max_steps".into(), &1.into()));
    assert!(number(&report["rows_read"]) < MANY as f64);
}

#[test]
fn using_up_the_default_epochs_exits_3_and_leaves_the_previous_model() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    scratch.train("houses.parquet --target price").exits(0);
    let previous = scratch.bytes("model.json");
    for arguments in
        [&format!("{GD} --learning-rate 1e-6"), "houses.parquet --target price --tolerance 0"]
    {
        let report = scratch.train(arguments).exits(3).says("model.json.rejected").json();
        assert_eq!((&report["epochs"], &report["converged"]), (&100.into(), &false.into()));
        assert_eq!(scratch.bytes("model.json"), previous);
        scratch.run("summary model.json.rejected").exits(0);
    }
}

#[test]
fn a_holdout_takes_its_share_and_the_same_rows_when_the_input_moves() {
    let scratch = Scratch::new();
    let mut models = Vec::new();
    for folder in ["here", "there/too"] {
        scratch.write(&format!("{folder}/a.parquet"), &noise(20_000, 1));
        let report = scratch.train(&format!("{folder} --holdout 0.25")).exits(0).json();
        let [used, held] = ["rows_used", "rows_held_out"].map(|it| number(&report[it]));
        assert_eq!(used + held, 20_000.0);
        assert_close(held, 5000.0, 0.05);
        let both = used * number(&report["train_loss"]) + held * number(&report["validation_loss"]);
        assert_close(both / 20_000.0, scratch.loss(folder), 1e-9);
        models.push(scratch.bytes("model.json"));
    }
    assert_eq!(models[0], models[1]);
}

#[test]
fn nine_rows_with_a_small_holdout_give_a_model_and_a_warning() {
    let scratch = Scratch::with(&noise(9, 1));
    let run = scratch.train("data.parquet --holdout 0.05").exits(0).says("nothing was held out");
    assert!(run.json()["validation_loss"].is_null());
    assert_eq!(scratch.names(), ["(intercept)", "x0"]);
}

#[test]
fn a_file_in_both_is_used_for_validation_only() {
    let scratch = Scratch::new();
    scratch.write("lake/a.parquet", &noise(300, 1));
    scratch.write("lake/b.parquet", &noise(100, 2));
    let report = scratch.train("lake --validate ./lake/b.parquet").exits(0).json();
    assert_eq!((&report["rows_used"], &report["rows_held_out"]), (&300.into(), &100.into()));
    assert_close(number(&report["validation_loss"]), scratch.loss("lake/b.parquet"), 1e-12);
    let estimates = scratch.estimates();
    scratch.train("lake/a.parquet").exits(0);
    assert_eq!(scratch.estimates(), estimates);
}

#[test]
fn patience_keeps_the_epoch_with_the_best_validation_loss() {
    // The slope climbs as 1 − 0.9ᵗ, and is nearest the validation slope of 0.35 at t = 4.
    let x = each(100, |row| if row % 2 == 0 { 1.0 } else { -1.0 });
    let scratch = Scratch::with(&numeric_table(std::slice::from_ref(&x), &x));
    scratch.write(
        "held.parquet",
        &numeric_table(std::slice::from_ref(&x), &each(100, |row| 0.35 * x[row])),
    );
    let flags = "--solver gd --learning-rate 0.1 --validate held.parquet --patience 3";
    let report = scratch.train(&format!("data.parquet {flags}")).exits(0).json();
    assert_eq!((&report["stop_reason"], &report["epochs"]), (&"patience".into(), &7.into()));
    assert_close(scratch.estimates()[1], 1.0 - 0.9f64.powi(4), 1e-12);
}

#[test]
fn a_validation_loss_that_only_ties_uses_up_the_patience() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    let flags = "houses.parquet --formula price~area --tolerance 0 --holdout 0.2 --patience 2";
    assert_eq!(scratch.train(flags).exits(0).json()["stop_reason"], "patience");
}
