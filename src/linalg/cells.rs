//! Rows cut down to their levels and their weight, and packed into words.
//!
//! A cell is its number of terms, its weight, its terms, and then their values unless all are 1.

use super::pages::{float_of, float_words};

const HAS_VALUES: u32 = 1 << 31;
const HEAD_WORDS: usize = 3;

/// Appends a cell to `words`. `values` is empty if all are 1.
#[inline]
pub fn push(words: &mut Vec<u32>, weight: f64, terms: &[u32], values: &[f64]) {
    let [low, high] = float_words(weight);
    words.extend([terms.len() as u32 | if values.is_empty() { 0 } else { HAS_VALUES }, low, high]);
    words.extend_from_slice(terms);
    words.extend(values.iter().flat_map(|&value| float_words(value)));
}

/// Returns the most words that a cell of this many terms takes.
pub fn most_words(terms: usize, has_values: bool) -> usize {
    HEAD_WORDS + if has_values { 3 * terms } else { terms }
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub words: &'a [u32],
    pub weight: f64,
    pub terms: &'a [u32],
    values: &'a [[u32; 2]],
}

impl<'a> Cell<'a> {
    /// Reads the cell with which `words` begin.
    #[inline(always)]
    pub fn first(words: &'a [u32]) -> Self {
        let count = (words[0] & !HAS_VALUES) as usize;
        let words = &words[..most_words(count, words[0] & HAS_VALUES != 0)];
        let (terms, values) = words[HEAD_WORDS..].split_at(count);
        Self { words, weight: float_of(words[1], words[2]), terms, values: values.as_chunks().0 }
    }

    pub fn all(mut words: &'a [u32]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let cell = (!words.is_empty()).then(|| Self::first(words))?;
            words = &words[cell.words.len()..];
            Some(cell)
        })
    }

    /// Returns each term with its value.
    #[inline(always)]
    pub fn entries(self) -> impl Iterator<Item = (usize, f64)> {
        let value = move |at: usize| self.values.get(at).map_or(1.0, |it| float_of(it[0], it[1]));
        self.terms.iter().enumerate().map(move |(at, &term)| (term as usize, value(at)))
    }

    /// Appends the cell to `words`, with each term i as `renumber[i]`.
    pub fn push_renumbered(self, words: &mut Vec<u32>, renumber: &[usize]) {
        let first = words.len() + HEAD_WORDS;
        words.extend_from_slice(self.words);
        for term in &mut words[first..][..self.terms.len()] {
            *term = renumber[*term as usize] as u32;
        }
    }
}
