//! Expanding files, folders and globs, local or in S3, into a sorted list of files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};
use walkdir::WalkDir;

use super::footer::Format;
use super::open_file::OpenFile;
use super::storage::{Listing, Storage, address};
use super::tables::{Inside, Snapshot, Tables, root_of_log};
use super::{Access, Found, in_order};
use crate::error::{Error, ErrorKind, Result, counted, listed};
use crate::event::{Event, Observer};
use crate::paths::belongs_to;

/// Name suffixes of checksums, folder markers and files that are still being written.
const TEMPORARY: [&str; 9] =
    [".crc", "_$folder$", ".tmp", ".temp", ".part", ".partial", ".inprogress", "._copying_", "~"];

/// A search for a job's files. It reads each table's log once, so all its inputs see one version.
pub struct Discovery {
    storage: Storage,
    tables: Tables,
    found: Vec<Found>,
    ignored: Vec<PathBuf>,
    /// The paths inside tables at which no file is live, each with its table's version.
    dead: Vec<(PathBuf, Arc<Snapshot>)>,
}

/// What an input asks for: the files below `top`, or those of them that a glob matches.
struct Scope {
    top: PathBuf,
    pattern: Option<Pattern>,
}

impl Scope {
    fn of_folder(top: &Path) -> Self {
        Self { top: top.components().as_path().to_owned(), pattern: None }
    }

    /// Its top is the folders that come before the first wildcard.
    fn of_glob(pattern: &str) -> Result<Self> {
        let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
        let top = Path::new(pattern).ancestors().find(|it| !is_glob(it)).unwrap_or(Path::new(""));
        let parsed = Pattern::new(pattern)
            .map_err(|error| Error::new(ErrorKind::Options, error).in_file(Path::new(pattern)))?;
        Ok(Self { top: top.to_owned(), pattern: Some(parsed) })
    }

    /// Returns whether the glob, if there is one, matches `path` or a folder above it.
    fn covers(&self, path: &Path) -> bool {
        let by_parts = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let matches =
            |glob: &Pattern| path.ancestors().any(|it| glob.matches_path_with(it, by_parts));
        self.pattern.as_ref().is_none_or(matches)
    }

    /// Returns whether the glob spells out the extension of `path`, as `*.txt` does, and so asks for it.
    fn asks_for(&self, path: &Path) -> bool {
        let own = self.pattern.as_ref().and_then(|it| Path::new(it.as_str()).extension());
        own.is_some() && own == path.extension()
    }

    fn hides(&self, path: &Path) -> bool {
        path.ancestors()
            .take_while(|it| it.starts_with(&self.top) && *it != self.top)
            .any(is_hidden)
    }
}

impl Discovery {
    pub fn new(access: &Access) -> Self {
        let storage = Storage::new(access);
        let (found, ignored, dead) = Default::default();
        Self { tables: Tables::new(storage.clone()), storage, found, ignored, dead }
    }

    /// Returns the tables that the inputs have led to, in the order in which they were met.
    pub fn into_tables(self) -> Vec<Arc<Snapshot>> {
        self.tables.into_snapshots()
    }

    /// Finds the data files of `inputs`, and warns of other files unless they belong to `outputs`.
    pub fn find(
        &mut self,
        inputs: &[PathBuf],
        outputs: &[PathBuf],
        observer: Observer,
    ) -> Result<Vec<Found>> {
        if inputs.is_empty() {
            return Err(Error::new(ErrorKind::Options, "no input was given"));
        }
        for input in inputs {
            let before = (self.found.len(), self.ignored.len(), self.dead.len());
            self.input(input).map_err(|error| error.in_file(input))?;
            if (self.found.len(), self.dead.len()) == (before.0, before.2) {
                let others = match &self.ignored[before.1..] {
                    [] => String::new(),
                    others => format!(", only {}", listed(others)),
                };
                let message = format!("found no Parquet, Arrow or CSV file{others}");
                return Err(Error::new(ErrorKind::Io, message).in_file(input));
            }
        }
        self.tables.end_inputs(observer)?;
        let (mut found, mut ignored, dead) = (
            std::mem::take(&mut self.found),
            std::mem::take(&mut self.ignored),
            std::mem::take(&mut self.dead),
        );
        match dead.first() {
            Some((path, table)) if found.is_empty() => {
                return Err(no_live_file(table).in_file(path));
            }
            Some(_) => observer(Event::Note(format!(
                "passing over {} at which a table has no live file: {}",
                counted(dead.len() as u64, "path"),
                listed(dead.iter().map(|it| &it.0)),
            ))),
            None => {}
        }
        ignored.retain(|path| !outputs.iter().any(|own| belongs_to(path, own)));
        if !ignored.is_empty() {
            observer(Event::Warning(format!(
                "ignoring {} not in Parquet, Arrow or CSV format: {}",
                counted(ignored.len() as u64, "file"),
                listed(&ignored),
            )));
        }
        found.sort_by(|a, b| a.path.cmp(&b.path));
        let mut seen = HashSet::new();
        Ok(found.iter().filter(|file| seen.insert(file.entry())).cloned().collect())
    }

    fn input(&mut self, input: &Path) -> Result<()> {
        if let Some(frame) = self.storage.access.host.frames.iter().find(|it| it.name == input) {
            self.found.push(Found::of_frame(frame.clone()));
            return Ok(());
        }
        let is_remote = address(input).is_some();
        let scope =
            match input.to_str().filter(|_| is_glob(input) && (is_remote || !input.exists())) {
                Some(pattern) => Scope::of_glob(pattern)?,
                None => Scope::of_folder(input),
            };
        if !is_remote && scope.pattern.is_none() {
            input.metadata().map_err(|error| Error::io(input, "open it", error))?;
        }
        if let Some(inside) = self.tables.named_by(&scope.top).filter(|_| scope.pattern.is_none()) {
            let root = inside.place.clone();
            return self.table(inside, &Scope::of_folder(&root)).map(drop);
        }
        if let Some(inside) = self.tables.enclosing(&scope.top)? {
            let Some(table) = self.table(inside, &scope)? else { return Ok(()) };
            // A shell expands a glob to files that are no longer live, but a path with nothing at it is a mistake.
            let is_mistake =
                scope.pattern.is_some() || is_remote && self.objects(input, &scope)?.is_empty();
            return if is_mistake { Err(no_live_file(&table)) } else { Ok(()) };
        }
        match &scope.pattern {
            _ if is_remote => self.bucket(input, &scope),
            Some(pattern) => self.glob(pattern.as_str(), &scope),
            None if input.is_dir() => self.folder(&scope.top, &scope),
            None => {
                self.found
                    .push(Found::new(input.to_owned(), input.parent().unwrap_or(Path::new(""))));
                Ok(())
            }
        }
    }

    /// Takes the live files at a place in a table. Returns the table if `scope` covers none of them.
    fn table(&mut self, inside: Inside, scope: &Scope) -> Result<Option<Arc<Snapshot>>> {
        let (table, before) = (self.tables.open(&inside)?, self.found.len());
        for (path, file) in table.files_at(&inside).filter(|it| scope.covers(&it.0)) {
            let root = if path == scope.top { path.parent().unwrap_or(&path) } else { &scope.top };
            let (object, member) = (file.object.clone(), file.member.clone());
            self.found.push(Found { object, member, ..Found::new(path.clone(), root) });
        }
        let dead = (self.found.len() == before).then_some(table);
        self.dead.extend(dead.clone().map(|table| (inside.place, table)));
        Ok(dead)
    }

    fn glob(&mut self, pattern: &str, scope: &Scope) -> Result<()> {
        let matches = glob::glob(pattern).map_err(|error| Error::new(ErrorKind::Options, error))?;
        let mut tables = HashSet::new();
        'matches: for path in matches {
            let path = path.map_err(|error| Error::io(error.path(), "list it", error.error()))?;
            // The log says what the glob matches in a table, so that a file which is gone is noticed.
            let above =
                path.ancestors().take_while(|it| it.starts_with(&scope.top) && *it != scope.top);
            for place in Vec::from_iter(above).into_iter().rev() {
                if is_hidden(place) || tables.contains(place) {
                    continue 'matches;
                }
                if let Some(inside) = self.tables.enclosing(place)? {
                    tables.insert(place.to_owned());
                    self.table(inside, scope)?;
                    continue 'matches;
                }
            }
            match scope.asks_for(&path) && path.is_file() {
                true => self.found.push(Found::new(path, &scope.top)),
                false => self.folder(&path, scope)?,
            }
        }
        Ok(())
    }

    fn folder(&mut self, top: &Path, scope: &Scope) -> Result<()> {
        let mut entries = WalkDir::new(top).follow_links(true).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let path = match entry {
                Ok(entry) if entry.depth() > 0 && is_hidden(entry.path()) => {
                    if entry.file_type().is_dir() {
                        entries.skip_current_dir();
                    }
                    continue;
                }
                Ok(entry) if entry.file_type().is_file() => entry.into_path(),
                Ok(entry) if entry.file_type().is_dir() => {
                    if let Some(inside) = self.tables.enclosing(entry.path())? {
                        entries.skip_current_dir();
                        self.table(inside, scope)?;
                    }
                    continue;
                }
                Ok(_) => continue,
                Err(error) => match error.path().filter(|it| it.is_symlink() && !it.exists()) {
                    Some(broken) if is_hidden(broken) => continue,
                    Some(broken) => broken.to_owned(),
                    None => return Err(Error::io(top, "search it", error)),
                },
            };
            let file = Found::new(path, &scope.top);
            match is_foreign(&file) {
                true => self.ignored.push(file.path),
                false => self.found.push(file),
            }
        }
        Ok(())
    }

    /// Returns the object that `input` names, if there is one, and otherwise all those below it.
    fn objects(&self, input: &Path, scope: &Scope) -> Result<Vec<Found>> {
        let is_folder = input.to_string_lossy().ends_with('/')
            || address(input).is_some_and(|it| it.1.is_empty());
        let named = self.storage.file(scope.top.clone(), scope.top.parent().unwrap_or(input))?;
        let object = named.object.as_ref().filter(|_| scope.pattern.is_none() && !is_folder);
        let stamp = object.map(|it| it.stamp()).transpose()?.flatten();
        if stamp.is_some_and(|it| it.bytes > 0) {
            return Ok(vec![named]);
        }
        let below = self.storage.list(&scope.top, Listing::Whole)?;
        Ok(if below.is_empty() && stamp.is_some() { vec![named] } else { below })
    }

    fn bucket(&mut self, input: &Path, scope: &Scope) -> Result<()> {
        let objects = self.objects(input, scope)?;
        let mut roots = Vec::from_iter(objects.iter().filter_map(|it| root_of_log(&it.path)));
        roots.retain(|it| it.starts_with(&scope.top) && !scope.hides(it));
        roots.sort_unstable();
        roots.dedup_by(|later, earlier| later.starts_with(earlier));
        let (mut unknown, mut tables) = (Vec::new(), HashSet::new());
        for file in objects.iter().filter(|it| scope.covers(&it.path)) {
            let root = roots[..roots.partition_point(|it| *it <= file.path)].last();
            if let Some(&root) = root.filter(|it| file.path.starts_with(it)) {
                if tables.insert(root)
                    && let Some(inside) = self.tables.enclosing(root)?
                {
                    self.table(inside, scope)?;
                }
                continue;
            }
            let is_named = file.path == scope.top;
            let is_sure =
                is_named || scope.asks_for(&file.path) || Format::of_name(&file.name).is_some();
            match file.object.as_ref().is_some_and(|it| it.is_reachable()) {
                _ if scope.hides(&file.path) => {}
                false if is_sure => {
                    let problem = "its key has an empty part or some other that can't be requested; rename it";
                    return Err(Error::io(&file.path, "read it", problem));
                }
                false => self.ignored.push(file.path.clone()),
                true if is_sure => self.found.push(file.clone()),
                // Some tools mark even an empty folder with an empty object.
                true if OpenFile::new(file)?.stamp.bytes == 0 => {}
                true => unknown.push(file.clone()),
            }
        }
        // Hive and Athena give their files no extension, so detect the format from the contents.
        in_order(&unknown, Found::is_remote, is_foreign, |file, is_foreign| {
            match is_foreign {
                true => self.ignored.push(file.path.clone()),
                false => self.found.push(file.clone()),
            }
            self.storage.check_stop()
        })
    }
}

fn no_live_file(table: &Snapshot) -> Error {
    Error::data(format!("{table} has no live file here"))
}

fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '['])
}

/// Returns whether `path` is named as a writer's bookkeeping or unfinished work: `_SUCCESS`,
/// `_temporary`, `.a.crc`. A partition folder such as `_day=3` still counts as data.
fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let is_partition = name.contains('=') && !name.ends_with("_$folder$");
    let is_marked = name.starts_with('_') || TEMPORARY.iter().any(|end| name.ends_with(end));
    name.starts_with('.') || name.starts_with("~$") || (is_marked && !is_partition)
}

/// Returns whether neither the name nor the contents of `file` show a data format. A file that
/// can't be read counts as data, so that it later fails with an error that names it.
fn is_foreign(file: &Found) -> bool {
    Format::of_name(&file.path.to_string_lossy()).is_none()
        && OpenFile::new(file).is_ok_and(|it| matches!(Format::of_contents(&it), Ok(None)))
}
