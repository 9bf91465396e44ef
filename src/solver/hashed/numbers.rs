//! The online fit of the constant and the numeric terms, which share a small Gram matrix.

use serde::{Deserialize, Serialize};

use crate::design::{CONSTANT, Layout};
use crate::linalg::{Gram, Unwatched, add_scaled};
use crate::solver::Problem;
use crate::solver::hessian::{Hessian, Step};

/// With more numeric terms than this, an L1 step for each mini-batch costs too much, so their L1
/// penalty waits for later epochs.
const MOST_L1_TERMS: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Numbers {
    pub coef: Vec<f64>,
    /// The Hessian of these terms. Only its shape is used: its scale comes from `curvature`.
    pub hessian: Hessian,
    /// The number of rows in `hessian`.
    pub rows: f64,
    pub gram: Gram,
    /// The total curvature of the rows so far.
    pub curvature: f64,
    /// The gradient of the quadratic model of the rows so far, divided by `curvature`.
    gradient: Vec<f64>,
}

impl Numbers {
    /// Starts at the null model, given the Gram matrix of the sample.
    pub fn new(gram: Gram, problem: &Problem) -> Self {
        let (width, rows) = (gram.terms(), problem.moments.rows as f64);
        let mut coef = vec![0.0; width];
        coef[CONSTANT] = problem.null_intercept();
        Self {
            coef,
            hessian: Self::hessian(gram.clone(), problem),
            rows,
            // Start as if each term had a row, so that the first few rows can't be overfitted.
            curvature: gram.get(CONSTANT, CONSTANT) * width as f64 / rows,
            gram,
            gradient: vec![0.0; width],
        }
    }

    pub fn hessian(gram: Gram, problem: &Problem) -> Hessian {
        let (width, all) = (gram.terms(), problem.layout);
        let mut layout = Layout { terms: width, factors: vec![], slopes: vec![], ..all.clone() };
        layout.order.retain(|&term| term < width);
        layout.numeric.iter_mut().for_each(|column| column.missing = None);
        layout.pin(problem.constants());
        let mut penalty = problem.penalty();
        penalty.terms.truncate(width);
        if width > MOST_L1_TERMS {
            penalty.terms.iter_mut().for_each(|net| net.l1 = 0.0);
        }

        Hessian::new(gram, layout, penalty)
    }

    /// Adds a mini-batch's gradient and total curvature to the model, and returns the Newton step.
    pub fn step(&mut self, gradient: &[f64], curvature: f64) -> Step {
        let (gram, before) = (self.hessian.gram(), self.curvature);
        let size = gram.get(CONSTANT, CONSTANT);
        self.curvature += curvature;
        for (mean, added) in self.gradient.iter_mut().zip(gradient) {
            *mean = (*mean * before + added) / self.curvature;
        }
        let sized = Vec::from_iter(self.gradient.iter().map(|mean| mean * size));
        let (step, overlap) =
            (self.hessian.step(&self.coef, &sized, &Unwatched), self.hessian.overlap());
        // What a shortened step leaves undone was done by other columns, so it is not owed.
        let gradient_change = self.hessian.gradient_change(&self.coef, &sized, &step.change);
        add_scaled(&mut self.gradient, size.recip(), &gradient_change);
        Step { decrement: step.decrement * self.curvature / (size * overlap), ..step }
    }
}
