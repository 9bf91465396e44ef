//! Expanding files, folders and globs, local or in S3, into a sorted list of files.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use walkdir::WalkDir;

use super::footer::Format;
use super::open_file::OpenFile;
use super::{Access, Frame, in_order, s3};
use crate::error::{Error, ErrorKind, Result, counted, listed};
use crate::event::{Event, Observer};
use crate::paths::belongs_to;

/// Name suffixes of checksums, folder markers and files that are still being written.
const TEMPORARY: [&str; 9] =
    [".crc", "_$folder$", ".tmp", ".temp", ".part", ".partial", ".inprogress", "._copying_", "~"];
/// Log folders of Delta Lake and Hudi, whose tables keep files that are no longer part of them.
const TABLE_LOGS: [&str; 2] = ["_delta_log", ".hoodie"];

#[derive(Clone)]
pub struct Found {
    /// The file's local path, or its `s3://` address.
    pub path: PathBuf,
    /// The path below the input that led to it, with `/` between its parts. It stays the same
    /// when the whole input is moved.
    pub name: String,
    /// Whether all the file's rows are validation rows.
    pub validates: bool,
    pub(super) object: Option<Arc<s3::Object>>,
    /// The in-memory frame, if this input is a frame and not a file.
    pub(super) frame: Option<Arc<Frame>>,
}

impl Found {
    fn new(path: PathBuf, root: &Path) -> Self {
        let below = path.strip_prefix(root).unwrap_or(&path);
        let parts: Vec<_> = below.iter().map(OsStr::to_string_lossy).collect();
        Self { name: parts.join("/"), path, validates: false, object: None, frame: None }
    }

    pub fn of_frame(frame: Arc<Frame>) -> Self {
        Self { frame: Some(frame.clone()), ..Self::new(frame.name.clone(), Path::new("")) }
    }

    pub fn is_remote(&self) -> bool {
        self.object.is_some()
    }

    /// Returns a local file's status change time (ctime), which no program can set at will.
    pub fn changed_at(&self) -> Option<(i64, i64)> {
        let about = self.path.metadata().ok().filter(|_| !self.is_remote())?;
        Some((about.ctime(), about.ctime_nsec()))
    }

    /// Returns the canonical path, which is the same for every path that leads to this file.
    pub fn identity(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }

    /// Returns a key for this directory entry. A link and its target have different keys.
    fn entry(&self) -> (PathBuf, Option<&OsStr>) {
        let folder = Path::new(".").join(self.path.parent().unwrap_or(&self.path));
        (folder.canonicalize().unwrap_or(folder), self.path.file_name())
    }
}

#[derive(Default)]
struct Search {
    found: Vec<Found>,
    ignored: Vec<PathBuf>,
    logs: HashSet<PathBuf>,
}

/// Finds the data files of `inputs`, and warns of other files unless they belong to `outputs`.
pub fn discover(
    inputs: &[PathBuf],
    outputs: &[PathBuf],
    access: &Access,
    observer: Observer,
) -> Result<Vec<Found>> {
    if inputs.is_empty() {
        return Err(Error::new(ErrorKind::Options, "no input was given"));
    }
    let (mut search, mut buckets) = (Search::default(), s3::Buckets::default());
    for input in inputs {
        let (before, ignored_before) = (search.found.len(), search.ignored.len());
        if let Some(frame) = access.host.frames.iter().find(|frame| frame.name == *input) {
            search.found.push(Found::of_frame(frame.clone()));
        } else if let Some(address) = input.to_str().filter(|it| it.starts_with("s3://")) {
            search.bucket(address, &mut buckets, access).map_err(|error| error.in_file(input))?;
        } else if input.is_dir() {
            search.folder(input, input)?;
        } else if let Some(pattern) = input.to_str().filter(|_| is_glob(input) && !input.exists()) {
            search.glob(pattern)?;
        } else {
            input.metadata().map_err(|error| Error::io(input, "open it", error))?;
            search.found.push(Found::new(input.clone(), input.parent().unwrap_or(Path::new(""))));
        }
        if search.found.len() == before {
            let others = match &search.ignored[ignored_before..] {
                [] => String::new(),
                others => format!(", only {}", listed(others)),
            };
            let message = format!("found no Parquet, Arrow or CSV file{others}");
            return Err(Error::new(ErrorKind::Io, message).in_file(input));
        }
    }
    let Search { mut found, mut ignored, logs } = search;
    ignored.retain(|path| !outputs.iter().any(|own| belongs_to(path, own)));
    if !ignored.is_empty() {
        observer(Event::Warning(format!(
            "ignoring {} not in Parquet, Arrow or CSV format: {}",
            counted(ignored.len() as u64, "file"),
            listed(&ignored),
        )));
    }
    if !logs.is_empty() {
        observer(Event::Warning(format!(
            "a table's log is not read, so files that it has removed or replaced count too: {}",
            listed(&logs),
        )));
    }
    found.sort_by(|a, b| a.path.cmp(&b.path));
    let mut seen = HashSet::new();
    Ok(found.iter().filter(|file| seen.insert(file.entry())).cloned().collect())
}

fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '['])
}

/// Returns the folders of `pattern` that come before its first wildcard.
fn root_of(pattern: &str) -> PathBuf {
    Path::new(pattern).iter().take_while(|part| !is_glob(Path::new(part))).collect()
}

impl Search {
    /// Returns whether `path` is named as a writer's bookkeeping or unfinished work: `_SUCCESS`,
    /// `_temporary`, `.a.crc`. A partition folder such as `_day=3` still counts as data.
    fn is_hidden(&mut self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        if TABLE_LOGS.contains(&&*name) {
            self.logs.insert(path.to_owned());
        }
        let is_partition = name.contains('=') && !name.ends_with("_$folder$");
        let is_marked = name.starts_with('_') || TEMPORARY.iter().any(|end| name.ends_with(end));
        name.starts_with('.') || name.starts_with("~$") || (is_marked && !is_partition)
    }

    fn is_hidden_below(&mut self, path: &Path, root: &Path) -> bool {
        let mut below = path.ancestors().take_while(|it| it.starts_with(root) && *it != root);
        below.any(|it| self.is_hidden(it))
    }

    fn glob(&mut self, pattern: &str) -> Result<()> {
        let root = root_of(pattern);
        // Matches come without the pattern's leading "./".
        let root = root.strip_prefix(".").unwrap_or(&root);
        let matches = glob::glob(pattern)
            .map_err(|error| Error::new(ErrorKind::Options, error).in_file(Path::new(pattern)))?;
        for path in matches {
            let path = path.map_err(|error| Error::io(error.path(), "list it", error.error()))?;
            let path = path.strip_prefix(".").unwrap_or(&path);
            if self.is_hidden_below(path, root) {
                continue;
            }
            // A pattern that spells out an extension, as `*.txt` does, asks for such files.
            match path.extension().is_some_and(|it| Path::new(pattern).extension() == Some(it)) {
                true if path.is_file() => self.found.push(Found::new(path.to_owned(), root)),
                _ => self.folder(path, root)?,
            }
        }
        Ok(())
    }

    fn folder(&mut self, top: &Path, root: &Path) -> Result<()> {
        let mut entries = WalkDir::new(top).follow_links(true).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let path = match entry {
                Ok(entry) if entry.depth() > 0 && self.is_hidden(entry.path()) => {
                    if entry.file_type().is_dir() {
                        entries.skip_current_dir();
                    }
                    continue;
                }
                Ok(entry) if entry.file_type().is_file() => entry.into_path(),
                Ok(_) => continue,
                Err(error) => match error.path().filter(|it| it.is_symlink() && !it.exists()) {
                    Some(broken) if self.is_hidden(broken) => continue,
                    Some(broken) => broken.to_owned(),
                    None => return Err(Error::io(top, "search it", error)),
                },
            };
            let file = Found::new(path, root);
            match is_foreign(&file) {
                true => self.ignored.push(file.path),
                false => self.found.push(file),
            }
        }
        Ok(())
    }

    fn bucket(&mut self, address: &str, buckets: &mut s3::Buckets, access: &Access) -> Result<()> {
        let top = root_of(address);
        let pattern =
            is_glob(Path::new(address)).then(|| glob::Pattern::new(address.trim_end_matches('/')));
        let pattern = pattern.transpose().map_err(|error| Error::new(ErrorKind::Options, error))?;
        let by_parts =
            glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let below_bucket = Vec::from_iter(top.iter().skip(1).map(OsStr::to_string_lossy));
        let Some((bucket, key)) = below_bucket.split_first() else {
            return Err(Error::new(ErrorKind::Options, "an address is s3://BUCKET/PREFIX"));
        };
        let may_be_object = pattern.is_none() && !address.ends_with('/') && !key.is_empty();
        let mut unknown = Vec::new();
        for object in buckets.find(bucket, &key.join("/"), may_be_object, access)? {
            let path = PathBuf::from(format!("s3://{bucket}/{}", object.key()));
            let is_named = path == top;
            let matches = |pattern: &glob::Pattern| {
                path.ancestors().any(|it| pattern.matches_path_with(it, by_parts))
            };
            // Some tools mark a folder with an empty object.
            let is_marker = object.stamp().bytes == 0 && Format::of_name(object.key()).is_none();
            if !is_named
                && (is_marker
                    || !pattern.as_ref().is_none_or(matches)
                    || self.is_hidden_below(&path, &top))
            {
                continue;
            }
            let is_asked_for = is_named
                || path.extension().is_some_and(|it| Path::new(address).extension() == Some(it));
            let root = if is_named { top.parent().unwrap_or(&top) } else { &top };
            let is_sure = is_asked_for || Format::of_name(object.key()).is_some();
            let file = Found { object: Some(Arc::new(object)), ..Found::new(path, root) };
            if is_sure { &mut self.found } else { &mut unknown }.push(file);
        }
        // Hive and Athena give their files no extension, so detect the format from the contents.
        in_order(&unknown, Found::is_remote, is_foreign, |file, is_foreign| {
            match is_foreign {
                true => self.ignored.push(file.path.clone()),
                false => self.found.push(file.clone()),
            }
            access.check_stop()
        })
    }
}

/// Returns whether neither the name nor the contents of `file` show a data format. A file that
/// can't be read counts as data, so that it later fails with an error that names it.
fn is_foreign(file: &Found) -> bool {
    Format::of_name(&file.path.to_string_lossy()).is_none()
        && OpenFile::new(file).is_ok_and(|it| matches!(Format::of_contents(&it), Ok(None)))
}
