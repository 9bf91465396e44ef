//! A job from its files to its model: resuming, checkpoints as it goes, the gate and publishing.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::appraisal::{Appraisal, Appraiser};
use super::checkpoint::{self, Resumption};
use super::explain::explain;
use super::follow::Followed;
use super::gate::Gate;
use super::inputs::{self, Candidates, Named, Selection};
use super::open::{Sources, open};
use super::publish::{publish, warn_of_changes};
use super::run::Claimed;
use super::update::{self, Earlier};
use super::verdict::judge;
use super::vet::Vetter;
use super::{Trained, outcome, start};
use crate::encode::Reads;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Observer};
use crate::exec::{Backend, Data, Reserved, Spiller, Threads};
use crate::fit::{Engine, State, Update};
use crate::jobs::cache::Cache;
use crate::jobs::cluster::Cluster;
use crate::jobs::report::Notes;
use crate::jobs::warnings::Warnings;
use crate::model::{Fitted, Model, Scorer};
use crate::outcome::{Finding, Rejection, Report, StopReason};
use crate::paths::resolved;
use crate::source::{Access, Found, Host, Skipped};
use crate::spec::{Machine, TrainSpec};
use crate::stats::Binned;
use crate::store::{CheckpointFile, Place};
use crate::warning::WarningCode;

/// A job that runs out of time after moving to other rows this often fails, so that someone is told.
const MOST_MOVES: u64 = 3;

pub struct Job<'a> {
    pub spec: &'a TrainSpec,
    pub host: &'a Host,
    pub outputs: &'a Claimed,
    pub warnings: &'a Warnings,
    pub spiller: Spiller,
    pub cluster: Option<&'a Cluster>,
    pub started: Instant,
    /// The model that is to be replaced.
    pub existing: Option<&'a Model>,
    pub gate: Option<Gate<'a>>,
    /// The model that is learnt on top of.
    pub earlier: Option<Earlier<'a>>,
    /// See [`Start::moves`].
    pub moves: Cell<u64>,
}

impl Job<'_> {
    pub fn carry_out(&self, notes: &mut Notes, observer: Observer) -> Result<Trained> {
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
        self.warnings.begin_attempts();
        Skipped::retrying(&self.spec.input, observer, |skipped, observer| {
            self.warnings.void_attempt();
            let candidates = Candidates { named: &named, earlier: self.earlier.as_ref() };
            let outcome =
                self.begin(candidates, access.clone(), skipped, observer).and_then(|begun| {
                    match begun {
                        Some((start, data, followed)) => {
                            self.attempt(start, (&data, &followed), notes, observer)
                        }
                        None => self.leave_unchanged(&named, notes, observer),
                    }
                });
            outcome.map_err(|it| stopped(named.files.len(), it))
        })
    }

    fn attempt(
        &self,
        start: Resumption,
        (data, followed): (&Data, &[Followed]),
        notes: &mut Notes,
        observer: Observer,
    ) -> Result<Trained> {
        let spec = self.spec;
        let files = data.catalog.files.iter().filter(|_| spec.outputs.history.is_some());
        notes.files = files.map(|it| it.found().path.display().to_string()).collect();
        notes.conditions = Some(data.conditions.clone());
        self.gate.iter().try_for_each(|gate| gate.check(data))?;
        self.warnings.check()?;
        let machine = Machine::new(&spec.resources);
        let threads = Threads::new(
            data,
            &[spec.fit],
            spec.order,
            machine.clone(),
            self.reserved(data),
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

        let (resumed, has_moved) =
            (start.checkpoint().is_some(), matches!(start, Resumption::Moved(_)));
        self.moves.set(start.moves());
        let discarded =
            if let Resumption::Discarded(reason) = &start { Some(reason.clone()) } else { None };
        let mut state = match start {
            Resumption::Resumed(checkpoint) => start::resumed(*checkpoint, &engine, observer),
            Resumption::Moved(checkpoint) => start::moved(
                *checkpoint,
                start::afresh((spec, &self.outputs.store), &engine, cache.as_ref(), observer)?,
                &engine,
            ),
            Resumption::Fresh | Resumption::Discarded(_) => {
                start::afresh((spec, &self.outputs.store), &engine, cache.as_ref(), observer)?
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
        let (Some(reason), Some(mut model)) = (
            state.fits[0].stop.filter(|_| state.is_finished()),
            state.fits[0].best.clone().map(Model),
        ) else {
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
        let Some(mut appraisal) = appraisal else {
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

        report.findings = self.vet(data, &mut model.0)?;
        judge((spec, data), self.gate.as_ref(), &mut appraisal, &mut report, observer)
            // Every later run would finish the checkpoint on the same rows, and fail alike.
            .inspect_err(|_| self.remove_checkpoint(observer))?;
        model.0.vetting.warnings = self.warnings.standing(spec.is_gated());
        notes.calibration = appraisal.calibration;
        notes.diff = self
            .existing
            .filter(|_| spec.outputs.report.is_some())
            .map(|it| it.0.diff(&model.0, false));
        self.publish(model, report, notes, observer).inspect_err(|error| {
            // If this save succeeds, the next run has only to publish. If not, the first error is
            // the one to report.
            if error.kind() == ErrorKind::Io {
                let _ = self.save(data, &state);
            }
        })
    }

    /// Under the gate, checks the data and returns what is found. It gives `model` what later checks will need.
    fn vet(&self, data: &Data, model: &mut Fitted) -> Result<Vec<Finding>> {
        // On a cluster the rows at hand are only a sample.
        let Some(profiler) = data.profiler.as_ref().filter(|_| self.cluster.is_none()) else {
            return Ok(Vec::new());
        };
        let (taken, live) =
            (profiler.taken(), self.earlier.as_ref().map(|it| &it.model).or(self.existing));
        let (is_gated, is_update) = (self.spec.is_gated(), self.spec.update.is_some());
        if !(is_gated || is_update) {
            return Ok(Vec::new());
        }
        // An update that starts cold owes nothing to the model that it replaces.
        let live = live.filter(|_| !is_update || self.earlier.is_some()).map(|it| &it.0);
        let lost = self
            .gate
            .iter()
            .filter(|_| self.spec.columns.has_others())
            .flat_map(|it| it.lost_columns(data));
        Vetter::new(data, &taken.profiles, live, is_update).vet(
            is_gated,
            &Vec::from_iter(lost),
            &mut model.vetting,
        )
    }

    /// Ends an update that has no new rows, with the model that it began from.
    fn leave_unchanged(
        &self,
        named: &Named,
        notes: &mut Notes,
        observer: Observer,
    ) -> Result<Trained> {
        let earlier = self.earlier.as_ref().expect("only an update passes over files");
        earlier.check_response(&self.spec.columns)?;
        let model = earlier.model.clone();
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
            self.warnings.check()?;
            self.remove_checkpoint(observer);
            return Ok(Trained { model, report, saved_at: self.spec.outputs.model.clone() });
        }
        if let Some(gate) = &self.gate {
            return Err(Error::data(
                "there is nothing new to learn, and so nothing for the gate to compare it with",
            )
            .in_file(gate.path));
        }
        self.publish(model, report, notes, observer)
    }

    /// Returns the memory that the job holds beside its fit.
    fn reserved(&self, data: &Data) -> Reserved {
        let mut reserved =
            if self.spec.cache.is_some() { Cache::RESERVED } else { Reserved::default() };
        reserved.bytes += self.existing.map_or(0, |it| it.0.bytes());
        reserved.bytes +=
            self.outputs.bytes() + data.profiler.as_ref().map_or(0, |it| it.bytes(data));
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

    fn publish(
        &self,
        model: Model,
        mut report: Report,
        notes: &mut Notes,
        observer: Observer,
    ) -> Result<Trained> {
        let (place, is_rejected) = (self.outputs.model.as_ref(), report.rejected.is_some());
        if let Some((existing, (place, _))) = self.existing.zip(place).filter(|_| !is_rejected) {
            warn_of_changes(existing, &model, &place.path, observer);
        }
        let save = |place| publish(&model, self.existing, is_rejected, place, observer);
        let saved = self.warnings.check().and_then(|()| place.map(save).transpose());
        if !saved.as_ref().is_err_and(|it| it.kind() == ErrorKind::Io) {
            self.remove_checkpoint(observer);
        }
        let saved_at = match saved {
            Ok(saved_at) => saved_at,
            Err(error) => {
                notes.unpublished = Some(model);
                return Err(error);
            }
        };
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
        let outcome = threads.complete_profiles(&must_stop).and_then(|is_whole| match is_whole {
            true => {
                Appraiser { data, model, gate, scorer, training }.run(threads, &must_stop, observer)
            }
            false => Ok(None),
        });
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Data) {
            // Every later run would finish the checkpoint on the same rows, and fail alike.
            self.remove_checkpoint(observer);
        }
        outcome
    }

    fn remove_checkpoint(&self, observer: Observer) {
        if let Some(Err(error)) = self.outputs.checkpoint.as_ref().map(CheckpointFile::remove) {
            observer(WarningCode::CheckpointLeft.says(error).into());
        }
    }

    /// Returns how the run begins and its rows, or `None` for an update that has no new ones.
    fn begin(
        &self,
        files: Candidates,
        access: Access,
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<Option<(Resumption, Data, Vec<Followed>)>> {
        let spec = self.spec;
        let (start, mut selection) = match &self.outputs.checkpoint {
            Some(file) => {
                checkpoint::resume(file, spec, (files, access.clone()), skipped, observer)?
            }
            None => {
                if let Some(left) = spec
                    .outputs
                    .unused_checkpoint
                    .as_ref()
                    .map(|it| CheckpointFile::new(self.outputs.store.at(it)))
                    .filter(CheckpointFile::exists)
                {
                    observer(WarningCode::CheckpointLeft.says(format!("leaving {}, which a run without --no-checkpoint would finish and publish",
                        left.path().display())).into());
                }
                (Resumption::Fresh, Selection::new(files, access.clone(), skipped, observer)?)
            }
        };
        let (covered, guards) = (
            selection.inputs.len(),
            Sources {
                gate: self.gate.as_ref(),
                earlier: self.earlier.as_ref(),
                remote: self.cluster.map(|it| &it.route as _),
            },
        );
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
                    || (matches!(start, Resumption::Resumed(_))
                        && data.identities.len() < covered) =>
            {
                drop(data);
                self.warnings.void_attempt();
                let start = Resumption::discarded(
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
        for Place { path, .. } in &self.outputs.files {
            let (own, may_exist) = (resolved(path), path.exists() || path.starts_with("s3://"));
            if may_exist && inputs.iter().any(|input| input.identity() == own) {
                return Err(Error::io(path, "write there", "it is one of the inputs"));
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
        self.outputs
            .checkpoint
            .iter()
            .try_for_each(|file| checkpoint::save(file, self.spec, data, state, self.moves.get()))
    }

    fn stopped(&self, mut report: Report) -> Error {
        report.seconds = self.started.elapsed().as_secs_f64();
        let next =
            if self.outputs.checkpoint.is_some() { "; run the same command to go on" } else { "" };
        Error::new(ErrorKind::Stopped, format!("{}{next}", report.stop_reason)).with_report(report)
    }
}
