//! `--history`, `history` and `publish`.

use serde_json::{Value, json};

use crate::support::*;

fn runs(scratch: &Scratch) -> Vec<Value> {
    scratch.run("history lake/past --json").exits(0).json()["runs"].as_array().unwrap().clone()
}

fn night(scratch: &Scratch, day: u64, flags: &str) -> Run {
    scratch.write(&format!("lake/{day}.parquet"), &day_of_data(day, 2000));
    scratch.train(&format!("lake --where b>-{day} --holdout 0.2 --history lake/past {flags}"))
}

#[test]
fn a_night_can_be_traced_and_rolled_back() {
    let scratch = Scratch::new();
    night(&scratch, 1, "").exits(0);
    let first = scratch.bytes("model.json");
    assert!(!night(&scratch, 2, "").exits(0).stderr.contains("ignoring"));
    night(&scratch, 3, "--max-loss 0").exits(3);
    night(&scratch, 4, "--weight absent").exits(1);
    let all = runs(&scratch);
    assert_eq!(Vec::from_iter(all.iter().map(|it| &it["published"])), [true, true, false, false]);
    assert_eq!(
        (&all[1]["options"]["--where"], &all[1]["inputs"]),
        (&json!("b>-2"), &json!(["lake/1.parquet", "lake/2.parquet"]))
    );
    assert_eq!(
        scratch.bytes(all[2]["model"].as_str().unwrap()),
        scratch.bytes("model.json.rejected")
    );
    assert!(all[3]["model"].is_null() && all[3]["error"].as_str().unwrap().contains("absent"));
    assert!(scratch.run("history lake/past").exits(0).stdout.contains("loss_too_high"));

    let publish = format!(
        "publish {} --model model.json --history lake/past",
        all[0]["model"].as_str().unwrap()
    );
    scratch.run(&publish).exits(0);
    assert_eq!(scratch.bytes("model.json"), first);
    assert_eq!(runs(&scratch)[4]["validation_loss"], all[0]["validation_loss"]);
}

#[test]
fn the_history_is_bounded_but_keeps_the_live_model() {
    let scratch = Scratch::new();
    for day in 1..7 {
        night(
            &scratch,
            day,
            &format!("--history-keep 3 --max-loss {}", if day < 3 { 100 } else { 0 }),
        );
    }
    let all = runs(&scratch);
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| &it["options"]["--where"])),
        ["b>-2", "b>-5", "b>-6"]
    );
    assert_eq!(scratch.bytes(all[0]["model"].as_str().unwrap()), scratch.bytes("model.json"));
    assert_eq!(scratch.path("lake/past").read_dir().unwrap().count(), 6);
}

#[test]
fn publish_takes_only_a_model_and_waits_its_turn() {
    let scratch = Scratch::new();
    night(&scratch, 1, "").exits(0);
    let live = scratch.bytes("model.json");
    scratch.put("cut.json", &live[..200]);
    scratch.put("copy.json", &live);
    scratch.run("publish cut.json --model model.json").exits(1).says("cut.json");
    scratch.run("publish copy.json --model lake/1.parquet").exits(1);
    let lock = scratch.create("model.json.lock");
    lock.lock().unwrap();
    scratch.run("publish copy.json --model model.json").exits(4);
    assert_eq!(scratch.bytes("model.json"), live);
}

#[test]
fn a_job_of_several_nights_keeps_the_date_that_it_began_with() {
    let (scratch, today) = (Scratch::new(), chrono::Utc::now().date_naive());
    for (at, day) in (today - chrono::Days::new(3)).iter_days().take(7).enumerate() {
        scratch.write(&format!("lake/day={day}/a.parquet"), &day_of_data(1, 100_000 + at));
    }
    // These two zones are 26 hours apart, so the second is always on a later date.
    let run = |zone: &str, flags: &str| {
        let line = format!(
            "train lake --target y --model m.json --json --where «day = current_date - 1» {flags}"
        );
        scratch.start_under(&["env", &format!("TZ={zone}")], &line).finish()
    };
    let rows = |run: Run| run.exits(0).json()["rows_used"].as_u64().unwrap();
    let (early, late) = (rows(run("AAA12", "")), rows(run("BBB-14", "")));
    assert!(early < late);
    for (flags, expected) in [("--max-time 1h", early), ("", late)] {
        run("AAA12", "--max-time 0s").exits(75);
        assert_eq!(rows(run("BBB-14", flags)), expected);
    }
}
