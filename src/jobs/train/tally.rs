//! Completing a recipe with what it must know of the rows: knots, pooled levels and the values of `--fold-by`.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::open::{Opener, Sources};
use crate::encode::{Recipe, Tallied, Tally};
use crate::error::Result;
use crate::event::Observer;
use crate::exec::tally;
use crate::filter::FilterOutcome;
use crate::jobs::cache::model_key;
use crate::source::{Identity, SourceFile};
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
    let files = if spec.cache.is_some() { marks(&recipe, opener)? } else { HashSet::new() };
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

/// Returns a mark for the training rows of each file. That of a file which the filters cut depends on them.
fn marks(recipe: &Recipe, opener: &Opener) -> Result<HashSet<u64>> {
    let own = recipe.for_tally(&Tallied::default(), true).1;
    let data = opener.open(own.clone(), own.columns, &mut |_| {})?;
    let of_filters = XxHash3_128::oneshot(format!("{:?}", data.conditions).as_bytes()) as u64;
    let files = data
        .catalog
        .files
        .iter()
        .zip(&data.identities)
        .filter(|it| it.0.partitions().any(|it| it.1.has(FilterOutcome::KEPT)));
    let mark = |(file, identity): (&SourceFile, &Identity)| {
        identity.fingerprint.long_mark()
            ^ if file.partitions().all(|it| it.1 == FilterOutcome::KEPT) { 0 } else { of_filters }
    };
    Ok(files.map(mark).collect())
}

/// Returns the tally of the run that had the most of these files, if any had some.
fn recall(cache: &CacheDir, files: &HashSet<u64>) -> Option<Tallied> {
    let records =
        cache.recent(RECORD).into_iter().filter_map(|name| match cache.fetch::<Record>(&name) {
            Fetched::Whole(mut record) => {
                // Other files may have other values to be the folds.
                record.tallied.fold_values.take_if(|it| !it.is_empty() && record.files != *files);
                Some((record.files.intersection(files).count(), record.tallied))
            }
            Fetched::Absent | Fetched::Damaged => None,
        });
    records.filter(|it| it.0 > 0).max_by_key(|it| it.0).map(|it| it.1)
}
