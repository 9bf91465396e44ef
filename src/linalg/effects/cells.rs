//! A list of cells that may be too long for memory.

use serde::{Deserialize, Serialize};

use crate::linalg::Watch;
use crate::linalg::pages::{PAGE_WORDS, Page, float_of, float_words};

/// Cells are combined in a table of at most this many entries.
const MOST_COMBINED: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    /// The rows' level of each effect.
    pub levels: &'a [u32],
    pub rows: u32,
    pub weight: f64,
}

impl<'a> Cell<'a> {
    /// Returns the words that a cell of this many effects takes.
    pub fn words(effects: usize) -> usize {
        effects + 3
    }

    #[inline(always)]
    pub fn write(self, words: &mut Vec<u32>) {
        let [low, high] = float_words(self.weight);
        words.extend(self.levels.iter().copied());
        words.extend([self.rows, low, high]);
    }

    #[inline(always)]
    pub fn all(words: &'a [u32], effects: usize) -> impl Iterator<Item = Self> {
        words.chunks_exact(Self::words(effects)).map(move |it| Self {
            levels: &it[..effects],
            rows: it[effects],
            weight: float_of(it[effects + 1], it[effects + 2]),
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cells {
    pages: Vec<Page>,
    /// The page that is being filled.
    open: Vec<u32>,
    pub count: usize,
}

impl Cells {
    #[inline]
    pub fn push(&mut self, cell: Cell) {
        if self.open.len() + Cell::words(cell.levels.len()) > PAGE_WORDS {
            self.pages
                .push(Page::new(std::mem::replace(&mut self.open, Vec::with_capacity(PAGE_WORDS))));
        }
        cell.write(&mut self.open);
        self.count += 1;
    }

    /// Returns the cells of each page apart. They share its words.
    pub fn pages(&self) -> impl Iterator<Item = Self> {
        let open = Self { open: self.open.clone(), ..Self::default() };
        self.pages
            .iter()
            .map(|page| Self { pages: vec![page.clone()], ..Self::default() })
            .chain([open])
    }

    #[inline]
    pub fn for_each(&self, effects: usize, watch: &dyn Watch, mut visit: impl FnMut(Cell)) {
        for words in self
            .pages
            .iter()
            .take_while(|_| watch.goes_on())
            .map(Page::words)
            .chain([self.open.as_slice().into()])
        {
            Cell::all(&words, effects).for_each(&mut visit);
        }
    }
}

/// Sums the cells that have the same levels.
pub struct Combiner<'a> {
    sizes: &'a [usize],
    sums: Vec<(u32, f64)>,
}

impl<'a> Combiner<'a> {
    /// Returns a combiner for effects of these `sizes`, if it is sure to halve this many `cells`.
    pub fn new(sizes: &'a [usize], cells: usize) -> Option<Self> {
        let all = sizes.iter().fold(1, |all: usize, &it| all.saturating_mul(it));
        (all <= MOST_COMBINED.min(cells / 2)).then(|| Self { sizes, sums: vec![(0, 0.0); all] })
    }

    pub fn add(&mut self, cell: Cell) {
        let at = cell
            .levels
            .iter()
            .zip(self.sizes)
            .fold(0, |at, (&level, size)| at * size + level as usize);
        self.sums[at] = (self.sums[at].0.saturating_add(cell.rows), self.sums[at].1 + cell.weight);
    }

    pub fn finish(self, mut take: impl FnMut(Cell)) {
        let mut levels = vec![0; self.sizes.len()];
        for (mut at, (rows, weight)) in self.sums.into_iter().enumerate().filter(|it| it.1.0 > 0) {
            for (level, size) in levels.iter_mut().zip(self.sizes).rev() {
                (*level, at) = ((at % size) as u32, at / size);
            }
            take(Cell { levels: &levels, rows, weight });
        }
    }
}
