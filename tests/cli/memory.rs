//! The memory limit holds for files whose footers understate them.

#![cfg(target_os = "linux")]

use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::WriterProperties;

use crate::support::*;

/// Runs `line` under a limit of `limit` MiB, and then under each limit that a refusal names, until it succeeds. Every
/// run must keep to its limit. Returns how many were refused.
#[track_caller]
fn refusals(scratch: &Scratch, line: &str, mut limit: u64) -> usize {
    for refused in 0..8 {
        let (run, peak) =
            scratch.start(&format!("{line} --memory-limit {limit}MiB")).finish_watched();
        assert!(peak <= limit, "{peak} MiB under a limit of {limit}: {}", run.stderr);
        if run.status == 0 {
            return refused;
        }
        let run = run.exits(1).says("MiB at least");
        let named = run.stderr.split("--memory-limit ").nth(1).and_then(|it| it.split_once("MiB"));
        let next = named.unwrap().0.parse().unwrap();
        assert!(next > limit, "{}", run.stderr);
        limit = next;
    }
    panic!("no limit did");
}

const TRAIN: &str = "--target y --model model.json --epochs 1";

/// Short texts, and then a thousand of 100 kB.
fn skewed(rows: usize) -> RecordBatch {
    let long = "lorem_ipsum_".repeat(8_000);
    let texts =
        each(rows, |row| if row + 1000 < rows { row.to_string() } else { format!("{long}{row}") });
    table([("s", strings(texts)), ("y", floats(&Dice::new(1).normals(rows)))])
}

#[test]
fn a_few_very_long_values_keep_to_the_limit() {
    let (scratch, rows) = (Scratch::new(), skewed(300_000));
    let plain = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false);
    for settings in [
        plain.clone(),
        plain.clone().set_data_page_size_limit(1 << 30),
        plain.set_column_encoding("s".into(), Encoding::DELTA_BYTE_ARRAY),
    ] {
        scratch.write_parquet("data.parquet", &rows, settings.build());
        assert!(
            refusals(&scratch, "train data.parquet --formula y~I(s=='1') --model model.json", 96)
                > 0
        );
    }
}

#[test]
fn larger_rows_than_were_planned_for_leave_the_same_bytes() {
    let (scratch, mut dice) = (Scratch::new(), Dice::new(2));
    let texts = each(MANY, |row| {
        "word ".repeat(if row / 8192 == 20 { 200 } else { 1 }) + &dice.below(50).to_string()
    });
    let settings = WriterProperties::builder().set_dictionary_enabled(false).build();
    scratch.write_parquet(
        "data.parquet",
        &table([("s", strings(texts)), ("y", floats(&dice.normals(MANY)))]),
        settings,
    );
    scratch.run(&format!("train data.parquet --text s {TRAIN} --memory-limit 8GiB")).exits(0);
    let (ample, scores) = (
        scratch.bytes("model.json"),
        scratch.predictions("data.parquet --keep s --memory-limit 8GiB"),
    );
    refusals(&scratch, &format!("train data.parquet --text s {TRAIN}"), 96);
    assert!(scratch.bytes("model.json") == ample);
    refusals(&scratch, "predict data.parquet --keep s --model model.json --output out.parquet", 64);
    assert_eq!(
        scratch.read_parquet("out.parquet")["prediction"].as_ref(),
        floats(&scores).as_ref()
    );
}

#[test]
fn a_long_text_that_many_rows_share_keeps_to_the_limit() {
    let long = String::from_iter((0..20_000).map(|word| format!("w{word} ")));
    let keys = Int32Array::from(each(60_000, |row| i32::from(row >= 58_000)));
    let texts: ArrayRef = Arc::new(DictionaryArray::new(keys, strings(vec!["short", &long])));
    let scratch = Scratch::new();
    scratch
        .write("data.arrow", &table([("s", texts), ("y", floats(&Dice::new(3).normals(60_000)))]));
    let (run, peak) = scratch
        .start(&format!("train data.arrow --text s {TRAIN} --memory-limit 200MiB"))
        .finish_watched();
    assert!(
        run.exits(1).says("data.arrow").says("at least").stdout.is_empty() && peak <= 200,
        "{peak}"
    );
    assert_eq!(
        refusals(
            &scratch,
            "train data.arrow --formula y~I(s=='short') --where s!='other' --model model.json",
            96
        ),
        0
    );
}

#[test]
fn long_csv_rows_keep_to_the_limit() {
    let (scratch, long) = (Scratch::new(), "ab ".repeat(1_300_000));
    scratch.put(
        "a.csv",
        format!(
            "x,s,y\n{}",
            String::from_iter((0..30).map(|row| format!("{row},{row}{long},{}\n", row % 3)))
        ),
    );
    assert_eq!(refusals(&scratch, &format!("train a.csv --exclude s {TRAIN}"), 96), 0);
    refusals(&scratch, "predict a.csv --keep s --model model.json --output out.parquet", 80);
}

#[test]
fn a_huge_footer_is_refused_before_it_is_parsed() {
    let (scratch, column) = (Scratch::new(), Dice::new(4).normals(1500));
    let settings = WriterProperties::builder()
        .set_max_row_group_row_count(Some(1))
        .set_dictionary_enabled(false);
    scratch.write_parquet(
        "data.parquet",
        &numeric_table(&vec![column.clone(); 100], &column),
        settings.build(),
    );
    assert!(refusals(&scratch, &format!("train data.parquet --features x0 {TRAIN}"), 64) > 0);
}

#[test]
fn a_small_file_is_not_refused_for_memory() {
    let scratch =
        Scratch::with(&table([("x", floats(&[1.0, 2.0, 3.0])), ("y", floats(&[1.0, 2.0, 4.0]))]));
    scratch.train("data.parquet").exits(0);
    let long = "ab ".repeat(100_000);
    scratch.put(
        "a.csv",
        format!("x,s\n{}", String::from_iter((0..40).map(|row| format!("{row},{row}{long}\n")))),
    );
    assert_eq!(
        refusals(&scratch, "predict a.csv --keep s --model model.json --output out.parquet", 128),
        0
    );
}

#[test]
fn a_few_long_levels_cost_no_more_than_their_dictionary() {
    let names = each(5, |level| level.to_string().repeat(4000));
    let keys = Int32Array::from(each(MANY, |row| row as i32 % 5));
    let levels: ArrayRef = Arc::new(DictionaryArray::new(keys, strings(names)));
    let scratch =
        Scratch::with(&table([("k", levels), ("y", floats(&Dice::new(5).normals(MANY)))]));
    assert_eq!(refusals(&scratch, &format!("train data.parquet --solver newton {TRAIN}"), 96), 0);
}

#[test]
fn long_documents_are_not_refused_for_words_that_they_repeat() {
    let mut dice = Dice::new(6);
    let texts =
        each(500, |_| String::from_iter((0..8000).map(|_| format!("word{} ", dice.below(300)))));
    let scratch = Scratch::with(&table([("s", strings(texts)), ("y", floats(&dice.normals(500)))]));
    assert_eq!(refusals(&scratch, &format!("train data.parquet --text s {TRAIN}"), 1024), 0);
}

#[test]
fn wide_csv_files_that_are_opened_together_keep_to_the_limit() {
    let scratch = Scratch::new();
    let (names, ones) =
        (String::from_iter((0..40_000).map(|at| format!(",c{at}"))), ",1".repeat(40_000));
    for file in 0..64 {
        scratch.put(
            &format!("lake/{file}.csv"),
            format!("x,y{names}\n{file},1{ones}\n0,{file}{ones}\n"),
        );
    }
    assert_eq!(refusals(&scratch, &format!("train lake --features x --threads 4 {TRAIN}"), 160), 0);
}

#[test]
fn absorbed_effects_and_clusters_keep_to_the_limit_and_leave_the_same_bytes() {
    let scratch = Scratch::with(&crate::absorbed::panel(1_000_000, 3000, 3000));
    for flags in [
        "y~x+shift|worker+firm --cluster firm,worker",
        "count~x|worker+firm --family poisson",
        "y~x --cluster worker,firm",
    ] {
        let line = format!("train data.parquet --model model.json --formula {flags}");
        scratch.run(&line).exits(0);
        let roomy = scratch.bytes("model.json");
        assert!(refusals(&scratch, &line, 64) > 0);
        assert!(roomy == scratch.bytes("model.json"), "{flags}");
    }
}
