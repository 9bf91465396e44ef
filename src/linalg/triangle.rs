//! The entries of a symmetric matrix that are not 0, in a form that does not depend on how a
//! [`Gram`](super::Gram) holds them.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::{ByteBuf, Bytes};

/// A row, a column that is no greater, and a part of the entry there.
pub type Entry = (u32, u32, f64);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Triangle(pub Arc<Vec<Entry>>);

impl Triangle {
    pub fn entries(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        self.0.iter().map(|&(row, column, entry)| (row as usize, column as usize, entry))
    }

    pub fn times(&self, v: &[f64]) -> Vec<f64> {
        let mut product = vec![0.0; v.len()];
        for (row, column, entry) in self.entries() {
            product[row] += entry * v[column];
            if row != column {
                product[column] += entry * v[row];
            }
        }
        product
    }

    pub fn diagonal(&self, terms: usize) -> Vec<f64> {
        let mut diagonal = vec![0.0; terms];
        self.entries().filter(|it| it.0 == it.1).for_each(|(at, _, entry)| diagonal[at] += entry);
        diagonal
    }

    /// Returns `factor` times the rows and columns to which `number` gives a place. Those must ascend.
    pub fn select(&self, factor: f64, number: &[Option<u32>]) -> Self {
        let moved = |(row, column, entry): (usize, usize, f64)| {
            Some((number[row]?, number[column]?, factor * entry))
        };
        Self(Vec::from_iter(self.entries().filter_map(moved)).into())
    }

    pub fn to_bytes((row, column, entry): Entry) -> [u8; 16] {
        (u128::from(row) | u128::from(column) << 32 | u128::from(entry.to_bits()) << 64)
            .to_le_bytes()
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Entry {
        let bits = u128::from_le_bytes(bytes);
        (bits as u32, (bits >> 32) as u32, f64::from_bits((bits >> 64) as u64))
    }
}

/// Gathers a triangle from parts, of which one entry may have many.
pub struct TriangleSum {
    parts: Vec<Entry>,
    /// How many there were when they were last summed, and the most entries allowed.
    summed: usize,
    most: usize,
}

impl TriangleSum {
    pub fn new(most: usize) -> Self {
        Self { parts: Vec::new(), summed: 0, most }
    }

    pub fn add(&mut self, a: usize, b: usize, part: f64) {
        if part != 0.0 && self.summed <= self.most && self.parts.len() <= 2 * self.most {
            self.parts.push((a.max(b) as u32, a.min(b) as u32, part));
        }
    }

    pub fn compact_if_full(&mut self) {
        if self.parts.len() >= 3 * self.summed.max(ENTRIES_PER_RUN) / 2 {
            self.compact();
        }
    }

    fn compact(&mut self) {
        self.parts.sort_by_key(|&(row, column, _)| (row, column));
        self.parts.dedup_by(|later, first| {
            let is_same = (later.0, later.1) == (first.0, first.1);
            first.2 += if is_same { later.2 } else { 0.0 };
            is_same
        });
        self.summed = self.parts.len();
    }

    pub fn finish(mut self, has_repeats: bool) -> Option<Triangle> {
        if has_repeats {
            self.compact();
        }
        self.parts.shrink_to_fit();
        (self.parts.len() <= self.most).then(|| Triangle(self.parts.into()))
    }
}

const ENTRIES_PER_RUN: usize = 1 << 12;

impl Serialize for Triangle {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let run = |entries: &[Entry]| Vec::from_iter(entries.iter().copied().map(Self::to_bytes));
        serializer.collect_seq(
            self.0.chunks(ENTRIES_PER_RUN).map(|it| Bytes::new(run(it).as_flattened()).to_owned()),
        )
    }
}

impl<'de> Deserialize<'de> for Triangle {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let runs = Vec::<ByteBuf>::deserialize(deserializer)?;
        let entries = runs.iter().flat_map(|run| run.as_chunks().0).copied().map(Self::from_bytes);
        Ok(Self(Vec::from_iter(entries).into()))
    }
}
