//! Opening the rows that a model is to score, for `predict` and `evaluate`.

use std::ops::ControlFlow;
use std::path::PathBuf;

use crate::encode::Reads;
use crate::error::Result;
use crate::event::Observer;
use crate::exec::{Budget, Chunk, Needs, Pipeline, Product, plan};
use crate::filter::FilterOutcome;
use crate::model::{Fitted, Scorer};
use crate::source::{Access, Catalog, Cursor, Host, Lake, Skipped};
use crate::spec::{InputOptions, Machine, Resources, check_local};

const MOST_CHUNK_BYTES: u64 = 64 << 20;

/// The options of a scoring job, resolved.
pub struct Scoring<'a> {
    pub scorer: Scorer,
    pub fit: &'a Fitted,
    /// The model that `scorer` is of, if that has given up some features.
    pub lightened: Option<Fitted>,
    reads: Reads,
    pub access: Access,
    inputs: &'a [PathBuf],
    /// The columns to read after the model's own.
    pub keep: &'a [String],
}

impl<'a> Scoring<'a> {
    pub fn new(
        (fit, reads): (&'a Fitted, Reads),
        inputs: &'a [PathBuf],
        keep: &'a [String],
        input: &InputOptions,
        resources: &Resources,
        host: Host,
    ) -> Result<Self> {
        check_local("--temp-dir", resources.temp_dir.as_deref())?;
        let (scorer, mut spec) = (Scorer::new(fit, reads), input.resolve(None)?);
        scorer.recipe.conventions.guide(&mut spec);
        let (wants, machine) = (scorer.wants(&spec.filters, keep), Machine::new(resources));
        Ok(Self {
            scorer,
            fit,
            lightened: None,
            reads,
            access: Access { spec, wants, machine, host, pins: Vec::new() },
            inputs,
            keep,
        })
    }

    /// Plans the reading of the inputs. `outputs` may lie among them without being warned of.
    pub fn open(
        &mut self,
        outputs: &[PathBuf],
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<(Catalog, Vec<Chunk>)> {
        let lake = self.find(outputs, skipped, observer)?;
        self.open_lake(&lake, observer)
    }

    /// Finds the inputs, and gives up any feature with no effect whose column they lack.
    pub fn find(
        &mut self,
        outputs: &[PathBuf],
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<Lake> {
        let lake = Lake::find(self.inputs, outputs, &self.access, skipped, observer)?;
        if let Some(fit) = self.fit.without_idle(|name| !lake.has(name)) {
            (self.scorer, self.lightened) = (Scorer::new(&fit, self.reads), Some(fit));
        }
        Ok(lake)
    }

    pub fn open_lake(&self, lake: &Lake, observer: Observer) -> Result<(Catalog, Vec<Chunk>)> {
        let (recipe, access) = (&self.scorer.recipe, &self.access);
        recipe.check_lake(lake)?;
        let columns = [&recipe.columns, self.keep].concat();
        let batch_rows =
            plan::batch_rows(recipe.width() + self.keep.len() + self.scorer.width() - 1);
        let mut catalog = Catalog::open(lake, lake.all(), &columns, batch_rows, access, observer)?;
        recipe.tell_of_copies(&mut catalog);
        // No score depends on the size of a batch, so long rows are taken fewer at a time.
        let chunk_bytes =
            |catalog: &Catalog| catalog.sizes().loads.iter().map(|it| it.chunk).sum::<u64>();
        while chunk_bytes(&catalog) > MOST_CHUNK_BYTES && catalog.reading.batch_rows > 1 {
            let shorter =
                catalog.reading.batch_rows as u64 * MOST_CHUNK_BYTES / chunk_bytes(&catalog);
            catalog.rebatch(1 << shorter.max(1).ilog2(), access)?;
        }
        recipe.check_absences(&catalog, false, observer)?;
        let is_wanted = |outcome| outcome != FilterOutcome::DROPPED;
        let chunks =
            plan::cut(&catalog.files, plan::chunk_rows(catalog.reading.batch_rows), is_wanted);
        Ok((catalog, chunks))
    }

    /// Starts the workers for a job that `needs` this much besides the model and a batch to score.
    pub fn start<'b>(
        &'b self,
        (catalog, chunks): (&'b Catalog, &'b [Chunk]),
        needs: &'b dyn Fn() -> Needs,
        observer: Observer,
    ) -> Result<Workers<'b>> {
        let pipeline = Pipeline::new(self.budget(catalog, chunks, needs(), observer)?)?;
        Ok(Workers { job: self, pipeline, catalog, chunks, needs })
    }

    fn budget(
        &self,
        catalog: &Catalog,
        chunks: &[Chunk],
        mut needs: Needs,
        observer: Observer,
    ) -> Result<Budget> {
        let (recipe, (model, binding)) = (&self.scorer.recipe, self.scorer.bytes());
        let rows = catalog.rows.min(catalog.reading.batch_rows as u64);
        // Every level in a batch may be an unseen one.
        let factors = (recipe.features.len() - recipe.numeric_features()) as u64;
        let row_bytes =
            3 * recipe.row_bytes() + 64 + 128 * factors + 16 * self.scorer.width() as u64;
        needs.fixed += model;
        needs.batch +=
            binding + rows * row_bytes + recipe.text_bytes(catalog, |it| it.batch, rows).at_work();
        self.access.machine.budget(catalog, chunks.len(), needs, observer)
    }
}

pub struct Workers<'a> {
    pub job: &'a Scoring<'a>,
    pipeline: Pipeline,
    pub catalog: &'a Catalog,
    chunks: &'a [Chunk],
    needs: &'a dyn Fn() -> Needs,
}

impl Workers<'_> {
    /// Runs `work` on each chunk in parallel, and `merge` on the products in order.
    pub fn run<T: Product>(
        &self,
        work: impl Fn(&Chunk, &mut Cursor) -> Result<T> + Sync,
        merge: impl FnMut(&Chunk, T) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let replan = || self.job.budget(self.catalog, self.chunks, (self.needs)(), &mut |_| {});
        self.pipeline.run_adapting(
            (self.catalog, self.chunks),
            self.pipeline.budget().result,
            replan,
            work,
            merge,
        )
    }
}
