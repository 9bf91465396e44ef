//! `sgd` for data with hashed columns, whose levels are shrunk towards 0 by a Gaussian prior.
//!
//! Epoch 1 learns [`Online`], and chooses the prior on its first rows. Later epochs [`Refine`] that
//! fit with exact gradients. They close in on the mode of the posterior, so they cannot overfit.

mod cells;

mod gains;
mod named;
mod online;
mod refine;
mod sample;

use serde::{Deserialize, Serialize};

use super::{
    Coefficients, Coverage, Diverged, ElasticNet, Feeding, Objective, Problem, Setting, Share,
    Solution, Solver, Span, Uptake,
};
use crate::design::{Layout, Table};
use crate::loss::Loss;
use crate::stats::{GramKind, KeptRows, Request, RowForm, Sums, Totals};
use online::Online;
use refine::Refine;

/// The weakest prior, in rows. With less, the few rows that share a slot would sway the fit.
const LEAST_PRIOR: f64 = 0.1;

/// What a solver has learnt of the hashed columns.
pub struct FittedWeights {
    pub table: Table,
    /// For each feature, the factor that turns a weight into a coefficient.
    pub scales: Vec<f64>,
    /// How many typical rows the prior is worth.
    pub prior: f64,
}

/// The units of the hashed weights. Weights are `f32`, so they are kept in units in which they are
/// near 1, and in which a typical row has a curvature of 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Units {
    /// A typical change in `eta`.
    eta: f64,
    /// For each feature, the factor that turns a weight into a coefficient.
    scales: Vec<f64>,
    /// A typical change in half the deviance.
    loss: f64,
}

impl Units {
    /// Returns the objective's penalty in these units, for rows of this total weight.
    fn penalty(&self, weight: f64, problem: &Problem) -> ElasticNet {
        problem.objective.penalty.rescaled(weight / self.loss, self.eta)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OnlineSettings {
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
    objective: Objective,
    settings: OnlineSettings,
    phase: HashedPhase,
    steps: u64,
    converged: bool,
}

impl Hashed {
    pub fn new(objective: Objective, bits: u32, setting: &Setting) -> Self {
        let &Setting { features, seed, abilities, .. } = setting;
        let settings = OnlineSettings {
            loss: objective.loss,
            bits,
            features,
            total_rows: abilities.rows,
            seed,
        };
        Self { objective, settings, phase: HashedPhase::Sampling, steps: 0, converged: false }
    }

    /// Returns the solver's memory with up to `used` slots in use, in epoch 1 or later.
    pub fn bytes(bits: u32, used: u64, is_online: bool) -> u64 {
        let own = if is_online { cells::Cells::bytes(bits, used) } else { Refine::bytes(used) };
        own + crate::design::Slots::bytes(bits)
    }

    fn refine(&self) -> Option<&Refine> {
        if let HashedPhase::Refining(refine) = &self.phase { Some(refine) } else { None }
    }
}

impl Solver for Hashed {
    fn span(&self) -> Span {
        match self.phase {
            HashedPhase::Sampling => Span::Sample,
            HashedPhase::Waiting | HashedPhase::Online(_) => Span::Online,
            HashedPhase::Refining(_) => Span::Whole,
        }
    }

    fn request(&self, _: &Share, _: &Layout) -> Request {
        if let Some(refine) = self.refine() {
            return refine.request(&self.objective);
        }
        let keep = (self.span() == Span::Online).then_some(RowForm::ByColumn);
        Request { keep, ..self.objective.request(Vec::new(), GramKind::None) }
    }

    fn feed(
        &mut self,
        rows: KeptRows,
        at: &Feeding,
        problem: &Problem,
        as_read: &mut Totals,
    ) -> Result<(), Diverged> {
        let mut batches = rows.by_column;
        let is_sample = matches!(self.phase, HashedPhase::Waiting) && !batches.is_empty();
        if is_sample {
            batches = sample::shuffle(batches, self.settings.seed);
            self.phase = HashedPhase::Online(sample::tune(&batches, self.settings, problem).into());
        }
        let HashedPhase::Online(online) = &mut self.phase else { return Ok(()) };
        batches.truncate(at.max_steps.saturating_sub(self.steps).try_into().unwrap_or(usize::MAX));
        if let Some(start) = &at.inherited {
            online.start_from(start, &batches, is_sample);
        }
        let (weight, deviance) =
            online.learn(&batches, (!is_sample).then_some(self.steps), problem);
        self.steps += batches.len() as u64;
        as_read.weight += weight;
        as_read.deviance += deviance;
        Ok(())
    }

    fn update(
        &mut self,
        request: &Request,
        sums: Sums,
        _: Coverage,
        problem: &Problem,
    ) -> Result<(), Diverged> {
        match &mut self.phase {
            HashedPhase::Sampling => self.phase = HashedPhase::Waiting,
            HashedPhase::Waiting => {}
            HashedPhase::Online(online) => {
                self.phase = HashedPhase::Refining(online.finish(problem).into())
            }
            HashedPhase::Refining(refine) => {
                self.steps += 1;
                self.converged = refine.step(request, sums, problem)?;
            }
        }
        Ok(())
    }

    /// Takes a warm start only after epoch 1, which finds the slots in use and the prior.
    fn start_from(&mut self, start: Coefficients, _: &Layout) -> Uptake {
        let HashedPhase::Refining(refine) = &mut self.phase else { return Uptake::Later };
        let scale = start.scales.iter().enumerate().find_map(|(at, &it)| Some((at, it?)));
        if let Some((table, scale)) = start.table.zip(scale) {
            refine.start_from(start.terms, &table, scale);
        }
        Uptake::Done
    }

    fn steps(&self) -> u64 {
        self.steps
    }

    fn converged(&self) -> bool {
        self.converged
    }

    fn expects_many_epochs(&self, epochs: u64) -> bool {
        epochs > 0
    }

    fn coef(&self) -> &[f64] {
        self.refine().map_or(&[], Refine::coef)
    }

    fn learnt(&self, layout: &Layout) -> Option<Coefficients> {
        let ((terms, table), units) = match &self.phase {
            HashedPhase::Sampling | HashedPhase::Waiting => return None,
            HashedPhase::Online(online) => (online.coefficients(layout), &online.units),
            HashedPhase::Refining(refine) => (refine.coefficients(), &refine.units),
        };
        let scales = units.scales.iter().copied().map(Some).collect();
        Some(Coefficients { terms, table: Some(table), scales })
    }

    fn deviance(&self) -> Option<f64> {
        self.refine()?.deviance()
    }

    fn steepest_in_table(&self) -> Option<f64> {
        self.refine()?.steepest()
    }

    fn solution(&self, problem: &Problem) -> Solution {
        match &self.phase {
            HashedPhase::Online(online) => online.finish(problem).solution(problem),
            HashedPhase::Refining(refine) => refine.solution(problem),
            HashedPhase::Sampling | HashedPhase::Waiting => {
                unreachable!("an epoch with no rows is refused")
            }
        }
    }
}
