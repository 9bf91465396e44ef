//! A batch of the design matrix X, and the products that solvers need from it.
//!
//! A *term* is one column of X, and has one coefficient. Term 0 is the constant, and terms 1 to d
//! are the d numeric columns, each less its centre. The rest, levels and missing-value indicators,
//! are zero or one and are numbered as they are found.

pub mod kernels;
mod layout;
mod rows;

use std::ops::Range;

use kernels::{ColumnSums, Extent, Kernels};
pub use layout::{Layout, NumericTerm};
pub use rows::Rows;

/// The term whose column is all ones.
pub const CONSTANT: usize = 0;

/// A borrowed numeric column. NaN is a missing value.
#[derive(Clone, Copy, Debug)]
pub enum Values<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
}

impl<'a> Values<'a> {
    pub fn get(self, row: usize) -> f64 {
        match self {
            Self::F32(values) => values[row].into(),
            Self::F64(values) => values[row],
        }
    }

    fn as_f32(self) -> Option<&'a [f32]> {
        if let Self::F32(values) = self { Some(values) } else { None }
    }

    fn as_f64(self) -> Option<&'a [f64]> {
        if let Self::F64(values) = self { Some(values) } else { None }
    }

    fn slice(self, rows: Range<usize>) -> Values<'a> {
        match self {
            Self::F32(values) => Self::F32(&values[rows]),
            Self::F64(values) => Self::F64(&values[rows]),
        }
    }
}

/// A numeric term: `values − centre`, and 0 where the value is missing.
#[derive(Clone, Copy, Debug)]
pub struct Dense<'a> {
    pub values: Values<'a>,
    pub centre: f64,
    pub extent: Extent,
    /// How far on in memory the same rows of the next batch lie, in values, if they are there to be
    /// fetched early. Otherwise 0.
    pub ahead: usize,
}

/// An indicator term, given by the rows in which it is one.
#[derive(Clone, Copy, Debug)]
pub struct Flag<'a> {
    pub term: u32,
    pub rows: &'a [u32],
}

#[derive(Debug)]
pub struct Batch<'a> {
    pub rows: usize,
    pub dense: Vec<Dense<'a>>,
    /// For each categorical column, the term of each row's level.
    pub factors: Vec<Vec<u32>>,
    pub flags: Vec<Flag<'a>>,
}

/// Rows taken at once, so that their `eta` or residuals stay in the first-level cache.
const TILE_ROWS: usize = 2048;

impl Batch<'_> {
    /// X·coef. Terms past the end of `coef` count as 0.
    pub fn eta(&self, coef: &[f64]) -> Vec<f64> {
        let kernels = Kernels::best();
        let coef_of = |term: usize| coef.get(term).copied().unwrap_or(0.0);
        let mut eta = vec![coef_of(CONSTANT); self.rows];
        let slopes = coef.get(1..).unwrap_or_default();
        for tile in self.tiles() {
            kernels.add_scaled(&Vec::from_iter(self.dense_tile(&tile)), slopes, &mut eta[tile]);
        }
        for factor in &self.factors {
            for (eta, &term) in eta.iter_mut().zip(factor) {
                *eta += coef_of(term as usize);
            }
        }
        for flag in &self.flags {
            for &row in flag.rows {
                eta[row as usize] += coef_of(flag.term as usize);
            }
        }
        eta
    }

    /// Adds Xᵀ·residual to `gradient`, and each term's sum and sum of squares to the others.
    pub fn add_products(
        &self,
        residual: &[f64],
        gradient: &mut [f64],
        sum: &mut [f64],
        squares: &mut [f64],
    ) {
        let kernels = Kernels::best();
        let mut add = |term: usize, sums: ColumnSums| {
            gradient[term] += sums.gradient;
            sum[term] += sums.sum;
            squares[term] += sums.squares;
        };
        let ones = |gradient: f64, rows: usize| ColumnSums {
            gradient,
            sum: rows as f64,
            squares: rows as f64,
        };
        add(CONSTANT, ones(kernels.sum(residual), self.rows));
        // Backwards, as the rows that `eta` read last are the likeliest to be cached still.
        for tile in self.tiles().rev() {
            for (term, column) in (1..).zip(self.dense_tile(&tile)) {
                add(term, kernels.column_sums(&column, &residual[tile.clone()]));
            }
        }
        // Row by row: a common level's additions would otherwise each wait for the one before.
        if !self.factors.is_empty() {
            for (row, &residual) in residual.iter().enumerate() {
                for factor in &self.factors {
                    add(factor[row] as usize, ones(residual, 1));
                }
            }
        }
        for flag in &self.flags {
            let total = flag.rows.iter().map(|&row| residual[row as usize]).sum();
            add(flag.term as usize, ones(total, flag.rows.len()));
        }
    }

    fn tiles(&self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        (0..self.rows).step_by(TILE_ROWS).map(|start| start..self.rows.min(start + TILE_ROWS))
    }

    fn dense_tile(&self, tile: &Range<usize>) -> impl Iterator<Item = Dense<'_>> {
        self.dense
            .iter()
            .map(|column| Dense { values: column.values.slice(tile.clone()), ..*column })
    }
}
