//! Dates and times, as programs and spreadsheets spell them.

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};

/// The date formats that are tried. `%B` also accepts a month's short name.
pub const FORMATS: [&str; 17] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%m/%d/%Y",
    "%d/%m/%Y",
    "%d.%m.%Y",
    "%m-%d-%Y",
    "%d-%m-%Y",
    "%m/%d/%y",
    "%d/%m/%y",
    "%d.%m.%y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d-%B-%y",
    "%B %d, %Y",
    "%B %d %Y",
];
const CLOCKS: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

const COMPACT_CLOCKS: [&str; 3] = ["%H%M%S%.f", "%H:%M:%S%.f", "%H%M"];

pub struct Moment {
    /// Microseconds since 1970, in UTC if the value has a zone.
    pub micros: i64,
    pub has_time: bool,
    pub has_zone: bool,
}

/// Parses a date in `format`, optionally followed by a time of day and an offset from UTC.
pub fn read(cell: &[u8], format: &str) -> Option<Moment> {
    let text = str::from_utf8(cell).ok()?;
    let moment = |at: NaiveDateTime, has_time, offset: Option<i32>| Moment {
        micros: at.and_utc().timestamp_micros() - 1_000_000 * i64::from(offset.unwrap_or(0)),
        has_time,
        has_zone: offset.is_some(),
    };
    let (date, rest) = NaiveDate::parse_and_remainder(text, format).ok()?;
    // Reject a version such as 1.2.10, and a two-digit year that %Y would read as the year 24.
    if (date.year() < 1000 && !text.starts_with("000"))
        || (["%d.%m.%y", "%Y%m%d"].contains(&format) && text.len() - rest.len() < 8)
    {
        return None;
    }
    if format.contains('z')
        && let Ok(at) = DateTime::parse_from_str(text, format)
    {
        return Some(moment(at.naive_local(), true, Some(at.offset().local_minus_utc())));
    }
    if rest.is_empty() {
        let timed = format
            .contains("%M")
            .then(|| NaiveDateTime::parse_from_str(text, format).ok())
            .flatten();
        return Some(moment(timed.unwrap_or(date.into()), timed.is_some(), None));
    }
    let rest = rest.strip_prefix([' ', 'T'])?;
    let clocks = if format == "%Y%m%d" { &COMPACT_CLOCKS[..] } else { &CLOCKS };
    let (time, zone) =
        clocks.iter().find_map(|it| NaiveTime::parse_and_remainder(rest, it).ok())?;
    let offset = match zone.trim_start() {
        "" => None,
        "Z" | "UTC" => Some(0),
        hours if hours.len() == 3 => {
            Some(format!("{hours}:00").parse::<FixedOffset>().ok()?.local_minus_utc())
        }
        zone => Some(zone.parse::<FixedOffset>().ok()?.local_minus_utc()),
    };
    Some(moment(date.and_time(time), true, offset))
}
