//! The checkpoint file. The one before is kept beside it, in case the newest is damaged.
//!
//! A checkpoint is a *header*, a *tag* and a *state*. The header has frozen types, and says what
//! the run is and what it has learnt. The state is the run's working types, and is opaque: it is
//! read only by a build with the same tag, which then resumes to the same bytes. Any other build
//! goes on from the header.

mod v1;
mod v2;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Replacement;
use super::envelope::{Label, Reader, Writer};
use super::frozen::Frozen;
use super::model::model_version;
use crate::encode::Variable;
use crate::error::{Error, Result};
use crate::filter::Conditions;
use crate::fit::Learnt;

use crate::paths::{beside, set_aside};
use crate::source::{Identity, Pin};

const FORMAT: &str = "streamfit-checkpoint";
const VERSION: u32 = 2;

/// What any later release can read of a checkpoint.
pub struct Header {
    /// Every option that can change the result, defaults included, as JSON under its flag.
    pub settings: BTreeMap<String, String>,
    pub conditions: Conditions,
    /// The same as they were given, with any `current_date`.
    pub undated: Conditions,
    pub files: Vec<Identity>,
    /// The version of each table, in the order in which the inputs lead to them.
    pub tables: Vec<Pin>,
    /// The paths of the files that were left out as unreadable.
    pub skipped: Vec<String>,
    /// The variables of each feature. They name the coefficients in `fits`.
    pub features: Vec<Vec<Variable>>,
    /// The places of the features that are hashed.
    pub hashed: Vec<usize>,
    pub fits: Vec<Learnt>,
    /// How often the job has had to move to other files or filters before it could finish.
    pub moves: u64,
}

pub struct Checkpoint<S> {
    pub header: Header,
    /// The run's working state, or `None` if it was written under another tag.
    pub state: Option<S>,
}

/// What was found at a checkpoint's path.
pub struct Loaded<S> {
    pub checkpoint: Option<Checkpoint<S>>,
    /// What is wrong with each file that was passed over.
    pub faults: Vec<String>,
}

pub struct CheckpointFile {
    newest: PathBuf,
    previous: PathBuf,
}

impl CheckpointFile {
    pub fn new(path: PathBuf) -> Self {
        Self { previous: beside(&path, "previous"), newest: path }
    }

    pub fn path(&self) -> &Path {
        &self.newest
    }

    /// Returns whether either file exists. A run killed in the middle of a save leaves only
    /// `previous`.
    pub fn exists(&self) -> bool {
        self.newest.exists() || self.previous.exists()
    }

    pub fn save(&self, header: Header, tag: &str, state: &impl Serialize) -> Result<()> {
        let failed = |error| Error::io(&self.newest, "write it", error);
        let mut file = Replacement::new(&self.newest)?;
        let write = || {
            let writer = Writer::new(FORMAT, VERSION, &mut file)?;
            let writer = writer.put(&v2::Header::freeze(&header))?;
            drop(header);
            writer.put(&tag)?.put(state)?.finish()?;
            file.sync()
        };
        write().map_err(failed)?;
        // Until the commit only `previous` has a name, and `load` knows to look there.
        let moved = if_present(fs::rename(&self.newest, &self.previous)).map_err(failed)?;
        file.commit().inspect_err(|_| {
            if moved.is_some() && !self.newest.exists() {
                let _ = fs::rename(&self.previous, &self.newest);
            }
        })
    }

    /// Reads the newest checkpoint that is whole. A damaged one is removed, so that the next save
    /// does not keep it in place of a good one. A file that may be a later release's, or the
    /// user's own, is moved out of the run's way.
    pub fn load<S: DeserializeOwned>(&self, tag: &str) -> Result<Loaded<S>> {
        let mut loaded = Loaded { checkpoint: None, faults: Vec::new() };
        for path in [&self.newest, &self.previous] {
            let failed = |error| Error::io(path, "read it", error);
            let Some(file) = if_present(File::open(path)).map_err(failed)? else { continue };
            let mut reader = Reader::new(FORMAT, file).map_err(failed)?;
            let label = reader.label;
            let problem = match label {
                Label::Version(1 | VERSION) | Label::Damaged if loaded.checkpoint.is_some() => {
                    break;
                }
                Label::Version(1 | VERSION) if reader.is_whole().map_err(failed)? => {
                    loaded.checkpoint = read(&mut reader, tag).map_err(failed)?;
                    if loaded.checkpoint.is_some() {
                        continue;
                    }
                    move_away(path, "is whole, but this release cannot read it")?
                }
                Label::Version(1 | VERSION) | Label::Damaged => {
                    remove(path).map(|()| "is damaged or cut short".to_owned())?
                }
                Label::Version(other) => move_away(
                    path,
                    &format!("has format version {other}, which needs a later release"),
                )?,
                Label::Foreign if model_version(path).is_some() => {
                    return Err(Error::io(path, "keep a checkpoint there", "it is a model"));
                }
                Label::Foreign => move_away(path, "is damaged or is not a checkpoint")?,
            };
            loaded.faults.push(format!("{} {problem}", path.display()));
        }
        Ok(loaded)
    }

    pub fn remove(&self) -> Result<()> {
        remove(&self.previous).and_then(|()| remove(&self.newest))
    }
}

fn read<S: DeserializeOwned>(reader: &mut Reader, tag: &str) -> io::Result<Option<Checkpoint<S>>> {
    if reader.label == Label::Version(1) {
        let header = reader.take::<v1::Checkpoint>()?.and_then(|it| it.migrate().ok());
        return Ok(header.map(|header| Checkpoint { header, state: None }));
    }
    let Some(header) = reader.take::<v2::Header>()?.and_then(|it| it.thaw().ok()) else {
        return Ok(None);
    };
    let has_tag = reader.take::<String>()?.is_some_and(|it| it == tag);
    Ok(Some(Checkpoint { header, state: if has_tag { reader.take()? } else { None } }))
}

/// Moves the file aside, and returns `problem` with where the file now is.
fn move_away(path: &Path, problem: &str) -> Result<String> {
    let aside = set_aside(path).map_err(|error| Error::io(path, "move it", error))?;
    Ok(format!("{problem}, and is now {}", aside.display()))
}

fn remove(path: &Path) -> Result<()> {
    if_present(fs::remove_file(path)).map(drop).map_err(|error| Error::io(path, "remove it", error))
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
