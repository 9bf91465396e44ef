//! The memory that rows take: first as the footers suggest, and then as the batches prove.

use std::path::PathBuf;

use arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use arrow::downcast_dictionary_array;

/// A dictionary up to this size is counted once, with the reader that holds it, and not again in each batch.
const SHARED_BYTES: u64 = 3 << 19;

/// The most memory that one column's values take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub batch: u64,
    /// This is for the rows that are read at one call.
    pub chunk: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Sizes {
    /// The most memory that decoding one partition holds, and the file in which that is.
    pub decoding: u64,
    pub hungriest: PathBuf,
    pub loads: Vec<Load>,
    /// The most memory that the words and tags of a chunk have taken once encoded.
    pub sets: u64,
    /// Whether rows have proved larger than the footers suggest, so that others may be larger still.
    pub is_uneven: bool,
}

/// What a cursor knows of one column, from batch to batch.
#[derive(Default)]
pub struct Watch {
    /// The last batch's dictionary, if it is larger than a batch, and whether it is all in composed form.
    dictionary: Option<(ArrayRef, bool)>,
}

/// Returns whether text has no character that Unicode's composed form could change. Those start at U+0300.
pub fn is_surely_composed(text: &[u8]) -> bool {
    text.iter().fold(0, |most, &byte| byte.max(most)) < 0xcc
}

impl Watch {
    /// Returns the memory of a batch's values, other than those of a fixed size. A dictionary's entry counts for
    /// each row that has it if the column `is_spelt_out`.
    pub fn measure(&mut self, column: &dyn Array, is_spelt_out: bool) -> u64 {
        let Some(values) = column.as_any_dictionary_opt().map(|it| it.values()) else {
            self.dictionary = None;
            return if column.data_type().is_primitive() { 0 } else { own_bytes(column) };
        };
        let is_same = |(last, _): &(ArrayRef, bool)| last.to_data().ptr_eq(&values.to_data());
        let is_known = self.dictionary.as_ref().is_some_and(is_same);
        if !is_known {
            let is_composed = || {
                values.as_string_opt::<i32>().is_some_and(|it| is_surely_composed(it.value_data()))
            };
            self.dictionary =
                (values.len() > column.len()).then(|| (values.clone(), is_composed()));
        }
        match values.get_buffer_memory_size() as u64 {
            _ if is_spelt_out => spelt_out(column),
            ..=SHARED_BYTES if is_known => 0,
            _ if values.len() <= column.len() => own_bytes(values),
            whole => whole.min(spelt_out(column)),
        }
    }

    /// Returns whether the last batch's text is known to be in composed form.
    pub fn is_composed(&self) -> bool {
        self.dictionary.as_ref().is_some_and(|it| it.1)
    }
}

fn span<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>) -> std::ops::Range<usize> {
    offsets[0].as_usize()..offsets[offsets.len() - 1].as_usize()
}

/// Returns the memory that a copy of the values would take, without their offsets.
fn own_bytes(array: &dyn Array) -> u64 {
    let items =
        |all: &ArrayRef, own: std::ops::Range<usize>| own_bytes(&all.slice(own.start, own.len()));
    let views = |all: &[u128]| all.iter().map(|&view| u64::from(view as u32)).sum();
    match array.data_type() {
        DataType::Utf8 => span(array.as_string::<i32>().offsets()).len() as u64,
        DataType::LargeUtf8 => span(array.as_string::<i64>().offsets()).len() as u64,
        DataType::Binary => span(array.as_binary::<i32>().offsets()).len() as u64,
        DataType::LargeBinary => span(array.as_binary::<i64>().offsets()).len() as u64,
        DataType::Utf8View => views(array.as_string_view().views()),
        DataType::BinaryView => views(array.as_binary_view().views()),
        DataType::List(_) => {
            items(array.as_list::<i32>().values(), span(array.as_list::<i32>().offsets()))
        }
        DataType::LargeList(_) => {
            items(array.as_list::<i64>().values(), span(array.as_list::<i64>().offsets()))
        }
        DataType::FixedSizeList(..) => own_bytes(array.as_fixed_size_list().values()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|it| own_bytes(it)).sum(),
        DataType::Dictionary(..) => spelt_out(array) + 4 * array.len() as u64,
        DataType::Map(..) => {
            let (entries, own) = (array.as_map().entries(), span(array.as_map().offsets()));
            own_bytes(&entries.slice(own.start, own.len()))
        }
        _ => array.to_data().get_slice_memory_size().unwrap_or(0) as u64,
    }
}

/// Returns the memory of a dictionary's rows, if each had its own copy of its value.
fn spelt_out(array: &dyn Array) -> u64 {
    let values = array.as_any_dictionary().values();
    let length: Box<dyn Fn(usize) -> usize> = match values.data_type() {
        DataType::Utf8 => Box::new(|key| values.as_string::<i32>().value_length(key) as usize),
        DataType::LargeUtf8 => Box::new(|key| values.as_string::<i64>().value_length(key) as usize),
        DataType::Utf8View => Box::new(|key| values.as_string_view().views()[key] as u32 as usize),
        _ => {
            let mean = own_bytes(values) as usize / values.len().max(1);
            Box::new(move |_| mean)
        }
    };
    downcast_dictionary_array!(
        array => array.keys_iter().flatten().map(length).sum::<usize>() as u64,
        _ => 0
    )
}
