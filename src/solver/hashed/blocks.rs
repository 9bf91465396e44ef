//! The preconditioner of the table: a block for each shrunk column.
//!
//! A column's levels add up to its *margin*, which is usually the constant. So all the columns move
//! together with that term, and only the prior tells them from it. A diagonal would be wrong by far in
//! both ways, so each column's margin is eliminated from its block exactly.

use crate::design::{CONSTANT, Floats, Slots};
use crate::linalg::Gram;
use crate::solver::Problem;
use crate::solver::penalty::Penalty;
use crate::solver::vector::Vector;

pub struct Blocks<'a> {
    pub slots: &'a Slots,
    /// The curvature of each slot.
    pub diagonal: &'a Floats,
    pub penalty: &'a Penalty,
    /// For each feature, the factor that turns a weight into a coefficient, and the unit of the loss.
    pub scales: &'a [f64],
    pub unit: f64,
    /// The terms' Gram matrix.
    pub gram: &'a Gram,
    pub problem: &'a Problem<'a>,
}

impl Blocks<'_> {
    /// Returns the inverse times `v`, given the terms' own inverse times their part of it. A margin is used
    /// only if `is_free` accepts all its terms.
    pub fn solve(
        &self,
        v: &Vector,
        mut terms: Vec<f64>,
        is_free: impl Fn(usize) -> bool,
    ) -> Vector {
        let mut slots = Vec::with_capacity(v.slots.0.len());
        let columns = self.slots.runs().zip(&self.penalty.slots).zip(&self.problem.layout.shrunk);
        for (((feature, run), (_, net)), column) in columns {
            // Clipping at 0 would undo what the levels and the margin cancel.
            let is_used = net.l1 == 0.0 && column.margin.iter().all(|it| is_free(it.0));
            let margin = if is_used { column.margin.as_slice() } else { &[] };
            let outside =
                column.outside_margin.map(|key| self.slots.find(feature, &[key])[0] as usize);
            let (scale, own) = (self.scales[feature], |at: usize| f64::from(self.diagonal.0[at]));
            let shared =
                |at: usize| if margin.is_empty() || Some(at) == outside { 0.0 } else { own(at) };
            let ridge: f64 = margin
                .iter()
                .map(|&(term, part)| self.penalty.terms[term].l2 * (part * scale).powi(2))
                .sum();
            let whole = match column.is_set {
                true => run
                    .range()
                    .map(own)
                    .fold(self.gram.get(CONSTANT, CONSTANT) * scale * scale / self.unit, f64::max),
                false => run.range().map(shared).sum::<f64>() + ridge,
            }
            .max(f64::MIN_POSITIVE);
            let of_margin: f64 =
                margin.iter().map(|&(term, part)| scale * part * v.terms[term]).sum();
            let rest = |at: usize| f64::from(v.slots.0[at]) - shared(at) / whole * of_margin;
            let first = slots.len();
            if column.is_set {
                let inner = |at: usize| own(at) - shared(at).powi(2) / whole + net.l2;
                slots.extend(run.range().map(|at| (rest(at) / inner(at)) as f32));
            } else {
                // The block is a diagonal less an outer product, which Sherman and Morrison's formula inverts.
                let (mut along, mut left) = (0.0, ridge + f64::MIN_POSITIVE);
                for at in run.range() {
                    let kept = shared(at) / (own(at) + net.l2);
                    (along, left) = (along + kept * rest(at), left + kept * net.l2);
                }
                let solved =
                    |at: usize| (rest(at) + shared(at) * along / left) / (own(at) + net.l2);
                slots.extend(run.range().map(|at| solved(at) as f32));
            }
            let moved: f64 =
                run.range().zip(&slots[first..]).map(|(at, &it)| shared(at) * f64::from(it)).sum();
            margin.iter().for_each(|&(term, part)| terms[term] -= scale * part * moved / whole);
        }
        Vector::new(terms, slots)
    }
}
