//! A diagonal matrix plus one of low rank, D + UUᵀ, held as the rows of U.

use super::{add_scaled, dot};

/// One term's entry of D, and its row of U, which is `scale` times `entries` and then zeros.
pub struct Line<'a> {
    pub term: usize,
    pub diagonal: f64,
    pub entries: &'a [f64],
    pub scale: f64,
}

pub struct LowRank<'a> {
    pub lines: Vec<Line<'a>>,
    pub rank: usize,
}

impl Line<'_> {
    /// Adds this term's part to Uᵀv, given its entry of v.
    pub fn add_to(&self, shared: &mut [f64], value: f64) {
        add_scaled(shared, self.scale * value, self.entries);
    }

    /// Returns this term's entry of the matrix times v, given Uᵀv and its entry of v.
    pub fn product(&self, shared: &[f64], value: f64) -> f64 {
        self.diagonal * value + self.scale * dot(self.entries, shared)
    }

    /// Returns this term's entry on the diagonal of the whole matrix.
    pub fn own(&self) -> f64 {
        self.diagonal + self.scale.powi(2) * dot(self.entries, self.entries)
    }
}

impl LowRank<'_> {
    /// Returns the matrix times `v`, with 0 for the terms that have no line.
    pub fn times(&self, v: &[f64]) -> Vec<f64> {
        let (mut shared, mut product) = (vec![0.0; self.rank], vec![0.0; v.len()]);
        self.lines.iter().for_each(|it| it.add_to(&mut shared, v[it.term]));
        self.lines.iter().for_each(|it| product[it.term] = it.product(&shared, v[it.term]));
        product
    }
}
