//! What the first pass learns of each term, whatever the coefficients.

use serde::{Deserialize, Serialize};

use super::{Accumulator, BoundBatch};
use crate::design::kernels::{ColumnSums, Kernels, centred_value};
use crate::design::{Batch, CONSTANT, Coded, Dense, Values};
use crate::linalg::Shift;
use crate::loss::Outcomes;

/// Weighted sums for one term x. A missing number counts as its column's centre.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Moment {
    /// The weight of the rows that have the term, for the constant and the indicators.
    pub weight: f64,
    /// The sum Σ y over the rows that have the term.
    pub target: f64,
    /// The sum of the term's values, Σ x.
    pub sum: f64,
    /// The sum of the term's squares, Σ x².
    pub squares: f64,
    /// The largest |x|.
    pub furthest: f64,
    /// Whether the values came as `f32`.
    pub is_narrow: bool,
}

impl Moment {
    #[inline(always)]
    fn add(&mut self, x: f64, y: f64, weight: f64) {
        self.weight += weight;
        self.target += weight * y;
        self.sum += weight * x;
        self.squares += weight * x * x;
        self.furthest = if x.abs() > self.furthest { x.abs() } else { self.furthest };
    }

    /// Works like [`Moment::add`], for an x of 1.
    #[inline(always)]
    fn add_level(&mut self, y: f64, weight: f64) {
        (self.weight, self.target) = (self.weight + weight, self.target + weight * y);
        (self.sum, self.squares, self.furthest) = (self.sum + weight, self.squares + weight, 1.0);
    }

    fn merge(&mut self, other: &Moment) {
        self.weight += other.weight;
        self.target += other.target;
        self.sum += other.sum;
        self.squares += other.squares;
        self.furthest = self.furthest.max(other.furthest);
        self.is_narrow |= other.is_narrow;
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Moments {
    pub rows: u64,
    /// The weighted sum of the offsets.
    pub offset: f64,
    pub terms: Vec<Moment>,
}

impl Moments {
    /// The memory for each term, with room for a vector that has doubled.
    pub const BYTES_PER_TERM: usize = 2 * size_of::<Moment>();

    /// Returns the total weight of the rows.
    pub fn weight(&self) -> f64 {
        self.terms.get(CONSTANT).map_or(0.0, |all| all.weight)
    }

    pub fn mean_weight(&self) -> f64 {
        self.weight() / self.rows as f64
    }

    pub fn mean_target(&self) -> f64 {
        self.terms[CONSTANT].target / self.weight()
    }

    /// Returns the moments of only these terms, numbered in this order.
    pub fn select(&self, terms: &[usize]) -> Self {
        Self { terms: terms.iter().map(|&it| self.terms[it]).collect(), ..*self }
    }

    /// Measures a numeric term from another centre. `missing` is the indicator of its missing
    /// values.
    pub fn shift(&mut self, shift: &Shift, missing: Option<usize>) {
        let present = self.weight() - missing.map_or(0.0, |term| self.terms[term].weight);
        let (moment, by) = (&mut self.terms[shift.term], shift.from - shift.to);
        moment.squares += by * (2.0 * moment.sum + by * present);
        moment.sum += by * present;
        moment.furthest += by.abs();
    }

    /// Adds a batch of rows. `column_sums` are the dense columns' unweighted sums, if a gradient
    /// has already given them.
    pub(super) fn add(&mut self, rows: &BoundBatch, column_sums: Option<Vec<ColumnSums>>) {
        let BoundBatch { batch, outcomes, .. } = rows;
        let column_sums = column_sums.unwrap_or_else(|| {
            batch.add_dense_gradient(&outcomes.target, &mut vec![0.0; 1 + batch.dense.len()])
        });
        self.grow(rows.terms);
        self.add_batch(batch, outcomes, &column_sums);
        let factors =
            Vec::from_iter(rows.coded.iter().filter(|it| !it.is_hashed && it.rows.is_none()));
        if !factors.is_empty() {
            self.add_coded(&factors, outcomes);
        }
    }

    fn add_batch(&mut self, batch: &Batch, outcomes: &Outcomes, unweighted: &[ColumnSums]) {
        let kernels = Kernels::best();
        let weights = outcomes.weight.as_deref();
        let total = |x: &[f64]| weights.map_or_else(|| kernels.sum(x), |by| kernels.dot(x, by));
        self.rows += batch.rows as u64;
        self.offset += outcomes.offset.as_deref().map_or(0.0, total);
        let (weight, target) = match weights {
            // The weight and the target are summed alike, so they are equal if every target is 1.
            Some(_) => (total(&vec![1.0; batch.rows]), total(&outcomes.target)),
            None => (batch.rows as f64, total(&outcomes.target)),
        };
        let (sum, squares) = (weight, weight);
        let all = Moment { weight, target, sum, squares, furthest: 1.0, is_narrow: false };
        self.terms[CONSTANT].merge(&all);

        for ((moment, column), sums) in self.terms[1..].iter_mut().zip(&batch.dense).zip(unweighted)
        {
            let (sum, squares) = match weights {
                Some(weights) => weighted_sums(column, weights),
                None => (sums.sum, sums.squares),
            };
            let furthest =
                (column.extent.max - column.centre).max(column.centre - column.extent.min);
            let is_narrow = matches!(column.values, Values::F32(_));
            moment.merge(&Moment { sum, squares, furthest, is_narrow, ..Moment::default() });
        }
        let (plain, valued): (Vec<_>, Vec<_>) =
            batch.factors.iter().partition(|it| it.values.is_none());
        // Two columns take turns, so that an addition to a common level need not wait for the one before.
        for pair in plain.chunks(2) {
            let (first, second) = (&*pair[0].terms, pair.get(1).map(|it| &*it.terms));
            for (row, (&y, &term)) in outcomes.target.iter().zip(first).enumerate() {
                let weight = weights.map_or(1.0, |all| all[row]);
                self.terms[term as usize].add_level(y, weight);
                second
                    .into_iter()
                    .for_each(|all| self.terms[all[row] as usize].add_level(y, weight));
            }
        }
        for factor in valued {
            for (row, (&y, &term)) in outcomes.target.iter().zip(&*factor.terms).enumerate() {
                self.terms[term as usize].add(factor.value(row), y, outcomes.weight_of(row));
            }
        }
        for flag in &batch.flags {
            for row in flag.rows.iter().map(|&row| row as usize) {
                self.terms[flag.term as usize].add(
                    1.0,
                    outcomes.target[row],
                    outcomes.weight_of(row),
                );
            }
        }
    }

    /// Adds the levels of factors that were left out of a batch.
    fn add_coded(&mut self, factors: &[&Coded], outcomes: &Outcomes) {
        let of_row =
            |(row, y): (usize, &f64)| [outcomes.weight_of(row), outcomes.weight_of(row) * y];
        let of_rows = Vec::from_iter(outcomes.target.iter().enumerate().map(of_row));
        for factor in factors {
            if let Some(values) = &factor.values {
                for (row, (&code, &x)) in factor.codes.iter().zip(values).enumerate() {
                    let term = factor.places[code as usize] as usize;
                    self.terms[term].add(x, outcomes.target[row], outcomes.weight_of(row));
                }
                continue;
            }
            for (&term, [weight, target]) in factor.places.iter().zip(factor.totals(&of_rows)) {
                let (sum, squares) = (weight, weight);
                let level =
                    Moment { weight, target, sum, squares, furthest: 1.0, is_narrow: false };
                self.terms[term as usize].merge(&level);
            }
        }
    }
}

impl Accumulator for Moments {
    fn grow(&mut self, terms: usize) {
        self.terms.resize(terms.max(self.terms.len()), Moment::default());
    }

    fn bytes(&self) -> usize {
        Self::BYTES_PER_TERM * self.terms.len()
    }

    fn merge(&mut self, other: Self, renumber: &[usize]) {
        self.rows += other.rows;
        self.offset += other.offset;
        for (added, &to) in other.terms.iter().zip(renumber) {
            self.grow(to + 1);
            self.terms[to].merge(added);
        }
    }
}

/// Returns Σ weight·x and Σ weight·x².
fn weighted_sums(column: &Dense, weights: &[f64]) -> (f64, f64) {
    let kernels = Kernels::best();
    if column.stride > 1 {
        let add = |(sum, squares): (f64, f64), (row, weight): (usize, &f64)| {
            let x = centred_value(column.get(row), column.centre);
            (sum + weight * x, squares + weight * x * x)
        };
        return weights.iter().enumerate().fold((0.0, 0.0), add);
    }
    let mut weighted = vec![0.0; weights.len()];
    kernels.add_scaled(&[*column], &[1.0], &mut weighted);
    weighted.iter_mut().zip(weights).for_each(|(x, weight)| *x *= weight);
    (kernels.sum(&weighted), kernels.column_sums(column, &weighted).gradient)
}
