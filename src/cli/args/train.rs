//! The options of `train`.

use std::path::PathBuf;
use std::time::Duration;

use crate::{BatchSize, TrainOptions};
use clap::{Args, ValueEnum};

use super::common::{Input, Running, Warnings, choices};

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Train {
    /// Parquet, Arrow or CSV files, folders or globs, here or in s3://
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The column to predict
    #[arg(long, value_name = "COL", required_unless_present = "formula")]
    target: Option<String>,
    /// Instead of --target and --features, as in R: 'log(y) ~ a + I(b^2) + C(c) + a:c'
    #[arg(long, value_name = "F", conflicts_with_all = ["target", "features"])]
    formula: Option<String>,
    /// Where the model goes
    #[arg(long, value_name = "PATH")]
    model: PathBuf,
    /// The same options as TOML; flags win
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    objective: Objective,
    #[command(flatten)]
    solving: Solving,
    #[command(flatten)]
    validation: Validation,
    #[command(flatten)]
    resuming: Resuming,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    warnings: Warnings,
}

#[derive(Args)]
#[command(next_help_heading = "Columns")]
struct Columns {
    /// The columns to learn from [default: all but the target]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    features: Option<Vec<String>>,
    /// Columns to leave out
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    exclude: Vec<String>,
    /// Columns of numbers to treat as levels, as strings are
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    categorical: Vec<String>,
    /// Fit no intercept
    #[arg(long)]
    no_intercept: bool,
    /// A null or NaN in a feature gets a coefficient of its own, skips the row, or fails the run
    #[arg(long, value_name = "HOW", default_value = "indicator")]
    missing: Missing,
    /// A column with more levels is shrunk; newton and gd refuse it unless a formula names it [default: 1000]
    #[arg(long, value_name = "N")]
    max_levels: Option<usize>,
    /// The hash table has room for 2^B levels and words [default: 22]
    #[arg(long, value_name = "B")]
    hash_bits: Option<u32>,
    /// Columns of free text, as hashed words
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    text: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Objective")]
struct Objective {
    /// How the target is distributed
    #[arg(long, value_name = "F", default_value = "gaussian")]
    family: Family,
    /// For tweedie: the variance goes as the mean to this power, from 1 to 2
    #[arg(long, value_name = "P")]
    power: Option<f64>,
    /// For huber: residuals past this size, in the target's units, count linearly
    #[arg(long, value_name = "D")]
    delta: Option<f64>,
    /// For quantile: the share of the targets that is to lie under the prediction
    #[arg(long, value_name = "Q")]
    quantile: Option<f64>,
    /// For negative-binomial: the variance is mean + mean²/T [default: estimated]
    #[arg(long, value_name = "T")]
    theta: Option<f64>,
    /// For binomial: the link [default: logit]
    #[arg(long, value_name = "L")]
    link: Option<Link>,
    /// Fit a model for each value of this column, beside the one for all the rows
    #[arg(long, value_name = "COL")]
    by: Option<String>,
    /// For binomial: the target's value that counts as 1
    #[arg(long, value_name = "LABEL")]
    positive: Option<String>,
    /// The rows' weights, or for a proportion the trials
    #[arg(long, value_name = "COL")]
    weight: Option<String>,
    /// Added to the linear predictor
    #[arg(long, value_name = "COL")]
    offset: Option<String>,
    /// Its logarithm is added to the linear predictor; needs a log link
    #[arg(long, value_name = "COL")]
    exposure: Option<String>,
    /// The lasso penalty; auto chooses it by cross-validation
    #[arg(long, value_name = "A|auto", default_value = "0", value_parser = strength)]
    l1: Strength,
    /// The ridge penalty; auto chooses it by cross-validation
    #[arg(long, value_name = "B|auto", default_value = "0", value_parser = strength)]
    l2: Strength,
    /// For auto: the number of folds [default: 5]
    #[arg(long, value_name = "K")]
    folds: Option<usize>,
    /// For auto: rows that share a value of this column share a fold
    #[arg(long, value_name = "COL")]
    fold_by: Option<String>,
    /// Penalise, and run gd, on the raw columns
    #[arg(long)]
    no_standardize: bool,
    /// hc1 allows for unequal variances [default: classical]
    #[arg(long, value_name = "KIND")]
    std_errors: Option<StdErrors>,
    /// One or two columns within whose values rows may be correlated, for the standard errors
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    cluster: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Family {
    Gaussian,
    Binomial,
    Poisson,
    Gamma,
    Tweedie,
    Huber,
    Quasipoisson,
    NegativeBinomial,
    Quantile,
    Multinomial,
}

#[derive(Args)]
#[command(next_help_heading = "Solver")]
struct Solving {
    /// sgd tunes itself; gd is textbook gradient descent; newton gives standard errors [default: sgd; with --std-errors, --cluster or absorbed effects, newton]
    #[arg(long, value_name = "S")]
    solver: Option<Solver>,
    /// The most passes over the training rows [default: 100, after which the fit is rejected]
    #[arg(long, value_name = "N")]
    epochs: Option<u64>,
    /// Stop this many standard errors from the optimum; 0 never does [default: 0.05; for newton, 1e-6]
    #[arg(long, value_name = "T")]
    tolerance: Option<f64>,
    /// For gd: rows in each update [default: full]
    #[arg(long, value_name = "N|full", value_parser = batch_size)]
    batch_size: Option<BatchSize>,
    /// For gd: the size of each update [default: a stable one]
    #[arg(long, value_name = "A")]
    learning_rate: Option<f64>,
    /// For gd: how the learning rate falls
    #[arg(long, value_name = "S", default_value = "constant")]
    schedule: Schedule,
    /// For gd: how fast the learning rate falls [default: 0.01]
    #[arg(long, value_name = "D")]
    decay: Option<f64>,
    /// Stop when an epoch's mean gradient has no entry above G
    #[arg(long, value_name = "G")]
    stop_gradient: Option<f64>,
    /// Stop when the loss moves by less than the fraction C between epochs
    #[arg(long, value_name = "C")]
    stop_loss_change: Option<f64>,
    /// Stop after N updates
    #[arg(long, value_name = "N")]
    max_steps: Option<u64>,
    /// Decides the order of the rows, and which are held out
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Take the rows in input order
    #[arg(long)]
    no_shuffle: bool,
    /// Start from this model's coefficients, if the file exists
    #[arg(long, value_name = "MODEL")]
    warm_start: Option<PathBuf>,
    /// Learn the inputs on top of this model, without its rows. It may be the path at --model
    #[arg(long, value_name = "MODEL")]
    update: Option<PathBuf>,
    /// With --update: how much the earlier rows count [default: 1]
    #[arg(long, value_name = "F")]
    discount: Option<f64>,
    /// For newton: keep each file's statistics here, and read only what has changed
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Validation and publishing")]
struct Validation {
    /// Keep this share of the rows for validation
    #[arg(long, value_name = "FRACTION")]
    holdout: Option<f64>,
    /// A file, folder or glob for validation; may be repeated
    #[arg(long, value_name = "INPUT")]
    validate: Vec<PathBuf>,
    /// Rows of the inputs for validation, whether or not --where keeps them
    #[arg(long, value_name = "EXPR")]
    validate_where: Option<String>,
    /// Stop after N epochs without a better validation loss, and keep the best
    #[arg(long, value_name = "N")]
    patience: Option<u64>,
    /// Exit 3 if the validation loss is over the existing model's by more than this fraction
    #[arg(long, value_name = "F")]
    max_loss_increase: Option<f64>,
    /// Exit 3 if the validation loss is above this
    #[arg(long, value_name = "L")]
    max_loss: Option<f64>,
    /// Exit 3 on fewer validation rows [default: with --max-loss-increase, a tenth of the existing model's]
    #[arg(long, value_name = "N")]
    min_validation_rows: Option<u64>,
    /// Publish in spite of what the gate's checks of the data find, tonight and on later nights
    #[arg(long)]
    accept_data: bool,
    /// Write an HTML page on how the run went
    #[arg(long, value_name = "PATH")]
    report: Option<PathBuf>,
    /// Keep each run's model and a record of the run in this folder
    #[arg(long, value_name = "DIR")]
    history: Option<PathBuf>,
    /// The most runs that --history keeps [default: 60]
    #[arg(long, value_name = "N")]
    history_keep: Option<usize>,
}

#[derive(Args)]
#[command(next_help_heading = "Checkpoints")]
struct Resuming {
    /// Resumed if it exists, and removed once training ends [default: MODEL.checkpoint]
    #[arg(long, value_name = "PATH")]
    checkpoint: Option<PathBuf>,
    /// The time between checkpoints, such as 90s or 30m [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    checkpoint_every: Option<Duration>,
    /// Neither read nor write checkpoints
    #[arg(long, conflicts_with_all = ["checkpoint", "checkpoint_every", "max_time"])]
    no_checkpoint: bool,
    /// Write a checkpoint and exit 75 after this long
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_time: Option<Duration>,
}

choices!(Missing: Indicator, Drop, Error);
choices!(Solver: Sgd, Gd, Newton);
choices!(Link: Logit, Probit, Cloglog);
choices!(StdErrors: Classical, Hc1);
choices!(Schedule: Constant, InverseTime, InverseSqrt, Exponential);

fn batch_size(text: &str) -> Result<BatchSize, &'static str> {
    match text {
        "full" => Ok(BatchSize::Full),
        rows => rows.parse().map(BatchSize::Rows).map_err(|_| "expected 1 or more, or \"full\""),
    }
}

/// A penalty's strength, or `None` if it is to be chosen.
#[derive(Clone, Copy)]
struct Strength(Option<f64>);

fn strength(text: &str) -> Result<Strength, &'static str> {
    match text {
        "auto" => Ok(Strength(None)),
        number => number
            .parse()
            .map(|it| Strength(Some(it)))
            .map_err(|_| "expected a number, or \"auto\""),
    }
}

impl Objective {
    fn family(&self) -> Result<crate::Family, &'static str> {
        let family = match self.family {
            Family::Gaussian => crate::Family::Gaussian,
            Family::Binomial => crate::Family::Binomial,
            Family::Poisson => crate::Family::Poisson,
            Family::Gamma => crate::Family::Gamma,
            Family::Tweedie => crate::Family::Tweedie {
                power: self.power.ok_or("--family tweedie needs --power, such as 1.5")?,
            },
            Family::Huber => crate::Family::Huber {
                delta: self.delta.ok_or("--family huber needs --delta, in the target's units")?,
            },
            Family::Quasipoisson => crate::Family::Quasipoisson,
            Family::NegativeBinomial => crate::Family::NegativeBinomial { theta: self.theta },
            Family::Quantile => crate::Family::Quantile {
                quantile: self.quantile.ok_or("--family quantile needs --quantile, such as 0.9")?,
            },
            Family::Multinomial => crate::Family::Multinomial,
        };
        let parameters = [
            (self.delta, Family::Huber, "--delta needs --family huber"),
            (self.power, Family::Tweedie, "--power needs --family tweedie"),
            (self.theta, Family::NegativeBinomial, "--theta needs --family negative-binomial"),
            (self.quantile, Family::Quantile, "--quantile needs --family quantile"),
        ];
        parameters
            .into_iter()
            .find(|it| it.0.is_some() && it.1 != self.family)
            .map_or(Ok(family), |it| Err(it.2))
    }
}

impl TryFrom<Train> for TrainOptions {
    type Error = &'static str;

    fn try_from(args: Train) -> Result<Self, Self::Error> {
        let Train {
            inputs,
            target,
            formula,
            objective,
            model,
            columns,
            input,
            solving,
            validation,
            resuming,
            running,
            warnings,
            config: _,
        } = args;
        let mut options = TrainOptions::new(inputs, target.unwrap_or_default());
        options.input = input.into();
        options.formula = formula;
        options.model = Some(model);
        options.features = columns.features;
        options.exclude = columns.exclude;
        options.categorical = columns.categorical;
        options.intercept = !columns.no_intercept;
        options.missing = columns.missing.into();
        options.limits_levels = columns.max_levels.is_some() || columns.hash_bits.is_some();
        options.max_levels = columns.max_levels.unwrap_or(options.max_levels);
        options.hash_bits = columns.hash_bits.unwrap_or(options.hash_bits);
        options.text = columns.text;
        options.family = objective.family()?;
        options.link = objective.link.map(Into::into);
        options.by = objective.by;
        options.positive = objective.positive;
        options.weight = objective.weight;
        options.offset = objective.offset;
        options.exposure = objective.exposure;
        (options.l1, options.auto_l1) = (objective.l1.0.unwrap_or(0.0), objective.l1.0.is_none());
        (options.l2, options.auto_l2) = (objective.l2.0.unwrap_or(0.0), objective.l2.0.is_none());
        options.folds = objective.folds.unwrap_or(options.folds);
        options.fold_by = objective.fold_by;
        options.standardize = !objective.no_standardize;
        options.std_errors = objective.std_errors.map_or(options.std_errors, Into::into);
        options.cluster = objective.cluster;
        options.names_solver = solving.solver.is_some();
        options.solver = solving
            .solver
            .or(objective.std_errors.map(|_| Solver::Newton))
            .map_or(options.solver, Into::into);
        options.epochs = solving.epochs;
        options.tolerance = solving.tolerance;
        options.batch_size = solving.batch_size;
        options.learning_rate = solving.learning_rate;
        options.schedule = solving.schedule.into();
        options.decay = solving.decay.unwrap_or(options.decay);
        options.stop_gradient = solving.stop_gradient;
        options.stop_loss_change = solving.stop_loss_change;
        options.max_steps = solving.max_steps;
        options.seed = solving.seed;
        options.shuffle = !solving.no_shuffle;
        options.warm_start = solving.warm_start;
        options.update = solving.update;
        options.discount = solving.discount.unwrap_or(options.discount);
        options.cache = solving.cache;
        options.max_loss_increase = validation.max_loss_increase;
        options.max_loss = validation.max_loss;
        options.min_validation_rows = validation.min_validation_rows;
        options.accept_data = validation.accept_data;
        (options.allow, options.deny) = (warnings.allow, warnings.deny);
        options.report = validation.report;
        options.history = validation.history;
        options.history_keep = validation.history_keep.unwrap_or(options.history_keep);
        options.holdout = validation.holdout;
        options.validate = validation.validate;
        options.validate_where = validation.validate_where;
        options.patience = validation.patience;
        options.checkpoints.enabled = !resuming.no_checkpoint;
        options.checkpoints.path = resuming.checkpoint;
        options.checkpoints.every = resuming.checkpoint_every.unwrap_or(options.checkpoints.every);
        options.checkpoints.max_time = resuming.max_time;
        options.resources = running.into();
        Ok(options)
    }
}
