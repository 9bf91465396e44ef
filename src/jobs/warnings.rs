//! Deciding which of a job's warnings are given, which become notes, and which end it.

use std::cell::RefCell;

use crate::error::{Error, Result};
use crate::event::Event;
use crate::model::KnownWarnings;
use crate::spec::WarningRules;
use crate::warning::{Memory, Warning};

/// A warning is given again once its share is more than twice the last night's, and larger by this much besides.
const LEAST_GROWTH: f64 = 0.01;

pub struct Warnings {
    rules: WarningRules,
    heard: RefCell<Heard>,
}

#[derive(Default)]
struct Heard {
    /// What the live model remembers.
    before: KnownWarnings,
    /// Every warning so far, and whether it was given as one.
    all: Vec<(Warning, bool)>,
    /// How many came before the files were first opened.
    before_attempts: usize,
}

impl Warnings {
    pub fn new(rules: WarningRules) -> Self {
        Self { rules, heard: RefCell::default() }
    }

    /// From now on, makes notes of what was so when the live model was trained.
    pub fn recall(&self, before: &KnownWarnings) {
        self.heard.borrow_mut().before.clone_from(before);
    }

    pub fn begin_attempts(&self) {
        let mut heard = self.heard.borrow_mut();
        heard.before_attempts = heard.all.len();
    }

    /// Forgets what the files have shown so far, as they are to be opened again. A resumed run would not have heard it.
    pub fn void_attempt(&self) {
        let mut heard = self.heard.borrow_mut();
        let first = heard.before_attempts;
        heard.all.extract_if(first.., |it| it.0.code.memory() == Memory::Always).for_each(drop);
    }

    /// Takes note of an event, and returns it as it is to be shown.
    pub fn sort(&self, event: Event) -> Event {
        let Event::Warning(warning) = event else { return event };
        let (mut heard, name) = (self.heard.borrow_mut(), warning.code.name());
        let was_so = |subject: &String| {
            let share = heard.before.get(name).and_then(|it| it.get(subject));
            share.is_some_and(|share| warning.share <= 2.0 * share + LEAST_GROWTH)
        };
        let is_given =
            !self.rules.allow.iter().any(|it| it == name) && !warning.subjects.iter().all(was_so);
        heard.all.push((warning.clone(), is_given));
        if is_given { Event::Warning(warning) } else { Event::Note(warning.message) }
    }

    /// Fails if there has been a warning that is denied, even one that became a note.
    pub fn check(&self) -> Result<()> {
        let heard = self.heard.borrow();
        let mut all = heard.all.iter().map(|it| &it.0);
        match all.find(|warning| self.rules.deny.iter().any(|it| it == warning.code.name())) {
            Some(denied) => Err(Error::data(format!("--deny {}: {denied}", denied.code.name()))),
            None => Ok(()),
        }
    }

    pub fn given(&self) -> Vec<Warning> {
        self.heard.borrow().all.iter().filter(|it| it.1).map(|it| it.0.clone()).collect()
    }

    /// Returns what tonight's model is to remember.
    pub fn standing(&self, is_gated: bool) -> KnownWarnings {
        let mut standing = KnownWarnings::new();
        for (Warning { code, subjects, share, .. }, _) in &self.heard.borrow().all {
            if code.memory() == Memory::Always || (code.memory() == Memory::UnderGate && is_gated) {
                let shares = subjects.iter().map(|it| (it.clone(), *share));
                standing.entry(code.name().to_owned()).or_default().extend(shares);
            }
        }
        standing
    }
}
