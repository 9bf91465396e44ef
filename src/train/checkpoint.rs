//! Checkpoints: what one holds, and whether a run may go on from it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::inputs::{self, Identity, Input};
use super::state::State;
use crate::error::{Result, counted, listed};
use crate::event::{Event, Observer};
use crate::options::{BatchSize, TrainOptions};
use crate::store::{CheckpointFile, Loaded};

/// The contents of a checkpoint file. A change to the types in it is a new version of the format,
/// unless it only adds a field that has a default.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint<'a> {
    /// See [`settings`].
    pub settings: BTreeMap<String, String>,
    pub files: Cow<'a, [Identity]>,
    /// A hash of the plan in which the state's position is counted.
    pub plan: u64,
    pub state: Cow<'a, State>,
}

/// How a run begins.
pub enum Start {
    Fresh,
    /// There was a checkpoint, which is of no use for this reason.
    Discarded(String),
    Resumed {
        state: Box<State>,
        plan: u64,
    },
}

/// The options that can change the result, by flag. Those at their defaults are left out, so that
/// an option added by a later release does not set a checkpoint at odds with it.
pub fn settings(options: &TrainOptions) -> BTreeMap<String, String> {
    let defaults = every_setting(&TrainOptions::new(&options.inputs, ""));
    let chosen = every_setting(options).into_iter().zip(defaults).filter(|(it, usual)| it != usual);
    chosen.map(|((flag, value), _)| (flag.to_owned(), value.to_string())).collect()
}

fn every_setting(options: &TrainOptions) -> Vec<(&'static str, Value)> {
    // With no `..`, a new option can't be forgotten here.
    let TrainOptions {
        inputs: _,
        validate: _,
        model: _,
        resources: _,
        checkpoints: _,
        target,
        formula,
        family,
        positive,
        weight,
        offset,
        exposure,
        l1,
        l2,
        std_errors,
        features,
        exclude,
        categorical,
        intercept,
        missing,
        max_levels,
        hash_bits,
        text,
        solver,
        epochs,
        tolerance,
        batch_size,
        learning_rate,
        schedule,
        decay,
        standardize,
        stop_gradient,
        stop_loss_change,
        max_steps,
        seed,
        shuffle,
        holdout,
        patience,
    } = options;
    let batch_rows = match batch_size {
        Some(BatchSize::Rows(rows)) => Some(rows),
        Some(BatchSize::Full) | None => None,
    };
    vec![
        ("--target", json!(target)),
        ("--formula", json!(formula)),
        ("--family", json!(family)),
        ("--positive", json!(positive)),
        ("--weight", json!(weight)),
        ("--offset", json!(offset)),
        ("--exposure", json!(exposure)),
        ("--l1", json!(l1)),
        ("--l2", json!(l2)),
        ("--std-errors", json!(std_errors)),
        ("--features", json!(features)),
        ("--exclude", json!(exclude)),
        ("--categorical", json!(categorical)),
        ("--no-intercept", json!(!intercept)),
        ("--missing", json!(missing)),
        ("--max-levels", json!(max_levels)),
        ("--hash-bits", json!(hash_bits)),
        ("--text", json!(text)),
        ("--solver", json!(solver)),
        ("--epochs", json!(epochs)),
        ("--tolerance", json!(tolerance)),
        ("--batch-size", json!(batch_rows)),
        ("--learning-rate", json!(learning_rate)),
        ("--schedule", json!(schedule)),
        ("--decay", json!(decay)),
        ("--no-standardize", json!(!standardize)),
        ("--stop-gradient", json!(stop_gradient)),
        ("--stop-loss-change", json!(stop_loss_change)),
        ("--max-steps", json!(max_steps)),
        ("--seed", json!(seed)),
        ("--no-shuffle", json!(!shuffle)),
        ("--holdout", json!(holdout)),
        ("--patience", json!(patience)),
    ]
}

/// Decides how the run begins. If it resumes, `inputs` become the checkpoint's own files.
pub fn resume(
    file: &CheckpointFile,
    options: &TrainOptions,
    inputs: &mut Vec<Input>,
    observer: Observer,
) -> Result<Start> {
    let Loaded { contents, faults } = file.load::<Checkpoint>()?;
    let reason = match contents.map(|checkpoint| (fit_to(&checkpoint, options, inputs), checkpoint))
    {
        None if faults.is_empty() => return Ok(Start::Fresh),
        None => faults.join(", and "),
        Some((Err(reason), _)) => reason,
        Some((Ok(places), checkpoint)) => {
            for fault in faults {
                observer(Event::Warning(format!("{fault}; using the checkpoint before it")));
            }
            keep_only(&places, inputs, observer);
            return Ok(Start::Resumed {
                state: checkpoint.state.into_owned().into(),
                plan: checkpoint.plan,
            });
        }
    };
    observer(Event::Warning(format!("starting afresh, not from the checkpoint: {reason}")));
    Ok(Start::Discarded(reason))
}

/// Where the checkpoint's files are among `inputs`, or why it is of some other run.
fn fit_to(
    checkpoint: &Checkpoint,
    options: &TrainOptions,
    inputs: &[Input],
) -> std::result::Result<Vec<usize>, String> {
    let (before, now) = (&checkpoint.settings, &settings(options));
    if let Some(flag) = before.keys().chain(now.keys()).find(|&it| before.get(it) != now.get(it)) {
        let [before, now] =
            [before, now].map(|all| all.get(flag).map_or("the default", String::as_str));
        return Err(format!("{flag} has changed from {before} to {now}"));
    }
    let places = inputs::locate(&checkpoint.files, inputs)?;
    // Validation files may be added like any others, but a run can't begin to have them halfway.
    if !options.validate.is_empty() && !checkpoint.files.iter().any(|file| file.validates) {
        return Err("--validate has been added".to_owned());
    }
    Ok(places)
}

fn keep_only(places: &[usize], inputs: &mut Vec<Input>, observer: Observer) {
    let mut all: Vec<Option<Input>> = inputs.drain(..).map(Some).collect();
    inputs.extend(places.iter().filter_map(|&at| all[at].take()));
    let added: Vec<_> = all.into_iter().flatten().map(|input| input.found.path).collect();
    if !added.is_empty() {
        observer(Event::Warning(format!(
            "finishing the checkpoint's own files, and leaving {} added since for the next run: {}",
            counted(added.len() as u64, "file"),
            listed(&added),
        )));
    }
}
