//! Which paths one input asks for.

use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::storage::address;
use crate::error::{Error, ErrorKind, Result};

/// Name suffixes of checksums, folder markers and files that are still being written.
const TEMPORARY: [&str; 9] =
    [".crc", "_$folder$", ".tmp", ".temp", ".part", ".partial", ".inprogress", "._copying_", "~"];

/// The files below `top`, or those of them that a glob matches.
pub struct Scope {
    pub top: PathBuf,
    pub pattern: Option<Pattern>,
    /// Whether the input ends in a slash, and so names no file.
    pub wants_folders: bool,
}

/// Returns `path` without doubled slashes, or one at its end.
fn tidied(path: &Path) -> PathBuf {
    match address(path) {
        Some((bucket, key)) => {
            let parts = key.split('/').filter(|it| !it.is_empty() && *it != ".");
            parts.fold(format!("s3://{bucket}"), |all, part| format!("{all}/{part}")).into()
        }
        None => path.components().collect(),
    }
}

impl Scope {
    pub fn of_folder(top: &Path) -> Self {
        Self {
            top: tidied(top),
            pattern: None,
            wants_folders: top.to_string_lossy().ends_with('/'),
        }
    }

    /// Its top is the folders that come before the first wildcard.
    pub fn of_glob(input: &str) -> Result<Self> {
        let whole = Self::of_folder(Path::new(input));
        // Matches come without a leading "./".
        let path = whole.top.strip_prefix(Component::CurDir).unwrap_or(&whole.top);
        // Two stars match only folders, but at the end they mean all that those hold.
        let all = if path.ends_with("**") && !whole.wants_folders { "/*" } else { "" };
        let pattern = Pattern::new(&format!("{}{all}", path.display()))
            .map_err(|it| Error::new(ErrorKind::Options, it))?;
        let top = path.ancestors().find(|it| !is_glob(it)).unwrap_or(Path::new(""));
        Ok(Self { top: top.to_owned(), pattern: Some(pattern), ..whole })
    }

    /// Returns whether the glob, if there is one, matches the file at `path` or a folder above it.
    pub fn covers(&self, path: &Path) -> bool {
        let by_parts = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let mut places = path.ancestors().skip(self.wants_folders.into());
        self.pattern
            .as_ref()
            .is_none_or(|glob| places.any(|it| glob.matches_path_with(it, by_parts)))
    }

    /// Returns whether the glob spells out the extension of `path`, as `*.txt` does, and so asks for it.
    pub fn asks_for(&self, path: &Path) -> bool {
        let own = self.pattern.as_ref().and_then(|it| Path::new(it.as_str()).extension());
        own.is_some() && own == path.extension()
    }

    /// Returns `path` and the folders above it, as far as they are below the top.
    pub fn way_up<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        path.ancestors().take_while(|it| it.starts_with(&self.top) && *it != self.top)
    }

    pub fn hides(&self, path: &Path, is_folder: bool) -> bool {
        self.way_up(path).any(|it| is_hidden(it, is_folder || it != path))
    }
}

pub fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '['])
}

/// Returns whether `path` is named as a writer's bookkeeping or unfinished work: `_SUCCESS`,
/// `_temporary`, `.a.crc`. A partition folder such as `_day=3` still counts as data.
pub fn is_hidden(path: &Path, is_folder: bool) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let is_unfinished = TEMPORARY.iter().any(|end| name.ends_with(end));
    let is_marked = if name.contains('=') {
        is_unfinished && !is_folder
    } else {
        is_unfinished || name.starts_with('_')
    };
    name.starts_with('.') || name.starts_with("~$") || is_marked
}
