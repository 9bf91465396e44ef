//! What answers queries: threads, the cache around threads, or a cluster.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Allowance, GroupQuery, GroupSums};
use crate::encode::Terms;
use crate::error::Result;
use crate::event::Event;
use crate::model::{Fitted, Scored, Scorer};
use crate::solver::{Abilities, Alone, Crew, Share};
use crate::stats::{Answer, Query, RowSet};

pub trait Backend {
    /// Returns the backend's capabilities, which the solvers are built to suit.
    fn abilities(&self) -> Abilities;

    /// Returns how much of a pass these rows are.
    fn share(&self, rows: RowSet) -> Share;

    /// Answers `query`, going on from the caller's [`Partial`] answer, which it then leaves empty.
    /// The terms that it meets are added to the caller's.
    fn answer(&self, query: &Query, caller: &mut dyn Caller) -> Result<Reply>;

    /// Returns the threads that may help between passes, or while a solver is fed rows.
    fn crew(&self) -> &dyn Crew {
        &Alone
    }

    /// Returns the memory for the groups' fits and models.
    fn room_for_groups(&self) -> u64 {
        0
    }

    /// Returns the memory that a solver may take for a sparse factorisation.
    fn room_to_factorise(&self) -> Allowance;

    /// Scores the validation rows with each of the scorers, in one pass that leaves out the first
    /// `done` chunks. It hands `take` each chunk's scores in order, until `take` breaks.
    fn validate(
        &self,
        asked: ValidationRequest,
        done: usize,
        take: &mut dyn FnMut(Validated) -> Result<ControlFlow<()>>,
    ) -> Result<()>;
}

/// The run that is waiting for an answer. It holds the work so far, so that a checkpoint can too.
pub trait Caller {
    fn work(&mut self) -> (&mut Terms, &mut Partial);

    fn observe(&mut self, event: Event);

    /// Tells the caller that the work so far is consistent, and covers `rows` of the `total_rows`
    /// that are being read. The caller takes any kept rows, and breaks if the backend is to stop.
    fn merged(&mut self, rows: u64, total_rows: u64) -> Result<ControlFlow<()>>;
}

/// A backend's unfinished work. What was read ahead of the merge is no part of it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Partial {
    /// The backend's name for what is being summed, if that is not the query itself.
    pub bookmark: Option<String>,
    /// How many chunks have been merged.
    pub chunks: usize,
    pub answer: Answer,
    /// The memory that the caller needs for its hash tables, which grow as it takes rows.
    pub table_bytes: u64,
    /// The part of that which it needs only between passes, to solve in.
    pub solving_bytes: u64,
    /// What is to be summed for each group beside the query, and the sums so far. The caller takes them at the end.
    pub groups: Option<(Arc<GroupQuery>, GroupSums)>,
}

impl Partial {
    /// Takes the answer so far, and leaves all that was asked.
    pub fn take_answer(&mut self) -> Answer {
        (self.bookmark, self.chunks) = (None, 0);
        std::mem::take(&mut self.answer)
    }
}

pub enum Reply {
    Answered(Answer),
    /// The caller broke off.
    Interrupted,
    /// These features proved to have too many levels, so the run must start again and hash them.
    Outgrown(BTreeSet<usize>),
}

#[derive(Clone, Copy)]
pub struct ValidationRequest<'a> {
    pub scorers: &'a [Scorer],
    /// The fold of the training rows to score in place of the validation rows, and the one model that is scored on it.
    pub fold: Option<(usize, &'a Fitted)>,
}

/// The scores of one chunk of validation rows.
pub struct Validated {
    /// The chunk's score under each scorer.
    pub scores: Vec<Scored>,
    /// Whether the chunk has no training rows, so that no other pass counts its rows.
    pub is_apart: bool,
    /// The number of rows in all the chunks.
    pub total_rows: u64,
}
