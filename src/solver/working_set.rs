//! Exact steps under an L1 penalty, with more numeric columns than a full H takes.
//!
//! Most of those columns' coefficients stay at 0. So a pass gathers the full Gram matrix of only a *working set*:
//! the terms that are not at 0, and those that are nearest to leaving it. The step is exact for
//! that set, and the next pass's gradient shows any term that should have been in it.

use serde::{Deserialize, Serialize};

use super::Problem;
use super::hessian::{Hessian, Step};
use super::penalty::Penalty;
use crate::design::CONSTANT;
use crate::linalg::Gram;

/// The most terms in a working set, which are as many as a full H usually takes.
const MOST_TERMS: usize = Gram::MOST_FULL_NUMBERS;
/// A working set has room for at least this many terms that are at 0.
const LEAST_SPARE: usize = 256;
/// With many rows its matrix costs several epochs, so quasi-Newton steps first get this many tries.
const PATIENCE: u32 = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkingSet {
    /// Each term's gradient at the last point, as a multiple of its L1 penalty.
    pulls: Vec<f64>,
    /// How many more steps are taken before the set is used.
    wait: u32,
}

impl WorkingSet {
    /// The optimum has no more active terms than rows. So with few rows a set is sure to hold it, and
    /// a start at `coef` that has more is cut back to its largest.
    pub fn new(coef: &mut [f64], penalty: &Penalty, problem: &Problem) -> Self {
        let rows = problem.moments.rows as usize;
        let has_few_rows = rows + LEAST_SPARE < MOST_TERMS;
        let mut active = Vec::from_iter((1..coef.len()).filter(|&term| coef[term] != 0.0));
        if has_few_rows && active.len() > rows {
            let size = |term: usize| coef[term].abs() * penalty.terms[term].l1;
            active.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
            active.iter().skip(LEAST_SPARE.min(rows)).for_each(|&term| coef[term] = 0.0);
        }
        Self { pulls: vec![0.0; coef.len()], wait: if has_few_rows { 0 } else { PATIENCE } }
    }

    /// Takes the gradient of the loss at the point from which a step is to be taken.
    pub fn observe(&mut self, gradient: &[f64], penalty: &Penalty) {
        // A constant column has no penalty, and stays at 0.
        let pulls = gradient.iter().zip(&penalty.terms).map(|(slope, net)| slope.abs() / net.l1);
        self.pulls = pulls.map(|it| if it.is_finite() { it } else { 0.0 }).collect();
        self.wait = self.wait.saturating_sub(1);
    }

    /// Returns the set's terms at `coef`, ascending. There are none if too many are active.
    pub fn terms(&self, coef: &[f64]) -> Vec<usize> {
        let is_active = |&term: &usize| term == CONSTANT || coef[term] != 0.0;
        let (mut chosen, mut others): (Vec<_>, Vec<_>) = (0..coef.len()).partition(is_active);
        let room = MOST_TERMS.saturating_sub(chosen.len());
        if self.wait > 0 || room < LEAST_SPARE {
            return Vec::new();
        }
        others.sort_by(|&a, &b| self.pulls[b].total_cmp(&self.pulls[a]));
        let leaving = others.partition_point(|&it| self.pulls[it] > 1.0);
        // Of correlated columns that would each leave 0, few do once the others have.
        others.truncate((LEAST_SPARE + (2 * leaving).min(chosen.len())).min(room));
        chosen.append(&mut others);
        chosen.sort_unstable();
        chosen
    }
}

/// Returns the step from `coef` that is exact for the working set `terms`, whose matrix is `gram`. The `whole`
/// Hessian has the penalty, and the diagonal by which the other terms count in the decrement.
pub fn step(
    (terms, gram): (&[usize], Gram),
    whole: &Hessian,
    (coef, gradient): (&[f64], &[f64]),
    problem: &Problem,
) -> Step {
    let (layout, gram) = (whole.layout().select(terms), gram.without_last());
    let select = |all: &[f64]| Vec::from_iter(terms.iter().map(|&term| all[term]));
    let nets = terms.iter().map(|&term| whole.penalty().terms[term]).collect();
    let hessian = Hessian::new(gram, layout, Penalty { terms: nets, slots: Vec::new() });
    let own = hessian.damped(select(whole.damping())).step(
        &select(coef),
        &select(gradient),
        problem.watch,
    );

    let mut change = vec![0.0; coef.len()];
    terms.iter().zip(&own.change).for_each(|(&term, &by)| change[term] = by);
    let steepest = whole.penalty().steepest(coef, gradient);
    let others = whole.layout().free().filter(|term| terms.binary_search(term).is_err());
    let gains = others.map(|term| steepest[term].powi(2) / whole.gram().get(term, term));
    Step { change, decrement: own.decrement + gains.filter(|it| !it.is_nan()).sum::<f64>(), ..own }
}
