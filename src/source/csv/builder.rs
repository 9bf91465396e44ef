//! Building an Arrow array from the fields of one column of a block.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanBuilder, Decimal256Array, Float64Array, Int64Builder, NullArray,
    StringBuilder, TimestampMicrosecondBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, i256};

use super::blocks::Records;
use super::cells::{self, Flaw, Mark};
use super::infer::Kind;
use super::seen::Seen;
use super::totals::Running;
use super::{NullWords, dates};
use crate::error::{Error, Result};
use crate::source::Guide;
use crate::spec::CsvOptions;

pub struct Builder<'a> {
    kind: &'a Kind,
    mark: Mark,
    options: &'a CsvOptions,
    guide: Option<&'a Guide>,

    null_numbers: Vec<f64>,
    values: Values,
    pub seen: Seen,
}

enum Values {
    Empty(usize),
    /// Integers, which become `Floats` at the first number that is not an integer.
    Whole(Int64Builder),
    /// Integers, of which one is too long for 64 bits.
    Long(Vec<Option<i256>>),
    /// Floats, with NaN for a null.
    Floats(Vec<f64>),
    Truths(BooleanBuilder),
    /// Dates or timestamps, and whether any of them has a time of day.
    Moments(TimestampMicrosecondBuilder, bool),
    Text(StringBuilder),
}

impl<'a> Builder<'a> {
    pub fn new(
        kind: &'a Kind,
        mark: Mark,
        options: &'a CsvOptions,
        guide: Option<&'a Guide>,
    ) -> Self {
        let values = match kind {
            Kind::Empty => Values::Empty(0),
            Kind::Numbers { are_whole: true, .. } => Values::Whole(Int64Builder::with_capacity(0)),
            Kind::Numbers { .. } => Values::Floats(Vec::new()),
            Kind::Truths => Values::Truths(BooleanBuilder::with_capacity(0)),
            Kind::Moments { has_time, .. } => {
                Values::Moments(TimestampMicrosecondBuilder::with_capacity(0), *has_time)
            }
            Kind::Text => Values::Text(StringBuilder::with_capacity(0, 0)),
        };
        let null_numbers = cells::null_numbers(options);
        Self { kind, mark, options, guide, null_numbers, values, seen: Seen::default() }
    }

    /// Adds field `at` of `row`. A plain number, which most fields are, takes a short cut.
    #[inline]
    pub fn add(&mut self, row: &Records, at: usize) -> std::result::Result<(), Flaw> {
        match &mut self.values {
            _ if self.options.null.is_some() => return self.add_any(row, at),
            Values::Floats(all)
                if matches!(self.mark, Mark::Point | Mark::LikelyPoint)
                    && let Ok(number) = lexical_core::parse(row.padded(at)) =>
            {
                all.push(number)
            }
            Values::Whole(all) if let Ok(whole) = lexical_core::parse(row.padded(at)) => {
                all.append_value(whole)
            }
            _ => return self.add_any(row, at),
        }
        Ok(())
    }

    fn add_any(&mut self, row: &Records, at: usize) -> std::result::Result<(), Flaw> {
        let cell = row.cell(at);
        let (options, is_null) = (self.options, || cells::is_null(cell, self.options));
        let currency =
            if let Kind::Numbers { currency, .. } = self.kind { *currency } else { None };
        match &mut self.values {
            Values::Floats(all) => {
                let number = cells::number(cell, self.mark, currency, options)?;
                all.push(number.filter(|it| !self.null_numbers.contains(it)).unwrap_or(f64::NAN))
            }
            Values::Whole(all) => match lexical_core::parse::<i64>(cell) {
                Ok(whole) => all
                    .append_option((!self.null_numbers.contains(&(whole as f64))).then_some(whole)),
                _ if is_null() => all.append_null(),
                _ => {
                    self.values =
                        Values::Long(all.finish().iter().map(|it| it.map(i256::from)).collect());
                    return self.add_any(row, at);
                }
            },
            Values::Long(all) => match cells::long_integer(cell) {
                _ if is_null() => all.push(None),
                Some(whole) => all.push(Some(whole).filter(|it| {
                    !it.to_i128().is_some_and(|it| self.null_numbers.contains(&(it as f64)))
                })),
                None if cells::number(cell, self.mark, currency, options)?
                    .is_some_and(|it| self.null_numbers.contains(&it)) =>
                {
                    all.push(None)
                }
                None => {
                    let float = |it: i256| {
                        it.to_i128().map_or_else(
                            || it.to_string().parse().unwrap_or(f64::NAN),
                            |it| it as f64,
                        )
                    };
                    self.values =
                        Values::Floats(all.iter().map(|it| it.map_or(f64::NAN, float)).collect());
                    return self.add_any(row, at);
                }
            },
            Values::Text(all) => {
                let (spelling, padded) = (&mut self.seen.spelling, row.padded(at));
                let is_level = padded.len() > cell.len()
                    && self.guide.is_some_and(|it| it.padded.contains(padded));
                let (cell, word) = if is_level {
                    (padded, NullWords::default())
                } else {
                    (cell, NullWords::of(cell))
                };
                if cell.is_empty() && !row.is_quoted(at) {
                    spelling.has_blanks = true;
                    all.append_null();
                } else if !cell.is_empty() && cells::is_named_null(cell, options) {
                    all.append_null();
                } else {
                    all.append_value(cells::text(cell)?);
                    spelling.was_trimmed |= padded.len() > cell.len();
                    match word.has(if options.null.is_none() {
                        NullWords::ALL
                    } else {
                        NullWords::QUOTES
                    }) {
                        true => spelling.add_word(word, row.is_quoted(at)),
                        false => self.seen.add(cell, || row.line()),
                    }
                }
            }
            Values::Empty(count) if is_null() => *count += 1,
            Values::Empty(_) => return Err(cells::stray(cell, "missing")),
            Values::Truths(all) if is_null() => all.append_null(),
            Values::Truths(all) => all.append_value(
                cells::truth(cell).ok_or_else(|| cells::stray(cell, "true or false"))?,
            ),
            Values::Moments(all, _) if is_null() => all.append_null(),
            Values::Moments(all, has_time) => {
                let moment = moment(cell, self.kind)?;
                if moment.has_zone != matches!(self.kind, Kind::Moments { has_zone: true, .. }) {
                    let (own, others) =
                        if moment.has_zone { ("an", "none") } else { ("no", "one") };
                    return Err(format!(
                        "is {}, which has {own} offset from UTC, but its other times have {others}; write them all alike",
                        cells::shown(cell)
                    ));
                }
                *has_time |= moment.has_time;
                all.append_value(moment.micros);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(ArrayRef, Seen)> {
        let array: ArrayRef = match self.values {
            Values::Empty(count) => Arc::new(NullArray::new(count)),
            Values::Whole(mut all) => Arc::new(all.finish()),
            Values::Long(all) => {
                let long = Decimal256Array::from(all)
                    .with_data_type(DataType::Decimal256(cells::MOST_DIGITS, 0));
                // A number that stood for null may be all that made them long.
                let short = cast(&long, &DataType::Int64).map_err(Error::caused)?;
                if short.null_count() == long.null_count() { short } else { Arc::new(long) }
            }
            Values::Floats(all) if all.iter().any(|it| it.is_nan()) => Arc::new(
                Float64Array::from_iter(all.into_iter().map(|it| (!it.is_nan()).then_some(it))),
            ),
            Values::Floats(all) => Arc::new(Float64Array::from(all)),
            Values::Truths(mut all) => Arc::new(all.finish()),
            Values::Moments(mut all, false) => {
                cast(&all.finish(), &DataType::Date32).map_err(Error::caused)?
            }
            Values::Moments(mut all, true) => {
                let has_zone = matches!(self.kind, Kind::Moments { has_zone: true, .. });
                Arc::new(all.finish().with_timezone_opt(has_zone.then_some("UTC")))
            }
            Values::Text(mut all) => Arc::new(all.finish()),
        };
        let mut seen = self.seen;
        seen.running = Running::of(&array);
        Ok((array, seen))
    }
}

fn moment(cell: &[u8], kind: &Kind) -> std::result::Result<dates::Moment, Flaw> {
    match if let Kind::Moments { formats, .. } = kind { formats.as_slice() } else { &[] } {
        [format] => dates::read(cell, format)
            .ok_or_else(|| cells::stray(cell, &format!("dates as {format}"))),
        formats => Err(format!(
            "is {}, and no date in it tells the day from the month; give --date-format {}",
            cells::shown(cell),
            formats.join(" or "),
        )),
    }
}
