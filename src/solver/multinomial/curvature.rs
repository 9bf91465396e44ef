//! A multinomial's preconditioner: the whole Hessian, a block for each class, or one block that the classes share.
//!
//! The shared block is scaled by one factor for each class, which keeps the directions in which terms nearly cancel. An
//! entry that has less curvature than that gives it has the rest of its step from its own diagonal.

use serde::{Deserialize, Serialize};

use super::frame::Frame;
use crate::design::{CONSTANT, Layout, NumericTerm, triangle};
use crate::linalg::{Gram, Watch, add_scaled, conjugate};
use crate::solver::hessian::{Hessian, safe_share};
use crate::solver::lasso::DIAGONAL_JITTER;
use crate::solver::penalty::Penalty;
use crate::solver::{Problem, Quadratic};
use crate::stats::{ClassSums, CurvatureForm, same_terms};

/// Under a lasso every level has an entry, and they can all but cancel the constant. So their curvature is raised by this share.
const DOUBT_OF_LEVELS: f64 = 0.05;
/// A lasso's system is solved to this share of its residual, in at most this many steps.
const LASSO_EFFORT: (f64, usize) = (1e-3, 200);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Curvature {
    hessians: Vec<Hessian>,
    /// With one shared block, the factor on its inverse for each class, and what is added to that inverse's diagonal.
    scales: Vec<f64>,
    diagonal: Vec<f64>,
    /// Each entry's own curvature, and what the ridge and the damping add to it.
    own: Vec<[f64; 2]>,
    /// The entries at which it was summed.
    pub coef: Vec<f64>,
    /// Whether it is from every row.
    pub is_exact: bool,
}

/// Returns what to add to a curvature of `own`. A level with a steep `slope` is held back as it is in a scalar fit.
fn damping(own: f64, slope: f64, is_level: bool) -> f64 {
    let held = own * (safe_share(slope.abs() / own).recip() - 1.0);
    DIAGONAL_JITTER * own + if is_level && held.is_finite() { held } else { 0.0 }
}

/// Returns one class's block of the Hessian, given the Gram matrix of each pair of classes.
fn own_block(frame: &Frame, pairs: &[Gram], class: usize) -> Gram {
    let mut gram = pairs[0].empty_like();
    for other in (0..frame.count()).filter(|&it| it != class) {
        gram.merge(
            &pairs[triangle(class.max(other) - 1) + class.min(other)],
            &same_terms(frame.layout.terms),
        );
    }
    gram
}

/// Returns each class's quadratic at the entries `coef`, as if the other classes moved the opposite way to share its change.
pub fn quadratics(frame: &Frame, sums: &ClassSums, coef: &[f64]) -> Vec<Quadratic> {
    let of_class = |class: usize| {
        let (gram, factor) = match frame.form {
            CurvatureForm::Joint => (own_block(frame, &sums.grams, class), 1.0),
            CurvatureForm::Blocks => (sums.grams[class].clone(), 1.0),
            CurvatureForm::Diagonal => {
                (frame.gram.clone(), sums.diagonal[class] / frame.gram.get(CONSTANT, CONSTANT))
            }
        };
        let (coef, gradient) = (frame.of_class(coef, class), frame.of_class(&sums.gradient, class));
        Quadratic {
            coef,
            deviance: sums.deviance,
            gradient,
            gram,
            factor: factor * frame.count() as f64 / (frame.count() - 1) as f64,
        }
    };
    (0..frame.count()).map(of_class).collect()
}

/// Returns the whole Hessian, given the Gram matrix of each pair of classes.
fn joined(frame: &Frame, pairs: &[Gram]) -> Gram {
    let (count, entries) = (frame.count(), frame.entries());
    let pair = |a: usize, b: usize| &pairs[triangle(a.max(b) - 1) + a.min(b)];
    let own = Vec::from_iter((0..count).map(|class| own_block(frame, pairs, class)));
    let mut lower = Vec::with_capacity(triangle(entries));
    for (term, class) in (0..entries).map(|it| (it / count, it % count)) {
        lower.extend((0..=term * count + class).map(|it| match it % count {
            other if other == class => own[class].get(term, it / count),
            other => -pair(class, other).get(term, it / count),
        }));
    }
    Gram::from_triangle(entries, entries, lower)
}

/// Returns the layout in which each entry is a term. The heaviest class is held still, unless a penalty decides its entries.
fn joint_layout(frame: &Frame, penalty: &Penalty) -> Layout {
    let weight = |class: &usize| frame.classes[*class].1.weight;
    let heaviest = (0..frame.count()).max_by(|a, b| weight(a).total_cmp(&weight(b)));
    let is_held =
        |entry: usize| Some(entry % frame.count()) == heaviest && !penalty.terms[entry].is_active();
    Layout {
        terms: frame.entries(),
        order: frame.free().filter(|&it| !is_held(it)).collect(),
        numeric: (CONSTANT + 1..frame.entries())
            .map(|term| NumericTerm { term, centre: 0.0, missing: None })
            .collect(),
        factors: Vec::new(),
        nulls: Vec::new(),
        slopes: Vec::new(),
        pinned: Vec::new(),
        shrunk: Vec::new(),
        smooths: Vec::new(),
        intercept: false,
        coding: frame.layout.coding,
    }
}

impl Curvature {
    /// Takes the curvature out of `sums`. `penalty` is that on each term, and `steepest` the objective's gradient.
    pub fn new(
        frame: &Frame,
        sums: &mut ClassSums,
        (coef, steepest): (&[f64], &[f64]),
        penalty: &Penalty,
        is_exact: bool,
        problem: &Problem,
    ) -> Self {
        let (count, layout, mut grams) =
            (frame.count(), &frame.layout, std::mem::take(&mut sums.grams));
        grams.iter_mut().for_each(|it| it.grow(layout.terms));
        let damped = |entry: usize, own: f64| {
            damping(
                own + penalty.terms[entry / count].l2,
                steepest[entry],
                !layout.holds_numbers(entry / count),
            )
        };
        let (mut smooth, mut scales, mut diagonal) =
            (penalty.clone(), vec![1.0; count], Vec::new());
        smooth.terms.iter_mut().for_each(|it| it.l1 = 0.0);
        let whole = (frame.form == CurvatureForm::Joint).then(|| joined(frame, &grams));
        let of_entry = |entry: usize| {
            let term = entry / count;
            let own = match (&whole, grams.get(entry % count)) {
                (Some(whole), _) => whole.get(entry, entry),
                (None, Some(block)) => block.get(term, term),
                (None, None) => sums.diagonal[entry],
            };
            [own, penalty.terms[term].l2 + damped(entry, own)]
        };
        let own = Vec::from_iter((0..frame.entries()).map(of_entry));
        let hessians = match whole {
            Some(gram) => {
                let penalty = frame.for_entries(if frame.is_direct() { penalty } else { &smooth });
                let damping = (0..frame.entries()).map(|it| damped(it, gram.get(it, it))).collect();
                vec![Hessian::new(gram, joint_layout(frame, &penalty), penalty).damped(damping)]
            }
            None if frame.form == CurvatureForm::Blocks => {
                let block = |(class, gram): (usize, Gram)| {
                    let mut layout = layout.clone();
                    layout.pin(
                        (0..layout.terms).filter(|term| frame.is_hidden(term * count + class)),
                    );
                    let damping = (0..layout.terms)
                        .map(|it| damped(it * count + class, gram.get(it, it)))
                        .collect();
                    Hessian::new(gram, layout, smooth.clone()).damped(damping)
                };
                grams.into_iter().enumerate().map(block).collect()
            }
            None => {
                // The shared block has the penalty in the proportion that it has to a typical class's curvature.
                let typical = sums.diagonal[..count].iter().sum::<f64>()
                    / (count as f64 * problem.moments.weight());
                smooth.terms.iter_mut().for_each(|it| it.l2 /= typical);
                let shared = |entry: usize| {
                    frame.gram.get(entry / count, entry / count) + smooth.terms[entry / count].l2
                };
                let own = |entry: usize| own[entry][0] + own[entry][1];
                // A class's factor is a mean of its entries' ratios, in which the high ones count the most.
                let mut moments = vec![[0.0; 2]; count];
                for entry in frame.free().filter(|&it| shared(it) > 0.0) {
                    let (ratio, sums) = (own(entry) / shared(entry), &mut moments[entry % count]);
                    *sums = [sums[0] + ratio, sums[1] + ratio * ratio];
                }
                let or_none = |value: f64| if value.is_finite() { value.max(0.0) } else { 0.0 };
                scales = moments.iter().map(|it| or_none(it[0] / it[1])).collect();
                diagonal = vec![0.0; frame.entries()];
                for entry in frame.free() {
                    diagonal[entry] =
                        or_none(own(entry).recip() - scales[entry % count] / shared(entry));
                }
                vec![Hessian::new(frame.gram.clone(), layout.clone(), smooth)]
            }
        };
        Self { hessians, scales, diagonal, own, coef: coef.to_vec(), is_exact }
    }

    /// Returns the whole Hessian, if that is what this is.
    pub fn joint(&self, frame: &Frame) -> Option<&Hessian> {
        self.hessians.first().filter(|_| frame.form == CurvatureForm::Joint)
    }

    pub fn shed(&mut self) {
        self.hessians.iter_mut().for_each(Hessian::forget_inverse);
    }

    /// Returns about H⁻¹·v, for the part of H among the entries that a lasso leaves free. That is far from the same part of H⁻¹.
    pub fn solve_among(
        &self,
        frame: &Frame,
        v: &[f64],
        is_free: &[bool],
        watch: &dyn Watch,
    ) -> Vec<f64> {
        // The whole Hessian is one block, whose terms are the entries.
        let count = if frame.form == CurvatureForm::Joint { 1 } else { frame.count() };
        let mut all = vec![0.0; v.len()];
        for (class, block) in (0..count).zip(self.hessians.iter().cycle()) {
            let gram = block.gram();
            // The block is stretched to the class's own diagonal.
            let of_term = |term: usize| {
                let ([own, added], entry) = (self.own[term * count + class], term * count + class);
                let is_doubted = frame.layout.is_indicator(entry / frame.count());
                let added = added + if is_doubted { DOUBT_OF_LEVELS * own } else { 0.0 };
                let factors = [(own / gram.get(term, term)).sqrt(), added, (own + added).recip()];
                factors.map(|it| if is_free[entry] && it.is_finite() { it } else { 0.0 })
            };
            let factors = Vec::from_iter((0..v.len() / count).map(of_term));
            let by = |which: usize, x: &[f64]| {
                Vec::from_iter(x.iter().zip(&factors).map(|(x, it)| x * it[which]))
            };
            let times = |x: &[f64]| {
                let mut product = by(0, &gram.times(&by(0, x)));
                add_scaled(&mut product, 1.0, &by(1, x));
                product
            };
            let own = Vec::from_iter(v.iter().skip(class).step_by(count).copied());
            let solved = conjugate::solve(times, |x| by(2, x), &own, LASSO_EFFORT, watch).x;
            all.iter_mut()
                .skip(class)
                .step_by(count)
                .zip(solved)
                .for_each(|(entry, it)| *entry = it);
        }
        all
    }

    /// Returns about H⁻¹·v.
    pub fn solve(&self, frame: &Frame, v: &[f64], watch: &dyn Watch) -> Vec<f64> {
        if let Some(joint) = self.joint(frame) {
            return joint.inverse(watch).solve(v, watch).x;
        }
        let mut all = v.to_vec();
        for (class, block) in (0..frame.count()).zip(self.hessians.iter().cycle()) {
            let solved = block.inverse(watch).solve(&frame.of_class(&all, class), watch).x;
            all.iter_mut()
                .skip(class)
                .step_by(frame.count())
                .zip(solved)
                .for_each(|(entry, it)| *entry = self.scales[class] * it);
        }
        all.iter_mut().zip(v.iter().zip(&self.diagonal)).for_each(|(it, (v, by))| *it += v * by);
        frame.hidden.iter().for_each(|&entry| all[entry] = 0.0);
        all
    }
}
