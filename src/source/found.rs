//! One input file, or a frame, before anything has been read of it.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::scores::Siblings;
use super::stdin::{self, Copied};
use super::{Frame, Member, s3};

#[derive(Clone)]
pub struct Found {
    /// The file's local path, or its `s3://` address.
    pub path: PathBuf,
    /// The path below the input that led to it, with `/` between its parts. It stays the same
    /// when the whole input is moved.
    pub name: String,
    /// Whether all the file's rows are validation rows.
    pub validates: bool,
    pub(super) object: Option<Arc<s3::Object>>,
    /// The in-memory frame, if this input is a frame and not a file.
    pub(super) frame: Option<Arc<Frame>>,
    /// What the log says of the file, if it is part of a Delta or Iceberg table.
    pub member: Option<Arc<Member>>,
    /// The copy of standard input, if that is this file.
    pub(super) piped: Option<Arc<Copied>>,
    /// The files that the same input led to.
    pub(super) siblings: Option<Arc<Siblings>>,
}

impl Found {
    pub(super) fn new(path: PathBuf, root: &Path) -> Self {
        let below = path.strip_prefix(root).unwrap_or(&path);
        let parts: Vec<_> = below.iter().map(OsStr::to_string_lossy).collect();
        Self {
            name: parts.join("/"),
            path,
            validates: false,
            object: None,
            frame: None,
            member: None,
            piped: None,
            siblings: None,
        }
    }

    pub fn of_frame(frame: Arc<Frame>) -> Self {
        Self { frame: Some(frame.clone()), ..Self::new(frame.name.clone(), Path::new("")) }
    }

    pub(super) fn of_stdin(copied: Arc<Copied>) -> Self {
        Self { piped: Some(copied), ..Self::new(stdin::NAME.into(), Path::new("")) }
    }

    /// Returns how many of this input's bytes lie in the temporary folder.
    pub(super) fn spilled_bytes(&self) -> u64 {
        self.piped.as_ref().map_or(0, |it| it.stamp.bytes)
            + self.frame.as_ref().map_or(0, |it| it.spilled_bytes())
    }

    pub fn is_frame(&self) -> bool {
        self.frame.is_some()
    }

    pub fn is_remote(&self) -> bool {
        self.object.is_some()
    }

    /// Returns a local file's status change time (ctime), which no program can set at will.
    pub fn changed_at(&self) -> Option<(i64, i64)> {
        let about = self.path.metadata().ok().filter(|_| !self.is_remote())?;
        Some((about.ctime(), about.ctime_nsec()))
    }

    /// Returns the canonical path, which is the same for every path that leads to this file.
    pub fn identity(&self) -> PathBuf {
        crate::paths::resolved(&self.path)
    }

    /// Returns a key for this directory entry. A link and its target have different keys.
    pub(super) fn entry(&self) -> (PathBuf, Option<&OsStr>) {
        let folder = Path::new(".").join(self.path.parent().unwrap_or(&self.path));
        (folder.canonicalize().unwrap_or(folder), self.path.file_name())
    }
}
