//! Predicting from a model, with a fallback for what training never saw.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::{Effect, Fitted, FittedFeature};
use crate::design::{ABSENT, Batch, Coded, Table};
use crate::encode::{Binder, Encoded, Feature, Reads, Recipe, Terms};
use crate::error::{counted, listed};
use crate::event::Observer;
use crate::filter::Filters;
use crate::source::{Guide, Wants};
use crate::warning::{Warning, WarningCode};

use crate::spec::Missing;

pub struct Scorer {
    pub recipe: Recipe,
    terms: Terms,
    coef: Vec<f64>,
    pub(super) fallbacks: Vec<Fallback>,
    nested: Vec<Nested>,
    table: Option<Table>,
    /// For each hashed feature, the factor that turns its weights into coefficients.
    scales: Vec<f64>,
    guides: HashMap<String, Guide>,
}

/// A feature's coefficients for what training never saw. Each is a mean over the training rows.
pub(super) struct Fallback {
    pub unseen: f64,
    pub null: f64,
    /// Whether a known parent level takes the place of those.
    is_nested: bool,
}

/// A feature that is nested in others. Features are given by their places among a batch's factors.
struct Nested {
    child: usize,
    /// Each parent, finest first, with the child's mean effect at each of the parent's terms.
    parents: Vec<(usize, HashMap<u32, f64>)>,
}

/// A warning shows this many of a feature's unseen levels, and this many characters of each.
const EXAMPLES: usize = 3;
const EXAMPLE_LENGTH: usize = 40;

/// The rows that had a value which training never saw, by feature and by whether it was null.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UnseenCounts(BTreeMap<(usize, bool), Unseen>);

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
        for (&key, Unseen { rows, examples }) in &other.0 {
            self.0.entry(key).or_default().add(*rows, examples.iter().map(String::as_str));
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
        .under(&fit.conventions.clone().unwrap_or_default());

        // The estimates are in the columns' own units, so nothing is centred.
        let table = fit.hashed.as_ref().map(|hashed| hashed.table.clone());
        let mut terms = Terms::new(features, false, 0);
        let mut coef = vec![fit.intercept.map_or(0.0, |it| it.estimate)];
        coef.extend(fit.features.iter().filter_map(|feature| match feature.effect {
            Effect::Numeric { slope, .. } => Some(slope.estimate),
            Effect::Categorical { .. } | Effect::Hashed { .. } => None,
        }));
        let (mut fallbacks, mut scales) = (Vec::<Fallback>::new(), vec![0.0; fit.features.len()]);
        for (at, feature) in fit.features.iter().enumerate() {
            let (levels, null) = match &feature.effect {
                Effect::Numeric { mean, slope, .. } => {
                    // A list is null as a whole, so its last item carries the fallback for them
                    // all.
                    let follows = feature.variables[0].item.is_some_and(|item| item.index > 0);
                    let earlier = fallbacks.last().filter(|_| follows).map_or(0.0, |it| it.null);
                    (&[][..], earlier + mean * slope.estimate)
                }
                Effect::Hashed { scale } => {
                    terms.hash(at);
                    scales[at] = *scale;
                    (&[][..], 0.0)
                }
                Effect::Categorical { levels, mean_effect } => (levels.as_slice(), *mean_effect),
            };
            let known = levels.iter().map(|level| (Some(level.level.as_str()), level.effect));
            for (level, effect) in known.chain(feature.missing.map(|effect| (None, effect))) {
                let term = terms.find_or_add(at, level);
                coef.resize(terms.count(), 0.0);
                coef[term] = effect.estimate;
            }
            let weight: f64 = levels.iter().map(|level| level.effect.weight).sum();
            let mean_slope =
                levels.iter().map(|it| it.effect.weight / weight * it.effect.estimate).sum();
            let unseen = if terms.features[at].is_partition() { null } else { mean_slope };
            fallbacks.push(Fallback {
                unseen,
                null,
                is_nested: fit.nested.iter().any(|it| it.child == at),
            });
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
            Nested { child: place(all[0].child), parents: parents.collect() }
        });
        Self {
            recipe,
            nested: nested.collect(),
            terms,
            coef,
            fallbacks,
            table,
            scales,
            guides: fit.guides(),
        }
    }

    /// Returns how scoring will use each column, including the columns to `keep`.
    pub fn wants(&self, filters: &Filters, keep: &[String]) -> Wants {
        self.recipe.wants(filters, keep).guided(self.guides.clone())
    }

    /// Returns the memory that the model takes in all its forms, and that binding a batch adds.
    pub fn bytes(&self) -> (u64, u64) {
        let of_table = |it: &Table| (3 * it.slots.bytes() + 24 * it.slots.count()) as u64;
        let (terms, table) = (self.terms.count() as u64, self.table.as_ref().map_or(0, of_table));
        (3 * self.terms.bytes() as u64 + 256 * terms + table, 16 * terms)
    }

    /// Returns the expected target of each row.
    pub fn mu(&self, encoded: &Encoded, unseen: &mut UnseenCounts) -> Vec<f64> {
        let mut all = self.eta(encoded, unseen);
        for (row, eta) in all.iter_mut().enumerate() {
            *eta = self.recipe.response.loss.link().mu(*eta + encoded.outcomes.offset_of(row));
        }
        all
    }

    /// Returns each row's linear predictor, without the offset.
    pub fn eta(&self, encoded: &Encoded, unseen: &mut UnseenCounts) -> Vec<f64> {
        let mut binder = Binder::new(&self.terms);
        binder.gives_names = true;
        let (batch, hashed) = binder.bind(encoded);
        let mut eta = self.of_terms(&batch, &binder, unseen);
        hashed.iter().for_each(|column| self.add_hashed(column, &mut eta, unseen));
        eta
    }

    fn add_hashed(&self, column: &Coded, eta: &mut [f64], unseen: &mut UnseenCounts) {
        let Some(table) = &self.table else { return };
        let indices = table.add_effects(column, self.scales[column.feature], eta);
        // Unseen words and tags are expected, so they are not counted.
        if column.rows.is_none() && indices.contains(&ABSENT) {
            let rows =
                column.codes.iter().filter(|&&code| indices[code as usize] == ABSENT).count();
            let absent = (0..indices.len()).filter(|&level| indices[level] == ABSENT);
            let levels = absent.filter_map(|level| column.names.as_ref()?.get(level));
            unseen.0.entry((column.feature, false)).or_default().add(rows as u64, levels);
        }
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
            unseen.0.entry((feature, level.is_none())).or_default().add(rows, level);
        }
        let mut eta = batch.eta(&coef);
        for Nested { child, parents } in &self.nested {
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
        for (&(feature, is_null), Unseen { rows, examples }) in &unseen.0 {
            let is_nested = self.fallbacks[feature].is_nested;
            let (is_hashed, feature) =
                (self.terms.is_hashed(feature), &self.recipe.features[feature]);
            let name = feature.whole_name();
            let what = match is_null {
                true => "a null, which training had none of".to_owned(),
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
                _ if is_hashed => "using no effect, which is that of the average level",
                true => "using the training mean",
                false if is_nested => {
                    "using the mean effect within its parent level, or else overall"
                }
                false => "using the column's mean effect",
            };
            let message =
                format!("column {name:?}: {} with {what}; {outcome}", counted(*rows, noun));
            all.push(Unmet { column: name, is_null, rows: *rows, message });
        }
        all
    }
}

/// The rows that had unseen levels or nulls in one column.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unmet {
    column: String,
    is_null: bool,
    rows: u64,
    message: String,
}

impl Unmet {
    /// Returns the warning, given the number of all the rows that were scored.
    pub fn warning(&self, all_rows: u64) -> Warning {
        let code = if self.is_null { WarningCode::UnseenNulls } else { WarningCode::UnseenLevels };
        code.says(&self.message).about([&self.column]).affecting(self.rows, all_rows)
    }
}
