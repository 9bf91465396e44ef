//! A sample of one column, summed up for the checks of the data.

use serde::{Deserialize, Serialize};

/// Logarithms are summed as multiples of one over this. Sums of integers are the same in any order.
const STEPS: f64 = 1024.0;
/// One in this many values lies beyond each end. Even on a day of storms, so many flights are on time.
const BEYOND_END: usize = 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnProfile {
    /// How many rows were sampled, and how many of those have a value.
    pub rows: u32,
    pub present: u32,
    /// How many values differ from the median of their batch.
    pub varied: u32,
    /// How many values are quantities other than 0, and so have a size, which is ln |x|.
    pub sized: u32,
    /// The low end, the mean and the high end of the sizes in each batch, times that batch's `sized`.
    pub sizes: [i64; 3],
    /// The least and the greatest value, if any is present.
    pub range: [f64; 2],
}

impl ColumnProfile {
    /// Sums up a sample of `rows` rows from one batch, which has these finite `values`. Unless they `are_quantities`
    /// they stand only for themselves, as codes and hashes do.
    pub fn of(rows: usize, mut values: Vec<f64>, are_quantities: bool) -> Self {
        let mut profile =
            Self { rows: rows as u32, present: values.len() as u32, ..Self::default() };
        values.sort_unstable_by(f64::total_cmp);
        let Some(&median) = values.get(values.len() / 2) else { return profile };
        // Adding 0 makes −0 positive, or the least of two zeros would depend on their order.
        profile.range = [values[0], values[values.len() - 1]].map(|it| it + 0.0);
        profile.varied = values.iter().filter(|&&it| it != median).count() as u32;
        values.retain(|&it| are_quantities && it != 0.0);
        if let count @ 1.. = values.len() {
            values.iter_mut().for_each(|it| *it = it.abs().ln());
            values.sort_unstable_by(f64::total_cmp);
            let (low, high) = (values[count / BEYOND_END], values[count - 1 - count / BEYOND_END]);
            let totals = [low * count as f64, values.iter().sum(), high * count as f64];
            (profile.sized, profile.sizes) =
                (count as u32, totals.map(|it| (it * STEPS).round() as i64));
        }
        profile
    }

    pub fn merge(&mut self, other: &Self) {
        self.range = match (self.present, other.present) {
            (_, 0) => self.range,
            (0, _) => other.range,
            _ => [self.range[0].min(other.range[0]), self.range[1].max(other.range[1])],
        };
        self.rows = self.rows.saturating_add(other.rows);
        self.present = self.present.saturating_add(other.present);
        self.varied = self.varied.saturating_add(other.varied);
        self.sized = self.sized.saturating_add(other.sized);
        self.sizes
            .iter_mut()
            .zip(other.sizes)
            .for_each(|(own, other)| *own = own.saturating_add(other));
    }

    pub fn is_constant(&self) -> bool {
        self.range[0] == self.range[1]
    }

    /// Returns the low, the mean and the high size. A change of units adds the same to all three.
    pub fn mean_sizes(&self) -> [f64; 3] {
        self.sizes.map(|it| it as f64 / STEPS / f64::from(self.sized))
    }
}
