//! Giving an encoded batch's levels their terms, on a worker that can't change the shared list.

use std::collections::BTreeSet;

use arrow::array::{Array, StringArray};

use super::factor::Factor;
use super::numeric::{CENTRE_SAMPLE, centre};
use super::sets::Hasher;
use super::terms::Vocabulary;
use super::{Column, Encoded, Limits, Shrinks, Terms};
use crate::design::{Batch, Coded, Dense, Flag, LevelNames, Levels};
use crate::error::Result;

/// A dictionary is remembered if it has at most this many names for each row of a batch.
const MOST_REMEMBERED: usize = 32;

/// The levels and centres that a worker met and its copy of the terms lacked. The ordered merge
/// gives the new terms their final numbers, so those do not depend on which worker was first.
pub struct Findings {
    /// The number of terms that the worker knew. The new terms are numbered on from there.
    pub(super) known: usize,
    pub(super) new: Vocabulary,
    /// The centres that the worker used.
    pub(super) centres: Vec<Option<f64>>,
    /// The features that proved to need hashing. If there are any, the terms given out are void.
    pub outgrown: BTreeSet<usize>,
}

impl Findings {
    /// Returns each new term in order: its feature, and its level or `None` for missing values.
    pub fn terms(&self) -> impl Iterator<Item = (usize, Option<&str>)> {
        self.new.entries().into_iter().map(|(_, feature, level)| (feature, level))
    }

    pub fn bytes(&self) -> usize {
        self.new.bytes() + size_of_val(self.centres.as_slice())
    }
}

pub struct Binder<'t> {
    pub(super) terms: &'t Terms,
    pub findings: Findings,
    /// A feature that may be shrunk has outgrown its terms with more levels than this.
    pub most_levels: usize,
    /// Whether levels and indicators that have terms are returned as [`Coded`] too. The batch then
    /// still has its flags, but no factors.
    pub codes_all: bool,
    /// Whether hashed columns come with their levels' names.
    pub gives_names: bool,
    /// Whether a column is centred at 0 if its first batch has no values, and not left to a later
    /// batch. Sums in which a missing number reads as 0 depend on the centre even then.
    pub needs_centres: bool,
    /// How many values a new centre is chosen from.
    pub centre_sample: usize,
    /// The memos of dictionary lookups, which are worth having if the binder binds many batches.
    pub memos: Option<Memos>,
}

/// A [`Memo`] for each feature that has had a small dictionary.
#[derive(Default)]
pub struct Memos(Vec<Option<Memo>>);

/// The keys or terms of the names in a dictionary, so that each is hashed or looked up once.
struct Memo {
    /// The dictionary's names. Holding them keeps another dictionary from taking their address.
    names: StringArray,
    /// Each name's place plus 1, or 0 until that is known.
    places: Vec<u64>,
}

impl Memo {
    fn is_for(&self, names: &StringArray) -> bool {
        self.names.offsets().ptr_eq(names.offsets())
            && self.names.values().ptr_eq(names.values())
            && self.names.nulls() == names.nulls()
    }
}

impl<'t> Binder<'t> {
    pub fn new(terms: &'t Terms) -> Self {
        let (known, centres) = (terms.count(), terms.centres.clone());
        let new = Vocabulary::new(terms.features.len(), known);
        let findings = Findings { known, new, centres, outgrown: BTreeSet::new() };
        Self {
            terms,
            findings,
            most_levels: usize::MAX,
            codes_all: false,
            gives_names: false,
            needs_centres: false,
            centre_sample: CENTRE_SAMPLE,
            memos: None,
        }
    }

    /// Returns the number of terms, including the new ones.
    pub fn count(&self) -> usize {
        self.findings.new.end
    }

    /// Returns a number that rises whenever the binder meets a term or chooses a centre.
    pub fn revision(&self) -> usize {
        self.count() + self.findings.centres.iter().flatten().count()
    }

    /// Returns the findings, and the memos that another binder can use: a name's key is the same
    /// for all.
    pub fn finish(self) -> (Findings, Memos) {
        let all = self.memos.unwrap_or_default().0.into_iter().enumerate();
        let hashed = all.map(|(feature, memo)| memo.filter(|_| self.terms.is_hashed(feature)));
        (self.findings, Memos(hashed.collect()))
    }

    pub fn check(&self, limits: Limits) -> Result<()> {
        match self.findings.outgrown.is_empty() {
            true => self.terms.check(Some(&self.findings.new), limits),
            false => Ok(()),
        }
    }

    /// Returns the design batch, and apart from it the hashed columns.
    pub fn bind<'e>(&mut self, encoded: &'e Encoded) -> (Batch<'e>, Vec<Coded>) {
        let mut batch =
            Batch { rows: encoded.rows, dense: Vec::new(), factors: Vec::new(), flags: Vec::new() };
        let mut coded = Vec::new();

        for (feature, column) in encoded.features() {
            let hashed = Coded { feature, is_hashed: true, ..Coded::default() };
            let first = batch.dense.len();
            match column {
                Column::Numeric(numeric) => self.add_dense(numeric.column(), &mut batch),
                Column::Vectors(all) => all.columns().for_each(|it| self.add_dense(it, &mut batch)),
                Column::Sets(sets) => coded.push(Coded {
                    places: sets.hashes.clone(),
                    names: self.gives_names.then(|| LevelNames {
                        all: sets.names.clone(),
                        picks: (0..sets.hashes.len() as u32).collect(),
                    }),
                    codes: sets.codes.clone().into(),
                    rows: Some(sets.rows.clone()),
                    ..hashed
                }),
                Column::Factor(factor) if self.terms.is_hashed(feature) => {
                    let hasher = Hasher::new(&self.terms.features[feature].name);
                    let places = self.places(feature, factor, |_, it| hasher.hash(it));
                    let names = self.gives_names.then(|| LevelNames {
                        all: factor.names.clone(),
                        picks: factor.keys.clone(),
                    });
                    let (codes, values) = (factor.codes.clone(), factor.values.clone());
                    coded.push(Coded { places, names, codes, values, ..hashed });
                }
                Column::Factor(factor) => {
                    let places = self.places(feature, factor, |this, level| {
                        this.level_term(feature, level).into()
                    });
                    if self.codes_all {
                        let (codes, values) = (factor.codes.clone(), factor.values.clone());
                        coded.push(Coded { feature, places, codes, values, ..Coded::default() });
                    } else {
                        let terms =
                            factor.codes.iter().map(|&code| places[code as usize] as u32).collect();
                        let values = factor.values.as_deref().map(Into::into);
                        batch.factors.push(Levels { terms, values });
                    }
                }
            }
            let (rows, end) = (column.missing(), batch.dense.len());
            if first < end && !rows.is_empty() {
                let term = self.term(feature, None);

                batch.flags.push(Flag { term, rows, columns: first..end, zeroes: 0..0 });
                if self.codes_all {
                    let (places, codes, rows) =
                        (vec![term.into()], vec![0; rows.len()].into(), Some(rows.into()));
                    coded.push(Coded { feature, places, codes, rows, ..Coded::default() });
                }
            }
        }
        (batch, coded)
    }

    fn add_dense<'e>(&mut self, column: Dense<'e>, batch: &mut Batch<'e>) {
        let known = &mut self.findings.centres[batch.dense.len()];

        let of_no_values = self.needs_centres.then_some(0.0);
        *known = known.or_else(|| centre(&column, batch.rows, self.centre_sample).or(of_no_values));
        batch.dense.push(Dense { centre: known.unwrap_or(0.0), ..column });
    }

    /// Returns what `find` gives for each of the factor's levels.
    fn places(
        &mut self,
        feature: usize,
        factor: &Factor,
        find: impl Fn(&mut Self, Option<&str>) -> u64,
    ) -> Vec<u64> {
        let is_small = factor.names.len() <= MOST_REMEMBERED * factor.codes.len();
        let Some(Memos(mut memos)) = self.memos.take_if(|_| is_small) else {
            return factor.levels().map(|level| find(self, level)).collect();
        };
        memos.resize_with(memos.len().max(feature + 1), || None);
        memos[feature].take_if(|memo| !memo.is_for(&factor.names));
        let (keys, is_hashed) = (0..=factor.names.len() as u32, self.terms.is_hashed(feature));
        let memo = memos[feature].get_or_insert_with(|| Memo {
            names: factor.names.clone(),
            // Hashing every name in order is quicker than fetching half of them at random. A term
            // is given only to a level that some row has.
            places: keys
                .map(|key| if is_hashed { find(self, factor.name(key)).wrapping_add(1) } else { 0 })
                .collect(),
        });
        for &key in factor.keys.iter().filter(|_| !is_hashed) {
            if memo.places[key as usize] == 0 {
                memo.places[key as usize] = find(self, factor.name(key)).wrapping_add(1);
            }
        }
        let places =
            factor.keys.iter().map(|&key| memo.places[key as usize].wrapping_sub(1)).collect();
        self.memos = Some(Memos(memos));
        places
    }

    fn level_term(&mut self, feature: usize, level: Option<&str>) -> u32 {
        if self.findings.outgrown.contains(&feature) {
            return 0;
        }
        let term = self.term(feature, level);
        let levels = self.terms.vocabulary.levels(feature) + self.findings.new.levels(feature);
        if levels > self.most_levels && self.terms.features[feature].shrinks != Shrinks::Never {
            self.findings.outgrown.insert(feature);
        }
        term
    }

    fn term(&mut self, feature: usize, level: Option<&str>) -> u32 {
        let known = self.terms.vocabulary.find(feature, level);
        known.unwrap_or_else(|| self.findings.new.find_or_add(feature, level))
    }
}
