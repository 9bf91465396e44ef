//! What the user should know about a fit that has ended.

use std::collections::BTreeSet;

use crate::design::Layout;
use crate::error::{Count, counted, listed};
use crate::event::{Event, Observer};
use crate::fit::State;
use crate::warning::WarningCode;

use crate::model::{Coefficient, Fitted};
use crate::outcome::Report;
use crate::solver::{MOST_JOINT_CLASSES, MOST_JOINT_TERMS, MOST_LEVELS_FOR_ERRORS};
use crate::spec::TrainSpec;

/// With fewer clusters than this, their standard errors are biased down (Cameron and Miller, 2015).
const FEW_CLUSTERS: u64 = 30;

pub fn explain(spec: &TrainSpec, state: &State, fit: &Fitted, report: &Report, observer: Observer) {
    let (facts, layout) = (&state.facts, &state.fits[0].layout);
    state.counts().warn(observer);
    facts.unmet.iter().for_each(|it| observer(it.warning(fit.validation_rows).into()));
    if spec.validates() && report.validation_loss.is_none() {
        let warning = "nothing was held out for validation, so there is no validation loss";
        observer(WarningCode::NoValidationRows.says(warning).into());
    }
    if fit.training.epochs < state.fits[0].epochs {
        let best = fit.training.epochs;
        observer(Event::Note(format!("keeping epoch {best}, which had the best validation loss")));
    }

    let constant: Vec<&str> = (facts.terms.numeric_names().zip(&layout.numeric))
        .filter(|(_, column)| {
            facts.moments.as_ref().is_some_and(|it| it.terms[column.term].squares == 0.0)
        })
        .map(|(name, _)| name)
        .collect();
    let coefficients = fit.first_class().as_ref().unwrap_or(fit).own_summary().coefficients;
    let aliased = coefficients.iter().filter(|it| it.aliased).map(|it| it.name.as_str());
    let (constant, collinear): (Vec<&str>, Vec<&str>) =
        aliased.partition(|name| constant.contains(name));
    let explained = if fit.absorbed.is_some() {
        "absorbed by the fixed effects, or collinear with earlier columns"
    } else {
        "collinear with earlier columns"
    };
    for (names, why) in [(constant, "constant"), (collinear, explained)] {
        if !names.is_empty() {
            observer(
                WarningCode::Aliased
                    .says(format!("{why}, so aliased and set to 0: {}", listed(&names)))
                    .about(names)
                    .into(),
            );
        }
    }
    explain_groups(state, fit, observer);
    let clusters = fit.cluster_by.iter().zip(fit.measures.iter().flat_map(|it| &it.clusters));
    for (name, &count) in clusters.filter(|it| *it.1 < FEW_CLUSTERS) {
        let warning = format!(
            "column {name:?} has only {}; with under {FEW_CLUSTERS} the standard errors tend to be too small",
            counted(count, "cluster")
        );
        observer(WarningCode::FewClusters.says(warning).about([name]).into());
    }
    let lacks_error = |it: &&Coefficient| it.std_error.is_none() && !it.aliased && !it.separated;
    let lacking = Vec::from_iter(coefficients.iter().filter(lacks_error).map(|it| &it.name));
    if fit.measures.as_ref().is_some_and(|it| !it.clusters.is_empty()) && !lacking.is_empty() {
        let warning = format!(
            "there is no clustered standard error for {}; a term needs rows in more than one cluster, and very many levels are better absorbed",
            listed(&lacking)
        );
        observer(WarningCode::FewClusters.says(warning).about(lacking).into());
    }
    if let outgrown @ [_, ..] = &fit.outgrown_splines()[..] {
        let warning = format!(
            "many rows lie outside the knots of {}, where the curve can only be straight; to place them again, train once without the earlier model or cache",
            listed(outgrown)
        );
        observer(WarningCode::OutgrownKnots.says(warning).about(outgrown).into());
    }
    let separated = fit.separated();
    if !separated.is_empty() {
        observer(WarningCode::Separated.says(format!(
            "separation: some rows can be predicted perfectly, so the best estimate for {} is \
             infinite and a finite one stands in for it; --l2 would shrink it instead",
            listed(&separated)
        )).about(separated).into());
    }
    if fit.response.loss.lacks_overdispersion(fit.training.mean_target) {
        let warning = "the counts are not overdispersed, so the best theta is infinite and the fit is that of --family poisson";
        observer(WarningCode::NotOverdispersed.says(warning).into());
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
            "there are no standard errors: beside shrunk effects they need at most {} levels, no classes, no --update \
             and no nearly collinear columns",
            Count(MOST_LEVELS_FOR_ERRORS as u64)
        )));
    }
    if spec.fit.std_errors.is_some()
        && fit.response.loss.has_classes()
        && fit.training.converged
        && fit.measures.is_none()
        && fit.hashed.is_none()
    {
        observer(Event::Note(format!(
            "there are no standard errors: they need at most {MOST_JOINT_CLASSES} classes, with {} coefficients in all",
            Count(MOST_JOINT_TERMS as u64)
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

fn explain_groups(state: &State, fit: &Fitted, observer: Observer) {
    let Some((by, members)) = fit.groups() else { return };
    let groups = &state.groups;
    if groups.rounds > 1 {
        observer(Event::Note(format!(
            "the groups took {}; a higher --memory-limit would need fewer passes",
            counted(groups.rounds, "round")
        )));
    }
    for reason in BTreeSet::from_iter(groups.failed.values()) {
        let names = Vec::from_iter(groups.failed.iter().filter(|it| it.1 == reason).map(|it| it.0));
        let warning = format!(
            "column {:?}: using the fit to all the rows for {} in which {reason}: {}",
            by.name,
            counted(names.len() as u64, "group"),
            listed(&names)
        );
        observer(WarningCode::PooledGroups.says(warning).about(names).into());
    }
    let aliased = Vec::from_iter(
        members.iter().filter(|it| it.estimates().any(|it| it.aliased)).map(|it| &it.name),
    );
    if !aliased.is_empty() {
        observer(Event::Note(format!(
            "some coefficients are aliased and set to 0 in {}: {}",
            counted(aliased.len() as u64, "group"),
            listed(&aliased)
        )));
    }
    let separated = Vec::from_iter(
        members.iter().filter(|it| it.estimates().any(|it| it.separated)).map(|it| &it.name),
    );
    if !separated.is_empty() {
        let warning = format!(
            "separation: finite estimates stand in for infinite ones in {} of {:?}: {}; --l2 would shrink them instead",
            counted(separated.len() as u64, "group"),
            by.name,
            listed(&separated)
        );
        observer(WarningCode::Separated.says(warning).about(separated).into());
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
