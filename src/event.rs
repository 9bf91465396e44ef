//! What a job tells its caller as it runs.

use crate::warning::Warning;

/// Something to show or log. Jobs print nothing themselves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// More rows are done. This comes many times a second.
    Progress(Progress),
    /// An epoch ended.
    Epoch(Epoch),
    /// A choice that the job made, such as leaving out a column.
    Note(String),
    /// Something that may make the result differ from what was meant.
    Warning(Warning),
}

impl From<Warning> for Event {
    fn from(warning: Warning) -> Self {
        Self::Warning(warning)
    }
}

/// What a pass over the data is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Parsing the text of CSV files. The total number of rows is an estimate at this stage.
    Parsing,
    /// Reading the sample, or the means and scales, before the first epoch.
    Preparing,
    /// An epoch, counted from 1.
    Epoch(u64),
    /// Solving for a step, in memory. No rows are read, and both counts of rows are 0.
    Solving,
    /// Scoring the validation rows.
    Validating,
    /// Predicting or evaluating.
    Scoring,
}

/// How far the pass under way has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// What the pass is for.
    pub stage: Stage,
    /// Rows read so far in this pass.
    pub rows: u64,
    /// Rows in the whole pass.
    pub total_rows: u64,
    /// The mean loss of the rows so far.
    pub loss: Option<f64>,
}

/// The outcome of one epoch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Epoch {
    /// Number of the epoch, counted from 1.
    pub number: u64,
    /// Mean training loss of the epoch, with each row scored as it was read.
    pub train_loss: f64,
    /// Mean loss of the validation rows after the epoch, if they were scored.
    pub validation_loss: Option<f64>,
}

/// Receives a job's events, on the thread that called the job.
pub(crate) type Observer<'a> = &'a mut dyn FnMut(Event);
