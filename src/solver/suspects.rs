//! Telling a column that is collinear with others from one that only nearly is.
//!
//! A Gram matrix holds a column to about half its digits. So for each *suspect*, a pass takes the
//! part that the others leave unexplained row by row, and sums that as a column of its own. This is
//! the second step of Gram-Schmidt with reorthogonalisation. It costs a pass about as much as one
//! more gradient for each suspect.

use serde::{Deserialize, Serialize};

use super::Problem;
use super::hessian::Hessian;
use super::penalty::Penalty;
use super::precise::rounding;
use crate::linalg::{CLEARLY_INDEPENDENT, Effort, Gram, Inverse, Watch, add_scaled, dot};
use crate::stats::Projections;

/// Suspects are examined while their number times that of the terms is at most this.
pub const MOST_SUSPECT_ENTRIES: usize = 1 << 19;
/// Taking the other terms out of a suspect's direction leaves this share of it as rounding.
const CANCELLATION: f64 = 1e-9;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Suspect {
    term: usize,
    /// The term, less the combination of others that comes nearest to it.
    direction: Vec<f64>,
    /// The curvature that rounding of the stored values would give that direction.
    noise: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Suspects(Vec<Suspect>);

/// Suspects with their sums.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Examined(Suspects, Projections);

impl Suspects {
    /// Adds the suspects that `hessian` finds, and returns whether there were any.
    pub fn add(&mut self, hessian: &Hessian, problem: &Problem) -> bool {
        let (gram, inverse, before) =
            (hessian.gram(), hessian.inverse(problem.watch), self.0.len());
        let mut terms = inverse.suspects().to_vec();
        terms.sort_unstable();
        terms.truncate((MOST_SUSPECT_ENTRIES / gram.terms()).saturating_sub(before));
        for term in terms.into_iter().filter(|_| !gram.has_border() && problem.watch.goes_on()) {
            let mut direction = inverse.explain(gram, term, problem.watch);
            let diagonal = |term: usize| gram.get(term, term);
            let parts = direction.iter().enumerate().filter(|it| *it.1 != 0.0);
            let scaled =
                parts.map(|(at, part)| (at, part * (diagonal(at) / diagonal(term)).sqrt()));
            let noise = rounding(diagonal, term, scaled, problem).min(CLEARLY_INDEPENDENT);
            direction.iter_mut().for_each(|part| *part = -*part);
            direction[term] = 1.0;
            self.0.push(Suspect { term, direction, noise: noise * diagonal(term) });
        }
        self.0.len() > before
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn directions(&self) -> Vec<Vec<f64>> {
        self.0.iter().map(|it| it.direction.clone()).collect()
    }

    /// Returns the suspects with their `sums`, or none if the pass did not sum them.
    pub fn examined(&self, sums: Projections) -> Examined {
        Examined(Self(self.0[..sums.len()].to_vec()), sums)
    }

    /// Keeps only the suspects `rescued`, which from now on are known to add something.
    pub fn keep(&mut self, rescued: &[usize]) {
        self.0.retain(|it| rescued.contains(&it.term));
        self.0.iter_mut().for_each(|it| it.noise = 0.0);
    }
}

/// Returns each term that `gram` shows as aliased but that may be only nearly so, with the direction in
/// which it is flat.
pub fn flat_directions(gram: Gram, problem: &Problem) -> Vec<(usize, Vec<f64>)> {
    let (layout, mut suspects) = (problem.layout.clone(), Suspects::default());
    if (0..layout.terms).any(|term| layout.holds_numbers(term)) {
        let hessian = Hessian::new(gram, layout, Penalty::none(problem.layout.terms));
        suspects.add(&hessian.finding_aliased(Effort::STEP.most_entries), problem);
    }
    suspects.0.into_iter().map(|it| (it.term, it.direction)).collect()
}

impl Examined {
    pub fn terms(&self) -> impl Iterator<Item = usize> {
        self.0.0.iter().map(|it| it.term)
    }

    /// Extends an `inverse` that passes over the suspects to those that add something, and returns
    /// their terms. `ridge` is what it adds to the diagonal. It is a Cholesky factorisation of their Schur complement.
    pub fn rescue(&self, inverse: &mut Inverse, ridge: &[f64], watch: &dyn Watch) -> Vec<usize> {
        let mut all = self.1.clone();
        for (suspect, sums) in self.0.0.iter().zip(&mut all) {
            let of_ridge =
                Vec::from_iter(suspect.direction.iter().zip(ridge).map(|(part, by)| part * by));
            add_scaled(&mut sums.with_terms, 1.0, &of_ridge);
            let others = sums.with_directions.iter_mut().zip(&self.0.0);
            others.for_each(|(sum, other)| *sum += dot(&of_ridge, &other.direction));
        }
        // Each kept suspect has its place, its row of the factor, and its direction made a unit.
        let mut kept: Vec<(usize, Vec<f64>, Vec<f64>)> = Vec::new();
        for (at, (suspect, sums)) in self.0.0.iter().zip(&all).enumerate() {
            let explained = inverse.solve(&sums.with_terms, watch).x;
            let with = |other: usize| {
                sums.with_directions[other] - dot(&all[other].with_terms, &explained)
            };
            let (mut direction, mut row) = (suspect.direction.clone(), Vec::new());
            add_scaled(&mut direction, -1.0, &explained);
            for (other, line, unit) in &kept {
                let part = (with(*other) - dot(line, &row)) / line[row.len()];
                add_scaled(&mut direction, -part, unit);
                row.push(part);
            }
            let unexplained = with(at) - dot(&row, &row);
            if unexplained > suspect.noise + CANCELLATION * sums.with_directions[at] {
                row.push(unexplained.sqrt());
                direction.iter_mut().for_each(|part| *part /= unexplained.sqrt());
                kept.push((at, row, direction));
            }
        }
        let terms = kept.iter().map(|it| self.0.0[it.0].term).collect();
        inverse.rescued = kept.into_iter().map(|it| it.2).collect();
        terms
    }
}
