//! The gate, the report and `diff`, and the nightly job that uses them.

use std::fs;

use arrow::array::{ArrayRef, RecordBatch};
use serde_json::{Value, json};

use crate::support::*;

const GATED: &str = "lake --validate new.parquet --max-loss-increase 0.01";

fn without(rows: &RecordBatch, name: &str) -> Vec<(String, ArrayRef)> {
    let names = rows.schema_ref().fields().iter().map(|it| it.name().clone());
    names.zip(rows.columns().iter().cloned()).filter(|it| it.0 != name).collect()
}

fn published() -> Scratch {
    let (scratch, rows) = (Scratch::new(), day_of_data(1, 6000));
    scratch.write("lake/1.parquet", &rows.slice(0, 4000));
    scratch.write("new.parquet", &rows.slice(4000, 2000));
    let report = scratch.train(GATED).exits(0).json();
    assert!(report["previous_validation_loss"].is_null() && report["rejected"].is_null());
    scratch
}

fn page(scratch: &Scratch) -> String {
    String::from_utf8(scratch.bytes("report.html")).unwrap()
}

#[test]
fn the_documented_nightly_job_runs_from_the_first_night_and_survives_a_bad_one() {
    let manual = include_str!("../../docs/retraining.md");
    let command = manual.split("```").nth(1).unwrap().trim_start_matches("sh\n");
    let script = command.replace("streamfit", "\"$0\"").trim_end().to_owned() + " --json";
    let (scratch, mut dice) = (Scratch::new(), Dice::new(3));
    let mut write = |day: usize, is_shuffled: bool| {
        let (age, region) = (dice.normals(3000), each(3000, |_| dice.below(4)));
        let mut claims =
            each(3000, |row| dice.poisson(0.5 * (0.6 * age[row] + 0.3 * region[row] as f64).exp()));
        (1..if is_shuffled { 3000 } else { 0 })
            .for_each(|row| claims.swap(row, dice.below(row + 1)));
        let regions = strings(each(3000, |row| format!("r{}", region[row])));
        let columns = [
            ("age", floats(&age)),
            ("region", regions),
            ("exposure", floats(&[0.5; 3000])),
            ("claims", floats(&claims)),
        ];
        scratch.write(
            &format!(
                "lake/day={}/part.parquet",
                chrono::Local::now().date_naive() + chrono::Days::new(day as u64)
            ),
            &table(columns),
        );
    };
    let night = |last: usize| {
        // Each night's dates are moved on to its own, and its window is cut to eight days.
        let script = script
            .replace("current_date - 31", &format!("current_date + {}", last - 8))
            .replace("current_date - 1", &format!("current_date + {last}"));
        scratch.start_under(&["sh", "-c", &script], "").finish()
    };
    (1..9).for_each(|day| write(day, false));
    for last in 9..14 {
        write(last, false);
        let run = night(last).exits(0);
        assert_eq!((run.stderr.as_str(), &run.json()["rows_used"]), ("", &json!(24_000)));
        assert!(if last == 9 {
            run.json()["files_read"] == 9
        } else {
            number(&run.json()["files_read"]) < 5.0
        });
        assert!(page(&scratch).contains("Published: claims.json"));
        assert_eq!(page(&scratch).contains("Since the previous model"), last > 9);
        assert_eq!(page(&scratch).contains("Loss by night"), last > 9);
    }

    let live = scratch.bytes("claims.json");
    (6..15).for_each(|day| write(day, day < 14));
    assert_eq!(
        night(14).exits(3).says("claims.json.rejected").json()["rejected"],
        "loss_increased"
    );
    assert_eq!(scratch.bytes("claims.json"), live);
    assert!(page(&scratch).contains("Not published"));
    let diff = scratch.run("diff claims.json claims.json.rejected --json").exits(0).json();
    assert_eq!(diff["coefficients"][0]["name"], "age");

    assert_eq!(night(15).exits(3).json()["rejected"], "too_few_rows");
    assert!(page(&scratch).contains("too few validation rows"));
    (6..16).for_each(|day| write(day, false));
    night(15).exits(0);
    assert_eq!(
        scratch.listing(),
        ["cache", "claims.json", "claims.json.rejected", "history", "lake", "report.html"]
    );
}

#[test]
fn the_gate_gives_each_model_the_loss_that_evaluate_does() {
    let scratch = published();
    let (live, loss) = (scratch.bytes("model.json"), scratch.loss("new.parquet"));
    let report = scratch.train(&format!("{GATED} --exclude b")).exits(3).json();
    assert_close(number(&report["previous_validation_loss"]), loss, 1e-12);
    let rejected =
        scratch.run("evaluate new.parquet --model model.json.rejected --json").exits(0).json();
    assert_close(number(&report["validation_loss"]), number(&rejected["loss"]), 1e-12);
    assert_eq!(scratch.bytes("model.json"), live);

    let increase = number(&rejected["loss"]) / loss - 1.0;
    let gated = |most: f64| {
        scratch
            .train(&format!("lake --validate new.parquet --exclude b --max-loss-increase {most}"))
    };
    gated(0.999 * increase).exits(3);
    gated(1.001 * increase).exits(0).says("drops features: \"b\"");
}

#[test]
fn a_comparison_that_cannot_be_made_fails_and_keeps_the_model() {
    let scratch = published();
    let live = scratch.bytes("model.json");
    scratch.train("lake --max-loss-increase 0.1").exits(1).says("no validation rows");
    scratch
        .train("lake --validate-where b>1e9 --max-loss-increase 0.1")
        .exits(3)
        .says("(0, where 200 are needed)");
    fs::remove_file(scratch.path("model.json.rejected")).unwrap();
    scratch.train(&format!("{GATED} --target b")).exits(1).says("gaussian model of \"y\"");
    scratch.train(&format!("{GATED} --family huber --delta 1")).exits(1).says("can't be compared");
    assert_eq!(scratch.bytes("model.json"), live);
    scratch.put("model.json", &live[..300]);
    scratch.train(GATED).exits(1).says("model.json").says("damaged");
    assert_eq!(scratch.listing(), ["lake", "model.json", "new.parquet"]);
}

#[test]
fn one_wild_validation_row_is_named() {
    let scratch = published();
    let flags = format!("{GATED} --formula abs(y)~b --family poisson --accept-data");
    fs::remove_file(scratch.path("model.json")).unwrap();
    scratch.train(&flags).exits(0);
    for (b, status, words) in [(-100.0, 0, "sways the gate"), (-1e5, 1, "overflows")] {
        let b = floats(&each(200, |row| if row == 6 { b } else { 0.0 }));
        scratch.write("new.parquet", &table([("b", b), ("y", floats(&[1.0; 200]))]));
        scratch.train(&flags).exits(status).says("new.parquet: row 7: ").says(words);
    }
}

#[test]
fn a_column_that_has_left_the_lake_is_a_finding_and_is_missing_for_the_existing_model() {
    let scratch = published();
    for name in ["lake/1.parquet", "new.parquet"] {
        scratch.write(name, &table(without(&scratch.read_parquet(name), "b")));
    }
    scratch.train(GATED).exits(3).says("dropped or renamed in every file");
    scratch
        .train(&format!("{GATED} --accept-data"))
        .exits(0)
        .says("with these columns missing, as no file has them: \"b\"");
}

#[test]
fn the_gate_warns_of_rows_that_the_existing_model_was_trained_on() {
    let scratch = published();
    let seen = |before: &str, now: &str| {
        scratch.train(&format!("lake {before}")).exits(0);
        let run = scratch.train(&format!("lake {now} --max-loss-increase 1")).exits(0);
        let count = run
            .stderr
            .split("was trained on ")
            .nth(1)
            .map(|it| it.split(' ').next().unwrap().replace(',', ""));
        (count.map_or(0.0, |it| it.parse().unwrap()), number(&run.json()["rows_held_out"]))
    };
    assert_eq!(seen("", "--validate new.parquet").0, 0.0);
    assert_eq!(seen("--holdout 0.2", "--holdout 0.2").0, 0.0);
    assert_eq!(seen("--where b<0", "--validate-where b>1").0, 0.0);
    for (before, now) in [
        ("", "--holdout 0.2"),
        ("new.parquet", "--validate new.parquet"),
        ("--validate-where b>1", "--validate-where b<0"),
    ] {
        let (rows, held_out) = seen(before, now);
        assert_eq!(rows, held_out);
    }
}

#[test]
fn users_text_stays_text_in_a_report_that_fetches_nothing() {
    let (scratch, nasty) = (Scratch::new(), "<script>alert(\"'--\")</script>");
    for levels in [2, 3] {
        let (level, y) =
            (each(500, |row| format!("{nasty}{}", row % levels)), Dice::new(0).normals(500));
        scratch.write(
            "data.parquet",
            &table([
                (nasty, strings(level)),
                (&format!("<b>{levels}"), floats(&[1.0; 500])),
                ("y", floats(&y)),
            ]),
        );
        scratch.train("data.parquet --solver newton --report report.html").exits(0);
    }
    let page = page(&scratch).replace("xmlns=\"http://www.w3.org/2000/svg\"", "");
    for banned in ["<script", "<b>", "http", "src=", "href=", "url(", "NaN"] {
        assert!(!page.contains(banned), "{banned} is in {page}");
    }
    for wanted in [
        "&lt;script&gt;alert(&quot;'--&quot;)",
        "Levels added",
        "constant, so aliased",
        "500 training rows",
        "Residuals",
        "95% interval",
    ] {
        assert!(page.contains(wanted), "{wanted} is not in {page}");
    }
}

#[test]
fn a_report_takes_the_place_of_no_other_file_and_needs_its_folder() {
    let scratch = published();
    scratch.train("lake --report lake/1.parquet").exits(1).says("not HTML");
    scratch.train("lake --report model.json").exits(2);
    scratch.train("lake --report absent/report.html").exits(1).says("folder does not exist");
    scratch.train("lake --report report.html --checkpoint absent/x").exits(1);
    assert!(page(&scratch).contains("Failed"));
    scratch.train("lake --report report.html --max-time 0s").exits(75);
    assert!(page(&scratch).contains("Not finished"));
}

fn diff(scratch: &Scratch, old: &str, new: &str) -> Value {
    scratch.train(&format!("{old} --solver newton")).exits(0);
    fs::rename(scratch.path("model.json"), scratch.path("old.json")).unwrap();
    scratch.train(&format!("{new} --solver newton")).exits(0);
    scratch.run("diff old.json model.json").exits(0);
    scratch.run("diff old.json model.json --json").exits(0).json()
}

#[test]
fn another_reference_level_is_no_change() {
    let (scratch, mut dice) = (Scratch::new(), Dice::new(5));
    let mut levels = |bound| strings(each(3000, |_| format!("l{}", dice.below(bound))));
    let numbers = [1, 2].map(|seed| floats(&Dice::new(seed).normals(3000)));
    let [a, y] = numbers;
    scratch.write("data.parquet", &table([("k", levels(3)), ("j", levels(2)), ("a", a), ("y", y)]));
    for (formula, count) in [("a*k+j", 7), ("k*j", 6), ("j+k-1", 4)] {
        let flags = format!("data.parquet --formula y~{formula}");
        let chosen = flags.replace('k', "C(k,ref='l2')");
        let changes = diff(&scratch, &flags, &chosen)["coefficients"].as_array().unwrap().clone();
        assert_eq!(changes.len(), count, "{changes:?}");
        assert!(changes.iter().all(|it| number(&it["change"]).abs() < 1e-9), "{changes:?}");
    }
}

#[test]
fn diff_names_what_moved_came_and_went() {
    let scratch = Scratch::new();
    for (name, first, slope, shift, other) in
        [("old", 0, 1.0, 0.0, "gone"), ("new", 1, 1.5, 2.0, "come")]
    {
        let [a, b, c, noise] = [1, 2, 3, 4].map(|seed| Dice::new(seed).normals(3000));
        let level = each(3000, |row| first + row % 3);
        let y = each(3000, |row| slope * a[row] + level[row] as f64 + noise[row]);
        let gappy =
            each(3000, |row| if first == 1 && row % 10 == 0 { f64::NAN } else { shift + b[row] });
        let k = strings(each(3000, |row| format!("k{}", level[row])));
        scratch.write(
            &format!("{name}.parquet"),
            &table([
                ("a", floats(&a)),
                ("b", floats(&gappy)),
                (other, floats(&c)),
                ("k", k),
                ("y", floats(&y)),
            ]),
        );
    }
    let diff = diff(&scratch, "old.parquet", "new.parquet");
    let lists = ["features_added", "features_removed", "levels_added", "levels_removed"]
        .map(|it| &diff[it]);
    assert_eq!(json!(lists), json!([["come"], ["gone"], ["b[missing]", "k[k3]"], ["k[k0]"]]));
    assert_eq!(diff["missing_rates_shifted"], json!([{"name": "b", "old": 0.0, "new": 0.1}]));
    assert_eq!(
        (&diff["means_shifted"][0]["name"], &diff["means_shifted"][1]),
        (&json!("b"), &Value::Null)
    );
    let [first, second] = [0, 1].map(|at| &diff["coefficients"][at]);
    assert_eq!(first["name"], "a");
    // A slope's standard error is σ / √n here.
    assert_close(number(&first["change_in_std_errors"]), 0.5 * 3000f64.sqrt(), 0.05);
    assert!(number(&second["change_in_std_errors"]).abs() < 4.0, "{second}");
}

#[test]
fn export_refuses_what_sql_cannot_say_and_never_overwrites_a_model() {
    let scratch = Scratch::with(&day_of_data(1, 500));
    scratch.train("data.parquet").exits(0);
    scratch.run("export model.json --format sql --output model.json").exits(1).says("not SQL");
    scratch.run("export model.json --format sql --output model.sql").exits(0);
    assert_eq!(
        scratch.run("export model.json --output -").stdout.as_bytes(),
        scratch.bytes("model.sql")
    );
    scratch.train("data.parquet --text k").exits(0);
    scratch
        .run("export model.json --format sql --output other.sql")
        .exits(1)
        .says("column \"k\" is hashed");
    assert!(!scratch.path("other.sql").exists());
}

#[test]
fn a_handful_of_rows_decides_nothing() {
    let scratch = published();
    scratch.write("new.parquet", &day_of_data(1, 6000).slice(4000, 199));
    assert_eq!(
        scratch.train(GATED).exits(3).says("--min-validation-rows").json()["rejected"],
        "too_few_rows"
    );
    scratch.train(&format!("{GATED} --min-validation-rows 199")).exits(0);
}

#[test]
fn a_ceiling_holds_with_or_without_an_existing_model() {
    let scratch = published();
    let loss = scratch.loss("new.parquet");
    for flags in [GATED, "lake --validate new.parquet"] {
        let report = scratch.train(&format!("{flags} --max-loss {}", 0.99 * loss)).exits(3).json();
        assert_eq!(report["rejected"], "loss_too_high");
        scratch.train(&format!("{flags} --max-loss {}", 1.01 * loss)).exits(0);
        fs::remove_file(scratch.path("model.json")).unwrap();
    }
    scratch.train("lake --max-loss 1").exits(1).says("no validation rows");
}

#[test]
fn a_new_column_does_not_pass_the_gate_unasked() {
    let scratch = published();
    for name in ["lake/1.parquet", "new.parquet"] {
        let rows = scratch.read_parquet(name);
        scratch.write(
            name,
            &table(without(&rows, "").into_iter().chain([("leak".to_owned(), rows["y"].clone())])),
        );
    }
    let names = scratch.names();
    scratch.train(GATED).exits(0).says("leaving out \"leak\"");
    assert_eq!(scratch.names(), names);
    scratch.train(&format!("{GATED} --features a,leak")).exits(0).says("adds features: \"leak\"");
}

#[test]
fn with_an_exposure_the_deciles_are_of_the_rate() {
    // Every row has the rate 1,000, and a count from 1 to 9.
    let counts = each(900, |row| (1 + row % 9) as f64);
    let exposure = each(900, |row| counts[row] / 1000.0);
    let scratch = Scratch::with(&table([
        ("x", floats(&Dice::new(1).normals(900))),
        ("t", floats(&exposure)),
        ("y", floats(&counts)),
    ]));
    scratch
        .train("data.parquet --family poisson --exposure t --solver newton --report report.html")
        .exits(0);
    let page = page(&scratch);
    let chart =
        page.split_once("Predicted against actual").unwrap().1.split_once("</svg>").unwrap().0;
    let ticks = Vec::from_iter(chart.lines().filter_map(|it| it.parse::<f64>().ok()));
    assert!(chart.contains("predicted rate") && !ticks.is_empty());
    assert!(ticks.iter().all(|it| (it / 1000.0 - 1.0).abs() < 0.02), "{ticks:?}");
}
