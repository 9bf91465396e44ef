//! From decoded Arrow columns to design batches.
//!
//! This takes two steps. [`Recipe::encode`] checks and converts a batch, knowing nothing of other
//! batches, so its result can be kept for later epochs. A [`Binder`] then gives its levels their
//! terms.

mod binder;
mod choose;
mod compute;
mod factor;
mod feature;
mod numeric;
mod recipe;
mod response;
mod selection;
mod terms;

use arrow::buffer::BooleanBuffer;
pub use binder::{Binder, Findings};
use factor::Factor;
pub use feature::{Feature, Kind, Variable};
use numeric::Numeric;
pub use recipe::Recipe;
pub use response::{Reads, Response};
pub use selection::{Counts, Holdout, Part};
pub use terms::{Limits, MAX_LEVEL_BYTES, MAX_TERMS, Terms};

use crate::design::Values;
use crate::family::Outcomes;

enum Column {
    Numeric(Numeric),
    Factor(Factor),
}

impl Column {
    fn missing(&self) -> &[u32] {
        match self {
            Self::Numeric(numeric) => &numeric.missing,
            Self::Factor(factor) => &factor.missing,
        }
    }
}

/// A batch of features, in the recipe's order, and as much of the response as the recipe reads.
pub struct Encoded {
    pub rows: usize,
    columns: Vec<Column>,
    pub outcomes: Outcomes,
}

impl Encoded {
    /// A copy of `rows`, which must ascend.
    pub fn select(&self, rows: &[u32]) -> Self {
        let columns = self.columns.iter().map(|column| match column {
            Column::Numeric(numeric) => Column::Numeric(numeric.select(rows)),
            Column::Factor(factor) => Column::Factor(factor.select(rows)),
        });
        Self { rows: rows.len(), columns: columns.collect(), outcomes: self.outcomes.select(rows) }
    }

    /// The same rows, holding on to no more memory than [`Encoded::bytes`] counts.
    pub fn detach(mut self) -> Self {
        for column in &mut self.columns {
            match column {
                Column::Numeric(numeric) => numeric.detach(),
                Column::Factor(factor) => factor.levels = factor.levels.iter().collect(),
            }
        }
        self
    }

    /// Which rows have every feature, unless all of them do.
    pub fn complete_rows(&self) -> Option<BooleanBuffer> {
        let mut missing = self.columns.iter().flat_map(Column::missing).peekable();
        missing.peek()?;
        let mut complete = vec![true; self.rows];
        missing.for_each(|&row| complete[row as usize] = false);
        Some(complete.into())
    }

    pub fn bytes(&self) -> usize {
        let column = |column: &Column| {
            let values = match column {
                Column::Numeric(numeric) => match numeric.values() {
                    Values::F32(values) => size_of_val(values),
                    Values::F64(values) => size_of_val(values),
                },
                Column::Factor(factor) => factor.bytes(),
            };
            2 * size_of::<Column>() + values + 2 * size_of_val(column.missing())
        };
        self.columns.iter().map(column).sum::<usize>() + self.outcomes.bytes()
    }
}
