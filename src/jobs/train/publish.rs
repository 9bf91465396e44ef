//! The end of a run: what the user should know, and putting the model in place.

use std::collections::{HashMap, HashSet};
use std::iter::repeat;
use std::path::{Path, PathBuf};

use crate::error::{Count, Result, counted, listed};
use crate::event::{Event, Observer};
use crate::linalg::Gram;
use crate::model::{Fitted, HashedSummary, Model};
use crate::paths::beside;
use crate::spec::Solver;
use crate::store::stage_model;

use super::Trainer;
use super::state::State;
use crate::outcome::{Rejection, Report};

/// The share of the slots in use past which most levels share theirs.
const MOST_LOAD: f64 = 0.5;

impl Trainer<'_> {
    pub(super) fn explain(&self, state: &State, fit: &Fitted, report: &Report, observer: Observer) {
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
        if let Some(hashed) = fit.hashed_summary() {
            explain_hashing(&hashed, observer);
        }
        let is_searched = self.options.fit.solver() == Solver::Newton
            || self.options.fit.objective.is_penalised();
        if state.layout.terms > Gram::most_full(1 + state.layout.numeric.len()) && !is_searched {
            observer(Event::Note(format!(
                "with {} the predictions are right, but collinear levels are not searched for",
                counted(coefficients.len() as u64, "coefficient"),
            )));
        }
    }
}

fn explain_hashing(hashed: &HashedSummary, observer: Observer) {
    let &HashedSummary { bits, slots_used, prior_rows, .. } = hashed;
    observer(Event::Note(format!(
        "hashed {} into {} of 2^{bits} slots, with a prior worth {prior_rows:.2} rows",
        Vec::from_iter(hashed.features.iter().map(|name| format!("{name:?}"))).join(", "),
        Count(slots_used),
    )));
    let load = slots_used as f64 / 2f64.powi(bits as i32);
    if load > MOST_LOAD {
        observer(Event::Warning(format!(
            "the hash table is crowded: {:.0}% of its slots are in use, so most levels share a \
             weight with another; raise --hash-bits from {bits}",
            100.0 * load
        )));
    }
}

/// Saves `model` at `path` in place of `existing`, or beside it if it is rejected, and says where.
pub fn publish(
    model: &Model,
    existing: Option<&Model>,
    rejected: Option<Rejection>,
    path: &Path,
    observer: Observer,
) -> Result<PathBuf> {
    if rejected.is_some() {
        return save(model, beside(path, "rejected"), observer);
    }
    if let Some(old) = existing {
        for change in changes(&old.0, &model.0) {
            observer(Event::Warning(format!("the model replacing {} {change}", path.display())));
        }
    }
    save(model, path.to_owned(), observer)
}

/// How the features differ, in words.
fn changes(old: &Fitted, new: &Fitted) -> Vec<String> {
    let [before, now] = [old, new].map(|fit| {
        let hashed = fit.hashed_summary().into_iter();
        HashMap::<_, _>::from_iter(
            hashed.flat_map(|it| it.features.into_iter().zip(repeat(it.bits))),
        )
    });
    let kept: HashSet<&str> = old.feature_names().collect();
    let rehashed =
        new.feature_names().filter(|&it| kept.contains(it) && before.get(it) != now.get(it));
    let changes = [
        (new.features_not_in(old), "adds features"),
        (old.features_not_in(new), "drops features"),
        (rehashed.map(str::to_owned).collect(), "hashes features differently"),
    ];
    let changes = changes.into_iter().filter(|(names, _)| !names.is_empty());
    changes.map(|(names, change)| format!("{change}: {}", listed(names))).collect()
}

fn save(model: &Model, path: PathBuf, observer: Observer) -> Result<PathBuf> {
    if let Some(error) = stage_model(&model.0, &path)?.commit_or_warn()? {
        observer(Event::Warning(format!(
            "the model is in place, but its folder is not synced: {error}"
        )));
    }
    Ok(path)
}
