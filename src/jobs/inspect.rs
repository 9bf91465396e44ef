//! What the inputs hold, by their footers alone.

use std::path::PathBuf;

use serde::Serialize;

use crate::error::Result;
use crate::event::Event;
use crate::outcome::TableVersion;
use crate::source::{Access, Lake, Skipped, Use, Wants};
use crate::spec::{InspectOptions, Machine};

/// The outcome of [`inspect`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// Number of files that a job would open.
    pub files: usize,
    /// Total number of rows, or `None` if some files are CSV and would have to be parsed to count.
    pub rows: Option<u64>,
    /// Total size of the files as they are stored.
    pub bytes: u64,
    /// The columns, in the order in which they first appear.
    pub columns: Vec<InspectedColumn>,
    /// The columns that would make a job fail if it used them, each with the reason.
    pub conflicts: Vec<Conflict>,
    /// The files that were left out as unreadable.
    pub files_skipped: Vec<String>,
    /// The tables among the inputs, and the version of each that was read.
    pub tables: Vec<TableVersion>,
}

/// One column, across all the files.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InspectedColumn {
    /// The column's name. Field `b` of a struct `a` is named `a.b`.
    pub name: String,
    /// The Arrow type that holds the column's values in every file, if there is one.
    #[serde(rename = "type")]
    pub data_type: Option<String>,
    /// Whether the column comes from partition folders, or a table is partitioned by it.
    pub partition: bool,
    /// How many files have rows but not this column.
    pub files_lacking: usize,
}

/// A column that the files disagree about, or that one file has twice.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Conflict {
    /// The column's name.
    pub column: String,
    /// The files in which the conflict shows.
    pub files: Vec<PathBuf>,
    /// What is wrong, in words.
    pub message: String,
}

/// Reports the inputs' files, rows and columns, and the conflicts between their schemas.
pub fn inspect(options: &InspectOptions, mut on_event: impl FnMut(Event)) -> Result<Inspection> {
    let access = Access {
        spec: options.input.resolve(None)?,
        wants: Wants::new([], Use::Unread),
        machine: Machine::new(&options.resources),
        host: Default::default(),
        pins: Vec::new(),
    };
    Skipped::retrying(&access.spec, &mut on_event, |skipped, observer| {
        let lake = Lake::find(&options.inputs, &[], &access, skipped, observer)?;
        let paths = Vec::from_iter(lake.files().map(|file| &file.path));
        let columns = lake.columns().iter().map(|column| InspectedColumn {
            name: column.name.clone(),
            data_type: column.data_type().ok().map(|it| it.to_string()),
            partition: lake.is_partition(&column.name),
            files_lacking: lake.files_with_rows().saturating_sub(column.files),
        });
        let conflicts = lake.columns().iter().filter_map(|column| {
            let message = lake.check_column(&column.name).err()?.to_string();
            let at_odds = column.data_type().err().into_iter().flatten().map(|it| it.file);
            let files = at_odds.chain(column.repeated_in).map(|at| paths[at].clone()).collect();
            Some(Conflict { column: column.name.clone(), files, message })
        });
        Ok(Inspection {
            files: paths.len(),
            rows: lake.rows()?,
            bytes: lake.stored_bytes(),
            columns: columns.collect(),
            conflicts: conflicts.collect(),
            files_skipped: skipped.names(),
            tables: lake.tables.iter().map(|it| it.version()).collect(),
        })
    })
}
