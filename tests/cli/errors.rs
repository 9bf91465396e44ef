//! Bad input fails by name, and leaves the previous model.

use std::fs;

use arrow::array::RecordBatch;

use crate::support::*;

fn noise(rows: usize) -> RecordBatch {
    let mut dice = Dice::new(1);
    numeric_table(&[dice.normals(rows)], &dice.normals(rows))
}

#[test]
fn a_mistyped_column_suggests_the_nearest() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    scratch.train("houses.parquet --target Prise").exits(1).says("did you mean \"price\"?");
    for flag in ["--features", "--exclude", "--categorical"] {
        let run = scratch.train(&format!("houses.parquet --target price {flag} romos"));
        run.exits(1)
            .says("houses.parquet: column \"romos\" does not exist; did you mean \"rooms\"?");
    }
    scratch
        .train("houses.parquet --target zzz")
        .exits(1)
        .says("the columns are \"area\", \"rooms\"");
    scratch.train("houses.parquet --target district").exits(1).says("must hold numbers");
}

#[test]
fn infinity_names_its_file_row_and_column() {
    let scratch = Scratch::new();
    scratch.write("lake/a.parquet", &noise(100));
    scratch.train("lake").exits(0);
    let previous = scratch.bytes("model.json");
    let x = each(MANY, |row| if row >= 201_206 { f64::NEG_INFINITY } else { 1.0 });
    scratch.write("lake/b.parquet", &numeric_table(&[x], &vec![0.0; MANY]));
    for threads in [1, 8] {
        let run = scratch.train(&format!("lake --threads {threads}"));
        run.exits(1).says("lake/b.parquet: row 201,207: column \"x0\" is infinite");
    }
    assert_eq!(scratch.bytes("model.json"), previous);
}

#[test]
fn a_file_that_is_cut_short_or_overwritten_fails_by_name() {
    for name in ["lake/bad.parquet", "lake/bad.arrow"] {
        let scratch = Scratch::new();
        scratch.write("lake/a.parquet", &noise(100));
        scratch.write(name, &noise(5000));
        let whole = scratch.bytes(name);
        let mut overwritten = whole.clone();
        overwritten[8..1000].fill(0xff);
        for damaged in [&whole[..whole.len() / 2], &whole[..6], &[], &overwritten, b"x,y\n1,2\n"] {
            fs::write(scratch.path(name), damaged).unwrap();
            scratch.train("lake").exits(1).says(name);
        }
    }
}

#[test]
fn no_rows_and_no_files_are_clear_errors() {
    let scratch = Scratch::with(&noise(0));
    scratch.write("blank.parquet", &numeric_table(&[vec![1.0; 3]], &[f64::NAN; 3]));
    for solver in ["sgd", "gd"] {
        scratch
            .train(&format!("data.parquet --solver {solver}"))
            .exits(1)
            .says("no rows to train on");
        scratch
            .train(&format!("blank.parquet --solver {solver}"))
            .exits(1)
            .says("3 rows with no target");
    }
    scratch.train("absent.parquet").exits(1).says("absent.parquet: cannot open it");
    scratch.train("*.arrow").exits(1).says("found no Parquet, Arrow or CSV file");
    scratch.train("blank.parquet --exclude x0").exits(1).says("nothing to fit");
}

#[test]
fn gd_refuses_too_many_levels_by_column() {
    let ids = strings(each(1001, |row| row.to_string()));
    let scratch = Scratch::with(&table([("id", ids), ("y", floats(&Dice::new(1).normals(1001)))]));
    scratch
        .train("data.parquet --solver gd")
        .exits(1)
        .says("\"id\" has more than 1,000 levels")
        .says("raise --max-levels");
    scratch.train("data.parquet --max-levels 1001").exits(0);
}

#[test]
fn an_output_that_cannot_be_written_fails_before_training() {
    let scratch = Scratch::with(&noise(10));
    let run = scratch.run("train data.parquet --target y --model absent/model.json");
    assert!(!run.exits(1).says("its folder does not exist").stderr.contains("epoch"));
    scratch.run("train data.parquet --target y --model .").exits(1).says("not a regular file");
    scratch
        .run("train data.parquet --target y --model data.parquet")
        .exits(1)
        .says("one of the inputs");
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 1);
}

#[test]
fn a_wrong_command_line_exits_2() {
    let scratch = Scratch::with(&noise(10));
    for flags in [
        "--holdout 1",
        "--epochs 0",
        "--tolerance nan",
        "--patience 2",
        "--learning-rate 0.1",
        "--solver gd --learning-rate -1",
        "--solver gd --batch-size 0",
        "--memory-limit lots",
        "--threads 0",
        "--features y",
    ] {
        scratch.train(&format!("data.parquet {flags}")).exits(2);
    }
}

#[test]
fn a_damaged_model_or_a_later_format_is_refused() {
    let scratch = Scratch::new();
    let whole = fs::read_to_string(fixture("model-v1.json")).unwrap();
    for (text, complaint) in [
        (whole[..whole.len() / 2].to_owned(), "damaged"),
        (whole.replacen("\"rows\": 2000", "\"rows\": 2001", 1), "checksum"),
        (whole.replacen("\"version\": 1", "\"version\": 99", 1), "upgrade streamfit"),
    ] {
        fs::write(scratch.path("model.json"), text).unwrap();
        scratch.run("summary model.json").exits(1).says("model.json: ").says(complaint);
    }
}
