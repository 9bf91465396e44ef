//! The prior that one column's levels support, by restricted maximum likelihood.
//!
//! A level with information h has a *pull* G, which is h times the weight that its rows alone would give
//! it. With a prior of precision λ and a dispersion φ, G is normal with variance φ·h·(1 + h/λ). Levels of
//! about the same information are pooled, so that each value of λ is tried in no time.

use crate::design::ShrunkColumn;
use crate::loss::Link;

/// Levels are pooled if their information agrees in its exponent and this many bits more.
const POOL_BITS: u32 = 3;
/// A level with less information than this has none: it only marks a cell that rows have had.
const LEAST_INFORMATION: f32 = 1e-25;
/// The weakest prior, as a share of a level's mean information. Below it `f32` weights would not move.
pub const WEAKEST: f64 = 1e-7;
/// The largest standard deviation of an effect that has no units. The quadratic does not hold so far out, and
/// would promise any gain from a level whose one row is badly mispredicted.
const WIDEST: f64 = 10.0;
/// The strongest prior, as a multiple of the column's whole information.
const STRONGEST: f64 = 1e4;
/// The search narrows its grid of this many points around the best, this many times.
const GRID_POINTS: usize = 64;
const GRIDS: usize = 3;

/// Returns the precision of the widest prior that is allowed, for weights in the table's units.
pub fn least_precision(dispersion: f64, link: Link) -> f64 {
    if link.is_unitless() { dispersion / WIDEST.powi(2) } else { 0.0 }
}

#[derive(Clone, Copy, Default)]
struct Pool {
    levels: f64,
    /// The sums of h, G and G²/h.
    information: f64,
    pull: f64,
    squares: f64,
}

pub struct Evidence {
    pools: Vec<Pool>,
    /// Whether the named terms can take up the levels' mean.
    has_mean: bool,
    /// How many entries repeat a level. Only those can tell a level's effect from noise.
    repeats: f64,
}

impl Evidence {
    /// Takes each level's pull and information, and the number of times that they all occur.
    pub fn new(
        levels: impl Iterator<Item = (f64, f32)>,
        entries: u64,
        column: &ShrunkColumn,
    ) -> Self {
        let (mut pools, mut repeats) = (vec![Pool::default(); 256 << POOL_BITS], entries as f64);
        for (pull, information) in levels {
            repeats -= 1.0;
            if information.is_normal() && information > LEAST_INFORMATION {
                let pool = &mut pools[(information.to_bits() >> (23 - POOL_BITS)) as usize];
                pool.levels += 1.0;
                pool.information += f64::from(information);
                pool.pull += pull;
                pool.squares += pull * pull / f64::from(information);
            }
        }
        pools.retain(|pool| pool.levels > 0.0);
        Self {
            pools,
            has_mean: !column.is_set && !column.margin.is_empty(),
            repeats: repeats.max(0.0),
        }
    }

    /// Returns Σ `part`(pool, share), where a level in the pool keeps that share of its effect.
    fn sum(&self, precision: f64, part: impl Fn(&Pool, f64) -> f64) -> f64 {
        let kept = |it: &Pool| it.information / (it.information + it.levels * precision);
        self.pools.iter().map(|pool| part(pool, kept(pool))).sum()
    }

    /// Returns minus twice the log-likelihood, less a constant.
    pub fn deviance(&self, precision: f64, dispersion: f64) -> f64 {
        let lost = |it: &Pool| it.levels * precision / (it.information + it.levels * precision);
        let sum = |part: fn(&Pool) -> f64| self.sum(precision, |it, _| lost(it) * part(it));
        let whole = sum(|it| it.squares) / dispersion
            - self.sum(precision, |it, _| it.levels * lost(it).ln());
        let (information, pull) = (sum(|it| it.information), sum(|it| it.pull));
        if self.has_mean {
            whole + information.ln() - pull * pull / (information * dispersion)
        } else {
            whole
        }
    }

    /// Returns the likeliest precision, if the levels have any information. `belief` is added to the
    /// deviance of each precision.
    pub fn precision(
        &self,
        dispersion: f64,
        link: Link,
        belief: impl Fn(f64) -> f64,
    ) -> Option<f64> {
        let (levels, information) =
            (self.sum(1.0, |it, _| it.levels), self.sum(1.0, |it, _| it.information));
        let least = (WEAKEST * information / levels).max(least_precision(dispersion, link));
        let most = (STRONGEST * information).max(least);
        let (mut low, mut high, mut best) = (least.ln(), most.ln(), most.ln());
        // A column that the mean explains has a flat likelihood, and then the strongest prior stays.
        let score = |at: f64| self.deviance(at.exp(), dispersion) + belief(at.exp()) - 1e-9 * at;
        for _ in 0..GRIDS {
            let step = (high - low) / GRID_POINTS as f64;
            let points = (0..=GRID_POINTS).map(|at| low + step * at as f64);
            best = points.map(|at| (score(at), at)).min_by(|a, b| a.0.total_cmp(&b.0))?.1;
            (low, high) = (low.max(best - step), high.min(best + step));
        }
        Some((best.exp() * (1.0 + self.repeats.recip())).min(most)).filter(|it| it.is_normal())
    }

    /// Returns the effective number of weights.
    pub fn freedom(&self, precision: f64) -> f64 {
        self.sum(precision, |pool, kept| pool.levels * kept)
    }

    /// Returns what half the deviance of new rows stands to gain, if the precision `to` is right and not `from`.
    pub fn gain(&self, from: f64, to: f64) -> f64 {
        let kept_at = |it: &Pool| it.information / (it.information + it.levels * to);
        0.5 * self.sum(from, |pool, kept| pool.squares * (kept_at(pool) - kept).powi(2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_near;

    #[test]
    fn balanced_levels_give_the_estimate_of_the_analysis_of_variance() {
        // The levels' means have a variance of 2.5, of which the noise of 4 rows explains 2 / 4.
        let margin = vec![(0, 1.0)];
        let column = ShrunkColumn {
            feature: 0,
            is_set: false,
            is_asked: true,
            margin,
            outside_margin: None,
        };
        let levels = || [5.0, 6.0, 7.0, 8.0, 9.0].into_iter().map(|mean| (4.0 * mean, 4.0));
        let precision = |entries| {
            Evidence::new(levels(), entries, &column)
                .precision(2.0, Link::Identity, |_| 0.0)
                .unwrap()
        };
        assert_near(precision(u64::MAX), 2.0 / (2.5 - 0.5), 2e-3);
        assert!(precision(5) > 1e5, "levels that never repeat tell nothing");
    }
}
