//! What makes two runs' statistics for a file the same. A change here loses every entry of every
//! cache, and so is a new version of the format.

use std::ops::Range;

use serde_json::{Value, json};
use twox_hash::XxHash3_128;

use crate::encode::Naming;
use crate::exec::Data;
use crate::filter::FilterOutcome;
use crate::spec::{CSV_FLAGS, TrainSpec};

/// A file that has training rows.
pub struct Keyed {
    pub key: String,
    /// The file's place in the catalog.
    pub place: usize,
    /// The file's range among the training chunks.
    pub chunks: Range<usize>,
}

fn hash(value: &Value) -> u128 {
    XxHash3_128::oneshot(value.to_string().as_bytes())
}

pub fn job(spec: &TrainSpec, data: &Data) -> u128 {
    let (recipe, settings) = (&data.recipe, &spec.settings);
    let variables = Vec::from_iter(recipe.features.iter().map(|feature| &feature.variables));
    let reading = CSV_FLAGS.map(|flag| settings.get(flag));
    // The words that are null are part of each file's key, so that the first of them does not void every entry.
    let namings = Vec::from_iter(recipe.conventions.levels.values().map(|naming| match naming {
        Naming::Text { trims, .. } => json!(trims),
        other => json!(other),
    }));
    let zones =
        Vec::from_iter(recipe.conventions.zones.iter().filter(|it| recipe.has_column(it.0)));
    let coding = spec.fit.objective.coding();
    hash(&json!([
        variables,
        recipe.intercept,
        recipe.response,
        recipe.missing,
        coding,
        data.holdout,
        reading,
        zones,
        namings,
        data.catalog.folder_readings(),
        recipe.conventions.null,
        recipe.conventions.bases,
        recipe.conventions.pools,
        recipe.folds
    ]))
}

/// Returns the key by which a run is known: a hash of its model's path, or of its inputs if it has
/// no model.
pub fn model(spec: &TrainSpec) -> u64 {
    let paths = spec.outputs.model.as_ref().map_or(&*spec.inputs, std::slice::from_ref);
    let absolute = paths
        .iter()
        .map(|it| std::path::absolute(it).unwrap_or_default().to_string_lossy().into_owned());
    hash(&json!(Vec::from_iter(absolute))) as u64
}

pub fn files(data: &Data) -> Vec<Keyed> {
    let files = data.catalog.files.iter().zip(&data.identities);
    let keyed = files.enumerate().filter_map(|(at, (file, identity))| {
        let place = |row: u64| data.training.partition_point(|chunk| chunk.rows.start < row);
        let chunks =
            Some(place(file.rows.start)..place(file.rows.end)).filter(|it| !it.is_empty())?;
        let outcome = Vec::from_iter(file.partitions().map(|(_, outcome)| outcome));
        let rows = match outcome.iter().all(|it| it.is_settled()) {
            true => json!(Vec::from_iter(outcome.iter().map(|&it| it == FilterOutcome::KEPT))),
            false => json!([data.conditions, data.catalog.filters.zones]),
        };
        let path = file.found().path.to_string_lossy();
        let folders = Vec::from_iter(path.split('/').filter(|part| part.contains('=')));
        let null_words =
            Vec::from_iter(file.null_words().iter().map(|it| Vec::from_iter(it.words())));
        let in_table = data.catalog.meaning_in_table(file).unwrap_or(0);
        let key = hash(&json!([identity, file.found().changed_at(), folders, rows, null_words]))
            ^ u128::from(in_table);
        Some(Keyed { key: format!("{key:032x}"), place: at, chunks })
    });
    keyed.collect()
}
