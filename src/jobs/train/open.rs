//! From a run's files to its [`Data`]: the recipe, the catalog and the chunks.

use super::gate::Gate;
use super::inputs::{self, Candidates, Input, Selection};
use super::tally::{self, Remote};
use super::update::{self, Earlier};
use crate::encode::{Holdout, Limits, Recipe, first_width};
use crate::error::{Error, Result};
use crate::event::Observer;
use crate::exec::{Data, Needs, Profiler, plan};
use crate::filter::FilterOutcome;
use crate::source::{Access, Catalog, Cursor, Host, Lake, Skipped};
use crate::spec::{ColumnSpec, TrainSpec};

/// Opens a run's inputs with no gate and no checkpoint, and reports no events.
pub fn open_plainly(spec: &TrainSpec, host: &Host, remote: Option<&dyn Remote>) -> Result<Data> {
    let access = super::access(spec, spec.input.filters.clone(), host);
    let (mut skipped, observer): (_, Observer) = (Skipped::new(&spec.input), &mut |_| {});
    let named = inputs::find(spec, &access, observer)?;
    let selection = Selection::new(
        Candidates { named: &named, earlier: None },
        access,
        &mut skipped,
        observer,
    )?;
    open(spec, selection, Sources { remote, ..Sources::default() }, &mut skipped, observer)
}

/// What a run's recipe may follow, besides its own files.
#[derive(Clone, Copy, Default)]
pub struct Sources<'a> {
    pub gate: Option<&'a Gate<'a>>,
    pub earlier: Option<&'a Earlier<'a>>,
    pub remote: Option<&'a dyn Remote>,
}

pub fn open(
    spec: &TrainSpec,
    selection: Selection,
    sources: Sources,
    skipped: &mut Skipped,
    observer: Observer,
) -> Result<Data> {
    let (
        Selection { access, folders, mut inputs, pruned, tables, .. },
        Sources { gate, earlier, .. },
    ) = (selection, sources);
    let files = Vec::from_iter(inputs.iter().map(|input| input.found.clone()));
    let lake = Lake::open(&files, folders, &access, skipped, observer)?;
    inputs.retain(|it| {
        !skipped.files.contains(&it.found.path) && !lake.stray_outputs.contains(&it.found.path)
    });
    let kept = gate
        .filter(|_| earlier.is_none())
        .map(|it| it.keep_features(&spec.columns, &lake, observer));
    let recipe =
        choose(kept.as_ref().unwrap_or(&spec.columns), (&lake, earlier), &access, observer)
            .map_err(|it| lake.blame(it))?;
    let opener = Opener {
        spec,
        lake: &lake,
        access: &access,
        inputs: &inputs,
        is_update: earlier.is_some(),
    };
    let mut recipe = tally::complete(recipe, &opener, sources, observer)?;
    if let Some(earlier) = earlier {
        recipe = earlier.reconcile(recipe, spec.columns.has_others(), observer)?;
    }
    spec.update.iter().try_for_each(|_| update::check_width(&recipe))?;
    let mut columns = recipe.columns.clone();
    gate.iter().try_for_each(|gate| gate.add_columns(&mut columns, &lake, observer))?;
    let data = opener.open(recipe, columns, observer)?;
    let is_profiled = spec.is_gated() || spec.cache.is_some() || spec.update.is_some();
    let profiler = is_profiled.then(|| Profiler::new(&data.recipe));
    Ok(Data { files_pruned: pruned, files_skipped: skipped.names(), tables, profiler, ..data })
}

/// A run's files, which can be opened for any recipe.
pub struct Opener<'a> {
    pub spec: &'a TrainSpec,
    lake: &'a Lake,
    pub access: &'a Access,
    pub inputs: &'a [Input],
    is_update: bool,
}

impl Opener<'_> {
    /// Returns the rows of `recipe`, whose own columns must be the first of `columns`.
    pub fn open(
        &self,
        mut recipe: Recipe,
        columns: Vec<String>,
        observer: Observer,
    ) -> Result<Data> {
        let &Self { spec, lake, access, inputs, is_update } = self;
        let batch_rows = plan::batch_rows(recipe.width());
        let mut catalog = Catalog::open(lake, lake.all(), &columns, batch_rows, access, observer)?;
        recipe.learn_spellings(&catalog, access.spec.csv.null.as_ref(), is_update);
        recipe.tell_of_copies(&mut catalog);
        recipe.check_absences(&catalog, true, observer)?;
        for (file, input) in catalog.files.iter().zip(inputs) {
            input.identity.fingerprint.stamp.expect(file.stamp(), &input.found.path)?;
        }

        let chunk_rows = match recipe.by {
            Some(_) => plan::grouped_chunk_rows(batch_rows, recipe.width()),
            None => plan::chunk_rows(batch_rows),
        };
        // The cache needs each file's own sums.
        let together = if spec.cache.is_some() { 1 } else { catalog.files.len() };
        let trains = |outcome: FilterOutcome| outcome.has(FilterOutcome::KEPT);
        let only_validates = |it: FilterOutcome| it.has(FilterOutcome::VALIDATES) && !trains(it);
        let cut = |files| plan::cut(files, chunk_rows, trains);
        let training = Vec::from_iter(catalog.files.chunks(together).flat_map(cut));
        // A share that comes to less than a row would be met, if at all, by chance.
        let holdout =
            spec.holdout.filter(|share| share * plan::total_rows(&training) as f64 >= 1.0);
        let seed = spec.order.seed;
        Ok(Data {
            limits: Limits {
                levels: spec.columns.max_levels,
                hashes: spec.columns.may_hash,
                is_grouped: recipe.by.is_some(),
            },
            hash_bits: spec.columns.hash_bits,
            identities: inputs.iter().map(|input| input.identity.clone()).collect(),
            validation: plan::cut(&catalog.files, chunk_rows, only_validates),
            conditions: access.spec.filters.written.clone(),
            holdout: holdout.map_or(Holdout::None, |fraction| Holdout::Share { fraction, seed }),
            files_pruned: 0,
            files_skipped: Vec::new(),
            only_input: spec.inputs.first().filter(|_| spec.inputs.len() == 1).cloned(),
            tables: Vec::new(),
            profiler: None,
            recipe,
            catalog,
            columns,
            chunk_rows,
            training,
        })
    }
}

fn choose(
    spec: &ColumnSpec,
    (lake, earlier): (&Lake, Option<&Earlier>),
    access: &Access,
    observer: Observer,
) -> Result<Recipe> {
    // A conflict would otherwise show as a column of the wrong type.
    let is_used = |name: &&String| access.wants.is_named(name) && !spec.exclude.contains(name);
    let mut named = lake.columns().iter().map(|column| &column.name).filter(is_used);
    named.try_for_each(|name| lake.check_column(name).map(drop))?;
    spec.exclude.iter().try_for_each(|name| lake.schema.find(name).map(drop))?;
    let completed = earlier.map(|it| it.complete(&lake.schema));
    let recipe = Recipe::choose(
        completed.as_ref().unwrap_or(&lake.schema),
        spec,
        &|name| list_width(lake, name, access),
        observer,
    )?;
    if let Some(tags) = recipe.features.iter().find(|it| it.is_set() && !spec.may_hash) {
        let problem = match spec.by {
            Some(_) => "holds tags, which do not go with --by; --exclude it",
            None => "holds tags, which only --solver sgd hashes; use that, or --exclude it",
        };
        return Err(Error::data(problem).in_column(&tags.name));
    }
    recipe.check_lake(lake).map(|()| recipe)
}

/// Returns the length of the first list in column `name` that is not empty.
fn list_width(lake: &Lake, name: &str, access: &Access) -> Result<Option<usize>> {
    let (batch_rows, columns) = (plan::batch_rows(usize::MAX), [name.to_owned()]);
    for file in lake.all() {
        let catalog =
            Catalog::open(lake, file..file + 1, &columns, batch_rows, access, &mut |_| {})?;
        access.machine.budget(&catalog, 1, Needs::default(), &mut |_| {})?;
        let (mut cursor, mut width) = (Cursor::alone(&catalog), None);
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
