//! `--skip-bad-files`: the job is done as if they were not there.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::error::Result;
use crate::event::{Event, Observer};
use crate::spec::InputOptions;

pub struct Skipped {
    is_allowed: bool,
    pub files: BTreeSet<PathBuf>,
}

impl Skipped {
    pub fn new(options: &InputOptions) -> Self {
        Self { is_allowed: options.skip_bad_files, files: BTreeSet::new() }
    }

    /// `None` if `result` shows a file to be bad, and it is now left out.
    pub fn tolerate<T>(&mut self, result: Result<T>, observer: Observer) -> Result<Option<T>> {
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        match error.unreadable_file() {
            Some(path) if self.is_allowed && self.files.insert(path.to_owned()) => {
                observer(Event::Warning(format!("skipping {error}")));
                Ok(None)
            }
            _ => Err(error),
        }
    }

    /// Runs `job`, and again from the start whenever a file proves bad among its rows.
    pub fn retrying<T>(
        options: &InputOptions,
        observer: Observer,
        mut job: impl FnMut(&mut Self, Observer) -> Result<T>,
    ) -> Result<T> {
        let mut skipped = Self::new(options);
        loop {
            let result = job(&mut skipped, observer);
            match skipped.tolerate(result, observer)? {
                Some(value) => return Ok(value),
                None => observer(Event::Note("starting again without that file".to_owned())),
            }
        }
    }

    /// For a job that can no longer start again.
    pub fn forbid(&mut self) {
        self.is_allowed = false;
    }

    pub fn names(&self) -> Vec<String> {
        self.files.iter().map(|path| path.display().to_string()).collect()
    }
}
