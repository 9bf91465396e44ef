//! Hive's partition folders, `day=2026-01-31`, as columns.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Int64Array, StringArray};
use arrow::datatypes::{DataType, Date32Type};
use chrono::NaiveDate;
use percent_encoding::percent_decode_str;

use super::{Access, Found, Use};
use crate::filter::{FilterOutcome, Known};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Clone, Debug, Default)]
pub struct Folders(pub(super) Vec<Folder>);

#[derive(Clone, Debug)]
pub(super) struct Folder {
    pub name: String,
    key: String,
    pub data_type: DataType,
    /// Whether the folder is merely on the path to the inputs, with one value for them all, as in
    /// `run=7/lake`. Such a folder is a feature only if it is named, and a file's own column of the
    /// same name takes precedence.
    pub is_incidental: bool,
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

fn date(text: &str) -> Option<i32> {
    let date = NaiveDate::parse_from_str(text, "%Y-%m-%d").ok().filter(|_| text.len() == 10)?;
    Some(Date32Type::from_naive_date(date))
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

    /// Removes the files that the filters rule out by their folders or their table's log, and returns how many.
    pub fn prune(&self, files: &mut Vec<Found>, access: &Access) -> usize {
        let is_wanted = |file: &Found| {
            let known = |name: &str| {
                self.named(name).filter(|it| !it.is_incidental)?.value(file).map(Known::Values)
            };
            // An error in a filter prunes nothing. It is reported once all the columns are known.
            let outcome = access.spec.filters.outcome(1, &known);
            let is_ruled_out = file.member.as_ref().is_some_and(|it| it.is_ruled_out);
            file.validates
                || !(is_ruled_out || outcome.is_ok_and(|it| it == [FilterOutcome::DROPPED]))
        };
        let (count, first) = (files.len(), files.first().cloned());
        files.retain(is_wanted);
        // Keep one training file even if all were pruned, to supply the schema.
        if files.iter().all(|file| file.validates) {
            files.splice(..0, first.filter(|file| !file.validates));
        }
        count - files.len()
    }
}

impl Folder {
    fn new(key: String, files: &[Found], access: &Access) -> Self {
        let name = access.wants.spelling(&key).to_owned();
        let mut folder = Self { name, key, data_type: DataType::Null, is_incidental: false };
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
        let data_type = match access.wants.of(&folder.name) {
            _ if values().next().is_none() => DataType::Null,
            Use::Text => DataType::Utf8,
            _ if is_integer => DataType::Int64,
            Use::Typed | Use::Unread if values().all(|it| date(&it).is_some()) => DataType::Date32,
            _ => DataType::Utf8,
        };
        (folder.data_type, folder.is_incidental) = (data_type, is_incidental);
        folder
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
        Some(value.map(Cow::into_owned))
    }

    /// Returns this folder's value for `file` as a one-element array, if its path has the folder.
    pub fn value(&self, file: &Found) -> Option<ArrayRef> {
        let text = self.text(file)?;
        Some(match self.data_type {
            DataType::Int64 => {
                Arc::new(Int64Array::from(vec![text.and_then(|it| it.parse().ok())]))
            }
            DataType::Date32 => Arc::new(Date32Array::from(vec![text.and_then(|it| date(&it))])),
            DataType::Utf8 => Arc::new(StringArray::from(vec![text])),
            _ => arrow::array::new_null_array(&DataType::Null, 1),
        })
    }
}
