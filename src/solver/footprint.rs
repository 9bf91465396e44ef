//! The memory that a solver holds, which must be known before it is built.

use super::hashed::Hashed;
use super::{Method, Objective};

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Whether the solver's Gram matrix is full, however many terms there are.
    pub has_full_gram: bool,
    /// Whether the solver is fed the shuffled rows of several chunks at a time.
    pub shuffles_rows: bool,
    has_l1: bool,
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
    pub fn of(method: Method, objective: &Objective) -> Self {
        Self {
            has_full_gram: matches!(method, Method::Newton),
            shuffles_rows: matches!(method, Method::Gd(it) if it.batch_rows.is_some()),
            has_l1: objective.penalty.l1 > 0.0,
        }
    }

    /// Returns how many Gram matrices or factors are held at once, the step's sums among them.
    pub fn matrices(self, is_precise: bool, table: Option<TableUse>) -> u64 {
        match table {
            // `newton` makes one more copy than the others, and precise sums are twice the size.
            _ if self.has_full_gram => {
                if is_precise {
                    6
                } else {
                    4
                }
            }
            // Each trial of a prior copies the numeric terms' two matrices and their factor.
            Some(table) if table.is_online() => 7,
            // Under an L1 penalty the matrix is kept, to be factorised again at each step.
            Some(_) if self.has_l1 => 4,
            _ => 3,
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
