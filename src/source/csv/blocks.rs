//! A CSV file's text, cut into blocks of whole rows that can be parsed in parallel.

use std::cell::OnceCell;
use std::io::{self, BufRead, BufReader, Read};
use std::iter::once;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use csv::{ByteRecord, Reader};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use memchr::{memchr, memchr_iter, memchr2, memrchr2};

use super::dialect::Dialect;
use crate::error::{Error, ErrorKind, Result, counted};
use crate::source::open_file::{OpenFile, ReaderAt};
use crate::source::{Access, Found, decoding};
use crate::spec::{PROGRAM_BYTES, Quoting};

/// Target size of a block. Blocks are a CSV file's partitions, so changing this changes the order
/// in which rows are summed.
pub const BLOCK_BYTES: usize = 2 << 20;
pub const MOST_ROW_BYTES: usize = 8 << 20;

/// A row is held up to this many times over.
const ROW_COPIES: u64 = 10;

pub struct Blocks {
    found: Found,
    text: Box<dyn Read + Send>,
    /// Text that has been read but not yet handed out. It starts at the start of a row.
    rest: Vec<u8>,
    is_at_end: bool,
    /// Number of the line at which `rest` starts.
    pub line: u64,
    /// Bytes read from the file so far, before decompression.
    consumed: Arc<AtomicU64>,
    /// The longest row that the memory limit has room for.
    pub longest: usize,
}

pub struct Block {
    pub bytes: Vec<u8>,
    pub line: u64,
}

impl Block {
    /// Returns the line of the row that starts at `byte`, or after blank lines there.
    pub fn line_at(&self, byte: usize) -> u64 {
        let blank = self.bytes[byte..].iter().take_while(|it| b"\r\n".contains(it)).count();
        self.line + lines_in(&self.bytes[..byte + blank])
    }
}

struct Counted(ReaderAt, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| _ = self.1.fetch_add(count as u64, Ordering::Relaxed))
    }
}

impl Blocks {
    pub fn open(found: &Found, file: &OpenFile, access: &Access, room: u64) -> Result<Self> {
        let longest = ((room / ROW_COPIES) as usize).clamp(BLOCK_BYTES, MOST_ROW_BYTES);
        let consumed = Arc::new(AtomicU64::new(0));
        let stored = file.expecting(once(0..file.stamp.bytes)).reader(0);
        let mut stored = BufReader::with_capacity(64 << 10, Counted(stored, consumed.clone()));
        let bytes = decoding(found, || -> crate::source::Decoded<Box<dyn Read + Send>> {
            Ok(match stored.fill_buf()? {
                [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(stored)),
                [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..0x60, 0x2a, 0x4d, 0x18, ..] => {
                    Box::new(zstd::Decoder::with_buffer(stored)?)
                }
                _ => Box::new(stored),
            })
        })?;
        let mut decoder = DecodeReaderBytesBuilder::new();
        let encoding = access.spec.csv.named_encoding().filter(|&it| it != encoding_rs::UTF_8);
        let text = decoder.encoding(encoding).utf8_passthru(true).strip_bom(true).build(bytes);
        let (found, text) = (found.clone(), Box::new(text));
        Ok(Self { found, text, rest: Vec::new(), is_at_end: false, line: 1, consumed, longest })
    }

    pub fn consumed(&self) -> u64 {
        self.consumed.load(Ordering::Relaxed)
    }

    /// Returns the next `count` bytes or more without consuming them, or all that remain if fewer.
    pub fn peek(&mut self, count: usize) -> Result<&[u8]> {
        let wanted = count.saturating_sub(self.rest.len());
        if !self.is_at_end {
            self.rest.reserve(wanted);
            let mut more = self.text.by_ref().take(wanted as u64);
            self.is_at_end =
                decoding(&self.found, || Ok(more.read_to_end(&mut self.rest)?))? < wanted;
        }
        Ok(&self.rest)
    }

    pub fn skip_to_line(&mut self, line: u64) -> Result<()> {
        let mut count = BLOCK_BYTES;
        while self.line < line && !self.peek(count)?.is_empty() {
            let is_end = |&at: &usize| {
                self.rest[at] == b'\n' || self.rest.get(at + 1).is_some_and(|&it| it != b'\n')
            };
            let ends = memchr::memchr2_iter(b'\n', b'\r', &self.rest).filter(is_end);
            let (lines, end) = ends
                .take((line - self.line) as usize)
                .fold((0, 0), |(lines, _), at| (lines + 1, at + 1));
            let end = if lines == 0 && self.is_at_end { self.rest.len() } else { end };
            self.rest.drain(..end);
            self.line += lines;
            count = if end == 0 { self.longer()? } else { BLOCK_BYTES };
        }
        Ok(())
    }

    /// Returns a larger size to peek at when no row has ended yet, or fails if the row is too long.
    fn longer(&self) -> Result<usize> {
        if self.rest.len() < self.longest {
            return Ok(self.rest.len() + BLOCK_BYTES);
        }
        if self.rest.len() < MOST_ROW_BYTES {
            let wanted = ROW_COPIES * MOST_ROW_BYTES as u64 + PROGRAM_BYTES;
            return Err(Error::out_of_memory(
                "for so long a row, unless a quote in it is never closed",
                wanted,
            )
            .at_line(self.line));
        }
        let problem = "the row is longer than the limit of 8MiB, or a quote in it is never closed";
        Err(Error::new(ErrorKind::Limit, problem).at_line(self.line))
    }

    pub fn next(&mut self, dialect: Dialect) -> Result<Option<Block>> {
        let mut count = BLOCK_BYTES;
        while !self.peek(count)?.is_empty() {
            let end =
                whole_rows(&self.rest, dialect, self.is_at_end).map_err(|(at, problem)| {
                    Error::data(problem).at_line(self.line + lines_in(&self.rest[..at]))
                })?;
            if end > 0 {
                let rest = self.rest.split_off(end);
                let block =
                    Block { bytes: std::mem::replace(&mut self.rest, rest), line: self.line };
                self.line += lines_in(&block.bytes);
                return Ok(Some(block));
            }
            count = self.longer()?;
        }
        Ok(None)
    }
}

/// Counts the line endings in `bytes`.
pub fn lines_in(bytes: &[u8]) -> u64 {
    let lone_returns = memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', bytes).count() + lone_returns.count()) as u64
}

/// Returns the length of the longest prefix of `bytes` that is whole rows. An error gives the
/// position of a quote that would swallow rows, and a message.
fn whole_rows(
    bytes: &[u8],
    dialect: Dialect,
    is_all: bool,
) -> std::result::Result<usize, (usize, &'static str)> {
    let is_edge = |byte: u8| [dialect.delimiter, b'\n', b'\r'].contains(&byte);
    // A final carriage return may be the first half of a CRLF.
    let bytes = if is_all { bytes } else { bytes.strip_suffix(b"\r").unwrap_or(bytes) };
    let (mut at, mut end) = (0, 0);
    loop {
        let mut quotes = memchr_iter(b'"', &bytes[at..]).map(|it| at + it);
        let open = quotes
            .find(|&it| it == 0 || is_edge(bytes[it - 1]))
            .filter(|_| dialect.quoting != Quoting::None);
        end = memrchr2(b'\n', b'\r', &bytes[at..open.unwrap_or(bytes.len())])
            .map_or(end, |it| at + it + 1);
        let Some(open) = open else { return Ok(if is_all { bytes.len() } else { end }) };
        let Some(close) = closing_quote(bytes, open, dialect.quoting) else {
            let problem = "a quote opens here and is never closed; close it, or see --quoting";
            return if is_all { Err((open, problem)) } else { Ok(end) };
        };
        at = close + 1;
        if bytes[at..].iter().find(|&&it| it != b' ' || is_edge(it)).is_some_and(|&it| !is_edge(it))
        {
            if bytes[close - 1] == b'\\' && dialect.quoting == Quoting::Double {
                return Err((close, "a quote has a backslash before it; give --quoting backslash"));
            } else if memchr2(b'\n', b'\r', &bytes[open..close]).is_some() {
                return Err((
                    open,
                    "a quote opens here and closes within a later line's field; see --quoting",
                ));
            }
        }
    }
}

fn closing_quote(bytes: &[u8], open: usize, quoting: Quoting) -> Option<usize> {
    let mut at = open + 1;
    loop {
        at += match quoting {
            Quoting::Backslash => memchr2(b'"', b'\\', bytes.get(at..)?)?,
            _ => memchr(b'"', bytes.get(at..)?)?,
        };
        if bytes[at] == b'"' && bytes.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

/// A reader of a block's rows, one at a time, that skips empty rows.
pub struct Records<'a> {
    block: &'a Block,
    first: usize,
    reader: Reader<&'a [u8]>,
    record: ByteRecord,
    widths: (usize, usize),
    /// Number of empty rows skipped that had delimiters or quotes.
    pub empty_rows: u64,
    /// Line of the first row with a quoted field that seems to contain whole rows.
    pub swallowing: Option<u64>,
    dialect: Dialect,
    /// Whether each field of the row is in quotes, as far as the last that is.
    quoted: OnceCell<Vec<bool>>,
}

impl<'a> Records<'a> {
    pub fn new(block: &'a Block, dialect: Dialect, widths: (usize, usize)) -> Self {
        Self::from_byte(block, 0, dialect, widths)
    }

    /// Returns a reader of the rows from the one that starts at `first`.
    pub fn from_byte(
        block: &'a Block,
        first: usize,
        dialect: Dialect,
        widths: (usize, usize),
    ) -> Self {
        let reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(dialect.delimiter)
            .quoting(dialect.quoting != Quoting::None)
            .escape((dialect.quoting == Quoting::Backslash).then_some(b'\\'))
            .from_reader(&block.bytes[first..]);
        Self {
            block,
            first,
            reader,
            record: ByteRecord::new(),
            widths,
            empty_rows: 0,
            swallowing: None,
            dialect,
            quoted: OnceCell::new(),
        }
    }

    pub fn advance(&mut self) -> Result<bool> {
        self.quoted.take();
        while self.reader.read_byte_record(&mut self.record).map_err(Error::caused)? {
            let (filled, (least, most)) = (self.filled(), self.widths);
            if filled == 0 {
                self.empty_rows += u64::from(self.record.len() > 1 || self.record[0].is_empty());
            } else if self.record.len() < least || filled > most {
                let problem = format!(
                    "the row has {}, but the header has {most}; correct or remove it, or see \
                     --delimiter and --header-line",
                    counted(self.record.len() as u64, "field"),
                );
                let (error, text) = (Error::data(problem).at_line(self.line()), &self.block.bytes);
                let is_cut_short =
                    self.end() == text.len() && !matches!(text.last(), Some(b'\n' | b'\r'));
                return Err(if is_cut_short && self.record.len() < least {
                    error.unreadable()
                } else {
                    error
                });
            } else {
                if self.swallowing.is_none() && self.has_rows_within() {
                    self.swallowing = Some(self.line());
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether a quoted field of this row seems to contain whole rows, as when two ditto
    /// marks in one column are taken for a pair of quotes.
    fn has_rows_within(&self) -> bool {
        let first = self.record.position().map_or(0, |it| it.line());
        let is_rows = |field: &[u8]| {
            let separators = memchr_iter(self.dialect.delimiter, field).count() as u64;
            separators > 0 && separators == lines_in(field) * (self.record.len() as u64 - 1)
        };
        self.reader.position().line() > first + 1 && self.record.iter().any(is_rows)
    }

    pub fn fields(&self) -> usize {
        self.record.len()
    }

    /// Counts the row's fields up to and including the last that is not empty.
    pub fn filled(&self) -> usize {
        (0..self.record.len()).rposition(|at| !self.cell(at).is_empty()).map_or(0, |at| at + 1)
    }

    /// Returns field `at` without surrounding whitespace, or quotes that it hid from the parser.
    #[inline]
    pub fn cell(&self, at: usize) -> &[u8] {
        let padded = self.record.get(at).unwrap_or_default();
        if padded
            .first()
            .zip(padded.last())
            .is_none_or(|(a, z)| (b'!'..0xa0).contains(z) && (b'!'..0xc2).contains(a))
        {
            return padded;
        }
        match str::from_utf8(padded).map_or(padded.trim_ascii(), |it| it.trim().as_bytes()) {
            [b'"', inner @ .., b'"'] if padded[0] == b' ' => inner.trim_ascii(),
            cell => cell,
        }
    }

    /// Returns the number of the line on which the current row starts.
    pub fn line(&self) -> u64 {
        self.block.line_at(self.start())
    }

    /// Returns the place in the block at which the current row starts.
    pub fn start(&self) -> usize {
        self.first + self.record.position().map_or(0, |it| it.byte() as usize)
    }

    pub fn end(&self) -> usize {
        self.first + self.reader.position().byte() as usize
    }

    /// Returns field `at` with any spaces around it.
    #[inline]
    pub fn padded(&self, at: usize) -> &[u8] {
        self.record.get(at).unwrap_or_default()
    }

    /// Returns whether field `at` is in quotes, which the parser does not say.
    pub fn is_quoted(&self, at: usize) -> bool {
        let find = || {
            let row = &self.block.bytes[self.start()..self.end()];
            let row = &row[row.iter().take_while(|it| b"\r\n".contains(it)).count()..];
            let (mut quoted, mut start) = (Vec::new(), 0);
            while self.dialect.quoting != Quoting::None && memchr(b'"', &row[start..]).is_some() {
                quoted.push(row[start] == b'"');
                let close = (row[start] == b'"')
                    .then(|| closing_quote(row, start, self.dialect.quoting))
                    .flatten()
                    .unwrap_or(start);
                start = memchr(self.dialect.delimiter, &row[close..])
                    .map_or(row.len(), |it| close + it + 1);
            }
            quoted
        };
        self.quoted.get_or_init(find).get(at) == Some(&true)
    }

    /// Returns the number of the line after the current row.
    pub fn next_line(&self) -> u64 {
        let read = &self.block.bytes[..self.end()];
        self.block.line + lines_in(read) + u64::from(!matches!(read.last(), Some(b'\n' | b'\r')))
    }
}
