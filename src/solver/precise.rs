//! Solving the normal equations to 32 digits, for columns that are nearly collinear.

use super::Problem;
use super::hessian::Step;
use crate::design::{CONSTANT, Layout};
use crate::linalg::{CLEARLY_INDEPENDENT, Candidate, Cholesky, DoubleDouble, PreciseGram};

/// A column is aliased if other columns reproduce its values to this relative error. That allows
/// for a column that was computed from them, or passed through 15 decimal digits.
const ROUNDING: f64 = 1e-13;
/// The relative error that replaces [`ROUNDING`] for columns that were stored as `f32`.
const NARROW_ROUNDING: f64 = f32::EPSILON as f64;

/// Returns the factors, the Newton step, and for least squares the deviance after that step. The
/// factors are rounded to `f64`, and so are as good as the R of a QR factorisation.
pub fn solve(gram: &PreciseGram, layout: &Layout, problem: &Problem) -> (Cholesky, Step, f64) {
    let mut factors = Cholesky::empty(layout.terms, layout.terms);
    let mut lower: Vec<Vec<DoubleDouble>> = Vec::new();
    for term in layout.free().take_while(|_| problem.watch.goes_on()) {
        let diagonal = gram.get(term, term);
        if diagonal.rounded() <= 0.0 {
            factors.aliased.push(term);
            continue;
        }
        let scale = diagonal.rounded().sqrt().recip();
        let entries = factors.kept.iter().map(|&(kept, by)| gram.get(term, kept) * by.into());
        let mut row = forward(&lower, entries.map(|entry| entry * scale.into()));
        let unexplained = diagonal * scale.into() * scale.into() - DoubleDouble::dot(&row, &row);
        let rounded = row.iter().map(|entry| entry.rounded()).collect();
        let candidate = Candidate { term, scale, row: rounded, unexplained: unexplained.rounded() };

        let combination = factors.combination(&candidate);
        let parts = factors.kept.iter().zip(&combination).map(|(&(term, _), &part)| (term, part));
        let noise = rounding(|it| gram.get(it, it).rounded(), term, parts, problem)
            .min(CLEARLY_INDEPENDENT);
        if candidate.unexplained > noise {
            factors.keep(candidate, &combination);
            row.push(unexplained.sqrt());
            lower.push(row);
        } else {
            factors.aliased.push(term);
        }
    }

    let scaled = factors.kept.iter().map(|&(term, by)| gram.gradient[term] * by.into());
    let mut x = forward(&lower, scaled);
    let decrement = DoubleDouble::dot(&x, &x);
    let mut change = vec![0.0; layout.terms];
    for (line, &(term, scale)) in lower.iter().zip(&factors.kept).rev() {
        let solved = x.pop().unwrap_or_default() / line[x.len()];
        x.iter_mut().zip(line).for_each(|(x, &entry)| *x = *x - entry * solved);
        change[term] = -(solved * scale.into()).rounded();
    }
    let step = Step { change, decrement: decrement.rounded(), is_whole: true, is_rough: false };
    (factors, step, (gram.squares - decrement).rounded().max(0.0))
}

fn forward(
    lower: &[Vec<DoubleDouble>],
    v: impl Iterator<Item = DoubleDouble>,
) -> Vec<DoubleDouble> {
    let mut x = Vec::with_capacity(lower.len() + 1);
    for (line, entry) in lower.iter().zip(v) {
        x.push((entry - DoubleDouble::dot(line, &x)) / line[x.len()]);
    }
    x
}

/// Returns the share of `term` that rounding of the stored values would leave unexplained, if the
/// term were exactly the sum of `parts`.
pub fn rounding(
    diagonal: impl Fn(usize) -> f64,
    term: usize,
    parts: impl Iterator<Item = (usize, f64)>,
    problem: &Problem,
) -> f64 {
    let is_narrow = |term: usize| problem.moments.terms[term].is_narrow;
    let of_one = |(other, part): (usize, f64)| {
        let column = other.checked_sub(1).and_then(|at| problem.layout.numeric.get(at));
        let centre = column.map_or(0.0, |column| column.centre);
        let offset = centre * centre * diagonal(CONSTANT);
        let relative = if is_narrow(term) && is_narrow(other) { NARROW_ROUNDING } else { ROUNDING };
        (part * relative).powi(2) * (1.0 + offset / diagonal(other))
    };
    parts.chain([(term, 1.0)]).map(of_one).sum()
}
