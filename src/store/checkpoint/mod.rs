//! The checkpoint file. The one before is kept beside it, in case the newest is damaged.
//!
//! A checkpoint is a *header*, a *tag* and a *state*. The header has frozen types, and says what
//! the run is and what it has learnt. The state is the run's working types, and is opaque: it is
//! read only by a build with the same tag, which then resumes to the same bytes. Any other build
//! goes on from the header.

mod v1;
mod v2;

use std::collections::BTreeMap;

use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::envelope::{Label, Reader, Writer};
use super::frozen::Frozen;
use super::model::model_version;
use super::{Place, Replacement};
use crate::encode::Variable;
use crate::error::{Error, Result};
use crate::filter::Conditions;
use crate::fit::Learnt;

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
    newest: Place,
    /// S3 checks what it is sent and replaces an object at once, so there no earlier checkpoint is kept.
    previous: Option<Place>,
}

impl CheckpointFile {
    pub fn new(newest: Place) -> Self {
        Self { previous: (!newest.is_remote()).then(|| newest.beside("previous")), newest }
    }

    pub fn path(&self) -> &Path {
        &self.newest.path
    }

    fn places(&self) -> impl DoubleEndedIterator<Item = &Place> {
        [&self.newest].into_iter().chain(&self.previous)
    }

    /// Returns whether either file is seen to exist. A run killed in the middle of a save leaves only `previous`.
    pub fn exists(&self) -> bool {
        self.places().any(|it| it.exists().unwrap_or(false))
    }

    pub fn save(&self, header: Header, tag: &str, state: &impl Serialize) -> Result<()> {
        let failed = |error| Error::io(self.path(), "write it", error);
        let mut file = Replacement::new(&self.newest)?;
        let write = || {
            let writer = Writer::new(FORMAT, VERSION, &mut file)?;
            let writer = writer.put(&v2::Header::freeze(&header))?;
            drop(header);
            writer.put(&tag)?.put(state)?.finish()?;
            file.sync()
        };
        write().map_err(failed)?;
        let Some(previous) = &self.previous else { return file.commit() };
        // Until the commit only `previous` has a name, and `load` knows to look there.
        let has_moved = self.newest.rename(previous)?;
        file.commit().inspect_err(|_| {
            if has_moved && !self.path().exists() {
                let _ = previous.rename(&self.newest);
            }
        })
    }

    /// Reads the newest checkpoint that is whole. A damaged one is removed, so that the next save
    /// does not keep it in place of a good one. A file that may be a later release's, or the
    /// user's own, is moved out of the run's way.
    pub fn load<S: DeserializeOwned>(&self, tag: &str) -> Result<Loaded<S>> {
        let mut loaded = Loaded { checkpoint: None, faults: Vec::new() };
        for place @ Place { path, .. } in self.places() {
            let failed = |error| Error::io(path, "read it", error);
            let Some(file) = place.open()? else { continue };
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
                    move_away(place, "is whole, but this release cannot read it")?
                }
                Label::Version(1 | VERSION) | Label::Damaged => {
                    place.remove().map(|()| "is damaged or cut short".to_owned())?
                }
                Label::Version(other) => move_away(
                    place,
                    &format!("has format version {other}, which needs a later release"),
                )?,
                Label::Foreign if model_version(place).is_some() => {
                    return Err(Error::io(path, "keep a checkpoint there", "it is a model"));
                }
                Label::Foreign => move_away(place, "is damaged or is not a checkpoint")?,
            };
            loaded.faults.push(format!("{} {problem}", path.display()));
        }
        Ok(loaded)
    }

    pub fn remove(&self) -> Result<()> {
        self.places().rev().try_for_each(Place::remove)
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
fn move_away(place: &Place, problem: &str) -> Result<String> {
    let aside = place.aside()?;
    place.rename(&aside).map(|_| format!("{problem}, and is now {}", aside.path.display()))
}
