//! What the user should know about a fit that has ended.

use crate::design::Layout;
use crate::error::{Count, counted, listed};
use crate::event::{Event, Observer};
use crate::fit::State;
use crate::warning::WarningCode;

use crate::model::Fitted;
use crate::outcome::Report;
use crate::solver::MOST_LEVELS_FOR_ERRORS;
use crate::spec::TrainSpec;

pub fn explain(spec: &TrainSpec, state: &State, fit: &Fitted, report: &Report, observer: Observer) {
    let (facts, layout) = (&state.facts, &state.fits[0].layout);
    state.counts().warn(observer);
    facts.unmet.iter().for_each(|it| observer(it.warning(fit.validation_rows).into()));
    if spec.validates() && report.validation_loss.is_none() {
        let warning = "nothing was held out for validation, so there is no validation loss";
        observer(WarningCode::NoValidationRows.says(warning).into());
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
            observer(
                WarningCode::Aliased
                    .says(format!("{why}, so aliased and set to 0: {}", listed(&names)))
                    .about(names)
                    .into(),
            );
        }
    }
    let separated = fit.separated();
    if !separated.is_empty() {
        observer(WarningCode::Separated.says(format!(
            "separation: some rows can be predicted perfectly, so the best estimate for {} is \
             infinite and a finite one stands in for it; --l2 would shrink it instead",
            listed(&separated)
        )).about(separated).into());
    }
    if let lookalikes @ [_, ..] = fit.lookalikes().as_slice() {
        let shown = lookalikes
            .iter()
            .take(5)
            .map(|(column, levels)| format!("{} in {column:?}", listed(levels)));
        let more = lookalikes
            .len()
            .checked_sub(6)
            .map_or(String::new(), |it| format!("; and {} more", Count(it as u64 + 1)));
        observer(WarningCode::SimilarLevels.says(format!(
            "some levels differ only in letter case or spaces, and are fitted apart: {}{more}",
            Vec::from_iter(shown).join("; ")
        )).about(lookalikes.iter().map(|it| &it.0)).into());
    }
    explain_shrinking(fit, layout, observer);
    let has_errors = coefficients.iter().any(|it| it.std_error.is_some());
    if spec.fit.std_errors.is_some()
        && fit.hashed.is_some()
        && fit.training.converged
        && !has_errors
    {
        observer(Event::Note(format!(
            "there are no standard errors: beside shrunk effects they need at most {} levels, no --update \
             and no nearly collinear columns",
            Count(MOST_LEVELS_FOR_ERRORS as u64)
        )));
    }
    let is_searched = |moments| state.fits[0].solution(moments).is_complete;
    if fit.training.converged && !facts.moments.as_ref().is_some_and(is_searched) {
        observer(Event::Note(format!(
            "with {} the predictions are right, but some collinear terms may not be marked aliased",
            counted(coefficients.len() as u64, "coefficient")
        )));
    }
}

fn explain_shrinking(fit: &Fitted, layout: &Layout, observer: Observer) {
    let Some(hashed) = &fit.hashed else { return };
    for (prior, (feature, run)) in hashed.priors.iter().zip(hashed.table.slots.runs()) {
        observer(Event::Note(format!(
            "hashed {:?}: {}, shrunk by a prior worth {:.2} rows",
            fit.features[feature].name,
            counted(run.keys.count() as u64, "level"),
            prior.rows,
        )));
        let is_asked = layout.shrunk.iter().any(|it| it.feature == feature && it.is_asked);
        if is_asked && run.keys.entries <= run.keys.count() as u64 {
            observer(WarningCode::LoneLevels.says(format!(
                "no level of {:?} has two rows, so its effects can't be told from noise and are shrunk to nothing",
                fit.features[feature].name
            )).about([&fit.features[feature].name]).into());
        }
    }
    let shared = hashed.table.slots.runs().filter(|it| it.1.keys.is_shared);
    let shared = Vec::from_iter(shared.map(|(feature, _)| &fit.features[feature].name));
    if !shared.is_empty() {
        observer(WarningCode::HashTableFull.says(format!(
            "the hash table is full at {} levels, so it is crowded: the later levels of {} share their \
             weights with others; raise --hash-bits from {}",
            Count(1 << hashed.bits),
            listed(&shared),
            hashed.bits,
        )).about(shared).into());
    }
}
