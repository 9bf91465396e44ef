//! A file that takes its name only once it is complete and on disk.

use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use atomic_write_file::AtomicWriteFile;

use crate::error::{Error, Result};

/// Dropping it uncommitted leaves nothing behind.
pub struct Replacement {
    path: PathBuf,
    file: BufWriter<AtomicWriteFile>,
}

impl Replacement {
    pub fn new(path: &Path) -> Result<Self> {
        if !folder_of(path).is_dir() {
            return Err(Error::io(path, "write it", "its folder does not exist"));
        }
        // Renaming over a device or a pipe would replace it, not write to it.
        if path.metadata().is_ok_and(|about| !about.is_file()) {
            return Err(Error::io(path, "write it", "it exists and is not a regular file"));
        }
        let file =
            AtomicWriteFile::open(path).map_err(|error| Error::io(path, "write it", error))?;
        Ok(Self { path: path.to_owned(), file: BufWriter::new(file) })
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.file.flush()?;
        self.file.get_ref().sync_all()
    }

    /// Syncs the file, renames it into place and syncs its folder.
    pub fn commit(self) -> Result<()> {
        self.commit_or_warn()?.map_or(Ok(()), Err)
    }

    /// Like [`Replacement::commit`], but once the file has its name a failure is only handed back:
    /// it is then in place, though a power cut could undo that.
    pub fn commit_or_warn(self) -> Result<Option<Error>> {
        let staged = self.file.get_ref().metadata().map(|about| about.ino()).ok();
        let is_staged = |path: &Path| path.metadata().is_ok_and(|it| Some(it.ino()) == staged);
        let file = self.file.into_inner().map_err(io::IntoInnerError::into_error);
        let Err(error) = file.and_then(AtomicWriteFile::commit) else { return Ok(None) };
        let error = Error::io(&self.path, "write it", error);
        if is_staged(&self.path) {
            return Ok(Some(error));
        }
        // A rename that fails leaves the file under its temporary name.
        remove_temporaries(&self.path, is_staged);
        Err(error)
    }
}

fn folder_of(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}

/// Removes what runs killed `since` then have left of replacements for `path`. The caller holds
/// the lock, so none is in use.
pub fn clear_leftovers(path: &Path, since: SystemTime) {
    remove_temporaries(path, |it| {
        it.metadata().and_then(|it| it.modified()).is_ok_and(|it| it >= since)
    });
}

/// A temporary name is `.NAME.` and six random characters. A user's own file may be named so too.
fn remove_temporaries(path: &Path, is_ours: impl Fn(&Path) -> bool) {
    let prefix = format!(".{}.", path.file_name().unwrap_or_default().display());
    for entry in folder_of(path).read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let suffix = name.to_str().and_then(|name| name.strip_prefix(&prefix)).unwrap_or_default();
        let is_random =
            suffix.len() == 6 && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if is_random && is_ours(&entry.path()) {
            // One that stays does no harm.
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
