//! Putting two models on the same reference levels, which changes none of their predictions.

use std::collections::{BTreeMap, HashMap};

use super::{Effect, Estimate, Fitted, FittedFeature, FittedLevel};
use crate::encode::{Cell, Variable};

impl Estimate {
    /// Adds `amount` to the estimate and clears its standard error, which would need covariances
    /// that a model does not keep.
    fn add(&mut self, amount: f64) {
        (self.estimate, self.std_error, self.aliased) = (self.estimate + amount, None, false);
    }
}

impl FittedFeature {
    pub(super) fn levels(&self) -> &[FittedLevel] {
        if let Effect::Categorical { levels, .. } = &self.effect { levels } else { &[] }
    }

    /// Splits each cell into its level of `variable` and its levels of the other variables.
    fn split(&self, variable: &Variable) -> Option<Vec<(Option<String>, Cell)>> {
        let feature = self.feature();
        let place = feature.factors().position(|it| it == variable)?;
        let split = |level: &FittedLevel| {
            let mut cell = feature.cell(&level.level);
            (cell.remove(place), cell)
        };
        Some(self.levels().iter().map(split).collect())
    }

    /// Returns the reference level of `variable`: the first whose cells are all 0 by definition.
    fn reference(&self, variable: &Variable) -> Option<Option<String>> {
        let (cells, mut is_reference) = (self.split(variable)?, HashMap::new());
        for ((own, _), level) in cells.iter().zip(self.levels()) {
            *is_reference.entry(own).or_insert(true) &= level.reference;
        }
        cells.iter().map(|it| &it.0).find(|own| is_reference[own]).cloned()
    }

    /// Adds each amount to the estimate of its cell.
    fn add(&mut self, amounts: &BTreeMap<Cell, f64>) {
        let feature = self.feature();
        match &mut self.effect {
            Effect::Numeric { slope, .. } => amounts.values().for_each(|&it| slope.add(it)),
            Effect::Categorical { levels, .. } => {
                for level in levels {
                    amounts
                        .get(&feature.cell(&level.level))
                        .iter()
                        .for_each(|&&it| level.effect.add(it));
                }
                amounts
                    .get(&vec![None])
                    .iter()
                    .for_each(|&&it| self.missing.iter_mut().for_each(|missing| missing.add(it)));
            }
            Effect::Hashed { .. } => {}
        }
    }
}

impl Fitted {
    /// Returns the categorical feature with the fewest variables that includes `variable`, which is
    /// usually its main effect.
    fn simplest(&self, variable: &Variable) -> Option<&FittedFeature> {
        let all = self
            .features
            .iter()
            .filter(|it| it.variables.contains(variable) && !it.levels().is_empty());
        all.min_by_key(|it| it.variables.len())
    }

    /// Returns the levels of `variable`, and its reference level.
    fn coding(&self, variable: &Variable) -> (Vec<Option<String>>, Option<Option<String>>) {
        let cells = self.simplest(variable).and_then(|it| it.split(variable)).unwrap_or_default();
        let mut coded = self.features.iter().filter(|it| it.variables.contains(variable));
        let reference = self.simplest(variable).and_then(|it| it.reference(variable));
        let reference = reference.or_else(|| coded.find_map(|it| it.reference(variable)));
        (cells.into_iter().map(|it| it.0).collect(), reference)
    }

    /// Makes `level` the reference of `variable`, wherever another term can take up the difference.
    fn rebase(&mut self, variable: &Variable, level: &Option<String>) {
        for at in 0..self.features.len() {
            let Some(cells) = self.features[at].split(variable) else { continue };
            let others = Vec::from_iter(
                self.features[at].variables.iter().filter(|it| *it != variable).cloned(),
            );
            // With no intercept, the first categorical main effect keeps all its levels, and stands
            // in for the intercept.
            let is_constant =
                |it: &FittedFeature| it.variables.len() == 1 && !it.levels().is_empty();
            let taker = match self.intercept {
                _ if !others.is_empty() => {
                    self.features.iter().position(|it| it.variables == others)
                }
                Some(_) => Some(at),
                None => self.features.iter().position(is_constant).filter(|&first| first != at),
            };
            let (Some(taker), Effect::Categorical { levels, .. }) =
                (taker, &mut self.features[at].effect)
            else {
                continue;
            };
            let chosen = cells.iter().zip(&*levels).filter(|it| it.0.0 == *level);
            let amounts =
                BTreeMap::from_iter(chosen.map(|(cell, it)| (cell.1.clone(), it.effect.estimate)));
            for ((own, rest), cell) in cells.iter().zip(levels) {
                cell.effect.add(-amounts.get(rest).unwrap_or(&0.0));
                cell.reference = own == level
                    || (cell.reference && !rest.is_empty() && cell.effect.estimate == 0.0);
            }
            if !others.is_empty() {
                self.features[taker].add(&amounts);
                continue;
            }
            let amount = amounts.values().sum::<f64>();
            self.features[at].missing.iter_mut().for_each(|it| it.add(-amount));
            match &mut self.intercept {
                Some(intercept) => intercept.add(amount),
                None => {
                    let all = self.features[taker].levels().iter().map(|it| Some(it.level.clone()));
                    let all = all.chain([None]).map(|level| (vec![level], amount)).collect();
                    self.features[taker].add(&all);
                }
            }
        }
    }
}

/// Puts both models on the same reference levels, preferring those of `new` where `old` has them.
pub fn align(old: &mut Fitted, new: &mut Fitted) {
    let mut variables: Vec<Variable> = Vec::new();
    for variable in
        new.features.iter().filter(|it| !it.levels().is_empty()).flat_map(|it| &it.variables)
    {
        if !variables.contains(variable) {
            variables.push(variable.clone());
        }
    }
    for variable in &variables {
        let [(old_levels, old_reference), (new_levels, new_reference)] =
            [&*old, &*new].map(|it| it.coding(variable));
        if old_reference == new_reference {
            continue;
        }
        let mut choices = new_reference.iter().chain(&old_reference).chain(&new_levels);
        let Some(level) = choices.find(|it| old_levels.contains(it) && new_levels.contains(it))
        else {
            continue;
        };
        for (fit, reference) in [(&mut *old, &old_reference), (&mut *new, &new_reference)] {
            if reference.as_ref() != Some(level) {
                fit.rebase(variable, level);
            }
        }
    }
}
