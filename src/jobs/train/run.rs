//! What surrounds a training job: claiming its outputs, sorting its warnings, and the history and the report.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use super::Trained;
use super::gate::{self, Gate};
use super::job::Job;
use super::update::Earlier;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Observer};
use crate::exec::Spiller;
use crate::jobs::cluster::Cluster;
use crate::jobs::history;
use crate::jobs::report::{self, Night, Notes};
use crate::jobs::warnings::Warnings;
use crate::linalg::Paging;
use crate::outcome::Report;
use crate::source::{Frame, Host};
use crate::spec::{Machine, TrainOptions, TrainSpec};
use crate::store::{
    CheckpointFile, HistoryDir, Lock, Place, Store, check_replacing, clear_leftovers,
};
use crate::warning::WarningCode;

/// Fits a linear model or a GLM, and publishes it if the options name a path.
///
/// It goes on from a checkpoint if there is one for these options and files. If it is told to stop
/// or runs out of time, it writes one and returns an error of kind [`Stopped`](crate::ErrorKind::Stopped).
///
/// A fit that uses up the default epochs, or that the gate refuses, is not an error: its report
/// says why it was [`rejected`](Report::rejected), and it is saved as `PATH.rejected`.
pub fn train(options: &TrainOptions, on_event: impl FnMut(Event)) -> Result<Trained> {
    train_with(options, Vec::new(), on_event)
}

/// Works like [`train`], for inputs that may be `frames`.
pub fn train_with(
    options: &TrainOptions,
    frames: Vec<Arc<Frame>>,
    mut on_event: impl FnMut(Event),
) -> Result<Trained> {
    run(&options.resolve()?, &host(options, frames), None, &mut on_event)
}

/// Returns what the calling program gives a run: its tables in memory, and the flag that stops it.
pub fn host(options: &TrainOptions, frames: Vec<Arc<Frame>>) -> Host {
    Host { frames, stop: options.checkpoints.stop.clone(), ..Host::default() }
}

/// The places that a run may write to, once it has their locks.
pub struct Claimed {
    pub store: Store,
    pub model: Option<(Place, Lock)>,
    pub checkpoint: Option<CheckpointFile>,
    _checkpoint_lock: Option<Lock>,
    report: Option<Place>,
    history: Option<HistoryDir>,
    /// The places of the model, the checkpoint and the report.
    pub files: Vec<Place>,
}

impl Claimed {
    /// Takes the locks, and finds out now, not after hours, if an output can't be written.
    fn new(spec: &TrainSpec) -> Result<Self> {
        let (store, outputs) =
            (Store::new(spec.input.s3_instance_credentials, &spec.resources), &spec.outputs);
        let all = [&outputs.model, &outputs.checkpoint, &outputs.report]
            .map(|it| Some(store.at(it.as_ref()?)));
        let (files, [model, checkpoint, report]) =
            (Vec::from_iter(all.iter().flatten().cloned()), all);
        files.iter().try_for_each(Place::check_writable)?;
        // The page is written even if the run fails, before the inputs are known.
        report.iter().try_for_each(|it| check_replacing(it, "html", &["<"]))?;
        let history = outputs.history.as_ref().map(|it| HistoryDir(store.at(&it.0)));
        history.iter().try_for_each(HistoryDir::claim)?;
        let model = model.map(|it| Lock::take(&it).map(|lock| (it, lock))).transpose()?;
        let _checkpoint_lock = checkpoint.as_ref().map(Lock::take).transpose()?;
        for place in files.iter().filter(|it| !it.is_remote()) {
            clear_leftovers(&place.path);
            clear_leftovers(&place.beside("rejected").path);
        }
        Ok(Self {
            store,
            model,
            checkpoint: checkpoint.map(CheckpointFile::new),
            _checkpoint_lock,
            report,
            history,
            files,
        })
    }

    /// Returns the memory that it takes to write the outputs.
    pub fn bytes(&self) -> u64 {
        self.files
            .iter()
            .chain(self.history.iter().map(|it| &it.0))
            .map(Place::writing_bytes)
            .max()
            .unwrap_or(0)
    }
}

/// Replaces the last night's page if an output could not be claimed, unless another run is at work and will.
fn report_refusal(spec: &TrainSpec, error: &Error) {
    let store = Store::new(spec.input.s3_instance_credentials, &spec.resources);
    let page = spec
        .outputs
        .report
        .as_ref()
        .filter(|_| error.kind() != ErrorKind::Locked)
        .map(|it| store.at(it));
    if let Some(page) = page
        .filter(|it| error.path() != Some(&it.path) && check_replacing(it, "html", &["<"]).is_ok())
    {
        let _ = report::write(&page, spec, Err(error), &Notes::default());
    }
}

/// Runs a training job, and writes its report. With a `cluster`, the inputs are only a sample of
/// the rows.
pub fn run(
    spec: &TrainSpec,
    host: &Host,
    cluster: Option<&Cluster>,
    on_event: Observer,
) -> Result<Trained> {
    let started = Instant::now();
    let outputs = &Claimed::new(spec).inspect_err(|error| report_refusal(spec, error))?;
    let host =
        &Host { deadline: spec.max_time.and_then(|it| started.checked_add(it)), ..host.clone() };
    let (mut notes, warnings) = (Notes::default(), &Warnings::new(spec.warnings.clone()));
    let observer: Observer = &mut |event| on_event(warnings.sort(event));
    if let Some(place) = &outputs.report {
        // If this fails, so will the page at the end, which gives the warning.
        let _ = report::write_begun(place, spec);
    }
    let spiller = Spiller::new(&Machine::new(&spec.resources));
    let _paging = Paging::new(spiller.clone());
    let mut outcome =
        gate::existing(spec, outputs.model.as_ref().map(|it| &it.0)).and_then(|existing| {
            let existing = existing.as_ref();
            existing.iter().for_each(|it| warnings.recall(&it.0.vetting.warnings));
            let (gate, earlier) = (
                Gate::new(spec, existing)?,
                Earlier::load((spec, &outputs.store), existing, observer)?,
            );
            earlier
                .iter()
                .filter(|_| existing.is_none())
                .for_each(|it| warnings.recall(&it.model.0.vetting.warnings));
            // A checkpoint is of no use once the model beneath it has changed.
            let mut spec = spec.clone();
            spec.settings.extend(earlier.as_ref().map(|it| ("--update".to_owned(), it.identity())));
            earlier
                .iter()
                .flat_map(|it| &it.model.0.conventions)
                .for_each(|it| it.guide(&mut spec.input));
            spec.input.csv.null = spec.input.csv.null.or_else(|| gate.as_ref()?.null());
            let (spec, moves) = (&spec, Cell::new(0));
            Job {
                spec,
                host,
                outputs,
                warnings,
                spiller,
                cluster,
                started,
                existing,
                gate,
                earlier,
                moves,
            }
            .carry_out(&mut notes, observer)
        });
    let list_warnings = |outcome: &mut Result<Trained>| {
        let report: Option<&mut Report> =
            outcome.as_mut().map_or_else(|it| it.report_mut(), |it| Some(&mut it.report));
        report.into_iter().for_each(|it| it.warnings = warnings.given());
    };
    list_warnings(&mut outcome);
    history::record((spec, &outputs.store), &notes, &outcome, observer);
    if let Some(place) = &outputs.report {
        notes.nights = outputs.history.as_ref().map_or(Vec::new(), |it| it.skim(Night::of));
        notes.warnings = warnings.given().into_iter().map(|it| it.message).collect();
        if let Err(error) = report::write(place, spec, outcome.as_ref(), &notes) {
            // The model may be in place by now, which an error would imply that it is not.
            observer(WarningCode::NotWritten.says(error).into());
        }
    }
    list_warnings(&mut outcome);
    outcome
}
