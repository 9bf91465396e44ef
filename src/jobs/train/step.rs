//! One step: plan its chunks, have the workers sum them, merge the sums and update the solver.

use std::collections::BTreeSet;
use std::hash::Hasher;
use std::ops::ControlFlow::{self, Break, Continue};

use twox_hash::XxHash3_64;

use super::state::State;
use super::tally::{Kept, Tally, Task, Wanted};
use super::{Pause, Trainer, memory};
use crate::encode::{Adopted, Limits};
use crate::error::{Result, counted, listed};
use crate::event::{Event, Observer, Progress, Stage};
use crate::exec::{Chunk, plan};
use crate::fit::LossPoint;
use crate::random::{Purpose, Random};
use crate::solver::{Coverage, Solver, Span};
use crate::spec;
use crate::stats::{Curvature, Request};

/// `sgd` and `newton` mostly end within this many epochs, and filling the cache costs about as much as
/// one. With hashed columns they take more, so it is filled sooner.
const UNCACHED_EPOCHS: (u64, u64) = (4, 1);

enum Gathered {
    Some,
    Paused,
    /// These features proved to have too many levels.
    Outgrown(BTreeSet<usize>),
}

impl Trainer<'_> {
    /// Breaks if `pause` asks to, with the step still under way.
    pub(super) fn step(
        &self,
        state: &mut State,
        observer: Observer,
        pause: Pause,
    ) -> Result<ControlFlow<()>> {
        if self.options.cluster.is_some() && state.solver.span() == Span::Growing {
            // A cluster's passes are whole.
            state.solver.restart_epoch();
        }
        state.hand_over_guess();
        let span = state.solver.span();
        let steps = self.steps(span, state.epochs);
        let start = steps[..state.pass.steps].iter().map(Vec::len).sum();
        let (end, order) = (start + steps[state.pass.steps].len(), steps.concat());
        let rows = plan::total_rows(&order[start..end]);
        let mut request = state.solver.request(rows, plan::total_rows(&order), &state.layout);
        request.wants_moments = state.moments.is_none();
        self.keep_decoded(span, state);

        if state.pass.merged == 0 && matches!(span, Span::Whole | Span::Survey) {
            self.answer_from_cluster(state, &mut request, observer)?;
            if self.answer_from_cache(state, &request, observer, pause)?.is_break() {
                return Ok(Break(()));
            }
        }
        while state.pass.merged < end {
            let is_precise = matches!(request.curvature, Curvature::Precise);
            self.make_room(state, is_precise, observer)?;
            match self.gather(state, &order, end, &request, observer, pause)? {
                Gathered::Some => {}
                Gathered::Paused => return Ok(Break(())),
                Gathered::Outgrown(features) => {
                    self.outgrow(state, features, observer);
                    return Ok(Continue(()));
                }
            }
            if matches!(span, Span::MiniBatches | Span::Online)
                && self.rules.out_of_steps(state.steps())
            {
                state.layout = state.terms.layout();
                return self.end_epoch(state).map(Continue);
            }
        }

        let coverage = match (start, end == order.len()) {
            (0, true) => Coverage::Whole,
            (_, true) => Coverage::LastPart,
            (_, false) => Coverage::Part,
        };
        state.layout = state.terms.layout();
        let mut sums = std::mem::take(&mut state.pass.step);
        sums.grow(state.layout.terms);
        state.pass.moments.grow(state.layout.terms);
        if span != Span::Sample && coverage != Coverage::Part {
            self.keep_first_pass(state)?;
        }
        state.hand_over_guess();
        let moments = state.moments.as_ref().unwrap_or(&state.pass.moments);
        state.solver.step(&request, sums, coverage, &self.problem(&state.layout, moments))?;
        state.pass.steps += 1;
        match span {
            Span::Sample | Span::Survey => state.pass = Default::default(),
            _ if coverage != Coverage::Part || self.rules.out_of_steps(state.steps()) => {
                self.end_epoch(state)?;
            }
            _ => {
                let epochs = state.epochs as f64 + end as f64 / order.len() as f64;
                let point = |train| LossPoint { epochs, train, validation: None };
                state.history.extend(state.pass.loss().map(point));
            }
        }
        Ok(Continue(()))
    }

    /// Stands for everything that gives `state`'s position its meaning.
    pub(super) fn plan_hash(&self, state: &State) -> u64 {
        let steps = match state.review {
            Some(_) => vec![self.data.validation_chunks()],
            None => self.steps(state.solver.span(), state.epochs),
        };
        let mut hasher = XxHash3_64::with_seed(memory::shuffled_chunks(&self.data) as u64);
        for step in steps {
            let ends = step.iter().flat_map(|chunk| [chunk.rows.start, chunk.rows.end]);
            ends.chain([step.len() as u64]).for_each(|it| hasher.write(&it.to_le_bytes()));
        }
        hasher.finish()
    }

    /// The chunks of each step in this pass.
    fn steps(&self, span: Span, epoch: u64) -> Vec<Vec<Chunk>> {
        let mut random = Random::new(self.options.order.seed, Purpose::ChunkOrder, epoch, 0);
        let mut order = self.data.training.clone();
        match span {
            _ if !self.options.order.shuffle => {}
            Span::Sample | Span::Growing | Span::Online => {
                order = plan::shuffle_runs(&order, &mut random);
            }
            Span::MiniBatches => random.shuffle(&mut order),
            // A sum over every row is the same in any order.
            Span::Survey | Span::Whole => {}
        }
        match span {
            Span::Sample | Span::Growing => plan::growing_steps(&order, self.options.order.shuffle),
            Span::Online => vec![plan::taking_turns(&order, self.options.order.shuffle)],
            Span::Survey | Span::Whole | Span::MiniBatches => vec![order],
        }
    }

    fn keep_decoded(&self, span: Span, state: &State) {
        let last_epoch = self.options.rules.epochs.is_some_and(|epochs| state.epochs + 1 >= epochs);
        let is_gd = self.options.fit.solver() == spec::Solver::Gd;
        let uncached =
            if state.terms.hashed().is_empty() { UNCACHED_EPOCHS.0 } else { UNCACHED_EPOCHS.1 };
        match span {
            Span::Sample => self.data.cache_up_to(memory::sample_bytes(&self.data)),
            Span::Growing if state.pass.steps > 0 => self.data.clear_cache(),
            _ if self.cache.is_some() => self.data.clear_cache(),
            Span::Survey if is_gd => self.data.cache_up_to(self.pipeline.budget().cache),
            _ if last_epoch || (state.epochs < uncached && !is_gd) => {
                self.data.cache_up_to(0);
            }
            _ => self.data.cache_up_to(self.pipeline.budget().cache),
        }
    }

    pub(super) fn limits(&self) -> Limits {
        let advice = match self.options.fit.solver() {
            spec::Solver::Sgd => "",
            spec::Solver::Newton | spec::Solver::Gd => " (--solver sgd hashes such columns)",
        };
        let hashes = self.options.fit.solver() == spec::Solver::Sgd;
        Limits { levels: self.options.columns.max_levels, hashes, advice }
    }

    pub(super) fn task<'t>(
        &'t self,
        state: &State,
        request: &'t Request,
        wanted: Wanted,
    ) -> Task<'t> {
        Task {
            data: &self.data,
            request,
            guess: state.sums_at_guess().cloned(),
            terms: state.terms.clone(),
            limits: self.limits(),
            room: self.room.get().terms,
            seed: self.options.order.seed,
            wanted,
            memos: Default::default(),
        }
    }

    /// Merges the step's chunks up to `end`. It may stop short, and is then called again.
    fn gather(
        &self,
        state: &mut State,
        order: &[Chunk],
        end: usize,
        request: &Request,
        observer: Observer,
        pause: Pause,
    ) -> Result<Gathered> {
        let span = state.solver.span();
        let wanted = match &state.solver {
            Solver::Gd(gd) if span == Span::MiniBatches => Wanted::Rows(gd.origins().to_vec()),
            _ if span == Span::Online => Wanted::Examples,
            _ => Wanted::Sums,
        };
        let usual_bytes = memory::usual_bytes(&state.terms, request, &wanted, &self.data);
        let task = self.task(state, request, wanted);
        let stage =
            if span.is_in_epoch() { Stage::Epoch(state.epochs + 1) } else { Stage::Preparing };
        let total_rows = plan::total_rows(if span == Span::Sample { &order[..end] } else { order });
        let has_loss = span == Span::Online || (span.is_in_epoch() && !request.coef.is_empty());

        let first = state.pass.merged;
        let mut window = Kept::default();
        let mut gathered = Gathered::Some;
        let merge = |_: &Chunk, tally: Tally| {
            let renumber = match state.terms.adopt(&tally.findings, task.limits)? {
                Adopted::Terms(renumber) if state.terms.count() <= task.room => renumber,
                Adopted::Terms(_) | Adopted::Stale => return Ok(Break(())),
                Adopted::Outgrown(features) => {
                    gathered = Gathered::Outgrown(features);
                    return Ok(Break(()));
                }
            };
            let pass = &mut state.pass;
            pass.step.merge(&tally.sums, &renumber);
            pass.moments.merge(&tally.sums.moments, &renumber);
            pass.counts.merge(&tally.counts);
            pass.merged += 1;
            if let Wanted::Sums = task.wanted {
                pass.as_read.merge_gradient(&tally.sums, &renumber);
            } else {
                window.append(tally.kept, &renumber);
                if !self.is_due(state, end) {
                    return Ok(Continue(()));
                }
                self.feed(state, std::mem::take(&mut window))?;
            }
            let (rows, loss) = (state.pass.counts.read(), state.pass.loss().filter(|_| has_loss));
            observer(Event::Progress(Progress { stage, rows, total_rows, loss }));
            if self.rules.out_of_steps(state.steps()) {
                return Ok(Break(()));
            }
            if pause(state)? {
                gathered = Gathered::Paused;
                return Ok(Break(()));
            }
            Ok(Continue(()))
        };
        let chunks = &order[first..end];
        self.pipeline.run(chunks, usual_bytes, |chunk, cursor| task.tally(chunk, cursor), merge)?;
        Ok(gathered)
    }

    /// Starts again, with these features hashed too.
    fn outgrow(&self, state: &mut State, features: BTreeSet<usize>, observer: Observer) {
        if state.solver.span().is_in_epoch() {
            observer(Event::Note(format!(
                "starting again after {}, as these have passed --max-levels: {}",
                counted(state.pass.counts.read(), "row"),
                listed(features.iter().map(|&at| &state.terms.features[at].name)),
            )));
        }
        let hashed = state.terms.hashed() | &features;
        *state = State {
            guess: state.guess.take(),
            ..State::hashing(hashed, 0, self.options, &self.data)
        };
    }
}
