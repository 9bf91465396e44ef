//! The effects' Gram matrix with the major levels eliminated: its Schur complement S. That is seldom formed, as it can
//! have far more entries than there are rows. Multiplying by it takes each major level's mean from its cells.

use fearless_simd::{Level, dispatch};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Cell, Cells, Combiner, sorting};
use crate::design::triangle;
use crate::linalg::pages::{PAGE_WORDS, Page, PageWriter, float_of, float_words};
use crate::linalg::{Elimination, Watch};

/// S is singular, so a preconditioner adds this share of each minor's weight to its diagonal.
const DAMPING: f64 = 1e-10;
/// S is factorised only if it has at most so many minors and pairs of them, and its factor so many entries.
const MOST_FACTORISED: usize = 1 << 19;
const MOST_PAIRS: usize = 7 << 18;
const MOST_ENTRIES: usize = 1 << 22;
/// Adding to a pair of S costs about as much as this many cells do in a product.
const PAIR_COST: usize = 2;

#[derive(Debug, Serialize, Deserialize)]
pub struct Incidence {
    major: usize,
    /// The total weight of each level of each effect.
    pub weights: Vec<Vec<f64>>,
    /// Each minor's effect and level.
    minors: Vec<(u32, u32)>,
    /// Each record is a major level, its number of cells, and the cells. A cell is its minors and two words of weight.
    records: Vec<Page>,
    /// The cells of the major levels that have too many for a page. Those levels are minors too.
    loose: Cells,
    /// The diagonal of S, with the damping.
    pub diagonal: Vec<f64>,
    cells: usize,
    /// How many additions it takes to form S.
    additions: usize,
}

/// The weight that each minor has in one record.
struct Shares {
    weights: Vec<f64>,
    minors: Vec<u32>,
}

impl Shares {
    fn gather(&mut self, cells: &[u32], width: usize) {
        self.minors.drain(..).for_each(|it| self.weights[it as usize] = 0.0);
        for (minors, weight) in split(cells, width) {
            for &minor in minors {
                if self.weights[minor as usize] == 0.0 {
                    self.minors.push(minor);
                }
                self.weights[minor as usize] += weight;
            }
        }
    }
}

/// Returns the minors and the weight of each cell in a record. A cell has `width` minors.
#[inline(always)]
fn split(cells: &[u32], width: usize) -> impl Iterator<Item = (&[u32], f64)> {
    cells.chunks_exact(width + 2).map(move |it| (&it[..width], float_of(it[width], it[width + 1])))
}

#[inline(always)]
fn sum<const W: usize>(v: &[[f64; W]], minors: &[u32]) -> [f64; W] {
    let mut sum = v[minors[0] as usize];
    minors[1..].iter().for_each(|&it| add(&mut sum, 1.0, &v[it as usize]));
    sum
}

#[inline(always)]
fn add<const W: usize>(sum: &mut [f64; W], factor: f64, added: &[f64; W]) {
    *sum = std::array::from_fn(|lane| sum[lane] + factor * added[lane]);
}

impl Incidence {
    /// Returns the number of minors, but for major levels that have very many cells.
    pub fn minors_among(sizes: &[usize]) -> usize {
        sizes.iter().sum::<usize>() - sizes.iter().max().unwrap_or(&0)
    }

    /// Returns the memory that sorting the cells or factorising takes, with what is kept for each minor.
    pub fn scratch_bytes(sizes: &[usize], cells: usize) -> usize {
        let minors = Self::minors_among(sizes);
        let factor = if minors > MOST_FACTORISED {
            0
        } else {
            200 * minors + 60 * triangle(minors).min(MOST_PAIRS)
        };
        32 * minors
            + factor.max(sorting::scratch_bytes(cells, sizes.len()) + 16 * cells.min(1 << 20))
    }

    pub fn new(mut cells: Cells, sizes: &[usize], watch: &dyn Watch) -> Self {
        let effects = sizes.len();
        if let Some(mut combiner) = Combiner::new(sizes, cells.count) {
            std::mem::take(&mut cells).for_each(effects, watch, |it| combiner.add(it));
            combiner.finish(|it| cells.push(it));
        }
        let major = (0..effects).rev().max_by_key(|&it| sizes[it]).unwrap_or(0);
        let (mut weights, mut counts) =
            (Vec::from_iter(sizes.iter().map(|&it| vec![0.0; it])), vec![0u32; sizes[major]]);
        cells.for_each(effects, watch, |cell| {
            weights
                .iter_mut()
                .zip(cell.levels)
                .for_each(|(all, &level)| all[level as usize] += cell.weight);
            let count = &mut counts[cell.levels[major] as usize];
            *count = count.saturating_add(1);
        });
        let (minors, records, loose, diagonal) = Default::default();
        let mut this =
            Self { major, weights, minors, records, loose, diagonal, cells: 0, additions: 0 };
        if effects > 1 {
            this.arrange(&cells, counts, watch);
        }
        this
    }

    /// Numbers the minors, and writes the records. `counts` has the cells of each major level.
    fn arrange(&mut self, cells: &Cells, mut counts: Vec<u32>, watch: &dyn Watch) {
        let (major, effects) = (self.major, self.weights.len());
        let mut starts = vec![0; effects];
        for effect in (0..effects).filter(|&it| it != major) {
            starts[effect] = self.minors.len() as u32;
            self.minors
                .extend((0..self.weights[effect].len() as u32).map(|level| (effect as u32, level)));
        }
        let minors_of = |cell: &Cell, words: &mut Vec<u32>| {
            words.extend(
                (0..effects).filter(|&it| it != major).map(|it| starts[it] + cell.levels[it]),
            );
        };
        let first_heavy = self.minors.len();
        for (level, count) in
            (0..).zip(&mut counts).filter(|it| *it.1 as usize * (effects + 1) + 2 > PAGE_WORDS)
        {
            self.minors.push((major as u32, level));
            *count = 0;
        }
        self.diagonal = self
            .minors
            .iter()
            .map(|&(effect, level)| DAMPING * self.weights[effect as usize][level as usize])
            .collect();
        let mut words = Vec::new();
        if first_heavy < self.minors.len() {
            cells.for_each(effects, watch, |cell| {
                let Ok(heavy) =
                    self.minors[first_heavy..].binary_search_by_key(&cell.levels[major], |it| it.1)
                else {
                    return;
                };
                words.clear();
                minors_of(&cell, &mut words);
                words.push((first_heavy + heavy) as u32);
                words.iter().for_each(|&minor| self.diagonal[minor as usize] += cell.weight);
                self.loose.push(Cell { levels: &words, ..cell });
            });
        }
        (self.cells, self.additions) = (self.loose.count, self.loose.count * triangle(effects - 1));
        let (mut writer, mut shares, mut order) =
            (PageWriter::default(), self.no_shares(), Vec::new());
        sorting::by_major(cells, (major, effects), &counts, watch, |level, own| {
            let size = Cell::words(effects);
            order.clear();
            order.extend((0..own.len()).step_by(size));
            order.sort_by_key(|&at| &own[at..at + effects]);
            words.clear();
            words.extend([level as u32, 0]);
            for alike in
                order.chunk_by(|&a, &b| own[a..a + effects].iter().eq(&own[b..b + effects]))
            {
                let all = || alike.iter().flat_map(|&at| Cell::all(&own[at..at + size], effects));
                let weight: f64 = all().map(|it| it.weight).sum();
                if let Some(cell) = all().next().filter(|_| weight > 0.0) {
                    minors_of(&cell, &mut words);
                    words.extend(float_words(weight));
                    words[1] += 1;
                }
            }
            if words[1] > 0 {
                writer.push(&words);
            }
            shares.gather(&words[2..], effects - 1);
            for &minor in &shares.minors {
                let own = shares.weights[minor as usize];
                self.diagonal[minor as usize] +=
                    own * (1.0 - own / self.weights[major][level]).max(0.0);
            }
            self.cells += words[1] as usize;
            self.additions += triangle(shares.minors.len());
        });
        self.records = writer.finish();
    }

    fn no_shares(&self) -> Shares {
        Shares { weights: vec![0.0; self.minors.len()], minors: Vec::new() }
    }

    /// Calls `visit` with each record's level, the reciprocal of its weight, and its cells.
    #[inline(always)]
    fn for_each_record(&self, width: usize, mut visit: impl FnMut(usize, f64, &[u32])) {
        for page in &self.records {
            let words = page.words();
            let mut rest = &*words;
            while let [level, count, later @ ..] = rest {
                let (cells, later) = later.split_at(*count as usize * (width + 2));
                visit(*level as usize, self.weights[self.major][*level as usize].recip(), cells);
                rest = later;
            }
        }
    }

    /// Returns how many minors a record's cell has.
    fn width(&self) -> usize {
        self.weights.len() - 1
    }

    pub fn minors(&self) -> usize {
        self.minors.len()
    }

    /// Returns the major effect, and each of its levels that is eliminated with the reciprocal of its weight.
    pub fn eliminated(&self) -> (usize, impl Iterator<Item = (usize, f64)>) {
        let heavy = &self.minors[self.minors.partition_point(|it| it.0 as usize != self.major)..];
        let all = self.weights[self.major].iter().map(|it| it.recip()).enumerate();
        (
            self.major,
            all.filter(move |it| {
                it.1.is_finite() && heavy.binary_search_by_key(&it.0, |it| it.1 as usize).is_err()
            }),
        )
    }

    /// Returns each minor's place, effect and level, if it has any weight.
    pub fn each_minor(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let all = self.minors.iter().enumerate().filter(|it| self.diagonal[it.0].is_normal());
        all.map(|(at, &(effect, level))| (at, effect as usize, level as usize))
    }

    /// Sets `reduced` to the right side for S, given that of the whole matrix for each level of each effect.
    pub fn reduce<const W: usize>(
        &self,
        of_level: impl Fn(usize, usize) -> [f64; W],
        reduced: &mut [[f64; W]],
    ) {
        self.each_minor().for_each(|(at, effect, level)| reduced[at] = of_level(effect, level));
        let width = self.width();
        dispatch!(Level::new(), _ => self.for_each_record(width, #[inline(always)] |level, by, cells| {
            let own = of_level(self.major, level);
            for (minors, weight) in split(cells, width) {
                minors.iter().for_each(|&it| add(&mut reduced[it as usize], -weight * by, &own));
            }
        }));
    }

    /// Sets `product` to S·v, for `W` vectors side by side.
    pub fn multiply<const W: usize>(&self, v: &[[f64; W]], product: &mut [[f64; W]]) {
        product.fill([0.0; W]);
        // A loop of unknown length would double the cost of so few minors.
        dispatch!(Level::new(), _ => match self.width() {
            1 => self.add_product(1, v, product),
            2 => self.add_product(2, v, product),
            width => self.add_product(width, v, product),
        });
        self.loose.for_each(self.weights.len(), &crate::linalg::Unwatched, |cell| {
            let own = sum(v, cell.levels);
            cell.levels.iter().for_each(|&it| add(&mut product[it as usize], cell.weight, &own));
        });
    }

    #[inline(always)]
    fn add_product<const W: usize>(&self, width: usize, v: &[[f64; W]], product: &mut [[f64; W]]) {
        self.for_each_record(
            width,
            #[inline(always)]
            |_, by, cells| {
                let mut total = [0.0; W];
                for (minors, weight) in split(cells, width) {
                    add(&mut total, weight, &sum(v, minors));
                }
                for (minors, weight) in split(cells, width) {
                    let mut own = sum(v, minors);
                    add(&mut own, -by, &total);
                    for &minor in minors {
                        add(&mut product[minor as usize], weight, &own);
                    }
                }
            },
        );
    }

    /// Calls `take` with each major level and the mean over its cells of `x`, which has `columns` values for each minor.
    pub fn for_each_mean(&self, x: &[f64], columns: usize, mut take: impl FnMut(usize, &[f64])) {
        let (mut mean, mut shares) = (vec![0.0; columns], self.no_shares());
        dispatch!(Level::new(), _ => self.for_each_record(self.width(), #[inline(always)] |level, by, cells| {
            mean.fill(0.0);
            shares.gather(cells, self.width());
            for &minor in &shares.minors {
                let share = shares.weights[minor as usize] * by;
                mean.iter_mut().zip(&x[minor as usize * columns..]).for_each(|(sum, x)| *sum += share * x);
            }
            take(level, &mean);
        }));
    }

    /// Returns how many products cost as much as forming S does.
    pub fn cost_of_forming(&self) -> usize {
        PAIR_COST * self.additions / self.cells.max(1)
    }

    /// Returns the factors of S with its damping, unless they are too large. Minor i is their term i + 1.
    pub fn factorise(&self, watch: &dyn Watch) -> Option<Elimination> {
        if self.minors() > MOST_FACTORISED {
            return None;
        }
        let (mut sums, mut shares) = (FxHashMap::<u64, f64>::default(), self.no_shares());
        let mut add_pairs = |minors: &[u32], of: &dyn Fn(u32) -> f64, factor: f64| {
            for (end, &a) in minors.iter().enumerate() {
                let own = factor * of(a);
                for &b in &minors[..end] {
                    if sums.len() >= MOST_PAIRS {
                        return false;
                    }
                    *sums.entry(u64::from(a.max(b)) << 32 | u64::from(a.min(b))).or_default() +=
                        own * of(b);
                }
            }
            true
        };
        let mut has_room = true;
        self.for_each_record(self.width(), |level, by, cells| {
            has_room &= level % 1024 > 0 || watch.goes_on();
            if has_room {
                shares.gather(cells, self.width());
                has_room = add_pairs(&shares.minors, &|it| shares.weights[it as usize], -by)
                    && split(cells, self.width())
                        .all(|(minors, weight)| add_pairs(minors, &|_| 1.0, weight));
            }
        });
        self.loose.for_each(self.weights.len(), watch, |cell| {
            has_room = has_room && add_pairs(cell.levels, &|_| 1.0, cell.weight)
        });
        let pairs = sums
            .into_iter()
            .filter(|_| has_room)
            .map(|(key, sum)| ((key >> 32) as u32 + 1, key as u32 + 1, sum));
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_unstable_by_key(|it| (it.0, it.1));
        has_room.then(|| Elimination::of_pairs(&self.diagonal, &pairs, MOST_ENTRIES, watch))?
    }
}
