//! The names of the files that are kept beside an output.

use std::path::{Path, PathBuf};

/// Returns `path` with a further extension.
pub fn beside(path: &Path, extension: &str) -> PathBuf {
    path.with_added_extension(extension)
}

/// Returns the folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}

/// Whether `path` is `own`, is kept beside it or lies within it, by whatever route.
pub fn belongs_to(path: &Path, own: &Path) -> bool {
    if own
        .canonicalize()
        .is_ok_and(|own| folder_of(path).canonicalize().is_ok_and(|it| it.starts_with(own)))
    {
        return true;
    }
    const COMPANIONS: [&str; 4] = ["lock", "rejected", "previous", "unreadable"];
    let mut name = Path::new(path.file_name().unwrap_or_default());
    while Some(name.as_os_str()) != own.file_name() {
        match name.file_stem().zip(name.extension()) {
            Some((stem, last)) if COMPANIONS.iter().any(|it| last == *it) => name = Path::new(stem),
            _ => return false,
        }
    }
    folder_of(path).canonicalize().ok() == folder_of(own).canonicalize().ok()
}
