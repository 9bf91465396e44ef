//! The multinomial: its classes, its output, and rows that are awkward for it.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::{Float64Type, Int64Type};

use crate::support::*;

/// Returns a class for each row, whose log odds against class 0 are its number times x / `classes`.
fn draw(x: &[f64], classes: usize, dice: &mut Dice) -> Vec<f64> {
    let class = |&x: &f64| {
        let noisy = (0..classes).map(|class| {
            (2.0 * x * class as f64 / classes as f64 - (-dice.uniform().ln()).ln(), class)
        });
        noisy.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1 as f64
    };
    x.iter().map(class).collect()
}

#[test]
fn one_column_of_levels_gives_each_level_its_own_shares_with_a_class_from_the_last_file() {
    let scratch = Scratch::new();
    let file = |counts: &[(&'static str, &'static str, usize)]| {
        let rows = Vec::from_iter(counts.iter().flat_map(|it| vec![(it.0, it.1); it.2]));
        table([
            ("k", strings(each(rows.len(), |row| rows[row].0))),
            ("y", strings(each(rows.len(), |row| rows[row].1))),
        ])
    };
    scratch.write(
        "lake/1.parquet",
        &file(&[("p", "b", 90_000), ("q", "b", 30_000), ("p", "c", 60_000), ("q", "c", 60_000)]),
    );
    scratch.write(
        "lake/2.parquet",
        &file(&[("p", "a", 50), ("q", "a", 200), ("r", "a", 20), ("r", "c", 60)]),
    );
    scratch.train("lake --family multinomial --solver newton").exits(0).says("b: k[r]");
    assert_eq!(scratch.summary()["classes"], serde_json::json!(["a", "b", "c"]));
    let coefficients = scratch.coefficients();
    let separated = each(6, |at| coefficients[at]["separated"] == true);
    assert_eq!(separated, [false, false, true, false, false, false]);
    // Each estimate is a log odds ratio, whose variance is the sum of the counts' reciprocals.
    assert_close(
        number(&coefficients[5]["estimate"]),
        f64::ln(60.0 / 20.0 * 50.0 / 60_000.0),
        1e-7,
    );
    assert_close(
        number(&coefficients[5]["std_error"]),
        f64::sqrt(1.0 / 60.0 + 1.0 / 20.0 + 1.0 / 50.0 + 1.0 / 60_000.0),
        1e-5,
    );

    scratch.run("predict lake/2.parquet --model model.json --output out.parquet --keep k").exits(0);
    let out = scratch.read_parquet("out.parquet");
    assert_eq!([0, 329].map(|row| out["prediction"].as_string::<i32>().value(row)), ["b", "c"]);
    let chance = |class: &str, row: usize| {
        out[&format!("probability[{class}]")].as_primitive::<Float64Type>().value(row)
    };
    assert_close(chance("a", 0), 50.0 / 150_050.0, 1e-6);
    assert!((1e-4..0.01).contains(&chance("b", 329)));
    let measures = scratch.evaluate("lake/2.parquet");
    assert_close(number(&measures["accuracy"]), 60.0 / 330.0, 1e-12);
    assert_close(number(&measures["loss"]), 2.0 * number(&measures["log_loss"]), 1e-12);
}

#[test]
fn two_classes_give_the_logistic_fit() {
    let scratch = Scratch::with(&day_of_data(1, 5000));
    let formula = "data.parquet --formula I(y>2)~a+b+k --solver newton --family";
    scratch.train(&format!("{formula} binomial")).exits(0);
    let logistic = scratch.coefficients();
    scratch.train(&format!("{formula} multinomial")).exits(0);
    for (ours, theirs) in scratch.coefficients().iter().zip(logistic) {
        ["estimate", "std_error"]
            .into_iter()
            .for_each(|field| assert_close(number(&ours[field]), number(&theirs[field]), 1e-5));
    }
}

#[test]
fn a_far_value_that_agrees_changes_nothing_and_separated_classes_are_named() {
    let mut dice = Dice::new(1);
    let mut x = dice.normals(5000);
    let mut y = draw(&x, 3, &mut dice);
    for solver in ["sgd", "newton"] {
        let mut fit = |far: f64| {
            (x[0], y[0]) = (far, 2.0);
            let scratch = Scratch::with(&numeric_table(std::slice::from_ref(&x), &y));
            let run = scratch
                .train(&format!("data.parquet --family multinomial --solver {solver}"))
                .exits(0);
            assert!(!run.stderr.contains("separation"));
            scratch.estimates()
        };
        assert_close(fit(999_999.0)[3], fit(30.0)[3], 5e-3);
        let banded = each(x.len(), |row| if x[row] < -1.0 { 0.0 } else { y[row].max(1.0) });
        let scratch = Scratch::with(&numeric_table(&[x[1..].to_vec()], &banded[1..]));
        scratch
            .train(&format!("data.parquet --family multinomial --solver {solver}"))
            .exits(0)
            .says("separation");
    }
}

#[test]
fn hundreds_of_classes_converge_with_their_labels_in_order_and_thousands_are_refused() {
    let mut dice = Dice::new(2);
    let x = dice.normals(12_000);
    let scratch =
        Scratch::with(&numeric_table(std::slice::from_ref(&x), &draw(&x, 200, &mut dice)));
    scratch.train("data.parquet --family multinomial").exits(0);
    assert_eq!(scratch.summary()["classes"][10], "10");
    // At the optimum each class expects as many rows as it has.
    scratch.run("predict data.parquet --model model.json --output out.parquet --keep y").exits(0);
    let out = scratch.read_parquet("out.parquet");
    let column = |name: &str| out[name].as_primitive::<Float64Type>().values().to_vec();
    let has = column("y").iter().filter(|&&it| it == 150.0).count() as f64;
    assert!((column("probability[150]").iter().sum::<f64>() - has).abs() < 0.05 * has.sqrt());
    assert!(out["prediction"].as_primitive::<Int64Type>().values().iter().any(|&it| it > 150));

    scratch
        .train("data.parquet --target x0 --family multinomial")
        .exits(1)
        .says("more than 2,000 classes");
    scratch
        .train("data.parquet --formula I(y>999)~x0 --family multinomial")
        .exits(1)
        .says("nothing to fit");
}

#[test]
fn the_gate_the_report_and_diff_take_classes() {
    let scratch = Scratch::with(&day_of_data(1, 5000));
    scratch.write("later.parquet", &day_of_data(2, 5000));
    let flags = "--target k --family multinomial --validate later.parquet --max-loss-increase 0.01 --accept-data --report report.html";
    scratch
        .train(&format!("data.parquet {flags}"))
        .exits(0)
        .says("a class that training never saw");
    std::fs::copy(scratch.path("model.json"), scratch.path("old.json")).unwrap();
    scratch.write("more.parquet", &day_of_data(2, 3000));
    let report = scratch.train(&format!("more.parquet {flags}")).exits(0).json();
    assert!(number(&report["previous_validation_loss"]) > 5.0 * number(&report["validation_loss"]));
    assert!(String::from_utf8(scratch.bytes("report.html")).unwrap().contains("k4: b"));
    let diff = scratch.run("diff old.json model.json --json").exits(0).json();
    assert_eq!(diff["levels_added"], serde_json::json!(["k[k4]"]));
    assert!(
        diff["coefficients"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["class"] == "k2" || it["class"] == "k3")
    );
}

#[test]
fn ids_are_shrunk_towards_the_shares_of_all_the_rows() {
    let mut dice = Dice::new(6);
    let effects = dice.normals(3000);
    let mut rows = |count: usize| {
        let ids = each(count, |_| dice.below(3000));
        let x = each(count, |row| effects[ids[row]]);
        let (id, y) =
            (strings(each(count, |row| format!("k{}", ids[row]))), draw(&x, 3, &mut dice));
        table([("id", id), ("x", floats(&x)), ("y", floats(&y))])
    };
    let scratch = Scratch::with(&rows(60_000));
    scratch.write("test.parquet", &rows(60_000));
    let [none, ids, truth] = ["1", "(1|id)", "x"].map(|terms| {
        scratch.train(&format!("data.parquet --formula y~{terms} --family multinomial")).exits(0);
        number(&scratch.evaluate("test.parquet")["log_loss"])
    });
    // Unshrunk, each id's two free effects would cost 1/20 between them, having 20 rows.
    assert!(none - truth > 0.1 && ids - truth < 0.04, "{none} {ids} {truth}");

    // With a coefficient each, the ids' probabilities are their own shares of the classes.
    let trained =
        scratch.train("data.parquet --formula y~C(id) --family multinomial").exits(0).json();
    let (data, mut counts) = (scratch.read_parquet("data.parquet"), BTreeMap::<_, [f64; 3]>::new());
    for (id, y) in
        data["id"].as_string::<i32>().iter().zip(data["y"].as_primitive::<Float64Type>().values())
    {
        counts.entry(id).or_default()[*y as usize] += 1.0;
    }
    let of_id = |own: &[f64; 3]| {
        own.iter()
            .filter(|&&it| it > 0.0)
            .map(|it| it * (own.iter().sum::<f64>() / it).ln())
            .sum::<f64>()
    };
    assert_close(
        number(&trained["train_loss"]),
        counts.values().map(of_id).sum::<f64>() / 30_000.0,
        1e-6,
    );
}

#[test]
fn a_lasso_on_many_levels_meets_the_conditions_of_an_optimum() {
    let (rows, mut dice) = (30_000, Dice::new(8));
    let effects = dice.normals(900);
    let ids = each(rows, |_| (900.0 * dice.uniform().powi(2)) as usize);
    let y = draw(&each(rows, |row| effects[ids[row]]), 4, &mut dice);
    let id = strings(each(rows, |row| format!("k{}", ids[row])));
    let scratch = Scratch::with(&table([("id", id), ("y", floats(&y))]));
    scratch.train("data.parquet --family multinomial --l1 5e-5").exits(0);
    scratch.run("predict data.parquet --model model.json --output out.parquet").exits(0);
    let (out, mut slopes) = (scratch.read_parquet("out.parquet"), BTreeMap::<_, f64>::new());
    for (class, row) in (0..4).flat_map(|class| (0..rows).map(move |row| (class, row))) {
        let chance = out[&format!("probability[{class}]")].as_primitive::<Float64Type>().value(row);
        let name = format!("{class} id[k{}]", ids[row]);
        *slopes.entry(name).or_default() += chance - f64::from(y[row] == f64::from(class));
    }
    // The loss's slope balances the penalty's, which at 0 can be anything up to its strength.
    let strength = 5e-5 * rows as f64;
    for it in scratch.coefficients().iter().filter(|it| it["name"] != "(intercept)") {
        let name = format!("{} {}", it["class"].as_str().unwrap(), it["name"].as_str().unwrap());
        let (slope, estimate) = (slopes[&name], number(&it["estimate"]));
        let excess = match estimate {
            0.0 => slope.abs() - strength,
            _ => (slope + strength.copysign(estimate)).abs(),
        };
        assert!(excess < 0.1, "{name}: {slope} at {estimate}");
    }
}
