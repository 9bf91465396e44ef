//! Arrow IPC files (Feather) and streams.

mod block;
mod byte_order;
mod decoder;
mod schema;

use std::collections::BTreeMap;
use std::fs::File;
use std::iter::once;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use arrow::ipc::reader::read_footer_length;
use arrow::ipc::{self, Block, MessageHeader, MetadataVersion};
use block::{Contents, contents, locate, message};
pub use decoder::Decoder;
pub use schema::schema_of_message;

use super::gauge::Gauge;
use super::nodes::Node;
use super::open_file::OpenFile;
use super::{Decoded, Partition, Reading};

/// A mapped record batch up to this size is used in place, and counts in full as resident.
const IN_PLACE_BYTES: u64 = 32 << 20;
/// A larger mapped record batch is copied to the heap this many batches at a time.
const SLAB_BATCHES: usize = 8;
/// Touching one byte of a mapping can make this many bytes resident.
const FOLIO_BYTES: u64 = 2 << 20;

/// Limit on the size of a message's header, which takes some tens of bytes for each column.
const MOST_HEADER_BYTES: u64 = 64 << 20;

pub struct Footer {
    pub schema: SchemaRef,
    version: MetadataVersion,
    /// The blocks of each dictionary, by id. Each replacement in a stream starts a new edition, and
    /// an edition is a first block followed by its deltas.
    dictionaries: BTreeMap<i64, Vec<Vec<Block>>>,
    batches: Vec<Block>,
    /// Whether the file was written with the other byte order.
    is_swapped: bool,
    pub is_stream: bool,
    /// Whether this is a stream with no end-of-stream marker, which may mean that it is truncated.
    pub is_unfinished: bool,
}

/// Reads the header of the stream's message at `start`, or returns `None` at the end marker.
fn header_at(file: &OpenFile, start: u64) -> Decoded<Option<Vec<u8>>> {
    let prefix = file.read(start, (file.stamp.bytes - start).min(8))?;
    let marker = if prefix.starts_with(&[0xff; 4]) { 4 } else { 0 };
    let length = prefix.get(marker..marker + 4).ok_or("it ends within a message")?;
    match u32::from_le_bytes(length.try_into()?).into() {
        0 => Ok(None),
        length @ ..MOST_HEADER_BYTES => Ok(Some(file.read(start, marker as u64 + 4 + length)?)),
        _ => Err("a message's header is too long".into()),
    }
}

pub fn starts_as_stream(file: &OpenFile) -> bool {
    let header = header_at(file, 0).ok().flatten();
    header.is_some_and(|it| message(&it).is_ok_and(|it| it.header_as_schema().is_some()))
}

/// Returns the ascending indices of the top-level fields that are, or contain, `columns`.
fn roots(columns: &[Node]) -> Vec<usize> {
    let mut roots = Vec::from_iter(columns.iter().map(|node| node.path[0]));
    roots.sort_unstable();
    roots.dedup();
    roots
}

impl Footer {
    fn new(
        schema: Option<ipc::Schema>,
        version: MetadataVersion,
        is_stream: bool,
    ) -> Decoded<Self> {
        let schema = schema.ok_or("it has no schema")?;
        Ok(Self {
            schema: Arc::new(schema::schema(schema)?),
            version,
            dictionaries: BTreeMap::new(),
            batches: Vec::new(),
            is_swapped: !schema.endianness().equals_to_target_endianness(),
            is_stream,
            is_unfinished: false,
        })
    }

    pub fn read(file: &OpenFile, gauge: &Gauge) -> Decoded<Self> {
        let trailer_start = file.stamp.bytes.saturating_sub(10);
        let length = read_footer_length(file.read(trailer_start, 10)?.as_slice().try_into()?)?;
        let start = trailer_start.checked_sub(length as u64).ok_or("its footer is too long")?;
        // A footer is mostly the places of its batches, which take no more once they are parsed.
        gauge.check(4 * length as u64)?;
        let bytes = file.read(start, length as u64)?;
        let footer = ipc::root_as_footer(&bytes).map_err(|error| error.to_string())?;
        let mut this = Self::new(footer.schema(), footer.version(), false)?;
        this.batches.extend(footer.recordBatches().iter().flatten());
        for block in footer.dictionaries().iter().flatten() {
            let header = file.read(locate(file, block)?.0, block.metaDataLength() as u64)?;
            this.add_dictionary(&message(&header)?, *block)?;
        }
        Ok(this)
    }

    /// Builds a footer for a stream, which has none, by walking its message headers.
    pub fn of_stream(file: &OpenFile) -> Decoded<Self> {
        let first = header_at(file, 0)?.ok_or("it has no schema")?;
        let opening = message(&first)?;
        let mut this = Self::new(opening.header_as_schema(), opening.version(), true)?;
        let mut start = first.len() as u64;
        while start < file.stamp.bytes {
            let Some(header) = header_at(file, start)? else {
                let is_last = file.stamp.bytes - start <= 8;
                return if is_last { Ok(this) } else { Err("it goes on past its end mark".into()) };
            };
            let message = message(&header)?;
            let block = Block::new(start as i64, header.len() as i32, message.bodyLength());
            start += locate(file, &block)?.1;
            match message.header_type() {
                MessageHeader::RecordBatch => this.batches.push(block),
                _ => this.add_dictionary(&message, block)?,
            }
        }
        Ok(Self { is_unfinished: true, ..this })
    }

    fn add_dictionary(&mut self, message: &ipc::Message, block: Block) -> Decoded<()> {
        let dictionary = message.header_as_dictionary_batch().ok_or("it has an unknown message")?;
        let editions = self.dictionaries.entry(dictionary.id()).or_default();
        match editions.last_mut().filter(|_| dictionary.isDelta()) {
            Some(parts) => parts.push(block),
            None => editions.push(vec![block]),
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        let blocks =
            4 * self.dictionaries.values().flatten().flatten().count() + self.batches.len();
        (blocks * size_of::<Block>() + self.schema.fields().size()) as u64
    }

    fn mappable<'a>(&self, file: &'a OpenFile, reading: Reading) -> Option<&'a File> {
        file.local().filter(|_| reading.map_files && !self.is_swapped)
    }

    pub fn partitions(
        &self,
        file: &OpenFile,
        columns: &[Node],
        reading: Reading,
    ) -> Decoded<Vec<Partition>> {
        let (mut dictionaries, mut level_bytes) = (0, 0);
        for editions in self.dictionaries.values() {
            let mut largest = 0;
            for parts in editions {
                let mut bytes = 0;
                for block in parts {
                    let (Contents { rows, inflated }, (_, stored)) =
                        (contents(file, block)?, locate(file, block)?);
                    bytes += stored + inflated.unwrap_or(0);
                    level_bytes = level_bytes.max(inflated.unwrap_or(stored) / rows.max(1));
                }
                largest = bytes.max(largest);
            }
            // A dictionary counts twice, because its deltas are concatenated by copying.
            dictionaries += 2 * largest;
        }
        let width = |column: usize| self.schema.field(column).data_type().primitive_width();
        let all_fixed = (0..self.schema.fields().len()).filter_map(width).sum::<usize>() as u64;
        let variables =
            (0..self.schema.fields().len()).filter(|&it| width(it).is_none()).count() as u64;
        let (nodes, columns) = (columns, roots(columns));
        let used_fixed = columns.iter().copied().filter_map(width).sum::<usize>() as u64;
        let uses_variable = columns.iter().any(|&column| width(column).is_none());

        let partition = |block: &Block| {
            let (Contents { rows, inflated }, (_, stored)) =
                (contents(file, block)?, locate(file, block)?);
            let fixed =
                rows.checked_mul(all_fixed).filter(|&fixed| fixed <= inflated.unwrap_or(stored));
            let fixed = fixed.ok_or("a record batch is too small for its rows")?;
            // Decoding a record batch makes all its text and null bitmaps resident.
            let checked = match uses_variable {
                true => inflated.unwrap_or(stored) - fixed + FOLIO_BYTES * columns.len() as u64,
                false => rows / 8 * columns.len() as u64,
            };
            let held = match inflated {
                Some(inflated) => stored + inflated.min(rows * used_fixed + checked),
                None if self.mappable(file, reading).is_some() && stored > IN_PLACE_BYTES => {
                    let slab = (SLAB_BATCHES * reading.batch_rows) as u64 * used_fixed;
                    stored.min(checked + 4 * FOLIO_BYTES) + 2 * slab
                }
                None => stored,
            };
            // The header does not say how the remaining bytes divide among the variable-width
            // columns, so each is charged an equal share until the batches show more.
            let levels = level_bytes.min(dictionaries / rows.clamp(1, reading.batch_rows as u64));
            let variable =
                (inflated.unwrap_or(stored) - fixed) / (rows * variables).max(1) + levels + 16;
            let row_bytes =
                nodes.iter().map(|it| width(it.path[0]).map_or(variable, |it| it as u64 + 1));
            Ok(Partition {
                rows,
                stream_bytes: dictionaries + held + file.ahead_bytes(once(0..stored)),
                row_bytes: row_bytes.collect(),
            })
        };
        self.batches.iter().map(partition).collect()
    }
}
