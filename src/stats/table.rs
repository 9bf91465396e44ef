//! The gradient and the curvature of the weights in a hash table.

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, GramKind, Statistic};
use crate::design::{Coded, Floats, Table};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableRequest {
    pub table: Table,
    /// For each feature, the factor that turns its weights into coefficients.
    pub scales: Vec<f64>,
    /// The divisor of the sums, which makes them fit in `f32`.
    pub unit: f64,
}

/// The sums for the slots of a hash table. Adding rows appends to a list, with an entry for each of
/// their levels. Merging adds that list into the vectors, which have a place for each slot in use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableSums {
    /// For each batch, the index, the gradient and the curvature of each level.
    entries: Vec<Vec<(u32, [f32; 2])>>,
    slots_used: usize,
    has_curvature: bool,
    pub gradient: Floats,
    pub curvature: Floats,
}

impl TableRequest {
    /// Adds the columns' effects to `eta`, and returns the index of each level of each column.
    pub fn add_effects(&self, columns: &[Coded], eta: &mut [f64]) -> Vec<Vec<Option<u32>>> {
        columns.iter().map(|it| self.table.add_effects(it, self.scales[it.feature], eta)).collect()
    }
}

impl Statistic for TableSums {
    fn add(&mut self, at: &Evaluated) {
        let Some(request) = &at.request.table else { return };
        self.slots_used = request.table.slots.count();
        self.has_curvature = !matches!(at.request.gram, GramKind::None);
        let (slopes, diagonal) = (at.weighted_slopes(), at.diagonal());
        let of_row = |row: usize| [slopes[row], diagonal.map_or(1.0, |all| all[row])];
        let of_rows = Vec::from_iter((0..at.rows.batch.rows).map(of_row));
        let mut entries = Vec::with_capacity(at.table_indices.iter().map(Vec::len).sum());
        for (column, indices) in at.rows.coded.iter().zip(&at.table_indices) {
            let scale = request.scales[column.feature];
            let per_unit = scale / request.unit;
            for (index, [gradient, curvature]) in indices.iter().zip(column.totals(&of_rows)) {
                let sums = [per_unit * gradient, per_unit * scale * curvature].map(|it| it as f32);
                entries.extend(index.map(|index| (index, sums)));
            }
        }
        self.entries.push(entries);
    }
}

impl Accumulator for TableSums {
    fn merge(&mut self, other: Self, _: &[usize]) {
        self.slots_used = self.slots_used.max(other.slots_used);
        self.has_curvature |= other.has_curvature;
        let pairs = [(&mut self.gradient, other.gradient), (&mut self.curvature, other.curvature)];
        let wanted = 1 + usize::from(self.has_curvature);
        for (at, (Floats(sums), Floats(merged))) in pairs.into_iter().enumerate().take(wanted) {
            sums.resize(self.slots_used, 0.0);
            sums.iter_mut().zip(merged).for_each(|(sum, added)| *sum += added);
            let entries = other.entries.iter().flatten();
            entries.for_each(|(index, added)| sums[*index as usize] += added[at]);
        }
    }

    fn bytes(&self) -> usize {
        let listed: usize = self.entries.iter().map(|entries| 12 * entries.capacity()).sum();
        listed + 4 * (self.gradient.0.len() + self.curvature.0.len())
    }
}
