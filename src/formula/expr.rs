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
    Time {
        part: TimePart,
        column: String,
        zone: Option<String>,
    },
    /// Whether the value is one of these numbers or texts.
    In(Box<Expr>, Vec<Expr>),
    /// The least of the values, or the greatest.
    Extreme {
        is_max: bool,
        of: Vec<Expr>,
    },
    /// A test, the value if it holds, and the value if not.
    IfElse(Box<[Expr; 3]>),
    /// The band that a number lies in. This and the next are only ever whole variables.
    Cut(Box<Expr>, Bands),
    /// Several functions of a number, which are fitted to its training values. The last field is `k` or the degree.
    Basis(BasisKind, Box<Expr>, usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BasisKind {
    Spline,
    Polynomial,
}

/// The bands between some breaks, and one more at each end.
#[derive(Clone, Debug, PartialEq)]
pub struct Bands {
    /// The breaks are finite, and ascend.
    pub breaks: Vec<f64>,
    /// Whether each band holds the break on its right, and not the one on its left.
    pub is_right: bool,
}

impl Bands {
    pub fn place_of(&self, x: f64) -> usize {
        self.breaks.partition_point(|&it| if self.is_right { it < x } else { it <= x })
    }

    /// Returns the name of a band, such as `(18,25]`.
    pub fn label(&self, place: usize) -> String {
        let end = |at: Option<usize>, far: &str| {
            at.and_then(|at| self.breaks.get(at))
                .map_or(far.to_owned(), |&it| Expr::Number(it).to_string())
        };
        let (open, close) = if self.is_right { ('(', ']') } else { ('[', ')') };
        format!("{open}{},{}{close}", end(place.checked_sub(1), "-Inf"), end(Some(place), "Inf"))
    }

    pub fn labels(&self) -> Vec<String> {
        (0..=self.breaks.len()).map(|it| self.label(it)).collect()
    }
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
    Floor,
    Ceiling,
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

pub(super) const FUNCTIONS: [(&str, Function); 10] = [
    ("I", Function::Identity),
    ("log", Function::Log),
    ("log2", Function::Log2),
    ("log10", Function::Log10),
    ("log1p", Function::Log1p),
    ("exp", Function::Exp),
    ("sqrt", Function::Sqrt),
    ("abs", Function::Abs),
    ("floor", Function::Floor),
    ("ceiling", Function::Ceiling),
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
    pub const IN: u8 = 7;
    pub const NEGATIVE: u8 = 8;
    pub const ATOM: u8 = 10;
}

impl Operator {
    pub(super) fn binding(self) -> u8 {
        match self {
            Self::Or => 1,
            Self::And => 2,
            Self::Compare(_) => 4,
            Self::Add | Self::Subtract => 5,
            Self::Multiply | Self::Divide => 6,
            Self::Power => 9,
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
            Self::Basis(BasisKind::Spline, inner, _) => format!("s({inner})"),
            other => other.to_string(),
        }
    }

    /// Returns the expressions that this one is made from.
    pub fn operands(&self) -> Vec<&Self> {
        match self {
            Self::Column(_) | Self::Number(_) | Self::Text(_) | Self::Time { .. } => Vec::new(),
            Self::Negative(inner)
            | Self::Not(inner)
            | Self::Call(_, inner)
            | Self::In(inner, _)
            | Self::Cut(inner, _)
            | Self::Basis(_, inner, _) => vec![inner],
            Self::Binary(_, left, right) => vec![left, right],
            Self::Extreme { of, .. } => of.iter().collect(),
            Self::IfElse(parts) => parts.iter().collect(),
        }
    }

    /// Returns the columns that the expression reads, once for each time that they are named.
    pub fn columns(&self) -> Vec<&String> {
        match self {
            Self::Column(column) | Self::Time { column, .. } => vec![column],
            _ => self.operands().into_iter().flat_map(Self::columns).collect(),
        }
    }

    /// Returns each column that is compared with a text, and that text.
    pub fn compared_texts(&self) -> Vec<(&String, &String)> {
        let pairs = match self {
            Self::Binary(_, left, right) => vec![(&**left, &**right), (right, left)],
            Self::In(inner, items) => items.iter().map(|it| (&**inner, it)).collect(),
            _ => Vec::new(),
        };
        let own = pairs.into_iter().filter_map(|pair| match pair {
            (Self::Column(name), Self::Text(text)) => Some((name, text)),
            _ => None,
        });
        own.chain(self.operands().into_iter().flat_map(Self::compared_texts)).collect()
    }

    /// Returns whether the expression gives text, when `is_text` tells that of a column.
    pub fn gives_text(&self, is_text: &dyn Fn(&str) -> bool) -> bool {
        match self {
            Self::Text(_) => true,
            Self::Column(name) => is_text(name),
            Self::IfElse(parts) => parts[1..].iter().any(|it| it.gives_text(is_text)),
            _ => false,
        }
    }

    pub fn is_basis(&self) -> bool {
        matches!(self, Self::Basis(..))
    }

    pub fn is_spline(&self) -> bool {
        matches!(self, Self::Basis(BasisKind::Spline, ..))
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
            | Self::In(..)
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
            Self::Negative(inner)
            | Self::Not(inner)
            | Self::Call(_, inner)
            | Self::In(inner, _)
            | Self::Cut(inner, _)
            | Self::Basis(_, inner, _) => inner.pin_zones(zone_of),
            Self::Extreme { of, .. } => of.iter_mut().for_each(|it| it.pin_zones(zone_of)),
            Self::IfElse(parts) => parts.iter_mut().for_each(|it| it.pin_zones(zone_of)),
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
            Self::In(..) => binding::IN,
            Self::Binary(operator, ..) => operator.binding(),
            _ => binding::ATOM,
        };
        if own < loosest { write!(f, "({self})") } else { write!(f, "{self}") }
    }
}

fn quote(text: &str, mark: char) -> String {
    format!("{mark}{}{mark}", text.replace('\\', "\\\\").replace(mark, &format!("\\{mark}")))
}

fn listed(all: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(all.into_iter().map(|it| it.to_string())).join(", ")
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
            Self::In(inner, items) => inner
                .write(f, binding::IN + 1)
                .and_then(|()| write!(f, " %in% c({})", listed(items))),
            Self::Extreme { is_max, of } => {
                write!(f, "{}({})", if *is_max { "pmax" } else { "pmin" }, listed(of))
            }
            Self::IfElse(parts) => write!(f, "ifelse({})", listed(parts.iter())),
            Self::Cut(inner, Bands { breaks, is_right }) => {
                let side = if *is_right { "" } else { ", right=FALSE" };
                write!(
                    f,
                    "cut({inner}, c({}){side})",
                    listed(breaks.iter().copied().map(Self::Number))
                )
            }
            Self::Basis(BasisKind::Spline, inner, size) => write!(f, "s({inner}, k={size})"),
            Self::Basis(BasisKind::Polynomial, inner, degree) => {
                write!(f, "poly({inner}, {degree})")
            }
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
