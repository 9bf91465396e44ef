//! L-BFGS (Nocedal, 1980) with one gradient, and so one epoch, an iteration.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::hessian::{Hessian, Step};
use crate::linalg::{add_scaled, dot};

/// Past steps remembered.
const MEMORY: usize = 8;
/// The furthest that a line is followed, in lengths of the step tried, as rounding grows with it.
const LONGEST_STEP: f64 = 100.0;

/// Coefficients and the gradient of the objective's smooth part, or changes in those.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Point {
    pub coef: Vec<f64>,
    pub gradient: Vec<f64>,
}

impl Point {
    fn add_scaled(&mut self, factor: f64, other: &Point) {
        add_scaled(&mut self.coef, factor, &other.coef);
        add_scaled(&mut self.gradient, factor, &other.gradient);
    }

    fn curvature(&self) -> f64 {
        dot(&self.coef, &self.gradient)
    }

    fn curves_up(&self) -> bool {
        self.curvature().is_normal() && self.curvature() > 0.0
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lbfgs {
    /// Where the last step started.
    last: Option<Point>,
    /// Oldest first.
    changes: VecDeque<Point>,
}

impl Lbfgs {
    /// Remembers the change from the last point, if it shows any curvature.
    fn learn(&mut self, point: &Point) -> Option<&Point> {
        let mut change = point.clone();
        change.add_scaled(-1.0, &self.last.take()?);
        if !change.curves_up() {
            return None;
        }
        if self.changes.len() == MEMORY {
            self.changes.pop_front();
        }
        self.changes.push_back(change);
        self.changes.back()
    }

    /// For a quadratic, where two gradients on a line give the best point on it and the gradient
    /// there. With such searches the method is conjugate gradients. Gives the way to that point,
    /// and the step that goes on from it.
    pub fn conjugate_step(&mut self, mut point: Point, hessian: &Hessian) -> (Vec<f64>, Step) {
        let solve = |v: &[f64]| hessian.preconditioner().solve(v);
        let decrement = dot(&point.gradient, &two_loops(&self.changes, &point.gradient, solve));
        let mut to_best = vec![0.0; point.coef.len()];
        if let Some(change) = self.learn(&point) {
            let further = -dot(&point.gradient, &change.coef) / change.curvature();
            let further = further.clamp(-1.0, LONGEST_STEP);
            point.add_scaled(further, change);
            add_scaled(&mut to_best, further, &change.coef);
        }
        let mut change = to_best.clone();
        add_scaled(&mut change, -1.0, &two_loops(&self.changes, &point.gradient, solve));
        self.last = Some(point);
        (to_best, Step { change, decrement, is_whole: false })
    }

    /// For any convex loss. Under an L1 penalty it works on the coefficients that are free to move.
    pub fn step(&mut self, point: Point, hessian: &Hessian) -> Step {
        self.learn(&point);
        let steepest = hessian.penalty().steepest(&point.coef, &point.gradient);
        let free = |v: &[f64]| -> Vec<f64> {
            let is_free = point.coef.iter().zip(&steepest).map(|pair| pair != (&0.0, &0.0));
            v.iter().zip(is_free).map(|(&x, is_free)| if is_free { x } else { 0.0 }).collect()
        };
        let changes = self
            .changes
            .iter()
            .map(|it| Point { coef: free(&it.coef), gradient: free(&it.gradient) });
        let changes: VecDeque<Point> = changes.filter(Point::curves_up).collect();

        let factors = hessian.preconditioner();
        // A block H is too flat by an unknown factor, which the last change measures.
        let scale = match changes.back().filter(|_| !hessian.gram().is_full()) {
            Some(last) => last.curvature() / dot(&last.gradient, &factors.solve(&last.gradient)),
            None => factors.overlap().recip(),
        };
        let solve = |v: &[f64]| free(&factors.solve(v)).into_iter().map(|x| scale * x).collect();
        let direction = two_loops(&changes, &steepest, solve);
        let change = hessian.along(&point.coef, &steepest, &direction, 1.0);
        self.last = Some(point);
        Step { change, decrement: dot(&steepest, &direction), is_whole: false }
    }
}

/// The inverse Hessian that `changes` make of `solve`, times `gradient`.
fn two_loops(
    changes: &VecDeque<Point>,
    gradient: &[f64],
    solve: impl Fn(&[f64]) -> Vec<f64>,
) -> Vec<f64> {
    let mut rest = gradient.to_vec();
    let mut shares = Vec::new();
    for change in changes.iter().rev() {
        let share = dot(&change.coef, &rest) / change.curvature();
        add_scaled(&mut rest, -share, &change.gradient);
        shares.push(share);
    }
    let mut step = solve(&rest);
    for (change, share) in changes.iter().zip(shares.into_iter().rev()) {
        let excess = dot(&change.gradient, &step) / change.curvature();
        add_scaled(&mut step, share - excess, &change.coef);
    }
    step
}
