//! Which words stand for a missing value in a column of text.
//!
//! A writer spells null in one way. So `NA` is a level in a column that also has empty fields, which
//! is known only once every block is parsed. Such words are spilled as text, and made null as they
//! are read back.

use std::ops::{BitAnd, BitOr, Not};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::nullif;
use arrow::error::ArrowError;

use crate::source::Guide;

/// The first stands for a pair of quotes with nothing between them.
const WORDS: [&str; 12] =
    ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "\\N", "NaN", "nan", "NaT"];

/// A set of the words that may stand for null.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NullWords(u16);

impl NullWords {
    pub const ALL: Self = Self((1 << WORDS.len()) - 1);
    pub(super) const QUOTES: Self = Self(1);

    /// Returns the set of this one word, which is empty if it is not such a word.
    #[inline]
    pub fn of(text: &[u8]) -> Self {
        let place = || WORDS.iter().position(|it| it.as_bytes() == text);
        Self(if text.len() > 4 { 0 } else { place().map_or(0, |at| 1 << at) })
    }

    pub fn of_all(words: &[String]) -> Self {
        words.iter().fold(Self::default(), |all, it| all | Self::of(it.as_bytes()))
    }

    pub fn words(self) -> impl Iterator<Item = &'static str> {
        (0..WORDS.len()).filter(move |at| self.0 >> at & 1 == 1).map(|at| WORDS[at])
    }

    /// Returns whether the two sets have a word in common.
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Returns `column` with a null for each of these words.
    pub(in crate::source) fn blank_out(self, column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let Some(text) = column.as_string_opt::<i32>().filter(|_| self.0 != 0) else {
            return Ok(Arc::clone(column));
        };
        let is_null = BooleanArray::from_unary(text, |it| self.has(Self::of(it.as_bytes())));
        nullif(text as &dyn Array, &is_null)
    }
}

impl BitOr for NullWords {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for NullWords {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for NullWords {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0 & Self::ALL.0)
    }
}

/// How a column of text is spelt in some rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spelling {
    /// Whether any field is empty and has no quotes.
    pub(super) has_blanks: bool,
    /// How often each word that may be null was met, and whether any had no quotes.
    counts: [u64; WORDS.len()],
    has_bare_words: bool,
    /// Whether spaces were dropped from around any value.
    pub was_trimmed: bool,
    /// The words that were met and are null. This is set once all the rows are known.
    pub nulls: NullWords,
}

impl Spelling {
    pub(super) fn add_word(&mut self, word: NullWords, is_quoted: bool) {
        self.counts[word.0.trailing_zeros() as usize] += 1;
        self.has_bare_words |= !is_quoted;
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(all, more)| *all += more);
        self.has_blanks |= other.has_blanks;
        self.has_bare_words |= other.has_bare_words;
        self.was_trimmed |= other.was_trimmed;
    }

    pub fn met(&self) -> NullWords {
        NullWords((0..WORDS.len()).filter(|&at| self.counts[at] > 0).map(|at| 1 << at).sum())
    }

    /// Counts the fields that have one of `words`.
    pub(super) fn count(&self, words: NullWords) -> u64 {
        (0..WORDS.len()).filter(|at| words.0 >> at & 1 == 1).map(|at| self.counts[at]).sum()
    }

    /// Decides which words are null. What a model knows comes before what the rows show.
    pub(super) fn settle(&mut self, guide: Option<&Guide>) {
        let shown = match () {
            () if self.has_blanks => NullWords::default(),
            // A writer that quotes every field has no other way to write an empty one.
            () if self.counts[0] > 0 && !self.has_bare_words => NullWords::QUOTES,
            () => NullWords::ALL,
        };
        self.nulls = self.met() & guide.map_or(shown, |it| it.nulls | (shown & !it.levels));
    }
}
