//! `s(x)`, against curves that are known and against mgcv.

use crate::support::*;

fn edf(scratch: &Scratch) -> Vec<f64> {
    scratch.summary()["smooths"].as_array().unwrap().iter().map(|it| number(&it["edf"])).collect()
}

fn root_mean_square(got: &[f64], expected: &[f64]) -> f64 {
    (got.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / got.len() as f64).sqrt()
}

#[test]
fn each_term_gets_its_own_smoothness_in_every_family() {
    let (rows, mut dice) = (20_000, Dice::new(1));
    let (a, b, noise) =
        (each(rows, |_| 6.0 * dice.uniform()), dice.normals(rows), dice.normals(rows));
    let eta = each(rows, |row| a[row].sin() + 0.3 * b[row]);
    let scratch = Scratch::with(&table([
        ("a", floats(&a)),
        ("b", floats(&b)),
        ("y", floats(&each(rows, |row| eta[row] + noise[row]))),
        ("count", floats(&each(rows, |row| dice.poisson(eta[row].exp())))),
        ("amount", floats(&each(rows, |row| -eta[row].exp() * dice.uniform().ln()))),
        (
            "flag",
            floats(&each(rows, |row| f64::from(dice.uniform() * (1.0 + (-eta[row]).exp()) < 1.0))),
        ),
    ]));
    let logit: fn(f64) -> f64 = |mu| (mu / (1.0 - mu)).ln();
    for (target, family, link) in [
        ("y", "gaussian", std::convert::identity as fn(f64) -> f64),
        ("y", "huber --delta 1", std::convert::identity),
        ("y", "quantile --quantile 0.5", std::convert::identity),
        ("count", "poisson", f64::ln),
        ("count", "negative-binomial", f64::ln),
        ("count", "tweedie --power 1.2", f64::ln),
        ("amount", "gamma", f64::ln),
        ("flag", "binomial", logit),
    ] {
        for solver in ["sgd", "newton"] {
            scratch
                .train(&format!(
                    "data.parquet --formula {target}~s(a)+s(b) --family {family} --solver {solver}"
                ))
                .exits(0);
            let fitted = Vec::from_iter(scratch.predictions("data.parquet").into_iter().map(link));
            let (error, edf) = (root_mean_square(&fitted, &eta), edf(&scratch));
            assert!(
                error < 0.07 && edf[0] > 5.0 && edf[1] < 4.0,
                "{family} {solver}: {error} {edf:?}"
            );
        }
    }
    scratch.train("data.parquet --formula flag~s(a)+s(b) --family multinomial").exits(0);
    assert!(edf(&scratch)[0] > 5.0 && edf(&scratch)[1] < 4.0);
}

#[test]
fn knots_suit_a_column_that_is_sorted_skewed_and_tied() {
    let mut dice = Dice::new(2);
    let mut x = Vec::from_iter(
        dice.normals(MANY).into_iter().map(|it| if it < 0.0 { 1.0 } else { (2.0 * it).exp() }),
    );
    x.sort_by(f64::total_cmp);
    let (truth, noise) = (each(MANY, |row| x[row].ln().sin()), dice.normals(MANY));
    let scratch = Scratch::with(&numeric_table(&[x], &each(MANY, |row| truth[row] + noise[row])));
    scratch.train("data.parquet --formula y~s(x0,k=20)").exits(0);
    assert!(root_mean_square(&scratch.predictions("data.parquet"), &truth) < 0.03);
}

#[test]
fn a_curve_is_a_line_outside_the_training_range_and_few_values_are_fitted_exactly() {
    let x = each(900, |row| (row % 3) as f64);
    let scratch =
        Scratch::with(&numeric_table(std::slice::from_ref(&x), &each(900, |row| x[row].powi(2))));
    scratch.train("data.parquet --formula y~s(x0)").exits(0);
    scratch.write(
        "new.parquet",
        &table([("x0", floats(&[0.0, 1.0, 2.0, 3.0, 1002.0, -1.0, -1000.0]))]),
    );
    let at = scratch.predictions("new.parquet");
    assert_all_close(&at[..3], &[0.0, 1.0, 4.0]);
    assert_close(at[4] - at[2], 1000.0 * (at[3] - at[2]), 1e-9);
    assert_close(at[6] - at[0], 1000.0 * (at[5] - at[0]), 1e-9);
}

#[test]
fn an_update_keeps_the_knots_and_diff_compares_the_curves() {
    let scratch = Scratch::new();
    for (night, shift) in [(1, 0.0), (2, 0.5)] {
        let mut dice = Dice::new(night);
        let (x, noise) = (each(20_000, |_| 6.0 * dice.uniform() + shift), dice.normals(20_000));
        let y = each(20_000, |row| x[row].sin() + 0.1 * noise[row]);
        scratch.write(&format!("lake/{night}.parquet"), &numeric_table(&[x], &y));
        scratch.train("lake --formula y~s(x0) --update model.json").exits(0);
    }
    let updated = scratch.predictions("lake");
    scratch.put("updated.json", scratch.bytes("model.json"));
    scratch.train("lake --formula y~s(x0,k=20)").exits(0);
    assert!(root_mean_square(&scratch.predictions("lake"), &updated) < 0.02);
    let diff = scratch.run("diff updated.json model.json --json").exits(0).json();
    assert_eq!(diff["curves"][0]["name"], "s(x0)", "{diff}");
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn motor_claims_are_predicted_as_well_as_by_bam() {
    /// What mgcv's `bam` gives with `bs="ps"`.
    const BAM: f64 = 0.31478;
    let scratch = Scratch::with_file(outside("real/freMTPL2freq.parquet"));
    let rows = scratch.read_parquet("freMTPL2freq.parquet");
    let ids = arrow::compute::cast(&rows["IDpol"], &arrow::datatypes::DataType::Int64).unwrap();
    let ids = arrow::array::AsArray::as_primitive::<arrow::datatypes::Int64Type>(&ids);
    for (name, is_test) in [("train.parquet", false), ("test.parquet", true)] {
        let kept = ids.iter().map(|id| id.map(|it| (it % 5 == 0) == is_test)).collect();
        scratch.write(name, &arrow::compute::filter_record_batch(&rows, &kept).unwrap());
    }
    let formula =
        "ClaimNb~s(DrivAge)+s(VehAge)+s(BonusMalus)+s(log(Density))+VehBrand+VehGas+Region";
    scratch
        .train(&format!("train.parquet --formula {formula} --family poisson --exposure Exposure"))
        .exits(0);
    assert!(scratch.loss("test.parquet") < 1.002 * BAM);
}

#[test]
fn knots_that_later_rows_have_outgrown_are_warned_of() {
    let scratch = Scratch::new();
    for (day, start) in [(1, 0.0), (2, 5.0)] {
        let mut dice = Dice::new(day);
        let x = each(2000, |_| start + dice.uniform());
        let y = each(2000, |row| x[row].sin() + dice.uniform());
        scratch
            .write(&format!("lake/{day}.parquet"), &table([("x", floats(&x)), ("y", floats(&y))]));
        let report =
            scratch.train("lake --formula y~s(x) --solver newton --cache cache").exits(0).json();
        assert_eq!(report["warnings"].to_string().contains("outgrown_knots"), day == 2, "{report}");
    }
}
