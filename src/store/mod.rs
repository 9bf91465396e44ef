//! Files that streamfit writes. Each is replaced whole or not at all.

mod model_file;
mod replacement;

pub use model_file::{read_model, write_model};
pub use replacement::Replacement;
