//! The Arrow types of a Parquet file's columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::file::metadata::{FileMetaData, KeyValue};
use parquet::schema::types::SchemaDescriptor;

use crate::source::columns::UNUSABLE;
use crate::source::nodes::children;
use crate::source::{Decoded, ipc};

/// Returns the file's schema. Its writer's own Arrow schema is a hint, which is taken as far as it makes sense.
pub fn declared(about: &FileMetaData, takes_hint: bool, senseless: &[usize]) -> Decoded<Schema> {
    let (stored, notes) = (about.schema_descr(), about.key_value_metadata().filter(|_| takes_hint));
    let is_hint = |note: &&KeyValue| note.key == ARROW_SCHEMA_META_KEY;
    let hint = || {
        let bytes = STANDARD.decode(notes?.iter().find(is_hint)?.value.as_ref()?).ok()?;
        ipc::schema_of_message(&bytes).ok()
    };
    let with_hint = |hint: Option<Schema>| {
        let others = notes.into_iter().flatten().filter(|it| !is_hint(it)).cloned();
        let hint = hint
            .map(|it| KeyValue::new(ARROW_SCHEMA_META_KEY.to_owned(), encode_arrow_schema(&it)));
        parquet_to_arrow_schema(stored, Some(&others.chain(hint).collect()))
    };
    let schema = parquet_to_arrow_schema(stored, notes)
        .or_else(|_| with_hint(hint()))
        .or_else(|_| with_hint(None))?;
    let has_times = schema
        .flattened_fields()
        .iter()
        .any(|it| matches!(it.data_type(), DataType::Timestamp(..)));
    let hint = has_times.then(hint).flatten();
    let mut leaves = Leaves { stored, senseless, next: 0 };
    let fields = leaves.correct(schema.fields(), hint.as_ref().map(|it| &**it.fields()));
    Ok(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// A walk through a schema's leaf columns, in the order in which they are stored.
struct Leaves<'a> {
    stored: &'a SchemaDescriptor,
    senseless: &'a [usize],
    next: usize,
}

impl Leaves<'_> {
    fn correct(&mut self, fields: &[FieldRef], hints: Option<&[FieldRef]>) -> Vec<FieldRef> {
        let hints = hints.filter(|it| it.len() == fields.len());
        let corrected = fields.iter().enumerate().map(|(at, field)| {
            let (first, hint) = (self.next, hints.map(|it| it[at].data_type()));
            let data_type = match children(field.data_type()) {
                Some(inner) => {
                    with_children(field.data_type(), self.correct(inner, hint.and_then(children)))
                }
                None => self.leaf(field.data_type(), hint),
            };
            let is_senseless = !matches!(data_type, DataType::Struct(_))
                && self.senseless.iter().any(|it| (first..self.next).contains(it));
            if !is_senseless && data_type == *field.data_type() {
                return field.clone();
            }
            let mut field = Field::clone(field).with_data_type(data_type);
            if is_senseless {
                let reason = "has a type that Parquet does not allow; --exclude it";
                field.metadata_mut().insert(UNUSABLE.to_owned(), reason.to_owned());
            }
            Arc::new(field)
        });
        corrected.collect()
    }

    fn leaf(&mut self, own: &DataType, hint: Option<&DataType>) -> DataType {
        self.next += 1;
        let Some(column) = self.stored.columns().get(self.next - 1) else { return own.clone() };
        let is_enum = column.converted_type() == ConvertedType::ENUM
            || column.logical_type_ref() == Some(&LogicalType::Enum);
        // The crate takes the hint's zone only if the units agree, and Parquet has no seconds.
        let zone = match hint {
            Some(DataType::Timestamp(_, Some(zone))) => Some(zone.clone()),
            _ => None,
        };
        match own {
            // INT96 can lie far outside the range of 64-bit nanoseconds: Spark writes 9999-12-31.
            DataType::Timestamp(..) if column.physical_type() == Type::INT96 => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.or(Some("UTC".into())))
            }
            DataType::Timestamp(unit, Some(_)) if zone.is_some() => {
                DataType::Timestamp(*unit, zone)
            }
            DataType::Binary if is_enum => DataType::Utf8,
            _ => own.clone(),
        }
    }
}

fn with_children(parent: &DataType, mut inner: Vec<FieldRef>) -> DataType {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView, Map, Struct};
    match *parent {
        List(_) => List(inner.remove(0)),
        LargeList(_) => LargeList(inner.remove(0)),
        ListView(_) => ListView(inner.remove(0)),
        LargeListView(_) => LargeListView(inner.remove(0)),
        FixedSizeList(_, size) => FixedSizeList(inner.remove(0), size),
        Map(_, is_sorted) => Map(inner.remove(0), is_sorted),
        _ => Struct(inner.into()),
    }
}

/// Returns the field as it is decoded: strings are dictionaries, which is how they are usually stored.
pub fn as_read(field: &FieldRef) -> FieldRef {
    let values = match field.data_type() {
        DataType::Struct(fields) => {
            let fields = fields.iter().map(as_read).collect();
            return Field::clone(field).with_data_type(DataType::Struct(fields)).into();
        }
        DataType::Dictionary(_, values) => values,
        plain => plain,
    };
    if !values.is_string() {
        return field.clone();
    }
    let dictionary = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
    Field::clone(field).with_data_type(dictionary).into()
}
