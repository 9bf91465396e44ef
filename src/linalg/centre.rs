//! The change of centre: measuring a numeric column from another value.
//!
//! Each value gains `from` − `to`, so the column gains that multiple of the constant. Coefficients,
//! gradients and Gram matrices all change by that one rule, and no row is read again.

use std::ops::{Add, Mul, Sub};

use crate::design::{CONSTANT, Layout, NumericTerm, triangle};

pub trait Entry:
    Copy + Default + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
}
impl<T: Copy + Default + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Entry for T {}

/// A numeric term that is to be measured from another centre.
#[derive(Clone, Copy)]
pub struct Shift {
    pub term: usize,
    pub from: f64,
    pub to: f64,
    /// The indicator term of the rows that count as the centre, and so don't move with it.
    pub uncentred: Option<usize>,
}

fn place(i: usize, j: usize) -> usize {
    triangle(i.max(j)) + i.min(j)
}

/// Returns the rows and columns of `terms` from a packed lower triangle.
pub fn select<T: Copy>(lower: &[T], terms: &[usize]) -> Vec<T> {
    let line = |at: usize| terms[..=at].iter().map(move |&other| lower[place(terms[at], other)]);
    (0..terms.len()).flat_map(line).collect()
}

impl Shift {
    pub fn new(layout: &Layout, column: &NumericTerm, from: f64, to: f64) -> Self {
        Self { term: column.term, from, to, uncentred: layout.uncentred_rows(column) }
    }

    /// Returns the opposite shift.
    pub fn back(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }

    /// Moves a gradient, or any other sum that is linear in the terms, to the new centre.
    pub fn gradient(&self, sums: &mut [f64]) {
        self.vector(sums, self.from - self.to);
    }

    /// Returns a sum over the rows that move, given that sum for each term's rows.
    fn moved<T: Entry>(&self, of_term: impl Fn(usize) -> T) -> T {
        of_term(CONSTANT) - self.uncentred.map_or(T::default(), of_term)
    }

    /// Applies [`Shift::gradient`] in any arithmetic. `by` is `from` − `to` in that arithmetic.
    pub fn vector<T: Entry>(&self, sums: &mut [T], by: T) {
        sums[self.term] = sums[self.term] + by * self.moved(|term| sums[term]);
    }

    /// Moves a Gram matrix, kept as a packed lower triangle, to the new centre.
    pub fn matrix<T: Entry>(&self, lower: &mut [T], terms: usize, by: T) {
        let with = |lower: &[T], other: usize| self.moved(|term| lower[place(term, other)]);
        let before = with(lower, self.term);
        for other in (0..terms).filter(|&other| other != self.term) {
            let at = place(self.term, other);
            lower[at] = lower[at] + by * with(lower, other);
        }
        let at = place(self.term, self.term);
        lower[at] = lower[at] + by * (before + with(lower, self.term));
    }

    /// Changes the coefficients so that every row's `eta` stays as it was.
    pub fn coef(&self, coef: &mut [f64]) {
        let amount = coef[self.term] * (self.to - self.from);
        coef[CONSTANT] += amount;
        self.uncentred.iter().for_each(|&term| coef[term] -= amount);
    }
}
