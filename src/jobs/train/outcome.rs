//! What a training run gives back.

use std::path::PathBuf;

use crate::model::Model;
use crate::outcome::Report;

/// The outcome of [`train`](crate::train).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained {
    /// The fit. Check `report.rejected` before relying on it.
    pub model: Model,
    /// How the run went.
    pub report: Report,
    /// Where the model was written, if the options named a path.
    pub saved_at: Option<PathBuf>,
}
