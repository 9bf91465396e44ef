//! The links, overdispersed counts, quantiles and the multinomial, against `fixtures/generate_families.py`.

use serde_json::Value;

use crate::references::policies;
use crate::support::*;

fn cases(group: &str) -> Vec<Value> {
    let all: Value =
        serde_json::from_slice(&std::fs::read(fixture("expected_families.json")).unwrap()).unwrap();
    all[group].as_array().unwrap().clone()
}

/// Trains the case's model, and returns its measures on its own rows.
fn train(scratch: &Scratch, case: &Value, solver: &str) -> Value {
    let (file, flags) = (case["file"].as_str().unwrap(), case["flags"].as_str().unwrap());
    let report = scratch.train(&format!("{file} {flags} --solver {solver}")).exits(0).json();
    assert!(number(&report["epochs"]) <= 30.0, "{flags} {report}");
    let measures = scratch.evaluate(file);
    assert_close(number(&report["train_loss"]), number(&measures["loss"]), 1e-4);
    measures
}

fn assert_matches(scratch: &Scratch, case: &Value) {
    for (solver, allowed) in [("sgd", 0.1), ("newton", 1e-4)] {
        let measures = train(scratch, case, solver);
        assert_close(number(&measures["loss"]), number(&case["loss"]), 2e-6);
        let coefficients = scratch.coefficients();
        assert_eq!(coefficients.len(), case["estimates"].as_object().unwrap().len());
        for it in coefficients {
            let class = it["class"].as_str().map_or(String::new(), |it| format!("{it}: "));
            let name = class + it["name"].as_str().unwrap();
            let [estimate, std_error] =
                ["estimates", "std_errors"].map(|field| number(&case[field][&name]));
            assert!(
                (number(&it["estimate"]) - estimate).abs() < allowed * std_error,
                "{} {solver} {it}",
                case["flags"]
            );
            if solver == "newton" {
                assert_close(number(&it["std_error"]), std_error, 1e-5);
            }
        }
    }
    let summary = scratch.summary();
    for (field, value) in case["summary"].as_object().into_iter().flatten() {
        assert_close(number(&summary[field]), number(value), 1e-5);
    }
}

fn assert_has_least_pinball_loss(scratch: &Scratch, case: &Value) {
    for solver in ["sgd", "newton"] {
        let excess = number(&train(scratch, case, solver)["loss"]) / number(&case["loss"]) - 1.0;
        assert!((-1e-6..1e-3).contains(&excess), "{} {solver} {excess}", case["flags"]);
    }
}

fn real(case: &Value) -> Scratch {
    Scratch::with_file(outside(&format!("real/{}", case["file"].as_str().unwrap())))
}

#[test]
fn the_estimates_and_standard_errors_are_those_of_statsmodels() {
    cases("policies").iter().for_each(|case| assert_matches(&policies(), case));
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn so_are_those_of_real_data() {
    cases("real").iter().for_each(|case| assert_matches(&real(case), case));
}

#[test]
fn a_penalised_multinomial_has_the_loss_and_the_zeros_of_scikit_learn() {
    for case in cases("penalised") {
        let scratch = policies();
        assert_close(
            number(&train(&scratch, &case, "newton")["loss"]),
            number(&case["loss"]),
            1e-7,
        );
        assert_eq!(
            scratch.estimates().iter().filter(|&&it| it == 0.0).count() as f64,
            number(&case["zeros"])
        );
    }
}

#[test]
fn the_pinball_loss_is_within_a_thousandth_of_quantregs() {
    cases("quantiles").iter().for_each(|case| assert_has_least_pinball_loss(&policies(), case));
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn so_is_that_of_flights() {
    cases("real_quantiles")
        .iter()
        .for_each(|case| assert_has_least_pinball_loss(&real(case), case));
}

#[test]
fn a_quantile_is_right_in_any_units_and_beside_placeholders_and_has_the_standard_errors_of_theory()
{
    /// The normal distribution's quantile at 0.9, and its density there.
    const NORMAL: [f64; 2] = [1.281_551_565_5, 0.175_498_331_9];
    let (rows, mut dice) = (40_000, Dice::new(3));
    let (x, noise) = (dice.normals(rows), dice.normals(rows));
    let std_error = f64::sqrt(0.9 * 0.1 / rows as f64) / NORMAL[1];
    for (unit, origin, has_placeholders) in
        [(1e-9, 0.0, false), (1e9, 1e15, false), (1.0, 0.0, true)]
    {
        // A row that is above the quantile has the same sway however far above it is.
        let value = |row: usize| {
            if has_placeholders && noise[row] > 2.3 { 999_999_999.0 } else { x[row] + noise[row] }
        };
        let scratch = Scratch::with(&numeric_table(
            std::slice::from_ref(&x),
            &each(rows, |row| origin + unit * value(row)),
        ));
        for solver in ["sgd", "newton"] {
            scratch
                .train(&format!("data.parquet --family quantile --quantile 0.9 --solver {solver}"))
                .exits(0);
            let estimates = scratch.estimates();
            assert!(
                ((estimates[0] - origin) / unit - NORMAL[0]).abs() < 3.0 * std_error,
                "{estimates:?}"
            );
            assert!((estimates[1] / unit - 1.0).abs() < 3.0 * std_error, "{estimates:?}");
            assert_close(number(&scratch.evaluate("data.parquet")["coverage"]), 0.9, 3e-3);
        }
        assert_close(number(&scratch.coefficients()[1]["std_error"]) / unit, std_error, 0.15);
    }
}

#[test]
fn counts_that_are_not_overdispersed_get_the_poisson_fit_and_a_warning() {
    let x = Dice::new(4).normals(2000);
    let scratch = Scratch::with(&numeric_table(
        std::slice::from_ref(&x),
        &each(2000, |row| (1.0 + x[row] / 3.0).exp().round()),
    ));
    scratch.train("data.parquet --family poisson --solver newton").exits(0);
    let poisson = scratch.named_estimates();
    scratch
        .train("data.parquet --family negative-binomial --solver newton")
        .exits(0)
        .says("not overdispersed");
    scratch.assert_estimates(&poisson, 1e-6);
}

#[test]
fn ids_are_learnt_under_a_loss_whose_shape_ends_far_from_where_it_starts() {
    let mut dice = Dice::new(5);
    let effects = dice.normals(2000);
    let mut rows = |count: usize| {
        let (ids, noise) = (each(count, |_| dice.below(2000)), dice.normals(count));
        let wild = |row: usize| if row.is_multiple_of(500) { 300.0 } else { 0.0 };
        let y = each(count, |row| effects[ids[row]] + noise[row] + wild(row));
        let counts = each(count, |row| (30.0 + effects[ids[row]] + 4.0 * noise[row]).round());
        let id = strings(each(count, |row| format!("k{}", ids[row])));
        table([("id", id), ("y", floats(&y)), ("count", floats(&counts))])
    };
    let scratch = Scratch::with(&rows(60_000));
    scratch.write("test.parquet", &rows(60_000));
    scratch.train("data.parquet --features id --family quantile --quantile 0.5").exits(0);
    // The wild rows cost 0.3. The rest cost 0.399 if the effects are known, and 0.564 if they are ignored.
    assert_close(number(&scratch.evaluate("test.parquet")["loss"]), 0.3 + 0.41, 0.01);
    scratch
        .train("data.parquet --target count --features id --family negative-binomial")
        .exits(0)
        .says("not overdispersed");
}

#[test]
fn counts_converge_when_separation_leaves_a_perfect_fit() {
    let (x, y) = (each(30, |row| row as f64), each(30, |row| if row == 29 { 2.0 } else { 0.0 }));
    let scratch = Scratch::with(&numeric_table(&[x], &y));
    for family in ["poisson", "negative-binomial", "quasipoisson", "tweedie --power 1.5"] {
        for solver in ["sgd", "newton"] {
            scratch.train(&format!("data.parquet --family {family} --solver {solver}")).exits(0);
            assert!(number(&scratch.evaluate("data.parquet")["rmse"]) < 1e-3, "{family} {solver}");
        }
    }
}

#[test]
fn a_quantile_among_tied_targets_is_near_them_beside_shrunk_levels() {
    let mut dice = Dice::new(7);
    let y = each(5000, |_| if dice.below(10) < 7 { 0.0 } else { 1000.0 * dice.uniform() });
    let id = strings(each(5000, |row| format!("k{}", row % 50)));
    let scratch = Scratch::with(&table([("id", id), ("y", floats(&y))]));
    scratch.train("data.parquet --formula y~(1|id) --family quantile --quantile 0.25").exits(0);
    let of_zero = 0.25 * y.iter().sum::<f64>() / 5000.0;
    assert_close(number(&scratch.evaluate("data.parquet")["loss"]) / of_zero, 1.0, 0.016);
}

#[test]
fn separation_and_far_values_are_told_apart_under_each_link() {
    let (rows, mut dice) = (5000, Dice::new(5));
    let mut x = dice.normals(rows);
    let (noise, level) =
        (dice.normals(rows), each(rows, |row| if row < 6 { "rare" } else { "common" }));
    let y = each(rows, |row| f64::from(row < 7 || x[row] > noise[row]));
    for link in ["probit", "cloglog"] {
        for solver in ["sgd", "newton"] {
            let mut fit = |far: f64, y: &[f64]| {
                x[6] = far;
                let scratch = Scratch::with(&table([
                    ("x", floats(&x)),
                    ("k", strings(level.clone())),
                    ("y", floats(y)),
                ]));
                scratch
                    .train(&format!(
                        "data.parquet --family binomial --link {link} --solver {solver}"
                    ))
                    .exits(0);
                scratch.coefficients()
            };
            let (near, far) = (fit(10.0, &y), fit(999_999.0, &y));
            assert_close(number(&far[1]["estimate"]), number(&near[1]["estimate"]), 5e-3);
            assert_eq!([&far[1]["separated"], &far[2]["separated"]], [false, true]);
            assert!((0.5..3.0).contains(&number(&near[2]["estimate"])), "{near:?}");
            let signs = each(rows, |row| f64::from(x[row] > 0.0));
            let scratch = Scratch::with(&numeric_table(std::slice::from_ref(&x), &signs));
            scratch
                .train(&format!("data.parquet --family binomial --link {link} --solver {solver}"))
                .exits(0)
                .says("separation");
        }
    }
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    let scratch = policies();
    for (flags, message) in [
        ("--family quantile", "needs --quantile"),
        ("--family quantile --quantile 1", "--quantile must be above 0 and below 1"),
        ("--theta 2", "--theta needs --family negative-binomial"),
        ("--family poisson --link probit", "--link probit does not go with --family poisson"),
        (
            "--family binomial --link probit --update m.json",
            "--update does not go with --link probit",
        ),
        (
            "--family negative-binomial --solver newton --cache c",
            "--cache does not go with --family negative-binomial",
        ),
        (
            "--family quantile --quantile 0.5 --solver gd",
            "--solver gd does not go with --family quantile",
        ),
        ("--family multinomial --by region", "--by does not go with --family multinomial"),
        ("--by region --update m.json", "--update does not go with --by"),
    ] {
        scratch.train(&format!("policies.parquet --target claims {flags}")).exits(2).says(message);
    }
    scratch
        .train("policies.parquet --formula I(1-claims)~age --family negative-binomial")
        .exits(1)
        .says("must be 0 or more")
        .says("row ");
}
