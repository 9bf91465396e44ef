//! Columns with too many levels for a coefficient each, free text, and tags.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use serde_json::{Value, json};

use crate::support::*;

/// A number, a small factor and an id whose effects have a quarter of the noise's variance.
struct Ratings {
    x: Vec<f64>,
    group: Vec<usize>,
    id: Vec<usize>,
    /// Without the noise.
    truth: Vec<f64>,
    y: Vec<f64>,
}

impl Ratings {
    fn new(rows: usize, ids: usize, seed: u64) -> Self {
        let (effects, mut dice) = (Dice::new(0).normals(ids), Dice::new(seed));
        let (x, noise) = (dice.normals(rows), dice.normals(rows));
        let (group, id) = (each(rows, |_| dice.below(3)), each(rows, |_| dice.below(ids)));
        let truth = each(rows, |row| 2.0 * x[row] + group[row] as f64 + 0.5 * effects[id[row]]);
        let y = each(rows, |row| truth[row] + noise[row]);
        Self { x, group, id, truth, y }
    }

    fn table(&self) -> RecordBatch {
        let named = |all: &[usize]| strings(each(all.len(), |row| format!("v{}", all[row])));
        let (x, y) = (floats(&self.x), floats(&self.y));
        table([("x", x), ("group", named(&self.group)), ("id", named(&self.id)), ("y", y)])
    }
}

fn mean_square(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / a.len() as f64
}

#[test]
fn the_prior_is_near_the_true_one_and_the_small_columns_keep_their_names() {
    let (train, test) = (Ratings::new(MANY, 20_000, 1), Ratings::new(50_000, 20_000, 2));
    let scratch = Scratch::with(&train.table());
    scratch.write("test.parquet", &test.table());
    // The posterior variance of an effect with 15 rows and a prior worth 4.
    let least = 1.0 / (15.0 + 4.0);
    let mut errors = Vec::new();
    for flags in ["--epochs 1", "", "--tolerance 0 --epochs 30"] {
        let report =
            scratch.train(&format!("data.parquet {flags}")).exits(0).says("hashed \"id\"").json();
        assert_eq!((&report["hashed"], &report["rows_used"]), (&json!(["id"]), &json!(MANY)));
        assert_eq!(report["converged"], flags.is_empty());
        assert_eq!(scratch.names(), ["(intercept)", "x", "group[v1]", "group[v2]"]);
        for (got, exact) in scratch.estimates().into_iter().zip([0.0, 2.0, 1.0, 2.0]) {
            assert!((got - exact).abs() < 0.03, "{flags}: {got} is not {exact}");
        }
        assert!((2.5..6.5).contains(&number(&scratch.summary()["hashed"]["prior_rows"])));
        errors.push(mean_square(&scratch.predictions("test.parquet"), &test.truth));
    }
    assert!(errors.iter().all(|&error| error < 1.15 * least), "{errors:?}");
    assert!(errors[1] <= errors[0] && errors[2] <= 1.002 * errors[1], "{errors:?}");
}

#[test]
fn a_penalty_gives_the_optimum_that_coordinate_descent_does() {
    let (rows, ids) = (4000, 150);
    let data = Ratings::new(rows, ids, 3);
    let scratch = Scratch::with(&data.table());
    for (l1, l2) in [(0.0, 0.02), (0.002, 0.02)] {
        let (mut intercept, mut effects) = (0.0, vec![0.0; ids]);
        for _ in 0..500 {
            intercept =
                (0..rows).map(|row| data.y[row] - effects[data.id[row]]).sum::<f64>() / rows as f64;
            let mut sums = vec![(0.0, 0.0); ids];
            for (&id, y) in data.id.iter().zip(&data.y) {
                sums[id] =
                    (sums[id].0 + (y - intercept) / rows as f64, sums[id].1 + 1.0 / rows as f64);
            }
            effects = each(ids, |id| {
                (sums[id].0.abs() - l1).max(0.0).copysign(sums[id].0) / (sums[id].1 + l2)
            });
        }
        let flags = format!("--features id --max-levels 10 --l1 {l1} --l2 {l2} --tolerance 0.0001");
        scratch.train(&format!("data.parquet {flags}")).exits(0);
        for (got, &id) in scratch.predictions("data.parquet").into_iter().zip(&data.id) {
            assert!((got - intercept - effects[id]).abs() < 1e-4, "at --l1 {l1}");
        }
        let nonzero = effects.iter().filter(|&&effect| effect != 0.0).count();
        assert_eq!(scratch.summary()["hashed"]["nonzero_weights"], nonzero);
        assert_eq!(nonzero < ids, l1 > 0.0);
    }
}

#[test]
fn every_family_gains_from_a_hashed_column_in_any_units() {
    let [train, test] = [4, 5].map(|seed| Ratings::new(30_000, 1500, seed).table());
    let scratch = Scratch::with(&train);
    scratch.write("test.parquet", &test);
    for (target, flags) in [
        ("I(y>1)", "--family binomial"),
        ("exp(y/3)", "--family poisson"),
        ("I(1e9*exp(y/3))", "--family gamma"),
        ("I((y>0)*exp(y/3))", "--family tweedie --power 1.5"),
        ("y", "--family huber --delta 1"),
        ("I(y*1e60)", ""),
        ("I(y/1e60)", "--no-intercept"),
    ] {
        let loss = |terms: &str| {
            scratch
                .train(&format!(
                    "data.parquet --formula {target}~{terms} --max-levels 1000 {flags}"
                ))
                .exits(0);
            scratch.loss("test.parquet")
        };
        let (without, with) = (loss("x+group"), loss("id+x+group"));
        assert!(with < 0.98 * without, "{target}: {with} against {without}");
    }
}

#[test]
fn rows_sorted_by_the_target_reach_the_same_fit() {
    let data = Ratings::new(MANY, 5000, 6);
    let mut order = each(MANY, |row| row as u32);
    order.sort_by(|&a, &b| data.y[a as usize].total_cmp(&data.y[b as usize]));
    let sorted =
        arrow::compute::take_record_batch(&data.table(), &arrow::array::UInt32Array::from(order));
    let scratch = Scratch::with(&sorted.unwrap());
    scratch.write("shuffled.parquet", &data.table());
    for flags in ["", "--no-shuffle"] {
        scratch.train(&format!("data.parquet {flags}")).exits(0);
        let error = mean_square(&scratch.predictions("shuffled.parquet"), &data.truth);
        assert!(error < 1.25 / (60.0 + 4.0), "{flags}: {error}");
    }
}

#[test]
fn a_sample_with_no_events_does_not_settle_the_prior() {
    let data = Ratings::new(2 * MANY, 5000, 9);
    let mut dice = Dice::new(10);
    let effects = Dice::new(0).normals(5000);
    let mut rows =
        each(2 * MANY, |row| (dice.poisson((effects[data.id[row]] - 2.0).exp()), data.id[row]));
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ids = strings(each(rows.len(), |row| rows[row].1.to_string()));
    let scratch =
        Scratch::with(&table([("id", ids), ("y", floats(&each(rows.len(), |row| rows[row].0)))]));
    scratch.train("data.parquet --family poisson --no-shuffle").exits(0);
    // The effects have a variance of 1, and a row's curvature is its mean.
    assert_close(number(&scratch.summary()["hashed"]["prior_rows"]), 1.0 / (-1.5f64).exp(), 0.4);
}

#[test]
fn an_id_of_the_row_does_no_harm_however_slight_the_noise() {
    let draw = |seed: u64| {
        let data = Ratings::new(100_000, 2500, seed);
        let y = each(100_000, |row| data.truth[row] + 0.1 * (data.y[row] - data.truth[row]));
        let (own, known) = (strings(each(100_000, |row| format!("{seed}-{row}"))), data.table());
        let columns = ["x", "group", "id"].map(|name| (name, known[name].clone()));
        table(columns.into_iter().chain([("own", own), ("y", floats(&y))]))
    };
    let scratch = Scratch::with(&draw(11));
    scratch.write("test.parquet", &draw(12));
    scratch.train("data.parquet").exits(0);
    assert!(scratch.loss("test.parquet") < 1.06 * 0.01);
}

#[test]
fn a_column_that_passes_the_limit_in_the_last_rows_is_hashed_from_the_first() {
    let id = each(MANY, |row| (if row < MANY - 50 { row % 990 } else { row }) as i64);
    let y = each(MANY, |row| (id[row] % 7) as f64);
    let scratch = Scratch::with(&table([
        ("id", Arc::new(Int64Array::from(id)) as ArrayRef),
        ("y", floats(&y)),
    ]));
    let run = scratch.train("data.parquet --categorical id --no-shuffle --epochs 1").exits(0);
    let report = run.says("starting again").json();
    assert_eq!((&report["epochs"], &report["rows_used"]), (&json!(1), &json!(MANY)));
    assert!(scratch.loss("data.parquet") < 0.01);
    scratch
        .train("data.parquet --categorical id --max-levels 1040")
        .exits(0)
        .says("hashes features differently: \"id\"");
    assert_eq!(scratch.names().len(), 1040);
}

#[test]
fn a_crowded_table_and_unseen_levels_are_warned_of() {
    let scratch = Scratch::with(&Ratings::new(9000, 1200, 7).table());
    scratch.train("data.parquet --hash-bits 10").exits(0).says("crowded");
    assert!(!scratch.train("data.parquet --features id").exits(0).stderr.contains("crowded"));
    assert!(scratch.bytes("model.json").len() < 50_000);
    scratch.write("new.parquet", &table([("id", strings(vec![Some("new"), None, Some("v1")]))]));
    let run = scratch.run("predict new.parquet --model model.json --output -").exits(0);
    run.says("2 rows with an unseen level");
    assert_eq!(scratch.predictions("new.parquet")[..2], [scratch.estimates()[0]; 2]);
}

#[test]
fn wide_columns_can_be_crossed_with_each_other_and_with_a_number() {
    let draw = |seed: u64| {
        let (mut dice, rows, effects) = (Dice::new(seed), 60_000, Dice::new(0).normals(4000));
        let (a, b) = (each(rows, |_| dice.below(1500)), each(rows, |_| dice.below(2)));
        let x = dice.normals(rows);
        let y = each(rows, |row| effects[2 * a[row] + b[row]] + effects[a[row] + 2500] * x[row]);
        let named = |all: &[usize]| strings(each(rows, |row| all[row].to_string()));
        table([
            ("a", named(&a)),
            ("b", named(&b)),
            ("x", floats(&each(rows, |row| 1e6 * x[row]))),
            ("y", floats(&y)),
        ])
    };
    let scratch = Scratch::with(&draw(1));
    scratch.write("test.parquet", &draw(2));
    let report =
        scratch.train("data.parquet --formula y~a*b+x:a --max-levels 1000").exits(0).json();
    assert_eq!(report["hashed"], json!(["a", "a:b", "x:a"]));
    assert!(number(&scratch.evaluate("test.parquet")["r2"]) > 0.98);
}

#[test]
fn a_text_is_the_set_of_its_words_and_a_list_the_set_of_its_tags() {
    let (rows, mut dice) = (3000, Dice::new(8));
    let sets =
        each(rows, |row| (row % 50 > 0).then(|| each(row % 4, |at| 10 * at + dice.below(10))));
    let y =
        each(rows, |row| sets[row].as_ref().map_or(-9.0, |set| set.iter().sum::<usize>() as f64));
    let words = each(rows, |row| {
        sets[row].as_ref().map(|set| each(set.len(), |at| format!("é{}", set[at])))
    });
    let text = strings(each(rows, |row| words[row].as_ref().map(|words| words.join(" "))));
    let scratch = Scratch::with(&table([("text", text), ("tags", tags(words)), ("y", floats(&y))]));
    let new = [Some(vec!["é3", "é21", "é3"]), Some(vec!["é12", "unheard"]), Some(vec![]), None];
    let text = strings(vec![Some("É3, é21...é3!"), Some("é12 unheard"), Some(" "), None]);
    scratch.write("new.parquet", &table([("text", text), ("tags", tags(new.to_vec()))]));
    for flags in ["--features text --text text", "--features tags --holdout 0.1"] {
        scratch.train(&format!("data.parquet {flags}")).exits(0);
        for (got, exact) in
            scratch.predictions("new.parquet").into_iter().zip([24.0, 12.0, 0.0, -9.0])
        {
            assert!((got - exact).abs() < 0.1, "{flags}: {got} is not {exact}");
        }
    }
    let report = scratch.train("data.parquet --features tags --missing drop").exits(0).json();
    assert_eq!(report["rows_skipped"]["missing_feature"], 60);
    scratch.train("data.parquet --solver newton").exits(1).says("\"tags\" holds tags");
    scratch.train("data.parquet --text text --solver gd").exits(2).says("--solver sgd");
    scratch.train("data.parquet --text tags").exits(1).says("--text needs strings");
    scratch.train("data.parquet --formula y~tags:text").exits(1).says("cannot be crossed");
}

#[test]
fn the_hashed_model_of_the_first_format_predicts_as_it_did() {
    let scratch = Scratch::with_file(fixture("flights.parquet"));
    std::fs::copy(fixture("model-v1-hashed.json"), scratch.path("model.json")).unwrap();
    // Its validation loss was measured on these rows when it was written.
    assert_close(
        scratch.loss("flights.parquet"),
        number(&scratch.summary()["validation_loss"]),
        1e-9,
    );
}

/// As `fixtures/generate_wide.py` has it.
fn is_test(row: usize) -> bool {
    let z = (row as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    (z ^ (z >> 31)).is_multiple_of(5)
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn the_default_run_predicts_as_well_as_a_cross_validated_ridge() {
    let ridge: Value =
        serde_json::from_slice(&std::fs::read(fixture("expected_wide.json")).unwrap()).unwrap();
    for (name, flags, allowed) in [
        ("InstEval", "--target y", 1.005),
        ("flights", "--target arr_delay", 1.0025),
        ("artworks", "--target year --text title,medium", 1.01),
    ] {
        let scratch = Scratch::with_file(outside(&format!("real/{name}.parquet")));
        let all = scratch.read_parquet(&format!("{name}.parquet"));
        for (file, side) in [("train.parquet", false), ("test.parquet", true)] {
            let kept = BooleanArray::from(each(all.num_rows(), |row| is_test(row) == side));
            scratch.write(file, &filter_record_batch(&all, &kept).unwrap());
        }
        scratch.train(&format!("train.parquet {flags}")).exits(0);
        let scores = scratch.evaluate("test.parquet");
        assert_eq!(scores["rows"], ridge[name]["test_rows"]);
        let ratio = number(&scores["loss"]) / number(&ridge[name]["test_mse"]);
        println!("{name}: {ratio:.4} times the ridge's test error");
        assert!(ratio <= allowed, "{name}: {ratio}");
    }
}

#[test]
fn under_l1_a_step_that_overshoots_is_not_taken_for_convergence() {
    let scratch = Scratch::with_file(fixture("flights.parquet"));
    let loss = |flags: &str| {
        let run = scratch.train(&format!("flights.parquet --target arr_delay --l1 0.001 {flags}"));
        number(&run.exits(0).json()["train_loss"])
    };
    assert_close(loss(""), loss("--tolerance 0 --epochs 150"), 2e-4);
}
