//! `--update` on a table: following its log, to tell which of its rows the model has not learnt.
//!
//! A compaction moves rows to new files. If it took only learnt files, its files are learnt too. If it
//! *mixed* learnt files with new ones, the new ones are read in place of its files, as they stay until a
//! vacuum. Any other change to a learnt file is refused, since a model can't unlearn a row.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::model::{LearntFile, LearntTable, Posterior};
use crate::source::{Found, Rewrite, Snapshot};

/// The filters that cut each learnt file, by its mark.
pub type Learnt = BTreeMap<u64, [u64; 2]>;

/// This stands for a filter that no run has, so a file that it has cut is always refused.
const UNKNOWN_CUT: u64 = u64::MAX;

pub fn mark_of(file: &Found) -> Option<u64> {
    file.member.as_ref().map(|it| it.mark)
}

fn digest(snapshot: &Snapshot, learnt: &Learnt) -> u64 {
    snapshot
        .marks()
        .filter(|it| learnt.contains_key(&it.0))
        .fold(1, |all, it| all.wrapping_add(it.1))
}

/// A table, and what has happened to it since the model last followed it.
pub struct Followed {
    snapshot: Arc<Snapshot>,
    since: Option<i64>,
    rewrites: Vec<Rewrite>,
    /// The new files that tonight's inputs have in place of mixed ones.
    offered: HashSet<u64>,
}

impl Followed {
    pub fn new(
        snapshot: Arc<Snapshot>,
        posterior: Option<&Posterior>,
        learnt: &Learnt,
    ) -> Result<Self> {
        let known = posterior.and_then(|it| it.tables.iter().find(|it| it.id == snapshot.id()));
        let rewrites = match known.filter(|it| it.digest != digest(&snapshot, learnt)) {
            None => Vec::new(),
            Some(known) => snapshot.rewrites_since(known.version).map_err(|error| match error.kind() {
                ErrorKind::Stopped => error,
                _ => error.with_postscript(&format!(
                    "; learnt files have left the table since version {}, and --update needs its log from there to tell why",
                    known.version
                )),
            })?,
        };
        Ok(Self { since: known.map(|it| it.version), snapshot, rewrites, offered: HashSet::new() })
    }

    /// Adds to `learnt` the files that compactions have made of learnt ones. Returns the mixed files, each
    /// with the new files that went into it.
    fn replay(&self, learnt: &mut Learnt) -> Result<HashMap<u64, Arc<Vec<Found>>>> {
        let mut mixed = HashMap::<u64, Arc<Vec<Found>>>::new();
        for Rewrite { removed, compacted_into } in &self.rewrites {
            let removed = || removed.iter().filter_map(|it| Some((it, mark_of(it)?)));
            let Some((touched, _)) =
                removed().find(|it| learnt.contains_key(&it.1) || mixed.contains_key(&it.1))
            else {
                continue;
            };
            let Some(added) = compacted_into else {
                let problem = format!(
                    "the model has learnt rows of this file, which {} has deleted or rewritten",
                    self.snapshot
                );
                return Err(Error::data(problem).in_file(&touched.path));
            };
            let (mut cut_by, mut new) = ([0; 2], BTreeMap::new());
            for (file, mark) in removed() {
                match (learnt.get(&mark), mixed.remove(&mark)) {
                    (Some(own), _) => cut_by = [0, 1].map(|at| both(cut_by[at], own[at])),
                    (None, Some(files)) => {
                        new.extend(files.iter().map(|it| (mark_of(it), it.clone())))
                    }
                    (None, None) => drop(new.insert(Some(mark), file.clone())),
                }
            }
            let new = Arc::new(Vec::from_iter(new.into_values()));
            match new.is_empty() {
                true => learnt.extend(added.iter().map(|&it| (it, cut_by))),
                false => mixed.extend(added.iter().map(|&it| (it, new.clone()))),
            }
        }
        Ok(mixed)
    }

    /// Brings `learnt` up to date, and replaces the mixed training files among `files` with their new parts.
    pub fn offer(&mut self, learnt: &mut Learnt, files: &mut Vec<Found>) -> Result<()> {
        let mixed = self.replay(learnt)?;
        for file in std::mem::take(files) {
            match mark_of(&file).filter(|_| !file.validates).and_then(|it| mixed.get(&it)) {
                Some(new) => files.extend(
                    new.iter()
                        .filter(|it| mark_of(it).is_some_and(|it| self.offered.insert(it)))
                        .cloned(),
                ),
                None => files.push(file),
            }
        }
        Ok(())
    }

    /// Returns how far the model has followed the table, once `learnt` has tonight's files. The files
    /// `waiting` only validated, and a later night will learn them. `keep` is the hash of `--where`.
    pub fn close(
        &self,
        learnt: &mut Learnt,
        waiting: &HashSet<u64>,
        keep: u64,
    ) -> Result<LearntTable> {
        // The other new parts of mixed files were left out for good, and will soon be vacuumed.
        let mixed = self.replay(learnt)?;
        for mark in mixed
            .values()
            .flat_map(|it| it.iter().filter_map(mark_of))
            .filter(|it| !waiting.contains(it))
        {
            learnt.insert(mark, [if self.offered.contains(&mark) { keep } else { UNKNOWN_CUT }, 0]);
        }
        let (id, is_behind) = (self.snapshot.id(), !self.replay(learnt)?.is_empty());
        Ok(match self.since.filter(|_| is_behind) {
            Some(version) => LearntTable { id, version, digest: 0 },
            None => LearntTable {
                id,
                version: self.snapshot.pin().version,
                digest: digest(&self.snapshot, learnt),
            },
        })
    }
}

/// Returns the cut of a file that has the rows of files with these two cuts.
fn both(a: u64, b: u64) -> u64 {
    if a == 0 || b == 0 || a == b { a.max(b) } else { UNKNOWN_CUT }
}

pub fn learnt_by(posterior: Option<&Posterior>) -> Learnt {
    posterior
        .iter()
        .flat_map(|it| &it.files)
        .map(|&LearntFile { mark, cut_by }| (mark, cut_by))
        .collect()
}
