//! Inferring a CSV column's type from most of its values, so that one stray word does not make it a
//! text column.

use std::collections::HashMap;

use arrow::datatypes::{DataType, TimeUnit};

use twox_hash::XxHash3_64;

use super::cells::{self, Mark, Spelt};
use super::dates::{self, FORMATS};
use super::dialect::Dialect;
use crate::source::{Use, Wants};
use crate::spec::CsvOptions;

/// Non-null values that a column must show before its type is settled.
const ENOUGH_VALUES: u64 = 20;
const MOST_DISTINCT: usize = 50;
/// Upper bound on the length of a date with its time and zone.
const LONGEST_DATE: usize = 48;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Empty,
    Numbers {
        are_whole: bool,
        currency: Option<char>,
    },
    Truths,
    /// Dates or timestamps. More than one format means that the values seen so far are ambiguous.
    Moments {
        formats: Vec<String>,
        has_time: bool,
        has_zone: bool,
    },
    Text,
}

impl Kind {
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Empty => DataType::Null,
            Self::Numbers { are_whole: true, .. } => DataType::Int64,
            Self::Numbers { .. } => DataType::Float64,
            Self::Truths => DataType::Boolean,
            Self::Moments { has_time: false, .. } => DataType::Date32,
            Self::Moments { has_zone, .. } => {
                DataType::Timestamp(TimeUnit::Microsecond, has_zone.then(|| "UTC".into()))
            }
            Self::Text => DataType::Utf8,
        }
    }
}

pub struct Tally {
    usage: Use,
    is_named: bool,
    values: u64,
    numbers: u64,
    whole: u64,
    /// Count of numbers that parsing would lose something of: `007`, `1.10`, or a thirty-digit id.
    codes: u64,
    truths: u64,
    /// Count of values that parse in each date format, starting with the user's format.
    moments: [u64; 1 + FORMATS.len()],
    has_time: bool,
    has_zone: bool,
    currency: Option<char>,
    /// Counts of numbers that parse only with a decimal point, and only with a decimal comma.
    marks: (u64, u64),
    /// The hashes of the first few distinct values, and whether each is a number.
    distinct: HashMap<u64, bool>,
}

fn formats(options: &CsvOptions) -> impl Iterator<Item = Option<&str>> {
    [options.date_format.as_deref()].into_iter().chain(FORMATS.map(Some))
}

impl Tally {
    pub fn new(name: &str, wants: &Wants) -> Self {
        let is_named = wants.is_named(name);
        Self {
            usage: if name.is_empty() && !is_named { Use::Unread } else { wants.of(name) },
            is_named,
            values: 0,
            numbers: 0,
            whole: 0,
            codes: 0,
            truths: 0,
            moments: Default::default(),
            has_time: false,
            has_zone: false,
            currency: None,
            marks: (0, 0),
            distinct: HashMap::new(),
        }
    }

    pub fn add(&mut self, cell: &[u8], options: &CsvOptions) {
        if cells::is_null(cell, options) {
            return;
        }
        self.values += 1;
        let is_number = self.add_number(cell);
        self.truths += u64::from(cells::truth(cell).is_some());
        if self.distinct.len() < MOST_DISTINCT {
            self.distinct.insert(XxHash3_64::oneshot(cell), is_number);
        }
        if cell.len() > LONGEST_DATE || !cell.iter().any(u8::is_ascii_digit) {
            return;
        }
        let tried = formats(options).take(if is_number && self.usage != Use::Times {
            1
        } else {
            usize::MAX
        });
        for (count, format) in self.moments.iter_mut().zip(tried) {
            if let Some(moment) = format.and_then(|format| dates::read(cell, format)) {
                *count += 1;
                (self.has_time, self.has_zone) =
                    (self.has_time | moment.has_time, self.has_zone | moment.has_zone);
            }
        }
    }

    fn add_number(&mut self, cell: &[u8]) -> bool {
        let is_whole = lexical_core::parse::<i64>(cell).is_ok();
        let is_padded = matches!(cell, [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        // A point can be a thousands separator only if exactly three digits follow it.
        let point = cell.iter().rposition(|&byte| byte == b'.');
        if is_whole
            || (point.is_none_or(|at| at + 4 != cell.len())
                && lexical_core::parse::<f64>(cell).is_ok())
        {
            self.marks.0 += u64::from(point.is_some());
        } else {
            let Some(Spelt { by_point, by_comma, currency }) = Spelt::read(cell) else {
                return false;
            };
            self.marks.0 += u64::from(by_comma.is_none());
            self.marks.1 += u64::from(by_point.is_none());
            self.currency = self.currency.or(currency);
        }
        self.numbers += 1;
        self.whole += u64::from(is_whole || cells::long_integer(cell).is_some());
        let ends_in_zero = cell.ends_with(b"0")
            && point.is_some_and(|at| cell[at + 1..].iter().any(|&it| it != b'0'));
        self.codes += u64::from(
            is_padded || ends_in_zero || (!is_whole && !cell.iter().any(|it| b".,".contains(it))),
        );
        true
    }

    /// Returns whether later rows could change the column's kind in a way that matters to the job.
    pub fn is_open(&self, options: &CsvOptions) -> bool {
        match (self.usage, self.kind(options)) {
            (Use::Unread | Use::Text, _) => false,
            (Use::Labels, kind) => kind != Kind::Text,
            (_, Kind::Moments { formats, .. }) if formats.len() > 1 => self.is_named,
            _ => self.values < ENOUGH_VALUES,
        }
    }

    pub fn kind(&self, options: &CsvOptions) -> Kind {
        let is_most = |count: u64| match self.usage {
            Use::Labels => count == self.values,
            _ => 2 * count >= self.values,
        };
        // Count distinct values too, since a word that stands for null can be the commonest value.
        let is_mostly_numbers = is_most(self.numbers)
            || (self.usage != Use::Labels
                && 2 * self.distinct.values().filter(|it| **it).count() > self.distinct.len());
        let best = self.moments.iter().copied().max().unwrap_or(0);
        match self.usage {
            Use::Text => Kind::Text,
            _ if self.values == 0 => Kind::Empty,
            Use::Typed | Use::Times | Use::Unread if is_most(best) => {
                let fitting = formats(options)
                    .zip(self.moments)
                    .filter(|it| it.1 == best)
                    .filter_map(|it| it.0);
                let mut formats: Vec<String> = fitting
                    .take(if self.moments[0] == best { 1 } else { 2 })
                    .map(str::to_owned)
                    .collect();
                // If day and month could be confused, use only the user's format, if any.
                if !formats[0].starts_with("%Y") && !formats[0].contains("%B") {
                    formats = options.date_format.clone().map_or(formats, |own| vec![own]);
                }
                Kind::Moments { formats, has_time: self.has_time, has_zone: self.has_zone }
            }
            Use::Labels if self.codes > 0 => Kind::Text,
            _ if is_mostly_numbers => {
                Kind::Numbers { are_whole: self.whole == self.numbers, currency: self.currency }
            }
            _ if is_most(self.truths) => Kind::Truths,
            _ => Kind::Text,
        }
    }
}

/// Returns the decimal mark that the user gave, or else the one that most numbers show.
pub fn mark(tallies: &[Tally], dialect: Dialect, options: &CsvOptions) -> Mark {
    let numeric = tallies.iter().filter(|it| matches!(it.kind(options), Kind::Numbers { .. }));
    let (points, commas) = numeric
        .clone()
        .fold((0, 0), |(points, commas), it| (points + it.marks.0, commas + it.marks.1));
    match options.decimal {
        Some(',') => Mark::Comma,
        Some(_) => Mark::Point,
        None if commas > points => Mark::Comma,
        None if points > 0 => Mark::Point,
        // Spreadsheets use semicolons where the decimal mark is a comma.
        None if dialect.delimiter == b';' => Mark::Unknown,
        // In a column that mixes values such as 1.234 with integers, the point may mark thousands.
        None if dialect.delimiter != b','
            && numeric.clone().any(|it| (1..it.numbers).contains(&it.whole)) =>
        {
            Mark::Unknown
        }
        None => Mark::LikelyPoint,
    }
}
