//! An Arrow schema, even if it has Polars' 128-bit integers, which the format does not.

use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::convert::try_fb_to_schema;
use arrow::ipc::{self, Type};

use super::block::message;
use crate::error::caught;
use crate::source::Decoded;

pub fn schema(stored: ipc::Schema) -> Decoded<Schema> {
    let fields = || stored.fields().into_iter().flatten();
    if !fields().any(is_odd) {
        return Ok(try_fb_to_schema(stored)?);
    }
    let notes = stored.custom_metadata().into_iter().flatten();
    let notes = notes.filter_map(|it| Some((it.key()?.to_owned(), it.value()?.to_owned())));
    // The crate's conversion of a single field panics if that is damaged.
    let fields: Vec<Field> = caught(|| fields().map(field).collect::<Decoded<_>>())??;
    Ok(Schema::new_with_metadata(fields, std::collections::HashMap::from_iter(notes)))
}

pub fn schema_of_message(bytes: &[u8]) -> Decoded<Schema> {
    schema(message(bytes)?.header_as_schema().ok_or("it is no schema")?)
}

fn is_odd(field: ipc::Field) -> bool {
    field.type_as_int().is_some_and(|it| it.bitWidth() == 128)
        || field.children().into_iter().flatten().any(is_odd)
}

/// Converts a field. A 128-bit integer becomes 16 bytes, which lie in the file in the same way.
fn field(stored: ipc::Field) -> Decoded<Field> {
    if !is_odd(stored) {
        return Ok(stored.into());
    }
    let inner = stored.children().into_iter().flatten().map(field).collect::<Decoded<Vec<_>>>()?;
    let data_type = match (stored.type_type(), inner.as_slice(), stored.type_as_fixed_size_list()) {
        (Type::Int, ..) => DataType::FixedSizeBinary(16),
        (Type::Struct_, ..) => DataType::Struct(inner.into()),
        (Type::List, [item], _) => DataType::List(item.clone().into()),
        (Type::LargeList, [item], _) => DataType::LargeList(item.clone().into()),
        (_, [item], Some(list)) => DataType::FixedSizeList(item.clone().into(), list.listSize()),
        _ => return Err("a column has an unknown type".into()),
    };
    Ok(Field::new(stored.name().unwrap_or_default(), data_type, stored.nullable()))
}
