//! The classes that the rows have, and which levels each of them occurs in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, Statistic};

/// The most classes of a multinomial.
pub const MOST_CLASSES: usize = 2000;

/// Each class by its label. Counting stops at one more than [`MOST_CLASSES`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClassCounts(pub BTreeMap<String, ClassCount>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClassCount {
    pub rows: u64,
    pub weight: f64,
    /// A bit for each indicator term that some row of the class has.
    terms: Vec<u64>,
}

impl ClassCount {
    pub fn has(&self, term: usize) -> bool {
        self.terms.get(term / 64).is_some_and(|word| word >> (term % 64) & 1 == 1)
    }

    fn mark(&mut self, term: usize) {
        if self.terms.len() <= term / 64 {
            self.terms.resize(term / 64 + 1, 0);
        }
        self.terms[term / 64] |= 1 << (term % 64);
    }
}

impl ClassCounts {
    fn add_class(&mut self, label: &str, added: &ClassCount, renumber: impl Fn(usize) -> usize) {
        if added.rows == 0 || (self.0.len() > MOST_CLASSES && !self.0.contains_key(label)) {
            return;
        }
        let own = self.0.entry(label.to_owned()).or_default();
        (own.rows, own.weight) = (own.rows + added.rows, own.weight + added.weight);
        (0..64 * added.terms.len())
            .filter(|&term| added.has(term))
            .for_each(|term| own.mark(renumber(term)));
    }
}

impl Statistic for ClassCounts {
    fn add(&mut self, at: &Evaluated) {
        let (batch, outcomes) = (&at.rows.batch, at.rows.outcomes);
        let Some(labels) = outcomes.labels.as_ref().filter(|_| at.request.classes.is_none()) else {
            return;
        };
        let mut counts = vec![ClassCount::default(); labels.len()];
        for (row, &class) in outcomes.target.iter().enumerate() {
            let own = &mut counts[class as usize];
            (own.rows, own.weight) = (own.rows + 1, own.weight + outcomes.weight_of(row));
            batch.factors.iter().for_each(|factor| own.mark(factor.terms[row] as usize));
        }
        for flag in &batch.flags {
            flag.rows.iter().for_each(|&row| {
                counts[outcomes.target[row as usize] as usize].mark(flag.term as usize)
            });
        }
        labels
            .iter()
            .zip(&counts)
            .for_each(|(label, count)| self.add_class(label, count, |term| term));
    }
}

impl Accumulator for ClassCounts {
    fn merge(&mut self, other: Self, renumber: &[usize]) {
        other
            .0
            .iter()
            .for_each(|(label, count)| self.add_class(label, count, |term| renumber[term]));
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|(label, count)| 128 + label.len() + 8 * count.terms.len()).sum()
    }
}
