//! Compacting sliced arrays. A slice of views, lists or a dictionary holds on to the values of all
//! the rows that it was cut from. Arrow counts those values in its size, and writes them with it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array, make_array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::Result;
use arrow_select::dictionary::garbage_collect_any_dictionary;

/// The most rows that are sampled to estimate a column's size per row.
const JUDGED_ROWS: usize = 256;

fn shares(column: &dyn Array) -> bool {
    use DataType::{BinaryView, Dictionary, Utf8View};
    column.data_type().is_nested()
        || matches!(column.data_type(), BinaryView | Dictionary(..) | Utf8View)
}

/// Copies every `step`th row, dropping the values that those rows do not use. A column that shares
/// no values is returned whole.
fn own_rows(column: &ArrayRef, step: usize) -> Result<ArrayRef> {
    if !shares(column) {
        return Ok(column.clone());
    }
    let rows = UInt64Array::from_iter_values((0..column.len() as u64).step_by(step));
    let taken = take(column, &rows, None)?;
    let data = match taken.data_type() {
        DataType::Utf8View => return Ok(Arc::new(taken.as_string_view().gc())),
        DataType::BinaryView => return Ok(Arc::new(taken.as_binary_view().gc())),
        DataType::Dictionary(..) => {
            garbage_collect_any_dictionary(taken.as_any_dictionary())?.into_data()
        }
        _ => taken.into_data(),
    };
    let child = |it| Ok(own_rows(&make_array(it), 1)?.into_data());
    let children = data.child_data().iter().cloned().map(child).collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

pub fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    if !batch.columns().iter().any(|it| shares(it)) {
        return Ok(batch.clone());
    }
    let columns = batch.columns().iter().map(|it| own_rows(it, 1));
    RecordBatch::try_new(batch.schema(), columns.collect::<Result<_>>()?)
}

/// Estimates the mean size of a row of `column`, which must not be empty.
pub fn row_bytes(column: &ArrayRef) -> Result<u64> {
    let judged = own_rows(column, column.len().div_ceil(JUDGED_ROWS))?;
    Ok((judged.to_data().get_slice_memory_size()? / judged.len()) as u64 + 1)
}

#[cfg(test)]
mod tests {
    use arrow::array::{
        DictionaryArray, Int32Array, ListArray, NullArray, StringViewArray, StructArray,
    };
    use arrow::buffer::OffsetBuffer;
    use arrow::datatypes::Field;

    use super::*;

    #[test]
    fn a_slice_keeps_its_values_and_sheds_the_rest() {
        let texts = (0..10_000).map(|row| (row % 7 > 0).then(|| format!("{row:0100}")));
        let views: ArrayRef = Arc::new(StringViewArray::from_iter(texts));
        let field = Arc::new(Field::new("item", DataType::Utf8View, true));
        let offsets = OffsetBuffer::from_lengths([1; 10_000]);
        let keys = Int32Array::from_iter_values(0..10_000);
        let columns: [(&str, ArrayRef); 5] = [
            ("list", Arc::new(ListArray::new(field.clone(), offsets, views.clone(), None))),
            ("struct", Arc::new(StructArray::from(vec![(field, views.clone())]))),
            ("dictionary", Arc::new(DictionaryArray::new(keys, views.clone()))),
            ("views", views),
            ("null", Arc::new(NullArray::new(10_000))),
        ];
        let slice = RecordBatch::try_from_iter(columns).unwrap().slice(5000, 10);
        let compacted = compact(&slice).unwrap();
        assert_eq!(compacted, slice);
        assert!(compacted.get_array_memory_size() < 20_000);
        assert!(slice.columns().iter().all(|it| row_bytes(it).unwrap() < 150));
    }
}
