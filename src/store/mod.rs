//! Files that streamfit writes. Each is replaced whole or not at all.

mod checkpoint_file;
mod lock;
mod model_file;
mod replacement;

use std::path::{Path, PathBuf};

pub use checkpoint_file::{CheckpointFile, Loaded};
pub use lock::Lock;
pub use model_file::{read_model, stage_model};
pub use replacement::{Replacement, clear_leftovers};

/// `path` with a further extension.
pub fn beside(path: &Path, extension: &str) -> PathBuf {
    path.with_added_extension(extension)
}

fn folder_of(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}

/// Whether `path` is `own`, or one of the files that are kept beside it, by whatever route.
pub fn belongs_to(path: &Path, own: &Path) -> bool {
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
