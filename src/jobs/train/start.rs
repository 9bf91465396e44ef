//! The state with which a run begins: a checkpoint's, a warm start, or nothing.

use super::checkpoint::Resumable;
use crate::design::WarmStart;
use crate::encode::Shrinks;
use crate::error::{Result, counted};
use crate::event::{Event, Observer};
use crate::fit::{Engine, State};
use crate::jobs::cache::Cache;
use crate::model::Model;
use crate::spec::{Solver, TrainSpec};
use crate::store::{Checkpoint, Place, Store};
use crate::warning::WarningCode;

/// Returns the state of a run that has no checkpoint.
pub fn afresh(
    (spec, store): (&TrainSpec, &Store),
    engine: &Engine,
    cache: Option<&Cache>,
    observer: Observer,
) -> Result<State> {
    let mut state = engine.first_state([]);
    if let Some(optimum) = cache.and_then(Cache::last_optimum) {
        state.fits[0].start_from(optimum, true);
    } else if let Some(path) = &spec.warm_start
        && let Some(start) = warm_start(&store.at(path), spec, engine, observer)?
    {
        state.fits[0].start_from(start, false);
    }
    Ok(state)
}

/// Returns the state of a run that begins again on other rows, from the checkpoint's coefficients.
pub fn moved(Checkpoint { header, .. }: Resumable, mut state: State, engine: &Engine) -> State {
    // An update starts from the model beneath it.
    for (fit, learnt) in state.fits.iter_mut().zip(header.fits).filter(|_| engine.update.is_none())
    {
        learnt.coefficients.into_iter().for_each(|it| fit.start_from(it, false));
    }
    state
}

/// Returns the checkpoint's own state, or failing that one that goes on from its header.
pub fn resumed(
    Checkpoint { header, state }: Resumable,
    engine: &Engine,
    observer: Observer,
) -> State {
    let cause = match state {
        Some(_) => "the checkpoint's run read the rows in another order, or shrank other columns",
        None => "the checkpoint is from another release",
    };
    let features = &engine.data.recipe.features;
    let is_same = |(plan, state, _): &(u64, State, _)| {
        let shrinks = state.facts.terms.features.iter().map(|it| it.shrinks);
        *plan == engine.data.plan_hash() && shrinks.eq(features.iter().map(|it| it.shrinks))
    };
    if let Some((_, state, taken)) = state.filter(is_same) {
        engine.data.profiler.iter().zip(taken).for_each(|(profiler, taken)| profiler.resume(taken));
        observer(Event::Note(format!(
            "resuming from the checkpoint, after {} and {}",
            counted(state.fits[0].epochs, "epoch"),
            counted(state.counts_in_pass().read(), "row"),
        )));
        return state;
    }
    let mut state = engine.first_state(
        header.hashed.into_iter().filter(|&at| features[at].shrinks != Shrinks::Never),
    );
    let has_coefficients = header.fits.iter().any(|it| it.coefficients.is_some());
    for (fit, learnt) in state.fits.iter_mut().zip(header.fits) {
        fit.inherit(learnt, &state.facts.terms, engine);
    }
    let after = match has_coefficients {
        true => format!("its coefficients, after {}", counted(state.fits[0].epochs, "epoch")),
        false => "the start, as it has no coefficients that are safe to go on from".to_owned(),
    };
    observer(Event::Note(format!("{cause}; resuming from {after}")));
    state
}

fn warm_start(
    place: &Place,
    spec: &TrainSpec,
    engine: &Engine,
    observer: Observer,
) -> Result<Option<WarmStart>> {
    let (shown, recipe) = (place.path.display(), &engine.data.recipe);
    if !place.exists()? {
        observer(Event::Note(format!("starting cold, as {shown} does not exist yet")));
        return Ok(None);
    }
    let Model(earlier) = super::load(place, spec)?;
    if !earlier.response.predicts_same_quantity(&recipe.response) {
        let what = earlier.response.describe();
        observer(
            WarningCode::ModelsDiffer.says(format!("starting cold, as {shown} is {what}")).into(),
        );
        return Ok(None);
    }
    // The normal equations take one pass from anywhere.
    if spec.fit.solver() == Solver::Newton
        && !recipe.features.iter().any(|it| it.is_always_hashed())
        && spec.fit.objective.loss.is_least_squares()
    {
        return Ok(None);
    }
    let start = earlier.warm_start(&recipe.features);
    observer(Event::Note(match start {
        Some(_) => format!("starting from the coefficients of {shown}"),
        None => format!("starting cold, as some estimates in {shown} stand in for infinite ones"),
    }));
    Ok(start)
}
