//! The terms found so far: each numeric column's centre, and a number for each level and each
//! missing-value indicator.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::feature::Level;
use super::{Feature, Findings, Hasher, Shrinks};
use crate::design::{CONSTANT, Coding, Layout, NumericTerm, ShrunkColumn, Smooth};
use crate::error::{Count, Error, ErrorKind, Result};
use crate::formula::Reference;

/// The most coefficients in a model.
pub const MAX_TERMS: usize = 1 << 28;

/// Returns the most bytes of text in the names of the levels of a model with this many terms.
pub fn most_level_bytes(terms: usize) -> usize {
    (4 << 20) + 64 * terms
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most levels in one column, unless it is fitted as written.
    pub levels: usize,
    /// Whether a column with more levels is hashed, and not refused.
    pub hashes: bool,
    /// Whether there is a fit for each group, so that no column can be shrunk.
    pub is_grouped: bool,
}

impl Limits {
    pub const NONE: Self = Self { levels: usize::MAX, hashes: false, is_grouped: false };

    /// Returns the error for a feature that has too many levels.
    pub fn refuse(self, feature: &Feature) -> Error {
        let named =
            Vec::from_iter(feature.factors().map(|it| format!("C({})", it.value))).join(":");
        let most = Count(self.levels as u64);
        let problem = match self.is_grouped {
            true => format!(
                "has more than {most} levels, and --by shrinks no column; in a --formula, {named} gives each a coefficient; or raise --max-levels, or --exclude it"
            ),
            false => format!(
                "has more than {most} levels; in a --formula, {named} gives each a coefficient and {} shrinks \
             them; or raise --max-levels, or --exclude it (--solver sgd hashes such columns)",
                feature.as_shrunk(),
            ),
        };
        Error::new(ErrorKind::Limit, problem).in_column(&feature.name)
    }
}

pub enum Adopted {
    /// The number in the shared terms of each of the chunk's terms.
    Terms(Vec<usize>),
    /// The chunk chose a centre that an earlier chunk has since fixed, so it must be read again.
    Stale,
    /// These features have too many levels, so training must start again with them hashed.
    Outgrown(BTreeSet<usize>),
}

/// The indicator terms of one feature.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Indicators {
    levels: BTreeMap<String, u32>,
    missing: Option<u32>,
}

/// Indicator terms, numbered consecutively up to `end`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vocabulary {
    pub(super) features: Vec<Indicators>,
    pub(super) end: usize,
    level_bytes: usize,
}

impl Vocabulary {
    pub(super) fn new(features: usize, start: usize) -> Self {
        Self { features: vec![Indicators::default(); features], end: start, level_bytes: 0 }
    }

    /// Returns the term of a feature's level, or with `None` of its missing values.
    pub(super) fn find(&self, feature: usize, level: Option<&str>) -> Option<u32> {
        let indicators = &self.features[feature];
        level.map_or(indicators.missing, |level| indicators.levels.get(level).copied())
    }

    pub(super) fn find_or_add(&mut self, feature: usize, level: Option<&str>) -> u32 {
        self.find(feature, level).unwrap_or_else(|| {
            let (term, indicators) = (self.end as u32, &mut self.features[feature]);
            match level {
                Some(level) => drop(indicators.levels.insert(level.to_owned(), term)),
                None => indicators.missing = Some(term),
            }
            self.level_bytes += level.map_or(0, str::len);
            self.end += 1;
            term
        })
    }

    pub(super) fn levels(&self, feature: usize) -> usize {
        self.features[feature].levels.len()
    }

    /// Returns each term, in order, with its feature and level.
    pub(super) fn entries(&self) -> Vec<(u32, usize, Option<&str>)> {
        let mut entries = Vec::new();
        for (feature, indicators) in self.features.iter().enumerate() {
            let levels = indicators.levels.iter();
            entries.extend(levels.map(|(level, &term)| (term, feature, Some(level.as_str()))));
            entries.extend(indicators.missing.map(|term| (term, feature, None)));
        }
        entries.sort_unstable();
        entries
    }

    pub(super) fn bytes(&self) -> usize {
        let levels: usize = self.features.iter().map(|feature| feature.levels.len()).sum();
        self.level_bytes + 96 * levels + size_of_val(self.features.as_slice())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub features: Vec<Feature>,
    pub intercept: bool,

    /// The centre of each numeric feature, once it has had a value.
    pub centres: Vec<Option<f64>>,
    pub(super) vocabulary: Vocabulary,
    /// The features whose levels have slots in a hash table, and no terms.
    hashed: BTreeSet<usize>,
    pub hash_bits: u32,
}

impl Terms {
    /// Starts with only the constant and numeric terms. Without an intercept to take up the
    /// difference, columns are left uncentred.
    pub fn new(features: Vec<Feature>, intercept: bool, hash_bits: u32) -> Self {
        let numeric = features.iter().filter(|feature| feature.is_numeric()).count();
        Self {
            centres: vec![(!intercept).then_some(0.0); numeric],
            vocabulary: Vocabulary::new(features.len(), 1 + numeric),
            hashed: (0..features.len()).filter(|&at| features[at].is_always_hashed()).collect(),
            features,
            intercept,
            hash_bits,
        }
    }

    /// Hashes `feature`, which must have no terms yet.
    pub fn hash(&mut self, feature: usize) {
        self.hashed.insert(feature);
        // With no intercept, the first lone categorical column that has terms keeps every level,
        // and stands in for the intercept.
        let is_lone = |it: &&mut Feature| it.is_partition() && !it.is_product();
        let exact = self.features.iter_mut().enumerate().filter(|it| !self.hashed.contains(&it.0));
        if let Some(first) = exact.map(|it| it.1).find(is_lone).filter(|_| !self.intercept) {
            first.references = vec![Reference::None];
        }
    }

    /// Returns whether the hashed features are absorbed effects.
    pub fn absorbs(&self) -> bool {
        self.hashed.iter().any(|&at| self.features[at].shrinks == Shrinks::Absorbed)
    }

    pub fn is_hashed(&self, feature: usize) -> bool {
        self.hashed.contains(&feature)
    }

    pub fn hashed(&self) -> &BTreeSet<usize> {
        &self.hashed
    }

    pub fn count(&self) -> usize {
        self.vocabulary.end
    }

    pub fn bytes(&self) -> usize {
        self.vocabulary.bytes()
    }

    /// Returns the term of a feature's level, or with `None` of its missing values.
    pub fn find_or_add(&mut self, feature: usize, level: Option<&str>) -> usize {
        self.vocabulary.find_or_add(feature, level) as usize
    }

    pub fn find(&self, feature: usize, level: &str) -> Option<usize> {
        self.vocabulary.find(feature, Some(level)).map(|term| term as usize)
    }

    pub fn numeric_names(&self) -> impl Iterator<Item = &str> {
        self.features.iter().filter(|it| it.is_numeric()).map(|it| it.name.as_str())
    }

    /// Returns each numeric term, its feature, and the feature that has its indicator of missing
    /// values.
    pub(super) fn numeric(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let numeric = self.features.iter().enumerate().filter(|it| it.1.is_numeric());
        (1..).zip(numeric).map(|(term, (at, feature))| (term, at, at + feature.items_after()))
    }

    /// Returns each indicator term, its feature, and its level or `None` for missing values.
    pub fn indicators(&self) -> impl Iterator<Item = (usize, usize, Option<&str>)> {
        self.vocabulary.entries().into_iter().map(|(term, at, level)| (term as usize, at, level))
    }

    /// Fixes the terms of a run whose every level is known. A column that has shown no value stays
    /// uncentred.
    pub fn close(&mut self, limits: Limits) -> Result<()> {
        self.centres.iter_mut().for_each(|centre| *centre = centre.or(Some(0.0)));
        self.check(None, limits)
    }

    pub fn missing(&self, feature: usize) -> Option<usize> {
        self.vocabulary.find(feature, None).map(|term| term as usize)
    }

    /// Returns a feature's levels, in the order in which they are reported.
    pub fn levels(&self, feature: usize, coding: Coding) -> Vec<Level<'_>> {
        let keys = self.vocabulary.features[feature].levels.iter();
        let mut levels =
            self.features[feature].sort(keys.map(|(key, &term)| (key.as_str(), term as usize)));
        levels.iter_mut().for_each(|level| level.is_reference &= coding == Coding::Reference);
        levels
    }

    /// Returns the terms of a feature's levels and of its missing values.
    pub fn of_feature(&self, feature: usize) -> Vec<usize> {
        let Indicators { levels, missing } = &self.vocabulary.features[feature];
        levels.values().chain(missing).map(|&term| term as usize).collect()
    }

    /// Adds the levels and centres that a chunk found, and returns what is to become of its sums.
    pub fn adopt(&mut self, findings: &Findings, limits: Limits) -> Result<Adopted> {
        let clash = |(ours, theirs): (&Option<f64>, &Option<f64>)| {
            ours.zip(*theirs).is_some_and(|(ours, theirs)| ours != theirs)
        };
        if self.centres.iter().zip(&findings.centres).any(clash) {
            return Ok(Adopted::Stale);
        }
        for (ours, theirs) in self.centres.iter_mut().zip(&findings.centres) {
            *ours = ours.or(*theirs);
        }
        let mut renumber = Vec::from_iter(0..findings.known);
        for (_, feature, level) in findings.new.entries() {
            renumber.push(self.find_or_add(feature, level));
        }
        let is_over =
            |&at: &usize| limits.hashes && self.is_over(at, self.vocabulary.levels(at), limits);
        let outgrown = BTreeSet::from_iter((0..self.features.len()).filter(is_over));
        if !outgrown.is_empty() {
            return Ok(Adopted::Outgrown(outgrown));
        }
        self.check(None, limits)?;
        Ok(Adopted::Terms(renumber))
    }

    fn is_over(&self, feature: usize, levels: usize, limits: Limits) -> bool {
        levels > limits.levels && self.features[feature].shrinks != Shrinks::Never
    }

    /// Returns the name of the feature that has the most terms, and what it would be called if shrunk.
    pub fn widest(&self) -> Option<(&str, String)> {
        let at = (0..self.features.len()).max_by_key(|&at| self.vocabulary.levels(at))?;
        let feature = &self.features[at];
        (self.vocabulary.levels(at) > 0).then(|| (feature.name.as_str(), feature.as_shrunk()))
    }

    /// Refuses too many levels, counting any `new` ones that have not been adopted yet.
    pub(super) fn check(&self, new: Option<&Vocabulary>, limits: Limits) -> Result<()> {
        let all = || [Some(&self.vocabulary), new].into_iter().flatten();
        let levels = |at: usize| all().map(|part| part.features[at].levels.len()).sum::<usize>();
        let (places, terms) = (0..self.features.len(), new.unwrap_or(&self.vocabulary).end);
        if let Some(at) = places.clone().find(|&at| self.is_over(at, levels(at), limits)) {
            return Err(limits.refuse(&self.features[at]));
        }
        let text = |&at: &usize| {
            all().flat_map(|part| part.features[at].levels.keys()).map(String::len).sum::<usize>()
        };
        let (blamed, problem) = if terms > MAX_TERMS {
            let most = Count(MAX_TERMS as u64);
            let problem = format!("has the most levels in a model of over {most} coefficients");
            (places.max_by_key(|&at| levels(at)), problem)
        } else if all().map(|part| part.level_bytes).sum::<usize>() > most_level_bytes(terms) {
            let problem = "takes the names of the levels past 4 MiB and 64 bytes each";
            (places.max_by_key(text), problem.to_owned())
        } else {
            return Ok(());
        };
        let feature = &self.features[blamed.unwrap_or(0)];
        let problem =
            format!("{problem}; write {} to shrink it, or --exclude it", feature.as_shrunk());
        Err(Error::new(ErrorKind::Limit, problem).in_column(&feature.name))
    }

    fn shrunk_column(&self, at: usize, layout: &Layout) -> ShrunkColumn {
        let feature = &self.features[at];
        let mut margin = Vec::from_iter(self.intercept.then_some((CONSTANT, 1.0)));
        if !feature.is_partition() {
            let is_same = |&(_, other, _): &(usize, usize, usize)| {
                self.features[other].variables.iter().eq(feature.numbers())
            };
            margin = self.numeric().find(is_same).map_or(Vec::new(), |(term, ..)| {
                let column = &layout.numeric[term - 1];
                let absent = layout.uncentred_rows(column).map(|it| (it, -column.centre));
                let parts = [(term, 1.0), (CONSTANT, column.centre)].into_iter().chain(absent);
                parts.filter(|it| it.1 != 0.0).collect()
            });
        }
        ShrunkColumn {
            feature: at,
            is_set: feature.is_set(),
            is_asked: feature.shrinks == Shrinks::Always,
            margin,
            outside_margin: (!feature.is_partition())
                .then(|| Hasher::new(&feature.name).hash(None)),
        }
    }

    /// Returns the terms as a fit with this coding sees them.
    pub fn layout(&self, coding: Coding) -> Layout {
        let mut layout = Layout {
            terms: self.count(),
            order: Vec::from_iter(self.intercept.then_some(CONSTANT)),
            numeric: Vec::new(),
            factors: Vec::new(),
            nulls: Vec::new(),
            slopes: Vec::new(),
            pinned: Vec::new(),
            shrunk: Vec::new(),
            smooths: Vec::new(),
            intercept: self.intercept,
            coding,
        };
        for (at, feature) in self.features.iter().enumerate() {
            let missing = self.missing(at);
            if feature.is_numeric() {
                let term = 1 + layout.numeric.len();
                let centre = self.centres[term - 1].unwrap_or(0.0);
                let missing = self.missing(at + feature.items_after());
                layout.numeric.push(NumericTerm { term, centre, missing });
                layout.order.push(term);
                if let Some((roughness, item)) = feature.roughness.zip(feature.item()) {
                    layout.smooths.extend(
                        (item.index == 0).then(|| Smooth { first: term, ..Smooth::default() }),
                    );
                    layout
                        .smooths
                        .last_mut()
                        .into_iter()
                        .for_each(|it| it.roughness.push(roughness));
                }
            } else if !self.is_hashed(at) {
                let levels = self.levels(at, coding);
                layout.order.extend(levels.iter().filter(|it| !it.is_reference).map(|it| it.term));
                layout.factors.push(self.of_feature(at));
                layout.nulls.extend(missing);
                if !feature.is_partition() {
                    layout.slopes.extend(levels.iter().map(|level| level.term));
                }
            }
            layout.order.extend(missing);
        }
        layout.slopes.sort_unstable();
        layout.shrunk = self.hashed.iter().map(|&at| self.shrunk_column(at, &layout)).collect();
        layout
    }
}
