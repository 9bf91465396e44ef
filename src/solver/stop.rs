//! When training ends, and why.

use crate::outcome::StopReason;
use serde::{Deserialize, Serialize};

/// The epochs allowed to a run that names no number of its own.
pub const DEFAULT_EPOCHS: u64 = 100;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rules {
    pub epochs: Option<u64>,
    pub max_steps: Option<u64>,
    pub gradient: Option<f64>,
    pub loss_change: Option<f64>,
    pub patience: Option<u64>,
}

/// Where a run stands at the end of an epoch.
pub struct Standing {
    pub converged: bool,
    pub epochs: u64,
    pub steps: u64,
    /// The largest entry of the mean gradient, for standardised columns.
    pub gradient: f64,
    pub loss: f64,
    pub previous_loss: Option<f64>,
    pub epochs_since_best: u64,
}

impl Rules {
    pub fn out_of_steps(&self, steps: u64) -> bool {
        self.max_steps.is_some_and(|most| steps >= most)
    }

    pub fn check(&self, now: &Standing) -> Option<StopReason> {
        let settled = |(fraction, before): (f64, f64)| {
            (before - now.loss).abs() < fraction * before || before == now.loss
        };
        let rules = [
            (now.converged, StopReason::Converged),
            (self.gradient.is_some_and(|most| now.gradient <= most), StopReason::Gradient),
            (self.loss_change.zip(now.previous_loss).is_some_and(settled), StopReason::LossChange),
            (self.patience.is_some_and(|most| now.epochs_since_best >= most), StopReason::Patience),
            (self.out_of_steps(now.steps), StopReason::MaxSteps),
            (self.epochs.is_some_and(|most| now.epochs >= most), StopReason::Epochs),
            (self.epochs.is_none() && now.epochs >= DEFAULT_EPOCHS, StopReason::NotConverged),
        ];
        rules.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }
}
