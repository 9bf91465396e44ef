//! Hive's partition folders, `day=2026-01-31`, as columns.

use std::borrow::Cow;
use std::collections::HashMap;

use arrow::array::{ArrayRef, StringArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit};
use chrono::NaiveDate;
use percent_encoding::percent_decode_str;

use super::footer::Footer;
use super::nodes::nodes;
use super::open_file::OpenFile;
use super::widen::widen;
use super::{Access, Found, NullWords, Use};
use crate::filter::{FilterOutcome, Known};
use crate::times;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// Older releases of DuckDB write this for null.
const PLAIN_NULL: &str = "NULL";

#[derive(Clone, Debug, Default)]
pub struct Folders(pub(super) Vec<Folder>);

#[derive(Clone, Debug)]
pub(super) struct Folder {
    pub name: String,
    key: String,
    pub data_type: DataType,
    /// Whether the folder is merely on the path to the inputs, with one value for them all, as in
    /// `run=7/lake`. Such a folder is a feature only if it is named.
    pub is_incidental: bool,
    /// Whether a file's own column of the same name takes precedence.
    pub gives_way: bool,
    /// Whether `NULL` is one of the model's levels, and so is not null.
    has_null_level: bool,
}

/// Returns the key and value of each `key=value` folder in `path`, outermost first.
fn pairs(path: &str) -> impl DoubleEndedIterator<Item = (Cow<'_, str>, Option<Cow<'_, str>>)> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let pairs = folders.filter_map(|it| it.split_once('=')).filter(|(key, _)| !key.is_empty());
    pairs.map(move |(key, value)| (decode(key), (value != NULL).then(|| decode(value))))
}

impl Found {
    /// Returns the path whose folders are columns. Within a table only its log gives such values.
    fn path_for_folders(&self) -> Cow<'_, str> {
        self.member.as_ref().map_or_else(
            || self.path.to_string_lossy(),
            |it| format!("{}/", it.table.location.root.display()).into(),
        )
    }

    /// Returns the file's `key=value` folders, in a spelling that does not depend on the rest of its path.
    pub fn partition(&self) -> String {
        let path = self.path.to_string_lossy();
        pairs(&path)
            .map(|(key, value)| format!("{key}={}/", value.as_deref().unwrap_or(NULL)))
            .collect()
    }
}

fn is_date(text: &str) -> bool {
    text.len() == 10 && NaiveDate::parse_from_str(text, "%Y-%m-%d").is_ok()
}

impl Folders {
    pub fn of(files: &[Found], access: &Access) -> Self {
        let mut keys: Vec<String> = Vec::new();
        for file in files {
            for (key, _) in pairs(&file.path_for_folders()) {
                if !keys.iter().any(|known| known.eq_ignore_ascii_case(&key)) {
                    keys.push(key.into_owned());
                }
            }
        }
        Self(keys.into_iter().map(|key| Folder::new(key, files, access)).collect())
    }

    pub(super) fn named(&self, name: &str) -> Option<&Folder> {
        self.0.iter().find(|folder| folder.name.eq_ignore_ascii_case(name))
    }

    /// Removes the files that the filters rule out by their folders or their table's log, and returns how many. If
    /// the first or the last that is left holds a folder's column too, the folder takes its type.
    pub fn prune(&mut self, files: &mut Vec<Found>, access: &Access) -> usize {
        let (count, mut left) = (files.len(), self.wanted(files, access));
        let ends = left.first().into_iter().chain(left[1.min(left.len())..].last());
        let ends =
            ends.filter(|file| file.member.is_none() && self.0.iter().any(|it| !it.gives_way));
        let read = |file: &Found| {
            Footer::read(
                file,
                &OpenFile::new(file).ok()?,
                access,
                (access.machine.room(), &Default::default()),
            )
            .ok()
        };
        let own = Vec::from_iter(
            ends.filter_map(read).filter(|it| !it.is_empty()).flat_map(|it| nodes(it.schema())),
        );
        let mut is_retyped = false;
        let is_fixed = |name: &str| {
            access.wants.of(name) == Use::Text
                || access.wants.guide(name).is_some_and(|it| it.folders_keep_types)
        };
        for folder in self.0.iter_mut().filter(|it| !it.gives_way && !is_fixed(&it.name)) {
            let mut same = own.iter().filter(|it| it.name.eq_ignore_ascii_case(&folder.name));
            if let Some(node) = same.find(|it| !it.field.data_type().is_null()) {
                folder.retype(node.field.data_type(), files);
                is_retyped = true;
            }
        }
        if is_retyped {
            left = self.wanted(files, access);
        }
        *files = left;
        count - files.len()
    }

    fn wanted(&self, files: &[Found], access: &Access) -> Vec<Found> {
        let is_wanted = |file: &&Found| {
            let known = |name: &str| {
                self.named(name).filter(|it| !it.gives_way)?.value(file).map(Known::Values)
            };
            // An error in a filter prunes nothing. It is reported once all the columns are known.
            let outcome = access.spec.filters.outcome(1, &known);
            let is_ruled_out = file.member.as_ref().is_some_and(|it| it.is_ruled_out);
            file.validates
                || !(is_ruled_out || outcome.is_ok_and(|it| it == [FilterOutcome::DROPPED]))
        };
        let first = files.first().cloned();
        let mut files = Vec::from_iter(files.iter().filter(is_wanted).cloned());
        // Keep one training file even if all were pruned, to supply the schema.
        if files.iter().all(|file| file.validates) {
            files.splice(..0, first.filter(|file| !file.validates));
        }
        files
    }
}

impl Folder {
    fn new(key: String, files: &[Found], access: &Access) -> Self {
        let name = access.wants.spelling(&key).to_owned();
        let has_null_level = access
            .wants
            .guide(&name)
            .is_some_and(|it| it.levels.has(NullWords::of(PLAIN_NULL.as_bytes())));
        let folder = Self {
            name,
            key,
            data_type: DataType::Null,
            is_incidental: false,
            gives_way: false,
            has_null_level,
        };
        let values = || files.iter().filter_map(|file| folder.text(file)?);
        let training = || files.iter().filter(|file| !file.validates);
        let is_below =
            |file: &Found| pairs(&file.name).any(|(key, _)| key.eq_ignore_ascii_case(&folder.key));
        let first = training().find_map(|file| folder.text(file));
        let is_incidental = training()
            .all(|file| !is_below(file) && folder.text(file).is_none_or(|it| Some(it) == first));
        // Two spellings of one number, such as 01234 and 1234, show that the values are codes.
        let mut spellings = HashMap::new();
        let is_integer = |text: String| {
            text.parse::<i64>().is_ok_and(|it| *spellings.entry(it).or_insert(text.clone()) == text)
        };
        let is_integer = values().all(is_integer);
        // Times have an offset from UTC in every folder, or in none.
        let time_type = |text: String| {
            let is_time = text.get(..10).is_some_and(is_date) && text.contains(':');
            Some(
                times::literal(&text, TimeUnit::Microsecond)
                    .ok()
                    .filter(|_| is_time)?
                    .data_type()
                    .clone(),
            )
        };
        let time = values()
            .next()
            .and_then(time_type)
            .filter(|first| values().all(|it| time_type(it).as_ref() == Some(first)));
        let data_type = match access.wants.of(&folder.name) {
            _ if values().next().is_none() => DataType::Null,
            Use::Text => DataType::Utf8,
            _ if is_integer => DataType::Int64,
            Use::Typed | Use::Times | Use::Codes | Use::Unread
                if values().all(|it| is_date(&it)) =>
            {
                DataType::Date32
            }
            Use::Labels => DataType::Utf8,
            _ => time.unwrap_or(DataType::Utf8),
        };
        Self { data_type, is_incidental, gives_way: is_incidental, ..folder }
    }

    /// Takes the type that the files give the column, or else gives way to them if a value does not fit it.
    fn retype(&mut self, own: &DataType, files: &[Found]) {
        let retyped = Self {
            data_type: if widen(own, &DataType::Utf8).is_some() {
                DataType::Utf8
            } else {
                own.clone()
            },
            ..self.clone()
        };
        // A folder for each day holds times from all over that day.
        let is_coarser =
            self.data_type == DataType::Date32 && matches!(own, DataType::Timestamp(..));
        match !is_coarser
            && files.iter().filter_map(|it| self.text(it)).all(|it| retyped.parse(it).is_some())
        {
            true => *self = retyped,
            false => self.gives_way = true,
        }
    }

    fn parse(&self, text: Option<String>) -> Option<ArrayRef> {
        let Some(text) = text else { return Some(new_null_array(&self.data_type, 1)) };
        let exactly = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(&StringArray::from(vec![text]), &self.data_type, &exactly).ok()
    }

    /// Returns this folder's value in the path of `file`: `None` if the path has no such folder,
    /// and `Some(None)` if the value is null.
    fn text(&self, file: &Found) -> Option<Option<String>> {
        // A table's own column is as its log says.
        if file.member.as_ref().is_some_and(|it| it.table.schema.find(&self.key).is_some()) {
            return None;
        }
        let path = file.path_for_folders();
        let (_, value) = pairs(&path).rfind(|(key, _)| key.eq_ignore_ascii_case(&self.key))?;
        Some(value.filter(|it| it != PLAIN_NULL || self.has_null_level).map(Cow::into_owned))
    }

    /// Returns this folder's value for `file` as a one-element array, if its path has the folder.
    pub fn value(&self, file: &Found) -> Option<ArrayRef> {
        self.parse(self.text(file)?)
    }
}
