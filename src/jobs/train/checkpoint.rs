//! Checkpoints: what one holds, and whether a run may go on from it.

use std::sync::Arc;

use super::inputs::{self, Candidates, Input, Selection};
use crate::encode::{Feature, Kind, Variable};
use crate::error::{ErrorKind, Result, counted, listed};
use crate::event::{Event, Observer};
use crate::exec::Data;
use crate::filter::{Conditions, Filters};
use crate::fit::{STATE_TAG, State};
use crate::source::{Access, Skipped, Snapshot};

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
        tables: data.tables.iter().map(|it| it.pin()).collect(),
        skipped: data.files_skipped.clone(),
        features: terms.features.iter().map(|feature| feature.variables.clone()).collect(),
        hashed: terms.hashed().iter().copied().collect(),
        fits: state.fits.iter().map(|fit| fit.learnt(terms)).collect(),
    };
    file.save(header, STATE_TAG, &(data.plan_hash(), state))
}

/// Decides how the run begins, and with which of `all` the files. If it resumes, those are the
/// checkpoint's own, under its own filters and at its own version of each table.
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
            let mut filters = Filters::parse(checkpoint.conditions.clone())?;
            filters.zones.clone_from(&access.spec.filters.zones);
            let mut own = super::access(spec, filters, &access.host);
            own.wants.also(access.wants.clone());
            own.wants.follow(&access.wants);
            own.pins.clone_from(&checkpoint.tables);
            let fitted = match differs(checkpoint, spec) {
                Some(reason) => Err(reason),
                None => select_again(checkpoint, spec, (all, own), skipped, observer)?,
            };
            match fitted {
                Err(reason) => reason,
                Ok((mut selection, places)) => {
                    for fault in faults {
                        observer(Event::Warning(format!("{fault}; using the other checkpoint")));
                    }
                    warn_of_filters(&checkpoint.conditions, &access.spec.filters.written, observer);
                    warn_of_versions(&selection.tables, &all.named.tables, observer);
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

/// Returns whether the checkpoint's coefficients are for these features.
pub fn has_features(Checkpoint { header, state }: &Resumable, features: &[Feature]) -> bool {
    // Format version 1 had a boolean as a number where it is now a factor. Such a feature starts again from 0.
    let as_now = |(old, now): (&Variable, &Variable)| match (old.kind, now.kind) {
        (Kind::Numeric, Kind::NumberLevels) if state.is_none() => {
            Variable { kind: now.kind, ..old.clone() }
        }
        _ => old.clone(),
    };
    let is_same = |(old, now): (&Vec<Variable>, &Feature)| {
        old.len() == now.variables.len()
            && now.has_variables(&Vec::from_iter(old.iter().zip(&now.variables).map(as_now)))
    };
    header.features.len() == features.len() && header.features.iter().zip(features).all(is_same)
}

impl Start {
    pub fn discarded(reason: String, observer: Observer) -> Self {
        observer(Event::Warning(format!("starting afresh, not from the checkpoint: {reason}")));
        Self::Discarded(reason)
    }
}

/// Returns the files that the checkpoint's `access` leaves, and where its own are among those, or else
/// why it can't go on.
fn select_again(
    checkpoint: &Header,
    spec: &TrainSpec,
    (all, access): (Candidates, Access),
    skipped: &mut Skipped,
    observer: Observer,
) -> Result<std::result::Result<(Selection, Vec<usize>), String>> {
    let is_current = all.named.tables.iter().map(|it| it.pin()).eq(access.pins.iter().copied())
        && checkpoint.conditions == spec.input.filters.written;
    let selection = if is_current || all.named.tables.is_empty() {
        Selection::new(all, access, skipped, observer)?
    } else {
        let named = inputs::find(spec, &access, &mut |_| {});
        match named.and_then(|it| {
            Selection::new(Candidates { named: &it, ..all }, access, skipped, observer)
        }) {
            Ok(selection) => selection,
            Err(error) if error.kind() == ErrorKind::Stopped => return Err(error),
            // Its version may have expired, or had files vacuumed.
            Err(error) => return Ok(Err(error.to_string())),
        }
    };
    let is_unpinned = |input: &&Input| {
        input.found.member.as_ref().is_some_and(|it| !checkpoint.tables.contains(&it.pin()))
    };
    Ok(inputs::locate(&checkpoint.files, &selection.inputs).and_then(|places| {
        match places.iter().map(|&at| &selection.inputs[at]).find(is_unpinned) {
            Some(input) => Err(format!("{} is now in another table", input.found.path.display())),
            None => Ok((selection, places)),
        }
    }))
}

/// Returns why the checkpoint is of another job, if it is.
fn differs(checkpoint: &Header, spec: &TrainSpec) -> Option<String> {
    let (before, now) = (&checkpoint.settings, &spec.settings);
    if let Some(flag) = before.keys().chain(now.keys()).find(|&it| before.get(it) != now.get(it)) {
        let [before, now] =
            [before, now].map(|all| all.get(flag).map_or("the default", String::as_str));
        return Some(format!("{flag} has changed from {before} to {now}"));
    }
    // A rolling window moves its filters. Adding or removing one makes it another job.
    let Conditions { keep, validate } = &checkpoint.conditions;
    for (flag, before, now) in [
        ("--where", keep, &spec.input.filters.written.keep),
        ("--validate-where", validate, &spec.input.filters.written.validate),
    ] {
        if before.is_some() != now.is_some() {
            return Some(format!(
                "{flag} has been {}",
                if now.is_some() { "added" } else { "removed" }
            ));
        }
    }

    // Validation files may be added like any others, but a run can't begin to have them halfway.
    let is_added = !spec.validate.is_empty() && !checkpoint.files.iter().any(|file| file.validates);
    is_added.then(|| "--validate has been added".to_owned())
}

fn warn_of_versions(before: &[Arc<Snapshot>], now: &[Arc<Snapshot>], observer: Observer) {
    for (before, now) in before.iter().zip(now).filter(|it| it.0.pin() != it.1.pin()) {
        observer(Event::Warning(format!(
            "finishing the checkpoint on its own {before}; the next run reads {}",
            now.pin().version
        )));
    }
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
