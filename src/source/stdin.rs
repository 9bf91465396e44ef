//! Standard input, copied to an unnamed file so that every epoch can read it.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufRead, IsTerminal, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, bounded};
use twox_hash::XxHash3_64;

use super::{Access, Stamp};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;

/// The name that messages give to standard input.
pub const NAME: &str = "<stdin>";

pub struct Copied {
    pub file: Arc<File>,
    /// A hash of the contents stands for the time, so a checkpoint knows the same bytes when they come again.
    pub stamp: Stamp,
}

/// A job's copy of standard input, once it has been read.
#[derive(Clone, Default)]
pub struct Stdin(Arc<Mutex<Option<Arc<Copied>>>>);

impl Stdin {
    pub(super) fn read(&self, access: &Access) -> Result<Arc<Copied>> {
        let (mut held, folder) = (lock(&self.0), access.machine.temp_dir.clone());
        if let Some(copied) = &*held {
            return Ok(copied.clone());
        }
        if io::stdin().is_terminal() {
            return Err(Error::io(Path::new(NAME), "read it", "nothing is piped to it"));
        }
        // A read from a pipe can't be interrupted, so it is left to a thread of its own.
        let (sender, copied) = bounded(1);
        std::thread::spawn(move || sender.send(copy(&folder)));
        loop {
            match copied.recv_timeout(Duration::from_millis(100)) {
                Ok(copied) => return Ok(held.insert(copied?.into()).clone()),
                Err(RecvTimeoutError::Timeout)
                    if access.host.deadline.is_none_or(|it| Instant::now() < it) =>
                {
                    access.check_stop()?
                }
                Err(_) => {
                    return Err(Error::new(
                        ErrorKind::Stopped,
                        "stopped while reading standard input",
                    ));
                }
            }
        }
    }
}

fn copy(folder: &Path) -> Result<Copied> {
    let unkept = |error: io::Error| super::spill::failure(folder, error.into());
    let mut file = tempfile::tempfile_in(folder).map_err(unkept)?;
    let (mut input, mut hasher, mut bytes) =
        (io::BufReader::with_capacity(1 << 18, io::stdin()), XxHash3_64::new(), 0);
    loop {
        let part = match input.fill_buf() {
            Ok([]) => break,
            Ok(part) => part,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(Error::io(Path::new(NAME), "read it", error)),
        };
        hasher.write(part);
        file.write_all(part).map_err(unkept)?;
        let length = part.len();
        bytes += length as u64;
        input.consume(length);
    }
    Ok(Copied { file: file.into(), stamp: Stamp { bytes, modified: (hasher.finish() as i64, 0) } })
}
