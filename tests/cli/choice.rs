//! `--l1 auto` and `--l2 auto`, against real refits of each fold.

use serde_json::Value;

use crate::support::*;

/// Returns the mean loss of the rows of `file`, each scored by a real fit that lacked its fold.
fn refitted(scratch: &Scratch, flags: &str, point: &Value) -> f64 {
    let (mut total, mut rows) = (0.0, 0.0);
    for fold in 0..3 {
        let penalty = format!("--l1 {} --l2 {}", point["l1"], point["l2"]);
        scratch
            .train(&format!(
                "data.parquet {flags} {penalty} --solver newton --exclude fold --where fold<>{fold}"
            ))
            .exits(0);
        let scored = scratch.evaluate(&format!("data.parquet --where fold={fold}"));
        total += number(&scored["loss"]) * number(&scored["rows"]);
        rows += number(&scored["rows"]);
    }
    total / rows
}

/// Checks the choice against real refits at it and at its neighbours, and returns its epochs.
fn assert_chooses_the_best(scratch: &Scratch, flags: &str, auto: &str) -> f64 {
    let report = scratch
        .train(&format!("data.parquet {flags} {auto} --folds 3 --fold-by fold"))
        .exits(0)
        .json();
    let summary = scratch.summary();
    let path = summary["path"].as_array().unwrap();
    let chosen =
        path.iter().position(|it| it["l1"] == summary["l1"] && it["l2"] == summary["l2"]).unwrap();
    assert!(0 < chosen && chosen + 1 < path.len(), "{flags} {auto}: {path:?}");
    let [stronger, own, weaker] =
        [chosen - 1, chosen, chosen + 1].map(|at| refitted(scratch, flags, &path[at]));
    // The folds share the θ of all the rows, whereas each refit has its own.
    assert_close(
        number(&path[chosen]["loss"]),
        own,
        if flags.contains("negative") { 5e-3 } else { 1e-3 },
    );
    assert!(own <= 1.001 * stronger.min(weaker), "{flags} {auto}: {stronger} {own} {weaker}");
    number(&report["epochs"])
}

/// Only two of its many numbers, and its levels, have an effect.
fn sparse_truth(rows: usize, columns: usize) -> Scratch {
    let mut dice = Dice::new(1);
    let (x, noise) = (each(columns, |_| dice.normals(rows)), dice.normals(rows));
    let level = each(rows, |_| dice.below(12));
    let y = each(rows, |row| {
        0.6 * x[0][row] - 0.4 * x[1][row] + 0.3 * (level[row] % 3) as f64 + noise[row]
    });
    let named = x.iter().enumerate().map(|(at, it)| (format!("x{at}"), floats(it)));
    let others = [
        ("k", strings(each(rows, |row| format!("k{}", level[row])))),
        ("fold", floats(&each(rows, |row| (row % 3) as f64))),
        ("y", floats(&y)),
    ];
    Scratch::with(&table(named.chain(others.map(|it| (it.0.to_owned(), it.1)))))
}

#[test]
fn least_squares_chooses_in_one_pass() {
    let scratch = sparse_truth(300, 200);
    for auto in
        ["--l1 auto", "--l2 auto", "--l1 auto --l2 auto", "--l1 auto --l2 0.01 --solver newton"]
    {
        assert_eq!(assert_chooses_the_best(&scratch, "", auto), 1.0);
    }
}

#[test]
fn every_family_chooses_what_real_refits_would() {
    let scratch = sparse_truth(900, 30);
    for flags in [
        "--formula I(y>0)~. --family binomial",
        "--formula I(y>1)~. --family binomial --link probit",
        "--formula floor(exp(y/2))~. --family poisson",
        "--formula floor(exp(y))~. --family negative-binomial",
        "--formula exp(y/2)~. --family gamma",
        "--formula pmax(y,0)~. --family tweedie --power 1.5",
        "--family huber --delta 1",
        "--family quantile --quantile 0.7",
        "--formula I((y>0)+(y>1))~. --family multinomial",
    ] {
        for auto in ["--l1 auto", "--l2 auto"] {
            assert_chooses_the_best(&scratch, flags, auto);
        }
    }
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn real_data_takes_at_most_four_more_passes_than_one_fit() {
    for (file, flags) in [
        ("adult", "--target income --positive >50K --family binomial"),
        (
            "dataCar",
            "--formula numclaims~veh_value+veh_body+C(veh_age)+gender+area+C(agecat) --family poisson --exposure exposure",
        ),
    ] {
        let scratch = Scratch::with_file(outside(&format!("real/{file}.parquet")));
        let rows = scratch.read_parquet(&format!("{file}.parquet"));
        let names = rows.schema().fields().iter().map(|it| it.name().clone()).collect::<Vec<_>>();
        let fold = ("fold".to_owned(), floats(&each(rows.num_rows(), |row| (row % 3) as f64)));
        scratch.write(
            "data.parquet",
            &table(names.into_iter().zip(rows.columns().to_vec()).chain([fold])),
        );
        for penalty in ["l1", "l2"] {
            let epochs = assert_chooses_the_best(&scratch, flags, &format!("--{penalty} auto"));
            let single = scratch
                .train(&format!("data.parquet {flags} --exclude fold --{penalty} 1e-4"))
                .exits(0)
                .json();
            assert!(epochs <= number(&single["epochs"]) + 4.0, "{file} {penalty}: {epochs}");
        }
    }
}

#[test]
fn rows_that_share_a_value_share_a_fold() {
    // Each person comes 10 times, and nothing but the person explains the target.
    let mut dice = Dice::new(2);
    let (x, y) = (each(30, |_| dice.normals(40)), dice.normals(40));
    let repeated = |values: &[f64]| floats(&values.repeat(10));
    let named = x.iter().enumerate().map(|(at, it)| (format!("x{at}"), repeated(it)));
    let others = [
        ("person".to_owned(), repeated(&each(40, |it| it as f64))),
        ("y".to_owned(), repeated(&y)),
    ];
    let scratch = Scratch::with(&table(named.chain(others)));
    let strength = |flags: &str| {
        scratch.train(&format!("data.parquet --l2 auto {flags}")).exits(0);
        assert!(!scratch.names().contains(&"person".to_owned()));
        number(&scratch.summary()["l2"])
    };
    assert!(strength("--fold-by person") > 10.0 * strength("--exclude person"));
}

#[test]
fn a_cache_gives_least_squares_the_same_choice_and_the_report_charts_it() {
    let scratch = lake();
    let flags = "lake --formula y~a+s(b)+k --l2 auto --solver newton";
    scratch.train(&format!("{flags} --cache cache --report report.html")).exits(0);
    assert!(String::from_utf8(scratch.bytes("report.html")).unwrap().contains("Penalty path"));
    let first = scratch.summary();
    assert_eq!(scratch.train(&format!("{flags} --cache cache")).exits(0).json()["files_read"], 0);
    assert_eq!(scratch.summary()["l2"], first["l2"]);
    scratch.train(flags).exits(0);
    let least = |summary: &Value| {
        summary["path"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| number(&it["loss"]))
            .fold(f64::MAX, f64::min)
    };
    assert_close(least(&first), least(&scratch.summary()), 1e-4);
}

#[test]
fn what_cannot_be_cross_validated_is_refused_by_name() {
    let scratch = sparse_truth(30, 2);
    for (flags, message) in [
        ("--l1 auto --folds 1", "--folds"),
        ("--folds 3", "auto"),
        ("--l1 auto --solver gd", "gd"),
        ("--l2 auto --update m.json", "--update"),
        ("--l2 auto --family huber --delta 1 --solver newton --cache c", "--cache"),
    ] {
        scratch.train(&format!("data.parquet {flags}")).exits(2).says(message);
    }
    scratch.train("data.parquet --l1 auto --fold-by fold --where fold=1").exits(1).says("no folds");
}

#[test]
fn the_gate_does_not_take_the_column_of_the_folds_for_a_new_one() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    let flags =
        "--l2 auto --fold-by rooms --holdout 0.2 --max-loss-increase 0.02 --deny new_column";
    for _ in 0..2 {
        scratch.train(&format!("houses.parquet --target price {flags}")).exits(0);
    }
}
