//! Model formulas as R writes them: `log(y) ~ a + C(d, ref='north') + a:d`.
//!
//! There are two languages. Outside any call, `+`, `*` and `:` combine *variables* into *terms*.
//! Inside a call, and on the left, they are arithmetic, and make an [`Expr`].

mod calls;
mod expand;
mod expr;
mod parse;
#[cfg(test)]
mod tests;
mod token;

pub use expand::Expansion;
pub use expr::{Bands, BasisKind, Comparison, Expr, Function, Operator, TimePart};
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};

/// An error in a formula: its byte offset in the text, and a message.
struct Fault(usize, String);

/// The reference level of a categorical variable in a feature: the level that goes unreported,
/// because other terms cover it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reference {
    None,
    First,
    /// The level with the most weight. It becomes [`Reference::Chosen`] once the rows have been read.
    Largest,
    Chosen(String),
}

/// One occurrence of a variable on the right-hand side of a formula.
#[derive(Clone, Debug, PartialEq)]
pub struct Mention {
    pub value: Expr,
    /// Whether the variable is inside `C()`, which makes it categorical.
    pub as_levels: bool,
    pub reference: Option<Reference>,
    /// Levels with fewer rows than this are pooled.
    pub min_rows: Option<u64>,
    /// Whether the variable follows a bar, as in `(1 | id)` or `y ~ x | id`.
    pub is_group: bool,
    /// Byte offset of the variable in the formula's text.
    pub at: usize,
}

/// Syntax tree of a formula's right-hand side. Nodes that can fail to expand carry their byte
/// offset in the text.
#[derive(Clone, Debug)]
enum Node {
    /// A variable, by its index in `Formula::mentions`.
    Variable(usize),
    /// `.`, which stands for the other columns.
    Others(usize),
    /// `1` (true) or `0` (false), which adds or removes the intercept.
    Intercept(bool, usize),
    /// `(effects | groups)`: shrunk effects for each level of each of the groups.
    Shrunk {
        effects: Box<Node>,
        groups: Box<Node>,
        at: usize,
    },
    /// A sum of parts, each with whether it is added or removed.
    Sum(Vec<(bool, Node)>),
    /// The interaction `a:b`, or `a*b` if `keeps_margins` is set.
    Cross {
        parts: Vec<Node>,
        keeps_margins: bool,
        at: usize,
    },
    Power {
        base: Box<Node>,
        order: u32,
        at: usize,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Formula {
    text: String,
    pub target: Expr,
    pub mentions: Vec<Mention>,
    /// Each column that the formula names, with its byte offset in the text.
    pub columns: Vec<(String, usize)>,
    right: Node,
    /// The terms after the bar, each as the mentions that are crossed in it. Those come last among the mentions.
    absorbed: Vec<Vec<usize>>,
}

impl Formula {
    pub fn parse(text: &str) -> Result<Self> {
        parse::formula(text).map_err(|fault| refuse(text, fault))
    }

    /// Returns whether the formula has a `.`, which stands for the other columns.
    pub fn has_others(&self) -> bool {
        fn within(node: &Node) -> bool {
            match node {
                Node::Others(_) => true,
                Node::Variable(_) | Node::Intercept(..) => false,
                Node::Sum(parts) => parts.iter().any(|(_, part)| within(part)),
                Node::Cross { parts, .. } => parts.iter().any(within),
                Node::Power { base, .. } => within(base),
                Node::Shrunk { effects, .. } => within(effects),
            }
        }
        within(&self.right)
    }

    /// Returns whether the formula asks for shrunk effects, as `(1 | id)` does.
    pub fn has_shrunk(&self) -> bool {
        self.mentions[..self.absorbed.first().map_or(self.mentions.len(), |it| it[0])]
            .iter()
            .any(|it| it.is_group)
    }

    pub fn has_splines(&self) -> bool {
        self.mentions.iter().any(|it| it.value.is_spline())
    }

    pub fn has_absorbed(&self) -> bool {
        !self.absorbed.is_empty()
    }

    /// Expands the formula into terms. `mentioned` has the variable number of each mention, and
    /// `others` has the variables that `.` stands for.
    pub fn expand(&self, mentioned: &[usize], others: &[usize]) -> Result<Expansion> {
        expand::expand(&self.right, &self.absorbed, mentioned, others)
            .map_err(|fault| refuse(&self.text, fault))
    }

    /// Appends to `error` the formula's text around byte `at`, with a caret under that byte.
    pub fn point_at(&self, at: usize, error: Error) -> Error {
        error.with_postscript(&excerpt(&self.text, at))
    }
}

impl From<Formula> for String {
    fn from(formula: Formula) -> Self {
        formula.text
    }
}

impl TryFrom<String> for Formula {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

fn refuse(text: &str, Fault(at, problem): Fault) -> Error {
    let character = text[..at].chars().count() + 1;
    Error::new(ErrorKind::Options, format!("--formula, at character {character}: {problem}"))
        .with_postscript(&excerpt(text, at))
}

fn excerpt(text: &str, at: usize) -> String {
    /// Characters shown on each side.
    const CONTEXT: usize = 50;
    let shown = |characters: &mut dyn Iterator<Item = char>| -> Vec<char> {
        let plain = characters.map(|it| if it.is_control() { ' ' } else { it });
        let mut shown: Vec<char> = plain.take(CONTEXT + 1).collect();
        shown.iter_mut().skip(CONTEXT).for_each(|last| *last = '…');
        shown
    };
    let (before, after) = (shown(&mut text[..at].chars().rev()), shown(&mut text[at..].chars()));
    let line: String = before.iter().rev().chain(&after).collect();
    format!("\n    {line}\n    {}^", " ".repeat(before.len()))
}
