//! The Gram matrix's products with a few directions in which it is nearly flat.
//!
//! Each direction v is first multiplied by the rows, as z = X·v. The sums of z then keep the digits
//! that vᵀ·(XᵀDX)·v would lose.

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, Statistic};
use crate::linalg::{add_scaled, dot};

/// The sums for each of a request's directions.
pub type Projections = Vec<Projection>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Projection {
    /// XᵀD·z.
    pub with_terms: Vec<f64>,
    /// The product, through D, of z with that of each direction up to this one.
    pub with_directions: Vec<f64>,
}

impl Statistic for Projections {
    fn add(&mut self, at: &Evaluated) {
        let (batch, directions) = (&at.rows.batch, &at.request.directions);
        self.resize_with(directions.len(), Projection::default);
        let columns = Vec::from_iter(directions.iter().map(|direction| batch.eta(direction)));
        for (end, (sums, column)) in self.iter_mut().zip(&columns).enumerate() {
            let mut weighted = column.clone();
            weighted.iter_mut().zip(at.diagonal().unwrap_or_default()).for_each(|(z, by)| *z *= by);
            sums.with_terms.resize(at.rows.terms, 0.0);
            batch.add_gradient(&weighted, &mut sums.with_terms);
            sums.with_directions.resize(end + 1, 0.0);
            sums.with_directions
                .iter_mut()
                .zip(&columns)
                .for_each(|(sum, z)| *sum += dot(&weighted, z));
        }
    }
}

impl Accumulator for Projections {
    fn merge(&mut self, other: Self, renumber: &[usize]) {
        self.resize_with(self.len().max(other.len()), Projection::default);
        self.grow(super::terms_after(renumber));
        for (own, other) in self.iter_mut().zip(other) {
            other.with_terms.iter().zip(renumber).for_each(|(it, &to)| own.with_terms[to] += it);
            own.with_directions.resize(other.with_directions.len(), 0.0);
            add_scaled(&mut own.with_directions, 1.0, &other.with_directions);
        }
    }

    fn grow(&mut self, terms: usize) {
        self.iter_mut().for_each(|it| it.with_terms.resize(terms.max(it.with_terms.len()), 0.0));
    }

    fn bytes(&self) -> usize {
        self.iter().map(|it| 8 * (it.with_terms.len() + it.with_directions.len())).sum()
    }
}
