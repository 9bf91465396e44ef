//! Predicting from a model, with a fallback for what training never saw.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Effect, Fit, FittedFeature};
use crate::encode::{Binder, Encoded, Feature, Reads, Recipe, Terms};
use crate::error::counted;
use crate::event::{Event, Observer};
use crate::options::Missing;
use crate::pipeline::Needs;

pub struct Scorer {
    pub recipe: Recipe,
    terms: Terms,
    coef: Vec<f64>,
    fallbacks: Vec<Fallback>,
}

/// A feature's coefficients for what training never saw. Each is a mean over the training rows.
struct Fallback {
    unseen: f64,
    null: f64,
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
    pub fn new(fit: &Fit, reads: Reads) -> Self {
        let features: Vec<Feature> = fit.features.iter().map(FittedFeature::feature).collect();
        // A model that refused missing values in training still scores them.
        let missing = if fit.missing == Missing::Drop { Missing::Drop } else { Missing::Indicator };
        let recipe = Recipe::new(
            features.clone(),
            fit.intercept.is_some(),
            fit.response.clone(),
            reads,
            missing,
        );

        // The estimates are in the columns' own units, so nothing is centred.
        let mut terms = Terms::new(features, false, false);
        let mut coef = vec![fit.intercept.map_or(0.0, |it| it.estimate)];
        coef.extend(fit.features.iter().filter_map(|feature| match feature.effect {
            Effect::Numeric { slope, .. } => Some(slope.estimate),
            Effect::Categorical { .. } => None,
        }));
        let mut fallbacks = Vec::new();
        for (at, feature) in fit.features.iter().enumerate() {
            let (levels, null) = match &feature.effect {
                Effect::Numeric { mean, slope } => (&[][..], mean * slope.estimate),
                Effect::Categorical { levels, mean_effect } => (levels.as_slice(), *mean_effect),
            };
            let known = levels.iter().map(|level| (Some(level.level.as_str()), level.effect));
            for (level, effect) in known.chain(feature.missing.map(|effect| (None, effect))) {
                let term = terms.find_or_add(at, level);
                coef.resize(terms.count(), 0.0);
                coef[term] = effect.estimate;
            }
            let weight: f64 = levels.iter().map(|level| level.effect.weight).sum();
            let mean_slope =
                levels.iter().map(|it| it.effect.weight / weight * it.effect.estimate).sum();
            let unseen = if terms.features[at].is_partition() { null } else { mean_slope };
            fallbacks.push(Fallback { unseen, null });
        }
        Self { recipe, terms, coef, fallbacks }
    }

    /// The memory for the model in all its forms, and for scoring a batch of unseen levels.
    pub fn needs(&self, batch_rows: usize) -> Needs {
        let terms = self.terms.count() as u64;
        let factors = (self.recipe.features.len() - self.recipe.numeric_features()) as u64;
        Needs {
            fixed: 3 * self.terms.bytes() as u64 + 256 * terms,
            batch: 16 * terms
                + batch_rows as u64 * (3 * self.recipe.row_bytes() + 64 + 128 * factors),
            ..Needs::default()
        }
    }

    /// The expected target of each row.
    pub fn mu(&self, encoded: &Encoded, surprises: &mut Surprises) -> Vec<f64> {
        let mut all = self.eta(encoded, surprises);
        for (row, eta) in all.iter_mut().enumerate() {
            *eta = self.recipe.response.family.mean(*eta + encoded.outcomes.offset_of(row));
        }
        all
    }

    /// Without the offset.
    pub fn eta(&self, encoded: &Encoded, surprises: &mut Surprises) -> Vec<f64> {
        let mut binder = Binder::new(&self.terms);
        let batch = binder.bind(encoded);
        let known = self.terms.count();
        if binder.count() == known {
            return batch.eta(&self.coef);
        }
        let mut rows = vec![0; binder.count() - known];
        let levels = batch.factors.iter().flat_map(|factor| &*factor.terms).map(|&term| (term, 1));
        for (term, count) in
            levels.chain(batch.flags.iter().map(|flag| (flag.term, flag.rows.len())))
        {
            if let Some(new) = (term as usize).checked_sub(known) {
                rows[new] += count as u64;
            }
        }
        let mut coef = self.coef.clone();
        for ((feature, level), rows) in binder.findings.terms().zip(rows) {
            let Fallback { unseen, null } = self.fallbacks[feature];
            coef.push(if level.is_some() { unseen } else { null });
            *surprises.0.entry((feature, level.is_none())).or_default() += rows;
        }
        batch.eta(&coef)
    }

    pub fn warn(&self, surprises: &Surprises, noun: &str, observer: Observer) {
        for (&(feature, is_null), &rows) in &surprises.0 {
            let feature @ Feature { name, .. } = &self.recipe.features[feature];
            let what =
                if is_null { "a null, which training had none of" } else { "an unseen level" };
            let outcome = match feature.is_numeric() {
                _ if is_null && self.recipe.missing == Missing::Drop => {
                    "the model was trained with --missing drop, so the prediction is null"
                }
                true => "using the training mean",
                false => "using the column's mean effect",
            };
            let rows = counted(rows, noun);
            observer(Event::Warning(format!("column {name:?}: {rows} with {what}; {outcome}")));
        }
    }
}
