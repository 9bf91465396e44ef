//! Checkpoints: what one holds, and whether a run may go on from it.

use std::sync::Arc;

use super::inputs::{self, Candidates, Input, Selection};
use crate::encode::{Feature, Kind, Variable};
use crate::error::{ErrorKind, Result, counted, listed};
use crate::event::{Event, Observer};
use crate::exec::{Data, Profiler, Taken};
use crate::filter::Filters;
use crate::fit::{STATE_TAG, State};
use crate::source::{Access, Skipped, Snapshot};
use crate::warning::WarningCode;

use crate::spec::TrainSpec;
use crate::store::{Checkpoint, CheckpointFile, Header, Loaded};

/// A checkpoint, whose state comes with a hash of the plan in which its position is counted, and with the files' profiles.
pub type Resumable = Checkpoint<(u64, State, Option<Taken>)>;

/// How a run begins.
pub enum Resumption {
    Fresh,
    /// There was a checkpoint, which is of no use for this reason.
    Discarded(String),
    Resumed(Box<Resumable>),
    /// The files or the filters have changed, so only the checkpoint's coefficients are of use.
    Moved(Box<Resumable>),
}

pub fn save(
    file: &CheckpointFile,
    spec: &TrainSpec,
    data: &Data,
    state: &State,
    moves: u64,
) -> Result<()> {
    let terms = &state.facts.terms;
    let header = Header {
        settings: spec.settings.clone(),
        conditions: data.conditions.clone(),
        undated: spec.input.undated.clone(),
        files: data.identities.clone(),
        tables: data.tables.iter().map(|it| it.pin()).collect(),
        skipped: data.files_skipped.clone(),
        features: terms.features.iter().map(|feature| feature.variables.clone()).collect(),
        moves,
        hashed: terms.hashed().iter().copied().collect(),
        fits: state.fits.iter().map(|fit| fit.learnt(terms)).collect(),
    };
    let taken = data.profiler.as_ref().map(Profiler::taken);
    file.save(header, STATE_TAG, &(data.plan_hash(), state, taken.as_deref()))
}

/// Decides how the run begins, and with which of `all` the files. Those are the ones that the command names now. But
/// so that a job of several nights can end, an unchanged command with `--max-time` keeps the checkpoint's own.
pub fn resume(
    file: &CheckpointFile,
    spec: &TrainSpec,
    (all, access): (Candidates, Access),
    skipped: &mut Skipped,
    observer: Observer,
) -> Result<(Resumption, Selection)> {
    let Loaded { checkpoint, faults } = file.load(STATE_TAG)?;
    let start = match checkpoint.map(|it| (differs(&it.header, spec), it)) {
        None if faults.is_empty() => Resumption::Fresh,
        None => Resumption::discarded(faults.join(", and "), observer),
        Some((Some(reason), _)) => Resumption::discarded(reason, observer),
        Some((None, whole)) => {
            for fault in faults {
                observer(
                    WarningCode::CheckpointDamaged
                        .says(format!("{fault}; using the other checkpoint"))
                        .into(),
                );
            }
            match select_again(&whole.header, spec, (all, access.clone()), skipped, observer)? {
                Ok(selection) => return Ok((Resumption::Resumed(whole.into()), selection)),
                Err(change) => {
                    observer(Event::Note(format!(
                        "{change} since the checkpoint; going on from its coefficients to the rows that are asked for now"
                    )));
                    Resumption::Moved(whole.into())
                }
            }
        }
    };
    Ok((start, Selection::new(all, access, skipped, observer)?))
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

impl Resumption {
    pub fn checkpoint(&self) -> Option<&Resumable> {
        if let Self::Resumed(checkpoint) | Self::Moved(checkpoint) = self {
            Some(checkpoint)
        } else {
            None
        }
    }

    /// Returns how often the job has had to move to other rows, this run included.
    pub fn moves(&self) -> u64 {
        self.checkpoint()
            .map_or(0, |it| it.header.moves + u64::from(matches!(self, Self::Moved(_))))
    }

    pub fn discarded(reason: String, observer: Observer) -> Self {
        observer(
            WarningCode::CheckpointDiscarded
                .says(format!("starting afresh, not from the checkpoint: {reason}"))
                .into(),
        );
        Self::Discarded(reason)
    }
}

/// Returns the checkpoint's own files, if the run is to end on those, or else what has changed.
fn select_again(
    checkpoint: &Header,
    spec: &TrainSpec,
    (all, mut access): (Candidates, Access),
    skipped: &mut Skipped,
    observer: Observer,
) -> Result<std::result::Result<Selection, String>> {
    let (before, now) = (&checkpoint.conditions, &spec.input.filters.written);
    let keeps_date = spec.max_time.is_some()
        && before != now
        && checkpoint.undated == spec.input.undated
        && before.keep.is_some() == now.keep.is_some()
        && before.validate.is_some() == now.validate.is_some();
    let now = if keeps_date { before } else { now };
    let is_current =
        all.named.tables.iter().map(|it| it.pin()).eq(checkpoint.tables.iter().copied());
    for (is_changed, change) in [
        (before.keep != now.keep, "--where has changed"),
        (before.validate != now.validate, "--validate-where has changed"),
        (
            !spec.validate.is_empty() && !checkpoint.files.iter().any(|it| it.validates),
            "--validate has been added",
        ),
        (!is_current && spec.max_time.is_none(), "a table has changed"),
    ] {
        if is_changed {
            return Ok(Err(change.to_owned()));
        }
    }
    access.pins.clone_from(&checkpoint.tables);
    if keeps_date {
        let zones =
            std::mem::replace(&mut access.spec.filters, Filters::parse(before.clone())?).zones;
        access.spec.filters.zones = zones;
    }
    let mut selection = if (is_current && !keeps_date) || all.named.tables.is_empty() {
        Selection::new(all, access, skipped, observer)?
    } else {
        let named = inputs::find(spec, &access, &mut |_| {});
        match named.and_then(|it| {
            Selection::new(Candidates { named: &it, ..all }, access, skipped, observer)
        }) {
            Ok(selection) => selection,
            Err(error) if error.kind() == ErrorKind::Stopped => return Err(error),
            // Its version may have expired, or had files vacuumed.
            Err(error) => return Ok(Err(format!("a table has changed ({error})"))),
        }
    };
    let places = match inputs::locate(&checkpoint.files, &selection.inputs) {
        Ok(places) => places,
        Err(change) => return Ok(Err(change)),
    };
    let mut others: Vec<Option<Input>> = selection.inputs.drain(..).map(Some).collect();
    selection.inputs.extend(places.iter().filter_map(|&at| others[at].take()));
    let is_unpinned = |input: &&Input| {
        input.found.member.as_ref().is_some_and(|it| !checkpoint.tables.contains(&it.pin()))
    };
    if let Some(input) = selection.inputs.iter().find(is_unpinned) {
        return Ok(Err(format!("{} has gone into another table", input.found.path.display())));
    }
    let others =
        others.into_iter().flatten().filter(|it| !it.found.holds_stray_output(&selection.access));
    let (bad, added): (Vec<_>, Vec<_>) = others
        .map(|it| it.found.path)
        .partition(|it| checkpoint.skipped.contains(&it.display().to_string()));
    if let Some(path) = added.first().filter(|_| spec.max_time.is_none()) {
        return Ok(Err(format!("{} has been added", path.display())));
    }
    for path in bad {
        observer(
            WarningCode::SkippedFile
                .says(format!("skipping {}, as the checkpoint's run did", path.display()))
                .into(),
        );
        skipped.files.insert(path);
    }
    warn_of_versions(&selection.tables, &all.named.tables, observer);
    if keeps_date {
        let filters = listed(before.keep.iter().chain(&before.validate));
        observer(
            WarningCode::CheckpointBehind
                .says(format!(
                    "finishing the checkpoint as of the date that it began with: {filters}"
                ))
                .into(),
        );
    }
    if !added.is_empty() {
        observer(WarningCode::CheckpointBehind.says(format!(
            "finishing the checkpoint's own files, and leaving {} added since for the next run: {}",
            counted(added.len() as u64, "file"),
            listed(&added),
        )).into());
    }
    Ok(Ok(selection))
}

/// Returns why the checkpoint is of another job, if it is.
fn differs(checkpoint: &Header, spec: &TrainSpec) -> Option<String> {
    let (before, now) = (&checkpoint.settings, &spec.settings);
    let flag = before.keys().chain(now.keys()).find(|&it| before.get(it) != now.get(it))?;
    let [before, now] =
        [before, now].map(|all| all.get(flag).map_or("the default", String::as_str));
    Some(format!("{flag} has changed from {before} to {now}"))
}

fn warn_of_versions(before: &[Arc<Snapshot>], now: &[Arc<Snapshot>], observer: Observer) {
    for (before, now) in before.iter().zip(now).filter(|it| it.0.pin() != it.1.pin()) {
        observer(
            WarningCode::CheckpointBehind
                .says(format!(
                    "finishing the checkpoint on its own {before}; the next run reads {}",
                    now.pin().version
                ))
                .into(),
        );
    }
}
