//! Linear algebra: Gram matrices, their factorisations, and changes of centre.

mod centre;
mod cholesky;
mod double_double;
mod gram;
mod precise_gram;
#[cfg(test)]
mod tests;

pub use centre::Shift;
pub use cholesky::{CLEARLY_INDEPENDENT, Candidate, Cholesky, PANEL};
pub use double_double::DoubleDouble;
pub use gram::Gram;
pub use precise_gram::PreciseGram;

use crate::design::kernels::Kernels;

/// Returns Σ a·b, over the length of the shorter slice.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    Kernels::best().dot(a, b)
}

/// Adds `factor` times `added` to `sum`.
pub fn add_scaled(sum: &mut [f64], factor: f64, added: &[f64]) {
    sum.iter_mut().zip(added).for_each(|(sum, added)| *sum += factor * added);
}
