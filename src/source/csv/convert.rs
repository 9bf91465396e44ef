//! Parsing the CSV files into the spill in parallel, one block per thread at a time.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};

use super::blocks::{Block, Blocks, Records, lines_in};
use super::builder::Builder;
use super::infer::Kind;
use super::seen::Seen;
use super::{Header, cells};
use crate::error::{Error, Result, counted, listed};
use crate::event::{Event, Observer, Progress, Stage};
use crate::source::footer::Footer;
use crate::source::lake::Entry;
use crate::source::projection::{Origin, Projection, Wanted};
use crate::source::spill::{Extent, Spill};
use crate::source::widen::widen;
use crate::source::{Access, Partition, Use, s3};
use crate::sync::lock;

/// Memory per thread for a block's text, its arrays and their IPC encoding, in the worst case of
/// very short fields.
const THREAD_BYTES: u64 = 40 << 20;

/// The result of parsing one file. Columns are in the order of the file's projection.
#[derive(Default)]
pub struct Conversion {
    pub types: Vec<DataType>,
    /// Row count and spill location of each block that has rows.
    blocks: Vec<(u64, Extent)>,
    row_bytes: Vec<u64>,
}

impl Conversion {
    pub fn partitions(&self) -> Vec<Partition> {
        let partition = |&(rows, extent): &(u64, Extent)| Partition {
            rows,
            stream_bytes: 2 * extent.length,
            row_bytes: self.row_bytes.clone(),
        };
        self.blocks.iter().map(partition).collect()
    }

    pub fn extents(&self) -> Vec<Extent> {
        self.blocks.iter().map(|block| block.1).collect()
    }
}

/// The columns to parse in one file: each one's name there, its position in a row, and its kind.
type Plan<'a> = Vec<(&'a str, usize, &'a Kind)>;

enum Text {
    Unopened,
    /// An open file, and the number of its next block.
    Open(Box<Blocks>, usize),
    Done,
}

struct Parsed {
    rows: u64,
    extent: Extent,
    columns: Vec<(DataType, u64, Seen)>,
    empty_rows: u64,
    /// Whether the block's last row starts with a word such as "total".
    ends_in_total: bool,
    /// See [`Records::swallowing`].
    swallowing: Option<u64>,
}

struct Job<'a> {
    files: &'a [Entry],
    wanted: &'a [Wanted],
    spill: &'a Spill,
    access: &'a Access,
    texts: Vec<Mutex<Text>>,
    /// Index of the first file that failed. No more blocks are read from it or from later files.
    failed: AtomicUsize,
}

/// Parses the CSV files into `spill`. Returns a conversion for each file, or `None` if not CSV.
pub fn convert(
    files: &[Entry],
    wanted: &[Wanted],
    spill: &Spill,
    access: &Access,
    observer: Observer,
) -> Result<Vec<Option<Conversion>>> {
    let texts = files.iter().map(|_| Mutex::new(Text::Unopened)).collect();
    let job = Job { files, wanted, spill, access, texts, failed: usize::MAX.into() };
    let remote = if files.iter().any(|it| it.found.is_remote()) { 4 * s3::AHEAD_BYTES } else { 0 };
    let fitting = access.machine.memory_limit * 3 / 4 / (THREAD_BYTES + remote);
    let total_bytes: u64 =
        files.iter().filter(|it| header(it).is_some()).map(|it| it.stamp.bytes).sum();

    let mut merged = Vec::from_iter(files.iter().map(|_| Merged::default()));
    let (unclaimed, (sender, results)) = (AtomicUsize::new(0), crossbeam_channel::bounded(64));
    std::thread::scope(|threads| {
        for _ in 0..access.machine.threads.min(fitting).max(1) {
            let (job, unclaimed, sender) = (&job, &unclaimed, sender.clone());
            threads.spawn(move || {
                // Each thread claims files of its own, and helps with the others when none is left.
                let own = std::iter::repeat_with(|| unclaimed.fetch_add(1, Ordering::Relaxed));
                for file in own.take_while(|&it| it < files.len()).chain(0..files.len()) {
                    while let Some(result) = job.parse_next(file) {
                        let _ = sender.send((file, result));
                    }
                }
            });
        }
        drop(sender);
        let (mut rows, mut bytes) = (0, 0);
        for (file, (block, stored_bytes, parsed)) in results {
            (rows, bytes) = (rows + parsed.as_ref().map_or(0, |it| it.rows), bytes + stored_bytes);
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
    job.finish(merged, observer)
}

fn header(entry: &Entry) -> Option<&Header> {
    if let Some(Footer::Csv(header)) = entry.footer.as_deref() { Some(header) } else { None }
}

impl<'a> Job<'a> {
    fn plan(&self, file: usize, header: &'a Header) -> Plan<'a> {
        let columns = &header.columns;
        let projection = Projection::new(self.wanted, &self.files[file].found, &columns.schema);
        let planned = projection.stored.iter().map(|node| node.path[0]);
        let planned = planned.map(|at| {
            (&**columns.schema.field(at).name(), columns.kinds[at].0, &columns.kinds[at].1)
        });
        let mut plan = Vec::from_iter(planned);
        for (column, origin) in self.wanted.iter().zip(&projection.origins) {
            let is_text =
                !column.data_type.is_null() && widen(&column.data_type, &DataType::Utf8).is_some();
            if let (&Origin::Stored(at, _), true) = (origin, is_text) {
                plan[at].2 = &Kind::Text;
            }
        }
        plan
    }

    /// Parses a file's next block, if any. Returns the block's number, the stored bytes that were
    /// read for it, and the result.
    fn parse_next(&self, file: usize) -> Option<(usize, u64, Result<Parsed>)> {
        let entry = &self.files[file];
        let header = header(entry).filter(|_| file < self.failed.load(Ordering::Relaxed))?;
        let mut text = lock(&self.texts[file]);
        let (number, before) =
            if let Text::Open(blocks, next) = &*text { (*next, blocks.consumed()) } else { (0, 0) };
        let block = self.next_block(entry, header, &mut text).transpose();
        let after = if let Text::Open(blocks, _) = &*text { blocks.consumed() } else { before };
        if !matches!(block, Some(Ok(_))) {
            *text = Text::Done;
        }
        drop(text);
        let parsed = block?.and_then(|block| self.parse(&block, header, &self.plan(file, header)));
        if parsed.is_err() {
            self.failed.fetch_min(file, Ordering::Relaxed);
        }
        Some((number, after - before, parsed))
    }

    fn next_block(&self, entry: &Entry, header: &Header, text: &mut Text) -> Result<Option<Block>> {
        if let Text::Unopened = text {
            let mut blocks = Blocks::open(&entry.found, &entry.open()?, &self.access.spec.csv)?;
            blocks.skip_to_line(header.first_line)?;
            *text = Text::Open(blocks.into(), 0);
        }
        let Text::Open(blocks, next) = text else { return Ok(None) };
        self.access.check_stop()?;
        *next += 1;
        blocks.next(header.dialect)
    }

    fn parse(&self, block: &Block, header: &Header, plan: &Plan) -> Result<Parsed> {
        let options = &self.access.spec.csv;
        let mut builders =
            Vec::from_iter(plan.iter().map(|it| Builder::new(it.2, header.mark, options)));
        let mut records = Records::new(block, header.dialect, header.columns.widths);
        let (mut rows, mut ends_in_total) = (0, false);
        while records.advance()? {
            for (builder, &(name, at, _)) in builders.iter_mut().zip(plan) {
                let added = builder.add(records.cell(at), || records.line());
                added.map_err(|flaw| Error::data(flaw).in_column(name).at_line(records.line()))?;
            }
            let is_total = |word: &&str| {
                let first = records.cell(0);
                first.strip_suffix(b":").unwrap_or(first).eq_ignore_ascii_case(word.as_bytes())
            };
            (rows, ends_in_total) =
                (rows + 1, ["total", "totals", "grand total", "sum"].iter().any(is_total));
        }
        let (arrays, seen): (Vec<_>, Vec<_>) =
            builders.into_iter().map(Builder::finish).collect::<Result<_>>()?;
        let fields = plan
            .iter()
            .zip(&arrays)
            .map(|(it, array)| Field::new(it.0, array.data_type().clone(), true));
        let (schema, count) = (
            Schema::new(Vec::from_iter(fields)),
            RecordBatchOptions::new().with_row_count(Some(rows)),
        );
        let batch = RecordBatch::try_new_with_options(schema.into(), arrays, &count)
            .map_err(Error::data)?;
        let columns = batch.columns().iter().zip(seen).map(|(array, seen)| {
            let bytes = array.to_data().get_slice_memory_size().unwrap_or(0) / rows.max(1);
            (array.data_type().clone(), bytes as u64 + 8, seen)
        });
        // With one column, a blank line may be a row whose value is missing.
        let empty_rows = match header.columns.widths {
            (_, 1) => lines_in(block.bytes.trim_ascii_end())
                .saturating_add(1)
                .saturating_sub(rows.max(1) as u64),
            _ => records.empty_rows,
        };
        let extent = self.spill.write(&batch)?;
        Ok(Parsed {
            rows: rows as u64,
            extent,
            columns: columns.collect(),
            empty_rows,
            ends_in_total,
            swallowing: records.swallowing,
        })
    }

    fn finish(&self, merged: Vec<Merged>, observer: Observer) -> Result<Vec<Option<Conversion>>> {
        let (mut conversions, mut nulls) = (Vec::new(), BTreeMap::<&str, u64>::new());
        let (mut empty_rows, mut with_empty_rows, mut with_totals) = (0, Vec::new(), Vec::new());
        let mut amounts = BTreeMap::new();
        for (file, (entry, merged)) in self.files.iter().zip(merged).enumerate() {
            let path = &entry.found.path;
            // Check for a changed file first, since its parse errors would mislead.
            entry.stamp.check(&entry.found)?;
            merged.error.map_or(Ok(()), |error| Err(error.in_file(path)))?;
            let plan = header(entry).map(|header| self.plan(file, header));
            for (&(name, ..), seen) in plan.iter().flatten().zip(&merged.seen) {
                if let Some((line, word)) =
                    seen.first_word.as_ref().filter(|_| seen.is_mostly_numbers())
                    && self.access.wants.of(name) == Use::Typed
                {
                    return Err(Error::data(cells::stray(word, "mostly numbers"))
                        .in_column(name)
                        .at_line(*line)
                        .in_file(path));
                }
                if seen.is_mostly_amounts() && self.access.wants.of(name) == Use::Typed {
                    amounts.entry(name).or_insert(path);
                }
                *nulls.entry(name).or_default() += seen.nulls;
            }
            if let Some(line) = merged.swallowing {
                observer(Event::Warning(format!(
                    "{}: line {line}: the text between two quotes looks like rows, and is read as one \
                     field; if the quotes are stray, give --quoting none",
                    path.display()
                )));
            }
            empty_rows += merged.empty_rows;
            with_empty_rows.extend((merged.empty_rows > 0).then_some(path));
            with_totals.extend(merged.ends_in_total.then_some(path));
            let mut conversion = merged.conversion;
            conversion.types.resize(plan.as_ref().map_or(0, Vec::len), DataType::Null);
            conversions.push(plan.map(|_| conversion));
        }
        let mut warn = |warning| observer(Event::Warning(warning));
        for (name, path) in amounts {
            warn(format!(
                "{}: column {name:?} looks like numbers with a unit, and is read as levels; remove the \
                 unit, or name it in --categorical",
                path.display()
            ));
        }
        if empty_rows > 0 {
            warn(format!(
                "passed over {} with no value in {}",
                counted(empty_rows, "row"),
                listed(with_empty_rows)
            ));
        }
        if !with_totals.is_empty() {
            warn(format!(
                "the last row looks like a total, and is read as data, in {}",
                listed(with_totals)
            ));
        }
        for (name, count) in
            nulls.into_iter().filter(|it| it.1 > 0 && self.access.spec.csv.null.is_none())
        {
            let count = counted(count, "word");
            warn(format!(
                "column {name:?}: read {count} such as NA as missing; --null '' keeps them as text"
            ));
        }
        Ok(conversions)
    }
}

/// The merged results of a file's blocks, which arrive in any order and are merged in file order.
#[derive(Default)]
struct Merged {
    waiting: BTreeMap<usize, Result<Parsed>>,
    next: usize,
    conversion: Conversion,
    seen: Vec<Seen>,
    empty_rows: u64,
    ends_in_total: bool,
    swallowing: Option<u64>,
    error: Option<Error>,
}

impl Merged {
    fn add(&mut self, block: usize, parsed: Result<Parsed>) {
        self.waiting.insert(block, parsed);
        while let Some(parsed) = self.waiting.remove(&self.next) {
            self.next += 1;
            match parsed {
                Ok(parsed) => self.merge(parsed),
                Err(error) => _ = self.error.get_or_insert(error),
            }
        }
    }

    fn merge(&mut self, parsed: Parsed) {
        let Conversion { types, blocks, row_bytes } = &mut self.conversion;
        self.empty_rows += parsed.empty_rows;
        self.swallowing = self.swallowing.or(parsed.swallowing);
        if parsed.rows == 0 {
            return;
        }
        blocks.push((parsed.rows, parsed.extent));
        self.ends_in_total = parsed.ends_in_total;
        types.resize(parsed.columns.len(), DataType::Null);
        row_bytes.resize(types.len(), 0);
        self.seen.resize(types.len(), Seen::default());
        for (at, (data_type, bytes, seen)) in parsed.columns.into_iter().enumerate() {
            types[at] = widen(&types[at], &data_type).unwrap_or(data_type);
            row_bytes[at] = row_bytes[at].max(bytes);
            self.seen[at].merge(seen);
        }
    }
}
