//! Finding the common type of a column whose type differs between files.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};

/// Returns a type that holds the values of both `a` and `b`, or `None` if they are incompatible, as
/// text and numbers are.
pub fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{
        Binary, BinaryView, Boolean, Date32, Date64, Dictionary, FixedSizeList, LargeBinary,
        LargeList, LargeUtf8, List, Null, Struct, Timestamp,
    };
    let item = |a: &Field, b: &Field| {
        Some(Arc::new(Field::new_list_field(widen(a.data_type(), b.data_type())?, true)))
    };
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(key, values), _) => {
            let other = if let Dictionary(_, values) = b { values } else { b };
            Dictionary(key.clone(), widen(values, other)?.into())
        }
        (_, Dictionary(_, values)) => widen(a, values)?,
        (Boolean, other) | (other, Boolean) if other.is_numeric() => other.clone(),
        _ if a.is_numeric() && b.is_numeric() => number(a, b),
        _ if a.is_string() && b.is_string() => LargeUtf8,
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => LargeBinary,
        (Date32 | Date64, Date32 | Date64) => Date64,
        (Date32 | Date64, time @ Timestamp(..)) | (time @ Timestamp(..), Date32 | Date64) => {
            time.clone()
        }
        (Timestamp(unit, zone), Timestamp(other_unit, other_zone)) => {
            Timestamp(*unit.max(other_unit), zone.clone().or(other_zone.clone()))
        }
        (FixedSizeList(a, size), FixedSizeList(b, other)) => {
            FixedSizeList(item(a, b).filter(|_| size == other)?, *size)
        }
        (
            List(a) | LargeList(a) | FixedSizeList(a, _),
            List(b) | LargeList(b) | FixedSizeList(b, _),
        ) => LargeList(item(a, b)?),
        // The fields of structs are matched separately, as columns of their own.
        (Struct(_), Struct(_)) => a.clone(),
        _ => return None,
    })
}

fn number(a: &DataType, b: &DataType) -> DataType {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256, Float64, Int64, UInt64};
    // The digits that an integer or decimal type has before the decimal point, and after it.
    let digits = |data_type: &DataType| match *data_type {
        Decimal32(all, after)
        | Decimal64(all, after)
        | Decimal128(all, after)
        | Decimal256(all, after) => Some((i16::from(all) - i16::from(after), i16::from(after))),
        _ => data_type.is_integer().then_some((20, 0)),
    };
    let wider = if a.primitive_width() >= b.primitive_width() { a } else { b };
    let both = |holds: fn(&DataType) -> bool| holds(a) && holds(b);
    match digits(a).zip(digits(b)).map(|(a, b)| (a.0.max(b.0) + a.1.max(b.1), a.1.max(b.1))) {
        _ if both(DataType::is_floating) || both(DataType::is_signed_integer) => wider.clone(),
        _ if both(DataType::is_unsigned_integer) => wider.clone(),
        _ if both(|it| it.is_integer() && *it != UInt64) => Int64,
        Some((all @ ..=38, after)) => Decimal128(all as u8, after as i8),
        Some((all @ ..=76, after)) => Decimal256(all as u8, after as i8),
        _ => Float64,
    }
}
