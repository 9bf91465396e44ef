//! Opening the rows that a model is to score, for `predict` and `evaluate`.

use std::path::PathBuf;

use crate::error::Result;
use crate::event::Observer;
use crate::exec::{Budget, Chunk, Needs, plan};
use crate::filter::FilterOutcome;
use crate::model::Scorer;
use crate::source::{Access, Catalog, Host, Lake, Skipped};
use crate::spec::{InputOptions, Machine, Resources};

/// The options of a scoring job, resolved.
pub struct Scoring<'a> {
    pub scorer: Scorer,
    pub access: Access,
    inputs: &'a [PathBuf],
    /// The columns to read after the model's own.
    pub keep: &'a [String],
}

impl<'a> Scoring<'a> {
    pub fn new(
        scorer: Scorer,
        inputs: &'a [PathBuf],
        keep: &'a [String],
        input: &InputOptions,
        resources: &Resources,
        host: Host,
    ) -> Result<Self> {
        let spec = input.resolve(None)?;
        let (wants, machine) = (scorer.recipe.wants(&spec.filters, keep), Machine::new(resources));
        Ok(Self {
            scorer,
            access: Access { spec, wants, machine, host, pins: Vec::new() },
            inputs,
            keep,
        })
    }

    /// Plans the reading of the inputs. `outputs` may lie among them without being warned of.
    pub fn open(
        &self,
        outputs: &[PathBuf],
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<(Catalog, Vec<Chunk>)> {
        self.open_lake(&self.find(outputs, skipped, observer)?, observer)
    }

    pub fn find(
        &self,
        outputs: &[PathBuf],
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<Lake> {
        Lake::find(self.inputs, outputs, &self.access, skipped, observer)
    }

    pub fn open_lake(&self, lake: &Lake, observer: Observer) -> Result<(Catalog, Vec<Chunk>)> {
        let (recipe, access) = (&self.scorer.recipe, &self.access);
        recipe.check_lake(lake)?;
        let columns = [&recipe.columns, self.keep].concat();
        let batch_rows = plan::batch_rows(recipe.width() + self.keep.len());
        let catalog = Catalog::open(lake, lake.all(), &columns, batch_rows, access, observer)?;
        recipe.check_absences(&catalog, false, observer)?;
        let is_wanted = |outcome| outcome != FilterOutcome::DROPPED;
        let chunks = plan::cut(&catalog.files, plan::chunk_rows(batch_rows), is_wanted);
        Ok((catalog, chunks))
    }

    /// Shares out the memory, given what the job needs besides the model and a batch to score.
    pub fn budget(
        &self,
        catalog: &Catalog,
        chunks: &[Chunk],
        mut needs: Needs,
        observer: Observer,
    ) -> Result<Budget> {
        let (recipe, (model, binding)) = (&self.scorer.recipe, self.scorer.bytes());
        let row_bytes = recipe.row_bytes() + recipe.set_bytes(&catalog.row_bytes);
        // Every level in a batch may be an unseen one.
        let factors = (recipe.features.len() - recipe.numeric_features()) as u64;
        let row_bytes = 3 * row_bytes + 64 + 128 * factors;
        needs.fixed += model;
        needs.batch += binding + catalog.reading.batch_rows as u64 * row_bytes;
        self.access.machine.budget(catalog, chunks.len(), needs, observer)
    }
}
