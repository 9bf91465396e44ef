//! The one error type, and the wording that errors share.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use arrow::datatypes::DataType;

use crate::outcome::Report;

/// The result of anything in this crate that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The options are out of range or contradict each other, whatever the data.
    Options,
    /// A file could not be found, read or written.
    Io,
    /// The data is damaged, or does not suit the job.
    Data,
    /// The job does not fit the memory limit, or has too many levels.
    Limit,
    /// The loss grew without bound.
    Diverged,
    /// A model file is damaged, or is from a later release.
    Model,
    /// Another run is training the same model.
    Locked,
    /// Training was told to stop, or ran out of time. The same call goes on from its checkpoint.
    Stopped,
    /// A fault in streamfit itself, and not in the data or the options.
    Internal,
}

/// A failure, with the file, row and column that it concerns where there is one.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    path: Option<PathBuf>,
    row: Option<u64>,
    /// The line at fault, in a CSV file that has yet to be cut into rows.
    line: Option<u64>,
    column: Option<String>,
    /// Whether the file can't be read at all, whatever the job.
    is_unreadable: bool,
    /// Whether the rows need more memory than was planned for them, which another plan may find.
    is_outgrown: bool,
    report: Option<Report>,
    source: Option<Cause>,
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

impl Error {
    /// Returns what kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the file or folder at fault.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// Returns the row at fault, counted from 1 in its file.
    pub fn row(&self) -> Option<u64> {
        self.0.row
    }

    /// Returns the line at fault, counted from 1, if the text of a CSV file could not be read.
    pub fn line(&self) -> Option<u64> {
        self.0.line
    }

    /// Returns the column at fault.
    pub fn column(&self) -> Option<&str> {
        self.0.column.as_deref()
    }

    /// Returns how far training had got, for an error of kind [`ErrorKind::Stopped`].
    pub fn report(&self) -> Option<&Report> {
        self.0.report.as_ref()
    }

    pub(crate) fn report_mut(&mut self) -> Option<&mut Report> {
        self.0.report.as_mut()
    }

    pub(crate) fn with_report(mut self, report: Report) -> Self {
        self.0.report = Some(report);
        self
    }

    pub(crate) fn with_postscript(mut self, text: &str) -> Self {
        self.0.message += text;
        self
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details {
            kind,
            message,
            path: None,
            row: None,
            line: None,
            column: None,
            is_unreadable: false,
            is_outgrown: false,
            report: None,
            source: None,
        }))
    }

    pub(crate) fn data(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    /// Returns the error for data that a library has refused.
    pub(crate) fn caused(cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        Self::data(&cause).with_source(cause)
    }

    pub(crate) fn io(path: &Path, doing: &str, cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        Self::new(ErrorKind::Io, format!("cannot {doing}: {cause}"))
            .in_file(path)
            .with_source(cause)
    }

    fn with_source(mut self, cause: Cause) -> Self {
        self.0.source = Some(cause);
        self
    }

    /// Returns the error for a memory limit that is too small `for_what`, which needs at least `bytes`.
    pub(crate) fn out_of_memory(for_what: &str, bytes: u64) -> Self {
        let least = bytes / (1 << 20) + 1;
        Self::new(
            ErrorKind::Limit,
            format!(
                "the memory limit is too small {for_what}; it needs --memory-limit {least}MiB at least"
            ),
        )
    }

    pub(crate) fn outgrown(mut self) -> Self {
        self.0.is_outgrown = true;
        self
    }

    /// Names the file of `cause`, unless the message does.
    pub(crate) fn blaming(self, cause: &Self) -> Self {
        match cause.path().filter(|it| !self.0.message.contains(&*it.to_string_lossy())) {
            Some(path) => self.in_file(path),
            None => self,
        }
    }

    pub(crate) fn is_outgrown(&self) -> bool {
        self.0.is_outgrown
    }

    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.0.path.get_or_insert_with(|| path.to_owned());
        self
    }

    /// Sets the row at fault. `index` counts from 0.
    pub(crate) fn at_row(mut self, index: u64) -> Self {
        self.0.row = Some(index + 1);
        self
    }

    pub(crate) fn at_line(mut self, line: u64) -> Self {
        self.0.line = Some(line);
        self
    }

    pub(crate) fn unreadable(mut self) -> Self {
        self.0.is_unreadable = true;
        self
    }

    /// Returns the file that `--skip-bad-files` would leave out.
    pub(crate) fn unreadable_file(&self) -> Option<&Path> {
        self.path().filter(|_| self.0.is_unreadable)
    }

    pub(crate) fn in_column(mut self, column: &str) -> Self {
        self.0.column = Some(column.to_owned());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = self.path() {
            write!(f, "{}: ", path.display())?;
        }
        if let Some(row) = self.row() {
            write!(f, "row {}: ", Count(row))?;
        }
        if let Some(line) = self.line() {
            write!(f, "line {}: ", Count(line))?;
        }
        if let Some(column) = self.column() {
            write!(f, "column {column:?} ")?;
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    /// Returns the failure beneath this one, such as a [`std::io::Error`]. The message has its text already.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|it| it as _)
    }
}

/// A count, which prints with commas between its thousands.
pub(crate) struct Count(pub u64);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0 / 1000, self.0 % 1000) {
            (0, units) => write!(f, "{units}"),
            (thousands, units) => write!(f, "{},{units:03}", Self(thousands)),
        }
    }
}

/// Returns a count with its noun, such as "1 row" or "1,207 rows".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", Count(count), if count == 1 { "" } else { "s" })
}

/// Returns the first few of `names`, quoted, and how many more there are.
pub(crate) fn listed<T: fmt::Debug>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 10;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(SHOWN).map(|name| format!("{name:?}")).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {} more", shown.join(", "), Count(more as u64)),
    }
}

/// Returns what a column of this type holds, in plain words such as "lists of integers".
pub(crate) fn in_words(data_type: &DataType) -> String {
    use DataType::{
        Boolean, Date32, Date64, Dictionary, Duration, FixedSizeList, Interval, LargeList,
        LargeListView, List, ListView, Map, Null, Struct, Time32, Time64, Timestamp,
    };
    let words = match data_type {
        Dictionary(_, values) => return in_words(values),
        FixedSizeList(item, size) => {
            return format!("lists of {size} {}", in_words(item.data_type()));
        }
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            return format!("lists of {}", in_words(item.data_type()));
        }
        Null => "nulls",
        Boolean => "booleans",
        Date32 | Date64 => "dates",
        Timestamp(..) => "timestamps",
        Time32(_) | Time64(_) => "times of day",
        Duration(_) | Interval(_) => "durations",
        Struct(_) => "structs",
        Map(..) => "maps",
        whole if whole.is_integer() => "integers",
        decimal if decimal.is_decimal() => "decimals",
        float if float.is_floating() => "floating-point numbers",
        text if text.is_string() => "text",
        nested if nested.is_nested() => "mixed values",
        _ => "raw bytes",
    };
    words.to_owned()
}

/// Runs `work`, and returns the message of its panic if it has one. The decoders of Parquet and
/// Arrow can panic on a damaged file.
pub(crate) fn caught<T>(work: impl FnOnce() -> T) -> std::result::Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no reason given").to_owned()
    })
}
