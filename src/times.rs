//! The one rule for times, which filters and formulas both keep.
//!
//! A time with a zone or an offset is an instant, and one without is a time on the wall. A column has
//! one zone for a whole job, whatever each file says: the one that it had in training, or UTC if it had
//! none. Its instants are read in that zone, and its times on the wall are taken as they stand.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, StringArray, make_array};
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType};
use arrow::error::{ArrowError, Result};
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone, Utc};

pub const UTC: &str = "UTC";

/// The zone of each column of times, or `None` for one that had none in training.
pub type Zones = BTreeMap<String, Option<String>>;

pub fn is_time(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_time(values),
        plain => matches!(plain, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)),
    }
}

pub fn zone_of(data_type: &DataType) -> Option<&str> {
    match data_type {
        DataType::Dictionary(_, values) => zone_of(values),
        DataType::Timestamp(_, zone) => zone.as_deref(),
        _ => None,
    }
}

/// Returns the zone of a column that has `data_type` here. One that `zones` lacks has each file's own.
pub fn column_zone<'a>(zones: &'a Zones, name: &str, data_type: &'a DataType) -> Option<&'a str> {
    let of_none = zone_of(data_type).map(|_| UTC);
    zones.get(name).map_or(zone_of(data_type), |zone| zone.as_deref().or(of_none))
}

/// Returns the same numbers as timestamps of another zone.
pub fn relabel(times: &dyn Array, zone: Option<&str>) -> Result<ArrayRef> {
    let DataType::Timestamp(unit, _) = times.data_type() else {
        return Ok(make_array(times.to_data()));
    };
    let data_type = DataType::Timestamp(*unit, zone.map(Arc::from));
    Ok(make_array(times.to_data().into_builder().data_type(data_type).build()?))
}

fn cast_exactly(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// Returns the seconds by which a time on the wall is ahead of UTC.
fn offset_on_wall(wall: &NaiveDateTime, zone: &Tz) -> Option<i64> {
    let before =
        || Some(zone.offset_from_utc_datetime(&wall.checked_sub_signed(TimeDelta::days(1))?));
    Some(
        zone.offset_from_local_datetime(wall)
            .earliest()
            .or_else(before)?
            .fix()
            .local_minus_utc()
            .into(),
    )
}

/// Returns dates or times as instants in `unit`, with no label. A time on the wall is placed in `zone`, and so is
/// a date's midnight. If the clocks show it twice it is the first, and if they skip it, it is read as they stood before.
pub fn instants(times: &dyn Array, zone: Option<&str>, unit: TimeUnit) -> Result<ArrayRef> {
    let own = zone_of(times.data_type());
    let times =
        relabel(&cast_exactly(times, &DataType::Timestamp(unit, own.map(Arc::from)))?, None)?;
    let Some(zone) = zone.filter(|&it| own.is_none() && it != UTC) else { return Ok(times) };
    let zone: Tz = zone.parse()?;
    let place = |wall: i64, per_second: i64| {
        let time = DateTime::from_timestamp(wall.div_euclid(per_second), 0);
        let placed = time
            .and_then(|it| wall.checked_sub(offset_on_wall(&it.naive_utc(), &zone)? * per_second));
        placed.ok_or_else(|| ArrowError::ComputeError("a time is outside the calendar".to_owned()))
    };
    Ok(match unit {
        TimeUnit::Nanosecond => Arc::new(
            times
                .as_primitive::<TimestampNanosecondType>()
                .try_unary::<_, TimestampNanosecondType, _>(|it| place(it, 1_000_000_000))?,
        ),
        _ => Arc::new(
            times
                .as_primitive::<TimestampMicrosecondType>()
                .try_unary::<_, TimestampMicrosecondType, _>(|it| place(it, 1_000_000))?,
        ),
    })
}

/// Parses a time that was written in a filter or a formula. It is an instant if it has an offset.
pub fn literal(text: &str, unit: TimeUnit) -> Result<ArrayRef> {
    let has_offset = matches!(Time::read(text)?, Time::Instant(_));
    cast_exactly(
        &StringArray::from(vec![text]),
        &DataType::Timestamp(unit, has_offset.then(|| UTC.into())),
    )
}

/// Returns the two sides of a comparison as instants. Each comes with its column's zone, and a time on the wall
/// that has none takes the other side's.
pub fn comparable(sides: [(&dyn Array, Option<&str>); 2], unit: TimeUnit) -> Result<[ArrayRef; 2]> {
    let [(left, ours), (right, theirs)] = sides;
    let (ours, theirs) = (ours.or(theirs), theirs.or(ours));
    // Two times on the same wall compare as they stand, even in the hour that the clocks skip.
    let is_one_wall =
        ours == theirs && [left, right].iter().all(|it| zone_of(it.data_type()).is_none());
    let [ours, theirs] = [ours, theirs].map(|it| it.filter(|_| !is_one_wall));
    Ok([instants(left, ours, unit)?, instants(right, theirs, unit)?])
}

/// One date or time.
#[derive(Clone, Copy)]
pub enum Time {
    Date(NaiveDate),
    Wall(NaiveDateTime),
    Instant(DateTime<Utc>),
}

impl Time {
    fn read(text: &str) -> Result<Self> {
        let in_zone = |hours: i32| {
            string_to_datetime(
                &FixedOffset::east_opt(3600 * hours).expect("it is under a day"),
                text,
            )
        };
        Ok(match in_zone(0)? {
            time if text.len() == "2026-01-31".len() => Self::Date(time.date_naive()),
            time if time == in_zone(1)? => Self::Instant(time.to_utc()),
            time => Self::Wall(time.naive_utc()),
        })
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::read(text).ok()
    }

    /// Returns what the clocks show. Only an instant needs the `zone`.
    pub fn on_wall(self, zone: &impl TimeZone) -> NaiveDateTime {
        match self {
            Self::Date(date) => date.into(),
            Self::Wall(wall) => wall,
            Self::Instant(instant) => instant.with_timezone(zone).naive_local(),
        }
    }

    /// Returns the time in UTC. As in [`instants`], one on the wall is placed in `zone`.
    pub fn in_utc(self, zone: Option<&str>) -> Result<NaiveDateTime> {
        let wall = self.on_wall(&Utc);
        let Some(zone) = zone.filter(|_| !matches!(self, Self::Instant(_))) else {
            return Ok(wall);
        };
        let placed = offset_on_wall(&wall, &zone.parse()?)
            .and_then(|it| wall.checked_sub_signed(TimeDelta::seconds(it)));
        placed.ok_or_else(|| ArrowError::ComputeError("a time is outside the calendar".to_owned()))
    }
}

/// Does for two single times what [`comparable`] does for columns.
pub fn pair(
    [(left, ours), (right, theirs)]: [(Time, Option<&str>); 2],
) -> Result<[NaiveDateTime; 2]> {
    let (ours, theirs) = (ours.or(theirs), theirs.or(ours));
    let is_one_wall =
        ours == theirs && [left, right].iter().all(|it| !matches!(it, Time::Instant(_)));
    Ok([
        left.in_utc(ours.filter(|_| !is_one_wall))?,
        right.in_utc(theirs.filter(|_| !is_one_wall))?,
    ])
}
