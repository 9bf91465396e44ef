//! Clustered errors, intervals and the tests of terms, against `fixtures/generate_inference.py`.

use arrow::array::AsArray;
use arrow::datatypes::Float64Type;
use serde_json::{Value, json};
use streamfit::{Solver, TrainOptions};

use crate::references::policies;
use crate::support::*;

fn expected(group: &str) -> Value {
    let text = std::fs::read(fixture("expected_inference.json")).unwrap();
    serde_json::from_slice::<Value>(&text).unwrap()[group].take()
}

fn flags(case: &Value) -> String {
    case["flags"].as_str().unwrap().replacen('\'', "«", 1).replacen('\'', "»", 1)
}

fn assert_matches_fixest(scratch: &Scratch, case: &Value) {
    let file = case["file"].as_str().unwrap();
    for (kind, std_errors) in case["std_errors"].as_object().unwrap() {
        // A row that has no cluster is left out of every fit, so that all have the same rows.
        let clusters = case["std_errors"].as_object().unwrap().keys();
        let columns = clusters.filter_map(|it| it.strip_prefix("--cluster "));
        let known = columns.flat_map(|it| it.split(',')).map(|it| format!("{it} IS NOT NULL"));
        let filter = Vec::from_iter(known).join(" AND ");
        let filter = if filter.is_empty() { filter } else { format!("--where «{filter}»") };
        let line = format!("{file} {} {kind} {filter}", flags(case));
        assert_eq!(scratch.train(&line).exits(0).json()["rows_used"], case["rows"], "{line}");
        let summary = scratch.summary();
        let coefficients = summary["coefficients"].as_array().unwrap();
        assert_eq!(coefficients.len(), std_errors.as_object().unwrap().len(), "{line}");
        for it in coefficients {
            let name = it["name"].as_str().unwrap().replace(['[', ']'], "").replace("(i", "(I");
            let (estimate, std_error) =
                (number(&case["estimates"][&name]), number(&std_errors[&name]));
            assert!(
                (number(&it["estimate"]) - estimate).abs() < 1e-3 * std_error,
                "{line}: {it} {estimate}"
            );
            assert!(
                (number(&it["std_error"]) / std_error - 1.0).abs() < 1e-4,
                "{line}: {it} {std_error}"
            );
        }
        let levels = summary["absorbed"]
            .as_array()
            .map(|all| Value::from_iter(all.iter().map(|it| it["levels"].clone())));
        assert_eq!(levels.unwrap_or_default(), case["levels"], "{line}");
        if let Some(share) = case["within_r2"].as_f64() {
            assert_close(number(&summary["within_r2"]), share, 1e-6);
        }
    }
    let predictions = scratch.predictions(file);
    for (row, it) in case["first_rows"]
        .as_array()
        .unwrap()
        .iter()
        .zip(case["first_predictions"].as_array().unwrap())
    {
        assert_close(predictions[number(row) as usize], number(it), 1e-4);
    }
}

#[test]
fn estimates_and_every_kind_of_standard_error_are_those_of_fixest() {
    for case in expected("small").as_array().unwrap() {
        assert_matches_fixest(&Scratch::with_file(fixture(case["file"].as_str().unwrap())), case);
    }
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn so_are_those_of_trade_flights_and_lectures() {
    for case in expected("real").as_array().unwrap() {
        let file = format!("real/{}", case["file"].as_str().unwrap());
        assert_matches_fixest(&Scratch::with_file(outside(&file)), case);
    }
}

#[test]
fn intervals_and_the_tests_of_terms_are_those_of_statsmodels() {
    let scratch = policies();
    for case in expected("statsmodels").as_array().unwrap() {
        scratch.train(&format!("policies.parquet {} --solver newton", flags(case))).exits(0);
        let summary = scratch.summary();
        assert_eq!(summary["terms"].as_array().unwrap().len(), 4);
        for it in summary["terms"].as_array().unwrap() {
            let fields = ["degrees_of_freedom", "statistic", "p_value"];
            for (field, value) in
                fields.iter().zip(case["terms"][it["name"].as_str().unwrap()].as_array().unwrap())
            {
                // The far tail magnifies the statistic's error by the log of the probability.
                let tail = if *field == "p_value" { (-number(value).ln()).max(1.0) } else { 1.0 };
                assert_close(number(&it[field]), number(value), 1e-6 * tail);
            }
        }
        for (kind, rows) in case["intervals"].as_object().unwrap() {
            let line = "predict policies.parquet --model model.json --output out.parquet";
            scratch.run(&format!("{line} --interval {kind} --level 0.9")).exits(0);
            let table = scratch.read_parquet("out.parquet");
            for (row, ends) in rows.as_array().unwrap().iter().enumerate() {
                for (end, name) in ["lower", "upper"].into_iter().enumerate() {
                    assert_close(
                        table[name].as_primitive::<Float64Type>().value(row),
                        number(&ends[end]),
                        1e-6,
                    );
                }
            }
        }
    }
}

#[test]
fn the_likelihood_of_a_gamma_is_that_of_r() {
    let scratch = policies();
    let flags = "--formula repair~log(value)+region --family gamma --weight quotes --solver newton";
    scratch.train(&format!("policies.parquet {flags}")).exits(0);
    assert_close(
        number(&scratch.summary()["log_likelihood"]),
        number(&expected("gamma_log_likelihood")),
        1e-8,
    );
}

#[test]
fn clustered_intervals_cover_the_truth_95_times_in_100() {
    let (scratch, rows, mut covered) = (Scratch::new(), 1000, [0; 3]);
    for seed in 0..1000 {
        // In each of 100 firms, both x and the noise drift over ten years. No effect takes that away.
        let mut dice = Dice::new(seed);
        let [x, noise] = [(); 2].map(|()| {
            let (drifts, own) = (dice.normals(100), dice.normals(rows));
            each(rows, |row| drifts[row / 10] * 0.3 * (row % 10) as f64 + own[row])
        });
        let data = table([
            ("firm", floats(&each(rows, |row| (row / 10) as f64))),
            ("year", floats(&each(rows, |row| (row % 10) as f64))),
            ("y", floats(&each(rows, |row| 2.0 * x[row] + noise[row]))),
            ("x", floats(&x)),
        ]);
        scratch.write("data.arrow", &data);
        let fits = [("y ~ x", &["firm"][..]), ("y ~ x | firm + year", &["firm"]), ("y ~ x", &[])];
        for (count, (formula, cluster)) in covered.iter_mut().zip(fits) {
            let mut options = TrainOptions::with_formula([scratch.path("data.arrow")], formula);
            options.solver = Solver::Newton;
            options.cluster = cluster.iter().map(|it| it.to_string()).collect();
            let summary = streamfit::train(&options, |_| {}).unwrap().model.summary();
            let [lower, upper] = summary.coefficients.last().unwrap().interval.unwrap();
            *count += usize::from((lower..upper).contains(&2.0));
        }
    }
    println!("{covered:?}");
    assert!(
        covered[..2].iter().all(|it| (930..=970).contains(it)) && covered[2] < 800,
        "{covered:?}"
    );
}

#[test]
fn with_a_cluster_for_each_row_the_errors_are_those_of_hc1_in_every_family() {
    let (rows, mut dice) = (3000, Dice::new(3));
    let (x, noise) = (dice.normals(rows), dice.normals(rows));
    let scratch = Scratch::with(&table([
        ("id", strings(each(rows, |row| row.to_string()))),
        ("k", strings(each(rows, |_| dice.below(40).to_string()))),
        (
            "y",
            floats(&each(rows, |row| dice.poisson((1.0 + 0.4 * x[row] + 0.5 * noise[row]).exp()))),
        ),
        ("x", floats(&x)),
    ]));
    for flags in [
        "y~x+k",
        "y~x|k",
        "y~x+k --family negative-binomial",
        "y~x --family tweedie --power 1.5",
        "y~x --family huber --delta 2",
        "I(y>2)~x --family binomial --link cloglog",
    ] {
        let [by_row, clustered] = ["--std-errors hc1", "--cluster id"].map(|kind| {
            scratch.train(&format!("data.parquet --formula {flags} {kind}")).exits(0);
            Vec::from_iter(scratch.coefficients().iter().map(|it| number(&it["std_error"])))
        });
        by_row.iter().zip(clustered).for_each(|(a, b)| assert_close(b, *a, 1e-6));
        let summary = scratch.summary();
        assert_eq!(
            (&summary["std_errors"], &summary["clusters"]),
            (&json!("cluster"), &json!([rows]))
        );
    }
}

#[test]
fn a_multinomial_has_the_clustered_errors_of_statsmodels() {
    let scratch = policies();
    scratch.train("policies.parquet --formula body~exposure --family multinomial --cluster age --missing drop").exits(0);
    let (found, expected) = (scratch.coefficients(), expected("clustered_classes"));
    assert_eq!(found.len(), 4);
    found
        .iter()
        .enumerate()
        .for_each(|(at, it)| assert_close(number(&it["std_error"]), number(&expected[at]), 1e-5));
}

#[test]
fn few_clusters_are_warned_of_and_are_no_feature() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    let report = scratch.train("houses.parquet --target price --cluster district").exits(0).json();
    assert_eq!(report["warnings"][0]["code"], "few_clusters");
    assert!(!scratch.names().iter().any(|it| it.starts_with("district")));
    scratch
        .train("houses.parquet --target price --cluster district --l2 1")
        .exits(2)
        .says("--l2 does not go");
    scratch.train("houses.parquet --target price --cluster town").exits(1).says("\"town\"");
}

#[test]
fn evaluate_gives_each_values_totals_and_the_gini_index() {
    // The rates are 1, 2 and 5, on half, a quarter and a quarter of the exposure.
    let scratch = Scratch::new();
    scratch.put("data.csv", "k,side,e,y\na,l,1,0\na,r,3,4\nb,l,2,4\nc,,2,10\n");
    scratch.train("data.csv --formula y~k --family poisson --exposure e --solver newton").exits(0);
    let measures =
        scratch.run("evaluate data.csv --model model.json --by side --json").exits(0).json();
    let groups = measures["groups"].as_array().unwrap();
    assert_eq!(
        Value::from_iter(groups.iter().map(|it| json!([it["value"], it["rows"], it["actual"]]))),
        json!([["l", 2, 4.0], ["r", 1, 4.0], [null, 1, 10.0]])
    );
    groups
        .iter()
        .zip([5.0, 3.0, 10.0])
        .for_each(|(it, sum)| assert_close(number(&it["expected"]), sum, 1e-6));
    assert_close(number(&groups[0]["loss"]), 1.0, 1e-6);
    let under_lorenz = (0.5 * 4.0 + 0.25 * (4.0 + 8.0) + 0.25 * (8.0 + 18.0)) / 2.0 / 18.0;
    assert_close(number(&measures["gini"]), 1.0 - 2.0 * under_lorenz, 1e-9);
}

#[test]
fn a_level_that_is_one_cluster_has_no_clustered_error() {
    // Its residuals sum to 0 in that cluster, so the sandwich has none of its noise.
    let scratch = Scratch::with_file(fixture("policies.parquet"));
    for family in ["gaussian", "poisson"] {
        let flags = format!("policies.parquet --cluster region --family {family}");
        for terms in ["region", "region+age"] {
            scratch
                .train(&format!("{flags} --formula claims~{terms}"))
                .exits(0)
                .says("no clustered standard error");
            assert!(
                scratch.coefficients().iter().all(|it| it["std_error"].is_null()
                    != it["name"].as_str().unwrap().starts_with("age"))
            );
        }
    }
}

#[test]
fn a_quantiles_clustered_errors_follow_the_units_of_the_target() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    let [plain, small] = ["price", "price/1e12"].map(|target| {
        scratch.train(&format!("houses.parquet --formula {target}~area --family quantile --quantile 0.5 --cluster rooms")).exits(0);
        number(&scratch.coefficients()[1]["std_error"])
    });
    assert_close(small, plain / 1e12, 1e-2);
}
