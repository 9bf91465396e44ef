//! Cross-validation in the passes of one fit.
//!
//! Each pass sums every fold apart, at the fit's coefficients. That gives each fold's fit and its held-out loss at any
//! strength, as quadratics, which for least squares are exact. The fit then takes the best strength, and so moves the
//! next pass to where the quadratics matter. A fold's fit that is too far from there to be trusted becomes a
//! *trial*: the next pass sums its own gradient and its real held-out loss.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::fold_fit::{FoldFit, Solved};
use super::{Auto, Path, PathPoint};
use crate::design::{CONSTANT, Layout};
use crate::linalg::{Gram, difference};
use crate::solver::{Alone, Crew, ElasticNet, Problem};
use crate::stats::{FoldRequest, Moments, Sums};

/// A quadratic is trusted up to this [`FoldFit::distance`].
const TRUST_RADIUS: f64 = 0.05;
/// A trial's quadratic may also change the loss by no more than this share, since its curvature is only near the truth.
const MOST_EXTRAPOLATION: f64 = 5e-4;
/// This many strengths on each side of the best get trials if they need them, at any cost.
const REACH: usize = 2;
/// Others get them too. In a narrow model that is while a pass sums at most so many rows for them, in so much memory.
const TRIAL_ROWS: u64 = 1 << 23;
const TRIAL_BYTES: u64 = 16 << 20;
/// A model is narrow if it has at most so many numeric columns, and this much memory holds its Gram matrix. That then
/// costs little more than its gradient, and each trial has its own.
const MOST_NARROW_COLUMNS: usize = 64;
pub const MOST_TRIAL_GRAM_BYTES: u64 = 1 << 18;
/// Those others are followed for this many passes, and the ones beside the best for this many.
const PASSES_FOR_OTHERS: u32 = 4;
const MOST_PASSES: u32 = 12;
/// A new strength may need two passes to be trusted, so gaps in the path are halved only in this many.
const PASSES_FOR_HALVING: u32 = 3;
/// The share of a loss that rounding may leave in a quadratic.
const RESOLUTION: f64 = 1e-9;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CrossValidation {
    pub auto: Auto,
    pub path: Option<Path>,
    /// Each fold's moments, once it has been summed.
    moments: Vec<Moments>,
    /// By their place on the path, the trials of the folds that have rows.
    trials: BTreeMap<i32, Vec<Vec<f64>>>,
    /// The places whose losses need no more work.
    known: BTreeSet<i32>,
    passes: u32,
    is_narrow: bool,
    pub is_settled: bool,
}

fn is_narrow(layout: &Layout) -> bool {
    layout.numeric.len() <= MOST_NARROW_COLUMNS
        && Gram::bytes(1, layout.terms, usize::MAX) as u64 <= MOST_TRIAL_GRAM_BYTES
}

/// Returns whether the folds' fits at one strength are too far from any sums for their loss to be trusted.
fn is_rough(all: &[Solved]) -> bool {
    let total = |of: fn(&Solved) -> f64| all.iter().map(of).sum::<f64>();
    !(all.iter().all(|it| it.moved <= TRUST_RADIUS)
        && total(|it| it.extrapolated).abs() <= MOST_EXTRAPOLATION * total(|it| it.held_out.0))
}

impl CrossValidation {
    pub fn new(auto: Auto) -> Self {
        Self {
            auto,
            path: None,
            moments: Vec::new(),
            trials: BTreeMap::new(),
            known: BTreeSet::new(),
            passes: 0,
            is_narrow: false,
            is_settled: false,
        }
    }

    /// Returns the folds that have rows.
    fn folds(&self) -> Vec<usize> {
        (0..self.moments.len()).filter(|&it| self.moments[it].rows > 0).collect()
    }

    pub fn request(&self) -> Option<FoldRequest> {
        let trials =
            self.trials.values().flat_map(|all| self.folds().into_iter().zip(all.iter().cloned()));
        let (count, wants_moments) = (self.auto.folds, self.moments.is_empty());
        (!self.is_settled).then(|| FoldRequest {
            count,
            wants_moments,
            trials: trials.collect(),
            has_trial_grams: self.is_narrow,
        })
    }

    /// Returns the penalty for the sample, whose Gram matrix this is. Its terms together may move `eta` about as far as one row's noise.
    pub fn provisional(&self, gram: &Gram, problem: &Problem) -> ElasticNet {
        let curvature = gram.get(CONSTANT, CONSTANT) / problem.moments.weight();
        self.auto.provisional(
            curvature * problem.layout.numeric.len().max(1) as f64 / problem.moments.rows as f64,
        )
    }

    /// Takes the sums of a pass at `anchor`, and returns the best penalty so far.
    pub fn choose(
        &mut self,
        sums: &Sums,
        anchor: &[f64],
        problem: &Problem,
        crew: &dyn Crew,
    ) -> Option<ElasticNet> {
        if self.moments.is_empty() {
            self.moments = sums.folds.folds.iter().map(|it| it.1.clone()).collect();
        }
        let (folds, own) = (self.folds(), |fold: usize| &sums.folds.folds[fold].0);
        let fit = |left_out: Option<usize>| {
            let training = folds
                .iter()
                .filter(|&&it| Some(it) != left_out)
                .map(|&it| (own(it), &self.moments[it]));
            FoldFit::new(training, left_out.map(own), anchor, problem)
        };
        // The last fit is to all the rows.
        let mut fits =
            folds.iter().copied().map(Some).chain([None]).map(fit).collect::<Option<Vec<_>>>()?;
        // A sparse factor takes more memory than is set aside for a helper.
        let crew = if sums.gram.as_ref()?.is_full() { crew } else { &Alone };
        let mut path =
            self.path.take().unwrap_or_else(|| self.first_path(fits[folds.len()].ranges()));
        self.is_narrow = is_narrow(problem.layout);
        let mut due =
            Vec::from_iter(path.points.keys().rev().copied().filter(|it| !self.known.contains(it)));
        let (mut solved, may_halve) =
            (BTreeMap::<i32, Vec<Solved>>::new(), self.passes < PASSES_FOR_HALVING);
        while let Some(place) = due.pop().or_else(|| path.next(may_halve)) {
            let penalty = path.penalty(place);
            let all = self.solve((place, penalty), &mut fits, &solved, sums, crew);
            let counted = all.get(folds.len()).map_or(anchor, |it| &it.coef);
            let nonzero = problem
                .layout
                .order
                .iter()
                .filter(|&&it| it != CONSTANT && counted[it] != 0.0)
                .count();
            let held_out = Vec::from_iter(all[..folds.len()].iter().map(|it| it.held_out));
            path.points.insert(
                place,
                PathPoint::new(penalty, &held_out, nonzero as u64, is_rough(&all[..folds.len()])),
            );
            solved.insert(place, all);
            if !problem.watch.goes_on() {
                return None;
            }
        }
        let best = path.best();
        let from =
            solved.get(&best).and_then(|it| it.get(folds.len())).map_or(anchor, |it| &it.coef);
        let next_anchor = fits[folds.len()].solve(path.penalty(best), Some(from)).coef;
        let (is_rough, near) =
            (|place: &i32| path.points[place].approximate, path.near_best(REACH));
        // Solving is slow for many terms, so there a loss that can't be the least is left rough.
        let is_known = |it: &&i32| {
            !near.contains(it) && (!is_rough(it) || (!self.is_narrow && path.is_out_of_reach(**it)))
        };
        self.known.extend(self.trials.keys().filter(is_known));
        let is_far = |place: &i32| {
            let mut all = fits.iter().zip(&solved[place][..folds.len()]);
            self.trials.contains_key(place)
                || all.any(|(fit, it)| {
                    fit.distance(&difference(&it.coef, &next_anchor)) > TRUST_RADIUS
                })
        };
        let places = self.affordable(
            solved.keys().copied().filter(|it| !self.known.contains(it) && is_far(it)).collect(),
            &path,
            problem,
        );
        path.near_best(REACH)
            .iter()
            .filter(|it| is_rough(it))
            .for_each(|it| _ = self.known.remove(it));

        self.passes += 1;
        let is_sure = !path.near_best(1).iter().any(is_rough)
            && (self.passes >= PASSES_FOR_OTHERS || !places.iter().any(is_rough));
        self.is_settled = is_sure || self.passes >= MOST_PASSES;
        let trials = solved.into_iter().filter(|it| !self.is_settled && places.contains(&it.0));
        self.trials = trials
            .map(|(place, all)| {
                (place, all.into_iter().take(folds.len()).map(|it| it.coef).collect())
            })
            .collect();
        Some(self.path.insert(path).penalty(best))
    }

    /// Returns each fold's fit at one place. Under a lasso the fit to all the rows follows, for its count of zeros.
    fn solve(
        &self,
        (place, penalty): (i32, ElasticNet),
        fits: &mut [FoldFit],
        solved: &BTreeMap<i32, Vec<Solved>>,
        sums: &Sums,
        crew: &dyn Crew,
    ) -> Vec<Solved> {
        let (folds, nearest) =
            (fits.len() - 1, solved.iter().min_by_key(|it| it.0.abs_diff(place)).map(|it| it.1));
        let trials = self
            .trials
            .iter()
            .zip(sums.folds.trials.chunks(folds))
            .min_by_key(|it| it.0.0.abs_diff(place));
        let wanted = fits.iter_mut().enumerate().take(folds + usize::from(penalty.l1 > 0.0));
        crew.map(wanted.collect(), |(at, fit)| {
            let trial = trials
                .filter(|_| at < folds)
                .map(|((&own, tried), sums)| (own, &tried[at], &sums[at]));
            if let Some((_, tried, sums)) = trial.filter(|it| it.0 == place) {
                return fit.refine(penalty, tried, sums);
            }
            // The trial at another place may be nearer than the anchor.
            let own = fit.solve(penalty, nearest.map(|it| &it[at].coef[..]));
            let trial = trial.filter(|it| {
                own.moved > TRUST_RADIUS && fit.distance(&difference(&own.coef, it.1)) < own.moved
            });
            trial
                .map(|(_, tried, sums)| fit.refine(penalty, tried, sums))
                .filter(|it| it.moved.is_finite())
                .unwrap_or(own)
        })
    }

    /// Returns those of `places` that are to have trials.
    fn affordable(&self, mut places: Vec<i32>, path: &Path, problem: &Problem) -> Vec<i32> {
        let of_a_trial = 2 * Gram::bytes(1, problem.layout.terms, usize::MAX) as u64;
        let trials = match self.is_narrow {
            true => (TRIAL_ROWS / problem.moments.rows).min(TRIAL_BYTES / of_a_trial),
            // So many gradients cost no more than the Gram matrix does.
            false => problem.layout.numeric.len() as u64 / 4,
        };
        let (best, near, mut rank) = (path.best(), path.near_best(REACH), 0..);
        places.sort_by_key(|it| (!self.trials.contains_key(it), it.abs_diff(best)));
        places.retain(|it| {
            rank.next() < Some(trials / self.folds().len() as u64) || near.contains(it)
        });
        places
    }

    fn first_path(&self, [lasso, ridge]: [[f64; 2]; 2]) -> Path {
        match self.auto {
            Auto { l1: false, .. } => Path::new(self.auto, ridge, 2, RESOLUTION),
            Auto { l2: false, .. } => Path::new(self.auto, lasso, 4, RESOLUTION),
            _ => Path::new(self.auto, [lasso[0], lasso[1].min(ridge[1])], 4, RESOLUTION),
        }
    }
}
