//! Disks and inputs that fail during a run cost neither the model nor the checkpoint.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use crate::support::*;

const TRAIN: &str = "train lake --target y --model model.json --json";

/// A lake with an older model in place and a checkpoint. Also gives the bytes of that model, and of
/// the one that the run will end with.
fn underway() -> (Scratch, Vec<u8>, Vec<u8>) {
    let scratch = Scratch::new();
    scratch.write("lake/1.parquet", &day_of_data(1, 1000));
    scratch.train("lake").exits(0);
    let new = scratch.bytes("model.json");
    scratch.train("lake --holdout 0.5").exits(0);
    scratch.train("lake --max-time 0s").exits(75);
    let old = scratch.bytes("model.json");
    (scratch, old, new)
}

#[track_caller]
fn assert_finishes(scratch: &Scratch, new: &[u8], resumed: bool) {
    let report = scratch.train("lake").exits(0).json();
    assert!(report["checkpoint_discarded"].is_null());
    assert!(report["resumed"] == true || !resumed);
    assert_eq!(scratch.bytes("model.json"), new);
    assert_eq!(scratch.listing(), ["lake", "model.json"]);
}

#[test]
fn a_write_that_runs_out_of_room_loses_nothing() {
    for (flags, file) in
        [("--checkpoint-every 0s", "model.json.checkpoint: "), ("", "model.json: ")]
    {
        let (scratch, old, new) = underway();
        let checkpoint = scratch.bytes("model.json.checkpoint");
        let limited = ["sh", "-c", "ulimit -f 1 && exec \"$@\"", "sh"];
        scratch
            .start_under(&limited, &format!("{TRAIN} {flags} --quiet"))
            .finish()
            .exits(1)
            .says(file);
        assert_eq!(
            (scratch.bytes("model.json"), scratch.bytes("model.json.checkpoint")),
            (old, checkpoint)
        );
        assert_finishes(&scratch, &new, true);
    }
}

#[test]
#[ignore = "needs strace"]
fn an_error_or_a_kill_at_each_write_sync_and_rename_loses_nothing() {
    for call in ["write", "fsync", "linkat", "rename", "renameat", "unlink"] {
        for fault in ["error=EIO", "signal=KILL"] {
            let mut nth = 1;
            loop {
                let (scratch, old, new) = underway();
                // Each system's C library makes its own choice among the calls that rename.
                let calls = match call {
                    "rename" => "?rename,?renameat2",
                    "renameat" => "?renameat,?renameat2",
                    "unlink" => "?unlink,?unlinkat",
                    call => call,
                };
                let (trace, inject) =
                    (format!("trace={calls}"), format!("inject={calls}:{fault}:when={nth}"));
                let log = tempfile::NamedTempFile::new().unwrap();
                let strace =
                    ["strace", "-o", log.path().to_str().unwrap(), "-e", &trace, "-e", &inject];
                let run = scratch
                    .start_under(&strace, &format!("{TRAIN} --quiet --checkpoint-every 0s"))
                    .finish();
                let log = fs::read_to_string(log.path()).unwrap();
                if !log.contains("INJECTED") && !log.contains("SIGKILL") {
                    run.exits(0);
                    break;
                }
                let model = scratch.bytes("model.json");
                match run.status {
                    0 => assert_eq!(model, new),
                    1 => assert!(model == old && run.stderr.contains("Input/output error")),
                    status => {
                        assert!(status == 128 + libc::SIGKILL && (model == old || model == new))
                    }
                }
                assert_finishes(&scratch, &new, model == old);
                nth += 1;
            }
            assert!(nth > 2, "{call} was made to fail only {} times", nth - 1);
        }
    }
}

#[test]
fn an_input_that_goes_shrinks_or_is_rewritten_mid_run_fails_by_name() {
    type Change = fn(&Scratch, &str);
    let changes: [Change; 3] = [
        |scratch, name| fs::remove_file(scratch.path(name)).unwrap(),
        |scratch, name| {
            File::options().write(true).open(scratch.path(name)).unwrap().set_len(100).unwrap()
        },
        |scratch, name| {
            let file = File::options().write(true).open(scratch.path(name)).unwrap();
            file.write_all_at(&[0; 8], 200_000).unwrap();
        },
    ];
    for name in ["lake/2.parquet", "lake/2.arrow"] {
        for change in changes {
            let (scratch, old, _) = underway();
            scratch.write(name, &day_of_data(2, 200_000));
            let flags = "--tolerance 0 --epochs 1000000 --checkpoint saved --checkpoint-every 0s";
            let running = scratch.start(&format!("{TRAIN} {flags} --quiet"));
            wait_until(|| scratch.path("saved").exists());
            change(&scratch, name);
            running.finish().exits(1).says(name);
            assert_eq!(scratch.bytes("model.json"), old);
            assert!(scratch.path("saved").exists());
        }
    }
}
