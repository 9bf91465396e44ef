//! Summing up a fit's rows for a later update.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::{Engine, State};
use crate::design::{Floats, Layout};
use crate::encode::Terms;
use crate::error::{Count, Error, ErrorKind, Result};
use crate::event::{Event, Observer, Progress, Stage};
use crate::exec::{Caller, Partial, Reply};
use crate::linalg::{Gram, Shift, difference};
use crate::model::{LearntInputs, Posterior};
use crate::solver::{FittedPrior, LEAST_OUTLIER_SHARE, Separation, flat_directions};
use crate::stats::{
    Accumulator, Flat, GramKind, Past, PastColumn, Query, Request, RowSet, SeparatedLevel, Sums,
    TableRequest, Weighting,
};

/// The memory limit that each product of two terms needs. It is held as it was last night, as it is now
/// and as text, in half the limit.
const LIMIT_PER_ENTRY: u64 = 108;

/// A whole pass, with all the sums that an update needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summed {
    request: Request,
    sums: Sums,
}

impl Summed {
    /// Asks for what a summary needs besides a solver's own sums, if `request` could serve as one.
    pub fn widen(request: &mut Request, null_intercept: Option<f64>) {
        if Self::could_serve(request) {
            request.null = request.null.or(null_intercept);
            request.wants_fitness = true;
        }
    }

    fn could_serve(request: &Request) -> bool {
        matches!(request.gram, GramKind::Exact)
            && request.separated.is_empty()
            && request.warm_start.is_none()
            && request.probe.as_ref().is_none_or(|it| it.omitting.is_none())
            && request.weighting != Weighting::Score
            && !request.loss.is_robust()
    }

    pub fn new(request: &Request, sums: &Sums) -> Option<Self> {
        let serves = Self::could_serve(request) && request.null.is_some() && sums.is_finite();
        serves.then(|| Self { request: request.clone(), sums: sums.clone() })
    }
}

struct Summary<'a> {
    engine: &'a Engine<'a>,
    terms: Terms,
    partial: Partial,
    observer: Observer<'a>,
}

impl Engine<'_> {
    /// Returns what an update needs of the first fit's rows, or `None` if the run is told to stop. The
    /// last epoch of a fit that has converged often has it, and otherwise it takes a pass or two.
    pub fn summarise(
        &self,
        state: &State,
        inputs: LearntInputs,
        memory_limit: u64,
        observer: Observer,
    ) -> Result<Option<Posterior>> {
        let (fit, facts) = (&state.fits[0], &state.facts);
        let Some(moments) = &facts.moments else { return Err(self.data.no_rows(&facts.counts)) };
        let (problem, layout, solution) =
            (fit.problem(moments), &fit.layout, fit.solution(moments));
        let (mut coef, priors) =
            (solution.coef, solution.hashed.as_ref().map(|it| it.priors.clone()));
        layout.numeric.iter().for_each(|it| Shift::new(layout, it, 0.0, it.centre).coef(&mut coef));
        // A shrunk level of outliers alone keeps a slope, and without curvature its loss would fall for ever.
        let outlier_share = if solution.hashed.is_some() { 1.0 } else { LEAST_OUTLIER_SHARE };
        let at_model = Request {
            table: solution.hashed.map(|it| it.request),
            null: Some(problem.null_intercept()),
            wants_fitness: true,
            weighting: Weighting::Observed { outlier_share },
            ..fit.spec.objective.request(coef, GramKind::Exact)
        };
        let partial = Partial { table_bytes: fit.table_bytes(), ..Partial::default() };
        let mut summary = Summary { engine: self, terms: facts.terms.clone(), partial, observer };
        let weights = |request: &Request| request.table.as_ref().map(|it| it.table.weights.clone());
        let last = fit
            .last
            .clone()
            .filter(|it| fit.converged() && weights(&it.request) == weights(&at_model));
        let triangle = |gram: Option<Gram>| {
            let mut gram = gram.unwrap_or_else(|| Gram::bounded(1 + layout.numeric.len()));
            gram.finish();
            let entries = gram.to_triangle((memory_limit / LIMIT_PER_ENTRY) as usize);
            entries.map(|it| (gram, it)).ok_or_else(|| too_large(&facts.terms, memory_limit))
        };
        let past = facts.past.as_ref().map(|it| (it, layout));
        let (hidden, mut separated) = (Separation::find(&problem), Vec::new());
        let mut coef = last.as_ref().map_or(&at_model, |it| &it.request).coef.clone();
        if hidden.terms().next().is_some() {
            let Some(Summed { mut sums, .. }) = summary.sum(at_model.clone(), None)? else {
                return Ok(None);
            };
            let gram = triangle(sums.gram.take())?.1;
            let earlier = facts.past.as_ref().map(|it| (it, difference(&coef, &it.coef)));
            separated = SeparatedLevel::all(
                hidden.terms(),
                (&sums.totals.gradient, &gram),
                earlier,
                at_model.loss,
            );
        }
        let at_model =
            Request { coef: hidden.hide(&coef), separated: hidden.terms().collect(), ..at_model };
        let last = last.map_or_else(|| summary.sum(at_model, past), |it| Ok(Some(it)))?;
        let Some(Summed { request, mut sums }) = last else { return Ok(None) };
        let (gram, entries) = triangle(sums.gram.take())?;

        let (terms, directions): (Vec<_>, Vec<_>) =
            flat_directions(gram, &problem).into_iter().unzip();
        let mut projections = Vec::new();
        if !terms.is_empty() {
            let request =
                Request { directions: directions.clone(), gram: GramKind::None, ..request.clone() };
            let Some(summed) = summary.sum(request, past)? else { return Ok(None) };
            projections = summed.sums.projections;
        }
        let flat = terms.into_iter().zip(directions).zip(projections);

        coef.resize(layout.terms, 0.0);
        let past = Past {
            columns: request
                .table
                .zip(priors)
                .map_or(BTreeMap::new(), |(it, priors)| columns(&it, &priors, &sums)),
            moments: moments.clone(),
            coef,
            deviance: sums.totals.deviance,
            clipped: sums.totals.clipped,
            gradient: sums.totals.gradient,
            gram: entries,
            noise: sums.table.noise,
            flat: flat.map(|((term, direction), sums)| Flat { term, direction, sums }).collect(),
            null: (request.null.unwrap_or(0.0), sums.null),
            fitness: sums.fitness,
            separated,
        };
        let names = facts.terms.indicators().map(|(_, at, level)| (at, level.map(str::to_owned)));
        Ok(Some(Posterior {
            inputs,
            coding: layout.coding,
            centres: facts.terms.centres.clone(),
            names: names.collect(),
            past,
        }))
    }
}

fn too_large(terms: &Terms, memory_limit: u64) -> Error {
    let advice = terms.widest().map_or(String::new(), |(_, shrunk)| {
        format!("; or start again with fewer levels, as {shrunk} in a --formula or a lower --max-levels gives")
    });
    let most = Count(memory_limit / LIMIT_PER_ENTRY);
    let problem = format!(
        "--update keeps the product of each two terms that share a row, and the memory limit has room for \
         only {most}; raise --memory-limit{advice}"
    );
    Error::new(ErrorKind::Limit, problem)
}

fn columns(
    request: &TableRequest,
    priors: &[FittedPrior],
    sums: &Sums,
) -> BTreeMap<usize, PastColumn> {
    let columns = request.table.slots.runs().zip(priors).map(|((feature, run), prior)| {
        let own = |Floats(all): &Floats| Arc::new(Floats(all[run.range()].to_vec()));
        let column = PastColumn {
            keys: run.keys.clone(),
            scale: request.scales[feature],
            unit: request.unit,
            prior_rows: Some(prior.rows),
            weights: own(&request.table.weights),
            gradient: own(&sums.table.gradient),
            information: own(&sums.table.information),
        };
        (feature, column)
    });
    columns.collect()
}

impl Summary<'_> {
    /// Returns the sums of the night's rows, with those of the `past` if it is given.
    fn sum(&mut self, request: Request, past: Option<(&Past, &Layout)>) -> Result<Option<Summed>> {
        let mut query = Query {
            rows: RowSet::All,
            wants_moments: false,
            without_fold: None,
            will_repeat: false,
            requests: vec![request],
        };
        let table_bytes = self.partial.table_bytes;
        let Reply::Answered(mut answer) = self.engine.backend.answer(&query, self)? else {
            return Ok(None);
        };
        self.partial.table_bytes = table_bytes;
        answer.make_room_for(1);
        answer.grow(self.terms.count());
        let (request, mut sums) = (query.requests.remove(0), answer.sums.remove(0));
        past.into_iter()
            .for_each(|(it, layout)| it.add_to(&mut sums, &request, &request.coef, layout));
        Ok(Some(Summed { request, sums }))
    }
}

impl Caller for Summary<'_> {
    fn work(&mut self) -> (&mut Terms, &mut Partial) {
        (&mut self.terms, &mut self.partial)
    }

    fn observe(&mut self, event: Event) {
        (self.observer)(event);
    }

    fn merged(&mut self, rows: u64, total_rows: u64) -> Result<ControlFlow<()>> {
        self.observe(Event::Progress(Progress {
            stage: Stage::Scoring,
            rows,
            total_rows,
            loss: None,
        }));
        Ok(if self.engine.stop.load(Ordering::Relaxed) { Break(()) } else { Continue(()) })
    }
}
