//! Threads and memory never change the model's bytes.

use crate::support::*;

fn lake() -> Scratch {
    let scratch = Scratch::new();
    let mut dice = Dice::new(1);
    for (file, rows) in [230_000, 700, 70_000].into_iter().enumerate() {
        let mut columns = each(60, |at| (format!("x{at}"), floats(&dice.normals(rows))));
        let late = each(rows, |row| if row < 100_000 { f64::NAN } else { (row % 1000) as f64 });
        let level =
            each(rows, |row| (row % 9 > 0).then(|| format!("k{}", dice.below(2 + row / 5000))));
        columns.push(("late".to_owned(), floats(&late)));
        columns.push(("k".to_owned(), strings(level)));
        columns.push(("y".to_owned(), floats(&dice.normals(rows))));
        let extension = if file == 0 { "parquet" } else { "arrow" };
        scratch.write(&format!("lake/{file}.{extension}"), &table(columns));
    }
    scratch
}

/// Each of `runs` is a number of threads and a memory limit.
fn assert_same_bytes(scratch: &Scratch, flags: &str, runs: &[(usize, &str)]) {
    let models = Vec::from_iter(runs.iter().map(|(threads, limit)| {
        scratch.train(&format!("lake {flags} --threads {threads} --memory-limit {limit}")).exits(0);
        scratch.bytes("model.json")
    }));
    assert!(models.iter().all(|model| *model == models[0]), "{flags}");
}

#[test]
fn any_threads_and_memory_limit_give_the_same_bytes() {
    let scratch = lake();
    for flags in [
        "--holdout 0.1",
        "--solver newton",
        "--solver gd --epochs 2",
        "--solver gd --batch-size 500 --epochs 2 --features x0,late,k",
    ] {
        let runs =
            [(1, "4GiB"), (2, "256MiB"), (2, "4GiB"), (8, "256MiB"), (8, "4GiB"), (8, "4GiB")];
        assert_same_bytes(&scratch, flags, &runs);
    }
}

#[test]
fn so_does_every_family_and_penalty_and_so_do_hashed_text_and_list_columns() {
    let (narrow, wide) = (crate::support::lake(), wide_lake());
    let runs = OBJECTIVES.into_iter().chain(MORE_OBJECTIVES).map(|flags| (&narrow, flags));
    for (scratch, flags) in runs.chain(WIDE.map(|flags| (&wide, flags))) {
        // The standard errors of a mixed model need room to factorise.
        let tight = if flags.contains('|') { "640MiB" } else { "256MiB" };
        assert_same_bytes(scratch, flags, &[(1, "4GiB"), (2, tight), (8, "4GiB")]);
    }
}

#[test]
fn newton_makes_room_as_levels_turn_up_and_gives_the_same_bytes_in_the_least_memory() {
    let mut dice = Dice::new(2);
    let level = each(MANY, |row| format!("k{}", dice.below(2 + row / 200)));
    let scratch =
        Scratch::with(&table([("k", strings(level)), ("y", floats(&dice.normals(MANY)))]));
    let flags = "data.parquet --solver newton --max-levels 2000";
    scratch.train(&format!("{flags} --threads 8")).exits(0);
    let (roomy, mut limit) = (scratch.bytes("model.json"), "1MiB".to_owned());
    for refusals in 0.. {
        let run = scratch.train(&format!("{flags} --memory-limit {limit}"));
        if run.status == 0 {
            assert!((2..10).contains(&refusals));
            break;
        }
        limit = limit_that_would_do(run);
    }
    assert_eq!(scratch.bytes("model.json"), roomy);
}

fn limit_that_would_do(refusal: Run) -> String {
    let said = refusal.exits(1).stderr;
    said.split("--memory-limit ").nth(1).unwrap().split(' ').next().unwrap().to_owned()
}

#[test]
fn too_small_a_memory_limit_is_refused_with_one_that_does() {
    let scratch = lake();
    let enough = limit_that_would_do(scratch.train("lake --memory-limit 1MiB"));
    scratch.train(&format!("lake --memory-limit {enough}")).exits(0);
    let tight = scratch.bytes("model.json");
    scratch.train("lake").exits(0);
    assert_eq!(scratch.bytes("model.json"), tight);
}
