//! Preconditioned L-BFGS (Nocedal, 1980), with one gradient, and so one epoch, an iteration.
//!
//! Under an L1 penalty it follows the smallest subgradient, and preconditions only the coefficients
//! that are free to move. The caller clips the step at 0 (Andrew and Gao, 2007).

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::penalty::Penalty;
use super::point::Point;
use super::vector::Vector;

/// The furthest that a line is followed, in lengths of the step tried, as rounding grows with it.
const LONGEST_STEP: f64 = 100.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lbfgs {
    /// The most pairs that are remembered.
    memory: usize,
    last: Option<Point>,
    /// The remembered pairs, oldest first.
    pairs: VecDeque<Pair>,
}

/// A change in the coefficients, and the change in the gradient that went with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Pair {
    step: Vector,
    turn: Vector,
    /// The dot product of `step` and `turn`.
    curvature: f64,
}

impl Pair {
    /// Returns the pair, if it shows any curvature.
    fn new(step: Vector, turn: Vector) -> Option<Self> {
        let curvature = step.dot(&turn);
        (curvature.is_normal() && curvature > 0.0).then_some(Self { step, turn, curvature })
    }
}

/// The factor by which the preconditioner's inverse is multiplied.
#[derive(Clone, Copy)]
pub enum Scale {
    Fixed(f64),
    /// The preconditioner is too flat by an unknown factor, which the last pair measures.
    Measured {
        at_first: f64,
        most: f64,
    },
}

pub struct Direction {
    /// The objective's smallest subgradient.
    pub steepest: Vector,
    /// The estimated inverse Hessian times `steepest`. A step goes in the opposite direction.
    pub uphill: Vector,
}

impl Direction {
    /// Returns twice the fall that the whole step is expected to bring.
    pub fn decrement(&self) -> f64 {
        self.steepest.dot(&self.uphill)
    }
}

impl Lbfgs {
    pub fn new(memory: usize) -> Self {
        Self { memory, last: None, pairs: VecDeque::new() }
    }

    pub fn forget(&mut self) {
        *self = Self::new(self.memory);
    }

    /// Returns the remembered changes in the terms and in their gradient, oldest first.
    pub fn pairs(&self) -> impl Iterator<Item = (&[f64], &[f64])> {
        self.pairs.iter().map(|it| (it.step.terms.as_slice(), it.turn.terms.as_slice()))
    }

    /// Records the pair from the last point to `point`, from which the next step starts.
    pub fn observe(&mut self, point: Point) {
        if let Some(pair) = self.pair_to(&point) {
            self.remember(pair);
        }
        self.last = Some(point);
    }

    /// Does an exact line search on a quadratic, where two gradients on a line give its minimum and
    /// the gradient there. With such searches L-BFGS is conjugate gradients. Observes the minimum
    /// in place of `tried`, and returns it with the fall in the objective; or `None` if there is no
    /// line.
    pub fn observe_least_on_line(
        &mut self,
        tried: &Point,
        penalty: &Penalty,
    ) -> Option<(Point, f64)> {
        let (pair, last) = (self.pair_to(tried)?, self.last.take()?);
        let further = (-tried.gradient.dot(&pair.step) / pair.curvature).clamp(-1.0, LONGEST_STEP);
        let length = 1.0 + further;
        let fall = -length * (last.gradient.dot(&pair.step) + 0.5 * length * pair.curvature);
        let mut least = tried.clone();
        least.coef = least.coef.plus(further, &pair.step);
        least.gradient = least.gradient.plus(further, &pair.turn);
        least.deviance =
            last.deviance - 2.0 * (fall + least.penalty_above(|at| last.coef.get(at), penalty));
        self.remember(pair);
        self.last = Some(least.clone());
        Some((least, fall))
    }

    /// Allows for a change in the L2 penalty, by which `added` raises each entry's strength.
    pub fn add_ridge(&mut self, added: &Penalty) {
        self.last.iter_mut().for_each(|point| point.add_ridge(added));
        let adjusted = |Pair { step, turn, .. }| {
            let turn = added.map(|at, net| net.smooth_slope(step.get(at), turn.get(at)));
            Pair::new(step, turn)
        };
        self.pairs = std::mem::take(&mut self.pairs).into_iter().filter_map(adjusted).collect();
    }

    fn pair_to(&self, point: &Point) -> Option<Pair> {
        let last = self.last.as_ref()?;
        Pair::new(point.coef.minus(&last.coef), point.gradient.minus(&last.gradient))
    }

    fn remember(&mut self, pair: Pair) {
        if self.pairs.len() == self.memory {
            self.pairs.pop_front();
        }
        self.pairs.push_back(pair);
    }

    /// Returns the direction at `point`. `solve` applies the inverse of the preconditioner.
    pub fn direction(
        &self,
        point: &Point,
        penalty: &Penalty,
        solve: impl Fn(&Vector) -> Vector,
        scale: Scale,
    ) -> Direction {
        let (steepest, has_l1) = (point.steepest(penalty), penalty.has_l1());
        let is_free = |at: usize| point.coef.get(at) != 0.0 || steepest.get(at) != 0.0;
        let free = |v: &Vector| v.like(|at| if is_free(at) { v.get(at) } else { 0.0 });
        let solve = |v: &Vector| if has_l1 { free(&solve(&free(v))) } else { solve(v) };

        let scale = match scale {
            Scale::Fixed(scale) => scale,
            Scale::Measured { at_first, most } => {
                let measure = |it: &Pair| it.curvature / it.turn.dot(&solve(&it.turn));
                self.pairs
                    .back()
                    .map(measure)
                    .filter(|it| it.is_normal())
                    .unwrap_or(at_first)
                    .min(most)
            }
        };
        let (mut rest, mut shares) = (steepest.clone(), Vec::new());
        for pair in self.pairs.iter().rev() {
            let share = pair.step.dot(&rest) / pair.curvature;
            rest = rest.plus(-share, &pair.turn);
            shares.push(share);
        }
        rest = solve(&rest);
        rest = rest.like(|at| scale * rest.get(at));
        for (pair, share) in self.pairs.iter().zip(shares.into_iter().rev()) {
            let excess = pair.turn.dot(&rest) / pair.curvature;
            rest = rest.plus(share - excess, &pair.step);
        }
        Direction { steepest, uphill: rest }
    }
}
