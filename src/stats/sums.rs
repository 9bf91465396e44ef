//! What a solver asks of a set of rows, and the answer.

use serde::{Deserialize, Serialize};

use super::{Gram, Thinning};
use crate::design::kernels::Kernels;
use crate::design::{Batch, CONSTANT};
use crate::random::Random;

/// How much of the Gram matrix a solver wants.
#[derive(Clone, Debug)]
pub enum Curvature {
    None,
    Exact,
    Thinned(Thinning),
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Where the loss and its gradient are taken.
    pub coef: Vec<f64>,
    pub curvature: Curvature,
}

/// Sums over rows, with residual = eta − y. The vectors have an entry for each term.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sums {
    /// Σ residual²
    pub loss: f64,
    /// Σ x·residual: the gradient of half the loss.
    pub gradient: Vec<f64>,
    /// Σ x, which for an indicator is its count.
    pub sum: Vec<f64>,
    /// Σ x²
    pub squares: Vec<f64>,
    /// The largest |x|, for the numeric terms.
    pub furthest: Vec<f64>,
    pub gram: Option<Gram>,
}

impl Sums {
    pub fn rows(&self) -> f64 {
        self.sum.get(CONSTANT).copied().unwrap_or(0.0)
    }

    pub fn is_finite(&self) -> bool {
        self.loss.is_finite() && self.gradient.iter().all(|x| x.is_finite())
    }

    /// Makes room for `terms` terms.
    pub fn grow(&mut self, terms: usize) {
        for sums in [&mut self.gradient, &mut self.sum, &mut self.squares, &mut self.furthest] {
            sums.resize(terms.max(sums.len()), 0.0);
        }
        if let Some(gram) = &mut self.gram {
            gram.grow(terms);
        }
    }

    /// Adds a batch whose terms all lie below `terms`.
    pub fn add(
        &mut self,
        batch: &Batch,
        target: &[f64],
        terms: usize,
        request: &Request,
        random: &mut Random,
    ) {
        if self.gram.is_none() && !matches!(request.curvature, Curvature::None) {
            self.gram = Some(Gram::new(1 + batch.dense.len()));
        }
        self.grow(terms);
        let mut residual = batch.eta(&request.coef);
        residual.iter_mut().zip(target).for_each(|(eta, y)| *eta -= y);
        self.loss += Kernels::best().dot(&residual, &residual);
        batch.add_products(&residual, &mut self.gradient, &mut self.sum, &mut self.squares);
        for (furthest, column) in self.furthest[1..].iter_mut().zip(&batch.dense) {
            let (extent, centre) = (column.extent, column.centre);
            *furthest = furthest.max(extent.max - centre).max(centre - extent.min);
        }
        match (&request.curvature, &mut self.gram) {
            (Curvature::Exact, Some(gram)) => {
                gram.add(batch, &Vec::from_iter(0..batch.rows as u32), 1.0);
            }
            (Curvature::Thinned(thinning), Some(gram)) => thinning.add(batch, random, gram),
            _ => {}
        }
    }

    /// Adds `other`, whose term i is this one's term `renumber[i]`.
    pub fn merge(&mut self, other: &Sums, renumber: &[usize]) {
        self.merge_without_gram(other, renumber);
        if let Some(added) = &other.gram {
            self.gram.get_or_insert_with(|| added.empty_like()).merge(added, renumber);
        }
    }

    pub fn merge_without_gram(&mut self, other: &Sums, renumber: &[usize]) {
        self.grow(renumber.iter().max().map_or(0, |last| last + 1));
        self.loss += other.loss;
        for (from, &to) in renumber.iter().enumerate().take(other.gradient.len()) {
            self.gradient[to] += other.gradient[from];
            self.sum[to] += other.sum[from];
            self.squares[to] += other.squares[from];
            self.furthest[to] = self.furthest[to].max(other.furthest[from]);
        }
    }
}
