//! The backend that reads the files on this machine's threads.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use super::groups::{GroupParts, GroupQuery};
use super::helpers::Helpers;
use super::memory::{self, Memory, Room};
use super::pipeline::return_freed_memory;
use super::plan::{self, Step};
use super::row_cache::RowCache;
use super::{
    Allowance, Backend, Caller, Chunk, Data, Pipeline, Product, Reply, Reserved, Summer, Validated,
    ValidationRequest,
};
use crate::encode::{Adopted, Encoded, Findings, Memos, Part, Terms};
use crate::error::{Result, counted};
use crate::event::{Event, Observer};
use crate::filter::FilterOutcome;
use crate::model::Scored;
use crate::solver::{Abilities, Crew, Share};
use crate::source::Cursor;
use crate::spec::{FitSpec, Machine, RowOrder};
use crate::stats::{Accumulator, Answer, Counts, GramKind, Query, Request, RowSet};
use crate::sync::lock;

pub struct Threads<'a> {
    pub data: &'a Data,
    pipeline: Pipeline,
    helpers: Helpers,
    order: RowOrder,
    memory: Memory<'a>,
    /// What the pipeline's budget allows for.
    room: Cell<Room>,
    rows: RowCache,
}

/// A worker's answer for one chunk. Its terms are numbered as in `findings`.
struct ChunkAnswer {
    answer: Answer,
    findings: Findings,
    groups: GroupParts,
}

impl<'a> Threads<'a> {
    /// Starts as many workers as the memory limit has room for, beside `fits` and `reserved`.
    pub fn new(
        data: &'a Data,
        fits: &[FitSpec],
        order: RowOrder,
        machine: Machine,
        reserved: Reserved,
        observer: Observer,
    ) -> Result<Self> {
        let memory = Memory::new(data, fits, machine, reserved);
        let room = memory.first_room()?;
        let pipeline = Pipeline::new(memory.budget(room, observer)?)?;
        let helpers = Helpers::new(pipeline.budget().workers);
        Ok(Self {
            data,
            pipeline,
            helpers,
            order,
            memory,
            room: room.into(),
            rows: RowCache::default(),
        })
    }

    /// Merges the sums of `chunks` into the caller's partial answer, in order, and calls `merged`
    /// after each. It breaks with the reply to give if it could not go on to the end.
    pub fn scan(
        &self,
        mut chunks: &[Chunk],
        query: &Query,
        caller: &mut dyn Caller,
        mut merged: impl FnMut(&Chunk, &mut dyn Caller) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<Reply>> {
        // The workers start again whenever a chunk's sums prove void.
        while !chunks.is_empty() {
            self.make_room(query, caller)?;
            // The workers get a copy, so that the merge can add to the original.
            let (terms, most_terms) = (caller.work().0.clone(), self.room.get().terms);
            let groups = caller.work().1.groups.as_ref().map(|it| it.0.clone());
            let usual_bytes = memory::usual_bytes(self.data, &terms, query);
            let worker = Worker {
                data: self.data,
                rows: &self.rows,
                seed: self.order.seed,
                terms,
                query,
                groups: groups.as_deref(),
                most_terms,
                memos: Mutex::default(),
            };
            let (mut done, mut reply) = (0, None);
            let merge = |chunk: &Chunk, ChunkAnswer { answer, findings, groups }| {
                let (terms, partial) = caller.work();
                match terms.adopt(&findings, self.data.limits)? {
                    Adopted::Terms(renumber) if terms.count() <= most_terms => {
                        partial.answer.merge(answer, &renumber)
                    }
                    Adopted::Terms(_) | Adopted::Stale => return Ok(Break(())),
                    Adopted::Outgrown(features) => {
                        reply = Some(Reply::Outgrown(features));
                        return Ok(Break(()));
                    }
                }
                if let Some((query, sums)) = &mut partial.groups {
                    sums.merge(groups, query)?;
                }
                (partial.chunks, done) = (partial.chunks + 1, done + 1);
                let flow = merged(chunk, caller)?;
                reply = flow.is_break().then_some(Reply::Interrupted);
                let is_cramped =
                    self.room.get().table.is_some_and(|it| caller.work().1.table_bytes > it.bytes);
                Ok(if is_cramped { Break(()) } else { flow })
            };
            // A solver may work in the memory that the workers have between passes.
            let hand_over = || (self.room.get().solving_bytes > 0).then(return_freed_memory);
            hand_over();
            let ended = self.pipeline.run(
                chunks,
                usual_bytes,
                |chunk, cursor| worker.sum(chunk, cursor),
                merge,
            );
            hand_over();
            match ended {
                Err(error) if error.is_outgrown() => {
                    self.pipeline.start_again(&self.data.catalog);
                    self.room.set(self.room.get().emptied());
                    self.make_room(query, caller).map_err(|it| it.blaming(&error))?;
                }
                ended => ended?,
            }
            if let Some(reply) = reply {
                return Ok(Break(reply));
            }
            chunks = &chunks[done..];
        }
        Ok(Continue(()))
    }

    /// Shares out the memory again if the budget does not allow for `query` with the caller's
    /// terms. Fails if the memory limit is too small for them.
    pub fn make_room(&self, query: &Query, caller: &mut dyn Caller) -> Result<()> {
        let (terms, partial) = caller.work();
        let count = terms.count() as u64;
        let Some((room, budget)) = self.memory.widen(self.room.get(), terms, query, partial)?
        else {
            return Ok(());
        };
        if budget.workers < self.pipeline.budget().workers {
            caller.observe(Event::Note(format!(
                "with {}{}, the memory limit has room for {}",
                counted(count, "coefficient"),
                if room.table.is_some() { " and a table of levels" } else { "" },
                counted(budget.workers as u64, "thread"),
            )));
        }
        if budget.cache == 0 {
            self.rows.clear();
        }
        self.pipeline.narrow(budget);
        self.room.set(room);
        Ok(())
    }

    /// Runs `work` on each chunk in parallel, and `merge` on the products in order.
    pub fn run<T: Product>(
        &self,
        chunks: &[Chunk],
        usual_bytes: u64,
        work: impl Fn(&Chunk, &mut Cursor) -> Result<T> + Sync,
        merge: impl FnMut(&Chunk, T) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let replan = || {
            self.rows.clear();
            self.memory.budget(self.room.get(), &mut |_| {})
        };
        self.pipeline.run_adapting((&self.data.catalog, chunks), usual_bytes, replan, work, merge)
    }

    /// Reads the chunks that no pass has given to the profiler. Returns false if `must_stop` ends that early.
    pub fn complete_profiles(&self, must_stop: &dyn Fn() -> bool) -> Result<bool> {
        let (data, rows, mut is_whole) = (self.data, &self.rows, true);
        let Some(profiler) = &data.profiler else { return Ok(true) };
        for (part, mut chunks) in
            [(Part::Training, data.training.clone()), (Part::Validation, data.validation_chunks())]
        {
            chunks.retain(|chunk| profiler.begin(chunk, part).is_some());
            self.rows.clear();
            let read = |chunk: &Chunk, cursor: &mut Cursor| {
                rows.read(data, chunk, part, cursor, |_| Ok(()))
            };
            self.run(&chunks, 0, read, |_, _| {
                is_whole &= !must_stop();
                Ok(if is_whole { Continue(()) } else { Break(()) })
            })?;
        }
        Ok(is_whole)
    }

    /// Frees the encoded rows that have been cached.
    pub fn forget_rows(&self) {
        self.rows.clear();
    }

    fn plan_keeping_rows(&self, query: &Query) {
        match query.rows {
            RowSet::Sample => self.rows.keep_up_to(memory::sample_bytes(self.data)),
            RowSet::MiniBatch(1..) if !(query.will_repeat && self.pipeline.budget().cache > 0) => {
                self.rows.clear()
            }
            _ if query.will_repeat => self.rows.keep_up_to(self.pipeline.budget().cache),
            _ => self.rows.keep_up_to(0),
        }
    }

    /// Returns whether this many chunks end a group that a solver fed with `rows` takes at once.
    fn is_whole(&self, rows: RowSet, chunks: usize) -> bool {
        match rows {
            RowSet::Shuffled { .. } => chunks.is_multiple_of(memory::shuffled_chunks(self.data)),
            // The sample has a chunk from each half of the order.
            RowSet::InTurns => chunks > usize::from(self.order.shuffle),
            RowSet::Sample | RowSet::MiniBatch(_) | RowSet::All => true,
        }
    }
}

impl Backend for Threads<'_> {
    fn abilities(&self) -> Abilities {
        let rows = plan::total_rows(&self.data.training);
        Abilities {
            mini_batches: true,
            feeds_rows: true,
            precision: true,
            thinning: true,
            rows,
            keeps_sums: false,
        }
    }

    fn crew(&self) -> &dyn Crew {
        &self.helpers
    }

    fn room_for_groups(&self) -> u64 {
        self.memory.room_for_groups()
    }

    fn room_to_factorise(&self) -> Allowance {
        self.memory.room_to_factorise()
    }

    fn share(&self, rows: RowSet) -> Share {
        Step::new(rows, &self.data.training, self.order).share()
    }

    fn answer(&self, query: &Query, caller: &mut dyn Caller) -> Result<Reply> {
        self.plan_keeping_rows(query);
        let step = Step::new(query.rows, &self.data.training, self.order);
        let (chunks, done) = (step.chunks(), caller.work().1.chunks);
        let total_rows =
            plan::total_rows(if query.rows == RowSet::Sample { chunks } else { &step.pass });
        let mut rows = plan::total_rows(&step.pass[..step.places.start + done]);
        let was_sparse = is_sparse(query, caller.work().0);
        let merged = |chunk: &Chunk, caller: &mut dyn Caller| {
            rows += chunk.len();
            if is_sparse(query, caller.work().0) != was_sparse {
                return Ok(Break(()));
            }
            match caller.work().1.chunks {
                done if done == chunks.len() || self.is_whole(query.rows, done) => {
                    caller.merged(rows, total_rows)
                }
                _ => Ok(Continue(())),
            }
        };
        Ok(match self.scan(&chunks[done..], query, caller, merged)? {
            // The two forms of a Gram matrix round differently. Were the form to depend on which
            // levels a worker happened to know, a resumed run would not give the same bytes.
            Break(Reply::Interrupted) if is_sparse(query, caller.work().0) != was_sparse => {
                let partial = caller.work().1;
                partial.take_answer();
                partial.groups.iter_mut().for_each(|it| it.1 = Default::default());
                self.answer(query, caller)?
            }
            Break(reply) => reply,
            Continue(()) => Reply::Answered(caller.work().1.take_answer()),
        })
    }

    fn validate(
        &self,
        asked: ValidationRequest,
        done: usize,
        take: &mut dyn FnMut(Validated) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (data, rows, scorers, fold) =
            (self.data, &self.rows, asked.scorers, asked.fold.map(|it| it.0));
        let (part, chunks) = match fold {
            Some(_) => (Part::Training, data.training.clone()),
            None => (Part::Validation, data.validation_chunks()),
        };
        let total_rows = plan::total_rows(&chunks);
        let score = |chunk: &Chunk, cursor: &mut Cursor| {
            let mut scores = vec![Scored::default(); scorers.len()];
            let counts = rows.read(data, chunk, part, cursor, |encoded| {
                let Some(encoded) = &encoded.of_fold(fold, true) else { return Ok(()) };
                scores
                    .iter_mut()
                    .zip(scorers)
                    .for_each(|(it, scorer)| it.add(scorer, encoded, |_| {}));
                Ok(())
            })?;
            scores.iter_mut().for_each(|scored| scored.counts = counts);
            Ok(Validated { scores, is_apart: !chunk.outcome.has(FilterOutcome::KEPT), total_rows })
        };
        let usual_bytes = Scored::BYTES * scorers.len() as u64;
        self.run(&chunks[done..], usual_bytes, score, |_, validated| take(validated))
    }
}

/// Returns whether `query` wants a Gram matrix that, with these terms, is not full.
fn is_sparse(query: &Query, terms: &Terms) -> bool {
    let is_over = |it: &Request| terms.count() > it.most_full(1 + terms.centres.len());
    query.requests.iter().any(|it| !matches!(it.gram, GramKind::None) && is_over(it))
}

/// All that the workers share while they answer a query.
struct Worker<'a> {
    data: &'a Data,
    rows: &'a RowCache,
    seed: u64,
    terms: Terms,
    query: &'a Query,
    groups: Option<&'a GroupQuery>,
    /// The most terms that there is memory to sum. Past that, a chunk only finds its terms.
    most_terms: usize,
    /// Each thread's memos, from one chunk to the next.
    memos: Mutex<HashMap<ThreadId, Memos>>,
}

impl Worker<'_> {
    fn sum(&self, chunk: &Chunk, cursor: &mut Cursor) -> Result<ChunkAnswer> {
        let (limits, thread, first_row) =
            (self.data.limits, thread::current().id(), chunk.rows.start);
        let ordinal = first_row / self.data.catalog.reading.batch_rows as u64;
        let mut summer = Summer::new(&self.terms, self.query, self.seed, first_row, ordinal);
        summer.binder.memos = Some(lock(&self.memos).remove(&thread).unwrap_or_default());
        if limits.hashes {
            summer.binder.most_levels = limits.levels;
        }
        let mut batches = Vec::new();
        let counts = self.rows.read(self.data, chunk, Part::Training, cursor, |encoded| {
            let Some(encoded) = &encoded.of_fold(self.query.without_fold, false) else {
                return Ok(());
            };
            batches.extend(self.groups.map(|_| Encoded::clone(encoded)));
            summer.add(encoded, |binder| {
                binder.check(limits)?;
                Ok(binder.count() <= self.most_terms && binder.findings.outgrown.is_empty())
            })
        })?;
        let (findings, memos) = summer.binder.finish();
        lock(&self.memos).insert(thread, memos);
        let groups = self.groups.map(|it| it.sum(batches)).transpose()?.unwrap_or_default();
        Ok(ChunkAnswer { answer: Answer { counts, ..summer.answer }, findings, groups })
    }
}

impl Product for ChunkAnswer {
    fn bytes(&self) -> usize {
        self.answer.bytes() + self.findings.bytes() + self.groups.bytes()
    }
}

impl Product for Counts {
    fn bytes(&self) -> usize {
        0
    }
}

impl Product for Validated {
    fn bytes(&self) -> usize {
        Scored::BYTES as usize * self.scores.len()
    }
}
