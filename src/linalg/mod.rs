//! Linear algebra: Gram matrices, their factorisations, and changes of centre.

mod cells;
mod centre;
mod cholesky;
mod components;
pub mod conjugate;
mod double_double;
pub mod effects;
mod elimination;
mod gram;
mod inverse;
mod jacobi;
mod keyed;
mod low_rank;
mod nesting;
mod ordering;
mod pages;
mod pairs;
mod precise_gram;
mod relations;
mod singles;
mod system;
#[cfg(test)]
mod tests;
mod triangle;
mod watch;

pub use centre::Shift;
pub use cholesky::{CLEARLY_INDEPENDENT, Candidate, Cholesky, PANEL};
pub use double_double::DoubleDouble;
pub use elimination::Elimination;
pub use gram::Gram;
pub use inverse::{Effort, Inverse, has_many_levels, random_vector};
pub use jacobi::orthogonalise;
pub use keyed::{KeyedSums, SparseVector};
pub use low_rank::LowRank;
pub use nesting::Nesting;
pub use pages::{Kept, PAGE_WORDS, Pager, Paging};
pub use pairs::Pairs;
pub use precise_gram::PreciseGram;
pub use system::System;
pub use triangle::Triangle;
pub use watch::{Unwatched, Watch};

use crate::design::kernels::Kernels;

/// Returns Σ a·b, over the length of the shorter slice.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    Kernels::best().dot(a, b)
}

/// Adds `factor` times `added` to `sum`.
pub fn add_scaled(sum: &mut [f64], factor: f64, added: &[f64]) {
    sum.iter_mut().zip(added).for_each(|(sum, added)| *sum += factor * added);
}

/// Returns `to` − `from`.
pub fn difference(to: &[f64], from: &[f64]) -> Vec<f64> {
    to.iter().zip(from).map(|(to, from)| to - from).collect()
}
