//! What a fit has learnt, in terms that do not depend on how its solver works.

use serde::{Deserialize, Serialize};

use crate::design::WarmStart;
use crate::model::Fitted;

/// A fit's progress, in a form that another release can go on from. A checkpoint's header holds one
/// for each fit.
pub struct Learnt {
    /// The number of epochs that have ended.
    pub epochs: u64,
    /// The number of updates behind `coefficients` that another run will not take again.
    pub steps: u64,
    /// The coefficients so far, unless the fit has none that are safe to start from.
    pub coefficients: Option<WarmStart>,
    /// The mean training loss of the last epoch.
    pub train_loss: Option<f64>,
    /// The model with the best validation loss so far.
    pub best: Option<Fitted>,
    pub history: Vec<LossPoint>,
}

/// A point on the loss curve.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LossPoint {
    pub epochs: f64,
    pub train: f64,
    pub validation: Option<f64>,
}
