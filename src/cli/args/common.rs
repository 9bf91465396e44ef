//! The options that every command which reads data has.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::{InputOptions, Resources};
use clap::{Args, ValueEnum};

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct Input {
    /// The rows to keep, in SQL: "day >= '2026-01-01' and country in ('DE', 'FR')"
    #[arg(long = "where", value_name = "EXPR")]
    filter: Option<String>,
    /// The Delta version or Iceberg snapshot to read [default: the latest]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    table_version: Option<i64>,
    /// Leave out unreadable files, naming each
    #[arg(long)]
    skip_bad_files: bool,

    #[command(flatten)]
    csv: Csv,
}

#[derive(Args)]
#[command(next_help_heading = "CSV")]
struct Csv {
    /// What separates the fields, or "tab" [default: as each file shows]
    #[arg(long, value_name = "CHAR", value_parser = character)]
    delimiter: Option<char>,
    /// The decimal mark, . or , [default: as each file shows]
    #[arg(long, value_name = "CHAR")]
    decimal: Option<char>,
    /// Such as windows-1252 [default: UTF-8, or as a byte-order mark says]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// How a quote within quotes is written, or that fields are not quoted
    #[arg(long, value_name = "HOW", default_value = "double")]
    quoting: Quoting,
    /// The line that names the columns [default: the first that is not a title]
    #[arg(long, value_name = "N")]
    header_line: Option<u64>,
    /// What stands for a missing value [default: NA, NULL and the like]
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true)]
    null: Option<Vec<String>>,
    /// Such as %d/%m/%Y [default: as each column shows]
    #[arg(long, value_name = "FORMAT")]
    date_format: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct Running {
    /// Worker threads [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Peak resident memory, such as 512MiB [default: 1GiB, or half the container's limit if less]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_limit: Option<u64>,
    /// Where parsed CSV and spilled sums are kept while the command runs [default: the system's]
    #[arg(long, value_name = "DIR")]
    temp_dir: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Warnings {
    /// Make the warnings with these codes notes
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    pub allow: Vec<String>,
    /// Exit 1 on the warnings with these codes, and publish nothing
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    pub deny: Vec<String>,
}

/// A clap copy of one of the library's enums, which keeps clap out of the library's interface.
macro_rules! choices {
    ($name:ident: $($choice:ident),+) => {
        #[derive(Clone, Copy, ValueEnum)]
        enum $name {
            $($choice),+
        }

        impl From<$name> for crate::$name {
            fn from(choice: $name) -> Self {
                match choice {
                    $($name::$choice => Self::$choice),+
                }
            }
        }
    };
}

pub(super) use choices;

choices!(Quoting: Double, Backslash, None);

fn character(text: &str) -> Result<char, &'static str> {
    match text {
        "tab" | "\\t" => Ok('\t'),
        _ => text.parse().map_err(|_| "expected one character, or \"tab\""),
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "expected a size such as 512MiB or 4GiB")
}

impl From<Running> for Resources {
    fn from(running: Running) -> Self {
        let Running { threads, memory_limit, temp_dir, .. } = running;
        let mut resources = Self { threads, memory_limit, temp_dir, ..Self::default() };
        // SAFETY: inputs are not to be written during a run. If one shrinks all the same, the
        // handler in `process` ends the command before anything is published.
        unsafe { resources.map_files() };
        resources
    }
}

impl From<Input> for InputOptions {
    fn from(Input { filter, table_version, skip_bad_files, csv }: Input) -> Self {
        let mut options = Self { filter, table_version, skip_bad_files, ..Self::default() };
        options.csv.delimiter = csv.delimiter;
        options.csv.decimal = csv.decimal;
        options.csv.encoding = csv.encoding;
        options.csv.quoting = csv.quoting.into();
        options.csv.header_line = csv.header_line;
        options.csv.null = csv.null;
        options.csv.date_format = csv.date_format;
        options
    }
}
