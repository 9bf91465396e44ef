//! What a table's log says of one of its files: its partition's values, and its deleted rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, is_null, nullif};
use arrow::datatypes::{DataType, Fields, Schema};
use twox_hash::XxHash3_64;

use super::deletes::Deletes;
use super::schema::{Stored, TableColumn, TableSchema};
use super::snapshot::{Pin, Table};
use crate::error::{Error, Result};
use crate::filter::{FilterOutcome, Known};
use crate::source::nodes::Node;
use crate::source::projection::repeat;
use crate::source::{Decoded, Found};

/// The memory of a one-element array, with the name that goes with it.
const VALUE_BYTES: usize = 384;

#[derive(Clone)]
pub struct Member {
    pub(in crate::source) table: Arc<Table>,
    /// A hash of the table's id and the file's path in it. A table never writes twice to one path.
    pub mark: u64,
    pub(super) partition: Partition,
    pub(in crate::source) deletes: Deletes,
    /// Whether the log shows that the filters drop all its rows.
    pub is_ruled_out: bool,
}

#[derive(Clone, Default)]
pub struct Partition {
    /// A hash of all its values, hidden ones included.
    pub mark: u64,
    /// The columns that have one value throughout the file, each by its key.
    pub values: Vec<(String, ArrayRef)>,
}

/// Where the values of one of a table's columns come from, in one file.
#[derive(Clone)]
pub enum Source {
    Stored(Node, Conversion),
    Constant(ArrayRef),
}

/// How a stored column becomes one of the type that the table now declares.
#[derive(Clone)]
pub enum Conversion {
    None,
    Cast(DataType),
    /// A struct is made of these fields, whose sources are within the stored struct.
    Fields(Fields, Vec<Source>),
    /// The stored struct lacks a field, which has this value wherever the struct is not null.
    Fill(ArrayRef),
}

impl Member {
    /// Makes `file` a member of `table`, in which its path is `name`. `bounds` gives what the log's statistics say of a column.
    pub(super) fn join(
        (file, name): (Found, &str),
        table: &Arc<Table>,
        (partition, deletes): (Partition, Deletes),
        bounds: impl Fn(usize) -> Option<Known>,
    ) -> Result<Found> {
        let known = |name: &str| {
            let at = table.schema.find(name)?;
            partition.value(&table.schema, at).cloned().map(Known::Values).or_else(|| bounds(at))
        };
        // An error in a filter prunes nothing. It is reported once all the columns are known.
        let outcome = table.location.storage.access.spec.filters.outcome(1, &known);
        let is_ruled_out = outcome.is_ok_and(|it| it == [FilterOutcome::DROPPED]);
        // The job makes a few copies of each file's entry.
        let entry = 4 * (size_of::<Found>() + file.path.as_os_str().len() + file.name.len());
        table.hold(
            (entry + size_of::<Self>() + VALUE_BYTES * partition.values.len() + deletes.bytes())
                as u64,
        )?;
        let mark = XxHash3_64::oneshot_with_seed(table.pin.table, name.as_bytes());
        let member = Self { table: table.clone(), mark, partition, deletes, is_ruled_out };
        Ok(Found { member: Some(member.into()), ..file })
    }

    pub fn pin(&self) -> Pin {
        self.table.pin
    }

    pub fn has_deletes(&self) -> bool {
        self.deletes.mark != 0
    }

    /// Returns a hash of the file's place in the table and of its deletes.
    pub fn mark_with_deletes(&self) -> u64 {
        XxHash3_64::oneshot_with_seed(self.mark, &self.deletes.mark.to_le_bytes())
    }

    /// Returns a hash of all that the log adds to the file's own bytes, for a job that reads `columns`.
    pub fn meaning<'a>(&self, columns: impl Iterator<Item = &'a str>) -> u64 {
        let schema = &self.table.schema;
        let describe = |name: &str| {
            let it = &schema.columns[schema.find(name)?].declared;
            Some(format!(
                "{name:?} {:?} {:?} {} {:?};",
                it.id, it.stored_names, it.data_type, it.default
            ))
        };
        let columns = String::from_iter(columns.filter_map(describe));
        XxHash3_64::oneshot(
            format!("{} {} {columns}", self.partition.mark, self.deletes.mark).as_bytes(),
        )
    }

    pub(in crate::source) fn is_partitioned_by(&self, name: &str) -> bool {
        let schema = &self.table.schema;
        schema.find(name).is_some_and(|at| self.partition.value(schema, at).is_some())
    }

    /// Refuses a file in which no column can be found, as all its values would read as null.
    pub(in crate::source) fn check(&self, schema: &Schema) -> Result<()> {
        let has_names =
            self.table.schema.columns.iter().any(|it| !it.declared.stored_names.is_empty());
        match has_names || Stored::new(schema).has_ids() {
            true => Ok(()),
            false => Err(Error::data(format!(
                "it has no field ids, and {} has no name mapping to find its columns by",
                self.table
            ))),
        }
    }

    /// Returns the sources, in a file with this `schema`, of columns that have these spellings and then of the keys of
    /// its equality deletes. A column that the table does not have has no source.
    pub(in crate::source) fn sources<'a>(
        &self,
        schema: &Schema,
        names: impl Iterator<Item = &'a [String]>,
    ) -> Vec<Option<Source>> {
        let (stored, own) = (Stored::new(schema), &self.table.schema);
        let places = names.map(|spellings| spellings.iter().find_map(|it| own.find_exactly(it)));
        let named = places.map(|at| Some(self.partition.source(&stored, own, at?)));
        let keys =
            self.deletes.keys.iter().flat_map(|it| it.columns().map(move |at| (&it.schema, at)));
        named
            .chain(keys.map(|(schema, at)| Some(self.partition.source(&stored, schema, at))))
            .collect()
    }
}

impl Partition {
    fn value(&self, schema: &TableSchema, at: usize) -> Option<&ArrayRef> {
        let column = &schema.columns[at];
        // Only an id can name a struct's field here, as its name may be that of a partition column too.
        let key = (column.parent.is_none() || column.declared.id.is_some())
            .then(|| column.declared.key())?;
        self.values.iter().find(|it| it.0 == key).map(|it| &it.1)
    }

    pub(super) fn source(&self, stored: &Stored, schema: &TableSchema, at: usize) -> Source {
        let column = &schema.columns[at];
        match (self.field(stored, schema, at), column.parent) {
            (Source::Constant(default), Some(parent))
                if default.is_valid(0) && self.value(schema, at).is_none() =>
            {
                match stored.find(schema, parent) {
                    Some(node) => Source::Stored(node.clone(), Conversion::Fill(default)),
                    None => Source::Constant(new_null_array(&column.declared.data_type, 1)),
                }
            }
            (source, _) => source,
        }
    }

    /// Returns a column's source, without regard to the nulls of any struct that holds it.
    fn field(&self, stored: &Stored, schema: &TableSchema, at: usize) -> Source {
        let column = &schema.columns[at];
        let declared = &column.declared.data_type;
        let node = match (self.value(schema, at), stored.find(schema, at)) {
            (Some(value), _) => return Source::Constant(value.clone()),
            (None, Some(node)) => node,
            (None, None) => {
                return Source::Constant(
                    column.declared.default.clone().unwrap_or_else(|| new_null_array(declared, 1)),
                );
            }
        };
        let conversion = match (node.field.data_type(), declared) {
            (DataType::Struct(_), DataType::Struct(fields)) => {
                let child = |&at: &usize| self.field(stored, schema, at);
                Conversion::Fields(fields.clone(), column.children.iter().map(child).collect())
            }
            // Lists of any kind, and of numbers of any width, are read as they are.
            (own, _) if own == declared || own.is_nested() && declared.is_nested() => {
                Conversion::None
            }
            _ => Conversion::Cast(declared.clone()),
        };
        Source::Stored(node.clone(), conversion)
    }
}

/// Returns `array` as another type, or an error if any of its values has no such form.
pub fn cast_exactly(array: &dyn Array, to: &DataType) -> Decoded<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Returns what a log's statistics say of a column, given its bounds and its counts of nulls and of rows.
pub fn known_from(
    column: &TableColumn,
    bounds: [Option<ArrayRef>; 2],
    nulls: Option<i64>,
    rows: Option<i64>,
) -> Option<Known> {
    let data_type = Some(&column.declared.data_type).filter(|it| !it.is_nested())?;
    let [min, max] = bounds.map(|it| it.unwrap_or_else(|| new_null_array(data_type, 1)));
    // The count leaves out NaN, which filters treat as null, and may leave out the nulls of a struct.
    let may_be_null = nulls != Some(0) || data_type.is_floating() || column.parent.is_some();
    Some(Known::Bounds {
        min,
        max,
        may_be_null: vec![may_be_null],
        may_be_set: vec![nulls.is_none() || nulls != rows],
    })
}

impl Conversion {
    pub fn apply(&self, array: ArrayRef) -> Decoded<ArrayRef> {
        match self {
            Self::None => Ok(array),
            Self::Cast(to) => cast_exactly(&array, to),
            Self::Fill(value) => Ok(nullif(&repeat(value, array.len())?, &is_null(&array)?)?),
            Self::Fields(fields, sources) => {
                let whole = array.as_struct_opt().ok_or("a struct has another type")?;
                let children = fields.iter().zip(sources).map(|(field, source)| {
                    let values = match source {
                        Source::Stored(Node { path, .. }, conversion) => {
                            conversion.apply(whole.column(path[path.len() - 1]).clone())?
                        }
                        Source::Constant(value) => repeat(value, whole.len())?,
                    };
                    cast_exactly(&values, field.data_type())
                });
                let children = children.collect::<Decoded<_>>()?;
                Ok(Arc::new(StructArray::try_new(
                    fields.clone(),
                    children,
                    whole.nulls().cloned(),
                )?))
            }
        }
    }
}
