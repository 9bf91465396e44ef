//! Choosing the rows from which a large step's Gram matrix is estimated.
//!
//! One random row in every `stride` stands for them all. A row that is unusual enough to shape the
//! matrix by itself (an outlier, a rare level) is always taken and stands for itself alone, so the
//! estimate is unbiased, and no one term's curvature rests on a few sampled rows.

use crate::design::{Batch, CONSTANT};
use crate::linalg::Gram;
use crate::random::Random;
use serde::{Deserialize, Serialize};

/// No sampled row may carry more than about one part in this many of a term's curvature.
const LEAST_ROWS_PER_TERM: f64 = 256.0;
/// Values within this many root mean squares of the centre are never unusual.
const USUAL_SPREAD: f64 = 6.0;
/// With more numeric columns than this, whole batches are sampled, not single rows. Batches are
/// then short, and adding a few rows to so large a matrix costs as much as adding them all.
const MOST_COLUMNS_BY_ROW: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thinning {
    stride: usize,
    /// For each term, the distance from its centre past which a value is unusual.
    limits: Vec<f64>,
    /// The row weight past which a row is unusual.
    heaviest: f64,
}

impl Thinning {
    /// Samples one row in `stride`. What is unusual is judged by `earlier`, the Gram matrix of
    /// `rows` earlier rows.
    pub fn new(stride: usize, earlier: &Gram, rows: f64) -> Self {
        let weight = earlier.get(CONSTANT, CONSTANT);
        let share = (1.0 / (LEAST_ROWS_PER_TERM * stride as f64)).max(USUAL_SPREAD.powi(2) / rows);
        let limit = |term: usize| (earlier.get(term, term) * share * (rows / weight)).sqrt();
        Self { stride, limits: (0..earlier.terms()).map(limit).collect(), heaviest: weight * share }
    }

    pub fn stride(&self) -> usize {
        self.stride
    }

    /// Returns the sampled rows and the unusual rows, each set with the number of rows that one of
    /// its members stands for. `ordinal` is the batch's number among all batches.
    pub fn pick(
        &self,
        batch: &Batch,
        weights: Option<&[f64]>,
        random: &mut Random,
        ordinal: u64,
    ) -> impl Iterator<Item = (Vec<u32>, f64)> + use<> {
        let unusual = self.unusual_rows(batch, weights);
        let mut sampled: Vec<usize> = match batch.dense.len() > MOST_COLUMNS_BY_ROW {
            true if ordinal.is_multiple_of(self.stride as u64) => (0..batch.rows).collect(),
            true => Vec::new(),
            false => (0..batch.rows)
                .step_by(self.stride)
                .map(|it| it + random.below(self.stride))
                .collect(),
        };
        sampled.retain(|&row| row < batch.rows && unusual.binary_search(&(row as u32)).is_err());
        let sampled = Vec::from_iter(sampled.into_iter().map(|row| row as u32));
        [(sampled, self.stride as f64), (unusual, 1.0)].into_iter().filter(|it| !it.0.is_empty())
    }

    fn unusual_rows(&self, batch: &Batch, weights: Option<&[f64]>) -> Vec<u32> {
        let limit = |term: usize| self.limits.get(term).copied().unwrap_or(0.0);
        let mut unusual = match weights {
            Some(weights) => weights.iter().map(|&weight| weight > self.heaviest).collect(),
            None => vec![false; batch.rows],
        };
        for (term, column) in (1..).zip(&batch.dense) {
            let (limit, centre) = (limit(term), column.centre);
            if column.extent.max - centre > limit || centre - column.extent.min > limit {
                for (row, unusual) in unusual.iter_mut().enumerate() {
                    *unusual |= (column.get(row) - centre).abs() > limit;
                }
            }
        }
        for factor in &batch.factors {
            for (row, (unusual, &term)) in unusual.iter_mut().zip(&*factor.terms).enumerate() {
                *unusual |= limit(term as usize) < factor.value(row).abs();
            }
        }
        for flag in batch.flags.iter().filter(|flag| limit(flag.term as usize) < 1.0) {
            flag.rows.iter().for_each(|&row| unusual[row as usize] = true);
        }
        (0..).zip(unusual).filter_map(|(row, unusual)| unusual.then_some(row)).collect()
    }
}
