//! A file, or an object in S3, that is read by position.

use std::fs::File;
use std::io::{self, IoSliceMut, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::io::{pread, preadv, retry_on_intr};

use super::fingerprint::Stamp;
use super::{Found, s3};
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct OpenFile {
    handle: Handle,
    pub stamp: Stamp,
}

#[derive(Clone)]
enum Handle {
    Local(Arc<File>),
    Remote(Arc<s3::Download>),
    /// An in-memory frame, which has no bytes to read.
    None,
}

impl OpenFile {
    pub fn new(found: &Found) -> Result<Self> {
        Self::if_there(found)?.ok_or_else(|| {
            let cause = match &found.member {
                Some(member) => format!(
                    "the {} {} needs it, but it is gone, as it would be after a vacuum",
                    member.table.location.kind,
                    member.table.location.root.display()
                ),
                None => "there is no such file".to_owned(),
            };
            Error::io(&found.path, "open it", cause).unreadable()
        })
    }

    /// Opens the file, or returns `None` if it does not exist.
    pub fn if_there(Found { path, object, frame, piped, .. }: &Found) -> Result<Option<Self>> {
        if let Some(piped) = piped {
            return Ok(Some(Self {
                handle: Handle::Local(piped.file.clone()),
                stamp: piped.stamp,
            }));
        }
        if let Some(frame) = frame {
            return Ok(Some(Self { handle: Handle::None, stamp: Stamp::of_frame(frame) }));
        }
        if let Some(object) = object {
            let handle = || Handle::Remote(Arc::new(s3::Download::new(object, Vec::new())));
            let stamp = object.stamp().map_err(|error| error.in_file(path))?;
            return Ok(stamp.map(|stamp| Self { handle: handle(), stamp }));
        }
        let failed = |error| Error::io(path, "open it", error).unreadable();
        match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(failed(error)),
            // Opening a pipe would wait for a writer.
            Ok(about) if !about.is_file() => {
                return Err(Error::io(
                    path,
                    "read it",
                    "it is not a regular file; to read a pipe, give - as the input",
                ));
            }
            Ok(_) => {}
        }
        let file = File::open(path).map_err(failed)?;
        let stamp = Stamp::of(&file.metadata().map_err(failed)?);
        Ok(Some(Self { handle: Handle::Local(Arc::new(file)), stamp }))
    }

    pub fn local(&self) -> Option<&File> {
        if let Handle::Local(file) = &self.handle { Some(file) } else { None }
    }

    /// Returns a handle to the same file for reading each of `ranges` sequentially. For an S3
    /// object, this starts prefetching the ranges.
    pub fn expecting(&self, ranges: impl Iterator<Item = Range<u64>>) -> Self {
        let handle = match &self.handle {
            Handle::Remote(download) if !download.holds_all() => {
                let within = ranges.map(|range| range.start..range.end.min(self.stamp.bytes));
                Handle::Remote(Arc::new(s3::Download::new(download.object(), within.collect())))
            }
            handle => handle.clone(),
        };
        Self { handle, stamp: self.stamp }
    }

    /// Returns the most memory that [`OpenFile::expecting`] uses to prefetch `ranges`.
    pub fn ahead_bytes(&self, ranges: impl Iterator<Item = Range<u64>>) -> u64 {
        if self.local().is_some() { 0 } else { s3::Download::bytes(ranges.collect()) }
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
        match self.local() {
            Some(file) => read_exactly(file, start, length),
            None => {
                let mut bytes = vec![0; length as usize];
                self.reader(start).read_exact(&mut bytes).map(|()| bytes)
            }
        }
    }

    /// Fills `parts` in turn with the bytes from `position` on. For a local file that takes one call.
    pub fn read_into(&self, mut position: u64, mut parts: &mut [IoSliceMut]) -> io::Result<()> {
        IoSliceMut::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let read = match self.local() {
                Some(file) => retry_on_intr(|| preadv(file, parts, position))?,
                None => self.reader(position).read(&mut parts[0])?,
            };
            if read == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            position += read as u64;
            IoSliceMut::advance_slices(&mut parts, read);
        }
        Ok(())
    }

    pub fn reader(&self, position: u64) -> ReaderAt {
        ReaderAt { handle: self.handle.clone(), position }
    }
}

pub fn read_exactly(file: &File, start: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length as usize);
    // Unlike the standard library's, this `pread` needs no zeroed buffer.
    while bytes.len() < length as usize {
        let at = start + bytes.len() as u64;
        if retry_on_intr(|| pread(file, spare_capacity(&mut bytes), at))? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(bytes)
}

pub struct ReaderAt {
    handle: Handle,
    position: u64,
}

impl Read for ReaderAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match &self.handle {
            Handle::Local(file) => file.read_at(buffer, self.position)?,
            Handle::Remote(download) => download.read_at(buffer, self.position)?,
            Handle::None => 0,
        };
        self.position += read as u64;
        Ok(read)
    }
}
