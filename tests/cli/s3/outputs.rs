//! Models, checkpoints, history, reports and predictions in S3.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::proxy::{Proxy, Treatment};
use super::{NAME, run, server, start, upload};
use crate::support::*;

/// Returns a lake in S3, and the address beside it for outputs.
fn remote_lake(rows: usize) -> (Scratch, String, String) {
    let scratch = Scratch::new();
    (1..4).for_each(|day| scratch.write(&format!("lake/{day}.parquet"), &day_of_data(day, rows)));
    let lake = format!("s3://{NAME}/{}", upload(&scratch));
    (scratch, lake.clone(), lake + "-out")
}

fn fetch(address: &str) -> Vec<u8> {
    let scratch = Scratch::new();
    run(&scratch, &server(), &format!("publish {address} --model copy.json")).exits(0);
    scratch.bytes("copy.json")
}

fn is_put_of(request: &str, name: &str) -> bool {
    request.starts_with("PUT") && request.contains(&format!("/{name} HTTP"))
}

#[test]
#[ignore = "needs an S3 server"]
fn a_run_that_is_killed_resumes_from_an_empty_disk_to_the_same_bytes() {
    let (scratch, lake, out) = remote_lake(70_000);
    scratch.train("lake --holdout 0.1").exits(0);
    let line = format!(
        "train {lake} --target y --holdout 0.1 --model {out}/m.json --checkpoint-every 0s --json"
    );

    // The third checkpoint stalls, so the run is killed partway.
    let saves = Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counted = saves.clone();
    let proxy = Proxy::new(&server(), move |_, request| {
        match is_put_of(request, "m.json.checkpoint")
            && counted.fetch_add(1, Ordering::Relaxed) >= 2
        {
            true => Treatment::Stall,
            false => Treatment::Pass,
        }
    });
    let (first, second) = (Scratch::new(), Scratch::new());
    let running = start(&first, &proxy.address, &line);
    wait_until(|| saves.load(Ordering::Relaxed) > 2);
    running.signal(libc::SIGKILL);
    running.finish().exits(128 + libc::SIGKILL);

    assert_eq!(run(&second, &server(), &line).exits(0).json()["resumed"], true);
    assert_eq!(fetch(&format!("{out}/m.json")), scratch.bytes("model.json"));
    assert_eq!((first.listing(), second.listing()), (vec![], vec![]));
    assert_eq!(run(&second, &server(), &line).exits(0).json()["resumed"], false);
}

#[test]
#[ignore = "needs an S3 server"]
fn of_two_racing_runs_one_exits_4_and_neither_model_is_lost() {
    let (scratch, lake, out) = remote_lake(500);
    // The first race is to create the model, and the second to replace it.
    for (slow, fast) in [(1, 2), (3, 4)] {
        let line = |l2| {
            format!(
                "train {lake} --target y --l2 {l2} --model {out}/m.json --history {out}/past --json"
            )
        };
        let flags = Arc::new([AtomicBool::new(false), AtomicBool::new(false)]);
        let (shared, [is_held, may_go]) = (flags.clone(), &*flags);
        let proxy = Proxy::new(&server(), move |_, request| {
            if is_put_of(request, "m.json") {
                shared[0].store(true, Ordering::Relaxed);
                wait_until(|| shared[1].load(Ordering::Relaxed));
            }
            Treatment::Pass
        });
        let loser = start(&scratch, &proxy.address, &line(slow));
        wait_until(|| is_held.load(Ordering::Relaxed));
        run(&scratch, &server(), &line(fast)).exits(0);
        may_go.store(true, Ordering::Relaxed);
        assert_eq!(
            loser.finish().exits(4).says("m.json.rejected").json()["error"]["kind"],
            "locked"
        );

        let history =
            run(&scratch, &server(), &format!("history {out}/past --json")).exits(0).json();
        let runs = history["runs"].as_array().unwrap();
        for ((l2, name), kept) in
            [(slow, "m.json.rejected"), (fast, "m.json")].into_iter().zip(runs.iter().rev())
        {
            scratch.train(&format!("lake --l2 {l2}")).exits(0);
            assert_eq!(fetch(&format!("{out}/{name}")), scratch.bytes("model.json"));
            assert_eq!(fetch(kept["model"].as_str().unwrap()), scratch.bytes("model.json"));
            assert_eq!(kept["published"], l2 == fast);
        }
    }
}

#[test]
#[ignore = "needs an S3 server"]
fn a_put_whose_reply_is_lost_does_not_conflict_with_itself() {
    let (scratch, lake, out) = remote_lake(500);
    let has_failed = AtomicBool::new(false);
    let proxy = Proxy::new(&server(), move |_, request| {
        match is_put_of(request, "m.json") && !has_failed.swap(true, Ordering::Relaxed) {
            true => Treatment::Disown,
            false => Treatment::Pass,
        }
    });
    run(&scratch, &proxy.address, &format!("train {lake} --target y --model {out}/m.json"))
        .exits(0);
    assert_eq!(
        proxy.requests.lock().unwrap().iter().filter(|it| is_put_of(it, "m.json")).count(),
        2
    );
}

#[test]
#[ignore = "needs an S3 server"]
fn a_whole_nightly_job_needs_no_disk() {
    let (scratch, lake, out) = remote_lake(200_000);
    let pod = Scratch::new();
    let run = |line: String| run(&pod, &server(), &line);
    for day in 1..4 {
        run(format!(
            "train {lake}/{day}.parquet --target y --update {out}/m.json --model {out}/m.json --holdout 0.1 \
             --max-loss-increase 9 --report {out}/page.html --history {out}/past --history-keep 2"
        ))
        .exits(0);
        scratch
            .train(&format!(
                "lake/{day}.parquet --update model.json --holdout 0.1 --max-loss-increase 9"
            ))
            .exits(0);
    }
    assert_eq!(fetch(&format!("{out}/m.json")), scratch.bytes("model.json"));
    assert_eq!(
        run(format!("history {out}/past --json")).json()["runs"].as_array().unwrap().len(),
        2
    );
    run(format!("train {lake} --target y --warm-start {out}/m.json --model {out}/n.json"))
        .exits(0)
        .says("starting from");

    // This output is sent in parts.
    run(format!("predict {lake} --model {out}/m.json --keep a,b,k,y --output {out}/scores.arrow"))
        .exits(0);
    let evaluation =
        run(format!("evaluate {out}/scores.arrow --model {out}/m.json --json")).exits(0).json();
    assert_close(number(&evaluation["loss"]), scratch.loss("lake"), 1e-12);
    run(format!("predict {lake} --model {out}/m.json --output {lake}/1.parquet"))
        .exits(1)
        .says("one of the inputs");
    run(format!("train {lake} --target y --model {lake}/1.parquet"))
        .exits(1)
        .says("one of the inputs");
    run(format!("train {lake} --target y --model s3://absent/m.json"))
        .exits(1)
        .says("absent/m.json");
    for flag in ["--cache", "--temp-dir"] {
        run(format!("train {lake} --target y --solver newton --model m.json {flag} {out}/x"))
            .exits(2)
            .says(flag);
    }
    assert!(pod.listing().is_empty());
}
