//! The most memory that training can need, worked out from the footers alone.

use super::data::Data;
use crate::design::kernels::LANES;
use crate::encode::{MAX_LEVEL_BYTES, MAX_TERMS};
use crate::options::{BatchSize, TrainOptions};
use crate::pipeline::{Needs, plan};
use crate::stats::Gram;

/// For each term, across the solver's vectors, the copies of the list of terms and the model.
const STATE_BYTES_PER_TERM: u64 = 1024;
/// For each term, in one chunk's sums and findings.
const RESULT_BYTES_PER_TERM: u64 = 128;
/// Mini-batch `gd` shuffles together as many chunks as fit in this.
const SHUFFLE_BYTES: u64 = 32 << 20;

/// A chunk's rows, as they are given to mini-batch `gd`.
pub fn row_major_bytes(data: &Data) -> u64 {
    let dense = (1 + data.recipe.numeric_features()).next_multiple_of(LANES);
    let row = 8 * dense + 4 * data.recipe.features.len() + 24;
    row as u64 * data.chunk_rows.min(plan::total_rows(&data.training))
}

/// How many chunks mini-batch `gd` shuffles together.
pub fn shuffled_chunks(data: &Data) -> usize {
    (SHUFFLE_BYTES / row_major_bytes(data).max(1)).max(1) as usize
}

/// The sample is kept from its own pass to the first step, unless it is as quick to read again.
pub fn sample_bytes(data: &Data) -> u64 {
    let rows = data.catalog.rows().min(2 * data.chunk_rows);
    if data.catalog.has_parquet { data.recipe.row_bytes() * rows * 9 / 8 + (1 << 20) } else { 0 }
}

/// One chunk's sums over `terms` terms.
pub fn sums_bytes(terms: usize, with_gram: bool) -> u64 {
    (48 * terms + if with_gram { Gram::bytes(terms) } else { 0 }) as u64
}

pub fn needs(options: &TrainOptions, data: &Data) -> Needs {
    let (recipe, rows) = (&data.recipe, data.catalog.rows());
    let numeric = recipe.numeric_features();
    let factors = recipe.features.len() - numeric;
    // Levels are not known until they are read, so allow for all that the options permit.
    let levels = factors.saturating_mul(options.max_levels.min(rows as usize));
    let terms = levels.saturating_add(1 + numeric + recipe.features.len()).min(MAX_TERMS);
    let names = (levels as u64).saturating_mul(1024).min(MAX_LEVEL_BYTES as u64);
    let gram = Gram::bytes(terms) as u64;
    let batch_rows = rows.min(data.catalog.reading.batch_rows as u64);

    // The solver's Gram matrix and its factor, and the step's.
    let mut fixed = 3 * gram + STATE_BYTES_PER_TERM * terms as u64 + 3 * names + sample_bytes(data);
    let mut result = gram + RESULT_BYTES_PER_TERM * terms as u64 + names;
    if let Some(BatchSize::Rows(_)) = options.batch_size {
        fixed += row_major_bytes(data) * shuffled_chunks(data).min(data.training.len()) as u64;
        result += row_major_bytes(data);
    }
    Needs {
        fixed,
        // As converted, selected and bound; and new levels, until they are found to be too many.
        batch: batch_rows * (3 * recipe.row_bytes() + 128 * factors as u64)
            + sample_bytes(data) / 2,
        result,
        cache: recipe.row_bytes() * rows * 9 / 8 + (1 << 20),
    }
}
