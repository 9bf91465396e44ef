//! The options of the jobs other than training.

use std::path::PathBuf;

use super::{InputOptions, Resources};

/// What an interval around a prediction is to cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interval {
    /// The expected target.
    Confidence,
    /// The target itself, in a row of weight 1, under least squares.
    Prediction,
}

/// What to score, and where the predictions go. Start from [`PredictOptions::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PredictOptions {
    /// The input files, folders and globs.
    pub inputs: Vec<PathBuf>,
    /// Which rows of the inputs are read, and how.
    pub input: InputOptions,
    /// A `.parquet`, `.arrow`, `.feather` or `.csv` file, or `-` for CSV on standard output.
    pub output: PathBuf,
    /// Input columns to write ahead of the column `prediction`.
    pub keep: Vec<String>,
    /// Whether to leave out the offset and the exposure, whose columns are then not needed.
    pub rate: bool,
    /// The interval whose ends are to be added, as the columns `lower` and `upper`.
    pub interval: Option<Interval>,
    /// The probability that it covers: 0.95 by default.
    pub level: f64,
    /// The [codes](crate::WarningCode::name) of warnings that are to be notes.
    pub allow: Vec<String>,
    /// The codes of warnings that are to be errors.
    pub deny: Vec<String>,
    /// The limits on threads and memory.
    pub resources: Resources,
}

impl PredictOptions {
    /// Returns the default options for writing a prediction for each row of `inputs` to `output`.
    pub fn new(
        inputs: impl IntoIterator<Item = impl Into<PathBuf>>,
        output: impl Into<PathBuf>,
    ) -> Self {
        Self {
            inputs: inputs.into_iter().map(Into::into).collect(),
            input: InputOptions::default(),
            output: output.into(),
            keep: Vec::new(),
            rate: false,
            interval: None,
            level: 0.95,
            allow: Vec::new(),
            deny: Vec::new(),
            resources: Resources::default(),
        }
    }
}

/// What to measure a model on. Start from [`EvaluateOptions::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EvaluateOptions {
    /// The input files, folders and globs.
    pub inputs: Vec<PathBuf>,
    /// Which rows of the inputs are read, and how.
    pub input: InputOptions,
    /// A column for each of whose values the actual and the expected totals are given.
    pub by: Option<String>,
    /// The [codes](crate::WarningCode::name) of warnings that are to be notes.
    pub allow: Vec<String>,
    /// The codes of warnings that are to be errors.
    pub deny: Vec<String>,
    /// The limits on threads and memory.
    pub resources: Resources,
}

impl EvaluateOptions {
    /// Returns the default options for measuring a model on every row of `inputs`.
    pub fn new(inputs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self {
            inputs: inputs.into_iter().map(Into::into).collect(),
            input: InputOptions::default(),
            allow: Vec::new(),
            by: None,
            deny: Vec::new(),
            resources: Resources::default(),
        }
    }
}

/// What to inspect. Start from [`InspectOptions::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InspectOptions {
    /// The input files, folders and globs.
    pub inputs: Vec<PathBuf>,
    /// How the inputs are read. The filter leaves out the files that their folders rule out.
    pub input: InputOptions,
    /// The limits on threads and memory.
    pub resources: Resources,
}

impl InspectOptions {
    /// Returns the default options for inspecting `inputs`.
    pub fn new(inputs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self {
            inputs: inputs.into_iter().map(Into::into).collect(),
            input: InputOptions::default(),
            resources: Resources::default(),
        }
    }
}
