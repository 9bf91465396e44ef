//! `sgd` for data with hashed columns, whose levels are drawn to 0 by a Gaussian prior.
//!
//! Epoch 1 learns [`Online`], and chooses the prior on its first rows. Later epochs [`Refine`] that
//! fit with exact gradients. They close in on the mode of the posterior, so they cannot overfit.

mod cells;
mod joint;
mod online;
mod refine;
mod sample;

use serde::{Deserialize, Serialize};

use super::{Coefficients, Diverged, Problem, Solution, Span};
use crate::design::{Examples, Layout, Table};
use crate::loss::{Loss, Outcomes};
use crate::stats::{Curvature, Request, Sums};
use online::Online;
use refine::Refine;

/// No prior is worth fewer rows. With less, the few rows that share a slot would sway the fit.
const LEAST_PRIOR: f64 = 0.1;

/// What a solver has learnt of the hashed columns.
pub struct Hashing {
    pub table: Table,
    /// As in [`Units`].
    pub scales: Vec<f64>,
    /// How many typical rows the prior is worth.
    pub prior: f64,
}

/// Weights are `f32`, so they are kept in units in which they are near 1, and in which a typical
/// row has a curvature of 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Units {
    /// A typical change in `eta`.
    eta: f64,
    /// For each feature, what a weight is multiplied by to make a coefficient.
    scales: Vec<f64>,
    /// Of half the loss.
    loss: f64,
}

/// The penalty l1·|weight| + l2/2·weight², in [`Units`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct ElasticNet {
    l1: f64,
    l2: f64,
}

impl Units {
    /// The objective's penalty, on rows of this total weight.
    fn penalty(&self, weight: f64, problem: &Problem) -> ElasticNet {
        let per_unit = weight * self.eta / self.loss;
        ElasticNet {
            l1: problem.objective.l1 * per_unit,
            l2: problem.objective.l2 * per_unit * self.eta,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub loss: Loss,
    pub bits: u32,
    pub features: usize,
    pub total_rows: u64,
    pub seed: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum HashedPhase {
    /// The sample is read ahead of the epoch, so that its terms are settled before it is shuffled.
    Sampling,
    /// No row has been learnt from yet.
    Waiting,
    Online(Box<Online>),
    Refining(Box<Refine>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hashed {
    settings: Settings,
    stage: HashedPhase,
    pub(super) steps: u64,
    pub(super) converged: bool,
}

impl Hashed {
    pub fn new(settings: Settings) -> Self {
        Self { settings, stage: HashedPhase::Sampling, steps: 0, converged: false }
    }

    /// The memory that it takes with up to `used` slots in use, in epoch 1 or later.
    pub fn bytes(bits: u32, used: u64, is_online: bool) -> u64 {
        let own = if is_online { cells::Cells::bytes(bits, used) } else { Refine::bytes(used) };
        own + crate::design::Slots::bytes(bits)
    }

    /// How many slots are in use, once epoch 1 has ended.
    pub fn used(&self) -> Option<usize> {
        if let HashedPhase::Refining(refine) = &self.stage { Some(refine.used()) } else { None }
    }

    pub fn span(&self) -> Span {
        match self.stage {
            HashedPhase::Sampling => Span::Sample,
            HashedPhase::Waiting | HashedPhase::Online(_) => Span::Online,
            HashedPhase::Refining(_) => Span::Whole,
        }
    }

    pub fn request(&self) -> Request {
        match &self.stage {
            HashedPhase::Refining(refine) => refine.request(self.settings.loss),
            _ => Request::new(self.settings.loss, Vec::new(), Curvature::None),
        }
    }

    /// Learns from `batches` in turn until there have been `max_steps` updates. Their weight and
    /// loss, each row scored as it comes, are added to `as_read`.
    pub fn feed(
        &mut self,
        mut batches: Vec<(Examples, Outcomes)>,
        max_steps: u64,
        resumed: Option<&Coefficients>,
        problem: &Problem,
        as_read: &mut Sums,
    ) {
        let is_sample = matches!(self.stage, HashedPhase::Waiting) && !batches.is_empty();
        if is_sample {
            batches = sample::shuffle(batches, self.settings.seed);
            self.stage = HashedPhase::Online(sample::tune(&batches, self.settings, problem).into());
        }
        let HashedPhase::Online(online) = &mut self.stage else { return };
        batches.truncate(max_steps.saturating_sub(self.steps).try_into().unwrap_or(usize::MAX));
        if let Some(start) = resumed {
            online.start_from(start, &batches, is_sample);
        }
        let (weight, loss) = online.learn(&batches, (!is_sample).then_some(self.steps), problem);
        self.steps += batches.len() as u64;
        as_read.weight += weight;
        as_read.deviance += loss;
    }

    pub fn step(&mut self, sums: Sums, problem: &Problem) -> Result<(), Diverged> {
        match &mut self.stage {
            HashedPhase::Sampling => self.stage = HashedPhase::Waiting,
            HashedPhase::Online(online) => {
                self.stage = HashedPhase::Refining(online.finish(problem).into());
            }
            HashedPhase::Waiting => {}
            HashedPhase::Refining(refine) => {
                self.steps += 1;
                self.converged = refine.step(sums, problem)?;
            }
        }
        Ok(())
    }

    /// After epoch 1, which has found the slots in use and the prior.
    pub fn start_from(&mut self, coef: Vec<f64>, table: &Table, scale: (usize, f64)) {
        if let HashedPhase::Refining(refine) = &mut self.stage {
            refine.start_from(coef, table, scale);
        }
    }

    /// Rows that come twice only count double in epoch 1, which later epochs put right.
    pub fn restart_epoch(&mut self) {}

    pub fn coef(&self) -> &[f64] {
        if let HashedPhase::Refining(refine) = &self.stage { refine.coef() } else { &[] }
    }

    pub fn learnt(&self, layout: &Layout) -> Option<(Coefficients, u64)> {
        let ((terms, table), units) = match &self.stage {
            HashedPhase::Sampling | HashedPhase::Waiting => return None,
            HashedPhase::Online(online) => (online.coefficients(layout), &online.units),
            HashedPhase::Refining(refine) => (refine.coefficients(), &refine.units),
        };
        let scales = units.scales.iter().copied().map(Some).collect();
        Some((Coefficients { terms, table: Some(table), scales }, self.steps))
    }

    pub fn loss(&self) -> Option<f64> {
        if let HashedPhase::Refining(refine) = &self.stage { refine.loss() } else { None }
    }

    /// The largest entry of the objective's gradient in the table, once that has been measured.
    pub fn steepest(&self) -> Option<f64> {
        if let HashedPhase::Refining(refine) = &self.stage { refine.steepest() } else { None }
    }

    pub fn solution(&self, problem: &Problem) -> Solution {
        match &self.stage {
            HashedPhase::Online(online) => online.finish(problem).solution(problem),
            HashedPhase::Refining(refine) => refine.solution(problem),
            HashedPhase::Sampling | HashedPhase::Waiting => {
                unreachable!("an epoch with no rows is refused")
            }
        }
    }
}
