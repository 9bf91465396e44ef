//! Cutting a formula into names, numbers, strings and symbols.

use super::Fault;

/// The symbols, in matching order: each comes before any symbol that is a prefix of it.
const SYMBOLS: [&str; 24] = [
    "%in%", "**", "==", "!=", "<=", ">=", "&&", "||", "~", "+", "-", "*", "/", "^", ":", "(", ")",
    ",", "=", "<", ">", "!", "&", "|",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Name(String),
    /// A name in backticks, which always names a column.
    Quoted(String),
    Number(f64),
    Text(String),
    Symbol(&'static str),
    End,
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '.')
}

/// Returns each token of `text` with its byte offset. The last token is [`Token::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<(Token, usize)>, Fault> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let at = text.len() - rest.len();
        let (token, length) = next(first, rest).map_err(|problem| Fault(at, problem))?;
        tokens.push((token, at));
        rest = rest[length..].trim_start();
    }
    tokens.push((Token::End, text.trim_end().len()));
    Ok(tokens)
}

fn next(first: char, rest: &str) -> Result<(Token, usize), String> {
    if matches!(first, '`' | '\'' | '"') {
        let (inside, length) =
            quoted(first, rest).ok_or(format!("this {first} is never closed"))?;
        return Ok((
            if first == '`' { Token::Quoted(inside) } else { Token::Text(inside) },
            length,
        ));
    }
    if let Some(&symbol) = SYMBOLS.iter().find(|&symbol| rest.starts_with(symbol)) {
        let same = match symbol {
            "**" => "^",
            "&&" => "&",
            "||" => "|",
            other => other,
        };
        return Ok((Token::Symbol(same), symbol.len()));
    }
    let word =
        |from: usize| rest[from..].find(|it| !is_in_name(it)).map_or(rest.len(), |it| from + it);
    let mut length = word(0);
    if length == 0 {
        return Err(format!("{first:?} has no meaning here; a name that has it needs `backticks`"));
    }
    if !rest.strip_prefix('.').unwrap_or(rest).starts_with(|it: char| it.is_ascii_digit()) {
        return Ok((Token::Name(rest[..length].to_owned()), length));
    }
    if rest[..length].ends_with(['e', 'E']) && rest[length..].starts_with(['+', '-']) {
        length = word(length + 1);
    }
    match rest[..length].parse::<f64>() {
        Ok(number) if number.is_finite() => Ok((Token::Number(number), length)),
        _ => Err("this is not a number; a name that starts with a digit needs `backticks`".into()),
    }
}

/// Returns the unescaped contents of the quoted string that `rest` starts with, and its length in
/// bytes including the quotes.
fn quoted(quote: char, rest: &str) -> Option<(String, usize)> {
    let mut inside = String::new();
    let mut characters = rest.char_indices().skip(1);
    loop {
        match characters.next()? {
            (at, closing) if closing == quote => return Some((inside, at + 1)),
            (_, '\\') => inside.push(characters.next()?.1),
            (_, other) => inside.push(other),
        }
    }
}
