//! The checkpoint file. The one before is kept beside it, in case the newest is damaged.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::envelope::{Fault, read, write};
use super::{Replacement, read_model};
use crate::error::{Error, Result};
use crate::paths::beside;

const FORMAT: &str = "streamfit-checkpoint ";

pub struct CheckpointFile {
    newest: PathBuf,
    previous: PathBuf,
}

/// What was found at a checkpoint's path.
pub struct Loaded<T> {
    pub contents: Option<T>,
    /// What is wrong with each file that was passed over.
    pub faults: Vec<String>,
}

impl CheckpointFile {
    pub fn new(path: PathBuf) -> Self {
        Self { previous: beside(&path, "previous"), newest: path }
    }

    pub fn path(&self) -> &Path {
        &self.newest
    }

    /// A run that was killed in the middle of a save leaves only the one before.
    pub fn exists(&self) -> bool {
        self.newest.exists() || self.previous.exists()
    }

    pub fn save(&self, contents: &impl Serialize) -> Result<()> {
        let failed = |error| Error::io(&self.newest, "write it", error);
        let mut file = Replacement::new(&self.newest)?;
        write(FORMAT, contents, &mut file).and_then(|()| file.sync()).map_err(failed)?;
        // Until the commit only `previous` has a name, and `load` knows to look there.
        let moved = if_present(fs::rename(&self.newest, &self.previous)).map_err(failed)?;
        file.commit().inspect_err(|_| {
            if moved.is_some() && !self.newest.exists() {
                let _ = fs::rename(&self.previous, &self.newest);
            }
        })
    }

    /// Reads the newest checkpoint that is whole. One that is not is cleared away, so that the next
    /// save does not keep it in place of a good one.
    pub fn load<T: DeserializeOwned>(&self) -> Result<Loaded<T>> {
        let mut faults = Vec::new();
        for path in [&self.newest, &self.previous] {
            let failed = |error| Error::io(path, "read it", error);
            let Some(file) = if_present(File::open(path)).map_err(failed)? else { continue };
            let problem = match read(FORMAT, &file).map_err(failed)? {
                Ok(contents) => return Ok(Loaded { contents: Some(contents), faults }),
                Err(Fault::Damaged) => "is damaged or cut short".to_owned(),
                Err(Fault::Version(other)) => {
                    set_aside(path, &format!("has the unknown format version {other:?}"))?
                }
                Err(Fault::Foreign) if read_model(path).is_ok() => {
                    return Err(Error::io(path, "keep a checkpoint there", "it is a model"));
                }
                Err(Fault::Foreign) => set_aside(path, "is damaged or is not a checkpoint")?,
            };
            faults.push(format!("{} {problem}", path.display()));
            remove(path)?;
        }
        Ok(Loaded { contents: None, faults })
    }

    pub fn remove(&self) -> Result<()> {
        remove(&self.previous).and_then(|()| remove(&self.newest))
    }
}

/// For a file that may be a later release's, or something of the user's that was named by mistake.
fn set_aside(path: &Path, problem: &str) -> Result<String> {
    let aside = beside(path, "unreadable");
    fs::rename(path, &aside).map_err(|error| Error::io(path, "move it", error))?;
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
