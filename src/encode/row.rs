//! Evaluating an expression on one row of plain values, by the rules that `compute` has for a batch.

use std::borrow::Cow;

use arrow::array::timezone::Tz;
use chrono::{DateTime, Datelike, NaiveDateTime, SecondsFormat, Timelike};
use rustc_hash::FxHashMap;

use super::arithmetic::{applied, holds, implementation, mapped, operated};
use super::numeric::LARGEST_VALUE;
use super::sets::words_of;
use super::{Conventions, Kind, POOLED, Variable, composed};
use crate::error::{Error, Result, counted};
use crate::formula::{Comparison, Expr, Operator, TimePart};
use crate::times::{self, Time};

/// One value in a row.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A missing value.
    #[default]
    Null,
    /// A boolean.
    Boolean(bool),
    /// A whole number.
    Integer(i128),
    /// Any other number. NaN is a missing value.
    Float(f64),
    /// A string. In a column of dates or times, it is one as ISO 8601 spells it.
    Text(Cow<'a, str>),
    /// A date, as days since 1970.
    Date(i32),
    /// A time with no zone, as microseconds since 1970 on the same wall.
    WallTime(i64),
    /// An instant, as microseconds since 1970 in UTC.
    Instant(i64),
    /// An embedding, or a set of tags.
    List(Vec<Value<'a>>),
}

macro_rules! values {
    ($($from:ty => $variant:ident),+) => {$(
        impl<'a> From<$from> for Value<'a> {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

values!(bool => Boolean, i32 => Integer, i64 => Integer, u64 => Integer, f32 => Float, f64 => Float, &'a str => Text, String => Text);

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Value<'_> {
    fn is_missing(&self) -> bool {
        matches!(self, Self::Null) || matches!(self, Self::Float(it) if it.is_nan())
    }

    fn refuse<T>(&self, column: &str, wanted: &str) -> Result<T> {
        let own = match self {
            Self::Text(text) => format!("the text {:?}", format!("{text:.40}")),
            Self::Float(number) => format!("{number:e}"),
            Self::Integer(number) => number.to_string(),
            Self::Boolean(truth) => truth.to_string(),
            Self::Date(_) => "a date".to_owned(),
            Self::WallTime(_) | Self::Instant(_) => "a time".to_owned(),
            Self::List(items) => format!("a list of {}", counted(items.len() as u64, "value")),
            Self::Null => "null".to_owned(),
        };
        Err(Error::data(format!("is {own}, but must be {wanted}")).in_column(column))
    }

    fn number(&self, column: &str) -> Result<f64> {
        match *self {
            Self::Null => Ok(f64::NAN),
            Self::Boolean(truth) => Ok(truth.into()),
            Self::Integer(number) => Ok(number as f64),
            Self::Float(number) if number.abs() > LARGEST_VALUE => {
                self.refuse(column, &format!("a number of at most {LARGEST_VALUE:e}"))
            }
            Self::Float(number) => Ok(number),
            _ => self.refuse(column, "a number"),
        }
    }

    fn time(&self, column: &str) -> Result<Option<Time>> {
        let time = match *self {
            _ if self.is_missing() => return Ok(None),
            Self::Date(days) => i64::from(days)
                .checked_mul(86_400_000_000)
                .and_then(DateTime::from_timestamp_micros)
                .map(|it| Time::Date(it.date_naive())),
            Self::WallTime(micros) => {
                DateTime::from_timestamp_micros(micros).map(|it| Time::Wall(it.naive_utc()))
            }
            Self::Instant(micros) => DateTime::from_timestamp_micros(micros).map(Time::Instant),
            Self::Text(ref text) => Time::parse(text),
            _ => None,
        };
        time.map_or_else(|| self.refuse(column, "a date or a time"), |it| Ok(Some(it)))
    }
}

/// Returns the other number that `level` becomes if it is a 32-bit float and is widened, as 0.1 does.
pub fn widened(level: &str) -> Option<f64> {
    let (wide, narrow) = (level.parse::<f64>().ok()?, level.parse::<f32>().ok()?);
    (narrow.is_finite() && narrow.to_string() == level && f64::from(narrow) != wide)
        .then_some(narrow.into())
}

/// A row's values by name.
pub struct Row<'a> {
    pub places: &'a FxHashMap<String, usize>,
    pub values: &'a [Value<'a>],
    pub conventions: &'a Conventions,
    /// The level of each column that a widened 32-bit float stands for, by its bits.
    pub narrow: &'a FxHashMap<String, FxHashMap<u64, String>>,
}

pub type Name<'a> = Option<Cow<'a, str>>;

impl<'a> Row<'a> {
    fn get(&self, column: &str) -> &'a Value<'a> {
        self.places.get(column).map_or(&Value::Null, |&at| &self.values[at])
    }

    /// Returns the value of a numeric expression, which is NaN if it is null.
    pub fn number(&self, value: &Expr) -> Result<f64> {
        match self.compute(value)? {
            far if far.abs() > LARGEST_VALUE => {
                let problem = format!(
                    "has a value for which {value} is not a finite number, or is past {LARGEST_VALUE:e}"
                );
                Err(Error::data(problem).in_column(value.columns().first().map_or("", |it| it)))
            }
            number => Ok(number),
        }
    }

    fn compute(&self, value: &Expr) -> Result<f64> {
        Ok(match value {
            Expr::Column(name) => self.get(name).number(name)?,
            Expr::Number(number) => *number,
            Expr::Text(_) => return Err(Error::data(format!("{value} is not a number"))),
            Expr::Negative(inner) => mapped(self.compute(inner)?, |x| -x),
            Expr::Not(inner) => mapped(self.compute(inner)?, |x| f64::from(x == 0.0)),
            Expr::Call(function, inner) => mapped(self.compute(inner)?, implementation(*function)),
            Expr::Binary(Operator::Compare(how), left, right) => self.compare(*how, left, right)?,
            Expr::Binary(operator, left, right) => {
                operated(*operator, self.compute(left)?, self.compute(right)?)
            }
            Expr::In(inner, items) if matches!(items[..], [Expr::Text(_), ..]) => {
                let own = self.name(inner)?;
                items
                    .iter()
                    .any(|it| matches!(it, Expr::Text(text) if Some(composed(text)) == own))
                    .into()
            }
            Expr::In(inner, items) => match self.compute(inner)? {
                far if far.is_infinite() => far,
                own => items.contains(&Expr::Number(own)).into(),
            },
            Expr::Extreme { is_max, of } => {
                of[1..].iter().try_fold(self.compute(&of[0])?, |so_far, it| {
                    self.compute(it)
                        .map(|it| applied(so_far, it, if *is_max { f64::max } else { f64::min }))
                })?
            }
            Expr::IfElse(parts) => match self.compute(&parts[0])? {
                test if test.is_finite() => self.compute(&parts[1 + usize::from(test == 0.0)])?,
                other => other,
            },
            Expr::Cut(inner, _) | Expr::Basis(_, inner, _) => self.compute(inner)?,
            Expr::Time { part, column, zone } => {
                let wall = match (self.get(column).time(column)?, zone) {
                    (None, _) => return Ok(f64::NAN),
                    (Some(Time::Date(_)), _) if *part == TimePart::Hour => {
                        return self.get(column).refuse(column, "a time");
                    }
                    (Some(Time::Wall(wall)), Some(asked)) => {
                        Time::Instant(wall.and_utc()).on_wall(&parsed(Some(asked))?)
                    }
                    (Some(time), _) => {
                        time.on_wall(&parsed(zone.as_deref().or(self.conventions.zone(column)))?)
                    }
                };
                f64::from(match part {
                    TimePart::Month => wall.month(),
                    TimePart::Weekday => wall.weekday().number_from_monday(),
                    TimePart::Hour => wall.hour(),
                })
            }
        })
    }

    fn is_time(&self, value: &Expr) -> bool {
        value.as_column().is_some_and(|it| {
            self.conventions.zones.contains_key(it)
                || matches!(self.get(it), Value::Date(_) | Value::WallTime(_) | Value::Instant(_))
        })
    }

    fn is_text(&self, value: &Expr) -> bool {
        value.gives_text(&|it| {
            self.conventions.trims(it).is_some() || matches!(self.get(it), Value::Text(_))
        })
    }

    fn compare(&self, how: Comparison, left: &Expr, right: &Expr) -> Result<f64> {
        let truth = if self.is_time(left) || self.is_time(right) {
            let side = |value: &Expr| match value {
                Expr::Text(text) => {
                    Value::from(text.as_str()).time(text).map(|it| it.map(|it| (it, None)))
                }
                column => {
                    let name = column.name();
                    self.get(&name)
                        .time(&name)
                        .map(|it| it.map(|it| (it, self.conventions.zone(&name))))
                }
            };
            let sides = side(left)?
                .zip(side(right)?)
                .map(|it| times::pair(it.into()))
                .transpose()
                .map_err(Error::caused)?;
            sides.map(|[left, right]| holds(how, left, right))
        } else if [left, right].iter().all(|it| {
            self.is_text(it) || it.as_column().is_some_and(|it| self.get(it).is_missing())
        }) {
            self.name(left)?.zip(self.name(right)?).map(|(left, right)| holds(how, left, right))
        } else {
            return Ok(operated(Operator::Compare(how), self.compute(left)?, self.compute(right)?));
        };
        Ok(truth.map_or(f64::NAN, f64::from))
    }

    /// Returns the name of the level that `value` has in `column`.
    fn name_in(&self, column: &str, value: &'a Value) -> Result<Name<'a>> {
        let stored: Cow<str> = match value {
            _ if value.is_missing() => return Ok(None),
            Value::Text(text) if !self.conventions.zones.contains_key(column) => {
                text.as_ref().into()
            }
            Value::Boolean(truth) => (if *truth { "true" } else { "false" }).into(),
            Value::Integer(number) => number.to_string().into(),
            Value::Float(_) => {
                let number = value.number(column)? + 0.0;
                self.narrow
                    .get(column)
                    .and_then(|it| it.get(&number.to_bits()))
                    .map_or_else(|| number.to_string().into(), Cow::from)
            }
            Value::List(_) => return value.refuse(column, "one level"),
            _ => match value.time(column)? {
                Some(Time::Date(date)) => date.to_string().into(),
                Some(Time::Wall(wall)) => {
                    NaiveDateTime::format(&wall, "%FT%T%.f").to_string().into()
                }
                Some(Time::Instant(instant)) => instant
                    .with_timezone(&parsed(self.conventions.zone(column))?)
                    .to_rfc3339_opts(SecondsFormat::AutoSi, true)
                    .into(),
                None => return Ok(None),
            },
        };
        let Some(naming) = self.conventions.levels.get(column) else { return Ok(Some(stored)) };
        let name = match stored {
            Cow::Borrowed(text) => naming.name(text),
            Cow::Owned(text) => naming.name(&text).map(|it| it.into_owned().into()),
        };
        name.map_or_else(|| value.refuse(column, "a number, as its levels are"), |it| Ok(Some(it)))
    }

    /// Returns the name of the row's level of `value`.
    pub fn name(&self, value: &'a Expr) -> Result<Name<'a>> {
        let number = |value: &Expr| self.number(value).map(|it| (!it.is_nan()).then_some(it + 0.0));
        Ok(match value {
            Expr::Column(name) => self.name_in(name, self.get(name))?,
            Expr::Text(text) => Some(composed(text)),
            Expr::IfElse(parts) if self.is_text(value) => match number(&parts[0])? {
                Some(test) => self.name(&parts[1 + usize::from(test == 0.0)])?,
                None => None,
            },
            Expr::Cut(inner, bands) => {
                number(inner)?.map(|it| bands.label(bands.place_of(it)).into())
            }
            _ => number(value)?.map(|it| it.to_string().into()),
        })
    }

    /// Returns a variable's level, which is the pooled one if it was rare.
    pub fn level(&self, variable: &'a Variable) -> Result<Name<'a>> {
        let (name, pools) = (self.name(&variable.value)?, &self.conventions.pools);
        let pool = (!pools.is_empty()).then(|| pools.get(&variable.value.to_string())).flatten();
        Ok(name.map(|it| {
            if pool.is_none_or(|pool| pool.kept.contains(&*it)) { it } else { POOLED.into() }
        }))
    }

    /// Returns the row's words or tags, each once, unless the column is null.
    pub fn set(&self, variable: &'a Variable) -> Result<Option<Vec<Cow<'a, str>>>> {
        let column = variable.value.name();
        let mut all: Vec<Cow<str>> = match self.get(&column) {
            own if own.is_missing() => return Ok(None),
            _ if variable.kind == Kind::Words => {
                words_of(&self.name(&variable.value)?.unwrap_or_default().to_lowercase())
                    .map(|it| it.to_owned().into())
                    .collect()
            }
            Value::List(tags) => tags
                .iter()
                .filter_map(|it| self.name_in(&column, it).transpose())
                .collect::<Result<_>>()?,
            other => return other.refuse(&column, "a list"),
        };
        all.sort_unstable();
        all.dedup();
        Ok(Some(all))
    }

    /// Returns the sum of a list's items, each times its slope. It is NaN if the list or any item is null.
    pub fn dot(&self, column: &str, slopes: &[f64]) -> Result<f64> {
        match self.get(column) {
            own if own.is_missing() => Ok(f64::NAN),
            Value::List(items) if items.len() == slopes.len() => {
                items.iter().zip(slopes).map(|(it, slope)| Ok(it.number(column)? * slope)).sum()
            }
            other => other
                .refuse(column, &format!("a list of {}", counted(slopes.len() as u64, "number"))),
        }
    }
}

fn parsed(zone: Option<&str>) -> Result<Tz> {
    zone.unwrap_or(times::UTC).parse().map_err(Error::caused)
}
