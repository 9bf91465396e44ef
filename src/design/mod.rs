//! A batch of the design matrix X, and the products that solvers need from it.
//!
//! A *term* is one column of X, and has one coefficient. Term 0 is the constant, and terms 1 to d
//! are the d numeric columns, each less its centre. The rest, levels and missing-value indicators,
//! are numbered as they are found. They are zero or one, but for the levels of a categorical column
//! that is crossed with a number, which hold that number. Hashed levels have no terms: see
//! [`Table`].

mod absorbed;
mod bitmap;
mod block;
mod coded;
mod examples;
mod floats;
mod indicators;
pub mod kernels;
mod keys;
mod layout;
mod outer;
mod rows;
mod subset;
mod table;
mod warm_start;

use std::borrow::Cow;
use std::ops::Range;

pub use absorbed::Absorbed;
pub use bitmap::Bitmap;
pub use coded::{Coded, LevelNames};
pub use examples::Examples;
pub use floats::Floats;
pub use indicators::Cross;
use kernels::{ColumnSums, Extent, Kernels};
pub use keys::{ABSENT, Capacity, Keys, NULL_LEVEL};
pub use layout::{Coding, Layout, NumericTerm, ShrunkColumn, Smooth};
pub use outer::{Tile, triangle};
pub use rows::{Row, Rows};
pub use subset::Subset;
pub use table::{MOST_HASH_BITS, Run, Slots, Table};
pub use warm_start::{FeatureStart, WarmStart};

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

    pub fn bytes(self) -> usize {
        match self {
            Self::F32(values) => size_of_val(values),
            Self::F64(values) => size_of_val(values),
        }
    }

    pub fn slice(self, rows: Range<usize>) -> Values<'a> {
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
    /// The distance from one row's value to the next. More than 1 means that the column is one of
    /// that many neighbouring columns that make a block.
    pub stride: usize,
}

impl<'a> Dense<'a> {
    pub fn new(values: Values<'a>, centre: f64, extent: Extent) -> Self {
        Self { values, centre, extent, ahead: 0, stride: 1 }
    }

    /// Returns the value in `row`, before it is centred.
    pub fn get(&self, row: usize) -> f64 {
        self.values.get(row * self.stride)
    }
}

/// An indicator term, given by the rows in which it is one.
#[derive(Clone, Debug)]
pub struct Flag<'a> {
    pub term: u32,
    pub rows: &'a [u32],
    /// The dense columns that are missing in these rows.
    pub columns: Range<usize>,
    /// The part of `columns` that reads as 0 in these rows, and so as minus the centres.
    /// [`Batch::code`] sets this.
    pub zeroes: Range<usize>,
}

/// A categorical column.
#[derive(Debug)]
pub struct Levels<'a> {
    /// Each row's term.
    pub terms: Cow<'a, [u32]>,
    /// The value of each row's term, or `None` if all the values are 1.
    pub values: Option<Cow<'a, [f64]>>,
}

impl Levels<'_> {
    pub fn value(&self, row: usize) -> f64 {
        self.values.as_ref().map_or(1.0, |values| values[row])
    }

    /// Returns each row's value times its amount.
    fn times<'b>(&self, amounts: &'b [f64]) -> Cow<'b, [f64]> {
        match &self.values {
            Some(values) => values.iter().zip(amounts).map(|(x, by)| x * by).collect(),
            None => amounts.into(),
        }
    }

    /// Returns the rows `picks`, which must ascend.
    pub fn pick(&self, picks: &[u32]) -> Levels<'_> {
        Levels {
            terms: pick(&self.terms, picks),
            values: self.values.as_ref().map(|it| pick(it, picks)),
        }
    }
}

/// Returns the values at `picks`, which must ascend. They are copied only if `picks` have gaps.
pub fn pick<'a, T: Copy>(all: &'a [T], picks: &[u32]) -> Cow<'a, [T]> {
    match *picks {
        [first, .., last] if (last - first) as usize + 1 == picks.len() => {
            all[first as usize..=last as usize].into()
        }
        _ => picks.iter().map(|&row| all[row as usize]).collect(),
    }
}

#[derive(Debug)]
pub struct Batch<'a> {
    pub rows: usize,
    pub dense: Vec<Dense<'a>>,
    pub factors: Vec<Levels<'a>>,
    pub flags: Vec<Flag<'a>>,
}

/// The number of rows taken at once, so that their `eta` or residuals stay in the first-level
/// cache.
const TILE_ROWS: usize = 2048;

impl Batch<'_> {
    /// Sets what a missing number counts as in the batch's products.
    pub fn code(&mut self, coding: Coding) {
        for flag in &mut self.flags {
            flag.zeroes = if coding == Coding::Full { flag.columns.clone() } else { 0..0 };
        }
    }

    /// Returns X·coef. Terms past the end of `coef` count as 0.
    pub fn eta(&self, coef: &[f64]) -> Vec<f64> {
        let kernels = Kernels::best();
        let coef_of = |term: usize| coef.get(term).copied().unwrap_or(0.0);
        let mut eta = vec![coef_of(CONSTANT); self.rows];
        for (first, run) in self.runs() {
            let Some(slopes) = coef.get(1 + first..1 + first + run.len()) else { break };
            if run[0].stride > 1 {
                kernels.add_block(run, slopes, &mut eta);
                continue;
            }
            for tile in self.tiles() {
                kernels.add_scaled(&Vec::from_iter(cut(run, &tile)), slopes, &mut eta[tile]);
            }
        }
        for factor in &self.factors {
            let effects = eta.iter_mut().zip(factor.terms.iter().map(|&it| coef_of(it as usize)));
            match &factor.values {
                None => effects.for_each(|(eta, effect)| *eta += effect),
                Some(values) => effects.zip(&**values).for_each(|((eta, by), x)| *eta += by * x),
            }
        }
        for flag in &self.flags {
            let shift: f64 =
                flag.zeroes.clone().map(|at| coef_of(1 + at) * self.dense[at].centre).sum();
            for &row in flag.rows {
                eta[row as usize] += coef_of(flag.term as usize) - shift;
            }
        }
        eta
    }

    /// Adds Xᵀ·residual to `gradient`. The sums of each dense column come free, and are returned.
    pub fn add_gradient(&self, residual: &[f64], gradient: &mut [f64]) -> Vec<ColumnSums> {
        let totals = self.add_dense_gradient(residual, gradient);
        let levels = self.factors.iter().map(|factor| (&*factor.terms, factor.times(residual)));
        indicators::scatter(&Vec::from_iter(levels), gradient);
        for flag in &self.flags {
            let total: f64 = flag.rows.iter().map(|&row| residual[row as usize]).sum();
            gradient[flag.term as usize] += total;
            for at in flag.zeroes.clone() {
                gradient[1 + at] -= total * self.dense[at].centre;
            }
        }
        totals
    }

    /// Adds the gradient of the constant and the numeric terms alone, with every missing value read
    /// as its column's centre.
    pub fn add_dense_gradient(&self, residual: &[f64], gradient: &mut [f64]) -> Vec<ColumnSums> {
        let kernels = Kernels::best();
        let mut totals = vec![ColumnSums::default(); self.dense.len()];
        gradient[CONSTANT] += kernels.sum(residual);
        for (first, run) in self.runs() {
            let mut add = |at: usize, sums: ColumnSums| {
                gradient[1 + at] += sums.gradient;
                totals[at].sum += sums.sum;
                totals[at].squares += sums.squares;
            };
            if run[0].stride > 1 {
                (first..).zip(kernels.block_sums(run, residual)).for_each(|(at, it)| add(at, it));
                continue;
            }
            // Go backwards, as the rows that `eta` read last are the likeliest to be cached still.
            for tile in self.tiles().rev() {
                for (at, column) in (first..).zip(cut(run, &tile)) {
                    add(at, kernels.column_sums(&column, &residual[tile.clone()]));
                }
            }
        }
        totals
    }

    fn tiles(&self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        (0..self.rows).step_by(TILE_ROWS).map(|start| start..self.rows.min(start + TILE_ROWS))
    }

    /// Returns each block, and each run of other numeric columns, with the index of its first
    /// column. A batch of no rows has none.
    fn runs(&self) -> impl Iterator<Item = (usize, &[Dense<'_>])> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let (first, rest) = (end, &self.dense[end..]);
            end += match rest.first().filter(|_| self.rows > 0)?.stride {
                1 => rest.iter().take_while(|column| column.stride == 1).count(),
                width => width,
            };
            Some((first, &self.dense[first..end]))
        })
    }
}

fn cut<'a>(columns: &[Dense<'a>], rows: &Range<usize>) -> impl Iterator<Item = Dense<'a>> {
    columns.iter().map(|column| Dense { values: column.values.slice(rows.clone()), ..*column })
}
