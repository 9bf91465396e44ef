//! What training fixed about reading each column, so that a value is the same however a later file stores it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::compute::Holds;
use super::vector::items_of;
use super::{Basis, Kind, Recipe};
use crate::formula::Expr;
use crate::source::{Catalog, Heading, NullWords, is_surely_composed};
use crate::spec::InputSpec;
use crate::times::{self, Zones};

/// A column that has no entry is taken as each file stores it. So is every column in a model of format version 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conventions {
    /// The `--null` of training.
    pub null: Option<Vec<String>>,
    pub zones: Zones,
    pub levels: BTreeMap<String, Naming>,
    /// The columns that held booleans, 32-bit floats and dates, and the path of each that was a field of a struct. Only
    /// an export needs these, since a file tells its own types.
    pub booleans: BTreeSet<String>,
    pub singles: BTreeSet<String>,
    pub dates: BTreeSet<String>,
    pub paths: BTreeMap<String, Vec<String>>,
    /// A column with text that an export can match only by composing it, such as text in neither normal form.
    pub unnormalised: Option<String>,
    /// The functions of each `s()` and `poly()`, and the levels of each variable that has a `min_rows`, by its text.
    pub bases: BTreeMap<String, Basis>,
    pub pools: BTreeMap<String, Pool>,
}

/// The level that the rare ones are pooled in.
pub const POOLED: &str = "other";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub min_rows: u64,
    /// The levels that had so many rows in training, and so are not pooled.
    pub kept: BTreeSet<String>,
}

/// How a column's values name their levels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Naming {
    /// A boolean is 0 or 1, and text is the number that it spells.
    Numbers,
    /// The same, but 0 and 1 are called `false` and `true`.
    Booleans,
    /// Text is in Unicode's composed form.
    Text {
        /// Whether spaces around it are dropped, because they were in a CSV file in training.
        trims: bool,
        /// The words, such as `NA`, that training read as null in CSV.
        null_words: Vec<String>,
        /// Those that it read as text.
        text_words: Vec<String>,
    },
}

pub fn composed(text: &str) -> Cow<'_, str> {
    if is_surely_composed(text.as_bytes()) || is_nfc(text) {
        text.into()
    } else {
        text.nfc().collect::<String>().into()
    }
}

/// Returns the name of the number that `text` spells.
fn number_name(text: &str) -> Option<Cow<'_, str>> {
    let text = text.trim();
    let (is_negative, size) = text
        .strip_prefix('-')
        .map_or((false, text.strip_prefix('+').unwrap_or(text)), |it| (true, it));
    let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|it| it.is_ascii_digit()) {
        let truth = ["false", "true"].iter().position(|it| text.eq_ignore_ascii_case(it));
        let number = truth.map_or_else(|| text.parse::<f64>().ok(), |it| Some(it as f64));
        return number.filter(|it| it.is_finite()).map(|it| (it + 0.0).to_string().into());
    }
    // Plain digits are kept as they are, since an id can be too long for a float.
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let sign = if is_negative && whole.len() + fraction.len() > 0 { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    Some(format!("{sign}{}{point}{fraction}", if whole.is_empty() { "0" } else { whole }).into())
}

impl Naming {
    /// Returns the name of the level that is stored as `text`, or `None` if that should be a number and is not.
    pub fn name<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        match self {
            Self::Numbers => number_name(text),
            Self::Booleans => number_name(text).map(|name| match &*name {
                "0" => "false".into(),
                "1" => "true".into(),
                _ => name,
            }),
            Self::Text { trims, .. } => Some(composed(if *trims { text.trim() } else { text })),
        }
    }

    /// Returns whether values of this type have the right names already. Text `is_composed` if that is known.
    pub(super) fn suits(&self, data_type: &DataType, is_composed: impl Fn() -> bool) -> bool {
        let own = if let DataType::Dictionary(_, values) = data_type { values } else { data_type };
        match self {
            Self::Numbers => own.is_numeric(),
            Self::Booleans => *own == DataType::Boolean,
            Self::Text { trims, .. } => !trims && is_composed(),
        }
    }

    fn of(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Dictionary(_, values) => Self::of(values),
            DataType::Boolean => Some(Self::Booleans),
            number if number.is_numeric() => Some(Self::Numbers),
            text if text.is_string() => {
                Some(Self::Text { trims: false, null_words: Vec::new(), text_words: Vec::new() })
            }
            _ => Self::of(items_of(data_type)?),
        }
    }
}

impl Conventions {
    /// Returns the zone of a column that held instants in training.
    pub fn zone(&self, column: &str) -> Option<&str> {
        self.zones.get(column)?.as_deref()
    }

    pub fn gives_text(&self, value: &Expr) -> bool {
        value.gives_text(&|name| self.trims(name).is_some())
    }

    /// Returns whether the column is text, and if so whether spaces around it are dropped.
    pub fn trims(&self, column: &str) -> Option<bool> {
        if let Naming::Text { trims, .. } = self.levels.get(column)? { Some(*trims) } else { None }
    }

    /// Makes a job read its inputs as training did, where it has no options of its own.
    pub fn guide(&self, spec: &mut InputSpec) {
        spec.csv.null = spec.csv.null.take().or_else(|| self.null.clone());
        spec.filters.zones.clone_from(&self.zones);
    }
}

impl Recipe {
    /// Returns the conventions for training on columns of these types.
    pub(super) fn conventions_for(&self, heading: &Heading) -> Conventions {
        let variables = self
            .features
            .iter()
            .flat_map(|it| &it.variables)
            .chain(&self.by)
            .filter(|it| it.kind != Kind::Numeric);
        let labels = self.response.has_labels().then_some(&self.response.target);
        let levels = variables
            .map(|it| &it.value)
            .chain(labels)
            .filter_map(Expr::as_column)
            .chain(&self.clusters);
        let text = self
            .columns
            .iter()
            .filter(|&it| Holds::of_column(it, heading).is_ok_and(|it| it == Holds::Text));
        let naming = |name: &String| Some((name.clone(), Naming::of(heading.type_of(name).ok()?)?));
        let zone = |name: &String| {
            let data_type = heading.type_of(name).ok().filter(|it| times::is_time(it))?;
            Some((name.clone(), times::zone_of(data_type).map(str::to_owned)))
        };
        let is_single = |it: &DataType| {
            *it == DataType::Float32
                || matches!(it, DataType::Dictionary(_, values) if **values == DataType::Float32)
        };
        let holding = |wanted: fn(&DataType) -> bool| {
            self.columns
                .iter()
                .filter(|it| heading.type_of(it).is_ok_and(wanted))
                .cloned()
                .collect()
        };
        Conventions {
            null: None,
            unnormalised: None,
            booleans: holding(|it| *it == DataType::Boolean),
            // Only as levels do they differ from 64-bit ones.
            singles: levels
                .clone()
                .filter(|it| heading.type_of(it).is_ok_and(is_single))
                .cloned()
                .collect(),
            dates: holding(|it| Holds::of_type(it) == Holds::Dates),
            paths: self
                .columns
                .iter()
                .map(|it| (it.clone(), heading.path(it)))
                .filter(|it| it.1.len() > 1)
                .collect(),
            bases: BTreeMap::new(),
            pools: BTreeMap::new(),
            zones: self.columns.iter().filter_map(zone).collect(),
            levels: levels.chain(text).filter_map(naming).collect(),
        }
    }

    /// Adds to the conventions what a training run's files showed. If it `has_levels` already, their names must stay.
    pub fn learn_spellings(
        &mut self,
        catalog: &Catalog,
        null: Option<&Vec<String>>,
        has_levels: bool,
    ) {
        self.conventions.null = null.cloned();
        self.conventions.zones.extend(catalog.filters.zones.clone());
        for (name, spelling) in self.columns.iter().zip(&catalog.spellings) {
            if let Some(Naming::Text { trims, null_words, text_words }) =
                self.conventions.levels.get_mut(name)
            {
                *trims |= spelling.was_trimmed && !has_levels;
                for (known, more) in
                    [(null_words, spelling.nulls), (text_words, spelling.met() & !spelling.nulls)]
                {
                    *known = (NullWords::of_all(known) | more).words().map(str::to_owned).collect();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_one_name_however_it_is_spelt() {
        let long = "123456789012345678901234567890";
        for (text, name) in [
            ("007", "7"),
            ("+7.00", "7"),
            ("-0.0", "0"),
            ("-.50", "-0.5"),
            ("1e3", "1000"),
            ("True", "1"),
            (long, long),
        ] {
            assert_eq!(Naming::Numbers.name(text).unwrap(), name);
        }
        assert_eq!(Naming::Booleans.name("1.0").unwrap(), "true");
        assert!(["", "seven", "inf", "1.2.3"].iter().all(|it| Naming::Numbers.name(it).is_none()));
    }
}
