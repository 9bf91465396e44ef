//! A job's entries on disk, with as many as fit also held in memory.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::extrapolation::{CacheEntry, ErrorChecks};
use super::keys::{self, Keyed};
use crate::design::WarmStart;
use crate::error::Result;
use crate::exec::{Data, Profiles};
use crate::spec::TrainSpec;
use crate::stats::ColumnProfile;
use crate::store::{CacheDir, Fetched};

/// The most memory for entries. Any others are fetched again in each pass.
pub const HELD_BYTES: usize = 16 << 20;
const RUN_RECORD: &str = "run";
const PROFILE: &str = "profile";

/// The kind of a file's cache entry. Most files only ever have a plain one.
#[derive(Clone, Copy, PartialEq)]
pub enum EntryKind {
    Plain,
    /// Plain sums, with the rows of separated levels given no weight.
    Hidden,
    /// Plain sums, with the separated levels at their columns' mean effects.
    AtMeans,
    /// Sums with the expected information, for a loss in which that differs from the curvature.
    Expected,
    /// Sums in double-double arithmetic.
    Precise,
}

/// The record that a run leaves when it ends. Runs on other files leave their own records, and keep
/// their own entries.
#[derive(Serialize, Deserialize)]
struct RunRecord {
    /// A hash of the model's path.
    model: u64,
    /// The keys of the run's files.
    files: Vec<String>,
    optimum: Option<WarmStart>,
    null: f64,
    was_precise: bool,
}

pub struct Entries {
    cache_dir: CacheDir,
    model: u64,
    pub files: Vec<Keyed>,
    held: RefCell<HashMap<String, CacheEntry>>,
    held_bytes: Cell<usize>,
    /// The files that this run has read.
    pub read: RefCell<HashSet<usize>>,
    pub damaged: RefCell<HashSet<usize>>,
    /// The files whose profiles are stored.
    profiled: RefCell<HashSet<usize>>,
    /// The null model's intercept, as the solver last gave it.
    pub null: Cell<f64>,
    pub checks: RefCell<ErrorChecks>,
    /// Whether the last run needed double-double sums. The next field says so of this run.
    pub was_precise: Cell<bool>,
    pub has_given_precise: Cell<bool>,
}

impl Entries {
    pub fn open(folder: &Path, spec: &TrainSpec, data: &Data) -> Result<Self> {
        Ok(Self {
            cache_dir: CacheDir::open(folder, keys::job(spec, data))?,
            model: keys::model(spec),
            files: keys::files(data),
            held: RefCell::default(),
            held_bytes: Cell::default(),
            read: RefCell::default(),
            damaged: RefCell::default(),
            profiled: RefCell::default(),
            null: Cell::default(),
            checks: RefCell::default(),
            was_precise: Cell::default(),
            has_given_precise: Cell::default(),
        })
    }

    /// Returns each earlier run's record with its name, and with the share of the two runs' files
    /// that both have.
    fn records(&self) -> impl Iterator<Item = (String, RunRecord, f64)> {
        let own: HashSet<&String> = self.files.iter().map(|file| &file.key).collect();
        self.cache_dir.recent(RUN_RECORD).into_iter().filter_map(move |name| {
            let Fetched::Whole(record) = self.cache_dir.fetch::<RunRecord>(&name) else {
                return None;
            };
            let shared = record.files.iter().filter(|key| own.contains(key)).count();
            let likeness =
                shared as f64 / (self.files.len() + record.files.len() - shared).max(1) as f64;
            Some((name, record, likeness))
        })
    }

    /// Returns the optimum of the run whose files were most like these. With none in common, the
    /// usual start is the quicker and the safer.
    pub fn last_optimum(&self) -> Option<WarmStart> {
        let (_, record, _) =
            self.records().filter(|it| it.2 > 0.0).max_by(|a, b| a.2.total_cmp(&b.2))?;
        self.null.set(record.null);
        self.was_precise.set(record.was_precise && record.optimum.is_some());
        record.optimum
    }

    /// Writes this run's record in place of the run before it, and removes entries that no run
    /// wants.
    pub fn close(&self, optimum: Option<WarmStart>) -> Result<()> {
        let files = Vec::from_iter(self.files.iter().map(|file| file.key.clone()));
        let mut wanted: HashSet<String> =
            files.iter().cloned().chain([RUN_RECORD.to_owned()]).collect();
        for (name, record, likeness) in self.records() {
            match likeness >= 0.5 || record.model == self.model {
                true => self.cache_dir.remove(&name),
                false => wanted.extend(record.files),
            }
        }
        let (null, was_precise) = (self.null.get(), self.has_given_precise.get());
        let record = RunRecord { model: self.model, files, optimum, null, was_precise };
        self.cache_dir.put(&format!("{RUN_RECORD}.{:016x}", self.model), &record)?;
        // A few unwanted entries are spared, for a run that goes back a day or two.
        self.cache_dir.prune(&wanted, self.files.len() / 2);
        Ok(())
    }

    pub fn profile(&self, file: usize) -> Option<Vec<ColumnProfile>> {
        match self.cache_dir.fetch(&format!("{}.{PROFILE}", self.files[file].key)) {
            Fetched::Whole(profile) => {
                self.profiled.borrow_mut().insert(file);
                return Some(profile);
            }
            Fetched::Damaged => drop(self.damaged.borrow_mut().insert(file)),
            Fetched::Absent => {}
        }
        None
    }

    /// Stores those of `profiles` that are not stored yet. Each must be of a whole file.
    pub fn keep_profiles(&self, profiles: &Profiles) -> Result<()> {
        let profiled = self.profiled.borrow();
        for (_, Keyed { key, place, .. }) in
            self.files.iter().enumerate().filter(|it| !profiled.contains(&it.0))
        {
            let profile = profiles.get(&(*place, false)).map_or(&[][..], Vec::as_slice);
            self.cache_dir.put(&format!("{key}.{PROFILE}"), &profile)?;
        }
        Ok(())
    }

    pub fn name(&self, file: usize, kind: EntryKind) -> String {
        let kind = match kind {
            EntryKind::Plain => "plain",
            EntryKind::Hidden => "hidden",
            EntryKind::AtMeans => "means",
            EntryKind::Expected => "expected",
            EntryKind::Precise => "precise",
        };
        format!("{}.{kind}", self.files[file].key)
    }

    pub fn get(&self, file: usize, kind: EntryKind) -> Option<CacheEntry> {
        let name = self.name(file, kind);
        if let Some(entry) = self.held.borrow().get(&name) {
            return Some(entry.clone());
        }
        match self.cache_dir.fetch::<CacheEntry>(&name) {
            Fetched::Whole(entry) => {
                self.hold(name, &entry);
                return Some(entry);
            }
            Fetched::Damaged => drop(self.damaged.borrow_mut().insert(file)),
            Fetched::Absent => {}
        }
        None
    }

    pub fn put(&self, file: usize, kind: EntryKind, entry: &CacheEntry) -> Result<()> {
        let name = self.name(file, kind);
        self.cache_dir.put(&name, entry)?;
        self.hold(name, entry);
        self.read.borrow_mut().insert(file);
        Ok(())
    }

    fn hold(&self, name: String, entry: &CacheEntry) {
        let mut held = self.held.borrow_mut();
        let rest = self.held_bytes.get() - held.remove(&name).map_or(0, |it| it.portion.bytes());
        self.held_bytes.set(rest);
        if rest + entry.portion.bytes() <= HELD_BYTES {
            self.held_bytes.set(rest + entry.portion.bytes());
            held.insert(name, entry.clone());
        }
    }

    pub fn forget_all(&self) {
        self.held.take();
        self.checks.take();
        self.held_bytes.take();
        let kinds = [
            EntryKind::Plain,
            EntryKind::Hidden,
            EntryKind::AtMeans,
            EntryKind::Expected,
            EntryKind::Precise,
        ];
        (0..self.files.len()).for_each(|file| {
            kinds.into_iter().for_each(|it| self.cache_dir.remove(&self.name(file, it)))
        });
    }
}
