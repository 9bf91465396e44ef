//! The memory that classes, clusters and absorbed effects need, beyond that of a plain fit.

use super::Request;
use crate::design::triangle;
use crate::linalg::KeyedSums;
use crate::linalg::effects::Cell;

/// Every coefficient has a clustered standard error if they are at most this many.
pub const MOST_CLUSTERED: usize = 4096;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct ExtraBytes {
    pub fixed: u64,
    /// This is for one chunk's sums.
    pub result: u64,
    pub batch: u64,
    /// The most that there can be in pages, which are spilled past their share of the limit.
    pub pages: u64,
}

/// How large a run's rows are.
#[derive(Clone, Copy)]
pub struct Dimensions {
    pub rows: usize,
    pub chunk_rows: usize,
    pub batch_rows: usize,
    pub terms: usize,
    /// How many terms are the constant or numeric, and the most others that a row has.
    pub dense: usize,
    pub indicators: usize,
    /// How many columns are hashed, and the most entries that a chunk has in them.
    pub hashed: usize,
    pub chunk_entries: u64,
    pub cluster_ways: usize,
}

impl ExtraBytes {
    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            fixed: join(self.fixed, other.fixed),
            result: join(self.result, other.result),
            batch: join(self.batch, other.batch),
            pages: join(self.pages, other.pages),
        }
    }

    pub fn max(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }
}

impl Request {
    pub fn extra_bytes(&self, of: Dimensions) -> ExtraBytes {
        let all = [
            self.classes.as_ref().map(|it| it.bytes(of.terms, of.chunk_entries)),
            self.absorbed_bytes(of),
            self.cluster_bytes(of),
        ];
        all.into_iter()
            .flatten()
            .fold(ExtraBytes::default(), |all, it| all.zip(it, u64::saturating_add))
    }

    /// The sums for each level are counted with the solver's table.
    fn absorbed_bytes(&self, of: Dimensions) -> Option<ExtraBytes> {
        let request = self.absorbed.as_ref()?;
        let (width, cell) =
            (request.width.max(of.dense).next_multiple_of(8), 4 * Cell::words(of.hashed));
        let most_levels = |at: usize| {
            request.effects.get(at).map_or(of.batch_rows, |it| it.rows.len().min(of.batch_rows))
        };
        let of_batch =
            (0..of.hashed).map(most_levels).sum::<usize>() * (8 * request.width.max(of.dense) + 40);
        Some(ExtraBytes {
            fixed: 64 * triangle(width) as u64,
            result: (of.chunk_rows.div_ceil(of.batch_rows.max(1)) * of_batch
                + of.chunk_rows * cell
                + 16 * triangle(width)) as u64,
            batch: (of.batch_rows * 32 * width + 2 * of_batch) as u64,
            // The cells are held as they came, in ranges, and sorted.
            pages: (3 * of.rows * cell) as u64,
        })
    }

    fn cluster_bytes(&self, of: Dimensions) -> Option<ExtraBytes> {
        let classes = self.classes.as_ref().map_or(1, |it| it.places.len());
        let (dense, others) =
            if self.absorbed.is_some() { (of.terms, 0) } else { (of.dense, of.indicators) };
        let (ways, entries) = ((2 * of.cluster_ways).checked_sub(1)?, of.terms * classes);
        let record = 4 * KeyedSums::words(dense * classes, others * classes);
        let solved = if entries <= MOST_CLUSTERED { entries } else { of.dense * classes };
        self.wants_clusters.then(|| ExtraBytes {
            fixed: (ways * KeyedSums::SCRATCH_BYTES.min(4 * of.rows * record)
                + 8 * solved * (entries + 2 * solved)) as u64,
            // A buffer may have doubled.
            result: (ways * of.chunk_rows * record * 3 / 2) as u64,
            batch: (of.batch_rows * (96 + 8 * of.dense + 12 * of.indicators + 16 * classes)) as u64,
            pages: (2 * ways * of.rows * record) as u64,
        })
    }
}
