//! A run from start to finish: the lock, resuming, checkpoints as it goes, and publishing.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::appraisal::{Appraisal, Appraiser};
use super::checkpoint::{self, Start};
use super::explain::explain;
use super::follow::Followed;
use super::gate::{self, Gate};
use super::inputs::{self, Candidates, Named, Selection};
use super::open::open;
use super::update::{self, Earlier};
use super::{Trained, outcome, publish, start};
use crate::encode::Reads;
use crate::error::{Count, Error, ErrorKind, Result, counted};
use crate::event::{Event, Observer};
use crate::exec::{Backend, Data, Reserved, Spiller, Threads};
use crate::fit::{Engine, State, Update};
use crate::jobs::cache::Cache;
use crate::jobs::cluster::Cluster;
use crate::jobs::history;
use crate::jobs::report::{self, Notes};
use crate::linalg::Paging;
use crate::model::{Fitted, Model, Scorer};
use crate::outcome::{Rejection, Report, StopReason};
use crate::paths::beside;
use crate::source::{Access, Found, Host, Skipped};
use crate::spec::{Machine, TrainOptions, TrainSpec};
use crate::stats::Binned;
use crate::store::{
    CheckpointFile, HistoryDir, Lock, Replacement, check_replacing, clear_leftovers,
};

/// A job that runs out of time after moving to other rows this often fails, so that someone is told.
const MOST_MOVES: u64 = 3;

/// Fits a linear model or a GLM, and publishes it if the options name a path.
///
/// It goes on from a checkpoint if there is one for these options and files. If it is told to stop
/// or runs out of time, it writes one and returns an error of kind [`ErrorKind::Stopped`].
///
/// A fit that uses up the default epochs, or that the gate refuses, is not an error: its report
/// says why it was [`rejected`](Report::rejected), and it is saved as `PATH.rejected`.
pub fn train(options: &TrainOptions, mut on_event: impl FnMut(Event)) -> Result<Trained> {
    let host = Host { stop: options.checkpoints.stop.clone(), ..Host::default() };
    run(&options.resolve()?, &host, None, &mut on_event)
}

/// Runs a training job, and writes its report. With a `cluster`, the inputs are only a sample of
/// the rows.
pub fn run(
    spec: &TrainSpec,
    host: &Host,
    cluster: Option<&Cluster>,
    on_event: Observer,
) -> Result<Trained> {
    let (started, _locks) = (Instant::now(), claim_outputs(spec)?);
    let host =
        &Host { deadline: spec.max_time.and_then(|it| started.checked_add(it)), ..host.clone() };
    let (mut notes, mut warnings) = (Notes::default(), Vec::new());
    let observer: Observer = &mut |event| {
        if let Event::Warning(warning) = &event {
            warnings.extend(spec.outputs.report.as_ref().map(|_| warning.clone()));
        }
        on_event(event);
    };
    if let Some(path) = &spec.outputs.report {
        // If this fails, so will the page at the end, which gives the warning.
        let _ = report::write_begun(path, spec);
    }
    let spiller = Spiller::new(&Machine::new(&spec.resources));
    let _paging = Paging::new(spiller.clone());
    let outcome = gate::existing(spec).and_then(|existing| {
        let (existing, checkpoints) =
            (existing.as_ref(), spec.outputs.checkpoint.clone().map(CheckpointFile::new));
        let (gate, earlier) =
            (Gate::new(spec, existing)?, Earlier::load(spec, existing, observer)?);
        // A checkpoint is of no use once the model beneath it has changed.
        let mut spec = spec.clone();
        spec.settings.extend(earlier.as_ref().map(|it| ("--update".to_owned(), it.identity())));
        earlier
            .iter()
            .flat_map(|it| &it.model.0.conventions)
            .for_each(|it| it.guide(&mut spec.input));
        spec.input.csv.null = spec.input.csv.null.or_else(|| gate.as_ref()?.null());
        Job {
            spec: &spec,
            host,
            spiller,
            cluster,
            started,
            checkpoints,
            existing,
            gate,
            earlier,
            moves: Cell::new(0),
        }
        .carry_out(&mut notes, observer)
    });
    history::record(spec, std::mem::take(&mut notes.files), &outcome, observer);
    if let Some(path) = &spec.outputs.report
        && let Err(error) =
            report::write(path, spec, outcome.as_ref(), &Notes { warnings, ..notes })
    {
        // The model may be in place by now, so this is a warning: an error would imply that it is
        // not.
        on_event(Event::Warning(error.to_string()));
    }
    outcome
}

/// Returns the paths of the model, the checkpoint and the report.
fn outputs(spec: &TrainSpec) -> impl Iterator<Item = PathBuf> {
    [spec.outputs.model.clone(), spec.outputs.checkpoint.clone(), spec.outputs.report.clone()]
        .into_iter()
        .flatten()
}

/// Takes the locks, and finds out now, not after hours, if an output can't be written.
fn claim_outputs(spec: &TrainSpec) -> Result<Vec<Lock>> {
    outputs(spec).try_for_each(|path| Replacement::new(&path).map(drop))?;
    // The page is written even if the run fails, before the inputs are known.
    spec.outputs.report.iter().try_for_each(|path| check_replacing(path, "html", &["<"]))?;
    spec.outputs.history.iter().try_for_each(|(folder, _)| HistoryDir(folder).claim())?;
    let guarded = || outputs(spec).filter(|path| Some(path) != spec.outputs.report.as_ref());
    let locks = guarded().map(|path| Lock::take(&path)).collect::<Result<_>>()?;
    for path in outputs(spec) {
        clear_leftovers(&path);
        clear_leftovers(&beside(&path, "rejected"));
    }
    Ok(locks)
}

struct Job<'a> {
    spec: &'a TrainSpec,
    host: &'a Host,
    spiller: Spiller,
    cluster: Option<&'a Cluster>,
    started: Instant,
    checkpoints: Option<CheckpointFile>,
    /// The model that is to be replaced.
    existing: Option<&'a Model>,
    gate: Option<Gate<'a>>,
    /// The model that is learnt on top of.
    earlier: Option<Earlier<'a>>,
    /// See [`Start::moves`].
    moves: Cell<u64>,
}

impl Job<'_> {
    fn carry_out(&self, notes: &mut Notes, observer: Observer) -> Result<Trained> {
        let mut access = super::access(self.spec, self.spec.input.filters.clone(), self.host);
        if let Some(wants) = self.gate.as_ref().map(Gate::wants) {
            access.wants.follow(&wants);
            access.wants.also(wants);
        }
        self.earlier.iter().for_each(|it| access.wants.follow(&it.wants()));
        let stopped = |files: usize, error: Error| match error.kind() {
            ErrorKind::Stopped if error.report().is_none() => self
                .stopped(Report::empty(files, self.reason_to_stop().unwrap_or(StopReason::Signal))),
            _ => error,
        };
        let named = inputs::find(self.spec, &access, observer).map_err(|it| stopped(0, it))?;
        self.refuse_overwriting(&named.files)?;
        Skipped::retrying(&self.spec.input, observer, |skipped, observer| {
            let candidates = Candidates { named: &named, earlier: self.earlier.as_ref() };
            let outcome =
                self.begin(candidates, access.clone(), skipped, observer).and_then(|begun| {
                    match begun {
                        Some((start, data, followed)) => {
                            self.attempt(start, (&data, &followed), notes, observer)
                        }
                        None => self.leave_unchanged(&named, observer),
                    }
                });
            outcome.map_err(|it| stopped(named.files.len(), it))
        })
    }

    fn attempt(
        &self,
        start: Start,
        (data, followed): (&Data, &[Followed]),
        notes: &mut Notes,
        observer: Observer,
    ) -> Result<Trained> {
        let spec = self.spec;
        let files = data.catalog.files.iter().filter(|_| spec.outputs.history.is_some());
        notes.files = files.map(|it| it.found().path.display().to_string()).collect();
        self.gate.iter().try_for_each(|gate| gate.check(data))?;
        let machine = Machine::new(&spec.resources);
        let threads = Threads::new(
            data,
            &[spec.fit],
            spec.order,
            machine.clone(),
            self.reserved(),
            observer,
        )?;
        let cache = spec.cache.as_ref().map(|it| Cache::open(it, spec, &threads)).transpose()?;
        let executors = self.cluster.map(|cluster| cluster.backend(&threads));
        let backend: &dyn Backend = match (&cache, &executors) {
            (Some(cache), _) => cache,
            (None, Some(executors)) => executors,
            (None, None) => &threads,
        };
        let earlier = self.earlier.as_ref().map(|it| &it.model.0);
        let update = spec.update.as_ref().map(|it| Update { earlier, discount: it.discount });
        let engine = Engine { update, ..super::engine(spec, data, backend, self.host) };

        let (resumed, has_moved) = (start.checkpoint().is_some(), matches!(start, Start::Moved(_)));
        self.moves.set(start.moves());
        let discarded =
            if let Start::Discarded(reason) = &start { Some(reason.clone()) } else { None };
        let mut state = match start {
            Start::Resumed(checkpoint) => start::resumed(*checkpoint, &engine, observer),
            Start::Moved(checkpoint) => start::moved(
                *checkpoint,
                start::afresh(spec, &engine, cache.as_ref(), observer)?,
                &engine,
            ),
            Start::Fresh | Start::Discarded(_) => {
                start::afresh(spec, &engine, cache.as_ref(), observer)?
            }
        };
        let ended = self.fit(&engine, &mut state, observer);
        notes.history.clone_from(&state.fits[0].history);
        if ended.as_ref().is_err_and(|it| it.kind() == ErrorKind::Stopped) {
            // A request was given up, which leaves the state as it was after the last chunk.
            self.save(data, &state)?;
        }
        ended?;

        let report = |model: Option<&Model>, reason| Report {
            resumed,
            checkpoint_discarded: discarded.clone(),
            ..outcome::report(data, &state, model, reason)
        };
        let (Some(reason), Some(mut model)) =
            (state.fits[0].stop, state.fits[0].best.clone().map(Model))
        else {
            let reason = self.reason_to_stop().unwrap_or(StopReason::Signal);
            if has_moved && reason == StopReason::MaxTime && self.moves.get() >= MOST_MOVES {
                return Err(Error::new(
                    ErrorKind::Limit,
                    format!(
                        "the job may never finish: its files or filters have changed {} times before it could, and each time its pass begins again; give a longer --max-time, or keep the files until it has ended",
                        self.moves.get(),
                    ),
                ));
            }
            return Err(self.stopped(report(None, reason)));
        };
        if update.is_some() {
            let inputs = update::learnt_inputs(&threads, self.earlier.as_ref(), followed)?;
            model.0.posterior = engine
                .summarise(&state, inputs, machine.memory_limit, observer)
                .inspect_err(|_| _ = self.save(data, &state))?
                .map(Arc::new);
        }
        let appraisal = match update.is_some() == model.0.posterior.is_some() {
            true => self.appraise(&threads, cache.as_ref(), &model.0, observer)?,
            false => None,
        };
        let Some(appraisal) = appraisal else {
            self.save(data, &state)?;
            return Err(self.stopped(report(None, StopReason::Signal)));
        };
        machine.remark_on_spill(self.spiller.spilled_bytes(), observer);
        data.catalog.check_unchanged(true)?;
        if let Some(cache) = &cache {
            cache.close(state.fits[0].optimum(&state.facts), observer)?;
        }
        let mut report = report(Some(&model), reason);
        explain(spec, &state, &model.0, &report, observer);

        self.judge(&appraisal, &mut report, observer);
        notes.calibration = appraisal.calibration;
        notes.diff = self
            .existing
            .filter(|_| spec.outputs.report.is_some())
            .map(|it| it.0.diff(&model.0, false));
        self.publish(model, report, observer).inspect_err(|_| {
            // If this save succeeds, the next run has only to publish. If not, the first error is
            // the one to report.
            let _ = self.save(data, &state);
        })
    }

    /// Ends an update that has no new rows, with the model that it began from.
    fn leave_unchanged(&self, named: &Named, observer: Observer) -> Result<Trained> {
        let model = self.earlier.as_ref().expect("only an update passes over files").model.clone();
        observer(Event::Note(
            "there is nothing new to learn, so the model is unchanged".to_owned(),
        ));
        let training = &model.0.training;
        let report = Report {
            converged: training.converged,
            hashed: model.0.hashed_summary().map_or(Vec::new(), |it| it.features),
            train_loss: Some(training.train_loss),
            rejected: (training.stop_reason == Some(StopReason::NotConverged))
                .then_some(Rejection::NotConverged),
            tables: named.tables.iter().map(|it| it.version()).collect(),
            ..Report::empty(
                named.files.len(),
                training.stop_reason.unwrap_or(StopReason::Converged),
            )
        };
        if self.existing.is_some_and(|it| *it == model) {
            self.remove_checkpoint(observer);
            return Ok(Trained { model, report, saved_at: self.spec.outputs.model.clone() });
        }
        if let Some(gate) = &self.gate {
            return Err(Error::data(
                "there is nothing new to learn, and so nothing for the gate to compare it with",
            )
            .in_file(gate.path));
        }
        self.publish(model, report, observer)
    }

    /// Returns the memory that the job holds beside its fit.
    fn reserved(&self) -> Reserved {
        let mut reserved =
            if self.spec.cache.is_some() { Cache::RESERVED } else { Reserved::default() };
        reserved.bytes += self.existing.map_or(0, |it| it.0.bytes());
        if let Some(Earlier { model, .. }) = &self.earlier {
            // A discount is applied to a copy of the earlier sums.
            let is_copied = self.spec.update.as_ref().is_some_and(|it| it.discount != 1.0);
            let copies = u64::from(self.existing != Some(model)) + u64::from(is_copied);
            reserved.bytes += copies * model.0.bytes();
        }
        if self.spec.outputs.report.is_some() {
            reserved.result = 2 * Binned::BYTES;
            reserved.bytes += reserved.result;
        }
        reserved
    }

    fn publish(&self, model: Model, mut report: Report, observer: Observer) -> Result<Trained> {
        let save = |path| publish(&model, self.existing, report.rejected, path, observer);
        let saved_at = self.spec.outputs.model.as_deref().map(save).transpose()?;
        self.remove_checkpoint(observer);
        report.seconds = self.started.elapsed().as_secs_f64();
        Ok(Trained { model, report, saved_at })
    }

    /// Makes the pass for the gate and the report, or returns `None` if the run is told to stop.
    /// `max_time` is ignored here, as this pass can't be resumed.
    fn appraise(
        &self,
        threads: &Threads,
        cache: Option<&Cache>,
        model: &Fitted,
        observer: Observer,
    ) -> Result<Option<Appraisal>> {
        let (data, gate) = (threads.data, self.gate.as_ref());
        let gate = gate.filter(|_| model.training.validation_loss.is_some());
        let scorer =
            self.spec.outputs.report.as_ref().map(|_| Scorer::new(model, Reads::Everything));
        // A run with a cache draws on its last file alone, so as to read no others.
        let training = cache.map_or(&data.training[..], Cache::last_file);
        let must_stop = || self.host.stop.load(Ordering::Relaxed);
        let outcome =
            Appraiser { data, model, gate, scorer, training }.run(threads, &must_stop, observer);
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Data) {
            // Every later run would finish the checkpoint on the same rows, and fail alike.
            self.remove_checkpoint(observer);
        }
        outcome
    }

    /// Decides whether the model is rejected.
    fn judge(&self, appraisal: &Appraisal, report: &mut Report, observer: Observer) {
        let previous = appraisal.existing.loss();
        let most = previous.zip(self.spec.max_loss_increase).map(|(loss, by)| loss * (1.0 + by));
        report.previous_validation_loss = previous.filter(|loss| loss.is_finite());
        report.min_validation_rows = gate::min_validation_rows(self.spec, self.gate.as_ref());
        report.rejected = match report.validation_loss.zip(most) {
            _ if report.stop_reason == StopReason::NotConverged => Some(Rejection::NotConverged),
            _ if report.rows_held_out < report.min_validation_rows => Some(Rejection::TooFewRows),
            _ if report
                .validation_loss
                .zip(self.spec.max_loss)
                .is_some_and(|(loss, most)| loss > most) =>
            {
                Some(Rejection::LossTooHigh)
            }
            Some((loss, most)) if loss > most => Some(Rejection::LossIncreased),
            _ => None,
        };
        if let Some(gate) = self.gate.as_ref().filter(|_| appraisal.rows_seen > 0) {
            observer(Event::Warning(format!(
                "the existing model {} was trained on {} of the {}, so the gate favours it",
                gate.path.display(),
                Count(appraisal.rows_seen),
                counted(appraisal.existing.rows, "validation row"),
            )));
        }
    }

    fn remove_checkpoint(&self, observer: Observer) {
        if let Some(Err(error)) = self.checkpoints.as_ref().map(CheckpointFile::remove) {
            observer(Event::Warning(error.to_string()));
        }
    }

    /// Returns how the run begins and its rows, or `None` for an update that has no new ones.
    fn begin(
        &self,
        files: Candidates,
        access: Access,
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<Option<(Start, Data, Vec<Followed>)>> {
        let spec = self.spec;
        let (start, mut selection) = match &self.checkpoints {
            Some(file) => {
                checkpoint::resume(file, spec, (files, access.clone()), skipped, observer)?
            }
            None => {
                if let Some(left) = spec
                    .outputs
                    .unused_checkpoint
                    .clone()
                    .map(CheckpointFile::new)
                    .filter(CheckpointFile::exists)
                {
                    observer(Event::Warning(format!(
                        "leaving {}, which a run without --no-checkpoint would finish and publish",
                        left.path().display()
                    )));
                }
                (Start::Fresh, Selection::new(files, access.clone(), skipped, observer)?)
            }
        };
        let (covered, guards) =
            (selection.inputs.len(), (self.gate.as_ref(), self.earlier.as_ref()));
        let has_passed_over = selection.passed_over > 0;
        if has_passed_over && selection.inputs.iter().all(|it| it.identity.validates) {
            return Ok(None);
        }
        let followed = std::mem::take(&mut selection.followed);
        let data = open(spec, selection, guards, skipped, observer)?;
        if has_passed_over && !update::has_rows(&data)? {
            return Ok(None);
        }
        // A folder that was added can change the type of a column, and a file can go bad unchanged.
        match start.checkpoint() {
            Some(checkpoint)
                if !checkpoint::has_features(checkpoint, &data.recipe.features)
                    || (matches!(start, Start::Resumed(_)) && data.identities.len() < covered) =>
            {
                drop(data);
                let start = Start::discarded(
                    "its files no longer give the same columns".to_owned(),
                    observer,
                );
                let mut selection = Selection::new(files, access, skipped, observer)?;
                let followed = std::mem::take(&mut selection.followed);
                Ok(Some((start, open(spec, selection, guards, skipped, observer)?, followed)))
            }
            _ => Ok(Some((start, data, followed))),
        }
    }

    fn refuse_overwriting(&self, inputs: &[Found]) -> Result<()> {
        for path in outputs(self.spec) {
            if path.canonicalize().is_ok_and(|it| inputs.iter().any(|input| input.identity() == it))
            {
                return Err(Error::io(&path, "write there", "it is one of the inputs"));
            }
        }
        Ok(())
    }

    /// Trains to the end, or until the run must stop, and saves checkpoints on the way.
    fn fit(&self, engine: &Engine, state: &mut State, observer: Observer) -> Result<()> {
        let mut saved_at = Instant::now();
        // Saving from here lets the workers read on meanwhile.
        let mut pause = |state: &State| {
            self.spiller.check()?;
            let stopping = self.reason_to_stop().is_some() && !state.is_finished();
            if stopping || saved_at.elapsed() >= self.spec.checkpoint_every {
                self.save(engine.data, state)?;
                saved_at = Instant::now();
            }
            Ok(stopping)
        };
        let ended = engine.run(state, observer, &mut pause);
        // A lost page can make the fit fail in other ways too, and is then the cause to report.
        self.spiller.check().and(ended)
    }

    fn reason_to_stop(&self) -> Option<StopReason> {
        if self.host.stop.load(Ordering::Relaxed) {
            return Some(StopReason::Signal);
        }
        self.spec
            .max_time
            .filter(|&most| self.started.elapsed() >= most)
            .map(|_| StopReason::MaxTime)
    }

    fn save(&self, data: &Data, state: &State) -> Result<()> {
        self.checkpoints
            .iter()
            .try_for_each(|file| checkpoint::save(file, self.spec, data, state, self.moves.get()))
    }

    fn stopped(&self, mut report: Report) -> Error {
        report.seconds = self.started.elapsed().as_secs_f64();
        let next = if self.checkpoints.is_some() { "; run the same command to go on" } else { "" };
        Error::new(ErrorKind::Stopped, format!("{}{next}", report.stop_reason)).with_report(report)
    }
}
