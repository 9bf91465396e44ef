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
    /// Whether it only leads to the inputs, with one value for them all, as in `run=7/lake`. Then
    /// it is no feature unless it is named, and it gives way to a file's own column.
    pub is_incidental: bool,
}

/// The keys and values in the folders of `path`, outermost first.
fn pairs(path: &str) -> impl DoubleEndedIterator<Item = (Cow<'_, str>, Option<Cow<'_, str>>)> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let pairs = folders.filter_map(|it| it.split_once('=')).filter(|(key, _)| !key.is_empty());
    pairs.map(move |(key, value)| (decode(key), (value != NULL).then(|| decode(value))))
}

fn date(text: &str) -> Option<i32> {
    let date = NaiveDate::parse_from_str(text, "%Y-%m-%d").ok().filter(|_| text.len() == 10)?;
    Some(Date32Type::from_naive_date(date))
}

impl Folders {
    pub fn of(files: &[Found], access: &Access) -> Self {
        let mut keys: Vec<String> = Vec::new();
        for file in files {
            for (key, _) in pairs(&file.path.to_string_lossy()) {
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

    /// Takes out the files that the filters leave no row of by their folders alone, and counts them.
    pub fn prune(&self, files: &mut Vec<Found>, access: &Access) -> usize {
        let is_wanted = |file: &Found| {
            let known = |name: &str| {
                self.named(name).filter(|it| !it.is_incidental)?.value(file).map(Known::Values)
            };
            // A filter that does not suit the columns is refused once they are all known.
            file.validates
                || !access.filters.outcome(1, &known).is_ok_and(|it| it == [FilterOutcome::DROPPED])
        };
        let (count, first) = (files.len(), files.first().cloned());
        files.retain(is_wanted);
        // One stays, to say what the columns are.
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
        // 01234 beside 1234 shows that they are codes.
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

    /// `None` if `file` is in no such folder.
    fn text(&self, file: &Found) -> Option<Option<String>> {
        let path = file.path.to_string_lossy();
        let (_, value) = pairs(&path).rfind(|(key, _)| key.eq_ignore_ascii_case(&self.key))?;
        Some(value.map(Cow::into_owned))
    }

    /// As an array of one, if `file` is in such a folder.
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
