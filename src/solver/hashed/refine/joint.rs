//! What the Gram matrix of the terms and the slots together gives, once L-BFGS has levelled out: the terms'
//! standard errors, a Newton step for tied terms, and the priors of nested columns.

use super::Refine;
use super::quadratic::{JointQuadratic, Mode};
use crate::linalg::{Effort, Gram, System};
use crate::solver::hashed::evidence::least_precision;
use crate::solver::information::with_levels;
use crate::solver::lbfgs::Lbfgs;
use crate::solver::vector::Vector;
use crate::solver::{JointInformation, Objective, Problem};
use crate::stats::{Request, Sums, TableRequest, Weighting};

/// The named coefficients have standard errors beside up to this many shrunk levels.
pub const MOST_LEVELS_FOR_ERRORS: usize = 100_000;
/// The joint matrix is solved with for up to this many levels.
const MOST_JOINED_LEVELS: usize = 20_000;
/// After this many of its steps, L-BFGS is left to finish alone.
const MOST_JOINT_STEPS: u32 = 8;

impl Refine {
    /// Returns the request for that matrix, at the fit.
    pub fn joint_request(&self, objective: &Objective) -> Request {
        Request {
            table: Some(TableRequest {
                is_in_gram: true,
                ..self.table_request(self.fitted(), false)
            }),
            probe: None,
            weighting: Weighting::Expected,
            ..self.named.request(objective, self.coef(), true)
        }
    }

    /// Returns whether it can give the terms standard errors.
    pub fn has_std_errors(&self) -> bool {
        self.slots.count() <= MOST_LEVELS_FOR_ERRORS
            && self.named.identification.suspects.is_empty()
    }

    /// Returns whether the fit needs it, and it is small enough to solve with.
    pub fn needs_joint_step(&self, problem: &Problem) -> bool {
        let (levels, columns) = (self.slots.count(), problem.layout.shrunk.len());
        let crossings = if self.ties.is_nested {
            0
        } else {
            problem.moments.rows as usize * (columns * columns.saturating_sub(1) / 2)
        };
        let entries = levels * (1 + problem.layout.numeric.len()) + crossings;
        // A sparse matrix takes far more memory, and one column's ties are within the reach of L-BFGS.
        let is_full =
            problem.layout.terms + levels <= Gram::most_full(1 + problem.layout.numeric.len());
        let is_mixed_model = columns > 1 && problem.layout.shrunk.iter().all(|it| it.is_asked);
        self.may_join
            && (is_full || is_mixed_model)
            && (self.ties.is_nested || self.ties.of_terms.contains(&true))
            && levels <= MOST_JOINED_LEVELS
            && entries <= Effort::STEP.most_entries / 2
            && self.named.identification.suspects.is_empty()
            && !problem.objective.is_penalised()
            && !problem.layout.shrunk.iter().any(|it| it.is_set)
    }

    /// Returns each column's number of levels, and the precision of the prior on their coefficients.
    fn ridges(&self) -> Vec<(usize, f64)> {
        let columns = self.slots.runs().zip(&self.penalty.slots);
        columns
            .map(|((at, _), &(count, net))| {
                (count, net.l2 * self.units.loss / self.units.scales[at].powi(2))
            })
            .collect()
    }

    pub fn information(&self, gram: Gram, problem: &Problem) -> JointInformation {
        let dispersion = self.priors.dispersion * self.units.loss;
        JointInformation::new(gram, &self.ridges(), dispersion, &self.named.identification, problem)
    }

    /// Goes on from the mode of the joint `sums`, unless the fit is there already. Returns whether it does.
    pub fn take_joint_step(&mut self, sums: &Sums, problem: &Problem) -> bool {
        self.joint_steps += 1;
        self.may_join = self.joint_steps < MOST_JOINT_STEPS;
        match self.joint_mode(sums, problem) {
            Some((_, distance)) if distance < problem.tolerance => return false,
            Some((mode, _)) => self.coef = mode,
            None => (self.coef, self.may_join) = (self.fitted().clone(), false),
        }
        let own = self.units.penalty(problem.moments.weight(), problem);
        self.penalty.slots = self.priors.nets(own, &self.slots);
        self.lbfgs = Lbfgs::new(super::history(self.slots.count()));
        (self.search, self.gains, self.length) = (Default::default(), Default::default(), 1.0);
        (self.is_frozen, self.is_closing, self.wants_curvature) = (false, false, true);
        true
    }

    /// Returns the mode, and the terms' distance from it. That is infinite if it has changed the priors.
    fn joint_mode(&mut self, sums: &Sums, problem: &Problem) -> Option<(Vector, f64)> {
        let gram = sums.gram.clone().filter(|it| !it.has_border())?;
        let (counts, before): (Vec<_>, Vec<_>) = self.ridges().into_iter().unzip();
        let layout = with_levels(self.named.identification.layout(problem), counts.into_iter());
        let (fitted, terms) = (self.fitted(), problem.layout.terms);
        let scales = Vec::from_iter(
            self.slots
                .runs()
                .flat_map(|(at, run)| run.range().map(move |_| at))
                .map(|at| self.units.scales[at]),
        );
        let (mut coef, mut gradient) =
            (fitted.terms.clone(), sums.totals.gradient[..terms].to_vec());
        for ((&weight, &slope), scale) in
            fitted.slots.0.iter().zip(&sums.table.gradient.0).zip(&scales)
        {
            coef.push(f64::from(weight) * scale);
            gradient.push(f64::from(slope) * self.units.loss / scale);
        }
        let is_ordinary =
            problem.objective.loss.is_least_squares() && problem.moments.mean_weight() == 1.0;
        let freedom =
            problem.moments.rows as f64 - layout.free().filter(|&it| it < terms).count() as f64;
        let least = self.units.loss
            * least_precision(self.priors.dispersion, problem.objective.loss.link());
        let quadratic = JointQuadratic {
            floors: self.slots.runs().map(|it| least / self.units.scales[it.0].powi(2)).collect(),
            system: &System::new(gram, layout.terms),
            layout: &layout,
            ridge: problem.penalty().ridge(),
            columns: self
                .slots
                .runs()
                .map(|it| terms + it.1.range().start..terms + it.1.range().end)
                .collect(),
            coef,
            gradient,
            // The weights are 32-bit, so even a perfect fit keeps that much of the targets' spread.
            dispersion: self.priors.dispersion.max(f32::EPSILON.into()) * self.units.loss,
            residual: (is_ordinary && freedom > 0.0).then_some((sums.totals.deviance, freedom)),
            watch: problem.watch,
        };
        // A deviance that is this much too high leaves the priors about a tolerance of a standard error out.
        let enough = problem.tolerance.powi(2);
        let now = self.ties.is_nested.then(|| quadratic.mode(before.clone())).flatten();
        let exact = |mode: &Mode| quadratic.residual.map(|_| mode.dispersion / self.units.loss);
        self.priors.fix_dispersion(now.as_ref().and_then(exact));
        let better = now.and_then(|now| {
            quadratic
                .likeliest(&before, enough / 4.0)
                .filter(|it| it.deviance < now.deviance - enough)
        });
        let (coef, distance) = match better {
            Some(mode)
                if self
                    .priors
                    .overrule(mode.precisions.iter().zip(&before).map(|it| it.0 / it.1)) =>
            {
                self.priors.fix_dispersion(exact(&mode));
                (mode.coef, f64::INFINITY)
            }
            _ => quadratic.newton(&before)?,
        };
        let weights = coef[terms..].iter().zip(&scales).map(|(it, scale)| (it / scale) as f32);
        Some((Vector::new(coef[..terms].to_vec(), weights.collect()), distance))
    }
}
