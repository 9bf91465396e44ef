//! Arithmetic on columns. An expression is stored as its text, in one standard spelling.

use std::fmt;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use serde::{Deserialize, Serialize};

use super::token::{Token, tokens};
use super::{Fault, parse};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Expr {
    Column(String),
    Number(f64),
    Text(String),
    Negative(Box<Expr>),
    Not(Box<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    Call(Function, Box<Expr>),
    Time { part: TimePart, column: String, zone: Option<String> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Or,
    And,
    Compare(Comparison),
    Add,
    Subtract,
    Multiply,
    Divide,
    Power,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// `I()`, which only shields arithmetic from being read as terms.
    Identity,
    Log,
    Log2,
    Log10,
    Log1p,
    Exp,
    Sqrt,
    Abs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimePart {
    Month,
    Weekday,
    Hour,
}

pub(super) const OPERATORS: [(&str, Operator); 13] = [
    ("|", Operator::Or),
    ("&", Operator::And),
    ("==", Operator::Compare(Comparison::Equal)),
    ("!=", Operator::Compare(Comparison::Unequal)),
    ("<", Operator::Compare(Comparison::Less)),
    ("<=", Operator::Compare(Comparison::AtMost)),
    (">", Operator::Compare(Comparison::Greater)),
    (">=", Operator::Compare(Comparison::AtLeast)),
    ("+", Operator::Add),
    ("-", Operator::Subtract),
    ("*", Operator::Multiply),
    ("/", Operator::Divide),
    ("^", Operator::Power),
];

pub(super) const FUNCTIONS: [(&str, Function); 8] = [
    ("I", Function::Identity),
    ("log", Function::Log),
    ("log2", Function::Log2),
    ("log10", Function::Log10),
    ("log1p", Function::Log1p),
    ("exp", Function::Exp),
    ("sqrt", Function::Sqrt),
    ("abs", Function::Abs),
];

pub(super) const TIME_PARTS: [(&str, TimePart); 3] =
    [("month", TimePart::Month), ("weekday", TimePart::Weekday), ("hour", TimePart::Hour)];

pub(super) const TRUTHS: [(&str, f64); 2] = [("FALSE", 0.0), ("TRUE", 1.0)];

pub(super) fn named<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find_map(|&(own, value)| (own == name).then_some(value))
}

fn name_of<T: PartialEq>(table: &[(&'static str, T)], value: T) -> &'static str {
    table.iter().find_map(|(name, own)| (*own == value).then_some(*name)).unwrap_or_default()
}

/// How tightly each kind of expression binds, as in R.
pub(super) mod binding {
    pub const NOT: u8 = 3;
    pub const NEGATIVE: u8 = 7;
    pub const ATOM: u8 = 9;
}

impl Operator {
    pub(super) fn binding(self) -> u8 {
        match self {
            Self::Or => 1,
            Self::And => 2,
            Self::Compare(_) => 4,
            Self::Add | Self::Subtract => 5,
            Self::Multiply | Self::Divide => 6,
            Self::Power => 8,
        }
    }

    /// Returns the lowest precedence that the left and the right operand may have without brackets.
    pub(super) fn operands(self) -> (u8, u8) {
        match self {
            Self::Power => (binding::ATOM, binding::NEGATIVE),
            Self::Compare(_) => (self.binding() + 1, self.binding() + 1),
            _ => (self.binding(), self.binding() + 1),
        }
    }
}

impl Expr {
    /// Returns the expression's display name, in which a lone column has no backticks.
    pub fn name(&self) -> String {
        match self {
            Self::Column(name) => name.clone(),
            other => other.to_string(),
        }
    }

    /// Returns the columns that the expression reads, once for each time that they are named.
    pub fn columns(&self) -> Vec<&String> {
        match self {
            Self::Column(column) | Self::Time { column, .. } => vec![column],
            Self::Number(_) | Self::Text(_) => Vec::new(),
            Self::Negative(inner) | Self::Not(inner) | Self::Call(_, inner) => inner.columns(),
            Self::Binary(_, left, right) => [left.columns(), right.columns()].concat(),
        }
    }

    /// Returns each column that is compared with a text, and that text.
    pub fn compared_texts(&self) -> Vec<(&String, &String)> {
        match self {
            Self::Binary(_, left, right) => match (&**left, &**right) {
                (Self::Column(name), Self::Text(text)) | (Self::Text(text), Self::Column(name)) => {
                    vec![(name, text)]
                }
                _ => [left.compared_texts(), right.compared_texts()].concat(),
            },
            Self::Negative(inner) | Self::Not(inner) | Self::Call(_, inner) => {
                inner.compared_texts()
            }
            Self::Column(_) | Self::Number(_) | Self::Text(_) | Self::Time { .. } => Vec::new(),
        }
    }

    pub fn as_column(&self) -> Option<&String> {
        if let Self::Column(name) = self { Some(name) } else { None }
    }

    /// Returns whether the expression gives true or false, when `is_boolean` tells that of a column.
    pub fn is_logical(&self, is_boolean: &impl Fn(&str) -> bool) -> bool {
        match self {
            Self::Column(name) => is_boolean(name),
            Self::Call(Function::Identity, inner) => inner.is_logical(is_boolean),
            Self::Not(_)
            | Self::Binary(Operator::Compare(_) | Operator::And | Operator::Or, ..) => true,
            _ => false,
        }
    }

    /// Fixes the time zone of each time part, and of each time literal that a column is compared
    /// with, to the zone that `zone_of` gives for the column. An explicit zone is kept.
    pub fn pin_zones(&mut self, zone_of: &impl Fn(&str) -> Option<String>) {
        match self {
            Self::Time { column, zone: zone @ None, .. } => *zone = zone_of(column),
            Self::Time { .. } | Self::Column(_) | Self::Number(_) | Self::Text(_) => {}
            Self::Negative(inner) | Self::Not(inner) | Self::Call(_, inner) => {
                inner.pin_zones(zone_of)
            }
            Self::Binary(_, left, right) => {
                if let (Self::Column(column), Self::Text(time))
                | (Self::Text(time), Self::Column(column)) = (&mut **left, &mut **right)
                    && let Some(zone) = zone_of(column).and_then(|it| it.parse::<Tz>().ok())
                    && let Ok(instant) = string_to_datetime(&zone, time)
                {
                    *time = instant.to_rfc3339();
                }
                [left, right].into_iter().for_each(|it| it.pin_zones(zone_of))
            }
        }
    }

    fn write(&self, f: &mut fmt::Formatter, loosest: u8) -> fmt::Result {
        let own = match self {
            Self::Not(_) => binding::NOT,
            Self::Negative(_) => binding::NEGATIVE,
            Self::Binary(operator, ..) => operator.binding(),
            _ => binding::ATOM,
        };
        if own < loosest { write!(f, "({self})") } else { write!(f, "{self}") }
    }
}

fn quote(text: &str, mark: char) -> String {
    format!("{mark}{}{mark}", text.replace('\\', "\\\\").replace(mark, &format!("\\{mark}")))
}

fn spell_column(name: &str) -> String {
    let is_plain = tokens(name).is_ok_and(|all| all[0].0 == Token::Name(name.to_owned()));
    match is_plain && name != "." && named(&TRUTHS, name).is_none() {
        true => name.to_owned(),
        false => quote(name, '`'),
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Column(name) => f.write_str(&spell_column(name)),
            Self::Number(number) => f.write_str(format!("{number:?}").trim_end_matches(".0")),
            Self::Text(text) => f.write_str(&quote(text, '\'')),
            Self::Negative(inner) => {
                f.write_str("-").and_then(|()| inner.write(f, binding::NEGATIVE))
            }
            Self::Not(inner) => f.write_str("!").and_then(|()| inner.write(f, binding::NOT)),
            Self::Binary(operator, left, right) => {
                let gap =
                    if matches!(operator, Operator::Power | Operator::Divide) { "" } else { " " };
                left.write(f, operator.operands().0)?;
                write!(f, "{gap}{}{gap}", name_of(&OPERATORS, *operator))?;
                right.write(f, operator.operands().1)
            }
            Self::Call(function, inner) => write!(f, "{}({inner})", name_of(&FUNCTIONS, *function)),
            Self::Time { part, column, zone } => {
                let zone =
                    zone.as_ref().map_or(String::new(), |it| format!(", tz={}", quote(it, '\'')));
                write!(f, "{}({}{zone})", name_of(&TIME_PARTS, *part), spell_column(column))
            }
        }
    }
}

impl From<Expr> for String {
    fn from(expr: Expr) -> Self {
        expr.to_string()
    }
}

impl TryFrom<String> for Expr {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse::stored(&text).map_err(|Fault(_, problem)| problem)
    }
}
