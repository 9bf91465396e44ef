//! A run's input: its files, its recipe, and the encoded rows of any chunk.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::gate::Gate;
use super::inputs::Selection;
use crate::encode::{Counts, Encoded, Holdout, Part, Recipe, first_width};
use crate::error::{Error, Result};
use crate::event::Observer;
use crate::exec::{Chunk, Needs, plan};
use crate::filter::{Conditions, FilterOutcome};
use crate::jobs::train::Run;
use crate::model::Provenance;
use crate::source::{Access, Catalog, Cursor, Identity, Lake, Skipped, find_column};
use crate::spec::Solver;
use crate::sync::lock;

pub struct Data {
    pub recipe: Recipe,
    /// The training files, then the validation files.
    pub catalog: Catalog,
    pub chunk_rows: u64,
    /// The chunks that can hold training rows, in file order.
    pub training: Vec<Chunk>,
    /// The chunks that can hold validation rows, and no training rows.
    pub validation: Vec<Chunk>,
    /// For each of the catalog's files.
    pub identities: Vec<Identity>,
    pub conditions: Conditions,
    /// The files that their folders ruled out, and the names of those left out as unreadable.
    pub files_pruned: usize,
    pub files_skipped: Vec<String>,
    pub holdout: Holdout,
    /// The catalog's: the recipe's, and then any others that the gate needs.
    pub columns: Vec<String>,
    cache: Mutex<RowCache>,
}

/// Encoded chunks, by their first row, so that a later pass need not decode them again.
#[derive(Default)]
struct RowCache {
    chunks: HashMap<(u64, Part), Arc<Cached>>,
    bytes: u64,
    /// The size up to which more chunks are kept.
    room: u64,
}

struct Cached {
    batches: Vec<Encoded>,
    counts: Counts,
}

impl Data {
    pub fn open(
        options: &Run,
        Selection { access, folders, mut inputs, pruned }: Selection,
        gate: Option<&Gate>,
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<Self> {
        let files = Vec::from_iter(inputs.iter().map(|input| input.found.clone()));
        let lake = Lake::open(&files, folders, &access, skipped, observer)?;
        inputs.retain(|input| !skipped.files.contains(&input.found.path));
        let recipe =
            choose(options, &lake, &access, observer).map_err(|error| lake.blame(error))?;
        let batch_rows = plan::batch_rows(recipe.width());
        let mut columns = recipe.columns.clone();
        gate.iter().try_for_each(|gate| gate.add_columns(&mut columns, &lake, observer))?;
        let catalog = Catalog::open(&lake, lake.all(), &columns, batch_rows, &access, observer)?;
        recipe.check_absences(&catalog, observer)?;
        for (file, input) in catalog.files.iter().zip(&inputs) {
            input.identity.fingerprint.stamp.expect(file.stamp(), &input.found.path)?;
        }

        let chunk_rows = plan::chunk_rows(batch_rows);
        // The cache needs each file's own sums.
        let together = if options.cache.is_some() { 1 } else { catalog.files.len() };
        let cut = |files| plan::cut(files, chunk_rows, |outcome| outcome.has(FilterOutcome::KEPT));
        let training = Vec::from_iter(catalog.files.chunks(together).flat_map(cut));
        let only_validates = |outcome: FilterOutcome| {
            outcome.has(FilterOutcome::VALIDATES) && !outcome.has(FilterOutcome::KEPT)
        };
        // A share that comes to less than a row would be met, if at all, by chance.
        let holdout =
            options.holdout.filter(|share| share * plan::total_rows(&training) as f64 >= 1.0);
        Ok(Self {
            training,
            validation: plan::cut(&catalog.files, chunk_rows, only_validates),
            identities: inputs.into_iter().map(|input| input.identity).collect(),
            conditions: access.spec.filters.written,
            files_pruned: pruned,
            files_skipped: skipped.names(),
            holdout: holdout.map_or(Holdout::None, |fraction| Holdout::Share {
                fraction,
                seed: options.order.seed,
            }),
            cache: Mutex::default(),
            columns,
            recipe,
            catalog,
            chunk_rows,
        })
    }

    /// The most memory that a row takes once encoded.
    pub fn row_bytes(&self) -> u64 {
        self.recipe.row_bytes() + self.recipe.set_bytes(&self.catalog.row_bytes)
    }

    pub fn provenance(&self) -> Provenance {
        let files = self.catalog.files.iter().zip(&self.identities);
        let kept =
            files.filter(|(file, _)| file.partitions().any(|it| it.1.has(FilterOutcome::KEPT)));
        let is_partial =
            kept.clone().any(|(file, _)| file.partitions().any(|it| it.1 != FilterOutcome::KEPT));
        let marks = kept.map(|(_, identity)| identity.fingerprint.mark());
        Provenance::new(marks.collect(), is_partial.then(|| self.conditions.clone()), self.holdout)
    }

    /// The chunks that can hold validation rows.
    pub fn validation_chunks(&self) -> Vec<Chunk> {
        let is_shared = |chunk: &&Chunk| {
            !matches!(self.holdout, Holdout::None) || chunk.outcome.has(FilterOutcome::VALIDATES)
        };
        self.training.iter().filter(is_shared).chain(&self.validation).cloned().collect()
    }

    /// From now on keeps the chunks that are read, until the cache holds `bytes`.
    pub fn cache_up_to(&self, bytes: u64) {
        lock(&self.cache).room = bytes;
    }

    pub fn clear_cache(&self) {
        *lock(&self.cache) = RowCache::default();
    }

    /// Hands `take` the rows of `chunk` that are in `part`, batch by batch, and counts all its rows.
    pub fn read(
        &self,
        chunk: &Chunk,
        part: Part,
        cursor: &mut Cursor,
        mut take: impl FnMut(&Encoded) -> Result<()>,
    ) -> Result<Counts> {
        let key = (chunk.rows.start, part);
        let (cached, keep) = {
            let cache = lock(&self.cache);
            (cache.chunks.get(&key).cloned(), cache.bytes < cache.room)
        };
        if let Some(Cached { batches, counts }) = cached.as_deref() {
            return batches.iter().try_for_each(take).map(|()| *counts);
        }

        let mut counts = Counts::default();
        let mut kept = Vec::new();
        cursor.read(&self.catalog, chunk.rows.clone(), |piece| {
            let encoded = self.recipe.select(&piece, self.holdout, part, &mut counts)?;
            if encoded.rows > 0 {
                take(&encoded).map_err(|error| error.in_file(&piece.file.found().path))?;
                kept.extend(keep.then(|| encoded.detach()));
            }
            Ok(())
        })?;
        let mut cache = lock(&self.cache);
        let bytes = cache.bytes + kept.iter().map(Encoded::bytes).sum::<usize>() as u64;
        if keep && bytes <= cache.room {
            cache.bytes = bytes;
            cache.chunks.insert(key, Arc::new(Cached { batches: kept, counts }));
        } else if keep {
            cache.room = 0;
        }
        Ok(counts)
    }
}

fn choose(options: &Run, lake: &Lake, access: &Access, observer: Observer) -> Result<Recipe> {
    if let Some(assignment) = &options.assignment {
        return Ok(assignment.recipe.clone());
    }
    // A conflict would otherwise show as a column of the wrong type.
    let is_used =
        |name: &&String| access.wants.is_named(name) && !options.columns.exclude.contains(name);
    let mut named = lake.columns().iter().map(|column| &column.name).filter(is_used);
    named.try_for_each(|name| lake.check_column(name).map(drop))?;
    options
        .columns
        .exclude
        .iter()
        .try_for_each(|name| find_column(&lake.schema, name).map(drop))?;
    let recipe = Recipe::choose(
        &lake.schema,
        &options.columns,
        options.fit.objective.is_penalised(),
        &|name| list_width(lake, name, access),
        observer,
    )?;
    if let Some(tags) =
        recipe.features.iter().find(|it| it.is_set() && options.fit.solver() != Solver::Sgd)
    {
        let problem = "holds tags, which only --solver sgd hashes; use that, or --exclude it";
        return Err(Error::data(problem).in_column(&tags.name));
    }
    recipe.check_lake(lake).map(|()| recipe)
}

/// The length of the first list in column `name` that is not empty.
fn list_width(lake: &Lake, name: &str, access: &Access) -> Result<Option<usize>> {
    let (batch_rows, columns) = (plan::batch_rows(usize::MAX), [name.to_owned()]);
    for file in lake.all() {
        let catalog =
            Catalog::open(lake, file..file + 1, &columns, batch_rows, access, &mut |_| {})?;
        access.machine.budget(&catalog, 1, Needs::default(), &mut |_| {})?;
        let (mut cursor, mut width) = (Cursor::default(), None);
        for batch in plan::cut(&catalog.files, batch_rows as u64, |outcome| {
            outcome != FilterOutcome::DROPPED
        }) {
            cursor.read(&catalog, batch.rows, |piece| {
                let found = first_width(&piece.columns[0]);
                width = width.or(found.map_err(|it| piece.blame(it.in_column(name)))?);
                Ok(())
            })?;
            if width.is_some() {
                return Ok(width);
            }
        }
    }
    Ok(None)
}
