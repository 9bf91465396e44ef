//! The names of the files that are kept beside an output.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Returns `path` with a further extension.
pub fn beside(path: &Path, extension: &str) -> PathBuf {
    path.with_added_extension(extension)
}

/// Returns the paths at which to try to keep a file that this release cannot read: `PATH.unreadable`, then
/// `PATH.unreadable2` and so on.
pub fn asides(path: &Path) -> impl Iterator<Item = PathBuf> {
    let later = (2..).map(|number| format!("unreadable{number}"));
    ["unreadable".to_owned()].into_iter().chain(later).map(|it| beside(path, &it))
}

/// Moves a local file to the first of its [`asides`] that is free.
pub fn set_aside(path: &Path) -> io::Result<()> {
    asides(path).find(|it| !it.exists()).map_or(Ok(()), |aside| fs::rename(path, aside))
}

/// Returns the one path of a file that exists on this machine, and any other path as it is.
pub fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Returns the folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}

/// Returns whether `path` is `own`, is kept beside it or lies within it, by whatever route.
pub fn belongs_to(path: &Path, own: &Path) -> bool {
    let folder = |path: &Path| {
        folder_of(path).canonicalize().unwrap_or_else(|_| path.parent().unwrap_or(path).to_owned())
    };
    if folder(path).starts_with(resolved(own)) {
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
    folder(path) == folder(own)
}
