//! Thousands of levels: nested, nearly equal, crossed and chained, and what is predicted for them.

use arrow::array::{ArrayRef, RecordBatch};

use crate::support::*;

fn names(codes: &[usize]) -> ArrayRef {
    strings(each(codes.len(), |row| format!("k{:05}", codes[row])))
}

fn of_levels(columns: &[(&str, Vec<usize>)], y: &[f64]) -> RecordBatch {
    table(columns.iter().map(|(name, codes)| (*name, names(codes))).chain([("y", floats(y))]))
}

/// Asserts the conditions for the optimum: each level's mean slope and its penalty cancel, to within
/// `allowed` of the level's standard errors. `slope` takes a row's prediction and its target.
fn assert_optimal(
    scratch: &Scratch,
    (columns, y): (&[(&str, Vec<usize>)], &[f64]),
    slope: impl Fn(f64, f64) -> f64,
    (l1, l2): (f64, f64),
    allowed: f64,
) {
    let (mu, estimates, rows) =
        (scratch.predictions("data.parquet"), scratch.named_estimates(), y.len() as f64);
    for (name, codes) in columns {
        let mut sums = vec![(0.0, 0.0); 1 + codes.iter().max().unwrap()];
        for (row, &code) in codes.iter().enumerate() {
            sums[code] = (sums[code].0 + slope(mu[row], y[row]), sums[code].1 + 1.0);
        }
        for (code, (sum, count)) in sums.into_iter().enumerate() {
            let coef = estimates[format!("{name}[k{code:05}]")].as_f64().unwrap_or(0.0);
            let excess = match coef {
                0.0 => sum.abs() - rows * l1,
                _ => (sum + rows * (l2 * coef + l1 * coef.signum())).abs(),
            };
            assert!(excess <= allowed * f64::sqrt(count), "{name} {code} is off by {excess}");
        }
    }
}

fn residual(mu: f64, y: f64) -> f64 {
    mu - y
}

/// Returns states, cities and zip codes, crossed with brands and models, and counts.
fn nested(rows: usize, models: usize) -> (Vec<(&'static str, Vec<usize>)>, Vec<f64>) {
    let mut dice = Dice::new(1);
    let (zip, model) = (each(rows, |_| dice.below(990)), each(rows, |_| dice.below(models)));
    let (of_zip, of_model) = (dice.normals(990), dice.normals(models));
    let y = each(rows, |row| {
        dice.poisson((1.0 + 0.3 * (of_zip[zip[row]] + of_model[model[row]])).exp())
    });
    let within = |codes: &[usize], size: usize| each(rows, |row| codes[row] / size);
    let parents =
        [("state", within(&zip, 33)), ("city", within(&zip, 3)), ("brand", within(&model, 19))];
    (parents.into_iter().chain([("zip", zip), ("model", model)]).collect(), y)
}

#[test]
fn nested_levels_reach_the_optimum_under_any_penalty_in_a_few_epochs() {
    let (columns, y) = nested(40_000, 950);
    let scratch = Scratch::with(&of_levels(&columns, &y));
    let huber = |mu: f64, y: f64| (mu - y).clamp(-1.345, 1.345);
    for (flags, slope, penalty) in [
        ("--l1 1e-4", residual as fn(f64, f64) -> f64, (1e-4, 0.0)),
        ("--family poisson --l2 1e-5", residual, (0.0, 1e-5)),
        ("--family poisson --l1 1e-4 --solver newton", residual, (1e-4, 0.0)),
        ("--family huber --delta 1.345 --l2 1e-5", huber, (0.0, 1e-5)),
    ] {
        let report = scratch.train(&format!("data.parquet {flags}")).exits(0).json();
        assert!(number(&report["epochs"]) <= 12.0, "{flags}: {report}");
        assert_optimal(&scratch, (&columns, &y), slope, penalty, 0.05);
    }
}

#[test]
fn the_last_level_in_each_parent_is_the_aliased_one() {
    let (columns, y) = nested(40_000, 950);
    let scratch = Scratch::with(&of_levels(&columns, &y));
    // In the first parent, the child's reference level has taken that place.
    let last = |name: &'static str, size: usize, parents: usize| {
        (1..parents).map(move |parent| format!("{name}[k{:05}]", size * parent + size - 1))
    };
    let expected = Vec::from_iter(
        last("city", 11, 30).chain(last("zip", 3, 330)).chain(last("model", 19, 50)),
    );
    for solver in ["sgd", "newton"] {
        scratch.train(&format!("data.parquet --solver {solver}")).exits(0);
        assert_eq!(scratch.aliased(), expected);
        assert_optimal(&scratch, (&columns, &y), residual, (0.0, 0.0), 1e-4);
    }
}

#[test]
fn three_columns_that_nearly_agree_take_no_more_epochs_than_one() {
    let (rows, mut dice) = (100_000, Dice::new(2));
    let (zip, effects, noise) =
        (each(rows, |_| dice.below(990)), dice.normals(990), dice.normals(rows));
    let mut moved = |share: f64| {
        each(rows, |row| if dice.uniform() < share { dice.below(990) } else { zip[row] })
    };
    let y = each(rows, |row| effects[zip[row]] + noise[row]);
    let columns = [("store", moved(0.01)), ("agent", moved(0.02)), ("zip", zip.clone())];
    let scratch = Scratch::with(&of_levels(&columns, &y));
    assert!(number(&scratch.train("data.parquet").exits(0).json()["epochs"]) <= 3.0);
    assert_optimal(&scratch, (&columns, &y), residual, (0.0, 0.0), 1e-5);
}

#[test]
fn a_chain_of_levels_is_solved_exactly() {
    // Each worker links one firm to the next, so the rows can be fitted perfectly.
    let (rows, mut dice) = (12_000, Dice::new(3));
    let columns =
        [("worker", each(rows, |row| row / 2)), ("firm", each(rows, |row| row.div_ceil(2)))];
    let scratch = Scratch::with(&of_levels(&columns, &dice.normals(rows)));
    for solver in ["sgd", "newton"] {
        scratch.train(&format!("data.parquet --max-levels 7000 --solver {solver}")).exits(0);
        assert!(scratch.loss("data.parquet") < 1e-12 && scratch.aliased().is_empty());
    }
}

#[test]
fn a_balanced_layout_of_thousands_of_levels_has_the_textbook_standard_errors() {
    let (across, down) = (2_500, 8);
    let columns = [
        ("a", each(across * down, |row| row / down)),
        ("b", each(across * down, |row| row % down)),
    ];
    let scratch = Scratch::with(&of_levels(&columns, &Dice::new(4).normals(across * down)));
    scratch.train("data.parquet --max-levels 3000 --solver newton").exits(0);
    let sigma = number(&scratch.summary()["dispersion"]).sqrt();
    for it in &scratch.coefficients()[1..] {
        // Each is the difference of two means.
        let rows = if it["name"].as_str().unwrap().starts_with('a') { down } else { across };
        assert_close(number(&it["std_error"]), sigma * (2.0 / rows as f64).sqrt(), 1e-8);
    }
}

/// Returns columns that cross at random, too densely to be factorised, and a target.
fn crossed(
    count: usize,
    levels: usize,
    rows: usize,
) -> (Vec<(&'static str, Vec<usize>)>, Vec<f64>) {
    let mut dice = Dice::new(5);
    let columns = ["a", "b", "c", "d", "e", "f"][..count]
        .iter()
        .map(|&it| (it, each(rows, |_| dice.below(levels))));
    (columns.collect(), dice.normals(rows))
}

#[test]
fn past_the_size_of_a_factorisation_a_number_that_levels_explain_is_still_aliased() {
    let (columns, y) = crossed(2, 5000, 100_000);
    let x =
        each(y.len(), |row| (columns[0].1[row] as f64).sin() + (columns[1].1[row] as f64).cos());
    let z = Dice::new(6).normals(y.len());
    let [a, b] = [0, 1].map(|at| (columns[at].0, names(&columns[at].1)));
    let scratch =
        Scratch::with(&table([("x", floats(&x)), ("z", floats(&z)), a, b, ("y", floats(&y))]));
    scratch.train("data.parquet --max-levels 5000").exits(0).says("may not be marked aliased");
    assert_eq!(scratch.aliased(), ["x"]);
    assert_optimal(&scratch, (&columns, &y), residual, (0.0, 0.0), 1e-4);
}

#[test]
fn pairs_that_spill_give_the_same_bytes_and_a_folder_that_fails_is_named() {
    let (columns, y) = crossed(6, 1000, 200_000);
    let scratch = Scratch::with(&of_levels(&columns, &y));
    scratch.train("data.parquet --threads 2").exits(0);
    let bytes = scratch.bytes("model.json");
    assert_optimal(&scratch, (&columns, &y), residual, (0.0, 0.0), 1e-4);
    let tight = "data.parquet --threads 1 --memory-limit 240MiB";
    scratch
        .train(&format!("{tight} --temp-dir absent --no-checkpoint"))
        .exits(1)
        .says("absent")
        .says("--temp-dir");
    while scratch.train(&format!("{tight} --max-time 0s")).status == 75 {}
    assert!(scratch.bytes("model.json") == bytes);
}

#[test]
fn a_stop_in_the_middle_of_a_solve_is_obeyed_and_resumes_to_the_same_bytes() {
    use std::sync::atomic::Ordering;

    use streamfit::{ErrorKind, Event, Stage, TrainOptions};

    let (columns, y) = nested(150_000, 950);
    let scratch = Scratch::with(&of_levels(&columns, &y));
    let mut options = TrainOptions::new([scratch.path("data.parquet")], "y");
    (options.model, options.l1) = (Some(scratch.path("model.json")), 1e-4);
    let unbroken = streamfit::train(&options, |_| {}).unwrap().model;

    let (stop, mut epochs_after) = (options.checkpoints.stop.clone(), 0);
    let stopped = streamfit::train(&options, |event| match event {
        Event::Progress(it) if it.stage == Stage::Solving => stop.store(true, Ordering::Relaxed),
        Event::Epoch(_) => epochs_after += u32::from(stop.load(Ordering::Relaxed)),
        _ => {}
    });
    // On a machine that is quick enough, no solve lasts until its first report.
    if stop.swap(false, Ordering::Relaxed) {
        assert_eq!((stopped.unwrap_err().kind(), epochs_after), (ErrorKind::Stopped, 0));
        let resumed = streamfit::train(&options, |_| {}).unwrap();
        assert!(resumed.report.resumed && resumed.model == unbroken);
    }
}

#[test]
fn a_new_zip_code_keeps_the_effect_of_its_city_or_else_of_its_state() {
    let (rows, mut dice) = (30_000, Dice::new(7));
    let (zip, effects) = (each(rows, |row| row % 300), dice.normals(100));
    let y = each(rows, |row| 10.0 * effects[zip[row] / 3] + (zip[row] % 3) as f64);
    let [state, city] = [30, 3].map(|size| each(rows, |row| zip[row] / size));
    let other = each(rows, |_| dice.below(50));
    let scratch = Scratch::with(&of_levels(
        &[("state", state), ("city", city), ("zip", zip), ("other", other)],
        &y,
    ));
    let new = |state: Vec<usize>, city: Vec<usize>| {
        let zip = strings(each(city.len(), |row| (row % 2 == 0).then_some("new")));
        table([
            ("state", names(&state)),
            ("city", names(&city)),
            ("zip", zip),
            ("other", names(&vec![0; city.len()])),
        ])
    };
    scratch.write("zips.parquet", &new(each(100, |it| it / 10), each(100, |it| it)));
    scratch.write("cities.parquet", &new(each(10, |it| it), vec![999; 10]));
    for flags in ["state,city,zip,other", "zip,other,city,state", "zip,state,city,other --l2 1e-9"]
    {
        scratch.train(&format!("data.parquet --features {flags}")).exits(0);
        for (file, size) in [("zips.parquet", 1), ("cities.parquet", 10)] {
            for (got, cities) in scratch.predictions(file).into_iter().zip(effects.chunks(size)) {
                let mean = 10.0 * cities.iter().sum::<f64>() / size as f64 + 1.0;
                assert!((got - mean).abs() < 1e-3, "{flags}, {file}: {got} is not {mean}");
            }
        }
    }
}

#[test]
fn a_level_with_no_events_is_fitted_as_if_it_had_half_of_one() {
    // Levels 0 and 1 have rates of 0.1 and 0.4. Level 2 has no event, and level 3 nothing else.
    let level = each(240, |row| [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2, 3][row / 20]);
    let y = each(240, |row| f64::from([row % 10 < 1, row % 10 < 4, false, true][level[row]]));
    let scratch = Scratch::with(&of_levels(&[("k", level.clone())], &y));
    scratch.write("counts.parquet", &of_levels(&[("k", level[..220].to_vec())], &y[..220]));
    scratch.write("each.parquet", &table([("k", names(&[0, 1, 2, 3, 9]))]));
    let shrinkage = |events: f64| 0.5 / (events + 0.5);
    for solver in ["sgd --tolerance 1e-6", "newton"] {
        scratch.train(&format!("counts.parquet --family poisson --solver {solver}")).exits(0);
        let (mu, none) = (scratch.predictions("each.parquet"), 0.2 * shrinkage(20.0 * 0.2));
        let unseen = ((200.0 * 0.2f64.ln() + 20.0 * none.ln()) / 220.0).exp();
        mu.into_iter()
            .zip([0.1, 0.4, none, unseen, unseen])
            .for_each(|(got, it)| assert_close(got, it, 1e-6));

        scratch.train(&format!("data.parquet --family binomial --solver {solver}")).exits(0);
        let odds = (1.0f64 / 9.0 * 4.0 / 6.0).sqrt();
        let (rate, mu) = (odds / (1.0 + odds), scratch.predictions("each.parquet"));
        assert_close(mu[2], rate * shrinkage(20.0 * rate), 1e-6);
        assert_close(mu[3] / (1.0 - mu[3]), odds / shrinkage(20.0 * (1.0 - rate)), 1e-6);
    }
}

#[test]
fn where_events_are_rare_an_unseen_level_is_near_the_overall_rate() {
    let mut dice = Dice::new(8);
    let (place, y) =
        (each(MANY, |_| dice.below(900)), each(MANY, |_| f64::from(dice.below(500) == 0)));
    let scratch = Scratch::with(&of_levels(&[("place", place)], &y));
    scratch.write("new.parquet", &table([("place", strings(vec![Some("new"), None]))]));
    scratch.train("data.parquet --family binomial").exits(0);
    scratch.predictions("new.parquet").into_iter().for_each(|got| assert_close(got, 0.002, 0.6));
    assert!(scratch.predictions("data.parquet").into_iter().all(|mu| mu > 2e-4));
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn a_gravity_model_with_three_sets_of_fixed_effects_converges_under_both_solvers() {
    let scratch = Scratch::with_file(outside("real/gravity.parquet"));
    let formula = "trade~rta+exporter:C(year)+importer:C(year)+C(pair_id)";
    let flags = format!("gravity.parquet --formula {formula} --family poisson --max-levels 10000");
    let [sgd, newton] = ["sgd", "newton"].map(|solver| {
        scratch.train(&format!("{flags} --solver {solver}")).exits(0);
        scratch.coefficients().swap_remove(1)
    });
    let error = number(&sgd["estimate"]) - number(&newton["estimate"]);
    assert!(error.abs() < 0.1 * number(&newton["std_error"]), "{sgd} against {newton}");
}
