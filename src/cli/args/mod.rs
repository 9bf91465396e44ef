//! The command line, and its translation into the library's options.

mod common;
mod train;

use std::path::PathBuf;

use crate::{EvaluateOptions, ExportOptions, InspectOptions, PredictOptions};
use clap::{Args, Parser, Subcommand, ValueEnum};
use common::{Input, Running, Warnings};
use train::Train;

/// Linear regression and GLMs on Parquet, Arrow and CSV data larger than memory.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = EXIT_STATUSES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as one JSON object
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
    /// Print only results, warnings and errors
    #[arg(long, short, global = true, help_heading = "Output")]
    pub quiet: bool,
    /// With no S3 credentials in the environment, ask the cloud instance for its own
    #[arg(long, global = true, help_heading = "Input")]
    pub s3_instance_credentials: bool,
}

const EXIT_STATUSES: &str = "\
Exit status:
  0  done
  1  failed; the previous model is untouched
  2  the command line is wrong
  3  the fit did not converge or the gate refused it; it is at MODEL.rejected
  4  another run is training this model
  75 stopped with a checkpoint; run the same command to go on";

#[derive(Subcommand)]
pub enum Command {
    /// Fit a model
    Train(Box<Train>),
    /// Write a prediction for every row
    Predict(Predict),
    /// Measure a model on rows that have the target
    Evaluate(Evaluate),
    /// Show a model's coefficients
    Summary {
        /// The model file
        model: PathBuf,
        /// List the levels of this shrunk or absorbed term, in place of the coefficients
        #[arg(long, value_name = "TERM")]
        levels: Option<String>,
        /// Show the fit for this value of the --by column
        #[arg(long, value_name = "VALUE", conflicts_with = "levels")]
        group: Option<String>,
    },
    /// Show the inputs' files, rows, columns and conflicts, from their footers
    Inspect(Inspect),
    /// Show how the coefficients, levels and columns moved from one model to another
    Diff {
        /// The earlier model file
        old: PathBuf,
        /// The later model file
        new: PathBuf,
    },
    /// List the runs that train --history has kept
    History {
        /// The folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Make a model the live one: a roll-back, or an override of the gate
    Publish {
        /// The model file to publish
        file: PathBuf,
        /// The path of the live model
        #[arg(long, value_name = "PATH")]
        model: PathBuf,
        /// Record this in the history in that folder
        #[arg(long, value_name = "DIR")]
        history: Option<PathBuf>,
    },
    /// Write a model as SQL, as ONNX or as a rating table
    Export(Export),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

common::choices!(ExportFormat: Sql, Onnx, Table);
common::choices!(Dialect: Duckdb, Sqlite, Postgres, Spark);

#[derive(Args)]
pub struct Export {
    /// The model file
    pub model: PathBuf,
    /// What to write
    #[arg(long, default_value = "sql")]
    format: ExportFormat,
    /// The engine that is to run the SQL [default: what both DuckDB and SQLite run]
    #[arg(long)]
    dialect: Option<Dialect>,
    /// Leave out the offset and the exposure
    #[arg(long)]
    rate: bool,
    /// The file to write, or - for standard output
    #[arg(long, value_name = "PATH")]
    pub output: PathBuf,
}

impl From<&Export> for ExportOptions {
    fn from(args: &Export) -> Self {
        Self { format: args.format.into(), dialect: args.dialect.map(Into::into), rate: args.rate }
    }
}

common::choices!(Interval: Confidence, Prediction);

#[derive(Args)]
pub struct Predict {
    /// Parquet, Arrow or CSV files, folders or globs, here or in s3://
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The model file
    #[arg(long, value_name = "PATH")]
    pub model: PathBuf,
    /// A .parquet, .arrow, .feather or .csv file, or - for CSV on standard output
    #[arg(long, value_name = "PATH")]
    pub output: PathBuf,
    /// Input columns to copy to the output
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    keep: Vec<String>,
    /// Leave out the offset and the exposure
    #[arg(long)]
    rate: bool,
    /// Add the columns lower and upper, which cover the expected target or the target itself
    #[arg(long, value_name = "KIND")]
    interval: Option<Interval>,
    /// The probability that the interval covers [default: 0.95]
    #[arg(long, value_name = "P", requires = "interval")]
    level: Option<f64>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    warnings: Warnings,
}

#[derive(Args)]
pub struct Evaluate {
    /// Parquet, Arrow or CSV files, folders or globs, here or in s3://
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The model file
    #[arg(long, value_name = "PATH")]
    pub model: PathBuf,
    /// Also give the actual and the expected total for each value of this column
    #[arg(long, value_name = "COL")]
    by: Option<String>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    warnings: Warnings,
}

#[derive(Args)]
pub struct Inspect {
    /// Parquet, Arrow or CSV files, folders or globs, here or in s3://
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    running: Running,
}

impl From<Predict> for PredictOptions {
    fn from(args: Predict) -> Self {
        let mut options = PredictOptions::new(args.inputs, args.output);
        options.keep = args.keep;
        options.rate = args.rate;
        (options.interval, options.level) =
            (args.interval.map(Into::into), args.level.unwrap_or(options.level));
        options.input = args.input.into();
        (options.allow, options.deny) = (args.warnings.allow, args.warnings.deny);
        options.resources = args.running.into();
        options
    }
}

impl From<Evaluate> for EvaluateOptions {
    fn from(args: Evaluate) -> Self {
        let mut options = EvaluateOptions::new(args.inputs);
        options.by = args.by;
        options.input = args.input.into();
        (options.allow, options.deny) = (args.warnings.allow, args.warnings.deny);
        options.resources = args.running.into();
        options
    }
}

impl From<Inspect> for InspectOptions {
    fn from(args: Inspect) -> Self {
        let mut options = InspectOptions::new(args.inputs);
        options.input = args.input.into();
        options.resources = args.running.into();
        options
    }
}
