//! A file that is read by position.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};

use super::fingerprint::Stamp;
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct OpenFile {
    pub file: Arc<File>,
    pub stamp: Stamp,
}

impl OpenFile {
    pub fn new(path: &Path) -> Result<Self> {
        let failed = |error| Error::io(path, "open it", error);
        // Opening a pipe would wait for a writer.
        if !path.metadata().map_err(failed)?.is_file() {
            return Err(Error::io(path, "read it", "it is not a regular file"));
        }
        let file = File::open(path).map_err(failed)?;
        let about = file.metadata().map_err(failed)?;
        let stamp = Stamp::of(&about);
        Ok(Self { file: Arc::new(file), stamp })
    }

    /// Refuses a range that a damaged footer has put outside the file.
    pub fn check(&self, start: u64, length: u64) -> io::Result<()> {
        match start.checked_add(length) {
            Some(end) if end <= self.stamp.bytes => Ok(()),
            _ => Err(io::Error::other("it refers to data past its end")),
        }
    }

    pub fn read(&self, start: u64, length: u64) -> io::Result<Vec<u8>> {
        self.check(start, length)?;
        let mut bytes = Vec::with_capacity(length as usize);
        // Unlike the standard library's, this `pread` needs no zeroed buffer.
        while bytes.len() < length as usize {
            let at = start + bytes.len() as u64;
            if retry_on_intr(|| pread(&*self.file, spare_capacity(&mut bytes), at))? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(bytes)
    }

    pub fn reader(&self, position: u64) -> ReaderAt {
        ReaderAt { file: self.file.clone(), position }
    }
}

pub struct ReaderAt {
    file: Arc<File>,
    position: u64,
}

impl Read for ReaderAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.position)?;
        self.position += read as u64;
        Ok(read)
    }
}
