//! L-BFGS (Nocedal, 1980) with one gradient, and so one epoch, an iteration.
//!
//! The loss is quadratic, so two gradients on a line give the best point on that line and the
//! gradient there, with no further pass. With such searches the method is conjugate gradients.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::preconditioner::Preconditioner;
use super::{add_scaled, dot};

/// Past steps remembered.
const MEMORY: usize = 8;
/// The furthest that a line is followed, in lengths of the step tried, as rounding grows with it.
const LONGEST_STEP: f64 = 100.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Point {
    pub coef: Vec<f64>,
    pub gradient: Vec<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lbfgs {
    /// The best point so far.
    best: Option<Point>,
    /// Past changes in the coefficients and the gradient, oldest first.
    changes: VecDeque<Point>,
}

impl Lbfgs {
    pub fn best(&self) -> Option<&[f64]> {
        self.best.as_ref().map(|best| best.coef.as_slice())
    }

    /// Takes in a measured gradient, and returns the coefficients to try next.
    pub fn advance(&mut self, mut point: Point, preconditioner: &Preconditioner) -> Vec<f64> {
        if let Some(before) = self.best.take() {
            let mut change = point.clone();
            add_scaled(&mut change.coef, -1.0, &before.coef);
            add_scaled(&mut change.gradient, -1.0, &before.gradient);
            let curvature = dot(&change.coef, &change.gradient);
            if curvature.is_normal() && curvature > 0.0 {
                let further = -dot(&point.gradient, &change.coef) / curvature;
                let further = further.clamp(-1.0, LONGEST_STEP);
                add_scaled(&mut point.coef, further, &change.coef);
                add_scaled(&mut point.gradient, further, &change.gradient);
                if self.changes.len() == MEMORY {
                    self.changes.pop_front();
                }
                self.changes.push_back(change);
            }
        }
        let mut next = point.coef.clone();
        add_scaled(&mut next, -1.0, &self.solve(&point.gradient, preconditioner));
        self.best = Some(point);
        next
    }

    /// The inverse Hessian, as learnt so far, times `gradient`: the two-loop recursion.
    pub fn solve(&self, gradient: &[f64], preconditioner: &Preconditioner) -> Vec<f64> {
        let mut rest = gradient.to_vec();
        let mut shares = Vec::new();
        for change in self.changes.iter().rev() {
            let share = dot(&change.coef, &rest) / dot(&change.coef, &change.gradient);
            add_scaled(&mut rest, -share, &change.gradient);
            shares.push(share);
        }
        let mut step = preconditioner.solve(&rest);
        for (change, share) in self.changes.iter().zip(shares.into_iter().rev()) {
            let excess = dot(&change.gradient, &step) / dot(&change.coef, &change.gradient);
            add_scaled(&mut step, share - excess, &change.coef);
        }
        step
    }
}
