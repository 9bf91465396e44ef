//! The folder of `--history`: for each run a record, and the model that it made.
//!
//! The two files are named by the run's time, so they sort in order. The record is written last,
//! and a run that was killed before that is not listed.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Replacement, write_text};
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

pub struct HistoryDir<'a>(pub &'a Path);

impl HistoryDir<'_> {
    /// Makes the folder, and fails if it can't be written.
    pub fn claim(&self) -> Result<()> {
        if !self.0.starts_with("s3://") {
            fs::create_dir_all(self.0).map_err(|error| Error::io(self.0, "make it", error))?;
        }
        Replacement::new(&self.0.join("any")).map(drop)
    }

    /// Adds a run that has just ended, and has `write_model` write its model if it has one.
    pub fn add(
        &self,
        mut run: Run,
        write_model: Option<impl Fn(&Path) -> Result<()>>,
    ) -> Result<()> {
        let now = SystemTime::now();
        let stem = humantime::format_rfc3339_micros(now).to_string().replace(['-', ':'], "");
        run.time = humantime::format_rfc3339_seconds(now).to_string();
        if let Some(write) = write_model {
            // The name alone is kept, so that the folder may be moved.
            write(&self.0.join(run.model.insert(format!("{stem}{MODEL}").into())))?;
        }
        let path = self.0.join(format!("{stem}{RECORD}"));
        let text = serde_json::to_string_pretty(&run)
            .map_err(|error| Error::io(&path, "write it", error))?;
        write_text(&path, text + "\n")
    }

    /// Returns the start of the name of each run's files, oldest first.
    fn stems(&self) -> Result<Vec<String>> {
        let names = self
            .0
            .read_dir()
            .and_then(|all| all.map(|it| Ok(it?.file_name())).collect::<std::io::Result<Vec<_>>>());
        let names = names.map_err(|error| Error::io(self.0, "list it", error))?;
        let stems = names.iter().filter_map(|it| it.to_str()?.strip_suffix(RECORD));
        let mut stems =
            Vec::from_iter(stems.filter(|it| it.starts_with(char::is_numeric)).map(str::to_owned));
        stems.sort_unstable();
        Ok(stems)
    }

    fn read(&self, stem: &str) -> Result<Run> {
        let path = self.0.join(format!("{stem}{RECORD}"));
        let bytes = fs::read(&path).map_err(|error| Error::io(&path, "read it", error))?;
        let run: Run =
            serde_json::from_slice(&bytes).map_err(|error| Error::io(&path, "read it", error))?;
        Ok(Run { model: run.model.map(|it| self.0.join(it)), ..run })
    }

    pub fn runs(&self) -> Result<Vec<Run>> {
        self.stems()?.iter().map(|stem| self.read(stem)).collect()
    }

    /// Removes the oldest runs until `most` are left. The one that made the live model always stays.
    pub fn prune(&self, most: usize) -> Result<()> {
        let mut stems = self.stems()?;
        let surplus = stems.len().saturating_sub(most);
        if let Some(live) = stems.iter().rposition(|it| self.read(it).is_ok_and(|it| it.published))
        {
            stems.remove(live);
        }
        // So does the newest, even if that leaves one more.
        let newest = self.stems()?.pop();
        for stem in stems.iter().take(surplus).filter(|&it| Some(it) != newest.as_ref()) {
            for path in [MODEL, RECORD].map(|end| self.0.join(format!("{stem}{end}"))) {
                if path.exists() {
                    fs::remove_file(&path).map_err(|error| Error::io(&path, "remove it", error))?;
                }
            }
        }
        Ok(())
    }
}
