//! Textbook gradient descent.

use crate::least_squares::with_intercept;
use crate::support::*;

const HOUSES: &str =
    "houses.parquet --target price --features area,rooms,distance_to_centre --solver gd";

#[test]
fn every_batch_size_and_schedule_matches_numpy() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    let expected = expected();
    let runs = expected["gd"].as_array().unwrap();
    assert_eq!(runs.len(), 24);
    for run in runs {
        let flags = run["flags"].as_str().unwrap();
        scratch.train(&format!("{HOUSES} --no-shuffle --epochs 3 {flags}")).exits(0);
        for (at, estimate) in scratch.estimates().into_iter().enumerate() {
            assert_close(estimate, number(&run["estimates"][at]), 1e-9);
        }
    }
}

#[test]
fn mini_batches_run_on_across_files() {
    let mut dice = Dice::new(1);
    let (x, y) = (dice.normals(MANY), each(MANY, |row| row as f64 / 1e5));
    let whole = numeric_table(std::slice::from_ref(&x), &y);
    let scratch = Scratch::new();
    scratch.write("lake/a.parquet", &whole.slice(0, 100_003));
    scratch.write("lake/b.parquet", &whole.slice(100_003, MANY - 100_003));
    let flags = "--solver gd --batch-size 7001 --learning-rate 0.1 --no-shuffle --no-standardize";
    let report = scratch.train(&format!("lake {flags} --epochs 1")).exits(0).json();
    assert_eq!(report["steps"], MANY.div_ceil(7001));

    let (mut w, mut squares) = ([0.0; 2], 0.0);
    for (x, y) in x.chunks(7001).zip(y.chunks(7001)) {
        let residual = each(x.len(), |row| w[0] + w[1] * x[row] - y[row]);
        squares += residual.iter().map(|r| r * r).sum::<f64>();
        w[0] -= 0.1 * residual.iter().sum::<f64>() / x.len() as f64;
        w[1] -= 0.1 * residual.iter().zip(x).map(|(r, x)| r * x).sum::<f64>() / x.len() as f64;
    }
    (0..2).for_each(|at| assert_close(scratch.estimates()[at], w[at], 1e-9));
    assert_close(number(&report["train_loss"]), squares / MANY as f64, 1e-9);
}

#[test]
fn the_automatic_rate_converges_on_well_conditioned_data() {
    let mut dice = Dice::new(2);
    let x = [dice.normals(5000), each(5000, |row| 1e4 + row as f64)];
    let noise = dice.normals(5000);
    let y = each(5000, |row| 2.0 * x[0][row] + x[1][row] / 1e3 + noise[row]);
    let scratch = Scratch::with(&numeric_table(&x, &y));
    let exact = with_intercept(&x, &y);
    assert_eq!(scratch.train("data.parquet --solver gd").exits(0).json()["converged"], true);
    exact.assert_matches(&scratch.estimates());
    for batch in [1, 32] {
        scratch
            .train(&format!("data.parquet --solver gd --batch-size {batch} --epochs 5"))
            .exits(0);
        assert_close(scratch.loss("data.parquet"), exact.mse, 0.01);
    }
}

#[test]
fn too_large_a_learning_rate_fails_by_name_and_writes_no_model() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    for flags in
        ["", "--epochs 1", "--batch-size 1", "--batch-size 32 --max-steps 9", "--no-standardize"]
    {
        scratch
            .train(&format!("{HOUSES} --learning-rate 5 {flags}"))
            .exits(1)
            .says("--learning-rate");
        assert!(!scratch.path("model.json").exists());
    }
}

#[test]
fn the_automatic_rate_withstands_an_outlier() {
    let mut dice = Dice::new(3);
    let (mut x, y) = (dice.normals(20_000), dice.normals(20_000));
    x[77] = 1e4;
    let scratch = Scratch::with(&numeric_table(&[x], &y));
    for batch in [1, 32] {
        scratch
            .train(&format!("data.parquet --solver gd --batch-size {batch} --epochs 20"))
            .exits(0);
        assert_close(scratch.loss("data.parquet"), 1.0, 0.05);
    }
}

#[test]
fn divergence_is_caught_with_thousands_of_levels() {
    let ids = strings(each(5000, |row| (row / 2).to_string()));
    let scratch =
        Scratch::with(&table([("id", ids), ("y", floats(&each(5000, |row| row as f64)))]));
    let flags = "--max-levels 3000 --solver gd --learning-rate 1e4 --epochs 1";
    scratch.train(&format!("data.parquet {flags}")).exits(1).says("--learning-rate");
}

#[test]
fn a_decaying_rate_may_stray_and_return_under_patience() {
    let x = Dice::new(4).normals(500);
    let scratch = Scratch::with(&numeric_table(std::slice::from_ref(&x), &x));
    let flags =
        "--learning-rate 2.5 --schedule inverse-time --decay 0.25 --holdout 0.2 --patience 9";
    scratch.train(&format!("data.parquet --solver gd --epochs 30 {flags}")).exits(0);
    assert_close(scratch.estimates()[1], 1.0, 1e-6);
}

#[test]
fn the_seed_decides_the_shuffle() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    let with_seed = |seed: u32| {
        scratch.train(&format!("{HOUSES} --batch-size 8 --epochs 1 --seed {seed}")).exits(0);
        scratch.estimates()
    };
    assert_eq!(with_seed(1), with_seed(1));
    assert_ne!(with_seed(1), with_seed(2));
}
