//! `--cache` reads only what it must, and gives the fit from scratch.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Int64Array, RecordBatch};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::Value;

use crate::support::*;

const CACHED: &str = "lake --solver newton --cache cache";

/// Trains with the cache and without. Gives the files that the first read, and both summaries.
fn both(scratch: &Scratch, flags: &str) -> (u64, Value, Value) {
    let report = scratch.train(&format!("{CACHED} {flags}")).exits(0).json();
    let cached = scratch.summary();
    let plain = scratch.train(&format!("lake --solver newton {flags}")).exits(0).json();
    assert_eq!(
        (&report["rows_read"], &report["rows_used"]),
        (&plain["rows_read"], &plain["rows_used"])
    );
    (report["files_read"].as_u64().unwrap(), cached, scratch.summary())
}

fn pairs<'a>(a: &'a Value, b: &'a Value) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    let [a, b] = [a, b].map(|it| it["coefficients"].as_array().unwrap());
    assert_eq!(a.len(), b.len());
    a.iter()
        .zip(b)
        .inspect(|(a, b)| assert_eq!((&a["name"], &a["aliased"]), (&b["name"], &b["aliased"])))
}

/// For least squares. Gives the files read.
#[track_caller]
fn assert_exact(scratch: &Scratch, flags: &str) -> u64 {
    let (read, cached, plain) = both(scratch, flags);
    let coefficients = pairs(&cached, &plain)
        .flat_map(|(a, b)| ["estimate", "std_error"].map(|it| (&a[it], &b[it])));
    let measures = ["train_loss", "r2", "log_likelihood"].map(|it| (&cached[it], &plain[it]));
    for (a, b) in coefficients.chain(measures).filter(|(a, b)| a != b) {
        assert_close(number(a), number(b), 1e-9);
    }
    read
}

/// For the other families. Gives the files read.
#[track_caller]
fn assert_near(scratch: &Scratch, flags: &str) -> u64 {
    let (read, cached, plain) = both(scratch, flags);
    for (a, b) in pairs(&cached, &plain).filter(|it| it.1["std_error"].is_number()) {
        let error = (number(&a["estimate"]) - number(&b["estimate"])) / number(&b["std_error"]);
        assert!(error.abs() < 0.1, "{} is {error} standard errors off", a["name"]);
        assert_close(number(&a["std_error"]), number(&b["std_error"]), 0.03);
    }
    read
}

fn day(day: u64) -> String {
    format!("lake/{day:03}.parquet")
}

/// Each day has a level of its own, which comes before those of later days.
fn window(days: u64, rows: usize) -> Scratch {
    let scratch = Scratch::new();
    (0..days).for_each(|it| scratch.write(&day(it), &day_with_own_level(it, rows)));
    scratch
}

fn day_with_own_level(day: u64, rows: usize) -> RecordBatch {
    let own =
        strings(each(rows, |row| if row % 4 == 0 { format!("d{day:03}") } else { "z".into() }));
    let stamp = Arc::new(Int64Array::from(each(rows, |row| {
        1_700_000_000 + 86_400 * day as i64 + row as i64
    })));
    let rest = day_of_data(day, rows);
    table(
        ["a", "b", "k", "y"]
            .map(|it| (it, rest[it].clone()))
            .into_iter()
            .chain([("own", own), ("stamp", stamp)]),
    )
}

fn entries(scratch: &Scratch) -> Vec<PathBuf> {
    let jobs = fs::read_dir(scratch.path("cache")).unwrap().map(|it| it.unwrap().path());
    jobs.flat_map(|job| fs::read_dir(job).unwrap().map(|it| it.unwrap().path())).collect()
}

#[test]
fn a_day_added_and_a_day_expired_read_one_file_and_give_the_same_least_squares() {
    for flags in [
        "",
        "--l1 0.001 --l2 0.01",
        "--no-intercept --exclude stamp",
        "--missing drop",
        "--formula y~a*k+b+I(3*b)",
    ] {
        let scratch = window(30, 1000);
        assert_eq!(assert_exact(&scratch, flags), 30);
        assert_eq!(assert_exact(&scratch, flags), 0);
        for night in 0..2 {
            fs::remove_file(scratch.path(&day(night))).unwrap();
            scratch.write(&day(30 + night), &day_with_own_level(30 + night, 1000));
            assert_eq!(assert_exact(&scratch, flags), 1, "with {flags}");
        }
    }
}

/// Poisson counts, with 50 coefficients that each take a `step` a day. Gives the later nights' reads.
fn drifting_nights(nights: u64, mut step: impl FnMut(&mut Dice) -> f64) -> u64 {
    const ROWS: usize = 10_000;
    let (scratch, mut dice) = (Scratch::new(), Dice::new(7));
    let (mut coef, mut reads) = (Vec::from_iter(dice.normals(50).iter().map(|it| 0.1 * it)), 0);
    for today in 0..29 + nights {
        coef.iter_mut().for_each(|it| *it += step(&mut dice));
        let (x, levels) =
            (each(10, |_| dice.normals(ROWS)), each(4, |_| each(ROWS, |_| dice.below(10))));
        let y = each(ROWS, |row| {
            let effects = (0..4).map(|at| coef[10 + 10 * at + levels[at][row]]);
            dice.poisson((0..10).map(|at| coef[at] * x[at][row]).chain(effects).sum::<f64>().exp())
        });
        let numbers = x.iter().chain([&y]).map(|it| floats(it));
        let columns =
            levels.iter().map(|it| strings(each(ROWS, |row| it[row].to_string()))).chain(numbers);
        scratch.write(
            &format!("lake/{today:03}.arrow"),
            &table("abcdefghijklmny".chars().map(String::from).zip(columns)),
        );
        if today >= 30 {
            fs::remove_file(scratch.path(&format!("lake/{:03}.arrow", today - 30))).unwrap();
            reads += assert_near(&scratch, "--family poisson");
        } else if today == 29 {
            assert_eq!(assert_near(&scratch, "--family poisson"), 30);
        }
    }
    // Each file has its sums and its profile.
    assert!(entries(&scratch).len() < 2 * 40, "the cache is not pruned");
    reads
}

#[test]
fn thirty_nights_of_drifting_counts_stay_accurate_on_few_reads() {
    let steady = drifting_nights(30, |_| 0.002);
    assert!((29..=180).contains(&steady), "{steady} reads");
    let fast = drifting_nights(5, |dice| 0.1 * (dice.uniform() - 0.2));
    assert!(fast * 29 > 2 * steady * 4, "{fast} reads");
}

#[test]
fn levels_with_few_events_or_none_cost_few_reads() {
    let (scratch, mut dice, mut reads) = (Scratch::new(), Dice::new(1), 0);
    for today in 0..36 {
        let x = dice.normals(5000);
        let level =
            strings(each(5000, |_| format!("{:02}", dice.uniform().powf(-0.7).min(50.0) as u32)));
        let y = floats(&each(5000, |row| dice.poisson(0.07 * (0.3 * x[row]).exp())));
        scratch.write(&day(today), &table([("x", floats(&x)), ("level", level), ("y", y)]));
        if today >= 30 {
            fs::remove_file(scratch.path(&day(today - 30))).unwrap();
            reads += assert_near(&scratch, "--family poisson") * u64::from(today > 30);
        }
    }
    assert!(reads <= 5 * 6, "{reads} reads");
}

#[test]
fn models_of_other_files_share_a_folder_without_evicting_each_other() {
    let scratch = window(8, 500);
    for (round, read) in [4, 0].into_iter().enumerate() {
        for (model, days) in [("a", "[0-3]"), ("b", "[4-7]")] {
            let line = format!(
                "train lake/00{days}.parquet --target y --solver newton --cache cache --model {model} --json"
            );
            assert_eq!(scratch.run(&line).exits(0).json()["files_read"], read, "in round {round}");
        }
    }
}

#[test]
fn every_family_is_as_accurate_from_the_cache() {
    for flags in [
        "--formula I(y>3)~a+b+k --family binomial",
        "--formula I(y>3)~a+b+I(2*b) --family binomial",
        "--formula exp(y/4)~a+b+k --family gamma",
        "--formula I(abs(y)*(y>1))~a+b+k --family tweedie --power 1.3",
        "--formula y~a+b+k --family huber --delta 1",
        // Every row in which k is missing has a count of 0.
        "--formula I(abs(y)*(b>-1))~a+k+C(b>-1) --family poisson",
    ] {
        let scratch = Scratch::new();
        let rows = |seed: usize| day_of_data(2, 60_000).slice(4000 * seed, 4000);
        (0..12).for_each(|it| scratch.write(&day(it as u64), &rows(it)));
        assert_near(&scratch, flags);
        scratch.write(&day(12), &rows(12));
        let read = assert_near(&scratch, flags);
        assert!(read < 7, "{read} files were read with {flags}");
        assert_eq!(assert_near(&scratch, &format!("{flags} --std-errors hc1")), 13);
    }
}

#[test]
fn a_file_rewritten_with_the_same_size_footer_and_times_is_noticed() {
    let scratch = Scratch::new();
    let write = |first: f64| {
        let (mut x, y) = (Dice::new(1).normals(20_000), Dice::new(2).normals(20_000));
        x[0] = first;
        let plain = WriterProperties::builder().set_dictionary_enabled(false);
        let properties = plain.set_statistics_enabled(EnabledStatistics::None).build();
        scratch.write_parquet(&day(0), &numeric_table(&[x], &y), properties);
        File::open(scratch.path(&day(0))).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        scratch.bytes(&day(0))
    };
    let before = write(1.0);
    assert_eq!(assert_exact(&scratch, ""), 1);
    let after = write(500.0);
    assert!(before != after && before[1000..] == after[1000..]);
    assert_eq!(assert_exact(&scratch, ""), 1);
}

#[test]
fn a_file_that_a_filter_keeps_whole_has_one_entry_under_any_filter() {
    let scratch = window(6, 1000);
    let from = |day: f64| format!("--where «stamp >= {}»", 1.7e9 + 86_400.0 * day);
    assert_eq!(assert_exact(&scratch, ""), 6);
    assert_eq!(assert_exact(&scratch, &from(0.5)), 0);
    // These cut through day 1.
    assert_eq!(assert_exact(&scratch, &from(1.003)), 1);
    assert_eq!(assert_exact(&scratch, &from(1.006)), 1);
}

#[test]
fn a_column_that_has_left_its_old_values_loses_no_digits() {
    let scratch = Scratch::new();
    let write = |at: u64, level: f64| {
        let (x, noise) = (Dice::new(at).normals(1000), Dice::new(at + 99).normals(1000));
        let columns = [each(1000, |row| level + x[row]), vec![level / 3.0; 1000]];
        scratch.write(&day(at), &numeric_table(&columns, &each(1000, |row| x[row] + noise[row])));
    };
    (0..4).for_each(|at| write(at, if at == 0 { 1.0 } else { 1e9 }));
    scratch.train(CACHED).exits(0);
    fs::remove_file(scratch.path(&day(0))).unwrap();
    assert_exact(&scratch, "");
    assert_eq!(scratch.aliased(), ["x1"]);
}

#[test]
fn a_damaged_entry_is_made_again() {
    let scratch = window(5, 1000);
    assert_exact(&scratch, "");
    let all = Vec::from_iter(
        entries(&scratch).into_iter().filter(|it| it.to_string_lossy().ends_with(".plain.cached")),
    );
    let mut bytes = fs::read(&all[0]).unwrap();
    bytes[200] ^= 1;
    fs::write(&all[0], bytes).unwrap();
    fs::write(&all[1], "").unwrap();
    let run = scratch.train(CACHED).exits(0).says("entries for 2 files were damaged");
    assert_eq!(run.json()["files_read"], 2);
    assert_eq!(assert_exact(&scratch, ""), 0);
}

#[test]
fn a_kill_while_the_cache_is_written_harms_nothing() {
    let (scratch, mut dice) = (window(60, 500), Dice::new(0));
    let flags = "--exclude own,k";
    let started = Instant::now();
    scratch.train(&format!("{CACHED} {flags}")).exits(0);
    let (took, mut partial) = (started.elapsed(), 0);
    while partial < 5 {
        let _ = fs::remove_dir_all(scratch.path("cache"));
        let running = scratch.start_training(&format!("{CACHED} {flags} --checkpoint-every 2ms"));
        std::thread::sleep(took * dice.below(150) as u32 / 100);
        running.signal(libc::SIGKILL);
        running.finish();
        partial += usize::from((1..58).contains(&assert_exact(&scratch, flags)));
        assert!(entries(&scratch).iter().all(|it| it.extension().unwrap() == "cached"));
    }
}

#[test]
fn short_runs_get_through_a_file_that_takes_longer_than_each() {
    let scratch = Scratch::new();
    (1..3).for_each(|it| scratch.write(&day(it), &day_of_data(it, 200_000)));
    let flags = "--formula abs(y)~. --family poisson";
    for night in 0..2 {
        let stint = || scratch.train(&format!("{CACHED} {flags} --max-time 0s")).status;
        assert!((0..200).any(|_| stint() == 0), "it makes no progress");
        assert!(assert_near(&scratch, flags) <= 1);
        scratch.write(&day(3 + night), &day_of_data(3, 200_000));
    }
}

#[test]
fn the_cache_needs_newton_and_a_folder() {
    let scratch = window(1, 100);
    scratch.train("lake --cache cache").exits(2).says("--solver newton");
    scratch.put("cache", "a file");
    scratch.train(CACHED).exits(1).says("cannot keep a cache there");
}

/// Writes a day of counts, in which `change` may alter the first row's z, level and count.
fn write_counts(
    scratch: &Scratch,
    day: u64,
    rows: usize,
    change: impl Fn(&mut f64, &mut String, &mut f64),
) {
    let mut dice = Dice::new(day);
    let (x, mut z, mut g) =
        (dice.normals(rows), dice.normals(rows), each(rows, |row| format!("g{}", row % 3)));
    let mut y = each(rows, |row| dice.poisson((0.6 * x[row] - 1.0).exp()));
    change(&mut z[0], &mut g[0], &mut y[0]);
    let columns = [("x", floats(&x)), ("z", floats(&z)), ("g", strings(g)), ("y", floats(&y))];
    scratch.write(&format!("lake/day={day}/part.parquet"), &table(columns));
}

#[test]
fn an_outlier_leaves_the_standard_errors_within_a_hundredth() {
    let scratch = Scratch::new();
    for day in 0..28 {
        write_counts(&scratch, day, 300, |z, _, y| {
            if day == 10 {
                (*z, *y) = (60.0, 1.0)
            }
        });
        let errors = |flags: &str| {
            scratch
                .train(&format!(
                    "lake --family poisson --solver newton --where day>={} {flags}",
                    day - 19
                ))
                .exits(0);
            Vec::from_iter(scratch.coefficients().iter().map(|it| number(&it["std_error"])))
        };
        if day >= 19 {
            errors("--cache cache")
                .iter()
                .zip(errors(""))
                .for_each(|(cached, fresh)| assert!((cached / fresh - 1.0).abs() < 0.01, "{day}"));
        }
    }
}

#[test]
fn a_separated_level_costs_only_the_files_that_have_it() {
    let scratch = Scratch::new();
    let night = || {
        scratch.train("lake --family poisson --solver newton --cache cache").exits(0).json()["files_read"].clone()
    };
    (0..12).for_each(|day| write_counts(&scratch, day, 20_000, |_, _, _| {}));
    night();
    write_counts(&scratch, 12, 20_000, |_, g, y| (*g, *y) = ("rare".to_owned(), 0.0));
    assert!(number(&night()) <= 3.0);
    assert_eq!(scratch.coefficients().iter().filter(|it| it["separated"] == true).count(), 1);
}
