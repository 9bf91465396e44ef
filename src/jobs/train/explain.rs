//! What the user should know about a fit that has ended.

use crate::error::{Count, counted, listed};
use crate::event::{Event, Observer};
use crate::fit::State;

use crate::model::{Fitted, HashedSummary};
use crate::outcome::Report;
use crate::spec::TrainSpec;

/// The share of the slots in use past which most levels share a slot with another.
const MOST_LOAD: f64 = 0.5;

pub fn explain(spec: &TrainSpec, state: &State, fit: &Fitted, report: &Report, observer: Observer) {
    let (facts, layout) = (&state.facts, &state.fits[0].layout);
    state.counts().warn(observer);
    if spec.validates() && report.validation_loss.is_none() {
        let warning = "nothing was held out for validation, so there is no validation loss";
        observer(Event::Warning(warning.to_owned()));
    }
    if fit.training.epochs < report.epochs {
        let best = fit.training.epochs;
        observer(Event::Note(format!("keeping epoch {best}, which had the best validation loss")));
    }

    let constant: Vec<&str> = (facts.terms.numeric_names().zip(&layout.numeric))
        .filter(|(_, column)| {
            facts.moments.as_ref().is_some_and(|it| it.terms[column.term].squares == 0.0)
        })
        .map(|(name, _)| name)
        .collect();
    let coefficients = fit.summary().coefficients;
    let aliased = coefficients.iter().filter(|it| it.aliased).map(|it| it.name.as_str());
    let (constant, collinear): (Vec<&str>, Vec<&str>) =
        aliased.partition(|name| constant.contains(name));
    for (names, why) in [(constant, "constant"), (collinear, "collinear with earlier columns")] {
        if !names.is_empty() {
            observer(Event::Warning(format!("{why}, so aliased and set to 0: {}", listed(names))));
        }
    }
    let separated = fit.separated();
    if !separated.is_empty() {
        observer(Event::Warning(format!(
            "separation: some rows can be predicted perfectly, so the best estimate for {} is \
             infinite and a finite one stands in for it; --l2 would shrink it instead",
            listed(separated)
        )));
    }
    if let Some(hashed) = fit.hashed_summary() {
        explain_hashing(&hashed, observer);
    }
    let is_searched = |moments| state.fits[0].solution(moments).is_complete;
    if fit.training.converged && !facts.moments.as_ref().is_some_and(is_searched) {
        observer(Event::Note(format!(
            "with {} the predictions are right, but some collinear terms may not be marked aliased",
            counted(coefficients.len() as u64, "coefficient")
        )));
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
