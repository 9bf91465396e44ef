//! How inputs are read, whatever the job.

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::filter::{Conditions, Filters};

/// Which rows are read, and how. Start from [`InputOptions::default`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InputOptions {
    /// The rows to keep, as a SQL condition such as `day >= '2026-01-01' and x is not null`.
    pub filter: Option<String>,
    /// Whether to leave out files that cannot be read, with a warning for each.
    pub skip_bad_files: bool,
    /// Whether to ask the cloud instance's metadata service for S3 credentials, if the environment
    /// has none.
    pub s3_instance_credentials: bool,
    /// The Delta version or the Iceberg snapshot to read, in place of the latest.
    pub table_version: Option<i64>,
    /// How CSV files are read.
    pub csv: CsvOptions,
}

/// [`InputOptions`] that have been checked, with their filters parsed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InputSpec {
    pub filters: Filters,
    /// The filters as they were given, with any `current_date`.
    pub undated: Conditions,
    pub skip_bad_files: bool,
    pub s3_instance_credentials: bool,
    pub table_version: Option<i64>,
    pub csv: CsvOptions,
}

/// How CSV files are written. What is left as `None` is worked out from each file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CsvOptions {
    /// The ASCII character that separates the fields.
    pub delimiter: Option<char>,
    /// The decimal mark: `.` or `,`.
    pub decimal: Option<char>,
    /// The text encoding, as a label such as `windows-1252`. By default it is UTF-8, or what a
    /// byte-order mark says.
    pub encoding: Option<String>,
    /// How fields are quoted.
    pub quoting: Quoting,
    /// The line that names the columns, counted from 1.
    pub header_line: Option<u64>,
    /// The strings that stand for a missing value, besides an empty field. By default they are
    /// `NA`, `NULL` and the like.
    pub null: Option<Vec<String>>,
    /// How dates are written, such as `%d/%m/%Y`.
    pub date_format: Option<String>,
}

/// How the fields of a CSV file are quoted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Quoting {
    /// Fields are in double quotes, and a quote inside one is written twice.
    #[default]
    Double,
    /// Fields are in double quotes, and a quote inside one follows a backslash, as Spark writes
    /// them.
    Backslash,
    /// Fields are not quoted: a quote is a character like any other.
    None,
}

impl InputOptions {
    /// Makes the checks that need no data, and parses the filters.
    pub(crate) fn resolve(&self, validate_where: Option<&String>) -> Result<InputSpec> {
        let CsvOptions { delimiter, decimal, encoding, header_line, date_format, .. } = &self.csv;
        let is_format = |format: &String| {
            format.contains('%') && chrono::format::StrftimeItems::new(format).parse().is_ok()
        };
        let problem = match () {
            () if delimiter.is_some_and(|it| !it.is_ascii() || "\"\r\n".contains(it)) => {
                "--delimiter must be an ASCII character other than a quote or a line end"
            }
            () if decimal.is_some_and(|it| !".,".contains(it)) => "--decimal must be . or ,",
            () if encoding.is_some() && self.csv.named_encoding().is_none() => {
                "--encoding must be a name such as utf-8, utf-16le or windows-1252"
            }
            () if *header_line == Some(0) => "--header-line must be 1 or more",
            () if date_format.as_ref().is_some_and(|it| !is_format(it)) => {
                "--date-format must be a pattern such as %d/%m/%Y"
            }
            () => {
                let undated =
                    Conditions { keep: self.filter.clone(), validate: validate_where.cloned() };
                return Ok(InputSpec {
                    filters: Filters::parse(undated.on(chrono::Local::now().date_naive()))?,
                    undated,
                    skip_bad_files: self.skip_bad_files,
                    s3_instance_credentials: self.s3_instance_credentials,
                    table_version: self.table_version,
                    csv: self.csv.clone(),
                });
            }
        };
        Err(Error::new(ErrorKind::Options, problem))
    }
}

impl CsvOptions {
    pub(crate) fn named_encoding(&self) -> Option<&'static encoding_rs::Encoding> {
        let label = self.encoding.as_ref()?.to_lowercase().replace("latin-", "latin");
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())
    }
}
