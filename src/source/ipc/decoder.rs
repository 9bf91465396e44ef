//! Decoding one record batch at a time, in place if the file is mapped.

use std::fs::File;
use std::iter::once;
use std::sync::Arc;

use arrow::array::{ArrayRef, MutableArrayData, RecordBatch, RecordBatchOptions, make_array};
use arrow::buffer::Buffer;
use arrow::ipc::Block;
use arrow::ipc::reader::FileDecoder;
use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};

use super::block::locate;
use super::{Footer, IN_PLACE_BYTES, SLAB_BATCHES, byte_order, roots};
use crate::source::nodes::Node;
use crate::source::open_file::OpenFile;
use crate::source::{Batches, Decoded, Reading, slices};

pub struct Decoder {
    inner: FileDecoder,
    /// Index of the loaded edition of each dictionary. A stream can replace a dictionary.
    editions: Vec<usize>,
}

impl Footer {
    /// Returns a decoder for `columns` of one record batch. It reuses `held` if that has the right
    /// dictionaries, and otherwise replaces it.
    pub fn load<'a>(
        &self,
        held: &'a mut Option<Decoder>,
        file: &OpenFile,
        columns: &[Node],
        partition: usize,
    ) -> Decoded<&'a Decoder> {
        // In a file, a dictionary may come after the batches that use it.
        let offset = if self.is_stream { self.batches[partition].offset() } else { i64::MAX };
        let in_force = |editions: &Vec<Vec<Block>>| {
            editions.partition_point(|parts| parts[0].offset() < offset).saturating_sub(1)
        };
        let editions = Vec::from_iter(self.dictionaries.values().map(in_force));
        if let Some(decoder) = held.take().filter(|decoder| decoder.editions == editions) {
            return Ok(held.insert(decoder));
        }
        let mut inner =
            FileDecoder::new(self.schema.clone(), self.version).with_projection(roots(columns));
        let blocks = self.dictionaries.values().zip(&editions).flat_map(|(all, &at)| &all[at]);
        let mut blocks = Vec::from_iter(blocks);
        blocks.sort_unstable_by_key(|block| block.offset());
        for block in blocks {
            inner.read_dictionary(block, &self.bytes_of(file, block)?)?;
        }
        Ok(held.insert(Decoder { inner, editions }))
    }

    fn bytes_of(&self, file: &OpenFile, block: &Block) -> Decoded<Buffer> {
        let (start, length) = locate(file, block)?;
        let mut bytes = file.expecting(once(start..start + length)).read(start, length)?;
        if self.is_swapped {
            byte_order::swap(&mut bytes, block.metaDataLength() as usize, &self.schema)?;
        }
        Ok(bytes.into())
    }
}

impl Decoder {
    /// Decodes one record batch, and returns it in smaller batches without its first `skip` rows.
    pub fn open(
        &self,
        footer: &Footer,
        file: &OpenFile,
        partition: usize,
        skip: u64,
        reading: Reading,
    ) -> Decoded<Batches> {
        let block = &footer.batches[partition];
        let (start, length) = locate(file, block)?;
        let map =
            footer.mappable(file, reading).map(|it| Mapping::new(it, start, length)).transpose()?;
        let bytes: Buffer = match &map {
            Some(map) => Bytes::from_owner(map.clone()).into(),
            None => footer.bytes_of(file, block)?,
        };
        let whole =
            self.inner.read_record_batch(block, &bytes)?.ok_or("a record batch is empty")?;
        let map = map.filter(|_| length > IN_PLACE_BYTES);

        let slabs = slices(whole, skip as usize, SLAB_BATCHES * reading.batch_rows);
        let slabs =
            slabs.map(move |slab| map.as_ref().map_or(Ok(slab.clone()), |map| map.copy_out(&slab)));
        Ok(Box::new(slabs.flat_map(move |slab| match slab {
            Err(fault) => vec![Err(fault)],
            Ok(slab) => slices(slab, 0, reading.batch_rows).map(Ok).collect(),
        })))
    }
}

#[derive(Clone)]
struct Mapping(Arc<Mmap>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Mapping {
    fn new(file: &File, start: u64, length: u64) -> Decoded<Self> {
        let mut options = MmapOptions::new();
        options.offset(start).len(length as usize);
        // SAFETY: files are mapped only for a caller of `Resources::map_files`, who has undertaken
        // that they are not written meanwhile.
        let map = unsafe { options.map(file)? };
        Ok(Self(Arc::new(map)))
    }

    /// Copies the fixed-width columns to the heap, releasing the mapped pages after each column.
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
