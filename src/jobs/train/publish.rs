//! Putting a model in place.

use std::collections::{HashMap, HashSet};
use std::iter::repeat;
use std::path::{Path, PathBuf};

use crate::error::{ErrorKind, Result, listed};
use crate::event::Observer;
use crate::model::{Fitted, Model};
use crate::store::{Lock, Place, Replacement, keep_later_model, model_hash, stage_model};
use crate::warning::WarningCode;

/// Warns if `model` has other features than the one that it is to replace at `path`.
pub fn warn_of_changes(existing: &Model, model: &Model, path: &Path, observer: Observer) {
    for change in changes(&existing.0, &model.0) {
        observer(
            WarningCode::FeaturesChanged
                .says(format!("the model replacing {} {change}", path.display()))
                .into(),
        );
    }
}

/// Saves `model` in place of the `existing` one, or beside it if it `is_rejected`, and returns the path that it wrote.
pub fn publish(
    model: &Model,
    existing: Option<&Model>,
    is_rejected: bool,
    (place, lock): &(Place, Lock),
    observer: Observer,
) -> Result<PathBuf> {
    let set_aside = |observer: Observer| {
        let aside = place.beside("rejected");
        commit_model(stage_model(&model.0, &aside)?, None, observer).map(|()| aside.path)
    };
    if is_rejected {
        return set_aside(observer);
    }
    if existing.is_none() {
        keep_later_model(place)?.into_iter().for_each(|it| observer(it.into()));
    }
    match commit_model(stage_model(&model.0, place)?, Some(lock), observer) {
        Err(error) if error.kind() == ErrorKind::Locked => {
            // Another loser may replace the usual file, so a copy is named by its contents.
            set_aside(observer)?;
            let own = place.beside(&format!("rejected.{:016x}", model_hash(&model.0)));
            stage_model(&model.0, &own)?.commit()?;
            Err(error
                .with_postscript(&format!(", so this run's model is at {}", own.path.display())))
        }
        committed => committed.map(|()| place.path.clone()),
    }
}

/// Returns how the features differ, in words.
fn changes(old: &Fitted, new: &Fitted) -> Vec<String> {
    let [before, now] = [old, new].map(|fit| {
        let hashed = fit.hashed_summary().into_iter();
        HashMap::<_, _>::from_iter(
            hashed.flat_map(|it| it.features.into_iter().zip(repeat(it.bits))),
        )
    });
    let kept: HashSet<&str> = old.feature_names().collect();
    let rehashed =
        new.feature_names().filter(|&it| kept.contains(it) && before.get(it) != now.get(it));
    let changes = [
        (new.features_not_in(old), "adds features"),
        (old.features_not_in(new), "drops features"),
        (rehashed.map(str::to_owned).collect(), "hashes features differently"),
    ];
    let changes = changes.into_iter().filter(|(names, _)| !names.is_empty());
    changes.map(|(names, change)| format!("{change}: {}", listed(names))).collect()
}

pub fn commit_model(file: Replacement, lock: Option<&Lock>, observer: Observer) -> Result<()> {
    if let Some(error) = file.commit_under(lock)? {
        observer(
            WarningCode::NotWritten
                .says(format!("the model is in place, but its folder is not synced: {error}"))
                .into(),
        );
    }
    Ok(())
}
