//! Sums over rows, in `f64`, that can be computed apart and merged.

mod binned;
mod expansion;

mod metrics;
mod moments;

mod ranking;
mod sums;
mod table;
mod thinning;

pub use binned::Binned;
pub use expansion::{Movement, exp_remainder};

pub use metrics::Errors;
pub use moments::{Moment, Moments};

pub use ranking::{Ranked, Ranking};
pub use sums::{Curvature, NullSums, Request, Sums, Weighting};
pub use table::{TableRequest, TableSums};
pub use thinning::Thinning;
