//! The penalty Σ l1·|coef| + l2/2·coef², with each term's own l1 and l2.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Penalty {
    pub l1: Vec<f64>,
    pub l2: Vec<f64>,
}

impl Penalty {
    pub fn none(terms: usize) -> Self {
        Self { l1: vec![0.0; terms], l2: vec![0.0; terms] }
    }

    pub fn has_l1(&self) -> bool {
        self.l1.iter().any(|&l1| l1 > 0.0)
    }

    /// How much greater it is at `to` than at `from`.
    pub fn change(&self, from: &[f64], to: &[f64]) -> f64 {
        let strengths = self.l1.iter().zip(&self.l2);
        let change = |((l1, l2), (from, to)): ((&f64, &f64), (&f64, &f64))| {
            l1 * (to.abs() - from.abs()) + 0.5 * l2 * (to - from) * (to + from)
        };
        strengths.zip(from.iter().zip(to)).map(change).sum()
    }

    /// The gradient of the loss, with that of the L2 part added.
    pub fn smooth_gradient(&self, coef: &[f64], gradient: &[f64]) -> Vec<f64> {
        let pulls = coef.iter().zip(&self.l2).map(|(coef, l2)| coef * l2);
        gradient.iter().zip(pulls).map(|(gradient, pull)| gradient + pull).collect()
    }

    /// The smallest subgradient of the whole objective, which is 0 at the optimum.
    pub fn steepest(&self, coef: &[f64], smooth_gradient: &[f64]) -> Vec<f64> {
        let entry = |((&coef, &gradient), &l1)| least_slope(coef, gradient, l1);
        coef.iter().zip(smooth_gradient).zip(&self.l1).map(entry).collect()
    }
}

/// One entry of [`Penalty::steepest`].
#[inline]
pub fn least_slope(coef: f64, smooth_gradient: f64, l1: f64) -> f64 {
    if coef == 0.0 { shrink(smooth_gradient, l1) } else { smooth_gradient + l1.copysign(coef) }
}

/// Whether an L1 penalty holds at 0 a coefficient that a step would take to `next`. None may pass 0,
/// or leave it uphill (Andrew and Gao, 2007).
#[inline]
pub fn stops_at_zero(coef: f64, next: f64, steepest: f64, l1: f64) -> bool {
    l1 > 0.0 && next * if coef == 0.0 { -steepest } else { coef } <= 0.0
}

/// `value` moved towards 0 by up to `amount`.
pub fn shrink(value: f64, amount: f64) -> f64 {
    if value.abs() <= amount { 0.0 } else { value - amount.copysign(value) }
}
