//! A file that takes its name only once it is complete and on disk.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use super::{Lock, Place};
use crate::error::{Error, ErrorKind, Result};
use crate::paths::folder_of;

/// A file being written to replace another. Dropping it uncommitted leaves nothing behind.
pub struct Replacement {
    place: Place,
    file: BufWriter<Draft>,
}

enum Draft {
    /// The file is committed to the name `staged` first, so that whatever a killed run leaves can't be taken for a
    /// user's file. `AtomicWriteFile`'s own temporary names, such as `.NAME.backup`, could be.
    Local { staged: PathBuf, file: AtomicWriteFile },
    /// The file is sent to S3 once it is complete.
    Remote(File),
}

impl Replacement {
    pub fn new(place: &Place) -> Result<Self> {
        // Asking for the object shows now whether there are credentials.
        let draft = match place.in_s3(|_| Ok(()))? {
            Some(()) => Draft::Remote(place.scratch()?),
            None => Self::draft(&place.path)?,
        };
        Ok(Self { place: place.clone(), file: BufWriter::new(draft) })
    }

    fn draft(path: &Path) -> Result<Draft> {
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
        Ok(Draft::Local { staged, file })
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.file.flush()?;
        match self.file.get_ref() {
            Draft::Local { file, .. } => file.sync_all(),
            Draft::Remote(_) => Ok(()),
        }
    }

    /// Syncs the file, renames it into place and syncs its folder.
    pub fn commit(self) -> Result<()> {
        self.commit_under(None)?.map_or(Ok(()), Err)
    }

    /// Works like [`Replacement::commit`], but returns a failure to sync the folder as `Ok(Some(_))`: the file is then
    /// in place, though a power cut could undo that. In S3, it fails if the object has changed since `lock` was taken.
    pub fn commit_under(self, lock: Option<&Lock>) -> Result<Option<Error>> {
        let Self { place, file } = self;
        let (path, failed) = (&place.path, |error| Error::io(&place.path, "write it", error));
        match file.into_inner().map_err(|it| failed(it.into_error()))? {
            Draft::Local { staged, file } => {
                if let Err(error) = file.commit().and_then(|()| fs::rename(staged, path)) {
                    clear_leftovers(path);
                    return Err(failed(error));
                }
                Ok(File::open(folder_of(path)).and_then(|it| it.sync_all()).map_err(failed).err())
            }
            Draft::Remote(mut file) => {
                let bytes = file
                    .stream_position()
                    .and_then(|end| file.rewind().map(|()| end))
                    .map_err(failed)?;
                place.in_s3(|object| match lock {
                    Some(Lock::Remote(tag)) if object.put_if(tag.clone(), &file, bytes)? => Ok(()),
                    Some(Lock::Remote(_)) => Err(Error::new(
                        ErrorKind::Locked,
                        "another run has replaced it since this one began",
                    )),
                    _ => object.put(&file, bytes),
                })?;
                Ok(None)
            }
        }
    }
}

/// Refuses to replace a file that was likely named by mistake: one that has neither `extension` nor
/// contents that begin with one of `starts`.
pub fn check_replacing(place: &Place, extension: &str, starts: &[&str]) -> Result<()> {
    let (path, mut start) = (&place.path, Vec::new());
    if (place.is_remote() || path.is_file())
        && path.extension().is_none_or(|it| it != extension)
        && let Some(file) = place.open()?
    {
        file.take(8).read_to_end(&mut start).map_err(|error| Error::io(path, "read it", error))?;
    }
    match start.is_empty() || starts.iter().any(|it| start.starts_with(it.as_bytes())) {
        true => Ok(()),
        false => Err(Error::io(
            path,
            "write it",
            format!(
                "it would replace a file that is not {}",
                if extension.contains(' ') {
                    extension.to_owned()
                } else {
                    extension.to_uppercase()
                }
            ),
        )),
    }
}

pub fn write_text(place: &Place, text: impl AsRef<[u8]>) -> Result<()> {
    let mut file = Replacement::new(place)?;
    file.write_all(text.as_ref()).map_err(|error| Error::io(&place.path, "write it", error))?;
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

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Local { file, .. } => file.write(bytes),
            Self::Remote(file) => file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
