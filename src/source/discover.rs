//! From files, folders and globs to a sorted list of files.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Format;
use crate::error::{Error, ErrorKind, Result, counted, listed};
use crate::event::{Event, Observer};
use crate::store::belongs_to;

const EXTENSIONS: [&str; 6] = ["parquet", "parq", "pq", "arrow", "feather", "ipc"];

#[derive(Clone, Debug)]
pub struct Found {
    pub path: PathBuf,
    /// The path below the input that led to it, with `/` between its parts. It stays the same
    /// when the whole input is moved.
    pub name: String,
}

impl Found {
    fn new(path: PathBuf, root: &Path) -> Self {
        let below = path.strip_prefix(root).unwrap_or(&path);
        let parts: Vec<_> = below.iter().map(OsStr::to_string_lossy).collect();
        Self { name: parts.join("/"), path }
    }

    /// The same for every path that leads to this file.
    pub fn identity(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }

    /// The same for every path to this entry of its folder. A link is an entry of its own.
    fn entry(&self) -> (Option<PathBuf>, Option<&OsStr>) {
        let folder = self.path.parent().map(|folder| Path::new(".").join(folder));
        (folder.and_then(|folder| folder.canonicalize().ok()), self.path.file_name())
    }
}

/// `outputs` may lie among the inputs without being warned of.
pub fn discover(inputs: &[PathBuf], outputs: &[PathBuf], observer: Observer) -> Result<Vec<Found>> {
    if inputs.is_empty() {
        return Err(Error::new(ErrorKind::Options, "no input was given"));
    }
    let mut found = Vec::new();
    let mut ignored = Vec::new();
    for input in inputs {
        let (before, ignored_before) = (found.len(), ignored.len());
        if input.is_dir() {
            search(input, input, &mut found, &mut ignored)?;
        } else if let Some(pattern) = input.to_str().filter(|_| is_glob(input) && !input.exists()) {
            expand(pattern, &mut found, &mut ignored)?;
        } else {
            found.push(Found::new(input.clone(), input.parent().unwrap_or(Path::new(""))));
        }
        if found.len() == before {
            let others = match &ignored[ignored_before..] {
                [] => String::new(),
                others => format!(", only {}", listed(others)),
            };
            let message = format!("found no Parquet or Arrow file{others}");
            return Err(Error::new(ErrorKind::Io, message).in_file(input));
        }
    }
    ignored.retain(|path| !outputs.iter().any(|own| belongs_to(path, own)));
    if !ignored.is_empty() {
        observer(Event::Warning(format!(
            "ignoring {} in neither Parquet nor Arrow format: {}",
            counted(ignored.len() as u64, "file"),
            listed(&ignored),
        )));
    }
    found.sort_by(|a, b| a.path.cmp(&b.path));
    let mut seen = HashSet::new();
    Ok(found.iter().filter(|file| seen.insert(file.entry())).cloned().collect())
}

fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '['])
}

/// Writers mark their bookkeeping and unfinished work so: `_SUCCESS`, `_temporary`, `.a.crc`.
/// A partition folder such as `_day=3` is data all the same.
fn is_hidden(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

fn expand(pattern: &str, found: &mut Vec<Found>, ignored: &mut Vec<PathBuf>) -> Result<()> {
    let parts = Path::new(pattern).iter();
    let root: PathBuf = parts.take_while(|part| !is_glob(Path::new(part))).collect();
    // Matches come without the pattern's leading "./".
    let root = root.strip_prefix(".").unwrap_or(&root);
    let matches = glob::glob(pattern)
        .map_err(|error| Error::new(ErrorKind::Options, error).in_file(Path::new(pattern)))?;
    for path in matches {
        let path = path.map_err(|error| Error::io(error.path(), "list it", error.error()))?;
        let path = path.strip_prefix(".").unwrap_or(&path);
        if !path.strip_prefix(root).is_ok_and(|below| below.iter().any(is_hidden)) {
            search(path, root, found, ignored)?;
        }
    }
    Ok(())
}

fn search(
    top: &Path,
    root: &Path,
    found: &mut Vec<Found>,
    ignored: &mut Vec<PathBuf>,
) -> Result<()> {
    let entries = WalkDir::new(top).follow_links(true).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name())) {
        let entry = entry.map_err(|error| Error::io(top, "search it", error))?;
        if !entry.file_type().is_file() {
            continue;
        }
        let path = entry.into_path();
        let extension = path.extension().unwrap_or_default();
        // A file named as data is taken even if it is damaged, so that it fails by name.
        if EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
            || Format::of_file(&path)?.is_some()
        {
            found.push(Found::new(path, root));
        } else {
            ignored.push(path);
        }
    }
    Ok(())
}
