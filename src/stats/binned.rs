//! Totals binned by the value of a key, in little memory whatever the key's scale.

use rustc_hash::FxHashMap;

/// Keys share a bin if they agree in sign, exponent and this many bits of the mantissa.
const BITS: u32 = 7;
const DROPPED: u32 = 23 - BITS;

/// Three totals for each bin of keys. The first total is the rows' weight.
#[derive(Clone, Debug, Default)]
pub struct Binned(FxHashMap<u32, [f64; 3]>);

struct Bin {
    low: f64,
    high: f64,
    totals: [f64; 3],
}

fn add(totals: &mut [f64; 3], added: &[f64; 3], share: f64) {
    totals.iter_mut().zip(added).for_each(|(total, added)| *total += share * added);
}

impl Binned {
    /// Memory for keys of either sign that span fifty powers of two. The worst case, with keys of
    /// every scale, takes four times as much.
    pub const BYTES: u64 = 33 << 14;

    pub fn add(&mut self, key: f64, values: [f64; 3]) {
        let key = (key as f32).clamp(-1e38, 1e38);
        add(self.0.entry(key.to_bits() >> DROPPED).or_default(), &values, 1.0);
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(&bin, added)| add(self.0.entry(bin).or_default(), added, 1.0));
    }

    pub fn bytes(&self) -> usize {
        33 * self.0.capacity()
    }

    fn sorted(&self) -> Vec<Bin> {
        let bin = |(&bin, &totals): (&u32, &[f64; 3])| {
            let [a, b] = [bin, bin + 1].map(|it| f64::from(f32::from_bits(it << DROPPED)));
            Bin { low: a.min(b), high: a.max(b), totals }
        };
        let mut bins = Vec::from_iter(self.0.iter().map(bin).filter(|it| it.low.is_finite()));
        bins.sort_by(|a, b| a.low.total_cmp(&b.low));
        bins
    }

    /// Returns the totals of `parts` groups of equal weight, in ascending order of key.
    pub fn quantile_groups(&self, parts: usize) -> Vec<[f64; 3]> {
        let bins = self.sorted();
        let each = bins.iter().map(|bin| bin.totals[0]).sum::<f64>() / parts as f64;
        let (mut groups, mut before) = (vec![[0.0; 3]; parts], 0.0);
        for Bin { totals, .. } in bins.iter().filter(|bin| bin.totals[0] > 0.0) {
            spread(&mut groups, (before / each, (before + totals[0]) / each), totals);
            before += totals[0];
        }
        groups
    }

    /// Returns the range of the keys, leaving out the share `tail` of the weight at each end, and
    /// the share of the weight in each of `bars` equal parts of that range.
    pub fn histogram(&self, bars: usize, tail: f64) -> Option<((f64, f64), Vec<f64>)> {
        let bins = self.sorted();
        let weight: f64 = bins.iter().map(|bin| bin.totals[0]).sum();
        let past_tail = || {
            let mut passed = 0.0;
            move |bin: &&Bin| {
                passed += bin.totals[0];
                passed > tail * weight
            }
        };
        let low = bins.iter().find(past_tail())?.low;
        let high = bins.iter().rev().find(past_tail())?.high;
        let (mut groups, width) = (vec![[0.0; 3]; bars], (high - low) / bars as f64);
        for bin in &bins {
            spread(&mut groups, ((bin.low - low) / width, (bin.high - low) / width), &bin.totals);
        }
        Some(((low, high), groups.iter().map(|totals| totals[0] / weight).collect()))
    }
}

/// Spreads `totals` evenly over the interval from `from` to `to`, where group i covers i to i + 1.
fn spread(groups: &mut [[f64; 3]], (from, to): (f64, f64), totals: &[f64; 3]) {
    for (at, group) in groups.iter_mut().enumerate().take(to as usize + 1).skip(from as usize) {
        let overlap = to.min(at as f64 + 1.0) - from.max(at as f64);
        add(group, totals, if to > from { overlap.max(0.0) / (to - from) } else { 1.0 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evenly_spaced_keys_give_even_bars_and_the_means_of_their_tenths() {
        let mut binned = Binned::default();
        (0..100_000)
            .map(|at| f64::from(at) / 1e3 - 50.0)
            .for_each(|x| binned.add(x, [1.0, x, 0.0]));
        for (tenth, [weight, sum, _]) in (0..).zip(binned.quantile_groups(10)) {
            assert!((weight - 1e4).abs() < 1e-6);
            assert!((sum / weight - (10.0 * f64::from(tenth) - 45.0)).abs() < 0.01);
        }
        let ((low, high), shares) = binned.histogram(8, 0.1).unwrap();
        assert!((low + 40.0).abs() < 0.3 && (high - 40.0).abs() < 0.3);
        assert!(shares.iter().all(|share| (share - 0.1).abs() < 1e-3), "{shares:?}");
    }
}
