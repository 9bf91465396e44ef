//! From decoded Arrow columns to design batches.
//!
//! This takes two steps. [`Recipe::encode`] checks and converts a batch, knowing nothing of other
//! batches, so its result can be kept for later epochs. A [`Binder`] then gives its levels their
//! terms.

mod arithmetic;
mod basis;
mod binder;
mod choose;
mod clusters;
mod compute;
mod conventions;
mod factor;
mod feature;
mod folds;
mod knots;
mod numeric;
mod portion;
mod profile;
mod recipe;
mod references;
mod response;
mod row;
mod selection;
mod sets;
mod tally;
mod terms;
mod vector;
mod wanted;
mod warm_start;

use std::borrow::Cow;

use arrow::buffer::BooleanBuffer;
pub use basis::{Basis, Combination, Degree, SplinePiece};
pub use binder::{Binder, Findings, Memos};
pub use choose::is_feature_by_default;
pub use clusters::rows_of_values;
pub use conventions::{Conventions, Naming, POOLED, Pool, composed};
use factor::Factor;
pub use feature::{Cell, Feature, Item, Kind, Shrinks, Variable};
pub use folds::Folds;
use numeric::Numeric;
pub use portion::Portion;
pub use profile::profile;
pub use recipe::{Recipe, TextBytes};
pub use response::{Positive, Reads, Response};
pub use row::{Name, Row, Value, widened};
pub use selection::{Holdout, Part};
pub use sets::Hasher;
use sets::Sets;
pub use tally::{Tallied, Tally};
pub use terms::{Adopted, Limits, MAX_TERMS, Terms, most_level_bytes};
use vector::Vectors;
pub use vector::first_width;
pub use wanted::{training_wants, unweighted};

use crate::loss::Outcomes;

#[derive(Clone)]
enum Column {
    Numeric(Numeric),
    /// A list column of numbers or a basis, which makes as many features as it is wide.
    Vectors(Vectors),
    Factor(Factor),
    Sets(Sets),
}

impl Column {
    fn select(&self, rows: &[u32]) -> Self {
        match self {
            Self::Numeric(numeric) => Self::Numeric(numeric.select(rows)),
            Self::Vectors(vectors) => Self::Vectors(vectors.select(rows)),
            Self::Factor(factor) => Self::Factor(factor.select(rows)),
            Self::Sets(sets) => Self::Sets(sets.select(rows)),
        }
    }

    fn missing(&self) -> &[u32] {
        match self {
            Self::Numeric(numeric) => &numeric.missing,
            Self::Vectors(vectors) => &vectors.missing,
            Self::Factor(factor) => &factor.missing,
            Self::Sets(sets) => &sets.missing,
        }
    }
}

/// A batch of features, in the recipe's order, and as much of the response as the recipe reads.
#[derive(Clone)]
pub struct Encoded {
    pub rows: usize,
    columns: Vec<Column>,
    pub outcomes: Outcomes,
    /// The group of each row, under `--by`.
    groups: Option<Factor>,
}

impl Encoded {
    /// Returns each column with the index of its feature, or of the last of its features.
    fn features(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.columns.iter().scan(0, |end, column| {
            *end += if let Column::Vectors(vectors) = column { vectors.width() } else { 1 };
            Some((*end - 1, column))
        })
    }

    /// Returns a copy of `rows`, which must ascend.
    pub fn select(&self, rows: &[u32]) -> Self {
        let columns = self.columns.iter().map(|it| it.select(rows)).collect();
        let groups = self.groups.as_ref().map(|it| it.select(rows));
        Self { rows: rows.len(), columns, outcomes: self.outcomes.select(rows), groups }
    }

    /// Returns the rows that are in `fold` or else all the others, unless there are none. With no fold it returns them all.
    pub fn of_fold(&self, fold: Option<usize>, is_inside: bool) -> Option<Cow<'_, Self>> {
        let Some(fold) = fold else { return Some(Cow::Borrowed(self)) };
        let rows = (0..).zip(self.outcomes.folds.iter().flatten());
        let rows = Vec::from_iter(
            rows.filter(|it| (usize::from(*it.1) == fold) == is_inside).map(|it| it.0),
        );
        (!rows.is_empty()).then(|| Cow::Owned(self.select(&rows)))
    }

    /// Returns each group with its rows. Those whose group is null are under `None`.
    pub fn groups(&self) -> impl Iterator<Item = (Option<&str>, Vec<u32>)> {
        self.groups.iter().flat_map(Factor::rows_of_levels)
    }

    /// Joins batches that have no sets and no labels. There must be at least one.
    pub fn concat(parts: Vec<Self>) -> Self {
        macro_rules! joined {
            ($kind:ident, $at:ident) => {{
                let own = parts.iter().filter_map(|it| {
                    if let Column::$kind(own) = &it.columns[$at] { Some(own) } else { None }
                });
                Column::$kind($kind::concat(&Vec::from_iter(own)))
            }};
        }
        let columns = parts[0].columns.iter().enumerate().map(|(at, column)| match column {
            Column::Numeric(_) => joined!(Numeric, at),
            Column::Vectors(_) => joined!(Vectors, at),
            Column::Factor(_) => joined!(Factor, at),
            Column::Sets(_) => unreachable!("sets are hashed, which groups refuse"),
        });
        let (rows, columns) = (parts.iter().map(|it| it.rows).sum(), columns.collect());
        let groups = parts
            .iter()
            .map(|it| it.groups.as_ref())
            .collect::<Option<Vec<_>>>()
            .map(|it| Factor::concat(&it));
        let outcomes = Outcomes::concat(&Vec::from_iter(parts.into_iter().map(|it| it.outcomes)));
        Self { rows, columns, outcomes, groups }
    }

    /// Returns a copy of each group's rows. Many are picked from one column before the next, while that is in the cache.
    pub fn of_groups(&self, groups: &[Vec<u32>]) -> impl Iterator<Item = Self> {
        /// The copies that wait have up to this many columns in all.
        const MOST_COLUMNS: usize = 1 << 14;
        groups.chunks(MOST_COLUMNS.div_ceil(1 + self.columns.len())).flat_map(|groups| {
            let mut parts = Vec::from_iter(groups.iter().map(|rows| Self {
                rows: rows.len(),
                columns: Vec::with_capacity(self.columns.len()),
                outcomes: self.outcomes.select(rows),
                groups: None,
            }));
            for column in &self.columns {
                parts
                    .iter_mut()
                    .zip(groups)
                    .for_each(|(part, rows)| part.columns.push(column.select(rows)));
            }
            parts
        })
    }

    /// Returns the same rows, holding on to no more memory than [`Encoded::bytes`] counts.
    pub fn detach(mut self) -> Self {
        for column in &mut self.columns {
            match column {
                Column::Numeric(numeric) => numeric.detach(),
                Column::Vectors(vectors) => vectors.detach(),
                Column::Factor(factor) => factor.detach(),
                Column::Sets(_) => {}
            }
        }
        self.groups.iter_mut().for_each(Factor::detach);
        self
    }

    /// Returns a mask of the rows that have every feature, or `None` if all of them do.
    pub fn complete_rows(&self) -> Option<BooleanBuffer> {
        let mut missing = self.columns.iter().flat_map(Column::missing).peekable();
        missing.peek()?;
        let mut complete = vec![true; self.rows];
        missing.for_each(|&row| complete[row as usize] = false);
        Some(complete.into())
    }

    /// Returns the memory of the words and tags alone.
    pub fn set_bytes(&self) -> u64 {
        self.columns
            .iter()
            .map(|it| if let Column::Sets(sets) = it { sets.bytes() as u64 } else { 0 })
            .sum()
    }

    pub fn bytes(&self) -> usize {
        let column = |column: &Column| {
            let values = match column {
                Column::Numeric(numeric) => numeric.values().bytes(),
                Column::Vectors(vectors) => vectors.values().bytes() + 24 * vectors.width(),
                Column::Sets(sets) => sets.bytes(),
                Column::Factor(factor) => factor.bytes(),
            };
            2 * size_of::<Column>() + values + 2 * size_of_val(column.missing())
        };
        self.columns.iter().map(column).sum::<usize>()
            + self.outcomes.bytes()
            + self.groups.as_ref().map_or(0, Factor::bytes)
    }
}
