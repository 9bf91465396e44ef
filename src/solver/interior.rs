//! A primal-dual interior point method for the [`Lasso`], with Mehrotra's (1992) corrector.
//!
//! Each penalised coefficient is a positive part less a negative part. Its multiplier lies within
//! ±l1, and at the optimum each part is 0 unless the multiplier is at its end. The products of the
//! parts and their slacks, whose sum is the duality gap, are driven to 0 together. That takes a
//! dozen steps or so, however many signs change and however collinear the columns are.

use super::lasso::Lasso;
use crate::linalg::{Effort, Inverse, add_scaled};

const MOST_STEPS: usize = 100;
/// A step goes this share of the way to the boundary.
const NEARLY: f64 = 0.99;
/// The shares of their residuals that the predictor's solve and the corrector's may leave.
const SOLVE_TOLERANCES: [f64; 2] = [1e-2, 1e-4];

/// A penalised coefficient's two parts, and the multiplier's distance from each end of its range.
#[derive(Clone, Copy)]
struct Split {
    parts: [f64; 2],
    slacks: [f64; 2],
}

impl Split {
    /// Returns how far the coefficient moves for a unit move of its multiplier.
    fn give(&self) -> f64 {
        self.parts[0] / self.slacks[0] + self.parts[1] / self.slacks[1]
    }

    fn moved(&self, by: &Self, length: f64) -> Self {
        let moved = |own: [f64; 2], by: [f64; 2]| [0, 1].map(|at| own[at] + length * by[at]);
        Self { parts: moved(self.parts, by.parts), slacks: moved(self.slacks, by.slacks) }
    }

    fn products(&self) -> [f64; 2] {
        [0, 1].map(|at| self.parts[at] * self.slacks[at])
    }
}

pub struct InteriorPoint<'a> {
    lasso: &'a Lasso<'a>,
    coef: Vec<f64>,
    terms: Vec<usize>,
    splits: Vec<Split>,
    first_gap: f64,
    steps: usize,
}

fn gap(splits: impl Iterator<Item = Split>) -> f64 {
    splits.flat_map(|it| it.products()).sum()
}

impl<'a> InteriorPoint<'a> {
    pub fn new(lasso: &'a Lasso) -> Self {
        let (coef, nets) = (lasso.origin.to_vec(), &lasso.penalty.terms);
        let terms = Vec::from_iter(lasso.layout.free().filter(|&term| nets[term].l1 > 0.0));
        let gradient = lasso.smooth_gradient(&coef);
        // The parts start as large as the coefficients are, or as their own gradients would make them.
        let size = |&term: &usize| {
            let own = gradient[term] / (lasso.system.gram.get(term, term) + lasso.ridge(term));
            nets[term].l1 * (coef[term].abs() + if own.is_finite() { own.abs() } else { 0.0 })
        };
        let mut sizes = Vec::from_iter(terms.iter().map(size).filter(|it| *it > 0.0));
        sizes.sort_by(f64::total_cmp);
        let typical = sizes.get(sizes.len() / 2).copied().unwrap_or(f64::MIN_POSITIVE);
        let split = |&term: &usize| Split {
            parts: [coef[term], -coef[term]].map(|it| it.max(0.0) + typical / nets[term].l1),
            slacks: [nets[term].l1; 2],
        };
        let splits = Vec::from_iter(terms.iter().map(split));
        let first_gap = 2.0 * typical * terms.len() as f64;
        Self { lasso, first_gap, coef, terms, splits, steps: 0 }
    }

    /// Steps until the gap is this `share` of the first. Returns whether it got there.
    pub fn close_gap(&mut self, share: f64) -> bool {
        while gap(self.splits.iter().copied()) > share * self.first_gap {
            self.steps += 1;
            if self.steps > MOST_STEPS || !self.lasso.watch.goes_on() || !self.step() {
                return false;
            }
        }
        true
    }

    /// Returns the coefficients, with 0 for each that its penalty holds more stiffly than its rows do.
    pub fn rounded(&self) -> Vec<f64> {
        let mut coef = self.coef.clone();
        for (&term, split) in self.terms.iter().zip(&self.splits) {
            let slack = split.slacks[0].min(split.slacks[1]);
            let curvature = self.lasso.system.gram.get(term, term) + self.lasso.ridge(term);
            if coef[term].abs() * curvature < slack {
                coef[term] = 0.0;
            }
        }
        coef
    }

    fn step(&mut self) -> bool {
        let Lasso { system, layout, watch, .. } = *self.lasso;
        let mut ridge = Vec::from_iter((0..layout.terms).map(|term| self.lasso.ridge(term)));
        let mut residual = self.lasso.smooth_gradient(&self.coef);
        for (&term, split) in self.terms.iter().zip(&self.splits) {
            ridge[term] += split.give().recip();
            residual[term] += 0.5 * (split.slacks[1] - split.slacks[0]);
        }
        let inverse = Inverse::new(system, layout, &ridge, Effort::STEP, watch);
        let now = gap(self.splits.iter().copied());

        let to_zero = Vec::from_iter(self.splits.iter().map(|it| it.products().map(|it| -it)));
        let (_, predicted, length) =
            self.direction(&inverse, &residual, &to_zero, SOLVE_TOLERANCES[0]);
        let left = gap(self.splits.iter().zip(&predicted).map(|(it, by)| it.moved(by, length)));
        let aim = (left / now).powi(3).min(1.0) * now / (2 * self.splits.len()) as f64;
        let corrected = |(wanted, by): (&[f64; 2], &Split)| {
            [0, 1].map(|at| wanted[at] + aim - length * by.products()[at])
        };
        let wanted = Vec::from_iter(to_zero.iter().zip(&predicted).map(corrected));
        let (change, moves, length) =
            self.direction(&inverse, &residual, &wanted, SOLVE_TOLERANCES[1]);
        let is_sound = length > 0.0 && change.iter().all(|it| it.is_finite());
        if is_sound {
            add_scaled(&mut self.coef, length, &change);
            self.splits.iter_mut().zip(&moves).for_each(|(it, by)| *it = it.moved(by, length));
        }
        is_sound
    }

    /// Returns the Newton step that removes `residual` and changes each product by what is
    /// `wanted`: its change in the coefficients and in the splits, and its safe length.
    fn direction(
        &self,
        inverse: &Inverse,
        residual: &[f64],
        wanted: &[[f64; 2]],
        roughness: f64,
    ) -> (Vec<f64>, Vec<Split>, f64) {
        let drift = |split: &Split, wanted: &[f64; 2]| {
            wanted[0] / split.slacks[0] - wanted[1] / split.slacks[1]
        };
        let each = || self.terms.iter().zip(self.splits.iter().zip(wanted));
        let mut downhill = Vec::from_iter(residual.iter().map(|it| -it));
        each().for_each(|(&term, (it, wanted))| downhill[term] += drift(it, wanted) / it.give());
        let change = inverse.solve_roughly(&downhill, roughness, self.lasso.watch).x;

        let mut length = NEARLY.recip();
        let moves = each().map(|(&term, (split, wanted))| {
            let multiplier = (change[term] - drift(split, wanted)) / split.give();
            let slacks = [-multiplier, multiplier];
            let parts =
                [0, 1].map(|at| (wanted[at] - split.parts[at] * slacks[at]) / split.slacks[at]);
            let values = split.parts.into_iter().chain(split.slacks);
            for (value, by) in values.zip(parts.into_iter().chain(slacks)).filter(|it| it.1 < 0.0) {
                length = length.min(-value / by);
            }
            Split { parts, slacks }
        });
        let moves = moves.collect();
        (change, moves, NEARLY * length)
    }
}
