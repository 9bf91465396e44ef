//! The first pass on a cluster, after which the driver knows every term.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::encode::{Binder, Encoded, Limits, Recipe, Terms};
use crate::error::Result;

/// A part that is fitted alone is to have at least about this many rows of each outcome.
const LEAST_ROWS: u64 = 100;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Census {
    /// The number of training rows.
    pub rows: u64,
    /// An order-independent hash of the rows' values, by which a checkpoint can tell if they
    /// changed.
    pub digest: u64,
    /// How many rows of non-zero weight have a target above its least possible value, and how many
    /// below its greatest.
    outcomes: [u64; 2],
    max_levels: usize,
    /// For each feature, its levels, with `None` for missing values; or nothing if they are too
    /// many.
    levels: Vec<Option<BTreeSet<Option<String>>>>,
}

impl Census {
    pub fn new(recipe: &Recipe, max_levels: usize) -> Self {
        let levels = recipe.features.iter().map(|it| (!it.is_set()).then(BTreeSet::new));
        Self { max_levels, levels: levels.collect(), ..Self::default() }
    }

    pub fn add(&mut self, encoded: &Encoded, recipe: &Recipe) {
        let terms = self.no_levels(recipe, false);
        let mut binder = Binder::new(&terms);
        let (batch, _) = binder.bind(encoded);
        let mut of_terms = vec![0; terms.count()];
        for (feature, level) in binder.findings.terms() {
            of_terms.push(XxHash3_64::oneshot_with_seed(
                feature as u64,
                level.unwrap_or("").as_bytes(),
            ));
            self.add_levels(feature, [level.map(str::to_owned)]);
        }

        let outcomes = &encoded.outcomes;
        let mix = |hash: u64, value: u64| {
            (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
        };
        let loss = recipe.response.loss;
        for (row, &y) in outcomes.target.iter().enumerate() {
            if outcomes.weight_of(row) > 0.0 {
                let side = loss.separated_side(1.0, y);
                self.outcomes[0] += u64::from(side != Some(-1.0));
                self.outcomes[1] += u64::from(side != Some(1.0));
            }
            let numbers = batch
                .dense
                .iter()
                .map(|column| column.get(row))
                .chain([outcomes.weight_of(row), outcomes.offset_of(row)]);
            let levels = batch
                .factors
                .iter()
                .map(|it| of_terms[it.terms[row] as usize] ^ it.value(row).to_bits());
            self.digest = self
                .digest
                .wrapping_add(numbers.map(f64::to_bits).chain(levels).fold(y.to_bits(), mix));
        }
        self.rows += encoded.rows as u64;
    }

    fn no_levels(&self, recipe: &Recipe, intercept: bool) -> Terms {
        let mut terms = Terms::new(recipe.features.clone(), intercept, 1);
        self.hashed().into_iter().for_each(|feature| terms.hash(feature));
        terms
    }

    fn add_levels(&mut self, feature: usize, more: impl IntoIterator<Item = Option<String>>) {
        self.levels[feature].take_if(|levels| {
            levels.extend(more);
            levels.len() - usize::from(levels.contains(&None)) > self.max_levels
        });
    }

    pub fn merge(&mut self, other: Self) {
        (self.rows, self.digest) = (self.rows + other.rows, self.digest.wrapping_add(other.digest));
        self.outcomes = [0, 1].map(|at| self.outcomes[at] + other.outcomes[at]);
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

    pub fn most_parts(&self) -> u64 {
        (self.outcomes[0].min(self.outcomes[1]) / LEAST_ROWS).max(1)
    }

    pub fn check_references(&self, recipe: &Recipe) -> Result<()> {
        let mut terms = self.no_levels(recipe, recipe.intercept);
        self.give_levels(&mut terms);
        terms.check_references()
    }

    /// Adds every level that the rows have to `terms`, and closes them.
    pub fn complete(&self, terms: &mut Terms, limits: Limits) -> Result<()> {
        self.give_levels(terms);
        terms.close(limits)
    }

    fn give_levels(&self, terms: &mut Terms) {
        for (feature, levels) in self.levels.iter().enumerate() {
            levels
                .iter()
                .flatten()
                .for_each(|level| _ = terms.find_or_add(feature, level.as_deref()));
        }
    }
}
