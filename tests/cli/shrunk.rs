//! Shrunk effects: a weight for each level, a prior for each column, and formulas fitted as written.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::filter_record_batch;
use serde_json::{Value, json};

use crate::support::*;

fn levels(codes: &[usize]) -> ArrayRef {
    strings(each(codes.len(), |row| format!("k{}", codes[row])))
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn prior_sds(scratch: &Scratch) -> Vec<f64> {
    let summary = scratch.summary();
    summary["shrunk"].as_array().unwrap().iter().map(|it| number(&it["prior_sd"])).collect()
}

#[test]
fn useless_ids_get_strong_priors_and_do_not_spoil_a_useful_one() {
    let (rows, mut dice) = (100_000, Dice::new(1));
    let codes = [5000, 15_000, 7500, 25_000].map(|count| each(rows, |_| dice.below(count)));
    let (effects, noise) = (dice.normals(5000), dice.normals(rows));
    let y = each(rows, |row| 3.0 * effects[codes[0][row]] + noise[row]);
    let ids = ["a", "b", "c", "d"].into_iter().zip(codes.iter().map(|it| levels(it)));
    let all = table(ids.chain([("y", floats(&y))]));
    let scratch = Scratch::with(&all.slice(0, 75_000));
    scratch.write("test.parquet", &all.slice(75_000, 25_000));
    scratch.train("data.parquet").exits(0);
    // A level has about 15 rows, which leave its effect a variance of 1 / 14.
    assert!(scratch.loss("test.parquet") < 1.1);
    let spreads = prior_sds(&scratch);
    assert_close(spreads[0], 3.0, 0.03);
    assert!(spreads[1..].iter().all(|&it| it < 0.15), "{spreads:?}");
}

#[test]
fn no_two_levels_share_a_weight_in_a_table_that_is_all_but_full() {
    let (count, mut dice) = (4096, Dice::new(2));
    let (effects, noise) = (dice.normals(count), dice.normals(16 * count));
    let code = each(16 * count, |row| row % count);
    let y = each(code.len(), |row| 10.0 * effects[code[row]] + noise[row]);
    let scratch = Scratch::with(&table([("id", levels(&code)), ("y", floats(&y))]));
    assert!(!scratch.train("data.parquet --hash-bits 12").exits(0).stderr.contains("warning"));
    let errors = scratch.predictions("data.parquet").into_iter().zip(&effects);
    assert!(errors.map(|(got, it)| (got - 10.0 * it).abs()).all(|error| error < 1.25));
    scratch.train("data.parquet --hash-bits 11").exits(0).says("the hash table is full");
    scratch.run("summary model.json --levels id").exits(1).says("--hash-bits");
}

#[test]
fn small_counts_are_not_biased_beside_large_ones() {
    let (rows, mut dice) = (60_000, Dice::new(3));
    let (effects, code) = (dice.normals(1100), each(rows, |_| dice.below(1100)));
    let means = each(rows, |row| (6.0 + 3.0 * effects[code[row]]).exp());
    let mut count = |mu: f64| match mu < 100.0 {
        true => dice.poisson(mu),
        false => (mu + mu.sqrt() * dice.normals(1)[0]).round(),
    };
    let y = each(rows, |row| count(means[row]));
    let scratch = Scratch::with(&table([("id", levels(&code)), ("y", floats(&y))]));
    scratch.train("data.parquet --family poisson").exits(0);
    assert!(scratch.loss("data.parquet") < 1.03);
}

#[test]
fn weights_from_down_sampling_leave_new_rows_calibrated() {
    let (rows, mut dice) = (300_000, Dice::new(4));
    let counts = [1100, 3000, 17_000, 70_000];
    let codes = counts.map(|it| each(rows, |_| (dice.uniform().powi(3) * it as f64) as usize));
    let effects = counts.map(|count| dice.normals(count));
    let eta = each(rows, |row| (0..4).map(|at| 0.3 * effects[at][codes[at][row]]).sum::<f64>());
    let y = each(rows, |row| f64::from(dice.uniform() < 1.0 / (1.0 + (1.0 - eta[row]).exp())));
    let ids = ["a", "b", "c", "d"].into_iter().zip(codes.iter().map(|it| levels(it)));
    let weights = floats(&each(rows, |row| 10.0 - 9.0 * y[row]));
    let mut all = table(ids.chain([("y", floats(&y)), ("w", weights)]));
    let kept = each(rows, |row| row < 200_000 && (y[row] == 1.0 || dice.below(10) == 0));
    let scratch = Scratch::with(&filter_record_batch(&all, &BooleanArray::from(kept)).unwrap());
    all.remove_column(5);
    scratch.write("test.parquet", &all.slice(200_000, 100_000));

    let run = scratch.train("data.parquet --family binomial --weight w --validate test.parquet");
    let report = run.exits(0).says("are unweighted").json();
    assert_close(mean(&scratch.predictions("test.parquet")), mean(&y), 0.03);
    let run = scratch.run("evaluate test.parquet --model model.json --json").exits(0);
    assert_eq!(run.says("are unweighted").json()["loss"], report["validation_loss"]);
    scratch.train("data.parquet test.parquet --weight w").exits(1).says("cannot be missing");
}

/// Three rows of each unit, whose effect `x` shares. The slope within the units is returned too.
fn panel(units: usize) -> (Scratch, f64) {
    let (rows, mut dice) = (3 * units, Dice::new(5));
    let (effects, own, noise) = (dice.normals(units), dice.normals(rows), dice.normals(rows));
    let x = each(rows, |row| effects[row / 3] + own[row]);
    let y = each(rows, |row| x[row] + effects[row / 3] + noise[row]);
    let within = each(rows, |row| x[row] - mean(&x[row - row % 3..][..3]));
    let product = |other: &[f64]| within.iter().zip(other).map(|(a, b)| a * b).sum::<f64>();
    let unit = floats(&each(rows, |row| (row / 3) as f64));
    let scratch = Scratch::with(&table([("x", floats(&x)), ("unit", unit), ("y", floats(&y))]));
    (scratch, product(&y) / product(&within))
}

#[test]
fn a_formula_is_fitted_as_written_unless_a_limit_is_given() {
    let (scratch, within) = panel(1500);
    for solver in ["sgd", "newton"] {
        let run = scratch.train(&format!("data.parquet --formula y~x+C(unit) --solver {solver}"));
        assert_eq!(run.exits(0).json()["hashed"], json!([]));
        assert_close(scratch.estimates()[1], within, 1e-3);
    }
    for flags in
        ["y~x+C(unit) --max-levels 1000", "y~x+C(unit) --hash-bits 20", "y~. --categorical unit"]
    {
        let run = scratch.train(&format!("data.parquet --formula {flags}"));
        assert_eq!(run.exits(0).json()["hashed"], json!(["unit"]), "{flags}");
    }
    let run = scratch.train("data.parquet --categorical unit --solver newton").exits(1);
    run.says("C(unit)").says("(1 | unit)");
}

#[test]
fn past_the_memory_limit_a_formula_is_told_how_to_shrink() {
    let (scratch, _) = panel(150_000);
    let flags = "data.parquet --memory-limit 256MiB --formula";
    scratch.train(&format!("{flags} y~x+C(unit)")).exits(1).says("(1 | unit)");
    scratch.train(&format!("{flags} y~x+(1|unit)")).exits(0);
    let listed = scratch.run("summary model.json --levels unit --json").exits(0).json();
    assert_eq!(listed["coefficients"].as_array().unwrap().len(), 150_000);
}

#[test]
fn a_few_balanced_levels_get_the_estimates_of_the_analysis_of_variance() {
    let (groups, size, mut dice) = (8, 25, Dice::new(6));
    let (effects, noise) = (dice.normals(groups), dice.normals(groups * size));
    let y = each(groups * size, |row| 10.0 + 0.5 * effects[row / size] + noise[row]);
    let means = Vec::from_iter(y.chunks(size).map(mean));
    let within = each(y.len(), |row| (y[row] - means[row / size]).powi(2));
    let within = within.iter().sum::<f64>() / (y.len() - groups) as f64;
    let between = means.iter().map(|it| (it - mean(&y)).powi(2)).sum::<f64>() / (groups - 1) as f64;
    let variance = between - within / size as f64;
    let group = floats(&each(y.len(), |row| (row / size) as f64));
    let scratch = Scratch::with(&table([("g", group), ("y", floats(&y))]));
    for solver in ["sgd", "newton"] {
        scratch.train(&format!("data.parquet --formula y~(1|g) --solver {solver}")).exits(0);
        assert_close(scratch.estimates()[0], mean(&y), 1e-4);
        assert_close(prior_sds(&scratch)[0], variance.sqrt(), 0.03);
        let listed = scratch.run("summary model.json --levels g --json").exits(0).json();
        for (at, level) in listed["coefficients"].as_array().unwrap().iter().enumerate() {
            assert_eq!(level["name"], format!("g[{at}]"));
            let exact = variance / between * (means[at] - mean(&y));
            assert!((number(&level["estimate"]) - exact).abs() < 0.01);
        }
    }
    assert_close(
        number(&scratch.coefficients()[0]["std_error"]),
        (between / groups as f64).sqrt(),
        0.03,
    );
}

#[test]
fn slopes_are_shrunk_too_and_levels_can_be_compared_and_exported() {
    let (rows, mut dice) = (20_000, Dice::new(7));
    let (code, x, noise) =
        (each(rows, |_| dice.below(400)), dice.normals(rows), dice.normals(rows));
    let (own, slopes) = (dice.normals(400), dice.normals(400));
    let y = each(rows, |row| {
        2.0 * own[code[row]] + (1.0 + 0.5 * slopes[code[row]]) * x[row] + noise[row]
    });
    let all = table([("x", floats(&x)), ("id", levels(&code)), ("y", floats(&y))]);
    let scratch = Scratch::with(&all);
    scratch.write("few.parquet", &all.slice(0, 800));
    scratch.run("train few.parquet --formula y~x+(x|id) --model old.json").exits(0);
    let report = scratch.train("data.parquet --formula y~.+(x|id)").exits(0).json();
    assert_eq!(
        (&report["hashed"], scratch.names()),
        (&json!(["id", "x:id"]), vec!["(intercept)".into(), "x".into()])
    );
    prior_sds(&scratch)
        .into_iter()
        .zip([2.0, 0.5])
        .for_each(|(got, it)| assert_close(got, it, 0.1));
    assert_close(scratch.estimates()[1], 1.0 + 0.5 * mean(&slopes), 0.02);

    let diff = scratch.run("diff old.json model.json --json").exits(0).json();
    let name = format!("x:id[k{}]", code[0]);
    assert!(diff["coefficients"].as_array().unwrap().iter().any(|it| it["name"] == name));
    assert!(!diff["levels_added"].as_array().unwrap().is_empty());
    assert!(scratch.run("export model.json --output -").exits(0).stdout.contains("= 'k399' THEN"));
    scratch.run("summary model.json --levels x").exits(1).says("\"id\", \"x:id\"");
}

#[test]
fn a_misplaced_bar_is_explained() {
    let (scratch, _) = panel(10);
    for (flags, status, advice) in [
        ("y~(1|unit+x)", 2, "its own brackets"),
        ("y~(0|unit)", 2, "(0 + x | id)"),
        ("y~x:(1|unit)", 2, "can only be added"),
        ("y~C(unit)+(1|unit)", 2, "both shrunk and not"),
        ("y~(1|unit) --solver gd", 2, "--solver gd does not go"),
    ] {
        scratch.train(&format!("data.parquet --formula {flags}")).exits(status).says(advice);
    }
}

fn references() -> Value {
    serde_json::from_slice(&std::fs::read(fixture("expected_shrunk.json")).unwrap()).unwrap()
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn crossed_effects_have_the_standard_deviations_of_lme4() {
    let (scratch, lme4) =
        (Scratch::with_file(outside("real/InstEval.parquet")), &references()["InstEval"]);
    for solver in ["sgd", "newton"] {
        scratch
            .train(&format!("InstEval.parquet --formula y~service+(1|s)+(1|d) --solver {solver}"))
            .exits(0);
        let spreads = prior_sds(&scratch).into_iter().zip(["s", "d"]);
        spreads.for_each(|(got, name)| assert_close(got, number(&lme4["sd"][name]), 0.02));
        for (at, got) in scratch.estimates().into_iter().enumerate() {
            assert!(
                (got - number(&lme4["estimates"][at])).abs()
                    < 0.1 * number(&lme4["std_errors"][at])
            );
        }
    }
    for (at, got) in scratch.coefficients().iter().enumerate() {
        assert_close(number(&got["std_error"]), number(&lme4["std_errors"][at]), 0.01);
    }
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn postcodes_and_words_predict_as_well_as_tuned_models() {
    for (name, flags, allowed) in [
        (
            "beMTPL97",
            "--formula nclaims~ageph+bm+(1|postcode) --family poisson --exposure expo",
            1.0005,
        ),
        ("artworks", "--target year --text title,medium", 1.01),
    ] {
        let scratch = Scratch::with_file(outside(&format!("real/{name}.parquet")));
        let all = scratch.read_parquet(&format!("{name}.parquet"));
        for (file, side) in [("train.parquet", false), ("test.parquet", true)] {
            let kept = BooleanArray::from(each(all.num_rows(), |row| (row % 5 == 4) == side));
            scratch.write(file, &filter_record_batch(&all, &kept).unwrap());
        }
        scratch.train(&format!("train.parquet {flags}")).exits(0);
        let ratio = scratch.loss("test.parquet") / number(&references()[name]["test_loss"]);
        println!("{name}: {ratio:.5} times the reference's test loss");
        assert!(ratio <= allowed, "{name}: {ratio}");
    }
}

#[test]
fn a_column_that_is_constant_within_levels_reaches_its_optimum() {
    // With levels of equal size, the estimate is that of least squares under any prior.
    for (count, size, spread) in [(10, 500, 5.0), (50, 100, 5.0), (300, 10, 1.0), (2000, 20, 5.0)] {
        let (rows, mut dice) = (count * size, Dice::new(11));
        let (areas, effects, noise) =
            (dice.normals(count), dice.normals(count), dice.normals(rows));
        let code = each(rows, |row| row % count);
        let y = each(rows, |row| 0.3 * areas[code[row]] + spread * effects[code[row]] + noise[row]);
        let columns = |area| table([("id", levels(&code)), ("area", area), ("y", floats(&y))]);
        let numbers = floats(&each(rows, |row| areas[code[row]]));
        for area in [numbers, levels(&each(rows, |row| code[row] % 2))] {
            let scratch = Scratch::with(&columns(area));
            scratch.train("data.parquet --formula y~area").exits(0);
            let expected = scratch.estimates()[1];
            scratch.train("data.parquet --formula y~area+(1|id) --solver newton").exits(0);
            let error = number(&scratch.coefficients()[1]["std_error"]);
            assert!((scratch.estimates()[1] - expected).abs() < 0.05 * error, "{count} levels");
        }
    }
}

#[test]
fn balanced_nested_levels_have_the_variances_of_the_analysis_of_variance() {
    let (rows, mut dice) = (1200, Dice::new(12));
    let [outer, inner, noise] = [200, 400, rows].map(|count| dice.normals(count));
    let y = each(rows, |row| outer[row / 6] + inner[row / 3] + noise[row]);
    let group_mean = |row: usize, size: usize| mean(&y[row - row % size..][..size]);
    let mean_square = |small: usize, large: usize| {
        let squares =
            (0..rows).map(|row| (group_mean(row, small) - group_mean(row, large)).powi(2));
        squares.sum::<f64>() / (rows / small - rows / large) as f64
    };
    let [within, between, above] = [(1, 3), (3, 6), (6, rows)].map(|it| mean_square(it.0, it.1));
    let [a, b] = [6, 3].map(|size| levels(&each(rows, |row| row / size)));
    let scratch = Scratch::with(&table([("a", a), ("b", b), ("y", floats(&y))]));
    for solver in ["sgd", "newton"] {
        scratch.train(&format!("data.parquet --formula y~(1|a/b) --solver {solver}")).exits(0);
        let spreads = prior_sds(&scratch);
        assert_close(spreads[0], ((above - between) / 6.0).sqrt(), 0.02);
        assert_close(spreads[1], ((between - within) / 3.0).sqrt(), 0.02);
    }
}

#[test]
fn one_badly_mispredicted_row_does_not_undo_the_prior() {
    let (rows, mut dice) = (12_000, Dice::new(13));
    let (effects, mut x) = (dice.normals(2000), dice.normals(rows));
    let mut code = each(rows, |_| dice.below(2000));
    let eta = each(rows, |row| x[row] + 0.6 * effects[code[row]]);
    let mut y = each(rows, |row| f64::from(dice.uniform() < 1.0 / (1.0 + (-eta[row]).exp())));
    (code[0], x[0], y[0]) = (2000, -20.0, 1.0);
    let scratch =
        Scratch::with(&table([("id", levels(&code)), ("x", floats(&x)), ("y", floats(&y))]));
    scratch.train("data.parquet --family binomial").exits(0);
    assert_close(prior_sds(&scratch)[0], 0.6, 0.3);
}

#[test]
fn a_perfect_fit_beside_an_empty_text_converges() {
    let x = each(200, |row| row as f64);
    let (note, y) = (strings(each(200, |_| None::<String>)), each(200, |row| 2.0 * x[row]));
    let scratch = Scratch::with(&table([("x", floats(&x)), ("note", note), ("y", floats(&y))]));
    scratch.train("data.parquet --text note").exits(0);
    assert_close(scratch.estimates()[1], 2.0, 1e-6);
}
