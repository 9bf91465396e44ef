//! The strengths that a cross-validation tries, and the one that it chooses.
//!
//! It sweeps a range from strong to weak, extends an end until the loss there is clearly not the least, and then halves
//! the gaps beside the best. A strength is known by its *place*, which rises as it gets weaker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::solver::ElasticNet;

const PLACES_PER_DECADE: i32 = 16;
/// A sweep has at most this many strengths.
const MOST_SWEPT: i32 = 30;
/// An end is extended by up to this many places.
const MOST_EXTENSION: i32 = 8 * PLACES_PER_DECADE;
/// A loss that is above the least by this share is clearly worse.
const CLEARLY_WORSE: f64 = 1e-3;
/// A sweep ends once this many strengths running have been worse than the best by this share.
const OVERFITTED: (usize, f64) = (3, 0.05);
/// A gap beside the best is halved while the loss across it rises by more than this share.
const MOST_RISE: f64 = 3e-4;

/// Which strengths are to be chosen, and by how many folds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Auto {
    pub l1: bool,
    pub l2: bool,
    /// The strength that is not chosen, if there is one.
    pub given: ElasticNet,
    pub folds: usize,
}

impl Auto {
    pub fn at(self, strength: f64) -> ElasticNet {
        let pick = |is_auto, given| if is_auto { strength } else { given };
        ElasticNet { l1: pick(self.l1, self.given.l1), l2: pick(self.l2, self.given.l2) }
    }

    /// Returns a penalty to fit under until one has been chosen.
    pub fn provisional(self, ridge: f64) -> ElasticNet {
        ElasticNet { l2: self.given.l2 + if ridge.is_normal() { ridge } else { 1.0 }, ..self.given }
    }
}

/// One strength of the penalty that cross-validation tried.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PathPoint {
    /// The strength of the L1 penalty.
    pub l1: f64,
    /// The strength of the L2 penalty.
    pub l2: f64,
    /// The mean loss of the rows, each scored by the fit that lacked its fold.
    pub loss: f64,
    /// The standard error of that loss, from the spread of the folds.
    pub std_error: f64,
    /// The number of coefficients that are not 0, other than the intercept.
    pub nonzero: u64,
    /// Whether real refits may give a visibly different loss, as they can far from the chosen strength.
    pub approximate: bool,
}

impl PathPoint {
    /// `folds` has each fold's total loss and total weight.
    pub(crate) fn new(
        ElasticNet { l1, l2 }: ElasticNet,
        folds: &[(f64, f64)],
        nonzero: u64,
        approximate: bool,
    ) -> Self {
        let weight: f64 = folds.iter().map(|it| it.1).sum();
        let loss = folds.iter().map(|it| it.0).sum::<f64>() / weight;
        let spread: f64 =
            folds.iter().map(|&(total, own)| own / weight * (total / own - loss).powi(2)).sum();
        let std_error = (spread / (folds.len().max(2) - 1) as f64).sqrt();
        Self {
            l1,
            l2,
            loss: if std_error.is_finite() { loss } else { f64::INFINITY },
            std_error,
            nonzero,
            approximate,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Path {
    auto: Auto,
    /// The strength at place 0, where the sweep starts.
    top: f64,
    stride: i32,
    last_swept: i32,
    /// Losses that differ by less than this share are as good as equal.
    resolution: f64,
    pub points: BTreeMap<i32, PathPoint>,
}

impl Path {
    /// Returns a path that is to sweep from `top` down to `bottom`, with about so many strengths for each power of ten.
    pub fn new(auto: Auto, [top, bottom]: [f64; 2], per_decade: i32, resolution: f64) -> Self {
        let (top, stride) =
            (if top.is_normal() { top } else { 1.0 }, PLACES_PER_DECADE / per_decade);
        let strides = ((top / bottom).log10() * f64::from(per_decade)).round() as i32;
        Self {
            auto,
            top,
            stride,
            last_swept: stride * strides.clamp(2, MOST_SWEPT),
            resolution,
            points: BTreeMap::new(),
        }
    }

    pub fn penalty(&self, place: i32) -> ElasticNet {
        let exact = self.top * 10f64.powf(-f64::from(place) / f64::from(PLACES_PER_DECADE));
        // Three digits are enough to tell the strengths apart, and can be typed.
        self.auto.at(format!("{exact:.2e}").parse().unwrap_or(exact))
    }

    fn are_equal(&self, a: &PathPoint, b: &PathPoint) -> bool {
        (a.loss - b.loss).abs() <= self.resolution * a.loss.abs().min(b.loss.abs())
    }

    /// Returns the place that has the least loss. An end gives way to a neighbour that is as good.
    pub fn best(&self) -> i32 {
        let all = Vec::from_iter(&self.points);
        let Some(least) = (0..all.len()).min_by(|&a, &b| all[a].1.loss.total_cmp(&all[b].1.loss))
        else {
            return 0;
        };
        let inner = if all.len() > 2 { least.clamp(1, all.len() - 2) } else { least };
        *all[if self.are_equal(all[least].1, all[inner].1) { inner } else { least }].0
    }

    /// Returns the best place, and up to `reach` on each side of it.
    pub fn near_best(&self, reach: usize) -> Vec<i32> {
        let best = self.best();
        let stronger = self.points.range(..best).rev().take(reach);
        stronger.chain(self.points.range(best..).take(reach + 1)).map(|it| *it.0).collect()
    }

    fn is_above(&self, point: &PathPoint, share: f64) -> bool {
        let least = self.points[&self.best()].loss;
        point.loss > least + share * least.abs()
    }

    /// Returns whether the loss at `place` is too far above the least for its exact value to matter.
    pub fn is_out_of_reach(&self, place: i32) -> bool {
        self.is_above(&self.points[&place], OVERFITTED.1)
    }

    /// Returns the place to try next, unless the best is known. It halves a gap only if it `may_halve`.
    pub fn next(&self, may_halve: bool) -> Option<i32> {
        let (all, best) =
            (Vec::from_iter(self.points.iter().map(|(&place, it)| (place, it))), self.best());
        let is_above = |it: &PathPoint, share: f64| self.is_above(it, share);
        let overfitted = all.iter().rev().take_while(|it| is_above(it.1, OVERFITTED.1)).count();
        let mut sweep = (0..=self.last_swept)
            .step_by(self.stride as usize)
            .filter(|_| overfitted < OVERFITTED.0);
        let unswept = sweep.find(|it| !self.points.contains_key(it));
        let (None, &[first, second, ..], &[.., last]) = (unswept, &all[..], &all[..]) else {
            return unswept;
        };

        let is_empty = first.1.nonzero == 0 && self.are_equal(first.1, second.1);
        if first.0 > -MOST_EXTENSION && !is_above(first.1, CLEARLY_WORSE) && !is_empty {
            return Some(first.0 + first.0.min(-self.stride));
        }
        // While every coefficient is 0, the loss says nothing of weaker strengths.
        if last.0 < self.last_swept + MOST_EXTENSION && (last.0 == best || last.1.nonzero == 0) {
            return Some(last.0 + (last.0 - self.last_swept).max(self.stride));
        }
        let is_wide =
            |it: &i32| may_halve && it.abs_diff(best) > 1 && is_above(&self.points[it], MOST_RISE);
        self.near_best(1).into_iter().find(is_wide).map(|it| best + (it - best) / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the strength that is chosen on a curve whose least is at `best`, and whether that is inside the path.
    fn chosen(best: f64) -> (f64, bool) {
        let auto = Auto { l1: false, l2: true, given: ElasticNet::default(), folds: 2 };
        let mut path = Path::new(auto, [1.0, 1e-3], 2, 1e-9);
        while let Some(place) = path.next(true) {
            let loss = 1.0 + 0.03 * (path.penalty(place).l2 / best).log10().powi(2);
            path.points
                .insert(place, PathPoint::new(path.penalty(place), &[(loss, 1.0); 2], 1, false));
            assert!(path.points.len() < 40);
        }
        (path.penalty(path.best()).l2, path.near_best(1).len() == 3)
    }

    #[test]
    fn the_least_is_found_inside_the_sweep_and_past_either_end() {
        for best in [3e4, 0.02, 7e-8] {
            let (found, is_inside) = chosen(best);
            assert!(is_inside && (found / best).ln().abs() < 0.15, "{found} for {best}");
        }
    }
}
