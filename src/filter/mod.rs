//! The predicates of `--where` and `--validate-where`.
//!
//! One evaluation serves folders, row groups and rows. It gives each the set of results that its
//! rows can have, in SQL's three-valued logic. For a row, that set has one member.

mod compare;
mod parse;
mod today;

use std::ops::BitOr;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::formula::Comparison;
use crate::times::{self, Zones};

/// The possible results of a predicate are a set of these bits.
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const NULL: u8 = 4;
const ANY: u8 = TRUE | FALSE | NULL;

#[derive(Clone, Debug)]
enum Filter {
    Test(String, Test),
    Not(Box<Filter>),
    All(Vec<Filter>),
    Any(Vec<Filter>),
}

#[derive(Clone, Debug)]
enum Test {
    IsNull,
    In(Vec<Literal>),
    Compare(Comparison, Literal),
    CompareColumn(Comparison, String),
}

#[derive(Clone, Debug)]
struct Literal {
    text: String,
    is_number: bool,
}

/// What is known of a column in each of some rows, row groups or files.
pub enum Known {
    Values(ArrayRef),
    /// Statistics of each row group. A null `min` or `max` means that the bound is unknown.
    Bounds {
        min: ArrayRef,
        max: ArrayRef,
        may_be_null: Vec<bool>,
        may_be_set: Vec<bool>,
    },
}

pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<Known>;

impl Filter {
    fn columns<'a>(&'a self, all: &mut Vec<&'a String>) {
        match self {
            Self::Test(left, Test::CompareColumn(_, right)) => all.extend([left, right]),
            Self::Test(column, _) => all.push(column),
            Self::Not(inner) => inner.columns(all),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|it| it.columns(all)),
        }
    }

    fn results(&self, count: usize, known: Lookup, zones: &Zones) -> Result<Vec<u8>> {
        // One operand that is `settling` (false for AND, true for OR) decides the result. The
        // result is `neutral` only if both operands are.
        let join = |parts: &[Filter], settling: u8, neutral: u8| {
            parts.iter().try_fold(vec![neutral; count], |mut all, part| {
                for (a, b) in all.iter_mut().zip(part.results(count, known, zones)?) {
                    let is_null = *a & !settling != 0 && b & !settling != 0 && (*a | b) & NULL != 0;
                    *a = (*a | b) & settling | *a & b & neutral | if is_null { NULL } else { 0 };
                }
                Ok(all)
            })
        };
        match self {
            Self::Test(column, test) => compare::results(column, test, count, known, zones)
                .map_err(|it| it.in_column(column)),
            Self::Not(inner) => {
                let swap = |it: u8| it & NULL | (it & TRUE) << 1 | (it & FALSE) >> 1;
                Ok(inner.results(count, known, zones)?.into_iter().map(swap).collect())
            }
            Self::All(parts) => join(parts, FALSE, TRUE),
            Self::Any(parts) => join(parts, TRUE, FALSE),
        }
    }
}

/// The set of things that the filters may do with some rows: keep, validate on or drop them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FilterOutcome(u8);

impl FilterOutcome {
    pub const KEPT: Self = Self(1);
    pub const VALIDATES: Self = Self(2);
    pub const DROPPED: Self = Self(4);

    pub fn has(self, outcome: Self) -> bool {
        self.0 & outcome.0 != 0
    }

    /// Returns whether every row has the same outcome.
    pub fn is_settled(self) -> bool {
        self.0.is_power_of_two()
    }
}

impl BitOr for FilterOutcome {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The filters as they were written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    pub keep: Option<String>,
    pub validate: Option<String>,
}

impl Conditions {
    /// Returns the conditions as they stand on the day `today`.
    pub fn on(&self, today: NaiveDate) -> Self {
        let dated = |text: &Option<String>| text.as_ref().map(|it| today::dated(it, today));
        Self { keep: dated(&self.keep), validate: dated(&self.validate) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "Conditions", try_from = "Conditions")]
pub struct Filters {
    pub written: Conditions,
    keep: Option<Filter>,
    validate: Option<Filter>,
    /// The zone of each column of times.
    pub zones: Zones,
}

impl Filters {
    pub fn parse(written: Conditions) -> Result<Self> {
        let parse = |text: &Option<String>, flag| {
            text.as_deref().map(|text| parse::filter(text, flag)).transpose()
        };
        let keep = parse(&written.keep, "--where")?;
        Ok(Self {
            keep,
            validate: parse(&written.validate, "--validate-where")?,
            written,
            zones: Zones::new(),
        })
    }

    /// Returns the columns that the filters read, sorted and without duplicates.
    pub fn columns(&self) -> Vec<&String> {
        let mut all = Vec::new();
        self.keep.iter().chain(&self.validate).for_each(|filter| filter.columns(&mut all));
        all.sort_unstable();
        all.dedup();
        all
    }

    /// Gives each column of times that has no zone yet the one of its type, and forgets the zones of other columns.
    pub fn adopt_zones<'a>(&mut self, type_of: impl Fn(&str) -> Option<&'a DataType>) {
        let zone = |name: &String| {
            let own = || {
                Some(
                    times::zone_of(type_of(name).filter(|it| times::is_time(it))?)
                        .map(str::to_owned),
                )
            };
            Some((name.clone(), self.zones.get(name).cloned().or_else(own)?))
        };
        self.zones = self.columns().into_iter().filter_map(zone).collect();
    }

    /// Returns the filter outcome of each of `count` rows, row groups or files.
    pub fn outcome(&self, count: usize, known: Lookup) -> Result<Vec<FilterOutcome>> {
        let results = |filter: &Option<Filter>, otherwise: u8| {
            filter.as_ref().map_or_else(
                || Ok(vec![otherwise; count]),
                |it| it.results(count, known, &self.zones),
            )
        };
        let outcome = |(keeps, validates): (u8, u8)| {
            let others = if validates == TRUE { 0 } else { keeps };
            let bit =
                |possible: u8, outcome: FilterOutcome| if possible != 0 { outcome.0 } else { 0 };
            FilterOutcome(
                bit(others & TRUE, FilterOutcome::KEPT)
                    | bit(others & !TRUE, FilterOutcome::DROPPED)
                    | bit(validates & TRUE, FilterOutcome::VALIDATES),
            )
        };
        let both = results(&self.keep, TRUE)?.into_iter().zip(results(&self.validate, FALSE)?);
        Ok(both.map(outcome).collect())
    }
}

impl From<Filters> for Conditions {
    fn from(filters: Filters) -> Self {
        filters.written
    }
}

impl TryFrom<Conditions> for Filters {
    type Error = Error;

    fn try_from(written: Conditions) -> Result<Self> {
        Self::parse(written)
    }
}
