//! Completing a recipe with what it must know of the rows: knots, pooled levels and the values of `--fold-by`.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::open::{Opener, Sources};
use crate::encode::{Recipe, Tallied, Tally};
use crate::error::Result;
use crate::event::Observer;
use crate::exec::tally;
use crate::jobs::cache::model_key;
use crate::store::{CacheDir, Fetched};

const RECORD: &str = "knots";

/// Training rows that are not in the run's own files.
pub trait Remote {
    fn tally(&self, recipe: &Recipe) -> Result<Tally>;
}

/// What a cache keeps of a run's tally. Other knots would void its entries, so a run on any of the same files keeps these.
#[derive(Serialize, Deserialize)]
struct Record {
    files: HashSet<u64>,
    tallied: Tallied,
}

pub fn complete(
    mut recipe: Recipe,
    opener: &Opener,
    sources: Sources,
    observer: Observer,
) -> Result<Recipe> {
    let (spec, fold_by) =
        (opener.spec, recipe.folds.as_ref().and_then(|it| Some((it.by.clone()?, it.count))));
    if recipe.bases().is_empty() && recipe.conventions.pools.is_empty() && fold_by.is_none() {
        return Ok(recipe);
    }
    let files =
        HashSet::from_iter(opener.inputs.iter().map(|it| it.identity.fingerprint.long_mark()));
    let job = XxHash3_128::oneshot(format!("{:?}", (RECORD, recipe.bases(), fold_by)).as_bytes());
    let cache = spec.cache.as_ref().map(|it| CacheDir::open(&it.folder, job)).transpose()?;
    let mut known = cache.as_ref().and_then(|it| recall(it, &files)).unwrap_or_default();
    let earlier = sources.earlier.and_then(|it| it.model.0.conventions.as_ref());
    known.bases.extend(earlier.iter().flat_map(|it| it.bases.clone()));

    let (mut found, own) = recipe.for_tally(&known, earlier.is_none());
    if let Some(remote) = sources.remote.filter(|_| found.wants_values() || found.wants_every_row())
    {
        found = remote.tally(&recipe)?;
    } else if found.wants_values() || found.wants_every_row() {
        let (columns, access) = (own.columns.clone(), opener.access);
        let data = opener.open(own, columns, &mut |_| {})?;
        found = tally(&data, found, (&access.machine, &access.host.stop), observer)?;
    }
    recipe = recipe.completed(&found, &mut known)?;
    cache.iter().try_for_each(|it| {
        it.put(
            &format!("{RECORD}.{:016x}", model_key(spec)),
            &Record { files: files.clone(), tallied: known.clone() },
        )
    })?;
    Ok(recipe)
}

/// Returns the tally of the run that had the most of these files, if any had some.
fn recall(cache: &CacheDir, files: &HashSet<u64>) -> Option<Tallied> {
    let records =
        cache.recent(RECORD).into_iter().filter_map(|name| match cache.fetch::<Record>(&name) {
            Fetched::Whole(record) => {
                Some((record.files.intersection(files).count(), record.tallied))
            }
            Fetched::Absent | Fetched::Damaged => None,
        });
    records.filter(|it| it.0 > 0).max_by_key(|it| it.0).map(|it| it.1)
}
