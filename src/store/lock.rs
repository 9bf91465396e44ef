//! One run at a time for each model, and for each checkpoint.
//!
//! The lock is the kernel's, on `PATH.lock`, so it ends with the process however that dies. The
//! file itself means nothing: a run removes it as it ends, and takes over one that it finds.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind::PermissionDenied;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::paths::beside;

pub struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    pub fn take(guarded: &Path) -> Result<Self> {
        let path = beside(guarded, "lock");
        let failed = |error| Error::io(&path, "lock it", error);
        loop {
            // NFS locks only a file that is open for writing, but another user's leftover lock file
            // may be open to us only for reading.
            let file = match File::options().append(true).create(true).open(&path) {
                Err(error) if error.kind() == PermissionDenied => File::open(&path).or(Err(error)),
                opened => opened,
            };
            let file = file.map_err(failed)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::Error(error)) => return Err(failed(error)),
                Err(TryLockError::WouldBlock) => {
                    let problem = "another run is using it";
                    return Err(Error::new(ErrorKind::Locked, problem).in_file(guarded));
                }
            }
            // The previous holder may have removed the file after it was opened here. If so, retry.
            let locked = file.metadata().map_err(failed)?.ino();
            if path.metadata().is_ok_and(|named| named.ino() == locked) {
                return Ok(Self { path, _file: file });
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A lock file that is left behind does no harm.
        let _ = fs::remove_file(&self.path);
    }
}
