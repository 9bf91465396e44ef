//! Parsing one CSV field as a null, a number, a boolean or text.

use arrow::datatypes::i256;

use super::NullWords;
use crate::spec::CsvOptions;

pub const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '₹'];

/// No number is spelt in as many bytes as this.
pub const LONGEST_NUMBER: usize = 400;

/// What is wrong with a field, in words that follow its column's name.
pub type Flaw = String;

/// A file's decimal mark.
#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Point,
    Comma,
    /// No value proves the mark, but `1.234` is unlikely to mean 1234.
    LikelyPoint,
    Unknown,
}

/// Returns whether `--null` names `cell`.
pub fn is_named_null(cell: &[u8], options: &CsvOptions) -> bool {
    options.null.iter().flatten().any(|mark| mark.as_bytes() == cell)
}

/// Returns the numbers that `--null` names, which are null however they are spelt.
pub fn null_numbers(options: &CsvOptions) -> Vec<f64> {
    let number =
        |mark: &String| mark.parse().ok().or_else(|| Spelt::read(mark.as_bytes())?.by_point);
    options.null.iter().flatten().filter_map(number).collect()
}

/// Returns whether `cell` is null in a column that is not text.
pub fn is_null(cell: &[u8], options: &CsvOptions) -> bool {
    let is_usual = || {
        NullWords::ALL.words().chain(["none"]).any(|it| it.as_bytes().eq_ignore_ascii_case(cell))
    };
    cell.is_empty() || is_named_null(cell, options) || (cell.len() <= 4 && is_usual())
}

/// The most digits in an integer that is read exactly.
pub const MOST_DIGITS: u8 = 76;

/// Parses an integer that may be too long for 64 bits, such as an id.
pub fn long_integer(cell: &[u8]) -> Option<i256> {
    let digits = cell.strip_prefix(b"-").unwrap_or(cell);
    let is_integer =
        (1..=MOST_DIGITS.into()).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    i256::from_string(str::from_utf8(cell).ok().filter(|_| is_integer)?)
}

pub fn text(cell: &[u8]) -> Result<&str, Flaw> {
    str::from_utf8(cell).map_err(|_| {
        format!(
            "has {}, which is not UTF-8; give the file's --encoding, such as windows-1252",
            shown(cell)
        )
    })
}

pub fn truth(cell: &[u8]) -> Option<bool> {
    [false, true]
        .into_iter()
        .find(|it| cell.eq_ignore_ascii_case(if *it { b"true" } else { b"false" }))
}

pub fn shown(cell: &[u8]) -> String {
    format!("{:?}", format!("{:.40}", String::from_utf8_lossy(cell)))
}

pub fn stray(cell: &[u8], others: &str) -> Flaw {
    format!(
        "is {}, but its other values are {others}; correct it, or name it in --null if it means \
         missing, or the column in --categorical",
        shown(cell)
    )
}

/// A number as people write it: `1,234.5`, `1.234,5`, `−3`, `(3)`, `$3`, `3%`, or an accountant's `$-` for 0.
pub struct Spelt {
    /// The value if the decimal mark is a point. `by_comma` is the value if it is a comma.
    pub by_point: Option<f64>,
    pub by_comma: Option<f64>,
    pub currency: Option<char>,
}

impl Spelt {
    pub fn read(cell: &[u8]) -> Option<Self> {
        let text = str::from_utf8(cell).ok().filter(|it| it.len() < LONGEST_NUMBER)?;
        if !text.contains(|it: char| it.is_ascii_digit()) {
            let dash = text.strip_prefix(CURRENCIES).or(text.strip_suffix(CURRENCIES))?.trim();
            let currency = text.chars().find(|it| CURRENCIES.contains(it));
            return ["-", "–", "—"].contains(&dash).then_some(Self {
                by_point: Some(0.0),
                by_comma: Some(0.0),
                currency,
            });
        }
        let bracketed = text.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
        let (mut text, mut sign) = bracketed.map_or((text, None), |inner| (inner, Some("-")));
        let mut currency = None;
        // The sign and the currency come in either order.
        while let Some(first) = text.chars().next() {
            match first {
                '-' | '−' | '+' if sign.is_none() => {
                    sign = Some(if first == '+' { "" } else { "-" })
                }
                _ if CURRENCIES.contains(&first) && currency.is_none() => currency = Some(first),
                _ => break,
            }
            text = text[first.len_utf8()..].trim_start();
        }
        if let (None, Some(inner)) =
            (sign, text.strip_prefix('(').and_then(|it| it.strip_suffix(')')))
        {
            (text, sign) = (inner, Some("-"));
        }
        let mut exponent = "";
        match text.chars().next_back()? {
            '%' => exponent = "e-2",
            last if CURRENCIES.contains(&last) && currency.is_none() => currency = Some(last),
            _ => {}
        }
        let text =
            text.strip_suffix(|it| it == '%' || Some(it) == currency).unwrap_or(text).trim_end();
        let value = |mark: char, other: char| {
            let (whole, rest) = text.split_at(text.find([mark, 'e', 'E']).unwrap_or(text.len()));
            let groups = Vec::from_iter(whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'', '’']));
            // Middle groups may have two digits, as in the Indian 12,34,567.
            let is_grouped = match groups.as_slice() {
                [first, middle @ .., last] => {
                    (1..=3).contains(&first.len())
                        && !first.starts_with('0')
                        && last.len() == 3
                        && middle.iter().all(|it| (2..=3).contains(&it.len()))
                }
                _ => true,
            };
            let digits = groups.concat();
            let plain =
                [sign.unwrap_or(""), &digits, &rest.replacen(mark, ".", 1), exponent].concat();
            plain
                .parse()
                .ok()
                .filter(|_| is_grouped && digits.bytes().all(|it| it.is_ascii_digit()))
        };
        let (by_point, by_comma) = (value('.', ','), value(',', '.'));
        by_point.or(by_comma).map(|_| Self { by_point, by_comma, currency })
    }
}

/// Parses `cell` as a number, and returns `None` if it is null.
#[inline]
pub fn number(
    cell: &[u8],
    mark: Mark,
    currency: Option<char>,
    options: &CsvOptions,
) -> Result<Option<f64>, Flaw> {
    let plain = match mark {
        _ if is_named_null(cell, options) => return Ok(None),
        Mark::Point | Mark::LikelyPoint => lexical_core::parse::<f64>(cell).ok(),
        _ if cell.contains(&b'.') => None,
        Mark::Unknown => lexical_core::parse(cell).ok(),
        Mark::Comma => {
            const COMMA: lexical_core::ParseFloatOptions =
                lexical_core::ParseFloatOptions::builder().decimal_point(b',').build_strict();
            lexical_core::parse_with_options::<f64, { lexical_core::format::STANDARD }>(
                cell, &COMMA,
            )
            .ok()
        }
    };
    match plain {
        Some(value) => Ok(Some(value)),
        None if is_null(cell, options) => Ok(None),
        None => spelt_number(cell, mark, currency).map(Some),
    }
}

fn spelt_number(cell: &[u8], mark: Mark, currency: Option<char>) -> Result<f64, Flaw> {
    let spelt = Spelt::read(cell).ok_or_else(|| stray(cell, "numbers"))?;
    if spelt.currency.is_some() && spelt.currency != currency {
        return Err(stray(cell, "not in that currency"));
    }
    let value = match (mark, spelt.by_point, spelt.by_comma) {
        (Mark::Point, value, _) | (Mark::Comma, _, value) => value,
        (Mark::LikelyPoint, value @ Some(_), _) if !cell.contains(&b',') => value,
        (_, Some(point), Some(comma)) if point != comma => {
            return Err(format!(
                "is {}, which is {point} with --decimal . and {comma} with --decimal , so give one",
                shown(cell)
            ));
        }
        (Mark::LikelyPoint, value, _) => value,
        (Mark::Unknown, point, comma) => point.or(comma),
    };
    value.ok_or_else(|| {
        let mark = if mark == Mark::Comma { "comma" } else { "point" };
        format!(
            "is {}, but the file's decimal mark is taken to be a {mark}; see --decimal",
            shown(cell)
        )
    })
}
