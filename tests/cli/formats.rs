//! What a release stored opens in every later one, and what a later one stored is left alone.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ciborium::Value as Cbor;
use streamfit::{BatchSize, Event, Family, Model, Solver, Stage, StdErrors, TrainOptions, Trained};
use twox_hash::XxHash3_64;

use crate::support::*;

const CHECKPOINT: &str = "model.json.checkpoint";

fn files_in(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    let files = entries.filter(|it| it.file_type().is_file()).map(|it| it.into_path());
    files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// The house prices, with the time that they had when the checkpoints were written.
fn houses() -> Scratch {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    let input = File::options().write(true).open(scratch.path("houses.parquet")).unwrap();
    input.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)).unwrap();
    scratch
}

/// The options of the run that wrote the checkpoint fixture of this kind.
fn options(kind: &str, scratch: &Scratch) -> TrainOptions {
    let mut options = TrainOptions::new([scratch.path("houses.parquet")], "price");
    options.model = Some(scratch.path("model.json"));
    match kind {
        "sgd" | "gd" => (options.holdout, options.patience) = (Some(0.2), Some(5)),
        "newton" => {
            (options.solver, options.family) = (Solver::Newton, Family::Gamma);
            options.std_errors = StdErrors::Hc1;
        }
        _ => options.max_levels = 2,
    }
    if kind == "gd" {
        (options.solver, options.epochs) = (Solver::Gd, Some(4));
        options.batch_size = Some(BatchSize::Rows(32.try_into().unwrap()));
    }
    options
}

/// Also returns the training loss of the first epoch that the run itself read.
fn train(options: &TrainOptions) -> (Trained, f64) {
    let (mut has_read, mut first) = (false, None);
    let trained = streamfit::train(options, |event| match event {
        Event::Progress(progress) => has_read |= matches!(progress.stage, Stage::Epoch(_)),
        Event::Epoch(epoch) if has_read => _ = first.get_or_insert(epoch.train_loss),
        _ => {}
    });
    (trained.unwrap(), first.unwrap())
}

fn assert_same_fit(got: &Trained, wanted: &Trained, relative: f64) {
    let [got, wanted] = [got, wanted].map(|it| it.model.summary());
    assert_eq!(got.coefficients.len(), wanted.coefficients.len());
    for (got, wanted) in got.coefficients.iter().zip(&wanted.coefficients) {
        assert_close(got.estimate, wanted.estimate, relative);
    }
}

/// Writes a checkpoint again under `label`, with `edit` applied to its CBOR values.
fn rewritten(bytes: &[u8], label: &str, edit: impl FnOnce(&mut Vec<Cbor>)) -> Vec<u8> {
    let mut body = &bytes[bytes.iter().position(|&it| it == b'\n').unwrap() + 1..bytes.len() - 8];
    let mut values = Vec::new();
    while !body.is_empty() {
        values.push(ciborium::from_reader(&mut body).unwrap());
    }
    edit(&mut values);
    let mut bytes = format!("{label}\n").into_bytes();
    values.iter().for_each(|value| ciborium::into_writer(value, &mut bytes).unwrap());
    bytes.extend(XxHash3_64::oneshot(&bytes).to_le_bytes());
    bytes
}

fn field<'a>(value: &'a mut Cbor, path: &[&str]) -> &'a mut Cbor {
    path.iter().fold(value, |value, &key| {
        &mut value.as_map_mut().unwrap().iter_mut().find(|it| it.0 == key.into()).unwrap().1
    })
}

fn give_another_tag(scratch: &Scratch) {
    let other = rewritten(&scratch.bytes(CHECKPOINT), "streamfit-checkpoint 2", |values| {
        (values[1], values[2]) = ("another tag".into(), "another state".into());
    });
    scratch.put(CHECKPOINT, other);
}

#[test]
fn no_released_fixture_has_changed() {
    let listed = fs::read_to_string(fixture("released.txt")).unwrap();
    let root = fixture("");
    let mut released = files_in(&root);
    let is_versioned =
        |name: &str| name.split("-v").skip(1).any(|it| it.starts_with(char::is_numeric));
    released.retain(|(path, _)| {
        is_versioned(path.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap())
    });
    for (path, bytes) in released {
        let name = path.strip_prefix(&root).unwrap().display();
        let line = format!("{:016x} {name}", XxHash3_64::oneshot(&bytes));
        assert!(listed.lines().any(|it| it == line), "released.txt does not have {line}");
    }
    for line in listed.lines().filter(|line| !line.starts_with('#')) {
        let (hash, name) = line.split_once(' ').unwrap();
        let bytes = fs::read(fixture(name)).expect(name);
        assert_eq!(format!("{:016x}", XxHash3_64::oneshot(&bytes)), hash, "{name} has changed");
    }
}

#[test]
fn a_version_1_model_is_written_back_whole() {
    let scratch = Scratch::new();
    for name in ["model-v1.json", "model-v1-hashed.json"] {
        Model::load(fixture(name)).unwrap().save(scratch.path(name)).unwrap();
        let [stored, written] = [fixture(name), scratch.path(name)].map(|path| {
            serde_json::from_slice::<serde_json::Value>(&fs::read(path).unwrap()).unwrap()
        });
        assert_holds(&written["model"], &stored["model"]);
    }
}

/// Fails unless `written` has every value of `stored`. It may also have defaults filled in.
fn assert_holds(written: &serde_json::Value, stored: &serde_json::Value) {
    match stored {
        serde_json::Value::Object(all) => {
            all.iter().for_each(|(key, it)| assert_holds(&written[key], it))
        }
        serde_json::Value::Array(all) => {
            all.iter().enumerate().for_each(|(at, it)| assert_holds(&written[at], it))
        }
        _ => assert_eq!(written, stored),
    }
}

#[test]
fn a_model_of_a_later_version_is_not_called_damaged_whatever_its_shape() {
    let scratch = Scratch::new();
    scratch.put("model.json", r#"{"format": "streamfit-model", "version": 7, "parts": []}"#);
    let run = scratch.run("summary model.json").exits(1).says("upgrade streamfit");
    assert!(!run.stderr.contains("damaged"));
}

#[test]
fn a_model_of_a_later_version_is_kept_when_training_replaces_it() {
    const LATER: &str = r#"{"format": "streamfit-model", "version": 7, "parts": []}"#;
    let scratch = houses();
    scratch.put("model.json", LATER);
    scratch.train("houses.parquet --target price").exits(0).says("model.json.unreadable");
    assert_eq!(scratch.bytes("model.json.unreadable"), LATER.as_bytes());
    scratch.put("later.json", LATER);
    scratch
        .train("houses.parquet --target price --checkpoint later.json")
        .exits(1)
        .says("is a model");
}

#[test]
fn a_version_1_epoch_that_was_cut_short_keeps_what_it_learnt() {
    // This is how `--max-steps` left a run: the epoch is over, but the next has not begun.
    let scratch = houses();
    let (_, cold_loss) = train(&options("gd", &scratch));
    let stored = fs::read(fixture("checkpoint-v1-gd")).unwrap();
    let cut = rewritten(&stored, "streamfit-checkpoint 1", |values| {
        *field(&mut values[0], &["state", "pass", "counts", "used"]) = 0.into();
        let start = field(&mut values[0], &["state", "solver", "Gd", "epoch_start"]);
        start.as_array_mut().unwrap().fill(0.0.into());
    });
    scratch.put(CHECKPOINT, cut);
    let (resumed, first_loss) = train(&options("gd", &scratch));
    assert!(resumed.report.resumed && first_loss < 0.9 * cold_loss, "{first_loss}, {cold_loss}");
}

#[test]
fn a_checkpoint_under_the_cache_is_not_resumed_with_a_tighter_tolerance() {
    let scratch = houses();
    let flags = "houses.parquet --target price --family gamma --solver newton --cache cache";
    scratch.train(&format!("{flags} --max-time 0s")).exits(75);
    scratch.train(&format!("{flags} --tolerance 1e-6")).exits(0).says("--tolerance for --cache");
}

#[test]
fn version_1_checkpoints_go_on_from_their_coefficients() {
    for (kind, tolerance) in
        [("sgd", 1e-9), ("gd", 1e-9), ("newton", 1e-6), ("online", 2e-3), ("hashed", 2e-3)]
    {
        let scratch = houses();
        let (cold, cold_loss) = train(&options(kind, &scratch));
        scratch.put(CHECKPOINT, fs::read(fixture(&format!("checkpoint-v1-{kind}"))).unwrap());
        let (resumed, first_loss) = train(&options(kind, &scratch));
        assert!(resumed.report.resumed, "{kind}: {:?}", resumed.report.checkpoint_discarded);
        // On so few rows a cold `sgd` or `newton` starts at the optimum, so the next test has those.
        assert!(
            matches!(kind, "sgd" | "newton") || first_loss < 0.9 * cold_loss,
            "{kind}: {first_loss}, {cold_loss}"
        );
        assert_same_fit(&resumed, &cold, tolerance);
        assert_close(resumed.report.train_loss.unwrap(), cold.report.train_loss.unwrap(), 1e-4);
    }
}

#[test]
fn a_version_1_checkpoint_whose_intercept_is_off_starts_with_the_loss_of_that_error() {
    // At the optimum the residuals have a mean of 0, or for Gamma the ratios y / mu a mean of 1.
    // That gives the rise in the mean deviance when the intercept moves.
    for (kind, [solver, stage], error, rise) in [
        ("sgd", ["Sgd", "Descending"], 5000.0, 5000.0 * 5000.0),
        ("newton", ["Newton", "Passing"], 0.1, 2.0 * (0.1 + (-0.1f64).exp_m1())),
    ] {
        let scratch = houses();
        let (cold, least_loss) = train(&options(kind, &scratch));
        let stored = fs::read(fixture(&format!("checkpoint-v1-{kind}"))).unwrap();
        let moved = rewritten(&stored, "streamfit-checkpoint 1", |values| {
            let path = ["state", "solver", solver, "stage", stage, "descent", "coef"];
            let coef = field(&mut values[0], &path);
            let intercept = &mut coef.as_array_mut().unwrap()[0];
            *intercept = (intercept.as_float().unwrap() + error).into();
        });
        scratch.put(CHECKPOINT, moved);
        let (resumed, first_loss) = train(&options(kind, &scratch));
        assert_close(first_loss, least_loss + rise, 1e-4);
        assert_same_fit(&resumed, &cold, 1e-6);
    }
}

#[test]
fn a_state_with_another_tag_goes_on_from_the_header_wherever_it_was_written() {
    let (narrow, wide) = (lake(), wide_lake());
    let runs = ["--holdout 0.1", "--solver gd --epochs 3", OBJECTIVES[0], OBJECTIVES[1]];
    for (scratch, flags) in runs.map(|it| (&narrow, it)).into_iter().chain([(&wide, WIDE[0])]) {
        let flags = format!("lake {flags}");
        let loss = number(&scratch.train(&flags).exits(0).json()["train_loss"]);
        for pauses in [1, 4, 9, 16] {
            if !(0..pauses).all(|_| scratch.train(&format!("{flags} --max-time 0s")).status == 75) {
                break;
            }
            give_another_tag(scratch);
            let report = scratch.train(&flags).exits(0).json();
            assert_eq!(report["resumed"], true);
            assert_close(number(&report["train_loss"]), loss, 1e-3);
        }
    }
}

/// Returns the report of an unbroken run, and the runs that go on from the header at each of its
/// pauses.
fn from_every_header(scratch: &Scratch, flags: &str) -> (serde_json::Value, Vec<Run>) {
    let unbroken = scratch.train(flags).exits(0).json();
    let mut checkpoints = Vec::new();
    while scratch.train(&format!("{flags} --max-time 0s")).status == 75 {
        checkpoints.push(scratch.bytes(CHECKPOINT));
    }
    let resume = |checkpoint| {
        scratch.put(CHECKPOINT, checkpoint);
        give_another_tag(scratch);
        scratch.train(flags).exits(0)
    };
    assert!(checkpoints.len() > 2);
    (unbroken, checkpoints.into_iter().map(resume).collect())
}

#[test]
fn going_on_from_a_header_leaves_a_search_enough_epochs() {
    let scratch = Scratch::with_file(fixture("policies.parquet"));
    let job = "policies.parquet --target claims --features age,value,region --family poisson";
    let (unbroken, resumed) = from_every_header(&scratch, &format!("{job} --epochs 1"));
    for report in resumed.iter().map(Run::json) {
        assert!(number(&report["train_loss"]) <= number(&unbroken["train_loss"]) * (1.0 + 1e-6));
    }
    let job = format!("{job} --solver newton --std-errors hc1");
    let needed = &scratch.train(&job).exits(0).json()["epochs"];
    let (_, resumed) = from_every_header(&scratch, &format!("{job} --epochs {needed}"));
    assert!(resumed.iter().all(|run| run.json()["converged"] == true));
}

#[test]
fn gd_goes_on_from_a_header_to_the_same_last_step() {
    let scratch = houses();
    for rule in ["--epochs 3", "--batch-size 100 --max-steps 40", "--batch-size 50 --patience 1"] {
        let flags = format!("houses.parquet --target price --holdout 0.2 --solver gd {rule}");
        let (unbroken, resumed) = from_every_header(&scratch, &flags);
        // Within epoch 1, mini-batches go on from the latest coefficients, and so take another path.
        let later = resumed.iter().filter(|run| !run.stderr.contains("after 0 epochs"));
        for report in later.map(Run::json) {
            for field in ["epochs", "steps", "stop_reason"] {
                assert_eq!(report[field], unbroken[field], "{rule}");
            }
            assert_close(
                number(&report["validation_loss"]),
                number(&unbroken["validation_loss"]),
                1e-9,
            );
        }
    }
}

#[test]
fn checkpoints_of_a_later_version_are_kept_and_are_not_called_damaged() {
    let scratch = houses();
    for (aside, bytes) in [("unreadable", "one"), ("unreadable2", "two")] {
        let later = format!("streamfit-checkpoint 9\n{bytes}");
        scratch.put(CHECKPOINT, &later);
        let run = scratch.train("houses.parquet --target price").exits(0).says("version 9");
        assert!(!run.stderr.contains("damaged"));
        assert_eq!(scratch.bytes(&format!("{CHECKPOINT}.{aside}")), later.as_bytes());
    }
}

#[test]
fn a_run_on_a_cache_of_another_version_gives_the_right_model_and_deletes_nothing() {
    const CACHED: &str = "houses.parquet --target price --solver newton --cache cache";
    let scratch = houses();
    let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
    for (path, bytes) in files_in(&fixture("cache-v1")) {
        let name = Path::new("cache").join(path.strip_prefix(fixture("cache-v1")).unwrap());
        scratch.put(name.to_str().unwrap(), bytes);
        let folder = File::open(scratch.path(name.parent().unwrap().to_str().unwrap())).unwrap();
        folder.set_modified(long_ago).unwrap();
    }
    // The second run finds the first one's own files, as a later release would have left them.
    for _ in 0..2 {
        let others = files_in(&scratch.path("cache"));
        let run = scratch.train(CACHED).exits(0);
        assert_eq!(
            (run.json()["files_read"].as_u64(), run.stderr.contains("damaged")),
            (Some(1), false)
        );
        scratch.assert_estimates(&expected()["houses"]["estimates"], 1e-9);
        let now = files_in(&scratch.path("cache"));
        assert!(others.iter().all(|(_, bytes)| now.iter().any(|it| it.1 == *bytes)));
        for (path, bytes) in now.into_iter().filter(|it| !others.contains(it)) {
            fs::write(path, rewritten(&bytes, "streamfit-cache 9", |_| {})).unwrap();
        }
    }
}

/// Returns each kind of model that was released in format version 2, with its flags and its first predictions.
fn version_2_runs() -> Vec<(String, String, Vec<f64>)> {
    let runs: serde_json::Map<_, _> =
        serde_json::from_slice(&fs::read(fixture("runs-v2.json")).unwrap()).unwrap();
    let run = |(kind, run): (String, serde_json::Value)| {
        let predictions = run["predictions"].as_array().unwrap().iter().map(number).collect();
        (kind, run["flags"].as_str().unwrap().to_owned(), predictions)
    };
    runs.into_iter().map(run).collect()
}

/// Fails unless the last column that `predict` writes starts with these values.
fn assert_predicts(scratch: &Scratch, expected: &[f64], relative: f64) {
    let written =
        scratch.run("predict houses.parquet --model model.json --output -").exits(0).stdout;
    for (row, &expected) in expected.iter().enumerate() {
        let last = written.lines().nth(1 + row).unwrap().rsplit(',').next().unwrap();
        assert_close(last.parse().unwrap(), expected, relative);
    }
}

#[test]
fn version_2_models_predict_as_they_did() {
    let scratch = houses();
    for (kind, _, predictions) in version_2_runs() {
        scratch.put("model.json", fs::read(fixture(&format!("model-v2-{kind}.json"))).unwrap());
        assert_predicts(&scratch, &predictions, 1e-12);
    }
}

#[test]
fn version_2_checkpoints_go_on_from_their_first_epoch() {
    for (kind, flags, predictions) in version_2_runs() {
        let scratch = houses();
        scratch.put(CHECKPOINT, fs::read(fixture(&format!("checkpoint-v2-{kind}"))).unwrap());
        scratch.train(&format!("houses.parquet {flags}")).exits(0).says("after 1 epoch");
        assert_predicts(&scratch, &predictions, 1e-3);
    }
}

#[test]
fn a_run_on_a_version_2_cache_gives_the_right_model() {
    let scratch = houses();
    for (path, bytes) in files_in(&fixture("cache-v2")) {
        scratch.put(path.strip_prefix(fixture("")).unwrap().to_str().unwrap(), bytes);
    }
    let run =
        scratch.train("houses.parquet --target price --solver newton --cache cache-v2").exits(0);
    assert!(!run.stderr.contains("damaged"));
    scratch.assert_estimates(&expected()["houses"]["estimates"], 1e-9);
}
