//! Checkpoints: what one holds, and whether a run may go on from it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::inputs::{self, Input, Selection};
use super::state::State;
use crate::error::{Result, counted, listed};
use crate::event::{Event, Observer};
use crate::filter::{Conditions, Filters};
use crate::source::{Access, Found, Skipped};
use crate::spec::{BatchSize, CsvOptions, InputOptions, TrainOptions};
use crate::store::{Checkpoint, CheckpointFile, Header, Loaded};

pub const STATE_TAG: &str = "state 1";

/// How a run begins.
pub enum Start {
    Fresh,
    /// There was a checkpoint, which is of no use for this reason.
    Discarded(String),
    Resumed(Box<Checkpoint<(u64, State)>>),
}

/// The options that can change the result, by flag.
pub fn settings(options: &TrainOptions) -> BTreeMap<String, String> {
    let all = every_setting(options).into_iter().filter(|it| !it.1.is_null());
    all.map(|(flag, value)| (flag.to_owned(), value.to_string())).collect()
}

fn every_setting(options: &TrainOptions) -> Vec<(&'static str, Value)> {
    // With no `..`, a new option can't be forgotten here.
    let TrainOptions {
        inputs: _,
        validate: _,
        validate_where: _,
        input,
        model: _,
        resources: _,
        checkpoints: _,
        max_loss_increase: _,
        report: _,
        cluster: _,
        assignment: _,
        warm_start,
        cache,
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
    // A checkpoint has its own filters and its own files.
    let InputOptions { filter: _, skip_bad_files: _, s3_instance_credentials: _, frames: _, csv } =
        input;
    let CsvOptions { delimiter, decimal, encoding, quoting, header_line, null: nulls, date_format } =
        csv;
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
        (
            "--tolerance",
            json!(tolerance.unwrap_or(if *solver == crate::spec::Solver::Newton {
                1e-6
            } else {
                0.05
            })),
        ),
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
        ("--warm-start", json!(warm_start.is_some())),
        ("--cache", json!(cache.is_some())),
        ("--delimiter", json!(delimiter)),
        ("--decimal", json!(decimal)),
        ("--encoding", json!(encoding)),
        ("--quoting", json!(quoting)),
        ("--header-line", json!(header_line)),
        ("--null", json!(nulls)),
        ("--date-format", json!(date_format)),
    ]
}

/// Decides how the run begins, and with which of `all` the files. If it resumes, those are the
/// checkpoint's own, under its own filters.
pub fn resume<'a>(
    file: &CheckpointFile,
    options: &'a TrainOptions,
    (all, access): (&[Found], Access<'a>),
    skipped: &mut Skipped,
    observer: Observer,
) -> Result<(Start, Selection<'a>)> {
    let Loaded { checkpoint, faults } = file.load(STATE_TAG)?;
    let reason = match checkpoint {
        None if faults.is_empty() => {
            return Ok((Start::Fresh, Selection::new(all, access, skipped, observer)?));
        }
        None => faults.join(", and "),
        Some(whole) => {
            let checkpoint = &whole.header;
            let filters = Filters::parse(checkpoint.conditions.clone())?;
            let mut own = super::access(options, filters)?;
            own.wants.also(access.wants.clone());
            let mut selection = Selection::new(all, own, skipped, observer)?;
            match fit_to(checkpoint, options, &selection.inputs) {
                Err(reason) => reason,
                Ok(places) => {
                    for fault in faults {
                        observer(Event::Warning(format!(
                            "{fault}; using the checkpoint before it"
                        )));
                    }
                    warn_of_filters(&checkpoint.conditions, &access.filters.written, observer);
                    keep_only(
                        &places,
                        &checkpoint.skipped,
                        &mut selection.inputs,
                        skipped,
                        observer,
                    );
                    return Ok((Start::Resumed(whole.into()), selection));
                }
            }
        }
    };
    Ok((Start::discarded(reason, observer), Selection::new(all, access, skipped, observer)?))
}

impl Start {
    pub fn discarded(reason: String, observer: Observer) -> Self {
        observer(Event::Warning(format!("starting afresh, not from the checkpoint: {reason}")));
        Self::Discarded(reason)
    }
}

/// Where the checkpoint's files are among `inputs`, or why it is of some other run.
fn fit_to(
    checkpoint: &Header,
    options: &TrainOptions,
    inputs: &[Input],
) -> std::result::Result<Vec<usize>, String> {
    let (before, now) = (&checkpoint.settings, &settings(options));
    if let Some(flag) = before.keys().chain(now.keys()).find(|&it| before.get(it) != now.get(it)) {
        let [before, now] =
            [before, now].map(|all| all.get(flag).map_or("the default", String::as_str));
        return Err(format!("{flag} has changed from {before} to {now}"));
    }
    // A rolling window moves its filters. Adding or removing one makes it another job.
    let Conditions { keep, validate } = &checkpoint.conditions;
    for (flag, before, now) in [
        ("--where", keep, &options.input.filter),
        ("--validate-where", validate, &options.validate_where),
    ] {
        if before.is_some() != now.is_some() {
            return Err(format!(
                "{flag} has been {}",
                if now.is_some() { "added" } else { "removed" }
            ));
        }
    }
    let places = inputs::locate(&checkpoint.files, inputs)?;
    // Validation files may be added like any others, but a run can't begin to have them halfway.
    if !options.validate.is_empty() && !checkpoint.files.iter().any(|file| file.validates) {
        return Err("--validate has been added".to_owned());
    }
    Ok(places)
}

fn warn_of_filters(before: &Conditions, now: &Conditions, observer: Observer) {
    for (flag, before, now) in [
        ("--where", &before.keep, &now.keep),
        ("--validate-where", &before.validate, &now.validate),
    ] {
        if let Some(own) = before.as_ref().filter(|_| before != now) {
            observer(Event::Warning(format!(
                "finishing the checkpoint under its own {flag} {own:?}; the new one applies from the next run"
            )));
        }
    }
}

fn keep_only(
    places: &[usize],
    bad: &[String],
    inputs: &mut Vec<Input>,
    skipped: &mut Skipped,
    observer: Observer,
) {
    let mut all: Vec<Option<Input>> = inputs.drain(..).map(Some).collect();
    inputs.extend(places.iter().filter_map(|&at| all[at].take()));
    let others = all.into_iter().flatten().map(|input| input.found.path);
    let (bad, added): (Vec<_>, Vec<_>) =
        others.partition(|path| bad.contains(&path.display().to_string()));
    for path in bad {
        observer(Event::Warning(format!(
            "skipping {}, as the checkpoint's run did",
            path.display()
        )));
        skipped.files.insert(path);
    }
    if !added.is_empty() {
        observer(Event::Warning(format!(
            "finishing the checkpoint's own files, and leaving {} added since for the next run: {}",
            counted(added.len() as u64, "file"),
            listed(&added),
        )));
    }
}
