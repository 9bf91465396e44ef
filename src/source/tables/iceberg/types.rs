//! Iceberg's types as Arrow's, and its three ways of writing a single value.

use std::sync::Arc;

use apache_avro::types::Value as Avro;
use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, StringArray, new_null_array,
};
use arrow::datatypes::{DataType, Field as ArrowField, TimeUnit};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::source::Decoded;
use crate::source::tables::member::cast_exactly;
use crate::source::tables::schema::Declared;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Struct {
    #[serde(default)]
    pub schema_id: i64,
    fields: Vec<Field>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Field {
    id: i64,
    name: String,
    r#type: Type,
    initial_default: Option<Json>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Type {
    Primitive(String),
    Nested(Box<Nested>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
enum Nested {
    Struct(Struct),
    List { element: Type },
    Map { key: Type, value: Type },
}

/// An entry of a name mapping, which gives ids to the columns of files that have none.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Mapped {
    field_id: Option<i64>,
    names: Vec<String>,
    #[serde(default)]
    fields: Vec<Mapped>,
}

impl Struct {
    pub fn columns(&self, mapping: &[Mapped]) -> Decoded<Vec<Declared>> {
        let by_id = std::collections::HashMap::<_, _>::from_iter(
            mapping.iter().map(|it| (it.field_id, it)),
        );
        let column = |field: &Field| {
            let mapped = by_id.get(&Some(field.id));
            let (data_type, children) = field.r#type.parts(mapped.map_or(&[], |it| &it.fields))?;
            let default = field.initial_default.as_ref().filter(|_| !data_type.is_nested());
            Ok(Declared {
                name: field.name.clone(),
                id: Some(field.id),
                stored_names: mapped.map_or(Vec::new(), |it| it.names.clone()),
                default: default.map(|it| of_json(it, &data_type)).transpose()?,
                data_type,
                children,
            })
        };
        self.fields.iter().map(column).collect()
    }
}

impl Type {
    /// Returns the Arrow type, and for a struct its fields.
    fn parts(&self, mapping: &[Mapped]) -> Decoded<(DataType, Vec<Declared>)> {
        let field = |name: &str, of: &Self, is_nullable| -> Decoded<_> {
            Ok(ArrowField::new(name, of.parts(&[])?.0, is_nullable))
        };
        let data_type = match self {
            Self::Primitive(name) => {
                primitive(name).ok_or_else(|| format!("it has the unknown type {name:?}"))?
            }
            Self::Nested(nested) => match &**nested {
                Nested::Struct(fields) => {
                    let children = fields.columns(mapping)?;
                    return Ok((Declared::struct_of(&children), children));
                }
                Nested::List { element } => DataType::List(field("element", element, true)?.into()),
                Nested::Map { key, value } => {
                    let entries = vec![field("key", key, false)?, field("value", value, true)?];
                    DataType::Map(ArrowField::new_struct("key_value", entries, false).into(), false)
                }
            },
        };
        Ok((data_type, Vec::new()))
    }
}

fn primitive(name: &str) -> Option<DataType> {
    let mut words = name.split(['(', ')', '[', ']', ',']).map(str::trim);
    Some(match words.next()? {
        "unknown" => DataType::Null,
        "boolean" => DataType::Boolean,
        "int" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "decimal" => DataType::Decimal128(words.next()?.parse().ok()?, words.next()?.parse().ok()?),
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        "timestamp_ns" => DataType::Timestamp(TimeUnit::Nanosecond, None),
        "timestamptz_ns" => DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())),
        "string" => DataType::Utf8,
        "uuid" => DataType::FixedSizeBinary(16),
        "fixed" => DataType::FixedSizeBinary(words.next()?.parse().ok()?),
        "binary" | "variant" | "geometry" | "geography" => DataType::Binary,
        _ => return None,
    })
}

/// Returns a default value. Bytes are written in hexadecimal, but no job can use them, so they read as null.
fn of_json(value: &Json, data_type: &DataType) -> Decoded<ArrayRef> {
    match value {
        _ if data_type.is_binary() || matches!(data_type, DataType::FixedSizeBinary(_)) => {
            Ok(new_null_array(data_type, 1))
        }
        Json::String(text) => cast_exactly(&StringArray::from(vec![text.as_str()]), data_type),
        other => cast_exactly(&StringArray::from(vec![other.to_string()]), data_type),
    }
}

/// A partition's value, in a form that does not change when its column is widened.
#[derive(Debug)]
pub enum Single {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    /// A decimal, without its point.
    Unscaled(i128),
    Text(String),
    Bytes(#[expect(dead_code, reason = "it is only part of a partition's mark")] Vec<u8>),
}

impl Single {
    pub fn of_avro(value: &Avro) -> Decoded<Self> {
        Ok(match value {
            Avro::Union(_, inner) => return Self::of_avro(inner),
            Avro::Null => Self::Null,
            &Avro::Boolean(it) => Self::Boolean(it),
            &(Avro::Int(it) | Avro::Date(it)) => Self::Integer(it.into()),
            &(Avro::Long(it)
            | Avro::TimeMicros(it)
            | Avro::TimestampMicros(it)
            | Avro::TimestampNanos(it)
            | Avro::LocalTimestampMicros(it)
            | Avro::LocalTimestampNanos(it)) => Self::Integer(it),
            &Avro::Float(it) => Self::Float(it.into()),
            &Avro::Double(it) => Self::Float(it),
            Avro::String(it) => Self::Text(it.clone()),
            Avro::Bytes(it) | Avro::Fixed(_, it) => Self::Bytes(it.clone()),
            Avro::Uuid(it) => Self::Bytes(it.as_bytes().to_vec()),
            Avro::Decimal(it) => {
                Self::unscaled(&Vec::try_from(it)?).ok_or("a decimal is too long")?
            }
            _ => return Err("a partition has a value of an unknown type".into()),
        })
    }

    /// Reads a big-endian number in two's complement.
    fn unscaled(bytes: &[u8]) -> Option<Self> {
        let (&first, rest) = bytes.split_first().filter(|_| bytes.len() <= size_of::<i128>())?;
        Some(Self::Unscaled(
            rest.iter().fold(i128::from(first as i8), |all, &it| all << 8 | i128::from(it)),
        ))
    }

    /// Reads a column's bound. A bound that was written before the column was widened is shorter.
    pub fn of_bound(bytes: &[u8], data_type: &DataType) -> Option<Self> {
        Some(match (data_type, bytes.len()) {
            (DataType::Utf8, _) => Self::Text(str::from_utf8(bytes).ok()?.to_owned()),
            (DataType::Decimal128(..), _) => Self::unscaled(bytes)?,
            (DataType::Boolean, 1) => Self::Boolean(bytes[0] != 0),
            (DataType::Float32 | DataType::Float64, 4) => {
                Self::Float(f32::from_le_bytes(bytes.try_into().ok()?).into())
            }
            (DataType::Float64, 8) => Self::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
            (DataType::Int32 | DataType::Int64 | DataType::Date32, 4) => {
                Self::Integer(i32::from_le_bytes(bytes.try_into().ok()?).into())
            }
            (DataType::Int64 | DataType::Timestamp(..), 8) => {
                Self::Integer(i64::from_le_bytes(bytes.try_into().ok()?))
            }
            _ => return None,
        })
    }

    /// Returns the value as an array of one element, unless its type is one that no job can use.
    pub fn to_array(&self, data_type: &DataType) -> Option<ArrayRef> {
        let plain: ArrayRef = match (self, data_type) {
            (Self::Null, _) => return Some(new_null_array(data_type, 1)),
            (&Self::Boolean(it), _) => Arc::new(BooleanArray::from(vec![it])),
            (&Self::Integer(it), _) => Arc::new(Int64Array::from(vec![it])),
            (&Self::Float(it), _) => Arc::new(Float64Array::from(vec![it])),
            (Self::Text(it), _) => Arc::new(StringArray::from(vec![it.as_str()])),
            (&Self::Unscaled(it), DataType::Decimal128(..)) => {
                Arc::new(Decimal128Array::from(vec![it]).with_data_type(data_type.clone()))
            }
            (Self::Unscaled(_) | Self::Bytes(_), _) => return None,
        };
        cast_exactly(&plain, data_type).ok()
    }
}

#[cfg(test)]
mod tests {
    use arrow::util::display::array_value_to_string;

    use super::*;

    #[test]
    fn bounds_are_read_as_the_specification_writes_them() {
        let cases: [(&str, &[u8], &str); 6] = [
            ("decimal(9, 2)", &[0xfa, 0x74], "-14.20"),
            ("long", &[0xff, 0xff, 0xff, 0xff], "-1"),
            ("double", &0.5f32.to_le_bytes(), "0.5"),
            ("date", &17_486i32.to_le_bytes(), "2017-11-16"),
            ("timestamp", &1_510_871_468_000_000i64.to_le_bytes(), "2017-11-16T22:31:08"),
            ("timestamptz", &1_510_871_468_000_000i64.to_le_bytes(), "2017-11-16T22:31:08Z"),
        ];
        for (name, bytes, shown) in cases {
            let data_type = primitive(name).unwrap();
            let array = Single::of_bound(bytes, &data_type).unwrap().to_array(&data_type).unwrap();
            assert_eq!(array_value_to_string(&array, 0).unwrap(), shown);
        }
    }
}
