//! Telling whether a file is still the one that was read.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::open_file::OpenFile;
use crate::error::{Error, ErrorKind, Result};

/// The end of a file that is hashed. It holds the footer, or the last row groups of a long one.
const TAIL_BYTES: u64 = 64 << 10;

/// What changes whenever a file is written, and is cheap enough to check after every chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub bytes: u64,
    /// Seconds and nanoseconds.
    modified: (i64, i64),
}

impl Stamp {
    pub fn of(about: &Metadata) -> Self {
        Self { bytes: about.len(), modified: (about.mtime(), about.mtime_nsec()) }
    }

    /// Fails if the file at `path` no longer has this stamp.
    pub fn check(&self, path: &Path) -> Result<()> {
        match path.metadata() {
            Ok(about) => self.expect(Self::of(&about), path),
            Err(error) => Err(Error::io(path, "read it any more", error)),
        }
    }

    pub fn expect(&self, found: Stamp, path: &Path) -> Result<()> {
        if found == *self {
            return Ok(());
        }
        let problem = "the file changed during the run; run again once it is complete";
        Err(Error::new(ErrorKind::Io, problem).in_file(path))
    }
}

/// What identifies a file's contents from one run to the next. It never reaches a seed or a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint {
    pub stamp: Stamp,
    tail: u64,
}

impl Fingerprint {
    pub fn of(path: &Path) -> Result<Self> {
        let file = OpenFile::new(path)?;
        let length = file.stamp.bytes.min(TAIL_BYTES);
        let tail = file.read(file.stamp.bytes - length, length);
        let tail = tail.map_err(|error| Error::io(path, "read it", error))?;
        Ok(Self { stamp: file.stamp, tail: XxHash3_64::oneshot(&tail) })
    }
}
