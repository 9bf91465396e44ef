//! Building a model from a solver's coefficients.

use std::collections::BTreeMap;

use super::{
    Effect, Estimate, Fitted, FittedFeature, FittedLevel, FittedNesting, FittedTable, Member,
    Training,
};
use crate::design::{Absorbed, CONSTANT};
use crate::encode::{Recipe, Response, Terms};

use crate::linalg::Nesting;
use crate::solver::{Path, Problem, Solution, separated_levels};
use crate::stats::Moment;

impl Fitted {
    pub fn new(
        recipe: &Recipe,
        terms: &Terms,
        mut solution: Solution,
        std_errors: &[Option<f64>],
        problem: &Problem,
        training: Training,
    ) -> Self {
        let (moments, coding) = (problem.moments, problem.layout.coding);
        let is_reference = terms.move_off_references(coding, &mut solution.coef);
        let mut separated = vec![false; terms.count()];
        // A level whose rows were all dropped is aliased.
        separated_levels(problem).into_iter().for_each(|(term, _)| {
            separated[term] = !(terms.absorbs() && moments.terms[term].weight == 0.0)
        });
        solution.separated.iter().for_each(|&term| separated[term] = true);
        let estimate = |term: usize| Estimate {
            // Adding zero turns −0 into 0.
            estimate: solution.coef[term] + 0.0,
            std_error: std_errors.get(term).copied().flatten().filter(|_| !separated[term]),
            weight: moments.terms[term].weight,
            aliased: solution.aliased[term] && solution.coef[term] == 0.0,
            separated: separated[term],
        };
        let (mut numeric, loss) = (problem.layout.numeric.iter(), problem.objective.loss);
        let features = terms.features.iter().enumerate().map(|(at, feature)| {
            let missing = terms.missing(at).map(estimate);
            let column = if feature.is_numeric() { numeric.next() } else { None };
            let effect = if let Some(column) = column {
                let absent = column.missing.map_or(0.0, |term| moments.terms[term].weight);
                let weight = (moments.weight() - absent).max(0.0);
                let Moment { sum, squares, .. } = moments.terms[column.term];
                let [mean, square] = [sum, squares].map(|it| it / weight.max(f64::MIN_POSITIVE));
                Effect::Numeric {
                    mean: column.centre + mean,
                    deviation: (square - mean * mean).max(0.0).sqrt().min(f64::MAX),
                    slope: Estimate { weight, ..estimate(column.term) },
                }
            } else if terms.absorbs() && terms.is_hashed(at) {
                Effect::Hashed { scale: 1.0 }
            } else if let Some(hashing) = solution.hashed.as_ref().filter(|_| terms.is_hashed(at)) {
                Effect::Hashed { scale: hashing.request.scales[at] }
            } else {
                let levels = terms.levels(at, coding).into_iter().map(|level| FittedLevel {
                    level: level.key.to_owned(),
                    reference: is_reference[level.term] && solution.coef[level.term] == 0.0,
                    effect: estimate(level.term),
                });
                let effects = terms
                    .of_feature(at)
                    .into_iter()
                    .map(|it| solution.coef[it] * moments.terms[it].sum);
                Effect::Categorical {
                    mean_effect: effects.sum::<f64>() / moments.weight() + 0.0,
                    levels: levels.collect(),
                }
            };
            FittedFeature {
                name: feature.name.clone(),
                variables: feature.variables.clone(),
                effect,
                missing,
            }
        });
        Self {
            response: Response {
                loss: loss.with_estimated_theta(loss.estimated_theta()),
                ..recipe.response.clone()
            },
            missing: recipe.missing,
            conventions: Some(recipe.conventions.clone()),
            intercept: recipe.intercept.then(|| estimate(CONSTANT)),
            features: features.collect(),
            training,
            validation_rows: 0,
            vetting: Default::default(),
            nested: nested(terms, &solution, problem),
            posterior: None,
            members: None,
            curves: Vec::new(),
            path: Vec::new(),
            measures: None,
            absorbed: None,
            covariance: None,
            cluster_by: recipe.clusters.clone(),
            hashed: solution.hashed.map(|it| FittedTable {
                bits: terms.hash_bits,
                prior_rows: it.priors.iter().map(|it| it.rows).fold(f64::MAX, f64::min),
                priors: it.priors,
                table: it.request.table,
            }),
        }
    }

    /// Returns the number of coefficients that are not 0, other than intercepts and those of groups.
    pub fn nonzero(&self) -> u64 {
        let own = self
            .estimates()
            .skip(usize::from(self.intercept.is_some()))
            .filter(|it| it.1.estimate != 0.0)
            .count() as u64;
        match self.classes() {
            [] => own + self.hashed_summary().map_or(0, |it| it.nonzero_weights),
            classes => classes.iter().map(|it| self.of_member(it).nonzero()).sum(),
        }
    }

    /// Keeps the path of the cross-validation that chose the model's penalty.
    pub fn set_path(&mut self, path: &Path) {
        let mut points = path.points.clone();
        points.entry(path.best()).and_modify(|it| it.nonzero = self.nonzero());
        self.path = points.into_values().filter(|it| it.loss.is_finite()).collect();
    }

    /// Returns the memory that the model takes, with a scorer and a copy or two.
    pub fn bytes(&self) -> u64 {
        let table = |it: &FittedTable| (it.table.slots.bytes() + 4 * it.table.slots.count()) as u64;
        let names = self.estimates().map(|(name, ..)| 512 + 4 * name.len() as u64);
        let means = self
            .nested
            .iter()
            .flat_map(|it| it.mean_effects.keys())
            .map(|name| 256 + 4 * name.len() as u64);
        names.chain(means).sum::<u64>()
            + self.hashed.as_ref().map_or(0, table)
            + self.absorbed.as_ref().map_or(0, Absorbed::bytes) as u64
            + self.covariance.as_ref().map_or(0, |it| 24 * it.lower.len() as u64)
            + self.members.iter().flat_map(|it| &it.all).map(Member::bytes).sum::<u64>()
            + self.posterior.as_ref().map_or(0, |it| it.past.bytes())
    }

    pub fn is_sound(&self) -> bool {
        self.estimates().all(|(_, estimate, _)| estimate.estimate.is_finite())
            && self.has_sound_members()
            && self.intercept.is_none_or(|it| it.estimate.is_finite())
            && self.absorbed.as_ref().is_none_or(Absorbed::is_sound)
            && self.has_sound_covariance()
            && self.nested.iter().all(|it| {
                it.child.max(it.parent) < self.features.len()
                    && it.mean_effects.values().all(|mean| mean.is_finite())
            })
            && self.hashed.as_ref().is_none_or(|hashed| hashed.table.is_sound())
    }
}

/// Returns each nested feature's mean effect within each level of the features that it is nested in.
fn nested(terms: &Terms, solution: &Solution, problem: &Problem) -> Vec<FittedNesting> {
    let mut names = vec![(0, None); terms.count()];
    terms.indicators().for_each(|(term, feature, level)| names[term] = (feature, level));
    let fitted = |nesting: &Nesting| {
        let mut sums = BTreeMap::<&str, (f64, f64)>::new();
        for (child, parent) in nesting.iter().filter_map(|it| Some((it.child, names[it.parent].1?)))
        {
            let ((sum, total), weight) =
                (sums.entry(parent).or_default(), problem.moments.terms[child].weight);
            (*sum, *total) = (*sum + weight * solution.coef[child], *total + weight);
        }
        let means =
            sums.into_iter().map(|(name, (sum, total))| (name.to_owned(), sum / total + 0.0));
        let (child, parent) = nesting.first().map(|it| (names[it.child].0, names[it.parent].0))?;
        Some(FittedNesting { child, parent, mean_effects: means.collect() })
    };
    let mut all = Vec::from_iter(solution.nestings.iter().filter_map(fitted));
    all.sort_by_key(|it| (it.child, std::cmp::Reverse(it.mean_effects.len())));
    all
}
