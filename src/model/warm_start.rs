//! A model as the starting point of another fit.

use std::collections::HashMap;

use super::{Effect, Estimate, Fitted, FittedFeature};
use crate::design::{FeatureStart, Table, WarmStart};
use crate::encode::Feature;

impl Fitted {
    /// Returns the warm start for a fit to `features`. A feature that they lack leaves its mean
    /// effect in the intercept. There is no warm start if a numeric column separated the rows, as
    /// every estimate is then far off.
    pub fn warm_start(&self, features: &[Feature]) -> Option<WarmStart> {
        let places: HashMap<_, _> = features.iter().map(|it| &it.name).zip(0..).collect();
        let mut start = WarmStart {
            intercept: self.intercept.map_or(0.0, |it| it.estimate),
            features: vec![FeatureStart::default(); features.len()],
            table: None,
        };
        let place = |at: usize| {
            let fitted = &self.features[at];
            places
                .get(&fitted.name)
                .copied()
                .filter(|&at: &usize| features[at].has_variables(&fitted.variables))
        };
        start.table = self
            .hashed
            .as_ref()
            .map(|it| Table { slots: it.table.slots.renumbered(place).into(), ..it.table.clone() });
        for (at, fitted) in self.features.iter().enumerate() {
            let (own, mean_effect) = fitted.warm_start()?;
            match place(at) {
                Some(at) => start.features[at] = own,
                None => start.intercept += mean_effect,
            }
        }
        Some(start)
    }
}

impl FittedFeature {
    /// Returns the feature's warm start and its mean effect. A separated level counts as unseen.
    fn warm_start(&self) -> Option<(FeatureStart, f64)> {
        let missing = self.missing.filter(|it| !it.separated);
        let (mut own, mut parts) = (FeatureStart::default(), Vec::from_iter(missing));
        match &self.effect {
            Effect::Numeric { slope, .. } if slope.separated => return None,
            Effect::Numeric { mean, slope, .. } => {
                own.slope = slope.estimate;
                parts.push(Estimate { estimate: mean * slope.estimate, ..*slope });
            }
            Effect::Hashed { scale } => own.scale = Some(*scale),
            Effect::Categorical { levels, .. } => {
                for level in levels.iter().filter(|it| !it.effect.separated) {
                    own.levels.insert(level.level.clone(), level.effect.estimate);
                    parts.push(level.effect);
                }
            }
        }
        let weight = parts.iter().map(|it| it.weight).sum::<f64>().max(f64::MIN_POSITIVE);
        own.unseen = parts.iter().map(|it| it.weight / weight * it.estimate).sum();
        let mean_effect = match self.effect {
            Effect::Categorical { mean_effect, .. } if !self.feature().is_partition() => {
                mean_effect
            }
            _ => own.unseen,
        };
        own.missing = missing.map_or(mean_effect, |it| it.estimate);
        Some((own, mean_effect))
    }
}
