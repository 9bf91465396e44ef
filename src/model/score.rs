//! Predicting from a model, with a fallback for what training never saw.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Effect, Fit};
use crate::encode::{Binder, Encoded, Feature, Kind, Recipe, Terms};
use crate::error::counted;
use crate::event::{Event, Observer};
use crate::options::Missing;
use crate::pipeline::Needs;

pub struct Scorer {
    /// For scoring rows that have a target. Without `target`, it serves for those that don't.
    pub recipe: Recipe,
    terms: Terms,
    coef: Vec<f64>,
    /// For each feature, its mean effect over the training rows.
    fallbacks: Vec<f64>,
}

/// How many rows had a value that training never saw, by feature and by whether it was null.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Surprises(BTreeMap<(usize, bool), u64>);

impl Surprises {
    pub fn merge(&mut self, other: &Surprises) {
        other.0.iter().for_each(|(&key, rows)| *self.0.entry(key).or_default() += rows);
    }
}

impl Scorer {
    pub fn new(fit: &Fit) -> Self {
        let features = fit.features.iter().map(|feature| Feature {
            name: feature.name.clone(),
            kind: match feature.effect {
                Effect::Numeric { .. } => Kind::Numeric,
                Effect::Categorical { numbers: true, .. } => Kind::NumberLevels,
                Effect::Categorical { numbers: false, .. } => Kind::TextLevels,
            },
        });
        // A model that refused missing values in training still scores them.
        let missing = if fit.missing == Missing::Drop { Missing::Drop } else { Missing::Indicator };
        let recipe =
            Recipe { features: features.collect(), target: Some(fit.target.clone()), missing };

        // The estimates are in the columns' own units, so nothing is centred.
        let mut terms = Terms::new(recipe.features.clone(), false);
        let mut coef = vec![fit.intercept.unwrap_or(0.0)];
        coef.extend(fit.features.iter().filter_map(|feature| match feature.effect {
            Effect::Numeric { slope, .. } => Some(slope.estimate),
            Effect::Categorical { .. } => None,
        }));
        let mut fallbacks = Vec::new();
        for (at, feature) in fit.features.iter().enumerate() {
            let (levels, numeric_effect) = match &feature.effect {
                Effect::Numeric { mean, slope } => (&[][..], Some(mean * slope.estimate)),
                Effect::Categorical { levels, .. } => (levels.as_slice(), None),
            };
            let levels = levels.iter().map(|level| (Some(level.level.as_str()), level.effect));
            let (mut rows, mut total) = (0.0, 0.0);
            for (level, effect) in levels.chain(feature.missing.map(|effect| (None, effect))) {
                let term = terms.find_or_add(at, level);
                coef.resize(terms.count(), 0.0);
                coef[term] = effect.estimate;
                rows += effect.rows as f64;
                total += effect.rows as f64 * effect.estimate;
            }
            fallbacks.push(numeric_effect.unwrap_or(total / f64::max(rows, 1.0)));
        }
        Self { recipe, terms, coef, fallbacks }
    }

    /// The memory for the model in all its forms, and for scoring a batch of unseen levels.
    pub fn needs(&self, batch_rows: usize) -> Needs {
        let terms = self.terms.count() as u64;
        let factors = (self.recipe.features.len() - self.recipe.numeric_features()) as u64;
        Needs {
            fixed: 3 * self.terms.bytes() as u64 + 256 * terms,
            batch: 16 * terms + batch_rows as u64 * (3 * self.recipe.row_bytes() + 128 * factors),
            ..Needs::default()
        }
    }

    /// The expected target of each row.
    pub fn mu(&self, encoded: &Encoded, surprises: &mut Surprises) -> Vec<f64> {
        let mut binder = Binder::new(&self.terms);
        let batch = binder.bind(encoded);
        let known = self.terms.count();
        if binder.count() == known {
            return batch.eta(&self.coef);
        }
        let mut rows = vec![0; binder.count() - known];
        let levels = batch.factors.iter().flatten().map(|&term| (term, 1));
        for (term, count) in
            levels.chain(batch.flags.iter().map(|flag| (flag.term, flag.rows.len())))
        {
            if let Some(new) = (term as usize).checked_sub(known) {
                rows[new] += count as u64;
            }
        }
        let mut coef = self.coef.clone();
        for ((feature, level), rows) in binder.findings.terms().zip(rows) {
            coef.push(self.fallbacks[feature]);
            *surprises.0.entry((feature, level.is_none())).or_default() += rows;
        }
        batch.eta(&coef)
    }

    pub fn warn(&self, surprises: &Surprises, noun: &str, observer: Observer) {
        for (&(feature, is_null), &rows) in &surprises.0 {
            let Feature { name, kind } = &self.recipe.features[feature];
            let what =
                if is_null { "a null, which training had none of" } else { "an unseen level" };
            let outcome = match kind {
                _ if is_null && self.recipe.missing == Missing::Drop => {
                    "the model was trained with --missing drop, so the prediction is null"
                }
                Kind::Numeric => "using the training mean",
                _ => "using the column's mean effect",
            };
            let rows = counted(rows, noun);
            observer(Event::Warning(format!("column {name:?}: {rows} with {what}; {outcome}")));
        }
    }
}
