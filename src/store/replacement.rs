//! A file that takes its name only once it is complete and on disk.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::error::{Error, Result};
use crate::paths::folder_of;

/// A file being written to replace `path`. Dropping it uncommitted leaves nothing behind.
pub struct Replacement {
    path: PathBuf,
    /// The file is committed to this name first, so that whatever a killed run leaves can't be
    /// taken for a user's file. `AtomicWriteFile`'s own temporary names, such as `.NAME.backup`,
    /// could be.
    staged: PathBuf,
    file: BufWriter<AtomicWriteFile>,
}

impl Replacement {
    pub fn new(path: &Path) -> Result<Self> {
        if path.starts_with("s3://") {
            return Err(Error::io(path, "write it", "outputs must be local"));
        }
        if !folder_of(path).is_dir() {
            return Err(Error::io(path, "write it", "its folder does not exist"));
        }
        let failed = |error| Error::io(path, "write it", error);
        let staged =
            folder_of(path).join(format!(".{}{}", staging_prefix(path), std::process::id()));
        let file = AtomicWriteFile::open(&staged).map_err(failed)?;
        if let Ok(old) = path.metadata() {
            // Renaming over a device or a pipe would replace it, not write to it.
            if !old.is_file() {
                return Err(Error::io(path, "write it", "it exists and is not a regular file"));
            }
            // Failures are ignored: only root can change a file's owner, and some filesystems have
            // no permissions.
            let _ = fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
            let _ = file.set_permissions(old.permissions());
        }
        Ok(Self { path: path.to_owned(), staged, file: BufWriter::new(file) })
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.file.flush()?;
        self.file.get_ref().sync_all()
    }

    /// Syncs the file, renames it into place and syncs its folder.
    pub fn commit(self) -> Result<()> {
        self.commit_or_warn()?.map_or(Ok(()), Err)
    }

    /// Works like [`Replacement::commit`], but returns a failure to sync the folder as
    /// `Ok(Some(_))`: the file is then in place, though a power cut could undo that.
    pub fn commit_or_warn(self) -> Result<Option<Error>> {
        let Self { path, staged, file } = self;
        let failed = |error| Error::io(&path, "write it", error);
        let file = file.into_inner().map_err(io::IntoInnerError::into_error);
        if let Err(error) =
            file.and_then(AtomicWriteFile::commit).and_then(|()| fs::rename(staged, &path))
        {
            clear_leftovers(&path);
            return Err(failed(error));
        }
        Ok(File::open(folder_of(&path)).and_then(|folder| folder.sync_all()).map_err(failed).err())
    }
}

/// Refuses to replace a file that was likely named by mistake: one that has neither `extension` nor
/// contents that begin with one of `starts`.
pub fn check_replacing(path: &Path, extension: &str, starts: &[&str]) -> Result<()> {
    let mut start = Vec::new();
    if path.is_file() && path.extension().is_none_or(|it| it != extension) {
        let read = File::open(path).and_then(|file| file.take(8).read_to_end(&mut start));
        read.map_err(|error| Error::io(path, "read it", error))?;
    }
    match start.is_empty() || starts.iter().any(|it| start.starts_with(it.as_bytes())) {
        true => Ok(()),
        false => Err(Error::io(
            path,
            "write it",
            format!("it would replace a file that is not {}", extension.to_uppercase()),
        )),
    }
}

pub fn write_text(path: &Path, text: impl AsRef<[u8]>) -> Result<()> {
    let mut file = Replacement::new(path)?;
    file.write_all(text.as_ref()).map_err(|error| Error::io(path, "write it", error))?;
    file.commit()
}

fn staging_prefix(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    format!("{}.streamfit-", name.trim_start_matches('.'))
}

/// Removes what killed runs have left of replacements for `path`.
pub fn clear_leftovers(path: &Path) {
    let prefix = staging_prefix(path);
    for entry in folder_of(path).read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let hidden = name.to_str().and_then(|name| name.strip_prefix('.')).unwrap_or_default();
        if hidden.trim_start_matches('.').starts_with(&prefix) {
            // A leftover that can't be removed does no harm.
            let _ = fs::remove_file(entry.path());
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
