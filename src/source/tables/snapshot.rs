//! A table at one version: its columns and its live files.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use twox_hash::XxHash3_64;

use super::schema::TableSchema;
use super::{Inside, delta, iceberg, sink};
use crate::error::{Error, ErrorKind, Result, caught};
use crate::event::{Event, Observer};
use crate::outcome::TableVersion;
use crate::source::Found;
use crate::source::storage::{Storage, address};
use crate::spec::PROGRAM_BYTES;
use crate::warning::WarningCode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Delta,
    Iceberg,
    Hudi,
    /// The output of one of Spark's streaming queries.
    Sink,
}

/// What picks out one state of a table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pin {
    /// A hash of the id that the log gives the table, which stays the same when it is moved.
    pub table: u64,
    /// A Delta version, an Iceberg snapshot's id or a sink's batch.
    pub version: i64,
    /// An Iceberg schema's id, since a schema can change with no new snapshot.
    pub schema: Option<i64>,
}

impl Pin {
    /// Returns the pin that asks for a version of any table, with the schema that it had.
    pub fn at(version: i64) -> Self {
        Self { table: 0, version, schema: None }
    }
}

/// Where a table is.
#[derive(Clone)]
pub struct Location {
    pub root: PathBuf,
    pub kind: Kind,
    /// The Iceberg metadata file to read, in place of the current one.
    pub metadata: Option<PathBuf>,
    pub storage: Storage,
}

/// What all the files of a snapshot share.
pub struct Table {
    pub location: Location,

    pub pin: Pin,
    pub schema: TableSchema,
    /// The memory of the list of live files, and of the deletes that are kept once they are read.
    bytes: AtomicU64,
}

pub struct Snapshot {
    pub table: Arc<Table>,
    /// The live files, in the order of their paths.
    pub files: Vec<Found>,
    /// The folder that the table writes its data to, if it names one.
    pub data_folder: Option<PathBuf>,
    /// A reason to doubt that this is the version that was meant.
    pub doubt: Option<String>,
}

impl Location {
    /// Reads the log up to `pin`, or to its end.
    pub fn read(&self, pin: Option<Pin>) -> Result<Snapshot> {
        let read = || match self.kind {
            Kind::Delta => delta::read(self, pin),
            Kind::Iceberg => iceberg::read(self, pin),
            Kind::Sink => sink::read(self, pin),
            Kind::Hudi => Err(Error::data(
                "this is a Hudi table, whose log streamfit does not read; export its rows as Parquet",
            )),
        };
        let outcome = caught(read).unwrap_or_else(|panic| Err(self.damaged(panic)));
        outcome.or_else(|error| self.storage.check_stop().and(Err(self.blame(error))))
    }

    /// Attributes an error in the log to the table. No such error may be skipped as a bad file.
    pub fn blame(&self, error: Error) -> Error {
        match error.path() {
            Some(path) if path != self.root && error.kind() != ErrorKind::Stopped => {
                Error::new(error.kind(), format!("cannot read this {}: {error}", self.kind))
            }
            _ => error,
        }
        .in_file(&self.root)
    }

    pub fn damaged(&self, cause: impl fmt::Display) -> Error {
        Error::data(format!("cannot read this {}'s log: {cause}", self.kind)).in_file(&self.root)
    }

    /// Returns the file at a path that the log gives. It must be in the table's own bucket, or
    /// local if the table is.
    pub fn file(&self, path: PathBuf) -> Result<Found> {
        let bucket = |path| address(path).map(|it| it.0);
        if bucket(&path) != bucket(&self.root) {
            return Err(self.outside(&path.to_string_lossy()));
        }
        self.storage.file(path, &self.root)
    }

    /// Returns the error for an address in another store. Its query may be a signature, and is left out.
    pub fn outside(&self, address: &str) -> Error {
        let (address, kind) = (address.split('?').next().unwrap_or(address), self.kind);
        Error::data(format!("the log of this {kind} names {address:?}, which is outside the table's own store, and is not fetched"))
            .in_file(&self.root)
    }
}

impl Table {
    pub fn new(location: Location, id: &str, pin: Pin, schema: TableSchema) -> Arc<Self> {
        let pin = Pin { table: XxHash3_64::oneshot(id.as_bytes()), ..pin };
        Arc::new(Self { location, pin, schema, bytes: 0.into() })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Takes note of more memory, and refuses a table whose log alone would break the limit.
    pub fn hold(&self, bytes: u64) -> Result<()> {
        let access = &self.location.storage.access;
        let held =
            self.bytes.fetch_add(bytes, Ordering::Relaxed).saturating_add(bytes + PROGRAM_BYTES);
        if held <= access.machine.memory_limit {
            return access.check_stop();
        }
        let problem = format!(
            "the list of its files and deleted rows needs a --memory-limit of at least {}MiB; compacting the table, and its log, would shrink it",
            held.div_ceil(1 << 20)
        );
        Err(Error::new(ErrorKind::Limit, problem).in_file(&self.location.root))
    }
}

impl Snapshot {
    pub fn new(table: Arc<Table>, mut files: Vec<Found>) -> Result<Self> {
        files.sort_by(|a, b| a.path.cmp(&b.path));
        match files.windows(2).find(|it| it[0].path == it[1].path) {
            Some(twice) => {
                Err(table.location.damaged(format!("it lists {:?} twice", twice[0].name)))
            }
            None => Ok(Self { table, files, data_folder: None, doubt: None }),
        }
    }

    pub fn root(&self) -> &Path {
        &self.table.location.root
    }

    pub fn id(&self) -> u64 {
        self.table.pin.table
    }

    pub fn pin(&self) -> Pin {
        self.table.pin
    }

    pub fn version(&self) -> TableVersion {
        TableVersion { path: self.root().display().to_string(), version: self.pin().version }
    }

    /// Returns the live files at a place, each with its path by way of that place. The whole table has
    /// any that lie outside its folder too.
    pub fn files_at<'a>(
        &'a self,
        inside: &'a Inside,
    ) -> impl Iterator<Item = (PathBuf, &'a Found)> {
        let top = self.root().join(&inside.below);
        let files = match inside.below.as_os_str().is_empty() {
            true => &self.files[..],
            false => {
                let from = &self.files[self.files.partition_point(|it| it.path < top)..];
                &from[..from.partition_point(|it| it.path.starts_with(&top))]
            }
        };
        files.iter().map(move |file| match file.path.strip_prefix(&top) {
            Ok(rest) if rest.as_os_str().is_empty() => (inside.place.clone(), file),
            Ok(rest) => (inside.place.join(rest), file),
            Err(_) => (file.path.clone(), file),
        })
    }

    pub(super) fn tell(&self, observer: Observer) {
        let metadata = self.table.location.metadata.as_ref().and_then(|it| it.file_name());
        let by = metadata.map_or(String::new(), |it| format!(", by {}", it.display()));
        observer(Event::Note(format!("reading {self}{by}")));
        self.doubt.iter().for_each(|it| observer(WarningCode::DoubtfulVersion.says(it).into()));
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Delta => "Delta table",
            Self::Iceberg => "Iceberg table",
            Self::Hudi => "Hudi table",
            Self::Sink => "streaming sink",
        })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Location { root, kind, .. } = &self.location;
        let noun = match kind {
            Kind::Delta | Kind::Hudi => "version",
            Kind::Iceberg => "snapshot",
            Kind::Sink => "batch",
        };
        write!(f, "{noun} {} of the {kind} {}", self.pin.version, root.display())
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table.fmt(f)
    }
}
