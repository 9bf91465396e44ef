//! Hashed columns on a cluster: each part is fitted alone, and the fits are averaged.

use std::time::Instant;

use super::messages::{Returned, Task};
use super::{Cluster, executor};
use crate::design::Coding;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Observer};
use crate::jobs::train::{Trained, claim_outputs, existing, publish};
use crate::model::Model;
use crate::outcome::{Rejection, Report, StopReason};
use crate::spec::TrainSpec;

pub fn train(spec: &TrainSpec, cluster: &Cluster, observer: Observer) -> Result<Trained> {
    let note = "some columns are hashed, so each part is fitted alone and the fits are averaged";
    observer(Event::Note(note.to_owned()));
    if spec.fit.objective.coding() == Coding::Reference {
        cluster.census.check_references(&cluster.recipe)?;
    }
    if spec.validates()
        || spec.outputs.report.is_some()
        || spec.warm_start.is_some()
        || spec.max_time.is_some()
    {
        let problem = "--validate, --report, --warm-start and --max-time do not apply to hashed \
            columns on a cluster";
        return Err(Error::new(ErrorKind::Options, problem));
    }
    let (started, _locks, existing) = (Instant::now(), claim_outputs(spec)?, existing(spec)?);
    let is_whole = |rows| rows == cluster.census.rows || spec.rules.max_steps.is_some();
    let task = Task::Fit { spec: spec.on_part("").into(), hashed: cluster.census.hashed() };
    let (fitted, counts) = match cluster.ask(task)? {
        Returned::Average(average) if is_whole(average.rows()) => average.finish(),
        _ => return Err(executor::changed()),
    };
    counts.warn(observer);
    let reason = fitted.training.stop_reason.unwrap_or(StopReason::Averaged);
    let report = Report {
        rows_read: counts.read(),
        rows_used: counts.used,
        rows_skipped: counts.skipped(),
        epochs: fitted.training.epochs,
        hashed: fitted.hashed_summary().map_or(Vec::new(), |it| it.features),
        train_loss: Some(fitted.training.train_loss),
        rejected: (reason == StopReason::NotConverged).then_some(Rejection::NotConverged),
        seconds: started.elapsed().as_secs_f64(),
        ..Report::empty(1, reason)
    };
    let model = Model(fitted);
    let save = |path| publish(&model, existing.as_ref(), report.rejected, path, observer);
    let saved_at = spec.outputs.model.as_deref().map(save).transpose()?;
    Ok(Trained { model, report, saved_at })
}
