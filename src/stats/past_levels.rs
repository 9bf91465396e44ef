//! What a quadratic gets wrong of earlier rows: the levels that had few events, or none.
//!
//! A night's events can multiply such a level's rate, and its curvature grows as fast. So each level
//! that moves that way gets the exponential's higher terms too. A separated level has nothing but the
//! exponential. The Hessian takes such a level's rows to have only the level and the constant.

use super::{Moment, Past, Sums, exp_remainder};
use crate::design::{CONSTANT, Layout};
use crate::linalg::{Triangle, add_scaled};
use crate::loss::Loss;

/// A level's curvature grows by at most e to this power, so that it stays finite.
const MOST_GROWTH: f64 = 30.0;

pub struct Levels<'a> {
    pub past: &'a Past,
    pub loss: Loss,
    /// How far the coefficients have moved since, and the Gram matrix's diagonal.
    pub change: &'a [f64],
    pub diagonal: &'a [f64],
    pub layout: &'a Layout,
}

/// Returns eᶻ − 1 − z − z²/2 and its first two derivatives, but with the second held from `most` on.
fn growth(z: f64, most: f64) -> [f64; 3] {
    let (within, beyond) = (z.min(most), (z - most).max(0.0));
    let (grown, remainder) = (within.exp_m1(), within * within * exp_remainder(within));
    let value = remainder - 0.5 * within * within + beyond * (remainder + 0.5 * grown * beyond);
    [value, remainder + grown * beyond, grown]
}

/// Returns eᶻ and its first two derivatives, but with the first held from `most` on.
fn exponential(z: f64, most: f64) -> [f64; 3] {
    let slope = z.min(most).exp();
    [slope * (1.0 + (z - most).max(0.0)), slope, slope]
}

impl Levels<'_> {
    /// Returns what a level adds to half the deviance, and to its slope and curvature. It has moved
    /// `apart` from its column's mean, and the rows as a whole have moved by `overall`.
    fn of_level(&self, term: usize, apart: f64, overall: f64) -> Option<[f64; 3]> {
        let Moment { weight, target, .. } = self.past.moments.terms[term];
        // A class's slope can't pass its weight, nor its curvature a quarter of that.
        let most = |size: f64| match self.loss.is_classification() {
            true => (weight / size).ln().max(0.0),
            false => MOST_GROWTH,
        };
        let (own, rate, shape) = match self.separated_slope(term) {
            Some(slope) => {
                let rate = self.loss.information_rate().copysign(slope);
                (slope * rate, rate, exponential(rate * (apart + overall), most(slope.abs())))
            }
            None => {
                let own = self.diagonal[term];
                let rate =
                    self.loss.curvature_rate_of_rows(self.past.gradient[term], target, weight);
                (rate * apart > 0.0 && own > 0.0)
                    .then(|| (own, rate, growth(rate * apart, most(4.0 * own))))?
            }
        };
        Some([own * shape[0] / (rate * rate), own * shape[1] / rate, own * shape[2]])
    }

    fn separated_slope(&self, term: usize) -> Option<f64> {
        let all = &self.past.separated;
        Some(all[all.binary_search_by_key(&term, |it| it.0).ok()?].1)
    }

    /// Adds to `sums`, and returns the rise in half the deviance.
    pub fn add_to(&self, sums: &mut Sums, overall: f64) -> f64 {
        if !self.loss.has_exponential_curvature() {
            return 0.0;
        }
        let (terms, overall) = (self.change.len(), if overall.is_finite() { overall } else { 0.0 });
        let (mut added, mut rise, mut of_all) = (Vec::new(), 0.0, 0.0);
        let mut add = |term: usize, apart: f64, gradient: &mut [f64]| {
            let Some([value, slope, curvature]) = self.of_level(term, apart, overall) else {
                return 0.0;
            };
            let (own, constant) = (term as u32, CONSTANT as u32);
            added.extend(
                [(own, own), (own, constant), (constant, constant)]
                    .map(|it| (it.0, it.1, curvature)),
            );
            (rise, gradient[term]) = (rise + value, gradient[term] + slope);
            of_all += self.separated_slope(term).map_or(0.0, |_| slope);
            slope
        };
        let (gradient, mut is_level) = (&mut sums.totals.gradient, vec![false; terms]);
        for all in self.layout.partitions() {
            let known = || all.iter().copied().filter(|&term| term < terms);
            let whole = known().map(|term| self.diagonal[term]).sum::<f64>().max(f64::MIN_POSITIVE);
            let mean: f64 = known().map(|it| self.diagonal[it] / whole * self.change[it]).sum();
            let pull: f64 = known().map(|term| add(term, self.change[term] - mean, gradient)).sum();
            known().for_each(|term| gradient[term] -= pull * self.diagonal[term] / whole);
            known().for_each(|term| is_level[term] = true);
        }
        for &(term, _) in self.past.separated.iter().filter(|it| !is_level[it.0]) {
            add(term, self.change[term], gradient);
        }
        if of_all != 0.0 && self.diagonal[CONSTANT] > 0.0 {
            let mut constant = vec![0.0; terms];
            constant[CONSTANT] = self.diagonal[CONSTANT].recip();
            add_scaled(gradient, of_all, &self.past.times(&constant));
        }
        let added = Triangle(added.into());
        sums.gram.iter_mut().for_each(|gram| gram.add_triangle(&added));
        rise
    }
}
