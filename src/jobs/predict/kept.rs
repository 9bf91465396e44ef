//! Columns that are copied from the input to the output.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{CastOptions, cast, cast_with_options, take};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow_select::dictionary::garbage_collect_any_dictionary;

use crate::error::{Error, ErrorKind, Result};
use crate::source::{Catalog, mark_of_output};

/// The most bytes of text that are expanded from dictionaries at once.
pub const EXPANDED_BYTES: usize = 2 << 20;

pub fn check(keep: &[String], own: &[Field]) -> Result<()> {
    match keep
        .iter()
        .enumerate()
        .find(|&(at, name)| own.iter().any(|it| it.name() == name) || keep[..at].contains(name))
    {
        Some((_, name)) => Err(Error::new(
            ErrorKind::Options,
            format!("--keep would give the output two columns named {name:?}"),
        )),
        None => Ok(()),
    }
}

/// Returns the output's schema: the kept columns, which start at the catalog's column `first`, and
/// then the model's `own`.
pub fn output_schema(
    catalog: &Catalog,
    first: usize,
    keep: &[String],
    own: Vec<Field>,
) -> SchemaRef {
    // Write plain values: each batch has its own dictionary, which an Arrow file can't hold.
    let field = |(name, at)| Field::new(name, value_type(catalog.data_type(at)).clone(), true);

    let fields = Fields::from_iter(keep.iter().zip(first..).map(field).chain(own));
    let mark = std::collections::HashMap::from([mark_of_output(&fields)]);
    Arc::new(Schema::new_with_metadata(fields, mark))
}

fn value_type(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

/// Copies `column` as `data_type` into memory of its own, as a slice would hold on to its whole
/// record batch. A dictionary stays a dictionary, since its expansion could be of any size.
pub fn copy_as(
    column: &dyn Array,
    data_type: &DataType,
) -> std::result::Result<ArrayRef, ArrowError> {
    let all = UInt32Array::from_iter_values(0..column.len() as u32);
    if column.as_any_dictionary_opt().is_some() {
        let used = garbage_collect_any_dictionary(take(column, &all, None)?.as_any_dictionary())?;
        let used = used.as_any_dictionary();
        return Ok(used.with_values(copy_as(used.values(), data_type)?));
    }
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    let converted = cast_with_options(column, data_type, &exactly)?;
    let own_type = column.data_type();
    if own_type != data_type
        && !own_type.is_null()
        && *cast_with_options(&converted, own_type, &exactly)? != *column
    {
        return Err(ArrowError::CastError("its values here would change".to_owned()));
    }
    let copy = take(&converted, &all, None)?;
    Ok(copy.as_string_view_opt().map_or(copy.clone(), |views| Arc::new(views.gc())))
}

/// Expands the dictionaries in `columns`, and returns batches of `schema` that are each short
/// enough for the expanded text to fit in `EXPANDED_BYTES`.
pub fn expand(
    columns: &[ArrayRef],
    schema: &SchemaRef,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let longest = |column: &ArrayRef| {
        let values = column.as_any_dictionary_opt()?.values();
        let bytes = cast(values, &DataType::LargeBinary).ok()?;
        bytes.as_binary::<i64>().offsets().lengths().max()
    };
    let row_bytes: usize = columns.iter().filter_map(longest).sum();
    let (rows, length) = (columns[0].len(), (EXPANDED_BYTES / row_bytes.max(1)).max(1));
    (0..rows).step_by(length).map(move |start| {
        let part = |column: &ArrayRef| {
            cast(&column.slice(start, length.min(rows - start)), value_type(column.data_type()))
        };
        let parts = columns.iter().map(part).collect::<std::result::Result<_, _>>();
        parts.and_then(|parts| RecordBatch::try_new(schema.clone(), parts)).map_err(Error::caused)
    })
}
