//! Columns in which a row has any number of levels: the words of a text, or the tags in a list.

use arrow::array::{Array, StringArray, StringBuilder};
use rustc_hash::FxHashMap;
use twox_hash::XxHash3_64;

use super::Naming;
use super::factor::Factor;
use super::vector::split;
use crate::design::NULL_LEVEL;
use crate::error::Result;

/// Hashes the levels of one feature. This is part of the model format.
#[derive(Clone, Copy)]
pub struct Hasher(u64);

impl Hasher {
    pub fn new(feature: &str) -> Self {
        Self(XxHash3_64::oneshot(feature.as_bytes()))
    }

    /// Hashes a level. `None` is a missing value.
    #[inline]
    pub fn hash(self, level: Option<&str>) -> u64 {
        XxHash3_64::oneshot(level.map_or(NULL_LEVEL, str::as_bytes)) ^ self.0
    }
}

#[derive(Clone)]
pub struct Sets {
    /// The hash of each level that some row has.
    pub hashes: Vec<u64>,
    pub names: StringArray,
    /// Each entry's level, as an index into `hashes`. No row has the same level twice.
    pub codes: Vec<u32>,
    /// Each entry's row.
    pub rows: Vec<u32>,
    pub missing: Vec<u32>,
}

#[derive(Default)]
struct Builder {
    hashes: Vec<u64>,
    names: StringBuilder,
    /// Each entry's level and row.
    entries: (Vec<u32>, Vec<u32>),
    codes: FxHashMap<u64, u32>,
    /// For each level, 1 more than the last row that had it.
    last: Vec<u32>,
}

impl Builder {
    fn code(&mut self, hash: u64, name: Option<&str>) -> u32 {
        *self.codes.entry(hash).or_insert_with(|| {
            self.hashes.push(hash);
            self.names.append_option(name);
            self.last.push(0);
            self.last.len() as u32 - 1
        })
    }

    fn add(&mut self, row: u32, code: u32) {
        if std::mem::replace(&mut self.last[code as usize], row + 1) <= row {
            self.entries.0.push(code);
            self.entries.1.push(row);
        }
    }

    fn finish(mut self, missing: Vec<u32>) -> Sets {
        let ((mut codes, mut rows), mut names) = (self.entries, self.names.finish());
        codes.shrink_to_fit();
        rows.shrink_to_fit();
        names.shrink_to_fit();
        Sets { hashes: self.hashes, names, codes, rows, missing }
    }
}

/// Returns the runs of letters and digits in a text.
pub fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty())
}

impl Sets {
    /// Splits each text into its set of words: runs of letters and digits, in lower case.
    pub fn of_words(texts: Factor, hasher: Hasher) -> Self {
        let mut builder = Builder::default();
        let (mut words, mut ends) = (Vec::new(), vec![0]);
        for text in texts.levels() {
            match text.map(str::to_lowercase) {
                Some(text) => {
                    words.extend(
                        words_of(&text)
                            .map(|word| builder.code(hasher.hash(Some(word)), Some(word))),
                    );
                }
                None => words.push(builder.code(hasher.hash(None), None)),
            }
            ends.push(words.len());
        }
        for (row, &text) in (0..).zip(&*texts.codes) {
            let own = &words[ends[text as usize]..ends[text as usize + 1]];
            own.iter().for_each(|&code| builder.add(row, code));
        }
        builder.finish(texts.missing)
    }

    /// Reads each list as a set of tags, ignoring nulls within the list.
    pub fn of_tags(array: &dyn Array, naming: Option<&Naming>, hasher: Hasher) -> Result<Self> {
        let (items, lists) = split(array)?;
        let row_of = |item: u64| {
            let has = |own: &Option<std::ops::Range<usize>>| {
                own.as_ref().is_some_and(|own| own.contains(&(item as usize - 1)))
            };
            lists.iter().position(has).unwrap_or(0) as u64
        };
        let tags =
            Factor::named(&items, naming, false, |_| {}).map_err(|error| match error.row() {
                Some(item) => error.at_row(row_of(item)),
                None => error,
            })?;
        let (mut builder, mut missing) = (Builder::default(), Vec::new());
        let mut codes = vec![None; tags.keys.len()];
        for (row, own) in (0..).zip(&lists) {
            let Some(own) = own else {
                let code = builder.code(hasher.hash(None), None);
                builder.add(row, code);
                missing.push(row);
                continue;
            };
            for tag in tags.codes[own.clone()].iter().map(|&tag| tag as usize) {
                if let Some(name) = tags.name(tags.keys[tag]) {
                    let new = || builder.code(hasher.hash(Some(name)), Some(name));
                    let code = *codes[tag].get_or_insert_with(new);
                    builder.add(row, code);
                }
            }
        }
        Ok(builder.finish(missing))
    }

    /// Returns the sets of the given `rows`, which must ascend.
    pub fn select(&self, rows: &[u32]) -> Self {
        let (mut builder, mut missing) = (Builder::default(), Vec::new());
        let mut entries = self.rows.iter().zip(&self.codes).peekable();
        for (new, old) in (0..).zip(rows) {
            while let Some((row, &code)) = entries.next_if(|&(row, _)| row <= old) {
                if row == old {
                    let name =
                        self.names.is_valid(code as usize).then(|| self.names.value(code as usize));
                    let code = builder.code(self.hashes[code as usize], name);
                    builder.add(new, code);
                }
            }
            missing.extend(self.missing.binary_search(old).map(|_| new));
        }
        builder.finish(missing)
    }

    pub fn bytes(&self) -> usize {
        8 * (self.hashes.capacity() + self.codes.len()) + self.names.get_array_memory_size()
    }
}
