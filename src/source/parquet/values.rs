//! How much memory a batch takes from the pages of a column of strings or lists.

use std::iter::successors;

use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{AsBytes, DataType};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;

/// Text is held up to this many times over: as it is decoded and as it is made a dictionary, in buffers that double.
const TEXT_COPIES: u64 = 4;
/// The memory for each value's levels and offset.
const ENTRY_BYTES: u64 = 8;
/// A page is measured in this many steps to a batch.
const STEPS: usize = 8;

pub struct Values {
    column: ColumnDescPtr,
    batch_rows: usize,
    /// Whether rows that use the dictionary are decoded as its keys.
    keeps_keys: bool,
    /// The size of all the chunk's text, if the footer gives it.
    all_text: u64,
    dictionary: Option<Dictionary>,
    /// The latest data page, until it has been measured closely.
    unmeasured: Option<Page>,
    /// The most that any batch takes from the latest page, and what this batch takes from those before it.
    latest: u64,
    earlier: u64,
}

struct Dictionary {
    page: Page,
    bytes: u64,
    longest: u64,
    /// The number of values so far that were decoded as keys.
    keys: u64,
}

fn width(column: &ColumnDescPtr) -> u64 {
    match column.physical_type() {
        Type::BOOLEAN => 1,
        Type::INT32 | Type::FLOAT => 4,
        Type::INT64 | Type::DOUBLE | Type::BYTE_ARRAY => 8,
        Type::INT96 => 12,
        Type::FIXED_LEN_BYTE_ARRAY => column.type_length().max(16) as u64,
    }
}

/// Returns the length of each string in plain encoding.
fn lengths(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let first = |rest: &'_ [u8]| Some(u32::from_le_bytes(*rest.first_chunk()?) as usize);
    successors(Some(bytes), move |rest| rest.get(4 + first(rest)?..))
        .filter_map(move |it| Some(first(it)? as u64))
}

fn uses_dictionary(page: &Page) -> bool {
    matches!(page.encoding(), Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)
}

impl Values {
    /// Starts measuring a chunk. If its rows are all of one size, this gives the memory of a batch instead.
    pub fn new(
        chunk: &ColumnChunkMetaData,
        batch_rows: usize,
        keeps_keys: bool,
    ) -> std::result::Result<Self, u64> {
        let column = chunk.column_descr_ptr();
        if column.physical_type() != Type::BYTE_ARRAY && column.max_rep_level() == 0 {
            return Err(2 * width(&column) * batch_rows as u64);
        }
        // pyarrow leaves out of this figure the prefixes that strings share.
        let is_whole = |_: &i64| chunk.encodings().all(|it| it != Encoding::DELTA_BYTE_ARRAY);
        let all_text = chunk
            .unencoded_byte_array_data_bytes()
            .filter(is_whole)
            .map_or(u64::MAX, |it| it as u64)
            .min(1 << 40);
        Ok(Self {
            column,
            batch_rows,
            keeps_keys,
            all_text,
            dictionary: None,
            unmeasured: None,
            latest: 0,
            earlier: 0,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.earlier + self.latest
    }

    pub fn start_batch(&mut self) {
        self.earlier = 0;
    }

    fn charge(&self, entries: u64, text: u64) -> u64 {
        entries * (ENTRY_BYTES + width(&self.column)) + TEXT_COPIES * text.min(self.all_text)
    }

    /// Takes a quick bound on the next page's values. Returns the memory that is kept in order to measure later ones.
    pub fn add(&mut self, page: &Page) -> u64 {
        let (bytes, is_text) =
            (page.buffer().len() as u64, self.column.physical_type() == Type::BYTE_ARRAY);
        if page.is_dictionary_page() {
            let longest = if is_text { lengths(page.buffer()).max().unwrap_or(0) } else { 0 };
            // Where keys are kept, the dictionary's size is all that is needed of it.
            let mut page = page.clone();
            if let (true, Page::DictionaryPage { buf, .. }) = (self.keeps_keys, &mut page) {
                *buf = Default::default();
            }
            let kept = page.buffer().len() as u64;
            self.dictionary = Some(Dictionary { page, longest, keys: 0, bytes });
            return kept;
        }
        let (values, is_flat) = (u64::from(page.num_values()), self.column.max_rep_level() == 0);
        let entries = if is_flat { values.min(self.batch_rows as u64) } else { values };
        let is_keys = self.keeps_keys && uses_dictionary(page);
        let (mut text, mut spelt_out) = (0, 0);
        match &mut self.dictionary {
            _ if !is_text => {}
            Some(dictionary) if is_keys => dictionary.keys += values,
            Some(dictionary) if uses_dictionary(page) => {
                text = entries.saturating_mul(dictionary.longest)
            }
            dictionary => {
                // A string that is stored as a prefix of the last can be as long as the whole page.
                text = if page.encoding() == Encoding::DELTA_BYTE_ARRAY {
                    entries.saturating_mul(bytes)
                } else {
                    bytes
                };
                spelt_out = dictionary.as_mut().map_or(0, |it| it.spell_out(self.batch_rows));
            }
        }
        self.earlier += self.latest + self.charge(0, spelt_out);
        self.latest = self.charge(entries, text);
        self.unmeasured = (!is_keys).then(|| page.clone());
        0
    }

    /// Replaces the quick bound on the latest page by what its values show, if they can be read alone.
    pub fn measure(&mut self) {
        let Some(page) = self.unmeasured.take() else { return };
        let step = self.batch_rows.div_ceil(STEPS);
        let steps = match self.plain_text(&page) {
            Some(text) => {
                let (mut lengths, mut steps) = (lengths(text).peekable(), Vec::new());
                while lengths.peek().is_some() {
                    steps.push(self.charge(step as u64, lengths.by_ref().take(step).sum()));
                }
                Ok(steps)
            }
            None => self.decode(page, step),
        };
        if let Ok(steps) = steps {
            // A batch need not begin where a step does.
            let most = steps.windows(STEPS + 1).map(|it| it.iter().sum()).max();
            self.latest = self.latest.min(most.unwrap_or(steps.iter().sum()));
        }
    }

    /// Returns the values of a page that holds plain strings, one to a row.
    fn plain_text<'a>(&self, page: &'a Page) -> Option<&'a [u8]> {
        let levels = match *page {
            _ if page.encoding() != Encoding::PLAIN || self.column.max_rep_level() > 0 => {
                return None;
            }
            Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
                u64::from(def_levels_byte_len) + u64::from(rep_levels_byte_len)
            }
            _ if self.column.max_def_level() == 0 => 0,
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } => {
                4 + lengths(page.buffer()).next()?
            }
            _ => return None,
        };
        page.buffer().get(levels as usize..)
    }

    /// Decodes a page a row at a time, and returns the memory of each `step` rows.
    fn decode(&self, page: Page, step: usize) -> Result<Vec<u64>> {
        let dictionary =
            self.dictionary.as_ref().filter(|_| uses_dictionary(&page)).map(|it| it.page.clone());
        let pages = Held(Vec::from_iter([page].into_iter().chain(dictionary)));
        match get_column_reader(self.column.clone(), Box::new(pages)) {
            ColumnReader::BoolColumnReader(reader) => self.steps(reader, step),
            ColumnReader::Int32ColumnReader(reader) => self.steps(reader, step),
            ColumnReader::Int64ColumnReader(reader) => self.steps(reader, step),
            ColumnReader::Int96ColumnReader(reader) => self.steps(reader, step),
            ColumnReader::FloatColumnReader(reader) => self.steps(reader, step),
            ColumnReader::DoubleColumnReader(reader) => self.steps(reader, step),
            ColumnReader::ByteArrayColumnReader(reader) => self.steps(reader, step),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => self.steps(reader, step),
        }
    }

    fn steps<T: DataType>(&self, mut reader: ColumnReaderImpl<T>, step: usize) -> Result<Vec<u64>> {
        let (mut steps, mut defined, mut repeated, mut values) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for row in 0.. {
            let (_, _, entries) =
                reader.read_records(1, Some(&mut defined), Some(&mut repeated), &mut values)?;
            if entries == 0 {
                break;
            }
            let is_text = T::get_physical_type() == Type::BYTE_ARRAY;
            let text =
                if is_text { values.iter().map(|it| it.as_bytes().len() as u64).sum() } else { 0 };
            steps.resize(row / step + 1, 0);
            steps[row / step] += self.charge(entries as u64, text);
            defined.clear();
            repeated.clear();
            values.clear();
        }
        Ok(steps)
    }
}

impl Dictionary {
    /// Returns the most text that a batch's keys come to when it goes on into a page that has none. Each entry is
    /// used at least once.
    fn spell_out(&mut self, batch_rows: usize) -> u64 {
        let keys = std::mem::take(&mut self.keys);
        let repeats = keys.saturating_sub(self.page.num_values().into());
        (keys.min(batch_rows as u64) * self.longest)
            .min(repeats.saturating_mul(self.longest).saturating_add(self.bytes))
    }
}

/// Pages that have been read already, the last first.
struct Held(Vec<Page>);

impl Iterator for Held {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.pop().map(Ok)
    }
}

impl PageReader for Held {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.pop())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        let about = |page: &Page| PageMetadata {
            num_rows: None,
            num_levels: None,
            is_dict: page.is_dictionary_page(),
        };
        Ok(self.0.last().map(about))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}
