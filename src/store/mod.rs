//! Files that streamfit writes. Each is replaced whole or not at all.

mod checkpoint_file;
mod envelope;
mod lock;
mod model_file;
mod replacement;
mod shelf;

use std::path::{Path, PathBuf};

pub use checkpoint_file::{CheckpointFile, Loaded};
pub use lock::Lock;
pub use model_file::{model_text, parse_model, read_model, stage_model};
pub use replacement::{Replacement, check_replacing, clear_leftovers, write_text};
pub use shelf::{Fetched, Shelf};

/// `path` with a further extension.
pub fn beside(path: &Path, extension: &str) -> PathBuf {
    path.with_added_extension(extension)
}

fn folder_of(path: &Path) -> PathBuf {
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
