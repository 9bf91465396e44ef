//! The solvers. None reads data: each is a serialisable state machine that says which rows it
//! wants next ([`Span`]) and what of them ([`Request`]), and is handed the merged [`Sums`].

mod descent;
pub mod gd;
pub mod hashed;
mod hessian;
mod inference;
mod lasso;
mod lbfgs;
mod newton;
mod penalty;
mod precise;

mod problem;
mod rate;
mod scaling;
mod search;
mod separation;
mod sgd;
mod start;
pub mod stop;
mod structure;

use serde::{Deserialize, Serialize};

use crate::design::{Layout, Table};

use crate::linalg::Gram;
use crate::stats::{Request, Sums};
pub use gd::Gd;
pub use hashed::{Hashed, Hashing};
pub use inference::{Inference, Measures, StdErrors};
pub use newton::Newton;
pub use problem::{Objective, Problem};
use scaling::Scaling;
pub use search::LEAST_OUTLIER_SHARE;
pub use separation::separated_levels;
pub use sgd::Sgd;

/// Which solver a fit uses.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Method {
    Sgd,
    Newton,
    Gd(gd::Updates),
}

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
    /// An epoch whose rows are fed to [`Hashed::feed`]: the sample at once, then each chunk.
    Online,
}

impl Span {
    pub fn is_in_epoch(self) -> bool {
        !matches!(self, Self::Sample | Self::Survey)
    }
}

/// How much of the data a step's sums cover.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    Part,
    /// The part that completes an epoch.
    LastPart,
    Whole,
}

/// Coefficients about the columns' centres, which a solver can give out or start from.
pub struct Coefficients {
    pub terms: Vec<f64>,
    pub table: Option<Table>,
    /// For each feature, what its weights in `table` are multiplied by.
    pub scales: Vec<Option<f64>>,
}

impl Coefficients {
    pub fn of_terms(terms: Vec<f64>) -> Self {
        Self { terms, table: None, scales: Vec::new() }
    }
}

/// A coefficient for each term, in the columns' own units.
pub struct Solution {
    pub coef: Vec<f64>,
    pub aliased: Vec<bool>,
    /// The terms that were still moving fast when the loss had all but stopped.
    pub runaway: Vec<usize>,
    pub inference: Option<Inference>,
    pub hashing: Option<Hashing>,
}

#[derive(Debug)]
pub enum Diverged {
    /// `gd`'s loss grew without bound.
    AtRate { learning_rate: f64, steps: u64 },
    /// The loss is too large for `f64`, with no earlier point to go back to.
    Overflow,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Solver {
    Sgd(Sgd),
    Hashed(Hashed),
    Gd(Box<Gd>),
    Newton(Newton),
}

/// The same call on whichever solver it is.
macro_rules! each {
    ($self:ident, $solver:ident => $call:expr) => {
        match $self {
            Solver::Sgd($solver) => $call,
            Solver::Hashed($solver) => $call,
            Solver::Gd($solver) => $call,
            Solver::Newton($solver) => $call,
        }
    };
}

impl Solver {
    pub fn span(&self) -> Span {
        each!(self, solver => solver.span())
    }

    /// What to sum over the next `rows` of all `total_rows`. `layout` is as the last step left it.
    pub fn request(&self, rows: u64, total_rows: u64, layout: &Layout) -> Request {
        match self {
            Self::Sgd(sgd) => sgd.request(rows, total_rows),
            Self::Hashed(hashed) => hashed.request(),
            Self::Gd(gd) => gd.request(layout),
            Self::Newton(newton) => newton.request(rows, total_rows),
        }
    }

    pub fn step(
        &mut self,
        request: &Request,
        sums: Sums,
        coverage: Coverage,
        problem: &Problem,
    ) -> Result<(), Diverged> {
        match self {
            Self::Sgd(sgd) => sgd.step(request, sums, coverage, problem),
            Self::Hashed(hashed) => hashed.step(sums, problem),
            Self::Gd(gd) => gd.step(request, sums, problem),
            Self::Newton(newton) => newton.step(request, sums, coverage, problem),
        }
    }

    /// That of `sgd` or `newton`, while it lasts.
    pub fn start(&mut self) -> Option<&mut start::Start> {
        match self {
            Self::Sgd(sgd) => sgd.start(),
            Self::Newton(newton) => newton.start(),
            Self::Hashed(_) | Self::Gd(_) => None,
        }
    }

    /// Forgets its place in the epoch, and keeps its coefficients.
    pub fn restart_epoch(&mut self) {
        each!(self, solver => solver.restart_epoch());
    }

    pub fn learnt(&self, layout: &Layout) -> Option<(Coefficients, u64)> {
        each!(self, solver => solver.learnt(layout))
    }

    /// How many updates there have been.
    pub fn steps(&self) -> u64 {
        each!(self, solver => solver.steps)
    }

    pub fn coef(&self) -> &[f64] {
        each!(self, solver => solver.coef())
    }

    pub fn converged(&self) -> bool {
        each!(self, solver => solver.converged)
    }

    /// The fit's total deviance, where that is known better than from the rows as they were read.
    pub fn loss(&self) -> Option<f64> {
        match self {
            Self::Sgd(sgd) => sgd.loss(),
            Self::Hashed(hashed) => hashed.loss(),
            Self::Gd(_) => None,
            Self::Newton(newton) => newton.loss(),
        }
    }

    /// The largest entry of the objective's mean gradient, for standardised columns.
    pub fn steepest(&self, as_read: &Sums, problem: &Problem) -> f64 {
        let (layout, penalty) = (problem.layout, problem.penalty());
        let mut coef = self.coef().to_vec();
        coef.resize(layout.terms, 0.0);
        let scaling = Scaling::standard(problem.moments, layout);
        let mut gradient = as_read.gradient.clone();
        gradient.resize(layout.terms, 0.0);
        let gradient = scaling.gradient_about_origins(&gradient, layout);
        let gradient = penalty.steepest(&coef, &penalty.smooth_gradient(&coef, &gradient));
        let scaled = gradient.iter().zip(&scaling.factors).map(|(sum, by)| (sum * by).abs());
        let in_table = if let Self::Hashed(hashed) = self { hashed.steepest() } else { Some(0.0) };
        match in_table.filter(|_| as_read.is_finite()) {
            Some(in_table) => scaled.fold(in_table, f64::max) / as_read.weight,
            None => f64::MAX,
        }
    }

    /// The fit as it stands between steps.
    pub fn solution(&self, problem: &Problem) -> Solution {
        each!(self, solver => solver.solution(problem))
    }

    /// Fails if the fit as it stands has gone astray.
    pub fn check_end(&self, layout: &Layout) -> Result<(), Diverged> {
        match self {
            Self::Sgd(_) | Self::Hashed(_) | Self::Newton(_) => Ok(()),
            Self::Gd(gd) => gd.check_end(layout),
        }
    }
}

/// vᵀ·`gram`⁻¹·v, over the terms that `gram` tells apart.
pub fn inverse_form(gram: Gram, layout: Layout, v: &[f64]) -> f64 {
    let none = penalty::Penalty::none(layout.terms);
    hessian::Hessian::new(gram, layout, none).step(&vec![0.0; v.len()], v).decrement
}
