//! Columns that have no values in some files. A writer makes up a type for those, as pandas makes
//! floats of empty text, and that type must not clash with the real one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};

use super::columns::{Column, Columns};
use super::footer::{Carried, Format};
use super::gauge::Gauge;
use super::lake::Entry;
use super::nodes::nodes;
use super::projection::Projection;
use super::tables::{Conversion, Source};
use super::{Access, Reading, Use, decoding};
use crate::error::Result;

/// Takes from each column whose types clash those in which no file has a value. Reading ends at the first value.
pub fn discount(merged: &mut Columns, files: &[Entry], access: &Access) {
    let is_read =
        |it: &Column| access.wants.reads_nothing() || access.wants.of(&it.name) != Use::Unread;
    for column in merged.columns.iter_mut().filter(|it| it.data_type().is_err() && is_read(it)) {
        for mut sighting in std::mem::take(&mut column.types) {
            // A file that can't be read is reported later, if the clash is not.
            let has_values = |at: &usize| {
                has_values(&files[*at], column, &sighting.data_type, access).unwrap_or(true)
            };
            let first = if sighting.is_inferred {
                Some(sighting.file)
            } else {
                (sighting.file..files.len()).find(has_values)
            };
            match first {
                Some(file) => sighting.file = file,
                None => column
                    .blank_types
                    .push(std::mem::replace(&mut sighting.data_type, DataType::Null)),
            }
            column.types.push(sighting);
        }
    }
}

/// Returns whether `column` has this type in a file, and any value there.
fn has_values(
    entry: &Entry,
    column: &Column,
    data_type: &DataType,
    access: &Access,
) -> Result<bool> {
    access.check_stop()?;
    let (found, file) = (&entry.found, entry.open()?);
    if let Some(member) = &found.member {
        return Ok(member.table.schema.find(&column.name).is_some());
    }
    let footer = entry.footer(&file, false)?;
    let mut all = nodes(footer.schema()).into_iter();
    let Some(node) =
        all.find(|it| column.spellings.contains(&it.name) && it.field.data_type() == data_type)
    else {
        return Ok(false);
    };
    let (stored, reading) = ([node.clone()], Reading { batch_rows: 1024, map_files: false });
    let partitions = footer.partitions(found, &file, &stored, reading)?.unwrap_or_default();
    let mut projection = Projection::of_sources(vec![Some(Source::Stored(node, Conversion::None))]);
    let mut carried = Carried::new(Arc::new(Gauge::new(access.machine.room())));
    for (at, partition) in partitions.iter().enumerate().filter(|it| it.1.rows > 0) {
        if partition.stream_bytes > access.machine.room() {
            return Ok(true);
        }
        for batch in footer.open(found, &file, &mut carried, &stored, (at, 0), reading)? {
            if !is_blank(&decoding(found, || projection.columns(&batch?))?[0]) {
                return Ok(true);
            }
        }
    }
    Ok(entry.format == Format::Csv)
}

fn is_blank(values: &ArrayRef) -> bool {
    let is_nan =
        |floats: ArrayRef| floats.as_primitive::<Float64Type>().iter().flatten().all(f64::is_nan);
    values.logical_null_count() == values.len()
        || (values.data_type().is_floating() && cast(values, &DataType::Float64).is_ok_and(is_nan))
}
