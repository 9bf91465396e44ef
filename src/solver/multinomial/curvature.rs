//! A multinomial's preconditioner: the whole Hessian, a block for each class, or one block that the classes share
//! after each has been scaled to its own diagonal.

use serde::{Deserialize, Serialize};

use super::frame::Frame;
use crate::design::{CONSTANT, Layout, NumericTerm, triangle};
use crate::linalg::{Gram, Watch};
use crate::solver::Problem;
use crate::solver::hessian::{Hessian, safe_share};
use crate::solver::penalty::Penalty;
use crate::stats::{ClassSums, CurvatureForm, same_terms};

/// Each entry's curvature is raised by this share, so that a direction which changes no prediction is not singular.
const FLATNESS: f64 = 1e-10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Curvature {
    hessians: Vec<Hessian>,
    /// With one shared block, the factor by which each entry is scaled to it.
    scales: Vec<f64>,
    /// The entries at which it was summed.
    pub coef: Vec<f64>,
    /// Whether it is from every row.
    pub is_exact: bool,
}

/// Returns what to add to a curvature of `own`. A level with a steep `slope` is held back as it is in a scalar fit.
fn damping(own: f64, slope: f64, is_level: bool) -> f64 {
    let held = own * (safe_share(slope.abs() / own).recip() - 1.0);
    FLATNESS * own + if is_level && held.is_finite() { held } else { 0.0 }
}

/// Returns the whole Hessian, given the Gram matrix of each pair of classes.
fn joined(frame: &Frame, pairs: &[Gram]) -> Gram {
    let (count, entries, terms) = (frame.count(), frame.entries(), frame.layout.terms);
    let pair = |a: usize, b: usize| &pairs[triangle(a.max(b) - 1) + a.min(b)];
    let mut own = vec![pairs[0].empty_like(); count];
    for (class, gram) in own.iter_mut().enumerate() {
        (0..count)
            .filter(|&it| it != class)
            .for_each(|other| gram.merge(pair(class, other), &same_terms(terms)));
    }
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
        let (mut smooth, mut scales) = (penalty.clone(), Vec::new());
        smooth.terms.iter_mut().for_each(|it| it.l1 = 0.0);
        let hessians = match frame.form {
            CurvatureForm::Joint => {
                let (gram, penalty) = (
                    joined(frame, &grams),
                    frame.for_entries(if frame.is_direct() { penalty } else { &smooth }),
                );
                let damping = (0..frame.entries()).map(|it| damped(it, gram.get(it, it))).collect();
                vec![Hessian::new(gram, joint_layout(frame, &penalty), penalty).damped(damping)]
            }
            CurvatureForm::Blocks => {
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
            CurvatureForm::Diagonal => {
                // The shared block has the penalty in the proportion that it has to a typical class's curvature.
                let typical = sums.diagonal[..count].iter().sum::<f64>()
                    / (count as f64 * problem.moments.weight());
                smooth.terms.iter_mut().for_each(|it| it.l2 /= typical);
                scales = vec![0.0; frame.entries()];
                for entry in frame.free() {
                    let (term, own) = (entry / count, sums.diagonal[entry]);
                    let ratio = (frame.gram.get(term, term) + smooth.terms[term].l2)
                        / (own + penalty.terms[term].l2 + damped(entry, own));
                    scales[entry] = if ratio.is_finite() { ratio.sqrt() } else { 0.0 };
                }
                vec![Hessian::new(frame.gram.clone(), layout.clone(), smooth)]
            }
        };
        Self { hessians, scales, coef: coef.to_vec(), is_exact }
    }

    /// Returns the whole Hessian, if that is what this is.
    pub fn joint(&self, frame: &Frame) -> Option<&Hessian> {
        self.hessians.first().filter(|_| frame.form == CurvatureForm::Joint)
    }

    pub fn shed(&mut self) {
        self.hessians.iter_mut().for_each(Hessian::forget_inverse);
    }

    /// Returns about H⁻¹·v.
    pub fn solve(&self, frame: &Frame, v: &[f64], watch: &dyn Watch) -> Vec<f64> {
        if let Some(joint) = self.joint(frame) {
            return joint.inverse(watch).solve(v, watch).x;
        }
        let scaled = |v: &mut [f64]| v.iter_mut().zip(&self.scales).for_each(|(it, by)| *it *= by);
        let mut all = v.to_vec();
        scaled(&mut all);
        for (class, block) in (0..frame.count()).zip(self.hessians.iter().cycle()) {
            let solved = block.inverse(watch).solve(&frame.of_class(&all, class), watch).x;
            all.iter_mut()
                .skip(class)
                .step_by(frame.count())
                .zip(solved)
                .for_each(|(entry, it)| *entry = it);
        }
        scaled(&mut all);
        all
    }
}
