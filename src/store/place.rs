//! Where an output is kept: in a local file, or in S3.

use std::fs::{self, File};
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Replacement;
use crate::error::{Error, ErrorKind, Result};
use crate::paths::{asides, beside};
use crate::source::{
    Access, Host, Listing, RemoteObject, Storage, Use, WRITING_BYTES, Wants, address,
    without_scheme,
};
use crate::spec::{InputSpec, Machine, Resources};

/// The way to a job's outputs. It waits for S3 even once the job is stopping, as that is when a checkpoint is written.
#[derive(Clone)]
pub struct Store(Storage);

#[derive(Clone)]
pub struct Place {
    pub path: PathBuf,
    store: Store,
}

impl Store {
    pub fn new(s3_instance_credentials: bool, resources: &Resources) -> Self {
        Self(Storage::new(&Access {
            spec: InputSpec { s3_instance_credentials, ..InputSpec::default() },
            wants: Wants::new([], Use::Typed),
            machine: Machine::new(&Resources {
                threads: Some(NonZeroUsize::MIN),
                ..resources.clone()
            }),
            host: Host { writes: true, ..Host::default() },
            pins: Vec::new(),
        }))
    }

    pub fn at(&self, path: impl AsRef<Path>) -> Place {
        Place { path: without_scheme(path.as_ref()).into_owned(), store: self.clone() }
    }
}

impl Place {
    /// Returns a place that is reached with the credentials in the environment.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Store::new(false, &Resources::default()).at(path)
    }

    pub fn is_remote(&self) -> bool {
        address(&self.path).is_some()
    }

    /// Returns the memory that it takes to write here.
    pub fn writing_bytes(&self) -> u64 {
        u64::from(self.is_remote()) * WRITING_BYTES
    }

    pub fn beside(&self, extension: &str) -> Self {
        self.store.at(beside(&self.path, extension))
    }

    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        self.store.at(self.path.join(name))
    }

    /// Returns the first free place at which to keep this file if it can't be read.
    pub fn aside(&self) -> Result<Self> {
        let mut all = asides(&self.path).map(|it| self.store.at(it));
        let free =
            all.find_map(|it| it.exists().map(|is_taken| (!is_taken).then_some(it)).transpose());
        free.expect("the names have no end")
    }

    /// Does `work` with the object in S3, or returns `None` if this is a local file.
    pub(super) fn in_s3<T>(
        &self,
        work: impl FnOnce(RemoteObject) -> Result<T>,
    ) -> Result<Option<T>> {
        if address(&self.path).is_some_and(|(_, key)| key.is_empty() || key.ends_with('/')) {
            let problem = "the address of a file is s3://BUCKET/KEY, with no / at its end";
            return Err(Error::new(ErrorKind::Options, problem).in_file(&self.path));
        }
        self.store
            .0
            .object(&self.path)
            .and_then(|it| it.map(work).transpose())
            .map_err(|it| it.in_file(&self.path))
    }

    /// Returns a file with no name, in which to hold a copy of the object.
    pub(super) fn scratch(&self) -> Result<File> {
        let folder = &self.store.0.access.machine.temp_dir;
        tempfile::tempfile_in(folder)
            .map_err(|error| Error::io(folder, "keep a temporary file there", error))
    }

    fn if_present<T>(&self, doing: &str, result: io::Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.map(Some).map_err(|error| Error::io(&self.path, doing, error)),
        }
    }

    /// Returns the file's size, or `None` if there is none.
    pub fn size(&self) -> Result<Option<u64>> {
        match self.in_s3(|it| it.version())? {
            Some(version) => Ok(version.map(|it| it.0)),
            None => self.if_present("open it", self.path.metadata().map(|it| it.len())),
        }
    }

    pub fn exists(&self) -> Result<bool> {
        self.size().map(|it| it.is_some())
    }

    /// Opens the file or a copy of the object, if there is one.
    pub fn open(&self) -> Result<Option<File>> {
        if !self.is_remote() {
            return self.if_present("open it", File::open(&self.path));
        }
        let copy = Arc::new(self.scratch()?);
        let is_there = self.in_s3(|it| it.copy_to(&copy))? == Some(true);
        is_there
            .then(|| copy.try_clone())
            .transpose()
            .map_err(|error| Error::io(&self.path, "open it", error))
    }

    /// Opens a file that has to be there.
    pub fn require(&self) -> Result<File> {
        self.open()?.ok_or_else(|| {
            Error::io(&self.path, "open it", io::Error::from_raw_os_error(libc::ENOENT))
        })
    }

    pub fn remove(&self) -> Result<()> {
        match self.in_s3(|it| it.delete())? {
            Some(()) => Ok(()),
            None => self.if_present("remove it", fs::remove_file(&self.path)).map(drop),
        }
    }

    pub fn copy_to(&self, other: &Self) -> Result<()> {
        let mut copy = Replacement::new(other)?;
        io::copy(&mut self.require()?, &mut copy)
            .map_err(|error| Error::io(&other.path, "write it", error))?;
        copy.commit()
    }

    /// Moves the file, if there is one, and returns whether there was. In S3 there has to be.
    pub fn rename(&self, to: &Self) -> Result<bool> {
        match self.is_remote() {
            true => self.copy_to(to).and_then(|()| self.remove()).map(|()| true),
            false => {
                self.if_present("move it", fs::rename(&self.path, &to.path)).map(|it| it.is_some())
            }
        }
    }

    /// Returns the names of the files that are directly in this folder.
    pub fn names(&self) -> Result<Vec<String>> {
        if self.is_remote() {
            let all = self.store.0.list(&self.path, Listing::Whole)?.into_iter();
            return Ok(all.map(|it| it.name).filter(|it| !it.contains('/')).collect());
        }
        let name =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let names = self.path.read_dir().and_then(|all| all.map(name).collect());
        names.map_err(|error| Error::io(&self.path, "list it", error))
    }

    /// Fails if the file could not be written. In S3 only writing shows that, so an empty object is put beside it.
    pub fn check_writable(&self) -> Result<()> {
        self.in_s3(|_| Ok(()))?;
        if !self.is_remote() {
            return Replacement::new(self).map(drop);
        }
        let (probe, empty) = (self.beside("lock"), self.scratch()?);
        let put = |it: RemoteObject| {
            it.put(&empty, 0).map_err(|it| it.in_file(&self.path)).inspect(|()| _ = it.delete())
        };
        probe.in_s3(put).map(drop)
    }
}
