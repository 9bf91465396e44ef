//! The columns of all the files, matched by name.

use std::collections::{HashMap, HashSet};

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};

use super::folders::Folders;
use super::footer::Footer;
use super::nodes::{Node, nodes};
use super::widen::widen;
use super::{Found, Heading, Use, Wants};

/// Field metadata key whose value says why the column is not a feature unless it is named.
pub const ASIDE: &str = "streamfit.aside";
/// Field metadata key for a column that is an error if it is used, such as one that a frame could not hand
/// over. Its value says why.
pub const UNUSABLE: &str = "streamfit.unusable";

#[derive(Debug, Default)]
pub struct Column {
    pub name: String,
    /// Each spelling of the name that the files use.
    pub(super) spellings: Vec<String>,
    /// Each distinct type that the column has in the files.
    pub types: Vec<Sighting>,
    /// The types in which no file has a value, and which therefore count as null.
    pub(super) blank_types: Vec<DataType>,
    /// The zone of its times in the training files, and whether that is a table's.
    zone: Option<(Arc<str>, bool)>,
    /// Number of files that have the column.
    pub files: usize,
    /// Index of the first file that has the column twice.
    pub repeated_in: Option<usize>,
    /// Index of a file that could not hand the column over, and the reason.
    pub(super) unusable: Option<(usize, String)>,
    aside: Option<String>,
    is_trained_on: bool,
    last_file: Option<usize>,
}

#[derive(Debug)]
pub struct Sighting {
    pub data_type: DataType,
    /// Index of the first file that has this type.
    pub file: usize,
    /// Whether this type was only ever inferred from text, and never declared by a file.
    pub(super) is_inferred: bool,
}

impl Sighting {
    fn is_text(&self) -> bool {
        widen(&self.data_type, &DataType::Utf8).is_some() && !self.data_type.is_null()
    }

    /// Returns whether values of this type can stand for levels that another file has as text.
    pub(super) fn may_be_level(&self) -> bool {
        self.is_inferred || self.is_text() || widen(&self.data_type, &DataType::Int64).is_some()
    }
}

#[derive(Debug, Default)]
pub struct Columns {
    pub columns: Vec<Column>,
    /// Index in `columns` for each spelling of a name.
    places: HashMap<String, usize>,
    /// Index in `columns` for each name in lower case.
    folded: HashMap<String, usize>,
}

impl Column {
    /// Returns the type that holds all the column's values, or two sightings whose types conflict.
    pub fn data_type(&self) -> Result<DataType, [&Sighting; 2]> {
        self.types.iter().try_fold(DataType::Null, |all, next| {
            widen(&all, &next.data_type).ok_or_else(|| {
                let other =
                    self.types.iter().find(|it| widen(&it.data_type, &next.data_type).is_none());
                [other.unwrap_or(&self.types[0]), next]
            })
        })
    }

    /// Takes note of the zone that a training file has. The first that is not UTC counts, as many writers know no
    /// other. A table's counts before all, as its log has been searched in that zone.
    fn note_zone(&mut self, data_type: &DataType, is_of_table: bool) {
        if let DataType::Timestamp(_, Some(zone)) = data_type
            && self.zone.as_ref().is_none_or(|(known, is_fixed)| {
                !is_fixed && (is_of_table || ["UTC", "+00:00"].contains(&&**known))
            })
        {
            self.zone = Some((zone.clone(), is_of_table));
        }
    }

    fn field(&self) -> Field {
        // If types conflict, pick one that can be a feature, so that the column is not ignored.
        let data_type = self.data_type().unwrap_or_else(|[a, b]| {
            let is_plain = a.data_type.is_numeric() || a.data_type.is_string();
            if is_plain { a } else { b }.data_type.clone()
        });
        let data_type = match data_type {
            DataType::Timestamp(unit, _) => {
                DataType::Timestamp(unit, self.zone.clone().map(|it| it.0))
            }
            other => other,
        };
        let aside = match &self.aside {
            None if !self.is_trained_on => Some("only validation files have it".to_owned()),
            aside => aside.clone(),
        };
        let metadata = HashMap::from_iter(aside.map(|reason| (ASIDE.to_owned(), reason)));
        Field::new(&self.name, data_type, true).with_metadata(metadata)
    }
}

impl Columns {
    /// Adds the columns of the file numbered `file`.
    pub(super) fn add(&mut self, file: usize, found: &Found, footer: &Footer, folders: &Folders) {
        let (own, indices) = match &found.member {
            Some(member) => (member.table.schema.nodes.clone(), Vec::new()),
            None => (nodes(footer.schema()).into(), pandas_indices(footer.schema())),
        };
        let present = Vec::from_iter(folders.0.iter().filter(|it| it.value(found).is_some()));
        let is_overridden = |node: &&Node| {
            present.iter().any(|it| !it.gives_way && it.name.eq_ignore_ascii_case(&node.name))
        };
        let names: HashSet<&str> = own.iter().map(|node| node.name.as_str()).collect();
        let is_text = matches!(footer, Footer::Csv(_));
        for node in own.iter().filter(|it| !is_overridden(it)) {
            let column = self.sight(&node.name, node.field.data_type(), is_text, file, &names);
            column.is_trained_on |= !found.validates;
            if !found.validates {
                column.note_zone(node.field.data_type(), found.member.is_some());
            }
            if indices.contains(&node.name) || node.name.starts_with("__index_level_") {
                column.aside = Some("it is a pandas index".to_owned());
            } else if let Some(reason) = node.field.metadata().get(ASIDE).filter(|_| is_text) {
                column.aside = Some(reason.to_string());
            } else if let Some(reason) = node.field.metadata().get(UNUSABLE) {
                column.unusable = Some((file, reason.to_string()));
            }
        }
        for folder in present {
            if folder.gives_way && names.iter().any(|it| it.eq_ignore_ascii_case(&folder.name)) {
                continue;
            }
            let column = self.sight(&folder.name, &folder.data_type, true, file, &HashSet::new());
            if !found.validates {
                column.note_zone(&folder.data_type, false);
            }
            if folder.is_incidental && column.files == 1 {
                column.aside = Some("it is a folder that holds all the inputs".to_owned());
            }
            column.is_trained_on |= !found.validates;
        }
    }

    /// Records that `file` has a column `name`, and returns that column. Names that differ only in
    /// case are one column, unless the file has both spellings.
    fn sight(
        &mut self,
        name: &str,
        data_type: &DataType,
        is_inferred: bool,
        file: usize,
        siblings: &HashSet<&str>,
    ) -> &mut Column {
        let place = self.places.get(name).copied().unwrap_or_else(|| {
            let is_free =
                |&at: &usize| !self.columns[at].spellings.iter().any(|it| siblings.contains(&**it));
            let alike = self.folded.get(&name.to_lowercase()).copied().filter(is_free);
            let place = alike.unwrap_or(self.columns.len());
            if alike.is_none() {
                self.columns.push(Column { name: name.to_owned(), ..Column::default() });
            }
            self.folded.entry(name.to_lowercase()).or_insert(place);
            self.places.insert(name.to_owned(), place);
            self.columns[place].spellings.push(name.to_owned());
            place
        });
        let column = &mut self.columns[place];
        if column.last_file.replace(file) == Some(file) {
            column.repeated_in.get_or_insert(file);
            return column;
        }
        column.files += 1;
        match column.types.iter_mut().find(|it| it.data_type == *data_type) {
            Some(known) => known.is_inferred &= is_inferred,
            None => column.types.push(Sighting { data_type: data_type.clone(), file, is_inferred }),
        }
        column
    }

    /// Adopts the job's spelling of each name. If a column of levels is text in any file, it is text
    /// in all.
    pub(super) fn settle(&mut self, wants: &Wants) {
        for (at, column) in self.columns.iter_mut().enumerate() {
            let wanted =
                column.spellings.iter().map(|it| wants.spelling(it)).find(|it| **it != column.name);
            if let Some(wanted) = wanted.filter(|&it| wants.spelling(&column.name) == it)
                && *self.places.entry(wanted.to_owned()).or_insert(at) == at
            {
                column.name = wanted.to_owned();
            }
            let is_levels = matches!(wants.of(&column.name), Use::Labels | Use::Codes | Use::Text);
            if is_levels && column.types.iter().any(Sighting::is_text) {
                let others =
                    column.types.iter_mut().filter(|it| it.may_be_level() && !it.is_text());
                others.for_each(|it| it.data_type = DataType::Utf8);
            }
        }
    }

    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        self.places.get(name).map(|&at| &self.columns[at])
    }

    pub(super) fn heading(&self) -> Heading {
        self.columns.iter().map(Column::field).collect()
    }
}

/// Returns the names of the columns in which pandas has stored a frame's index.
fn pandas_indices(schema: &Schema) -> Vec<String> {
    #[derive(serde::Deserialize)]
    struct Pandas {
        index_columns: Vec<serde_json::Value>,
    }
    let pandas =
        schema.metadata().get("pandas").and_then(|it| serde_json::from_str::<Pandas>(it).ok());
    let names = pandas.iter().flat_map(|it| &it.index_columns).filter_map(|it| it.as_str());
    names.map(str::to_owned).collect()
}
