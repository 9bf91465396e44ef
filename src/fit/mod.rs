//! Fitting.

mod learnt;

pub use learnt::{Learnt, LossPoint};
