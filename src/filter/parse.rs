//! Parsing a filter as SQL, and converting the supported subset to a predicate.

use std::collections::BTreeSet;

use sqlparser::ast::{BinaryOperator, Expr, InTarget, UnaryOperator, Value};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use unicode_normalization::UnicodeNormalization;

use super::{Filter, Literal, Test};
use crate::error::{Count, Error, ErrorKind, Result};
use crate::formula::Comparison;

/// Limit on the names, keywords and operators in a filter, since a chain of operators makes a
/// syntax tree as deep as it is long.
const MOST_WORDS: usize = 4000;
const MOST_NESTING: usize = 50;

type Parsed<T> = std::result::Result<T, String>;

pub fn filter(text: &str, flag: &str) -> Result<Filter> {
    let parsed = expression(text).and_then(|it| condition(&it));
    parsed.map_err(|problem| Error::new(ErrorKind::Options, format!("{flag}: {problem}")))
}

fn expression(text: &str) -> Parsed<Expr> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let tokens = tokens.map_err(|error| error.to_string())?;
    let is_word = |token: &Token| {
        use Token::{Comma, Number, SingleQuotedString, Whitespace};
        !matches!(token, Comma | Number(..) | SingleQuotedString(_) | Whitespace(_))
    };
    if tokens.iter().filter(|it| is_word(&it.token)).count() > MOST_WORDS {
        let most = Count(MOST_WORDS as u64);
        return Err(format!("it has more than {most} names and operators; use in (…) for a list"));
    }
    let parser = Parser::new(&GenericDialect).with_recursion_limit(MOST_NESTING + 2);
    let mut parser = parser.with_tokens_with_locations(tokens);
    let whole = parser.parse_expr().and_then(|it| parser.expect_token(&Token::EOF).map(|_| it));
    whole.map_err(|error| match error {
        ParserError::RecursionLimitExceeded => format!("it nests more than {MOST_NESTING} deep"),
        ParserError::ParserError(problem) | ParserError::TokenizerError(problem) => problem,
    })
}

fn condition(expr: &Expr) -> Parsed<Filter> {
    let not = |negated: bool, it: Filter| if negated { Filter::Not(it.into()) } else { it };
    Ok(match expr {
        Expr::Nested(inner) => condition(inner)?,
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => not(true, condition(expr)?),
        Expr::BinaryOp { op: op @ BinaryOperator::And, .. } => Filter::All(chain(expr, op)?),
        Expr::BinaryOp { op: op @ BinaryOperator::Or, .. } => Filter::Any(chain(expr, op)?),
        Expr::BinaryOp { left, op, right } => {
            let how = match op {
                BinaryOperator::Eq => Comparison::Equal,
                BinaryOperator::NotEq => Comparison::Unequal,
                BinaryOperator::Lt => Comparison::Less,
                BinaryOperator::LtEq => Comparison::AtMost,
                BinaryOperator::Gt => Comparison::Greater,
                BinaryOperator::GtEq => Comparison::AtLeast,
                _ => return Err(unsupported(expr)),
            };
            comparison(left, how, right)?
        }
        Expr::IsNull(inner) => Filter::Test(column(inner)?, Test::IsNull),
        Expr::IsNotNull(inner) => not(true, Filter::Test(column(inner)?, Test::IsNull)),
        Expr::In { expr, target: InTarget::List(list), negated, .. } => {
            let list = list
                .iter()
                .map(literal)
                .collect::<Parsed<Vec<_>>>()?
                .iter()
                .flat_map(spellings)
                .collect();
            not(*negated, Filter::Test(column(expr)?, Test::In(list)))
        }
        Expr::Between { expr, negated, low, high } => {
            let low = comparison(expr, Comparison::AtLeast, low)?;
            not(*negated, Filter::All(vec![low, comparison(expr, Comparison::AtMost, high)?]))
        }
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => {
            let zero = Literal { text: "0".to_owned(), is_number: true };
            Filter::Test(column(expr)?, Test::Compare(Comparison::Unequal, zero))
        }
        _ => return Err(unsupported(expr)),
    })
}

/// Converts the operands of `a op b op c` to filters, where `op` is `joining`.
fn chain(mut expr: &Expr, joining: &BinaryOperator) -> Parsed<Vec<Filter>> {
    let mut parts = Vec::new();
    while let Expr::BinaryOp { left, op, right } = expr
        && op == joining
    {
        parts.push(&**right);
        expr = left;
    }
    parts.into_iter().chain([expr]).rev().map(condition).collect()
}

fn comparison(left: &Expr, how: Comparison, right: &Expr) -> Parsed<Filter> {
    use Comparison::{AtLeast, AtMost, Greater, Less};
    Ok(match (column(left), column(right)) {
        (Ok(left), Ok(right)) => Filter::Test(left, Test::CompareColumn(how, right)),
        (Ok(name), Err(_)) => against(name, how, literal(right)?),
        (Err(_), Ok(name)) => {
            let mirrors = [(Less, Greater), (Greater, Less), (AtMost, AtLeast), (AtLeast, AtMost)];
            let how = mirrors.into_iter().find(|it| it.0 == how).map_or(how, |it| it.1);
            against(name, how, literal(left)?)
        }
        (Err(problem), Err(_)) => return Err(problem),
    })
}

fn against(name: String, how: Comparison, value: Literal) -> Filter {
    match how {
        Comparison::Equal if !value.text.is_ascii() => {
            Filter::Test(name, Test::In(spellings(&value)))
        }
        Comparison::Unequal if !value.text.is_ascii() => {
            Filter::Not(against(name, Comparison::Equal, value).into())
        }
        _ => Filter::Test(name, Test::Compare(how, value)),
    }
}

/// Returns a value as it was written, composed and decomposed, as a file may have its accents in either form.
fn spellings(value: &Literal) -> Vec<Literal> {
    let all = BTreeSet::from([
        value.text.clone(),
        value.text.nfc().collect(),
        value.text.nfd().collect(),
    ]);
    all.into_iter().map(|text| Literal { text, is_number: value.is_number }).collect()
}

fn column(expr: &Expr) -> Parsed<String> {
    match expr {
        Expr::Nested(inner) => column(inner),
        Expr::Identifier(name) => Ok(name.value.clone()),
        Expr::CompoundIdentifier(parts) => {
            Ok(Vec::from_iter(parts.iter().map(|part| part.value.as_str())).join("."))
        }
        _ => Err(format!(
            "{} is not a column; a name that is not a plain word goes in double quotes",
            shown(expr)
        )),
    }
}

fn literal(expr: &Expr) -> Parsed<Literal> {
    let number = |text: String| Ok(Literal { text, is_number: true });
    let value = match expr {
        Expr::Nested(inner) => return literal(inner),
        Expr::UnaryOp { op: sign @ (UnaryOperator::Minus | UnaryOperator::Plus), expr }
            if let Expr::Value(value) = &**expr
                && let Value::Number(digits, _) = &value.value =>
        {
            return number(format!("{sign}{digits}"));
        }
        Expr::Value(value) => Some(&value.value),
        // A typed literal such as `date '2026-01-01'`. The column's type decides how it is read.
        Expr::TypedString(typed) => Some(&typed.value.value),
        _ => None,
    };
    match value {
        Some(Value::Number(digits, _)) => number(digits.clone()),
        Some(&Value::Boolean(truth)) => number(u8::from(truth).to_string()),
        Some(Value::SingleQuotedString(text)) => {
            Ok(Literal { text: text.clone(), is_number: false })
        }
        Some(Value::Null) => Err("nothing equals null; write is null, or is not null".to_owned()),
        _ => Err(format!(
            "{} is not a plain value; text and dates go in single quotes, as in '2026-01-31'",
            shown(expr)
        )),
    }
}

fn unsupported(expr: &Expr) -> String {
    format!(
        "{} is not supported; there are comparisons, in, between, is null, and, or and not",
        shown(expr)
    )
}

fn shown(expr: &Expr) -> String {
    format!("{:.80}", expr.to_string())
}
