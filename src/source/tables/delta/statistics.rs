//! The bounds that a Delta log gives a column in one file, as far as they can be trusted.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use serde_json::Value;

use crate::filter::Known;
use crate::source::tables::member::known_from;
use crate::source::tables::schema::TableSchema;

/// Writers cut a longer string short, and not all of them then round its maximum up.
const PREFIX_BYTES: usize = 32;
/// Times are cut to whole milliseconds, which loses up to this many microseconds.
const LOST_MICROSECONDS: i64 = 999;

fn entry<'a>(of_columns: &'a Value, schema: &TableSchema, at: usize) -> Option<&'a Value> {
    let column = &schema.columns[at];
    let within = column.parent.map_or(Some(of_columns), |it| entry(of_columns, schema, it))?;
    within.get(column.declared.stored_names.first()?)
}

pub fn bounds(statistics: &Value, schema: &TableSchema, at: usize) -> Option<Known> {
    let (column, of) = (&schema.columns[at], |kind| entry(&statistics[kind], schema, at));
    let bounds = [("minValues", false), ("maxValues", true)]
        .map(|(kind, is_upper)| bound(of(kind)?, &column.declared.data_type, is_upper));
    known_from(
        column,
        bounds,
        of("nullCount").and_then(Value::as_i64),
        statistics["numRecords"].as_i64(),
    )
}

fn bound(value: &Value, data_type: &DataType, is_upper: bool) -> Option<ArrayRef> {
    let parsed = |text: &str| cast(&StringArray::from(vec![text]), data_type).ok();
    match data_type {
        DataType::Utf8 => match value.as_str()? {
            text if is_upper && text.len() >= PREFIX_BYTES => {
                parsed(&format!("{text}{}", char::MAX))
            }
            text => parsed(text),
        },
        DataType::Date32 => parsed(value.as_str()?),
        DataType::Timestamp(..) => {
            let times = parsed(value.as_str()?)?;
            let times = times.as_primitive_opt::<TimestampMicrosecondType>()?;
            let lost = if is_upper { LOST_MICROSECONDS } else { 0 };
            let raised = times.unary::<_, TimestampMicrosecondType>(|it| it.saturating_add(lost));
            Some(Arc::new(raised.with_data_type(data_type.clone())))
        }
        // The column may have been of 32 bits when this was written, with only the digits that those need.
        DataType::Float32 | DataType::Float64 => {
            let near = value.as_f64()? as f32;
            let outer = if is_upper { near.next_up() } else { near.next_down() };
            cast(&Float64Array::from(vec![f64::from(outer)]), data_type).ok()
        }
        // A decimal's bounds may have been rounded to floats, and so are not used.
        _ if data_type.is_integer() => parsed(&value.as_i64()?.to_string()),
        _ => None,
    }
}
