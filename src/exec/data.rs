//! A run's rows: its files, how they are encoded, and how they are cut into chunks.

use std::hash::Hasher;
use std::path::PathBuf;
use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::{Chunk, Profiler};
use crate::encode::{Holdout, Limits, Recipe, TextBytes};
use crate::error::{Error, counted};
use crate::filter::{Conditions, FilterOutcome};
use crate::model::Provenance;
use crate::source::{Catalog, Identity, Snapshot};
use crate::stats::Counts;

pub struct Data {
    pub recipe: Recipe,
    pub limits: Limits,
    pub hash_bits: u32,
    /// The training files, then the validation files.
    pub catalog: Catalog,
    /// The catalog's columns, which are the recipe's and then any others that the job needs.
    pub columns: Vec<String>,
    /// The identity of each of the catalog's files.
    pub identities: Vec<Identity>,
    pub chunk_rows: u64,
    /// The chunks that can hold training rows, in file order.
    pub training: Vec<Chunk>,
    /// The chunks that can hold validation rows, and no training rows.
    pub validation: Vec<Chunk>,
    pub conditions: Conditions,
    pub holdout: Holdout,
    /// How many files the filters ruled out without their being opened.
    pub files_pruned: usize,
    /// The names of the files that were left out as unreadable.
    pub files_skipped: Vec<String>,
    /// The tables among the inputs, each at the one version that the run reads.
    pub tables: Vec<Arc<Snapshot>>,
    /// The input that messages name, if there is only one.
    pub only_input: Option<PathBuf>,
    /// What samples the files for the checks of the data, if this run or a later one may make them.
    pub profiler: Option<Profiler>,
}

impl Data {
    /// Returns the mean memory of an encoded row, in the chunk where that is largest.
    pub fn row_bytes(&self) -> u64 {
        let rows = self.chunk_rows.min(self.catalog.rows).max(1);
        self.recipe.row_bytes() + self.chunk_text().all().div_ceil(rows)
    }

    /// Returns the memory of a chunk's encoded text. Words repeat, and so take far less than they could. The plan
    /// counts on that, and they are measured as they are encoded.
    pub fn chunk_text(&self) -> TextBytes {
        let most = self.recipe.text_bytes(
            &self.catalog,
            |it| it.chunk,
            self.chunk_rows.min(self.catalog.rows),
        );
        TextBytes { sets: (most.sets / 3).max(self.catalog.sizes().sets), ..most }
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

    /// Returns the chunks that can hold validation rows.
    pub fn validation_chunks(&self) -> Vec<Chunk> {
        let is_shared = |chunk: &&Chunk| {
            !matches!(self.holdout, Holdout::None) || chunk.outcome.has(FilterOutcome::VALIDATES)
        };
        self.training.iter().filter(is_shared).chain(&self.validation).cloned().collect()
    }

    /// Returns a hash of the chunks, in which a run's position is counted.
    pub fn plan_hash(&self) -> u64 {
        let mut hasher = XxHash3_64::new();
        for Chunk { rows, opens, .. } in self.training.iter().chain(&self.validation) {
            [rows.start, rows.end, u64::from(*opens)]
                .into_iter()
                .for_each(|it| hasher.write_u64(it));
        }
        // The sums so far are void if the same rows are now encoded otherwise.
        hasher.write(
            format!(
                "{:?}",
                (
                    &self.recipe.conventions.bases,
                    &self.recipe.conventions.pools,
                    &self.recipe.folds
                )
            )
            .as_bytes(),
        );
        hasher.finish()
    }

    /// Returns the error for a pass that had these counts, and no row to train on.
    pub fn no_rows(&self, counts: &Counts) -> Error {
        let skipped = counts
            .reasons()
            .map(|(rows, _, reason)| format!("{} with {reason}", counted(rows, "row")));
        let held_out =
            (counts.held_out > 0).then(|| format!("{} held out", counted(counts.held_out, "row")));
        let mut reasons = Vec::from_iter(skipped.chain(held_out));
        if self.conditions != Conditions::default() && counts.filtered == 0 {
            let other = if reasons.is_empty() { "" } else { "other " };
            reasons.push(format!("no {other}row that the filters leave"));
        }
        let cause = if reasons.is_empty() { "no rows".to_owned() } else { reasons.join(", and ") };
        let error = Error::data(format!("there are no rows to train on: the input has {cause}"));
        self.only_input.iter().fold(error, |error, input| error.in_file(input))
    }
}
