//! The normal equations to 32 digits.
//!
//! Forming XᵀDX squares the condition number of X. Twice the digits makes up for that, so these
//! sums lose no more than a QR factorisation would, and still merge by adding.

use serde::{Deserialize, Serialize};

use super::centre::{Shift, select};
use super::{DoubleDouble, Gram};
use crate::design::{Batch, Rows, triangle};

const TILE_ROWS: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PreciseGram {
    /// How many terms are the constant or numeric.
    dense: usize,
    /// XᵀDX, as a packed lower triangle.
    lower: Vec<DoubleDouble>,
    /// The gradient of half the deviance, Σ weight·slope·x.
    pub gradient: Vec<DoubleDouble>,
    /// Σ weight·slope², which for least squares is the deviance.
    pub squares: DoubleDouble,
}

impl PreciseGram {
    pub fn get(&self, i: usize, j: usize) -> DoubleDouble {
        self.lower[triangle(i.max(j)) + i.min(j)]
    }

    pub fn rounded(&self) -> Gram {
        let lower = self.lower.iter().map(|entry| entry.rounded()).collect();
        Gram::from_triangle(self.dense, self.gradient.len(), lower)
    }

    /// Returns vᵀ·XᵀDX·v.
    pub fn quadratic_form(&self, v: &[f64]) -> f64 {
        let v: Vec<DoubleDouble> = v.iter().map(|&x| x.into()).collect();
        let mut total = DoubleDouble::default();
        for (i, &x) in v.iter().enumerate() {
            let before = DoubleDouble::dot(&self.lower[triangle(i)..][..i], &v);
            total += x * (before + before + self.get(i, i) * x);
        }
        total.rounded()
    }

    pub fn select(&self, terms: &[usize]) -> Self {
        let gradient = terms.iter().map(|&term| self.gradient[term]).collect();
        Self { lower: select(&self.lower, terms), gradient, ..*self }
    }

    pub fn shift(&mut self, shift: &Shift) {
        let by = DoubleDouble::sum(shift.from, -shift.to);
        shift.matrix(&mut self.lower, self.gradient.len(), by);
        shift.vector(&mut self.gradient, by);
    }

    pub fn grow(&mut self, terms: usize) {
        if terms > self.gradient.len() {
            self.gradient.resize(terms, DoubleDouble::default());
            self.lower.reserve_exact(triangle(terms) - self.lower.len());
            self.lower.resize(triangle(terms), DoubleDouble::default());
        }
    }

    /// Adds a batch of rows. `diagonal` is D; it and `weights` are all ones if absent.
    pub fn add(
        &mut self,
        batch: &Batch,
        slopes: &[f64],
        weights: Option<&[f64]>,
        diagonal: Option<&[f64]>,
    ) {
        self.dense = 1 + batch.dense.len();
        let mut rows = Rows::default();
        for tile in Vec::from_iter(0..batch.rows as u32).chunks(TILE_ROWS) {
            let of = |all: Option<&[f64]>| -> Vec<DoubleDouble> {
                tile.iter().map(|&row| all.map_or(1.0, |all| all[row as usize]).into()).collect()
            };
            let times = |x: &[DoubleDouble], by: &[DoubleDouble]| -> Vec<DoubleDouble> {
                x.iter().zip(by).map(|(&x, &by)| x * by).collect()
            };
            let mut columns = vec![of(None)];
            columns.extend(batch.dense.iter().map(|column| {
                let values = tile.iter().map(|&row| column.get(row as usize));
                let centred = |x: f64| {
                    if x.is_nan() { 0.0.into() } else { DoubleDouble::sum(x, -column.centre) }
                };
                values.map(centred).collect()
            }));
            let (slopes, by) = (of(Some(slopes)), of(diagonal));
            let residuals = times(&slopes, &of(weights));
            let scaled: Vec<Vec<DoubleDouble>> = match diagonal {
                Some(_) => columns.iter().map(|column| times(column, &by)).collect(),
                None => Vec::new(),
            };
            let scaled = if diagonal.is_some() { &scaled } else { &columns };

            self.squares += DoubleDouble::dot(&slopes, &residuals);
            for (i, column) in columns.iter().enumerate() {
                self.gradient[i] += DoubleDouble::dot(column, &residuals);
                for (entry, other) in self.lower[triangle(i)..][..=i].iter_mut().zip(scaled) {
                    *entry += DoubleDouble::dot(column, other);
                }
            }
            if self.gradient.len() > self.dense {
                rows.fill(batch, tile);
                self.add_indicators(&rows, scaled, &residuals);
            }
        }
    }

    /// Adds the indicator terms' sums. `scaled` has the columns of D·X for the constant and numeric
    /// terms.
    fn add_indicators(
        &mut self,
        rows: &Rows,
        scaled: &[Vec<DoubleDouble>],
        residuals: &[DoubleDouble],
    ) {
        let times = |x: DoubleDouble, by: f64| if by == 1.0 { x } else { x * by.into() };
        for (at, &residual) in residuals.iter().enumerate() {
            let row = rows.get(at);
            for (position, (term, x)) in row.indicators().enumerate() {
                self.gradient[term] += times(residual, x);
                for (entry, column) in self.lower[triangle(term)..].iter_mut().zip(scaled) {
                    *entry += times(column[at], x);
                }
                for (other, by) in row.indicators().take(position + 1) {
                    self.lower[triangle(term.max(other)) + term.min(other)] +=
                        times(times(scaled[0][at], x), by);
                }
            }
        }
    }

    /// Adds `other`, whose term i is this one's term `renumber[i]`.
    pub fn merge(&mut self, other: &PreciseGram, renumber: &[usize]) {
        let renumber = &renumber[..other.gradient.len()];
        self.dense = other.dense;
        self.grow(renumber.iter().max().map_or(0, |last| last + 1));
        self.squares += other.squares;
        for (from, &to) in renumber.iter().enumerate() {
            self.gradient[to] += other.gradient[from];
            for (&added, &with) in other.lower[triangle(from)..][..=from].iter().zip(renumber) {
                self.lower[triangle(to.max(with)) + to.min(with)] += added;
            }
        }
    }
}
