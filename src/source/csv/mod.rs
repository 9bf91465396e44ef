//! CSV and other delimited text. A file's first rows stand in for a footer: they give its dialect
//! and the types of its columns. The columns that a job uses are then parsed once, into the spill.

mod blocks;
mod builder;
mod cells;
mod convert;
mod dates;
mod dialect;
mod infer;
mod nulls;
mod parse;
mod room;
mod seen;
mod subtotals;
mod totals;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use blocks::{Blocks, Records};
use cells::{Mark, Spelt};
pub use convert::{Conversion, convert};
use dialect::Dialect;
use infer::{Kind, Tally};
pub use nulls::{NullWords, Spelling};

use super::open_file::OpenFile;
use super::{ASIDE, Access, Found, gauge};
use crate::error::{ErrorKind, Result};

/// The memory that a column takes while its type is being told.
const COLUMN_BYTES: u64 = 1024;

/// Rows sampled to infer every column's type. More are read for a column that is still undecided.
const SAMPLE_ROWS: usize = 1000;

pub struct Header {
    pub columns: Arc<Columns>,
    dialect: Dialect,
    mark: Mark,
    /// Number of the first line after the header.
    first_line: u64,
    /// Whether title lines above the header were skipped without `--header-line` being given.
    pub has_title: bool,
    pub is_empty: bool,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Columns {
    pub schema: SchemaRef,
    /// For each field of the schema, its position in a row and how it is parsed.
    kinds: Vec<(usize, Kind)>,
    /// The fewest and the most fields that a row may have, ignoring surplus empty ones at its end.
    widths: (usize, usize),
}

impl Header {
    /// Finds the dialect and the columns, if that takes no more memory than `room`.
    pub fn read(found: &Found, file: &OpenFile, access: &Access, room: u64) -> Result<Self> {
        Self::sniff(found, file, access, room).map_err(|error| {
            match error.kind() {
                ErrorKind::Limit => error.outgrown(),
                _ => error,
            }
            .in_file(&found.path)
        })
    }

    fn sniff(found: &Found, file: &OpenFile, access: &Access, room: u64) -> Result<Self> {
        let options = &access.spec.csv;
        let mut blocks = Blocks::open(found, file, access, room)?;
        let dialect::Opening { dialect, names, first_line, has_title } =
            dialect::read(&mut blocks, options)?;
        let needed = names.len() as u64 * COLUMN_BYTES;
        if needed > room {
            return Err(gauge::outgrown(found, needed));
        }
        let widths =
            (names.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1), names.len());
        let mut tallies = Vec::from_iter(names.iter().map(|name| Tally::new(name, &access.wants)));
        let (mut open, mut rows) = (Vec::from_iter(0..names.len()), 0);
        // A row with a label such as "Total" has no say in the types unless many others follow it.
        let (mut held_back, mut rows_held) = (Vec::<(usize, Vec<u8>)>::new(), 0);
        while !open.is_empty()
            && let Some(block) = blocks.next(dialect)?
        {
            access.check_stop()?;
            let mut records = Records::new(&block, dialect, widths);
            while !open.is_empty() && records.advance()? {
                if rows_held > totals::MOST_ROWS_AFTER {
                    held_back.drain(..).for_each(|(at, cell)| tallies[at].add(&cell, options));
                    rows_held = 0;
                }
                let is_labelled = || open.iter().any(|&at| totals::is_label(records.cell(at)));
                rows_held += usize::from(rows_held > 0 || (rows > 0 && is_labelled()));
                let start = |at: usize| {
                    records.cell(at).iter().copied().take(cells::LONGEST_NUMBER).collect()
                };
                match rows_held > 0 {
                    true => held_back.extend(open.iter().map(|&at| (at, start(at)))),
                    false => open.iter().for_each(|&at| tallies[at].add(records.cell(at), options)),
                }
                rows += 1;
                if rows % SAMPLE_ROWS == 0 {
                    open.retain(|&at| tallies[at].is_open(options));
                }
            }
        }

        // Only the words of the last such rows are left out, and only where the other values are not words.
        for (at, cell) in held_back {
            if matches!(tallies[at].kind(options), Kind::Empty | Kind::Text)
                || Spelt::read(&cell).is_some()
            {
                tallies[at].add(&cell, options);
            }
        }
        let (mut fields, mut kinds) = (Vec::new(), Vec::new());
        for (at, (name, tally)) in names.iter().zip(&tallies).enumerate() {
            let kind = tally.kind(options);
            let aside = match name.as_str() {
                "" if kind == Kind::Empty => continue,
                "" => Some("it has no name, so it is likely a frame's index"),
                _ => name.starts_with("Unnamed: ").then_some("it is a pandas index"),
            };
            let name = if name.is_empty() { format!("column_{}", at + 1) } else { name.clone() };
            let aside = HashMap::from_iter(aside.map(|it| (ASIDE.to_owned(), it.to_owned())));
            fields.push(Field::new(name, kind.data_type(), true).with_metadata(aside));
            kinds.push((at, kind));
        }
        let mark = infer::mark(&tallies, dialect, options);
        let columns = Arc::new(Columns { schema: Arc::new(Schema::new(fields)), kinds, widths });
        Ok(Self { columns, dialect, mark, first_line, has_title, is_empty: rows == 0 })
    }
}
