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

mod cli;
mod cluster;
#[allow(missing_docs, reason = "public only through `internals`")]
mod design;
mod encode;
mod error;
mod evaluate;
mod event;
mod family;
mod filter;
mod formula;
mod inspect;
mod machine;
mod model;
mod options;
mod pipeline;
mod predict;
mod random;
mod report;
mod solver;
mod source;
mod stats;
mod store;
#[cfg(test)]
mod testing;
mod train;

pub use error::{Error, ErrorKind, Result};
pub use evaluate::Evaluation;
pub use event::{Epoch, Event, Progress, Stage};
pub use family::Family;
pub use inspect::{Conflict, InspectedColumn, Inspection, inspect};
pub use model::{Change, Coefficient, Diff, Drift, HashedSummary, Model, Summary};
pub use options::{
    BatchSize, Checkpoints, CsvOptions, EvaluateOptions, InputOptions, InspectOptions, Missing,
    PredictOptions, Quoting, Resources, Schedule, Solver, StdErrors, TrainOptions,
};
pub use solver::stop::StopReason;
pub use train::{Rejection, Report, Trained, train};

#[doc(hidden)]
pub mod internals;
