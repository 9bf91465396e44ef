//! Each cluster's score: the sum over its rows of the gradient of half the deviance.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, Statistic, softmax};
use crate::design::Rows;
use crate::linalg::{KeyedSums, SparseVector, add_scaled};

/// The scores under each way of clustering. Two ways are followed by their intersection.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClusterScores(pub Vec<KeyedSums>);

impl ClusterScores {
    /// Adds rows that have these keys under each way. `add_row` adds one row's score, whose first entries are `dense`.
    fn add_rows(
        &mut self,
        ways: &[Vec<u64>],
        dense: usize,
        add_row: impl Fn(usize, &mut SparseVector),
    ) {
        let mix = |(a, b): (&u64, &u64)| a.rotate_left(23).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ b;
        let both = ways.get(1).map(|second| Vec::from_iter(ways[0].iter().zip(second).map(mix)));
        self.0.resize_with(2 * ways.len() - 1, KeyedSums::default);
        let mut score = SparseVector::new(dense);
        for (sums, keys) in self.0.iter_mut().zip(ways.iter().chain(&both)) {
            // Each cluster's rows are a linked list, from its last row back to its first.
            let (mut numbers, mut lasts) =
                (FxHashMap::with_capacity_and_hasher(keys.len(), Default::default()), Vec::new());
            let mut earlier = Vec::with_capacity(keys.len());
            for run in keys.chunk_by(|a, b| a == b) {
                let number = *numbers.entry(run[0]).or_insert(lasts.len());
                lasts.extend((number == lasts.len()).then_some((run[0], None)));
                run.iter().for_each(|_| earlier.push(lasts[number].1.replace(earlier.len())));
            }
            for (key, last) in lasts {
                std::iter::successors(last, |&row| earlier[row])
                    .for_each(|row| add_row(row, &mut score));
                sums.take(key, &mut score);
            }
        }
    }

    /// Bounds the memory of sums to which batches are added without end.
    pub fn compact(&mut self) {
        self.0.iter_mut().for_each(|it| it.make_room(0));
    }
}

impl Statistic for ClusterScores {
    fn add(&mut self, at: &Evaluated) {
        let (batch, ways) = (&at.rows.batch, &at.rows.outcomes.clusters);
        if !at.request.wants_clusters {
            return;
        }
        if let Some(within) = &at.within {
            let slopes = at.weighted_slopes();
            return self.add_rows(ways, within.width, |row, score| {
                add_scaled(&mut score.dense, slopes[row], within.row(row))
            });
        }
        let (mut rows, dense) = (Rows::default(), 1 + batch.dense.len());
        rows.fill(batch, &Vec::from_iter(0..batch.rows as u32));
        let Some(request) = &at.request.classes else {
            return self.add_rows(ways, dense, |row, score| {
                let (own, slope) = (rows.get(row), at.weighted_slopes()[row]);
                add_scaled(&mut score.dense, slope, own.dense);
                own.indicators().for_each(|(term, x)| score.add(term, slope * x));
            });
        };
        let (classes, slopes) =
            (request.places.len(), softmax::slopes(&rows, request, at.rows.outcomes));
        self.add_rows(ways, dense * classes, |row, score| {
            let (own, slopes) = (rows.get(row), &slopes[row * classes..][..classes]);
            score
                .dense
                .chunks_exact_mut(classes)
                .zip(own.dense)
                .for_each(|(sums, &x)| add_scaled(sums, x, slopes));
            for (term, x) in own.indicators() {
                (term * classes..)
                    .zip(slopes)
                    .for_each(|(entry, slope)| score.add(entry, slope * x));
            }
        });
    }
}

impl Accumulator for ClusterScores {
    /// Every term is known before these sums are asked for, so none is renumbered.
    fn merge(&mut self, other: Self, _: &[usize]) {
        self.0.resize_with(self.0.len().max(other.0.len()), KeyedSums::default);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| own.merge(other));
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(KeyedSums::bytes).sum()
    }
}
