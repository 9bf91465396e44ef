//! Arrow IPC files (Feather), decoded one record batch at a time, in place if they are mapped.

use std::sync::Arc;

use arrow::array::{ArrayRef, MutableArrayData, RecordBatch, RecordBatchOptions, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::convert::try_fb_to_schema;
use arrow::ipc::reader::{FileDecoder, read_footer_length};
use arrow::ipc::{self, Block, MetadataVersion};
use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};

use super::open_file::OpenFile;
use super::{Batches, Decoded, Partition, Reading};

/// A mapped record batch up to this size is used in place, and counts in full as resident.
const IN_PLACE_BYTES: u64 = 32 << 20;
/// A larger one is copied out this many batches at a time.
const SLAB_BATCHES: usize = 8;
/// Touching one byte of a mapping can make this much resident.
const FOLIO_BYTES: u64 = 2 << 20;

pub struct Footer {
    pub schema: SchemaRef,
    version: MetadataVersion,
    dictionaries: Vec<Block>,
    batches: Vec<Block>,
}

/// What the header of a block says of its contents.
struct Contents {
    rows: u64,
    /// Their size once decompressed, if they are compressed.
    inflated: Option<u64>,
}

impl Footer {
    pub fn read(file: &OpenFile) -> Decoded<Self> {
        let trailer_start = file.stamp.bytes.saturating_sub(10);
        let length = read_footer_length(file.read(trailer_start, 10)?.as_slice().try_into()?)?;
        let start = trailer_start.checked_sub(length as u64).ok_or("its footer is too long")?;
        let bytes = file.read(start, length as u64)?;
        let footer = ipc::root_as_footer(&bytes).map_err(|error| error.to_string())?;
        let schema = footer.schema().ok_or("it has no schema")?;
        if !schema.endianness().equals_to_target_endianness() {
            return Err("it was written with another byte order".into());
        }
        Ok(Self {
            schema: Arc::new(try_fb_to_schema(schema)?),
            version: footer.version(),
            dictionaries: footer.dictionaries().iter().flatten().copied().collect(),
            batches: footer.recordBatches().iter().flatten().copied().collect(),
        })
    }

    pub fn bytes(&self) -> u64 {
        let blocks = self.dictionaries.len() + self.batches.len();
        (blocks * size_of::<Block>() + self.schema.fields().size()) as u64
    }

    pub fn partitions(
        &self,
        file: &OpenFile,
        columns: &[usize],
        reading: Reading,
    ) -> Decoded<Vec<Partition>> {
        let (mut dictionaries, mut level_bytes) = (0, 0);
        for block in &self.dictionaries {
            // Twice, because a dictionary that comes in parts is joined by copying.
            let (Contents { rows, inflated }, (_, stored)) =
                (contents(file, block)?, locate(file, block)?);
            dictionaries += 2 * (stored + inflated.unwrap_or(0));
            level_bytes = level_bytes.max(inflated.unwrap_or(stored) / rows.max(1));
        }
        let width = |column: usize| self.schema.field(column).data_type().primitive_width();
        let all_fixed = (0..self.schema.fields().len()).filter_map(width).sum::<usize>() as u64;
        let used_fixed = columns.iter().copied().filter_map(width).sum::<usize>() as u64;
        let uses_variable = columns.iter().any(|&column| width(column).is_none());

        let partition = |block: &Block| {
            let (Contents { rows, inflated }, (_, stored)) =
                (contents(file, block)?, locate(file, block)?);
            let fixed =
                rows.checked_mul(all_fixed).filter(|&fixed| fixed <= inflated.unwrap_or(stored));
            let fixed = fixed.ok_or("a record batch is too small for its rows")?;
            // Text and bitmaps are checked whole when a record batch is decoded.
            let checked = match uses_variable {
                true => inflated.unwrap_or(stored) - fixed + FOLIO_BYTES * columns.len() as u64,
                false => rows / 8 * columns.len() as u64,
            };
            let held = match inflated {
                Some(inflated) => stored + inflated.min(rows * used_fixed + checked),
                None if reading.map_files && stored > IN_PLACE_BYTES => {
                    let slab = (SLAB_BATCHES * reading.batch_rows) as u64 * used_fixed;
                    stored.min(checked + 4 * FOLIO_BYTES) + 2 * slab
                }
                None => stored,
            };
            // The header does not say which of the other columns the remaining bytes belong to.
            let levels = level_bytes.min(dictionaries / rows.clamp(1, reading.batch_rows as u64));
            let variable = (inflated.unwrap_or(stored) - fixed) / rows.max(1) + levels + 16;
            let row_bytes =
                columns.iter().map(|&it| width(it).map_or(variable, |it| it as u64 + 1));
            Ok(Partition {
                rows,
                stream_bytes: dictionaries + held,
                row_bytes: row_bytes.collect(),
            })
        };
        self.batches.iter().map(partition).collect()
    }

    /// A decoder for `columns`, which must ascend, with the file's dictionaries loaded.
    pub fn decoder(&self, file: &OpenFile, columns: &[usize]) -> Decoded<FileDecoder> {
        let decoder = FileDecoder::new(self.schema.clone(), self.version);
        let mut decoder = decoder.with_projection(columns.to_vec());
        for block in &self.dictionaries {
            let (start, length) = locate(file, block)?;
            decoder.read_dictionary(block, &file.read(start, length)?.into())?;
        }
        Ok(decoder)
    }

    /// The batches of one record batch, from its row `skip` on.
    pub fn open(
        &self,
        file: &OpenFile,
        decoder: &FileDecoder,
        partition: usize,
        skip: u64,
        reading: Reading,
    ) -> Decoded<Batches> {
        let block = &self.batches[partition];
        let (start, length) = locate(file, block)?;
        let map = reading.map_files.then(|| Mapping::new(file, start, length)).transpose()?;
        let bytes: Buffer = match &map {
            Some(map) => Bytes::from_owner(map.clone()).into(),
            None => file.read(start, length)?.into(),
        };
        let whole = decoder.read_record_batch(block, &bytes)?.ok_or("a record batch is empty")?;
        let map = map.filter(|_| length > IN_PLACE_BYTES);

        let slab_rows = SLAB_BATCHES * reading.batch_rows;
        let slabs = (skip as usize..whole.num_rows()).step_by(slab_rows).map(move |first| {
            let slab = whole.slice(first, slab_rows.min(whole.num_rows() - first));
            map.as_ref().map_or(Ok(slab.clone()), |map| map.copy_out(&slab))
        });
        Ok(Box::new(slabs.flat_map(move |slab| {
            match slab {
                Err(fault) => vec![Err(fault)],
                Ok(slab) => (0..slab.num_rows())
                    .step_by(reading.batch_rows)
                    .map(|first| {
                        Ok(slab.slice(first, reading.batch_rows.min(slab.num_rows() - first)))
                    })
                    .collect(),
            }
        })))
    }
}

/// A block's start and length, checked against the file.
fn locate(file: &OpenFile, block: &Block) -> Decoded<(u64, u64)> {
    let start = u64::try_from(block.offset())?;
    let length = u64::try_from(block.metaDataLength())? + u64::try_from(block.bodyLength())?;
    file.check(start, length)?;
    Ok((start, length))
}

fn contents(file: &OpenFile, block: &Block) -> Decoded<Contents> {
    let (start, _) = locate(file, block)?;
    let header = file.read(start, block.metaDataLength() as u64)?;
    // The header's length comes first, after a marker in all but the oldest files.
    let message = header.strip_prefix(&[0xff; 4]).unwrap_or(&header).get(4..).unwrap_or_default();
    let message = ipc::root_as_message(message).map_err(|error| error.to_string())?;
    let batch = (message.header_as_record_batch())
        .or_else(|| message.header_as_dictionary_batch()?.data())
        .ok_or("a block holds no record batch")?;
    let mut inflated = batch.compression().map(|_| 0u64);
    if let Some(total) = &mut inflated {
        for buffer in batch.buffers().iter().flatten().filter(|buffer| buffer.length() >= 8) {
            // Each buffer starts with its full length, or -1 if it was left as it is.
            let at = start + header.len() as u64 + u64::try_from(buffer.offset())?;
            let length = i64::from_le_bytes(file.read(at, 8)?.as_slice().try_into()?);
            let length = u64::try_from(length).unwrap_or(buffer.length() as u64);
            *total =
                total.checked_add(length).filter(|&sum| sum < 1 << 48).ok_or("a bad length")?;
        }
    }
    Ok(Contents { rows: batch.length().try_into()?, inflated })
}

#[derive(Clone)]
struct Mapping(Arc<Mmap>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Mapping {
    fn new(file: &OpenFile, start: u64, length: u64) -> Decoded<Self> {
        let mut options = MmapOptions::new();
        options.offset(start).len(length as usize);
        // SAFETY: files are mapped only for a caller of `Resources::map_files`, who has undertaken
        // that they are not written meanwhile.
        let map = unsafe { options.map(&*file.file)? };
        Ok(Self(Arc::new(map)))
    }

    /// Copies the fixed-width columns to the heap, giving back the pages after each.
    fn copy_out(&self, slab: &RecordBatch) -> Decoded<RecordBatch> {
        let copy = |column: &ArrayRef| {
            if column.data_type().primitive_width().is_none() {
                return Ok(column.clone());
            }
            let data = column.to_data();
            let mut copy = MutableArrayData::new(vec![&data], false, data.len());
            copy.try_extend(0, 0, data.len())?;
            // SAFETY: the mapping is shared and read-only, so a page that is dropped comes back
            // from the file as it was.
            unsafe {
                self.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed)?;
            }
            Ok(make_array(copy.freeze()))
        };
        let columns = slab.columns().iter().map(copy).collect::<Decoded<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(slab.num_rows()));
        Ok(RecordBatch::try_new_with_options(slab.schema(), columns, &options)?)
    }
}
