//! The normal equations: exact, in one pass, and clear about what they can't do.

use std::sync::Arc;

use arrow::array::Int32Array;

use crate::least_squares;
use crate::support::*;

#[test]
fn least_squares_takes_one_pass_even_on_sorted_rows() {
    let mut dice = Dice::new(1);
    let y = each(MANY, |row| row as f64 / 1e4);
    let x = each(30, |at| {
        Vec::from_iter(dice.normals(MANY).iter().zip(&y).map(|(x, y)| x + y / (1 + at) as f64))
    });
    let scratch = Scratch::with(&numeric_table(&x, &y));
    let report = scratch.train("data.parquet --solver newton").exits(0).json();
    assert_eq!((&report["epochs"], &report["converged"]), (&1.into(), &true.into()));
    let exact = least_squares::with_intercept(&x, &y);
    assert_close(number(&report["train_loss"]), exact.mse, 1e-9);
    for (at, coefficient) in scratch.coefficients().iter().enumerate() {
        let error = number(&coefficient["estimate"]) - exact.estimates[at];
        assert!(error.abs() < 1e-6 * exact.std_errors[at]);
        assert_close(number(&coefficient["std_error"]), exact.std_errors[at], 1e-8);
    }
}

#[test]
fn nearly_collinear_columns_are_kept_and_exactly_collinear_ones_are_named() {
    for rows in [200, 2_000_000] {
        let mut dice = Dice::new(2);
        let (a, b, noise) = (dice.normals(rows), dice.normals(rows), dice.normals(rows));
        let near = each(rows, |row| a[row] + 1e-8 * b[row]);
        let y = each(rows, |row| a[row] + b[row] + noise[row]);
        let scratch = Scratch::new();
        let x = [
            a.clone(),
            near.clone(),
            each(rows, |row| 3.0 * a[row]),
            vec![0.1; rows],
            noise.iter().map(|it| it * it).collect(),
        ];
        scratch.write("data.arrow", &numeric_table(&x, &y));
        scratch.train("data.arrow --solver newton").exits(0).says("collinear with earlier columns");
        assert_eq!(scratch.aliased(), ["x2", "x3"]);
        // The same columns, but for a subtraction that loses nothing.
        let exact = least_squares::with_intercept(
            &[a.clone(), each(rows, |row| near[row] - a[row]), x[4].clone()],
            &y,
        );
        assert_close(scratch.loss("data.arrow"), exact.mse, 1e-7);
        let coefficient = &scratch.coefficients()[2];
        assert_close(number(&coefficient["estimate"]), exact.estimates[2], 1e-8);
        assert_close(number(&coefficient["std_error"]), exact.std_errors[2], 1e-6);
    }
}

#[test]
fn a_fit_with_no_degrees_of_freedom_has_no_standard_errors() {
    let x = each(5, |at| Dice::new(at as u64).normals(3));
    for rows in [1, 3] {
        let scratch = Scratch::with(&numeric_table(&x, &[1.0, 5.0, 2.0]).slice(0, rows));
        scratch.train("data.parquet --solver newton").exits(0);
        assert!(scratch.loss("data.parquet") < 1e-20);
        assert!(scratch.coefficients().iter().all(|it| it["std_error"].is_null()));
        scratch.run("summary model.json").exits(0);
    }
}

#[test]
fn a_million_coefficients_are_refused_before_the_data_is_read_through() {
    let ids = Arc::new(Int32Array::from_iter_values(0..1_000_000));
    // Reaching the last row would give another error.
    let y = each(1_000_000, |row| if row == 999_999 { f64::INFINITY } else { 1.0 });
    let scratch = Scratch::with(&table([("id", ids as _), ("y", floats(&y))]));
    let flags = "data.parquet --categorical id --solver newton";
    scratch.train(flags).exits(1).says("--max-levels").says("--solver sgd");
    scratch.train(&format!("{flags} --max-levels 2000000")).exits(1).says("(1 | id)");
}

#[test]
fn the_summary_is_a_table_of_tests_or_says_how_to_get_one() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    scratch.train("houses.parquet --target price").exits(0);
    assert!(scratch.run("summary model.json").exits(0).stdout.contains("--solver newton"));
    scratch.train("houses.parquet --target price --solver newton").exits(0);
    let text = scratch.run("summary model.json").exits(0).stdout;
    for head in
        ["std error", " t ", "97.5%", "sigma", "log-likelihood", "AIC", "null deviance", "r2"]
    {
        assert!(text.contains(head), "no {head} in:\n{text}");
    }
    assert_close(number(&scratch.summary()["r2"]), number(&expected()["houses"]["r2"]), 1e-12);
}
