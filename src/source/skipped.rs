//! `--skip-bad-files`: running a job as if its unreadable files were not there.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::error::Result;
use crate::event::{Event, Observer};
use crate::spec::InputSpec;
use crate::warning::WarningCode;

pub struct Skipped {
    is_allowed: bool,
    pub files: BTreeSet<PathBuf>,
}

impl Skipped {
    pub fn new(spec: &InputSpec) -> Self {
        Self { is_allowed: spec.skip_bad_files, files: BTreeSet::new() }
    }

    /// Passes `result` on, unless it reports an unreadable file that may be skipped. In that case
    /// it records the file, warns and returns `None`.
    pub fn tolerate<T>(&mut self, result: Result<T>, observer: Observer) -> Result<Option<T>> {
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        match error.unreadable_file() {
            Some(path) if self.is_allowed && self.files.insert(path.to_owned()) => {
                observer(WarningCode::SkippedFile.says(format!("skipping {error}")).into());
                Ok(None)
            }
            _ => Err(error),
        }
    }

    /// Runs `job`, and restarts it without a file whenever that file proves unreadable midway.
    pub fn retrying<T>(
        spec: &InputSpec,
        observer: Observer,
        mut job: impl FnMut(&mut Self, Observer) -> Result<T>,
    ) -> Result<T> {
        let mut skipped = Self::new(spec);
        loop {
            let result = job(&mut skipped, observer);
            match skipped.tolerate(result, observer)? {
                Some(value) => return Ok(value),
                None => observer(Event::Note("starting again without that file".to_owned())),
            }
        }
    }

    /// Makes any further unreadable file an error, for a job that can no longer restart.
    pub fn forbid(&mut self) {
        self.is_allowed = false;
    }

    pub fn names(&self) -> Vec<String> {
        self.files.iter().map(|path| path.display().to_string()).collect()
    }
}
