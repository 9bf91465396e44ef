//! The folder of `--history`: for each run a record, and the model that it made.
//!
//! The two files are named by the run's time, so they sort in order. The record is written last,
//! and a run that was killed before that is not listed.

use std::fs;
use std::io::BufReader;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Place, write_text};
use crate::error::{Error, Result};

const RECORD: &str = ".run.json";
const MODEL: &str = ".model.json";

/// One run of `train` or of `publish`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Run {
    /// When it ended, in UTC.
    pub time: String,
    /// The copy of its model, if it made one.
    pub model: Option<PathBuf>,
    /// Whether that model became the live one.
    pub published: bool,
    /// The model's mean loss on its validation rows.
    pub validation_loss: Option<f64>,
    /// The options that can change a model or its fate, under their flags.
    pub options: Map<String, Value>,
    /// The files that it covered, or if it did not get so far, the inputs as they were given.
    pub inputs: Vec<String>,
    /// What `train --json` gave, which includes the version of each table.
    pub report: Option<Value>,
    /// Why it failed or stopped, if it did.
    pub error: Option<String>,
}

pub struct HistoryDir(pub Place);

impl HistoryDir {
    /// Makes the folder, and fails if it can't be written.
    pub fn claim(&self) -> Result<()> {
        if !self.0.is_remote() {
            fs::create_dir_all(&self.0.path)
                .map_err(|error| Error::io(&self.0.path, "make it", error))?;
        }
        self.0.join("any").check_writable()
    }

    /// Adds a run that has just ended, and has `write_model` write its model if it has one.
    pub fn add(
        &self,
        mut run: Run,
        write_model: Option<impl Fn(&Place) -> Result<()>>,
    ) -> Result<()> {
        let now = SystemTime::now();
        let stem = humantime::format_rfc3339_micros(now).to_string().replace(['-', ':'], "");
        run.time = humantime::format_rfc3339_seconds(now).to_string();
        if let Some(write) = write_model {
            // The name alone is kept, so that the folder may be moved.
            write(&self.0.join(run.model.insert(format!("{stem}{MODEL}").into())))?;
        }
        let place = self.0.join(format!("{stem}{RECORD}"));
        let text = serde_json::to_string_pretty(&run)
            .map_err(|error| Error::io(&place.path, "write it", error))?;
        write_text(&place, text + "\n")
    }

    /// Returns the start of the name of each run's files, oldest first.
    fn stems(&self) -> Result<Vec<String>> {
        let names = self.0.names()?;
        let stems = names.iter().filter_map(|it| it.strip_suffix(RECORD));
        let mut stems =
            Vec::from_iter(stems.filter(|it| it.starts_with(char::is_numeric)).map(str::to_owned));
        stems.sort_unstable();
        Ok(stems)
    }

    fn read(&self, stem: &str) -> Result<Run> {
        let place = self.0.join(format!("{stem}{RECORD}"));
        let run: Run = serde_json::from_reader(BufReader::new(place.require()?))
            .map_err(|error| Error::io(&place.path, "read it", error))?;
        Ok(Run { model: run.model.map(|it| self.0.path.join(it)), ..run })
    }

    /// Returns what `take` makes of each run, oldest first, and passes over any record that can't be read.
    pub fn skim<T>(&self, take: impl Fn(Run) -> Option<T>) -> Vec<T> {
        self.stems()
            .unwrap_or_default()
            .iter()
            .filter_map(|stem| take(self.read(stem).ok()?))
            .collect()
    }

    pub fn runs(&self) -> Result<Vec<Run>> {
        self.stems()?.iter().map(|stem| self.read(stem)).collect()
    }

    /// Removes the oldest runs until `most` are left. The one that made the live model always stays.
    pub fn prune(&self, most: usize) -> Result<()> {
        let mut stems = self.stems()?;
        let (surplus, newest) = (stems.len().saturating_sub(most), stems.last().cloned());
        if let Some(live) = stems.iter().rposition(|it| self.read(it).is_ok_and(|it| it.published))
        {
            stems.remove(live);
        }
        // So does the newest, even if that leaves one more.

        for stem in stems.iter().take(surplus).filter(|&it| Some(it) != newest.as_ref()) {
            [MODEL, RECORD]
                .iter()
                .try_for_each(|end| self.0.join(format!("{stem}{end}")).remove())?;
        }
        Ok(())
    }
}
