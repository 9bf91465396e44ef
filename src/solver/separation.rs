//! Separation: coefficients whose best values are infinite.
//!
//! A level whose targets all lie at one end of the family's range is known from its moments, and
//! the rest of the fit is the limit in which its rows have no weight. Any other separation shows at
//! the end, as a direction in which the rows that are not running away have no curvature.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Problem;
use super::hessian::Hessian;
use super::structure::Structure;
use crate::linalg::random_vector;

use crate::stats::{Moment, Sums};

/// While fitting, the slopes of a separated level's rows are kept under exp(−`HIDDEN`), far from
/// any step's reach.
const HIDDEN: f64 = 300.0;
/// A term is involved in a flat direction if its scaled part is more than this.
pub const LEAST_PART: f64 = 1e-4;

/// Returns each separated level's term, with 1 if its targets are at the upper end of the range or
/// −1 if at the lower.
pub fn separated_levels(problem: &Problem) -> Vec<(usize, f64)> {
    let loss = problem.objective.loss;
    let can_separate = problem.objective.can_separate();
    let levels = problem.moments.terms.iter().enumerate();
    let levels = levels.filter(|&(term, _)| can_separate && problem.layout.is_indicator(term));
    let side = |(term, level): (usize, &Moment)| {
        Some((term, loss.separated_side(level.weight, level.target)?))
    };
    levels.filter_map(side).collect()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Level {
    term: usize,
    /// The change in the level's coefficient that divides its rows' slopes by e.
    unit: f64,
    /// How many times `unit` it takes to bring the slopes down to 1, against the other terms.
    excess: f64,
}

/// The finite amounts that are added to the separated levels' coefficients, in place of infinity.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Separation(Vec<Level>);

impl Separation {
    pub fn find(problem: &Problem) -> Self {
        let rate = problem.objective.loss.information_rate();
        let level = |(term, side)| Level { term, unit: side / rate, excess: 0.0 };
        Self(separated_levels(problem).into_iter().map(level).collect())
    }

    pub fn terms(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|level| level.term)
    }

    /// Returns the point at which to take sums: `coef` with the separated levels moved so far out
    /// that their rows have no weight.
    pub fn hide(&self, coef: &[f64]) -> Vec<f64> {
        let mut coef = coef.to_vec();
        self.0.iter().for_each(|level| coef[level.term] += (level.excess + HIDDEN) * level.unit);
        coef
    }

    /// Learns, from sums taken at [`Separation::hide`], how far the other terms push each level's
    /// rows the wrong way.
    pub fn observe(&mut self, sums: &Sums, problem: &Problem) {
        for level in &mut self.0 {
            let slope =
                sums.totals.gradient[level.term].abs() / problem.moments.terms[level.term].weight;
            level.excess = (slope.ln() + level.excess + HIDDEN).max(0.0);
        }
    }
}

/// Returns the reported terms that have a part in some direction in which `hessian` is flat.
///
/// A suspect that adds nothing has its direction from the rows. The others are what is lost of a vector that is multiplied by H and solved for again. The vector is
/// random. But if some aliased terms have not been found, it is the `step` that the fit was taking,
/// which has no part in their directions.
pub fn flat_terms(
    hessian: &Hessian,
    step: Option<&[f64]>,
    structure: &Structure,
    problem: &Problem,
) -> Vec<usize> {
    let hessian = &*hessian.reexamined(problem.watch);
    let (gram, layout) = (hessian.gram(), hessian.layout());
    let inverse = hessian.inverse(problem.watch);
    let lost = Vec::from_iter(
        hessian.aliased(problem.watch).into_iter().filter(|it| !structure.aliased.contains(it)),
    );
    // A factorisation knows its own rank, which nearly collinear columns would blur below.
    if gram.has_border() || (inverse.exact().is_some() && lost.is_empty()) {
        return Vec::new();
    }
    let scale = |term: usize| match gram.get(term, term) {
        0.0 => problem.moments.terms[term].squares.sqrt(),
        own => own.sqrt(),
    };
    let mut v = random_vector(layout, scale);
    if let Some(step) = step.filter(|_| !structure.is_complete) {
        let most = layout.free().map(|term| (step[term] * scale(term)).abs()).fold(0.0, f64::max);
        layout.free().for_each(|term| v[term] = step[term] / most.max(f64::MIN_POSITIVE));
    }

    let mut flat = inverse.unseen((gram, &hessian.penalty().ridge()), v, problem.watch);
    let is_involved = |term: usize, part: f64| (part * scale(term)).abs() > LEAST_PART;
    for (term, part) in flat.iter_mut().enumerate() {
        *part = if is_involved(term, *part) { *part } else { 0.0 };
    }
    structure.uncentre(&mut flat, problem.layout);
    let mut terms =
        BTreeSet::from_iter((0..layout.terms).filter(|&term| is_involved(term, flat[term])));
    for (suspect, direction, noise) in
        hessian.findings(problem.watch).flat().filter(|it| lost.contains(&it.0))
    {
        // Noise of that length moves a coefficient by at most that many of its standard errors.
        let is_real = |term: usize, part: f64| {
            let unit = || Vec::from_iter((0..layout.terms).map(|it| f64::from(it == term)));
            (part * scale(term)).abs() > noise
                && part.powi(2) > noise.powi(2) * inverse.solve(&unit(), problem.watch).x[term]
        };
        let parts = direction.iter().enumerate();
        let centred = Vec::from_iter(
            parts.map(|(at, &it)| if at == suspect || is_real(at, it) { it } else { 0.0 }),
        );
        let mut reported = centred.clone();
        structure.uncentre(&mut reported, problem.layout);
        let is_left = |&term: &usize| {
            let (was, is) = (centred[term], reported[term]);
            if was == is {
                is != 0.0
            } else {
                is.abs() > LEAST_PART * was.abs() && (is * scale(term)).abs() > noise
            }
        };
        terms.extend((0..layout.terms).filter(is_left));
    }
    terms.into_iter().collect()
}
