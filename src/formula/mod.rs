//! Model formulas as R writes them: `log(y) ~ a + C(d, ref='north') + a:d`.
//!
//! There are two languages. Outside any call, `+`, `*` and `:` combine *variables* into *terms*.
//! Inside a call, and on the left, they are arithmetic, and make an [`Expr`].

mod expand;
mod expr;
mod parse;
pub mod sql;
#[cfg(test)]
mod tests;
mod token;

pub use expand::Expansion;
pub use expr::{Comparison, Expr, Function, Operator, TimePart};

use crate::error::{Error, ErrorKind, Result};

/// What is wrong, and the byte of the text at which it is.
struct Fault(usize, String);

/// One thing on the right of a formula that is worked out from the columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Mention {
    pub value: Expr,
    /// Whether it is inside `C()`.
    pub as_levels: bool,
    pub reference: Option<String>,
    /// Where it starts in the text.
    pub at: usize,
}

/// The right of a formula. A place in the text goes with whatever can expand.
#[derive(Debug)]
enum Node {
    /// Its place among the mentions.
    Variable(usize),
    /// `.`
    Others(usize),
    /// `1` or `0`
    Intercept(bool, usize),
    /// Each part, and whether it is added or taken away.
    Sum(Vec<(bool, Node)>),
    /// `a:b`, or with `keeps_margins`, `a*b`.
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

#[derive(Debug)]
pub struct Formula {
    text: String,
    pub target: Expr,
    pub mentions: Vec<Mention>,
    /// Each column that is named, and where.
    pub columns: Vec<(String, usize)>,
    right: Node,
}

impl Formula {
    pub fn parse(text: &str) -> Result<Self> {
        parse::formula(text).map_err(|fault| refuse(text, fault))
    }

    /// Whether it has a `.`, for the other columns.
    pub fn has_others(&self) -> bool {
        fn within(node: &Node) -> bool {
            match node {
                Node::Others(_) => true,
                Node::Variable(_) | Node::Intercept(..) => false,
                Node::Sum(parts) => parts.iter().any(|(_, part)| within(part)),
                Node::Cross { parts, .. } => parts.iter().any(within),
                Node::Power { base, .. } => within(base),
            }
        }
        within(&self.right)
    }

    /// The terms, given the variable that each mention is and those that `.` stands for.
    pub fn expand(&self, mentioned: &[usize], others: &[usize]) -> Result<Expansion> {
        expand::expand(&self.right, mentioned, others).map_err(|fault| refuse(&self.text, fault))
    }

    /// Adds to `error` the text about byte `at`, with a mark under it.
    pub fn point_at(&self, at: usize, error: Error) -> Error {
        error.with_postscript(&excerpt(&self.text, at))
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
