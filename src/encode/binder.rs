//! Giving an encoded batch's levels their terms, on a worker that can't change the shared list.

use super::terms::Vocabulary;
use super::{Column, Encoded, Limits, Terms};
use crate::design::{Batch, Dense, Flag, Levels};
use crate::error::Result;

/// What a worker met that was not in its copy of the terms. The ordered merge gives these their
/// final numbers, so those do not depend on which worker was first.
pub struct Findings {
    /// How many terms it knew. The new ones are numbered on from there.
    pub(super) known: usize,
    pub(super) new: Vocabulary,
    /// The centres that it used.
    pub(super) centres: Vec<Option<f64>>,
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
}

impl<'t> Binder<'t> {
    pub fn new(terms: &'t Terms) -> Self {
        let known = terms.count();
        let new = Vocabulary::new(terms.features.len(), known);
        Self { terms, findings: Findings { known, new, centres: terms.centres.clone() } }
    }

    /// How many terms there are with the new ones.
    pub fn count(&self) -> usize {
        self.findings.new.end
    }

    pub fn check(&self, limits: Limits) -> Result<()> {
        self.terms.check(Some(&self.findings.new), limits)
    }

    pub fn bind<'e>(&mut self, encoded: &'e Encoded) -> Batch<'e> {
        let mut batch =
            Batch { rows: encoded.rows, dense: Vec::new(), factors: Vec::new(), flags: Vec::new() };
        for (feature, column) in encoded.columns.iter().enumerate() {
            match column {
                Column::Numeric(numeric) => {
                    let centre = &mut self.findings.centres[batch.dense.len()];
                    *centre = centre.or_else(|| numeric.centre());
                    let (values, centre) = (numeric.values(), centre.unwrap_or(0.0));
                    batch.dense.push(Dense {
                        values,
                        centre,
                        extent: numeric.extent,
                        ahead: numeric.ahead(),
                    });
                    if !numeric.missing.is_empty() {
                        let term = self.term(feature, None);
                        let zeroes = self.terms.zero_gaps.then_some(batch.dense.len() - 1);
                        batch.flags.push(Flag { term, rows: &numeric.missing, zeroes });
                    }
                }
                Column::Factor(factor) => {
                    let terms: Vec<u32> =
                        factor.levels.iter().map(|level| self.term(feature, level)).collect();
                    let terms = factor.codes.iter().map(|&code| terms[code as usize]).collect();
                    batch
                        .factors
                        .push(Levels { terms, values: factor.values.as_deref().map(Into::into) });
                }
            }
        }
        batch
    }

    fn term(&mut self, feature: usize, level: Option<&str>) -> u32 {
        let known = self.terms.vocabulary.find(feature, level);
        known.unwrap_or_else(|| self.findings.new.find_or_add(feature, level))
    }
}
