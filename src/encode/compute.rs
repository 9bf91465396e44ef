//! Evaluating an expression on a batch, and checking beforehand that a file's types allow it.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Float64Array, Scalar, StringArray};
use arrow::compute::kernels::cmp;
use arrow::compute::{DatePart, cast, date_part};
use arrow::datatypes::{DataType, Int32Type, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use unicode_normalization::{is_nfc, is_nfd};

use super::arithmetic::{applied, implementation, mapped, operated};
use super::factor::Factor;
use super::numeric::{LARGEST_VALUE, Numeric};
use super::vector::{Vectors, items_of};
use super::{Conventions, Kind, Naming, POOLED, Variable, composed};
use crate::error::{Error, Result, in_words};
use crate::formula::{Comparison, Expr, Operator, TimePart};
use crate::source::Heading;
use crate::times;

/// The kind of value that an expression gives.
#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    Numbers,
    Text,
    Dates,
    Timestamps,
    ListsOfNumbers,
    ListsOfText,
    /// A column of the null type, which can stand for any other kind.
    Nulls,
    Other,
}

impl Holds {
    pub fn of_type(data_type: &DataType) -> Self {
        match (data_type, Kind::of(data_type)) {
            (_, Some(Kind::TextLevels)) => Self::Text,
            (_, Some(_)) => Self::Numbers,
            (DataType::Date32 | DataType::Date64, _) => Self::Dates,
            (DataType::Timestamp(..), _) => Self::Timestamps,
            (DataType::Null, _) => Self::Nulls,
            _ => match items_of(data_type).map(Self::of_type) {
                Some(Self::Numbers) => Self::ListsOfNumbers,
                Some(Self::Text) => Self::ListsOfText,
                // Lists whose items have the null type are all empty or null.
                Some(Self::Nulls) => Self::Nulls,
                _ => Self::Other,
            },
        }
    }

    /// Returns this kind, and the others in which a file may store levels that have `naming`.
    pub fn or_alike(self, naming: Option<&Naming>) -> Vec<Self> {
        match (self, naming) {
            (_, None) => vec![self],
            (Self::ListsOfNumbers | Self::ListsOfText, _) => {
                vec![Self::ListsOfNumbers, Self::ListsOfText]
            }
            (Self::Text, _) => vec![Self::Text, Self::Numbers, Self::Dates],
            _ => vec![self, Self::Text],
        }
    }

    pub fn of_column(name: &str, schema: &Heading) -> Result<Self> {
        schema.type_of(name).map(Self::of_type)
    }

    pub fn of(value: &Expr, schema: &Heading) -> Result<Self> {
        let numbers = |operand: &Expr| {
            require(operand, &[Self::Numbers], schema, || format!("{value} needs numbers"))
        };
        match value {
            Expr::Column(name) => return Self::of_column(name, schema),
            Expr::Text(_) => return Ok(Self::Text),
            Expr::Number(_) => {}
            Expr::Negative(_)
            | Expr::Not(_)
            | Expr::Call(..)
            | Expr::Extreme { .. }
            | Expr::Cut(..)
            | Expr::Basis(..) => value.operands().into_iter().try_for_each(numbers)?,
            Expr::In(inner, items) => {
                require(inner, &[Self::Numbers, Self::Text], schema, || {
                    "%in% needs numbers or text".to_owned()
                })?;
                items.iter().try_for_each(|it| check_comparison(inner, it, schema))?
            }
            Expr::IfElse(parts) => {
                numbers(&parts[0])?;
                let (yes, no) = (Self::of(&parts[1], schema)?, Self::of(&parts[2], schema)?);
                let holds =
                    if yes == Self::Text || no == Self::Text { Self::Text } else { Self::Numbers };
                for (branch, _) in parts[1..].iter().zip([yes, no]).filter(|it| it.1 != holds) {
                    require(branch, &[holds], schema, || {
                        "ifelse() needs two numbers or two texts".to_owned()
                    })?;
                }
                return Ok(holds);
            }
            Expr::Binary(Operator::Compare(_), left, right) => {
                check_comparison(left, right, schema)?
            }
            Expr::Binary(_, left, right) => numbers(left).and_then(|()| numbers(right))?,
            Expr::Time { part, column, .. } => {
                let (allowed, words): (&[Self], _) = match part {
                    TimePart::Hour => (&[Self::Timestamps], "timestamps"),
                    _ => (&[Self::Dates, Self::Timestamps], "dates or timestamps"),
                };
                require(&Expr::Column(column.clone()), allowed, schema, || {
                    format!("{value} needs {words}")
                })?;
            }
        }
        Ok(Self::Numbers)
    }
}

/// Fails, with the reason that `need` gives, unless `value` holds one of `allowed`.
pub fn require(
    value: &Expr,
    allowed: &[Holds],
    schema: &Heading,
    need: impl Fn() -> String,
) -> Result<()> {
    let holds = Holds::of(value, schema)?;
    match value {
        _ if holds == Holds::Nulls || allowed.contains(&holds) => Ok(()),
        Expr::Column(name) => {
            Err(Error::data(format!("holds {}, but {}", in_words(schema.type_of(name)?), need()))
                .in_column(name))
        }
        _ => {
            let what = if holds == Holds::Text { "text" } else { "a number" };
            Err(Error::data(format!("{value} is {what}, but {}", need())))
        }
    }
}

fn check_comparison(left: &Expr, right: &Expr, schema: &Heading) -> Result<()> {
    use Holds::{Dates, Nulls, Numbers, Text, Timestamps};
    let holds = (Holds::of(left, schema)?, Holds::of(right, schema)?);
    match (holds, left, right) {
        ((Dates | Timestamps, _), _, Expr::Text(time))
        | ((_, Dates | Timestamps), Expr::Text(time), _) => {
            let unread = |_| {
                Error::data(format!("{time:?} is not a date or time such as '2026-01-31 08:00:00'"))
            };
            times::literal(time, TimeUnit::Microsecond).map(drop).map_err(unread)
        }
        ((Numbers, Numbers) | (Text, Text) | (Nulls, _) | (_, Nulls), ..) => Ok(()),
        ((Dates | Timestamps, Dates | Timestamps), ..) => Ok(()),
        _ => {
            let (blamed, other) =
                if matches!(left, Expr::Column(_)) { (left, right) } else { (right, left) };
            require(blamed, &[], schema, || format!("it is compared with {other}"))
        }
    }
}

/// A batch's columns by name. Errors give rows within the batch.
pub struct Columns<'a> {
    pub places: &'a HashMap<String, usize>,
    pub arrays: &'a [ArrayRef],
    pub rows: usize,
    pub conventions: &'a Conventions,
    /// For each column, whether its text is known to be in composed form. This may be empty.
    pub is_composed: &'a [bool],
    /// The place of the first column with text that an export could match only by composing it.
    pub unnormalised: Cell<Option<usize>>,
}

impl Columns<'_> {
    pub fn array(&self, name: &str) -> &ArrayRef {
        &self.arrays[self.places[name]]
    }

    pub fn column(&self, name: &str) -> Result<Numeric> {
        Numeric::from_array(self.array(name)).map_err(|error| error.in_column(name))
    }

    fn zone(&self, name: &str) -> Option<&str> {
        times::column_zone(&self.conventions.zones, name, self.array(name).data_type())
    }

    fn is_null(&self, name: &str, row: usize) -> bool {
        self.array(name).logical_nulls().is_some_and(|nulls| nulls.is_null(row))
    }

    pub fn is_missing(&self, name: &str, row: usize) -> bool {
        let is_nan = || self.column(name).is_ok_and(|column| column.values().get(row).is_nan());
        self.is_null(name, row) || (self.array(name).data_type().is_floating() && is_nan())
    }

    /// Returns a column's levels. It is noted as `unnormalised` if some text is stored in a spelling that is not `usual`.
    fn named_levels(&self, name: &str, usual: fn(&str) -> bool) -> Result<Factor> {
        let place = self.places[name];
        let is_composed = self.is_composed.get(place) == Some(&true);
        let note = |text: &str| {
            if !usual(text) {
                self.unnormalised.update(|it| Some(it.map_or(place, |it| it.min(place))));
            }
        };
        Factor::named(self.array(name), self.conventions.levels.get(name), is_composed, note)
            .map_err(|it| it.in_column(name))
    }

    pub fn factor(&self, value: &Expr) -> Result<Factor> {
        match value {
            Expr::Column(name) => self.named_levels(name, |text| is_nfc(text) || is_nfd(text)),
            Expr::Text(text) => {
                Ok(Factor::picked((0..self.rows).map(|_| 0), vec![&*composed(text)].into()))
            }
            Expr::IfElse(parts) if self.gives_text(value) => {
                let (tests, both) = (
                    self.product(&[&parts[0]])?,
                    Factor::concat(&[&self.factor(&parts[1])?, &self.factor(&parts[2])?]),
                );
                let pick = |(row, test): (usize, &f64)| match test.is_nan() {
                    true => both.names.len(),
                    false => both.codes[row + self.rows * usize::from(*test == 0.0)] as usize,
                };
                // A null test and a null value are one level.
                let picked = Factor::picked(tests.iter().enumerate().map(pick), both.names.clone());
                picked.renamed(&picked.levels().collect())
            }
            Expr::Cut(inner, bands) => {
                let (values, labels) = (self.product(&[inner])?, bands.labels());
                let null = labels.len();
                Ok(Factor::picked(
                    values.into_iter().map(|x| if x.is_nan() { null } else { bands.place_of(x) }),
                    labels.into(),
                ))
            }
            _ => Factor::from_array(&Float64Array::from(self.product(&[value])?)),
        }
    }

    /// Returns a variable's levels, with its rare ones pooled.
    pub fn levels(&self, value: &Expr) -> Result<Factor> {
        let factor = self.factor(value)?;
        let Some(pool) = self.conventions.pools.get(&value.to_string()) else { return Ok(factor) };
        factor.renamed(
            &factor
                .levels()
                .map(|level| level.map(|it| if pool.kept.contains(it) { it } else { POOLED }))
                .collect(),
        )
    }

    /// Returns the functions of an `s()` or a `poly()`.
    pub fn basis(&self, value: &Expr) -> Result<Vectors> {
        let basis = self
            .conventions
            .bases
            .get(&value.to_string())
            .ok_or_else(|| Error::data(format!("the model lacks the functions of {value}")))?;
        Vectors::from_values(basis.at(&self.product(&[value])?), basis.width())
            .map_err(|it| it.in_column(&value.name()))
    }

    /// Returns the product of these numeric variables, some of which may be functions from a basis.
    pub fn product_of<'v>(
        &self,
        variables: impl Iterator<Item = &'v Variable>,
    ) -> Result<Vec<f64>> {
        let (plain, of_bases): (Vec<_>, Vec<_>) = variables.partition(|it| it.item.is_none());
        let mut product = match plain.is_empty() {
            true => vec![1.0; self.rows],
            false => self.product(&Vec::from_iter(plain.iter().map(|it| &it.value)))?,
        };
        for (variable, item) in of_bases.iter().filter_map(|it| Some((it, it.item?))) {
            let all = self.basis(&variable.value)?;
            product
                .iter_mut()
                .enumerate()
                .for_each(|(row, it)| *it *= all.values().get(row * item.of + item.index));
        }
        Ok(product)
    }

    fn gives_text(&self, value: &Expr) -> bool {
        value.gives_text(&|name| self.is_text(name) || self.holds_text(name))
    }

    /// Returns 1 in each row whose value is among `items`. As in R, a null is among none.
    fn is_among(&self, value: &Expr, items: &[Expr]) -> Result<Vec<f64>> {
        let texts =
            HashSet::<_>::from_iter(items.iter().filter_map(|it| {
                if let Expr::Text(text) = it { Some(composed(text)) } else { None }
            }));
        if !texts.is_empty() {
            let factor = self.factor(value)?;
            return Ok(factor.for_rows(&Vec::from_iter(
                factor.levels().map(|level| level.is_some_and(|it| texts.contains(it)).into()),
            )));
        }
        let numbers = HashSet::<_>::from_iter(items.iter().filter_map(|it| {
            if let Expr::Number(number) = it { Some(number.to_bits()) } else { None }
        }));
        let test = |x: f64| {
            if x.is_infinite() { x } else { numbers.contains(&(x + 0.0).to_bits()).into() }
        };
        Ok(self.compute(value)?.into_iter().map(test).collect())
    }

    /// Returns the product of `values` in each row, which is NaN where any of them is null.
    pub fn product(&self, values: &[&Expr]) -> Result<Vec<f64>> {
        let mut product = self.compute(values[0])?;
        for value in &values[1..] {
            combine(&mut product, &self.compute(value)?, |a, b| a * b);
        }
        let Some(row) = product.iter().position(|x| x.abs() > LARGEST_VALUE) else {
            return Ok(product);
        };
        let times = |a: Expr, b: Expr| Expr::Binary(Operator::Multiply, a.into(), b.into());
        let whole = values[1..].iter().copied().cloned().fold(values[0].clone(), times);
        Err(self.blame(&whole, row, product[row], "change the formula, or make the value null"))
    }

    /// Evaluates `value` in each row. The result is NaN where a column is null, and infinity where
    /// there is no finite result.
    pub fn compute(&self, value: &Expr) -> Result<Vec<f64>> {
        let each = |inner: &Expr, apply: fn(f64) -> f64| {
            let mut all = self.compute(inner)?;
            all.iter_mut().for_each(|x| *x = mapped(*x, apply));
            Ok(all)
        };
        match value {
            Expr::Column(name) => Ok(self.column(name)?.to_f64()),
            Expr::Number(number) => Ok(vec![*number; self.rows]),
            Expr::Text(_) => Err(Error::data(format!("{value} is not a number"))),
            Expr::Negative(inner) => each(inner, |x| -x),
            Expr::Not(inner) => each(inner, |x| f64::from(x == 0.0)),
            Expr::Call(function, inner) => each(inner, implementation(*function)),
            Expr::Binary(operator, left, right) => self.binary(*operator, left, right),
            Expr::In(inner, items) => self.is_among(inner, items),
            Expr::Extreme { is_max, of } => {
                of[1..].iter().try_fold(self.compute(&of[0])?, |mut all, other| {
                    combine(
                        &mut all,
                        &self.compute(other)?,
                        if *is_max { f64::max } else { f64::min },
                    );
                    Ok(all)
                })
            }
            Expr::IfElse(parts) => {
                let (mut all, yes, no) =
                    (self.compute(&parts[0])?, self.compute(&parts[1])?, self.compute(&parts[2])?);
                let tests = all.iter_mut().enumerate().filter(|it| it.1.is_finite());
                tests.for_each(|(row, test)| *test = if *test == 0.0 { no[row] } else { yes[row] });
                Ok(all)
            }
            Expr::Cut(inner, _) | Expr::Basis(_, inner, _) => self.compute(inner),
            Expr::Time { part, column, zone } => {
                time_part(self.array(column), *part, zone.as_deref(), self.zone(column)).map_err(
                    |error| Error::data(format!("cannot give {value}: {error}")).in_column(column),
                )
            }
        }
    }

    fn binary(&self, operator: Operator, left: &Expr, right: &Expr) -> Result<Vec<f64>> {
        if let Operator::Compare(how) = operator
            && let Some(compared) = self.compare_others(how, left, right)?
        {
            return Ok(compared);
        }
        let (mut all, other) = (self.compute(left)?, self.compute(right)?);
        all.iter_mut().zip(other).for_each(|(a, b)| *a = operated(operator, *a, b));
        Ok(all)
    }

    /// Compares text or times in each row. Returns `None` if the operands are numbers.
    fn compare_others(
        &self,
        how: Comparison,
        left: &Expr,
        right: &Expr,
    ) -> Result<Option<Vec<f64>>> {
        let kind = |value: &Expr| match value {
            Expr::Column(name) if self.is_text(name) => Some(Holds::Text),
            Expr::Column(name) => Some(Holds::of_type(self.array(name).data_type())),
            _ => self.gives_text(value).then_some(Holds::Text),
        };
        let Some(kinds) = kind(left).zip(kind(right)).map(<[_; 2]>::from) else { return Ok(None) };
        let sides = match kinds.contains(&Holds::Dates) || kinds.contains(&Holds::Timestamps) {
            true => self.as_times([left, right]).map_err(Error::caused)?,
            false if kinds.contains(&Holds::Text) => {
                // An export can list a literal's spellings, but that is no help in any other comparison.
                let is_listed = matches!(how, Comparison::Equal | Comparison::Unequal)
                    && [left, right].iter().any(|it| matches!(it, Expr::Text(_)));
                for name in [left, right]
                    .iter()
                    .flat_map(|it| it.columns())
                    .filter(|it| !is_listed && self.is_text(it))
                {
                    self.named_levels(name, is_nfc)?;
                }
                [self.as_text(left, right)?, self.as_text(right, left)?]
            }
            false => return Ok(None),
        };
        let [left, right] = sides.map(|side| -> Box<dyn Datum> {
            if side.len() == 1 { Box::new(Scalar::new(side)) } else { Box::new(side) }
        });
        let compare = match how {
            Comparison::Equal => cmp::eq,
            Comparison::Unequal => cmp::neq,
            Comparison::Less => cmp::lt,
            Comparison::AtMost => cmp::lt_eq,
            Comparison::Greater => cmp::gt,
            Comparison::AtLeast => cmp::gt_eq,
        };
        let truths = compare(&*left, &*right).map_err(Error::caused)?;
        let truths: Vec<f64> = truths.iter().map(|it| it.map_or(f64::NAN, f64::from)).collect();
        Ok(Some(truths.into_iter().cycle().take(self.rows).collect()))
    }

    pub fn holds_text(&self, name: &str) -> bool {
        Holds::of_type(self.array(name).data_type()) == Holds::Text
    }

    fn is_text(&self, name: &str) -> bool {
        self.conventions.trims(name).is_some()
    }

    fn as_times(&self, sides: [&Expr; 2]) -> std::result::Result<[ArrayRef; 2], ArrowError> {
        let side = |value: &Expr| match value {
            Expr::Text(time) => times::literal(time, TimeUnit::Microsecond).map(|it| (it, None)),
            column => Ok((self.array(&column.name()).clone(), self.zone(&column.name()))),
        };
        let ((left, ours), (right, theirs)) = (side(sides[0])?, side(sides[1])?);
        times::comparable([(&left, ours), (&right, theirs)], TimeUnit::Microsecond)
    }

    /// Returns one side of a comparison of text with `other`. Views share a long value that many rows have.
    fn as_text(&self, value: &Expr, other: &Expr) -> Result<ArrayRef> {
        let text: ArrayRef = match value {
            Expr::Text(text) if other.as_column().is_some_and(|it| self.is_text(it)) => {
                Arc::new(StringArray::from(vec![&*composed(text)]))
            }
            Expr::Text(text) => Arc::new(StringArray::from(vec![text.as_str()])),
            Expr::Column(name) if self.is_text(name) => return self.factor(value)?.to_views(),
            Expr::Column(name) => self.array(name).clone(),
            _ => return self.factor(value)?.to_views(),
        };
        cast(&text, &DataType::Utf8View).map_err(Error::caused)
    }

    /// Returns the error for a row in which `value` came to `result`, showing the columns' values.
    pub fn blame(&self, value: &Expr, row: usize, result: f64, advice: &str) -> Error {
        let shown = |name: &str| match self.is_null(name, row) {
            true => "null".to_owned(),
            false => array_value_to_string(self.array(name), row)
                .unwrap_or_default()
                .trim_end_matches(".0")
                .to_owned(),
        };
        let mut names = value.columns();
        names.sort_unstable();
        names.dedup();
        let mut problem = format!("is {}", shown(names[0]));
        problem.extend(
            names.iter().skip(1).take(4).map(|name| format!(" and {name:?} is {}", shown(name))),
        );
        if !matches!(value, Expr::Column(_)) {
            problem += &match result.abs() {
                f64::INFINITY => format!(", for which {value} is not a finite number"),
                _ => format!(", for which {value} is {}", Expr::Number(result)),
            };
        }
        Error::data(format!("{problem}; {advice}")).in_column(names[0]).at_row(row as u64)
    }
}

fn combine(all: &mut [f64], other: &[f64], apply: impl Fn(f64, f64) -> f64) {
    all.iter_mut().zip(other).for_each(|(a, &b)| *a = applied(*a, b, &apply));
}

/// Extracts `part` from each date or timestamp. Instants are read in the column's `own` zone. If another is `asked`
/// for, they are read in that, and timestamps that have no zone are taken to be in UTC.
fn time_part(
    array: &ArrayRef,
    part: TimePart,
    asked: Option<&str>,
    own: Option<&str>,
) -> std::result::Result<Vec<f64>, ArrowError> {
    let array = match array.data_type() {
        DataType::Null => cast(array, &DataType::Timestamp(TimeUnit::Microsecond, None))?,
        stored => times::relabel(array, asked.or(times::zone_of(stored).and(own)))?,
    };
    let part = match part {
        TimePart::Month => DatePart::Month,
        TimePart::Weekday => DatePart::DayOfWeekMonday1,
        TimePart::Hour => DatePart::Hour,
    };
    let parts = date_part(&array, part)?;
    let number = |(row, part): (usize, Option<i32>)| match part {
        Some(part) => part.into(),
        // The value lies outside the calendar's range.
        None if array.is_valid(row) => f64::INFINITY,
        None => f64::NAN,
    };
    Ok(parts.as_primitive::<Int32Type>().iter().enumerate().map(number).collect())
}
