//! A feature: one variable, or the product of several.
//!
//! The numbers in a product are multiplied. Its categorical variables together make *cells*, one
//! for each combination of their levels that occurs, and a cell's term holds that product or 1.

use std::cmp::Ordering;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::POOLED;
use crate::formula::{Expr, Reference};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Numeric,
    /// Levels that are strings, sorted by their bytes.
    TextLevels,
    /// Levels that are numbers, sorted by value.
    NumberLevels,
    /// The set of words in a text.
    Words,
    /// The set of strings in a list.
    TextTags,
    /// The set of numbers in a list.
    NumberTags,
}

impl Kind {
    /// Returns the default kind for a column of this type, or `None` if it has none.
    pub fn of(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Dictionary(_, values) => Self::of(values).map(Self::as_levels),
            text if text.is_string() => Some(Self::TextLevels),
            number if number.is_numeric() || *number == DataType::Boolean => Some(Self::Numeric),
            _ => None,
        }
    }

    pub fn is_set(self) -> bool {
        matches!(self, Self::Words | Self::TextTags | Self::NumberTags)
    }

    pub(super) fn as_levels(self) -> Self {
        if self == Self::Numeric { Self::NumberLevels } else { self }
    }

    /// Orders two levels of this kind, with null last.
    pub fn compare(self, a: Option<&str>, b: Option<&str>) -> Ordering {
        let (Some(a), Some(b)) = (a, b) else { return a.is_none().cmp(&b.is_none()) };
        if self == Self::TextLevels {
            return a.cmp(b);
        }
        // A band goes by its lower end.
        let value = |name: &str| {
            let number = name
                .trim_start_matches(['(', '['])
                .split(',')
                .next()
                .and_then(|it| it.parse::<f64>().ok());
            number.unwrap_or(if name == POOLED { f64::INFINITY } else { f64::from(name == "true") })
        };
        // Integers past 2⁵³ can tie as floats.
        let exact = |name: &str| name.parse::<i128>().ok();
        value(a).total_cmp(&value(b)).then_with(|| exact(a).cmp(&exact(b)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub value: Expr,
    pub kind: Kind,
    /// The variable's position, if it is one of the numbers in a list or of the functions in a basis.
    pub item: Option<Item>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub index: usize,
    /// The length of the list. Its items are neighbouring features, and the last of them has the
    /// missing-value indicator for them all.
    pub of: usize,
}

impl Variable {
    pub fn column(name: &str, kind: Kind) -> Self {
        Self { name: name.to_owned(), value: Expr::Column(name.to_owned()), kind, item: None }
    }

    /// Returns whether `earlier` is this variable. Format version 1 wrote a column's zone into the value, but not into the name.
    pub fn is_same_as(&self, earlier: &Self) -> bool {
        (&self.name, self.kind, self.item) == (&earlier.name, earlier.kind, earlier.item)
            && self.value.columns() == earlier.value.columns()
    }
}

/// Whether a categorical feature's levels are drawn to 0 by a prior, with weights in the hash table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shrinks {
    /// It is fitted as it is written, with a term for each level.
    Never,
    /// It is shrunk if it has too many levels, or refused by a solver that does not do that.
    PastLimit,
    Always,
    /// It is not shrunk, but it has no terms either: it is an absorbed effect.
    Absorbed,
}

/// One level of each categorical variable in a feature.
pub type Cell = Vec<Option<String>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    pub name: String,
    pub variables: Vec<Variable>,
    /// The reference level of each categorical variable. These are set only in training.
    pub references: Vec<Reference>,
    pub shrinks: Shrinks,
    /// For one of a spline's functions, the roughness of a curve that has a unit of it. That of the straight line is 0.
    pub roughness: Option<f64>,
}

/// One of a categorical feature's terms.
pub struct Level<'a> {
    /// The level's key, which [`Feature::cell`] decodes.
    pub key: &'a str,
    pub term: usize,
    pub is_reference: bool,
}

impl Feature {
    pub fn new(variables: Vec<Variable>, references: Vec<Reference>) -> Self {
        let name = Vec::from_iter(variables.iter().map(|it| it.name.as_str())).join(":");
        Self { name, variables, references, shrinks: Shrinks::PastLimit, roughness: None }
    }

    pub fn has_variables(&self, earlier: &[Variable]) -> bool {
        self.variables.len() == earlier.len()
            && self.variables.iter().zip(earlier).all(|(own, earlier)| own.is_same_as(earlier))
    }

    pub fn numbers(&self) -> impl Iterator<Item = &Variable> {
        self.variables.iter().filter(|variable| variable.kind == Kind::Numeric)
    }

    pub fn factors(&self) -> impl Iterator<Item = &Variable> {
        self.variables.iter().filter(|variable| variable.kind != Kind::Numeric)
    }

    pub fn is_numeric(&self) -> bool {
        self.factors().next().is_none()
    }

    /// Returns the feature's place among neighbours that are encoded together. A product has none.
    pub fn item(&self) -> Option<Item> {
        self.variables[0].item.filter(|_| !self.is_product())
    }

    /// Returns how many of the features that follow are later items of the same list.
    pub fn items_after(&self) -> usize {
        self.item().map_or(0, |item| item.of - 1 - item.index)
    }

    pub fn is_set(&self) -> bool {
        self.variables[0].kind.is_set()
    }

    /// Returns whether the feature's levels are known by their hashes, and have no terms, however few they are.
    pub fn is_always_hashed(&self) -> bool {
        self.is_set() || matches!(self.shrinks, Shrinks::Always | Shrinks::Absorbed)
    }

    /// Returns the feature's name, or the list column's name if the feature is an item of a list.
    pub fn whole_name(&self) -> String {
        self.item().map_or_else(|| self.name.clone(), |_| self.variables[0].value.name())
    }

    /// Returns how a formula asks for the feature to be shrunk, such as `(1 | id)`.
    pub fn as_shrunk(&self) -> String {
        let spell = |all: &mut dyn Iterator<Item = &Variable>| {
            Vec::from_iter(all.map(|it| it.value.to_string())).join(":")
        };
        match (spell(&mut self.numbers()), spell(&mut self.factors())) {
            (numbers, groups) if numbers.is_empty() => format!("(1 | {groups})"),
            (numbers, groups) => format!("(0 + {numbers} | {groups})"),
        }
    }

    pub fn is_product(&self) -> bool {
        self.variables.len() > 1
    }

    /// Returns whether each row has 1 in exactly one of the feature's terms, so that they add up to
    /// the constant.
    pub fn is_partition(&self) -> bool {
        self.numbers().next().is_none()
    }

    /// Decodes a key into its cell. A lone variable's key is its level, and a product's key is its
    /// cell as JSON.
    pub fn cell(&self, key: &str) -> Cell {
        match self.is_product() {
            true => serde_json::from_str(key).unwrap_or_default(),
            false => vec![Some(key.to_owned())],
        }
    }

    /// Sorts keys and their terms into reporting order, with the first variable changing fastest,
    /// and marks the reference levels.
    pub fn sort<'a>(&self, keys: impl Iterator<Item = (&'a str, usize)>) -> Vec<Level<'a>> {
        let kinds: Vec<Kind> = self.factors().map(|variable| variable.kind).collect();
        let order =
            |a: &Cell, b: &Cell, at: usize| kinds[at].compare(a[at].as_deref(), b[at].as_deref());
        let mut cells: Vec<_> = keys.map(|(key, term)| (self.cell(key), key, term)).collect();
        cells.sort_by(|(a, ..), (b, ..)| {
            (0..kinds.len())
                .rev()
                .fold(Ordering::Equal, |so_far, at| so_far.then_with(|| order(a, b, at)))
        });

        let all = || cells.iter().map(|(cell, ..)| cell);
        let references = self.references.iter().enumerate().filter_map(|(at, reference)| {
            let chosen = match reference {
                Reference::None => return None,
                Reference::First | Reference::Largest => None,
                Reference::Chosen(level) => all().find(|cell| cell[at].as_ref() == Some(level)),
            };
            // Until the chosen reference level has been seen, the first level stands in for it.
            let cell = chosen.or_else(|| all().min_by(|a, b| order(a, b, at)))?;
            Some((at, &cell[at]))
        });
        let references: Vec<_> = references.collect();
        let level = |(cell, key, term): &(Cell, &'a str, usize)| Level {
            key,
            term: *term,
            is_reference: references.iter().any(|&(at, level)| cell[at] == *level),
        };
        cells.iter().map(level).collect()
    }

    /// Returns a level's name, such as `carrier[AA]` or `distance:carrier[AA]`. With `has_nulls`, a
    /// level spelt "missing" is quoted, to tell it from null.
    pub fn level_name(&self, key: &str, has_nulls: bool) -> String {
        let mut levels = self.cell(key).into_iter();
        let parts = self.variables.iter().map(|Variable { name, kind, .. }| {
            match (*kind != Kind::Numeric).then(|| levels.next().flatten()) {
                None => name.clone(),
                Some(None) => format!("{name}[missing]"),
                Some(Some(level)) if has_nulls && level == "missing" => {
                    format!("{name}['missing']")
                }
                Some(Some(level)) => format!("{name}[{level}]"),
            }
        });
        Vec::from_iter(parts).join(":")
    }

    /// Returns the name of the missing-value indicator, such as `delay[missing]`. In a product, the
    /// mark goes on a numeric variable: `delay[missing]:carrier`.
    pub fn missing_name(&self) -> String {
        if !self.is_product() {
            return self.whole_name() + "[missing]";
        }
        let marked = self.variables.iter().rposition(|it| it.kind == Kind::Numeric).unwrap_or(0);
        let part = |(at, it): (usize, &Variable)| {
            it.name.clone() + if at == marked { "[missing]" } else { "" }
        };
        Vec::from_iter(self.variables.iter().enumerate().map(part)).join(":")
    }
}
