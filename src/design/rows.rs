//! Chosen rows of a batch, copied out row by row: the form for Gram matrices and for updates that
//! take a few rows at a time.

use super::kernels::{LANES, centred_value};
use super::{Batch, Dense, Levels, Values};

/// Rows copied together, column by column: few enough to stay in the L1 cache until filled.
const BLOCK: usize = 32;

#[derive(Debug, Default)]
pub struct Rows {
    /// Length of a row in `dense`: the constant and numeric terms, then zeros as padding.
    pub stride: usize,
    pub dense: Vec<f64>,
    /// The indicator terms, row after row.
    terms: Vec<u32>,
    /// The value of each entry of `terms`. Empty if all the values are 1.
    values: Vec<f64>,
    /// The index in `terms` at which each row ends.
    ends: Vec<usize>,
}

pub struct Row<'a> {
    /// The constant and numeric terms, padded with zeros.
    pub dense: &'a [f64],
    pub terms: &'a [u32],
    /// The value of each entry of `terms`. Empty if all the values are 1.
    pub values: &'a [f64],
}

impl Row<'_> {
    /// Returns each of the row's indicator terms with its value.
    pub fn indicators(&self) -> impl Iterator<Item = (usize, f64)> + Clone {
        let value = |at: usize| self.values.get(at).copied().unwrap_or(1.0);
        self.terms.iter().enumerate().map(move |(at, &term)| (term as usize, value(at)))
    }
}

impl Rows {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn bytes(&self) -> usize {
        8 * (self.dense.capacity() + self.values.capacity() + self.ends.capacity())
            + 4 * self.terms.capacity()
    }

    /// Replaces the contents, in the same memory, with the ascending rows `picks` of `batch`.
    pub fn fill(&mut self, batch: &Batch, picks: &[u32]) {
        self.stride = (1 + batch.dense.len()).next_multiple_of(LANES);
        self.dense.resize(picks.len() * self.stride, 0.0);
        for (rows, picks) in self.dense.chunks_mut(BLOCK * self.stride).zip(picks.chunks(BLOCK)) {
            rows.iter_mut().step_by(self.stride).for_each(|constant| *constant = 1.0);
            for (term, column) in (1..).zip(&batch.dense) {
                let places = rows.chunks_exact_mut(self.stride).map(|row| &mut row[term]);
                match column.values {
                    Values::F32(values) => copy_column(values, column, picks, places),
                    Values::F64(values) => copy_column(values, column, picks, places),
                }
            }
        }

        self.fill_indicators(batch, &batch.factors, picks);
    }

    fn fill_indicators(&mut self, batch: &Batch, factors: &[Levels], picks: &[u32]) {
        self.terms.clear();
        self.values.clear();
        self.ends.clear();
        self.terms.reserve_exact(picks.len() * factors.len());
        self.ends.reserve_exact(picks.len());
        if factors.is_empty() && batch.flags.is_empty() {
            return self.ends.resize(picks.len(), 0);
        }
        let has_values = factors.iter().any(|factor| factor.values.is_some());
        let first = picks.first().copied().unwrap_or(0);
        let mut flagged: Vec<&[u32]> = (batch.flags.iter())
            .map(|flag| &flag.rows[flag.rows.partition_point(|&row| row < first)..])
            .collect();
        for (at, &row) in picks.iter().enumerate() {
            self.terms.extend(factors.iter().map(|factor| factor.terms[row as usize]));
            for (flag, rows) in batch.flags.iter().zip(&mut flagged) {
                while let Some((&next, rest)) = rows.split_first().filter(|(next, _)| **next <= row)
                {
                    *rows = rest;
                    if next == row {
                        self.terms.push(flag.term);
                        for column in flag.zeroes.clone() {
                            self.dense[at * self.stride + 1 + column] = -batch.dense[column].centre;
                        }
                    }
                }
            }
            if has_values {
                self.values.extend(factors.iter().map(|factor| factor.value(row as usize)));
                self.values.resize(self.terms.len(), 1.0);
            }
            self.ends.push(self.terms.len());
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Row<'_> {
        let own = row.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[row];
        Row {
            dense: &self.dense[row * self.stride..][..self.stride],
            values: self.values.get(own.clone()).unwrap_or_default(),
            terms: &self.terms[own],
        }
    }
}

fn copy_column<'a, T: Copy + Into<f64>>(
    values: &[T],
    column: &Dense,
    picks: &[u32],
    places: impl Iterator<Item = &'a mut f64>,
) {
    let picked = places.zip(picks.iter().map(|&pick| values[pick as usize * column.stride].into()));
    match column.extent.has_nan {
        true => picked.for_each(|(place, value)| *place = centred_value(value, column.centre)),
        false => picked.for_each(|(place, value)| *place = value - column.centre),
    }
}
