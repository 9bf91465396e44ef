//! What a training run gives back.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use crate::model::Model;
use crate::solver::stop::StopReason;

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

/// How a training run went. Rows are counted for one pass, validation files included.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Those used, held out and skipped.
    pub rows_read: u64,
    /// Those trained on.
    pub rows_used: u64,
    /// Those kept for validation.
    pub rows_held_out: u64,
    /// Those skipped, by reason: `missing_target`, `missing_feature`, `zero_weight` or `filtered`.
    pub rows_skipped: BTreeMap<String, u64>,
    /// The rows of the row groups that the filters ruled out, which were not read.
    pub rows_pruned: u64,
    /// The input and validation files, but for those skipped.
    pub files: usize,
    /// Those that the filters ruled out by their folders, which were not opened.
    pub files_pruned: usize,
    /// The files that were left out as unreadable.
    pub files_skipped: Vec<String>,
    /// Those whose rows were decoded.
    pub files_read: usize,
    /// Passes over the training rows, the sample and `gd`'s standardising pass aside.
    pub epochs: u64,
    /// Updates of the coefficients.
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
    /// The mean loss in the last epoch, each row scored as it was read, if one has ended.
    pub train_loss: Option<f64>,
    /// The model's mean loss on the validation rows, if there were any.
    pub validation_loss: Option<f64>,
    /// The existing model's on the same rows, if the gate compared them.
    pub previous_validation_loss: Option<f64>,
    /// Why the model was not published, if it was not.
    pub rejected: Option<Rejection>,
    /// The time taken.
    pub seconds: f64,
}

impl Report {
    /// For a run that stopped before it read a row.
    pub(super) fn empty(files: usize, stop_reason: StopReason) -> Self {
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
            rejected: None,
            seconds: 0.0,
        }
    }
}

/// Why a model was saved beside the existing one, and not in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rejection {
    /// The default epochs ran out.
    NotConverged,
    /// Its validation loss is too far above the existing model's.
    LossIncreased,
}
