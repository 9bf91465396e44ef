//! One job's folder in a cache. Its files can all be made again, so none is synced or locked: one
//! that is damaged, or that another run has pruned, only counts as absent.
//!
//! For the same reason the files hold working types, and recomputing them is their migration. Each
//! version has folders of its own, so releases can share a cache and leave each other's files
//! alone.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::envelope::{Label, Reader, Writer};
use crate::error::{Error, Result};
use crate::paths::set_aside;

const FORMAT: &str = "streamfit-cache";
/// The format's version. It rises after a release whenever the entries, their keys or their meaning
/// change.
const VERSION: u32 = 2;
const EXTENSION: &str = "cached";
const UNFINISHED: &str = "tmp";
/// What another job has left is removed once it has been unchanged for this long.
const IDLE: Duration = Duration::from_secs(35 * 24 * 3600);

pub struct CacheDir(PathBuf);

pub enum Fetched<T> {
    Whole(T),
    Absent,
    Damaged,
}

impl CacheDir {
    pub fn open(cache: &Path, job: u128) -> Result<Self> {
        let folder = cache.join(format!("{}{job:032x}", folder_prefix()));
        let made = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
        made.map_err(|error| Error::io(cache, "keep a cache there", error))?;
        Ok(Self(folder))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(name).with_added_extension(EXTENSION)
    }

    /// Returns the names that start with `prefix` and a dot, sorted. Any idle ones are removed.
    pub fn recent(&self, prefix: &str) -> Vec<String> {
        let all = own(&self.0, EXTENSION)
            .filter(|it| it.path().file_prefix().is_some_and(|it| it == prefix));
        let (idle, recent): (Vec<_>, Vec<_>) = all.partition(is_idle);
        remove(idle.into_iter());
        let mut names = Vec::from_iter(
            recent.iter().filter_map(|it| Some(it.path().file_stem()?.to_str()?.to_owned())),
        );
        names.sort_unstable();
        names
    }

    pub fn fetch<T: DeserializeOwned>(&self, name: &str) -> Fetched<T> {
        let Ok(mut reader) = open(&self.path(name)) else { return Fetched::Absent };
        if is_other_version(&reader) {
            return Fetched::Absent;
        }
        let is_whole =
            reader.label == Label::Version(VERSION) && reader.is_whole().unwrap_or(false);
        match is_whole.then(|| reader.take().ok()).flatten().flatten() {
            Some(contents) => Fetched::Whole(contents),
            None => Fetched::Damaged,
        }
    }

    pub fn put(&self, name: &str, contents: &impl Serialize) -> Result<()> {
        let path = self.path(name);
        let staged = path.with_extension(format!("{}.{UNFINISHED}", std::process::id()));
        let write = || {
            Writer::new(FORMAT, VERSION, File::create(&staged)?)?.put(contents)?.finish()?;
            if open(&path).is_ok_and(|it| is_other_version(&it)) {
                set_aside(&path)?;
            }
            fs::rename(&staged, &path)
        };
        // Try twice, since another run that is ending may remove the staged file as a leftover.
        write().or_else(|_| write()).map_err(|error| Error::io(&path, "write it", error))
    }

    pub fn remove(&self, name: &str) {
        remove_own(&self.path(name));
    }

    /// Removes the files whose names do not start with one of `wanted` and a dot, except the
    /// `spare` newest. Also removes what killed runs have left, and idle jobs' folders.
    pub fn prune(&self, wanted: &HashSet<String>, spare: usize) {
        let is_wanted = |entry: &DirEntry| {
            entry.path().file_prefix().is_some_and(|it| wanted.contains(&*it.to_string_lossy()))
        };
        let mut unused = Vec::from_iter(own(&self.0, EXTENSION).filter(|it| !is_wanted(it)));
        unused.sort_by_cached_key(|entry| Reverse(modified(entry)));
        remove(unused.into_iter().skip(spare).chain(own(&self.0, UNFINISHED)));

        let others = entries(self.0.parent().unwrap_or(&self.0)).filter(|entry| {
            entry.file_name().to_string_lossy().starts_with(&folder_prefix())
                && is_idle(entry)
                && own(&entry.path(), EXTENSION).next().is_some()
        });
        for folder in others.map(|entry| entry.path()) {
            remove(own(&folder, EXTENSION).chain(own(&folder, UNFINISHED)));
            let _ = fs::remove_dir(folder);
        }
    }
}

fn folder_prefix() -> String {
    format!("streamfit-v{VERSION}-")
}

fn open(path: &Path) -> io::Result<Reader> {
    Reader::new(FORMAT, File::open(path)?)
}

fn is_other_version(reader: &Reader) -> bool {
    matches!(reader.label, Label::Version(version) if version != VERSION)
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}

fn own(folder: &Path, extension: &'static str) -> impl Iterator<Item = DirEntry> + use<> {
    entries(folder).filter(move |entry| entry.path().extension().is_some_and(|it| it == extension))
}

fn modified(entry: &DirEntry) -> Option<SystemTime> {
    entry.metadata().and_then(|it| it.modified()).ok()
}

fn is_idle(entry: &DirEntry) -> bool {
    modified(entry).and_then(|it| it.elapsed().ok()).is_some_and(|it| it > IDLE)
}

fn remove(files: impl Iterator<Item = DirEntry>) {
    files.for_each(|entry| remove_own(&entry.path()));
}

/// Removes a file unless it is of another version. One that can't be removed does no harm.
fn remove_own(path: &Path) {
    if !open(path).is_ok_and(|it| is_other_version(&it)) {
        let _ = fs::remove_file(path);
    }
}
