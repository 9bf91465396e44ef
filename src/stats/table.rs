//! The gradient and the curvature of the weights in a hash table.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::leverage::{Leverage, Noise};
use super::{Accumulator, Statistic};
use crate::design::{ABSENT, Coded, Floats, Table};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableRequest {
    pub table: Table,
    /// For each feature, the factor that turns its weights into coefficients.
    pub scales: Vec<f64>,
    /// The divisor of the sums, which makes them fit in `f32`.
    pub unit: f64,
    /// How well the weights are known, if their information is wanted.
    pub uncertainty: Option<Uncertainty>,
    /// Whether the Gram matrix is to have a term for each slot, after the others. No column may be a set.
    pub is_in_gram: bool,
}

/// The variances of the weights, for a dispersion of one [`TableRequest::unit`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Uncertainty {
    /// The variance of each weight, given the rows.
    pub posterior: Arc<Floats>,
    /// For each feature, the variance of a weight that has no rows.
    pub prior: Vec<f64>,
    /// The mean weight of a row.
    pub mean_weight: f64,
}

/// The sums for the slots of a hash table. Adding rows appends to a list, with an entry for each of
/// their levels. Merging adds that list into the vectors, which have a place for each slot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableSums {
    /// For each batch, each level's slot and its parts of the three vectors.
    entries: Vec<Vec<(u32, [f32; 3])>>,
    slots: usize,
    pub gradient: Floats,
    pub curvature: Floats,
    /// The part of the curvature that is left once the rows' other weights are allowed for.
    pub information: Floats,
    pub noise: Noise,
}

impl TableRequest {
    /// Adds the columns' effects to `eta`, and returns the slot of each level of each column.
    pub fn add_effects(&self, columns: &[Coded], eta: &mut [f64]) -> Vec<Vec<u32>> {
        columns.iter().map(|it| self.table.add_effects(it, self.scales[it.feature], eta)).collect()
    }
}

impl TableSums {
    /// Adds the list into the vectors.
    pub fn compact(&mut self) {
        let vectors = [&mut self.gradient, &mut self.curvature, &mut self.information];
        for (at, Floats(sums)) in vectors.into_iter().enumerate() {
            sums.resize(self.slots, 0.0);
            let entries = self.entries.iter().flatten();
            entries.for_each(|(slot, added)| sums[*slot as usize] += added[at]);
        }
        self.entries.clear();
    }
}

impl Statistic for TableSums {
    fn add(&mut self, at: &Evaluated) {
        let Some(request) = &at.request.table else { return };
        self.slots = request.table.slots.count();
        let of_rows = at.of_rows();
        let leverage =
            request.uncertainty.as_ref().map(|it| Leverage::new(at, request, it, &of_rows));
        leverage.iter().for_each(|it| self.noise.merge(&it.noise(at, &of_rows)));
        let mut entries = Vec::with_capacity(at.table_indices.iter().map(Vec::len).sum());
        for (place, (column, slots)) in at.rows.coded.iter().zip(&at.table_indices).enumerate() {
            let scale = request.scales[column.feature];
            let per_unit = scale / request.unit;
            let information = leverage.as_ref().map(|it| it.information(place, column, &of_rows));
            let levels = slots.iter().zip(column.totals(&of_rows)).enumerate();
            for (level, (&slot, [gradient, curvature])) in levels.filter(|it| *it.1.0 != ABSENT) {
                let information = information.as_ref().map_or(curvature, |all| all[level]);
                let sums = [gradient, scale * curvature, scale * information];
                entries.push((slot, sums.map(|it| (per_unit * it) as f32)));
            }
        }
        self.entries.push(entries);
    }
}

impl Accumulator for TableSums {
    fn merge(&mut self, other: Self, _: &[usize]) {
        self.slots = self.slots.max(other.slots);
        self.noise.merge(&other.noise);
        self.entries.extend(other.entries);
        self.compact();
        for (Floats(sums), Floats(added)) in [
            (&mut self.gradient, other.gradient),
            (&mut self.curvature, other.curvature),
            (&mut self.information, other.information),
        ] {
            sums.iter_mut().zip(added).for_each(|(sum, added)| *sum += added);
        }
    }

    fn bytes(&self) -> usize {
        let listed: usize = self.entries.iter().map(|entries| 16 * entries.capacity()).sum();
        listed + 12 * self.gradient.0.len()
    }
}
