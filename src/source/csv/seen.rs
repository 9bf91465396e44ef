//! What a column's values have shown, such as that one which is read as text was meant to be numeric.

use super::Spelling;
use super::cells::{CURRENCIES, Spelt};
use super::totals::Running;

#[derive(Clone, Default)]
pub struct Seen {
    words: u64,
    numbers: u64,
    /// Count of words that are numbers with a unit, such as `15 kg` and `R$ 15`.
    amounts: u64,
    pub spelling: Spelling,
    pub running: Running,
    /// Line number and text of the first value that is not a number.
    pub first_word: Option<(u64, Vec<u8>)>,
    has_other_words: bool,
    /// Minimum and maximum of the numbers.
    range: Option<(f64, f64)>,
}

impl Seen {
    #[inline]
    pub fn add(&mut self, cell: &[u8], line: impl Fn() -> u64) {
        let starts_as_number = matches!(cell, [b'0'..=b'9' | b'-', ..]);
        let by_comma = || Spelt::read(cell).filter(|it| it.currency.is_none())?.by_comma;
        let number = lexical_core::parse::<f64>(cell).ok();
        if let Some(number) =
            number.or_else(|| (starts_as_number && cell.contains(&b',')).then(by_comma)?)
        {
            self.numbers += 1;
            return self.widen((number, number));
        }
        self.words += 1;
        self.amounts += u64::from(is_amount(cell));
        let start = &cell[..cell.len().min(160)];
        self.has_other_words |=
            self.first_word.get_or_insert_with(|| (line(), start.to_vec())).1 != start;
    }

    fn widen(&mut self, (low, high): (f64, f64)) {
        self.range = Some(self.range.map_or((low, high), |it| (it.0.min(low), it.1.max(high))));
    }

    pub fn merge(&mut self, later: Self) {
        self.words += later.words;
        self.numbers += later.numbers;
        self.amounts += later.amounts;
        self.spelling.merge(&later.spelling);
        self.running.merge(later.running);
        later.range.into_iter().for_each(|range| self.widen(range));
        let firsts = self.first_word.as_ref().zip(later.first_word.as_ref());
        self.has_other_words |= later.has_other_words || firsts.is_some_and(|(a, b)| a.1 != b.1);
        self.first_word = self.first_word.take().or(later.first_word);
    }

    /// Returns whether the column looks numeric: numbers outnumber words, or the numbers vary and
    /// there is only one distinct word, which may stand for null.
    pub fn is_mostly_numbers(&self) -> bool {
        self.numbers > self.words
            || (!self.has_other_words && self.range.is_some_and(|it| it.0 < it.1))
    }

    pub fn is_mostly_amounts(&self) -> bool {
        self.has_other_words && 2 * self.amounts > self.words
    }
}

fn is_amount(cell: &[u8]) -> bool {
    let Some(text) = str::from_utf8(cell).ok().filter(|it| it.len() < 24) else { return false };
    let is_number = |it: &str| {
        it.starts_with(|it: char| it.is_ascii_digit()) && Spelt::read(it.as_bytes()).is_some()
    };
    match text.split_once(' ') {
        Some((number, unit)) if is_number(number) => unit.len() <= 4 && !unit.contains([' ', '-']),
        _ => {
            text.contains(CURRENCIES)
                && text.ends_with(|it: char| it.is_ascii_digit() || it == ')')
                && !text.contains('-')
        }
    }
}
