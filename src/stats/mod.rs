//! Sums over rows, in `f64`, that can be computed apart and merged.

mod gram;
mod metrics;
mod sums;
mod thinning;

pub use gram::Gram;
pub use metrics::Errors;
pub use sums::{Curvature, Request, Sums};
pub use thinning::Thinning;
