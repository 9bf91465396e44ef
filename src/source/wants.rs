//! How a job uses each column. CSV files and partition folders declare no types, so the use decides
//! the types of their columns.

use std::collections::{HashMap, HashSet};

use super::NullWords;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Unread,
    /// The column takes the type of most of its values. A value of another type is an error.
    Typed,
    /// The column holds categories: numbers if every value is a number, and otherwise text.
    Labels,
    /// The column holds levels that are numbers, though a file may have them as text.
    Codes,
    /// The column holds dates or times, even if they are spelt as `20260131`.
    Times,
    Text,
}

/// What a model knows of how a column's text is to be read.
#[derive(Clone, Debug, Default)]
pub struct Guide {
    /// The words that are null, and those that are levels, whatever else a file shows.
    pub nulls: NullWords,
    pub levels: NullWords,
    /// The levels that begin or end with a space.
    pub padded: HashSet<Vec<u8>>,
    /// Whether a partition folder has the type of its values even if the files give the column another.
    pub folders_keep_types: bool,
}

#[derive(Clone, Debug)]
pub struct Wants {
    named: HashMap<String, Use>,
    /// The job's spelling of each column name, keyed by the name in lower case.
    spellings: HashMap<String, String>,
    others: Use,
    guides: HashMap<String, Guide>,
}

impl Wants {
    /// Records the use of each named column. If a name is repeated, its first use counts.
    pub fn new<'a>(named: impl IntoIterator<Item = (&'a String, Use)>, others: Use) -> Self {
        let mut wants = Self {
            named: HashMap::new(),
            spellings: HashMap::new(),
            others,
            guides: HashMap::new(),
        };
        for (name, how) in named {
            wants.named.entry(name.clone()).or_insert(how);
            wants.spellings.entry(name.to_lowercase()).or_insert_with(|| name.clone());
        }
        wants
    }

    /// Adds the columns that `others` names, except those that are already read.
    pub fn also(&mut self, others: Self) {
        for (name, how) in others.named {
            if self.of(&name) == Use::Unread {
                let name = self.spellings.entry(name.to_lowercase()).or_insert(name);
                self.named.insert(name.clone(), how);
            }
        }
    }

    /// Reads the columns that are text or times in `model` as it does, whatever their values look like.
    pub fn follow(&mut self, model: &Self) {
        for (name, &how) in model.named.iter().filter(|it| matches!(it.1, Use::Text | Use::Times)) {
            if self.of(name) != Use::Unread {
                self.named.insert(self.spelling(name).to_owned(), how);
                self.spellings.entry(name.to_lowercase()).or_insert_with(|| name.clone());
            }
        }
        self.guides.clone_from(&model.guides);
    }

    pub fn guided(self, guides: HashMap<String, Guide>) -> Self {
        Self { guides, ..self }
    }

    pub fn guide(&self, name: &str) -> Option<&Guide> {
        self.guides.get(self.spelling(name))
    }

    /// Returns whether the job only looks at the columns.
    pub fn reads_nothing(&self) -> bool {
        self.named.is_empty() && self.others == Use::Unread
    }

    /// Returns the job's spelling of `name`, which may differ in case.
    pub fn spelling<'a>(&'a self, name: &'a str) -> &'a str {
        match self.named.contains_key(name) {
            true => name,
            false => self.spellings.get(&name.to_lowercase()).map_or(name, String::as_str),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.named.contains_key(self.spelling(name))
    }

    pub fn of(&self, name: &str) -> Use {
        self.named.get(self.spelling(name)).copied().unwrap_or(self.others)
    }
}
