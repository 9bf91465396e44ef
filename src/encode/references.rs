//! Reference levels: finding the largest, checking those that were chosen, and reporting against them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Cell, Feature, Terms, Variable};
use crate::design::{CONSTANT, Coding};
use crate::error::{Error, Result, listed};
use crate::formula::Reference;
use crate::stats::Moments;

impl Terms {
    /// Returns each of a feature's cells, with its term.
    fn cells(&self, at: usize) -> Vec<(Cell, usize)> {
        let levels = self
            .levels(at, Coding::Full)
            .into_iter()
            .map(|it| (self.features[at].cell(it.key), it.term));
        levels
            .chain(
                self.missing(at)
                    .filter(|_| !self.features[at].is_product())
                    .map(|it| (vec![None], it)),
            )
            .collect()
    }

    /// Makes each `ref=largest` the level that has the most weight. Of equals it takes the first by name.
    pub fn find_largest(&mut self, moments: &Moments) {
        let mut found = BTreeMap::<String, Reference>::new();
        for at in 0..self.features.len() {
            for place in 0..self.features[at].references.len() {
                let is_wanted = self.features[at].references[place] == Reference::Largest;
                let Some(variable) = self.features[at].factors().nth(place).filter(|_| is_wanted)
                else {
                    continue;
                };
                let reference = found.entry(variable.name.clone()).or_insert_with(|| {
                    let mut weights = BTreeMap::<String, f64>::new();
                    for (level, term) in self
                        .cells(at)
                        .into_iter()
                        .filter_map(|(mut cell, term)| Some((cell.swap_remove(place)?, term)))
                    {
                        *weights.entry(level).or_default() +=
                            moments.terms.get(term).map_or(0.0, |it| it.weight);
                    }
                    weights
                        .into_iter()
                        .rev()
                        .max_by(|a, b| a.1.total_cmp(&b.1))
                        .map_or(Reference::First, |it| Reference::Chosen(it.0))
                });
                self.features[at].references[place] = reference.clone();
            }
        }
    }

    /// Refuses a reference level that no row had.
    pub fn check_references(&self) -> Result<()> {
        for (at, feature) in self.features.iter().enumerate().filter(|it| !self.is_hashed(it.0)) {
            for (place, (variable, reference)) in
                feature.factors().zip(&feature.references).enumerate()
            {
                let Reference::Chosen(chosen) = reference else { continue };
                let levels = BTreeSet::from_iter(
                    self.cells(at).into_iter().filter_map(|mut it| it.0.swap_remove(place)),
                );
                if !levels.contains(chosen) {
                    let problem =
                        format!("has no level {chosen:?} to be the ref; it has {}", listed(levels));
                    return Err(Error::data(problem).in_column(&variable.name));
                }
            }
        }
        Ok(())
    }

    /// Returns the terms whose sum is each cell of the feature that has these variables, in any order. The
    /// cells have their levels in the order of `variables`.
    fn margin(&self, variables: &[&Variable]) -> BTreeMap<Cell, Vec<usize>> {
        let is_lone =
            |at: &usize| self.features[*at].is_partition() && !self.features[*at].is_product();
        let mut exact = (0..self.features.len()).filter(|&at| !self.is_hashed(at));
        if variables.is_empty() {
            // With no intercept, the first lone categorical column keeps every level and stands in for it.
            let constant = if self.intercept {
                Some(vec![CONSTANT])
            } else {
                exact.find(is_lone).map(|it| self.of_feature(it))
            };
            return constant.map(|it| (Vec::new(), it)).into_iter().collect();
        }
        let is_same = |it: &Feature| {
            it.variables.len() == variables.len()
                && variables.iter().all(|own| it.variables.contains(own))
        };
        let Some(at) = exact.find(|&at| is_same(&self.features[at])) else {
            return BTreeMap::new();
        };
        if let Some((term, ..)) = self.numeric().find(|it| it.1 == at) {
            return [(Vec::new(), vec![term])].into();
        }
        let places = Vec::from_iter(
            variables
                .iter()
                .filter_map(|&own| self.features[at].factors().position(|it| it == own)),
        );
        self.cells(at)
            .into_iter()
            .map(|(cell, term)| (places.iter().map(|&it| cell[it].clone()).collect(), vec![term]))
            .collect()
    }

    /// Moves the effects of reference levels to the terms that cover them, which changes no prediction. Returns
    /// whether each term is a reference. `coef` is about 0, and not about the centres.
    ///
    /// Under a penalty every level has been fitted, and only the references that were chosen are used. Otherwise a solver
    /// that lacks the cross products may have left an effect on that of a lone column.
    pub fn move_off_references(&self, coding: Coding, coef: &mut [f64]) -> Vec<bool> {
        let mut is_reference = vec![false; self.count()];
        let mut order = Vec::from_iter(
            (0..self.features.len())
                .filter(|&at| !self.is_hashed(at) && !self.features[at].is_numeric()),
        );
        order.sort_by_key(|&at| std::cmp::Reverse(self.features[at].variables.len()));
        for (at, feature) in order.into_iter().map(|at| (at, &self.features[at])) {
            let levels = self.levels(at, coding);
            levels.iter().for_each(|it| is_reference[it.term] = it.is_reference);
            for (place, (variable, reference)) in
                feature.factors().zip(&feature.references).enumerate()
            {
                let chosen = match (coding, reference) {
                    (Coding::Full, Reference::Chosen(level)) => Some(level.as_str()),
                    _ => levels
                        .iter()
                        .find(|it| it.is_reference && !feature.is_product())
                        .map(|it| it.key),
                };
                let Some(chosen) = chosen else { continue };
                let margin = self
                    .margin(&Vec::from_iter(feature.variables.iter().filter(|it| *it != variable)));
                let cells = Vec::from_iter(
                    self.cells(at)
                        .into_iter()
                        .map(|(mut cell, term)| (cell.remove(place), cell, term)),
                );
                let mut amounts = BTreeMap::new();
                for (_, rest, term) in cells
                    .iter()
                    .filter(|it| it.0.as_deref() == Some(chosen) && margin.contains_key(&it.1))
                {
                    amounts.insert(rest, coef[*term]);
                    is_reference[*term] = true;
                }
                cells
                    .iter()
                    .for_each(|(_, rest, term)| coef[*term] -= amounts.get(rest).unwrap_or(&0.0));
                amounts.into_iter().for_each(|(rest, amount)| {
                    margin[rest].iter().for_each(|&term| coef[term] += amount)
                });
            }
        }
        is_reference
    }
}
