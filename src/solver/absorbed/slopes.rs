//! The terms' part of a Newton step, once the effects have been taken from them (Frisch, Waugh and Lovell).

use serde::{Deserialize, Serialize};

use crate::design::{CONSTANT, triangle};
use crate::linalg::{Cholesky, Gram, add_scaled, dot};
use crate::solver::Problem;

/// The effects absorb a term if they leave less than this share of its sum of squares, or no more than its rounding.
const ABSORBED: f64 = 1e-16;
const ROUNDING: f64 = 1e-15;
/// A term waits for the next pass if this one's projection takes all but this share of what was left of it.
const LEAST_LEFT: f64 = 1e-6;
/// Which terms are collinear is decided once a projection takes no more than this share from any.
const SETTLED: f64 = 0.5;

/// Which terms the rows determine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Slopes {
    /// The terms that the effects or earlier terms explain. They are 0.
    pub aliased: Vec<usize>,
    /// Whether those are all known. A term that is explained later has lost its rows' curvature, and stays where it is.
    pub is_settled: bool,
    pub lost: Vec<usize>,
}

/// The sums of one pass, for the terms below `gram.terms()`.
pub struct WithinSums<'a> {
    pub gram: &'a Gram,
    pub gradient: &'a [f64],
    /// Each term's sum of squares, before the effects were taken from it.
    pub squares: &'a [f64],
    /// What this pass's projection takes from `gram`. Column 0 is the rows' slopes.
    pub explained: &'a [f64],
}

pub struct SlopeStep {
    pub change: Vec<f64>,
    pub decrement: f64,
    pub factors: Cholesky,
    /// The greatest share that the projection took from a term. If it is small, the rows' within parts were right.
    pub most_explained: f64,
}

impl WithinSums<'_> {
    pub fn hessian(&self, a: usize, b: usize) -> f64 {
        self.gram.get(a, b) - self.explained[triangle(a.max(b)) + a.min(b)]
    }

    /// Returns H·v for the terms after the constant.
    pub fn times(&self, v: &[f64]) -> Vec<f64> {
        let of = |row: usize| {
            (1..self.gram.terms())
                .filter(|&it| row != CONSTANT && v[it] != 0.0)
                .map(|it| self.hessian(row, it) * v[it])
                .sum()
        };
        (0..self.gram.terms()).map(of).collect()
    }

    fn is_absorbed(&self, term: usize, problem: &Problem) -> bool {
        let centre = problem.layout.numeric.get(term - 1).map_or(0.0, |it| it.centre);
        let rounding =
            if problem.moments.terms[term].is_narrow { f32::EPSILON.into() } else { ROUNDING };
        let about_zero = self.squares[term] + centre * centre * self.gram.get(CONSTANT, CONSTANT);
        self.gram.get(term, term)
            <= ABSORBED * self.squares[term] + rounding * rounding * about_zero
    }
}

impl Slopes {
    /// Returns the step from `coef`, and takes note of any terms that these sums show to be explained.
    pub fn step(&mut self, sums: &WithinSums, coef: &[f64], problem: &Problem) -> SlopeStep {
        let (layout, width) = (problem.layout, sums.gram.terms());
        let is_free = |term: &usize| {
            (1..width).contains(term) && !self.aliased.contains(term) && !self.lost.contains(term)
        };
        let (mut explained, free): (Vec<usize>, Vec<usize>) = layout
            .order
            .iter()
            .copied()
            .filter(is_free)
            .partition(|&it| sums.is_absorbed(it, problem));
        let share = |term: usize| 1.0 - sums.hessian(term, term) / sums.gram.get(term, term);
        let most_explained = free.iter().map(|&it| share(it)).fold(0.0, f64::max);
        let sized = free
            .iter()
            .filter(|&&it| share(it) < 1.0 - LEAST_LEFT)
            .map(|&it| (it, sums.gram.get(it, it)));
        let mut factors = Cholesky::empty(layout.terms, free.len());
        factors.factorise(&Vec::from_iter(sized), |a, b| sums.hessian(a, b), layout, problem.watch);
        let is_sure = most_explained <= SETTLED && width == layout.terms;
        explained.extend(factors.aliased.iter().filter(|_| is_sure));
        (if self.is_settled { &mut self.lost } else { &mut self.aliased }).extend(explained);
        self.is_settled |= is_sure;

        let mut change = vec![0.0; width];
        self.aliased.iter().for_each(|&term| change[term] = -coef[term]);
        let mut gradient =
            Vec::from_iter((0..width).map(|it| sums.gradient[it] - sums.explained[triangle(it)]));
        add_scaled(&mut gradient, 1.0, &sums.times(&change));
        let solved = factors.solve_block(&gradient);
        add_scaled(&mut change, -1.0, &solved);
        SlopeStep { change, decrement: dot(&gradient, &solved).max(0.0), factors, most_explained }
    }
}
