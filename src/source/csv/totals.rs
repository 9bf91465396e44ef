//! A spreadsheet's rows of totals, which are not data. A last one is passed over, and one further up is refused.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, sum};
use arrow::datatypes::{DataType, Float64Type};

use super::blocks::{Block, Blocks, Records};
use super::infer::Kind;
use super::{Header, cells};
use crate::error::{Error, Result};
use crate::source::{ASIDE, Access};

const LABELS: [&str; 10] = [
    "all",
    "subtotal",
    "total",
    "totals",
    "grand total",
    "sum",
    "gesamt",
    "summe",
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
    let is_start = |label: &&str| {
        let rest = cell
            .split_at_checked(label.len())
            .filter(|it| it.0.eq_ignore_ascii_case(label.as_bytes()));
        // Other words may follow, as in "Total 2025" or "Total (4 rows)".
        rest.is_some_and(|(_, rest)| rest.first().is_none_or(|it| b" :(".contains(it)))
    };
    LABELS.iter().any(is_start)
}

pub fn is_labelled(row: &Records) -> bool {
    (0..row.fields()).any(|at| is_label(row.cell(at)))
}

/// Returns the position of a row's label of a subtotal, such as "Subtotal", "Total North" or "North Total".
fn subtotal_label(row: &Records) -> Option<usize> {
    let is_word = |word: Option<&[u8]>| {
        ["total", "totals", "subtotal", "sub-total"]
            .iter()
            .any(|it| word.is_some_and(|word| word.eq_ignore_ascii_case(it.as_bytes())))
    };
    (0..row.fields()).find(|&at| {
        let mut words = row.cell(at).split(|it| b" :".contains(it)).filter(|it| !it.is_empty());
        is_word(words.next()) || is_word(words.next_back())
    })
}

/// Returns whether any row of a block has the label of a subtotal. Most blocks lack the very letters, and are not split into rows.
pub fn has_subtotal_label(block: &Block, header: &Header) -> Result<bool> {
    if ["otal", "OTAL"].iter().any(|it| memchr::memmem::find(&block.bytes, it.as_bytes()).is_some())
    {
        let mut row = Records::new(block, header.dialect, header.columns.widths);
        while row.advance()? {
            if subtotal_label(&row).is_some() {
                return Ok(true);
            }
        }
    }
    Ok(false)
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

/// What the rows so far show in each named column.
struct Tallies<'a> {
    /// Each column's position in a row, its kind and its numbers.
    columns: Vec<(usize, &'a Kind, Tally)>,
    /// The positions of those that the job reads.
    used: &'a [usize],
}

impl Tallies<'_> {
    /// Returns each number of the latest row, after its column's position and tally.
    fn numbers(&self) -> impl Iterator<Item = (&usize, &Tally, f64)> {
        self.columns.iter().filter_map(|(at, _, tally)| Some((at, tally, tally.last?)))
    }

    /// Returns how many numbers the latest row's sums add up. Chance can make a sum of a few numbers, or of numbers that
    /// cancel, so those do not count.
    fn telling_parts(&self, is_labelled: bool) -> u64 {
        let is_telling = |&(_, tally, total): &(_, &Tally, f64)| {
            tally.comes_to(total, is_labelled) && tally.nonzero > 2 && total.abs() > tally.largest
        };
        self.numbers().filter(is_telling).map(|it| it.1.nonzero).sum()
    }

    /// Returns whether the latest row is totals of those before it.
    fn end_in_totals(&self, is_labelled: bool) -> bool {
        let (sums, others): (Vec<_>, Vec<_>) =
            self.numbers().partition(|it| it.1.comes_to(it.2, is_labelled));
        let parts = self.telling_parts(is_labelled);
        if !is_labelled {
            let has_blank_label = self.columns.iter().any(|it| *it.1 == Kind::Text);
            return others.is_empty() && parts >= if has_blank_label { 1 } else { FEWEST_PARTS };
        }
        let is_used = |it: &(&usize, &Tally, f64)| self.used.contains(it.0);
        parts > 0
            || (sums.iter().any(|it| is_used(it) && it.2 != 0.0) && !others.iter().any(is_used))
    }
}

/// Reads all the columns of a file's rows, to tell how it ends and to refuse subtotals. `used` are the positions of those that the job reads.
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
    let no_tallies = || Tallies {
        columns: named.clone().map(|(_, (at, kind))| (*at, kind, Tally::default())).collect(),
        used,
    };
    // The second has the rows since the last label of a subtotal.
    let (mut tallies, mut section) = (no_tallies(), no_tallies());
    // A filter on the labels' column is the user's own way of leaving such rows out.
    let filtered = access.spec.filters.columns();
    let is_filtered = |position: usize| {
        let mut fields = columns.schema.fields().iter().zip(&columns.kinds);
        fields.any(|(field, kind)| {
            kind.0 == position && filtered.iter().any(|it| it.eq_ignore_ascii_case(field.name()))
        })
    };
    let mut subtotal = None;
    let (mut verdict, mut number, null_numbers) = (LastRow::Data, 0, cells::null_numbers(options));
    // A labelled row of totals, the count of rows since, and whether any of those has a number.
    let mut labelled: Option<(Place, usize, bool)> = None;
    while let Some(block) = blocks.next(header.dialect)? {
        access.check_stop()?;
        let place = |byte| Place { block: number, byte, line: block.line_at(byte) };
        let (mut row, mut last) = (Records::new(&block, header.dialect, columns.widths), None);
        while row.advance()? {
            let (mut has_text, mut has_number, has_label) = (false, false, is_labelled(&row));
            for ((at, kind, tally), (.., of_section)) in
                tallies.columns.iter_mut().zip(&mut section.columns)
            {
                let value = match kind {
                    Kind::Numbers { currency, .. } => {
                        cells::number(row.cell(*at), header.mark, *currency, options).ok().flatten()
                    }
                    _ => None,
                };
                has_text |= value.is_none() && !cells::is_null(row.cell(*at), options);
                has_number |= value.is_some();
                let value = value.filter(|it| !null_numbers.contains(it));
                tally.add(value);
                of_section.add(value);
            }
            if let Some(label) = subtotal_label(&row) {
                if section.telling_parts(true) > 0 && !is_filtered(label) {
                    subtotal.get_or_insert_with(|| row.line());
                }
                section = no_tallies();
            }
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
    // The last row of totals is also the sum of its section, if that is the only one.
    if let Some(line) = subtotal.filter(|&line| labelled.is_none_or(|it| it.0.line != line)) {
        let problem = "this row is a subtotal of the rows above it; remove such rows, or leave them out with --where";
        return Err(Error::data(problem).at_line(line));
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
