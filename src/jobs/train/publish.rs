//! Putting a model in place.

use std::collections::{HashMap, HashSet};
use std::iter::repeat;
use std::path::{Path, PathBuf};

use crate::error::{Result, listed};
use crate::event::{Event, Observer};
use crate::model::{Fitted, Model};
use crate::outcome::Rejection;
use crate::paths::beside;
use crate::store::{keep_later_model, stage_model};

/// Saves `model` at `path` in place of `existing`, or beside it if it is rejected, and returns the
/// path that it wrote.
pub fn publish(
    model: &Model,
    existing: Option<&Model>,
    rejected: Option<Rejection>,
    path: &Path,
    observer: Observer,
) -> Result<PathBuf> {
    if rejected.is_some() {
        return save(model, beside(path, "rejected"), observer);
    }
    if let Some(old) = existing {
        for change in changes(&old.0, &model.0) {
            observer(Event::Warning(format!("the model replacing {} {change}", path.display())));
        }
    } else if let Some(copy) = keep_later_model(path)? {
        observer(Event::Warning(format!(
            "replacing a later release's model, which is kept as {}",
            copy.display()
        )));
    }
    save(model, path.to_owned(), observer)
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

fn save(model: &Model, path: PathBuf, observer: Observer) -> Result<PathBuf> {
    if let Some(error) = stage_model(&model.0, &path)?.commit_or_warn()? {
        observer(Event::Warning(format!(
            "the model is in place, but its folder is not synced: {error}"
        )));
    }
    Ok(path)
}
