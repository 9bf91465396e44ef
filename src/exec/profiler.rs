//! Profiles of each file's columns, taken from whichever pass first decodes its rows.
//!
//! The same rows are sampled, and their sums are the same, in any order. So a checkpoint holds whatever has been taken.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, MutexGuard};

use arrow::array::UInt32Array;
use serde::{Deserialize, Serialize};

use super::{Chunk, Data};
use crate::encode::{Part, Recipe, profile};
use crate::filter::FilterOutcome;
use crate::random::{Purpose, Random};
use crate::source::Piece;
use crate::stats::ColumnProfile;
use crate::sync::lock;

/// About this many of a file's rows are sampled, from at most this many batches.
const SAMPLE_ROWS: u64 = 512;
const SAMPLE_BATCHES: u64 = 16;

/// The profile of each column, by the file's place in the catalog and by whether the rows are for validation.
pub type Profiles = BTreeMap<(usize, bool), Vec<ColumnProfile>>;

pub struct Profiler {
    quantities: Vec<bool>,
    taken: Mutex<Taken>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Taken {
    pub profiles: Profiles,
    /// The chunks that have been sampled, by their first row.
    chunks: HashSet<(u64, Part)>,
}

/// The sampling of one chunk, which counts only if the whole chunk is read.
pub struct Sampling<'a> {
    profiler: &'a Profiler,
    key: (u64, Part),
    profiles: Profiles,
}

fn add(profiles: &mut Profiles, key: (usize, bool), more: Vec<ColumnProfile>) {
    let own = profiles.entry(key).or_insert_with(|| vec![ColumnProfile::default(); more.len()]);
    own.iter_mut().zip(&more).for_each(|(own, more)| own.merge(more));
}

impl Profiler {
    pub fn new(recipe: &Recipe) -> Self {
        Self { quantities: recipe.quantities(), taken: Mutex::default() }
    }

    /// Returns the most memory that the profiles of these rows take.
    pub fn bytes(&self, data: &Data) -> u64 {
        let each = 128 + size_of::<ColumnProfile>() * self.quantities.len();
        let parts = data.catalog.files.iter().map(|file| {
            let has = |part: FilterOutcome| usize::from(file.partitions().any(|it| it.1.has(part)));
            has(FilterOutcome::KEPT) + has(FilterOutcome::VALIDATES)
        });
        (each * parts.sum::<usize>() + 64 * (data.training.len() + data.validation.len())) as u64
    }

    pub fn taken(&self) -> MutexGuard<'_, Taken> {
        lock(&self.taken)
    }

    /// Begins to sample the rows of `chunk` that are in `part`, unless that has been done or there are none. Rows that
    /// are held out at random count with the training rows.
    pub fn begin(&self, chunk: &Chunk, part: Part) -> Option<Sampling<'_>> {
        let key = (chunk.rows.start, part);
        let has_rows = part == Part::Training || chunk.outcome.has(FilterOutcome::VALIDATES);
        (has_rows && !self.taken().chunks.contains(&key)).then(|| Sampling {
            profiler: self,
            key,
            profiles: Profiles::new(),
        })
    }

    /// Takes what a checkpoint of the same plan holds, but for the files whose whole profiles have been restored.
    pub fn resume(&self, earlier: Taken) {
        let mut taken = self.taken();
        taken.chunks.extend(earlier.chunks);
        earlier
            .profiles
            .into_iter()
            .for_each(|(key, profile)| _ = taken.profiles.entry(key).or_insert(profile));
    }

    /// Takes the stored profile of the training rows in `chunks`, which are all those of one file.
    pub fn restore(&self, file: usize, chunks: &[Chunk], stored: Vec<ColumnProfile>) {
        let mut taken = self.taken();
        taken.chunks.extend(chunks.iter().map(|it| (it.rows.start, Part::Training)));
        taken
            .profiles
            .extend((stored.len() == self.quantities.len()).then_some(((file, false), stored)));
    }
}

impl Sampling<'_> {
    pub fn add(&mut self, data: &Data, piece: &Piece) {
        if piece.rows == 0 {
            return;
        }
        let (batch_rows, validates) =
            (data.catalog.reading.batch_rows as u64, self.key.1 == Part::Validation);
        let (first, key) = (piece.number(0), (data.catalog.place_of(piece.file), validates));
        let batches = (piece.file.rows.end - piece.file.rows.start).div_ceil(batch_rows);
        // A filter may leave rows in few of a file's batches, so each chunk gives its first that has any.
        let is_sifted = piece.dropped > 0 || validates;
        let is_due = (first / batch_rows).is_multiple_of(batches.div_ceil(SAMPLE_BATCHES));
        if !(is_due || (is_sifted && !self.profiles.contains_key(&key))) {
            return;
        }
        let rows = Vec::from_iter(
            (0..piece.rows as u32).filter(|&row| piece.validates(row as usize) == validates),
        );
        let wanted = rows.len().min((SAMPLE_ROWS / batches.min(SAMPLE_BATCHES)) as usize);
        // One row is drawn from each of so many equal stretches. Even steps could keep time with a cycle in the rows.
        let mut random = Random::new(0, Purpose::Profile, 0, first);
        let draw = |at: usize| {
            let (start, end) = (at * rows.len() / wanted, (at + 1) * rows.len() / wanted);
            rows[start + random.below(end - start)]
        };
        let drawn = UInt32Array::from_iter_values((0..wanted).map(draw));
        if wanted > 0 {
            let columns = piece.columns.iter().zip(&self.profiler.quantities);
            add(
                &mut self.profiles,
                key,
                columns.map(|(array, &is_quantity)| profile(array, &drawn, is_quantity)).collect(),
            );
        }
    }

    pub fn finish(self) {
        let mut taken = self.profiler.taken();
        if taken.chunks.insert(self.key) {
            self.profiles.into_iter().for_each(|(key, more)| add(&mut taken.profiles, key, more));
        }
    }
}
