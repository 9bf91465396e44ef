//! What a quadratic gets wrong of earlier rows: the levels that had few events, or none.
//!
//! A night's events can multiply such a level's rate, and its curvature grows as fast. So each level
//! that moves that way gets the exponential's higher terms too. A separated level has nothing but the
//! exponential. Either is a function of how far the level's mean row has moved.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Moment, Past, Sums, exp_remainder};
use crate::design::{CONSTANT, Layout};
use crate::linalg::{Triangle, add_scaled};
use crate::loss::Loss;

/// A level's curvature grows by at most e to this power, so that it stays finite.
const MOST_GROWTH: f64 = 30.0;
/// The Hessian does without a growth of less than this share.
const LEAST_GROWTH: f64 = 0.02;
/// In the Hessian, a mean row with more terms than this is taken to have only the level and the constant.
const MOST_MEANS: usize = 128;

/// The terms that are not 0 in a level's rows, each with its mean there, weighted by their curvatures.
type Means = Vec<(usize, f64)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeparatedLevel {
    pub term: usize,
    /// The total slope of its rows, at the past's coefficients.
    pub slope: f64,
    pub means: Means,
}

impl SeparatedLevel {
    fn moved(&self, change: &[f64]) -> f64 {
        self.means.iter().map(|&(term, mean)| mean * change[term]).sum()
    }

    /// Returns the level without the rows that it shares with other levels that are `hidden`, which have no loss.
    fn without(&self, hidden: &[usize]) -> Self {
        let is_gone = |it: &&(usize, f64)| it.0 != self.term && hidden.binary_search(&it.0).is_ok();
        let (gone, means): (Means, Means) = self.means.iter().partition(is_gone);
        let left = (1.0 - gone.iter().map(|it| it.1).sum::<f64>()).max(f64::EPSILON);
        Self { term: self.term, slope: left * self.slope, means }
    }

    /// Returns these levels, given the `gradient` and the Gram matrix of the night's own rows. `earlier`
    /// has the past, and how far the coefficients are from its own.
    pub fn all(
        terms: impl Iterator<Item = usize>,
        (gradient, gram): (&[f64], &Triangle),
        earlier: Option<(&Past, Vec<f64>)>,
        loss: Loss,
    ) -> Vec<Self> {
        let levels = mean_rows(terms, gram).into_iter().map(|(term, means)| {
            let mut parts = vec![Self { term, slope: gradient[term], means }];
            if let Some((past, change)) = &earlier
                && let Some(was) = past.separated_level(term)
            {
                let rate = loss.information_rate().copysign(was.slope);
                parts.push(Self {
                    slope: was.slope * (rate * was.moved(change)).min(MOST_GROWTH).exp(),
                    ..was.clone()
                });
            }
            let (slope, mut means) =
                (parts.iter().map(|it| it.slope).sum::<f64>(), BTreeMap::new());
            for part in &parts {
                part.means.iter().for_each(|&(at, mean)| {
                    *means.entry(at).or_default() += mean * part.slope / slope
                });
            }
            Self { term, slope, means: means.into_iter().collect() }
        });
        levels.filter(|it| it.slope.is_normal()).collect()
    }
}

fn mean_rows(terms: impl Iterator<Item = usize>, gram: &Triangle) -> BTreeMap<usize, Means> {
    let mut lines = BTreeMap::from_iter(terms.map(|term| (term, Means::new())));
    let mut is_wanted = vec![false; lines.last_key_value().map_or(0, |it| it.0 + 1)];
    lines.keys().for_each(|&term| is_wanted[term] = true);
    for (row, column, entry) in gram.entries().take(if lines.is_empty() { 0 } else { usize::MAX }) {
        for (own, other) in
            [(row, column), (column, row)].into_iter().take(1 + usize::from(row != column))
        {
            if is_wanted.get(own) == Some(&true) {
                lines.entry(own).or_default().push((other, entry));
            }
        }
    }
    for (term, line) in &mut lines {
        let own: f64 = line.iter().filter(|it| it.0 == *term).map(|it| it.1).sum();
        line.iter_mut().for_each(|it| it.1 /= own);
        line.retain(|it| it.1.is_finite());
    }
    lines
}

impl Past {
    fn separated_level(&self, term: usize) -> Option<&SeparatedLevel> {
        Some(&self.separated[self.separated.binary_search_by_key(&term, |it| it.term).ok()?])
    }
}

pub struct Levels<'a> {
    pub past: &'a Past,
    pub loss: Loss,
    /// The levels that are still separated, in ascending order.
    pub hidden: &'a [usize],
    /// How far the coefficients have moved since, the Gram matrix times that, and its diagonal.
    pub change: &'a [f64],
    pub product: &'a [f64],
    pub diagonal: &'a [f64],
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
    /// Returns the logarithm of how many times `size` may grow. A class's slope can't pass its weight.
    fn most(&self, term: usize, size: f64) -> f64 {
        match self.loss.is_classification() {
            true => (self.past.moments.terms[term].weight / size).ln().clamp(0.0, MOST_GROWTH),
            false => MOST_GROWTH,
        }
    }

    /// Adds to `sums`, and returns the rise in half the deviance. If the separated levels `are_apart`, each
    /// one's slope goes to its own term alone.
    pub fn add_to(&self, sums: &mut Sums, layout: &Layout, are_apart: bool) -> f64 {
        if !self.loss.has_exponential_curvature() {
            return 0.0;
        }
        let (past, gradient, mut rise, mut added) =
            (self.past, &mut sums.totals.gradient, 0.0, Vec::new());
        let mut add_curvature = |term: usize, means: &[(usize, f64)], curvature: f64| {
            let short = [(CONSTANT, 1.0), (term, 1.0)];
            let means = if means.len() <= MOST_MEANS { means } else { &short };
            for &(row, x) in means {
                let lower = means.iter().filter(|it| it.0 <= row);
                added.extend(
                    lower.map(|&(column, y)| (row as u32, column as u32, curvature * x * y)),
                );
            }
        };
        for level in
            past.separated.iter().map(|it| it.without(if are_apart { &[] } else { self.hidden }))
        {
            let SeparatedLevel { term, slope, means } = &level;
            let rate = self.loss.information_rate().copysign(*slope);
            let shape = exponential(rate * level.moved(self.change), self.most(*term, slope.abs()));
            rise += slope * shape[0] / rate;
            let reached = means.iter().filter(|it| !are_apart || it.0 == *term);
            reached.for_each(|&(at, mean)| gradient[at] += slope * shape[1] * mean);
            if sums.gram.is_some() && shape[2] > f64::EPSILON {
                add_curvature(*term, means, slope * rate * shape[2]);
            }
        }

        let (mut pulls, mut grown) = (vec![0.0; self.change.len()], BTreeMap::new());
        let overall = self.product[CONSTANT] / self.diagonal[CONSTANT];
        let is_known =
            |&term: &usize| layout.is_indicator(term) && past.separated_level(term).is_none();
        for term in (0..self.change.len())
            .filter(is_known)
            .filter(|&it| self.diagonal[it] > 0.0 && !are_apart)
        {
            let (Moment { weight, target, .. }, own) =
                (past.moments.terms[term], self.diagonal[term]);
            let rate = self.loss.curvature_rate_of_rows(past.gradient[term], target, weight);
            let moved = rate * (self.product[term] / own - overall);
            if moved > 0.0 {
                let shape = growth(moved, self.most(term, 4.0 * own));
                rise += own * shape[0] / (rate * rate);
                pulls[term] = shape[1] / rate;
                pulls[CONSTANT] -= pulls[term] * own / self.diagonal[CONSTANT];
                grown.extend((shape[2] > LEAST_GROWTH).then_some((term, own * shape[2])));
            }
        }
        add_scaled(gradient, 1.0, &past.times(&pulls));
        if let Some(gram) = &mut sums.gram {
            for (term, means) in mean_rows(grown.keys().copied(), &past.gram) {
                add_curvature(term, &means, grown[&term]);
            }
            gram.add_triangle(&Triangle(added.into()));
        }
        rise
    }
}
