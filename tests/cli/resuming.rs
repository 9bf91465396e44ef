//! However a run is stopped, the same command finishes it with the same bytes.

use std::fs;
use std::time::{Duration, Instant};

use crate::support::*;

const SOLVERS: [&str; 4] = [
    "--holdout 0.1",
    "--holdout 0.1 --tolerance 0 --epochs 4 --patience 9",
    "--holdout 0.1 --solver gd --epochs 6",
    "--holdout 0.1 --solver gd --batch-size 100 --epochs 3 --schedule inverse-sqrt",
];
const TRAIN: &str = "train lake --target y --model model.json --json";
/// Long enough that only a signal ends it.
const ENDLESS: &str = "--tolerance 0 --epochs 1000000";
const CHECKPOINT: &str = "model.json.checkpoint";

/// The bytes of a run with no checkpoints, and how long it took. It leaves no model.
fn unbroken(scratch: &Scratch, flags: &str) -> (Vec<u8>, Duration) {
    let started = Instant::now();
    scratch.train(&format!("lake {flags} --no-checkpoint")).exits(0);
    let (bytes, took) = (scratch.bytes("model.json"), started.elapsed());
    fs::remove_file(scratch.path("model.json")).unwrap();
    (bytes, took)
}

/// Leaves a checkpoint partway through epoch 1, and the one before it.
fn pause(scratch: &Scratch) {
    (0..5).for_each(|_| drop(scratch.train("lake --max-time 0s").exits(75)));
}

#[test]
fn a_hundred_kills_at_random_moments_change_no_byte() {
    kill_at_random(&lake(), &SOLVERS, 25);
}

#[test]
fn nor_do_kills_in_any_family_or_under_any_penalty() {
    kill_at_random(&lake(), &OBJECTIVES, 6);
}

#[test]
fn nor_do_kills_with_a_shape_classes_or_groups() {
    kill_at_random(&lake(), &MORE_OBJECTIVES, 6);
}

#[test]
fn nor_do_kills_with_hashed_text_and_list_columns() {
    kill_at_random(&wide_lake(), &WIDE, 10);
}

fn kill_at_random(scratch: &Scratch, runs: &[&str], least_kills: usize) {
    let mut dice = Dice::new(0);
    for flags in runs {
        let (bytes, took) = unbroken(scratch, flags);
        let (mut kills, mut resumes) = (0, 0);
        while kills < least_kills || resumes == 0 {
            // Lives lengthen, so that the run ends even if the machine has slowed.
            for life in 1.. {
                let (threads, every) = ([1, 2, 8][dice.below(3)], ["0s", "5ms"][dice.below(2)]);
                let running = scratch.start_training(&format!(
                    "lake {flags} --threads {threads} --checkpoint-every {every}"
                ));
                std::thread::sleep(took * dice.below(20 + 5 * life) as u32 / 100);
                running.signal(libc::SIGKILL);
                let run = running.finish();
                assert!(fs::read(scratch.path("model.json")).map_or(true, |model| model == bytes));
                if run.status != 128 + libc::SIGKILL {
                    let report = run.exits(0).json();
                    assert!(report["checkpoint_discarded"].is_null());
                    assert_eq!(report["rows_read"], 280_000);
                    resumes += usize::from(report["resumed"] == true);
                    break;
                }
                kills += 1;
            }
            let left = scratch.listing().into_iter().filter(|name| !name.starts_with("earlier."));
            assert_eq!(Vec::from_iter(left), ["lake", "model.json"]);
            fs::remove_file(scratch.path("model.json")).unwrap();
        }
    }
}

#[test]
fn a_loop_of_short_runs_finishes_with_the_unbroken_bytes() {
    let (narrow, wide) = (lake(), wide_lake());
    let runs = SOLVERS.into_iter().chain(OBJECTIVES).map(|flags| (&narrow, flags));
    for (scratch, flags) in runs.chain([(&wide, WIDE[0]), (&wide, WIDE[1])]) {
        let (bytes, _) = unbroken(scratch, flags);
        let mut lives = 0;
        while !scratch.path("model.json").exists() {
            let run =
                scratch.train(&format!("lake {flags} --max-time 1ms --threads {}", 1 + lives % 3));
            assert_eq!(run.json()["resumed"], lives > 0);
            assert_eq!(run.json()["stop_reason"] == "max_time", run.status == 75);
            lives += 1;
            assert!(lives < 400, "it makes no progress");
        }
        assert!(lives > 5);
        assert_eq!(scratch.bytes("model.json"), bytes);
        fs::remove_file(scratch.path("model.json")).unwrap();
    }
}

#[test]
fn resuming_reads_only_the_files_that_are_left() {
    let scratch = lake();
    let flags = "lake --no-shuffle --epochs 1";
    while number(&scratch.train(&format!("{flags} --max-time 0s")).exits(75).json()["rows_read"])
        < 210_000.0
    {}
    let report = scratch.train(flags).exits(0).json();
    assert_eq!((&report["files_read"], &report["rows_read"]), (&1.into(), &280_000.into()));
}

#[test]
fn a_signal_writes_a_checkpoint_and_exits_75() {
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let scratch = lake();
        let running = scratch.start(&format!("{TRAIN} {ENDLESS} --checkpoint-every 0s"));
        wait_until(|| scratch.path(CHECKPOINT).exists());
        running.signal(signal);
        assert_eq!(running.finish().exits(75).json()["stop_reason"], "signal");
        assert_eq!(
            scratch.train(&format!("lake {ENDLESS} --max-time 0s")).exits(75).json()["resumed"],
            true
        );
    }
}

#[test]
fn a_second_signal_exits_at_once() {
    let scratch = lake();
    let running = scratch.start(&format!("{TRAIN} {ENDLESS}"));
    wait_until(|| scratch.path("model.json.lock").exists());
    // While it is stopped, both wait to be delivered together.
    for signal in [libc::SIGSTOP, libc::SIGTERM, libc::SIGINT, libc::SIGCONT] {
        running.signal(signal);
    }
    assert!(running.finish().status > 128);
}

#[test]
fn a_signal_that_a_wrapper_repeats_counts_once() {
    let scratch = lake();
    let running = scratch.start(&format!("{TRAIN} {ENDLESS}"));
    wait_until(|| scratch.path("model.json.lock").exists());
    for _ in 0..3 {
        running.signal(libc::SIGTERM);
        std::thread::sleep(Duration::from_micros(200));
    }
    running.finish().exits(75);
}

#[test]
fn a_second_run_exits_4_until_the_first_dies() {
    let scratch = lake();
    let first = scratch.start(&format!("{TRAIN} {ENDLESS} --checkpoint-every 0s"));
    wait_until(|| scratch.path(CHECKPOINT).exists());
    let refusal = scratch.train("lake").exits(4).says("another run is using it: process ").json();
    assert_eq!(refusal["error"]["kind"], "locked");
    scratch.train("lake --no-checkpoint").exits(4);
    scratch
        .run(&format!("train lake --target y --model other.json --checkpoint {CHECKPOINT}"))
        .exits(4);
    scratch.run("train lake --target y --model other.json").exits(0);
    first.signal(libc::SIGKILL);
    first.finish();
    scratch.train("lake --no-checkpoint").exits(0).says("leaving model.json.checkpoint");
    fs::copy(scratch.path("model.json"), scratch.path(".model.json.backup")).unwrap();
    scratch.train("lake").exits(0);
    assert_eq!(scratch.listing(), [".model.json.backup", "lake", "model.json", "other.json"]);
}

#[test]
fn no_checkpoint_warns_of_one_that_a_kill_caught_between_its_renames() {
    let scratch = lake();
    pause(&scratch);
    fs::rename(scratch.path(CHECKPOINT), scratch.path("model.json.checkpoint.previous")).unwrap();
    scratch.train("lake --no-checkpoint").exits(0).says("leaving model.json.checkpoint");
}

#[test]
fn under_max_time_files_added_since_are_left_for_the_next_run() {
    let scratch = lake();
    let (bytes, _) = unbroken(&scratch, "");
    pause(&scratch);
    scratch.write("lake/0.parquet", &day_of_data(0, 500).project(&[3, 1, 0, 2]).unwrap());
    let report = scratch.train("./lake --max-time 1h").exits(0).says("0.parquet").json();
    assert_eq!((&report["resumed"], &report["files"]), (&true.into(), &4.into()));
    assert_eq!(scratch.bytes("model.json"), bytes);
    assert_eq!(scratch.train("lake").exits(0).json()["files"], 5);
}

#[test]
fn a_changed_option_is_named_and_training_starts_afresh() {
    for (flags, reason) in
        [("--seed 5", "--seed has changed"), ("--exclude b", "--exclude has changed")]
    {
        let scratch = lake();
        pause(&scratch);
        let (bytes, _) = unbroken(&scratch, flags);
        let report = scratch.train(&format!("lake {flags}")).exits(0).says(reason).json();
        assert!(report["checkpoint_discarded"].as_str().unwrap().contains(reason));
        assert_eq!((&report["resumed"], scratch.bytes("model.json")), (&false.into(), bytes));
    }
}

#[test]
fn when_the_rows_change_the_model_is_of_those_that_are_asked_for_now() {
    type Change = fn(&Scratch);
    let changes: [(Change, &str, &str); 5] = [
        (
            |scratch| scratch.write("lake/2.parquet", &day_of_data(9, 70_000)),
            "",
            "2.parquet has changed",
        ),
        (
            |scratch| scratch.write("lake/5.parquet", &day_of_data(9, 70_000)),
            "",
            "5.parquet has been added",
        ),
        (
            |scratch| fs::remove_file(scratch.path("lake/3.parquet")).unwrap(),
            "--max-time 1h",
            "3.parquet is gone",
        ),
        (|_| {}, "--where b>0 --max-time 1h", "--where has changed"),
        (|_| {}, "--validate lake/4.parquet", "--validate has been added"),
    ];
    for (change, flags, reason) in changes {
        let scratch = lake();
        pause(&scratch);
        change(&scratch);
        let report = scratch.train(&format!("lake {flags}")).exits(0).says(reason).json();
        let estimates = scratch.estimates();
        let exact = scratch.train(&format!("lake {flags} --solver newton")).exits(0).json();
        assert_eq!((&report["resumed"], &report["rows_used"]), (&true.into(), &exact["rows_used"]));
        for (estimate, exact) in estimates.iter().zip(scratch.coefficients()) {
            assert!(
                (estimate - number(&exact["estimate"])).abs() < 0.1 * number(&exact["std_error"]),
                "{reason}"
            );
        }
    }
}

#[test]
fn a_job_that_its_lake_outruns_says_so_on_the_third_night() {
    let scratch = lake();
    pause(&scratch);
    for (day, status) in [(1, 75), (2, 75), (3, 1)] {
        fs::remove_file(scratch.path(&format!("lake/{day}.parquet"))).unwrap();
        scratch.write(&format!("lake/{}.parquet", day + 4), &day_of_data(day, 70_000));
        let run = scratch.train("lake --max-time 0s").exits(status);
        assert_eq!(run.stderr.contains("may never finish"), status == 1);
    }
    assert_eq!(scratch.train("lake").exits(0).json()["resumed"], true);
}

#[test]
fn a_killed_run_leaves_no_page_that_passes_for_its_own() {
    let scratch = lake();
    scratch.train("lake --report report.html").exits(0);
    let running =
        scratch.start(&format!("{TRAIN} {ENDLESS} --checkpoint-every 0s --report report.html"));
    wait_until(|| scratch.path(CHECKPOINT).exists());
    running.signal(libc::SIGKILL);
    running.finish();
    assert!(String::from_utf8(scratch.bytes("report.html")).unwrap().contains("it was killed"));
}

#[test]
fn a_damaged_checkpoint_gives_way_to_the_one_before_and_then_to_a_fresh_start() {
    let scratch = lake();
    let (bytes, _) = unbroken(&scratch, "");
    let cut_short = |bytes: &mut Vec<u8>| bytes.truncate(bytes.len() - 1);
    let one_bit = |bytes: &mut Vec<u8>| bytes[900] ^= 1;
    for damage in [cut_short, one_bit] {
        for names in [&[CHECKPOINT][..], &[CHECKPOINT, "model.json.checkpoint.previous"]] {
            pause(&scratch);
            for name in names {
                let mut contents = scratch.bytes(name);
                damage(&mut contents);
                fs::write(scratch.path(name), contents).unwrap();
            }
            let report = scratch.train("lake").exits(0).says("checkpoint is damaged").json();
            assert_eq!(report["resumed"], names.len() == 1);
            assert_eq!(report["checkpoint_discarded"].is_null(), names.len() == 1);
            assert_eq!(scratch.bytes("model.json"), bytes);
        }
    }
}

#[test]
fn a_file_named_as_the_checkpoint_by_mistake_is_not_lost() {
    let scratch = lake();
    fs::write(scratch.path("notes.txt"), "precious").unwrap();
    scratch.train("lake --checkpoint notes.txt").exits(0).says("notes.txt.unreadable");
    assert_eq!(scratch.bytes("notes.txt.unreadable"), b"precious");
    scratch.train("lake --checkpoint lake/1.parquet").exits(1).says("one of the inputs");
    std::os::unix::fs::symlink(".", scratch.path("here")).unwrap();
    for path in ["./model.json", "here/model.json", "lake/../model.json.rejected"] {
        scratch.train(&format!("lake --checkpoint {path}")).exits(2);
    }
    scratch
        .run("train lake --target y --model new.json --checkpoint model.json")
        .exits(1)
        .says("it is a model");
}

#[test]
fn a_model_inside_its_input_folder_draws_no_warning() {
    let scratch = lake();
    for _ in 0..2 {
        assert_eq!(scratch.run("train lake --target y --model lake/m.json -q").exits(0).stderr, "");
    }
}
