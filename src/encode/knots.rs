//! A sample of a number's values, and the knots that follow from it.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A sample has up to this many distinct values, which place a quantile to about 1%.
const SAMPLE_VALUES: usize = 4096;
/// Two knots are at least this far apart, in the units of [`squashed`].
const LEAST_GAP: f64 = 1e-6;
/// Capping the gaps' shares lowers their total, and so is repeated.
const CAPPINGS: usize = 50;

/// The distinct values that have the least hashes, each with its number of rows, and the two extremes. The
/// order of the rows makes no difference to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ValueSample {
    /// The rows of each value, by its bits.
    counts: FxHashMap<u64, u64>,
    /// No value with a greater hash can be in the sample.
    most_hash: u64,
    range: [f64; 2],
}

fn hash(bits: u64) -> u64 {
    let mixed = (bits ^ (bits >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

impl Default for ValueSample {
    fn default() -> Self {
        Self { counts: FxHashMap::default(), most_hash: u64::MAX, range: [f64::MAX, f64::MIN] }
    }
}

impl ValueSample {
    pub const BYTES: u64 = 128 * SAMPLE_VALUES as u64;

    /// Returns a sample of no rows, which passes over the values that this one would.
    pub fn emptied(&self) -> Self {
        Self { most_hash: self.most_hash, ..Self::default() }
    }

    pub fn add(&mut self, values: impl Iterator<Item = f64>) {
        for x in values.filter(|x| !x.is_nan()) {
            self.range = [self.range[0].min(x), self.range[1].max(x)];
            self.count((x + 0.0).to_bits(), 1);
        }
    }

    #[inline]
    fn count(&mut self, bits: u64, rows: u64) {
        if hash(bits) <= self.most_hash {
            *self.counts.entry(bits).or_default() += rows;
            if self.counts.len() > 2 * SAMPLE_VALUES {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        let mut hashes = Vec::from_iter(self.counts.keys().copied().map(hash));
        if hashes.len() > SAMPLE_VALUES {
            self.most_hash = self.most_hash.min(*hashes.select_nth_unstable(SAMPLE_VALUES - 1).1);
            self.counts.retain(|&bits, _| hash(bits) <= self.most_hash);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.range = [self.range[0].min(other.range[0]), self.range[1].max(other.range[1])];
        other.counts.into_iter().for_each(|(bits, rows)| self.count(bits, rows));
    }

    /// Returns the values in ascending order, each with its share of the rows.
    pub fn shares(&self) -> Vec<(f64, f64)> {
        let mut sample = self.clone();
        sample.trim();
        // An extreme that was not drawn stands for one row, and a value that was drawn for many others.
        let drawn = sample
            .counts
            .keys()
            .map(|&it| hash(it))
            .max()
            .filter(|_| sample.counts.len() == SAMPLE_VALUES);
        let of_a_row = drawn.map_or(1.0, |most| most as f64 / u64::MAX as f64);
        let ends = self.range.into_iter().filter(|it| {
            !sample.counts.is_empty() && !sample.counts.contains_key(&(it + 0.0).to_bits())
        });
        let counted =
            sample.counts.iter().map(|(&bits, &rows)| (f64::from_bits(bits), rows as f64));
        let mut all = Vec::from_iter(counted.chain(ends.map(|it| (it, of_a_row))));
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        let total: f64 = all.iter().map(|it| it.1).sum();
        all.into_iter().map(|(x, rows)| (x, rows / total)).collect()
    }
}

/// Returns the middle of ascending values that have these shares.
fn median(all: &[(f64, f64)]) -> f64 {
    let mut left = 0.5 * all.iter().map(|it| it.1).sum::<f64>();
    let middle = all.iter().find(|it| {
        left -= it.1;
        left <= 0.0
    });
    middle.map_or(1.0, |it| it.0)
}

/// Returns the values on a scale that is linear among most of them, and logarithmic in the tails.
fn squashed(values: &[(f64, f64)]) -> Vec<f64> {
    let middle = median(values);
    let mut distances = Vec::from_iter(
        values.iter().map(|it| ((it.0 - middle).abs(), it.1)).filter(|it| it.0 > 0.0),
    );
    distances.sort_by(|a, b| a.0.total_cmp(&b.0));
    let spread = median(&distances);
    values.iter().map(|it| ((it.0 - middle) / spread).clamp(-1e100, 1e100).asinh()).collect()
}

/// Returns each size as a share of them all, once none is more than one of so many equal `parts`.
fn capped(mut sizes: Vec<f64>, parts: usize) -> Vec<f64> {
    for _ in 0..CAPPINGS {
        let total: f64 = sizes.iter().sum();
        sizes.iter_mut().for_each(|it| *it = (*it / total).min(1.0 / parts as f64));
    }
    sizes
}

/// Returns up to `count` of the values, from the least to the greatest.
///
/// Quantiles would leave a long tail in one piece, which a cubic can't follow, and even steps would leave
/// most of the rows in one. So the knots are evenly spaced by the mean of two measures: the share of the rows,
/// and the [`squashed`] distance. No tie or empty stretch counts for more than one piece.
pub fn knots(values: &[(f64, f64)], count: usize) -> Vec<f64> {
    let places = squashed(values);
    let mut chosen = Vec::from_iter(0..values.len());
    if values.len() > count {
        let lengths = capped(places.windows(2).map(|it| it[1] - it[0]).collect(), count - 1);
        let both =
            values.windows(2).zip(lengths).map(|(it, length)| 0.5 * (it[0].1 + it[1].1) + length);
        let mut reached = vec![0.0];
        capped(both.collect(), count - 1)
            .into_iter()
            .for_each(|it| reached.push(reached[reached.len() - 1] + it));
        let nearest = |at: usize| {
            let wanted = reached[reached.len() - 1] * at as f64 / (count - 1) as f64;
            reached.windows(2).take_while(|it| wanted > 0.5 * (it[0] + it[1])).count()
        };
        chosen = (0..count).map(nearest).collect();
    }
    chosen.dedup_by(|later, earlier| places[*later] - places[*earlier] < LEAST_GAP);
    chosen.into_iter().map(|at| values[at].0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(values: impl Iterator<Item = f64>) -> ValueSample {
        let mut sample = ValueSample::default();
        sample.add(values);
        sample
    }

    #[test]
    fn a_sample_is_the_same_in_any_order_and_any_parts() {
        let value = |at: u32| f64::from(at % 30_011).sqrt();
        let mut parts = sample((40_000..100_000).rev().map(value));
        let mut rest = parts.emptied();
        rest.add((0..40_000).map(value));
        parts.merge(rest);
        assert_eq!(parts.shares(), sample((0..100_000).map(value)).shares());
    }

    #[test]
    fn even_values_get_nearly_even_knots_and_a_tie_gets_one() {
        let even = knots(&sample((0..=900).map(f64::from)).shares(), 10);
        assert!(
            even.iter().enumerate().all(|(at, it)| (it - 100.0 * at as f64).abs() < 30.0),
            "{even:?}"
        );
        let tied = knots(&sample((0..=900).map(f64::from).chain([0.0; 50_000])).shares(), 10);
        assert_eq!((tied.len(), tied[0], tied[9]), (10, 0.0, 900.0));
    }
}
