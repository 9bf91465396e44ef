//! Messages from a machine of the other byte order, which the decoder does not convert.

use arrow::array::{BufferSpec, layout};
use arrow::datatypes::{DataType, Schema};

use super::block::{batch_of, message};
use crate::source::Decoded;
use crate::source::nodes::children;

const UNSUPPORTED: &str =
    "it has the other byte order, which is read only for plain, uncompressed columns";

/// Swaps the byte order of each number in a message's body, which follows `header_bytes` of header.
pub fn swap(bytes: &mut [u8], header_bytes: usize, schema: &Schema) -> Decoded<()> {
    let (header, body) = bytes.split_at_mut(header_bytes);
    let (message, mut widths) = (message(header)?, Vec::new());
    let batch = batch_of(&message)?;
    if batch.compression().is_some() || message.header_as_record_batch().is_none() {
        return Err(UNSUPPORTED.into());
    }
    schema.fields().iter().try_for_each(|field| add_widths(field.data_type(), &mut widths))?;
    for (buffer, width) in batch.buffers().iter().flatten().zip(widths) {
        let (start, length) =
            (usize::try_from(buffer.offset())?, usize::try_from(buffer.length())?);
        let buffer =
            body.get_mut(start..start + length).ok_or("a buffer lies outside its block")?;
        buffer.chunks_exact_mut(width).for_each(<[u8]>::reverse);
    }
    Ok(())
}

/// Appends to `widths` the element size of each buffer of a column of `data_type`.
fn add_widths(data_type: &DataType, widths: &mut Vec<usize>) -> Decoded<()> {
    use DataType::{FixedSizeBinary, Interval, RunEndEncoded, Union};
    let layout = layout(data_type);
    if layout.variadic || matches!(data_type, Interval(_) | Union(..) | RunEndEncoded(..)) {
        return Err(UNSUPPORTED.into());
    }
    widths.extend(layout.can_contain_null_mask.then_some(1));
    widths.extend(layout.buffers.iter().map(|buffer| match *buffer {
        BufferSpec::FixedWidth { byte_width, .. } if !matches!(data_type, FixedSizeBinary(_)) => {
            byte_width
        }
        _ => 1,
    }));
    children(data_type).into_iter().flatten().try_for_each(|it| add_widths(it.data_type(), widths))
}
