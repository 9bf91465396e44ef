//! Which columns are features, and what is made of each.

use std::collections::HashSet;

use arrow::datatypes::{DataType, Schema};
use serde::{Deserialize, Serialize};

use super::factor::Factor;
use super::numeric::Numeric;
use super::{Column, Encoded};
use crate::error::{Error, Result};
use crate::event::{Event, Observer};
use crate::options::{Missing, TrainOptions};
use crate::source::{Piece, find_column};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Numeric,
    /// Levels that are strings, sorted by their bytes.
    TextLevels,
    /// Levels that are numbers, sorted by value.
    NumberLevels,
}

impl Kind {
    /// What a column of this type is by default, if it can be a feature at all.
    fn of(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Dictionary(_, values) => Self::of(values).map(Self::as_levels),
            text if text.is_string() => Some(Self::TextLevels),
            number if number.is_numeric() || *number == DataType::Boolean => Some(Self::Numeric),
            _ => None,
        }
    }

    fn as_levels(self) -> Self {
        if self == Self::Numeric { Self::NumberLevels } else { self }
    }

    fn holds(self) -> &'static str {
        if self == Self::TextLevels { "text" } else { "numbers" }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub struct Recipe {
    pub features: Vec<Feature>,
    pub target: Option<String>,
    pub missing: Missing,
}

impl Recipe {
    /// The recipe that `options` ask for, given the columns of the first file.
    pub fn choose(schema: &Schema, options: &TrainOptions, observer: Observer) -> Result<Self> {
        let named = options.features.iter().flatten().chain(&options.categorical);
        for name in [&options.target].into_iter().chain(named.clone()) {
            find_column(schema, name)?;
        }
        let named: HashSet<&String> = named.collect();
        let mut passed: HashSet<&String> =
            options.exclude.iter().chain([&options.target]).collect();
        let candidates: Vec<&String> = match &options.features {
            Some(features) => features.iter().collect(),
            None => schema.fields().iter().map(|field| field.name()).collect(),
        };

        let mut features = Vec::new();
        for name in candidates.into_iter().filter(|name| passed.insert(name)) {
            let data_type = schema.field(find_column(schema, name)?).data_type();
            let kind = match Kind::of(data_type) {
                _ if name.starts_with("__index_level_") && !named.contains(name) => {
                    observer(Event::Note(format!(
                        "leaving out column {name:?}: it is a pandas index"
                    )));
                    continue;
                }
                Some(kind) if options.categorical.contains(name) => kind.as_levels(),
                Some(kind) => kind,
                None if named.contains(name) => {
                    let problem = format!("has type {data_type}, which cannot be a feature");
                    return Err(Error::data(problem).in_column(name));
                }
                None if data_type.is_null() => {
                    observer(Event::Warning(format!(
                        "leaving out column {name:?}: it has no values and no type in the first file"
                    )));
                    continue;
                }
                None => {
                    observer(Event::Note(format!(
                        "leaving out column {name:?}: its type, {data_type}, cannot be a feature"
                    )));
                    continue;
                }
            };
            features.push(Feature { name: name.clone(), kind });
        }
        if features.is_empty() {
            return Err(Error::data(format!(
                "there is nothing to fit: no column but the target {:?} is left to be a feature",
                options.target
            )));
        }
        Ok(Self { features, target: Some(options.target.clone()), missing: options.missing })
    }

    /// The columns to decode: the features, then the target.
    pub fn columns(&self) -> Vec<String> {
        self.features.iter().map(|feature| &feature.name).chain(&self.target).cloned().collect()
    }

    pub fn numeric_features(&self) -> usize {
        self.features.iter().filter(|feature| feature.kind == Kind::Numeric).count()
    }

    /// Refuses a file whose columns are of the wrong types.
    pub fn check(&self, schema: &Schema) -> Result<()> {
        let features = self.features.iter().map(|feature| (&feature.name, feature.kind, "feature"));
        let target = self.target.iter().map(|name| (name, Kind::Numeric, "target"));
        for (name, kind, role) in features.chain(target) {
            let data_type = schema.field(find_column(schema, name)?).data_type();
            if Kind::of(data_type).map(Kind::holds) != Some(kind.holds()) && !data_type.is_null() {
                let problem =
                    format!("has type {data_type}, but this {role} must hold {}", kind.holds());
                return Err(Error::data(problem).in_column(name));
            }
        }
        Ok(())
    }

    /// Refuses levels that are booleans in one file and numbers in another, as true is not 1.
    pub fn check_spelling(&self, first: &Schema, other: &Schema) -> Result<()> {
        for feature in self.features.iter().filter(|feature| feature.kind == Kind::NumberLevels) {
            let here = other.field(find_column(other, &feature.name)?).data_type();
            let there = first.field(find_column(first, &feature.name)?).data_type();
            if (*here == DataType::Boolean) != (*there == DataType::Boolean) && !here.is_null() {
                let problem =
                    format!("has levels of type {here}, but of type {there} in the first file");
                return Err(Error::data(problem).in_column(&feature.name));
            }
        }
        Ok(())
    }

    /// The most memory that a row takes once encoded.
    pub fn row_bytes(&self) -> u64 {
        let numeric = self.numeric_features();
        (8 * (numeric + 1) + 4 * (self.features.len() - numeric)) as u64
    }

    pub fn encode(&self, piece: &Piece) -> Result<Encoded> {
        let place = |error: Error, name: &str| {
            error.after_rows(piece.first_row).in_column(name).in_file(&piece.file.path)
        };
        let mut columns = Vec::with_capacity(self.features.len());
        for (feature, array) in self.features.iter().zip(&piece.columns) {
            let column = match feature.kind {
                Kind::Numeric => Numeric::from_array(array).map(Column::Numeric),
                _ => Factor::from_array(array).map(Column::Factor),
            };
            columns.push(column.map_err(|error| place(error, &feature.name))?);
        }
        let target = match &self.target {
            Some(name) => Numeric::from_array(&piece.columns[self.features.len()])
                .map_err(|error| place(error, name))?
                .to_f64(),
            None => Vec::new(),
        };
        Ok(Encoded { rows: piece.rows, columns, target })
    }
}
