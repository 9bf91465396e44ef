//! The end of a run: what the user should know, and putting the model in place.

use std::path::{Path, PathBuf};

use crate::error::{Result, counted, listed};
use crate::event::{Event, Observer};
use crate::model::{Fit, Model};
use crate::options::Solver;
use crate::solver::stop::StopReason;
use crate::stats::Gram;
use crate::store::{beside, stage_model};

use super::state::State;
use super::{Report, Trainer};

impl Trainer<'_> {
    pub(super) fn explain(&self, state: &State, fit: &Fit, report: &Report, observer: Observer) {
        let mut counts = state.counts;
        counts.merge(&state.validation_counts);
        counts.warn(observer);
        if self.options.validates() && report.validation_loss.is_none() {
            let warning = "nothing was held out for validation, so there is no validation loss";
            observer(Event::Warning(warning.to_owned()));
        }
        if fit.training.epochs < report.epochs {
            let best = fit.training.epochs;
            observer(Event::Note(format!(
                "keeping epoch {best}, which had the best validation loss"
            )));
        }

        let constant: Vec<&str> = (state.terms.numeric_names().zip(&state.layout.numeric))
            .filter(|(_, column)| {
                state.moments.as_ref().is_some_and(|it| it.terms[column.term].squares == 0.0)
            })
            .map(|(name, _)| name)
            .collect();
        let coefficients = fit.summary().coefficients;
        let aliased = coefficients.iter().filter(|it| it.aliased).map(|it| it.name.as_str());
        let (constant, collinear): (Vec<&str>, Vec<&str>) =
            aliased.partition(|name| constant.contains(name));
        for (names, why) in [(constant, "constant"), (collinear, "collinear with earlier columns")]
        {
            if !names.is_empty() {
                observer(Event::Warning(format!(
                    "{why}, so aliased and set to 0: {}",
                    listed(names)
                )));
            }
        }
        let separated = fit.separated();
        if !separated.is_empty() {
            observer(Event::Warning(format!(
                "separation: some rows can be predicted perfectly, so the best estimate for {} is \
                 infinite and a large one stands in for it; --l2 would keep it finite",
                listed(separated)
            )));
        }
        let is_searched = self.options.solver == Solver::Newton || self.options.is_penalised();
        if state.layout.terms > Gram::MAX_FULL_TERMS && !is_searched {
            observer(Event::Note(format!(
                "with {} the predictions are right, but collinear levels are not searched for",
                counted(coefficients.len() as u64, "coefficient"),
            )));
        }
    }
}

/// Saves `model` at `path`, or beside it if it did not converge, and says where.
pub fn publish(
    model: &Model,
    reason: StopReason,
    path: &Path,
    observer: Observer,
) -> Result<PathBuf> {
    if reason == StopReason::NotConverged {
        return save(model, beside(path, "rejected"), observer);
    }
    if let Ok(old) = Model::load(path) {
        let only_in = |a: &'_ Model, b: &Model| -> Vec<String> {
            let others: std::collections::HashSet<&str> = b.0.feature_names().collect();
            a.0.feature_names().filter(|name| !others.contains(name)).map(str::to_owned).collect()
        };
        for (names, change) in [(only_in(model, &old), "adds"), (only_in(&old, model), "drops")] {
            if !names.is_empty() {
                let (path, names) = (path.display(), listed(names));
                observer(Event::Warning(format!(
                    "the model replacing {path} {change} features: {names}"
                )));
            }
        }
    }
    save(model, path.to_owned(), observer)
}

fn save(model: &Model, path: PathBuf, observer: Observer) -> Result<PathBuf> {
    if let Some(error) = stage_model(&model.0, &path)?.commit_or_warn()? {
        observer(Event::Warning(format!(
            "the model is in place, but its folder is not synced: {error}"
        )));
    }
    Ok(path)
}
