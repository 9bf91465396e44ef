//! Sums over rows, in `f64`, that can be computed apart and merged.

mod binned;
mod expansion;
mod gram;
mod metrics;
mod moments;
mod precise;
mod ranking;
mod sums;
mod table;
mod thinning;
mod triangle;

pub use binned::Binned;
pub use expansion::{Movement, exp_remainder};
pub use gram::Gram;
pub use metrics::Errors;
pub use moments::{Moment, Moments};
pub use precise::PreciseGram;
pub use ranking::{Ranked, Ranking};
pub use sums::{Curvature, NullSums, Request, Sums, Weighting};
pub use table::{TableRequest, TableSums};
pub use thinning::Thinning;
pub use triangle::Shift;
