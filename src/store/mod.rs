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
