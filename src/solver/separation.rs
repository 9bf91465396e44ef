//! Levels whose targets all lie at one end of the family's range, so that their best coefficients
//! are infinite. The rest of the fit is the limit in which their rows have no weight.

use serde::{Deserialize, Serialize};

use super::Problem;

use crate::stats::{Moment, Sums};

/// While fitting, the slopes of a separated level's rows are kept under exp(−`HIDDEN`), far from
/// any step's reach.
const HIDDEN: f64 = 300.0;
/// In the reported model, those slopes are at most about exp(−`REPORTED`).
const REPORTED: f64 = 30.0;

/// Returns each separated level's term, with 1 if its targets are at the upper end of the range or
/// −1 if at the lower.
pub fn separated_levels(problem: &Problem) -> Vec<(usize, f64)> {
    let loss = problem.objective.loss;
    let can_separate = loss.can_separate() && !problem.objective.is_penalised();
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

    /// Returns the point to report: `coef` with large but finite values for the separated levels.
    pub fn show(&self, coef: &[f64]) -> Vec<f64> {
        let mut coef = coef.to_vec();
        self.0.iter().for_each(|level| coef[level.term] += (level.excess + REPORTED) * level.unit);
        coef
    }
}
