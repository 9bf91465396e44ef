//! The checks of the training options that need no data.

use std::path::{Path, PathBuf};

use super::options::{DEFAULT_DECAY, DEFAULT_FOLDS};
use super::{Schedule, Solver, StdErrors, TrainOptions};
use crate::design::MOST_HASH_BITS;
use crate::error::{Error, ErrorKind, Result};

use crate::formula::Formula;
use crate::loss::Family;
use crate::paths::{belongs_to, beside};

/// The greatest penalty strength. Sums of weights times this stay finite.
const MOST_PENALTY: f64 = 1e100;
const MOST_FOLDS: usize = 100;

fn refuse(problem: impl std::fmt::Display) -> Result<()> {
    Err(Error::new(ErrorKind::Options, problem))
}

/// Refuses the first of the `conflicts` that is given. Each is a flag, and whether it is.
fn refuse_any(conflicts: &[(&str, bool)], with: &str) -> Result<()> {
    let given = conflicts.iter().find(|it| it.1);
    given.map_or(Ok(()), |(flag, _)| refuse(format!("{flag} does not go with {with}")))
}

impl TrainOptions {
    pub(super) fn check(&self) -> Result<()> {
        self.check_columns()?;
        self.check_objective()?;
        self.check_solver()?;
        self.check_combinations()?;
        self.check_clusters()?;
        self.check_running()?;
        self.check_update()?;
        self.check_retraining()
    }

    /// Refuses the options that a family, a link or `--by` can't work with.
    fn check_combinations(&self) -> Result<()> {
        let loss = self.loss();
        let named = match loss.unusual_link() {
            Some(link) => format!("--link {}", link.name()),
            None => format!("--family {}", self.family.name()),
        };
        let sums = [("--cache", self.cache.is_some()), ("--update", self.update.is_some())];
        let gd = ("--solver gd", self.solver == Solver::Gd);

        let of_classes = [
            gd,
            ("--by", self.by.is_some()),
            ("--offset", self.offset.is_some()),
            ("--warm-start", self.warm_start.is_some()),
            ("--std-errors hc1", self.std_errors == StdErrors::Hc1),
        ];
        let of_groups = [
            gd,
            ("--text", !self.text.is_empty()),
            sums[0],
            sums[1],
            ("--patience", self.patience.is_some()),
            ("--max-steps", self.max_steps.is_some()),
        ];
        let of_auto = [
            gd,
            sums[1],
            ("--patience", self.patience.is_some()),
            ("--max-steps", self.max_steps.is_some()),
            (
                "--cache, unless the family is gaussian,",
                self.cache.is_some() && !loss.is_least_squares(),
            ),
        ];
        let rules = [
            (
                if self.auto_l1 { "--l1 auto" } else { "--l2 auto" },
                self.auto().is_some(),
                &of_auto[..],
            ),
            (named.as_str(), !loss.is_extrapolable(), &sums),
            (&named, loss.is_tuned(), &[gd]),
            (&named, loss.has_classes(), &of_classes),
            ("--by", self.by.is_some(), &of_groups),
        ];
        rules
            .into_iter()
            .filter(|it| it.1)
            .try_for_each(|(name, _, conflicts)| refuse_any(conflicts, name))
    }

    /// Returns the options that leave no optimum of the plain likelihood, or only sums of it, each with whether it is given.
    fn without_plain_rows(&self) -> [(&'static str, bool); 6] {
        [
            ("--l1", self.l1 > 0.0 || self.auto_l1),
            ("--l2", self.l2 > 0.0 || self.auto_l2),
            ("--solver gd", self.solver == Solver::Gd),
            ("--by", self.by.is_some()),
            ("--cache", self.cache.is_some()),
            ("--update", self.update.is_some()),
        ]
    }

    fn check_clusters(&self) -> Result<()> {
        let own = [
            ("--solver sgd", self.solver == Solver::Sgd),
            ("--std-errors hc1", self.std_errors == StdErrors::Hc1),
        ];
        match &self.cluster[..] {
            [] if self.std_errors == StdErrors::Cluster => {
                refuse("clustered standard errors need --cluster")
            }
            [] => Ok(()),
            [a, b] if a == b => refuse(format!("--cluster names {a:?} twice")),
            [_, _, _, ..] => refuse("--cluster takes one column or two"),
            _ => refuse_any(&[&self.without_plain_rows()[..], &own].concat(), "--cluster"),
        }
    }

    /// Refuses the options that some term of the formula does not go with.
    pub(super) fn check_formula(&self, formula: &Formula) -> Result<()> {
        if formula.has_shrunk() {
            self.check_shrunk()?;
        }
        if self.solver == Solver::Gd && formula.has_splines() {
            return refuse(
                "--solver gd does not go with s(), whose smoothness the other solvers choose",
            );
        }
        if formula.has_absorbed() { self.check_absorbed(formula) } else { Ok(()) }
    }

    fn check_absorbed(&self, formula: &Formula) -> Result<()> {
        let loss = self.loss();
        if !loss.is_least_squares() && !loss.link().is_multiplicative() {
            return refuse(format!(
                "--family {} does not go with absorbed effects, which need least squares or a log link; put C(id) or (1 | id) among the terms",
                self.family.name()
            ));
        }
        let own = [
            ("--warm-start", self.warm_start.is_some()),
            ("--text", !self.text.is_empty()),
            ("s()", formula.has_splines()),
            ("a shrunk effect", formula.has_shrunk()),
        ];
        refuse_any(&[&self.without_plain_rows()[..], &own].concat(), "absorbed effects")
    }

    fn check_update(&self) -> Result<()> {
        if !(self.discount > 0.0 && self.discount <= 1.0) {
            return refuse(format!(
                "--discount must be above 0 and at most 1, not {}",
                self.discount
            ));
        }
        let conflicts = [
            ("--solver gd", self.solver == Solver::Gd),
            ("--warm-start", self.warm_start.is_some()),
            ("--cache", self.cache.is_some()),
            ("--patience", self.patience.is_some()),
            ("--max-steps", self.max_steps.is_some()),
            ("--std-errors hc1", self.std_errors == StdErrors::Hc1),
        ];
        match self.update {
            Some(_) => refuse_any(&conflicts, "--update"),
            None if self.discount != 1.0 => refuse("--discount needs --update"),
            None => Ok(()),
        }
    }

    /// Returns where a checkpoint would be, whether or not this run takes any.
    pub(super) fn checkpoint_place(&self) -> Option<PathBuf> {
        self.checkpoints.path.clone().or_else(|| Some(beside(self.model.as_ref()?, "checkpoint")))
    }

    /// Returns where this run's checkpoints go, if it takes any.
    pub(crate) fn checkpoint_in_use(&self) -> Option<PathBuf> {
        self.checkpoint_place().filter(|_| self.checkpoints.enabled)
    }

    fn check_columns(&self) -> Result<()> {
        if !(1..=MOST_HASH_BITS).contains(&self.hash_bits) {
            return refuse(format!("--hash-bits must be from 1 to {MOST_HASH_BITS}"));
        }
        if !self.text.is_empty() && self.solver != Solver::Sgd {
            return refuse("--text needs --solver sgd, as the others never hash");
        }
        if let Some(name) = self.text.iter().find(|name| self.categorical.contains(name)) {
            return refuse(format!("{name:?} is in both --text and --categorical"));
        }
        if self.formula.is_some() {
            if !self.target.is_empty() || self.features.is_some() {
                return refuse("--formula takes the place of --target and --features");
            }
            return Ok(());
        }
        let roles = [
            ("target", Some(&self.target)),
            ("weight", self.weight.as_ref()),
            ("offset", self.offset.as_ref()),
            ("exposure", self.exposure.as_ref()),
            ("--by column", self.by.as_ref()),
            ("--fold-by column", self.fold_by.as_ref()),
        ];
        for name in self.features.iter().flatten().chain(&self.categorical).chain(&self.text) {
            if let Some((role, _)) = roles.iter().find(|(_, column)| *column == Some(name)) {
                return refuse(format!("{name:?} is the {role}, so it cannot be a feature"));
            }
        }
        let is_listed =
            |name: &&String| self.features.as_ref().is_none_or(|all| all.contains(name));
        for (flag, names) in [("--categorical", &self.categorical), ("--text", &self.text)] {
            if let Some(name) = names.iter().find(|name| !is_listed(name)) {
                return refuse(format!("{name:?} is in {flag} but not in --features"));
            }
        }
        Ok(())
    }

    fn check_objective(&self) -> Result<()> {
        for (flag, value) in [("--l1", self.l1), ("--l2", self.l2)] {
            if !(0.0..=MOST_PENALTY).contains(&value) {
                return refuse(format!("{flag} must be from 0 to {MOST_PENALTY:e}, not {value:?}"));
            }
        }
        match self.family {
            _ if !(2..=MOST_FOLDS).contains(&self.folds) => {
                refuse(format!("--folds must be from 2 to {MOST_FOLDS}, not {}", self.folds))
            }
            _ if self.auto().is_none()
                && (self.folds != DEFAULT_FOLDS || self.fold_by.is_some()) =>
            {
                refuse("--folds and --fold-by need --l1 auto or --l2 auto")
            }
            family if let Some(fault) = family.fault() => refuse(fault),
            family if let Some(link) = self.link.filter(|it| !family.links().contains(it)) => {
                refuse(format!(
                    "--link {} does not go with --family {}",
                    link.name(),
                    family.name()
                ))
            }
            _ if self.exposure.is_some() && !self.loss().link().is_multiplicative() => refuse(
                "--exposure needs a log link: --family poisson, quasipoisson, negative-binomial, gamma or tweedie",
            ),
            family if self.positive.is_some() && family != Family::Binomial => {
                refuse("--positive needs --family binomial")
            }
            _ if self.std_errors == StdErrors::Hc1
                && (self.solver != Solver::Newton
                    || self.l1 > 0.0
                    || self.l2 > 0.0
                    || self.auto().is_some()) =>
            {
                refuse("--std-errors needs --solver newton, with no --l1 or --l2")
            }
            _ => Ok(()),
        }
    }

    fn check_solver(&self) -> Result<()> {
        for (flag, value) in [
            ("--tolerance", self.tolerance),
            ("--decay", Some(self.decay)),
            ("--stop-gradient", self.stop_gradient),
            ("--stop-loss-change", self.stop_loss_change),
        ] {
            if let Some(value) = value.filter(|value| !(value.is_finite() && *value >= 0.0)) {
                return refuse(format!("{flag} must be 0 or more, not {value}"));
            }
        }
        for (flag, count) in [
            ("--epochs", self.epochs),
            ("--max-steps", self.max_steps),
            ("--patience", self.patience),
            ("--max-levels", Some(self.max_levels as u64)),
        ] {
            if count == Some(0) {
                return refuse(format!("{flag} must be 1 or more"));
            }
        }
        for (flag, given) in [
            ("--batch-size", self.batch_size.is_some()),
            ("--learning-rate", self.learning_rate.is_some()),
            ("--schedule", self.schedule != Schedule::Constant),
            ("--decay", self.decay != DEFAULT_DECAY),
        ] {
            if given && self.solver != Solver::Gd {
                return refuse(format!(
                    "{flag} needs --solver gd; the others choose their own steps"
                ));
            }
        }
        if let Some(rate) = self.learning_rate.filter(|rate| !(rate.is_finite() && *rate > 0.0)) {
            return refuse(format!("--learning-rate must be above 0, not {rate}"));
        }
        Ok(())
    }

    /// Refuses what does not go with shrunk effects in a formula.
    fn check_shrunk(&self) -> Result<()> {
        let conflicts = [
            ("--solver gd", self.solver == Solver::Gd),
            ("--cache", self.cache.is_some()),
            ("--by", self.by.is_some()),
            ("--std-errors hc1", self.std_errors == StdErrors::Hc1),
            ("--cluster", !self.cluster.is_empty()),
        ];
        refuse_any(&conflicts, "shrunk effects, such as (1 | id)")
    }

    fn check_retraining(&self) -> Result<()> {
        if self.cache.is_some() && self.solver != Solver::Newton {
            return refuse("--cache needs --solver newton");
        }
        let folders = [("--cache", &self.cache), ("--temp-dir", &self.resources.temp_dir)];
        folders.into_iter().try_for_each(|(flag, folder)| check_local(flag, folder.as_deref()))?;
        let others = || self.model.clone().into_iter().chain(self.checkpoint_place());
        if self.report.as_ref().is_some_and(|it| others().any(|other| belongs_to(it, &other))) {
            return refuse("--report must differ from --model and --checkpoint");
        }
        if let Some(loss) = self.max_loss.filter(|it| !(0.0..).contains(it)) {
            return refuse(format!("--max-loss must be 0 or more, not {loss}"));
        }
        if self.history_keep == 0 {
            return refuse("--history-keep must be 1 or more");
        }
        match self.max_loss_increase {
            Some(share) if !(share.is_finite() && share > -1.0) => {
                refuse(format!("--max-loss-increase must be a fraction such as 0.02, not {share}"))
            }
            Some(_) if self.model.is_none() => refuse("--max-loss-increase needs --model"),
            _ => Ok(()),
        }
    }

    fn check_running(&self) -> Result<()> {
        if let Some(share) = self.holdout.filter(|share| !(0.0..1.0).contains(share)) {
            return refuse(format!(
                "--holdout must be a fraction below 1, such as 0.1, not {share}"
            ));
        }
        if self.checkpoints.max_time.is_some() && self.checkpoint_in_use().is_none() {
            return refuse(
                "--max-time needs a checkpoint to go on from; give --model or --checkpoint",
            );
        }
        if let (Some(checkpoint), Some(model)) = (&self.checkpoints.path, &self.model)
            && (belongs_to(checkpoint, model) || belongs_to(model, checkpoint))
        {
            return refuse("--checkpoint and --model must differ");
        }
        let validates =
            self.holdout.is_some() || !self.validate.is_empty() || self.validate_where.is_some();
        if self.patience.is_some() && !validates {
            return refuse("--patience needs --holdout, --validate or --validate-where");
        }
        Ok(())
    }
}

/// Refuses an address in S3 for a folder that has to be on this machine.
pub fn check_local(flag: &str, folder: Option<&Path>) -> Result<()> {
    match folder
        .is_some_and(|it| ["s3:", "s3a:", "s3n:"].iter().any(|scheme| it.starts_with(scheme)))
    {
        true => refuse(format!("{flag} must be a folder on this machine, and not in S3")),
        false => Ok(()),
    }
}
