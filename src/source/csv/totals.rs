//! A spreadsheet's last row of totals, which is not data.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, sum};
use arrow::datatypes::{DataType, Float64Type};

use super::blocks::{Blocks, Records};
use super::infer::Kind;
use super::{Header, cells};
use crate::error::{Error, Result};
use crate::source::{ASIDE, Access};

const LABELS: [&str; 8] =
    ["total", "totals", "grand total", "sum", "gesamt", "summe", "totaal", "totale"];
/// However its parts were rounded, a total is within this share of their sum.
const MOST_ROUNDING: f64 = 0.01;

pub fn is_label(cell: &[u8]) -> bool {
    let is_start = |label: &&str| {
        let rest = cell
            .split_at_checked(label.len())
            .filter(|it| it.0.eq_ignore_ascii_case(label.as_bytes()));
        // A year or a count may follow, as in "Total 2025" or "Total (12)".
        rest.is_some_and(|(_, rest)| {
            !rest.iter().any(|it| it.is_ascii_alphabetic() || !it.is_ascii())
        })
    };
    LABELS.iter().any(is_start)
}

pub fn is_labelled(row: &Records) -> bool {
    (0..row.fields()).any(|at| is_label(row.cell(at)))
}

/// The sum of a column's numbers so far, and the last row's, if it has one.
#[derive(Clone, Copy, Default)]
pub struct Running {
    sum: f64,
    last: Option<f64>,
}

impl Running {
    pub fn of(column: &ArrayRef) -> Self {
        let Some(floats) = Some(column)
            .filter(|it| it.data_type().is_numeric())
            .and_then(|it| cast(it, &DataType::Float64).ok())
        else {
            return Self::default();
        };
        let floats = floats.as_primitive::<Float64Type>();
        let last = floats.len().checked_sub(1).filter(|&at| floats.is_valid(at));
        Self { sum: sum(floats).unwrap_or(0.0), last: last.map(|at| floats.value(at)) }
    }

    pub fn merge(&mut self, later: Self) {
        *self = Self { sum: self.sum + later.sum, ..later };
    }

    /// Returns whether the last row of these columns looks enough like totals to read the whole file again for it.
    pub fn suggest_totals(columns: &[Self]) -> bool {
        let mut ends = columns.iter().filter_map(|it| Some((it.sum, it.last?)));
        ends.clone().any(|it| it.1 != 0.0)
            && ends.all(|(sum, last)| (sum - 2.0 * last).abs() <= MOST_ROUNDING * last.abs())
    }
}

/// Where a row is: its block's number, its first byte there, and its line.
#[derive(Clone, Copy)]
pub struct Place {
    pub block: usize,
    pub byte: usize,
    pub line: u64,
}

pub enum LastRow {
    Data,
    /// It has a label, but none of its numbers is a sum.
    Labelled,
    Totals(Place),
}

/// The numbers of one column in every row but the last, and the last row's.
#[derive(Default)]
struct Tally {
    sum: f64,
    largest: f64,
    nonzero: u64,
    has_fractions: bool,
    last: Option<f64>,
}

impl Tally {
    fn add(&mut self, value: Option<f64>) {
        if let Some(earlier) = std::mem::replace(&mut self.last, value).filter(|&it| it != 0.0) {
            (self.sum, self.largest) = (self.sum + earlier, self.largest.max(earlier.abs()));
            (self.nonzero, self.has_fractions) =
                (self.nonzero + 1, self.has_fractions || earlier.fract() != 0.0);
        }
    }

    /// Returns whether `total` is the sum. A sheet shows rounded numbers, and totals the exact ones.
    fn comes_to(&self, total: f64, is_labelled: bool) -> bool {
        let decimals = total.to_string().split_once('.').map_or(0, |it| it.1.len());
        let rounding = 10f64.powi(-(decimals as i32)) * (0.5 + (self.nonzero as f64).sqrt());
        let rounding = if is_labelled || self.has_fractions {
            rounding.min(MOST_ROUNDING * total.abs())
        } else {
            0.0
        };
        (self.sum - total).abs() <= rounding + 1e-12 * self.largest * self.nonzero as f64
    }
}

/// Reads all the columns of a file's rows, to tell what its last row is. `used` are the positions of those that the job reads.
pub fn last_row(
    mut blocks: Blocks,
    header: &Header,
    used: &[usize],
    access: &Access,
) -> Result<LastRow> {
    let (columns, options) = (&header.columns, &access.spec.csv);
    let named = columns
        .schema
        .fields()
        .iter()
        .zip(&columns.kinds)
        .filter(|it| !it.0.metadata().contains_key(ASIDE));
    let mut tallies = Vec::from_iter(
        named.map(|(field, (at, kind))| (field.name(), *at, kind, Tally::default())),
    );
    let (mut last, mut number) = (None, 0);
    while let Some(block) = blocks.next(header.dialect)? {
        access.check_stop()?;
        let (mut row, mut end) = (Records::new(&block, header.dialect, columns.widths), None);
        while row.advance()? {
            let mut has_text = false;
            for (_, at, kind, tally) in &mut tallies {
                let (cell, value) = (row.cell(*at), |cell, currency| {
                    cells::number(cell, header.mark, currency, options).ok()
                });
                let value = if let Kind::Numbers { currency, .. } = kind {
                    value(cell, *currency).flatten()
                } else {
                    None
                };
                has_text |= value.is_none() && !cells::is_null(cell, options);
                tally.add(value);
            }
            end = Some((row.start(), is_labelled(&row), has_text));
        }
        let placed = |(byte, is_labelled, has_text)| {
            (Place { block: number, byte, line: block.line_at(byte) }, is_labelled, has_text)
        };
        (last, number) = (end.map(placed).or(last), number + 1);
    }
    let Some((place, is_labelled, _)) =
        last.filter(|&(_, is_labelled, has_text)| is_labelled || !has_text)
    else {
        return Ok(LastRow::Data);
    };
    let numbers =
        tallies.iter().filter_map(|(name, at, _, tally)| Some((name, at, tally, tally.last?)));
    let (sums, others): (Vec<_>, Vec<_>) = numbers.partition(|it| it.2.comes_to(it.3, is_labelled));
    if !is_labelled {
        // Chance can make a sum of two numbers, or one of numbers that cancel.
        let is_telling = sums
            .iter()
            .any(|(_, _, tally, total)| tally.nonzero > 2 && total.abs() > tally.largest);
        return Ok(if others.is_empty() && is_telling {
            LastRow::Totals(place)
        } else {
            LastRow::Data
        });
    }
    match others.iter().find(|it| used.contains(it.1)) {
        _ if sums.iter().all(|it| it.3 == 0.0) => Ok(LastRow::Labelled),
        None => Ok(LastRow::Totals(place)),
        Some((name, _, tally, total)) => {
            let problem = format!(
                "is {total} in a last row of totals, but adds up to {}; remove that row",
                tally.sum
            );
            Err(Error::data(problem).in_column(name).at_line(place.line))
        }
    }
}
