//! Telling whether a file is still the one that was read.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::open_file::OpenFile;
use super::{Found, Frame};
use crate::error::{Error, ErrorKind, Result};

/// How much of the end of a file is hashed. That holds the footer, or for a long footer its last
/// row groups.
const TAIL_BYTES: u64 = 64 << 10;

/// A file's size and modification time, which change whenever it is written and are cheap enough to
/// check after every chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub bytes: u64,
    /// The modification time in seconds and nanoseconds. For an object in S3, a hash of its ETag.
    pub modified: (i64, i64),
}

impl Stamp {
    pub fn of(about: &Metadata) -> Self {
        Self { bytes: about.len(), modified: (about.mtime(), about.mtime_nsec()) }
    }

    pub fn of_frame(frame: &Frame) -> Self {
        Self { bytes: 0, modified: (frame.hashes().0 as i64, 0) }
    }

    #[cfg(feature = "s3")]
    pub fn of_object(bytes: u64, tag: &str) -> Self {
        Self { bytes, modified: (XxHash3_64::oneshot(tag.as_bytes()) as i64, 0) }
    }

    /// Fails if a local file no longer has this stamp.
    pub fn check(&self, found @ Found { path, .. }: &Found) -> Result<()> {
        match path.metadata() {
            _ if found.is_remote() || found.frame.is_some() || found.piped.is_some() => Ok(()),
            Ok(about) => self.expect(Self::of(&about), path),
            Err(error) => Err(Error::io(path, "read it any more", error)),
        }
    }

    pub fn expect(&self, found: Stamp, path: &Path) -> Result<()> {
        if found == *self { Ok(()) } else { Err(changed().in_file(path)) }
    }
}

pub fn changed() -> Error {
    Error::new(ErrorKind::Io, "the file changed during the run; run again once it is complete")
}

/// What identifies a file's contents from one run to the next. Its times never reach a seed or a
/// model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint {
    pub stamp: Stamp,
    /// The hash of the end of the file.
    pub tail: u64,
}

impl Fingerprint {
    /// Returns a hash that tells files apart by their contents alone, so that a model may hold it.
    pub fn long_mark(&self) -> u64 {
        XxHash3_64::oneshot_with_seed(self.tail, &self.stamp.bytes.to_le_bytes())
    }

    /// Returns half of that hash, for where a rare mistake does no harm.
    pub fn mark(&self) -> u32 {
        self.long_mark() as u32
    }

    pub fn of(found: &Found) -> Result<Self> {
        let file = OpenFile::new(found)?;
        if let Some(frame) = &found.frame {
            return Ok(Self { stamp: file.stamp, tail: frame.hashes().1 });
        }
        Self::of_start(found, &file, file.stamp.bytes)
    }

    /// Returns the fingerprint that a file had when it ended after `bytes`, if it has only grown since.
    pub fn when_shorter(found: &Found, bytes: u64) -> Result<Self> {
        Self::of_start(found, &OpenFile::new(found)?, bytes)
    }

    fn of_start(found: &Found, file: &OpenFile, bytes: u64) -> Result<Self> {
        let length = bytes.min(TAIL_BYTES);
        let tail = file.read(bytes - length, length).map_err(|error| {
            let remote = found.object.as_ref().and_then(|object| object.failure());
            remote.unwrap_or_else(|| Error::io(&found.path, "read it", error).unreadable())
        });
        let tail = XxHash3_64::oneshot(&tail.map_err(|error| error.in_file(&found.path))?);
        Ok(Self { stamp: Stamp { bytes, ..file.stamp }, tail })
    }
}

/// A file as a checkpoint knows it. Its folder may move, or be reached by another path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    /// The file's name below its input, as in [`Found::name`].
    pub name: String,
    pub validates: bool,
    pub fingerprint: Fingerprint,
}
