//! Detecting a CSV file's delimiter and its header line.

use csv_nose::{SampleSize, Sniffer};

use super::blocks::{Block, Blocks, Records};
use super::cells::{self, Spelt};
use crate::error::{Error, Result};
use crate::source::foreign;
use crate::spec::{CsvOptions, Quoting};

/// Rows searched for the header when its line is not given.
const OPENING_ROWS: usize = 100;
/// Approximate size of the sample of whole lines used to detect the delimiter, which is slow.
const SNIFFED_BYTES: usize = 4 << 10;
/// The detector takes many times the memory of its sample, so longer lines are left out of that.
const MOST_SNIFFED_BYTES: usize = 1 << 20;
const DELIMITERS: &[u8] = b",;\t|";

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    pub quoting: Quoting,
}

pub struct Opening {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// Number of the first line after the header.
    pub first_line: u64,
    pub has_title: bool,
}

/// Detects the dialect and reads the header, leaving `blocks` at the line after the header.
pub fn read(blocks: &mut Blocks, options: &CsvOptions) -> Result<Opening> {
    blocks.skip_to_line(options.header_line.unwrap_or(1))?;
    let block =
        Block { line: blocks.line, bytes: blocks.peek(blocks.longest).map(opening)?.to_vec() };
    foreign::refusal(&block.bytes).map_or(Ok(()), Err)?;
    if block.bytes.iter().take(1024).any(|&byte| byte == 0) {
        let problem = "this is not a Parquet or Arrow IPC file, nor text in UTF-8; if it is CSV, give its \
                       --encoding, such as utf-16le";
        return Err(Error::data(problem).unreadable());
    }
    let delimiter = options.delimiter.map_or_else(|| sniff(&block.bytes), |it| it as u8);
    let dialect = Dialect { delimiter, quoting: options.quoting };
    let titles = if options.header_line.is_some() { 0 } else { titles(&block, dialect)? };

    let mut records = Records::new(&block, dialect, (0, usize::MAX));
    for _ in 0..=titles {
        if !records.advance()? {
            return Ok(Opening { dialect, names: Vec::new(), first_line: 1, has_title: false });
        }
    }
    let names = (0..records.fields()).map(|at| cells::text(records.cell(at)).map(str::to_owned));
    let names = names.collect::<std::result::Result<Vec<_>, _>>();
    let names =
        names.map_err(|flaw| Error::data(format!("the header {flaw}")).at_line(records.line()))?;
    if options.header_line.is_none() && is_data(&names) {
        let problem = match titles {
            0 => {
                "the header looks like a row of numbers; add a line that names the columns, \
                  or give its number as --header-line"
            }
            _ => {
                "this looks like a row of numbers, but the line above has fewer names than it has \
                  fields; name every column, or see --delimiter and --header-line"
            }
        };
        return Err(Error::data(problem).at_line(records.line()));
    }
    let first_line = records.next_line();
    blocks.skip_to_line(first_line)?;
    Ok(Opening { dialect, names, first_line, has_title: titles > 0 })
}

/// Returns the first lines of `text`: enough for `OPENING_ROWS` rows even if many lines are empty.
fn opening(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr2_iter(b'\n', b'\r', text).nth(10 * OPENING_ROWS).unwrap_or(text.len())]
}

fn sniff(text: &[u8]) -> u8 {
    let has_delimiter = |line: &&[u8]| line.iter().any(|byte| DELIMITERS.contains(byte));
    let mut sample = Vec::new();
    for (at, line) in text.split(|byte| b"\r\n".contains(byte)).filter(has_delimiter).enumerate() {
        if at >= 10 && sample.len() > SNIFFED_BYTES {
            break;
        }
        if sample.len() + line.len() < MOST_SNIFFED_BYTES || at == 0 {
            sample.extend(line.iter().take(MOST_SNIFFED_BYTES).chain(b"\n"));
        }
    }
    let present = Vec::from_iter(DELIMITERS.iter().copied().filter(|it| sample.contains(it)));
    if present.len() < 2 {
        return present.first().copied().unwrap_or(b',');
    }
    let sniffed = Sniffer::new().sample_size(SampleSize::All).sniff_bytes(&sample);
    sniffed
        .ok()
        .map(|it| it.dialect.delimiter)
        .filter(|it| present.contains(it))
        .unwrap_or(present[0])
}

/// Counts the title rows above the header, which is the first row with as many filled fields as a
/// typical row.
fn titles(block: &Block, dialect: Dialect) -> Result<usize> {
    let (mut records, mut filled) = (Records::new(block, dialect, (0, usize::MAX)), Vec::new());
    while filled.len() < OPENING_ROWS && records.advance()? {
        filled.push(records.filled());
    }
    let mut later = filled[filled.len() / 2..].to_vec();
    later.sort_unstable();
    let typical = later.get(later.len().saturating_sub(1) / 2).copied().unwrap_or(0);
    Ok(filled.iter().position(|&it| it >= typical).unwrap_or(0))
}

/// Returns whether a supposed header looks like a row of numbers. Consecutive integers, such as
/// years or pandas' default column names, still count as names.
fn is_data(names: &[String]) -> bool {
    let numbers = Vec::from_iter(names.iter().filter(|it| Spelt::read(it.as_bytes()).is_some()));
    let follows = |pair: &[&String]| {
        pair[0].parse::<u32>().is_ok_and(|it| pair[1].parse() == Ok(u64::from(it) + 1))
    };
    2 * numbers.len() > names.len() && !numbers.windows(2).all(follows)
}
