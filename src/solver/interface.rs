//! The interface between a solver and the loop that drives it.

use serde::{Deserialize, Serialize};

use super::hashed::FittedWeights;
use super::{AnyInformation, ClassSolution, Problem};
use crate::design::{Coded, Layout, Table};
use crate::error::{Error, ErrorKind, counted};
use crate::linalg::{Gram, Nesting};
use crate::stats::{KeptRows, Past, Request, RowSet, Sums, Totals};

pub trait Solver {
    /// Returns the rows that the next step needs.
    fn span(&self) -> Span;

    /// Returns what to sum over those rows. `layout` is as the last step left it.
    fn request(&self, share: &Share, layout: &Layout) -> Request;

    /// Learns from rows that the request asked to keep, as they come. Their totals, each row scored
    /// before it is learnt from, are added to `as_read`.
    fn feed(
        &mut self,
        _: KeptRows,
        _: &Feeding,
        _: &Problem,
        _as_read: &mut Totals,
    ) -> Result<(), Diverged> {
        Ok(())
    }

    /// Takes the answer to the request.
    fn update(
        &mut self,
        request: &Request,
        sums: Sums,
        coverage: Coverage,
        problem: &Problem,
    ) -> Result<(), Diverged>;

    /// Finishes an update, now that it will not be undone and the request has been freed.
    fn commit(&mut self) {}

    /// Returns whether the solver's requests leave out rows that the first pass had.
    fn drops_rows(&self) -> bool {
        false
    }

    /// Offers a warm start. It is offered again before each request and each update, with the terms
    /// that are known by then, until the solver is done with it.
    fn start_from(&mut self, start: Coefficients, layout: &Layout) -> Uptake;

    /// Tells the solver that the warm start is near the optimum, and that whole passes are cheap.
    fn start_near(&mut self) {}

    /// Returns whether the last sums were taken at a point that the solver has gone on from.
    fn has_accepted(&self) -> bool {
        true
    }

    /// Tells the solver that the loss has a new shape, which changes the rows' curvatures by about the factor `drift`.
    fn reshape(&mut self, _drift: f64, _: &Problem) {}

    /// Returns the loss of each linear predictor as a quadratic, about the point at which `sums` were taken. There are
    /// none if the solver will not go on from that point, or has yet to see all the rows of its pass.
    fn quadratics(&self, _: &Sums, _: Coverage, _: &Problem) -> Vec<Quadratic> {
        Vec::new()
    }

    /// Tells the solver that the problem's penalty has changed, before it is handed the sums of those quadratics.
    fn repenalise(&mut self, _: &Problem) {}

    /// Frees whatever the solver can work out again from what it keeps.
    fn shed(&mut self) {}

    /// Returns the memory that the solver needs for its hash table, with the levels that it has so far.
    fn table_bytes(&self) -> u64 {
        0
    }

    /// Returns the part of [`Solver::table_bytes`] that it needs only between passes.
    fn solving_bytes(&self) -> u64 {
        0
    }

    /// Returns how many updates there have been.
    fn steps(&self) -> u64;

    fn converged(&self) -> bool;

    /// Returns whether more than a few epochs are likely to follow the first `epochs`.
    fn expects_many_epochs(&self, epochs: u64) -> bool {
        // Most fits end within four epochs, and keeping the encoded rows costs about one epoch.
        epochs >= 4
    }

    /// Returns the coefficients of the terms, as the solver holds them.
    fn coef(&self) -> &[f64];

    /// Returns the coefficients for another run to go on from, if it is safe to do so.
    fn learnt(&self, layout: &Layout) -> Option<Coefficients>;

    /// Returns whether the epochs and steps that are allowed decide the model. If not, they only
    /// limit the search for the optimum.
    fn follows_a_schedule(&self) -> bool {
        false
    }

    /// Returns how many of the steps behind [`Solver::learnt`] another run would not take again.
    fn steps_learnt(&self) -> u64 {
        0
    }

    /// Returns the fit's total deviance, where that is known better than from the rows as read.
    fn deviance(&self) -> Option<f64> {
        None
    }

    /// Returns the largest entry of the objective's gradient in the hash table, unless that is yet
    /// to be measured.
    fn steepest_in_table(&self) -> Option<f64> {
        Some(0.0)
    }

    /// Fails if the last updates, which no epoch has scored, have diverged.
    fn check_end(&self, _: &Layout) -> Result<(), Diverged> {
        Ok(())
    }

    /// Returns the fit as it stands between steps.
    fn solution(&self, problem: &Problem) -> Solution;

    /// Returns each class's coefficients as they stand, if the loss has classes.
    fn classes(&self, _: &Problem) -> Vec<ClassSolution> {
        Vec::new()
    }

    /// Returns the absorbed effects as they stand, if there are any.
    fn absorbed(&self, _: &Layout) -> Option<crate::design::Absorbed> {
        None
    }

    /// Hands over what standard errors need, once the fit has converged, if they were wanted.
    fn take_information(&mut self) -> Option<AnyInformation> {
        None
    }
}

/// Half the deviance, to the second order about `coef`.
pub struct Quadratic {
    pub coef: Vec<f64>,
    pub deviance: f64,
    pub gradient: Vec<f64>,
    /// The Hessian is `factor` times this matrix.
    pub gram: Gram,
    pub factor: f64,
}

impl Quadratic {
    /// Returns the quadratic of `sums`. If they have no Gram matrix, `kept` stands in for it.
    pub(super) fn of(coef: &[f64], sums: &Sums, kept: Option<&Gram>) -> Option<Self> {
        let (mut coef, gradient) = (coef.to_vec(), sums.totals.gradient.clone());
        coef.resize(gradient.len(), 0.0);
        let gram = sums
            .gram
            .as_ref()
            .or(kept)
            .filter(|_| sums.is_finite() && sums.totals.weight > 0.0)?
            .clone();
        Some(Self { coef, deviance: sums.totals.deviance, gradient, gram, factor: 1.0 })
    }
}

/// The capabilities of the backend that answers a solver's requests.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Abilities {
    /// Whether the backend can sum part of an epoch. If not, each pass after the sample is whole.
    pub mini_batches: bool,
    /// Whether it can hand every row to a solver that learns from them in turn.
    pub feeds_rows: bool,
    /// Whether it can sum in double-double arithmetic.
    pub precision: bool,
    /// Whether a Gram matrix is cheaper if it is estimated from a share of the rows.
    pub thinning: bool,
    /// The number of training rows, or an estimate of it.
    pub rows: u64,
    /// Whether sums are kept for later runs, whose number of rows will differ.
    pub keeps_sums: bool,
}

/// The rows that a solver wants for its next step, and what part they play.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Span {
    /// The first mini-batch of epoch 1, ahead of the epoch.
    Sample,
    /// Every row, outside any epoch.
    Survey,
    /// The next mini-batch of epoch 1.
    Growing,
    /// An epoch in one step.
    Whole,
    /// An epoch whose rows are fed to the solver in random order.
    Shuffled,
    /// An epoch whose rows are fed to the solver: the sample at once, and then each chunk.
    Online,
}

impl Span {
    pub fn is_in_epoch(self) -> bool {
        !matches!(self, Self::Sample | Self::Survey)
    }

    /// Returns the span's rows, given how many epochs have ended and how many steps of this one.
    pub fn rows(self, epoch: u64, step: usize) -> RowSet {
        match self {
            Self::Sample => RowSet::Sample,
            Self::Growing => RowSet::MiniBatch(step),
            Self::Survey | Self::Whole => RowSet::All,
            Self::Shuffled => RowSet::Shuffled { epoch },
            Self::Online => RowSet::InTurns,
        }
    }
}

/// How much of a pass over the data a step is.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub rows: u64,
    pub rows_in_pass: u64,
    pub coverage: Coverage,
    /// The fraction of the pass that is done when the step ends.
    pub done: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    Part,
    /// The part that completes a pass.
    LastPart,
    Whole,
}

/// The place in the run at which some rows are fed to a solver.
pub struct Feeding<'a> {
    pub epoch: u64,
    /// How many chunks of the epoch have been read.
    pub chunks: usize,
    /// The solver learns no more once it has taken this many steps.
    pub max_steps: u64,
    /// The coefficients that another run had learnt from these same rows.
    pub inherited: Option<Coefficients>,
    /// The rows that were learnt on earlier nights.
    pub past: Option<&'a Past>,
    pub crew: &'a dyn super::Crew,
}

/// Coefficients about the columns' centres, which a solver can give out or start from.
pub struct Coefficients {
    pub terms: Vec<f64>,
    pub table: Option<Table>,
    /// For each feature, the factor that turns its weights in `table` into coefficients.
    pub scales: Vec<Option<f64>>,
}

impl Coefficients {
    pub fn of_terms(terms: Vec<f64>) -> Self {
        Self { terms, table: None, scales: Vec::new() }
    }

    /// Returns the coefficient of each of a column's levels, or 0 where there is none.
    pub fn of_levels(&self, column: &Coded) -> Vec<f64> {
        let scale = self.scales.get(column.feature).copied().flatten();
        match self.table.as_ref().zip(scale) {
            _ if !column.is_hashed => {
                column.places.iter().map(|&it| self.terms[it as usize]).collect()
            }
            Some((table, scale)) => {
                let weights = table.weights_of(column.feature, &column.places);
                weights.map(|it| scale * f64::from(it.unwrap_or(0.0))).collect()
            }
            None => Vec::new(),
        }
    }
}

/// What a solver does with a warm start.
#[derive(Clone, Copy, PartialEq)]
pub enum Uptake {
    /// The solver needs a pass of its own first.
    Later,
    /// The solver wants its next sums at the warm start, including any terms first seen in them.
    SumsThere,
    Done,
}

/// A coefficient for each term, in the columns' own units.
pub struct Solution {
    pub coef: Vec<f64>,
    pub aliased: Vec<bool>,
    /// Whether every aliased term was searched for.
    pub is_complete: bool,
    pub nestings: Vec<Nesting>,
    /// The terms whose best values are infinite, other than levels that are separated by themselves.
    pub separated: Vec<usize>,
    pub hashed: Option<FittedWeights>,
}

#[derive(Debug)]
pub enum Diverged {
    /// The loss grew without bound at this learning rate.
    AtRate { learning_rate: f64, steps: u64 },
    /// The loss is too large for `f64`, with no earlier point to go back to.
    Overflow,
    /// Three or more absorbed effects together can bring some rows' means as near to 0 as they like.
    Separated,
}

impl From<Diverged> for Error {
    fn from(diverged: Diverged) -> Self {
        let message = match diverged {
            Diverged::AtRate { learning_rate, steps } => format!(
                "the fit diverged after {}; use a --learning-rate below {learning_rate}",
                counted(steps, "step")
            ),
            Diverged::Separated => "separation: three or more absorbed effects together fit some targets of 0 perfectly, so they have no finite estimates; absorb fewer, or coarser ones".to_owned(),
Diverged::Overflow => {
                "the fit diverged, as its loss overflows; a column's values may span \
                too many powers of ten, or an offset may be far too large"
                    .to_owned()
            }
        };
        Error::new(ErrorKind::Diverged, message)
    }
}
