//! The specification of a training run.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::options::{DEFAULT_HASH_BITS, DEFAULT_MAX_LEVELS};
use super::settings::settings;
use super::{
    BatchSize, InputSpec, Missing, Resources, Settings, Solver, StdErrors, TrainOptions,
    WarningRules,
};
use crate::error::Result;
use crate::formula::{Expr, Formula};
use crate::loss::Loss;
use crate::solver::stop::Rules;
use crate::solver::{Auto, ElasticNet, Method, Objective, gd};

/// The distance from the optimum, in standard errors, at which a fit has converged.
const DEFAULT_TOLERANCE: f64 = 0.05;
/// The default tolerance of Newton's method. It doubles its correct digits at each step, so a tight
/// tolerance costs little more.
const NEWTON_TOLERANCE: f64 = 1e-6;
/// The ridge of a fit that is to choose its penalty, until it has seen some rows.
const FIRST_RIDGE: f64 = 1e-6;

#[derive(Clone, Debug)]
pub struct TrainSpec {
    pub inputs: Vec<PathBuf>,
    /// The inputs whose rows are all for validation.
    pub validate: Vec<PathBuf>,
    pub input: InputSpec,
    pub columns: ColumnSpec,
    pub fit: FitSpec,
    pub rules: Rules,
    pub order: RowOrder,
    pub holdout: Option<f64>,
    pub warm_start: Option<PathBuf>,
    pub update: Option<UpdateSpec>,
    pub cache: Option<CacheSpec>,
    pub max_loss_increase: Option<f64>,
    pub max_loss: Option<f64>,
    pub min_validation_rows: Option<u64>,
    pub accept_data: bool,
    pub warnings: WarningRules,
    pub outputs: Outputs,
    pub checkpoint_every: Duration,
    pub max_time: Option<Duration>,
    pub resources: Resources,
    pub settings: Settings,
}

/// How columns become a target and features. Nothing here depends on the penalty.
#[derive(Clone, Debug)]
pub struct ColumnSpec {
    pub formula: Option<Formula>,
    /// The left side of the formula, or the column that was named.
    pub target: Expr,
    /// The loss, which decides the range that the target must lie in.
    pub loss: Loss,
    pub positive: Option<String>,
    pub weight: Option<String>,
    pub offset: Option<String>,
    pub exposure: Option<String>,
    pub by: Option<String>,
    pub folds: Option<FoldSpec>,
    pub clusters: Vec<String>,
    pub features: Option<Vec<String>>,
    pub exclude: Vec<String>,
    pub categorical: Vec<String>,
    pub text: Vec<String>,
    pub intercept: bool,
    pub missing: Missing,
    pub max_levels: usize,
    /// Whether a column with more than `max_levels` levels is hashed, and not refused.
    pub may_hash: bool,
    /// Whether `max_levels` does not apply to the columns that the formula names.
    pub fits_as_written: bool,
    pub hash_bits: u32,
}

#[derive(Clone, Debug)]
pub struct FoldSpec {
    pub count: usize,
    pub seed: u64,
    pub by: Option<String>,
}

/// One model to fit to the encoded rows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FitSpec {
    pub objective: Objective,
    pub method: Method,
    /// Which strengths are to be chosen. Until then the objective has a provisional penalty.
    pub auto: Option<Auto>,
    /// The distance from the optimum, in standard errors, at which the fit has converged.
    pub tolerance: f64,
    /// The kind of standard errors, if this fit gives any.
    pub std_errors: Option<StdErrors>,
}

#[derive(Clone, Copy, Debug)]
pub struct RowOrder {
    pub seed: u64,
    pub shuffle: bool,
}

#[derive(Clone, Debug)]
pub struct UpdateSpec {
    pub model: PathBuf,
    /// How much the earlier rows count.
    pub discount: f64,
}

#[derive(Clone, Debug)]
pub struct CacheSpec {
    pub folder: PathBuf,
    /// How far, in standard errors, extrapolated sums may leave the fit from the exact one.
    pub tolerance: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Outputs {
    pub model: Option<PathBuf>,
    pub report: Option<PathBuf>,
    /// The folder of past runs, and how many it keeps.
    pub history: Option<(PathBuf, usize)>,
    /// Where checkpoints are read and written, if they are.
    pub checkpoint: Option<PathBuf>,
    /// Where checkpoints would be, if they are turned off.
    pub unused_checkpoint: Option<PathBuf>,
}

impl TrainOptions {
    /// Makes the checks that need no data, parses the formula and the filters, and fills in the
    /// defaults.
    pub(crate) fn resolve(&self) -> Result<TrainSpec> {
        self.resolve_with(self.formula.as_deref().map(Formula::parse).transpose()?)
    }

    fn resolve_with(&self, formula: Option<Formula>) -> Result<TrainSpec> {
        let has_absorbed = formula.as_ref().is_some_and(Formula::has_absorbed);
        let wants_errors =
            has_absorbed || !self.cluster.is_empty() || self.std_errors != StdErrors::Classical;
        if wants_errors && self.solver == Solver::Sgd && !self.names_solver {
            return Self { solver: Solver::Newton, ..self.clone() }.resolve_with(formula);
        }
        self.check()?;
        formula.iter().try_for_each(|it| self.check_formula(it))?;
        let fit = self.fit(formula.as_ref().is_some_and(Formula::has_shrunk), has_absorbed);
        let (columns, checkpoints) = (self.columns(formula), &self.checkpoints);
        // Sums of least squares move exactly, so there the tolerance is only for their rounding.
        let cache_tolerance = match fit.objective.loss.is_least_squares() {
            true => NEWTON_TOLERANCE,
            false => self.tolerance.unwrap_or(DEFAULT_TOLERANCE),
        };
        Ok(TrainSpec {
            inputs: self.inputs.clone(),
            validate: self.validate.clone(),
            input: self.input.resolve(self.validate_where.as_ref())?,
            columns,
            fit,
            rules: Rules {
                epochs: self.epochs,
                max_steps: self.max_steps,
                gradient: self.stop_gradient,
                loss_change: self.stop_loss_change,
                patience: self.patience,
            },
            order: RowOrder { seed: self.seed, shuffle: self.shuffle },
            holdout: self.holdout,
            warm_start: self.warm_start.clone(),
            update: self.update.clone().map(|model| UpdateSpec { model, discount: self.discount }),
            cache: self
                .cache
                .clone()
                .map(|folder| CacheSpec { folder, tolerance: cache_tolerance }),
            max_loss_increase: self.max_loss_increase,
            max_loss: self.max_loss,
            min_validation_rows: self.min_validation_rows,
            accept_data: self.accept_data,
            warnings: WarningRules::new(&self.allow, &self.deny)?,
            outputs: Outputs {
                model: self.model.clone(),
                report: self.report.clone(),
                history: self.history.clone().map(|it| (it, self.history_keep)),
                checkpoint: self.checkpoint_in_use(),
                unused_checkpoint: self.checkpoint_place().filter(|_| !checkpoints.enabled),
            },
            checkpoint_every: checkpoints.every,
            max_time: checkpoints.max_time,
            resources: self.resources.clone(),
            settings: settings(self, fit.tolerance, cache_tolerance),
        })
    }

    pub(super) fn loss(&self) -> Loss {
        self.link.and_then(|it| Loss::with_link(self.family, it)).unwrap_or(Loss::of(self.family))
    }

    pub(super) fn auto(&self) -> Option<Auto> {
        let &Self { auto_l1: l1, auto_l2: l2, folds, .. } = self;
        let given =
            ElasticNet { l1: if l1 { 0.0 } else { self.l1 }, l2: if l2 { 0.0 } else { self.l2 } };
        (l1 || l2).then_some(Auto { l1, l2, given, folds })
    }

    fn columns(&self, formula: Option<Formula>) -> ColumnSpec {
        let named = || Expr::Column(self.target.clone());
        ColumnSpec {
            target: formula.as_ref().map_or_else(named, |it| it.target.clone()),
            may_hash: self.solver == Solver::Sgd
                && self.by.is_none()
                && !formula.as_ref().is_some_and(Formula::has_absorbed),
            formula,
            loss: self.loss(),
            positive: self.positive.clone(),
            weight: self.weight.clone(),
            offset: self.offset.clone(),
            exposure: self.exposure.clone(),
            by: self.by.clone(),
            folds: self.auto().map(|_| FoldSpec {
                count: self.folds,
                seed: self.seed,
                by: self.fold_by.clone(),
            }),
            clusters: self.cluster.clone(),
            features: self.features.clone(),
            exclude: self.exclude.clone(),
            categorical: self.categorical.clone(),
            text: self.text.clone(),
            intercept: self.intercept,
            missing: self.missing,
            max_levels: self.max_levels,
            fits_as_written: self.solver != Solver::Sgd
                || !(self.limits_levels
                    || self.max_levels != DEFAULT_MAX_LEVELS
                    || self.hash_bits != DEFAULT_HASH_BITS),
            hash_bits: self.hash_bits,
        }
    }

    fn fit(&self, has_shrunk: bool, has_absorbed: bool) -> FitSpec {
        let &Self { l1, l2, standardize, learning_rate, schedule, decay, .. } = self;
        let penalty = self.auto().map_or(ElasticNet { l1, l2 }, |it| it.provisional(FIRST_RIDGE));
        let objective = Objective { loss: self.loss(), penalty, standardize };
        let batch_rows = self.batch_size.and_then(BatchSize::rows);
        let (method, tolerance) = match self.solver {
            // A group has few rows, and so no mini-batches. Its passes are those of the pooled fit.
            Solver::Sgd if self.by.is_some() || has_absorbed => (Method::Newton, DEFAULT_TOLERANCE),
            Solver::Sgd => (Method::Sgd, DEFAULT_TOLERANCE),
            // A smoothed quantile is further than that from the exact one.
            Solver::Newton if has_shrunk || objective.loss.quantile().is_some() => {
                (Method::Newton, DEFAULT_TOLERANCE)
            }
            Solver::Newton => (Method::Newton, NEWTON_TOLERANCE),
            Solver::Gd => {
                let updates = gd::Updates { batch_rows, learning_rate, schedule, decay };
                (Method::Gd(updates), DEFAULT_TOLERANCE)
            }
        };
        let gives_std_errors = self.solver == Solver::Newton && !objective.is_penalised();
        FitSpec {
            objective,
            method,
            auto: self.auto(),
            tolerance: self.tolerance.unwrap_or(tolerance),
            std_errors: gives_std_errors.then_some(if !self.cluster.is_empty() {
                StdErrors::Cluster
            } else if objective.loss.score_variance().is_some() {
                StdErrors::Hc1
            } else {
                self.std_errors
            }),
        }
    }
}

impl TrainSpec {
    /// Returns whether the model is judged before it is published, which includes checks of the data.
    pub fn is_gated(&self) -> bool {
        self.max_loss_increase.or(self.max_loss).is_some()
    }

    /// Returns whether any rows are meant for validation.
    pub fn validates(&self) -> bool {
        let has_filter = self.input.filters.written.validate.is_some();
        self.holdout.is_some() || !self.validate.is_empty() || has_filter
    }
}

impl ColumnSpec {
    /// Returns whether columns that are not named can be features.
    pub fn has_others(&self) -> bool {
        self.features.is_none() && self.formula.as_ref().is_none_or(Formula::has_others)
    }

    /// Returns the columns that have a role of their own, and so are not features by default.
    pub fn with_roles(&self) -> impl Iterator<Item = &String> {
        let single = [&self.weight, &self.offset, &self.exposure, &self.by].into_iter().flatten();
        single
            .chain(self.folds.iter().flat_map(|it| &it.by))
            .chain(self.clusters.iter().filter(|it| !self.named().any(|named| named == *it)))
            .chain(self.target.columns())
    }

    /// Returns the columns that are features by name.
    pub fn named(&self) -> impl Iterator<Item = &String> {
        self.features.iter().flatten().chain(&self.categorical).chain(&self.text)
    }
}

impl FitSpec {
    /// Every pass of a cross-validation has the whole Hessian, and so takes Newton's step whatever was asked for.
    pub fn method_in_use(&self) -> Method {
        if self.auto.is_some() { Method::Newton } else { self.method }
    }

    /// Returns the solver under its public name.
    pub fn solver(&self) -> Solver {
        match self.method {
            Method::Sgd => Solver::Sgd,
            Method::Newton => Solver::Newton,
            Method::Gd(_) => Solver::Gd,
        }
    }
}
