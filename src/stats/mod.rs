//! Statistics of rows, in `f64`, that can be summed apart and merged.
//!
//! A pass over the rows is a value, the [`Query`]: over these rows, sum these statistics at these
//! coefficients. Its [`Answer`] has the rows' moments, and [`Sums`] for each [`Request`]. Each
//! statistic has a file, and `sums.rs` lists them.

mod absorbed;
mod accidents;
mod answer;
mod binned;
mod class_counts;
mod class_table;
mod clusters;
mod counts;
mod enrolment;
mod evaluated;
mod expansion;
mod extra;
mod fitness;
mod folds;
mod hessian;
mod kept;
mod leverage;
mod metrics;
mod moments;
mod null;
mod past;
mod past_levels;
mod probe;
mod profile;
mod projections;
mod query;
mod ranking;
mod shape;
mod softmax;
mod sums;
mod table;
#[cfg(test)]
mod tests;
mod thinning;
mod totals;
mod working_set;

pub use absorbed::{AbsorbedRequest, AbsorbedSums, EffectLevels, Linearised};
pub use accidents::{Accident, Observed, Vetted, odd_ones};
pub use answer::{Answer, BoundBatch};
pub use binned::Binned;
pub use class_counts::{ClassCount, ClassCounts, MOST_CLASSES};
pub use clusters::ClusterScores;
pub use counts::Counts;
pub use expansion::{Movement, exp_remainder};
pub use extra::{Dimensions, ExtraBytes, MOST_CLUSTERED};
pub use fitness::Fitness;
pub use folds::{FoldRequest, FoldSums, TrialSums};
pub use kept::{KeptRows, RowForm};
pub use leverage::Noise;
pub use metrics::Errors;
pub use moments::{Moment, Moments};
pub use null::NullSums;
pub use past::{Flat, Past, PastColumn};
pub use past_levels::SeparatedLevel;
pub use probe::{Probe, ProbeSums};
pub use profile::ColumnProfile;
pub use projections::{Projection, Projections};
pub use query::{GramKind, Query, Request, RowSet, Weighting};
pub use ranking::{Ranked, Ranking};
pub use softmax::{ClassRequest, ClassSums, CurvatureForm};
pub use sums::Sums;
pub use table::{TableRequest, TableSums, Uncertainty};
pub use thinning::Thinning;
pub use totals::Totals;

/// Sums over some rows, which can take in the sums over others.
///
/// Each set of rows numbers the terms in the order in which it met them, so a merge is told how
/// the two numberings correspond.
pub trait Accumulator {
    /// Adds `other`, whose term i is this one's term `renumber[i]`.
    fn merge(&mut self, other: Self, renumber: &[usize]);

    /// Makes room for this many terms, if the accumulator has an entry for each term.
    fn grow(&mut self, _terms: usize) {}

    /// Returns the memory that the accumulator holds on the heap.
    fn bytes(&self) -> usize {
        0
    }
}

/// An accumulator that depends on the coefficients.
trait Statistic: Accumulator {
    /// Adds a batch of rows, if their request asks for this statistic.
    fn add(&mut self, rows: &evaluated::Evaluated);
}

/// Returns the renumbering that leaves each of `terms` terms where it is.
pub fn same_terms(terms: usize) -> Vec<usize> {
    Vec::from_iter(0..terms)
}

/// Returns the number of terms needed to hold every index in `renumber`.
fn terms_after(renumber: &[usize]) -> usize {
    renumber.iter().max().map_or(0, |last| last + 1)
}
