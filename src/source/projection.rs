//! Mapping the columns that a job reads to their sources in one file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int32Array, NullArray, RecordBatch, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Schema};

use rustc_hash::FxHashMap;

use super::folders::Folder;
use super::nodes::{Node, nodes, pick};
use super::tables::{Conversion, Source};
use super::{Decoded, Found, Lake, NullWords};
use crate::error::Result;

/// One of the columns that a job reads.
pub struct Wanted {
    pub name: String,
    /// The type that holds the column's values in every file.
    pub data_type: DataType,
    spellings: Vec<String>,
    pub(super) folder: Option<Folder>,
    blank_types: Vec<DataType>,
}

pub enum Origin {
    /// A column stored in the file, by its index in `Projection::stored`.
    Stored(usize, Conversion),
    /// A value that is the same for every row of the file, such as that of a partition.
    Constant(ArrayRef),
    Absent,
}

pub struct Projection {
    /// The columns to decode from the file.
    pub stored: Vec<Node>,
    /// The source of each of the job's columns, and then of the keys by which a table has deleted rows.
    pub origins: Vec<Origin>,
    /// The path to each column of `stored` in a decoded batch, found from the first batch.
    paths: Option<Vec<Vec<usize>>>,
}

impl Wanted {
    pub fn new(name: &str, lake: &Lake) -> Result<Self> {
        let column = lake.check_column(name)?;
        Ok(Self {
            name: name.to_owned(),
            data_type: column.data_type().unwrap_or(DataType::Null),
            spellings: column.spellings.clone(),
            folder: lake.folders.named(name).cloned(),
            blank_types: column.blank_types.clone(),
        })
    }
}

impl Projection {
    pub fn new(wanted: &[Wanted], found: &Found, schema: &Schema) -> Self {
        let mut own = match &found.member {
            Some(member) => member.sources(schema, wanted.iter().map(|it| it.spellings.as_slice())),
            None => {
                let all = nodes(schema);
                let by_name: FxHashMap<&str, &Node> =
                    all.iter().map(|it| (&*it.name, it)).collect();
                let find = |it: &Wanted| it.spellings.iter().find_map(|it| by_name.get(&**it));
                let source = |column: &Wanted| {
                    Some(match *find(column)? {
                        node if column.blank_types.contains(node.field.data_type()) => {
                            Source::Constant(Arc::new(NullArray::new(1)))
                        }
                        node => Source::Stored(node.clone(), Conversion::None),
                    })
                };
                wanted.iter().map(source).collect()
            }
        };
        for (column, own) in wanted.iter().zip(&mut own) {
            let folder = column.folder.as_ref().filter(|it| own.is_none() || !it.gives_way);
            *own = folder.and_then(|it| it.value(found)).map(Source::Constant).or(own.take());
        }
        Self::of_sources(own)
    }

    /// Returns the projection of columns that come from `sources`. One with no source is absent.
    pub fn of_sources(sources: Vec<Option<Source>>) -> Self {
        let (mut stored, mut places) = (Vec::new(), FxHashMap::default());
        let origin = |source| match source {
            None => Origin::Absent,
            Some(Source::Constant(value)) => Origin::Constant(value),
            Some(Source::Stored(node, conversion)) => {
                let at = places.entry(node.path.clone()).or_insert_with(|| {
                    stored.push(node);
                    stored.len() - 1
                });
                Origin::Stored(*at, conversion)
            }
        };
        Self { origins: sources.into_iter().map(origin).collect(), stored, paths: None }
    }

    /// Builds the job's columns from a decoded batch of the stored columns.
    pub fn columns(&mut self, batch: &RecordBatch) -> Decoded<Vec<ArrayRef>> {
        let paths = match &mut self.paths {
            Some(paths) => paths,
            unknown => {
                let decoded = nodes(batch.schema_ref()).into_iter();
                let mut paths: FxHashMap<_, _> = decoded.map(|it| (it.name, it.path)).collect();
                let paths = self.stored.iter().map(|node| paths.remove(&node.name));
                unknown.insert(paths.collect::<Option<_>>().ok_or("a column has no data")?)
            }
        };
        let column = |origin: &Origin| match origin {
            Origin::Stored(at, conversion) => conversion.apply(pick(batch, &paths[*at])?),
            Origin::Constant(value) => repeat(value, batch.num_rows()),
            Origin::Absent => Ok(Arc::new(NullArray::new(batch.num_rows())) as ArrayRef),
        };
        self.origins.iter().map(column).collect()
    }

    /// Puts nulls in the job's `columns` for the `null_words` of each stored column of a CSV file, except in those that are `verbatim`.
    pub fn blank_out(
        &self,
        mut columns: Vec<ArrayRef>,
        null_words: &[NullWords],
        verbatim: &Range<usize>,
    ) -> Decoded<Vec<ArrayRef>> {
        for (place, origin) in
            self.origins.iter().enumerate().filter(|it| !verbatim.contains(&it.0))
        {
            if let Origin::Stored(at, _) = origin
                && let Some(words) = null_words.get(*at)
            {
                columns[place] = words.blank_out(&columns[place])?;
            }
        }
        Ok(columns)
    }
}

/// Returns `count` copies of the single element of `value`.
pub fn repeat(value: &ArrayRef, count: usize) -> Decoded<ArrayRef> {
    let keys = Int32Array::from(vec![0; count]);
    Ok(match value.data_type() {
        data_type if value.logical_null_count() > 0 => new_null_array(data_type, count),
        DataType::Utf8 => Arc::new(DictionaryArray::try_new(keys, value.clone())?),
        _ => take(value, &keys, None)?,
    })
}
