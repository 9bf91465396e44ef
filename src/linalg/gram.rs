//! The Gram matrix XᵀDX, for a diagonal D of row weights, which grows as terms are found.

use serde::{Deserialize, Serialize};

use super::centre::{Shift, select};
use crate::design::kernels::{Kernels, LANES};
use crate::design::{Batch, CONSTANT, Cross, Rows, Tile, pick, triangle};

/// The usual limit on the terms of a full matrix. At this size a triangle takes 16 MiB, and a
/// factorisation a fraction of a second.
const USUAL_FULL_TERMS: usize = 2048;
/// Correlated numeric columns repay a larger full matrix, up to the length of the longest common
/// embeddings.
const MOST_FULL_NUMBERS: usize = 4352;
/// The most terms in a block that has a border. They stand for what the others have in common.
const MOST_BORDERED: usize = 512;

/// The matrix XᵀDX, which is full up to `most_full` terms. Past that it keeps the block of the
/// constant and numeric terms, and only the diagonal of the rest. If even those are too many, the
/// block is of the first few, and it keeps a *border* too: their products with the other numeric
/// terms.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gram {
    /// How many terms are the constant or numeric.
    dense: usize,
    most_full: usize,
    /// How many terms `lower` covers.
    block: usize,
    /// The block's lower triangle row by row, so that a new term is appended, then the border's
    /// rows.
    lower: Vec<f64>,
    /// The diagonal of the terms after `block`.
    diagonal: Vec<f64>,
}

impl Gram {
    /// Returns the most terms that `sgd` and `gd` keep in a full matrix, given `dense` terms that
    /// are the constant or numeric.
    pub fn most_full(dense: usize) -> usize {
        if dense > MOST_FULL_NUMBERS { USUAL_FULL_TERMS } else { USUAL_FULL_TERMS.max(dense + 256) }
    }

    /// The most terms in any full matrix, so that a place in its triangle fits in 32 bits.
    pub const MOST_TERMS: usize = 1 << 16;

    pub fn new(dense: usize, most_full: usize) -> Self {
        // A block of this size, with its border, is no larger than a full matrix, and its side is a
        // whole number of SIMD vectors.
        let bordered = (triangle(USUAL_FULL_TERMS) / dense).min(MOST_BORDERED) / LANES * LANES;
        let block = if dense <= most_full { dense } else { bordered };
        let lower = vec![0.0; triangle(block) + (dense - block) * block];
        let diagonal = vec![0.0; dense - block];
        Self { dense, most_full, block, lower, diagonal }
    }

    /// Returns a matrix of zeros with the size limit of `sgd` and `gd`.
    pub fn bounded(dense: usize) -> Self {
        Self::new(dense, Self::most_full(dense))
    }

    /// Returns a full matrix, given its packed lower triangle.
    pub fn from_triangle(dense: usize, terms: usize, lower: Vec<f64>) -> Self {
        Self { dense, most_full: usize::MAX, block: terms, lower, diagonal: Vec::new() }
    }

    /// Returns a matrix of zeros for the same numeric terms.
    pub fn empty_like(&self) -> Self {
        Self::new(self.dense, self.most_full)
    }

    /// Returns the most memory that a matrix of up to `terms` terms takes.
    pub fn bytes(terms: usize, most_full: usize) -> usize {
        8 * (triangle(terms.min(most_full)) + terms)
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

    pub fn has_border(&self) -> bool {
        self.block < self.dense
    }

    /// Returns each term on the border, and its products with the terms of the block.
    pub fn border(&self) -> impl Iterator<Item = (usize, &[f64])> {
        (self.block..).zip(self.lower[triangle(self.block)..].chunks_exact(self.block.max(1)))
    }

    pub fn size(&self) -> usize {
        8 * (self.lower.len() + self.diagonal.len())
    }

    /// Returns one entry. Here and in [`Gram::times`] the border counts as 0.
    pub fn get(&self, i: usize, j: usize) -> f64 {
        let (low, high) = (i.min(j), i.max(j));
        match high.checked_sub(self.block) {
            None => self.lower[triangle(high) + low],
            Some(rest) if low == high => self.diagonal[rest],
            Some(_) => 0.0,
        }
    }

    /// Returns XᵀDX·v.
    pub fn times(&self, v: &[f64]) -> Vec<f64> {
        let kernels = Kernels::best();
        let mut product = vec![0.0; self.terms()];
        for i in 0..self.block {
            let line = &self.lower[triangle(i)..][..=i];
            product[i] += kernels.dot(line, v);
            for (sum, entry) in product.iter_mut().zip(&line[..i]) {
                *sum += entry * v[i];
            }
        }
        for (i, entry) in (self.block..).zip(&self.diagonal) {
            product[i] = entry * v[i];
        }
        product
    }

    /// Returns the rows and columns of `terms`, which must include the constant and numeric terms.
    /// The matrix must be full, as it must for [`Gram::shift`] and [`Gram::scale`].
    pub fn select(&self, terms: &[usize]) -> Self {
        Self::from_triangle(self.dense, terms.len(), select(&self.lower, terms))
    }

    pub fn shift(&mut self, shift: &Shift) {
        shift.matrix(&mut self.lower, self.block, shift.from - shift.to);
    }

    pub fn scale(&mut self, factor: f64) {
        self.lower.iter_mut().for_each(|entry| *entry *= factor);
    }

    /// Multiplies the weights of the rows that have the indicator `term` by `factor`, as if their
    /// other terms were all at those rows' means. Returns the non-zero entries of `term`'s row as
    /// it was.
    pub fn reweigh(&mut self, term: usize, factor: f64) -> Vec<(usize, f64)> {
        let line = Vec::from_iter(
            (0..self.block).map(|at| (at, self.get(at, term))).filter(|it| it.1 != 0.0),
        );
        let weight = self.get(term, term);
        for (end, &(i, of_i)) in line.iter().enumerate() {
            let added = (factor - 1.0) * (of_i / weight);
            line[..=end].iter().for_each(|&(j, of_j)| self.lower[triangle(i) + j] += added * of_j);
        }
        // The entries of `term`'s own row are set exactly, however small the factor.
        line.iter().for_each(|&(at, was)| {
            self.lower[triangle(at.max(term)) + at.min(term)] = factor * was
        });
        line
    }

    pub fn grow(&mut self, terms: usize) {
        if terms <= self.terms() {
            return;
        }
        if terms <= self.most_full {
            self.block = terms;
            self.lower.reserve_exact(triangle(terms) - self.lower.len());
            self.lower.resize(triangle(terms), 0.0);
            return;
        }
        if self.is_full() {
            self.diagonal = (self.dense..self.block).map(|term| self.get(term, term)).collect();
            self.block = self.block.min(self.dense);
            self.lower.truncate(triangle(self.block));
            self.lower.shrink_to_fit();
        }
        self.diagonal.resize(terms - self.block, 0.0);
    }

    /// Adds the rows `picks`, which must ascend, each with `times` its weight in `row_weights`.
    pub fn add(&mut self, batch: &Batch, picks: &[u32], times: f64, row_weights: Option<&[f64]>) {
        let kernels = Kernels::best();
        let (mut tile, mut rows, width) =
            (Tile::default(), Rows::default(), self.dense.min(self.block));
        let mut cross = Cross::new(self.dense, self.block);
        for picks in picks.chunks(Tile::rows(self.dense)) {
            let weights = match row_weights {
                Some(all) => pick(all, picks).iter().map(|weight| times * weight).collect(),
                None => vec![times; picks.len()],
            };
            kernels.add_outer_products(batch, (picks, &weights), width, &mut tile, &mut self.lower);
            if !self.is_full() {
                rows.fill(batch, picks);
                self.add_diagonal(&rows, &weights);
            } else if self.block > self.dense {
                rows.fill_with(batch, &[], picks);
                let factors = Vec::from_iter(batch.factors.iter().map(|factor| factor.pick(picks)));
                kernels.add_indicator_products(
                    (&rows, &factors),
                    &weights,
                    &mut cross,
                    &mut self.lower,
                );
            }
        }
        let all_hold_1 = batch.factors.iter().all(|factor| factor.values.is_none());
        for (term, line) in cross.lines() {
            let entries = &mut self.lower[triangle(term)..][..=term];
            entries.iter_mut().zip(line).for_each(|(entry, added)| *entry += added);
            if all_hold_1 {
                entries[term] = entries[CONSTANT];
            }
        }
    }

    fn add_diagonal(&mut self, rows: &Rows, weights: &[f64]) {
        for (at, weight) in weights.iter().enumerate() {
            let row = rows.get(at);
            for (entry, x) in self.diagonal.iter_mut().zip(&row.dense[self.block..self.dense]) {
                *entry += weight * x * x;
            }
            for (term, x) in row.indicators() {
                self.diagonal[term - self.block] += weight * x * x;
            }
        }
    }

    /// Adds `other`, whose term i is this one's term `renumber[i]`. The constant and numeric terms
    /// keep their numbers.
    pub fn merge(&mut self, other: &Gram, renumber: &[usize]) {
        let renumber = &renumber[..other.terms()];
        self.grow(renumber.iter().max().map_or(0, |last| last + 1));
        let unmoved = (0..).zip(renumber).take_while(|(from, to)| from == *to).count();
        let shared = unmoved.min(self.block).min(other.block);
        for (entry, added) in self.lower.iter_mut().zip(&other.lower[..triangle(shared)]) {
            *entry += added;
        }
        let border = &other.lower[triangle(other.block)..];
        self.lower[triangle(self.block)..].iter_mut().zip(border).for_each(|(sum, it)| *sum += it);
        for (from, &to) in renumber.iter().enumerate().skip(shared) {
            if let Some(rest) = to.checked_sub(self.block) {
                self.diagonal[rest] += other.get(from, from);
                continue;
            }
            for (added, &with) in other.lower[triangle(from)..][..=from].iter().zip(renumber) {
                self.lower[triangle(to.max(with)) + to.min(with)] += added;
            }
        }
    }
}
