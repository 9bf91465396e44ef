//! The options of the jobs other than training.

use std::path::PathBuf;

use super::{InputOptions, Resources};

/// What to score, and where the predictions go. Start from [`PredictOptions::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PredictOptions {
    /// Files, folders and globs.
    pub inputs: Vec<PathBuf>,
    /// Which of their rows are read, and how.
    pub input: InputOptions,
    /// A `.parquet`, `.arrow`, `.feather` or `.csv` file, or `-` for CSV on standard output.
    pub output: PathBuf,
    /// Input columns to write ahead of the column `prediction`.
    pub keep: Vec<String>,
    /// Leave out the offset and the exposure, and need no columns for them.
    pub rate: bool,
    /// Threads and memory.
    pub resources: Resources,
}

impl PredictOptions {
    /// The defaults, for writing a prediction for each row of `inputs` to `output`.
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
            resources: Resources::default(),
        }
    }
}

/// What to measure a model on. Start from [`EvaluateOptions::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EvaluateOptions {
    /// Files, folders and globs.
    pub inputs: Vec<PathBuf>,
    /// Which of their rows are read, and how.
    pub input: InputOptions,
    /// Threads and memory.
    pub resources: Resources,
}

impl EvaluateOptions {
    /// The defaults, for measuring on every row of `inputs`.
    pub fn new(inputs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self {
            inputs: inputs.into_iter().map(Into::into).collect(),
            input: InputOptions::default(),
            resources: Resources::default(),
        }
    }
}

/// What to inspect. Start from [`InspectOptions::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InspectOptions {
    /// Files, folders and globs.
    pub inputs: Vec<PathBuf>,
    /// How they are read. The filter leaves out the files that their folders rule out.
    pub input: InputOptions,
    /// Threads and memory.
    pub resources: Resources,
}

impl InspectOptions {
    /// The defaults, for inspecting `inputs`.
    pub fn new(inputs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self {
            inputs: inputs.into_iter().map(Into::into).collect(),
            input: InputOptions::default(),
            resources: Resources::default(),
        }
    }
}
