//! One run at a time for each model, and for each checkpoint.
//!
//! The lock is the kernel's, on `PATH.lock`, so it ends with the process however that dies. The
//! file only says who took it: a run removes it as it ends, and takes over one that it finds.
//!
//! S3 has no lock that ends with a process. There runs may overlap, and only the first to end may publish.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind::PermissionDenied;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use std::time::{Duration, UNIX_EPOCH};

use sysinfo::System;

use super::Place;
use crate::error::{Error, ErrorKind, Result};
use crate::paths::beside;

pub enum Lock {
    Local {
        _held: Held,
    },
    /// The ETag that the object had when the lock was taken, if it existed.
    Remote(Option<String>),
}

pub struct Held {
    path: PathBuf,
    _file: File,
}

impl Lock {
    pub fn take(guarded: &Place) -> Result<Self> {
        match guarded.in_s3(|it| it.version())? {
            Some(version) => Ok(Self::Remote(version.and_then(|it| it.1))),
            None => Held::take(&guarded.path).map(|_held| Self::Local { _held }),
        }
    }
}

impl Held {
    fn take(guarded: &Path) -> Result<Self> {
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
                    let problem =
                        format!("another run is using it{}", holder(&path).unwrap_or_default());
                    return Err(Error::new(ErrorKind::Locked, problem).in_file(guarded));
                }
            }
            // The previous holder may have removed the file after it was opened here. If so, retry.
            let locked = file.metadata().map_err(failed)?.ino();
            if path.metadata().is_ok_and(|named| named.ino() == locked) {
                let (host, started) = (System::host_name().unwrap_or_default(), seconds_now());
                // The lock holds even if the file can't be written.
                let _ = file.set_len(0).and_then(|()| {
                    (&file)
                        .write_all(format!("{} {started} {host}\n", std::process::id()).as_bytes())
                });
                return Ok(Self { path, _file: file });
            }
        }
    }
}

fn seconds_now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs())
}

/// Returns what the holder of a lock has written of itself, as the end of a message.
fn holder(path: &Path) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut words = text.split_whitespace();
    let (process, started) = (words.next()?.parse::<u32>().ok()?, words.next()?.parse().ok()?);
    let age =
        humantime::format_duration(Duration::from_secs(seconds_now().saturating_sub(started)));
    Some(format!(": process {process} on {}, for {age}", words.next()?))
}

impl Drop for Held {
    fn drop(&mut self) {
        // A lock file that is left behind does no harm.
        let _ = fs::remove_file(&self.path);
    }
}
