//! A table's columns, found by name in constant time.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};

use crate::error::{Error, Result, listed};

#[derive(Default)]
pub struct Heading {
    pub fields: Vec<FieldRef>,
    /// The index of each name, or `None` for one that is repeated.
    places: HashMap<String, Option<usize>>,
}

impl<F: Into<FieldRef>> FromIterator<F> for Heading {
    fn from_iter<I: IntoIterator<Item = F>>(fields: I) -> Self {
        let (fields, mut places) =
            (Vec::from_iter(fields.into_iter().map(Into::<Arc<_>>::into)), HashMap::new());
        for (at, field) in fields.iter().enumerate() {
            places.entry(field.name().clone()).and_modify(|it| *it = None).or_insert(Some(at));
        }
        Self { fields, places }
    }
}

impl Heading {
    /// Returns the index of the column `name`, or an error that suggests the nearest name.
    pub fn find(&self, name: &str) -> Result<usize> {
        if let Some(place) = self.places.get(name) {
            return place.ok_or_else(|| repeated(name));
        }
        let names = || self.fields.iter().map(|field| field.name().as_str());
        let likeness = |other: &&str| {
            strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase())
        };
        let nearest = names().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let problem = match nearest.filter(|nearest| likeness(nearest) >= 0.5) {
            Some(nearest) => format!("does not exist; did you mean {nearest:?}?"),
            None => format!("does not exist; the columns are {}", listed(names())),
        };
        Err(Error::data(problem).in_column(name))
    }

    /// Returns the names of the structs that the column lies in, and then its own name within the last.
    pub fn path(&self, name: &str) -> Vec<String> {
        let within = |(at, _): (usize, &str)| {
            let (parent, own) = (&name[..at], &name[at + 1..]);
            let DataType::Struct(fields) = self.fields[(*self.places.get(parent)?)?].data_type()
            else {
                return None;
            };
            fields.find(own).map(|_| [self.path(parent), vec![own.to_owned()]].concat())
        };
        name.rmatch_indices('.').find_map(within).unwrap_or_else(|| vec![name.to_owned()])
    }

    pub fn type_of(&self, name: &str) -> Result<&DataType> {
        Ok(self.fields[self.find(name)?].data_type())
    }
}

pub fn repeated(name: &str) -> Error {
    Error::data("appears more than once; rename or exclude it").in_column(name)
}
