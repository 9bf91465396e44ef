//! The gradient and the curvature of the weights in a hash table.

use serde::{Deserialize, Serialize};

use crate::design::{Coded, Floats, Table};

#[derive(Clone, Debug)]
pub struct TableRequest {
    pub table: Table,
    /// For each feature, what its weights are multiplied by.
    pub scales: Vec<f64>,
    /// What the sums are divided by, so that they fit in `f32`.
    pub unit: f64,
}

/// A chunk's are a list, as long as its levels are many. A step's have a place for each slot in use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableSums {
    #[serde(skip)]
    entries: Vec<Vec<(u32, [f32; 2])>>,
    /// The slots in use, and whether their curvatures are wanted.
    #[serde(skip)]
    shape: (usize, bool),
    pub gradient: Floats,
    pub curvature: Floats,
}

impl TableRequest {
    /// Gives the index of each level of each column.
    pub fn add_effects(&self, columns: &[Coded], eta: &mut [f64]) -> Vec<Vec<Option<u32>>> {
        columns.iter().map(|it| self.table.add_effects(it, self.scales[it.feature], eta)).collect()
    }
}

impl TableSums {
    /// `of_rows` has each row's weighted slope and curvature.
    pub fn add(
        &mut self,
        (columns, indices): (&[Coded], Vec<Vec<Option<u32>>>),
        of_rows: &[[f64; 2]],
        request: &TableRequest,
        wants_curvature: bool,
    ) {
        self.shape = (request.table.slots.count(), wants_curvature);
        let mut entries = Vec::with_capacity(indices.iter().map(Vec::len).sum());
        for (column, indices) in columns.iter().zip(indices) {
            let scale = request.scales[column.feature];
            let per_unit = scale / request.unit;
            for (index, [gradient, curvature]) in indices.into_iter().zip(column.totals(of_rows)) {
                let sums = [per_unit * gradient, per_unit * scale * curvature].map(|it| it as f32);
                entries.extend(index.map(|index| (index, sums)));
            }
        }
        self.entries.push(entries);
    }

    pub fn bytes(&self) -> usize {
        self.entries.iter().map(|entries| 12 * entries.capacity()).sum()
    }

    /// Adds a chunk's.
    pub fn merge(&mut self, other: &Self) {
        let ((used, wants_curvature), entries) = (other.shape, other.entries.iter().flatten());
        for (at, Floats(sums)) in [&mut self.gradient, &mut self.curvature].into_iter().enumerate()
        {
            if at == 0 || wants_curvature {
                sums.resize(used.max(sums.len()), 0.0);
                entries.clone().for_each(|(index, added)| sums[*index as usize] += added[at]);
            }
        }
    }
}
