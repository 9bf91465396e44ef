//! A recursive descent parser for both of a formula's languages.

use super::expr::{OPERATORS, TRUTHS, binding, named};
use super::token::{Token, tokens};
use super::{Expr, Fault, Formula, Mention, Node, Operator};

/// Deepest nesting of brackets, calls and operators. A sum of terms is flat, at any length.
const MOST_DEPTH: usize = 256;

/// The most absorbed terms, and the most variables in one.
const MOST_ABSORBED: usize = 32;

pub(super) type Parsed<T> = Result<T, Fault>;

/// An expression, and the depth of its tree.
pub(super) struct Deep(pub Expr, pub usize);

pub(super) struct Parser {
    tokens: Vec<(Token, usize)>,
    next: usize,
    depth: usize,
    most_depth: usize,
    mentions: Vec<Mention>,
    columns: Vec<(String, usize)>,
}

pub(super) fn formula(text: &str) -> Parsed<Formula> {
    let mut parser = Parser::new(text, MOST_DEPTH)?;
    let start = parser.at();
    if parser.sees("~") {
        return parser.fail("the target goes before the ~, as in y ~ a + b");
    }
    let target = parser.value(0)?.0;
    parser.expect("~", "expected ~ after the target, as in y ~ a + b")?;
    if target.columns().is_empty() {
        return Err(Fault(start, "the target must use a column".to_owned()));
    }
    let right = parser.sum()?;
    let absorbed = if parser.skips("|") { parser.absorbed()? } else { Vec::new() };
    parser.end_of_terms(&Token::End)?;
    let Parser { mentions, columns, .. } = parser;
    Ok(Formula { text: text.to_owned(), target, mentions, columns, right, absorbed })
}

/// Parses the text that an [`Expr`] was stored as, which may have more brackets than the original.
pub(super) fn stored(text: &str) -> Parsed<Expr> {
    let mut parser = Parser::new(text, 2 * MOST_DEPTH)?;
    let value = parser.whole_value()?;
    if *parser.peek() == Token::End { Ok(value) } else { parser.fail("expected an operator") }
}

impl Parser {
    fn new(text: &str, most_depth: usize) -> Parsed<Self> {
        let (mentions, columns) = (Vec::new(), Vec::new());
        Ok(Self { tokens: tokens(text)?, next: 0, depth: 0, most_depth, mentions, columns })
    }

    pub fn peek(&self) -> &Token {
        &self.tokens[self.next].0
    }

    pub fn at(&self) -> usize {
        self.tokens[self.next].1
    }

    pub fn take(&mut self) -> Token {
        let token = self.peek().clone();
        self.next += usize::from(token != Token::End);
        token
    }

    pub fn sees(&self, symbol: &'static str) -> bool {
        *self.peek() == Token::Symbol(symbol)
    }

    pub fn skips(&mut self, symbol: &'static str) -> bool {
        self.sees(symbol) && self.take() != Token::End
    }

    pub fn fail<T>(&self, problem: &str) -> Parsed<T> {
        Err(Fault(self.at(), problem.to_owned()))
    }

    pub fn expect(&mut self, symbol: &'static str, problem: &str) -> Parsed<()> {
        if self.skips(symbol) { Ok(()) } else { self.fail(problem) }
    }

    /// Returns the function's name if a call comes next.
    pub fn call(&self) -> Option<&str> {
        match &self.tokens[self.next..] {
            [(Token::Name(name), _), (Token::Symbol("("), _), ..] => Some(name),
            _ => None,
        }
    }

    fn check_depth(&self, depth: usize) -> Parsed<()> {
        match depth > self.most_depth {
            true => self.fail(&format!("this is nested more than {MOST_DEPTH} deep")),
            false => Ok(()),
        }
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth += 1;
        self.check_depth(self.depth)?;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Steps past a function's name and its opening bracket.
    pub fn enter_call(&mut self) {
        self.next += 2;
    }

    /// Steps past `name =` if that comes next.
    pub fn skips_keyword(&mut self, name: &str) -> bool {
        let is_next = matches!(&self.tokens[self.next..], [(Token::Name(own), _), (Token::Symbol("="), _), ..] if own == name);
        self.next += 2 * usize::from(is_next);
        is_next
    }
}

/// Parsing of terms, in which `+`, `*` and `:` combine variables.
impl Parser {
    fn sum(&mut self) -> Parsed<Node> {
        let mut parts = Vec::new();
        while parts.is_empty() || self.sees("+") || self.sees("-") {
            let is_added = self.skips("+") || !self.skips("-");
            // A second sign may follow, as in `a + -1`.
            let is_added = is_added != self.skips("-");
            parts.push((is_added, self.cross("*")?));
        }
        Ok(Node::Sum(parts))
    }

    fn cross(&mut self, symbol: &'static str) -> Parsed<Node> {
        let (at, keeps_margins) = (self.at(), symbol == "*");
        let mut parts = Vec::new();
        while parts.is_empty() || self.skips(symbol) {
            parts.push(if keeps_margins { self.cross(":")? } else { self.power()? });
        }
        Ok(if parts.len() == 1 {
            parts.remove(0)
        } else {
            Node::Cross { parts, keeps_margins, at }
        })
    }

    fn power(&mut self) -> Parsed<Node> {
        let base = self.term()?;
        let at = self.at();
        if !self.sees("^") {
            return Ok(base);
        }
        if matches!(base, Node::Variable(_)) {
            return self.fail("^ crosses terms, as in (a + b + c)^2; for a power write I(a^2)");
        }
        self.take();
        match *self.peek() {
            Token::Number(order) if order >= 1.0 && order.fract() == 0.0 => {
                self.take();
                Ok(Node::Power { base: base.into(), order: order as u32, at })
            }
            _ => self.fail("expected a whole number: the most variables in an interaction"),
        }
    }

    fn term(&mut self) -> Parsed<Node> {
        let at = self.at();
        let node = match self.peek() {
            Token::Symbol("(") => {
                self.take();
                let mut inner = self.nested(Self::sum)?;
                if self.skips("|") {
                    inner =
                        Node::Shrunk { effects: inner.into(), groups: self.groups()?.into(), at };
                }
                self.end_of_terms(&Token::Symbol(")"))?;
                inner
            }
            Token::Name(dot) if dot == "." => Node::Others(at),
            &Token::Number(number @ (0.0 | 1.0)) => Node::Intercept(number == 1.0, at),
            Token::Number(_) => {
                return self.fail("a number is not a term; arithmetic goes inside I()");
            }
            Token::Text(_) => return self.fail("a column's name goes in `backticks`, not quotes"),
            Token::Name(_) | Token::Quoted(_) => return self.variable(),
            Token::Symbol(_) | Token::End => return self.fail("expected a column, a call or 1"),
        };
        self.take();
        Ok(node)
    }

    /// Parses what follows the bar in `(1 | a:b)` or `(1 | a/b)`. The latter is `a` and `a:b`.
    fn groups(&mut self) -> Parsed<Node> {
        let (at, first) = (self.at(), self.mentions.len());
        let (mut parts, mut groups) = (Vec::new(), Vec::new());
        loop {
            if !matches!(self.peek(), Token::Name(_) | Token::Quoted(_)) {
                return self.fail("expected the column whose levels are shrunk, as in (1 | id)");
            }
            parts.push(self.variable()?);
            self.check_depth(parts.len())?;
            if !self.skips(":") {
                groups.push((true, Node::Cross { parts: parts.clone(), keeps_margins: false, at }));
                if !self.skips("/") {
                    break;
                }
            }
        }
        self.mentions[first..].iter_mut().for_each(|it| (it.as_levels, it.is_group) = (true, true));
        match self.sees(")") {
            true => Ok(Node::Sum(groups)),
            false => {
                self.fail("expected ); each group has its own brackets, as in (1 | a) + (1 | b)")
            }
        }
    }

    /// Parses what follows the bar in `y ~ x | a + b:c`. As in fixest, `b^c` is `b:c` there.
    fn absorbed(&mut self) -> Parsed<Vec<Vec<usize>>> {
        let mut terms: Vec<Vec<usize>> = Vec::new();
        while terms.is_empty() || self.skips("+") {
            let mut term = Vec::new();
            while term.is_empty() || self.skips(":") || self.skips("^") {
                if !matches!(self.peek(), Token::Name(_) | Token::Quoted(_)) {
                    return self.fail(
                        "expected a column whose levels are absorbed, as in y ~ x | firm + year",
                    );
                }
                if term.len().max(terms.len()) >= MOST_ABSORBED {
                    return self.fail(&format!(
                        "at most {MOST_ABSORBED} terms can be absorbed, each of as many variables"
                    ));
                }
                term.push(self.mentions.len());
                self.variable()?;
            }
            terms.push(term);
        }
        self.mentions[terms[0][0]..]
            .iter_mut()
            .for_each(|it| (it.as_levels, it.is_group) = (true, true));
        match self.peek() {
        Token::End => Ok(terms),
        _ => self.fail("after the one bar go only columns, joined by + and by : or ^; a slope for each level goes before it, as x:firm"),
    }
    }

    fn variable(&mut self) -> Parsed<Node> {
        let mention = self.mention()?;
        if mention.value.columns().is_empty() {
            return Err(Fault(mention.at, "a term must use a column".to_owned()));
        }
        self.mentions.push(mention);
        Ok(Node::Variable(self.mentions.len() - 1))
    }

    fn end_of_terms(&self, wanted: &Token) -> Parsed<()> {
        self.fail(match self.peek() {
            token if token == wanted => return Ok(()),
            Token::End => "expected )",
            Token::Symbol(")") => "this ) closes nothing",
            Token::Symbol("~") => "a formula has only one ~",
            Token::Symbol("|") => {
                "a bar goes after all the terms, or in brackets as in (1 | id); logic goes inside I()"
            }
            Token::Symbol("/") => "for a ratio write I(a/b), and for nesting a + a:b",
            Token::Symbol(other) if named(&OPERATORS, other).is_some() || *other == "%in%" => {
                "comparisons and logic go inside I(), as in I(age > 65)"
            }
            _ => "expected + between terms; a name with spaces needs `backticks`",
        })
    }
}

/// Parsing of values, in which the operators are arithmetic.
impl Parser {
    /// Parses an expression, for as long as its operators bind at least as tightly as `loosest`.
    pub fn value(&mut self, loosest: u8) -> Parsed<Deep> {
        let mut left = self.nested(Self::operand)?;
        let mut has_compared = false;
        loop {
            if loosest <= binding::IN && self.skips("%in%") {
                self.check_depth(left.1 + 1)?;
                left = Deep(Expr::In(left.0.into(), self.list()?), left.1 + 1);
                continue;
            }
            let Token::Symbol(symbol) = self.peek() else { break };
            let Some(operator) = named(&OPERATORS, symbol).filter(|it| it.binding() >= loosest)
            else {
                break;
            };
            let compares = matches!(operator, Operator::Compare(_));
            if compares && std::mem::replace(&mut has_compared, true) {
                return self.fail("comparisons do not chain; join them with &");
            }
            self.take();
            let right = self.nested(|parser| parser.value(operator.operands().1))?;
            let depth = 1 + left.1.max(right.1);
            self.check_depth(depth)?;
            left = Deep(Expr::Binary(operator, left.0.into(), right.0.into()), depth);
        }
        if self.sees("=") { self.fail("to compare, write ==") } else { Ok(left) }
    }

    fn operand(&mut self) -> Parsed<Deep> {
        let (wrap, loosest): (fn(Box<Expr>) -> Expr, u8) = match self.peek() {
            Token::Symbol("-") => (Expr::Negative, binding::NEGATIVE),
            Token::Symbol("+") => (|inner| *inner, binding::NEGATIVE),
            Token::Symbol("!") => (Expr::Not, binding::NOT),
            _ => return self.atom(),
        };
        self.take();
        let Deep(inner, depth) = self.value(loosest)?;
        Ok(Deep(wrap(inner.into()), depth + 1))
    }

    pub fn atom(&mut self) -> Parsed<Deep> {
        if let Some(name) = self.call().map(str::to_owned) {
            return self.called(&name);
        }
        let at = self.at();
        let leaf = match self.take() {
            Token::Number(number) => Expr::Number(number),
            Token::Text(text) => Expr::Text(text),
            Token::Name(name) if let Some(truth) = named(&TRUTHS, &name) => Expr::Number(truth),
            Token::Name(dot) if dot == "." => {
                return Err(Fault(
                    at,
                    "a . stands for other columns only among the terms".to_owned(),
                ));
            }
            Token::Name(name) | Token::Quoted(name) => {
                self.columns.push((name.clone(), at));
                Expr::Column(name)
            }
            Token::Symbol("(") => {
                let inner = self.value(0)?;
                return self.expect(")", "expected an operator or )").map(|()| inner);
            }
            _ => return Err(Fault(at, "expected a column, a number or a call".to_owned())),
        };
        Ok(Deep(leaf, 1))
    }
}
