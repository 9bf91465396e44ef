//! Sampling a batch's columns as they are stored, before any formula or any row is skipped.

use std::fmt::{self, Write};
use std::hash::Hasher;

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use rustc_hash::{FxHashSet, FxHasher};

use super::vector::{items_of, split};
use super::{Kind, Recipe};
use crate::stats::ColumnProfile;

impl Recipe {
    /// Returns for each column whether its numbers are quantities, and not only the codes of levels.
    pub fn quantities(&self) -> Vec<bool> {
        let numbers = self
            .variables()
            .filter(|it| it.kind == Kind::Numeric || it.value.as_column().is_none());
        let response = self
            .response
            .columns(self.reads)
            .into_iter()
            .filter(|_| self.response.positive.is_none());
        let names = FxHashSet::from_iter(numbers.flat_map(|it| it.value.columns()).chain(response));
        self.columns.iter().map(|name| names.contains(name)).collect()
    }
}

/// Returns the profile of these rows of a column. If they can't be read, that is for the encoding to report.
pub fn profile(array: &dyn Array, rows: &UInt32Array, is_quantity: bool) -> ColumnProfile {
    let sampled =
        |(values, are_numbers)| ColumnProfile::of(rows.len(), values, are_numbers && is_quantity);
    sample(array, rows).map(sampled).unwrap_or_default()
}

/// Returns the values that are present in these rows, and whether they are numbers. Anything else is hashed.
fn sample(array: &dyn Array, rows: &UInt32Array) -> Result<(Vec<f64>, bool), ArrowError> {
    let places = || rows.values().iter().map(|&row| row as usize);
    if let Some(items) = items_of(array.data_type()) {
        let (values, lists) = split(array).map_err(|it| ArrowError::ExternalError(it.into()))?;
        let lists = places().filter_map(|row| lists[row].clone());
        if !items.is_numeric() {
            return Ok((lists.map(|list| list.len() as f64).collect(), false));
        }
        let picked = lists
            .enumerate()
            .map(|(at, list)| Some((list.start + at.checked_rem(list.len())?) as u32));
        return sample(&values, &picked.flatten().collect());
    }
    let stored = match array.data_type() {
        DataType::Dictionary(_, values) => values,
        other => other,
    };
    if stored.is_numeric() || *stored == DataType::Boolean {
        let numbers = cast(&take(array, rows, None)?, &DataType::Float64)?;
        let numbers = numbers.as_primitive::<Float64Type>().iter().flatten();
        return Ok((numbers.filter(|it| it.is_finite()).collect(), true));
    }
    let (nulls, text) =
        (array.logical_nulls(), ArrayFormatter::try_new(array, &FormatOptions::new())?);
    let hash = |row: usize| {
        let mut hashed = Hashed(FxHasher::default());
        text.value(row).write(&mut hashed).map(|()| (hashed.0.finish() >> 11) as f64)
    };
    let present = places().filter(|&row| nulls.as_ref().is_none_or(|it| it.is_valid(row)));
    Ok((present.map(hash).collect::<Result<_, _>>()?, false))
}

/// Hashes text as it is written, as a copy of it could be large.
struct Hashed(FxHasher);

impl Write for Hashed {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write(text.as_bytes());
        Ok(())
    }
}
