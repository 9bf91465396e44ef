//! A worker's job: answering the solver's request for one chunk.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use super::data::Data;
use crate::design::{Examples, Rows};
use crate::encode::{Binder, Counts, Findings, Limits, Memos, Part, Terms, WarmStart};
use crate::error::Result;
use crate::exec::{Chunk, Product};
use crate::loss::Outcomes;
use crate::random::{Purpose, Random};
use crate::source::Cursor;
use crate::stats::{Request, Sums};
use crate::sync::lock;

/// What a solver wants of each batch.
pub enum Wanted {
    Sums,
    /// And its rows, with their numeric columns measured from these origins.
    Rows(Vec<f64>),
    /// Its rows, and of the sums only the moments.
    Examples,
}

/// All that the workers share during a step.
pub struct Task<'a> {
    pub data: &'a Data,
    pub request: &'a Request,
    /// In place of the request's coefficients.
    pub guess: Option<WarmStart>,
    /// A copy, so that the merge can add to the original.
    pub terms: Terms,
    pub limits: Limits,
    /// The most terms that there is memory to sum. Past that, a chunk only finds its terms.
    pub room: usize,
    pub seed: u64,
    pub wanted: Wanted,
    /// Each worker's, from one chunk to the next.
    pub memos: Mutex<HashMap<ThreadId, Memos>>,
}

/// Each batch, in the form that the solver wants.
#[derive(Default)]
pub struct Kept {
    pub rows: Vec<(Rows, Outcomes)>,
    pub examples: Vec<(Examples, Outcomes)>,
}

impl Kept {
    /// Adds `other`, whose term i is this one's term `renumber[i]`.
    pub fn append(&mut self, mut other: Self, renumber: &[usize]) {
        let columns = other.examples.iter_mut().flat_map(|(examples, _)| &mut examples.coded);
        for term in columns.filter(|it| !it.is_hashed).flat_map(|it| &mut it.places) {
            *term = renumber[*term as usize] as u32;
        }
        self.rows.extend(other.rows);
        self.examples.extend(other.examples);
    }
}

pub struct Tally {
    /// Numbered as in `findings`.
    pub sums: Sums,
    pub findings: Findings,
    pub counts: Counts,
    pub kept: Kept,
}

impl Task<'_> {
    pub fn tally(&self, chunk: &Chunk, cursor: &mut Cursor) -> Result<Tally> {
        let mut binder = Binder::new(&self.terms);
        binder.memos = Some(lock(&self.memos).remove(&thread::current().id()).unwrap_or_default());
        binder.codes_all = matches!(self.wanted, Wanted::Examples);
        if self.limits.hashes {
            binder.most_levels = self.limits.levels;
        }
        let mut random = Random::new(self.seed, Purpose::Thinning, 0, chunk.rows.start);
        let mut ordinal = chunk.rows.start / self.data.catalog.reading.batch_rows as u64;
        let (mut sums, mut kept) = (Sums::default(), Kept::default());
        let (mut request, mut revision) = (Cow::Borrowed(self.request), None);
        let counts = self.data.read(chunk, Part::Training, cursor, |encoded| {
            let ((mut batch, coded), outcomes) = (binder.bind(encoded), &encoded.outcomes);
            binder.check(self.limits)?;
            let terms = binder.count();
            if terms > self.room || !binder.findings.outgrown.is_empty() {
                return Ok(());
            }
            if let Wanted::Examples = self.wanted {
                sums.add_moments(&batch, &coded, outcomes, terms);
                kept.examples.push((Examples::new(&batch, coded), outcomes.clone()));
                return Ok(());
            }
            if let Some(guess) = &self.guess
                && revision.replace(binder.revision()) != revision
            {
                request.to_mut().coef = guess.coef(&binder);
            }
            sums.add((&batch, &coded), outcomes, terms, &request, (&mut random, ordinal));
            ordinal += 1;
            if let Wanted::Rows(origins) = &self.wanted {
                batch.dense.iter_mut().zip(origins).for_each(|(column, &it)| column.centre = it);
                let mut rows = Rows::default();
                rows.fill(&batch, &Vec::from_iter(0..batch.rows as u32));
                kept.rows.push((rows, outcomes.clone()));
            }
            Ok(())
        })?;
        let (findings, memos) = binder.finish();
        lock(&self.memos).insert(thread::current().id(), memos);
        Ok(Tally { sums, findings, counts, kept })
    }
}

impl Product for Tally {
    fn bytes(&self) -> usize {
        let rows = self.kept.rows.iter().map(|(it, outcomes)| it.bytes() + outcomes.bytes());
        let examples =
            self.kept.examples.iter().map(|(it, outcomes)| it.bytes() + outcomes.bytes());
        self.sums.bytes() + self.findings.bytes() + rows.chain(examples).sum::<usize>()
    }
}
