//! Parsing one block of a CSV file into the spill, and merging what the blocks of a file show.

use std::collections::BTreeMap;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};

use super::blocks::{Block, Records, lines_in};
use super::builder::Builder;
use super::infer::Kind;
use super::seen::Seen;
use super::{Header, subtotals, totals};
use crate::error::{Error, Result};
use crate::source::Access;
use crate::source::spill::{Extent, Spill};
use crate::source::widen::widen;

/// A column that is to be parsed.
pub struct Planned<'a> {
    /// Its name in the file, and its position in a row.
    pub name: &'a str,
    pub position: usize,
    pub kind: &'a Kind,
    /// The first of the job's columns that it supplies.
    pub wanted: usize,
}

/// One block's rows in the spill.
pub struct Spilled {
    pub rows: u64,
    pub extent: Extent,
    /// The mean size of each column's values.
    pub row_bytes: Vec<u64>,
}

pub struct Parsed {
    pub spilled: Spilled,
    columns: Vec<(DataType, Seen)>,
    empty_rows: u64,
    /// Whether any of the last few rows has a label such as "Total".
    ends_in_label: bool,
    has_label: bool,
    /// See [`Records::swallowing`].
    swallowing: Option<u64>,
}

pub struct Failure {
    pub error: Error,
    /// Whether the row at fault has a label such as "Total", and so may not be data.
    pub is_labelled: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, is_labelled: false }
    }
}

pub fn parse(
    block: &Block,
    header: &Header,
    plan: &[Planned],
    spill: &Spill,
    access: &Access,
) -> std::result::Result<Parsed, Failure> {
    let builders = plan.iter().map(|it| {
        Builder::new(it.kind, header.mark, &access.spec.csv, access.wants.guide(it.name))
    });
    let mut builders = Vec::from_iter(builders);
    let mut records = Records::new(block, header.dialect, header.columns.widths);
    let (mut rows, mut last_starts) = (0, [0; totals::MOST_ROWS_AFTER + 1]);
    while records.advance()? {
        for (builder, column) in builders.iter_mut().zip(plan) {
            builder.add(&records, column.position).map_err(|flaw| Failure {
                error: Error::data(flaw).in_column(column.name).at_line(records.line()),
                is_labelled: totals::is_labelled(&records),
            })?;
        }
        last_starts[rows % last_starts.len()] = records.start();
        rows += 1;
    }
    // With one column, a blank line may be a row whose value is missing.
    let empty_rows = match header.columns.widths {
        (_, 1) => (lines_in(block.bytes.trim_ascii_end()) + 1).saturating_sub(rows.max(1) as u64),
        _ => records.empty_rows,
    };
    let swallowing = records.swallowing;
    drop(records);
    let mut ends_in_label = false;
    let mut last = Records::from_byte(
        block,
        last_starts[rows % last_starts.len()],
        header.dialect,
        header.columns.widths,
    );
    while last.advance()? {
        ends_in_label |= totals::is_labelled(&last);
    }
    drop(last);

    let (arrays, seen): (Vec<_>, Vec<_>) =
        builders.into_iter().map(Builder::finish).collect::<Result<_>>()?;
    let fields = plan
        .iter()
        .zip(&arrays)
        .map(|(it, array)| Field::new(it.name, array.data_type().clone(), true));
    let (schema, count) =
        (Schema::new(Vec::from_iter(fields)), RecordBatchOptions::new().with_row_count(Some(rows)));
    let batch =
        RecordBatch::try_new_with_options(schema.into(), arrays, &count).map_err(Error::caused)?;
    let sizes = batch.columns().iter().map(|it| it.to_data().get_slice_memory_size().unwrap_or(0));
    let row_bytes = sizes.map(|bytes| (bytes / rows.max(1)) as u64 + 8).collect();
    Ok(Parsed {
        spilled: Spilled { rows: rows as u64, extent: spill.write(&batch)?, row_bytes },
        columns: batch.columns().iter().map(|it| it.data_type().clone()).zip(seen).collect(),
        empty_rows,
        ends_in_label,
        has_label: subtotals::has_label(block, header)?,
        swallowing,
    })
}

/// The merged results of a file's blocks, which arrive in any order and are merged in file order.
#[derive(Default)]
pub struct Merged {
    waiting: BTreeMap<usize, std::result::Result<Parsed, Failure>>,
    next: usize,
    /// The blocks that have rows.
    pub blocks: Vec<Spilled>,
    pub types: Vec<DataType>,
    pub seen: Vec<Seen>,
    pub empty_rows: u64,
    pub ends_in_label: bool,
    pub has_label: bool,
    pub swallowing: Option<u64>,
    pub failure: Option<Failure>,
}

impl Merged {
    pub fn add(&mut self, block: usize, parsed: std::result::Result<Parsed, Failure>) {
        self.waiting.insert(block, parsed);
        while let Some(parsed) = self.waiting.remove(&self.next) {
            self.next += 1;
            match parsed {
                Ok(parsed) => self.merge(parsed),
                Err(failure) => _ = self.failure.get_or_insert(failure),
            }
        }
    }

    fn merge(&mut self, parsed: Parsed) {
        self.empty_rows += parsed.empty_rows;
        self.has_label |= parsed.has_label;
        self.swallowing = self.swallowing.or(parsed.swallowing);
        if parsed.spilled.rows == 0 {
            return;
        }
        let is_short = parsed.spilled.rows <= totals::MOST_ROWS_AFTER as u64;
        self.blocks.push(parsed.spilled);
        self.ends_in_label = parsed.ends_in_label || (is_short && self.ends_in_label);
        self.types.resize(parsed.columns.len(), DataType::Null);
        self.seen.resize(self.types.len(), Seen::default());
        for (at, (data_type, seen)) in parsed.columns.into_iter().enumerate() {
            self.types[at] = widen(&self.types[at], &data_type).unwrap_or(data_type);
            self.seen[at].merge(seen);
        }
    }
}
