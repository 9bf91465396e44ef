//! Evaluating one predicate on a column, from its values or from their bounds.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, make_comparator, new_null_array};
use arrow::compute::{CastOptions, SortOptions, cast, cast_with_options, concat, sort};
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use arrow::error::ArrowError;

use super::{ANY, FALSE, Known, Literal, Lookup, NULL, TRUE, Test};
use crate::error::{Error, Result, in_words};
use crate::formula::Comparison;
use crate::times::{self, Zones};

/// A type that holds any integer, and any decimal of up to 38 digits, exactly.
const EXACT: DataType = DataType::Decimal256(76, 38);

/// The type of integers that are longer than that.
const LONG: DataType = DataType::Decimal256(76, 0);

type Computed<T> = std::result::Result<T, ArrowError>;

pub fn results(
    column: &str,
    test: &Test,
    count: usize,
    known: Lookup,
    zones: &Zones,
) -> Result<Vec<u8>> {
    let Some(own) = known(column) else { return Ok(vec![ANY; count]) };
    let (Known::Values(values) | Known::Bounds { min: values, .. }) = &own;
    let literals = match test {
        Test::IsNull => return is_null(&own).map_err(Error::caused),
        _ if values.data_type().is_null() => return Ok(vec![NULL; count]),
        Test::CompareColumn(how, other) => {
            return match (&own, known(other)) {
                (Known::Values(left), Some(Known::Values(right))) => {
                    compare_columns((left, column), *how, (&right, other), zones)
                }
                _ => Ok(vec![ANY; count]),
            };
        }
        Test::In(literals) => literals.as_slice(),
        Test::Compare(_, literal) => std::slice::from_ref(literal),
    };
    let how = if let Test::Compare(how, _) = test { *how } else { Comparison::Equal };
    if times::is_time(values.data_type()) {
        return against_times(
            &own,
            how,
            literals,
            times::column_zone(zones, column, values.data_type()),
        );
    }
    let literals = typed(literals, values.data_type())?;
    against_literals(&own, how, &literals).map_err(Error::caused)
}

/// Returns the possible results of `IS NULL`, which counts NaN as null.
fn is_null(known: &Known) -> Computed<Vec<u8>> {
    Ok(match known {
        Known::Values(values) => {
            let nulls = match plain(values.data_type()).is_floating() {
                true => convert(values, &DataType::Float64)?.logical_nulls(),
                false => values.logical_nulls(),
            };
            let result =
                |row| if nulls.as_ref().is_some_and(|it| it.is_null(row)) { TRUE } else { FALSE };
            (0..values.len()).map(result).collect()
        }
        Known::Bounds { may_be_null, may_be_set, .. } => (may_be_null.iter().zip(may_be_set))
            .map(|(&null, &set)| (u8::from(null) * TRUE) | (u8::from(set) * FALSE))
            .collect(),
    })
}

/// Returns the possible results of comparing a column with the sorted `literals`.
///
/// The literals cut the number line into places: even places lie between literals, and odd places
/// are the literals themselves. The predicate has one result throughout a place.
fn against_literals(known: &Known, how: Comparison, literals: &ArrayRef) -> Computed<Vec<u8>> {
    let places = |values: &ArrayRef| -> Computed<Vec<Option<usize>>> {
        let values = convert(values, literals.data_type())?;
        let order = make_comparator(literals, &values, SortOptions::default())?;
        let indices = Vec::from_iter(0..literals.len());
        let place = |row: usize| match indices.binary_search_by(|&at| order(at, row)) {
            Ok(at) => 2 * at + 1,
            Err(at) => 2 * at,
        };
        Ok((0..values.len()).map(|row| values.is_valid(row).then(|| place(row))).collect())
    };
    let result = |place: usize| match place {
        0 => holds(how, Ordering::Less),
        _ if place % 2 == 1 => holds(how, Ordering::Equal),
        _ => holds(how, Ordering::Greater),
    };
    Ok(match known {
        Known::Values(values) => {
            places(values)?.into_iter().map(|place| place.map_or(NULL, result)).collect()
        }
        Known::Bounds { min, max, may_be_null, may_be_set } => {
            let (lows, highs) = (places(min)?, places(max)?);
            let results = |at: usize| {
                let span = lows[at].unwrap_or(0)..=highs[at].unwrap_or(2 * literals.len());
                // If the bounds are out of order, the predicate may be either true or false.
                let set = span.take(3).map(result).reduce(|a, b| a | b).unwrap_or(TRUE | FALSE);
                (u8::from(may_be_set[at]) * set) | (u8::from(may_be_null[at]) * NULL)
            };
            (0..min.len()).map(results).collect()
        }
    })
}

/// Does the same for a column of dates or times, whose zone is `zone`.
fn against_times(
    known: &Known,
    how: Comparison,
    literals: &[Literal],
    zone: Option<&str>,
) -> Result<Vec<u8>> {
    let (Known::Values(values) | Known::Bounds { min: values, .. }) = known;
    let in_unit = |unit: TimeUnit| {
        let read = |it: &Literal| {
            times::literal(&it.text, unit)
                .ok()
                .filter(|_| !it.is_number)
                .ok_or_else(|| mismatch(it, values.data_type()))
        };
        literals.iter().map(read).collect::<Result<Vec<_>>>().map(|all| (all, unit))
    };
    let is_finest = matches!(values.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _));
    let (all, unit) = is_finest
        .then(|| in_unit(TimeUnit::Nanosecond).ok())
        .flatten()
        .map_or_else(|| in_unit(TimeUnit::Microsecond), Ok)?;
    // With no instant on either side there is no need to leave the wall.
    let is_instant = |it: &ArrayRef| times::zone_of(it.data_type()).is_some();
    let zone = zone.filter(|_| is_instant(values) || all.iter().any(is_instant));
    let compare = || {
        let placed = |it: &ArrayRef| times::instants(it, zone, unit);
        let all = all.iter().map(placed).collect::<Computed<Vec<_>>>()?;
        let literals = sort(&concat(&Vec::from_iter(all.iter().map(|it| &**it)))?, None)?;
        let known = match known {
            Known::Values(values) => Known::Values(placed(values)?),
            // The clocks go back and forth, so bounds on the wall are not bounds on the instants.
            Known::Bounds { .. }
                if zone.is_some_and(|it| it != times::UTC) && !is_instant(values) =>
            {
                return Ok(vec![ANY; values.len()]);
            }
            Known::Bounds { min, max, may_be_null, may_be_set } => Known::Bounds {
                min: placed(min)?,
                max: placed(max)?,
                may_be_null: may_be_null.clone(),
                may_be_set: may_be_set.clone(),
            },
        };
        against_literals(&known, how, &literals)
    };
    compare().map_err(Error::caused)
}

fn compare_columns(
    (left, own_name): (&ArrayRef, &str),
    how: Comparison,
    (right, name): (&ArrayRef, &str),
    zones: &Zones,
) -> Result<Vec<u8>> {
    if right.data_type().is_null() {
        return Ok(vec![NULL; left.len()]);
    }
    let (own, other) = (left.data_type(), right.data_type());
    let sides = match domains(own).iter().find(|it| domains(other).contains(it)) {
        Some(common) => convert(left, common).and_then(|left| Ok([left, convert(right, common)?])),
        None if times::is_time(own) && times::is_time(other) => {
            let is_finest = [own, other]
                .iter()
                .all(|it| matches!(it, DataType::Timestamp(TimeUnit::Nanosecond, _)));
            let sides = [
                (&**left, times::column_zone(zones, own_name, own)),
                (&**right, times::column_zone(zones, name, other)),
            ];
            times::comparable(
                sides,
                if is_finest { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
            )
        }
        None => {
            let (own, other) = (in_words(own), in_words(other));
            return Err(Error::data(format!(
                "holds {own}, so it cannot be compared with {name:?}, which holds {other}"
            )));
        }
    };
    let [left, right] = sides.map_err(Error::caused)?;
    let order = make_comparator(&left, &right, SortOptions::default()).map_err(Error::caused)?;
    let result = |row: usize| {
        if left.is_valid(row) && right.is_valid(row) { holds(how, order(row, row)) } else { NULL }
    };
    Ok((0..left.len()).map(result).collect())
}

fn holds(how: Comparison, order: Ordering) -> u8 {
    let holds = match how {
        Comparison::Equal => order.is_eq(),
        Comparison::Unequal => order.is_ne(),
        Comparison::Less => order.is_lt(),
        Comparison::AtMost => order.is_le(),
        Comparison::Greater => order.is_gt(),
        Comparison::AtLeast => order.is_ge(),
    };
    if holds { TRUE } else { FALSE }
}

fn plain(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

/// Returns the types in which a column that is not of times can be compared, the best first.
fn domains(data_type: &DataType) -> Vec<DataType> {
    use DataType::{Boolean, Float64, Int64, UInt64, Utf8View};
    match plain(data_type) {
        // Views share the text of a dictionary, which could be of any size if each row had a copy.
        text if text.is_string() => vec![Utf8View],
        DataType::Decimal256(39.., 0) => vec![LONG, Float64],
        exact if exact.is_decimal() || *exact == UInt64 => vec![EXACT, Float64],
        whole if whole.is_integer() || *whole == Boolean => vec![Int64, EXACT, Float64],
        float if float.is_floating() => vec![Float64],
        _ => Vec::new(),
    }
}

/// Converts `literals` to a type in which a column of `data_type` can be compared, and sorts them.
fn typed(literals: &[Literal], data_type: &DataType) -> Result<ArrayRef> {
    let (own, domains) = (plain(data_type), domains(data_type));
    let wants_numbers = own.is_numeric() || *own == DataType::Boolean;
    let convert_all = |literals: &[Literal], domain: &DataType| {
        let would_round =
            *domain == LONG && literals.iter().any(|it| it.text.contains(['.', 'e', 'E']));
        if would_round || (!wants_numbers && literals.iter().any(|it| it.is_number)) {
            return None;
        }
        let text: ArrayRef =
            Arc::new(StringArray::from_iter_values(literals.iter().map(|it| &it.text)));
        // Round to the column's precision, so that 0.1 equals the nearest float32.
        let rounded = if own.is_floating() {
            convert(&text, &DataType::Float64).and_then(|it| cast(&it, own))
        } else {
            Ok(text)
        };
        let all = convert(&rounded.ok()?, domain).ok()?;
        sort(&all, None).ok().filter(|all| all.null_count() == 0)
    };
    domains.iter().find_map(|domain| convert_all(literals, domain)).ok_or_else(|| {
        let fits = |it: &&Literal| {
            domains.iter().any(|domain| convert_all(std::slice::from_ref(it), domain).is_some())
        };
        mismatch(literals.iter().find(|it| !fits(it)).unwrap_or(&literals[0]), own)
    })
}

fn mismatch(Literal { text, is_number }: &Literal, own: &DataType) -> Error {
    let advice = match own {
        _ if own.is_string() => "; text goes in single quotes",
        _ if times::is_time(own) => "; write '2026-01-31' or '2026-01-31 08:00:00'",
        _ => "",
    };
    let quote = if *is_number { "" } else { "'" };
    Error::data(format!(
        "holds {}, so it cannot be compared with {quote}{text}{quote}{advice}",
        in_words(own)
    ))
}

/// Casts `values` to `domain`. Arrow orders floats by their bits, so NaN becomes null and −0
/// becomes 0.
fn convert(values: &ArrayRef, domain: &DataType) -> Computed<ArrayRef> {
    let values = match values.data_type() {
        DataType::Null => return Ok(new_null_array(domain, values.len())),
        DataType::Boolean => &cast(values, &DataType::Int64)?,
        _ => values,
    };
    let values =
        cast_with_options(values, domain, &CastOptions { safe: false, ..Default::default() })?;
    Ok(match values.as_primitive_opt::<Float64Type>() {
        Some(floats) => {
            Arc::new(floats.unary_opt::<_, Float64Type>(|x| (!x.is_nan()).then_some(x + 0.0)))
        }
        None => values,
    })
}
