//! What a caller can choose for training, before it is checked.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{InputOptions, Schedule, StdErrors};
use crate::loss::{Family, Link};

pub(super) const DEFAULT_DECAY: f64 = 0.01;
pub(super) const DEFAULT_MAX_LEVELS: usize = 1000;
pub(super) const DEFAULT_FOLDS: usize = 5;
pub(super) const DEFAULT_HASH_BITS: u32 = 22;

/// How the coefficients are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Solver {
    /// Preconditioned mini-batch SGD that tunes itself and stops at the optimum.
    #[default]
    Sgd,
    /// Textbook gradient descent.
    Gd,
    /// The normal equations, or iteratively reweighted least squares. It gives standard errors.
    Newton,
}

/// What is done with a null or NaN in a feature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Missing {
    /// The missing value contributes 0, and its indicator gets a coefficient of its own.
    #[default]
    Indicator,
    /// The row is skipped.
    Drop,
    /// Training fails.
    Error,
}

/// The number of rows in each of [`Solver::Gd`]'s updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchSize {
    /// Mini-batches of this many rows. The last of an epoch has whatever is left.
    Rows(NonZeroU64),
    /// Every row is in each update.
    Full,
}

/// What a job may use of the machine. None of it changes the result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resources {
    /// The most worker threads. By default, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// The most resident memory, in bytes, with an allowance for a small program around the job.
    /// By default 1 GiB, or half the container's limit if that is less.
    pub memory_limit: Option<u64>,
    /// Where parsed CSV and spilled sums are kept while a job runs. By default, the system's folder
    /// for such files.
    pub temp_dir: Option<PathBuf>,
    pub(crate) map_files: bool,
}

impl Resources {
    /// Maps Arrow files into memory, which is faster than reading them.
    ///
    /// # Safety
    ///
    /// No input may be written while the job runs. One that shrinks raises `SIGBUS`.
    pub unsafe fn map_files(&mut self) {
        self.map_files = true;
    }
}

/// How a training run survives being stopped. None of it changes the result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checkpoints {
    /// Whether checkpoints are read and written. By default they are, if there is a path for them.
    pub enabled: bool,
    /// The path of the checkpoint: by default, the model's path with `.checkpoint` added.
    pub path: Option<PathBuf>,
    /// The time from one checkpoint to the next: a minute by default.
    pub every: Duration,
    /// Write a checkpoint and stop after this long.
    pub max_time: Option<Duration>,
    /// Set this, from another thread or a signal handler, to write a checkpoint and stop.
    pub stop: Arc<AtomicBool>,
}

impl Default for Checkpoints {
    fn default() -> Self {
        let every = Duration::from_secs(60);
        Self { enabled: true, path: None, every, max_time: None, stop: Arc::default() }
    }
}

/// What to train, and how. Start from [`TrainOptions::new`] and set the fields that differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrainOptions {
    /// The input files, folders and globs, local or as `s3://` addresses.
    pub inputs: Vec<PathBuf>,
    /// Which rows of the inputs are read, and how. The filter does not apply to `validate`.
    pub input: InputOptions,
    /// The column to predict.
    pub target: String,
    /// A formula to use instead of `target` and `features`, such as `log(y) ~ a + C(b) + a:b`.
    pub formula: Option<String>,
    /// Where to publish the model. One that is rejected goes to `PATH.rejected` instead.
    pub model: Option<PathBuf>,
    /// The columns to learn from. By default, all but the target.
    pub features: Option<Vec<String>>,
    /// Columns to leave out.
    pub exclude: Vec<String>,
    /// Columns of numbers to treat as levels, as strings and dictionaries are.
    pub categorical: Vec<String>,
    /// Whether the model has an intercept. By default it does.
    pub intercept: bool,
    /// What is done with a null or NaN in a feature.
    pub missing: Missing,
    /// A column with more levels than this is shrunk, or refused by the solvers other than
    /// [`Solver::Sgd`]: 1,000 by default. One that a formula names is instead fitted as written, unless
    /// the solver is [`Solver::Sgd`] and this or `hash_bits` has been changed.
    pub max_levels: usize,
    /// The hash table has room for 2 to this power of levels and words: 22 by default.
    pub hash_bits: u32,
    /// Whether the command line gave either of those, though perhaps at its default.
    pub(crate) limits_levels: bool,
    /// Columns of free text, whose words are hashed.
    pub text: Vec<String>,

    /// How the target is distributed: Gaussian by default.
    pub family: Family,
    /// For [`Family::Binomial`]: the link, which is the logit by default.
    pub link: Option<Link>,
    /// A column with a fit for each of its values, beside the fit to all the rows.
    pub by: Option<String>,
    /// For [`Family::Binomial`]: the target's value that counts as 1. A text target needs it.
    pub positive: Option<String>,
    /// The column of the rows' weights.
    pub weight: Option<String>,
    /// A column that is added to the linear predictor.
    pub offset: Option<String>,
    /// A column whose logarithm is added to the linear predictor. It needs a log link.
    pub exposure: Option<String>,
    /// The strength of the L1 (lasso) penalty, on the coefficients' absolute values.
    pub l1: f64,
    /// The strength of the L2 (ridge) penalty, on half the coefficients' squares.
    pub l2: f64,
    /// Whether `l1` is chosen by cross-validation, as `--l1 auto` asks.
    pub auto_l1: bool,
    /// Whether `l2` is. If both are, they are equal.
    pub auto_l2: bool,
    /// The number of folds in that cross-validation: 5 by default.
    pub folds: usize,
    /// A column whose rows share a fold if they share a value. If it has no more values than there are folds, each is a fold.
    pub fold_by: Option<String>,
    /// How standard errors are estimated, for [`Solver::Newton`] without a penalty.
    pub std_errors: StdErrors,

    /// One or two columns whose values are clusters of rows, for cluster-robust standard errors.
    pub cluster: Vec<String>,
    /// How the coefficients are found. [`Solver::Sgd`] gives way to [`Solver::Newton`] if there are clusters, absorbed
    /// effects or robust standard errors.
    pub solver: Solver,
    /// Whether the command line named the solver, which then stands.
    pub(crate) names_solver: bool,
    /// The most epochs. With `None`, a fit that has not converged after 100 is rejected.
    pub epochs: Option<u64>,
    /// The fit has converged once it is estimated to be within this many standard errors of the
    /// optimum: 0.05 by default, and 1e-6 for [`Solver::Newton`]. 0 turns the test off.
    pub tolerance: Option<f64>,
    /// The rows in each of [`Solver::Gd`]'s updates: every row by default.
    pub batch_size: Option<BatchSize>,
    /// The learning rate of [`Solver::Gd`]: by default, one that is stable on this data.
    pub learning_rate: Option<f64>,
    /// How the learning rate of [`Solver::Gd`] falls: by default it is constant.
    pub schedule: Schedule,
    /// The decay D in the [`Schedule`]: 0.01 by default.
    pub decay: f64,
    /// Whether the penalties apply, and [`Solver::Gd`] runs, on standardised columns. By default
    /// they do.
    pub standardize: bool,
    /// Stop when an epoch's mean gradient, for standardised columns, has no entry above this.
    pub stop_gradient: Option<f64>,
    /// Stop when the loss moves by less than this fraction between epochs.
    pub stop_loss_change: Option<f64>,
    /// Stop after this many updates.
    pub max_steps: Option<u64>,
    /// The random seed, which decides the order of the rows and which are held out.
    pub seed: u64,
    /// Whether the rows are shuffled, as they are by default.
    pub shuffle: bool,
    /// A model to start from, if the file exists.
    pub warm_start: Option<PathBuf>,
    /// A model on top of which the inputs are learnt, without its rows, if the file exists. It must
    /// have been trained with `update` too.
    pub update: Option<PathBuf>,
    /// With `update`: how much the earlier rows count, from above 0 to the default of 1.
    pub discount: f64,
    /// For [`Solver::Newton`]: a folder for each file's statistics, so that a later run reads only
    /// what has changed.
    pub cache: Option<PathBuf>,

    /// The share of the rows to keep for validation.
    pub holdout: Option<f64>,
    /// Files, folders and globs to keep for validation.
    pub validate: Vec<PathBuf>,
    /// The rows of the inputs to keep for validation, whatever their filter, as a SQL condition.
    pub validate_where: Option<String>,
    /// Stop after this many epochs without a better validation loss, and keep the best model.
    pub patience: Option<u64>,
    /// Reject a model whose validation loss is over (1 + this) times that of the existing `model`.
    pub max_loss_increase: Option<f64>,
    /// Reject a model whose validation loss is above this.
    pub max_loss: Option<f64>,
    /// Reject a model that was validated on fewer rows. Under `max_loss_increase` the default is a tenth of the
    /// existing model's.
    pub min_validation_rows: Option<u64>,
    /// Whether to publish in spite of what the gate's checks of the data find.
    pub accept_data: bool,
    /// The [codes](crate::WarningCode::name) of warnings that are to be notes.
    pub allow: Vec<String>,
    /// The codes of warnings that are to be errors, with nothing published.
    pub deny: Vec<String>,
    /// Where to write an HTML page on how the run went.
    pub report: Option<PathBuf>,
    /// A folder in which to keep each run's model and a record of the run. See [`history`](crate::history).
    pub history: Option<PathBuf>,
    /// The most runs that `history` keeps. The default is 60.
    pub history_keep: usize,

    /// How the run stops and resumes.
    pub checkpoints: Checkpoints,
    /// The limits on threads and memory.
    pub resources: Resources,
}

impl TrainOptions {
    /// Returns the default options for predicting `target` from every other column of `inputs`.
    pub fn new(
        inputs: impl IntoIterator<Item = impl Into<PathBuf>>,
        target: impl Into<String>,
    ) -> Self {
        Self {
            inputs: inputs.into_iter().map(Into::into).collect(),
            input: InputOptions::default(),
            target: target.into(),
            formula: None,
            model: None,
            features: None,
            exclude: Vec::new(),
            categorical: Vec::new(),
            intercept: true,
            missing: Missing::default(),
            max_levels: DEFAULT_MAX_LEVELS,
            hash_bits: DEFAULT_HASH_BITS,
            limits_levels: false,
            text: Vec::new(),
            family: Family::default(),
            link: None,
            by: None,
            positive: None,
            weight: None,
            offset: None,
            exposure: None,
            l1: 0.0,
            l2: 0.0,
            auto_l1: false,
            auto_l2: false,
            folds: DEFAULT_FOLDS,
            fold_by: None,
            std_errors: StdErrors::default(),
            cluster: Vec::new(),
            names_solver: false,
            solver: Solver::default(),
            epochs: None,
            tolerance: None,
            batch_size: None,
            learning_rate: None,
            schedule: Schedule::default(),
            decay: DEFAULT_DECAY,
            standardize: true,
            stop_gradient: None,
            stop_loss_change: None,
            max_steps: None,
            seed: 0,
            shuffle: true,
            warm_start: None,
            update: None,
            discount: 1.0,
            cache: None,
            holdout: None,
            validate: Vec::new(),
            validate_where: None,
            patience: None,
            max_loss_increase: None,
            max_loss: None,
            min_validation_rows: None,
            accept_data: false,
            allow: Vec::new(),
            deny: Vec::new(),
            report: None,
            history: None,
            history_keep: 60,
            checkpoints: Checkpoints::default(),
            resources: Resources::default(),
        }
    }

    /// Returns the default options for fitting `formula` to `inputs`.
    pub fn with_formula(
        inputs: impl IntoIterator<Item = impl Into<PathBuf>>,
        formula: impl Into<String>,
    ) -> Self {
        Self { formula: Some(formula.into()), ..Self::new(inputs, "") }
    }
}

impl BatchSize {
    /// Returns the number of rows, unless it is all of them.
    pub(super) fn rows(self) -> Option<NonZeroU64> {
        if let Self::Rows(rows) = self { Some(rows) } else { None }
    }
}
