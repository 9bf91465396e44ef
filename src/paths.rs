//! The names of the files that are kept beside an output.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Returns `path` with a further extension.
pub fn beside(path: &Path, extension: &str) -> PathBuf {
    path.with_added_extension(extension)
}

/// Returns where to keep a file that this release cannot read: `PATH.unreadable`, or if that is
/// taken `PATH.unreadable2` and so on.
pub fn aside(path: &Path) -> PathBuf {
    let (mut aside, mut number) = (beside(path, "unreadable"), 1);
    while aside.exists() {
        number += 1;
        aside = beside(path, &format!("unreadable{number}"));
    }
    aside
}

/// Moves a file [`aside`], and returns its new path.
pub fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = aside(path);
    fs::rename(path, &aside).map(|()| aside)
}

/// Returns the folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}

/// Returns whether `path` is `own`, is kept beside it or lies within it, by whatever route.
pub fn belongs_to(path: &Path, own: &Path) -> bool {
    if own
        .canonicalize()
        .is_ok_and(|own| folder_of(path).canonicalize().is_ok_and(|it| it.starts_with(own)))
    {
        return true;
    }
    const COMPANIONS: [&str; 4] = ["lock", "rejected", "previous", "unreadable"];
    let is_companion = |extension: &OsStr| {
        COMPANIONS.contains(&extension.to_string_lossy().trim_end_matches(char::is_numeric))
    };
    let mut name = Path::new(path.file_name().unwrap_or_default());
    while Some(name.as_os_str()) != own.file_name() {
        match name.file_stem().zip(name.extension()) {
            Some((stem, last)) if is_companion(last) => name = Path::new(stem),
            _ => return false,
        }
    }
    folder_of(path).canonicalize().ok() == folder_of(own).canonicalize().ok()
}
