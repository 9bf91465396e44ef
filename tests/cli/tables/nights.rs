//! Runs on a table that changes between them: resuming, the cache and updates.

use std::fs;

use super::delta::{Delta, columns, moving, remove, rows};
use crate::support::*;

#[test]
fn a_run_resumes_to_the_same_bytes_on_its_own_version_or_moves_on_if_that_is_gone() {
    let scratch = Scratch::new();
    let table = Delta::new(&scratch, "t");
    let [first, second] = [1, 2].map(|day| table.append("a", day, &rows(0..150_000, day as f64)));
    scratch.train("t").exits(0);
    let whole = scratch.bytes("model.json");
    scratch.train("t --max-time 0s").exits(75);
    table.delete(&first, 0..1000);
    table.commit([
        remove(&second),
        table.write("b", 2, &rows(0..10, 9.0)),
        columns(["id", "size", "y", "day"]),
    ]);
    let report = scratch.train("t --max-time 1h").exits(0).says("on its own version 2").json();
    assert_eq!((&report["resumed"], &report["tables"][0]["version"]), (&true.into(), &2.into()));
    assert_eq!(scratch.bytes("model.json"), whole);

    scratch.train("t --max-time 0s").exits(75);
    table.commit([remove(&table.write("b", 2, &rows(0..10, 9.0)))]);
    fs::remove_file(scratch.path("t/d=2/b.parquet")).unwrap();
    assert_eq!(scratch.train("t --max-time 1h").exits(0).json()["rows_used"], 149_000);

    scratch.train("t --max-time 0s").exits(75);
    table.commit([table.write("c", 2, &rows(0..10, 9.0))]);
    assert_eq!(
        scratch.train("t").exits(0).says("a table has changed").json()["rows_used"],
        149_010
    );
}

#[test]
fn the_cache_reads_a_new_day_and_any_file_whose_meaning_has_changed() {
    let scratch = Scratch::new();
    let table = Delta::new(&scratch, "t");
    let days = each(5, |day| table.append("a", day as u64, &rows(0..500, day as f64)));
    let night = |files_read: usize| {
        scratch.train("t --features x --solver newton").exits(0);
        let exact = scratch.estimates();
        let report = scratch.train("t --features x --solver newton --cache cache").exits(0).json();
        assert_eq!(report["files_read"], files_read);
        scratch
            .estimates()
            .into_iter()
            .zip(exact)
            .for_each(|(got, it)| assert_close(got, it, 1e-9));
    };
    night(5);
    table.append("a", 5, &rows(0..500, 7.0));
    night(1);
    table.delete(&days[2], 0..300);
    night(1);
    table.commit([columns(["x", "id", "y", "day"])]);
    night(6);
}

const UPDATE: &str = "t --features x --update model.json";

#[test]
fn an_update_passes_over_a_compaction_and_reads_the_new_part_of_a_mixed_one() {
    let scratch = Scratch::new();
    let table = Delta::new(&scratch, "t");
    let night = |rows_used: usize| {
        assert_eq!(scratch.train(UPDATE).exits(0).json()["rows_used"], rows_used)
    };
    let [a, b] = [("a", 0), ("b", 100)]
        .map(|(name, from)| table.append(name, 1, &rows(from..from + 100, 2.0)));
    night(200);
    let both = table.write("both", 1, &rows(0..200, 2.0));
    table.commit([remove(&a), remove(&b), both.clone()].map(moving));
    ["a", "b"]
        .iter()
        .for_each(|it| fs::remove_file(scratch.path(&format!("t/d=1/{it}.parquet"))).unwrap());
    night(0);
    let late = table.append("late", 1, &rows(200..230, 2.0));
    table.append("a", 2, &rows(0..50, 5.0));
    table.commit(
        [remove(&both), remove(&late), table.write("all", 1, &rows(0..230, 2.0))].map(moving),
    );
    night(80);
    // The model has followed the log this far, and needs none of it again.
    fs::remove_file(scratch.path("t/d=1/late.parquet")).unwrap();
    table.append("a", 3, &rows(0..20, 1.0));
    night(20);
    let updated = scratch.estimates();
    scratch.train("t --features x").exits(0);
    updated.into_iter().zip(scratch.estimates()).for_each(|(got, it)| assert_close(got, it, 1e-9));
}

#[test]
fn an_update_refuses_a_change_to_learnt_rows_and_not_one_to_new_rows() {
    for is_by_vector in [false, true] {
        let scratch = Scratch::new();
        let table = Delta::new(&scratch, "t");
        let learnt = table.append("a", 1, &rows(0..100, 2.0));
        scratch.train(UPDATE).exits(0);
        table.delete(&table.append("a", 2, &rows(0..100, 2.0)), 0..40);
        assert_eq!(scratch.train(UPDATE).exits(0).json()["rows_used"], 60);
        let before = scratch.bytes("model.json");
        match is_by_vector {
            true => table.delete(&learnt, [3]),
            false => table.commit([remove(&learnt), table.write("b", 1, &rows(0..100, 3.0))]),
        }
        scratch
            .train(UPDATE)
            .exits(1)
            .says("t/d=1/a.parquet: the model has learnt rows of this file");
        assert_eq!(scratch.bytes("model.json"), before);
    }
}

#[test]
fn an_update_takes_new_deletes_after_a_compaction_and_never_forgets_a_new_part_that_it_skipped() {
    let scratch = Scratch::new();
    let table = Delta::new(&scratch, "t");
    let first = table.append("a", 1, &rows(0..100, 2.0));
    scratch.train(UPDATE).exits(0);
    let (other, late) =
        (table.append("a", 2, &rows(0..100, 2.0)), table.append("late", 1, &rows(100..130, 2.0)));
    table.commit(
        [remove(&first), remove(&late), table.write("all", 1, &rows(0..130, 2.0))].map(moving),
    );
    table.delete(&other, 0..40);
    fs::rename(scratch.path("t/d=1/late.parquet"), scratch.path("late")).unwrap();
    scratch.train(UPDATE).exits(1).says("late.parquet: ").says("vacuum");
    assert_eq!(
        scratch.train(&format!("{UPDATE} --skip-bad-files")).exits(0).json()["rows_used"],
        60
    );
    fs::rename(scratch.path("late"), scratch.path("t/d=1/late.parquet")).unwrap();
    assert_eq!(scratch.train(UPDATE).exits(0).json()["rows_used"], 30);
}

#[test]
fn an_update_refuses_a_table_that_may_have_rows_that_it_learnt_in_another_form() {
    let scratch = Scratch::new();
    scratch.write("t/d=1/a.parquet", &numeric_table(&[vec![1.0, 2.0, 4.0]], &[1.0, 3.0, 2.0]));
    scratch.train("t --features x0 --update model.json").exits(0);
    Delta::new(&scratch, "t").append("a", 1, &rows(0..100, 2.0));
    scratch.train(UPDATE).exits(1).says("t: the model has learnt loose files");
    fs::remove_file(scratch.path("model.json")).unwrap();
    scratch.train(UPDATE).exits(0);
    let first = format!("t/_delta_log/{:020}.json", 0);
    scratch.put(
        &first,
        String::from_utf8(scratch.bytes(&first)).unwrap().replace(r#""id":"7""#, r#""id":"8""#),
    );
    scratch.train(UPDATE).exits(1).says("another table of this name");
}
