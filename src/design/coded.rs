//! A categorical column coded by the levels in its own batch, so that a table of millions of
//! weights is looked up once for each level, and not once for each row.

use std::sync::Arc;

use arrow::array::{Array, StringArray};

use super::{Capacity, Keys};

/// The names of a column's levels, as a choice from a list. A choice past its end is the null level.
#[derive(Clone, Debug)]
pub struct LevelNames {
    pub all: StringArray,
    pub picks: Vec<u32>,
}

impl LevelNames {
    pub fn get(&self, level: usize) -> Option<&str> {
        let at = self.picks[level] as usize;
        (at < self.all.len() && self.all.is_valid(at)).then(|| self.all.value(at))
    }

    /// Returns these levels' share of the memory of a list that other batches may draw on too.
    fn bytes(&self) -> usize {
        (4 + self.all.get_array_memory_size() / self.all.len().max(1)) * self.picks.len()
    }
}

/// A categorical column as *entries*: one per row, or any number per row in a column of sets.
#[derive(Clone, Debug, Default)]
pub struct Coded {
    pub feature: usize,
    /// Whether `places` are keys in the hash table. Otherwise they are terms.
    pub is_hashed: bool,
    /// The term or the key of each level.
    pub places: Vec<u64>,
    /// The names of hashed levels, if they were asked for.
    pub names: Option<LevelNames>,
    /// Each entry's level, as an index into `places`.
    pub codes: Arc<Vec<u32>>,
    /// Each entry's row, in ascending order, or `None` if each row has exactly one entry.
    pub rows: Option<Vec<u32>>,
    /// Each entry's value, or `None` if all the values are 1.
    pub values: Option<Vec<f64>>,
}

impl Coded {
    pub fn row(&self, entry: usize) -> usize {
        self.rows.as_ref().map_or(entry, |rows| rows[entry] as usize)
    }

    pub fn value(&self, entry: usize) -> f64 {
        self.values.as_ref().map_or(1.0, |values| values[entry])
    }

    /// Adds the column's levels to `keys`, and returns the place of each.
    pub fn enrol(&self, keys: &mut Keys, capacity: Capacity) -> Vec<u32> {
        keys.entries += self.codes.len() as u64;
        keys.enrol(&self.places, |level| Some(self.names.as_ref()?.get(level)), capacity)
    }

    /// Adds X·effects to the linear predictor `eta`, given each level's effect.
    pub fn add_effects(&self, effects: &[f64], eta: &mut [f64]) {
        let each = self.codes.iter().map(|&code| effects[code as usize]);
        match (&self.rows, &self.values) {
            (None, None) => eta.iter_mut().zip(each).for_each(|(eta, effect)| *eta += effect),
            (Some(rows), None) => {
                rows.iter().zip(each).for_each(|(&row, it)| eta[row as usize] += it)
            }
            _ => each.enumerate().for_each(|(at, it)| eta[self.row(at)] += it * self.value(at)),
        }
    }

    /// Returns each level's gradient and curvature, summed from those of the rows.
    pub fn totals(&self, of_rows: &[[f64; 2]]) -> Vec<[f64; 2]> {
        let mut totals = vec![[0.0; 2]; self.places.len()];
        let mut add = |code: u32, [gradient, curvature]: [f64; 2]| {
            let total = &mut totals[code as usize];
            *total = [total[0] + gradient, total[1] + curvature];
        };
        match (&self.rows, &self.values) {
            (None, None) => self.codes.iter().zip(of_rows).for_each(|(&code, &it)| add(code, it)),
            (Some(rows), None) => {
                self.codes
                    .iter()
                    .zip(rows)
                    .for_each(|(&code, &row)| add(code, of_rows[row as usize]));
            }
            _ => {
                for (at, &code) in self.codes.iter().enumerate() {
                    let ([gradient, curvature], x) = (of_rows[self.row(at)], self.value(at));
                    add(code, [gradient * x, curvature * x * x]);
                }
            }
        }
        totals
    }

    pub fn bytes(&self) -> usize {
        let rows = self.rows.as_ref().map_or(0, Vec::capacity);
        let values = self.values.as_ref().map_or(0, Vec::capacity);
        let names = self.names.as_ref().map_or(0, LevelNames::bytes);
        size_of::<Self>()
            + 4 * (self.codes.capacity() + rows)
            + 8 * (self.places.capacity() + values)
            + names
    }
}
