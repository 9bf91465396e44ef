//! Expressions as SQL. Each gives a double, or null where training would see a missing value.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Offset, TimeZone};

use unicode_normalization::UnicodeNormalization;

use super::{Comparison, Expr, Function, Operator, TimePart};

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Writes a number with an exponent, as SQL reads a plain fraction as a decimal that can overflow.
pub fn number(value: f64) -> String {
    if value.is_sign_negative() { format!("({value:e})") } else { format!("{value:e}") }
}

/// Tells whether a column is text that is read in composed form, and if so whether spaces around it are dropped.
pub type Texts<'a> = &'a dyn Fn(&str) -> Option<bool>;

/// Returns SQL that drops what Rust's `trim` does.
pub fn trimmed(sql: &str) -> String {
    let spaces = String::from_iter(('\0'..='\u{3000}').filter(|it| it.is_whitespace()));
    format!("TRIM(CAST({sql} AS VARCHAR), {})", string(&spaces))
}

/// Returns the condition that `sql` is `text`, whether its accents are composed or decomposed.
pub fn spells(sql: &str, text: &str) -> String {
    match [String::from_iter(text.nfc()), String::from_iter(text.nfd())].map(|it| string(&it)) {
        [composed, decomposed] if composed == decomposed => format!("{sql} = {composed}"),
        [composed, decomposed] => format!("{sql} IN ({composed}, {decomposed})"),
    }
}

fn double(sql: &str) -> String {
    format!("CAST({sql} AS DOUBLE PRECISION)")
}

fn truth(condition: &str) -> String {
    double(&format!("CAST({condition} AS INTEGER)"))
}

impl Expr {
    /// Returns about how many times the SQL writes out a column. Nested calls can multiply that.
    pub fn repeats(&self) -> u64 {
        let times = if let Self::Extreme { of, .. } = self { 2 * of.len() as u64 } else { 1 };
        self.operands()
            .into_iter()
            .map(Self::repeats)
            .fold(1, u64::saturating_add)
            .saturating_mul(times)
    }

    /// Returns the SQL of a value that gives text.
    pub fn text_sql(&self, texts: Texts) -> String {
        match self {
            Self::Column(name) if texts(name) == Some(true) => trimmed(&identifier(name)),
            Self::Column(name) => format!("CAST({} AS VARCHAR)", identifier(name)),
            _ => self.sql(texts),
        }
    }

    /// For bands or a basis, this is the SQL of the number inside.
    pub fn sql(&self, texts: Texts) -> String {
        let gives_text = |it: &Self| it.gives_text(&|name| texts(name).is_some());
        match self {
            Self::In(inner, items) => {
                let spellings = |item: &Self| match item {
                    Self::Text(text) => Vec::from_iter(
                        [String::from_iter(text.nfc()), String::from_iter(text.nfd())]
                            .map(|it| string(&it)),
                    ),
                    other => vec![other.sql(texts)],
                };
                let mut items = Vec::from_iter(items.iter().flat_map(spellings));
                items.dedup();
                let value =
                    if gives_text(inner) { inner.text_sql(texts) } else { inner.sql(texts) };
                double(&format!("CASE WHEN {value} IN ({}) THEN 1 ELSE 0 END", items.join(", ")))
            }
            Self::Extreme { is_max, of } => {
                extreme(*is_max, &Vec::from_iter(of.iter().map(|it| it.sql(texts))))
            }
            Self::IfElse(parts) => {
                let branch =
                    |it: &Self| if gives_text(self) { it.text_sql(texts) } else { it.sql(texts) };
                let test = parts[0].sql(texts);
                format!(
                    "CASE CAST({test} <> 0 AS INTEGER) WHEN 1 THEN {} WHEN 0 THEN {} END",
                    branch(&parts[1]),
                    branch(&parts[2])
                )
            }
            Self::Cut(inner, _) | Self::Basis(_, inner, _) => inner.sql(texts),
            Self::Column(name) => {
                // x - x = 0 turns NaN and infinity into null. A range test would not do, as DuckDB
                // would answer it from statistics.
                let value = double(&identifier(name));
                format!("CASE WHEN {value} - {value} = 0 THEN {value} END")
            }
            Self::Number(value) => number(*value),
            Self::Text(text) => string(text),
            Self::Negative(inner) => format!("(0e0 - {})", inner.sql(texts)),
            Self::Not(inner) => truth(&format!("{} = 0", inner.sql(texts))),
            Self::Call(function, inner) => call(*function, &inner.sql(texts)),
            Self::Binary(operator, left, right) => binary(*operator, left, right, texts),
            Self::Time { part, column, zone } => {
                double(&time_part(*part, &identifier(column), zone.as_deref()))
            }
        }
    }
}

/// Engines differ in what `LEAST` makes of a null, and SQLite lacks it, so the values are compared in turn.
fn extreme(is_max: bool, values: &[String]) -> String {
    let sign = if is_max { ">=" } else { "<=" };
    let case = |(at, own): (usize, &String)| {
        let others = values.iter().enumerate().filter(|it| it.0 != at || values.len() == 1);
        format!(
            "WHEN {} THEN {own} ",
            Vec::from_iter(others.map(|it| format!("{own} {sign} {}", it.1))).join(" AND ")
        )
    };
    format!("CASE {}END", String::from_iter(values.iter().enumerate().map(case)))
}

fn call(function: Function, x: &str) -> String {
    match function {
        Function::Identity => x.to_owned(),
        Function::Log => format!("LN({x})"),
        Function::Log2 => format!("(LN({x}) / LN(2e0))"),
        Function::Log10 => format!("(LN({x}) / LN(1e1))"),
        Function::Log1p => format!("LN(1e0 + {x})"),
        Function::Exp => format!("EXP({x})"),
        Function::Sqrt => format!("SQRT({x})"),
        Function::Abs => format!("ABS({x})"),
        Function::Floor => format!("FLOOR({x})"),
        Function::Ceiling => format!("CEIL({x})"),
    }
}

fn binary(operator: Operator, left: &Expr, right: &Expr, texts: Texts) -> String {
    // Columns that are compared with text, or with each other, may hold text or times.
    let is_bare = |it: &Expr| matches!(it, Expr::Column(_) | Expr::Text(_));
    let as_it_is = matches!(operator, Operator::Compare(_)) && is_bare(left) && is_bare(right);
    let [a, b] = [left, right].map(|side| match side {
        Expr::Column(name) if as_it_is && texts(name) == Some(true) => trimmed(&identifier(name)),
        Expr::Column(name) if as_it_is => identifier(name),
        _ => side.sql(texts),
    });
    if let (Expr::Column(name), Expr::Text(text), column, _)
    | (Expr::Text(text), Expr::Column(name), _, column) = (left, right, &a, &b)
        && let Operator::Compare(how @ (Comparison::Equal | Comparison::Unequal)) = operator
        && texts(name).is_some()
    {
        return truth(&format!(
            "({}{})",
            if how == Comparison::Equal { "" } else { "NOT " },
            spells(column, text)
        ));
    }
    let sign = match operator {
        Operator::Or => return truth(&format!("{a} <> 0 OR {b} <> 0")),
        Operator::And => return truth(&format!("{a} <> 0 AND {b} <> 0")),
        Operator::Power => return format!("POWER({a}, {b})"),
        Operator::Add => "+",
        Operator::Subtract => "-",
        Operator::Multiply => "*",
        Operator::Divide => "/",
        Operator::Compare(Comparison::Equal) => "=",
        Operator::Compare(Comparison::Unequal) => "<>",
        Operator::Compare(Comparison::Less) => "<",
        Operator::Compare(Comparison::AtMost) => "<=",
        Operator::Compare(Comparison::Greater) => ">",
        Operator::Compare(Comparison::AtLeast) => ">=",
    };
    let sql = format!("({a} {sign} {b})");
    match (left, right) {
        (Expr::Column(_), Expr::Column(_)) if as_it_is => {
            let [a, b] =
                [a, b].map(|it| format!("LOWER(CAST({it} AS VARCHAR)) NOT IN ('nan', '-nan')"));
            format!("CASE WHEN {a} AND {b} THEN {} END", truth(&sql))
        }
        _ if matches!(operator, Operator::Compare(_)) => truth(&sql),
        _ => sql,
    }
}

/// Returns SQL for one part of a date or time. With no zone, the part is cut from the ISO text, as
/// SQLite has no `EXTRACT`.
fn time_part(part: TimePart, column: &str, zone: Option<&str>) -> String {
    if let Some(zone) = zone {
        let fixed = zone.parse::<Tz>().ok().filter(|_| zone.starts_with(['+', '-']));
        let offset = fixed.map(|it| it.offset_from_utc_datetime(&DateTime::UNIX_EPOCH.naive_utc()));
        let (seconds, zone) = offset.map_or((0, zone), |it| (it.fix().local_minus_utc(), "UTC"));
        let field = match part {
            TimePart::Month => "MONTH",
            TimePart::Weekday => "ISODOW",
            TimePart::Hour => "HOUR",
        };
        let instant = format!("TO_TIMESTAMP(EXTRACT(EPOCH FROM {column}) + ({seconds}))");
        return format!("EXTRACT({field} FROM {instant} AT TIME ZONE {})", string(zone));
    }
    let digits = |from: u8, count: u8| {
        format!("CAST(SUBSTR(CAST({column} AS VARCHAR), {from}, {count}) AS INTEGER)")
    };
    let month = digits(6, 2);
    match part {
        TimePart::Month => month,
        TimePart::Hour => digits(12, 2),
        TimePart::Weekday => {
            // Zeller's congruence, in years that begin in March.
            let year = format!("({} - CAST({month} < 3 AS INTEGER))", digits(1, 4));
            let leaps = format!("FLOOR({year} / 4e0) - FLOOR({year} / 1e2) + FLOOR({year} / 4e2)");
            let days = format!("FLOOR((13 * (({month} + 9) % 12) + 2) / 5e0) + {}", digits(9, 2));
            format!("CAST({year} + {leaps} + {days} + 1 AS INTEGER) % 7 + 1")
        }
    }
}
