//! From a solver's coefficients to a model.

use super::{Effect, Estimate, Family, Fit, FittedFeature, Level, Training};
use crate::design::CONSTANT;
use crate::encode::{Kind, Terms};
use crate::options::TrainOptions;
use crate::solver::Solution;
use crate::stats::Sums;

impl Fit {
    /// `moments` are the sums over the training rows.
    pub fn new(
        options: &TrainOptions,
        terms: &Terms,
        mut solution: Solution,
        moments: &Sums,
        training: Training,
    ) -> Self {
        move_off_references(terms, &mut solution.coef);
        let estimate = |term: usize, rows: f64| Estimate {
            // Adding zero turns −0 into 0.
            estimate: solution.coef[term] + 0.0,
            rows: rows as u64,
            aliased: solution.aliased[term] && solution.coef[term] == 0.0,
        };
        let indicator = |term: usize| estimate(term, moments.sum[term]);
        let mut numeric = terms.layout().numeric.into_iter();
        let features = terms.features.iter().enumerate().map(|(at, feature)| {
            let missing = terms.missing(at).map(indicator);
            let column = if feature.kind == Kind::Numeric { numeric.next() } else { None };
            let effect = if let Some(column) = column {
                let present = moments.rows() - missing.map_or(0.0, |missing| missing.rows as f64);
                let mean = column.centre + moments.sum[column.term] / present.max(1.0);
                Effect::Numeric { mean, slope: estimate(column.term, present) }
            } else {
                let levels: Vec<Level> = (terms.levels(at).into_iter())
                    .map(|(level, term)| Level { level: level.to_owned(), effect: indicator(term) })
                    .collect();
                let reference = levels.first().filter(|_| terms.stand_in() != Some(at));
                let reference = reference.map(|first| first.level.clone());
                Effect::Categorical {
                    numbers: feature.kind == Kind::NumberLevels,
                    reference,
                    levels,
                }
            };
            FittedFeature { name: feature.name.clone(), effect, missing }
        });
        Self {
            family: Family::Gaussian,
            target: options.target.clone(),
            missing: options.missing,
            intercept: options.intercept.then(|| solution.coef[CONSTANT] + 0.0),
            features: features.collect(),
            training,
        }
    }

    pub fn is_finite(&self) -> bool {
        self.summary().coefficients.iter().all(|coefficient| coefficient.estimate.is_finite())
    }
}

/// Makes each reference level's coefficient 0, which a solver that lacks the cross products can't
/// do itself. Every row has exactly one of a column's terms, so no prediction changes.
fn move_off_references(terms: &Terms, coef: &mut [f64]) {
    let all_of = |feature: usize| -> Vec<usize> {
        terms
            .levels(feature)
            .into_iter()
            .map(|(_, term)| term)
            .chain(terms.missing(feature))
            .collect()
    };
    let constant = terms.stand_in().map_or(vec![CONSTANT], all_of);
    for feature in (0..terms.features.len()).filter(|&feature| terms.stand_in() != Some(feature)) {
        let Some(&(_, reference)) = terms.levels(feature).first() else { continue };
        let amount = coef[reference];
        all_of(feature).into_iter().for_each(|term| coef[term] -= amount);
        constant.iter().for_each(|&term| coef[term] += amount);
    }
}
