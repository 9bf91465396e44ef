//! What a fit with absorbed effects needs of its rows.
//!
//! Each level has a *line* of numbers. In a request, entry 0 is the level's effect, and entry j is its effect in the fit of
//! term j to the absorbed effects alone. Taking those from a row leaves its *within* part. In the sums, entry 0 is the
//! total slope of the level's rows, and entry j is the total of their within parts, each times its curvature.

mod request;
mod sums;

pub use request::{AbsorbedRequest, EffectLevels, Linearised, Within};
pub use sums::AbsorbedSums;
