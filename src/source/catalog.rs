//! A plan for reading some of a lake's columns: every file's partitions, the filter outcome of each
//! partition, and the memory needed to read them.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard};

use arrow::array::new_null_array;
use arrow::datatypes::DataType;

use super::csv::{self, Conversion};
use super::footer::Format;
use super::lake::Entry;
use super::projection::{Origin, Projection, Wanted, repeat};
use super::sizes::{Load, Sizes};
use super::spill::Spill;
use super::widen::widen;
use super::{AT_ONCE, Access, Found, Lake, Partition, Reading, in_order, on_threads, s3, tables};
use crate::error::{Error, Result, counted, listed};
use crate::event::Observer;
use crate::filter::{FilterOutcome, Filters, Known};
use crate::paths::resolved;
use crate::sync::lock;
use crate::warning::WarningCode;

/// More rows than any run would finish. A larger row count must come from a damaged footer.
const MAX_ROWS: u64 = 1 << 40;
/// A chunk, which is read at one call, has up to this many batches.
pub const CHUNK_BATCHES: u64 = 8;
/// Upper bound on the size of one value: no Arrow string is longer.
const MAX_VALUE_BYTES: u64 = 1 << 31;

pub struct SourceFile {
    pub(super) entry: Entry,
    /// The file's range of rows, numbered across all files.
    pub rows: Range<u64>,
    /// For each partition, the row at which it ends and its filter outcome.
    pub(super) partitions: Vec<(u64, FilterOutcome)>,
    /// For a CSV file, what it was parsed into.
    pub(super) conversion: Option<Arc<Conversion>>,
    pub(super) was_read: AtomicBool,
    /// The places of the job's columns that the file does not have.
    absent: Vec<usize>,
}

impl SourceFile {
    pub fn found(&self) -> &Found {
        &self.entry.found
    }

    pub fn is_text(&self) -> bool {
        self.entry.format == Format::Csv
    }

    pub fn lacks(&self, column: usize) -> bool {
        self.absent.binary_search(&column).is_ok()
    }

    /// Returns the words that are null in each column that is read from a CSV file.
    pub fn null_words(&self) -> &[super::NullWords] {
        self.conversion.as_ref().map_or(&[], |it| &it.null_words)
    }

    pub fn stamp(&self) -> super::fingerprint::Stamp {
        self.entry.stamp
    }

    pub fn partitions(&self) -> impl Iterator<Item = (Range<u64>, FilterOutcome)> {
        let starts = std::iter::once(self.rows.start).chain(self.partitions.iter().map(|it| it.0));
        starts.zip(&self.partitions).map(|(start, &(end, outcome))| (start..end, outcome))
    }
}

pub struct Catalog {
    pub files: Vec<SourceFile>,
    /// The `handed_on` columns that the job receives, followed by those that the filters read.
    pub(super) columns: Vec<Wanted>,
    pub(super) handed_on: usize,
    /// The columns that are copied to an output, in which a word such as `NA` is kept as it was written.
    pub verbatim: Range<usize>,
    pub filters: Filters,
    pub(super) spill: Option<Spill>,
    pub reading: Reading,
    /// Rows in the partitions that are read. `pruned_rows` counts those that the filters rule out.
    pub rows: u64,
    pub pruned_rows: u64,
    /// For each column, the indices of the files that lack it.
    absences: Vec<Vec<usize>>,
    /// The sizes that the job's memory is planned for, and the largest that any cursor has met.
    planned: RwLock<Sizes>,
    pub(super) measured: Mutex<Sizes>,
    /// The most that a cursor holds for a file's footer, its deletes and what is fetched ahead.
    file_bytes: u64,
    /// Whether rows are filtered one by one in any partition.
    is_sifted: bool,
    /// For each column, the size of all its values, and whether the job spells out its dictionaries.
    totals: Vec<u64>,
    pub(super) is_spelt_out: Vec<bool>,
    /// The memory that the limit leaves to the job.
    pub(super) room: u64,
    /// For each column, what its text showed in the CSV files.
    pub spellings: Vec<csv::Spelling>,
    /// Whether in any file going back to a row means decoding it again.
    pub is_slow_to_reread: bool,
    /// Memory for the first file's footer, which is always kept, plus the largest other footer.
    pub least_footer_bytes: u64,
    /// Total memory of all the footers but the first, whether or not they are kept.
    pub footer_bytes: u64,
}

impl Catalog {
    /// Plans the reading of `columns` from a range of the lake's files. CSV files are parsed now.
    pub fn open(
        lake: &Lake,
        files: Range<usize>,
        columns: &[String],
        batch_rows: usize,
        access: &Access,
        observer: Observer,
    ) -> Result<Self> {
        let (entries, names) =
            (&lake.files[files], columns.iter().chain(access.spec.filters.columns()));
        let wanted = names.map(|name| Wanted::new(name, lake)).collect::<Result<Vec<_>>>()?;
        let others = || entries.iter().skip(1).map(|entry| entry.footer_bytes);
        let mut catalog = Self {
            files: Vec::with_capacity(entries.len()),
            absences: Vec::new(),
            totals: Vec::new(),
            is_spelt_out: vec![false; wanted.len()],
            spellings: Vec::new(),
            room: access.machine.room(),
            columns: wanted,
            handed_on: columns.len(),
            verbatim: 0..0,
            filters: lake.filters.clone(),
            spill: None,
            reading: Reading { batch_rows, map_files: access.machine.maps_files },
            rows: 0,
            pruned_rows: 0,
            planned: RwLock::default(),
            measured: Mutex::default(),
            file_bytes: 0,
            is_sifted: false,
            is_slow_to_reread: entries.iter().any(|entry| entry.format.is_slow_to_reread()),
            least_footer_bytes: entries[0].footer_bytes + others().max().unwrap_or(0),
            footer_bytes: others().sum(),
        };
        let mut conversions = vec![None; entries.len()];
        if entries.iter().any(|entry| entry.format == Format::Csv) {
            let spill = catalog.spill.insert(Spill::new(&access.machine.temp_dir)?);
            (conversions, catalog.spellings) =
                csv::convert(entries, &catalog.columns, spill, access, observer)?;
        }
        let spilled = entries
            .iter()
            .map(|it| it.found.spilled_bytes())
            .chain(catalog.spill.as_ref().map(Spill::bytes));
        access.machine.remark_on_spill(spilled.sum(), observer);
        catalog.plan_all(entries.iter().cloned().zip(conversions).collect(), access)?;
        Ok(catalog)
    }

    /// Plans the same files again, for batches of another size.
    pub fn rebatch(&mut self, batch_rows: usize, access: &Access) -> Result<()> {
        self.reading.batch_rows = batch_rows;
        let files = std::mem::take(&mut self.files);
        self.plan_all(files.into_iter().map(|it| (it.entry, it.conversion)).collect(), access)
    }

    fn plan_all(
        &mut self,
        files: Vec<(Entry, Option<Arc<Conversion>>)>,
        access: &Access,
    ) -> Result<()> {
        let count = self.columns.len();
        (self.rows, self.pruned_rows, self.absences, self.totals) =
            (0, 0, vec![Vec::new(); count], vec![0; count]);
        *lock(&self.measured) = Sizes { loads: vec![Load::default(); count], ..Sizes::default() };
        let is_fetched_with_others = |(entry, _): &(Entry, _)| {
            entry.footer.is_some()
                || entry.footer_bytes < access.machine.room() / (2 * AT_ONCE as u64)
        };
        let openers = access.openers(files.iter().map(|it| &it.0.found));
        let mut files = files.into_iter().peekable();
        while files.peek().is_some() {
            let (group, mut plans) = (Vec::from_iter(files.by_ref().take(256)), Vec::new());
            let plan = |(entry, conversion): &(Entry, Option<Arc<Conversion>>)| {
                access.check_stop().and_then(|()| self.plan(entry, conversion.as_deref()))
            };
            on_threads(&group, openers, is_fetched_with_others, plan, |_, plan: Result<_>| {
                plan.map(|plan| plans.push(plan))
            })?;
            for ((entry, conversion), plan) in group.into_iter().zip(plans) {
                self.add(entry, plan, conversion)?;
            }
        }
        for (load, &total) in lock(&self.measured).loads.iter_mut().zip(&self.totals) {
            load.chunk = load.chunk.min(total);
        }
        self.plan_for(&lock(&self.measured));
        Ok(())
    }

    /// Plans for the sizes that the cursors have met. The job's memory must then be shared out again.
    pub fn adopt_measures(&self) {
        self.plan_for(&Sizes { is_uneven: true, ..lock(&self.measured).clone() });
    }

    fn plan_for(&self, sizes: &Sizes) {
        self.planned.write().unwrap_or_else(|it| it.into_inner()).clone_from(sizes);
    }

    /// Records that the words and tags of a chunk take `bytes`, which is more than was planned, and returns the error for that.
    pub fn outgrown_by_sets(&self, file: &SourceFile, bytes: u64) -> Error {
        let mut sizes = lock(&self.measured);
        // The chunk has further to go.
        sizes.sets = sizes.sets.max(bytes + bytes / 2);
        super::gauge::outgrown(file.found(), bytes)
    }

    pub fn sizes(&self) -> RwLockReadGuard<'_, Sizes> {
        self.planned.read().unwrap_or_else(|it| it.into_inner())
    }

    /// Returns the most memory that one cursor holds.
    pub fn stream_bytes(&self) -> u64 {
        let sizes = self.sizes();
        // Filtering row by row needs a copy of the kept rows, and scratch space for predicates.
        let sifting = || {
            2 * sizes.loads.iter().map(|it| it.batch).sum::<u64>()
                + 64 * self.rows.min(self.reading.batch_rows as u64)
        };
        sizes.decoding.saturating_add(self.file_bytes + if self.is_sifted { sifting() } else { 0 })
    }

    /// Returns the likely size of all the values of a column.
    pub fn total_bytes(&self, column: usize) -> u64 {
        self.totals[column]
    }

    /// Records that the job gives each row of a column its own copy of a value that a dictionary shares.
    pub fn spell_out(&mut self, column: usize) {
        self.is_spelt_out[column] = true;
    }

    fn plan(&self, entry: &Entry, conversion: Option<&Conversion>) -> Result<Plan> {
        let (file, found) = (entry.open()?, &entry.found);
        let footer = entry.footer(&file, self.columns.len() > self.handed_on)?;
        let projection = Projection::new(&self.columns, found, footer.schema());
        let partitions = footer.partitions(found, &file, &projection.stored, self.reading)?;
        let partitions =
            partitions.or_else(|| conversion.map(Conversion::partitions)).unwrap_or_default();
        let count = partitions.len();
        let known = |name: &str| match &projection.origins[self.filter_column(name)?] {
            Origin::Constant(value) => repeat(value, count).ok().map(Known::Values),
            Origin::Absent => Some(Known::Values(new_null_array(&DataType::Null, count))),
            &Origin::Stored(at, tables::Conversion::None) => footer.bounds(&projection.stored[at]),
            Origin::Stored(..) => None,
        };
        let outcome = match found.validates {
            true => vec![FilterOutcome::VALIDATES; count],
            // If the statistics can't be used, prune nothing. Any other error will recur when the
            // rows themselves are filtered.
            false => self
                .filters
                .outcome(count, &known)
                .or_else(|_| self.filters.outcome(count, &|_| None))?,
        };
        Ok(Plan {
            origins: projection.origins,
            partitions: partitions.into_iter().zip(outcome).collect(),
        })
    }

    pub(super) fn filter_column(&self, name: &str) -> Option<usize> {
        (self.handed_on..self.columns.len()).find(|&at| self.columns[at].name == name)
    }

    fn add(&mut self, entry: Entry, plan: Plan, conversion: Option<Arc<Conversion>>) -> Result<()> {
        let start = self.rows + self.pruned_rows;
        let (mut end, mut partitions) = (start, Vec::with_capacity(plan.partitions.len()));
        let file_rows =
            plan.partitions.iter().fold(0, |all: u64, it| all.saturating_add(it.0.rows));
        for (partition, outcome) in &plan.partitions {
            end = end.saturating_add(partition.rows);
            if end > MAX_ROWS {
                let problem = "the inputs declare more than 2^40 rows";
                return Err(Error::data(problem).unreadable().in_file(&entry.found.path));
            }
            partitions.push((end, *outcome));
            match *outcome {
                FilterOutcome::DROPPED => self.pruned_rows += partition.rows,
                _ => self.allow_for(&entry, (partition, file_rows), *outcome, &plan.origins),
            }
        }
        let used = if entry.found.validates { self.handed_on } else { self.columns.len() };
        for (at, origin) in plan.origins[..used].iter().enumerate() {
            match (origin, &conversion) {
                (Origin::Absent, _) if end > start => self.absences[at].push(self.files.len()),
                (&Origin::Stored(stored, _), Some(conversion)) => {
                    let known = &mut self.columns[at].data_type;
                    *known = widen(known, &conversion.types[stored]).unwrap_or(known.clone());
                }
                _ => {}
            }
        }
        let was_read = conversion.is_some().into();
        let absent =
            (0..used).filter(|&at| self.absences[at].last() == Some(&self.files.len())).collect();
        self.files.push(SourceFile {
            entry,
            rows: start..end,
            partitions,
            conversion,
            was_read,
            absent,
        });
        Ok(())
    }

    fn allow_for(
        &mut self,
        entry: &Entry,
        (partition, file_rows): (&Partition, u64),
        outcome: FilterOutcome,
        origins: &[Origin],
    ) {
        self.rows += partition.rows;
        let (mut sizes, batch_rows) = (lock(&self.measured), self.reading.batch_rows as u64);
        for ((load, total), origin) in sizes.loads.iter_mut().zip(&mut self.totals).zip(origins) {
            let bytes = match origin {
                &Origin::Stored(at, _) => partition.row_bytes[at].min(MAX_VALUE_BYTES),
                Origin::Constant(value) => {
                    value.to_data().get_slice_memory_size().unwrap_or(0) as u64 + 8
                }
                Origin::Absent => 8,
            };
            load.batch = load.batch.max(bytes * partition.rows.min(batch_rows));
            load.chunk = load.chunk.max(bytes * batch_rows * CHUNK_BATCHES);
            *total = total.saturating_add(bytes.saturating_mul(partition.rows)).min(1 << 50);
        }
        let deletes =
            entry.found.member.as_ref().filter(|it| it.has_deletes()).map(|it| &it.deletes);
        let held = [
            if entry.footer.is_none() { entry.footer_bytes } else { 0 },
            deletes.map_or(0, |it| it.scratch_bytes + file_rows / 4),
            if entry.found.is_remote() { s3::AHEAD_BYTES } else { 0 },
        ];
        self.file_bytes = self.file_bytes.max(held.into_iter().sum());
        self.is_sifted |= !outcome.is_settled() || deletes.is_some();
        if partition.stream_bytes > sizes.decoding {
            (sizes.decoding, sizes.hungriest) = (partition.stream_bytes, entry.found.path.clone());
        }
    }

    /// Returns the type that holds the values of one of the job's columns in every file.
    pub fn data_type(&self, column: usize) -> &DataType {
        &self.columns[column].data_type
    }

    /// Warns of columns that some files lack, or fails if `is_needed` is true of such a column.
    /// Nothing is said of the column `spared`.
    pub fn check_absences(
        &self,
        is_needed: impl Fn(&str) -> bool,
        spared: Option<&str>,
        observer: Observer,
    ) -> Result<()> {
        let (mut groups, mut places) = (Vec::<(&Vec<usize>, Vec<&str>)>::new(), HashMap::new());
        let mut named = std::collections::HashSet::new();
        for (column, files) in self
            .columns
            .iter()
            .zip(&self.absences)
            .filter(|it| !it.1.is_empty() && Some(&*it.0.name) != spared)
        {
            if is_needed(&column.name) {
                let error =
                    Error::data("is in other files but not in this one, and cannot be missing");
                return Err(error
                    .in_column(&column.name)
                    .in_file(&self.files[files[0]].found().path));
            }
            let at = *places.entry(files).or_insert(groups.len());
            groups.extend((at == groups.len()).then_some((files, Vec::new())));
            groups[at].1.extend(named.insert((at, &column.name)).then_some(&*column.name));
        }
        for (files, names) in groups {
            observer(
                WarningCode::AbsentColumn
                    .says(format!(
                        "{} {} absent from {}, and so missing there: {}",
                        listed(&names),
                        if names.len() == 1 { "is" } else { "are" },
                        counted(files.len() as u64, "file"),
                        listed(files.iter().map(|&at| &self.files[at].found().path)),
                    ))
                    .about(&names)
                    .affecting(files.len() as u64, self.files.len() as u64)
                    .into(),
            );
        }
        Ok(())
    }

    /// Returns how each partition folder among the job's columns is read, which depends on all the files.
    pub fn folder_readings(&self) -> Vec<(&str, String, bool)> {
        let folders = self.columns[..self.handed_on].iter().filter_map(|it| it.folder.as_ref());
        folders.map(|it| (&*it.name, it.data_type.to_string(), it.gives_way)).collect()
    }

    /// Returns how many rows of CSV files were passed over as totals.
    pub fn rows_of_totals(&self) -> u64 {
        self.files.iter().flat_map(|it| &it.conversion).map(|it| it.rows_of_totals).sum()
    }

    /// Returns the number of files from which rows have been decoded.
    pub fn files_read(&self) -> usize {
        self.files.iter().filter(|file| file.was_read.load(Ordering::Relaxed)).count()
    }

    /// Fails if a file has been written or removed since its footer was read. Every read from S3
    /// makes that check itself, so S3 objects are checked here only if `at_last` is set. A table's
    /// files never change, and it does no harm if they are vacuumed once they have been read.
    pub fn check_unchanged(&self, at_last: bool) -> Result<()> {
        let is_asked = |file: &SourceFile| {
            at_last && file.found().is_remote() && file.found().member.is_none()
        };
        let check = |file: &SourceFile| match &file.found().object {
            _ if file.found().member.is_some() => Ok(()),
            Some(object) if at_last => object.check().map_err(|it| it.in_file(&file.found().path)),
            _ => file.stamp().check(file.found()),
        };
        in_order(&self.files, is_asked, check, |_, result| result)
    }

    /// Returns a hash of what a table's log adds to the bytes of `file`, or `None` if it is in no table.
    pub fn meaning_in_table(&self, file: &SourceFile) -> Option<u64> {
        let is_settled = file.partitions.iter().all(|it| it.1.is_settled());
        let read = if is_settled { &self.columns[..self.handed_on] } else { &self.columns };
        Some(file.found().member.as_ref()?.meaning(read.iter().map(|it| it.name.as_str())))
    }

    pub fn place_of(&self, file: &SourceFile) -> usize {
        self.files.partition_point(|it| it.rows.end <= file.rows.start)
    }

    pub fn has_file(&self, path: &Path) -> bool {
        let path = resolved(path);
        self.files.iter().any(|it| it.found().identity() == path)
    }

    /// Estimates the memory of the file and partition lists and the S3 client, but not of footers.
    pub fn bytes(&self) -> u64 {
        let bytes = |file: &SourceFile| {
            let names = 2 * file.found().path.as_os_str().len() + file.found().name.len();
            3 * (size_of::<SourceFile>() + names) + 64 * file.partitions.len()
        };
        let is_remote = self.files.iter().any(|file| file.found().is_remote());
        let tables = self.files.iter().filter_map(|it| Some(&it.found().member.as_ref()?.table));
        let tables = HashMap::<_, _>::from_iter(tables.map(|it| (Arc::as_ptr(it), it.bytes())));
        let absences = 16 * self.absences.iter().map(Vec::len).sum::<usize>();
        (self.files.iter().map(bytes).sum::<usize>() + absences) as u64
            + tables.values().sum::<u64>()
            + u64::from(is_remote) * s3::CLIENT_BYTES
    }
}

struct Plan {
    origins: Vec<Origin>,
    partitions: Vec<(Partition, FilterOutcome)>,
}
