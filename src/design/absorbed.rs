//! The effects of the absorbed terms' levels. Unlike shrunk weights they are exact, and so have 64 bits.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Coded, Slots};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Absorbed {
    pub slots: Arc<Slots>,
    /// Each term's effects have a mean of 0 over the training rows.
    pub effects: Arc<Vec<f64>>,
    /// The positions, ascending, of the levels that had no event. Their rows were skipped, and their effects stand in for −∞.
    pub separated: Arc<Vec<u32>>,
    /// Under least squares, the share that the slopes explain of what the effects alone leave.
    pub within_r2: Option<f64>,
}

impl Absorbed {
    /// Adds a column's effects to `eta`, and returns the position of each level's.
    pub fn add_effects(&self, column: &Coded, eta: &mut [f64]) -> Vec<u32> {
        let found = self.slots.find(column.feature, &column.places);
        column.add_effects(
            &Vec::from_iter(
                found.iter().map(|&at| self.effects.get(at as usize).map_or(0.0, |it| *it)),
            ),
            eta,
        );
        found
    }

    pub fn bytes(&self) -> usize {
        self.slots.bytes() + 8 * self.effects.len() + 4 * self.separated.len()
    }

    pub fn is_sound(&self) -> bool {
        self.effects.len() == self.slots.count() && self.effects.iter().all(|it| it.is_finite())
    }
}
