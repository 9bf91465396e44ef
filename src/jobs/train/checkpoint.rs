//! Checkpoints: what one holds, and whether a run may go on from it.

use super::inputs::{self, Candidates, Input, Selection};
use crate::error::{Result, counted, listed};
use crate::event::{Event, Observer};
use crate::exec::Data;
use crate::filter::{Conditions, Filters};
use crate::fit::{STATE_TAG, State};
use crate::source::{Access, Skipped};

use crate::spec::TrainSpec;
use crate::store::{Checkpoint, CheckpointFile, Header, Loaded};

/// A checkpoint, whose state comes with a hash of the plan in which its position is counted.
pub type Resumable = Checkpoint<(u64, State)>;

/// How a run begins.
pub enum Start {
    Fresh,
    /// There was a checkpoint, which is of no use for this reason.
    Discarded(String),
    Resumed(Box<Resumable>),
}

pub fn save(file: &CheckpointFile, spec: &TrainSpec, data: &Data, state: &State) -> Result<()> {
    let terms = &state.facts.terms;
    let header = Header {
        settings: spec.settings.clone(),
        conditions: data.conditions.clone(),
        files: data.identities.clone(),
        skipped: data.files_skipped.clone(),
        features: terms.features.iter().map(|feature| feature.variables.clone()).collect(),
        hashed: terms.hashed().iter().copied().collect(),
        fits: state.fits.iter().map(|fit| fit.learnt(terms)).collect(),
    };
    file.save(header, STATE_TAG, &(data.plan_hash(), state))
}

/// Decides how the run begins, and with which of `all` the files. If it resumes, those are the
/// checkpoint's own, under its own filters.
pub fn resume(
    file: &CheckpointFile,
    spec: &TrainSpec,
    (all, access): (Candidates, Access),
    skipped: &mut Skipped,
    observer: Observer,
) -> Result<(Start, Selection)> {
    let Loaded { checkpoint, faults } = file.load(STATE_TAG)?;
    let reason = match checkpoint {
        None if faults.is_empty() => {
            return Ok((Start::Fresh, Selection::new(all, access, skipped, observer)?));
        }
        None => faults.join(", and "),
        Some(whole) => {
            let checkpoint = &whole.header;
            let filters = Filters::parse(checkpoint.conditions.clone())?;
            let mut own = super::access(spec, filters, &access.host);
            own.wants.also(access.wants.clone());
            let mut selection = Selection::new(all, own, skipped, observer)?;
            match fit_to(checkpoint, spec, &selection.inputs) {
                Err(reason) => reason,
                Ok(places) => {
                    for fault in faults {
                        observer(Event::Warning(format!("{fault}; using the other checkpoint")));
                    }
                    warn_of_filters(&checkpoint.conditions, &access.spec.filters.written, observer);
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

/// Returns where the checkpoint's files are among `inputs`, or why the checkpoint is of another
/// run.
fn fit_to(
    checkpoint: &Header,
    spec: &TrainSpec,
    inputs: &[Input],
) -> std::result::Result<Vec<usize>, String> {
    let (before, now) = (&checkpoint.settings, &spec.settings);
    if let Some(flag) = before.keys().chain(now.keys()).find(|&it| before.get(it) != now.get(it)) {
        let [before, now] =
            [before, now].map(|all| all.get(flag).map_or("the default", String::as_str));
        return Err(format!("{flag} has changed from {before} to {now}"));
    }
    // A rolling window moves its filters. Adding or removing one makes it another job.
    let Conditions { keep, validate } = &checkpoint.conditions;
    for (flag, before, now) in [
        ("--where", keep, &spec.input.filters.written.keep),
        ("--validate-where", validate, &spec.input.filters.written.validate),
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
    if !spec.validate.is_empty() && !checkpoint.files.iter().any(|file| file.validates) {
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
