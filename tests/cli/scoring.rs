//! `predict`, `evaluate`, `summary`, and what goes to which stream.

use std::fs::{self, File};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::ipc::reader::FileReader;

use crate::support::*;

#[test]
fn the_summarys_coefficients_reproduce_predict() {
    let mut dice = Dice::new(1);
    let x = [each(MANY, |row| row as f64), dice.normals(MANY)];
    let scratch =
        Scratch::with(&numeric_table(&x, &each(MANY, |row| 10.0 + x[0][row] + 2.0 * x[1][row])));
    assert_eq!(scratch.train("data.parquet").exits(0).json()["converged"], true);
    let w = scratch.estimates();
    w.iter().zip([10.0, 1.0, 2.0]).for_each(|(&got, exact)| assert_close(got, exact, 1e-9));
    let predictions = scratch.predictions("data.parquet");
    assert_eq!(predictions.len(), MANY);
    for (row, got) in predictions.into_iter().enumerate() {
        assert_close(got, w[0] + w[1] * x[0][row] + w[2] * x[1][row], 1e-12);
    }
}

#[test]
fn a_version_1_model_scores_as_statsmodels_does() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    fs::copy(fixture("model-v1.json"), scratch.path("model.json")).unwrap();
    let exact = &expected()["houses"];
    for (row, got) in scratch.predictions("houses.parquet").into_iter().take(20).enumerate() {
        assert_close(got, number(&exact["first_predictions"][row]), 1e-9);
    }
    let measured = scratch.run("evaluate houses.parquet --model model.json --json").exits(0).json();
    assert_eq!(measured["rows"], 2000);
    assert_close(number(&measured["rmse"]).powi(2), number(&exact["mse"]), 1e-9);
    for (ours, theirs) in [("loss", "mse"), ("mae", "mae"), ("r2", "r2")] {
        assert_close(number(&measured[ours]), number(&exact[theirs]), 1e-9);
    }
    assert!(scratch.run("summary model.json").exits(0).stdout.contains("district[old town]"));
}

#[test]
fn unseen_levels_and_nulls_get_the_mean_effect_and_a_warning() {
    // y = 2x, plus 8 for level b, which a quarter of the rows have. The mean of x is 1.5.
    let k = each(16, |row| if row < 4 { "b" } else { "a" });
    let x = each(16, |row| (row % 4) as f64);
    let y = each(16, |row| 2.0 * x[row] + if row < 4 { 8.0 } else { 0.0 });
    let scratch = Scratch::with(&table([("x", floats(&x)), ("k", strings(k)), ("y", floats(&y))]));
    scratch.train("data.parquet").exits(0);

    let x: ArrayRef = Arc::new(Float64Array::from(vec![Some(1.0), Some(2.0), Some(1.0), None]));
    let k = strings(vec![Some("c"), Some("d"), None, Some("b")]);
    scratch.write("new.parquet", &table([("k", k), ("x", x)]));
    for (got, exact) in scratch.predictions("new.parquet").into_iter().zip([4.0, 6.0, 4.0, 11.0]) {
        assert_close(got, exact, 1e-12);
    }
    (scratch.run("predict new.parquet --model model.json --output - --quiet").exits(0))
        .says("column \"k\": 2 rows with an unseen level")
        .says("column \"k\": 1 row with a null")
        .says("column \"x\": 1 row with a null");
}

#[test]
fn kept_columns_come_through_every_format_and_text_stays_text() {
    let notes = ["plain", "a,\"b\"\nc", "=1+1", "-5"];
    let data = table([
        ("note", strings(notes.to_vec())),
        ("x", floats(&[0.0, 1.0, 2.0, 3.0])),
        ("y", floats(&[7.0; 4])),
    ]);
    let scratch = Scratch::with(&data);
    scratch.train("data.parquet --features x").exits(0);
    let predict = |output: &str| {
        scratch.run(&format!(
            "predict data.parquet --model model.json --keep note,x --output {output}"
        ))
    };
    predict("out.parquet").exits(0);
    predict("out.arrow").exits(0);
    let mut arrow =
        FileReader::try_new(File::open(scratch.path("out.arrow")).unwrap(), None).unwrap();
    for written in [scratch.read_parquet("out.parquet"), arrow.next().unwrap().unwrap()] {
        assert_eq!(written.columns(), data.columns());
    }
    let csv =
        "note,x,prediction\nplain,0.0,7.0\n\"a,\"\"b\"\"\nc\",1.0,7.0\n'=1+1,2.0,7.0\n-5,3.0,7.0\n";
    assert_eq!(predict("-").exits(0).says("1 kept value").stdout, csv);
    predict("out.csv").exits(0);
    assert_eq!(scratch.bytes("out.csv"), csv.as_bytes());
    predict("out.xlsx").exits(2);
    predict("data.parquet").exits(1).says("one of the inputs");
}

#[test]
fn a_failed_predict_leaves_no_output() {
    let scratch = Scratch::with(&numeric_table(&[vec![1.0, 2.0]], &[1.0, 3.0]));
    scratch.train("data.parquet").exits(0);
    scratch.write("absent.parquet", &table([("x1", floats(&[1.0]))]));
    let late = each(MANY, |row| if row == MANY - 1 { f64::INFINITY } else { 0.0 });
    scratch.write("infinite.parquet", &table([("x0", floats(&late))]));
    for (input, complaint) in [("absent", "\"x0\" does not exist"), ("infinite", "row 300,000")] {
        let line = format!("predict {input}.parquet --model model.json --output out.csv");
        scratch.run(&line).exits(1).says(complaint);
    }
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 4);
}

#[test]
fn logs_are_timestamped_and_quiet_leaves_none() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    let run = scratch.train("houses.parquet --target price").exits(0).says("epoch 1: loss");
    for line in run.stderr.lines() {
        humantime::parse_rfc3339(line.split(' ').next().unwrap()).unwrap();
    }
    let run = scratch.train("houses.parquet --target price --quiet").exits(0);
    assert_eq!(run.stderr, "");
    assert_eq!(run.json()["resumed"], false);
}

#[test]
fn completions_cover_the_flags() {
    assert!(Scratch::new().run("completions bash").exits(0).stdout.contains("--memory-limit"));
}

#[test]
fn a_binomial_model_has_no_r2_however_many_batches_are_scored() {
    let scratch = lake();
    scratch.train("lake --formula I(y>2)~a --family binomial").exits(0);
    let metrics = scratch.run("evaluate lake --model model.json --json").exits(0).json();
    assert!(metrics["auc"].is_number() && metrics["r2"].is_null(), "{metrics}");
}

#[test]
fn a_column_with_no_effect_is_not_needed() {
    let (x, y) = (floats(&[1.0, 2.0, 3.0, 4.0]), floats(&[1.0, 2.0, 5.0, 7.0]));
    let (batch, site, id) =
        (floats(&[7.0; 4]), strings(vec!["a"; 4]), strings(vec!["p", "q", "p", "q"]));
    let scratch = Scratch::with(&table([
        ("batch", batch),
        ("site", site),
        ("x", x.clone()),
        ("id", id.clone()),
        ("y", y),
    ]));
    scratch.write("new.parquet", &table([("x", x), ("id", id)]));
    for flags in ["", "--formula y~batch+site+x+(1|id)"] {
        scratch.train(&format!("data.parquet {flags}")).exits(0);
        assert_all_close(&scratch.predictions("new.parquet"), &scratch.predictions("data.parquet"));
        let sql = scratch.run("export model.json --format sql --output -").exits(0).stdout;
        assert!(sql.contains("\"x\"") && !sql.contains("batch") && !sql.contains("site"), "{sql}");
    }
}

#[test]
fn a_failure_is_json_too() {
    let scratch =
        Scratch::with(&table([("x", floats(&[1.0, f64::INFINITY])), ("y", floats(&[1.0, 2.0]))]));
    let error = &scratch.train("data.parquet").exits(1).json()["error"];
    assert_eq!([&error["kind"], &error["path"], &error["column"]], ["data", "data.parquet", "x"]);
    assert!(error["row"] == 2 && error["message"].as_str().unwrap().contains("infinite"));
}

#[test]
fn a_kept_column_keeps_its_na() {
    let scratch = Scratch::new();
    scratch.put("data.csv", "country,x,y\nNA,1,2\nDE,2,4\nNULL,3,6\n");
    scratch.train("data.csv --features x").exits(0);
    let printed = scratch
        .run("predict data.csv --model model.json --keep country --output -")
        .exits(0)
        .stdout;
    assert_eq!(
        Vec::from_iter(printed.lines().flat_map(|it| it.split(',').next())),
        ["country", "NA", "DE", "NULL"]
    );
}

#[test]
fn a_column_may_have_the_intercepts_name() {
    let scratch = Scratch::new();
    scratch.put("data.csv", "(intercept),y\n1,5\n2,7\n4,11\n");
    scratch.train("data.csv").exits(0);
    scratch.assert_estimates(&serde_json::json!({"(intercept)": 3, "`(intercept)`": 2}), 1e-9);
}

#[test]
fn diff_takes_a_product_for_one_feature_in_any_order() {
    let scratch = Scratch::with_file(fixture("policies.parquet"));
    for (name, terms) in [("old", "value:body+region*body"), ("new", "body:value+body*region")] {
        scratch
            .run(&format!("train policies.parquet --formula repair~{terms} --model {name}.json"))
            .exits(0);
    }
    let diff = scratch.run("diff old.json new.json --json").exits(0).json();
    for field in ["features_added", "features_removed", "levels_added", "levels_removed"] {
        assert_eq!(diff[field], serde_json::json!([]), "{field}");
    }
    let changes = diff["coefficients"].as_array().unwrap();
    assert!(
        changes.len() == 15 && changes.iter().all(|it| number(&it["change"]).abs() < 1e-6),
        "{diff}"
    );
}

#[test]
fn an_error_has_the_one_beneath_it_as_its_source() {
    use std::error::Error;
    let error = streamfit::Model::load(Scratch::new().path("absent.json")).unwrap_err();
    assert_eq!(
        error.source().unwrap().downcast_ref::<std::io::Error>().unwrap().kind(),
        std::io::ErrorKind::NotFound
    );
}

#[test]
fn the_librarys_sql_is_the_commands() {
    let scratch = Scratch::with_file(fixture("model-v1.json"));
    let exported = scratch.run("export model-v1.json --format sql --output -").exits(0).stdout;
    let model = streamfit::Model::load(scratch.path("model-v1.json")).unwrap();
    model.save_sql(scratch.path("model.sql")).unwrap();
    assert_eq!(model.to_sql().unwrap(), exported.trim_end());
    assert_eq!(scratch.bytes("model.sql"), exported.as_bytes());
}
