//! `current_date` in a filter. It is written out as a date once, so that every stage of a run means the same day.

use chrono::{NaiveDate, TimeDelta};
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

/// Returns `text` with each `current_date`, and any days that are added to it or taken from it, as a quoted date.
/// What it can't make sense of it leaves for the parser to refuse.
pub fn dated(text: &str, today: NaiveDate) -> String {
    let is_today = |token: &Token| matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("current_date"));
    let tokens =
        Tokenizer::new(&GenericDialect, text).with_unescape(false).tokenize().unwrap_or_default();
    if !tokens.iter().any(is_today) {
        return text.to_owned();
    }
    let (mut written, mut rest) = (String::new(), tokens.as_slice());
    while let Some((first, after)) = rest.split_first() {
        rest = after;
        if !is_today(first) {
            written += &first.to_string();
            continue;
        }
        let mut date = today;
        while let Some((moved, after)) = shifted(date, rest) {
            (date, rest) = (moved, after);
        }
        written += &format!("'{date}'");
    }
    written
}

/// If `tokens` begin with a sign and a number of days, returns the date that they lead to and the tokens after them.
fn shifted(date: NaiveDate, tokens: &[Token]) -> Option<(NaiveDate, &[Token])> {
    let mut words = tokens.iter().enumerate().filter(|it| !matches!(it.1, Token::Whitespace(_)));
    let ((_, sign @ (Token::Plus | Token::Minus)), (at, Token::Number(days, _))) =
        words.next().zip(words.next())?
    else {
        return None;
    };
    let days = TimeDelta::try_days(format!("{sign}{days}").parse().ok()?)?;
    Some((date.checked_add_signed(days)?, &tokens[at + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_keyword_becomes_a_date() {
        let today = NaiveDate::from_ymd_opt(2028, 3, 1).unwrap();
        let text = r#"d >= CURRENT_DATE - 1 and d<current_date+31-1 and "current_date" <> 'it''s current_date'"#;
        let expected =
            r#"d >= '2028-02-29' and d<'2028-03-31' and "current_date" <> 'it''s current_date'"#;
        assert_eq!(dated(text, today), expected);
    }
}
