//! Newton's method with absorbed effects, which are eliminated and never listed as terms.
//!
//! Each pass takes from every row the effects that the last one found in its terms, and sums what is left for each
//! level. Fitting those sums to the effects corrects both the effects and the terms' Hessian. For least squares the first
//! pass so reaches the optimum, and the second repairs its cancellation and gives the scores. Under a log link a survey
//! comes first, and the passes are iteratively reweighted least squares (Correia, Guimarães and Zylkin, 2020).

mod effects;
mod projection;
mod slopes;

use std::sync::Arc;

use effects::{Change, Effects};
use projection::{Factor, RESOLUTION, Task};
use serde::{Deserialize, Serialize};
use slopes::{SlopeStep, Slopes, WithinSums};

use super::descent::{RUNAWAY_RATIOS, RUNAWAY_STRIDE};
use super::hessian::safe_share;
use super::null_model::NullModel;
use super::{
    Absorption, AnyInformation, Coefficients, Coverage, Diverged, Information, Objective, Problem,
    Sandwich, Share, Solution, Solver, SolverConfig, Span, Structure, Uptake,
};
use crate::design::{Absorbed, CONSTANT, Layout};
use crate::linalg::effects::{Incidence, is_kept, prune};
use crate::linalg::{add_scaled, dot};
use crate::stats::{AbsorbedRequest, AbsorbedSums, GramKind, Linearised, Request, Sums, Weighting};

/// Under a log link the weights will change again, so a projection may leave this share of its residual.
const SLACK: f64 = 1e-8;
/// The scores are right once a projection takes no more than this share from any term.
const MOST_EXPLAINED: f64 = 1e-8;
/// A point is rejected if its deviance is above the last by more than this share.
const MOST_RISE: f64 = 1e-10;
/// The rounding error of a residual, relative to the sizes of the parts that were added to make it.
const RESIDUAL_ROUNDING: f64 = 64.0 * f64::EPSILON;
/// A term is still running if its step moves some row's `eta` by more than this.
const RUNAWAY_ETA_CHANGE: f64 = 0.1;
/// It is separated once all that its step gains is this share of what one standard error stands for.
const SEPARATION_GAIN: f64 = 1e-20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Absorbing {
    objective: Objective,
    /// The weighting and the scores that standard errors need, if they are wanted.
    wanted: Option<(Weighting, Option<Sandwich>)>,
    phase: Phase,
    coef: Vec<f64>,
    effects: Effects,
    slopes: Slopes,
    /// The terms whose steps still move some row far.
    running: Vec<usize>,
    separated: Vec<usize>,
    /// How far the last long step moved some level, and whether the last two steps were that long alike.
    reach: f64,
    is_running_off: bool,
    drops_rows: bool,
    /// How many cells the first pass had.
    cells: usize,
    /// The effects' Gram matrix, if it stays the same from pass to pass.
    incidence: Option<Arc<Incidence>>,
    factor: Factor,
    #[serde(skip)]
    pending: Option<Change>,
    last: Option<LastStep>,
    null: Option<NullModel>,
    /// The deviance before anything was fitted, and that of the last pass.
    first_deviance: f64,
    deviance: Option<f64>,
    within_r2: Option<f64>,
    steps: u64,
    information: Option<Information>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Phase {
    /// The first pass lists the levels.
    Listing,
    /// Under a log link, the first step is from halfway to the targets.
    Starting,
    Descending,
    /// The next pass may be the last, and so sums all that standard errors need.
    Closing,
    /// The optimum is reached, and only the expected information is still wanted.
    AtOptimum,
    Done,
}

/// The step that led to the next point.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct LastStep {
    change: Vec<f64>,
    share: f64,
    /// The deviance where it began, which the next point must not exceed.
    deviance: f64,
    decrement: f64,
    is_retried: bool,
}

impl Absorbing {
    pub fn new(objective: Objective, setting: &SolverConfig) -> Self {
        let (coef, effects, slopes, running, separated, factor) = Default::default();
        Self {
            objective,
            wanted: setting.information.map(|it| (it, setting.sandwich)),
            phase: Phase::Listing,
            coef,
            effects,
            slopes,
            running,
            separated,
            reach: 0.0,
            is_running_off: false,
            drops_rows: false,
            cells: 0,
            incidence: None,
            factor,
            pending: None,
            last: None,
            null: None,
            first_deviance: 0.0,
            deviance: None,
            within_r2: None,
            steps: 0,
            information: None,
        }
    }

    fn is_least_squares(&self) -> bool {
        self.objective.loss.is_least_squares()
    }

    /// Takes the levels of the first pass, and finds the rows that the later ones are to drop.
    fn list(&mut self, sums: &mut Sums, problem: &Problem) {
        let pruned = prune(&sums.absorbed.cells, &sums.absorbed.sizes(), problem.watch);
        let kept: u64 =
            pruned.0[0].iter().filter(|&&it| is_kept(it)).map(|&it| u64::from(it)).sum();
        (self.drops_rows, self.cells) = (kept != problem.moments.rows, sums.absorbed.cells.count);
        self.effects = Effects::new(std::mem::take(&mut sums.absorbed.keys), pruned);
        (self.coef, self.null) = (vec![0.0; problem.layout.terms], Some(NullModel::new(problem)));
        self.first_deviance = if self.is_least_squares() { sums.totals.deviance } else { 0.0 };
    }

    /// Returns whether the point at which `sums` were taken is no worse than the last. If not, it goes halfway back.
    fn accepts(&mut self, sums: &Sums) -> Result<bool, Diverged> {
        let (totals, is_finite) = (
            &sums.totals,
            sums.is_finite() && sums.absorbed.squares.iter().all(|it| it.is_finite()),
        );
        let may_retreat = !self.is_least_squares() && self.phase != Phase::AtOptimum;
        let Some(last) = self.last.as_mut().filter(|_| may_retreat) else {
            return if is_finite { Ok(true) } else { Err(Diverged::Overflow) };
        };
        let rise = totals.earlier_deviance.unwrap_or(totals.deviance) - last.deviance;
        last.is_retried = !(is_finite && rise <= MOST_RISE * (totals.deviance + totals.curvature));
        if last.is_retried {
            last.share *= 0.5;
            add_scaled(&mut self.coef, -last.share, &last.change);
            self.pending = Some(Change::Along(-last.share));
        }
        Ok(!last.is_retried)
    }

    /// Returns whether the step is within the tolerance, or within rounding. `of_effects` is their own decrement.
    fn is_near(
        &mut self,
        step: &SlopeStep,
        of_effects: f64,
        within: &WithinSums,
        sums: &Sums,
        problem: &Problem,
    ) -> bool {
        let levels: usize = self.effects.kept().iter().sum();
        let unit = problem.unit_of_distance(
            sums,
            step.decrement + of_effects,
            (levels + step.factors.rank()).min(problem.moments.rows as usize / 2),
        );
        let of_terms: f64 =
            self.coef.iter().zip(within.squares).map(|(it, squares)| it * it * squares).sum();
        let rounding =
            RESIDUAL_ROUNDING.powi(2) * (self.first_deviance + of_terms + sums.totals.curvature);
        let most = problem.tolerance.powi(2) * unit;
        let is_running = |&term: &usize| {
            !self.is_least_squares()
                && step.change[term].abs() * problem.moments.terms[term].furthest
                    > RUNAWAY_ETA_CHANGE
        };
        let running = Vec::from_iter((1..step.change.len()).filter(is_running));
        // When a term loses its curvature, those that were running with it are separated too.
        if self.slopes.lost.iter().any(|it| !self.separated.contains(it)) {
            self.separated.extend(self.slopes.lost.iter().chain(&self.running));
        }
        let is_spent = |&term: &usize| {
            step.change[term].powi(2) * within.hessian(term, term) < SEPARATION_GAIN * unit
        };
        if running.iter().all(is_spent) {
            self.slopes.lost.extend(&running);
            self.separated.extend(&running);
        }
        self.running = running;
        if step.decrement + of_effects < unit.max(rounding) || self.is_least_squares() {
            self.phase = Phase::Closing;
        }
        // The effects are many, so it is their mean distance that must be within the tolerance.
        problem.tolerance > 0.0
            && self.running.is_empty()
            && self.slopes.is_settled
            && self.slopes.aliased.iter().all(|&it| self.coef[it] == 0.0)
            && step.decrement <= most.max(rounding)
            && of_effects
                <= (most * levels as f64)
                    .max(rounding)
                    .max(10.0 * RESOLUTION * sums.totals.deviance)
    }

    /// Returns the share of the step to take. A level's mean `eta` moves by its slope over its curvature.
    fn share(&self, incidence: &Incidence, sums: &AbsorbedSums, decrement: f64) -> f64 {
        let levels = incidence
            .weights
            .iter()
            .zip(&*sums.lines)
            .flat_map(|(weights, lines)| weights.iter().zip(lines.iter().step_by(sums.width)));
        let reach = levels
            .filter(|it| *it.0 > 0.0)
            .map(|(weight, slope)| (slope / weight).abs())
            .fold(0.0, f64::max);
        match &self.last {
            _ if self.is_least_squares() || self.last.is_none() => 1.0,
            Some(last)
                if self.phase == Phase::Closing
                    && last.share == 1.0
                    && RUNAWAY_RATIOS.contains(&(decrement / last.decrement).sqrt()) =>
            {
                RUNAWAY_STRIDE
            }
            _ => safe_share(reach),
        }
    }

    fn descend(
        &mut self,
        request: &Request,
        mut sums: Sums,
        problem: &Problem,
    ) -> Result<(), Diverged> {
        let (phase, cells) = (self.phase, std::mem::take(&mut sums.absorbed.cells));
        let incidence = self
            .incidence
            .take()
            .unwrap_or_else(|| Incidence::new(cells, &self.effects.sizes(), problem.watch).into());
        let AbsorbedSums { gram: Some(gram), gradient, squares, lines, width, .. } = &sums.absorbed
        else {
            return Err(Diverged::Overflow);
        };
        let left = Vec::from_iter(
            (0..*width)
                .map(|it| if it == CONSTANT { sums.totals.deviance } else { gram.get(it, it) }),
        );
        let task = Task {
            incidence: &incidence,
            lines,
            squares: &left,
            slack: if self.is_least_squares() { 0.0 } else { SLACK },
        };
        let projection = task.solve(&mut self.factor, problem);
        let (within, of_effects) = (
            WithinSums { gram, gradient, squares, explained: &projection.explained },
            projection.explained[0].max(0.0),
        );
        let step = self.slopes.step(&within, &self.coef, problem);
        let decrement = step.decrement + of_effects;

        if !decrement.is_finite() {
            return Err(if self.is_running_off { Diverged::Separated } else { Diverged::Overflow });
        }
        self.phase = Phase::Descending;
        let is_near = matches!(phase, Phase::AtOptimum)
            || (phase != Phase::Starting
                && self.is_near(&step, of_effects, &within, &sums, problem)
                && projection.is_whole);
        // A level of little weight may still be far from its place. If it runs on until it has none, it has no place.
        let may_run =
            !self.is_least_squares() && self.separated.is_empty() && phase != Phase::AtOptimum;
        let reach = projection
            .of_minors
            .iter()
            .step_by(*width)
            .filter(|_| may_run)
            .fold(0.0, |most: f64, it| most.max(it.abs()));
        if may_run && self.is_running_off && reach == 0.0 {
            return Err(Diverged::Separated);
        }
        self.is_running_off = reach > RUNAWAY_ETA_CHANGE
            && (std::mem::replace(&mut self.reach, reach) - reach).abs()
                < RUNAWAY_ETA_CHANGE * reach;
        let is_near = is_near && reach <= RUNAWAY_ETA_CHANGE;
        let share = if phase == Phase::AtOptimum {
            0.0
        } else if is_near {
            1.0
        } else {
            self.share(&incidence, &sums.absorbed, decrement)
        };
        add_scaled(&mut self.coef, share, &step.change);
        let deviance = (sums.totals.deviance
            - if is_near || self.is_least_squares() { share * decrement } else { 0.0 })
        .max(0.0);
        let of_slopes = dot(&self.coef, &within.times(&self.coef));
        self.within_r2 = Some(of_slopes / (of_slopes + deviance))
            .filter(|it| self.is_least_squares() && it.is_finite());
        self.deviance = Some(deviance);
        // The first step under a log link is not from the fit, and so need not be downhill from it.
        let most = if phase == Phase::Starting { f64::MAX } else { sums.totals.deviance };
        self.last = Some(LastStep {
            change: step.change.clone(),
            share,
            deviance: most,
            decrement,
            is_retried: false,
        });
        let slope_per_event = if self.objective.loss.has_unit_dispersion() {
            1.0
        } else {
            deviance / problem.moments.weight()
        } * self.objective.loss.information_rate();
        self.effects.note_expected(lines, *width, slope_per_event);
        // The cells of the first pass include those of the rows that are to be dropped.
        self.incidence = Some(incidence.clone())
            .filter(|_| self.is_least_squares() && !(phase == Phase::Listing && self.drops_rows));
        self.pending = Some(Change::Projected {
            incidence,
            lines: lines.clone(),
            of_minors: projection.of_minors.into(),
            step: step.change.clone(),
            share,
            is_final: self.is_least_squares(),
        });
        if is_near && phase != Phase::Listing {
            self.close(phase, request, (step, sums));
        }
        Ok(())
    }

    /// Ends a fit that is at its optimum, unless standard errors need more than a pass in this `phase` has given.
    fn close(&mut self, phase: Phase, request: &Request, (step, sums): (SlopeStep, Sums)) {
        let null = self.null.as_ref().filter(|it| it.is_fitted);
        self.phase = match (self.wanted, null) {
            (None, _) => Phase::Done,
            (Some((_, Some(_))), _) if step.most_explained > MOST_EXPLAINED => Phase::Closing,
            (Some(_), None) => Phase::Closing,
            _ if phase == Phase::Descending => Phase::Closing,
            (Some((Weighting::Expected, _)), _)
                if phase == Phase::Closing && !self.objective.loss.is_canonical() =>
            {
                Phase::AtOptimum
            }
            (Some(_), Some(null)) => {
                let mut lost = self.separated.clone();
                lost.sort_unstable();
                let levels = self
                    .effects
                    .kept()
                    .into_iter()
                    .enumerate()
                    .map(|(at, levels)| (levels, sums.absorbed.is_nested(at)))
                    .collect();
                self.information = Some(Information {
                    inverse: step.factors.into(),
                    structure: self.structure(),
                    lost,
                    deviance: self.deviance.unwrap_or(0.0),
                    null_deviance: null.deviance,
                    weight: sums.totals.weight,
                    fitness: sums.fitness,
                    absorption: Some(Absorption {
                        levels,
                        meat: sums.absorbed.meat,
                        clusters: sums.clusters,
                    }),
                    at_optimum: Request { absorbed: None, ..request.clone() },
                });
                Phase::Done
            }
        };
    }

    fn structure(&self) -> Structure {
        let mut structure =
            Structure::with_aliased([&[CONSTANT], &self.slopes.aliased[..]].concat());
        structure.is_complete = true;
        structure
    }
}

impl Solver for Absorbing {
    fn span(&self) -> Span {
        if self.phase == Phase::Listing && !self.is_least_squares() {
            Span::Survey
        } else {
            Span::Whole
        }
    }

    fn request(&self, _: &Share, layout: &Layout) -> Request {
        let closing =
            self.wanted.filter(|_| matches!(self.phase, Phase::Closing | Phase::AtOptimum));
        let sandwich = closing.and_then(|it| it.1);
        let absorbed = AbsorbedRequest {
            effects: self.effects.all.clone(),
            splits: self.effects.splits.clone(),
            known_width: self.effects.width,
            width: if self.phase == Phase::Listing {
                1 + layout.numeric.len()
            } else {
                layout.terms
            },
            linearised: match self.phase {
                _ if self.is_least_squares() => Linearised::AtFit,
                Phase::Listing => Linearised::Nowhere,
                Phase::Starting => Linearised::Halfway,
                _ => Linearised::AtFit,
            },
            drops_rows: self.drops_rows,
            wants_cells: self.incidence.is_none(),
            wants_meat: sandwich == Some(Sandwich::Rows),
        };
        let plain = self.objective.request(self.coef.clone(), GramKind::None);
        Request {
            absorbed: Some(absorbed),
            weighting: closing
                .filter(|_| self.phase == Phase::AtOptimum)
                .map_or(plain.weighting, |it| it.0),
            null: self.null.as_ref().filter(|_| self.wanted.is_some()).map(|it| it.intercept),
            wants_fitness: closing.is_some(),
            wants_clusters: sandwich == Some(Sandwich::Clusters),
            ..plain
        }
    }

    fn update(
        &mut self,
        request: &Request,
        mut sums: Sums,
        _: Coverage,
        problem: &Problem,
    ) -> Result<(), Diverged> {
        self.steps += u64::from(self.span().is_in_epoch());
        sums.absorbed.compact();
        self.null
            .iter_mut()
            .filter(|_| request.null.is_some())
            .for_each(|it| it.update(&sums.null, problem));
        if self.phase == Phase::Listing {
            self.list(&mut sums, problem);
            if !self.is_least_squares() {
                self.effects.start_from_rates(&sums.absorbed.lines);
                self.phase = Phase::Starting;
                return Ok(());
            }
        }
        if self.accepts(&sums)? { self.descend(request, sums, problem) } else { Ok(()) }
    }

    fn commit(&mut self) {
        self.pending.take().into_iter().for_each(|it| self.effects.apply(it));
        if self.phase == Phase::Done {
            self.effects.resize(1);
            self.incidence = None;
        }
    }

    fn drops_rows(&self) -> bool {
        self.drops_rows
    }

    fn start_from(&mut self, _: Coefficients, _: &Layout) -> Uptake {
        Uptake::Done
    }

    fn has_accepted(&self) -> bool {
        self.phase != Phase::AtOptimum && self.last.as_ref().is_none_or(|it| !it.is_retried)
    }

    fn table_bytes(&self) -> u64 {
        let keys: usize = self.effects.all.iter().map(|it| it.keys.bytes()).sum();
        if self.phase == Phase::Listing {
            0
        } else {
            (keys + AbsorbedSums::bytes_to_fit(&self.effects.sizes(), self.coef.len(), self.cells))
                as u64
        }
    }

    fn solving_bytes(&self) -> u64 {
        if self.phase == Phase::Listing {
            0
        } else {
            AbsorbedSums::bytes_to_solve(&self.effects.sizes(), self.cells) as u64
        }
    }

    fn steps(&self) -> u64 {
        self.steps
    }

    fn converged(&self) -> bool {
        self.phase == Phase::Done
    }

    fn expects_many_epochs(&self, _: u64) -> bool {
        !self.is_least_squares()
    }

    fn coef(&self) -> &[f64] {
        &self.coef
    }

    fn learnt(&self, _: &Layout) -> Option<Coefficients> {
        None
    }

    fn deviance(&self) -> Option<f64> {
        self.deviance
    }

    fn solution(&self, problem: &Problem) -> Solution {
        let mut coef = self.coef.clone();
        coef.resize(problem.layout.terms, 0.0);
        coef[CONSTANT] = self.effects.means.iter().sum();
        Solution {
            separated: self.separated.clone(),
            ..self.structure().solution(&coef, problem.layout)
        }
    }

    fn absorbed(&self, layout: &Layout) -> Option<Absorbed> {
        Some(self.effects.fitted(layout.shrunk.iter().map(|it| it.feature), self.within_r2))
    }

    fn take_information(&mut self) -> Option<AnyInformation> {
        self.information.take().map(|it| AnyInformation::Plain(it.into()))
    }
}
