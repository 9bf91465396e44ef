//! Telling a column that is collinear with others from one that only nearly is.
//!
//! A Gram matrix holds a column to about half its digits. So for each *suspect*, a pass takes the
//! part that the others leave unexplained row by row, and sums that as a column of its own. This is
//! the second step of Gram-Schmidt with reorthogonalisation. It costs a pass about as much as one
//! more gradient for each suspect, and improves the directions for the next pass.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::Problem;
use super::hessian::{GRAM_ROUNDING, Hessian};
use super::penalty::Penalty;
use super::precise::rounding;
use crate::design::Layout;
use crate::linalg::{CLEARLY_INDEPENDENT, Effort, Gram, Inverse, Watch, add_scaled, dot};
use crate::stats::Projections;

/// Suspects are examined while their number times that of the terms is at most this.
pub const MOST_SUSPECT_ENTRIES: usize = 1 << 19;
/// Taking the other terms out of a suspect's direction leaves at least this share of it as rounding.
const CANCELLATION: f64 = 1e-9;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Suspect {
    term: usize,
    /// The term, less the combination of others that comes nearest to it.
    direction: Vec<f64>,
    /// The curvature that rounding of the stored values would give that direction.
    noise: f64,
    /// Whether it has proved to add something, so that less curvature than that counts too.
    is_real: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Suspects {
    all: Vec<Suspect>,
    /// Whether they were found with the runaway rows left out.
    lacks_runaways: bool,
}

/// What the suspects' sums have shown.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The terms that add something to the others.
    pub rescued: Vec<usize>,
    /// Whether some direction was too far off to tell, as it may be once the rows' curvatures have changed.
    pub is_unsure: bool,
    /// The suspects, with what the other terms proved to explain taken out of their directions.
    refined: Suspects,
}

/// Suspects with their sums.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Examined(Suspects, Projections);

impl Suspects {
    /// Returns none yet, for the rows that are not running away.
    pub fn without_runaways() -> Self {
        Self { all: Vec::new(), lacks_runaways: true }
    }

    /// Takes the better directions from `findings`, if those are of the same rows.
    pub fn refine(&mut self, Findings { refined, .. }: &Findings) {
        let better =
            HashMap::<_, _>::from_iter(refined.all.iter().map(|it| (it.term, &it.direction)));
        for own in self.all.iter_mut().filter(|_| self.lacks_runaways == refined.lacks_runaways) {
            better.get(&own.term).into_iter().for_each(|it| own.direction.clone_from(it));
        }
    }

    /// Adds the suspects that `hessian` finds among the free terms of `layout`, and returns whether there were any.
    pub fn add(&mut self, hessian: &Hessian, layout: &Layout, problem: &Problem) -> bool {
        let (gram, inverse, before) =
            (hessian.gram(), hessian.inverse(problem.watch), self.all.len());
        let mut terms = inverse.suspects().to_vec();
        terms.retain(|&term| !layout.is_pinned(term) && self.all.iter().all(|it| it.term != term));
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
            self.all.push(Suspect {
                term,
                direction,
                noise: noise * diagonal(term),
                is_real: false,
            });
        }
        self.all.len() > before
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn directions(&self) -> Vec<Vec<f64>> {
        self.all.iter().map(|it| it.direction.clone()).collect()
    }

    /// Returns the suspects with their `sums`, or none if the pass did not sum them. If it `omitted` rows,
    /// a suspect has to prove itself afresh.
    pub fn examined(&self, sums: Projections, omitted: bool) -> Examined {
        let all = self.all[..sums.len()]
            .iter()
            .map(|it| Suspect { is_real: it.is_real && !omitted, ..it.clone() });
        Examined(Self { all: all.collect(), ..*self }, sums)
    }

    /// Keeps only the suspects `rescued`, which from now on are known to add something.
    pub fn keep(&mut self, rescued: &[usize]) {
        self.all.retain(|it| rescued.contains(&it.term));
        self.all.iter_mut().for_each(|it| it.is_real = true);
    }
}

/// Returns each term that `gram` shows as aliased but that may be only nearly so, with the direction in
/// which it is flat.
pub fn flat_directions(gram: Gram, problem: &Problem) -> Vec<(usize, Vec<f64>)> {
    let (layout, mut suspects) = (problem.layout.clone(), Suspects::default());
    if (0..layout.terms).any(|term| layout.holds_numbers(term)) {
        let hessian = Hessian::new(gram, layout, Penalty::none(problem.layout.terms));
        suspects.add(&hessian.finding_aliased(Effort::STEP.most_entries), problem.layout, problem);
    }
    suspects.all.into_iter().map(|it| (it.term, it.direction)).collect()
}

impl Examined {
    pub fn terms(&self) -> impl Iterator<Item = usize> {
        self.0.all.iter().map(|it| it.term)
    }

    /// Extends an `inverse` that passes over the suspects to those that add something. `ridge` is what
    /// it adds to the diagonal. It is a Cholesky factorisation of their Schur complement.
    pub fn rescue(&self, inverse: &mut Inverse, ridge: &[f64], watch: &dyn Watch) -> Findings {
        let (suspects, mut all) = (&self.0.all, self.1.clone());
        for (suspect, sums) in suspects.iter().zip(&mut all) {
            let of_ridge =
                Vec::from_iter(suspect.direction.iter().zip(ridge).map(|(part, by)| part * by));
            add_scaled(&mut sums.with_terms, 1.0, &of_ridge);
            let others = sums.with_directions.iter_mut().zip(suspects);
            others.for_each(|(sum, other)| *sum += dot(&of_ridge, &other.direction));
        }
        // Each rescued suspect has its place, its row of the factor, and its direction made a unit.
        let mut kept: Vec<(usize, Vec<f64>, Vec<f64>)> = Vec::new();
        let cancellation = (GRAM_ROUNDING * inverse.core().inflation).clamp(CANCELLATION, 0.5);
        let mut found = Findings { refined: self.0.clone(), ..Findings::default() };
        for (at, (suspect, sums)) in suspects.iter().zip(&all).enumerate() {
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
            let (unexplained, lost) =
                (with(at) - dot(&row, &row), cancellation * sums.with_directions[at]);
            if direction.iter().all(|it| it.is_finite()) {
                found.refined.all[at].direction.clone_from(&direction);
            }
            if unexplained > lost + if suspect.is_real { 0.0 } else { suspect.noise } {
                row.push(unexplained.sqrt());
                direction.iter_mut().for_each(|part| *part /= unexplained.sqrt());
                kept.push((at, row, direction));
                found.rescued.push(suspect.term);
            } else {
                found.is_unsure |= lost > suspect.noise;
            }
        }
        inverse.rescued = kept.into_iter().map(|it| it.2).collect();
        found
    }
}

impl Findings {
    /// Returns each suspect that adds nothing, its direction, and the most that rounding gives the
    /// length of that direction over the rows.
    pub fn flat(&self) -> impl Iterator<Item = (usize, &[f64], f64)> {
        let flat = self.refined.all.iter().filter(|it| !self.rescued.contains(&it.term));
        flat.map(|it| (it.term, it.direction.as_slice(), it.noise.sqrt()))
    }
}
