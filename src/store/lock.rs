//! One run at a time for each model.
//!
//! The lock is the kernel's, on `MODEL.lock`, so it ends with the process however that dies. The
//! file itself means nothing: a run removes it as it ends, and takes over one that it finds.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::beside;
use crate::error::{Error, ErrorKind, Result};

pub struct Lock {
    path: PathBuf,
    file: File,
}

impl Lock {
    pub fn take(model: &Path) -> Result<Self> {
        let path = beside(model, "lock");
        let failed = |error| Error::io(&path, "lock it", error);
        loop {
            let file = File::options().append(true).create(true).open(&path).map_err(failed)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::Error(error)) => return Err(failed(error)),
                Err(TryLockError::WouldBlock) => {
                    let problem = "another run is training this model";
                    return Err(Error::new(ErrorKind::Locked, problem).in_file(model));
                }
            }
            // The last holder may have removed the file between its opening and its locking here.
            let locked = file.metadata().map_err(failed)?.ino();
            if path.metadata().is_ok_and(|named| named.ino() == locked) {
                return Ok(Self { path, file });
            }
        }
    }

    /// When the file was made: just now, unless a run was killed and left it.
    pub fn since(&self) -> Option<SystemTime> {
        self.file.metadata().and_then(|about| about.modified()).ok()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A file that stays does no harm.
        let _ = fs::remove_file(&self.path);
    }
}
