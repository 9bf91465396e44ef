//! The first pass on a cluster, after which the driver knows every term.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::encode::{Binder, Encoded, Feature, Hasher, Limits, Recipe, Shrinks, Terms};
use crate::error::Result;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Census {
    /// The number of training rows.
    pub rows: u64,
    /// An order-independent hash of the rows' values, by which a checkpoint can tell if they
    /// changed.
    pub digest: u64,
    /// For each feature, the most levels that it may have without being hashed.
    most_levels: Vec<usize>,
    /// For each feature, its levels, with `None` for missing values; or nothing if they are too
    /// many.
    levels: Vec<Option<BTreeSet<Option<String>>>>,
}

impl Census {
    pub fn new(recipe: &Recipe, max_levels: usize) -> Self {
        let levels = recipe.features.iter().map(|it| (!it.is_always_hashed()).then(BTreeSet::new));
        let most =
            |it: &Feature| if it.shrinks == Shrinks::Never { usize::MAX } else { max_levels };
        Self {
            most_levels: recipe.features.iter().map(most).collect(),
            levels: levels.collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, encoded: &Encoded, recipe: &Recipe) {
        let mut terms = Terms::new(recipe.features.clone(), false, 1);
        self.hashed().into_iter().for_each(|feature| terms.hash(feature));
        let mut binder = Binder::new(&terms);
        let (batch, hashed) = binder.bind(encoded);
        let mut of_terms = vec![0; terms.count()];
        for (feature, level) in binder.findings.terms() {
            of_terms.push(Hasher::new(&recipe.features[feature].name).hash(level));
            self.add_levels(feature, [level.map(str::to_owned)]);
        }

        let outcomes = &encoded.outcomes;
        let mix = |hash: u64, value: u64| {
            (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
        };
        // A level counts the same whether or not its column has been found to need hashing.
        let mut of_levels = vec![0u64; batch.rows];
        let mut add = |row: usize, key: u64, value: f64| {
            of_levels[row] = of_levels[row].wrapping_add(mix(key, value.to_bits()))
        };
        for factor in &batch.factors {
            (0..batch.rows)
                .for_each(|row| add(row, of_terms[factor.terms[row] as usize], factor.value(row)));
        }
        for column in &hashed {
            let entries = column.codes.iter().enumerate();
            entries.for_each(|(at, &code)| {
                add(column.row(at), column.places[code as usize], column.value(at))
            });
        }
        for (group, rows) in encoded.groups() {
            rows.into_iter().for_each(|row| add(row as usize, Hasher::new("").hash(group), 1.0));
        }
        for (row, &y) in outcomes.target.iter().enumerate() {
            let y = outcomes
                .labels
                .as_ref()
                .map_or(y.to_bits(), |all| Hasher::new("").hash(Some(&all[y as usize])));
            let numbers = batch
                .dense
                .iter()
                .map(|column| column.get(row))
                .chain([outcomes.weight_of(row), outcomes.offset_of(row)]);

            self.digest = self.digest.wrapping_add(
                numbers
                    .map(f64::to_bits)
                    .chain([of_levels[row]])
                    .chain(outcomes.clusters.iter().map(|it| it[row]))
                    .fold(y, mix),
            );
        }
        self.rows += encoded.rows as u64;
    }

    fn add_levels(&mut self, feature: usize, more: impl IntoIterator<Item = Option<String>>) {
        self.levels[feature].take_if(|levels| {
            levels.extend(more);
            levels.len() - usize::from(levels.contains(&None)) > self.most_levels[feature]
        });
    }

    pub fn merge(&mut self, other: Self) {
        (self.rows, self.digest) = (self.rows + other.rows, self.digest.wrapping_add(other.digest));

        for (feature, levels) in other.levels.into_iter().enumerate() {
            match levels {
                Some(levels) => self.add_levels(feature, levels),
                None => self.levels[feature] = None,
            }
        }
    }

    pub fn hashed(&self) -> Vec<usize> {
        (0..self.levels.len()).filter(|&at| self.levels[at].is_none()).collect()
    }

    /// Adds every level that the rows have to `terms`, and closes them.
    pub fn complete(&self, terms: &mut Terms, limits: Limits) -> Result<()> {
        for (feature, levels) in self.levels.iter().enumerate() {
            levels
                .iter()
                .flatten()
                .for_each(|level| _ = terms.find_or_add(feature, level.as_deref()));
        }
        terms.close(limits)
    }
}
