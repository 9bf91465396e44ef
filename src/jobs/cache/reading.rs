//! Making the entries of some files from their rows.

use std::ops::ControlFlow::{self, Continue};

use super::entries::EntryKind;
use super::extrapolation::CacheEntry;
use super::lookup::{Lookup, Role};
use crate::encode::{Portion, Terms};
use crate::error::Result;
use crate::exec::{Caller, Chunk, Partial, Reply, plan};
use crate::solver::LEAST_OUTLIER_SHARE;
use crate::stats::{
    Accumulator, Answer, FoldRequest, GramKind, Query, Request, RowSet, Sums, Weighting,
};

impl Lookup<'_> {
    /// Returns the query that makes an entry of this kind. It asks for all that a later query may
    /// want.
    pub fn query_for(&self, kind: EntryKind) -> Query {
        let mut request = Request {
            gram: if kind == EntryKind::Precise { GramKind::Precise } else { GramKind::Exact },
            weighting: match kind {
                EntryKind::Expected => Weighting::Expected,
                _ => Weighting::Observed { outlier_share: LEAST_OUTLIER_SHARE },
            },
            null: Some(self.entries.null.get()),
            wants_fitness: true,
            folds: self.cache.threads.data.recipe.folds.as_ref().map(|it| FoldRequest {
                count: it.count,
                wants_moments: true,
                trials: Vec::new(),
                has_trial_grams: false,
            }),
            ..self.request.clone()
        };
        if self.kind_for_role(Role::Main) == EntryKind::Precise {
            (request.coef, request.warm_start) = (Vec::new(), None);
        }
        Query {
            rows: RowSet::All,
            wants_moments: true,
            without_fold: None,
            will_repeat: false,
            requests: vec![request],
        }
    }

    /// Makes the entries of `files` for this role. The caller's partial answer holds the sums of
    /// the file that is being read, under the name that its entry is to have.
    pub fn read_files(
        &mut self,
        mut files: Vec<usize>,
        role: Role,
        caller: &mut dyn Caller,
    ) -> Result<ControlFlow<Reply>> {
        let (cache, kind) = (self.cache, self.kind_for_role(role));
        let bookmark = |file: Option<&usize>| file.map(|&it| cache.entries.name(it, kind));
        let partial = caller.work().1;
        files.sort_by_key(|file| bookmark(Some(file)) != partial.bookmark);
        if files.is_empty() {
            return Ok(Continue(()));
        }
        if partial.bookmark != bookmark(files.first()) {
            *partial = Partial { bookmark: bookmark(files.first()), ..Partial::default() };
        }
        let chunks = Vec::from_iter(files.iter().flat_map(|&file| cache.chunks_of(file)).cloned());
        let (done, left) = chunks.split_at(partial.chunks);
        let (mut rows, total_rows, mut at) = (plan::total_rows(done), plan::total_rows(&chunks), 0);

        let query = self.query_for(kind);
        cache.threads.scan(left, &query, caller, |chunk: &Chunk, caller: &mut dyn Caller| {
            let (terms, partial) = caller.work();
            if partial.chunks == cache.chunks_of(files[at]).len() {
                let next = Partial { bookmark: bookmark(files.get(at + 1)), ..Partial::default() };
                self.keep(files[at], role, std::mem::replace(partial, next).answer, terms)?;
                at += 1;
            }
            rows += chunk.len();
            caller.merged(rows, total_rows)
        })
    }

    fn keep(
        &mut self,
        file: usize,
        role: Role,
        mut answer: Answer,
        terms: &mut Terms,
    ) -> Result<()> {
        answer.make_room_for(1);
        answer.grow(terms.count());
        answer.sums[0].total_folds();
        if role == Role::Main && !self.entries.read.borrow().contains(&file) {
            self.check_extrapolation(file, &answer.sums[0], terms)?;
        }
        let portion = Portion::new(terms, &self.coef(terms), answer);
        let kind = match role {
            Role::Gram => self.kind_for_role(role),
            Role::Main => {
                self.kind_for_terms(&portion.enrol(terms, self.cache.threads.data.limits)?)
            }
        };
        self.fresh.insert((file, role));
        self.entries.put(file, kind, &CacheEntry { portion, null: self.entries.null.get() })
    }

    /// Compares the extrapolation of the file's old entry, if it has one, with its `real` sums.
    fn check_extrapolation(&self, file: usize, real: &Sums, terms: &mut Terms) -> Result<()> {
        if let Some(mut placed) = self.main_entry(file, terms)? {
            let bound = self.bring_up_to_date(&mut placed, terms);
            let (entry, places) = placed;
            self.entries.checks.borrow_mut().add((&entry.portion.sums, bound), &places, real);
        }
        Ok(())
    }
}
