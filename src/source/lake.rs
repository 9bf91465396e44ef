//! Every input's footer, read before any row is, and the columns that they have together.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::new_empty_array;
use arrow::datatypes::{DataType, Schema};

use super::columns::{Column, Columns};
use super::fingerprint::Stamp;
use super::footer::{Footer, Format};
use super::open_file::OpenFile;
use super::tables::Deleted;
use super::{
    Access, Discovery, Folders, Found, Reading, Skipped, Snapshot, find_column, in_order, repeated,
};
use crate::error::{Error, Result, counted, listed};
use crate::event::{Event, Observer};
use crate::filter::Known;

pub struct Lake {
    pub(super) files: Vec<Entry>,
    pub(super) merged: Columns,
    pub(super) folders: Folders,
    /// Every column, in the type that holds its values in all the files.
    pub schema: Schema,
    /// The tables that [`Lake::find`] met.
    pub tables: Vec<Arc<Snapshot>>,
}

#[derive(Clone)]
pub struct Entry {
    pub found: Found,
    pub stamp: Stamp,
    pub format: Format,
    /// The footer, if there was room to keep it. Otherwise it is reread on opening the file.
    pub footer: Option<Arc<Footer>>,
    pub footer_bytes: u64,
    pub is_empty: bool,
}

impl Entry {
    pub fn open(&self) -> Result<OpenFile> {
        let file = OpenFile::new(&self.found)?;
        self.stamp.expect(file.stamp, &self.found.path).map(|()| file)
    }

    pub fn footer(&self, file: &OpenFile, statistics: bool) -> Result<Arc<Footer>> {
        let read = || Footer::read_as(self.format, &self.found, file, statistics).map(Arc::new);
        self.footer.clone().map_or_else(read, Ok)
    }
}

impl Lake {
    /// Finds the input files, prunes them by their partition folders, and reads the rest's footers.
    pub fn find(
        inputs: &[std::path::PathBuf],
        outputs: &[std::path::PathBuf],
        access: &Access,
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<Self> {
        let mut discovery = Discovery::new(access);
        let mut files = discovery.find(inputs, outputs, observer)?;
        let folders = Folders::of(&files, access);
        files.retain(|file| !skipped.files.contains(&file.path));
        folders.prune(&mut files, access);
        Ok(Self {
            tables: discovery.tables(),
            ..Self::open(&files, folders, access, skipped, observer)?
        })
    }

    pub fn open(
        files: &[Found],
        folders: Folders,
        access: &Access,
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<Self> {
        let mut lake = Self {
            files: Vec::new(),
            merged: Columns::default(),
            folders,
            schema: Schema::empty(),
            tables: Vec::new(),
        };
        let (mut held, mut headers, mut remarks) = (0, HashSet::new(), Remarks::default());
        let mut first_empty = None;
        let read = |found: &Found| {
            access.check_stop()?;
            let file = OpenFile::new(found)?;
            Ok((file.stamp, Footer::read(found, &file, access)?))
        };
        in_order(files, Found::is_remote, read, |found, read| {
            let Some((stamp, mut footer)) = skipped.tolerate(read, observer)? else {
                return Ok(());
            };
            remarks.add(found, &footer);
            if let Footer::Csv(header) = &mut footer {
                // Share one copy of the columns, as thousands of files may have the same ones.
                headers.insert(header.columns.clone());
                header.columns = headers.get(&header.columns).unwrap_or(&header.columns).clone();
            }
            let (footer, at) = (Arc::new(footer), lake.files.len());
            let (format, footer_bytes, is_empty) =
                (footer.format(), footer.bytes(), footer.is_empty());
            // An empty file often has made-up types, so its schema counts only if no file has rows.
            if !is_empty {
                lake.merged.add(at, found, &footer, &lake.folders);
            } else if first_empty.is_none() && !footer.schema().fields().is_empty() {
                first_empty = Some((at, footer.clone()));
            }
            held += if at == 0 { 0 } else { footer_bytes };
            let is_kept = held <= access.machine.footer_room()
                || matches!(format, Format::Csv | Format::Frame);
            let (found, footer) = (found.clone(), is_kept.then_some(footer));
            lake.files.push(Entry { found, stamp, format, footer, footer_bytes, is_empty });
            Ok(())
        })?;
        remarks.tell(observer);
        if lake.files.iter().all(|file| file.found.validates) {
            return Err(Error::data("every input file is unreadable"));
        }
        if lake.files.iter().all(|file| file.is_empty || file.found.validates) {
            let Some((at, footer)) = first_empty else {
                return Err(lake.blame(Error::data("there are no rows, and no columns")));
            };
            lake.merged.add(at, &lake.files[at].found, &footer, &lake.folders);
        }
        lake.merged.settle(&access.wants);
        lake.schema = lake.merged.schema();
        lake.check_filters(access)?;
        Ok(lake)
    }

    fn check_filters(&self, access: &Access) -> Result<()> {
        for name in access.spec.filters.columns() {
            self.check_column(name).map_err(|error| match self.merged.column(name) {
                None => error.with_postscript(" (in a filter, text goes in single quotes)"),
                Some(_) => error,
            })?;
        }
        let empty = |name: &str| {
            Some(Known::Values(new_empty_array(
                self.schema.field_with_name(name).ok()?.data_type(),
            )))
        };
        access.spec.filters.outcome(0, &empty).map(drop).map_err(|error| self.blame(error))
    }

    pub fn files(&self) -> impl ExactSizeIterator<Item = &Found> + DoubleEndedIterator {
        self.files.iter().map(|file| &file.found)
    }

    pub fn all(&self) -> Range<usize> {
        0..self.files.len()
    }

    pub fn columns(&self) -> &[Column] {
        &self.merged.columns
    }

    /// Returns the number of files with rows, which are those whose schemas count.
    pub fn files_with_rows(&self) -> usize {
        self.files.iter().filter(|file| !file.is_empty).count()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.stamp.bytes).sum()
    }

    pub fn has(&self, name: &str) -> bool {
        self.merged.column(name).is_some()
    }

    /// Returns whether a column's values come from folders, or from a table's partitions.
    pub fn is_partition(&self, name: &str) -> bool {
        let mut members = self.files().filter_map(|it| it.member.as_ref());
        self.folders.named(name).is_some()
            || members.next_back().is_some_and(|it| it.is_partitioned_by(name))
    }

    /// Attributes `error` to a file that has the error's column, or else to the first file.
    pub fn blame(&self, error: Error) -> Error {
        let column = error.column().and_then(|name| self.merged.column(name));
        let sighting = column.and_then(|it| it.types.iter().find(|it| !it.data_type.is_null()));
        error.in_file(&self.files[sighting.map_or(0, |it| it.file)].found.path)
    }

    /// Returns the column `name`. Fails if it is absent, repeated, unusable or of clashing types.
    pub fn check_column(&self, name: &str) -> Result<&Column> {
        let column = match self.merged.column(name).filter(|column| column.name == name) {
            Some(column) => column,
            None => {
                &self.columns()[find_column(&self.schema, name).map_err(|it| self.blame(it))?]
            }
        };
        if let Some(file) = column.repeated_in {
            return Err(repeated(name).in_file(&self.files[file].found.path));
        }
        if let Some((file, reason)) = &column.unusable {
            return Err(Error::data(reason).in_column(name).in_file(&self.files[*file].found.path));
        }
        let Err([first, later]) = column.data_type() else { return Ok(column) };
        let advice =
            if column.is_inferred() { "; --categorical would read it as text in CSV" } else { "" };
        let (there, here) = ((&first.data_type, first.file), (&later.data_type, later.file));
        Err(self.at_odds(name, "has", here, there).with_postscript(advice))
    }

    /// Refuses levels that are booleans in one file and numbers in another, as true is not 1.
    pub fn check_spelling(&self, name: &str) -> Result<()> {
        let types = self.check_column(name)?.types.iter().filter(|it| !it.data_type.is_null());
        let mut types = types.map(|it| (&it.data_type, it.file));
        let Some(first) = types.next() else { return Ok(()) };
        let is_boolean = |(data_type, _): &(&DataType, usize)| **data_type == DataType::Boolean;
        let other = types.find(|it| is_boolean(it) != is_boolean(&first));
        other.map_or(Ok(()), |other| Err(self.at_odds(name, "has levels of", other, first)))
    }

    fn at_odds(
        &self,
        name: &str,
        has: &str,
        here: (&DataType, usize),
        there: (&DataType, usize),
    ) -> Error {
        let other = self.files[there.1].found.path.display();
        Error::data(format!("{has} type {} here, but type {} in {other}", here.0, there.0))
            .in_column(name)
            .in_file(&self.files[here.1].found.path)
    }

    /// Returns the number of live rows, or `None` if a CSV file would have to be parsed to find it.
    pub fn rows(&self) -> Result<Option<u64>> {
        let reading = Reading { batch_rows: 1, map_files: false };
        let count = |entry: &Entry| {
            let file = entry.open()?;
            let footer = entry.footer(&file, false)?;
            Ok(match footer.partitions(&entry.found, &file, &[], reading)? {
                Some(partitions) => {
                    let rows =
                        partitions.iter().fold(0, |all: u64, it| all.saturating_add(it.rows));
                    let deleted = Deleted::read(&entry.found, rows)?;
                    Some(deleted.map_or(Ok(rows), |it| {
                        it.count_live((&entry.found, &file), &footer, rows)
                    })?)
                }
                None => entry.is_empty.then_some(0),
            })
        };
        let mut total = Some(0u64);
        in_order(
            &self.files,
            |entry| entry.found.is_remote(),
            count,
            |_, rows: Result<_>| {
                total = total.zip(rows?).map(|(all, more)| all.saturating_add(more));
                Ok(())
            },
        )?;
        Ok(total)
    }
}

/// The files that need a warning, collected so that each warning is given once.
#[derive(Default)]
struct Remarks {
    titled: Vec<std::path::PathBuf>,
    unfinished: Vec<std::path::PathBuf>,
}

impl Remarks {
    fn add(&mut self, found: &Found, footer: &Footer) {
        match footer {
            Footer::Csv(header) if header.has_title => self.titled.push(found.path.clone()),
            Footer::Arrow(footer) if footer.is_unfinished => {
                self.unfinished.push(found.path.clone())
            }
            _ => {}
        }
    }

    fn tell(self, observer: Observer) {
        let titled = "passing over lines above the header (see --header-line) in";
        let unfinished = "rows may be lacking, as there is no end-of-stream mark in";
        for (remark, files) in [(titled, self.titled), (unfinished, self.unfinished)] {
            if !files.is_empty() {
                let count = counted(files.len() as u64, "file");
                observer(Event::Warning(format!("{remark} {count}: {}", listed(files))));
            }
        }
    }
}
