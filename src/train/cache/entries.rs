//! A job's entries on disk, with as many as fit also held in memory.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::forecast::{Checks, Entry};
use super::keys::{self, Keyed};
use crate::encode::Guess;
use crate::error::Result;
use crate::options::TrainOptions;
use crate::store::{Fetched, Shelf};
use crate::train::data::Data;

/// The most memory for entries. Any others are fetched again in each pass.
pub const HELD_BYTES: usize = 16 << 20;
const OPTIMUM: &str = "optimum";

/// Which of a file's entries is meant. Most files only ever have the first.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    /// The same, with the rows of separated levels given no weight.
    Hidden,
    /// For the expected information, where that is not the curvature.
    Expected,
    /// To twice the digits.
    Precise,
}

/// Where the last run ended.
#[derive(Serialize, Deserialize)]
struct Optimum {
    guess: Guess,
    null: f64,
    was_precise: bool,
}

pub struct Cache {
    shelf: Shelf,
    pub files: Vec<Keyed>,
    held: RefCell<HashMap<String, Entry>>,
    held_bytes: Cell<usize>,
    /// The files that this run has read.
    pub read: RefCell<HashSet<usize>>,
    pub damaged: RefCell<HashSet<usize>>,
    /// The null model's intercept, as the solver last gave it.
    pub null: Cell<f64>,
    pub checks: RefCell<Checks>,
    /// Whether the last run needed twice the digits, and whether this one has.
    pub was_precise: Cell<bool>,
    pub has_given_precise: Cell<bool>,
}

impl Cache {
    pub fn open(folder: &Path, options: &TrainOptions, data: &Data) -> Result<Self> {
        Ok(Self {
            shelf: Shelf::open(folder, keys::job(options, data))?,
            files: keys::files(data),
            held: RefCell::default(),
            held_bytes: Cell::default(),
            read: RefCell::default(),
            damaged: RefCell::default(),
            null: Cell::default(),
            checks: RefCell::default(),
            was_precise: Cell::default(),
            has_given_precise: Cell::default(),
        })
    }

    pub fn last_optimum(&self) -> Option<Guess> {
        let Fetched::Whole(Optimum { guess, null, was_precise }) = self.shelf.fetch(OPTIMUM) else {
            return None;
        };
        self.null.set(null);
        self.was_precise.set(was_precise);
        // With no entry to build on, the usual start is the quicker and the safer.
        (0..self.files.len()).any(|file| self.has(file)).then_some(guess)
    }

    /// Keeps the optimum, if the run found one, and lets go of files that are no longer inputs.
    pub fn close(&self, optimum: Option<Guess>) -> Result<()> {
        let wanted = self.files.iter().map(|file| file.key.as_str()).chain([OPTIMUM]).collect();
        // A few are spared, for a run that goes back a day or two.
        self.shelf.prune(&wanted, self.files.len() / 4);
        let (null, was_precise) = (self.null.get(), self.has_given_precise.get());
        match optimum {
            Some(guess) => self.shelf.put(OPTIMUM, &Optimum { guess, null, was_precise }),
            None => {
                self.shelf.remove(OPTIMUM);
                Ok(())
            }
        }
    }

    pub fn name(&self, file: usize, kind: Kind) -> String {
        let kind = match kind {
            Kind::Plain => "plain",
            Kind::Hidden => "hidden",
            Kind::Expected => "expected",
            Kind::Precise => "precise",
        };
        format!("{}.{kind}", self.files[file].key)
    }

    fn has(&self, file: usize) -> bool {
        [Kind::Plain, Kind::Precise].iter().any(|&kind| self.shelf.has(&self.name(file, kind)))
    }

    pub fn get(&self, file: usize, kind: Kind) -> Option<Entry> {
        let name = self.name(file, kind);
        if let Some(entry) = self.held.borrow().get(&name) {
            return Some(entry.clone());
        }
        match self.shelf.fetch::<Entry>(&name) {
            Fetched::Whole(entry) => {
                self.hold(name, &entry);
                return Some(entry);
            }
            Fetched::Damaged => drop(self.damaged.borrow_mut().insert(file)),
            Fetched::Absent => {}
        }
        None
    }

    pub fn put(&self, file: usize, kind: Kind, entry: &Entry) -> Result<()> {
        let name = self.name(file, kind);
        self.shelf.put(&name, entry)?;
        self.hold(name, entry);
        self.read.borrow_mut().insert(file);
        Ok(())
    }

    fn hold(&self, name: String, entry: &Entry) {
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
        self.shelf.prune(&HashSet::new(), 0);
    }
}
