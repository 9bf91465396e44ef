//! A spreadsheet's subtotals, which are not data.
//!
//! Real data has labels such as "Total loss" too, and by chance a few of those rows are sums. So a file has subtotals only if
//! at least half of its labelled rows are sums of their *sections*, which are the rows since the last label.

use std::ops::Range;

use memchr::memmem;

use super::Header;
use super::blocks::{Block, Blocks, Records};
use super::totals::{MOST_ROWS_AFTER, Tallies, is_labelled};
use crate::error::{Count, Error, Result};
use crate::source::Access;

/// Each label has one of these, whether it is in lower case, in capitals or starts with one.
const SIGNS: [&str; 12] =
    ["otal", "OTAL", "otaal", "OTAAL", "sum", "Sum", "SUM", "esamt", "ESAMT", "all", "All", "ALL"];
/// The search ends once the labelled rows that are no sums outnumber the others by this many.
const HOPELESS: usize = 20;
const MOST_SUBTOTALS: usize = 100_000;

#[derive(Clone, Default)]
pub struct Subtotals {
    /// Each one's block, and its bytes there, in order.
    rows: Vec<(usize, Range<usize>)>,
    pub first_line: Option<u64>,
    /// The line of the first labelled row among them that is no sum of its section, as a grand total is not.
    pub other_line: Option<u64>,
}

/// Returns whether any row of a block has a label.
pub fn has_label(block: &Block, header: &Header) -> Result<bool> {
    if SIGNS.iter().any(|it| memmem::find(&block.bytes, it.as_bytes()).is_some()) {
        let mut row = Records::new(block, header.dialect, header.columns.widths);
        while row.advance()? {
            if is_labelled(&row) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

impl Subtotals {
    /// Reads a file's rows to find them. `empty` has the tallies of no rows.
    pub fn find(mut blocks: Blocks, empty: &Tallies, access: &Access) -> Result<Self> {
        let (header, mut found, mut section) = (empty.header, Self::default(), empty.clone());

        let (mut evidence, mut others, mut rows_after, mut number) = (0, 0, 0, 0);
        while let Some(block) = blocks.next(header.dialect)? {
            access.check_stop()?;
            let mut row = Records::new(&block, header.dialect, header.columns.widths);
            while row.advance()? {
                section.add(&row);
                rows_after += 1;
                if !is_labelled(&row) {
                    continue;
                }
                if let own @ 1.. = section.agreement(true).evidence() {
                    evidence += own;
                    found.first_line.get_or_insert_with(|| row.line());
                    found.rows.push((number, row.start()..row.end()));
                    rows_after = 0;
                } else {
                    found.other_line.get_or_insert_with(|| row.line());
                    others += 1;
                }
                if others > found.count() + HOPELESS {
                    return Ok(Self::default());
                }
                if found.count() > MOST_SUBTOTALS {
                    let problem = format!(
                        "the file has over {} subtotals; remove them",
                        Count(MOST_SUBTOTALS as u64)
                    );
                    return Err(Error::data(problem).at_line(row.line()));
                }
                section = empty.clone();
            }
            number += 1;
        }
        let is_last_row = found.count() == 1 && others == 0 && rows_after <= MOST_ROWS_AFTER;
        let are_real = evidence >= 2 && found.count() >= others && !is_last_row;
        Ok(if are_real { found } else { Self::default() })
    }

    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// Takes the subtotals out of the block that has this `number`. Their line ends stay, so that later lines keep their numbers.
    pub fn remove(&self, number: usize, block: &mut Block) {
        let own = self.rows[self.rows.partition_point(|it| it.0 < number)..].iter();
        let mut own = own.take_while(|it| it.0 == number).map(|it| &it.1).peekable();
        if own.peek().is_none() {
            return;
        }
        let mut at = 0;
        block.bytes.retain(|byte| {
            own.next_if(|it| it.end == at);
            at += 1;
            own.peek().is_none_or(|it| at <= it.start) || b"\r\n".contains(byte)
        });
    }
}
