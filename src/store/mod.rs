//! The files that streamfit writes. Each is replaced whole or not at all.
//!
//! What users keep is written from *frozen* types, which belong to one version of one format and
//! never change. [`frozen`] converts them to and from the working types.

mod cache_dir;
mod checkpoint;
mod envelope;
mod frozen;
mod history;
mod lock;
mod model;
mod place;
mod replacement;

pub use cache_dir::{CacheDir, Fetched};
pub use checkpoint::{Checkpoint, CheckpointFile, Header, Loaded};
pub use history::{HistoryDir, Run};
pub use lock::Lock;
#[cfg(feature = "cli")]
pub use model::export;
pub use model::{
    bytes_to_load, keep_later_model, model_hash, model_text, parse_model, read_bytes, read_model,
    stage_model,
};
pub use place::{Place, Store};
pub use replacement::{Replacement, check_replacing, clear_leftovers, write_text};
