//! Files by their paths, whether those are local or `s3://` addresses.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use walkdir::{DirEntry, WalkDir};

use super::open_file::OpenFile;
use super::{Access, Found, decoding, s3};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;

#[derive(Clone)]
pub struct Storage {
    pub access: Arc<Access>,
    buckets: Arc<Mutex<s3::Buckets>>,
}

/// How much of a folder is listed.
#[derive(Clone, Copy, PartialEq)]
pub enum Listing<'a> {
    Whole,
    /// At least the files whose names sort after this one.
    #[cfg_attr(not(feature = "delta"), expect(dead_code))]
    After(&'a str),
    /// A few files besides Hadoop's checksums, to tell what kind of folder it is. There are none if it may not be listed.
    Glance,
}

/// Returns the bucket and the key of an `s3://` address.
pub fn address(path: &Path) -> Option<(&str, &str)> {
    let rest = path.to_str()?.strip_prefix("s3://")?;
    Some(rest.split_once('/').unwrap_or((rest, "")))
}

/// Returns the path or the `s3://` address that other tools' spellings of an address stand for.
pub fn without_scheme(path: &Path) -> Cow<'_, Path> {
    match path.to_str().and_then(|it| it.split_once("://")) {
        Some(("file", rest)) => Path::new(rest).into(),
        Some(("s3a" | "s3n", rest)) => PathBuf::from(format!("s3://{rest}")).into(),
        _ => path.into(),
    }
}

impl Storage {
    pub fn new(access: &Access) -> Self {
        Self { access: access.clone().into(), buckets: Arc::default() }
    }

    fn bucket(&self, name: &str) -> Result<s3::Bucket> {
        if name.is_empty() {
            return Err(Error::new(ErrorKind::Options, "an address is s3://BUCKET/PREFIX"));
        }
        lock(&self.buckets).open(name, &self.access)
    }

    /// Fails if the job is stopping. That is then the cause of any other error.
    pub fn check_stop(&self) -> Result<()> {
        lock(&self.buckets).interruption().map_or_else(|| self.access.check_stop(), Err)
    }

    /// Returns the object at `path` if that is an `s3://` address, without asking whether it exists.
    pub fn object(&self, path: &Path) -> Result<Option<s3::Object>> {
        address(path).map(|(bucket, key)| self.bucket(bucket).map(|it| it.object(key))).transpose()
    }

    /// Returns the file at `path`, named by its path below `root`, without asking whether it exists.
    pub fn file(&self, path: PathBuf, root: &Path) -> Result<Found> {
        let object = self.object(&path)?.map(Arc::new);
        Ok(Found { object, ..Found::new(path, root) })
    }

    /// Returns the files below `folder`, at any depth. A folder that does not exist has none.
    pub fn list(&self, folder: &Path, listing: Listing) -> Result<Vec<Found>> {
        let Some((bucket, key)) = address(folder) else { return list_locally(folder, listing) };
        let prefix =
            if key.is_empty() { String::new() } else { format!("{}/", key.trim_end_matches('/')) };
        let objects = self.bucket(bucket).and_then(|it| it.list(&prefix, listing));
        let found = |object: s3::Object| {
            let path = PathBuf::from(format!("s3://{bucket}/{}", object.key()));
            Found { object: Some(object.into()), ..Found::new(path, folder) }
        };
        Ok(objects.map_err(|it| it.in_file(folder))?.into_iter().map(found).collect())
    }
}

fn list_locally(folder: &Path, listing: Listing) -> Result<Vec<Found>> {
    const GLANCE_ENTRIES: usize = 32;
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let is_dotted =
        |it: &DirEntry| it.depth() > 0 && it.file_name().as_encoded_bytes().starts_with(b".");
    let entries =
        WalkDir::new(folder).follow_links(true).into_iter().filter_entry(|it| !is_dotted(it));
    let mut files = Vec::new();
    for entry in entries.take(if listing == Listing::Glance { GLANCE_ENTRIES } else { usize::MAX })
    {
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) => files.push(Found::new(entry.into_path(), folder)),
            Err(_) if listing == Listing::Glance => {}
            Err(error) => return Err(Error::io(folder, "list it", error)),
        }
    }
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}

impl Found {
    /// Returns all the bytes of a file that is small enough to hold.
    pub(super) fn read_whole(&self) -> Result<Vec<u8>> {
        let file = OpenFile::new(self)?;
        let bytes = file.stamp.bytes;
        decoding(self, || Ok(file.expecting(std::iter::once(0..bytes)).read(0, bytes)?))
    }
}
