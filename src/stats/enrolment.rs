//! The levels that the shrunk columns have, for a backend that can't hand a solver the rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, Statistic};
use crate::design::{Capacity, Keys};

/// Each feature's levels, and the capacity that they are held to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Enrolment(pub BTreeMap<usize, (Keys, Capacity)>);

impl Statistic for Enrolment {
    fn add(&mut self, at: &Evaluated) {
        for column in &at.rows.coded {
            let Some(&capacity) = at.request.enrols.get(&column.feature) else { continue };
            let (keys, _) = self.0.entry(column.feature).or_insert((Keys::default(), capacity));
            column.enrol(keys, capacity);
        }
    }
}

impl Accumulator for Enrolment {
    fn merge(&mut self, other: Self, _: &[usize]) {
        for (feature, (added, capacity)) in other.0 {
            self.0.entry(feature).or_insert((Keys::default(), capacity)).0.merge(&added, capacity);
        }
    }

    fn bytes(&self) -> usize {
        self.0.values().map(|it| it.0.bytes()).sum()
    }
}
