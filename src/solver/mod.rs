//! The solvers. None reads data: each is a serialisable state machine that says which rows it wants
//! next and what to sum over them, and is handed the merged sums. [`Solver`] is that contract.

mod absorbed;
mod choice;
mod convergence;
mod crew;
mod damping;
mod descent;
mod footprint;
pub mod gd;
mod hashed;
mod hessian;
mod identification;
mod information;
mod interface;
mod interior;
mod lasso;
mod lbfgs;
mod line_search;
mod multinomial;
mod newton;
mod null_model;
mod penalty;
mod point;
mod precise;
mod problem;
mod proximal;
mod rate;
mod scaling;
mod separation;
mod sgd;
mod start;
pub mod stop;
mod structure;
mod suspects;
#[cfg(test)]
mod tests;
mod vector;
mod working_set;

use std::ops::{Deref, DerefMut};

use absorbed::Absorbing;
pub use choice::{
    Auto, CrossValidation, CurveFit, MOST_TRIAL_GRAM_BYTES, Path, PathPoint, Smoothing,
};
pub use crew::{Alone, Crew};
pub use footprint::{Footprint, TableUse};
use gd::Gd;
use hashed::Hashed;
pub use hashed::{FittedPrior, MOST_LEVELS_FOR_ERRORS, MOST_NAMED_LEVELS};
pub use hessian::inverse_form;
pub use information::{
    Absorption, AnyInformation, ClassInformation, Information, JointInformation, Sandwich,
};
pub use interface::{
    Abilities, Coefficients, Coverage, Diverged, Feeding, Quadratic, Share, Solution, Solver, Span,
    Uptake,
};
pub use line_search::LEAST_OUTLIER_SHARE;
use multinomial::Multinomial;
pub use multinomial::{ClassSolution, ClassTotals, MOST_JOINT_CLASSES, MOST_JOINT_TERMS};
use newton::Newton;
pub use penalty::ElasticNet;
pub use problem::{Objective, Problem, unit_of_distance};
use scaling::Scaling;
pub use separation::{Separation, separated_levels};
use serde::{Deserialize, Serialize};
use sgd::Sgd;
pub use structure::Structure;
pub use suspects::{MOST_SUSPECT_ENTRIES, flat_directions};

use crate::stats::Weighting;

/// Which solver a fit uses.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Method {
    Sgd,
    Newton,
    Gd(gd::Updates),
}

/// Everything that a solver is built from, besides its objective.
#[derive(Clone, Copy, Debug)]
pub struct SolverConfig {
    pub abilities: Abilities,
    /// The size of the hash table in bits, if any column is hashed.
    pub hash_bits: Option<u32>,
    pub features: usize,
    pub seed: u64,
    pub shuffle: bool,
    /// The weighting of the [`Information`] that standard errors need, if they are wanted.
    pub information: Option<Weighting>,
    /// The scores that they need, if they are a sandwich.
    pub sandwich: Option<Sandwich>,
    /// Whether the hashed columns are absorbed effects.
    pub absorbs: bool,
    /// The steps that another run had taken, from which a schedule goes on.
    pub earlier_steps: u64,
    /// Whether the fit's sums will be kept for a later update.
    pub is_summarised: bool,
    /// Whether there is to be no second epoch.
    pub has_one_epoch: bool,
    /// Whether there is no sample, so that every pass is over all the rows.
    pub is_unsampled: bool,
}

/// A separated level gets the effect that this many added events would give it.
pub const ADDED_EVENTS: f64 = 0.5;

/// Any solver, in a form that can be serialised.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AnySolver {
    Sgd(Sgd),
    Hashed(Hashed),
    Gd(Box<Gd>),
    Newton(Newton),
    Multinomial(Box<Multinomial>),
    Absorbing(Box<Absorbing>),
}

impl AnySolver {
    pub fn new(method: Method, objective: Objective, setting: &SolverConfig) -> Self {
        match (method, setting.hash_bits) {
            _ if objective.loss.has_classes() => {
                Self::Multinomial(Multinomial::new(objective, setting).into())
            }
            _ if setting.absorbs => Self::Absorbing(Absorbing::new(objective, setting).into()),
            (Method::Sgd | Method::Newton, Some(bits)) => {
                Self::Hashed(Hashed::new(objective, bits, setting))
            }
            (Method::Sgd, None) => Self::Sgd(Sgd::new(objective, setting)),
            (Method::Newton, None) => Self::Newton(Newton::new(objective, setting)),
            (Method::Gd(updates), _) => Self::Gd(Gd::new(objective, updates, setting).into()),
        }
    }
}

impl Deref for AnySolver {
    type Target = dyn Solver;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Sgd(solver) => solver,
            Self::Hashed(solver) => solver,
            Self::Gd(solver) => &**solver,
            Self::Multinomial(solver) => &**solver,
            Self::Absorbing(solver) => &**solver,
            Self::Newton(solver) => solver,
        }
    }
}

impl DerefMut for AnySolver {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Sgd(solver) => solver,
            Self::Hashed(solver) => solver,
            Self::Gd(solver) => &mut **solver,
            Self::Multinomial(solver) => &mut **solver,
            Self::Absorbing(solver) => &mut **solver,
            Self::Newton(solver) => solver,
        }
    }
}
