//! A multinomial's shrunk levels: their effects on a batch's rows, and their gradient and curvature.
//!
//! Each slot has a weight for every class, and those lie side by side.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::design::{ABSENT, Coded, Floats, Table};

/// The sums for the slots that some rows have. Merging adds them into vectors that have a place for every slot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClassTableSums {
    /// Where each slot's sums start in `listed`.
    #[serde(skip)]
    starts: FxHashMap<u32, usize>,
    slots: Vec<u32>,
    /// For each of `slots`, its gradient for each class and then its curvature.
    listed: Floats,
    weights: usize,
    pub gradient: Floats,
    pub curvature: Floats,
    /// The sum of the rows' squared weights.
    pub squared_weights: f64,
}

/// One shrunk column of a batch, with its levels' weights and the places of their sums.
pub struct ShrunkLevels<'a> {
    column: &'a Coded,
    weights: &'a Arc<Floats>,
    /// For each level that has a slot, where its weights and its sums start.
    starts: Vec<Option<(usize, usize)>>,
}

impl ClassTableSums {
    /// Finds the weights of a batch's shrunk columns, and makes room for their sums.
    pub fn enter<'a>(
        &mut self,
        columns: &'a [Coded],
        table: &'a Table,
        classes: usize,
    ) -> Vec<ShrunkLevels<'a>> {
        self.weights = table.weights.0.len();
        let mut start_of = |slot: u32| {
            let start = *self.starts.entry(slot).or_insert_with(|| {
                self.slots.push(slot);
                self.listed.0.resize(2 * classes * self.slots.len(), 0.0);
                self.listed.0.len() - 2 * classes
            });
            (slot as usize * classes, start)
        };
        let of_column = |column: &'a Coded| {
            let slots = table.slots.find(column.feature, &column.places).into_iter();
            ShrunkLevels {
                column,
                weights: &table.weights,
                starts: slots.map(|it| (it != ABSENT).then(|| start_of(it))).collect(),
            }
        };
        columns.iter().map(of_column).collect()
    }

    /// Adds the rows from `first` on, given each one's weighted slopes and curvatures for its classes in turn.
    #[inline(always)]
    pub fn add(
        &mut self,
        columns: &[ShrunkLevels],
        (first, classes): (usize, usize),
        slopes: &[f64],
        curvatures: &[f64],
    ) {
        for (row, x, (_, start)) in
            columns.iter().flat_map(|it| it.entries(first, slopes.len() / classes))
        {
            let (gradient, curvature) = self.listed.0[start..][..2 * classes].split_at_mut(classes);
            gradient
                .iter_mut()
                .zip(&slopes[row * classes..])
                .for_each(|(sum, it)| *sum += (x * it) as f32);
            curvature
                .iter_mut()
                .zip(&curvatures[row * classes..])
                .for_each(|(sum, it)| *sum += (x * x * it) as f32);
        }
    }

    pub fn merge(&mut self, other: Self) {
        (self.weights, self.squared_weights) =
            (self.weights.max(other.weights), self.squared_weights + other.squared_weights);
        self.starts = FxHashMap::default();
        let own = (std::mem::take(&mut self.slots), std::mem::take(&mut self.listed));
        for (half, (Floats(sums), Floats(added))) in
            [(&mut self.gradient, other.gradient), (&mut self.curvature, other.curvature)]
                .into_iter()
                .enumerate()
        {
            sums.resize(self.weights, 0.0);
            sums.iter_mut().zip(added).for_each(|(sum, added)| *sum += added);
            for (slots, Floats(listed)) in [(&own.0, &own.1), (&other.slots, &other.listed)]
                .into_iter()
                .filter(|it| !it.0.is_empty())
            {
                let classes = listed.len() / (2 * slots.len());
                for (&slot, added) in
                    slots.iter().zip(listed.chunks_exact(classes).skip(half).step_by(2))
                {
                    sums[slot as usize * classes..]
                        .iter_mut()
                        .zip(added)
                        .for_each(|(sum, added)| *sum += added);
                }
            }
        }
    }

    pub fn bytes(&self) -> usize {
        4 * (self.listed.0.capacity() + 2 * self.gradient.0.len()) + 40 * self.slots.len()
    }
}

impl ShrunkLevels<'_> {
    /// Returns the entries of `count` rows from `first` on: each one's place among those rows, its value and its starts.
    #[inline(always)]
    fn entries(
        &self,
        first: usize,
        count: usize,
    ) -> impl Iterator<Item = (usize, f64, (usize, usize))> {
        let column = self.column;
        let [from, to] = [first, first + count].map(|row| {
            column.rows.as_ref().map_or(row, |all| all.partition_point(|&it| (it as usize) < row))
        });
        (from..to).filter_map(move |at| {
            Some((
                column.row(at) - first,
                column.value(at),
                self.starts[column.codes[at] as usize]?,
            ))
        })
    }

    /// Adds the levels' effects to `eta`, which has the classes of each row from `first` on in turn.
    #[inline(always)]
    pub fn add_effects(&self, (first, classes): (usize, usize), eta: &mut [f64]) {
        for (row, x, (start, _)) in self.entries(first, eta.len() / classes) {
            let pairs = eta[row * classes..][..classes].iter_mut().zip(&self.weights.0[start..]);
            pairs.for_each(|(eta, &weight)| *eta += x * f64::from(weight));
        }
    }
}
