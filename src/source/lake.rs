//! Every input's footer, read before any row is, and the columns that they have together.

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::new_empty_array;

use super::columns::{Column, Columns};
use super::fingerprint::Stamp;
use super::footer::{Footer, Format};
use super::heading::repeated;
use super::open_file::OpenFile;
use super::parquet::Template;
use super::tables::Deleted;
use super::{
    AT_ONCE, Access, Discovery, Folders, Found, Heading, Reading, Skipped, Snapshot, blank,
    in_order, note_stray_output, on_threads,
};
use crate::error::{Error, Result, counted, in_words, listed};
use crate::event::Observer;
use crate::filter::{Filters, Known};
use crate::warning::WarningCode;

pub struct Lake {
    pub(super) files: Vec<Entry>,
    pub(super) merged: Columns,
    pub(super) folders: Folders,
    /// Every column, in the type that holds its values in all the files.
    pub schema: Heading,
    /// The job's filters, which know the zone of each column.
    pub filters: Filters,
    /// The files that were left out because `predict` wrote them.
    pub stray_outputs: Vec<PathBuf>,
    /// The tables that [`Lake::find`] met.
    pub tables: Vec<Arc<Snapshot>>,
    template: Arc<Template>,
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
    template: Arc<Template>,
}

impl Entry {
    pub fn open(&self) -> Result<OpenFile> {
        let file = OpenFile::new(&self.found)?;
        self.stamp.expect(file.stamp, &self.found.path).map(|()| file)
    }

    pub fn footer(&self, file: &OpenFile, statistics: bool) -> Result<Arc<Footer>> {
        let read = || {
            Footer::read_as(self.format, &self.found, file, statistics, (u64::MAX, &self.template))
                .map(Arc::new)
        };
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
        let mut folders = Folders::of(&files, access);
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
            schema: Heading::default(),
            filters: access.spec.filters.clone(),
            stray_outputs: Vec::new(),
            tables: Vec::new(),
            template: Arc::default(),
        };
        let (mut held, mut headers, mut titled) = (0, HashSet::new(), Vec::new());
        let mut first_empty = None;
        let template = &lake.template.clone();
        let read = |found: &Found, room: u64| {
            access.check_stop()?;
            let file = OpenFile::new(found)?;
            Ok((file.stamp, Footer::read(found, &file, access, (room, template))?))
        };
        let share = |found: &Found| read(found, access.machine.room() / (2 * AT_ONCE as u64));
        on_threads(
            files,
            access.openers(files.iter()),
            |_| true,
            share,
            |found, shared| {
                // A footer that is too large to read beside others is read alone.
                let first = lake.files.first().map_or(0, |it| it.footer_bytes);
                let taken = first + access.machine.footer_room().min(held);
                let alone = || read(found, access.machine.room().saturating_sub(taken));
                let outcome = shared
                    .or_else(|error: Error| if error.is_outgrown() { alone() } else { Err(error) });
                let Some((stamp, mut footer)) = skipped.tolerate(outcome, observer)? else {
                    return Ok(());
                };
                if found.is_stray_output(footer.schema(), access) {
                    lake.stray_outputs.push(found.path.clone());
                    return Ok(());
                }
                if let Footer::Csv(header) = &mut footer {
                    titled.extend(header.has_title.then(|| found.path.clone()));
                    // Share one copy of the columns, as thousands of files may have the same ones.
                    headers.insert(header.columns.clone());
                    header.columns =
                        headers.get(&header.columns).unwrap_or(&header.columns).clone();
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
                lake.files.push(Entry {
                    found,
                    stamp,
                    format,
                    footer,
                    footer_bytes,
                    is_empty,
                    template: template.clone(),
                });
                Ok(())
            },
        )?;
        if !titled.is_empty() {
            observer(
                WarningCode::TitleLines
                    .says(format!(
                        "passing over lines above the header (see --header-line) in {}: {}",
                        counted(titled.len() as u64, "file"),
                        listed(titled)
                    ))
                    .into(),
            );
        }
        note_stray_output(&lake.stray_outputs, observer);
        if lake.files.iter().all(|file| file.found.validates) {
            return Err(Error::data(match lake.stray_outputs.is_empty() {
                true => "every input file is unreadable",
                false => "no input file is left but the output of predict",
            }));
        }
        if lake.files.iter().all(|file| file.is_empty || file.found.validates) {
            let Some((at, footer)) = first_empty else {
                return Err(lake.blame(Error::data("there are no rows, and no columns")));
            };
            lake.merged.add(at, &lake.files[at].found, &footer, &lake.folders);
        }
        lake.merged.settle(&access.wants);
        blank::discount(&mut lake.merged, &lake.files, access);
        lake.schema = lake.merged.heading();
        lake.check_filters()?;
        Ok(lake)
    }

    fn check_filters(&mut self) -> Result<()> {
        for name in self.filters.columns() {
            self.check_column(name).map_err(|error| match self.merged.column(name) {
                None => error.with_postscript(" (in a filter, text goes in single quotes)"),
                Some(_) => error,
            })?;
        }
        self.filters.adopt_zones(|name| self.schema.type_of(name).ok());
        let empty =
            |name: &str| Some(Known::Values(new_empty_array(self.schema.type_of(name).ok()?)));
        self.filters.outcome(0, &empty).map(drop).map_err(|error| self.blame(error))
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
            None => &self.columns()[self.schema.find(name).map_err(|it| self.blame(it))?],
        };
        if let Some(file) = column.repeated_in {
            return Err(repeated(name).in_file(&self.files[file].found.path));
        }
        if let Some((file, reason)) = &column.unusable {
            return Err(Error::data(reason).in_column(name).in_file(&self.files[*file].found.path));
        }
        let Err([first, later]) = column.data_type() else { return Ok(column) };
        let advice = if first.may_be_level() && later.may_be_level() {
            "; --categorical would read both as levels"
        } else {
            ""
        };
        let (here, there) = (in_words(&later.data_type), in_words(&first.data_type));
        let other = self.files[first.file].found.path.display();
        let error = Error::data(format!("holds {here} here, but {there} in {other}{advice}"));
        Err(error.in_column(name).in_file(&self.files[later.file].found.path))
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
