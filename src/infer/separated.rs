//! Finite effects for separated levels, whose best effects are infinite.
//!
//! Each is fitted as if half an event had been added to it at its column's mean effect. A pass with
//! every such level at that mean finds how many events E each would then expect. Its rate is the
//! mean's times ½ / (E + ½). No other coefficient changes.

use serde::{Deserialize, Serialize};

use crate::linalg::Shift;
use crate::solver::{Problem, Solution, separated_levels};
use crate::stats::{GramKind, Request, Sums};

const ADDED_EVENTS: f64 = 0.5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FiniteEffects {
    /// Each separated level's term and effect. Until the pass, that is its column's mean.
    effects: Vec<(usize, f64)>,
    /// The pass that is still wanted.
    request: Option<Request>,
}

impl FiniteEffects {
    /// Begins with the fit's optimum. Beside hashed columns a prior has kept every level finite.
    pub fn new(Solution { mut coef, hashed, .. }: Solution, problem: &Problem) -> Self {
        let (layout, moments) = (problem.layout, &problem.moments.terms);
        let mut is_separated = vec![false; layout.terms];
        separated_levels(problem).iter().for_each(|it| is_separated[it.0] = hashed.is_none());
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
        let dispersion = (!problem.objective.loss.has_unit_dispersion()).then_some(1.0);
        let request = Request {
            dispersion,
            is_at_means: true,
            ..problem.objective.request(coef, GramKind::None)
        };
        Self { request: (!effects.is_empty()).then_some(request), effects }
    }

    /// Returns the request for a pass over every row, or `None` if the effects are known.
    pub fn request(&self) -> Option<&Request> {
        self.request.as_ref()
    }

    /// Takes the answer to [`FiniteEffects::request`].
    pub fn update(&mut self, sums: &Sums, problem: &Problem) {
        let (loss, rows) = (problem.objective.loss, problem.moments.rows as f64);
        let dispersion = if loss.has_unit_dispersion() { 1.0 } else { sums.fitness.pearson / rows };
        for ((term, effect), (_, side)) in self.effects.iter_mut().zip(separated_levels(problem)) {
            // The rows of such a level have nothing but their expected events in their slopes.
            let slope = sums.totals.gradient[*term].abs();
            let events = slope / (dispersion * loss.information_rate());
            let factor = ADDED_EVENTS / (events + ADDED_EVENTS);
            let change = match loss.is_classification() && side < 0.0 {
                // This is the change in the odds that multiplies the rate by the factor.
                true => {
                    let rate = slope / problem.moments.terms[*term].weight;
                    (factor * (1.0 - rate) / (1.0 - factor * rate)).ln()
                }
                false => -side * factor.ln(),
            };
            *effect += if change.is_finite() { change } else { 0.0 };
        }
        self.request = None;
    }

    /// Gives the separated levels their effects, once those are known.
    pub fn apply(&self, solution: &mut Solution) {
        let known = self.effects.iter().filter(|_| self.request.is_none());
        known.for_each(|&(term, effect)| solution.coef[term] = effect);
    }
}
