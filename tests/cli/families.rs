//! The families, weights, offsets and penalties, in every solver.

use std::sync::Arc;

use arrow::array::{BooleanArray, Float64Array};

use crate::least_squares;
use crate::references::*;
use crate::support::*;

const PATIENT_GD: &str = "--solver gd --epochs 20000 --tolerance 0.002";

#[test]
fn newton_gives_the_fit_the_tests_and_the_measures_of_statsmodels() {
    let scratch = policies();
    for reference in references("policies") {
        reference.assert_newton_matches(&scratch);
        let (expected, summary) = (&reference.0, scratch.summary());
        for (field, value) in expected["summary"].as_object().unwrap() {
            assert_close(number(&summary[field]), number(value), 1e-7);
        }
        for coefficient in scratch.coefficients() {
            let p_value = &expected["p_values"][coefficient["name"].as_str().unwrap()];
            assert_close(number(&coefficient["p_value"]), number(p_value), 1e-4);
            let reach = number(&coefficient["interval"][1]) - number(&coefficient["estimate"]);
            assert_close(
                reach / number(&coefficient["std_error"]),
                number(&expected["critical"]),
                1e-8,
            );
        }
        let scores = scratch.evaluate(reference.file());
        for (field, value) in expected["scores"].as_object().unwrap() {
            assert_close(
                number(&scores[field]),
                number(value),
                if field == "auc" { 1e-5 } else { 1e-7 },
            );
        }
        let first = expected["first_predictions"].as_array().unwrap();
        for (got, exact) in scratch.predictions(reference.file()).into_iter().zip(first) {
            assert_close(got, number(exact), 1e-6);
        }
    }
}

#[test]
fn every_solver_reaches_the_least_deviance() {
    let scratch = policies();
    for reference in references("policies").into_iter().chain(references("huber")) {
        reference.assert_reaches_loss(&scratch, "--solver newton", 1e-11);
        reference.assert_reaches_loss(&scratch, "--solver sgd", 2e-6);
        reference.assert_reaches_loss(&scratch, PATIENT_GD, 2e-6);
        let flags = reference.0["flags"].as_str().unwrap();
        scratch
            .train(&format!("policies.parquet {flags} --solver gd --batch-size 32 --epochs 60"))
            .exits(0);
        assert_close(scratch.loss(reference.file()), number(&reference.0["loss"]), 0.03);
    }
}

#[test]
fn penalised_fits_have_the_objective_and_the_zeros_of_glum() {
    let scratch = policies();
    for reference in references("penalised") {
        reference.assert_reaches_objective(&scratch, "--solver newton");
        reference.assert_reaches_objective(&scratch, "--solver sgd");
        // Gradient descent would take too many epochs on the raw columns, or where the L2 penalty
        // is slight beside the curvature.
        let (flags, l2) = (reference.0["flags"].as_str().unwrap(), number(&reference.0["l2"]));
        if l2 > if flags.contains("tweedie") { 0.01 } else { 0.0 }
            && !flags.contains("--no-standardize")
        {
            reference.assert_reaches_objective(&scratch, PATIENT_GD);
        }
    }
}

/// Iteratively reweighted least squares for one Poisson feature.
fn poisson_irls(x: &[f64], y: &[f64]) -> Vec<f64> {
    let mut eta = each(y.len(), |row| (y[row] + 0.5).ln());
    let mut estimates = Vec::new();
    for _ in 0..12 {
        let root = each(y.len(), |row| (eta[row] / 2.0).exp());
        let working = each(y.len(), |row| root[row] * (eta[row] - 1.0) + y[row] / root[row]);
        let scaled = each(y.len(), |row| root[row] * x[row]);
        estimates = least_squares::fit(&[root, scaled], &working).estimates;
        eta = each(y.len(), |row| estimates[0] + estimates[1] * x[row]);
    }
    estimates
}

#[test]
fn a_poisson_fit_to_a_raw_feature_up_to_3000_is_the_irls_one() {
    for rows in [500, MANY] {
        let mut dice = Dice::new(6);
        let x = each(rows, |row| 3000.0 * row as f64 / rows as f64);
        let y = each(rows, |row| dice.poisson((x[row] / 600.0 - 2.0).exp()));
        let scratch = Scratch::with(&numeric_table(std::slice::from_ref(&x), &y));
        let exact = poisson_irls(&x, &y);
        for (solver, allowed) in [("newton", 1e-7), ("sgd", 0.3)] {
            scratch.train(&format!("data.parquet --family poisson --solver {solver}")).exits(0);
            for (got, exact) in scratch.estimates().into_iter().zip(&exact) {
                assert_close(got, *exact, allowed / (rows as f64).sqrt());
            }
        }
    }
}

#[test]
fn a_level_whose_labels_are_all_1_is_named_and_the_others_are_right() {
    // "a" is then the reference.
    for (rows, rare) in [(900, "rare"), (MANY, "rare"), (900, "a")] {
        let mut dice = Dice::new(7);
        let level = each(rows, |row| if row >= rows - 5 { rare } else { ["b", "c"][row % 2] });
        let y = each(rows, |row| level[row] == rare || dice.uniform() < [0.3, 0.6][row % 2]);
        let log_odds = |name: &str| {
            let count =
                |label| (0..rows).filter(|&row| level[row] == name && y[row] == label).count();
            (count(true) as f64 / count(false) as f64).ln()
        };
        let labels = Arc::new(BooleanArray::from(y.clone()));
        let scratch = Scratch::with(&table([("k", strings(level.clone())), ("y", labels)]));
        for (solver, allowed) in [("newton", 1e-7), ("sgd", 0.2)] {
            let run = scratch.train(&format!("data.parquet --family binomial --solver {solver}"));
            run.exits(0).says(&format!("the best estimate for \"k[{rare}]\" is infinite"));
            let mu = scratch.predictions("data.parquet");
            assert!(mu[rows - 1] > 0.75 && scratch.estimates().iter().all(|it| it.abs() < 50.0));
            for (row, name) in ["b", "c"].into_iter().enumerate() {
                let error = (mu[row] / (1.0 - mu[row])).ln() - log_odds(name);
                assert!(error.abs() < allowed / (rows as f64).sqrt(), "{solver}, {name}: {error}");
            }
        }
    }
}

#[test]
fn a_level_with_no_events_leaves_the_fit_of_the_other_rows_wherever_its_own_rows_lie() {
    let (rows, mut dice) = (4000, Dice::new(8));
    let level = each(rows, |row| if row < 3980 { ["b", "c"][row % 2] } else { "none" });
    let year = each(rows, |_| 2015.0 + dice.below(10) as f64);
    let x = each(rows, |row| dice.uniform() + if row < 3980 { 0.0 } else { 500.0 });
    let mean = |row: usize| (0.1 * (year[row] - 2020.0) + 0.5 * x[row]).exp();
    let y = each(rows, |row| if row < 3980 { dice.poisson(mean(row)) } else { 0.0 });
    let all = table([
        ("year", floats(&year)),
        ("x", floats(&x)),
        ("k", strings(level)),
        ("y", floats(&y)),
    ]);
    let scratch = Scratch::with(&all);
    scratch.write("others.parquet", &all.slice(0, 3980));
    for family in ["poisson", "tweedie --power 1.9"] {
        for formula in ["y~.", "y~.-1", "y~year+x+C(k,ref='none')"] {
            let flags = format!("--family {family} --tolerance 1e-5");
            scratch.train(&format!("others.parquet --solver newton {flags}")).exits(0);
            let limit = scratch.predictions("others.parquet");
            for solver in ["newton", "sgd"] {
                let flags = format!("data.parquet --formula {formula} --solver {solver} {flags}");
                scratch.train(&flags).exits(0).says("separation");
                let mu = scratch.predictions("data.parquet");
                limit.iter().zip(&mu).for_each(|(&limit, &got)| assert_close(got, limit, 1e-5));
                assert!(mu[3980..].iter().all(|&mu| mu.is_finite()), "{flags}");
            }
        }
    }
}

#[test]
fn how_far_out_an_outlier_lies_does_not_change_a_huber_fit() {
    let (rows, mut dice) = (6000, Dice::new(9));
    let (x, noise) = (dice.normals(rows), dice.normals(rows));
    let level = each(rows, |row| if row % 500 < 3 { "c" } else { ["a", "b"][row % 2] });
    let data = |far: f64| {
        let y = each(rows, |row| if row % 100 == 0 { far } else { x[row] + noise[row] });
        table([("x", floats(&x)), ("k", strings(level.clone())), ("y", floats(&y))])
    };
    let flags = "data.parquet --family huber --delta 1.35 --tolerance 1e-4";
    let near = Scratch::with(&data(50.0));
    near.train(&format!("{flags} --solver newton")).exits(0);
    for far in [1e9, 1e18] {
        let scratch = Scratch::with(&data(far));
        for solver in ["newton", "sgd"] {
            scratch.train(&format!("{flags} --solver {solver}")).exits(0);
            for (got, exact) in scratch.estimates().into_iter().zip(near.estimates()) {
                assert!((got - exact).abs() < 1e-3, "{solver} at {far}: {got} is not {exact}");
            }
        }
    }
}

#[test]
fn one_epoch_beats_the_mean_when_the_sample_has_no_events() {
    let mut dice = Dice::new(10);
    let mut rows = each(2 * MANY, |_| {
        let x = dice.uniform();
        (x, 900.0 * dice.poisson((2.0 * x - 4.0).exp()))
    });
    rows.sort_by(|a, b| a.1.total_cmp(&b.1));
    let (x, y): (Vec<f64>, Vec<f64>) = rows.into_iter().unzip();
    let scratch = Scratch::with(&numeric_table(&[x], &y));
    let flags = "data.parquet --family tweedie --power 1.5 --no-shuffle";
    scratch.train(&format!("{flags} --formula y~1")).exits(0);
    let of_the_mean = scratch.loss("data.parquet");
    for budget in ["--epochs 1", "--max-steps 1", "--solver newton --epochs 1"] {
        scratch.train(&format!("{flags} {budget}")).exits(0);
        assert!(scratch.loss("data.parquet") < of_the_mean, "{budget}");
    }
}

#[test]
fn a_number_that_separates_the_classes_is_named_and_a_penalty_mends_that() {
    let x = each(2, |at| Dice::new(at as u64).normals(400));
    let scratch = Scratch::with(&numeric_table(&x, &each(400, |row| f64::from(x[0][row] > 0.2))));
    for solver in ["newton", "sgd"] {
        let flags = format!("data.parquet --family binomial --solver {solver}");
        scratch.train(&flags).exits(0).says("\"(intercept)\", \"x0\"");
        assert_eq!(scratch.evaluate("data.parquet")["accuracy"], 1.0);
        assert!(
            !scratch.train(&format!("{flags} --l2 0.001")).exits(0).stderr.contains("separation")
        );
    }
}

#[test]
fn a_value_outside_its_range_is_named_by_file_row_and_column() {
    for (column, value, flags, advice) in [
        ("z", Some(-1.0), "--weight z", "is -1; weights must be zero or more"),
        ("z", Some(f64::NAN), "--weight z", "is NaN; weights"),
        ("z", None, "--weight z", "is null; weights"),
        ("z", None, "--offset z", "is null; an offset"),
        ("z", Some(0.0), "--exposure z --family poisson", "is 0; an exposure must be above 0"),
        ("y", Some(-2.0), "--family poisson", "is -2; a poisson target must be 0 or more"),
        ("y", Some(-2.0), "--family tweedie --power 1.2", "is -2; a tweedie target"),
        ("y", Some(0.0), "--family gamma", "is 0; a gamma target must be above 0"),
        ("y", Some(2.0), "--family binomial", "is 2; a binomial target must be from 0 to 1"),
        ("z", Some(0.0), "--formula y~log(z)", "is 0, for which log(z) is not a finite number"),
    ] {
        let scratch = Scratch::with(&table(["x", "y", "z"].map(|name| {
            let values =
                each(20_000, |row| if (name, row) == (column, 12_344) { value } else { Some(0.5) });
            (name, Arc::new(Float64Array::from(values)) as _)
        })));
        for solver in ["sgd", "gd", "newton"] {
            let run = scratch.train(&format!("data.parquet {flags} --solver {solver}"));
            run.exits(1).says(&format!("data.parquet: row 12,345: column \"{column}\" {advice}"));
        }
    }
}

#[test]
fn a_file_whose_weights_are_all_0_changes_nothing() {
    let scratch = Scratch::new();
    let day = |seed: u64, weight: f64| {
        let [x, y, w] = [0, 1, 2].map(|at| Dice::new(3 * seed + at).normals(70_000));
        let [y, w] =
            [(y, 1.0), (w, weight)].map(|(it, by)| each(it.len(), |row| by * it[row].abs()));
        let level = each(x.len(), |row| format!("k{}", row as u64 % (2 + seed)));
        table([("x", floats(&x)), ("k", strings(level)), ("y", floats(&y)), ("w", floats(&w))])
    };
    scratch.write("lake/2.parquet", &day(1, 1.0));
    scratch.write("lake/1.parquet", &day(2, 0.0));
    for flags in
        ["--solver newton", "--solver newton --family poisson", "--family gamma --tolerance 1e-7"]
    {
        scratch.train(&format!("lake/2.parquet --weight w {flags}")).exits(0);
        let alone = scratch.coefficients();
        let report =
            scratch.train(&format!("lake --weight w --no-shuffle {flags}")).exits(0).json();
        assert_eq!(report["rows_skipped"]["zero_weight"], 70_000);
        assert_eq!(scratch.coefficients().len(), alone.len());
        for (got, alone) in scratch.coefficients().iter().zip(alone) {
            for field in ["estimate", "std_error"].into_iter().filter(|&it| alone[it].is_number()) {
                assert_close(number(&got[field]), number(&alone[field]), 1e-5);
            }
        }
    }
    scratch.train("lake/1.parquet --weight w").exits(1).says("70,000 rows with a weight of 0");
}

#[test]
fn a_rate_leaves_out_the_exposure_and_needs_no_column_for_it() {
    let scratch =
        Scratch::with(&table([("e", floats(&[1.0, 2.0, 5.0])), ("y", floats(&[0.0, 3.0, 1.0]))]));
    scratch
        .train("data.parquet --formula y~1 --family poisson --exposure e --solver newton")
        .exits(0);
    scratch.write("new.parquet", &table([("id", floats(&[7.0, 8.0]))]));
    let [counts, rates] = ["data.parquet", "new.parquet --rate"].map(|it| scratch.predictions(it));
    assert_eq!((counts.len(), rates.len()), (3, 2));
    for (got, exact) in counts.into_iter().chain(rates).zip([0.5, 1.0, 2.5, 0.5, 0.5]) {
        assert_close(got, exact, 1e-9);
    }
    scratch.run("predict new.parquet --model model.json --output -").exits(1).says("--rate");
}

#[test]
fn a_target_that_cannot_be_fitted_or_is_mislabelled_is_refused() {
    let scratch = policies();
    for (flags, status, problem) in [
        ("--target lapsed --family binomial", 1, "--positive LABEL"),
        ("--target lapsed --family binomial --positive maybe", 1, "in no training row"),
        ("--target lapsed --family binomial --positive Yes", 1, "nearly but not exactly"),
        ("--formula I(0*claims)~age --family poisson", 1, "is 0 in every training row"),
        ("--target lapsed --positive yes", 2, "--family binomial"),
        ("--target claims --exposure exposure", 2, "log link"),
        ("--target claims --family tweedie", 2, "--power"),
        ("--target claims --family tweedie --power 3", 2, "from 1 to 2"),
        ("--target claims --family huber", 2, "--delta"),
        ("--target claims --std-errors hc1 --solver sgd", 2, "--solver newton"),
    ] {
        scratch.train(&format!("policies.parquet {flags}")).exits(status).says(problem);
    }
}
