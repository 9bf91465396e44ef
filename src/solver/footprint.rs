//! The memory that a solver holds, which must be known before it is built.

use super::Method;
use super::hashed::Hashed;

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Whether the solver is `newton`, whose matrices may be large, and are planned for as levels
    /// turn up.
    pub is_newton: bool,
    /// Whether the solver is fed the shuffled rows of several chunks at a time.
    pub shuffles_rows: bool,
}

/// The size of a run's hash table, and how much of it is in use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TableUse {
    pub bits: u32,
    /// How many features are hashed.
    pub features: usize,
    /// The number of slots in use, once epoch 1 has found them.
    pub used: Option<usize>,
}

impl Footprint {
    pub fn of(method: Method) -> Self {
        Self {
            is_newton: matches!(method, Method::Newton),
            shuffles_rows: matches!(method, Method::Gd(it) if it.batch_rows.is_some()),
        }
    }

    /// Returns how many Gram matrices or factors are held at once, the step's sums among them.
    pub fn matrices(is_precise: bool, table: Option<TableUse>) -> u64 {
        match table {
            // Precise sums are twice the size.
            _ if is_precise => 6,
            // Each trial of a prior copies the numeric terms' two matrices and their factor.
            Some(table) if table.is_online() => 7,
            // One is kept while the next is solved with, in case a signal cuts that short.
            _ => 4,
        }
    }
}

impl TableUse {
    /// Returns whether epoch 1 is under way, in which only the numeric terms have a Gram matrix.
    pub fn is_online(self) -> bool {
        self.used.is_none()
    }

    /// Returns the memory that a solver takes for the table, given at most `levels` distinct
    /// levels.
    pub fn bytes(self, levels: u64) -> u64 {
        let used = self.used.map_or(levels.min(1 << self.bits), |it| it as u64);
        Hashed::bytes(self.bits, used, self.is_online())
    }
}
