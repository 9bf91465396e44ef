//! Tables: folders whose log says which of their files are live, and what those files' rows mean.
//!
//! [`Tables`] recognises them. Each format's reader turns its log into a [`Snapshot`], whose files
//! are then decoded like any others, but for what their [`Member`] says.

mod deletes;
#[cfg_attr(not(feature = "delta"), path = "delta/absent.rs")]
mod delta;
mod history;
mod iceberg;
mod member;
mod schema;
mod sink;
mod snapshot;

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

pub use deletes::Deleted;
pub use history::Rewrite;
pub use member::{Conversion, Member, Source};
use snapshot::{Kind, Location};
pub use snapshot::{Pin, Snapshot};

use super::in_order;
use super::storage::{Listing, Storage, address};
use crate::error::{Error, ErrorKind, Result, listed};
use crate::event::Observer;

/// The folder that holds each kind's log. A table with several logs is read by the first.
const LOGS: [(&str, Kind); 4] = [
    ("_delta_log", Kind::Delta),
    ("metadata", Kind::Iceberg),
    (".hoodie", Kind::Hudi),
    ("_spark_metadata", Kind::Sink),
];

/// A file or a folder in a table, which may be the table's own folder.
pub struct Inside {
    /// The path, as the input spells it.
    pub place: PathBuf,
    /// The same path from the table's folder.
    below: PathBuf,
    root: PathBuf,
    kind: Kind,
    /// The Iceberg metadata file that the input names, if it does.
    metadata: Option<PathBuf>,
}

pub struct Tables {
    storage: Storage,
    /// The kind of table, if any, that each folder which has been looked at is.
    kinds: HashMap<PathBuf, Option<Kind>>,
    /// The tables that have been read, each with the canonical path of its folder.
    open: Vec<(PathBuf, Arc<Snapshot>)>,
    /// How many tables the lists of inputs so far have led to, once the first list has ended.
    told: Option<usize>,
}

/// Returns the table's folder, if `path` is a file of some table's log.
pub fn root_of_log(path: &Path) -> Option<&Path> {
    let is_log = |folder: &&Path| {
        let kind = LOGS.iter().find(|it| folder.ends_with(it.0));
        kind.is_some_and(|it| {
            it.1 != Kind::Iceberg || iceberg::is_log_file(path) && path.parent() == Some(folder)
        })
    };
    path.ancestors().skip(1).filter(is_log).last()?.parent()
}

/// Returns `folder`, or `.` for the empty path.
fn or_here(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

impl Tables {
    pub fn new(storage: Storage) -> Self {
        Self { storage, kinds: HashMap::new(), open: Vec::new(), told: None }
    }

    pub fn snapshots(&self) -> impl Iterator<Item = &Arc<Snapshot>> {
        self.open.iter().map(|it| &it.1)
    }

    /// Returns whether `path` is an Iceberg metadata file, in a folder from which no table has been read.
    pub fn is_stray_metadata(&self, path: &Path) -> bool {
        let mut read = self.snapshots().filter_map(|it| it.table.location.metadata.as_ref());
        iceberg::is_metadata(path)
            && iceberg::is_log_file(path)
            && !read.any(|it| it.parent() == path.parent())
    }

    fn kind_of(&mut self, folder: &Path) -> Result<Option<Kind>> {
        if let Some(&known) = self.kinds.get(folder) {
            return Ok(known);
        }
        let (is_remote, mut found) = (address(folder).is_some(), None);
        let has_log = |&(name, kind): &(&str, Kind)| {
            let log = folder.join(name);
            if !is_remote && kind != Kind::Iceberg {
                return Ok(log.is_dir());
            }
            let files = self.storage.list(&log, Listing::Glance)?;
            Ok(files.iter().any(|it| root_of_log(&it.path) == Some(folder)))
        };
        in_order(
            &LOGS,
            |_| is_remote,
            has_log,
            |log, has_log: Result<bool>| {
                found = found.or(has_log?.then_some(log.1));
                Ok(())
            },
        )?;
        self.kinds.insert(folder.to_owned(), found);
        Ok(found)
    }

    /// Takes note that `path` is a file, and so need not be looked into.
    pub fn rule_out(&mut self, path: &Path) {
        self.kinds.insert(path.to_owned(), None);
    }

    /// Returns the table whose Iceberg metadata file `path` is, if it is one.
    pub fn named_by(&self, path: &Path) -> Option<Inside> {
        let folder = path.parent().filter(|_| iceberg::is_metadata(path))?;
        let root = match folder.parent().filter(|_| folder.ends_with("metadata")) {
            Some(root) => or_here(root).to_owned(),
            None if address(path).is_some() => folder.to_owned(),
            None => {
                let whole = path.canonicalize().ok()?.parent()?.to_owned();
                whole.parent().filter(|_| whole.ends_with("metadata")).unwrap_or(&whole).to_owned()
            }
        };
        let (place, metadata) = (root.clone(), Some(path.to_owned()));
        Some(Inside { place, below: PathBuf::new(), root, kind: Kind::Iceberg, metadata })
    }

    /// Returns the nearest table that `place` is, or lies in.
    pub fn enclosing(&mut self, place: &Path) -> Result<Option<Inside>> {
        let mut routes = vec![place.to_owned()];
        if address(place).is_none() {
            // The table may be above the working folder, or behind a link.
            routes.extend(or_here(place).canonicalize());
        }
        for route in &routes {
            for root in
                route.ancestors().take_while(|it| address(it).is_some() == address(place).is_some())
            {
                let below = route.strip_prefix(root).unwrap_or(route);
                if below.components().any(|it| it == Component::ParentDir) {
                    break;
                }
                if let Some(kind) = self.kind_of(or_here(root))? {
                    let (place, below, root) =
                        (place.to_owned(), below.to_owned(), or_here(root).to_owned());
                    return Ok(Some(Inside { place, below, root, kind, metadata: None }));
                }
            }
        }
        Ok(None)
    }

    /// Reads the table's log, unless that has been done.
    pub fn open(&mut self, Inside { root, kind, metadata, .. }: &Inside) -> Result<Arc<Snapshot>> {
        let key = root.canonicalize().unwrap_or_else(|_| root.clone());
        if let Some((_, snapshot)) = self.open.iter().find(|it| it.0 == key) {
            if metadata.is_some() && *metadata != snapshot.table.location.metadata {
                return Err(Error::new(
                    ErrorKind::Options,
                    format!(
                        "the inputs already have {snapshot}, and a job reads one version of a table"
                    ),
                ));
            }
            return Ok(snapshot.clone());
        }
        let access = &self.storage.access;
        let asked = access.spec.table_version.filter(|_| self.told.is_none());
        if let Some((_, other)) = self.open.first().filter(|_| asked.is_some()) {
            let tables = listed([other.root(), root]);
            return Err(Error::new(
                ErrorKind::Options,
                format!("--table-version is for one table, but the inputs have {tables}"),
            ));
        }
        let pin = access.pins.get(self.open.len()).copied().or(asked.map(Pin::at));
        let location = Location {
            root: root.clone(),
            kind: *kind,
            metadata: metadata.clone(),
            storage: self.storage.clone(),
        };
        let snapshot = Arc::new(location.read(pin)?);
        self.open.push((key, snapshot.clone()));
        Ok(snapshot)
    }

    /// Ends a list of inputs, and says which versions it led to. `--table-version` is for the first list.
    pub fn end_inputs(&mut self, observer: Observer) -> Result<()> {
        if self.open.is_empty() && self.storage.access.spec.table_version.is_some() {
            return Err(Error::new(
                ErrorKind::Options,
                "--table-version was given, but no input is a Delta or Iceberg table",
            ));
        }
        let told = self.told.replace(self.open.len()).unwrap_or(0);
        self.open[told..].iter().for_each(|it| it.1.tell(observer));
        Ok(())
    }
}
