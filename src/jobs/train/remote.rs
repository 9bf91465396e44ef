//! The parts of training that a cluster changes.

use std::time::Instant;

use super::data::Data;
use super::inputs::{self, Selection};
use super::job::claim_outputs;
use super::state::State;
use super::{Trained, Trainer, access, gate, publish};
use crate::encode::{Counts, Recipe};
use crate::error::{Error, ErrorKind, Result};
use crate::event::Observer;
use crate::filter::Filters;

use crate::jobs::train::Run;
use crate::model::{Fitted, Model};
use crate::outcome::{Rejection, Report, StopReason};
use crate::source::Skipped;
use crate::stats::{Curvature, Request};

impl Trainer<'_> {
    /// Makes the whole pass, if there is a cluster.
    pub(super) fn answer_from_cluster(
        &self,
        state: &mut State,
        request: &mut Request,
        observer: Observer,
    ) -> Result<()> {
        let Some(cluster) = &self.options.cluster else { return Ok(()) };
        cluster.census.complete(&mut state.terms, self.limits())?;
        self.make_room(state, matches!(request.curvature, Curvature::Precise), observer)?;
        if let Curvature::Thinned(_) = request.curvature {
            // Moving the rows costs more than their products do.
            request.curvature = Curvature::Exact;
        }
        request.coef = state.guessed().unwrap_or(request.coef.clone());
        let (mut sums, counts) = cluster.sums(&state.terms, request)?;
        let pass = &mut state.pass;
        pass.as_read.merge_gradient(&sums, &Vec::from_iter(0..sums.gradient.len()));
        (pass.moments, pass.counts) = (std::mem::take(&mut sums.moments), counts);
        (pass.step, pass.merged) = (sums, self.data.training.len());
        Ok(())
    }
}

fn open(options: &Run) -> Result<Data> {
    let (access, mut skipped) =
        (access(options, Filters::default())?, Skipped::new(&options.input));
    let files = inputs::find(options, &access, &mut |_| {})?;
    let selection = Selection::new(&files, access, &mut skipped, &mut |_| {})?;
    Data::open(options, selection, None, &mut skipped, &mut |_| {})
}

/// The one that training would choose.
pub fn recipe(options: &Run) -> Result<Recipe> {
    open(options).map(|data| data.recipe)
}

/// An executor's fit to its own part. It writes nothing.
pub fn fit_part(mut options: Run) -> Result<(Fitted, Counts)> {
    options.spec.resources.threads = options.resources.threads.or(1.try_into().ok());
    let trainer = Trainer::new(&options, open(&options)?, None, &mut |_| {})?;
    let mut state = State::new(&options, &trainer.data);
    let ended = trainer.run(&mut state, &mut |_| {}, &mut |_| Ok(false))?;
    Ok((ended.expect("nothing pauses it").0, state.counts))
}

/// Publishes the mean of the parts' fits, which `average` gives.
pub fn publish_average(
    options: &Run,
    observer: Observer,
    average: impl FnOnce() -> Result<(Fitted, Counts)>,
) -> Result<Trained> {
    let is_timed = options.max_time.is_some();
    if options.validates()
        || options.outputs.report.is_some()
        || options.warm_start.is_some()
        || is_timed
    {
        let problem = "--validate, --report, --warm-start and --max-time do not apply to hashed \
            columns on a cluster";
        return Err(Error::new(ErrorKind::Options, problem));
    }
    let (started, _locks, existing) =
        (Instant::now(), claim_outputs(options)?, gate::existing(options)?);
    let (fit, counts) = average()?;
    counts.warn(observer);
    let reason = fit.training.stop_reason.unwrap_or(StopReason::Averaged);
    let report = Report {
        rows_read: counts.read(),
        rows_used: counts.used,
        rows_skipped: counts.skipped(),
        epochs: fit.training.epochs,
        hashed: fit.hashed_summary().map_or(Vec::new(), |it| it.features),
        train_loss: Some(fit.training.train_loss),
        rejected: (reason == StopReason::NotConverged).then_some(Rejection::NotConverged),
        seconds: started.elapsed().as_secs_f64(),
        ..Report::empty(1, reason)
    };
    let model = Model(fit);
    let publish =
        |path| publish::publish(&model, existing.as_ref(), report.rejected, path, observer);
    let saved_at = options.outputs.model.as_deref().map(publish).transpose()?;
    Ok(Trained { model, report, saved_at })
}
