//! The Gram matrix of absorbed effects, whose levels may be millions.
//!
//! An *effect* is one absorbed term, such as `firm`. A *cell* is some rows that share a level of every effect. The
//! effect that has the most levels is the *major* one. Its block of the matrix is diagonal, and is eliminated exactly.
//! The levels that are left to solve for are the *minors*.

mod cells;
mod incidence;
mod pruning;
mod separation;
mod sorting;

pub use cells::{Cell, Cells, Combiner};
pub use incidence::Incidence;
pub use pruning::{EVENTLESS, is_kept, prune};
pub use separation::Split;
