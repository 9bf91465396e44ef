//! A file that takes its name only once it is complete and on disk.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::error::{Error, Result};

/// Dropping it uncommitted leaves nothing behind.
pub struct Replacement {
    path: PathBuf,
    file: BufWriter<AtomicWriteFile>,
}

impl Replacement {
    pub fn new(path: &Path) -> Result<Self> {
        let folder = Path::new(".").join(path.parent().unwrap_or(path));
        if !folder.is_dir() {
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

    /// Syncs the file, renames it into place and syncs its folder.
    pub fn commit(self) -> Result<()> {
        let file = self.file.into_inner().map_err(io::IntoInnerError::into_error);
        file.and_then(AtomicWriteFile::commit)
            .map_err(|error| Error::io(&self.path, "write it", error))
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
