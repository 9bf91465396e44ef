//! `--warm-start` changes the way to the optimum, and not the optimum.

use std::fs;

use crate::support::*;

const WARM: &str = "--warm-start old.json";

fn keep_as_old(scratch: &Scratch) {
    fs::rename(scratch.path("model.json"), scratch.path("old.json")).unwrap();
}

#[test]
fn after_a_new_day_each_solver_reaches_the_same_loss_no_later() {
    let scratch = Scratch::new();
    let rows = day_of_data(3, 320_000);
    scratch.write("lake/1.parquet", &rows.slice(0, 310_000));
    scratch.write("new.parquet", &rows.slice(310_000, 10_000));
    let mut saved = 0.0;
    for flags in [
        "--formula exp(y/2)~. --family poisson",
        "--formula I(y>2)~. --family binomial --l2 0.001",
        "--formula exp(y/2)~. --family poisson --solver newton",
        "--formula y~a+b --solver gd",
    ] {
        scratch.train(&format!("lake {flags}")).exits(0);
        keep_as_old(&scratch);
        let [cold, warm] = ["", WARM].map(|start| {
            let report =
                scratch.train(&format!("lake new.parquet {flags} {start}")).exits(0).json();
            (number(&report["epochs"]), scratch.loss("lake new.parquet"))
        });
        saved += cold.0 - warm.0;
        assert!(warm.0 <= cold.0, "{warm:?} against {cold:?} with {flags}");
        assert_close(warm.1, cold.1, 1e-5);
    }
    assert!(saved > 0.0);
}

#[test]
fn coefficients_are_matched_by_name_as_columns_and_levels_come_and_go() {
    let scratch = Scratch::new();
    let y = |a: f64, level: usize| 5.0 + 2.0 * a + [0.0, 3.0, -4.0, 7.0][level];
    let write = |name: &str, levels: [usize; 3], other: &str| {
        let (a, level) = (Dice::new(1).normals(900), each(900, |row| levels[row % 3]));
        let mut columns = vec![
            (other, floats(&Dice::new(2).normals(900))),
            ("k", strings(each(900, |row| format!("k{}", level[row])))),
            ("a", floats(&each(900, |row| 100.0 + a[row]))),
            ("y", floats(&each(900, |row| y(100.0 + a[row], level[row])))),
        ];
        columns.rotate_left(levels[0]);
        scratch.write(name, &table(columns));
    };
    write("old.parquet", [0, 1, 2], "gone");
    write("new.parquet", [1, 2, 1], "come");
    scratch.train("old.parquet --solver newton").exits(0);
    keep_as_old(&scratch);
    for solver in ["sgd", "gd"] {
        // The rows are scored before any step is taken.
        let run =
            scratch.train(&format!("new.parquet {WARM} --solver {solver} --epochs 1")).exits(0);
        assert!(number(&run.json()["train_loss"]) < 1e-15);
    }
    write("new.parquet", [3, 2, 1], "come");
    scratch.train(&format!("new.parquet {WARM}")).exits(0);
    assert!(scratch.loss("new.parquet") < 1e-15);
}

#[test]
fn a_model_that_is_absent_of_another_kind_or_far_off_does_no_harm() {
    let scratch = lake();
    let flags = "lake --formula abs(y)~. --family poisson";
    scratch.train(&format!("{flags} {WARM}")).exits(0).says("old.json does not exist yet");
    let best = scratch.loss("lake");
    scratch.train("lake").exits(0);
    keep_as_old(&scratch);
    scratch.train(&format!("{flags} {WARM}")).exits(0).says("old.json is a gaussian model");

    let b = Dice::new(0).normals(500);
    let columns = [
        ("b", floats(&each(500, |row| b[row] / 1000.0))),
        ("y", floats(&each(500, |row| b[row].exp()))),
    ];
    scratch.write("steep.parquet", &table(columns));
    scratch.train(&flags.replace("lake", "steep.parquet")).exits(0);
    keep_as_old(&scratch);
    for solver in ["sgd", "newton"] {
        scratch.train(&format!("{flags} {WARM} --solver {solver}")).exits(0);
        assert_close(scratch.loss("lake"), best, 1e-6);
    }
    scratch.put("old.json", "{");
    scratch.train(&format!("{flags} {WARM}")).exits(1).says("old.json");
}

#[test]
fn a_warm_start_with_hashed_columns_begins_epoch_2_at_the_old_model() {
    let scratch = wide_lake();
    let flags = "lake --exclude text,tags,e";
    scratch.train(flags).exits(0);
    let best = scratch.loss("lake");
    keep_as_old(&scratch);
    let report = scratch.train(&format!("{flags} {WARM} --epochs 2")).exits(0).json();
    assert_close(number(&report["train_loss"]), best, 1e-6);
}

#[test]
fn a_stopped_warm_start_resumes_to_the_same_bytes() {
    let scratch = lake();
    let flags = "--formula abs(y)~. --family poisson";
    scratch.train(&format!("lake/1.parquet {flags}")).exits(0);
    keep_as_old(&scratch);
    scratch.train(&format!("lake {flags} {WARM}")).exits(0);
    let bytes = scratch.bytes("model.json");
    assert!((0..200).any(|it| {
        scratch.train(&format!("lake {flags} {WARM} --max-time 0s --threads {}", 1 + it % 3)).status
            == 0
    }));
    assert_eq!(scratch.bytes("model.json"), bytes);
}
