//! The sum of a sparse vector for each of any number of keys.
//!
//! Vectors are gathered as records. A full buffer of them is summed by key, and if that frees too little it is written
//! as a sorted *run*. Every size here is fixed, so the order of the sums does not depend on where the pages are kept.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::pages::{PAGE_WORDS, Page, PageWriter, float_of, float_words};
use super::{Unwatched, Watch};

const BUFFER_WORDS: usize = 1 << 21;
/// This many runs that have been merged equally often are merged into one.
const FAN_IN: usize = 16;

/// A vector whose first entries are dense, and whose others are mostly 0.
pub struct SparseVector {
    pub dense: Vec<f64>,
    /// The other entries that have been added to, each once.
    pub others: Vec<(u32, f64)>,
    /// For each entry, 1 more than its place in `others`, or 0.
    places: Vec<u32>,
}

impl SparseVector {
    pub fn new(dense: usize) -> Self {
        Self { dense: vec![0.0; dense], others: Vec::new(), places: Vec::new() }
    }

    /// Adds to an entry that follows the dense ones.
    pub fn add(&mut self, entry: usize, amount: f64) {
        self.places.resize(self.places.len().max(entry + 1), 0);
        if self.places[entry] == 0 {
            self.others.push((entry as u32, 0.0));
            self.places[entry] = self.others.len() as u32;
        }
        self.others[self.places[entry] as usize - 1].1 += amount;
    }

    pub fn entries(&self) -> impl Iterator<Item = (usize, f64)> + Clone {
        self.dense
            .iter()
            .copied()
            .enumerate()
            .chain(self.others.iter().map(|it| (it.0 as usize, it.1)))
    }

    fn clear(&mut self) {
        self.dense.fill(0.0);
        self.others.drain(..).for_each(|it| self.places[it.0 as usize] = 0);
    }

    /// Writes the record: its key, its length, the dense entries, and each other entry after its number.
    fn write(&self, key: u64, words: &mut Vec<u32>) {
        words.extend([
            key as u32,
            (key >> 32) as u32,
            KeyedSums::words(self.dense.len(), self.others.len()) as u32,
        ]);
        words.extend(self.dense.iter().flat_map(|&it| float_words(it)));
        words.extend(
            self.others
                .iter()
                .flat_map(|&(entry, sum)| [entry, float_words(sum)[0], float_words(sum)[1]]),
        );
    }

    fn add_record(&mut self, record: &[u32]) {
        let (dense, others) = record[3..].split_at(2 * self.dense.len());
        self.dense
            .iter_mut()
            .zip(dense.as_chunks().0)
            .for_each(|(sum, &[low, high])| *sum += float_of(low, high));
        others
            .as_chunks()
            .0
            .iter()
            .for_each(|&[entry, low, high]| self.add(entry as usize, float_of(low, high)));
    }
}

fn key_of(record: &[u32]) -> u64 {
    u64::from(record[0]) | u64::from(record[1]) << 32
}

fn records(mut words: &[u32]) -> impl Iterator<Item = &[u32]> {
    std::iter::from_fn(move || words.split_off(..*words.get(2)? as usize))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeyedSums {
    dense: usize,
    buffer: Arc<Vec<u32>>,
    /// Each run, with how often its records have been merged.
    runs: Vec<(u32, Vec<Page>)>,
}

impl KeyedSums {
    /// The most memory besides the pages: a buffer, its index, its sums, and a page of each run that is being merged.
    pub const SCRATCH_BYTES: usize = 4 * (4 * BUFFER_WORDS + 2 * FAN_IN * PAGE_WORDS);

    /// Returns the words in the record of a vector that has so many entries of each kind.
    pub fn words(dense: usize, others: usize) -> usize {
        3 + 2 * dense + 3 * others
    }

    pub fn bytes(&self) -> usize {
        4 * self.buffer.capacity()
    }

    /// Adds `vector` to the sum for `key`, and makes it 0.
    pub fn take(&mut self, key: u64, vector: &mut SparseVector) {
        self.dense = vector.dense.len();
        vector.write(key, Arc::make_mut(&mut self.buffer));
        vector.clear();
    }

    pub fn merge(&mut self, other: &Self) {
        self.dense = self.dense.max(other.dense);
        let pages = other.runs.iter().flat_map(|it| &it.1).map(Page::words);
        for words in pages.chain([other.buffer.as_slice().into()]) {
            for record in records(&words) {
                self.make_room(record.len());
                Arc::make_mut(&mut self.buffer).extend_from_slice(record);
            }
        }
    }

    /// Returns the buffer's records summed by key, in ascending order.
    fn summed(&self) -> Vec<u32> {
        let mut all = Vec::from_iter(
            records(&self.buffer)
                .scan(0, |end, it| Some((key_of(it), std::mem::replace(end, *end + it.len())))),
        );
        all.sort_unstable();
        let (mut sum, mut words) = (SparseVector::new(self.dense), Vec::new());
        for alike in all.chunk_by(|a, b| a.0 == b.0) {
            alike
                .iter()
                .flat_map(|it| records(&self.buffer[it.1..]).next())
                .for_each(|it| sum.add_record(it));
            sum.write(alike[0].0, &mut words);
            sum.clear();
        }
        words
    }

    /// Sums the buffer if it has no room for this many more words.
    pub fn make_room(&mut self, words: usize) {
        if self.buffer.len() + words <= BUFFER_WORDS {
            return;
        }
        self.buffer = self.summed().into();
        if self.buffer.len() > BUFFER_WORDS / 2 {
            self.runs.push((0, paged(&std::mem::take(&mut self.buffer))));
        }
        while let Some(first) = self
            .runs
            .len()
            .checked_sub(FAN_IN)
            .filter(|&it| self.runs[it].0 == self.runs[it + FAN_IN - 1].0)
        {
            let (runs, mut writer, mut words) =
                (self.runs.split_off(first), PageWriter::default(), Vec::new());
            merge_runs(runs.iter().map(|it| &it.1[..]), self.dense, &Unwatched, |key, sum| {
                words.clear();
                sum.write(key, &mut words);
                writer.push(&words);
            });
            self.runs.push((runs[0].0 + 1, writer.finish()));
        }
    }

    /// Calls `visit` with each key's sum.
    pub fn for_each(&self, watch: &dyn Watch, mut visit: impl FnMut(&SparseVector)) {
        let last = paged(&self.summed());
        merge_runs(
            self.runs.iter().map(|it| &it.1[..]).chain([&last[..]]),
            self.dense,
            watch,
            |_, sum| visit(sum),
        );
    }
}

fn paged(words: &[u32]) -> Vec<Page> {
    let mut writer = PageWriter::default();
    records(words).for_each(|it| writer.push(it));
    writer.finish()
}

fn merge_runs<'a>(
    runs: impl Iterator<Item = &'a [Page]>,
    dense: usize,
    watch: &dyn Watch,
    mut visit: impl FnMut(u64, &SparseVector),
) {
    struct Reader<'a> {
        pages: &'a [Page],
        words: Cow<'a, [u32]>,
        at: usize,
    }
    let next_key = |reader: &mut Reader<'a>| {
        while reader.at == reader.words.len() {
            (reader.words, reader.at) =
                (reader.pages.split_off_first().filter(|_| watch.goes_on())?.words(), 0);
        }
        Some(key_of(&reader.words[reader.at..]))
    };
    let mut readers =
        Vec::from_iter(runs.map(|pages| Reader { pages, words: Cow::default(), at: 0 }));
    let mut due = BinaryHeap::from_iter(
        readers.iter_mut().enumerate().filter_map(|(run, it)| Some(Reverse((next_key(it)?, run)))),
    );
    let mut sum = SparseVector::new(dense);
    while let Some(Reverse((key, run))) = due.pop() {
        let reader = &mut readers[run];
        let length = reader.words[reader.at + 2] as usize;
        sum.add_record(&reader.words[reader.at..][..length]);
        reader.at += length;
        due.extend(next_key(reader).map(|it| Reverse((it, run))));
        if due.peek().is_none_or(|it| it.0.0 != key) {
            visit(key, &sum);
            sum.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_one_sum_however_many_runs_its_parts_lie_in() {
        let (keys, mut all, mut vector) = (20_000, KeyedSums::default(), SparseVector::new(100));
        for round in 0..10 {
            let mut part = KeyedSums::default();
            for key in 0..keys {
                vector.dense[0] = key as f64;
                vector.add(100 + round % 2, 1.0);
                part.take(key, &mut vector);
            }
            all.merge(&part);
        }
        assert_eq!(all.runs[0].0, 1);
        let mut key = 0;
        all.for_each(&Unwatched, |sum| {
            assert_eq!(
                (sum.dense[0], &sum.others[..]),
                (10.0 * key as f64, &[(100, 5.0), (101, 5.0)][..])
            );
            key += 1;
        });
        assert_eq!(key, keys);
    }
}
