//! The solvers. None reads data: each is a serialisable state machine that says which rows it
//! wants next ([`Span`]) and what of them ([`Request`]), and is handed the merged [`Sums`].

pub mod gd;
mod hessian;
mod lbfgs;
mod preconditioner;
mod scaling;
mod sgd;
pub mod stop;

use serde::{Deserialize, Serialize};

use crate::design::Layout;
use crate::design::kernels::Kernels;
use crate::stats::{Request, Sums};
pub use gd::Gd;
pub use scaling::Scaling;
pub use sgd::Sgd;

/// The rows that a solver wants for its next step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Span {
    /// The first mini-batch of epoch 1, ahead of it.
    Sample,
    /// Every row, outside any epoch.
    Survey,
    /// The next mini-batch of an epoch, larger than all those before.
    Growing,
    /// An epoch in one step.
    Whole,
    /// An epoch in one step, with the rows themselves fed to [`Gd::feed`] on the way.
    MiniBatches,
}

/// How much of the data a step's sums cover.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    Part,
    /// The part that completes an epoch.
    LastPart,
    Whole,
}

/// A coefficient for each term, in the columns' own units.
pub struct Solution {
    pub coef: Vec<f64>,
    pub aliased: Vec<bool>,
}

/// The loss grew without bound.
#[derive(Debug)]
pub struct Diverged {
    /// The rate in use, for a solver that has one.
    pub learning_rate: Option<f64>,
    pub steps: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Solver {
    Sgd(Box<Sgd>),
    Gd(Box<Gd>),
}

impl Solver {
    pub fn span(&self) -> Span {
        match self {
            Self::Sgd(sgd) => sgd.span(),
            Self::Gd(gd) => gd.span(),
        }
    }

    /// What to sum over the next `rows` of all `total_rows`. `layout` is as the last step left it.
    pub fn request(&self, rows: u64, total_rows: u64, layout: &Layout) -> Request {
        match self {
            Self::Sgd(sgd) => sgd.request(rows, total_rows, layout),
            Self::Gd(gd) => gd.request(layout),
        }
    }

    pub fn step(
        &mut self,
        request: &Request,
        sums: Sums,
        coverage: Coverage,
        layout: &Layout,
        tolerance: f64,
    ) -> Result<(), Diverged> {
        match self {
            Self::Sgd(sgd) if sums.is_finite() => {
                sgd.step(request, sums, coverage, layout, tolerance);
                Ok(())
            }
            Self::Sgd(sgd) => Err(Diverged { learning_rate: None, steps: sgd.steps }),
            Self::Gd(gd) => gd.step(request, sums, layout, tolerance),
        }
    }

    /// Forgets its place in the epoch, and keeps its coefficients.
    pub fn restart_epoch(&mut self) {
        match self {
            Self::Sgd(sgd) => sgd.restart_epoch(),
            Self::Gd(gd) => gd.restart_epoch(),
        }
    }

    /// How many updates there have been.
    pub fn steps(&self) -> u64 {
        match self {
            Self::Sgd(sgd) => sgd.steps,
            Self::Gd(gd) => gd.steps,
        }
    }

    pub fn converged(&self) -> bool {
        match self {
            Self::Sgd(sgd) => sgd.converged,
            Self::Gd(gd) => gd.converged,
        }
    }

    /// The fit as it stands between steps, once there has been a row.
    pub fn solution(&self, layout: &Layout) -> Option<Solution> {
        match self {
            Self::Sgd(sgd) => sgd.solution(layout),
            Self::Gd(gd) => gd.solution(layout),
        }
    }

    /// Fails if the fit as it stands has gone astray.
    pub fn check_end(&self, layout: &Layout) -> Result<(), Diverged> {
        match self {
            Self::Sgd(_) => Ok(()),
            Self::Gd(gd) => gd.check_end(layout),
        }
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    Kernels::best().dot(a, b)
}

/// sum += factor · added
fn add_scaled(sum: &mut [f64], factor: f64, added: &[f64]) {
    sum.iter_mut().zip(added).for_each(|(sum, added)| *sum += factor * added);
}
