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

#[test]
fn any_threads_and_memory_limit_give_the_same_bytes() {
    let scratch = lake();
    for flags in [
        "--holdout 0.1",
        "--solver gd --epochs 2",
        "--solver gd --batch-size 500 --epochs 2 --features x0,late,k",
    ] {
        let models =
            [(1, "4GiB"), (2, "256MiB"), (2, "4GiB"), (8, "256MiB"), (8, "4GiB"), (8, "4GiB")].map(
                |(threads, limit)| {
                    scratch
                        .train(&format!("lake {flags} --threads {threads} --memory-limit {limit}"))
                        .exits(0);
                    scratch.bytes("model.json")
                },
            );
        assert!(models.iter().all(|model| *model == models[0]), "{flags}");
    }
}

#[test]
fn too_small_a_memory_limit_is_refused_with_one_that_does() {
    let scratch = lake();
    let refusal = scratch.train("lake --memory-limit 1MiB").exits(1).stderr;
    let enough = refusal.split("--memory-limit ").nth(1).unwrap().split(' ').next().unwrap();
    scratch.train(&format!("lake --memory-limit {enough}")).exits(0);
    let tight = scratch.bytes("model.json");
    scratch.train("lake").exits(0);
    assert_eq!(scratch.bytes("model.json"), tight);
}
