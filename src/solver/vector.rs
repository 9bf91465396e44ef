//! A vector with an entry for each term, and for each slot in use if there is a hash table.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::design::Floats;
use crate::linalg::{add_scaled, dot};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vector {
    pub terms: Vec<f64>,
    pub slots: Arc<Floats>,
}

impl Vector {
    pub fn new(terms: Vec<f64>, slots: Vec<f32>) -> Self {
        Self { terms, slots: Floats(slots).into() }
    }

    pub fn of_terms(terms: Vec<f64>) -> Self {
        Self::new(terms, Vec::new())
    }

    pub fn is_finite(&self) -> bool {
        self.terms.iter().all(|x| x.is_finite()) && self.slots.0.iter().all(|x| x.is_finite())
    }

    pub fn len(&self) -> usize {
        self.terms.len() + self.slots.0.len()
    }

    /// Returns one entry. The terms come first, and then the slots.
    #[inline(always)]
    pub fn get(&self, at: usize) -> f64 {
        match at.checked_sub(self.terms.len()) {
            Some(slot) => self.slots.0[slot].into(),
            None => self.terms[at],
        }
    }

    /// Returns a vector of the same shape, whose entries are given by `entry`.
    pub fn like(&self, entry: impl Fn(usize) -> f64) -> Self {
        let slots = (self.terms.len()..self.len()).map(|at| entry(at) as f32);
        Self::new((0..self.terms.len()).map(&entry).collect(), slots.collect())
    }

    pub fn dot(&self, other: &Self) -> f64 {
        let mut sums = [0.0; 8];
        for (a, b) in self.slots.0.chunks(sums.len()).zip(other.slots.0.chunks(sums.len())) {
            for (sum, (&a, &b)) in sums.iter_mut().zip(a.iter().zip(b)) {
                *sum += f64::from(a) * f64::from(b);
            }
        }
        dot(&self.terms, &other.terms) + sums.iter().sum::<f64>()
    }

    /// Returns self − other.
    pub fn minus(&self, other: &Self) -> Self {
        self.clone().plus(-1.0, other)
    }

    /// Returns self + factor · other.
    pub fn plus(mut self, factor: f64, other: &Self) -> Self {
        add_scaled(&mut self.terms, factor, &other.terms);
        for (sum, &added) in Arc::make_mut(&mut self.slots).0.iter_mut().zip(&other.slots.0) {
            *sum = (f64::from(*sum) + factor * f64::from(added)) as f32;
        }
        self
    }
}
