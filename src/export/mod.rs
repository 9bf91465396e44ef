//! A model in the language of another program: SQL, ONNX or a table.

mod onnx;
mod sql;
mod table;

pub use sql::Dialect;
pub use table::escape;

use crate::encode::{Conventions, Kind, Naming};
use crate::error::{Error, ErrorKind, Result};
use crate::formula::Expr;
use crate::model::{Fitted, Model};

/// What a model is exported as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExportFormat {
    /// One SQL expression over the input's columns. For a multinomial it is a select list.
    #[default]
    Sql,
    /// An ONNX graph in 64-bit arithmetic, with one input for each column.
    Onnx,
    /// The rows of [`Model::table`], as CSV.
    Table,
}

/// How to export a model.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// What to write.
    pub format: ExportFormat,
    /// The engine that is to run the SQL. With none, both DuckDB and SQLite can.
    pub dialect: Option<Dialect>,
    /// Whether to leave out the offset and the exposure. A table never has them.
    pub rate: bool,
}

impl ExportOptions {
    /// Returns the default options for a format.
    pub fn new(format: ExportFormat) -> Self {
        Self { format, ..Self::default() }
    }
}

impl Model {
    /// Returns the bytes of an export, which gives what [`Model::predict`] does. A term that the format cannot express is refused.
    pub fn exported(&self, options: &ExportOptions) -> Result<Vec<u8>> {
        match options.format {
            ExportFormat::Sql => {
                Ok((sql::write(&self.for_serving(options)?, options.dialect)? + "\n").into())
            }
            _ if options.dialect.is_some() => {
                Err(Error::new(ErrorKind::Options, "--dialect needs --format sql"))
            }
            ExportFormat::Onnx => onnx::write(&self.for_serving(options)?),
            ExportFormat::Table => table::write(&self.table()?),
        }
    }

    /// Returns the SQL that DuckDB and SQLite both run.
    pub fn to_sql(&self) -> Result<String> {
        sql::write(&self.for_serving(&ExportOptions::default())?, None)
    }

    /// Returns the model without what has no effect. If that is all its features it keeps them, as a graph needs an input.
    fn for_serving(&self, options: &ExportOptions) -> Result<Fitted> {
        let lightened = self
            .0
            .without_idle(|_| true)
            .filter(|it| options.format == ExportFormat::Sql || !it.features.is_empty());
        let mut fit = lightened.unwrap_or_else(|| self.0.clone());
        if options.rate {
            fit.response = fit.response.without_offsets();
        }
        if let Some(column) = fit.conventions.as_ref().and_then(|it| it.unnormalised.as_ref())
            && !options.dialect.is_some_and(Dialect::composes_text)
        {
            return refuse(
                column,
                "had text with accents or signs in a Unicode spelling which only --dialect duckdb and postgres can match; put the column in the form NFC, and train again",
            );
        }
        for it in fit.features.iter().flat_map(|it| &it.variables) {
            match it.value.as_column() {
                Some(name) if it.kind.is_set() => {
                    return refuse(
                        name,
                        "is hashed as a set of words or tags, which this format cannot express; train without it",
                    );
                }
                Some(name) if it.item.is_some() => {
                    return refuse(
                        name,
                        "is a list, which this format cannot express; train on a column for each item",
                    );
                }
                _ => {}
            }
        }
        Ok(fit)
    }
}

fn refuse<T>(column: &str, problem: &str) -> Result<T> {
    Err(Error::new(ErrorKind::Model, problem).in_column(column))
}

/// Returns the inverse of the model's link, as an expression of its one column.
fn inverse_link(fit: &Fitted) -> Expr {
    Expr::try_from(fit.response.loss.link().mu_formula()).expect("each link's formula is tested")
}

/// Returns how the model's columns were stored. One of format version 1 tells only which of its levels are text.
fn conventions(fit: &Fitted) -> Conventions {
    fit.conventions.clone().unwrap_or_else(|| {
        let text = fit
            .features
            .iter()
            .flat_map(|it| &it.variables)
            .filter(|it| it.kind == Kind::TextLevels);
        let naming = Naming::Text { trims: false, null_words: Vec::new(), text_words: Vec::new() };
        Conventions {
            levels: text
                .filter_map(|it| Some((it.value.as_column()?.clone(), naming.clone())))
                .collect(),
            ..Conventions::default()
        }
    })
}

/// Returns the ways in which a text may be stored: with its accents composed and decomposed, if the model takes those as one.
fn spellings(text: &str, fit: &Fitted) -> Vec<String> {
    use unicode_normalization::UnicodeNormalization;
    let mut all = if fit.conventions.is_some() {
        vec![text.nfc().collect(), text.nfd().collect()]
    } else {
        vec![text.to_owned()]
    };
    all.dedup();
    all
}

/// Returns the number that a level of numbers or booleans is, and then any that it becomes as a widened 32-bit float.
fn numbers_of(
    (fit, value): (&Fitted, &Expr),
    level: &str,
    is_level: impl Fn(&str) -> bool,
) -> Vec<f64> {
    let is_single = value.as_column().is_some_and(|it| fit.may_be_single(it));
    let own = level.parse().unwrap_or(f64::from(level == "true"));
    [own]
        .into_iter()
        .chain(crate::encode::widened(level).filter(|it| is_single && !is_level(&it.to_string())))
        .collect()
}

/// Returns whether a level is an integer that a 64-bit float cannot tell from its neighbours.
fn is_long(level: &str) -> bool {
    level.parse::<i128>().is_ok_and(|it| it.unsigned_abs() >= 1 << 53)
}
