//! The Gram matrix XᵀX, which grows as terms are found.

use serde::{Deserialize, Serialize};

use crate::design::kernels::Kernels;
use crate::design::{Batch, Rows};

/// Rows copied out at once: enough to repay a sweep of the triangle, and few enough to stay cached.
const TILE_ROWS: usize = 128;

/// All of XᵀX up to [`Gram::MAX_FULL_TERMS`] terms. Past that it keeps the block of the constant
/// and numeric terms, and only the diagonal of the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gram {
    /// How many terms are the constant or numeric.
    dense: usize,
    /// How many terms `lower` covers.
    block: usize,
    /// The lower triangle row by row, so that a new term is appended.
    lower: Vec<f64>,
    /// The diagonal of the terms after `block`.
    diagonal: Vec<f64>,
}

fn triangle(terms: usize) -> usize {
    terms * (terms + 1) / 2
}

impl Gram {
    /// At this size the triangle takes 16 MiB and a factorisation a fraction of a second.
    pub const MAX_FULL_TERMS: usize = 2048;

    pub fn new(dense: usize) -> Self {
        let block = dense.min(Self::MAX_FULL_TERMS);
        Self { dense, block, lower: vec![0.0; triangle(block)], diagonal: vec![0.0; dense - block] }
    }

    /// A matrix of zeros for the same numeric terms.
    pub fn empty_like(&self) -> Self {
        Self::new(self.dense)
    }

    /// The most memory that a matrix of up to `terms` terms takes.
    pub fn bytes(terms: usize) -> usize {
        8 * (triangle(terms.min(Self::MAX_FULL_TERMS)) + terms)
    }

    pub fn terms(&self) -> usize {
        self.block + self.diagonal.len()
    }

    /// The terms below this number have their cross products kept.
    pub fn block(&self) -> usize {
        self.block
    }

    pub fn is_full(&self) -> bool {
        self.diagonal.is_empty()
    }

    pub fn get(&self, i: usize, j: usize) -> f64 {
        let (low, high) = (i.min(j), i.max(j));
        match high.checked_sub(self.block) {
            None => self.lower[triangle(high) + low],
            Some(rest) if low == high => self.diagonal[rest],
            Some(_) => 0.0,
        }
    }

    /// XᵀX·v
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

    pub fn grow(&mut self, terms: usize) {
        if terms <= self.terms() {
            return;
        }
        if terms <= Self::MAX_FULL_TERMS {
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

    /// Adds the rows `picks`, which must ascend, each counted `row_weight` times.
    pub fn add(&mut self, batch: &Batch, picks: &[u32], row_weight: f64) {
        let kernels = Kernels::best();
        let root = row_weight.sqrt();
        let mut rows = Rows::default();
        for tile in picks.chunks(TILE_ROWS) {
            rows.fill(batch, tile);
            for row in 0..rows.len() {
                let (dense, terms) = rows.get(row);
                self.add_outside_dense_block(&dense[..self.dense], terms, row_weight);
                if row_weight != 1.0 {
                    rows.scale(row, root);
                }
            }
            let width = self.dense.min(self.block);
            kernels.add_outer_products(&rows.dense, rows.stride, width, &mut self.lower);
        }
    }

    fn add_outside_dense_block(&mut self, dense: &[f64], terms: &[u32], row_weight: f64) {
        if !self.is_full() {
            for (entry, x) in self.diagonal.iter_mut().zip(&dense[self.block..]) {
                *entry += row_weight * x * x;
            }
            for &term in terms {
                self.diagonal[term as usize - self.block] += row_weight;
            }
            return;
        }
        for (position, &term) in terms.iter().enumerate() {
            for (entry, x) in self.lower[triangle(term as usize)..].iter_mut().zip(dense) {
                *entry += row_weight * x;
            }
            for &other in &terms[..=position] {
                let (low, high) = (term.min(other) as usize, term.max(other) as usize);
                self.lower[triangle(high) + low] += row_weight;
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
