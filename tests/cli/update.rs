//! `--update`: learning a night's rows on top of a model, without the earlier rows.

use std::fs;

use arrow::array::RecordBatch;
use serde_json::{Value, json};

use crate::support::*;

const UPDATE: &str = "--update model.json";

/// Writes these days to `lake` one by one, and updates the model after each. Returns the last report.
fn nights(scratch: &Scratch, days: &[RecordBatch], flags: &str) -> Value {
    let _ = (fs::remove_dir_all(scratch.path("lake")), fs::remove_file(scratch.path("model.json")));
    let reports = days.iter().enumerate().map(|(day, rows)| {
        scratch.write(&format!("lake/{day}.parquet"), rows);
        let report = scratch.train(&format!("lake {UPDATE} {flags}")).exits(0).json();
        assert_eq!(report["rows_read"], rows.num_rows());
        report
    });
    Vec::from_iter(reports).pop().unwrap()
}

fn days() -> Vec<RecordBatch> {
    each(4, |day| day_of_data(1 + day as u64, 5000))
}

#[test]
fn least_squares_night_by_night_is_the_fit_to_all_the_rows() {
    let scratch = Scratch::new();
    for flags in ["", "--solver newton", "--l1 0.01 --l2 0.1", "--formula y~0+a*k+I(2*a)+b"] {
        nights(&scratch, &days(), flags);
        let updated = scratch.summary();
        scratch.train(&format!("lake {flags}")).exits(0);
        assert_eq!(updated["rows"], 20_000);
        for (ours, refit) in
            updated["coefficients"].as_array().unwrap().iter().zip(scratch.coefficients())
        {
            assert_eq!(
                (&ours["name"], &ours["aliased"]),
                (&refit["name"], &refit["aliased"]),
                "{flags}"
            );
            for field in ["estimate", "std_error"].into_iter().filter(|it| !refit[it].is_null()) {
                assert!(
                    (number(&ours[field]) - number(&refit[field])).abs() < 1e-7,
                    "{flags}: {ours}"
                );
            }
        }
    }
}

#[test]
fn every_family_ends_near_the_fit_to_all_the_rows() {
    let scratch = Scratch::new();
    for flags in OBJECTIVES.iter().filter(|it| !it.contains("gd") && !it.contains("hc1")) {
        nights(&scratch, &days(), flags);
        let updated = scratch.loss("lake");
        scratch.train(&format!("lake {flags}")).exits(0);
        assert_close(updated, scratch.loss("lake"), 3e-3);
    }
}

#[test]
fn a_discount_weighs_each_night_as_its_power() {
    let (scratch, day) = (Scratch::new(), |y: f64| numeric_table(&[vec![0.0, 1.0]], &[y, y]));
    nights(&scratch, &[day(0.0), day(7.0), day(14.0)], "--discount 0.5");
    assert_close(scratch.estimates()[0], (0.5 * 7.0 + 14.0) / 1.75, 1e-9);
}

#[test]
fn a_cubic_in_the_year_keeps_its_cube_and_a_level_with_no_events_can_get_some() {
    let day = |seed: u64| {
        let (rows, mut dice) = (4000, Dice::new(seed));
        let year = each(rows, |_| 2010.0 + dice.below(15) as f64);
        let level = each(rows, |row| if row < 20 { "rare" } else { "usual" });
        let rate = |row: usize| (0.003 * (year[row] - 2017.0).powi(3)).exp();
        let y = each(rows, |row| if row < 20 && seed < 9 { 0.0 } else { dice.poisson(rate(row)) });
        table([("year", floats(&year)), ("k", strings(level)), ("y", floats(&y))])
    };
    let scratch = Scratch::new();
    for solver in ["sgd", "newton"] {
        let flags = format!(
            "--formula y~year+I(year^2)+I(year^3)+I(2*year+year^2)+k --family poisson --solver {solver}"
        );
        nights(&scratch, &each(8, |at| day(1 + at as u64)), &flags);
        assert_eq!(scratch.aliased().len(), 1, "{solver}");
        scratch.run(&format!("train lake {flags} --model refit.json")).exits(0);
        let refit = scratch.run("summary refit.json --json").json();
        assert_close(scratch.estimates()[3], number(&refit["coefficients"][3]["estimate"]), 5e-3);
        // Half an event is added to the 8 days of its rows.
        assert_close(scratch.predictions("lake/0.parquet")[..20].iter().sum(), 0.5 / 8.0, 0.1);
        scratch.write("lake/8.parquet", &day(9));
        scratch.train(&format!("lake {UPDATE} {flags}")).exits(0);
        let total =
            |scratch: &Scratch| scratch.predictions("lake/8.parquet")[..20].iter().sum::<f64>();
        let updated = total(&scratch);
        scratch.train(&format!("lake {flags}")).exits(0);
        assert_close(updated, total(&scratch), 0.03);
    }
}

/// A day on which `users` of the ids occur, with a number, a word and an outcome.
fn visits(seed: u64, users: usize) -> RecordBatch {
    let (rows, mut dice, effects) = (30_000, Dice::new(seed), Dice::new(0).normals(6000));
    let (user, word, x) =
        (each(rows, |_| dice.below(users)), each(rows, |_| dice.below(300)), dice.normals(rows));
    let eta = each(rows, |row| {
        0.5 * x[row] + 0.7 * effects[user[row]] + 0.4 * effects[5000 + word[row]] - 1.0
    });
    table([
        ("x", floats(&x)),
        ("user", strings(each(rows, |row| format!("u{}", user[row])))),
        ("note", strings(each(rows, |row| format!("a w{}", word[row])))),
        (
            "y",
            floats(&each(rows, |row| f64::from(dice.uniform() < 1.0 / (1.0 + (-eta[row]).exp())))),
        ),
    ])
}

#[test]
fn ids_and_words_end_near_the_refit_and_so_does_a_column_that_outgrows_its_terms() {
    let scratch = Scratch::new();
    for (users, flags) in [
        ([4000; 4], "--text note --family binomial"),
        ([4000; 4], "--formula y~x+note+(x|user) --solver newton"),
        ([900, 900, 900, 1100], "--family binomial"),
    ] {
        scratch.write("test.parquet", &visits(9, users[0]));
        let report = nights(&scratch, &each(4, |day| visits(1 + day as u64, users[day])), flags);
        assert_eq!(report["hashed"][0], "user");
        let updated = scratch.loss("test.parquet");
        scratch.train(&format!("lake {flags}")).exits(0);
        assert_close(updated, scratch.loss("test.parquet"), 2e-3);
    }
}

#[test]
fn no_file_is_learnt_twice_or_lost_to_a_rejected_night() {
    let scratch = Scratch::new();
    nights(&scratch, &days()[..2], "");
    let bytes = scratch.bytes("model.json");
    fs::rename(scratch.path("lake/0.parquet"), scratch.path("lake/moved.parquet")).unwrap();
    let run = scratch.train(&format!("lake {UPDATE}")).exits(0).says("passing over 2 files");
    assert_eq!((&run.json()["rows_used"], &scratch.bytes("model.json")), (&json!(0), &bytes));

    scratch.write("lake/2.parquet", &days()[2]);
    scratch.train(&format!("lake {UPDATE} --holdout 0.2 --max-loss-increase=-0.9")).exits(3);
    assert_eq!(scratch.bytes("model.json"), bytes);
    assert_eq!(scratch.train(&format!("lake {UPDATE}")).exits(0).json()["rows_used"], 5000);
    assert_eq!(scratch.summary()["rows"], 15_000);
}

#[test]
fn a_day_that_validated_is_learnt_the_next_night_and_half_a_file_is_not_guessed_at() {
    let scratch = Scratch::new();
    let night = |day: usize| {
        scratch.put(
            &format!("lake/{day}.csv"),
            format!("day,x,y\n{day},1,2\n{day},2,{day}\n{day},3,7\n"),
        );
        scratch.train(&format!("lake {UPDATE} --features x --validate-where day={day}"))
    };
    night(0).exits(1);
    (1..4).for_each(|day| assert_eq!(night(day).exits(0).json()["rows_used"], 3));
    assert_eq!(night(3).exits(0).json()["rows_used"], 0);
    assert_eq!(scratch.summary()["rows"], 9);

    scratch.train(&format!("lake {UPDATE} --features x --where x<3")).exits(0);
    scratch.train(&format!("lake {UPDATE} --features x --where x<3")).exits(0).says("nothing new");
    scratch
        .train(&format!("lake {UPDATE} --features x"))
        .exits(1)
        .says("3.csv")
        .says("another --where");
}

#[test]
fn an_update_must_be_of_the_same_model() {
    let scratch = Scratch::with(&day_of_data(1, 500));
    scratch.write("new.parquet", &day_of_data(2, 500));
    scratch.train("data.parquet").exits(0);
    scratch.train(&format!("new.parquet {UPDATE}")).exits(1).says("not trained with --update");
    fs::remove_file(scratch.path("model.json")).unwrap();
    scratch.train(&format!("data.parquet {UPDATE} --exclude b")).exits(0).says("starting cold");
    for (flags, status, cause) in [
        ("--exclude a", 1, "has the feature \"a\""),
        ("--features a,k,b", 1, "was trained without \"b\""),
        ("--family huber --delta 1", 1, "is a gaussian model"),
        ("--l2 0.1", 1, "whether there is a penalty"),
        ("--discount 0", 2, "above 0"),
        ("--solver gd", 2, "does not go with --update"),
        ("", 0, "leaving out new columns"),
    ] {
        scratch.train(&format!("new.parquet {UPDATE} {flags}")).exits(status).says(cause);
    }
}

#[test]
fn a_tiny_night_or_a_column_that_was_all_0_spoils_nothing() {
    let (scratch, whole) = (Scratch::new(), visits(1, 4000));
    let columns = ["user", "y"].map(|name| (name, whole[name].clone()));
    let unused = table(columns.into_iter().chain([("x", floats(&[0.0; 30_000]))]));
    scratch.write("test.parquet", &visits(9, 4000));
    for (days, flags) in [
        ([whole.clone(), visits(2, 4000).slice(0, 1)], "--formula y~x+(1|user) --family poisson"),
        ([unused, visits(2, 4000)], "--formula y~x+(x|user)"),
        ([visits(2, 4000).slice(0, 8), whole], "--formula y~x+note --family poisson"),
    ] {
        nights(&scratch, &days, flags);
        let updated = scratch.loss("test.parquet");
        scratch.train(&format!("lake {flags}")).exits(0);
        assert_close(updated, scratch.loss("test.parquet"), 2e-3);
    }
}

#[test]
fn the_same_bytes_in_another_partition_are_other_rows() {
    let scratch = Scratch::new();
    for store in ["a", "b"] {
        scratch.write(&format!("lake/store={store}/0.parquet"), &day_of_data(1, 100));
        assert_eq!(scratch.train(&format!("lake {UPDATE}")).exits(0).json()["rows_used"], 100);
    }
}

#[test]
fn ids_whose_rows_were_all_outliers_stay_in_bounds() {
    let (scratch, flags) = (Scratch::new(), "--formula y~x+(1|user) --family huber --delta 0.5");
    scratch.write("test.parquet", &visits(9, 5000));
    nights(&scratch, &each(3, |day| visits(1 + day as u64, 5000).slice(0, 6000)), flags);
    let updated = scratch.loss("test.parquet");
    scratch.train(&format!("lake {flags}")).exits(0);
    assert_close(updated, scratch.loss("test.parquet"), 0.01);
}

#[test]
fn rare_levels_that_share_rows_get_their_first_events_on_different_nights() {
    let day = |seed: usize| {
        let (rows, mut dice) = (600, Dice::new(seed as u64));
        let [a, b] = [30.0, 100.0].map(|count: f64| {
            strings(each(rows, |_| format!("k{}", (dice.uniform().powi(3) * count) as usize)))
        });
        table([("a", a), ("b", b), ("y", floats(&each(rows, |_| f64::from(dice.below(5) == 0))))])
    };
    let (scratch, flags) = (Scratch::new(), "--family binomial");
    nights(&scratch, &each(8, day), flags);
    let updated = scratch.loss("lake");
    scratch.train(&format!("lake {flags}")).exits(0);
    assert_close(updated, scratch.loss("lake"), 0.02);
}

#[test]
fn a_night_is_read_by_the_types_of_the_model() {
    let scratch = Scratch::new();
    for night in ["k,y\n01,1\n02,2\nA,3\nB,3\nC,3\nD,3\n", "k,y\n01,3\n02,6\n", "k,y\n,7\n,9\n"] {
        fs::write(scratch.path("night.csv"), night).unwrap();
        scratch.train(&format!("night.csv {UPDATE}")).exits(0);
    }
    for (got, expected) in scratch.estimates().into_iter().zip([2.0, 2.0, 1.0, 1.0, 1.0, 1.0, 6.0])
    {
        assert_close(got, expected, 1e-9);
    }
}

#[test]
fn a_csv_file_that_has_grown_is_refused_and_one_that_was_replaced_is_learnt() {
    let (scratch, flags) = (Scratch::new(), "log.csv --update model.json");
    scratch.put("log.csv", "x,y\n1,2\n2,3\n4,4\n");
    scratch.train(flags).exits(0);
    scratch.put("log.csv", "x,y\n1,2\n2,3\n4,4\n5,9\n");
    scratch.train(flags).exits(1).says("log.csv: model.json has learnt the first 16 bytes");
    scratch.put("log.csv", "x,y\n1,2\n7,3\n4,4\n5,9\n");
    assert_eq!(scratch.train(flags).exits(0).json()["rows_used"], 4);
}

#[test]
fn another_target_is_refused_though_no_file_is_new() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    let night = |target: &str| {
        scratch
            .train(&format!("houses.parquet --target {target} --features area --update model.json"))
    };
    night("price").exits(0);
    night("price").exits(0).says("nothing new");
    night("rooms").exits(1).says("another target");
}
