//! Linear regression and GLMs by parallel mini-batch SGD, on Parquet, Arrow and CSV data larger
//! than memory.
//!
//! [`train`] streams the files, finds the exact optimum with no tuning, and returns a
//! [`Model`], which can [`predict`](Model::predict), [`evaluate`](Model::evaluate) and be
//! [saved](Model::save).
//!
//! ```
//! use streamfit::{EvaluateOptions, TrainOptions};
//!
//! let mut options = TrainOptions::new(["fixtures/houses.parquet"], "price");
//! options.holdout = Some(0.2);
//! let trained = streamfit::train(&options, |_event| {})?;
//! assert!(trained.report.converged);
//!
//! for coefficient in trained.model.summary().coefficients {
//!     println!("{}: {}", coefficient.name, coefficient.estimate);
//! }
//! let houses = EvaluateOptions::new(["fixtures/houses.parquet"]);
//! println!("{:?}", trained.model.evaluate(&houses, |_event| {})?.rmse);
//! # Ok::<(), streamfit::Error>(())
//! ```
//!
//! The library logs nothing and keeps no global state. Each job reports its progress and its
//! warnings as [`Event`]s, to a function that the caller passes in.

#![warn(missing_docs)]

#[cfg(feature = "cli")]
mod cli;

#[allow(missing_docs, reason = "public only through `internals`")]
mod design;
mod encode;
mod error;

mod event;
mod exec;
mod export;
mod filter;
mod fit;
mod formula;
mod infer;
mod jobs;
mod linalg;
mod loss;
mod model;
mod outcome;
mod paths;
mod random;

mod solver;
mod source;
mod spec;
mod stats;
mod store;
mod sync;
#[cfg(test)]
mod testing;
mod times;
mod warning;

pub use encode::Value;
pub use error::{Error, ErrorKind, Result};
pub use event::{Epoch, Event, Progress, Stage};
pub use export::{Dialect, ExportFormat, ExportOptions};
pub use jobs::evaluate::{Evaluation, GroupEvaluation};
pub use jobs::history::{History, history, publish};
pub use jobs::inspect::{Conflict, InspectedColumn, Inspection, inspect};
pub use jobs::train::{Trained, train};
pub use loss::{Family, Link};
pub use model::{
    AbsorbedSummary, Change, Coefficient, CurveChange, CurvePoint, Diff, Drift, GroupSummary,
    HashedSummary, Model, Rating, RowScorer, ShrunkSummary, SmoothSummary, Summary, TermTest,
};
pub use outcome::{Finding, Rejection, Report, StopReason, TableVersion};
pub use solver::PathPoint;
pub use spec::{
    BatchSize, Checkpoints, CsvOptions, EvaluateOptions, InputOptions, InspectOptions, Interval,
    Missing, PredictOptions, Quoting, Resources, Schedule, Solver, StdErrors, TrainOptions,
};
pub use store::Run;
pub use warning::{Warning, WarningCode};

#[doc(hidden)]
pub mod internals;
