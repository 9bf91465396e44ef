//! Sums over rows, in `f64`, that can be computed apart and merged.

mod gram;
mod metrics;
mod moments;
mod precise;
mod ranking;
mod sums;
mod table;
mod thinning;

pub use gram::Gram;
pub use metrics::Errors;
pub use moments::{Moment, Moments};
pub use precise::PreciseGram;
pub use ranking::{Ranked, Ranking};
pub use sums::{Curvature, NullSums, Request, Sums, Weighting};
pub use table::{TableRequest, TableSums};
pub use thinning::Thinning;
