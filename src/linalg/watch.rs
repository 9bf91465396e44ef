//! The caller's hold on a computation that may take long.

/// A long computation asks this between pieces of work. Once it has been told no, it returns as
/// soon as it can, with a result that means nothing and that the caller throws away.
pub trait Watch {
    fn goes_on(&self) -> bool;

    /// Returns whether a factorisation may take this much memory.
    fn has_room(&self, bytes: usize) -> bool;
}

/// The watch of a computation that is short, or that must run to its end.
pub struct Unwatched;

impl Watch for Unwatched {
    fn goes_on(&self) -> bool {
        true
    }

    fn has_room(&self, _: usize) -> bool {
        true
    }
}
