//! What is asked of a pass over the rows. All of it can be serialised.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::AbsorbedRequest;
use super::{ClassRequest, FoldRequest, Probe, RowForm, TableRequest, Thinning};
use crate::design::{Capacity, Coding, WarmStart};
use crate::linalg::Gram;
use crate::loss::Loss;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub rows: RowSet,
    /// A fold whose rows are left out.
    pub without_fold: Option<usize>,
    pub wants_moments: bool,
    /// Whether the rows are likely to be read several more times, and so are worth keeping.
    pub will_repeat: bool,
    /// There is one request for each fit that the pass serves.
    pub requests: Vec<Request>,
}

/// A name for some of the training rows, which a backend resolves. Of several sets that fits are
/// waiting for, the least is read first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RowSet {
    /// The first mini-batch of epoch 1, read ahead of the epoch.
    Sample,
    /// The mini-batch of epoch 1 that has this number. Each is larger than all those before it.
    MiniBatch(usize),
    /// Every row, starting with the sample, for a solver that learns from one chunk after another.
    InTurns,
    /// Every row, in any order.
    All,
    /// Every row, in this epoch's random order.
    Shuffled { epoch: u64 },
}

/// The statistics that one fit wants, all at the same coefficients.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub loss: Loss,
    /// The loss at the last point that was accepted, if it has been given another shape since.
    pub earlier_loss: Option<Loss>,
    pub coding: Coding,
    /// The coefficients of the terms. Any terms past its end count as 0.
    pub coef: Vec<f64>,
    /// Coefficients by name, which take the place of `coef` and cover terms that are yet to be met.
    pub warm_start: Option<WarmStart>,
    /// The weights of the hashed columns. Without them, those columns are passed over.
    pub table: Option<TableRequest>,
    /// The hashed features whose levels are to be listed.
    pub enrols: BTreeMap<usize, Capacity>,
    /// The levels whose coefficients have been put so far out that their rows have no weight.
    pub separated: Vec<usize>,
    /// Whether those levels are instead at their columns' mean effects, away from the optimum.
    pub is_at_means: bool,
    pub weighting: Weighting,

    pub gram: GramKind,
    /// Whether the Gram matrix is to be full, however many terms there are.
    pub is_full: bool,
    /// The terms, ascending from the constant, of a further full Gram matrix that leaves out the others.
    pub working_set: Vec<usize>,
    /// Whether the solver will use nothing but the Gram matrix.
    pub is_for_gram_only: bool,
    /// The intercept at which to take [`NullSums`](super::NullSums), if they are wanted.
    pub null: Option<f64>,
    /// Whether the [`Fitness`](super::Fitness) is wanted.
    pub wants_fitness: bool,
    /// The step that led to `coef`, if what it did to single rows is wanted.
    pub probe: Option<Probe>,
    /// The directions whose [`Projections`](super::Projections) are wanted.
    pub directions: Vec<Vec<f64>>,
    /// The form in which to keep the rows themselves, if they are wanted.
    pub keep: Option<RowForm>,
    /// The coefficients of a multinomial's classes. Without them, the classes are counted.
    pub classes: Option<ClassRequest>,
    /// If given, each fold is summed apart, and [`Sums::total_folds`](super::Sums::total_folds) adds them up.
    pub folds: Option<FoldRequest>,
    /// The absorbed effects, which the hashed columns then are.
    pub absorbed: Option<AbsorbedRequest>,
    /// Whether each cluster's score is wanted.
    pub wants_clusters: bool,
}

/// How much of the Gram matrix XᵀDX is wanted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GramKind {
    None,
    Exact,
    /// The matrix is estimated from a share of the rows.
    Thinned(Thinning),
    /// The matrix is summed in double-double arithmetic.
    Precise,
}

/// What the diagonal matrix D holds for each row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Weighting {
    /// The row's weight times its curvature, with this share for an outlier under a robust loss.
    Observed { outlier_share: f64 },
    /// The row's weight times its expected curvature.
    Expected,
    /// The square of the row's weight times its slope.
    Score,
}

impl Query {
    pub fn is_precise(&self) -> bool {
        self.requests.iter().any(Request::is_precise)
    }
}

impl Request {
    /// Returns a request for the deviance and gradient at `coef`, and a Gram matrix of this kind.
    pub fn new(loss: Loss, coding: Coding, coef: Vec<f64>, gram: GramKind) -> Self {
        Self {
            loss,
            earlier_loss: None,
            coding,
            coef,
            warm_start: None,
            table: None,
            enrols: BTreeMap::new(),
            separated: Vec::new(),
            is_at_means: false,
            weighting: Weighting::Observed { outlier_share: 1.0 },
            gram,
            is_full: false,
            working_set: Vec::new(),
            is_for_gram_only: false,
            null: None,
            wants_fitness: false,
            probe: None,
            directions: Vec::new(),
            keep: None,
            classes: None,
            folds: None,
            absorbed: None,
            wants_clusters: false,
        }
    }

    /// Returns how many slots the Gram matrix has as terms.
    pub fn slots_in_gram(&self) -> usize {
        self.table.as_ref().filter(|it| it.is_in_gram).map_or(0, |it| it.table.slots.count())
    }

    pub fn is_precise(&self) -> bool {
        matches!(self.gram, GramKind::Precise)
    }

    /// Returns the most terms whose cross products are all kept, given `dense` terms that are the
    /// constant or numeric.
    pub fn most_full(&self, dense: usize) -> usize {
        if self.is_full { usize::MAX } else { Gram::most_full(dense) }
    }
}
