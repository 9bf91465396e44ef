//! Files that streamfit writes. Each is replaced whole or not at all.

mod cache_dir;
mod checkpoint_file;
mod envelope;
mod lock;
mod model_file;
mod replacement;

pub use cache_dir::{CacheDir, Fetched};
pub use checkpoint_file::{CheckpointFile, Loaded};
pub use lock::Lock;
pub use model_file::{model_text, parse_model, read_model, stage_model};
pub use replacement::{Replacement, check_replacing, clear_leftovers, write_text};
