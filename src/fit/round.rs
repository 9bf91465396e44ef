//! One round: join the fits' requests into a query, have it answered, and update each fit.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::AtomicBool;

use super::state::Pass;
use super::summary::Summed;
use super::watch::SolveWatch;
use super::{Engine, Fit, LossPoint, Pause, State};
use crate::design::CONSTANT;
use crate::encode::{Binder, Terms};
use crate::error::{Count, Error, ErrorKind, Result, counted, listed};
use crate::event::{Event, Observer, Progress, Stage};
use crate::exec::{Caller, Partial, Reply};
use crate::solver::{Coverage, Share};
use crate::stats::{Accumulator, Answer, MOST_CLASSES, Query, Request, RowSet, Sums, same_terms};

struct Round<'a> {
    engine: &'a Engine<'a>,
    state: &'a mut State,
    /// The places of the fits that the query serves, in the order of its requests.
    members: Vec<usize>,
    query: &'a Query,
    observer: Observer<'a>,
    pause: Pause<'a>,
    /// `Some` if `max_steps` has cut the epoch short, holding whether every row had been read.
    cut: Option<bool>,
}

impl Engine<'_> {
    /// Serves every fit that wants `rows`. It breaks if `pause` asks to, with the step under way.
    pub(super) fn round(
        &self,
        rows: RowSet,
        state: &mut State,
        observer: Observer,
        pause: Pause,
    ) -> Result<ControlFlow<()>> {
        let is_member = |&at: &usize| state.fits[at].rows_wanted(state.pass.steps) == Some(rows);
        let (members, share) =
            (Vec::from_iter((0..state.fits.len()).filter(is_member)), self.backend.share(rows));
        let query = Query {
            rows,
            without_fold: state.fold(),
            wants_moments: state.wants_moments(),
            will_repeat: state.refits.is_some()
                || state.groups.passes > 1
                || members.iter().any(|&at| state.fits[at].will_repeat(&self.rules)),
            requests: members.iter().map(|&at| self.request(at, state, &share)).collect(),
        };
        state.note_table_bytes();
        if rows == RowSet::All && state.pass.partial.groups.is_none() {
            state.pass.partial.groups =
                self.ask_of_groups(&mut state.groups)?.map(|it| (it.into(), Default::default()));
        }
        let mut round =
            Round { engine: self, state, members, query: &query, observer, pause, cut: None };
        let reply = match round.state.pass.answer.take() {
            Some(answer) => Reply::Answered(answer),
            None => self.backend.answer(&query, &mut round)?,
        };
        match (reply, round.cut) {
            (Reply::Answered(answer), _) => {
                let flow = round.update(answer, &share)?;
                drop(query);
                state.fits.iter_mut().for_each(|fit| fit.solver.commit());
                return Ok(flow);
            }
            (Reply::Interrupted, Some(is_complete)) => round.cut_short(is_complete)?,
            (Reply::Interrupted, None) => return Ok(Break(())),
            (Reply::Outgrown(features), _) => round.start_again(features),
        }
        Ok(Continue(()))
    }
}

impl Engine<'_> {
    fn request(&self, at: usize, State { fits, facts, .. }: &mut State, share: &Share) -> Request {
        let mut request = fits[at].request(&facts.terms, share);
        if self.update.is_some() {
            let null = facts.moments.as_ref().map(|it| fits[at].problem(it).null_intercept());
            Summed::widen(&mut request, null);
        }
        request
    }
}

impl Round<'_> {
    /// Adds the earlier nights' rows to the sums of a pass that is ending, and keeps any that could serve
    /// for the next night.
    fn add_past(&mut self, all_sums: &mut [Sums]) {
        let State { facts, fits, pass, .. } = &mut *self.state;
        if let Some(past) = facts.past.as_ref().filter(|_| facts.moments.is_none()) {
            pass.moments.merge(past.moments.clone(), &same_terms(past.coef.len()));
        }
        for ((&at, request), sums) in self.members.iter().zip(&self.query.requests).zip(all_sums) {
            if let Some(past) = facts.past.as_ref().filter(|_| request.keep.is_none()) {
                past.add_to(
                    sums,
                    request,
                    &Binder::new(&facts.terms).coef(request),
                    &fits[at].layout,
                );
            }
            let is_wanted = self.engine.update.is_some() && self.query.rows == RowSet::All;
            fits[at].last = is_wanted.then(|| Summed::new(request, sums)).flatten();
        }
    }

    /// Updates each fit. If a signal cuts a solve short, it puts the state back as it was, with the
    /// answer in it, and breaks.
    fn update(&mut self, answer: Answer, share: &Share) -> Result<ControlFlow<()>> {
        let groups = self.state.pass.partial.groups.take();
        let State { facts, fits, pass, .. } = &*self.state;
        // A solver that is fed its rows has no long solve, and a copy of it would be large.
        let can_stop = self.query.requests.iter().all(|request| request.keep.is_none());
        let backup = can_stop.then(|| {
            let answer = Answer {
                moments: answer.moments.clone(),
                sums: answer.sums.clone(),
                kept: Vec::new(),
                ..answer
            };
            let pass = Pass {
                moments: pass.moments.clone(),
                partial: Partial::default(),
                answer: Some(answer),
                ..*pass
            };
            (pass, facts.moments.is_none(), Vec::from_iter(fits.iter().map(Fit::backup)))
        });
        let in_epoch = Vec::from_iter(
            self.members.iter().copied().filter(|&at| self.state.fits[at].span().is_in_epoch()),
        );
        let (mut all_sums, is_sample) =
            (self.add_to_pass(answer), self.query.rows == RowSet::Sample);
        let is_last = share.coverage != Coverage::Part;
        if is_last && !is_sample {
            self.add_past(&mut all_sums);
            self.keep_first_pass(true)?;
        }
        all_sums.iter().try_for_each(|it| self.check_classes(it, is_last && !is_sample))?;
        all_sums.iter().try_for_each(|it| self.check_folds(it))?;
        let State { facts, fits, pass, .. } = &mut *self.state;
        let moments = facts.moments.as_ref().unwrap_or(&pass.moments);
        let (room, never) = (self.engine.backend.room_to_factorise(), AtomicBool::new(false));
        let stop = if can_stop { self.engine.stop } else { &never };
        let watch = SolveWatch::new(self.observer, stop, room.bytes);
        let mut updates = self.members.iter().zip(&self.query.requests).zip(all_sums);
        let updated = updates.try_for_each(|((&at, request), sums)| {
            fits[at].update(
                request,
                sums,
                share.coverage,
                (&facts.terms, moments),
                (&watch, self.engine.backend.crew()),
            )
        });
        if let Some(bytes) = watch.wanted.get() {
            return Err(room.refuse(bytes));
        }
        if let Some((earlier, is_first_pass, backups)) = backup.filter(|_| watch.is_abandoned()) {
            (*pass, *fits) = (earlier, backups);
            pass.partial.groups = groups;
            facts.moments.take_if(|_| is_first_pass);
            (self.pause)(self.state)?;
            return Ok(Break(()));
        }
        updated?;
        pass.steps += 1;
        if let Some((asked, sums)) = groups {
            self.engine.update_groups(&mut self.state.groups, &asked, sums);
        }
        if is_sample {
            self.state.pass = Pass::default();
        } else if is_last || self.is_out_of_steps() {
            self.end_pass(&in_epoch, is_last)?;
        } else {
            for &at in &in_epoch {
                let fit = &mut self.state.fits[at];
                let epochs = fit.epochs as f64 + share.done;
                fit.history.extend(fit.as_read.loss().map(|train| LossPoint {
                    epochs,
                    train,
                    validation: None,
                }));
            }
        }
        Ok(Continue(()))
    }

    fn cut_short(&mut self, is_complete: bool) -> Result<()> {
        let partial = std::mem::take(&mut self.state.pass.partial);
        self.add_to_pass(partial.answer);

        for &at in &self.members {
            self.state.fits[at].refresh_layout(&self.state.facts.terms);
        }
        self.end_pass(&self.members.clone(), is_complete)
    }

    /// Adds the rows' counts and moments to the pass, and returns each request's sums.
    fn add_to_pass(&mut self, mut answer: Answer) -> Vec<Sums> {
        let (pass, terms) = (&mut self.state.pass, self.state.facts.terms.count());
        answer.make_room_for(self.members.len());
        answer.grow(terms);
        answer.sums.iter_mut().for_each(Sums::total_folds);
        pass.counts.merge(&answer.counts);
        pass.moments.merge(answer.moments, &same_terms(terms));
        answer.sums
    }

    /// Ends the pass, and the epochs of the fits `in_epoch`.
    fn end_pass(&mut self, in_epoch: &[usize], is_complete: bool) -> Result<()> {
        self.engine.data.catalog.check_unchanged(false)?;
        self.keep_first_pass(is_complete)?;
        let State { facts, fits, pass, .. } = &mut *self.state;
        let moments = facts.moments.as_ref().unwrap_or(&pass.moments);
        in_epoch.iter().for_each(|&at| fits[at].end_epoch(&facts.terms, moments));
        *pass = Pass::default();
        Ok(())
    }

    /// If this pass is the first, keeps what it learnt of the data, or refuses data that can't be
    /// fitted. Only a pass that `is_complete` can tell that no row has some target or level.
    fn keep_first_pass(&mut self, is_complete: bool) -> Result<()> {
        let (State { facts, fits, pass, .. }, data) = (&mut *self.state, self.engine.data);
        // The pass's moments are gone once they have been kept.
        if facts.moments.is_some() && (!self.query.wants_moments || pass.moments.terms.is_empty()) {
            return Ok(());
        }
        if facts.moments.is_some() {
            (pass.counts.singleton, pass.counts.used) =
                (pass.counts.used - pass.moments.rows, pass.moments.rows);
            facts.is_recounted = true;
        }
        if pass.counts.used == 0 {
            return Err(data.no_rows(&pass.counts));
        }
        for objective in fits.iter().map(|fit| fit.spec.objective).filter(|_| is_complete) {
            data.recipe.response.check_variety(objective.loss, &pass.moments.terms[CONSTANT])?;
        }
        if is_complete && self.query.without_fold.is_none() {
            facts.terms.check_references()?;
        }
        facts.terms.find_largest(&pass.moments);
        (facts.moments, facts.counts) = (Some(std::mem::take(&mut pass.moments)), pass.counts);
        Ok(())
    }

    /// Refuses too many classes, and too few if `sums` are of `every_row`.
    fn check_classes(&self, sums: &Sums, every_row: bool) -> Result<()> {
        let labels = &sums.class_counts.0;
        let (kind, problem) = match labels.keys().next() {
            _ if labels.len() > MOST_CLASSES => (
                ErrorKind::Limit,
                format!("has more than {} classes, which is the limit", Count(MOST_CLASSES as u64)),
            ),
            Some(label) if every_row && labels.len() == 1 => (
                ErrorKind::Data,
                format!("is {label:?} in every training row, so there is nothing to fit"),
            ),
            _ => return Ok(()),
        };
        Err(Error::new(kind, problem).in_column(&self.engine.data.recipe.response.target.name()))
    }

    /// Refuses folds of which only one has rows.
    fn check_folds(&self, sums: &Sums) -> Result<()> {
        match sums.folds.folds.iter().filter(|it| it.0.totals.weight > 0.0).count() {
            1 => Err(Error::data(
                "every training row is in one fold, so no penalty can be chosen; give it a number, or other --folds",
            )),
            _ => Ok(()),
        }
    }

    /// Starts the run again, with these features hashed too.
    fn start_again(&mut self, features: BTreeSet<usize>) {
        let terms = &self.state.facts.terms;
        if self.query.rows != RowSet::Sample {
            (self.observer)(Event::Note(format!(
                "starting again after {}, as these have passed --max-levels: {}",
                counted(self.state.counts_in_pass().read(), "row"),
                listed(features.iter().map(|&at| &terms.features[at].name)),
            )));
        }
        let fresh = self.engine.state_with(terms.hashed() | &features, self.state.refits.take());
        let earlier = std::mem::replace(self.state, fresh).fits;
        self.state
            .fits
            .iter_mut()
            .zip(earlier)
            .for_each(|(fit, earlier)| fit.keep_start_of(earlier, self.engine.earlier().is_some()));
    }

    fn is_out_of_steps(&self) -> bool {
        self.members.iter().all(|&at| self.engine.rules.out_of_steps(self.state.fits[at].steps()))
    }

    /// Hands on the rows that the fits asked to keep, and returns whether any did ask.
    fn feed(&mut self) -> Result<bool> {
        let State { facts, fits, pass, .. } = &mut *self.state;
        if self.query.requests.iter().all(|request| request.keep.is_none()) {
            return Ok(false);
        }
        let Partial { chunks, answer, .. } = &mut pass.partial;
        answer.make_room_for(self.members.len());
        answer.moments.grow(facts.terms.count());
        let moments = facts.moments.as_ref().unwrap_or(&answer.moments);
        for (&at, rows) in self.members.iter().zip(&mut answer.kept) {
            fits[at].feed(
                std::mem::take(rows),
                *chunks,
                facts,
                moments,
                (&self.engine.rules, self.engine.backend.crew()),
            )?;
        }
        Ok(true)
    }

    /// Returns the stage that the first of the fits is in, and its mean loss in the epoch so far.
    fn standing(&self) -> (Stage, Option<f64>) {
        let Some((&first, request)) = self.members.first().zip(self.query.requests.first()) else {
            return (Stage::Epoch(self.state.groups.passes + 1), None);
        };
        let fit = &self.state.fits[first];
        if !fit.span().is_in_epoch() {
            return (Stage::Preparing, None);
        }
        let Partial { bookmark, answer, .. } = &self.state.pass.partial;
        let (before, step) = (&fit.as_read, answer.sums.first().map(|sums| &sums.totals));
        let loss = match step {
            _ if request.keep.is_some() => before.loss(),
            Some(step) if bookmark.is_none() && !request.coef.is_empty() && step.weight > 0.0 => {
                let [earlier, now] = [before, step].map(|it| it.reported.unwrap_or(it.deviance));
                Some((earlier + now) / (before.weight + step.weight))
            }
            _ => None,
        };
        (Stage::Epoch(fit.epochs + 1), loss)
    }
}

impl Caller for Round<'_> {
    fn work(&mut self) -> (&mut Terms, &mut Partial) {
        (&mut self.state.facts.terms, &mut self.state.pass.partial)
    }

    fn observe(&mut self, event: Event) {
        (self.observer)(event);
    }

    fn merged(&mut self, rows: u64, total_rows: u64) -> Result<ControlFlow<()>> {
        self.state
            .pass
            .partial
            .answer
            .sums
            .iter()
            .try_for_each(|it| self.check_classes(it, false))?;
        let has_fed = self.feed()?;
        self.state.note_table_bytes();
        let (stage, loss) = self.standing();
        self.observe(Event::Progress(Progress { stage, rows, total_rows, loss }));
        if has_fed && self.is_out_of_steps() {
            self.cut = Some(rows == total_rows);
            return Ok(Break(()));
        }
        Ok(if (self.pause)(self.state)? { Break(()) } else { Continue(()) })
    }
}
