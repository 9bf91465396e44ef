//! What a job will make of each column. CSV files and folders have no types, so it decides theirs.

use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Unread,
    /// Whatever most of its values are. A value of another kind is an error.
    Typed,
    /// Numbers if every value is one, and otherwise text.
    Labels,
    Text,
}

#[derive(Clone, Debug)]
pub struct Wants {
    named: HashMap<String, Use>,
    /// The names by their lower case.
    spellings: HashMap<String, String>,
    others: Use,
}

impl Wants {
    /// The first mention of a name is the one that counts.
    pub fn new<'a>(named: impl IntoIterator<Item = (&'a String, Use)>, others: Use) -> Self {
        let mut wants = Self { named: HashMap::new(), spellings: HashMap::new(), others };
        for (name, how) in named {
            wants.named.entry(name.clone()).or_insert(how);
            wants.spellings.entry(name.to_lowercase()).or_insert_with(|| name.clone());
        }
        wants
    }

    /// Also reads these columns, unless it has its own use for them.
    pub fn also(&mut self, others: Self) {
        for (name, how) in others.named {
            if self.of(&name) == Use::Unread {
                let name = self.spellings.entry(name.to_lowercase()).or_insert(name);
                self.named.insert(name.clone(), how);
            }
        }
    }

    /// How the job spells `name`, which may differ in case.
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
