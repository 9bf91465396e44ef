//! `--update` on a table: following its log, to tell which of its rows the model has not learnt.
//!
//! A compaction moves rows to new files. If it took only learnt files, its files are learnt too. If it
//! *mixed* learnt files with new ones, the new ones are read in place of its files, as they stay until a
//! vacuum. Any other change to a learnt file is refused, since a model can't unlearn a row.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use twox_hash::XxHash3_64;

use crate::error::{Error, ErrorKind, Result};
use crate::model::{LearntFile, LearntTable, Posterior};
use crate::source::{Found, Rewrite, Snapshot};

/// The filters that cut each learnt file, by its mark. A file with deletes also has a mark that covers them.
pub type Learnt = BTreeMap<u64, [u64; 2]>;

/// This stands for a filter that no run has, so a file that it has cut is always refused.
const UNKNOWN_CUT: u64 = u64::MAX;

pub fn mark_of(file: &Found) -> Option<u64> {
    file.member.as_ref().map(|it| it.mark)
}

fn name_mark(snapshot: &Snapshot) -> u64 {
    let root = snapshot.root().canonicalize().unwrap_or_else(|_| snapshot.root().to_owned());
    let parts = root.iter().rev().map(|it| it.to_string_lossy()).enumerate();
    let parts = parts.filter(|it| it.0 == 0 || it.1.contains('=')).map(|it| it.1 + "/");
    XxHash3_64::oneshot(String::from_iter(parts).as_bytes())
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
        let known =
            posterior.and_then(|it| it.inputs.tables.iter().find(|it| it.id == snapshot.id()));
        if let Some(inputs) = posterior.map(|it| &it.inputs).filter(|_| known.is_none()) {
            let is_remade = inputs.tables.iter().any(|it| it.name == name_mark(&snapshot));
            if is_remade || inputs.has_loose_files {
                let other = if is_remade { "another table of this name" } else { "loose files" };
                let problem = format!(
                    "the model has learnt {other}, and can't tell whether this table has the same rows"
                );
                return Err(Error::data(problem).in_file(snapshot.root()));
            }
        }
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
        // A file that was learnt with the deletes that it has now has not changed since.
        let as_now = HashSet::<_>::from_iter(
            self.snapshot.marks().filter(|it| learnt.contains_key(&it.1)).map(|it| it.0),
        );
        for Rewrite { removed, compacted_into } in &self.rewrites {
            let removed = || {
                removed
                    .iter()
                    .filter_map(|it| Some((it, mark_of(it).filter(|it| !as_now.contains(it))?)))
            };
            let Some((touched, _)) =
                removed().find(|it| learnt.contains_key(&it.1) || mixed.contains_key(&it.1))
            else {
                continue;
            };
            let Some(added) = compacted_into else {
                let problem = format!(
                    "the model has learnt rows of this file, which were deleted or rewritten, or for another reason are not in {}",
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
    /// Returns how many it has replaced.
    pub fn offer(&mut self, learnt: &mut Learnt, files: &mut Vec<Found>) -> Result<usize> {
        let (mixed, mut replaced) = (self.replay(learnt)?, 0);
        for file in std::mem::take(files) {
            match mark_of(&file).filter(|_| !file.validates).and_then(|it| mixed.get(&it)) {
                Some(new) => {
                    let is_first =
                        |it: &&Found| mark_of(it).is_some_and(|it| self.offered.insert(it));
                    files.extend(new.iter().filter(is_first).cloned());
                    replaced += 1;
                }
                None => files.push(file),
            }
        }
        Ok(replaced)
    }

    /// Returns how far the model has followed the table, once `learnt` has tonight's files. The files
    /// `dropped` had no row that the filters leave. `keep` is the hash of `--where`.
    pub fn close(
        &self,
        learnt: &mut Learnt,
        dropped: &HashSet<u64>,
        keep: u64,
    ) -> Result<LearntTable> {
        // A new part that was left out for good will soon be vacuumed. One that only validated, or could not be read, waits.
        for member in self
            .replay(learnt)?
            .values()
            .flat_map(|it| it.iter().filter_map(|it| it.member.as_ref()))
        {
            if !self.offered.contains(&member.mark) {
                learnt.insert(member.mark, [UNKNOWN_CUT, 0]);
            } else if member.is_ruled_out || dropped.contains(&member.mark) {
                learnt.insert(member.mark, [keep, 0]);
            }
        }
        let (id, name, is_behind) =
            (self.snapshot.id(), name_mark(&self.snapshot), !self.replay(learnt)?.is_empty());
        Ok(match self.since.filter(|_| is_behind) {
            Some(version) => LearntTable { id, name, version, digest: 0 },
            None => LearntTable {
                id,
                name,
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
        .flat_map(|it| &it.inputs.files)
        .map(|&LearntFile { mark, cut_by }| (mark, cut_by))
        .collect()
}
