//! A run's input: its files, its recipe, and the encoded rows of any chunk.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use arrow::datatypes::Schema;

use super::inputs::Input;
use crate::encode::{Counts, Encoded, Holdout, Part, Recipe, first_width};
use crate::error::{Error, ErrorKind, Result, listed};
use crate::event::{Event, Observer};
use crate::options::{Solver, TrainOptions};
use crate::pipeline::{Chunk, Machine, Needs, lock, plan};
use crate::source::{Catalog, Cursor, Found, Reading, find_column, read_schema};

pub struct Data {
    pub recipe: Recipe,
    /// The training files, then the validation files.
    pub catalog: Catalog,
    pub chunk_rows: u64,
    /// The chunks of the training files, in file order.
    pub training: Vec<Chunk>,
    /// The chunks of the validation files.
    pub validation: Vec<Chunk>,
    holdout: Holdout,
    cache: Mutex<Cache>,
}

/// Encoded chunks, by their first row, so that a later pass need not decode them again.
#[derive(Default)]
struct Cache {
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
        options: &TrainOptions,
        inputs: Vec<Input>,
        machine: &Machine,
        observer: Observer,
    ) -> Result<Self> {
        let training_files = inputs.iter().filter(|input| !input.identity.validates).count();
        let stamps: Vec<_> = inputs.iter().map(|input| input.identity.fingerprint.stamp).collect();
        let files: Vec<Found> = inputs.into_iter().map(|input| input.found).collect();
        let first = files[0].path.clone();
        let schema = read_schema(&first)?;
        let recipe =
            Recipe::choose(&schema, options, &|name| list_width(&files, name, machine), observer)
                .map_err(|it| it.in_file(&first))?;
        if let Some(tags) =
            recipe.features.iter().find(|it| it.is_set() && options.solver != Solver::Sgd)
        {
            let problem = "holds tags, which only --solver sgd hashes; use that, or --exclude it";
            return Err(Error::data(problem).in_column(&tags.name).in_file(&first));
        }

        let mut unused = BTreeSet::new();
        let known: HashSet<&String> = schema.fields().iter().map(|field| field.name()).collect();
        let mut check = |_: &Path, other: &Schema| {
            if options.checkpoints.stop.load(Ordering::Relaxed) {
                return Err(Error::new(ErrorKind::Stopped, "stopped while reading the footers"));
            }
            let names = other.fields().iter().map(|field| field.name());
            unused.extend(names.filter(|name| !known.contains(name)).cloned());
            recipe.check(other).and_then(|()| recipe.check_spelling(&schema, other))
        };
        let batch_rows = plan::batch_rows(recipe.width());
        let reading = Reading { batch_rows, map_files: options.resources.map_files };
        let catalog = Catalog::open(
            files,
            recipe.columns.clone(),
            reading,
            machine.footer_room(),
            &mut check,
        )?;
        for (file, stamp) in catalog.files.iter().zip(stamps) {
            stamp.expect(file.stamp, &file.path)?;
        }
        for name in options.exclude.iter().filter(|name| !known.contains(name)) {
            if !unused.contains(name) {
                find_column(&schema, name).map_err(|error| error.in_file(&first))?;
            }
        }
        unused.retain(|name| !options.exclude.contains(name));
        if !unused.is_empty() && options.features.is_none() {
            observer(Event::Warning(format!(
                "not using columns that the first file, {}, lacks: {}",
                first.display(),
                listed(&unused),
            )));
        }

        let chunk_rows = plan::chunk_rows(batch_rows);
        let (training, validation) = catalog.files.split_at(training_files);
        let training = plan::cut(training, chunk_rows);
        // A share that comes to less than a row would be met, if at all, by chance.
        let holdout =
            options.holdout.filter(|share| share * plan::total_rows(&training) as f64 >= 1.0);
        Ok(Self {
            training,
            validation: plan::cut(validation, chunk_rows),
            holdout: holdout
                .map_or(Holdout::None, |fraction| Holdout::Share { fraction, seed: options.seed }),
            cache: Mutex::default(),
            recipe,
            catalog,
            chunk_rows,
        })
    }

    /// The most memory that a row takes once encoded.
    pub fn row_bytes(&self) -> u64 {
        self.recipe.row_bytes() + self.recipe.set_bytes(&self.catalog.row_bytes)
    }

    /// The chunks that can hold validation rows.
    pub fn validation_chunks(&self) -> Vec<Chunk> {
        let shared = if matches!(self.holdout, Holdout::None) { &[] } else { &self.training[..] };
        [shared, &self.validation].concat()
    }

    /// Whether it is of the validation files.
    pub fn is_validation(&self, chunk: &Chunk) -> bool {
        self.validation.first().is_some_and(|first| first.rows.start <= chunk.rows.start)
    }

    /// From now on keeps the chunks that are read, until the cache holds `bytes`.
    pub fn cache_up_to(&self, bytes: u64) {
        lock(&self.cache).room = bytes;
    }

    pub fn clear_cache(&self) {
        *lock(&self.cache) = Cache::default();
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

        let holdout = if self.is_validation(chunk) { Holdout::All } else { self.holdout };
        let mut counts = Counts::default();
        let mut kept = Vec::new();
        cursor.read(&self.catalog, chunk.rows.clone(), |piece| {
            let encoded = self.recipe.select(&piece, holdout, part, &mut counts)?;
            if encoded.rows > 0 {
                take(&encoded).map_err(|error| error.in_file(&piece.file.path))?;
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

/// The length of the first list in column `name` that is not empty.
fn list_width(files: &[Found], name: &str, machine: &Machine) -> Result<Option<usize>> {
    let reading =
        Reading { batch_rows: plan::batch_rows(usize::MAX), map_files: machine.maps_files };
    for file in files {
        let catalog =
            Catalog::open(vec![file.clone()], vec![name.to_owned()], reading, 0, &mut |_, _| {
                Ok(())
            })?;
        machine.budget(&catalog, 1, Needs::default(), &mut |_| {})?;
        let (mut cursor, mut width) = (Cursor::default(), None);
        for batch in plan::cut(&catalog.files, reading.batch_rows as u64) {
            cursor.read(&catalog, batch.rows, |piece| {
                let found = first_width(&piece.columns[0]);
                width = width.or(found.map_err(|it| it.in_column(name).in_file(&file.path))?);
                Ok(())
            })?;
            if width.is_some() {
                return Ok(width);
            }
        }
    }
    Ok(None)
}
