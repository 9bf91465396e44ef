//! A spreadsheet's last row of totals, which is not data.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, sum};
use arrow::datatypes::{DataType, Float64Type};

use super::blocks::{Blocks, Records};
use super::infer::Kind;
use super::subtotals::Subtotals;
use super::{Header, cells};
use crate::error::{Error, Result};
use crate::source::{ASIDE, Access};
use crate::spec::CsvOptions;

/// A label starts or ends with one of these words, as "Total (4 rows)" and "North Total" do.
const LABELS: [&str; 13] = [
    "all",
    "subtotal",
    "subtotals",
    "sub-total",
    "sous-total",
    "total",
    "totals",
    "sum",
    "gesamt",
    "summe",
    "zwischensumme",
    "totaal",
    "totale",
];
/// A sheet may have this many rows of notes or of other figures below its totals.
pub const MOST_ROWS_AFTER: usize = 5;
/// With nothing else to mark it, a row is totals only if they are of this many numbers in all.
const FEWEST_PARTS: u64 = 6;
/// However its parts were rounded, a total is within this share of their sum.
const MOST_ROUNDING: f64 = 0.01;

pub fn is_label(cell: &[u8]) -> bool {
    let mut words = cell.split(|it| b" :()".contains(it)).filter(|it| !it.is_empty());
    let ends = [words.next(), words.next_back()];
    ends.into_iter()
        .flatten()
        .any(|word| LABELS.iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes())))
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
    /// It has a label, but its numbers are not sums.
    Labelled,
    Totals(Place),
}

/// The numbers of one column in every row but the last, and the last row's.
#[derive(Clone, Default)]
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

/// What the rows so far show in each named column.
#[derive(Clone)]
pub struct Tallies<'a> {
    /// Each column's position in a row, its kind and its numbers.
    columns: Vec<(usize, &'a Kind, Tally)>,
    /// The positions of those that the job reads.
    used: &'a [usize],
    pub header: &'a Header,
    options: &'a CsvOptions,
    null_numbers: Vec<f64>,
}

/// What the latest row's numbers are to those above them.
pub struct Agreement {
    /// How many numbers its clear sums add up. Chance can make a sum of a few numbers, or of numbers that cancel.
    parts: u64,
    /// Whether any of its numbers is no sum.
    has_others: bool,
    /// Whether its numbers in the columns that the job reads are all sums, and not all 0.
    are_in_all_used: bool,
}

impl Agreement {
    /// Returns how many of the two signs of totals a labelled row has: a clear sum, and sums in all the columns in use.
    pub fn evidence(&self) -> usize {
        usize::from(self.parts > 0) + usize::from(self.are_in_all_used)
    }
}

impl<'a> Tallies<'a> {
    /// `used` are the positions of the columns that the job reads.
    pub fn new(header: &'a Header, used: &'a [usize], options: &'a CsvOptions) -> Self {
        let all = header.columns.schema.fields().iter().zip(&header.columns.kinds);
        let named = all.filter(|it| !it.0.metadata().contains_key(ASIDE));
        let columns = named.map(|(_, (at, kind))| (*at, kind, Tally::default())).collect();
        Self { columns, used, header, options, null_numbers: cells::null_numbers(options) }
    }

    /// Adds a row, and returns whether it has any text and any number.
    pub fn add(&mut self, row: &Records) -> (bool, bool) {
        let (mut has_text, mut has_number) = (false, false);
        for (at, kind, tally) in &mut self.columns {
            let value = match kind {
                Kind::Numbers { currency, .. } => {
                    cells::number(row.cell(*at), self.header.mark, *currency, self.options)
                        .ok()
                        .flatten()
                }
                _ => None,
            };
            has_text |= value.is_none() && !cells::is_null(row.cell(*at), self.options);
            has_number |= value.is_some();
            tally.add(value.filter(|it| !self.null_numbers.contains(it)));
        }
        (has_text, has_number)
    }

    pub fn agreement(&self, is_labelled: bool) -> Agreement {
        let numbers =
            self.columns.iter().filter_map(|(at, _, tally)| Some((at, tally, tally.last?)));
        let (sums, others): (Vec<_>, Vec<_>) =
            numbers.partition(|it| it.1.comes_to(it.2, is_labelled));
        let clear = sums
            .iter()
            .filter(|(_, tally, total)| tally.nonzero > 2 && total.abs() > tally.largest);
        let is_used = |it: &(&usize, &Tally, f64)| self.used.contains(it.0);
        Agreement {
            parts: clear.map(|it| it.1.nonzero).sum(),
            has_others: !others.is_empty(),
            are_in_all_used: sums.iter().any(|it| is_used(it) && it.2 != 0.0)
                && !others.iter().any(is_used),
        }
    }

    /// Returns whether the latest row is totals of those before it.
    fn end_in_totals(&self, is_labelled: bool) -> bool {
        let agreement @ Agreement { parts, has_others, .. } = self.agreement(is_labelled);
        if !is_labelled {
            let has_blank_label = self.columns.iter().any(|it| *it.1 == Kind::Text);
            return !has_others && parts >= if has_blank_label { 1 } else { FEWEST_PARTS };
        }
        agreement.evidence() > 0
    }
}

/// Reads all the columns of a file's rows but for its `subtotals`, to tell how it ends.
pub fn last_row(
    mut blocks: Blocks,
    mut tallies: Tallies,
    subtotals: &Subtotals,
    access: &Access,
) -> Result<LastRow> {
    let (header, mut verdict, mut number) = (tallies.header, LastRow::Data, 0);
    // A labelled row of totals, the count of rows since, and whether any of those has a number.
    let mut labelled: Option<(Place, usize, bool)> = None;
    while let Some(mut block) = blocks.next(header.dialect)? {
        access.check_stop()?;
        subtotals.remove(number, &mut block);
        let place = |byte| Place { block: number, byte, line: block.line_at(byte) };
        let (mut row, mut last) =
            (Records::new(&block, header.dialect, header.columns.widths), None);
        while row.advance()? {
            let ((has_text, has_number), has_label) = (tallies.add(&row), is_labelled(&row));
            labelled = match labelled.filter(|it| it.1 < MOST_ROWS_AFTER) {
                Some((place, since, had_number)) => {
                    Some((place, since + 1, had_number || has_number))
                }
                None => (has_label && tallies.end_in_totals(true))
                    .then(|| (place(row.start()), 0, false)),
            };
            last = Some((row.start(), has_label, has_text));
        }
        verdict = match last {
            None => verdict,
            Some((_, true, _)) => LastRow::Labelled,
            Some((byte, _, false)) if tallies.end_in_totals(false) => LastRow::Totals(place(byte)),
            Some(_) => LastRow::Data,
        };
        number += 1;
    }
    match labelled {
        Some((place, _, true)) => {
            let problem = "this is a row of totals, and rows with numbers follow it; remove it, and any of those that are not data";
            Err(Error::data(problem).at_line(place.line))
        }
        Some((place, ..)) => Ok(LastRow::Totals(place)),
        None => Ok(verdict),
    }
}
