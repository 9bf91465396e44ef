//! The report of a training run. An error can carry a report, so this module is below the errors.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::warning::Warning;

/// How a training run went. Rows are counted for one pass, validation files included.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Number of rows read: those used, held out and skipped.
    pub rows_read: u64,
    /// Number of rows trained on.
    pub rows_used: u64,
    /// Number of rows held out for validation.
    pub rows_held_out: u64,
    /// Number of rows skipped, by reason. The keys are `missing_target`, `missing_feature`,
    /// `zero_weight`, `filtered` and `totals`.
    pub rows_skipped: BTreeMap<String, u64>,
    /// Number of rows in the row groups that the filters ruled out, which were not read.
    pub rows_pruned: u64,
    /// Number of input and validation files, not counting those skipped as unreadable.
    pub files: usize,
    /// Number of files that the filters ruled out by their folders or by a table's log, which were not opened.
    pub files_pruned: usize,
    /// The files that were left out as unreadable.
    pub files_skipped: Vec<String>,
    /// Number of files whose rows were decoded.
    pub files_read: usize,
    /// The tables among the inputs, and the version of each that was read.
    pub tables: Vec<TableVersion>,
    /// Passes over the training rows, not counting the sample or the standardising pass of `gd`.
    pub epochs: u64,
    /// Number of updates of the coefficients.
    pub steps: u64,
    /// Whether the model is estimated to be within the tolerance of the optimum.
    pub converged: bool,
    /// The features whose levels were hashed.
    pub hashed: Vec<String>,
    /// Why training ended.
    pub stop_reason: StopReason,
    /// Whether the run went on from a checkpoint.
    pub resumed: bool,
    /// Why a checkpoint was not used, if there was one.
    pub checkpoint_discarded: Option<String>,
    /// Mean training loss of the last complete epoch, with each row scored as it was read.
    pub train_loss: Option<f64>,
    /// The model's mean loss on the validation rows, if there were any.
    pub validation_loss: Option<f64>,
    /// The existing model's mean loss on the same validation rows, if the two were compared.
    pub previous_validation_loss: Option<f64>,
    /// The fewest validation rows on which the model could be published.
    pub min_validation_rows: u64,
    /// Why the model was not published, if it was not.
    pub rejected: Option<Rejection>,
    /// What the gate's checks of the data found, other than what had been accepted before.
    pub findings: Vec<Finding>,
    /// The run's warnings, without those that became notes.
    pub warnings: Vec<Warning>,
    /// Duration of the run, in seconds.
    pub seconds: f64,
}

impl Report {
    /// Returns the report of a run that stopped before it read a row.
    pub(crate) fn empty(files: usize, stop_reason: StopReason) -> Self {
        Self {
            rows_read: 0,
            rows_used: 0,
            rows_held_out: 0,
            rows_skipped: BTreeMap::new(),
            rows_pruned: 0,
            files,
            files_pruned: 0,
            files_skipped: Vec::new(),
            files_read: 0,
            tables: Vec::new(),
            epochs: 0,
            steps: 0,
            converged: false,
            hashed: Vec::new(),
            stop_reason,
            resumed: false,
            checkpoint_discarded: None,
            train_loss: None,
            validation_loss: None,
            previous_validation_loss: None,
            min_validation_rows: 0,
            rejected: None,
            findings: Vec::new(),
            warnings: Vec::new(),
            seconds: 0.0,
        }
    }
}

/// Something in the data that looks like an accident.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The column that has changed, or `None` if no one column has.
    pub column: Option<String>,
    /// The files in which it has.
    pub files: Vec<String>,
    /// The finding in words.
    pub message: String,
}

impl Finding {
    /// What the user can do about any finding.
    pub(crate) const ADVICE: &str = "mend or remove those files, leave them out with --where and --validate-where, or give --accept-data once if they are right";
}

/// A table that a job read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TableVersion {
    /// The table's folder.
    pub path: String,
    /// The Delta version, the id of the Iceberg snapshot, or the last batch of a streaming sink.
    pub version: i64,
}

/// Why a model was saved beside the existing one, and not in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rejection {
    /// The fit did not converge within the default number of epochs.
    NotConverged,
    /// There are too few validation rows to judge the model on.
    TooFewRows,
    /// The checks of the data have [findings](Report::findings).
    DataChanged,
    /// The model's validation loss is above the most that was allowed.
    LossTooHigh,
    /// The new model's validation loss is too far above the existing model's.
    LossIncreased,
}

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
    /// Only in a model of release 0.1.0: parts of the rows were fitted alone on a cluster, and averaged.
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
