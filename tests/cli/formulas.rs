//! Formulas, from the command line to `predict`.

use std::sync::Arc;

use arrow::array::TimestampSecondArray;

use crate::references::*;
use crate::support::*;

#[test]
fn formulas_give_the_fit_of_the_design_spelt_out_and_predict_applies_them() {
    let scratch = policies();
    for reference in references("formulas") {
        reference.assert_reaches_loss(&scratch, "--solver sgd", 1e-9);
        reference.assert_newton_matches(&scratch);
        let first = reference.0["first_predictions"].as_array().unwrap();
        for (got, exact) in scratch.predictions("policies.parquet").into_iter().zip(first) {
            assert_close(got, number(exact), 1e-9);
        }
    }
}

#[test]
fn a_dot_is_the_other_columns_and_backticks_quote_a_name() {
    let columns = ["a-b", "c", "d", "w", "y"].into_iter().zip(0..);
    let columns = columns.map(|(name, seed)| (name, floats(&Dice::new(seed).normals(50))));
    let scratch = Scratch::with(&table(columns));
    scratch.train("data.parquet --formula y~.-d+I(`a-b`*2):c --offset w").exits(0);
    assert_eq!(scratch.names(), ["(intercept)", "a-b", "c", "I(`a-b` * 2):c"]);
}

#[test]
fn an_unseen_level_in_an_interaction_gets_the_mean_slope() {
    let rows = |k: Vec<&str>, x: &[f64], y: &[f64]| {
        table([("k", strings(k)), ("x", floats(x)), ("y", floats(y))])
    };
    let scratch = Scratch::with(&rows(
        vec!["a", "a", "a", "b"],
        &[1.0, 2.0, 3.0, 2.0],
        &[2.0, 4.0, 6.0, 12.0],
    ));
    scratch.train("data.parquet --formula y~x:k-1").exits(0);
    scratch.write("new.parquet", &rows(vec!["c", "a"], &[10.0, f64::NAN], &[0.0; 2]));
    for (got, exact) in scratch.predictions("new.parquet").into_iter().zip([30.0, 6.0]) {
        assert_close(got, exact, 1e-12);
    }
}

#[test]
fn a_time_is_compared_in_the_zone_of_training() {
    // The hours from midnight UTC on 1 July 2025, which is 20:00 the day before in New York.
    let hours = TimestampSecondArray::from(each(8, |hour| 1_751_328_000 + 3600 * hour as i64));
    let y = each(8, |hour| if hour < 4 { 1.0 } else { 3.0 });
    let zoned = |zone: &str| {
        table([("t", Arc::new(hours.clone().with_timezone(zone)) as _), ("y", floats(&y))])
    };
    let scratch = Scratch::with(&zoned("America/New_York"));
    scratch.write("utc.parquet", &zoned("UTC"));
    scratch.train("data.parquet --formula y~C(t>='2025-07-01',ref=TRUE)").exits(0);
    assert_close(scratch.estimates()[0], 3.0, 1e-12);
    for (got, exact) in scratch.predictions("utc.parquet").into_iter().zip(&y) {
        assert_close(got, *exact, 1e-12);
    }
}

#[test]
fn an_error_points_at_its_place() {
    let scratch = policies();
    for (formula, status, problem, place) in [
        ("repair~age+*value", 2, "character 12", 11),
        ("repair~age+lg(value)", 2, "log", 11),
        ("repair~age+log(valeu)", 1, "\"value\"", 15),
        ("repair~age+month(value)", 1, "dates or timestamps", 11),
        ("repair~log(region)", 1, "needs numbers", 7),
    ] {
        let run = scratch.train(&format!("policies.parquet --formula {formula}")).exits(status);
        run.says(problem).says(&format!("    {formula}\n    {}^", " ".repeat(place)));
    }
    scratch
        .train("policies.parquet --formula repair~C(body,ref='bus')")
        .exits(1)
        .says("no level \"bus\"");
    scratch.train("policies.parquet --formula repair~age --target repair").exits(2);
    assert_eq!(scratch.listing(), ["policies.parquet"]);
}
