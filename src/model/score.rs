//! Predicting from a model, with a fallback for what training never saw.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::predictor::Predictor;
use super::{Effect, Fitted, FittedFeature, Member, Scores};
use crate::design::{ABSENT, Batch, Coded, Table};
use crate::encode::{Binder, Encoded, Feature, Reads, Recipe, Terms};
use crate::error::{counted, listed};
use crate::event::Observer;
use crate::filter::Filters;
use crate::source::{Guide, NullWords, Wants};
use crate::warning::{Warning, WarningCode};

use crate::spec::Missing;

pub struct Scorer {
    pub recipe: Recipe,
    pub(super) terms: Terms,
    coef: Vec<f64>,
    fallbacks: Vec<Fallback>,
    nested: Vec<Nested>,
    table: Option<Table>,
    absorbed: Option<crate::design::Absorbed>,
    /// For each hashed feature, the factor that turns its weights into coefficients.
    scales: Vec<f64>,
    guides: HashMap<String, Guide>,
    /// The groups or the classes, and the place of each by its name.
    members: Vec<Predictor>,
    places: HashMap<String, usize>,
    member_bytes: u64,
    /// If there are members, each term's feature and whether it is that of its nulls.
    owners: Vec<(usize, bool)>,
}

/// A feature's coefficients for what training never saw. Each is a mean over the training rows.
pub(super) struct Fallback {
    pub unseen: f64,
    pub null: f64,
}

impl Fallback {
    pub fn of_all<'a>(
        features: &[Feature],
        effects: impl Iterator<Item = &'a Effect>,
    ) -> Vec<Self> {
        let mut all = Vec::<Self>::with_capacity(features.len());
        for (feature, effect) in features.iter().zip(effects) {
            let (levels, null) = match effect {
                Effect::Numeric { mean, slope, .. } => {
                    // A list is null as a whole, so its last item carries the fallback for them all.
                    let follows = feature.item().is_some_and(|item| item.index > 0);
                    let earlier = all.last().filter(|_| follows).map_or(0.0, |it| it.null);
                    (&[][..], earlier + mean * slope.estimate)
                }
                Effect::Hashed { .. } => (&[][..], 0.0),
                Effect::Categorical { levels, mean_effect } => (levels.as_slice(), *mean_effect),
            };
            let weight: f64 = levels.iter().map(|level| level.effect.weight).sum();
            let mean_slope = levels
                .iter()
                .filter(|_| weight > 0.0)
                .map(|it| it.effect.weight / weight * it.effect.estimate)
                .sum();
            all.push(Self { unseen: if feature.is_partition() { null } else { mean_slope }, null });
        }
        all
    }
}

/// A feature that is nested in others. Features are given by their places among a batch's factors.
struct Nested {
    /// The child's place among all the features.
    feature: usize,
    child: usize,
    /// Each parent, finest first, with the child's mean effect at each of the parent's terms.
    parents: Vec<(usize, HashMap<u32, f64>)>,
}

/// A warning shows this many of a feature's unseen levels, and this many characters of each.
const EXAMPLES: usize = 3;
const EXAMPLE_LENGTH: usize = 40;

/// The rows that had a value which training never saw.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UnseenCounts {
    /// These are by feature, and by whether the value was null.
    features: BTreeMap<(usize, bool), Unseen>,
    /// These are the groups or the classes.
    members: Unseen,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Unseen {
    rows: u64,
    /// The levels that sort first, which do not depend on the order of the rows.
    examples: BTreeSet<String>,
}

impl Unseen {
    fn add<'a>(&mut self, rows: u64, levels: impl IntoIterator<Item = &'a str>) {
        self.rows += rows;
        for level in levels {
            if self.examples.len() < EXAMPLES
                || self.examples.last().is_some_and(|it| level < it.as_str())
            {
                self.examples.insert(level.chars().take(EXAMPLE_LENGTH).collect());
            }
            if self.examples.len() > EXAMPLES {
                self.examples.pop_last();
            }
        }
    }
}

impl UnseenCounts {
    pub fn merge(&mut self, other: &UnseenCounts) {
        self.members.add(other.members.rows, other.members.examples.iter().map(String::as_str));
        for (&key, Unseen { rows, examples }) in &other.features {
            self.features.entry(key).or_default().add(*rows, examples.iter().map(String::as_str));
        }
    }
}

impl Scorer {
    pub fn new(fit: &Fitted, reads: Reads) -> Self {
        let features: Vec<Feature> = fit.features.iter().map(FittedFeature::feature).collect();
        // A model that refused missing values in training still scores them.
        let missing = if fit.missing == Missing::Drop { Missing::Drop } else { Missing::Indicator };
        let recipe = Recipe::new(
            features.clone(),
            fit.intercept.is_some(),
            fit.response.clone(),
            reads,
            missing,
        )
        .under(&fit.conventions.clone().unwrap_or_default())
        .grouped(fit.groups().map(|it| it.0.clone()));

        // The estimates are in the columns' own units, so nothing is centred.
        let table = fit.hashed.as_ref().map(|hashed| hashed.table.clone());
        let mut terms = Terms::new(features, false, 0);
        let mut coef = vec![fit.intercept.map_or(0.0, |it| it.estimate)];
        coef.extend(fit.features.iter().filter_map(|feature| match feature.effect {
            Effect::Numeric { slope, .. } => Some(slope.estimate),
            Effect::Categorical { .. } | Effect::Hashed { .. } => None,
        }));
        let fallbacks = Fallback::of_all(&terms.features, fit.features.iter().map(|it| &it.effect));
        let mut scales = vec![0.0; fit.features.len()];
        for (at, feature) in fit.features.iter().enumerate() {
            if let Effect::Hashed { scale } = feature.effect {
                terms.hash(at);
                scales[at] = scale;
            }
            let known =
                feature.levels().iter().map(|level| (Some(level.level.as_str()), level.effect));
            for (level, effect) in known.chain(feature.missing.map(|effect| (None, effect))) {
                let term = terms.find_or_add(at, level);
                coef.resize(terms.count(), 0.0);
                coef[term] = effect.estimate;
            }
        }
        let is_factor = |it: &&FittedFeature| matches!(it.effect, Effect::Categorical { .. });
        let place = |at: usize| fit.features[..at].iter().filter(is_factor).count();
        let nested = fit.nested.chunk_by(|a, b| a.child == b.child).map(|all| {
            let parents = all.iter().map(|it| {
                let term = |(level, &mean): (&String, _)| {
                    Some((terms.find(it.parent, level)? as u32, mean))
                };
                (place(it.parent), it.mean_effects.iter().filter_map(term).collect())
            });
            Nested { feature: all[0].child, child: place(all[0].child), parents: parents.collect() }
        });
        let members = fit.members.iter().flat_map(|it| &it.all);
        let members =
            Vec::from_iter(members.map(|it| Predictor::new(it, fit.response.loss, &terms)));
        let mut owners = vec![(0, false); if members.is_empty() { 0 } else { terms.count() }];
        for (term, feature, level) in terms.indicators().filter(|_| !members.is_empty()) {
            owners[term] = (feature, level.is_none());
        }
        Self {
            places: members.iter().map(|it| it.name.clone()).zip(0..).collect(),
            member_bytes: fit.members.iter().flat_map(|it| &it.all).map(Member::bytes).sum(),
            members,
            owners,
            recipe,
            nested: nested.collect(),
            terms,
            coef,
            fallbacks,
            table,
            absorbed: fit.absorbed.clone(),
            scales,
            guides: fit.guides(),
        }
    }

    /// Returns how scoring will use each column, including the columns to `keep`.
    pub fn wants(&self, filters: &Filters, keep: &[String]) -> Wants {
        // In a column that is only copied, a word such as NA is text like any other.
        let copied = keep.iter().filter(|it| {
            !self.recipe.has_column(it) && !filters.columns().into_iter().any(|own| own == *it)
        });
        let copied =
            copied.map(|it| (it.clone(), Guide { levels: NullWords::ALL, ..Guide::default() }));
        self.recipe
            .wants(filters, keep)
            .guided(self.guides.clone().into_iter().chain(copied).collect())
    }

    /// Returns the memory that the model takes in all its forms, and that binding a batch adds.
    pub fn bytes(&self) -> (u64, u64) {
        let of_table = |it: &Table| (3 * it.slots.bytes() + 24 * it.slots.count()) as u64;
        let (terms, table) = (
            self.terms.count() as u64,
            self.table.as_ref().map_or(0, of_table)
                + self.absorbed.as_ref().map_or(0, |it| 2 * it.bytes() as u64),
        );
        (3 * self.terms.bytes() as u64 + 256 * terms + table + self.member_bytes, 16 * terms)
    }

    /// Returns how many predictors a row has.
    pub fn width(&self) -> usize {
        if self.recipe.response.loss.has_classes() { self.members.len() } else { 1 }
    }

    pub fn scores(&self, encoded: &Encoded, unseen: &mut UnseenCounts) -> Scores<'_> {
        let (mut binder, loss) = (Binder::new(&self.terms), self.recipe.response.loss);
        binder.gives_names = true;
        let (batch, hashed) = binder.bind(encoded);
        let mut eta = self.of_terms(&batch, &binder, unseen);
        let slots =
            Vec::from_iter(hashed.iter().map(|column| self.add_hashed(column, &mut eta, unseen)));
        let shrunk = Vec::from_iter(hashed.into_iter().zip(slots));
        let new = binder.findings.terms().map(|(feature, level)| (feature, level.is_none()));
        let owners = Vec::from_iter(self.owners.iter().copied().chain(new));
        if loss.has_classes() {
            let scores = Scores::of_classes(
                self.members.iter().map(|it| it.eta(&batch, &shrunk, &owners)).collect(),
                &self.places,
            );
            let outcomes = &encoded.outcomes;
            for (_, &y) in
                scores.observed(outcomes).iter().zip(&outcomes.target).filter(|it| it.0.is_none())
            {
                unseen.members.add(1, outcomes.labels.iter().map(|all| all[y as usize].as_str()));
            }
            return scores;
        }
        let mut others = Vec::new();
        for (name, rows) in encoded.groups() {
            let Some(group) = name.and_then(|it| self.places.get(it)).map(|&at| &self.members[at])
            else {
                unseen.members.add(rows.len() as u64, name);
                continue;
            };
            for &row in &rows {
                eta[row as usize] = group.eta_of_row(&batch, row, &owners, |term| {
                    // What no group had has been counted already.
                    if let Some(&owner) = self.owners.get(term as usize) {
                        unseen.features.entry(owner).or_default().add(1, []);
                    }
                });
            }
            others.extend((group.loss != loss).then_some((group.loss, rows)));
        }
        Scores::Scalar { eta, loss, others }
    }

    /// Adds a shrunk column's effects to `eta`, and returns the slots of its levels.
    fn add_hashed(&self, column: &Coded, eta: &mut [f64], unseen: &mut UnseenCounts) -> Vec<u32> {
        let indices = match (&self.table, &self.absorbed) {
            (Some(table), _) => table.add_effects(column, self.scales[column.feature], eta),
            (None, absorbed) => {
                absorbed.as_ref().map_or(Vec::new(), |it| it.add_effects(column, eta))
            }
        };
        // Unseen words and tags are expected, so they are not counted.
        if column.rows.is_none() && indices.contains(&ABSENT) {
            let rows =
                column.codes.iter().filter(|&&code| indices[code as usize] == ABSENT).count();
            let absent = (0..indices.len()).filter(|&level| indices[level] == ABSENT);
            let levels = absent.filter_map(|level| column.names.as_ref()?.get(level));
            unseen.features.entry((column.feature, false)).or_default().add(rows as u64, levels);
        }
        indices
    }

    fn of_terms(&self, batch: &Batch, binder: &Binder, unseen: &mut UnseenCounts) -> Vec<f64> {
        let known = self.terms.count();
        if binder.count() == known {
            return batch.eta(&self.coef);
        }
        let mut rows = vec![0; binder.count() - known];
        let levels = batch.factors.iter().flat_map(|factor| &*factor.terms).map(|&term| (term, 1));
        for (term, count) in
            levels.chain(batch.flags.iter().map(|flag| (flag.term, flag.rows.len())))
        {
            if let Some(new) = (term as usize).checked_sub(known) {
                rows[new] += count as u64;
            }
        }
        let mut coef = self.coef.clone();
        for ((feature, level), rows) in binder.findings.terms().zip(rows) {
            let fallback = &self.fallbacks[feature];
            coef.push(if level.is_some() { fallback.unseen } else { fallback.null });
            unseen.features.entry((feature, level.is_none())).or_default().add(rows, level);
        }
        let mut eta = batch.eta(&coef);
        for Nested { child, parents, .. } in &self.nested {
            let rows = batch.factors[*child].terms.iter().enumerate();
            for (row, &term) in rows.filter(|it| *it.1 as usize >= known) {
                let mean = parents
                    .iter()
                    .find_map(|(parent, means)| means.get(&batch.factors[*parent].terms[row]));
                eta[row] += mean.map_or(0.0, |mean| mean - coef[term as usize]);
            }
        }
        eta
    }

    pub fn warn(&self, unseen: &UnseenCounts, observer: Observer) {
        self.unmet(unseen, "row").iter().for_each(|it| observer(it.warning(0).into()));
    }

    /// Puts into words what the rows had that training did not. `noun` is what to call a row.
    pub fn unmet(&self, unseen: &UnseenCounts, noun: &str) -> Vec<Unmet> {
        let mut all = Vec::new();
        for (&(feature, is_null), Unseen { rows, examples }) in &unseen.features {
            let is_nested =
                self.nested.iter().any(|it| it.feature == feature) && self.members.is_empty();
            let (is_hashed, feature) =
                (self.terms.is_hashed(feature), &self.recipe.features[feature]);
            let name = feature.whole_name();
            let what = match is_null {
                true if self.recipe.by.is_some() => {
                    "a null, which its group had none of in training".to_owned()
                }
                true => "a null, which training had none of".to_owned(),
                false if examples.is_empty() && self.recipe.by.is_some() => {
                    "a level that its group never had".to_owned()
                }
                false if examples.is_empty() => "an unseen level".to_owned(),
                false => format!(
                    "an unseen level, such as {}",
                    listed(examples.iter().map(|it| if feature.is_product() {
                        it.trim_matches(['[', ']']).replace('"', "")
                    } else {
                        it.clone()
                    }))
                ),
            };
            let outcome = match feature.is_numeric() {
                _ if is_null && self.recipe.missing == Missing::Drop => {
                    "the model was trained with --missing drop, so the prediction is null"
                }
                _ if is_hashed && self.absorbed.is_some() => {
                    "using the mean effect, as for a level that training skipped as a singleton"
                }
                _ if is_hashed => "using no effect, which is that of the average level",
                true => "using the training mean",
                false if is_nested => {
                    "using the mean effect within its parent level, or else overall"
                }
                false => "using the column's mean effect",
            };
            let message =
                format!("column {name:?}: {} with {what}; {outcome}", counted(*rows, noun));
            let kind = if is_null { UnmetKind::Nulls } else { UnmetKind::Levels };
            all.push(Unmet { column: name, kind, rows: *rows, message });
        }
        if let Unseen { rows: rows @ 1.., examples } = &unseen.members {
            let (column, kind, what, outcome) = match &self.recipe.by {
                Some(by) => (
                    by.name.clone(),
                    UnmetKind::Groups,
                    "a group that has no fit of its own",
                    "using the fit to all the rows",
                ),
                None => (
                    self.recipe.response.target.name(),
                    UnmetKind::Classes,
                    "a class that training never saw",
                    "counting its probability as 1e-15",
                ),
            };
            let such_as = if examples.is_empty() { "null".to_owned() } else { listed(examples) };
            let message = format!(
                "column {column:?}: {} in {what}, such as {such_as}; {outcome}",
                counted(*rows, noun)
            );
            all.push(Unmet { column, kind, rows: *rows, message });
        }
        all
    }
}

/// The rows that had unseen levels or nulls in one column.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unmet {
    column: String,
    kind: UnmetKind,
    rows: u64,
    message: String,
}

#[derive(Debug, Serialize, Deserialize)]
enum UnmetKind {
    Levels,
    Nulls,
    Groups,
    Classes,
}

impl Unmet {
    /// Returns the warning, given the number of all the rows that were scored.
    pub fn warning(&self, all_rows: u64) -> Warning {
        let code = match self.kind {
            UnmetKind::Levels => WarningCode::UnseenLevels,
            UnmetKind::Nulls => WarningCode::UnseenNulls,
            UnmetKind::Groups => WarningCode::UnseenGroups,
            UnmetKind::Classes => WarningCode::UnseenClasses,
        };
        code.says(&self.message).about([&self.column]).affecting(self.rows, all_rows)
    }
}
