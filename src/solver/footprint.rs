//! The memory that a solver holds, which must be known before it is built.

use super::Method;

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Whether the solver is `newton`, whose matrices may be large, and are planned for as levels
    /// turn up.
    pub is_newton: bool,
    /// Whether the solver is fed the shuffled rows of several chunks at a time.
    pub shuffles_rows: bool,
}

/// The memory that is set aside for a run's hash table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TableUse {
    pub bytes: u64,
    /// How many features are hashed.
    pub features: usize,
    /// Whether epoch 1 is under way, in which the table grows and only the numeric terms have a Gram matrix.
    pub is_online: bool,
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
            // The numeric terms have two matrices and a factor, and a copy of those is made as the epoch ends.
            Some(table) if table.is_online => 6,
            // One is kept while the next is solved with, in case a signal cuts that short.
            _ => 4,
        }
    }
}
