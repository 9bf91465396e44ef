//! Changes of variable in a symmetric matrix that is kept as a packed lower triangle.

use std::ops::{Add, Mul, Sub};

use crate::design::{CONSTANT, triangle};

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
    /// The indicator of the rows that read as the centre, wherever that is.
    pub uncentred: Option<usize>,
}

fn place(i: usize, j: usize) -> usize {
    triangle(i.max(j)) + i.min(j)
}

/// The rows and columns of `terms`.
pub fn select<T: Copy>(lower: &[T], terms: &[usize]) -> Vec<T> {
    let line = |at: usize| terms[..=at].iter().map(move |&other| lower[place(terms[at], other)]);
    (0..terms.len()).flat_map(line).collect()
}

impl Shift {
    /// A sum over the rows that move, given that sum for each term's rows.
    fn moved<T: Entry>(&self, of_term: impl Fn(usize) -> T) -> T {
        of_term(CONSTANT) - self.uncentred.map_or(T::default(), of_term)
    }

    /// For a sum that is linear in the terms. Each value gains `by`.
    pub fn vector<T: Entry>(&self, sums: &mut [T], by: T) {
        sums[self.term] = sums[self.term] + by * self.moved(|term| sums[term]);
    }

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

    /// Keeps every row's `eta` as it was.
    pub fn coef(&self, coef: &mut [f64]) {
        let amount = coef[self.term] * (self.to - self.from);
        coef[CONSTANT] += amount;
        self.uncentred.iter().for_each(|&term| coef[term] -= amount);
    }
}
