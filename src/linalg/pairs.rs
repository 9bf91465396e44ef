//! The products of levels with each other, for the pairs that occur in some row.
//!
//! Rows are gathered as [`Cell`]s. Each full buffer of them is summed into a sorted *run* of pairs,
//! and runs of like length are merged. A row with many levels has far more pairs than words, so
//! where its pairs would seldom recur it stays a cell. Every size here is fixed, and so the order
//! of the sums does not depend on where the pages are kept.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Watch;
use super::cells::{self, Cell};
use super::pages::{Page, PageWriter, float_of, float_words};
use crate::design::triangle;

const BUFFER_WORDS: usize = 1 << 21;
/// A buffer is left as cells if it has more pairs than this.
const MOST_RUN_PAIRS: usize = 1 << 23;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pairs {
    buffer: Arc<Vec<u32>>,
    /// The runs, longest first.
    runs: Vec<Run>,
    cells: Vec<Page>,
    cell_words: usize,
}

/// Pairs in ascending order. Each is the greater term, the lesser, and the two words of its sum.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Run {
    pages: Vec<Page>,
    pairs: usize,
}

type Pair = [u32; 4];

fn pair(high: u32, low: u32, sum: f64) -> Pair {
    let [first, second] = float_words(sum);
    [high, low, first, second]
}

#[inline(always)]
fn sum_of(pair: &Pair) -> f64 {
    float_of(pair[2], pair[3])
}

impl Pairs {
    /// The most memory besides the pages: a buffer that has doubled, and its index.
    pub const SCRATCH_BYTES: usize = 3 * 4 * BUFFER_WORDS;

    /// Returns the most memory that the cells of these rows take before they are merged.
    pub fn unmerged_bytes(rows: usize, levels_a_row: usize, has_values: bool) -> usize {
        2 * 4 * rows * cells::most_words(levels_a_row, has_values)
    }

    pub fn bytes(&self) -> usize {
        4 * self.buffer.capacity()
    }

    /// Adds rows, each given by its weight, its terms, and their values unless all are 1.
    pub fn add<'a>(&mut self, rows: impl Iterator<Item = (f64, &'a [u32], &'a [f64])>) {
        let buffer = Arc::make_mut(&mut self.buffer);
        for (weight, terms, values) in rows.filter(|it| it.0 != 0.0 && it.1.len() > 1) {
            cells::push(buffer, weight, terms, values);
        }
    }

    /// Adds to the product of two different terms, in a matrix of this many terms.
    pub fn add_pair(&mut self, [a, b]: [usize; 2], sum: f64, terms: usize) {
        cells::push(Arc::make_mut(&mut self.buffer), sum, &[a as u32, b as u32], &[]);
        self.flush_if_full(terms);
    }

    /// Adds `other`, whose term i is this one's term `renumber[i]`.
    pub fn merge(&mut self, other: &Self, renumber: &[usize], terms: usize) {
        for words in other.cell_pages() {
            let mut cells = Cell::all(&words).peekable();
            while cells.peek().is_some() {
                let buffer = Arc::make_mut(&mut self.buffer);
                while let Some(cell) = cells.next_if(|_| buffer.len() < BUFFER_WORDS) {
                    cell.push_renumbered(buffer, renumber);
                }
                self.flush_if_full(terms);
            }
        }
        for pair in other.runs.iter().flat_map(Run::pairs) {
            self.add_pair([pair[0], pair[1]].map(|it| renumber[it as usize]), sum_of(&pair), terms);
        }
    }

    pub fn flush_if_full(&mut self, terms: usize) {
        if self.buffer.len() >= BUFFER_WORDS {
            self.flush(terms);
        }
    }

    /// Sums all that has been added, into as few pairs as it can.
    pub fn finish(&mut self, terms: usize) {
        if !self.buffer.is_empty() {
            self.flush(terms);
        }
        self.merge_runs(|_, _| true);
    }

    fn flush(&mut self, terms: usize) {
        let buffer = std::mem::take(&mut self.buffer);
        // Once the cells are as long as a full matrix, pairs must recur.
        let run = match self.cell_words {
            0 => Run::of_cells(&buffer, terms, MOST_RUN_PAIRS),
            words if words >= triangle(terms) => Run::of_cells(&buffer, terms, usize::MAX),
            _ => None,
        };
        if let Some(run) = run {
            self.runs.push(run);
            return self.merge_runs(|earlier, later| earlier.pairs <= 2 * later.pairs);
        }
        let mut writer = PageWriter::default();
        Cell::all(&buffer).for_each(|cell| writer.push(cell.words));
        self.cells.extend(writer.finish());
        self.cell_words += buffer.len();
    }

    fn merge_runs(&mut self, is_due: impl Fn(&Run, &Run) -> bool) {
        while let [.., earlier, later] = &self.runs[..]
            && is_due(earlier, later)
        {
            let merged = earlier.merged(later);
            self.runs.truncate(self.runs.len() - 2);
            self.runs.push(merged);
        }
    }

    fn cell_pages(&self) -> impl Iterator<Item = Cow<'_, [u32]>> {
        self.cells.iter().map(Page::words).chain([self.buffer.as_slice().into()])
    }

    /// Returns the number of pairs, if each has been summed into one.
    pub fn count(&self) -> Option<usize> {
        let is_summed = self.cells.is_empty() && self.buffer.is_empty() && self.runs.len() <= 1;
        is_summed.then(|| self.runs.iter().map(|run| run.pairs).sum())
    }

    /// Calls `visit` with two terms and a part of their product. A pair may come several times.
    pub fn for_each(&self, watch: &dyn Watch, mut visit: impl FnMut(usize, usize, f64)) {
        for page in self.runs.iter().flat_map(|run| &run.pages).take_while(|_| watch.goes_on()) {
            for pair in page.words().as_chunks().0 {
                visit(pair[0] as usize, pair[1] as usize, sum_of(pair));
            }
        }
        for words in self.cell_pages().take_while(|_| watch.goes_on()) {
            for cell in Cell::all(&words) {
                for (at, (a, x)) in cell.entries().enumerate() {
                    cell.entries().take(at).for_each(|(b, y)| visit(a, b, cell.weight * x * y));
                }
            }
        }
    }

    /// Adds the product of this matrix, which has no diagonal, and `v`.
    pub fn add_product(&self, v: &[f64], product: &mut [f64]) {
        for page in self.runs.iter().flat_map(|run| &run.pages) {
            for line in page.words().as_chunks().0.chunk_by(|a: &Pair, b| a[0] == b[0]) {
                let (high, mut sum) = (line[0][0] as usize, 0.0);
                for pair in line {
                    sum += sum_of(pair) * v[pair[1] as usize];
                    product[pair[1] as usize] += sum_of(pair) * v[high];
                }
                product[high] += sum;
            }
        }
        for words in self.cell_pages() {
            for cell in Cell::all(&words) {
                let sum: f64 = cell.entries().map(|(term, x)| x * v[term]).sum();
                for (term, x) in cell.entries() {
                    product[term] += cell.weight * x * (sum - x * v[term]);
                }
            }
        }
    }
}

impl Run {
    /// Sums cells one term at a time (Gustavson, 1978), unless they have more than `most` pairs.
    fn of_cells(words: &[u32], terms: usize, most: usize) -> Option<Self> {
        let mut ends = vec![0; terms + 1];
        Cell::all(words).flat_map(|it| it.terms).for_each(|&term| ends[term as usize + 1] += 1);
        (0..terms).for_each(|term| ends[term + 1] += ends[term]);
        // This lists, for each term, where the cells that have it begin.
        let (mut places, mut place) = (vec![0u32; ends[terms]], 0);
        for cell in Cell::all(words) {
            for &term in cell.terms {
                places[ends[term as usize]] = place;
                ends[term as usize] += 1;
            }
            place += cell.words.len() as u32;
        }

        let (mut writer, mut pairs, mut start) = (PageWriter::default(), 0, 0);
        let (mut sums, mut met) = (vec![None::<f64>; terms], Vec::new());
        for (high, &end) in ends[..terms].iter().enumerate() {
            for &place in &places[std::mem::replace(&mut start, end)..end] {
                let cell = Cell::first(&words[place as usize..]);
                let own = cell.weight * cell.entries().find(|it| it.0 == high)?.1;
                for (low, x) in cell.entries().filter(|it| it.0 < high) {
                    *sums[low].get_or_insert_with(|| {
                        met.push(low);
                        0.0
                    }) += own * x;
                }
            }
            pairs += met.len();
            if pairs > most {
                return None;
            }
            met.sort_unstable();
            for low in met.drain(..) {
                writer.push(&pair(high as u32, low as u32, sums[low].take()?));
            }
        }
        Some(Self { pages: writer.finish(), pairs })
    }

    fn pairs(&self) -> impl Iterator<Item = Pair> {
        self.pages.iter().flat_map(|page| page.words().as_chunks().0.to_vec())
    }

    fn merged(&self, later: &Self) -> Self {
        let (mut writer, mut pairs) = (PageWriter::default(), 0);
        let mut write = |pair: Pair| {
            writer.push(&pair);
            pairs += 1;
        };
        let mut later = later.pairs().peekable();
        for own in self.pairs() {
            while let Some(before) = later.next_if(|it| (it[0], it[1]) < (own[0], own[1])) {
                write(before);
            }
            let added = later.next_if(|it| it[..2] == own[..2]);
            write(added.map_or(own, |it| pair(own[0], own[1], sum_of(&own) + sum_of(&it))));
        }
        later.for_each(write);
        Self { pages: writer.finish(), pairs }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::Unwatched;

    #[test]
    fn cells_and_runs_give_the_same_products() {
        const TERMS: usize = 12;
        let rows = Vec::from_iter((0..200u32).map(|row| {
            (
                f64::from(row % 7),
                [row % 3, 3 + row % 4, 7 + row % 5],
                [1.0, f64::from(row % 11), -2.0],
            )
        }));
        let mut direct = [[0.0; TERMS]; TERMS];
        for (weight, terms, values) in &rows {
            for (a, b) in [(0, 1), (0, 2), (1, 2), (1, 0), (2, 0), (2, 1)] {
                direct[terms[a] as usize][terms[b] as usize] += weight * values[a] * values[b];
            }
        }
        // A matrix that already has a page of cells keeps the next rows as cells too.
        for cell_words in [0, 1] {
            let mut pairs = Pairs { cell_words, ..Pairs::default() };
            for part in rows.chunks(3) {
                pairs.add(part.iter().map(|it| (it.0, &it.1[..], &it.2[..])));
                pairs.flush(TERMS);
            }
            pairs.finish(TERMS);
            assert_eq!(pairs.count().is_some(), cell_words == 0);
            let mut visited = [[0.0; TERMS]; TERMS];
            pairs.for_each(&Unwatched, |a, b, part| {
                visited[a][b] += part;
                visited[b][a] += part;
            });
            assert_eq!(visited, direct);
            for (term, line) in direct.iter().enumerate() {
                let mut product = [0.0; TERMS];
                pairs.add_product(
                    &std::array::from_fn::<_, TERMS, _>(|it| f64::from(it == term)),
                    &mut product,
                );
                assert_eq!(&product, line);
            }
        }
    }
}
