//! The curvature that a solver has gathered, and what follows from it: how far the optimum is,
//! and which terms are aliased.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::preconditioner::Preconditioner;
use super::{Solution, add_scaled};
use crate::design::Layout;
use crate::stats::{Gram, Sums};

/// Residuals are this uncertain, relative to the sizes of the terms that were added to make them.
const RESIDUAL_ROUNDING: f64 = 16.0 * f64::EPSILON;
/// Without the cross products, a decrement understates the distance along a nearly flat direction
/// by the root of its flatness. This covers all that are not flat enough to count as aliased.
pub const BLOCK_CAUTION: f64 = 1e6;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hessian {
    gram: Gram,
    #[serde(skip)]
    factors: OnceLock<Preconditioner>,
}

impl Hessian {
    pub fn new(gram: Gram) -> Self {
        Self { gram, factors: OnceLock::new() }
    }

    pub fn gram(&self) -> &Gram {
        &self.gram
    }

    /// Adds the curvature of more rows, whose terms are numbered alike.
    pub fn add(&mut self, gram: &Gram) {
        self.factors.take();
        self.gram.merge(gram, &Vec::from_iter(0..gram.terms()));
    }

    pub fn preconditioner(&self, layout: &Layout) -> &Preconditioner {
        self.factors.get_or_init(|| Preconditioner::new(&self.gram, layout))
    }

    /// Whether some term is explained by others without being constant.
    pub fn is_collinear(&self, layout: &Layout) -> bool {
        let aliased = self.preconditioner(layout).aliased();
        aliased.iter().any(|&term| self.gram.get(term, term) > 0.0)
    }

    /// How many standard errors `coef` is from the optimum, or 0 if `f64` can't tell them apart.
    /// `sums` cover every row at `coef`, and `decrement` is gradientᵀ·H⁻¹·gradient.
    pub fn distance(&self, coef: &[f64], sums: &Sums, decrement: f64, layout: &Layout) -> f64 {
        let decrement = decrement.max(0.0);
        let sizes =
            coef.iter().zip(&sums.squares).map(|(coef, squares)| coef.abs() * squares.sqrt());
        if decrement.sqrt() <= RESIDUAL_ROUNDING * (sizes.sum::<f64>() + sums.loss.sqrt()) {
            return 0.0;
        }
        let freedom = (sums.rows() - self.preconditioner(layout).rank() as f64).max(1.0);
        let variance = (sums.loss - decrement).max(0.0) / freedom;
        let caution = if self.gram.is_full() { 1.0 } else { BLOCK_CAUTION };
        caution * (decrement / variance).sqrt()
    }

    /// `coef` in the columns' own units, with 0 for each aliased term.
    pub fn settle(&self, coef: &[f64], layout: &Layout) -> Solution {
        let preconditioner = self.preconditioner(layout);
        let mut coef = coef.to_vec();
        preconditioner.fold(&self.gram, &mut coef);
        let mut aliased = vec![false; layout.terms];
        preconditioner.aliased().iter().for_each(|&term| aliased[term] = true);

        // Undoing the centring adds slope × centre to a column's indicator. An aliased one must
        // end at 0, so the terms that explain it take that amount instead.
        let indicators = || layout.numeric.iter().filter_map(|x| Some((x, x.missing?)));
        for (column, missing) in indicators().filter(|&(_, missing)| aliased[missing]) {
            let amount = coef[column.term] * column.centre;
            add_scaled(&mut coef, amount, &preconditioner.explain(&self.gram, missing));
            coef[missing] -= amount;
        }
        super::scaling::uncentre(&mut coef, layout);
        // It can't if the column itself is among them. The indicator is then needed after all.
        for (_, missing) in indicators() {
            aliased[missing] &= coef[missing] == 0.0;
        }
        Solution { coef, aliased }
    }
}
