//! A file's sums at coefficients other than those that it was read with, and how wrong they may be.
//!
//! Errors are squared lengths of the error in the gradient, measured by the inverse of the file's
//! Gram matrix. Their sum over the files, in units of the dispersion, bounds the squared error of
//! the fit in standard errors.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::design::{CONSTANT, Layout};
use crate::encode::{Portion, Terms};
use crate::linalg::Gram;
use crate::loss::Loss;
use crate::solver::inverse_form;
use crate::stats::{Accumulator, Movement, Sums, exp_remainder, same_terms};

/// The rounding error that moving least squares sums leaves, as a share of the move, with a wide
/// margin for columns that are nearly collinear.
const ROUNDING: f64 = 3e-12;
/// The row that lies furthest out is taken to have up to this many times the mean curvature.
const HEAVIEST_ROW: f64 = 30.0;
/// A level that moves this far has become separated, or has stopped being separated.
const SEPARATING_MOVE: f64 = 30.0;
/// A level that moves less than this gains nothing from being moved by itself.
const LEAST_LEVEL_MOVE: f64 = 0.01;
/// Two levels whose indicators are more closely correlated than this count as collinear.
const MOST_CORRELATION: f64 = 0.5;
/// A Gram matrix that is wanted without the gradient is good enough until `eta` has moved this far.
const MAX_ETA_CHANGE: f64 = 0.1;

/// What the cache keeps for one file.
#[derive(Clone, Serialize, Deserialize)]
pub struct CacheEntry {
    pub portion: Portion,
    /// The intercept at which the entry's null model was summed.
    pub null: f64,
}

#[derive(Clone, Copy, Default)]
pub struct ErrorBound {
    /// The error from single levels and rows that have moved far. This estimate is near the truth.
    known: f64,
    /// The error from the spread of the other rows' moves. The true error depends on how skewed
    /// those moves are.
    rough: f64,
}

impl ErrorBound {
    pub fn nominal(self) -> f64 {
        self.known + self.rough
    }

    /// Returns the error, given the `ratio` of real errors to nominal ones so far.
    pub fn error(self, ratio: f64) -> f64 {
        let error = self.known.max(ratio * self.nominal());
        if self.nominal().is_nan() { f64::INFINITY } else { error }
    }
}

impl CacheEntry {
    /// Returns the change from the entry's coefficients to `coef`, among which its terms are at
    /// `places`.
    fn change(&self, coef: &[f64], places: &[usize]) -> Vec<f64> {
        let to = places.iter().map(|&term| coef.get(term).copied().unwrap_or(0.0));
        to.zip(&self.portion.coef).map(|(to, from)| to - from).collect()
    }

    /// Moves the entry's sums to `coef`, and its null model's sums to the intercept `null`. Returns
    /// a bound on the error.
    pub fn extrapolate(
        &mut self,
        coef: &[f64],
        null: f64,
        places: &[usize],
        terms: &Terms,
        loss: Loss,
    ) -> ErrorBound {
        let mut change = self.change(coef, places);
        let is_unmoved = change.iter().all(|&it| it == 0.0);
        let (of_rates, reweighed) = self.move_levels(&mut change, terms, loss);
        let rate = loss.curvature_rate(self.portion.moments.mean_target());
        self.portion.sums.null.extrapolate(null - self.null, rate);
        let Some(gram) = &self.portion.sums.gram else { return ErrorBound::default() };
        let moved = Movement::new(gram, &change);
        let bound = match loss.is_least_squares() {
            true => {
                let sizes = change.iter().enumerate().map(|(at, it)| it * it * gram.get(at, at));
                ErrorBound { known: ROUNDING * ROUNDING * sizes.sum::<f64>(), rough: 0.0 }
            }
            false => {
                let ErrorBound { known, rough } = self.bound(&change, &moved, terms, loss);
                let variance = (moved.mean_square - moved.mean * moved.mean).max(0.0);
                ErrorBound { known: known + of_rates + reweighed * variance, rough }
            }
        };
        let sums = &mut self.portion.sums;

        if is_unmoved {
            return ErrorBound::default();
        }
        sums.extrapolate(&change, &moved, rate);
        sums.totals.slack = (bound.nominal() * moved.weight * moved.mean_square).sqrt();
        if sums.is_finite() { bound } else { ErrorBound { known: f64::INFINITY, rough: 0.0 } }
    }

    /// Moves by itself each level that has moved far, as one with few events does from run to run,
    /// and takes that move out of `change`. Returns the error from the levels' curvature rates, and
    /// the weight whose place in the Gram matrix is now an estimate.
    fn move_levels(&mut self, change: &mut [f64], terms: &Terms, loss: Loss) -> (f64, f64) {
        let levels = Vec::from_iter(
            self.portion.indicators(terms).filter(|_| loss.has_exponential_curvature()),
        );
        let (sums, moments, mut errors) =
            (&mut self.portion.sums, &self.portion.moments, (0.0, 0.0));
        let mut step = |sums: &mut Sums, change: &mut [f64], term: usize, by: f64| {
            let (level, weight) =
                (moments.terms[term], sums.gram.as_ref().map_or(0.0, |it| it.get(term, term)));
            let rate =
                loss.curvature_rate_of_rows(sums.totals.gradient[term], level.target, level.weight);
            let rate_error = loss.curvature_rate_error(weight / level.weight);
            if weight > 0.0
                && by.abs() > LEAST_LEVEL_MOVE
                && (by.abs() < SEPARATING_MOVE || loss.is_curvature_the_mean())
            {
                let factor = sums.move_level(term, by, rate, &level);
                change[term] -= by;
                if rate_error > 0.0 {
                    errors.0 += weight * (rate_error * by * by * exp_remainder(by.abs())).powi(2);
                }
                errors.1 += weight * (factor - 1.0).abs() * (1.0 - factor.min(factor.recip()));
            }
        };
        // Separating moves go first, as they would drown the mean move of the other rows.
        for &term in &levels {
            if change[term].abs() > SEPARATING_MOVE {
                step(sums, change, term, change[term]);
            }
        }
        let mean = |sums: &Sums, change: &[f64], term: usize| {
            let of = |gram: &Gram| {
                (0..change.len()).map(|at| gram.get(term, at) * change[at]).sum::<f64>()
                    / gram.get(term, term)
            };
            sums.gram.as_ref().map_or(0.0, of)
        };
        let overall = mean(sums, change, CONSTANT);
        for &term in &levels {
            let by = mean(sums, change, term) - overall;
            step(sums, change, term, by);
        }
        errors
    }

    fn bound(&self, change: &[f64], moved: &Movement, terms: &Terms, loss: Loss) -> ErrorBound {
        let sums = &self.portion.sums;
        let (moments, curvature) =
            (&self.portion.moments, |term| sums.gram.as_ref().map_or(0.0, |it| it.get(term, term)));
        // Huber's curvatures change as residuals cross delta.
        let is_stepped = loss.has_stepped_curvature();
        let steepness =
            if is_stepped { (sums.totals.weight / sums.totals.clipped).sqrt() } else { 1.0 };
        let remainder =
            |by: f64| (steepness * by * by * exp_remainder(steepness * by.abs())).powi(2);

        let (mut of_levels, mut is_level) = (0.0, vec![false; change.len()]);
        for term in self.portion.indicators(terms) {
            let weight = if is_stepped { moments.terms[term].weight } else { curvature(term) };
            if !is_stepped && change[term].abs() > SEPARATING_MOVE {
                of_levels = f64::INFINITY;
            } else if curvature(term) > 0.0 {
                of_levels += weight * remainder(moved.product[term] / curvature(term) - moved.mean);
            }
            is_level[term] = true;
        }
        let heaviest = HEAVIEST_ROW * moved.weight / moments.rows as f64;
        let of_a_row = (CONSTANT + 1..change.len()).filter(|&term| !is_level[term]).map(|term| {
            let furthest = moments.terms[term].furthest;
            heaviest.min(curvature(term) / furthest.powi(2)) * remainder(change[term] * furthest)
        });
        let shared = if loss.has_one_curvature_rate() { moved.mean * moved.mean } else { 0.0 };
        let weight = if is_stepped { sums.totals.weight } else { moved.weight };
        ErrorBound {
            known: of_levels + of_a_row.fold(0.0, f64::max),
            rough: weight * remainder((moved.mean_square - shared).max(0.0).sqrt()),
        }
    }

    /// Returns how wrong the furthest row of each numeric term may leave that term's curvature at `coef`, where that is
    /// over the `share` of the file's own. Such a row can move far while the gradient hardly does.
    pub fn curvature_errors(&self, coef: &[f64], loss: Loss, share: f64) -> Vec<(usize, f64)> {
        let Portion { sums, moments, coef: from, .. } = &self.portion;
        let gram = sums.gram.as_ref().filter(|_| loss.has_exponential_curvature());
        let error = move |term: usize| {
            let (gram, furthest) = (gram?, moments.terms[term].furthest);
            let (own, heaviest) = (
                gram.get(term, term),
                HEAVIEST_ROW * gram.get(CONSTANT, CONSTANT) / moments.rows as f64,
            );
            let moved = (coef.get(term)? - from[term]).abs() * furthest;
            Some((term, own.min(heaviest * furthest * furthest) * moved.exp_m1()))
                .filter(|it| it.1 > share * own)
        };
        self.portion.numeric_terms().filter_map(error).collect()
    }

    /// Returns the run's terms for the levels that have moved far enough for their places in the Gram matrix to be only estimates.
    pub fn moved_levels(&self, coef: &[f64], places: &[usize], terms: &Terms) -> Vec<usize> {
        let change = self.change(coef, places);
        self.portion
            .indicators(terms)
            .filter(|&it| change[it].abs() > LEAST_LEVEL_MOVE)
            .map(|it| places[it])
            .collect()
    }

    /// Moves an entry that is wanted for its Gram matrix alone, and returns whether that matrix
    /// holds at `coef`. The logarithms of its rows' weights rise with `eta` at up to this `rate`.
    pub fn follow(&mut self, coef: &[f64], places: &[usize], terms: &Terms, rate: f64) -> bool {
        let change = self.change(coef, places);
        let sums = &mut self.portion.sums;
        let rounded = sums.precise.as_ref().map(|gram| gram.rounded());
        let Some(gram) = rounded.as_ref().or(sums.gram.as_ref()) else { return true };
        let moved = Movement::new(gram, &change);
        sums.gram.iter_mut().for_each(|gram| gram.scale((rate * moved.mean).exp()));
        let mut levels = self.portion.indicators(terms);
        rate == 0.0
            || (rate * moved.mean_square.sqrt() <= MAX_ETA_CHANGE
                && levels.all(|it| change[it].abs() < SEPARATING_MOVE))
    }
}

/// Returns the levels that share most of their rows with a level of another column. Their standard errors rest on the
/// other rows, which moving a level as a whole does not follow.
pub fn collinear_levels(gram: &Gram, layout: &Layout) -> HashSet<usize> {
    let total = gram.get(CONSTANT, CONSTANT);
    let covariance = |a, b| gram.get(a, b) - gram.get(a, a) * gram.get(b, b) / total;
    let are_collinear =
        |a, b| covariance(a, b) > MOST_CORRELATION * (covariance(a, a) * covariance(b, b)).sqrt();
    let levels = Vec::from_iter(
        (0..gram.terms()).filter(|&it| layout.is_indicator(it) && covariance(it, it) > 0.0),
    );
    levels
        .iter()
        .copied()
        .filter(|&a| levels.iter().any(|&b| a != b && are_collinear(a, b)))
        .collect()
}

/// The extrapolations that have been compared with the rows.
#[derive(Default)]
pub struct ErrorChecks {
    pub count: usize,
    /// Sums whose gradient holds the extrapolations' errors. Errors that are mere noise cancel
    /// here, as they do in the fit.
    errors: Sums,
    nominal: f64,
}

impl ErrorChecks {
    /// Records the error of one extrapolation. The terms of `extrapolated` are at `places` among
    /// those of `real`.
    pub fn add(
        &mut self,
        (extrapolated, bound): (&Sums, ErrorBound),
        places: &[usize],
        real: &Sums,
    ) {
        if real.is_finite() && bound.nominal().is_normal() {
            self.errors.merge(real.clone(), &same_terms(real.totals.gradient.len()));
            places
                .iter()
                .zip(&extrapolated.totals.gradient)
                .for_each(|(&at, it)| self.errors.totals.gradient[at] -= it);
            (self.count, self.nominal) = (self.count + 1, self.nominal + bound.nominal());
        }
    }

    /// Returns the ratio of the real errors to the nominal ones.
    pub fn ratio(&mut self, layout: Layout) -> Option<f64> {
        self.errors.grow(layout.terms);
        let real = inverse_form(self.errors.gram.clone()?, layout, &self.errors.totals.gradient);
        Some(real / self.nominal).filter(|it| it.is_finite())
    }
}
