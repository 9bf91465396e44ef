//! One message of an Arrow file or stream: its location, and what its header says.

use std::iter::once;

use arrow::ipc::{self, Block, Message};

use crate::source::Decoded;
use crate::source::open_file::OpenFile;

/// What the header of a block says of its contents.
pub struct Contents {
    pub rows: u64,
    /// Size of the block's buffers after decompression, if they are compressed.
    pub inflated: Option<u64>,
}

/// Parses a message header. Its length comes first, after a marker in all but the oldest files.
pub fn message(header: &[u8]) -> Decoded<Message<'_>> {
    let message = header.strip_prefix(&[0xff; 4]).unwrap_or(header).get(4..).unwrap_or_default();
    Ok(ipc::root_as_message(message).map_err(|error| error.to_string())?)
}

pub fn batch_of<'a>(message: &Message<'a>) -> Decoded<ipc::RecordBatch<'a>> {
    let batch =
        message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
    Ok(batch.ok_or("a block holds no record batch")?)
}

/// Returns a block's start and length, after checking that it lies within the file.
pub fn locate(file: &OpenFile, block: &Block) -> Decoded<(u64, u64)> {
    let start = u64::try_from(block.offset())?;
    let length = u64::try_from(block.metaDataLength())? + u64::try_from(block.bodyLength())?;
    file.check(start, length)?;
    Ok((start, length))
}

pub fn contents(file: &OpenFile, block: &Block) -> Decoded<Contents> {
    let (start, length) = locate(file, block)?;
    let header = file.read(start, block.metaDataLength() as u64)?;
    let batch = batch_of(&message(&header)?)?;
    let mut inflated = batch.compression().map(|_| 0u64);
    if let Some(total) = &mut inflated {
        let file = file.expecting(once(start..start + length));
        for buffer in batch.buffers().iter().flatten().filter(|buffer| buffer.length() >= 8) {
            // Each buffer starts with its decompressed length, or -1 if it is not compressed.
            let at = start + header.len() as u64 + u64::try_from(buffer.offset())?;
            let length = i64::from_le_bytes(file.read(at, 8)?.as_slice().try_into()?);
            let length = u64::try_from(length).unwrap_or(buffer.length() as u64);
            *total =
                total.checked_add(length).filter(|&sum| sum < 1 << 48).ok_or("a bad length")?;
        }
    }
    Ok(Contents { rows: batch.length().try_into()?, inflated })
}
