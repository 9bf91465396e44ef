//! When training ends, and why.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The epochs allowed to a run that names no number of its own.
pub const DEFAULT_EPOCHS: u64 = 100;

/// Why training ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    /// The optimum is estimated to be within the tolerance.
    Converged,
    /// The epochs asked for are done.
    Epochs,
    /// The updates asked for are done.
    MaxSteps,
    /// The mean gradient fell under the threshold asked for.
    Gradient,
    /// The loss moved by less than the fraction asked for.
    LossChange,
    /// The validation loss stopped improving.
    Patience,
    /// The default 100 epochs ran out. Such a model is not published.
    NotConverged,
    /// The run was told to stop, as the command is by SIGTERM or SIGINT. It can be resumed.
    Signal,
    /// The time allowed ran out. The run can be resumed.
    MaxTime,
    /// Parts of the rows were fitted alone on a cluster, and their converged fits were averaged.
    Averaged,
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Converged => "converged",
            Self::Epochs => "reached --epochs",
            Self::MaxSteps => "reached --max-steps",
            Self::Gradient => "the gradient fell under --stop-gradient",
            Self::LossChange => "the loss moved by less than --stop-loss-change",
            Self::Patience => "the validation loss did not improve within --patience",
            Self::NotConverged => "did not converge",
            Self::Signal => "stopped on request",
            Self::MaxTime => "stopped at --max-time",
            Self::Averaged => "averaged over the parts",
        })
    }
}

#[derive(Clone, Copy, Debug)]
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
