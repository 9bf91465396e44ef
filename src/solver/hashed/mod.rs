//! The solver for data with shrunk columns, whose levels have weights in a hash table and are drawn
//! towards 0 by a Gaussian prior for each column.
//!
//! Epoch 1 learns [`Online`], and finds the levels. Later epochs [`Refine`] that fit and its priors with
//! exact gradients. They close in on the mode of the posterior, so they cannot overfit.

mod blocks;
mod cells;
mod evidence;
mod gains;
mod named;

mod numbers;
mod online;
mod priors;
mod refine;
mod sample;
mod ties;

use serde::{Deserialize, Serialize};

use super::{
    AnyInformation, Coefficients, Coverage, Diverged, ElasticNet, Feeding, JointInformation,
    Objective, Problem, Quadratic, Share, Solution, Solver, SolverConfig, Span, Uptake,
};
use crate::design::Layout;

use crate::stats::{GramKind, KeptRows, Request, RowForm, Sums, TableRequest, Totals};
pub use online::MOST_NAMED_LEVELS;
use online::Online;
pub use refine::MOST_LEVELS_FOR_ERRORS;
use refine::Refine;
pub(super) use {
    blocks::Blocks,
    refine::{SLOT_BYTES, history},
};

/// What a solver has learnt of the hashed columns.
pub struct FittedWeights {
    /// The table and its units, as a request for its sums.
    pub request: TableRequest,
    pub priors: Vec<FittedPrior>,
}

/// The prior of one shrunk feature.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FittedPrior {
    pub feature: usize,
    /// The standard deviation of the levels' coefficients.
    pub deviation: f64,
    /// How many typical rows the prior is worth.
    pub rows: f64,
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

/// Noise with less than this share of the target's variance is not worth fitting down to. The prior
/// then all but vanishes, and 32-bit weights can't resolve what it alone decides.
const LEAST_NOISE: f64 = 2e-4;

impl Units {
    /// Returns the least dispersion at which convergence is judged.
    fn least_dispersion(&self, problem: &Problem) -> f64 {
        let is_known = problem.objective.loss.has_unit_dispersion();
        LEAST_NOISE
            * if is_known { (problem.moments.mean_weight() / self.loss).min(1.0) } else { 1.0 }
    }

    /// Returns the objective's penalty in these units, for rows of this total weight.
    fn penalty(&self, weight: f64, problem: &Problem) -> ElasticNet {
        problem.objective.penalty.rescaled(weight / self.loss, self.eta)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OnlineSettings {
    pub bits: u32,
    pub features: usize,
    pub total_rows: u64,
    pub seed: u64,
    /// Whether the backend can hand over every row. If not, only the sample is learnt online.
    pub feeds_all: bool,
    /// Whether the last epoch's sums are kept for a later update, and so need the levels' information.
    pub is_summarised: bool,
}

impl OnlineSettings {
    /// Returns the objective's penalty in `units`, as it will be once every row has been read.
    fn penalty(&self, units: &Units, problem: &Problem) -> ElasticNet {
        units.penalty(self.total_rows as f64 * problem.moments.mean_weight(), problem)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum HashedPhase {
    /// The sample is read ahead of the epoch, so that its terms are settled before it is shuffled.
    Sampling,
    /// No row has been learnt from yet.
    Waiting,
    Online(Box<Online>),
    /// A pass lists the levels that the sample lacked, for a backend that has handed over no other rows.
    Enrolling(Box<Online>),
    Refining(Box<Refine>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hashed {
    objective: Objective,
    settings: OnlineSettings,
    phase: HashedPhase,
    steps: u64,
    converged: bool,
    /// Whether standard errors are wanted, and whether the optimum is reached and the joint matrix is next.
    wants_errors: bool,
    is_at_optimum: bool,
    information: Option<Box<JointInformation>>,
}

impl Hashed {
    pub fn new(objective: Objective, bits: u32, setting: &SolverConfig) -> Self {
        let &SolverConfig { features, seed, abilities, .. } = setting;
        let settings = OnlineSettings {
            bits,
            features,
            total_rows: abilities.rows,
            feeds_all: abilities.feeds_rows,
            is_summarised: setting.is_summarised,
            seed,
        };
        Self {
            objective,
            settings,
            phase: HashedPhase::Sampling,
            steps: 0,
            converged: false,
            // An update does not keep the products of its levels with each other.
            wants_errors: setting.information.is_some() && !setting.is_summarised,
            is_at_optimum: false,
            information: None,
        }
    }

    fn refine(&self) -> Option<&Refine> {
        if let HashedPhase::Refining(refine) = &self.phase { Some(refine) } else { None }
    }
}

impl Solver for Hashed {
    fn span(&self) -> Span {
        match self.phase {
            HashedPhase::Sampling => Span::Sample,
            HashedPhase::Waiting | HashedPhase::Online(_) if self.settings.feeds_all => {
                Span::Online
            }
            HashedPhase::Waiting | HashedPhase::Online(_) => Span::Sample,
            HashedPhase::Enrolling(_) => Span::Survey,
            HashedPhase::Refining(_) => Span::Whole,
        }
    }

    fn request(&self, _: &Share, layout: &Layout) -> Request {
        let plain = self.objective.request(Vec::new(), GramKind::None);
        match &self.phase {
            HashedPhase::Sampling => plain,
            HashedPhase::Waiting | HashedPhase::Online(_) => {
                Request { keep: Some(RowForm::ByColumn), ..plain }
            }
            HashedPhase::Enrolling(online) => {
                let enrols =
                    layout.shrunk.iter().map(|it| (it.feature, online.capacity(it, layout)));
                Request { enrols: enrols.collect(), ..plain }
            }
            HashedPhase::Refining(refine) if self.is_at_optimum => {
                refine.joint_request(&self.objective)
            }
            HashedPhase::Refining(refine) => {
                refine.request(&self.objective, self.settings.is_summarised)
            }
        }
    }

    fn feed(
        &mut self,
        rows: KeptRows,
        at: &Feeding,
        problem: &Problem,
        as_read: &mut Totals,
    ) -> Result<(), Diverged> {
        let mut batches = rows.by_column;
        let is_sample = matches!(self.phase, HashedPhase::Waiting)
            && !(batches.is_empty() && self.settings.feeds_all);
        if is_sample {
            let mut online = sample::learner(&batches, self.settings, problem, at.crew);
            at.past.iter().for_each(|past| online.recall(past, problem.layout));
            self.phase = HashedPhase::Online(online.into());
        }
        let HashedPhase::Online(online) = &mut self.phase else { return Ok(()) };
        let start = at.inherited.as_ref();
        online.enrol(&mut batches, start, problem.layout, at.crew);
        if is_sample {
            batches = sample::shuffle(batches, self.settings.seed);
            let coef = online.numbers.coef.iter_mut();
            coef.zip(start.iter().flat_map(|it| &it.terms)).for_each(|(own, &it)| *own = it);
        }
        batches.truncate(at.max_steps.saturating_sub(self.steps).try_into().unwrap_or(usize::MAX));
        let (weight, deviance) =
            online.learn(&batches, (!is_sample).then_some(self.steps), problem, at.crew);
        self.steps += batches.len() as u64;
        if self.settings.feeds_all {
            as_read.weight += weight;
            as_read.deviance += deviance;
        }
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
            HashedPhase::Online(online) if self.settings.feeds_all => {
                online.estimate_priors(problem, &super::Alone);
                self.phase = HashedPhase::Refining(online.finish(problem).into())
            }
            HashedPhase::Online(online) => self.phase = HashedPhase::Enrolling(online.clone()),
            HashedPhase::Enrolling(online) => {
                for shrunk in &problem.layout.shrunk {
                    let Some((all, _)) = sums.enrolment.0.get(&shrunk.feature) else { continue };
                    online.enrol_by(shrunk, problem.layout, |keys, capacity| {
                        keys.merge(all, capacity);
                        keys.entries = all.entries;
                    });
                }
                self.phase = HashedPhase::Refining(online.finish(problem).into())
            }
            HashedPhase::Refining(refine) if self.is_at_optimum => {
                if refine.needs_joint_step(problem) && refine.take_joint_step(&sums, problem) {
                    self.is_at_optimum = false;
                    return Ok(());
                }
                let gram = sums.gram.filter(|_| self.wants_errors && refine.has_std_errors());
                self.information = gram.map(|gram| refine.information(gram, problem).into());
                self.converged = true;
            }
            HashedPhase::Refining(refine) => {
                self.steps += 1;
                self.is_at_optimum = refine.step(request, sums, problem)?;
                let is_joined = refine.needs_joint_step(problem)
                    || (self.wants_errors && refine.has_std_errors());
                self.converged = self.is_at_optimum && !is_joined;
            }
        }
        Ok(())
    }

    /// Takes a warm start only after epoch 1, which finds the levels and the priors.
    fn start_from(&mut self, start: Coefficients, _: &Layout) -> Uptake {
        let HashedPhase::Refining(refine) = &mut self.phase else { return Uptake::Later };
        refine.start_from(start);
        Uptake::Done
    }

    fn has_accepted(&self) -> bool {
        self.refine().is_none_or(Refine::has_accepted) && !self.is_at_optimum
    }

    fn reshape(&mut self, drift: f64, _: &Problem) {
        if let HashedPhase::Refining(refine) = &mut self.phase {
            refine.reshape(drift);
        }
    }

    fn quadratics(&self, sums: &Sums, _: Coverage, problem: &Problem) -> Vec<Quadratic> {
        Vec::from_iter(
            self.refine()
                .filter(|_| !self.is_at_optimum)
                .and_then(|it| it.quadratic(sums, problem)),
        )
    }

    fn repenalise(&mut self, problem: &Problem) {
        if let HashedPhase::Refining(refine) = &mut self.phase {
            refine.repenalise(problem);
        }
    }

    fn table_bytes(&self) -> u64 {
        match &self.phase {
            HashedPhase::Sampling | HashedPhase::Waiting => 0,
            HashedPhase::Online(online) | HashedPhase::Enrolling(online) => online.bytes(),
            HashedPhase::Refining(refine) => refine.bytes(),
        }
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
            HashedPhase::Online(online) | HashedPhase::Enrolling(online) => {
                (online.coefficients(layout), &online.units)
            }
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

    fn take_information(&mut self) -> Option<AnyInformation> {
        self.information.take().map(AnyInformation::Joint)
    }

    fn solution(&self, problem: &Problem) -> Solution {
        match &self.phase {
            HashedPhase::Online(online) | HashedPhase::Enrolling(online) => {
                online.finish(problem).solution(problem)
            }
            HashedPhase::Refining(refine) => refine.solution(problem),
            HashedPhase::Sampling | HashedPhase::Waiting => {
                unreachable!("an epoch with no rows is refused")
            }
        }
    }
}
