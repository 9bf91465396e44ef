//! Finite effects for separated levels, whose best effects are infinite.
//!
//! Each is fitted as if half an event had been added to it at its column's mean effect. A pass with
//! every such level at that mean finds how many events E each would then expect. Its rate is the
//! mean's times ½ / (E + ½). No other coefficient changes.
//!
//! Other terms can put such a level's rows so far on the wrong side that this would leave them
//! there. If there is a sign of that, more passes move the level on until it expects under one event.

use serde::{Deserialize, Serialize};

use crate::linalg::Shift;
use crate::solver::ADDED_EVENTS;
use crate::solver::{Problem, Solution, separated_levels};
use crate::stats::{GramKind, Request, Sums, TableRequest};

const MOST_EVENTS: f64 = 1.0;
/// A level's effect is checked if at the mean effect it is wrong at more than this rate, or for
/// amounts at more than this many times the usual rate.
const MOST_RATE: f64 = 0.99;
const MOST_RATE_RATIO: f64 = 1e3;
/// Each check moves a level twice as far as the last, so this many cover any `eta` that is finite.
const MOST_CHECKS: i32 = 12;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FiniteEffects {
    /// Each separated level's term and effect. Until the pass, that is its column's mean.
    effects: Vec<(usize, f64)>,
    /// The pass that is still wanted.
    request: Option<Request>,
    has_other_separation: bool,
    /// How many passes there have been.
    checks: i32,
}

impl FiniteEffects {
    /// Begins with the fit's optimum.
    pub fn new(
        Solution { mut coef, hashed, separated: others, .. }: Solution,
        problem: &Problem,
    ) -> Self {
        let (layout, moments) = (problem.layout, &problem.moments.terms);
        let mut is_separated = vec![false; layout.terms];
        separated_levels(problem).iter().for_each(|it| is_separated[it.0] = true);
        let mut means = vec![0.0; layout.terms];
        for terms in layout.partitions() {
            let finite = || terms.iter().filter(|&&term| !is_separated[term]);
            let weight: f64 = finite().map(|&term| moments[term].weight).sum();
            let mean = finite().map(|&term| coef[term] * moments[term].weight / weight).sum();
            terms.iter().for_each(|&term| means[term] = mean);
        }
        for (column, missing) in layout.numeric.iter().filter_map(|it| Some((it, it.missing?))) {
            let present =
                (problem.moments.weight() - moments[missing].weight).max(f64::MIN_POSITIVE);
            means[missing] +=
                coef[column.term] * (column.centre + moments[column.term].sum / present);
        }
        let separated = (0..layout.terms).filter(|&term| is_separated[term]);
        let effects = Vec::from_iter(separated.map(|term| (term, means[term])));
        effects.iter().for_each(|&(term, mean)| coef[term] = mean);
        layout.numeric.iter().for_each(|it| Shift::new(layout, it, 0.0, it.centre).coef(&mut coef));

        let request = Request {
            loss: problem.objective.loss.counting_events(),
            wants_fitness: !problem.objective.loss.has_unit_dispersion(),
            separated: effects.iter().map(|it| it.0).collect(),
            is_at_means: true,
            table: hashed.map(|it| TableRequest { uncertainty: None, ..it.request }),
            ..problem.objective.request(coef, GramKind::None)
        };
        Self {
            request: (!effects.is_empty()).then_some(request),
            effects,
            has_other_separation: !others.is_empty(),
            checks: 0,
        }
    }

    /// Returns the request for a pass over every row, or `None` if the effects are known.
    pub fn request(&self) -> Option<&Request> {
        self.request.as_ref()
    }

    /// Takes the answer to [`FiniteEffects::request`].
    pub fn update(&mut self, sums: &Sums, problem: &Problem) {
        let (loss, rows) = (problem.objective.loss, problem.moments.rows as f64);
        let Some(mut request) = self.request.take() else { return };
        let dispersion = if loss.has_unit_dispersion() { 1.0 } else { sums.fitness.pearson / rows };
        // The rows of such a level have nothing but their expected events in their slopes.
        let per_event = Some(dispersion * loss.information_rate()).filter(|it| it.is_normal());
        let usual_slope = problem.typical_target().powf(loss.information_rate());
        let mut is_doubtful = self.checks == 0 && self.has_other_separation;
        for ((term, effect), (_, side)) in self.effects.iter_mut().zip(separated_levels(problem)) {
            let (slope, weight) =
                (sums.totals.gradient[*term].abs(), problem.moments.terms[*term].weight);
            let (events, rate) = (slope / per_event.unwrap_or(1.0), slope / weight);
            let factor = ADDED_EVENTS / (events + ADDED_EVENTS);
            let fall = match self.checks {
                0 if loss.is_classification() => {
                    // The rate of ones is multiplied by the factor, or else the odds of zeros are.
                    let (link, odds) = (loss.link(), factor * rate / (1.0 - rate));
                    match side < 0.0 {
                        true => link.eta(rate) - link.eta(factor * rate),
                        false => link.eta((1.0 + odds).recip()) - link.eta(1.0 - rate),
                    }
                }
                0 => -factor.ln(),
                _ if events < MOST_EVENTS => 0.0,
                checks => 2f64.powi(checks),
            };
            let most_rate =
                if loss.is_classification() { MOST_RATE } else { MOST_RATE_RATIO * usual_slope };
            is_doubtful |=
                if self.checks == 0 { !(0.0..most_rate).contains(&rate) } else { fall > 0.0 };
            let change = side * if fall.is_finite() { fall } else { 0.0 };
            *effect += change;
            request.coef[*term] += change;
        }
        self.checks += 1;
        self.request = (is_doubtful && self.checks <= MOST_CHECKS).then_some(request);
    }

    /// Gives the separated levels their effects, once those are known.
    pub fn apply(&self, solution: &mut Solution) {
        let known = self.effects.iter().filter(|_| self.request.is_none());
        known.for_each(|&(term, effect)| solution.coef[term] = effect);
    }
}
