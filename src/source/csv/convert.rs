//! Parsing the CSV files into the spill in parallel, one block per thread at a time.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use arrow::datatypes::DataType;

use super::blocks::{Block, Blocks};
use super::infer::Kind;
use super::parse::{Failure, Merged, Parsed, Planned, Spilled, parse};
use super::room::Room;
use super::subtotals::Subtotals;
use super::totals::{self, LastRow, Place, Running, Tallies};
use super::{Header, NullWords, Spelling, cells};
use crate::error::{Error, Result, counted, listed};
use crate::event::{Event, Observer, Progress, Stage};
use crate::source::footer::Footer;
use crate::source::lake::Entry;
use crate::source::projection::{Origin, Projection, Wanted};
use crate::source::spill::Spill;
use crate::source::widen::widen;
use crate::source::{Access, Batches, Partition, Reading, Use, s3};
use crate::sync::lock;
use crate::warning::WarningCode;

/// The result of parsing one file. Columns are in the order of the file's projection.
pub struct Conversion {
    pub types: Vec<DataType>,
    blocks: Vec<Spilled>,
    /// The words that each column has, and that are null. They are spilled as text.
    pub null_words: Vec<NullWords>,
    /// How many rows were passed over as totals or subtotals.
    pub rows_of_totals: u64,
}

impl Conversion {
    pub fn partitions(&self) -> Vec<Partition> {
        let partition = |it: &Spilled| Partition {
            rows: it.rows,
            stream_bytes: 2 * it.extent.length,
            row_bytes: it.row_bytes.clone(),
        };
        self.blocks.iter().map(partition).collect()
    }

    /// Returns the batches of one block, leaving out its first `skip` rows.
    pub fn open(
        &self,
        spill: &Spill,
        (block, skip): (usize, u64),
        reading: Reading,
    ) -> Result<Batches> {
        spill.open(self.blocks[block].extent, skip, reading)
    }
}

enum Text {
    Unopened,
    /// An open file, and the number of its next block.
    Open(Box<Blocks>, usize),
    Done,
}

/// The rows of a file that are totals, and not data.
#[derive(Clone, Default)]
struct Totals {
    within: Subtotals,
    last: Option<Place>,
}

impl Totals {
    fn count(&self) -> u64 {
        self.within.count() as u64 + u64::from(self.last.is_some())
    }
}

struct Job<'a> {
    files: &'a [Entry],
    wanted: &'a [Wanted],
    spill: &'a Spill,
    access: &'a Access,
    room: Room,
    texts: Vec<Mutex<Text>>,
    /// For each file, its rows of totals, once those are known.
    totals: Vec<Totals>,
    /// Index of the first file that failed. No more blocks are read from it or from later files.
    failed: AtomicUsize,
}

/// A conversion for each file, or `None` if it is not CSV, and the spelling of each of the job's columns.
type Converted = (Vec<Option<Arc<Conversion>>>, Vec<Spelling>);

/// Parses the CSV files into `spill`.
pub fn convert(
    files: &[Entry],
    wanted: &[Wanted],
    spill: &Spill,
    access: &Access,
    observer: Observer,
) -> Result<Converted> {
    let texts = files.iter().map(|_| Mutex::new(Text::Unopened)).collect();
    let fetching =
        if files.iter().any(|it| it.found.is_remote()) { 4 * s3::AHEAD_BYTES } else { 0 };
    let (room, totals) =
        (Room::new(&access.machine, fetching), vec![Totals::default(); files.len()]);
    let mut job =
        Job { files, wanted, spill, access, room, texts, totals, failed: usize::MAX.into() };
    let mut merged = Vec::from_iter(files.iter().map(|_| Merged::default()));
    job.run(&mut merged, observer);
    // Only the whole of a file shows which rows are totals. It is then parsed again without those.
    for (file, merged) in merged.iter_mut().enumerate() {
        job.totals[file] = job
            .find_totals(file, merged, observer)
            .map_err(|it| it.in_file(&files[file].found.path))?;
        if job.totals[file].count() > 0 {
            (*merged, *lock(&job.texts[file])) = (Merged::default(), Text::Unopened);
        }
    }
    if job.totals.iter().any(|it| it.count() > 0) {
        job.run(&mut merged, observer);
    }
    job.finish(merged, observer)
}

fn header(entry: &Entry) -> Option<&Header> {
    if let Some(Footer::Csv(header)) = entry.footer.as_deref() { Some(header) } else { None }
}

impl<'a> Job<'a> {
    /// Parses every file that is still unopened.
    fn run(&self, merged: &mut [Merged], observer: Observer) {
        let (files, unclaimed) = (self.files, &AtomicUsize::new(0));
        let total_bytes: u64 =
            files.iter().filter(|it| header(it).is_some()).map(|it| it.stamp.bytes).sum();
        let (sender, results) = crossbeam_channel::bounded(64);
        std::thread::scope(|threads| {
            for _ in 0..self.room.threads {
                let sender = sender.clone();
                threads.spawn(move || {
                    // Each thread claims files of its own, and helps with the others when none is left.
                    let own = std::iter::repeat_with(|| unclaimed.fetch_add(1, Ordering::Relaxed));
                    for file in own.take_while(|&it| it < files.len()).chain(0..files.len()) {
                        while let Some(result) = self.parse_next(file) {
                            let _ = sender.send((file, result));
                        }
                    }
                });
            }
            drop(sender);
            let (mut rows, mut bytes) = (0, 0);
            for (file, (block, stored_bytes, parsed)) in results {
                (rows, bytes) =
                    (rows + parsed.as_ref().map_or(0, |it| it.spilled.rows), bytes + stored_bytes);
                merged[file].add(block, parsed);
                let total_rows =
                    rows.max((rows as f64 * total_bytes as f64 / bytes.max(1) as f64) as u64);
                observer(Event::Progress(Progress {
                    stage: Stage::Parsing,
                    rows,
                    total_rows,
                    loss: None,
                }));
            }
        });
    }

    fn plan(&self, file: usize, header: &'a Header) -> Vec<Planned<'a>> {
        let columns = &header.columns;
        let projection = Projection::new(self.wanted, &self.files[file].found, &columns.schema);
        let planned = projection.stored.iter().map(|node| node.path[0]).map(|at| {
            let (position, kind) = &columns.kinds[at];
            Planned {
                name: columns.schema.field(at).name(),
                position: *position,
                kind,
                wanted: usize::MAX,
            }
        });
        let mut plan = Vec::from_iter(planned);
        for (wanted, (column, origin)) in self.wanted.iter().zip(&projection.origins).enumerate() {
            let &Origin::Stored(at, _) = origin else { continue };
            plan[at].wanted = plan[at].wanted.min(wanted);
            if !column.data_type.is_null() && widen(&column.data_type, &DataType::Utf8).is_some() {
                plan[at].kind = &Kind::Text;
            }
        }
        plan
    }

    /// Parses a file's next block, if any. Returns the block's number, the stored bytes that were
    /// read for it, and the result.
    fn parse_next(
        &self,
        file: usize,
    ) -> Option<(usize, u64, std::result::Result<Parsed, Failure>)> {
        let header =
            header(&self.files[file]).filter(|_| file < self.failed.load(Ordering::Relaxed))?;
        let mut text = lock(&self.texts[file]);
        let (number, before) =
            if let Text::Open(blocks, next) = &*text { (*next, blocks.consumed()) } else { (0, 0) };
        let block = self.next_block(file, header, &mut text).transpose();
        let after = if let Text::Open(blocks, _) = &*text { blocks.consumed() } else { before };
        if !matches!(block, Some(Ok(_))) {
            *text = Text::Done;
        }
        drop(text);
        let parsed = block?.map_err(Failure::from).and_then(|block| {
            let plan = self.plan(file, header);
            let _share =
                self.room.take(&block, plan.len(), plan.iter().any(|it| *it.kind == Kind::Text))?;
            parse(&block, header, &plan, self.spill, self.access)
        });
        if parsed.as_ref().is_err_and(|it| !it.is_labelled) {
            self.failed.fetch_min(file, Ordering::Relaxed);
        }
        Some((number, after - before, parsed))
    }

    fn open(&self, entry: &Entry, header: &Header) -> Result<Blocks> {
        let mut blocks =
            Blocks::open(&entry.found, &entry.open()?, self.access, self.access.machine.room())?;
        blocks.skip_to_line(header.first_line).map(|()| blocks)
    }

    fn next_block(&self, file: usize, header: &Header, text: &mut Text) -> Result<Option<Block>> {
        if let Text::Unopened = text {
            *text = Text::Open(self.open(&self.files[file], header)?.into(), 0);
        }
        let Text::Open(blocks, next) = text else { return Ok(None) };
        self.access.check_stop()?;
        let mut block = blocks.next(header.dialect)?;
        block.iter_mut().for_each(|it| self.totals[file].within.remove(*next, it));
        if let Some((block, end)) =
            block.as_mut().zip(self.totals[file].last.filter(|it| it.block <= *next))
        {
            block.bytes.truncate(if end.block == *next { end.byte } else { 0 });
        }
        *next += 1;
        Ok(block)
    }

    /// Returns the file's rows of totals. If it has none, this fails if the file did.
    fn find_totals(&self, file: usize, merged: &mut Merged, observer: Observer) -> Result<Totals> {
        let entry = &self.files[file];
        let Some(header) = header(entry) else { return Ok(Totals::default()) };
        // Check for a changed file first, since its parse errors would mislead.
        entry.stamp.check(&entry.found)?;
        let running = Vec::from_iter(merged.seen.iter().map(|it| it.running));
        let is_at_label = merged.failure.as_ref().map(|it| it.is_labelled);
        let used = Vec::from_iter(self.plan(file, header).iter().map(|it| it.position));
        let tallies = Tallies::new(header, &used, &self.access.spec.csv);
        let within = match is_at_label.unwrap_or(merged.has_label) {
            true => Subtotals::find(self.open(entry, header)?, &tallies, self.access)?,
            false => Subtotals::default(),
        };
        let last = match is_at_label
            .unwrap_or(merged.ends_in_label || Running::suggest_totals(&running))
            || within.count() > 0
        {
            true => totals::last_row(self.open(entry, header)?, tallies, &within, self.access)?,
            false => LastRow::Data,
        };
        let found = Totals {
            within,
            last: if let LastRow::Totals(place) = last { Some(place) } else { None },
        };
        if let Some(line) =
            found.within.other_line.filter(|&line| found.last.is_none_or(|it| line < it.line))
        {
            let problem = "the file has subtotals, and this row is labelled like one but is no sum of the rows since the last; remove the rows of totals";
            return Err(Error::data(problem).at_line(line));
        }
        match (merged.failure.take(), last) {
            _ if found.count() > 0 => {}
            (Some(failure), _) => return Err(failure.error),
            (None, LastRow::Labelled) => {
                let path = entry.found.path.display();
                let warning = format!(
                    "{path}: the last row looks like a total, but its numbers are not their columns' sums, so it is read as data"
                );
                observer(WarningCode::DoubtfulTotal.says(warning).into());
            }
            (None, _) => {}
        }
        Ok(found)
    }

    fn finish(&self, mut merged: Vec<Merged>, observer: Observer) -> Result<Converted> {
        let plan = |file: usize| header(&self.files[file]).map(|header| self.plan(file, header));
        let (mut spellings, mut amounts) =
            (vec![Spelling::default(); self.wanted.len()], BTreeMap::new());
        for (file, merged) in merged.iter_mut().enumerate() {
            let path = &self.files[file].found.path;
            merged.failure.take().map_or(Ok(()), |it| Err(it.error.in_file(path)))?;
            for (&Planned { name, wanted, .. }, seen) in
                plan(file).iter().flatten().zip(&merged.seen)
            {
                spellings[wanted].merge(&seen.spelling);
                if self.access.wants.of(name) != Use::Typed {
                    continue;
                }
                if let Some((line, word)) =
                    seen.first_word.as_ref().filter(|_| seen.is_mostly_numbers())
                {
                    return Err(Error::data(cells::stray(word, "mostly numbers"))
                        .in_column(name)
                        .at_line(*line)
                        .in_file(path));
                }
                if seen.is_mostly_amounts() {
                    amounts.entry(name).or_insert(path);
                }
            }
        }
        for (name, path) in amounts {
            observer(WarningCode::NumberWithUnit.says(format!(
                "{}: column {name:?} looks like numbers with a unit, and is read as levels; remove the \
                 unit, or name it in --categorical",
                path.display()
            )).about([name]).into());
        }
        self.warn_of_rows(&merged, observer);
        for (spelling, Wanted { name, .. }) in spellings.iter_mut().zip(self.wanted) {
            let guide = self.access.wants.guide(name);
            spelling.settle(guide);
            let known = guide
                .filter(|it| it.nulls != NullWords::ALL)
                .map_or(NullWords::QUOTES, |it| it.nulls | NullWords::QUOTES);
            if let count @ 1.. = spelling.count(spelling.nulls & !known) {
                let count = counted(count, "word");
                observer(WarningCode::NullWords.says(format!(
                    "column {name:?}: read {count} such as NA as missing; --null '' keeps them as text"
                )).about([name]).into());
            }
        }
        let conversions =
            merged.into_iter().enumerate().map(|(file, Merged { blocks, mut types, seen, .. })| {
                let plan = plan(file)?;
                types.resize(plan.len(), DataType::Null);
                let null_words = plan
                    .iter()
                    .zip(&seen)
                    .map(|(it, seen)| spellings[it.wanted].nulls & seen.spelling.met());
                Some(Arc::new(Conversion {
                    types,
                    blocks,
                    null_words: null_words.collect(),
                    rows_of_totals: self.totals[file].count(),
                }))
            });
        Ok((conversions.collect(), spellings))
    }

    fn warn_of_rows(&self, merged: &[Merged], observer: Observer) {
        let paths = self.files.iter().map(|it| &it.found.path);
        let mut warn = |code: WarningCode, message: String| observer(code.says(message).into());
        for (path, line) in
            paths.clone().zip(merged).filter_map(|(path, it)| Some((path, it.swallowing?)))
        {
            warn(
                WarningCode::StrayQuotes,
                format!(
                    "{}: line {line}: the text between two quotes looks like rows, and is read as one \
                 field; if the quotes are stray, give --quoting none",
                    path.display()
                ),
            );
        }
        if let rows @ 1.. = merged.iter().map(|it| it.empty_rows).sum() {
            let files = paths.clone().zip(merged).filter(|it| it.1.empty_rows > 0).map(|it| it.0);
            warn(
                WarningCode::EmptyRows,
                format!("passed over {} with no value in {}", counted(rows, "row"), listed(files)),
            );
        }
        let firsts = paths.zip(&self.totals).filter_map(|(path, it)| {
            let line = it.within.first_line.or(it.last.map(|it| it.line))?;
            Some(format!(
                "{}, {} {line}",
                path.display(),
                if it.count() > 1 { "from line" } else { "line" }
            ))
        });
        if let rows @ 1.. = self.totals.iter().map(Totals::count).sum() {
            warn(
                WarningCode::TotalsRow,
                format!("passed over {} of totals: {}", counted(rows, "row"), listed(firsts)),
            );
        }
    }
}
