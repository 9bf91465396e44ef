//! How a job uses each column. CSV files and partition folders declare no types, so the use decides
//! the types of their columns.

use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Unread,
    /// The column takes the type of most of its values. A value of another type is an error.
    Typed,
    /// The column holds categories: numbers if every value is a number, and otherwise text.
    Labels,
    Text,
}

#[derive(Clone, Debug)]
pub struct Wants {
    named: HashMap<String, Use>,
    /// The job's spelling of each column name, keyed by the name in lower case.
    spellings: HashMap<String, String>,
    others: Use,
}

impl Wants {
    /// Records the use of each named column. If a name is repeated, its first use counts.
    pub fn new<'a>(named: impl IntoIterator<Item = (&'a String, Use)>, others: Use) -> Self {
        let mut wants = Self { named: HashMap::new(), spellings: HashMap::new(), others };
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

    /// Reads these columns as text, whatever their values look like.
    pub fn as_text<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        for name in names {
            if self.of(name) != Use::Unread {
                self.named.insert(self.spelling(name).to_owned(), Use::Text);
                self.spellings.entry(name.to_lowercase()).or_insert_with(|| name.clone());
            }
        }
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
