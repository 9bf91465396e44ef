//! Going through a column chunk's pages, with one of them decompressed at a time.

use std::ops::Range;

use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer};

use super::header::{Encoding, Header, Kind};
use super::hybrid::{Hybrid, SLACK};
use super::recycled::Recycled;
use super::{Chunk, Codec, Input, OrDecline, Step, Stored, levels, require};

/// So many bytes are read after each page, which is enough for most headers. One with long statistics may take the second.
const HEADER_BYTES: [u64; 2] = [256, 16 << 10];
/// Plain numbers are put at a multiple of this, so that arrays can be slices of their page.
const ALIGNMENT: usize = 64;

/// The data page that is being read.
#[derive(Default)]
pub struct Page {
    buffer: Recycled,
    pub encoding: Encoding,
    /// The bytes of the values that are still to come, if they are plain.
    pub plain: Range<usize>,
    /// The position among them, if they are keys or booleans.
    pub runs: Hybrid,
    /// The entries that are still to come, numbered within the page, and which of them all have a value.
    pub entries: Range<usize>,
    pub validity: Option<BooleanBuffer>,
    /// How many bytes came before the values.
    level_bytes: usize,
}

impl Page {
    pub fn bytes(&self) -> &Buffer {
        self.buffer.lent()
    }

    /// Takes the bytes of the next plain values.
    pub fn take_plain(&mut self, bytes: usize) -> Step<Range<usize>> {
        take(&mut self.plain, bytes)
    }

    /// Takes the next plain string.
    pub fn take_string(&mut self) -> Step<&[u8]> {
        after_length(self.buffer.lent(), &mut self.plain).map(|it| &self.buffer.lent()[it])
    }

    pub fn read_runs(&mut self, all: &mut [u32], bound: usize) -> Step<()> {
        self.runs.read(self.buffer.lent(), all, bound)
    }

    pub fn skip_runs(&mut self, count: usize) -> Step<()> {
        self.runs.skip(self.buffer.lent(), count)
    }
}

pub struct Pages {
    pub chunk: Chunk,
    /// The length of the column's lists, if it has lists.
    pub width: Option<usize>,
    pub page: Page,
    /// Where the next page's header lies, and as many of its bytes as have been read.
    position: u64,
    ahead: Vec<u8>,
    /// How many entries the pages before it have.
    entries: u64,
    /// The dictionary's header, and where its bytes lie. It is read only once a page needs it.
    dictionary: Option<(Header, u64)>,
}

impl Pages {
    pub fn new(chunk: Chunk, width: Option<usize>) -> Self {
        Self {
            position: chunk.bytes.start,
            chunk,
            width,
            page: Page::default(),
            ahead: Vec::new(),
            entries: 0,
            dictionary: None,
        }
    }

    /// Moves on to the next data page, after passing over whole ones of up to `skip` entries in all. Returns how many that was.
    pub fn turn(&mut self, skip: u64, input: &mut Input) -> Step<u64> {
        let first = self.entries;
        loop {
            let header = self.header(input)?;
            let start = self.position + header.own_bytes as u64;
            self.position = start + header.stored_bytes as u64;
            require(self.position <= self.chunk.bytes.end)?;
            self.ahead.clear();
            if header.kind == Kind::Dictionary {
                require(self.entries == 0 && self.dictionary.replace((header, start)).is_none())?;
                continue;
            }
            let entries = self.entries..self.entries + header.entries as u64;
            self.entries = entries.end;
            require(
                !entries.is_empty()
                    && entries.end
                        <= self.chunk.rows.saturating_mul(self.width.unwrap_or(1) as u64),
            )?;
            if entries.end - first > skip {
                return self
                    .open(&header, start, entries.clone(), input)
                    .map(|()| entries.start - first);
            }
        }
    }

    fn header(&mut self, input: &mut Input) -> Step<Header> {
        let mut header = Header::parse(&self.ahead);
        for bytes in HEADER_BYTES {
            if header.is_none() {
                header = Header::parse(
                    input.fetch(self.position..self.chunk.bytes.end.min(self.position + bytes))?,
                );
            }
        }
        header.or_decline()
    }

    /// Decompresses the page whose stored bytes begin at `start` into `page`, and reads on into `after`.
    fn inflate(
        codec: Codec,
        header: &Header,
        start: u64,
        (page, after): (&mut [u8], &mut [u8]),
        input: &mut Input,
    ) -> Step<()> {
        let (bare, codec) = match header.kind {
            Kind::DataV2 { is_compressed: false, .. } => (0, Codec::None),
            Kind::DataV2 { repetitions, definitions, .. } => (repetitions + definitions, codec),
            Kind::Data | Kind::Dictionary => (0, codec),
        };
        require(bare <= header.stored_bytes.min(page.len()))?;
        let end = start + header.stored_bytes as u64;
        let whole = start..end + after.len() as u64;
        if header.checksum.is_none()
            && bare == 0
            && !input.has(&whole)
            && input.read_in_place(codec, start..end, page, after)?
        {
            return Ok(());
        }
        let (stored, rest) = input.fetch(whole)?.split_at(header.stored_bytes);
        require(header.checksum.is_none_or(|it| it == crc32fast::hash(stored)))?;
        after.copy_from_slice(rest);
        page[..bare].copy_from_slice(&stored[..bare]);
        input.decompress(codec, start + bare as u64..end, &mut page[bare..])
    }

    /// Returns the dictionary's bytes and its number of values. The caller gives back its memory.
    pub fn read_dictionary(&self, input: &mut Input) -> Step<(Buffer, usize)> {
        let (header, start) = self.dictionary.as_ref().or_decline()?;
        input.hold(0, header.bytes)?;
        let mut bytes = MutableBuffer::from_len_zeroed(header.bytes);
        Self::inflate(self.chunk.codec, header, *start, (&mut bytes, &mut []), input)?;
        Ok((bytes.into(), header.entries))
    }

    fn open(
        &mut self,
        header: &Header,
        start: u64,
        entries: Range<u64>,
        input: &mut Input,
    ) -> Step<()> {
        let (page, wanted) = (&mut self.page, header.bytes + ALIGNMENT + SLACK);
        if page.bytes().len() > 4 * wanted {
            page.buffer.free(input)?;
        }
        // Pages differ a little in size, and the next should fit in this one's buffer.
        let roomy = if page.bytes().len() < wanted { wanted + wanted / 16 } else { wanted };
        let mut buffer = page.buffer.take(roomy, input)?;
        // The levels are likely to take as many bytes as the last page's did.
        let padding = |level_bytes: usize| level_bytes.wrapping_neg() % ALIGNMENT;
        let own = padding(page.level_bytes)..padding(page.level_bytes) + header.bytes;
        self.ahead.resize(HEADER_BYTES[0].min(self.chunk.bytes.end - self.position) as usize, 0);
        Self::inflate(
            self.chunk.codec,
            header,
            start,
            (&mut buffer[own.clone()], &mut self.ahead),
            input,
        )?;

        let mut values = own.clone();
        let validity = self.read_levels(header, (&buffer, &mut values), entries, input)?;
        let page = &mut self.page;
        (page.validity, page.entries, page.encoding) =
            (validity, 0..header.entries, header.encoding);
        page.level_bytes = values.start - own.start;
        match (header.encoding, self.chunk.stored) {
            (Encoding::Plain, Stored::Bits) => page.runs = Hybrid::of_bits(values),
            (Encoding::Runs, Stored::Bits) => {
                page.runs = Hybrid::new(after_length(&buffer, &mut values)?, 1)?
            }
            (Encoding::Runs, _) | (Encoding::Keys, Stored::Bits) => return require(false),
            // A page of nulls need not even give the width of its keys.
            (Encoding::Keys, _) if values.is_empty() => page.runs = Hybrid::default(),
            (Encoding::Keys, _) => {
                page.runs = Hybrid::new(values.start + 1..values.end, buffer[values.start].into())?
            }
            (Encoding::Plain, Stored::Strings) => page.plain = values,
            (Encoding::Plain, Stored::FourBytes | Stored::EightBytes) => {
                let start = if values.start.is_multiple_of(8) {
                    values.start
                } else {
                    padding(page.level_bytes) + page.level_bytes
                };
                if start != values.start {
                    buffer.copy_within(values.clone(), start);
                }
                page.plain = start..start + values.len();
            }
        }
        page.buffer.keep(buffer);
        Ok(())
    }

    /// Takes the levels off the start of `rest`, and returns which entries have a value, unless they all do.
    fn read_levels(
        &self,
        header: &Header,
        (page, rest): (&[u8], &mut Range<usize>),
        entries: Range<u64>,
        input: &mut Input,
    ) -> Step<Option<BooleanBuffer>> {
        let mut next = |at: usize, has_levels: bool| match header.kind {
            Kind::DataV2 { repetitions, definitions, .. } => {
                take(rest, [repetitions, definitions][at])
            }
            _ if has_levels => {
                require(header.levels_are_runs[at]).and_then(|()| after_length(page, rest))
            }
            _ => Ok(0..0),
        };
        let (repetitions, definitions) =
            (next(0, self.width.is_some())?, next(1, self.chunk.defined > 0)?);
        let before = self.page.entries.end / 8;
        input.hold(before, header.entries / 8)?;
        match self.width {
            Some(width) => {
                levels::require_lists(page, repetitions, entries, width)?;
                levels::require_all(page, definitions, header.entries, self.chunk.defined)
                    .map(|()| None)
            }
            None if self.chunk.defined > 0 => levels::ones(page, definitions, header.entries),
            None => Ok(None),
        }
    }
}

fn take(rest: &mut Range<usize>, bytes: usize) -> Step<Range<usize>> {
    require(bytes <= rest.len())?;
    rest.start += bytes;
    Ok(rest.start - bytes..rest.start)
}

/// Takes four bytes that give a length off the start of `rest`, and then that many more, which it returns.
pub fn after_length(page: &[u8], rest: &mut Range<usize>) -> Step<Range<usize>> {
    let length = page[take(rest, 4)?].try_into().map(u32::from_le_bytes).ok().or_decline()?;
    take(rest, length as usize)
}
