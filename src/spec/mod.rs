//! The public options, and the specifications that they are resolved into.
//!
//! A job resolves its options once, at its start. A specification is valid, has its defaults filled
//! in, and has its formula and filters parsed. Only a job reads the options themselves.

mod check;
mod input;
mod machine;
mod options;
mod scoring;
mod settings;
mod train;
mod warnings;

pub use input::{CsvOptions, InputOptions, InputSpec, Quoting};
pub use machine::{FOOTER_SHARE, Machine, PROGRAM_BYTES};
pub use options::{BatchSize, Checkpoints, Missing, Resources, Solver, TrainOptions};
pub use scoring::{EvaluateOptions, InspectOptions, Interval, PredictOptions};
pub use settings::{CSV_FLAGS, Settings};
pub use train::{CacheSpec, ColumnSpec, FitSpec, RowOrder, TrainSpec};

pub use crate::infer::StdErrors;
pub use crate::solver::gd::Schedule;
pub use check::check_local;
pub use warnings::WarningRules;
