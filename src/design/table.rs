//! The weights of the shrunk columns' levels.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ABSENT, Bitmap, Coded, Floats, Keys};

/// The largest table size in bits, so that an index fits in 32 bits.
pub const MOST_HASH_BITS: u32 = 30;

/// Where each level's weight is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Slots {
    /// Each feature has its own levels, and its own run of the weights.
    Keyed(BTreeMap<usize, Run>),
    Shared(Bitmap),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub keys: Arc<Keys>,
    /// The position of the first level's weight.
    pub start: usize,
}

impl Run {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.keys.count()
    }
}

impl Slots {
    /// Lays out the weights of each feature's levels, in the order of the features.
    pub fn new(features: impl IntoIterator<Item = (usize, Arc<Keys>)>) -> Self {
        let mut end = 0;
        let run = |(feature, keys): (usize, Arc<Keys>)| {
            end += keys.count();
            (feature, Run { start: end - keys.count(), keys })
        };
        Self::Keyed(features.into_iter().map(run).collect())
    }

    /// Returns the same slots for features that have other numbers, or none.
    pub fn renumbered(&self, number: impl Fn(usize) -> Option<usize>) -> Self {
        let runs = self.runs().filter_map(|(feature, run)| Some((number(feature)?, run.clone())));
        if let Self::Keyed(_) = self { Self::Keyed(runs.collect()) } else { self.clone() }
    }

    /// Returns each feature that has a run of its own.
    pub fn runs(&self) -> impl Iterator<Item = (usize, &Run)> {
        let runs = if let Self::Keyed(runs) = self { Some(runs) } else { None };
        runs.into_iter().flatten().map(|(&feature, run)| (feature, run))
    }

    pub fn run(&self, feature: usize) -> Option<&Run> {
        if let Self::Keyed(runs) = self { runs.get(&feature) } else { None }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Keyed(runs) => runs.values().map(|run| run.keys.count()).sum(),
            Self::Shared(bitmap) => bitmap.count(),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Keyed(runs) => runs.values().map(|run| run.keys.bytes()).sum(),
            Self::Shared(bitmap) => bitmap.bytes(),
        }
    }

    /// Returns the position of the weight of each of a feature's levels, or [`ABSENT`].
    pub fn find(&self, feature: usize, keys: &[u64]) -> Vec<u32> {
        match (self, self.run(feature)) {
            (Self::Shared(all), _) => {
                keys.iter().map(|&it| all.index(it).unwrap_or(ABSENT)).collect()
            }
            (Self::Keyed(_), Some(run)) => run.keys.indices(keys, run.start),
            (Self::Keyed(_), None) => vec![ABSENT; keys.len()],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub slots: Arc<Slots>,
    /// A level's coefficient is its weight times its feature's scale.
    pub weights: Arc<Floats>,
}

impl Table {
    /// Adds a shrunk column's effects to `eta`, and returns the position of each level's weight.
    pub fn add_effects(&self, column: &Coded, scale: f64, eta: &mut [f64]) -> Vec<u32> {
        let found = self.slots.find(column.feature, &column.places);
        let weights = self.weights.gather(&found);
        column
            .add_effects(&Vec::from_iter(weights.into_iter().map(|it| scale * f64::from(it))), eta);
        found
    }

    /// Returns the weight of each of a feature's levels that has one.
    pub fn weights_of(&self, feature: usize, keys: &[u64]) -> impl Iterator<Item = Option<f32>> {
        self.slots
            .find(feature, keys)
            .into_iter()
            .map(|at| self.weights.0.get(at as usize).copied())
    }

    pub fn is_sound(&self) -> bool {
        self.weights.0.len() == self.slots.count() && self.weights.0.iter().all(|it| it.is_finite())
    }
}
