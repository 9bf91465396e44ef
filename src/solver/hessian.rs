//! The curvature that a solver has gathered, and what follows from it: the Newton step, and how far
//! the optimum is.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::penalty::Penalty;
use super::{Problem, lasso};
use crate::design::{CONSTANT, Layout};
use crate::linalg::{Cholesky, Gram, dot};
use crate::stats::Sums;

/// The rounding error of a residual, relative to the sizes of the terms that were added to make it.
const RESIDUAL_ROUNDING: f64 = 16.0 * f64::EPSILON;
/// Without the cross products, a decrement understates the distance along a nearly flat direction
/// by the root of its flatness. This factor covers every direction not flat enough to count as
/// aliased.
pub const BLOCK_CAUTION: f64 = 1e6;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hessian {
    gram: Gram,
    layout: Layout,
    penalty: Penalty,
    #[serde(skip)]
    factors: OnceLock<Cholesky>,
}

pub struct Step {
    /// The change to add to the coefficients.
    pub change: Vec<f64>,
    /// The Newton decrement gradientᵀ·H⁻¹·gradient: twice the expected fall in the objective.
    pub decrement: f64,
    /// Whether the step reaches the minimum of the quadratic model.
    pub is_whole: bool,
}

/// How far a step moves `eta`, in means weighted by the rows' curvatures.
pub struct Reach {
    /// The largest mean over the rows of one level.
    pub of_a_level: f64,
    /// The root mean square over all the rows.
    pub overall: f64,
}

impl Hessian {
    pub fn new(mut gram: Gram, layout: Layout, penalty: Penalty) -> Self {
        gram.grow(layout.terms);
        Self { gram, layout, penalty, factors: OnceLock::new() }
    }

    /// Returns the same Hessian, with factors found by other means. The factors are not serialised.
    pub fn with_factors(self, factors: Cholesky) -> Self {
        Self { factors: factors.into(), ..self }
    }

    pub fn gram(&self) -> &Gram {
        &self.gram
    }

    pub fn into_gram(self) -> Gram {
        self.gram
    }

    pub fn into_preconditioner(mut self) -> Cholesky {
        self.factors.take().unwrap_or_else(|| self.factorise())
    }

    fn factorise(&self) -> Cholesky {
        Cholesky::new(&self.gram, &self.layout, &self.penalty.ridge(), self.penalty.has_l1())
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn penalty(&self) -> &Penalty {
        &self.penalty
    }

    pub fn preconditioner(&self) -> &Cholesky {
        self.factors.get_or_init(|| self.factorise())
    }

    /// Returns how many times shorter [`Hessian::step`] makes a step, for want of the cross
    /// products.
    pub fn overlap(&self) -> f64 {
        if self.gram.is_full() { 1.0 } else { self.preconditioner().overlap() }
    }

    /// Returns what a step from `coef` adds to the gradient of the quadratic model. A step that was
    /// shortened for the overlap of the terms counts in full, as the overlap makes up the rest.
    pub fn gradient_change(&self, coef: &[f64], gradient: &[f64], change: &[f64]) -> Vec<f64> {
        let overlap = self.overlap();
        if !self.gram.has_border() || self.penalty.has_l1() {
            return self.gram.times(change).into_iter().map(|product| overlap * product).collect();
        }
        let steepest = self.penalty.steepest(coef, gradient);
        let product = |at: usize| -steepest[at] - overlap * self.penalty.terms[at].l2 * change[at];
        (0..change.len()).map(|at| if change[at] == 0.0 { 0.0 } else { product(at) }).collect()
    }

    /// Returns whether some term is explained by others without being constant.
    pub fn is_collinear(&self) -> bool {
        self.preconditioner().aliased().iter().any(|&term| self.gram.get(term, term) > 0.0)
    }

    /// Returns the Newton step for the objective, given the gradient of half the loss at `coef`.
    pub fn step(&self, coef: &[f64], gradient: &[f64]) -> Step {
        if self.penalty.has_l1() && self.gram.is_full() {
            let (best, is_whole) =
                lasso::minimise(&self.gram, &self.layout, &self.penalty, coef, gradient);
            let change: Vec<f64> = best.iter().zip(coef).map(|(best, now)| best - now).collect();
            let product = self.penalty.smooth_gradient(&change, &self.gram.times(&change));
            return Step { decrement: dot(&change, &product), change, is_whole };
        }
        let steepest = self.penalty.steepest(coef, gradient);
        let solved = self.preconditioner().solve(&steepest);
        let decrement = dot(&steepest, &solved);
        let change =
            self.penalty.along(coef, &steepest, &solved, self.preconditioner().overlap().recip());
        Step { change, decrement, is_whole: self.gram.is_full() }
    }

    pub fn reach(&self, change: &[f64]) -> Reach {
        let product = self.gram.times(change);
        let levels = (0..product.len())
            .filter(|&term| self.layout.is_indicator(term) && !self.layout.is_pinned(term));
        Reach {
            // A level with no curvature gives NaN, which `max` passes over.
            of_a_level: levels
                .map(|it| (product[it] / self.gram.get(it, it)).abs())
                .fold(0.0, f64::max),
            overall: (dot(change, &product) / self.gram.get(CONSTANT, CONSTANT)).max(0.0).sqrt(),
        }
    }

    /// Returns whether a step with this decrement is within the rounding of `sums`, taken at
    /// `coef`.
    pub fn is_rounding(
        &self,
        coef: &[f64],
        sums: &Sums,
        decrement: f64,
        problem: &Problem,
    ) -> bool {
        let root = |term: usize| self.gram.get(term, term).sqrt();
        let sizes: f64 = coef.iter().enumerate().map(|(term, coef)| coef.abs() * root(term)).sum();
        // exp is itself rounded, however small `eta` is.
        let of_means =
            if problem.objective.loss.link().is_unitless() { root(CONSTANT) } else { 0.0 };
        let of_targets = problem.spread(sums).abs().sqrt();
        decrement.max(0.0).sqrt() <= RESIDUAL_ROUNDING * (sizes + of_means + of_targets)
    }

    /// Returns how many standard errors `coef` is from the optimum, or 0 if `f64` can't tell them
    /// apart. `sums` cover every row at `coef`.
    pub fn distance(&self, coef: &[f64], sums: &Sums, decrement: f64, problem: &Problem) -> f64 {
        if self.is_rounding(coef, sums, decrement, problem) {
            return 0.0;
        }
        let rank = if self.penalty.has_l1() { 0 } else { self.preconditioner().rank() };
        let caution = if self.gram.is_full() { 1.0 } else { BLOCK_CAUTION };
        caution * (decrement / problem.unit_of_distance(sums, decrement, rank)).sqrt()
    }
}

impl Reach {
    /// Returns the share of the step to take where the mean is exponential in `eta`. A level whose
    /// mean is m times too low asks for a step of about m, and needs one of ln m.
    pub fn safe_share(&self) -> f64 {
        let reach = self.of_a_level.max(self.overall).max(1.0);
        (1.0 + reach.ln()) / reach
    }

    /// Returns roughly the largest factor by which the step changes a row's curvature.
    pub fn drift(&self) -> f64 {
        self.of_a_level.max(4.0 * self.overall).min(30.0).exp()
    }
}

/// Returns vᵀ·`gram`⁻¹·v, over the terms that `gram` tells apart.
pub fn inverse_form(gram: Gram, layout: Layout, v: &[f64]) -> f64 {
    let none = Penalty::none(layout.terms);
    Hessian::new(gram, layout, none).step(&vec![0.0; v.len()], v).decrement
}
