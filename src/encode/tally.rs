//! What must be known of the training rows before they can be encoded: the values of each `s()` and `poly()`, the
//! rows of each level under `min_rows`, and the values of `--fold-by` if they are few.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::knots::ValueSample;
use super::{Basis, Column, Encoded, Feature, Item, Kind, Recipe, Variable};
use crate::error::{Error, Result, counted};
use crate::formula::{BasisKind, Expr};
use crate::spec::Missing;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    /// These two are by the text of their variables, which are the first features of [`Recipe::for_tally`].
    samples: Vec<(String, ValueSample)>,
    levels: Vec<(String, BTreeMap<String, u64>)>,
    level_bytes: u64,
    /// The values of `--fold-by`, until there are more than `most_values`.
    values: Option<BTreeSet<Option<String>>>,
    most_values: usize,
}

/// What a tally decides, and a later run may keep.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tallied {
    pub bases: BTreeMap<String, Basis>,
    pub fold_values: Option<Vec<Option<String>>>,
}

impl Tally {
    /// Returns a tally of no rows, which passes over what this one would.
    pub fn emptied(&self) -> Self {
        Self {
            samples: self.samples.iter().map(|it| (it.0.clone(), it.1.emptied())).collect(),
            levels: self.levels.iter().map(|it| (it.0.clone(), BTreeMap::new())).collect(),
            level_bytes: 0,
            values: self.values.as_ref().map(|_| BTreeSet::new()),
            most_values: self.most_values,
        }
    }

    pub fn wants_values(&self) -> bool {
        !self.samples.is_empty()
    }

    pub fn counts_levels(&self) -> bool {
        !self.levels.is_empty()
    }

    /// Returns whether the tally is wrong unless it sees every row.
    pub fn wants_every_row(&self) -> bool {
        self.counts_levels() || self.values.is_some()
    }

    pub fn bytes(&self) -> u64 {
        self.level_bytes + ValueSample::BYTES * self.samples.len() as u64
    }

    pub fn add(&mut self, encoded: &Encoded) {
        let (numbers, factors) = encoded.columns.split_at(self.samples.len());
        for ((_, sample), column) in self.samples.iter_mut().zip(numbers) {
            if let Column::Numeric(numeric) = column {
                sample.add(numeric.to_f64().into_iter());
            }
        }
        for (at, column) in factors.iter().enumerate().take(self.levels.len()) {
            if let Column::Factor(factor) = column {
                factor.rows_of_levels().for_each(|(level, rows)| {
                    level.into_iter().for_each(|it| self.count(at, it, rows.len() as u64))
                });
            }
        }
        let found = encoded.groups.iter().flat_map(|it| it.levels());
        self.add_values(found.take(self.most_values + 1).map(|it| it.map(str::to_owned)));
    }

    fn count(&mut self, at: usize, level: &str, rows: u64) {
        match self.levels[at].1.get_mut(level) {
            Some(known) => *known += rows,
            None => {
                self.levels[at].1.insert(level.to_owned(), rows);
                self.level_bytes += 96 + level.len() as u64;
            }
        }
    }

    fn add_values(&mut self, more: impl Iterator<Item = Option<String>>) {
        self.values.take_if(|values| {
            values.extend(more);
            values.len() > self.most_values
        });
    }

    pub fn merge(&mut self, other: Self) {
        self.samples.iter_mut().zip(other.samples).for_each(|(own, more)| own.1.merge(more.1));
        for (at, (_, levels)) in other.levels.iter().enumerate() {
            levels.iter().for_each(|(level, &rows)| self.count(at, level, rows));
        }
        match other.values {
            Some(more) => self.add_values(more.into_iter()),
            None => self.values = None,
        }
    }
}

impl Recipe {
    /// Returns each distinct variable for which `is_wanted` holds, by its text.
    fn distinct(
        &self,
        is_wanted: impl Fn(&String, &Variable) -> bool,
    ) -> BTreeMap<String, &Variable> {
        let all = self
            .features
            .iter()
            .flat_map(|it| &it.variables)
            .filter(|it| it.value.is_basis() || it.kind != Kind::Numeric);
        all.map(|it| (it.value.to_string(), it)).filter(|(text, it)| is_wanted(text, it)).collect()
    }

    /// Returns the text of each `s()` and `poly()`.
    pub fn bases(&self) -> Vec<String> {
        self.distinct(|_, it| it.value.is_basis()).into_keys().collect()
    }

    /// Returns an empty tally of all that is not `known`, and the recipe for its rows. Levels are counted only if it `pools`.
    pub fn for_tally(&self, known: &Tallied, pools: bool) -> (Tally, Self) {
        let bases =
            self.distinct(|text, it| it.value.is_basis() && !known.bases.contains_key(text));
        let pooled = self.distinct(|text, _| pools && self.conventions.pools.contains_key(text));
        let folds = self.folds.as_ref().filter(|_| known.fold_values.is_none());
        let by = folds.and_then(|it| Some(Variable::column(it.by.as_ref()?, Kind::TextLevels)));
        let tally = Tally {
            samples: bases.keys().map(|it| (it.clone(), ValueSample::default())).collect(),
            levels: pooled.keys().map(|it| (it.clone(), BTreeMap::new())).collect(),
            level_bytes: 0,
            values: by.as_ref().map(|_| BTreeSet::new()),
            most_values: folds.map_or(0, |it| it.count),
        };
        let own = bases
            .values()
            .chain(pooled.values())
            .map(|&it| Feature::new(vec![it.clone()], Vec::new()));
        // The other features decide which rows are dropped.
        let others = self.features.iter().filter(|_| self.missing == Missing::Drop).cloned();
        let recipe = Self::new(
            own.chain(others).collect(),
            self.intercept,
            self.response.clone(),
            self.reads,
            self.missing,
        );
        let mut recipe = recipe.under(&self.conventions).grouped(by);
        recipe.conventions.pools.clear();
        (tally, recipe)
    }

    /// Returns the recipe with what the `tally` has found, and a feature for each function of each basis. What the tally
    /// decides is added to `known`.
    pub fn completed(mut self, tally: &Tally, known: &mut Tallied) -> Result<Self> {
        let variables = self.distinct(|_, it| it.value.is_basis());
        for (text, sample) in &tally.samples {
            let (value, sample) = (&variables[text].value, sample.shares());
            let basis = match *value {
                Expr::Basis(BasisKind::Spline, _, size) => Some(Basis::spline(&sample, size)),
                Expr::Basis(BasisKind::Polynomial, _, degree) => Basis::polynomial(&sample, degree),
                _ => None,
            };
            let too_few = || {
                let values = counted(sample.len() as u64, "distinct value");
                Error::data(format!(
                    "has {values} in training, which are too few for {value}; lower the degree"
                ))
                .in_column(value.columns()[0])
            };
            known.bases.insert(text.clone(), basis.ok_or_else(too_few)?);
        }
        self.conventions.bases.clone_from(&known.bases);
        for (text, levels) in &tally.levels {
            if let Some(pool) = self.conventions.pools.get_mut(text) {
                pool.kept = levels
                    .iter()
                    .filter(|it| *it.1 >= pool.min_rows)
                    .map(|it| it.0.clone())
                    .collect();
            }
        }
        if let Some(folds) = self.folds.as_mut().filter(|it| it.by.is_some()) {
            let values = known
                .fold_values
                .take()
                .unwrap_or_else(|| tally.values.iter().flatten().cloned().collect());
            if let ([_], Some(by)) = (&values[..], &folds.by) {
                return Err(Error::data(
                    "has one value in every training row, so it makes no folds",
                )
                .in_column(by));
            }
            folds.values.clone_from(known.fold_values.insert(values));
        }
        Ok(self.with_features(self.features.iter().flat_map(|it| self.spread_bases(it)).collect()))
    }

    /// Returns a feature for each way of taking one function from each basis in `feature`.
    fn spread_bases(&self, feature: &Feature) -> Vec<Feature> {
        let Some(place) =
            feature.variables.iter().position(|it| it.value.is_basis() && it.item.is_none())
        else {
            return vec![feature.clone()];
        };
        let whole = &feature.variables[place];
        let basis = &self.conventions.bases[&whole.value.to_string()];
        let one = |index: usize| {
            let mut variables = feature.variables.clone();
            let (name, item) =
                (format!("{}[{}]", whole.name, index + 1), Some(Item { index, of: basis.width() }));
            variables[place] = Variable { name, item, ..whole.clone() };
            let (shrinks, roughness) = (feature.shrinks, basis.roughness(index));
            self.spread_bases(&Feature {
                shrinks,
                roughness,
                ..Feature::new(variables, feature.references.clone())
            })
        };
        (0..basis.width()).flat_map(one).collect()
    }
}
