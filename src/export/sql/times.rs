//! Dates and times as SQL. Each becomes a number of seconds since 1970, and the rest is arithmetic.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Offset, TimeZone};

use super::Writer;
use super::dialect::Dialect::{Duckdb, Postgres, Spark, Sqlite};
use super::dialect::number;
use crate::formula::{Expr, TimePart};
use crate::times::Time;

const DAY: i64 = 86_400;
/// The days from 1 March of the year 0 to 1970. Counting from there keeps every remainder positive.
const DAYS_TO_1970: i64 = 719_468;
/// A zone's changes are listed from 1800 to 2100.
const LISTED_DAYS: std::ops::Range<i64> = -62_091..47_482;

/// Returns the whole number of times that `divisor` goes into `x`.
fn quotient(x: &str, divisor: i64) -> String {
    format!("CAST(FLOOR(({x}) / {divisor}e0) AS BIGINT)")
}

/// Returns each of a zone's offsets, with the second at which it ends, and then the last.
fn offsets(zone: &Tz) -> (Vec<(i64, i32)>, i32) {
    let at = |second: i64| {
        zone.offset_from_utc_datetime(
            &DateTime::from_timestamp(second, 0).unwrap_or_default().naive_utc(),
        )
        .fix()
        .local_minus_utc()
    };
    let changes = LISTED_DAYS
        .map(|day| day * DAY)
        .filter(|&start| at(start) != at(start + DAY))
        .map(|start| {
            let mut last = start;
            for step in (0..17).rev().map(|it| 1 << it) {
                last += if last + step < start + DAY && at(last + step) == at(start) {
                    step
                } else {
                    0
                };
            }
            (last + 1, at(start))
        });
    (changes.collect(), at(LISTED_DAYS.end * DAY))
}

impl Writer<'_> {
    /// Returns a column's seconds. A date, or a time on the wall, is taken as if it were in UTC.
    fn seconds(&self, name: &String) -> String {
        let column = self.column(name);
        match self.spelling.0 {
            Some(Duckdb | Postgres) => {
                self.spelling.double(&format!("EXTRACT(EPOCH FROM {column})"))
            }
            Some(Spark) => format!(
                "(CASE WHEN TYPEOF({column}) = 'timestamp' THEN UNIX_MICROS(CAST({column} AS TIMESTAMP)) \
                 ELSE TIMESTAMPDIFF(MICROSECOND, TIMESTAMP_NTZ '1970-01-01 00:00:00', CAST({column} AS TIMESTAMP_NTZ)) END / 1e6)"
            ),
            Some(Sqlite) | None => seconds_of_text(&self.spelling.text(&column)),
        }
    }

    /// Returns the seconds by which `zone` is ahead of UTC at an instant.
    fn offset(&self, instant: &str, zone: &str) -> String {
        let (changes, last) = zone.parse().map_or((Vec::new(), 0), |it| offsets(&it));
        let (whole, zone) = (format!("FLOOR({instant})"), self.spelling.string(zone));
        match self.spelling.0 {
            _ if changes.is_empty() => format!("({last})"),
            Some(Duckdb | Postgres) => {
                format!("(EXTRACT(EPOCH FROM TO_TIMESTAMP({whole}) AT TIME ZONE {zone}) - {whole})")
            }
            Some(Spark) => format!(
                "(UNIX_SECONDS(FROM_UTC_TIMESTAMP(TIMESTAMP_SECONDS({whole}), {zone})) - {whole})"
            ),
            // SQLite knows no zones. DISTINCT stops it from writing out the instant for each change.
            Some(Sqlite) | None => {
                let cases =
                    String::from_iter(changes.iter().map(|(end, offset)| {
                        format!("WHEN streamfit_time < {end} THEN {offset} ")
                    }));
                format!(
                    "(SELECT CASE {cases}ELSE {last} END FROM (SELECT DISTINCT {instant} AS streamfit_time))"
                )
            }
        }
    }

    pub(super) fn time_part(&self, part: TimePart, column: &String, asked: Option<&str>) -> String {
        let stored = self.seconds(column);
        let wall = match asked
            .or(self.conventions.zone(column))
            .filter(|_| !self.conventions.dates.contains(column))
        {
            Some(zone) => format!("{stored} + {}", self.offset(&stored, zone)),
            None => stored,
        };
        let days = format!("({} + {DAYS_TO_1970})", quotient(&wall, DAY));
        match part {
            TimePart::Hour => format!("({} + {}) % 24", quotient(&wall, 3600), 24 * DAYS_TO_1970),
            TimePart::Weekday => format!("({days} + 2) % 7 + 1"),
            // The day of the century, and then of the year that begins in March (Neri and Schneider, 2023).
            TimePart::Month => {
                // Setting the two low bits spares a quotient, for which the parser of an old SQLite has no depth left.
                let of_year = quotient(&format!("((4 * {days} + 3) % 146097 | 3) % 1461"), 4);
                format!("({} + 2) % 12 + 1", quotient(&format!("5 * {of_year} + 2"), 153))
            }
        }
    }

    /// Returns the instant at which the clocks of `zone` show `wall`, by the rule of [`crate::times::instants`].
    fn placed(&self, wall: &str, zone: &str) -> String {
        let [before, after] =
            ["-", "+"].map(|sign| self.offset(&format!("({wall} {sign} {DAY})"), zone));
        let [at_first, at_second] =
            [&before, &after].map(|it| self.offset(&format!("({wall} - {it})"), zone));
        format!(
            "({wall} - CASE WHEN {at_first} <> {before} AND {at_second} = {after} THEN {after} ELSE {before} END)"
        )
    }

    /// Returns the two sides of a comparison as seconds, if they are times.
    pub(super) fn comparable_times(&self, sides: [&Expr; 2]) -> Option<[String; 2]> {
        let literal =
            |value: &Expr| if let Expr::Text(text) = value { Time::parse(text) } else { None };
        let is_time = |at: usize| {
            sides[at].as_column().is_some_and(|name| match self.fit.conventions {
                Some(_) => self.conventions.zones.contains_key(name),
                None => literal(sides[1 - at]).is_some() && self.conventions.trims(name).is_none(),
            })
        };
        let zone = sides.iter().find_map(|it| self.conventions.zone(it.as_column()?));
        let side = |value: &Expr| match (value, zone) {
            (Expr::Column(name), Some(zone)) if self.conventions.zone(name).is_none() => {
                Some(self.placed(&self.seconds(name), zone))
            }
            (Expr::Column(name), _) => Some(self.seconds(name)),
            _ => Some(number(
                literal(value)?.in_utc(zone).ok()?.and_utc().timestamp_micros() as f64 / 1e6,
            )),
        };
        (is_time(0) || is_time(1)).then(|| Some([side(sides[0])?, side(sides[1])?]))?
    }
}

/// Returns the seconds of ISO text, such as `2026-01-31`, `2026-01-31 08:00:00.5` or `2026-01-31T08:00:00+05:30`.
fn seconds_of_text(text: &str) -> String {
    let digits = |of: &str, from: u8, count: u8| {
        format!("CAST('0' || SUBSTR({of}, {from}, {count}) AS BIGINT)")
    };
    let month = digits(text, 6, 2);
    let year = format!("({} - CAST({month} < 3 AS INTEGER))", digits(text, 1, 4));
    let leaps =
        format!("{} - {} + {}", quotient(&year, 4), quotient(&year, 100), quotient(&year, 400));
    let of_year = format!(
        "{} + {} - 1",
        quotient(&format!("153 * (({month} + 9) % 12) + 2"), 5),
        digits(text, 9, 2)
    );
    let (clock, zone) =
        (format!("SUBSTR({text}, 12)"), format!("LTRIM(SUBSTR({text}, 12), ' :.0123456789')"));
    let second = format!(
        "CAST('0' || RTRIM(SUBSTR(SUBSTR({clock}, 1, LENGTH({clock}) - LENGTH({zone})), 7)) AS DOUBLE PRECISION)"
    );
    let figures = format!("REPLACE({zone}, ':', '')");
    let ahead = format!(
        "CASE SUBSTR({zone}, 1, 1) WHEN '+' THEN 1 WHEN '-' THEN -1 END * (3600 * {} + 60 * {})",
        digits(&figures, 2, 2),
        digits(&figures, 4, 2)
    );
    format!(
        "({DAY} * (365 * {year} + {leaps} + {of_year} - {DAYS_TO_1970}) + 3600 * {} + 60 * {} - COALESCE({ahead}, 0) + {second})",
        digits(text, 12, 2),
        digits(text, 15, 2)
    )
}
