//! Building an Arrow array from the fields of one column of a block.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanBuilder, Float64Array, Int64Builder, NullArray, StringBuilder,
    TimestampMicrosecondBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::cells::{self, Flaw, Mark};
use super::dates;
use super::infer::Kind;
use super::seen::Seen;
use crate::error::{Error, Result};
use crate::spec::CsvOptions;

pub struct Builder<'a> {
    kind: &'a Kind,
    mark: Mark,
    options: &'a CsvOptions,
    values: Values,
    pub seen: Seen,
}

enum Values {
    Empty(usize),
    /// Integers, which become `Floats` at the first number that is not an integer.
    Whole(Int64Builder),
    /// Floats, with NaN for a null.
    Floats(Vec<f64>),
    Truths(BooleanBuilder),
    /// Dates or timestamps, and whether any of them has a time of day.
    Moments(TimestampMicrosecondBuilder, bool),
    Text(StringBuilder),
}

impl<'a> Builder<'a> {
    pub fn new(kind: &'a Kind, mark: Mark, options: &'a CsvOptions) -> Self {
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
        Self { kind, mark, options, values, seen: Seen::default() }
    }

    #[inline]
    pub fn add(&mut self, cell: &[u8], line: impl Fn() -> u64) -> std::result::Result<(), Flaw> {
        let (options, is_null) = (self.options, || cells::is_null(cell, self.options));
        let currency =
            if let Kind::Numbers { currency, .. } = self.kind { *currency } else { None };
        match &mut self.values {
            Values::Floats(all) => {
                all.push(cells::number(cell, self.mark, currency, options)?.unwrap_or(f64::NAN))
            }
            Values::Whole(all) => match lexical_core::parse::<i64>(cell) {
                Ok(whole) if options.null.is_none() || !is_null() => all.append_value(whole),
                _ if is_null() => all.append_null(),
                _ => {
                    let floats =
                        all.finish().iter().map(|it| it.map_or(f64::NAN, |it| it as f64)).collect();
                    self.values = Values::Floats(floats);
                    return self.add(cell, line);
                }
            },
            Values::Text(all) if cells::is_null_text(cell, options) => {
                self.seen.nulls += u64::from(!cell.is_empty());
                all.append_null();
            }
            Values::Text(all) => {
                all.append_value(cells::text(cell)?);
                self.seen.add(cell, line);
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
            Values::Floats(all) if all.iter().any(|it| it.is_nan()) => Arc::new(
                Float64Array::from_iter(all.into_iter().map(|it| (!it.is_nan()).then_some(it))),
            ),
            Values::Floats(all) => Arc::new(Float64Array::from(all)),
            Values::Truths(mut all) => Arc::new(all.finish()),
            Values::Moments(mut all, false) => {
                cast(&all.finish(), &DataType::Date32).map_err(Error::data)?
            }
            Values::Moments(mut all, true) => {
                let has_zone = matches!(self.kind, Kind::Moments { has_zone: true, .. });
                Arc::new(all.finish().with_timezone_opt(has_zone.then_some("UTC")))
            }
            Values::Text(mut all) => Arc::new(all.finish()),
        };
        Ok((array, self.seen))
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
