//! Expanding files, folders and globs, local or in S3, into a sorted list of files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use walkdir::WalkDir;

use super::footer::Format;
use super::open_file::OpenFile;
use super::scope::{Scope, is_glob, is_hidden};
use super::scores::Siblings;
use super::storage::{Listing, Storage, address, without_scheme};
use super::tables::{Inside, Snapshot, Tables, root_of_log};
use super::{Access, Found, in_order};
use crate::error::{Error, ErrorKind, Result, counted, listed};
use crate::event::{Event, Observer};
use crate::paths::belongs_to;
use crate::warning::WarningCode;

/// A search for a job's files. It reads each table's log once, so all its inputs see one version.
pub struct Discovery {
    storage: Storage,
    tables: Tables,
    found: Vec<Found>,
    ignored: Vec<PathBuf>,
    /// The paths inside tables at which no file is live, each with its table's version.
    dead: Vec<(PathBuf, Arc<Snapshot>)>,
}

impl Discovery {
    pub fn new(access: &Access) -> Self {
        let storage = Storage::new(access);
        let (found, ignored, dead) = Default::default();
        Self { tables: Tables::new(storage.clone()), storage, found, ignored, dead }
    }

    /// Returns the tables that the inputs have led to, in the order in which they were met.
    pub fn tables(&self) -> Vec<Arc<Snapshot>> {
        self.tables.snapshots().cloned().collect()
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
            let own = &mut self.found[before.0..];
            if own.len() > 1 && own.iter().any(|it| it.member.is_none()) {
                let siblings = Siblings::of(own);
                own.iter_mut().for_each(|it| it.siblings = Some(siblings.clone()));
            }
        }
        self.tables.end_inputs(observer)?;
        self.pass_over_data_folders();
        if let Some(metadata) = self.ignored.iter().find(|it| self.tables.is_stray_metadata(it)) {
            let problem = "this Iceberg metadata is not in a table's folder `metadata`; name the current *.metadata.json as the input";
            return Err(Error::data(problem).in_file(metadata));
        }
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
            observer(
                WarningCode::IgnoredFiles
                    .says(format!(
                        "ignoring {} not in Parquet, Arrow or CSV format: {}",
                        counted(ignored.len() as u64, "file"),
                        listed(&ignored),
                    ))
                    .about(ignored.iter().map(|it| it.extension().unwrap_or_default().display()))
                    .into(),
            );
        }
        // Of a file that two inputs lead to, the one that is named by itself counts.
        found.sort_by(|a, b| {
            a.path.cmp(&b.path).then(a.siblings.is_some().cmp(&b.siblings.is_some()))
        });
        // A file that a table has taken in from elsewhere may have been found there too, without its deletes.
        let members = HashSet::<_>::from_iter(
            found.iter().filter(|it| it.member.is_some()).map(Found::entry),
        );
        let mut seen = HashSet::new();
        let kept = found.iter().filter(|file| {
            let entry = file.entry();
            (file.member.is_some() || !members.contains(&entry)) && seen.insert(entry)
        });
        Ok(kept.cloned().collect())
    }

    /// Takes out the loose files that lie where a table writes its data. The live ones are among the table's.
    fn pass_over_data_folders(&mut self) {
        for table in self.tables.snapshots() {
            let Some(folder) = &table.data_folder else { continue };
            let folder = folder.canonicalize().unwrap_or_else(|_| folder.clone());
            let live = HashSet::<_>::from_iter(table.files.iter().map(Found::identity));
            let is_dead = |it: &mut Found| {
                it.member.is_none()
                    && it.identity().starts_with(&folder)
                    && !live.contains(&it.identity())
            };
            self.dead.extend(self.found.extract_if(.., is_dead).map(|it| (it.path, table.clone())));
        }
    }

    fn input(&mut self, input: &Path) -> Result<()> {
        if let Some(frame) = self.storage.access.host.frames.iter().find(|it| it.name == input) {
            self.found.push(Found::of_frame(frame.clone()));
            return Ok(());
        }
        if input == Path::new("-") {
            let access = &self.storage.access;
            self.found.push(Found::of_stdin(access.host.stdin.read(access)?));
            return Ok(());
        }
        let input = &*without_scheme(input);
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
        let object = if is_remote { self.named_object(&scope)? } else { None };
        let is_file = object.as_ref().is_some_and(|it| it.1 > 0);
        if is_file {
            self.tables.rule_out(&scope.top);
        }
        let objects = |it: &Self| match object.map(|it| it.0) {
            Some(object) if is_file => Ok(vec![object]),
            // An empty object may be the marker of a folder.
            empty => it
                .storage
                .list(&scope.top, Listing::Whole)
                .map(|below| if below.is_empty() { Vec::from_iter(empty) } else { below }),
        };
        if let Some(inside) = self.tables.enclosing(&scope.top)? {
            let Some(table) = self.table(inside, &scope)? else { return Ok(()) };
            // A shell expands a glob to files that are no longer live, but a path with nothing at it is a mistake.
            let is_mistake = scope.pattern.is_some() || is_remote && objects(self)?.is_empty();
            return if is_mistake { Err(no_live_file(&table)) } else { Ok(()) };
        }
        match &scope.pattern {
            _ if is_remote => self.bucket(&objects(self)?, &scope),
            Some(pattern) => self
                .glob(&format!("{pattern}{}", if scope.wants_folders { "/" } else { "" }), &scope),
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
        for (path, file) in table.files_at(&inside) {
            // A file that lies elsewhere is matched as if it lay in the table's folder.
            let is_elsewhere = !file.path.starts_with(table.root());
            let nominal = if is_elsewhere {
                &inside.place.join(path.file_name().unwrap_or_default())
            } else {
                &path
            };
            if !scope.covers(nominal) {
                continue;
            }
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
            let path = path.map_err(|error| {
                let path = error.path().to_owned();
                Error::io(&path, "list it", std::io::Error::from(error))
            })?;
            // The log says what the glob matches in a table, so that a file which is gone is noticed.
            for place in Vec::from_iter(scope.way_up(&path)).into_iter().rev() {
                if is_hidden(place, place != path || place.is_dir()) || tables.contains(place) {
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
                Ok(entry)
                    if entry.depth() > 0 && is_hidden(entry.path(), entry.file_type().is_dir()) =>
                {
                    if entry.file_type().is_dir() {
                        entries.skip_current_dir();
                    }
                    continue;
                }
                Ok(entry) => {
                    let may_be_in_table = entry.file_type().is_dir() || entry.path_is_symlink();
                    if may_be_in_table && let Some(inside) = self.tables.enclosing(entry.path())? {
                        if entry.file_type().is_dir() {
                            entries.skip_current_dir();
                        }
                        self.table(inside, scope)?;
                        continue;
                    }
                    if !entry.file_type().is_file() {
                        continue;
                    }
                    entry.into_path()
                }
                Err(error) => match error.path().filter(|it| it.is_symlink() && !it.exists()) {
                    Some(broken) if is_hidden(broken, false) => continue,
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

    /// Returns the object that an input names, and its size, if there is one.
    fn named_object(&self, scope: &Scope) -> Result<Option<(Found, u64)>> {
        let has_key = address(&scope.top).is_some_and(|it| !it.1.is_empty());
        if scope.pattern.is_some() || scope.wants_folders || !has_key {
            return Ok(None);
        }
        let file =
            self.storage.file(scope.top.clone(), scope.top.parent().unwrap_or(&scope.top))?;
        let stamp = file.object.as_ref().map(|it| it.stamp_if_allowed()).transpose()?.flatten();
        Ok(stamp.map(|it| (file, it.bytes)))
    }

    fn bucket(&mut self, objects: &[Found], scope: &Scope) -> Result<()> {
        let mut roots = Vec::from_iter(objects.iter().filter_map(|it| root_of_log(&it.path)));
        roots.retain(|it| it.starts_with(&scope.top) && !scope.hides(it, true));
        roots.sort_unstable();
        roots.dedup_by(|later, earlier| later.starts_with(earlier));
        let (mut unknown, mut tables) = (Vec::new(), HashSet::new());
        for file in objects.iter().filter(|it| scope.covers(&it.path)) {
            let root = roots[..roots.partition_point(|it| *it <= file.path)].last();
            if let Some(&root) = root.filter(|it| file.path.starts_with(it)) {
                if tables.insert(root) {
                    let unclear = || {
                        Error::data("it has some files of a table's log, among many others")
                            .in_file(root)
                    };
                    let inside = self.tables.enclosing(root)?.ok_or_else(unclear)?;
                    self.table(inside, scope)?;
                }
                continue;
            }
            let is_named = file.path == scope.top;
            let is_sure =
                is_named || scope.asks_for(&file.path) || Format::of_name(&file.name).is_some();
            match file.object.as_ref().is_some_and(|it| it.is_reachable()) {
                _ if scope.hides(&file.path, false) => {}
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

/// Returns whether neither the name nor the contents of `file` show a data format. A file that
/// can't be read counts as data, so that it later fails with an error that names it.
fn is_foreign(file: &Found) -> bool {
    Format::of_name(&file.path.to_string_lossy()).is_none()
        && OpenFile::new(file).is_ok_and(|it| matches!(Format::of_contents(&it), Ok(None)))
}
