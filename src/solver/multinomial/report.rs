//! A multinomial's coefficients as they are reported: against the first class unless there is a penalty, with finite
//! values for those that would be infinite.

use serde::{Deserialize, Serialize};

use super::curvature::Curvature;
use super::descent::Descent;
use super::frame::Frame;
use crate::design::CONSTANT;
use crate::linalg::{Effort, Inverse, add_scaled, random_vector};
use crate::solver::separation::LEAST_PART;
use crate::solver::{Problem, Solution};
use crate::stats::ClassCount;

/// A level that a class never has gets the effect that this many added rows of the class would give it.
const ADDED_ROWS: f64 = 0.5;
/// It is running away if the last step would move a typical row by more than this.
const LEAST_MOVE: f64 = 1e-2;

type Combination = Vec<(usize, f64)>;

pub struct ClassSolution {
    pub label: String,
    pub rows: u64,
    pub solution: Solution,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ClassTotals {
    pub rank: u64,
    pub deviance: f64,
    pub null_deviance: f64,
}

/// What is known of each reported entry once the fit has converged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    is_undetermined: Vec<bool>,
    /// The inverse of the whole Hessian, and the reported coefficients in its entries, until standard errors take them.
    pub information: Option<(Inverse, Vec<(usize, Combination)>)>,
}

impl Ending {
    /// `running` is the last step, if it would still move some rows far.
    pub fn new(
        frame: &Frame,
        curvature: &Curvature,
        running: Option<&[f64]>,
        problem: &Problem,
    ) -> Self {
        let mut ending = Self { is_undetermined: vec![false; frame.entries()], information: None };
        if problem.objective.is_penalised() {
            return ending;
        }
        let (count, parts) = (frame.count(), frame.structure.reported_combinations(problem.layout));
        let contrast = |entry: usize| {
            let against_first = |&(term, part): &(usize, f64)| {
                [(term * count + entry % count, part), (term * count, -part)]
            };
            Vec::from_iter(
                parts[entry / count]
                    .iter()
                    .filter(|_| !entry.is_multiple_of(count))
                    .flat_map(against_first),
            )
        };
        let along = |entry: usize, way: &[f64]| {
            contrast(entry).iter().map(|&(at, part)| part * way[at]).sum::<f64>().abs()
        };
        for (entry, mark) in ending.is_undetermined.iter_mut().enumerate() {
            *mark = running.is_some_and(|step| {
                along(entry, step) * frame.size_of(entry / count, problem) > LEAST_MOVE
            });
        }
        let Some(joint) =
            curvature.joint(frame).filter(|_| curvature.is_exact && frame.is_direct())
        else {
            return ending;
        };
        let hessian = joint.clone().finding_aliased(Effort::STEP.most_entries);
        let (gram, inverse) = (hessian.gram(), hessian.inverse(problem.watch));
        if !inverse.aliased().is_empty() {
            let scale = |entry: usize| gram.get(entry, entry).sqrt();
            let flat = inverse.unseen(
                (gram, &hessian.penalty().ridge()),
                random_vector(hessian.layout(), scale),
                problem.watch,
            );
            for (entry, mark) in ending.is_undetermined.iter_mut().enumerate() {
                let moving = contrast(entry).into_iter().filter(|it| flat[it.0] != 0.0);
                *mark |= along(entry, &flat)
                    > LEAST_PART * moving.map(|(at, part)| part.abs() / scale(at)).sum::<f64>();
            }
        }
        let reported =
            (1..count).flat_map(|class| frame.layout.free().map(move |term| (class, term)));
        let reported = reported.map(|(class, term)| {
            (class * frame.layout.terms + term, contrast(term * count + class))
        });
        ending.information =
            frame.wants_errors.then(|| (hessian.into_inverse(problem.watch), reported.collect()));
        ending
    }
}

pub fn classes(descent: &Descent, problem: &Problem) -> Vec<ClassSolution> {
    let (frame, mut coef) = (&descent.frame, descent.fitted().terms.clone());
    let (count, layout, ending) = (frame.count(), problem.layout, descent.ending.as_ref());
    for (&entry, expected) in frame.hidden.iter().zip(&descent.expected) {
        coef[entry] -= (expected / ADDED_ROWS).ln_1p();
    }
    let first =
        if problem.objective.is_penalised() { Vec::new() } else { frame.of_class(&coef, 0) };
    let of_class = |(class, (label, own)): (usize, &(String, ClassCount))| {
        let mut coef = frame.of_class(&coef, class);
        add_scaled(&mut coef, -1.0, &first);
        let is_separated = |&term: &usize| {
            let entry = term * count + class;
            frame.is_hidden(entry)
                || frame.is_hidden(term * count)
                || ending.is_some_and(|it| it.is_undetermined[entry])
        };
        let separated =
            layout.order.iter().copied().filter(|_| class > 0).filter(is_separated).collect();

        let reference = (!problem.objective.is_penalised()).then_some(0);
        let hashed = descent.shrunk.fitted(&descent.fitted().slots.0, class, reference, problem);
        let solution = Solution {
            hashed,
            separated,
            nestings: Vec::new(),
            ..frame.structure.solution(&coef, layout)
        };
        ClassSolution { label: label.clone(), rows: own.rows, solution }
    };
    let mut all = Vec::from_iter(frame.classes.iter().enumerate().map(of_class));
    if problem.objective.is_penalised() {
        // Nothing decides what the intercepts have in common, so they are made to sum to 0.
        let mean = all.iter().map(|it| it.solution.coef[CONSTANT]).sum::<f64>() / count as f64;
        all.iter_mut()
            .filter(|_| layout.intercept)
            .for_each(|it| it.solution.coef[CONSTANT] -= mean);
    }
    all
}
