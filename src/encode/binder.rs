//! Giving an encoded batch's levels their terms, on a worker that can't change the shared list.

use std::collections::BTreeSet;

use arrow::array::Array;

use super::factor::Factor;
use super::numeric::centre;
use super::sets::Hasher;
use super::terms::Vocabulary;
use super::{Column, Encoded, Limits, Terms};
use crate::design::{Batch, Coded, Dense, Flag, Levels};
use crate::error::Result;

/// What a worker met that was not in its copy of the terms. The ordered merge gives these their
/// final numbers, so those do not depend on which worker was first.
pub struct Findings {
    /// How many terms it knew. The new ones are numbered on from there.
    pub(super) known: usize,
    pub(super) new: Vocabulary,
    /// The centres that it used.
    pub(super) centres: Vec<Option<f64>>,
    /// The features that proved to need hashing. If there are any, the terms given out are void.
    pub outgrown: BTreeSet<usize>,
}

impl Findings {
    /// Each new term in order: its feature, and its level or `None` for missing values.
    pub fn terms(&self) -> impl Iterator<Item = (usize, Option<&str>)> {
        self.new.entries().into_iter().map(|(_, feature, level)| (feature, level))
    }

    pub fn bytes(&self) -> usize {
        self.new.bytes() + size_of_val(self.centres.as_slice())
    }
}

pub struct Binder<'t> {
    terms: &'t Terms,
    pub findings: Findings,
    /// A feature with more levels than this has outgrown its terms.
    pub most_levels: usize,
    /// Whether levels and indicators that have terms are also given as [`Coded`].
    pub codes_all: bool,
}

impl<'t> Binder<'t> {
    pub fn new(terms: &'t Terms) -> Self {
        let (known, centres) = (terms.count(), terms.centres.clone());
        let new = Vocabulary::new(terms.features.len(), known);
        let findings = Findings { known, new, centres, outgrown: BTreeSet::new() };
        Self { terms, findings, most_levels: usize::MAX, codes_all: false }
    }

    /// How many terms there are with the new ones.
    pub fn count(&self) -> usize {
        self.findings.new.end
    }

    pub fn check(&self, limits: Limits) -> Result<()> {
        match self.findings.outgrown.is_empty() {
            true => self.terms.check(Some(&self.findings.new), limits),
            false => Ok(()),
        }
    }

    /// The hashed columns come apart from the rest.
    pub fn bind<'e>(&mut self, encoded: &'e Encoded) -> (Batch<'e>, Vec<Coded>) {
        let mut batch =
            Batch { rows: encoded.rows, dense: Vec::new(), factors: Vec::new(), flags: Vec::new() };
        let mut coded = Vec::new();
        let mask = (1 << self.terms.hash_bits) - 1;
        for (feature, column) in encoded.features() {
            let hashed = Coded { feature, is_hashed: true, ..Coded::default() };
            let first = batch.dense.len();
            match column {
                Column::Numeric(numeric) => self.add_dense(numeric.column(), &mut batch),
                Column::Vectors(all) => all.columns().for_each(|it| self.add_dense(it, &mut batch)),
                Column::Sets(sets) => coded.push(Coded {
                    places: sets.hashes.iter().map(|hash| (hash & mask) as u32).collect(),
                    codes: sets.codes.clone(),
                    rows: Some(sets.rows.clone()),
                    ..hashed
                }),
                Column::Factor(factor) if self.terms.is_hashed(feature) => {
                    let hasher = Hasher::new(&self.terms.features[feature].name);
                    let slots = factor.levels.iter().map(|it| (hasher.hash(it) & mask) as u32);
                    let (codes, values) = (factor.codes.clone(), factor.values.clone());
                    coded.push(Coded { places: slots.collect(), codes, values, ..hashed });
                }
                Column::Factor(factor) => {
                    let places = self.terms_of(feature, factor);
                    let terms = factor.codes.iter().map(|&code| places[code as usize]).collect();
                    let values = factor.values.as_deref().map(Into::into);
                    batch.factors.push(Levels { terms, values });
                    if self.codes_all {
                        let (codes, values) = (factor.codes.clone(), factor.values.clone());
                        coded.push(Coded { feature, places, codes, values, ..Coded::default() });
                    }
                }
            }
            let (rows, end) = (column.missing(), batch.dense.len());
            if first < end && !rows.is_empty() {
                let term = self.term(feature, None);
                let zeroes = if self.terms.zero_gaps { first..end } else { 0..0 };
                batch.flags.push(Flag { term, rows, zeroes });
                if self.codes_all {
                    let (places, codes, rows) =
                        (vec![term], vec![0; rows.len()], Some(rows.into()));
                    coded.push(Coded { feature, places, codes, rows, ..Coded::default() });
                }
            }
        }
        (batch, coded)
    }

    fn add_dense<'e>(&mut self, column: Dense<'e>, batch: &mut Batch<'e>) {
        let known = &mut self.findings.centres[batch.dense.len()];
        *known = known.or_else(|| centre(&column, batch.rows));
        batch.dense.push(Dense { centre: known.unwrap_or(0.0), ..column });
    }

    /// For each of its levels.
    fn terms_of(&mut self, feature: usize, factor: &Factor) -> Vec<u32> {
        let mut terms = Vec::with_capacity(factor.levels.len());
        let known = self.terms.vocabulary.levels(feature);
        for level in &factor.levels {
            terms.push(self.term(feature, level));
            if known + self.findings.new.levels(feature) > self.most_levels {
                self.findings.outgrown.insert(feature);
                break;
            }
        }
        terms.resize(factor.levels.len(), 0);
        terms
    }

    fn term(&mut self, feature: usize, level: Option<&str>) -> u32 {
        let known = self.terms.vocabulary.find(feature, level);
        known.unwrap_or_else(|| self.findings.new.find_or_add(feature, level))
    }
}
