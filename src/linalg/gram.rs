//! The Gram matrix XᵀDX, for a diagonal D of row weights, which grows as terms are found.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::centre::{Shift, select};
use super::singles::add_in_singles;
use super::triangle::TriangleSum;
use super::{Pairs, Triangle, Unwatched, Watch, add_scaled};
use crate::design::kernels::{Kernels, LANES};
use crate::design::{Batch, CONSTANT, Cross, Rows, Tile, pick, triangle};

/// The usual limit on the terms of a full matrix. At this size a triangle takes 16 MiB, and a
/// factorisation a fraction of a second.
const USUAL_FULL_TERMS: usize = 2048;
/// The most terms in a block that has a border. They stand for what the others have in common.
const MOST_BORDERED: usize = 512;

/// The matrix XᵀDX, in one of three forms.
///
/// - It is *full* up to `most_full` terms.
/// - Past that it is *sparse*: the block of the constant and numeric terms, their products with each
///   level, and the products of the pairs of levels that occur.
/// - If even the numeric terms are too many, it is *bordered*, and no longer exact. The block is of
///   the first few, the border has their products with the other numeric terms, and of the rest
///   only the diagonal is kept.
///
/// A clone shares its entries with the original until one of them is changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gram {
    /// How many terms are the constant or numeric.
    dense: usize,
    most_full: usize,
    /// How many terms the triangle covers.
    block: usize,
    /// The block's lower triangle row by row, so that a new term is appended. Then come the
    /// products with the block of each level of a sparse matrix, or of each term on a border.
    lower: Arc<Vec<f64>>,
    /// The diagonal of the terms after `block`.
    diagonal: Vec<f64>,
    pairs: Pairs,
}

impl Gram {
    /// Correlated numeric columns repay a larger full matrix than usual, up to the length of the longest
    /// common embeddings.
    pub const MOST_FULL_NUMBERS: usize = 4352;

    /// Returns the most terms that are usually kept in a full matrix, given `dense` terms that
    /// are the constant or numeric.
    pub fn most_full(dense: usize) -> usize {
        if dense > Self::MOST_FULL_NUMBERS {
            USUAL_FULL_TERMS
        } else {
            USUAL_FULL_TERMS.max(dense + 256)
        }
    }

    /// With more numeric terms than this, a matrix that is estimated from some of the rows is multiplied out in `f32`.
    const MOST_IN_DOUBLES: usize = 257;

    /// The most terms in any full matrix, so that a place in its triangle fits in 32 bits.
    pub const MOST_TERMS: usize = 1 << 16;

    pub fn new(dense: usize, most_full: usize) -> Self {
        // A block of this size, with its border, is no larger than a full matrix, and its side is a
        // whole number of SIMD vectors.
        let bordered = (triangle(USUAL_FULL_TERMS) / dense).min(MOST_BORDERED) / LANES * LANES;
        let block = if dense <= most_full { dense } else { bordered };
        let lower = vec![0.0; triangle(block) + (dense - block) * block];
        let diagonal = vec![0.0; dense - block];
        Self { dense, most_full, block, lower: lower.into(), diagonal, pairs: Pairs::default() }
    }

    /// Returns a matrix of zeros with the usual size limit.
    pub fn bounded(dense: usize) -> Self {
        Self::new(dense, Self::most_full(dense))
    }

    /// Returns a full matrix, given its packed lower triangle.
    pub fn from_triangle(dense: usize, terms: usize, lower: Vec<f64>) -> Self {
        let (lower, diagonal, pairs) = (lower.into(), Vec::new(), Pairs::default());
        Self { dense, most_full: usize::MAX, block: terms, lower, diagonal, pairs }
    }

    /// Returns a matrix of zeros for the same numeric terms.
    pub fn empty_like(&self) -> Self {
        Self::new(self.dense, self.most_full)
    }

    /// Returns the memory that a matrix of `terms` terms takes, without any pairs of levels.
    pub fn bytes(dense: usize, terms: usize, most_full: usize) -> usize {
        let entries = match terms {
            _ if terms <= most_full || dense > most_full => triangle(terms.min(most_full)),
            _ => triangle(dense) + (terms - dense) * dense,
        };
        8 * (entries + terms)
    }

    /// Returns the scratch memory that [`Gram::add`] takes, for a block of `block` terms.
    pub fn scratch_bytes(dense: usize, block: usize) -> usize {
        8 * dense.next_multiple_of(LANES) * (block.saturating_sub(dense) + 2 * Tile::rows(dense))
    }

    pub fn terms(&self) -> usize {
        self.block + self.diagonal.len()
    }

    /// Returns the size of the block. The terms below this number have their cross products kept.
    pub fn block(&self) -> usize {
        self.block
    }

    pub fn is_full(&self) -> bool {
        self.diagonal.is_empty()
    }

    pub fn is_sparse(&self) -> bool {
        !self.is_full() && !self.has_border()
    }

    /// Returns how many terms are the constant or numeric.
    pub fn dense(&self) -> usize {
        self.dense
    }

    pub fn has_border(&self) -> bool {
        self.block < self.dense
    }

    /// Returns each term that has a line after the block, and its products with the block.
    pub fn border(&self) -> impl Iterator<Item = (usize, &[f64])> {
        (self.block..).zip(self.lower[triangle(self.block)..].chunks_exact(self.block.max(1)))
    }

    pub fn size(&self) -> usize {
        8 * (self.lower.len() + self.diagonal.len()) + self.pairs.bytes()
    }

    /// Returns one entry. A border counts as 0, and so does a sparse matrix's pair of two levels.
    pub fn get(&self, i: usize, j: usize) -> f64 {
        let (low, high) = (i.min(j), i.max(j));
        match high.checked_sub(self.block) {
            None => self.lower[triangle(high) + low],
            Some(rest) if low == high => self.diagonal[rest],
            Some(rest) if low < self.block && !self.has_border() => {
                self.lower[triangle(self.block) + rest * self.block + low]
            }
            Some(_) => 0.0,
        }
    }

    /// Returns the number of pairs of levels, if [`Gram::for_each_pair`] gives each just once.
    pub fn pair_count(&self) -> Option<usize> {
        if self.is_full() { Some(triangle(self.block - self.dense)) } else { self.pairs.count() }
    }

    /// Calls `visit` with two different terms that follow the numeric ones, and a part of their
    /// product.
    pub fn for_each_pair(&self, watch: &dyn Watch, mut visit: impl FnMut(usize, usize, f64)) {
        for high in self.dense..self.block {
            let line = (self.dense..).zip(&self.lower[triangle(high)..][self.dense..high]);
            line.filter(|it| *it.1 != 0.0).for_each(|(low, &entry)| visit(high, low, entry));
        }
        self.pairs.for_each(watch, visit);
    }

    /// Returns the entries that are not 0, unless there are more than `most`. The matrix must have no border.
    pub fn to_triangle(&self, most: usize) -> Option<Triangle> {
        let mut all = TriangleSum::new(most);
        for row in 0..self.terms() {
            (0..row.min(self.dense))
                .chain([row])
                .for_each(|column| all.add(row, column, self.get(row, column)));
        }
        let has_repeats = self.pair_count().is_none();
        self.for_each_pair(&Unwatched, |a, b, part| {
            all.add(a, b, part);
            if has_repeats {
                all.compact_if_full();
            }
        });
        all.finish(has_repeats)
    }

    /// Adds these entries, whose terms the matrix must have. It must have no border.
    pub fn add_triangle(&mut self, added: &Triangle) {
        let (block, terms, lower) = (self.block, self.terms(), Arc::make_mut(&mut self.lower));
        for (row, column, entry) in added.entries() {
            match row.checked_sub(block) {
                None => lower[triangle(row) + column] += entry,
                Some(rest) if row == column => self.diagonal[rest] += entry,
                Some(rest) if column < block => {
                    lower[triangle(block) + rest * block + column] += entry
                }
                Some(_) => self.pairs.add_pair([row, column], entry, terms),
            }
        }
    }

    /// Returns XᵀDX·v, in which a border counts as 0.
    pub fn times(&self, v: &[f64]) -> Vec<f64> {
        let kernels = Kernels::best();
        let mut product = vec![0.0; self.terms()];
        for i in 0..self.block {
            let line = &self.lower[triangle(i)..][..=i];
            product[i] += kernels.dot(line, v);
            if v[i] != 0.0 {
                add_scaled(&mut product, v[i], &line[..i]);
            }
        }
        for (i, entry) in (self.block..).zip(&self.diagonal) {
            product[i] = entry * v[i];
        }
        if self.is_sparse() {
            for (i, line) in self.border() {
                product[i] += kernels.dot(line, v);
                add_scaled(&mut product, v[i], line);
            }
            self.pairs.add_product(v, &mut product);
        }
        product
    }

    /// Returns the rows and columns of `terms`, which must include the constant and numeric terms.
    /// The matrix must be full, as it must for [`Gram::shift`] and [`Gram::scale`].
    pub fn select(&self, terms: &[usize]) -> Self {
        Self::from_triangle(self.dense, terms.len(), select(&self.lower, terms))
    }

    /// Returns a full matrix without its last term.
    pub fn without_last(mut self) -> Self {
        self.block -= 1;
        Arc::make_mut(&mut self.lower).truncate(triangle(self.block));
        self
    }

    pub fn shift(&mut self, shift: &Shift) {
        shift.matrix(
            Arc::make_mut(&mut self.lower).as_mut_slice(),
            self.block,
            shift.from - shift.to,
        );
    }

    pub fn scale(&mut self, factor: f64) {
        Arc::make_mut(&mut self.lower).iter_mut().for_each(|entry| *entry *= factor);
    }

    /// Multiplies the weights of the rows that have the indicator `term` by `factor`, as if their
    /// other terms were all at those rows' means. Returns the non-zero entries of `term`'s row as
    /// it was.
    pub fn reweigh(&mut self, term: usize, factor: f64) -> Vec<(usize, f64)> {
        let line = Vec::from_iter(
            (0..self.block).map(|at| (at, self.get(at, term))).filter(|it| it.1 != 0.0),
        );
        let (weight, lower) = (self.get(term, term), Arc::make_mut(&mut self.lower));
        for (end, &(i, of_i)) in line.iter().enumerate() {
            let added = (factor - 1.0) * (of_i / weight);
            line[..=end].iter().for_each(|&(j, of_j)| lower[triangle(i) + j] += added * of_j);
        }
        // The entries of `term`'s own row are set exactly, however small the factor.
        line.iter()
            .for_each(|&(at, was)| lower[triangle(at.max(term)) + at.min(term)] = factor * was);
        line
    }

    pub fn grow(&mut self, terms: usize) {
        if terms <= self.terms() {
            return;
        }
        if terms > self.most_full && self.is_full() && self.block > self.dense {
            let full = std::mem::replace(self, self.empty_like());
            self.grow(terms);
            return self.merge(&full, &Vec::from_iter(0..full.terms()));
        }
        let length = if terms <= self.most_full {
            self.block = terms;
            triangle(terms)
        } else {
            self.diagonal.resize(terms - self.block, 0.0);
            let lines = if self.has_border() { self.dense } else { terms } - self.block;
            triangle(self.block) + lines * self.block
        };
        let lower = Arc::make_mut(&mut self.lower);
        lower.reserve_exact(length - lower.len());
        lower.resize(length, 0.0);
    }

    /// Sums the pairs of levels if many are waiting, which [`Gram::add`] leaves undone.
    pub fn compact(&mut self) {
        self.pairs.flush_if_full(self.terms());
    }

    /// Makes a matrix that has all its rows ready to be solved with.
    pub fn finish(&mut self) {
        self.pairs.finish(self.terms());
    }

    /// Adds the rows `picks`, which must ascend, each with `times` its weight in `row_weights`.
    pub fn add(&mut self, batch: &Batch, picks: &[u32], times: f64, row_weights: Option<&[f64]>) {
        // A row that stands for others leaves far more noise than rounding to `f32` does.
        let is_numeric = batch.factors.is_empty() && batch.flags.is_empty();
        if times > 1.0 && self.dense > Self::MOST_IN_DOUBLES && is_numeric && !self.has_border() {
            let weights = Vec::from_iter(
                picks.iter().map(|&row| times * row_weights.map_or(1.0, |it| it[row as usize])),
            );
            return add_in_singles(
                batch,
                picks,
                &weights,
                Arc::make_mut(&mut self.lower).as_mut_slice(),
            );
        }
        let kernels = Kernels::best();
        let (mut tile, mut rows, width) =
            (Tile::default(), Rows::default(), self.dense.min(self.block));
        let mut cross = Cross::new(self.dense, self.block);
        for picks in picks.chunks(Tile::rows(self.dense)) {
            let weights = match row_weights {
                Some(all) => pick(all, picks).iter().map(|weight| times * weight).collect(),
                None => vec![times; picks.len()],
            };
            let lower = Arc::make_mut(&mut self.lower);
            kernels.add_outer_products(batch, (picks, &weights), width, &mut tile, lower);
            if !self.diagonal.is_empty() {
                rows.fill(batch, picks);
                self.add_outside_block(&rows, &weights);
            } else if self.block > self.dense {
                kernels.add_indicator_products(batch, (picks, &weights), &tile, &mut cross, lower);
            }
        }
        let all_hold_1 = batch.factors.iter().all(|factor| factor.values.is_none());
        let lower = Arc::make_mut(&mut self.lower);
        for (term, line) in cross.lines() {
            let entries = &mut lower[triangle(term)..][..=term];
            entries.iter_mut().zip(line).for_each(|(entry, added)| *entry += added);
            if all_hold_1 {
                entries[term] = entries[CONSTANT];
            }
        }
    }

    fn add_outside_block(&mut self, rows: &Rows, weights: &[f64]) {
        let (block, is_sparse) = (self.block, self.is_sparse());
        let lines = &mut Arc::make_mut(&mut self.lower)[triangle(block)..];
        for (at, weight) in weights.iter().enumerate() {
            let row = rows.get(at);
            for (entry, x) in self.diagonal.iter_mut().zip(&row.dense[block..self.dense]) {
                *entry += weight * x * x;
            }
            for (term, x) in row.indicators() {
                self.diagonal[term - block] += weight * x * x;
                if is_sparse {
                    add_scaled(
                        &mut lines[(term - block) * block..][..block],
                        weight * x,
                        row.dense,
                    );
                }
            }
        }
        if is_sparse {
            let cell = |(at, &weight)| (weight, rows.get(at).terms, rows.get(at).values);
            self.pairs.add(weights.iter().enumerate().map(cell));
        }
    }

    /// Adds `other`, whose term i is this one's term `renumber[i]`. The constant and numeric terms
    /// keep their numbers.
    pub fn merge(&mut self, other: &Gram, renumber: &[usize]) {
        let renumber = &renumber[..other.terms()];
        self.grow(renumber.iter().max().map_or(0, |last| last + 1));
        let unmoved = (0..).zip(renumber).take_while(|(from, to)| from == *to).count();
        let (shared, block) = (unmoved.min(self.block).min(other.block), self.block);
        let (terms, is_sparse, has_border) = (self.terms(), self.is_sparse(), self.has_border());
        let lower = Arc::make_mut(&mut self.lower);
        let same = if has_border { other.lower.len() } else { triangle(shared) };
        add_scaled(lower, 1.0, &other.lower[..same]);
        for (from, &to) in renumber.iter().enumerate().skip(shared) {
            let Some(rest) = to.checked_sub(block) else {
                for (added, &with) in other.lower[triangle(from)..][..=from].iter().zip(renumber) {
                    lower[triangle(to.max(with)) + to.min(with)] += added;
                }
                continue;
            };
            self.diagonal[rest] += other.get(from, from);
            if is_sparse {
                let start =
                    triangle(from.min(other.block)) + from.saturating_sub(other.block) * block;
                let line = &other.lower[start..][..block];
                add_scaled(&mut lower[triangle(block) + rest * block..], 1.0, line);
            }
        }
        if is_sparse && other.is_full() {
            other.for_each_pair(&Unwatched, |a, b, entry| {
                self.pairs.add_pair([renumber[a], renumber[b]], entry, terms)
            });
        }
        self.pairs.merge(&other.pairs, renumber, terms);
    }
}
