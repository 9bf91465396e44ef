//! A multinomial's shrunk columns. Each level has a weight for every class, and each column one Gaussian prior.
//!
//! A prior is the fixed point of Schall's update on the levels' own curvatures, which takes each weight's score as
//! independent of the others'.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::frame::Frame;
use crate::design::{CONSTANT, Floats, Run, ShrunkColumn, Slots, Table};
use crate::solver::hashed::{Blocks, FittedWeights};
use crate::solver::penalty::{ElasticNet, Penalty};
use crate::solver::vector::Vector;
use crate::solver::{FittedPrior, Problem};
use crate::stats::TableRequest;

/// The precision of a level's effect until the rows say otherwise, and the least that it may have.
const USUAL_PRECISION: f64 = 10.0;
const LEAST_PRECISION: f64 = 0.1;
/// The priors are settled once none would change by this factor, or after this many estimates.
const LEAST_CHANGE: f64 = 1.15;
const MOST_ESTIMATES: u32 = 12;
const ROUNDS: usize = 12;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shrunk {
    pub slots: Arc<Slots>,
    classes: usize,
    /// The precision of each column's prior, on the scale of half the deviance.
    precisions: Vec<f64>,
    /// The curvature of each weight at the best point.
    pub curvature: Floats,
    /// The variance of a weighted score for each unit of curvature.
    dispersion: f64,
    estimates: u32,
    pub are_settled: bool,
}

impl Shrunk {
    pub fn new(slots: Slots, classes: usize, problem: &Problem) -> Self {
        let (columns, dispersion) = (problem.layout.shrunk.len(), problem.moments.mean_weight());
        let precisions = vec![USUAL_PRECISION * dispersion; columns];
        Self {
            slots: slots.into(),
            classes,
            precisions,
            curvature: Floats::default(),
            dispersion,
            estimates: 0,
            are_settled: columns == 0,
        }
    }

    pub fn weights(&self) -> usize {
        self.classes * self.slots.count()
    }

    /// Returns each column's number of weights and their penalty, which is its prior or the objective's if that is more.
    pub fn nets(&self, problem: &Problem) -> Vec<(usize, ElasticNet)> {
        let own = problem.objective.penalty.rescaled(problem.moments.weight(), 1.0);
        let columns = self.slots.runs().zip(&self.precisions);
        columns
            .map(|((_, run), it)| {
                (self.classes * run.keys.count(), ElasticNet { l2: it.max(own.l2), ..own })
            })
            .collect()
    }

    /// Estimates the priors at `weights`, where the loss has this `gradient`. Returns whether they have changed.
    pub fn estimate(
        &mut self,
        weights: &[f32],
        gradient: &[f32],
        dispersion: f64,
        problem: &Problem,
    ) -> bool {
        // A level's weights sum to 0, which leaves it one degree of freedom fewer and raises their curvatures.
        let free = 1.0 - (self.classes as f64).recip();
        let of_column = |((_, run), (&before, column)): ((usize, &Run), (&f64, &ShrunkColumn))| {
            let own = run.range().start * self.classes..run.range().end * self.classes;
            let scores = || {
                own.clone().map(|at| {
                    let curvature = f64::from(self.curvature.0[at]) / free;
                    (curvature, curvature * f64::from(weights[at]) - f64::from(gradient[at]))
                })
            };
            // The effects of a slope are in its column's units.
            let unit = match column.outside_margin.is_some() && !column.is_set {
                true => scores().map(|it| it.0).sum::<f64>() / problem.moments.weight(),
                false => 1.0,
            };
            let update = |precision: f64, _| {
                let add = |(freedom, squares): (f64, f64), (curvature, score): (f64, f64)| {
                    let variance = (curvature + precision).recip();
                    (freedom + free * curvature * variance, squares + (score * variance).powi(2))
                };
                let (freedom, squares) =
                    scores().fold((1.0, (USUAL_PRECISION * unit).recip()), add);
                Some(dispersion * (freedom / squares).max(LEAST_PRECISION * unit))
                    .filter(|it| it.is_normal())
                    .unwrap_or(precision)
            };
            (0..ROUNDS).fold(before, update)
        };
        let found = Vec::from_iter(
            self.slots
                .runs()
                .zip(self.precisions.iter().zip(&problem.layout.shrunk))
                .map(of_column),
        );
        let has_changed =
            found.iter().zip(&self.precisions).any(|(a, b)| (a / b).ln().abs() > LEAST_CHANGE.ln());
        (self.estimates, self.dispersion) = (self.estimates + 1, dispersion);
        self.are_settled = self.estimates >= MOST_ESTIMATES;
        if has_changed {
            self.precisions = found;
        }
        has_changed
    }

    fn of_class(&self, all: &[f32], class: usize) -> Vec<f32> {
        all.iter().skip(class).step_by(self.classes).copied().collect()
    }

    /// Returns the preconditioner's inverse times `v`, given that for the terms alone. `of_terms` is the penalty on each term.
    pub fn solve(
        &self,
        frame: &Frame,
        v: &Vector,
        mut terms: Vec<f64>,
        of_terms: &Penalty,
        problem: &Problem,
    ) -> Vector {
        let mut slots = vec![0.0; v.slots.0.len()];
        let penalty = &Penalty { terms: of_terms.terms.clone(), slots: self.nets(problem) };
        let scales = &vec![1.0; problem.layout.shrunk.last().map_or(0, |it| it.feature + 1)];
        for (class, (_, count)) in
            frame.classes.iter().enumerate().filter(|_| !v.slots.0.is_empty())
        {
            let (share, diagonal) = (
                count.weight / problem.moments.weight(),
                &Floats(self.of_class(&self.curvature.0, class)),
            );
            let blocks = Blocks {
                slots: &self.slots,
                diagonal,
                penalty,
                scales,
                unit: (share * (1.0 - share)).recip(),
                gram: &frame.gram,
                problem,
            };
            let own =
                Vector::new(frame.of_class(&v.terms, class), self.of_class(&v.slots.0, class));
            let is_free = |term: usize| {
                (term != CONSTANT || frame.layout.intercept)
                    && !frame.layout.is_pinned(term)
                    && !frame.is_hidden(term * self.classes + class)
            };
            let solved = blocks.solve(&own, frame.of_class(&terms, class), is_free);
            terms
                .iter_mut()
                .skip(class)
                .step_by(self.classes)
                .zip(&solved.terms)
                .for_each(|(to, it)| *to = *it);
            slots
                .iter_mut()
                .skip(class)
                .step_by(self.classes)
                .zip(&solved.slots.0)
                .for_each(|(to, it)| *to = *it);
        }
        Vector::new(terms, slots)
    }

    /// Returns one class's weights, less those of the class `reference`, if there are shrunk columns.
    pub fn fitted(
        &self,
        all: &[f32],
        class: usize,
        reference: Option<usize>,
        problem: &Problem,
    ) -> Option<FittedWeights> {
        let scales = vec![1.0; problem.layout.shrunk.last()?.feature + 1];
        let weights =
            all.chunks_exact(self.classes).map(|it| it[class] - reference.map_or(0.0, |at| it[at]));
        let table = Table { slots: self.slots.clone(), weights: Floats(weights.collect()).into() };
        // A row that could be of any class gives each this much curvature.
        let of_a_row = problem.moments.mean_weight() / self.classes as f64;
        let prior = |((feature, _), (_, net)): ((usize, _), (usize, ElasticNet))| FittedPrior {
            feature,
            deviation: (self.dispersion / net.l2).sqrt(),
            rows: net.l2 / of_a_row,
        };
        let priors = self.slots.runs().zip(self.nets(problem)).map(prior).collect();
        Some(FittedWeights {
            request: TableRequest {
                table,
                scales,
                unit: 1.0,
                uncertainty: None,
                is_in_gram: false,
            },
            priors,
        })
    }
}
