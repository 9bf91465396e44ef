//! Decoding a row group: the usual columns by the tuned decoder, and the others by the parquet crate. Where the tuned
//! decoder declines a page, the crate reads every column from that batch on.

use std::io::IoSliceMut;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelector};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{Compression, Encoding, Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};

use super::meter::{DECODER_BYTES, Meter, MeteredGroup};
use super::tuned::{Chunk, Codec, Column, Halt, Input, Source, Step, Stored};
use super::{Footer, schema};
use crate::source::gauge::Gauge;
use crate::source::nodes::Node;
use crate::source::open_file::OpenFile;
use crate::source::{Batches, Decoded};
use crate::sync::lock;

/// How some of a file's columns are decoded, in any of its row groups.
pub struct Decoder {
    metadata: Arc<ParquetMetaData>,
    /// Every column of the file, in the type in which it is decoded.
    fields: Fields,
    /// The leaves of all the columns that are wanted.
    leaves: Vec<usize>,
    /// The field and the leaf of each column that the tuned decoder takes, in the file's order.
    tuned: Vec<(usize, usize)>,
    /// The crate's plans for all the columns, and for the others alone.
    all: OnceLock<FieldLevels>,
    others: OnceLock<FieldLevels>,
    /// For each leaf column, whether it is decoded as a dictionary.
    is_dictionary: Vec<bool>,
    /// The schema of a batch, once there has been one.
    schema: OnceLock<SchemaRef>,
}

/// Returns what the tuned decoder is to know of a chunk, if it is likely to read it.
fn tuned_chunk(chunk: &ColumnChunkMetaData, data_type: &DataType, rows: i64) -> Option<Chunk> {
    use DataType::{
        Boolean, Date32, Dictionary, FixedSizeList, Float32, Float64, Int8, Int16, Int32, Int64,
        Timestamp, UInt8, UInt16, UInt32, UInt64, Utf8,
    };
    let column = chunk.column_descr();
    let (item, width) = match (data_type, column.max_rep_level(), column.max_def_level()) {
        (FixedSizeList(item, width @ 1..), 1, 1..=3) if item.data_type().is_numeric() => {
            (item.data_type(), *width)
        }
        (flat, 0, 0 | 1) => (flat, 1),
        _ => return None,
    };
    let stored = match (column.physical_type(), item) {
        (Type::BOOLEAN, Boolean) => Stored::Bits,
        (Type::INT32, Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 | Date32)
        | (Type::FLOAT, Float32) => Stored::FourBytes,
        (Type::INT64, Int64 | UInt64 | Timestamp(..)) | (Type::DOUBLE, Float64) => {
            Stored::EightBytes
        }
        (Type::BYTE_ARRAY, Dictionary(keys, values)) if (&**keys, &**values) == (&Int32, &Utf8) => {
            Stored::Strings
        }
        _ => return None,
    };
    let codec = match chunk.compression() {
        Compression::UNCOMPRESSED => Codec::None,
        Compression::SNAPPY => Codec::Snappy,
        Compression::ZSTD(_) => Codec::Zstd,
        _ => return None,
    };
    let is_unusual = |it| {
        matches!(
            it,
            Encoding::DELTA_BINARY_PACKED
                | Encoding::DELTA_LENGTH_BYTE_ARRAY
                | Encoding::DELTA_BYTE_ARRAY
                | Encoding::BYTE_STREAM_SPLIT
        )
    };
    let (start, length) = chunk.byte_range();
    (!chunk.encodings().any(is_unusual)
        && Some(chunk.num_values()) == rows.checked_mul(width.into()))
    .then(|| Chunk {
        bytes: start..start + length,
        codec,
        stored,
        data_type: data_type.clone(),
        defined: column.max_def_level() as u32,
        rows: rows as u64,
    })
}

impl Decoder {
    /// Plans the decoding of `columns`. Unless it `may_tune`, the crate reads them all.
    pub fn new(footer: &Footer, columns: &[Node], may_tune: bool) -> Arc<Self> {
        let fields = Fields::from_iter(footer.schema.fields().iter().map(schema::as_read));
        let mut is_dictionary =
            vec![false; footer.metadata.file_metadata().schema_descr().num_columns()];
        for node in columns {
            if let DataType::Dictionary(_, values) = schema::as_read(&node.field).data_type() {
                is_dictionary[node.leaves.start] = values.is_string();
            }
        }
        let is_tuned = |Node { path, leaves, .. }: &&Node| {
            let suits = |group: &RowGroupMetaData| {
                group.num_rows() == 0
                    || tuned_chunk(
                        group.column(leaves.start),
                        fields[path[0]].data_type(),
                        group.num_rows(),
                    )
                    .is_some()
            };
            may_tune && path.len() == 1 && leaves.len() == 1 && footer.groups().iter().all(suits)
        };
        let mut tuned =
            Vec::from_iter(columns.iter().filter(is_tuned).map(|it| (it.path[0], it.leaves.start)));
        let mut leaves = Vec::from_iter(columns.iter().flat_map(|it| it.leaves.clone()));
        tuned.sort_unstable();
        leaves.sort_unstable();
        let (all, others, schema) = Default::default();
        Arc::new(Self {
            metadata: footer.metadata.clone(),
            fields,
            leaves,
            tuned,
            all,
            others,
            is_dictionary,
            schema,
        })
    }

    /// Returns the batches of one row group, leaving out its first `skip` rows.
    pub fn open(
        self: &Arc<Self>,
        file: &OpenFile,
        (group, skip): (usize, u64),
        batch_rows: usize,
        gauge: &Arc<Gauge>,
    ) -> Reader {
        let rows = skip..self.metadata.row_group(group).num_rows() as u64;
        let (decoder, file, gauge) = (self.clone(), file.clone(), gauge.clone());
        Reader {
            decoder,
            file,
            gauge,
            group,
            rows,
            batch_rows,
            tuned: None,
            general: None,
            has_declined: self.tuned.is_empty(),
        }
    }

    /// Returns the leaves that the tuned decoder does not take.
    fn other_leaves(&self) -> impl Iterator<Item = usize> {
        self.leaves
            .iter()
            .copied()
            .filter(|leaf| self.tuned.binary_search_by_key(leaf, |it| it.1).is_err())
    }

    fn levels(&self, of_all: bool) -> Decoded<&FieldLevels> {
        let (kept, stored) = (
            if of_all { &self.all } else { &self.others },
            self.metadata.file_metadata().schema_descr(),
        );
        if let Some(levels) = kept.get() {
            return Ok(levels);
        }
        let mask = ProjectionMask::leaves(
            stored,
            if of_all { self.leaves.clone() } else { self.other_leaves().collect() },
        );
        let levels = parquet_to_arrow_field_levels(stored, mask, Some(&self.fields))?;
        Ok(kept.get_or_init(|| levels))
    }

    /// Puts the tuned columns among the `others`, in the file's order, which is how the crate would give them.
    fn assemble(&self, tuned: Vec<ArrayRef>, others: Option<RecordBatch>) -> Decoded<RecordBatch> {
        let mut all = Vec::from_iter(
            self.tuned
                .iter()
                .zip(tuned)
                .map(|(&(field, _), array)| (field, &self.fields[field], array)),
        );
        if let Some(others) = &others {
            let stored = self.metadata.file_metadata().schema_descr();
            let mut places =
                Vec::from_iter(self.other_leaves().map(|it| stored.get_column_root_idx(it)));
            places.dedup();
            let columns = others.schema_ref().fields().iter().zip(others.columns());
            all.extend(
                places
                    .into_iter()
                    .zip(columns)
                    .map(|(place, (field, array))| (place, field, array.clone())),
            );
            all.sort_by_key(|it| it.0);
        }
        let schema = self.schema.get_or_init(|| {
            Schema::new(Fields::from_iter(all.iter().map(|it| it.1.clone()))).into()
        });
        Ok(RecordBatch::try_new(schema.clone(), all.into_iter().map(|it| it.2).collect())?)
    }
}

/// The batches of one row group.
pub struct Reader {
    decoder: Arc<Decoder>,
    file: OpenFile,
    gauge: Arc<Gauge>,
    group: usize,
    /// The rows that are still to come.
    rows: Range<u64>,
    batch_rows: usize,
    tuned: Option<(Input, Vec<Column>)>,
    general: Option<Batches>,
    pub has_declined: bool,
}

struct Metered {
    file: OpenFile,
    meter: Arc<Mutex<Meter>>,
}

impl Source for Metered {
    fn read(&mut self, position: u64, parts: &mut [IoSliceMut]) -> Step<()> {
        self.file.read_into(position, parts).map_err(|it| Halt::Failed(it.into()))
    }

    fn hold(&mut self, before: usize, after: usize) -> Step<()> {
        lock(&self.meter).replace(before as u64, after as u64).map_err(|it| Halt::Failed(it.into()))
    }
}

impl Reader {
    fn start(&mut self) -> Step<()> {
        let (decoder, group) = (&self.decoder, self.decoder.metadata.row_group(self.group));
        let ranges = || {
            decoder
                .leaves
                .iter()
                .map(|&it| group.column(it).byte_range())
                .map(|(start, length)| start..start + length)
        };
        let meter = Meter::new(self.gauge.clone(), self.file.ahead_bytes(ranges()));
        let file = self.file.expecting(ranges());
        if self.has_declined || decoder.other_leaves().next().is_some() {
            self.general = Some(self.start_general(&file, meter.clone()).map_err(Halt::Failed)?);
        }
        if self.has_declined {
            return Ok(());
        }
        let chunk = |&(field, leaf): &(usize, usize)| {
            let chunk = tuned_chunk(
                group.column(leaf),
                decoder.fields[field].data_type(),
                group.num_rows(),
            );
            chunk.filter(|it| it.bytes.end <= file.stamp.bytes).ok_or(Halt::Declined)
        };
        let chunks = decoder.tuned.iter().map(chunk).collect::<Step<Vec<_>>>()?;
        let span = chunks
            .iter()
            .map(|it| it.bytes.clone())
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or(0..0);
        // A small row group is read at one call, in the memory that is allowed for its decoders.
        let is_small = file.local().is_some()
            && span.end - span.start <= DECODER_BYTES / 2 * chunks.len() as u64;
        let mut input = Input::new(Box::new(Metered { file, meter }));
        if is_small {
            input.fetch(span)?;
        }
        let columns = chunks
            .into_iter()
            .map(|it| Column::open(it, self.rows.start, &mut input))
            .collect::<Step<_>>()?;
        self.tuned = Some((input, columns));
        Ok(())
    }

    fn start_general(&self, file: &OpenFile, meter: Arc<Mutex<Meter>>) -> Decoded<Batches> {
        let (decoder, batch_rows) = (&self.decoder, self.batch_rows);
        let (metadata, is_dictionary) = (&*decoder.metadata, &*decoder.is_dictionary);
        let pages = MeteredGroup {
            file: file.clone(),
            metadata,
            group: metadata.row_group(self.group),
            meter: &meter,
            batch_rows,
            is_dictionary,
        };
        let (skip, rest) = (self.rows.start as usize, (self.rows.end - self.rows.start) as usize);
        let selection =
            (skip > 0).then(|| vec![RowSelector::skip(skip), RowSelector::select(rest)].into());
        let levels = decoder.levels(self.has_declined)?;
        let mut batches = ParquetRecordBatchReader::try_new_with_row_groups(
            levels,
            &pages,
            batch_rows.min(rest),
            selection,
        )?;
        Ok(Box::new(std::iter::from_fn(move || {
            let started = lock(&meter).start_batch();
            started.map_or_else(
                |error| Some(Err(error.into())),
                |()| Some(batches.next()?.map_err(Into::into)),
            )
        })))
    }

    fn read(&mut self, rows: usize) -> Step<Option<RecordBatch>> {
        if self.tuned.is_none() && self.general.is_none() {
            self.start()?;
        }
        let others =
            self.general.as_mut().and_then(Iterator::next).transpose().map_err(Halt::Failed)?;
        let Some((input, columns)) = &mut self.tuned else { return Ok(others) };
        if self.general.is_some() && others.as_ref().is_none_or(|it| it.num_rows() != rows) {
            return Err(Halt::Declined);
        }
        let tuned = columns.iter_mut().map(|it| it.read(rows, input)).collect::<Step<_>>()?;
        self.decoder.assemble(tuned, others).map(Some).map_err(|_| Halt::Declined)
    }
}

impl Iterator for Reader {
    type Item = Decoded<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = (self.rows.end - self.rows.start).min(self.batch_rows as u64);
        if rows == 0 {
            return None;
        }
        loop {
            match self.read(rows as usize) {
                Ok(batch) => {
                    self.rows.start += rows;
                    return batch.map(Ok);
                }
                Err(Halt::Failed(fault)) => return Some(Err(fault)),
                Err(Halt::Declined) => {
                    (self.tuned, self.general, self.has_declined) = (None, None, true)
                }
            }
        }
    }
}
