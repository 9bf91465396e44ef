//! A model's shrunk and absorbed terms: any priors, and their levels by name.

use serde::Serialize;

use super::{
    Coefficient, Effect, Estimate, Fitted, FittedFeature, FittedLevel, FittedTable, Model, Summary,
};
use crate::design::{Run, Slots};
use crate::error::{Count, Error, ErrorKind, Result, listed};
use crate::solver::MOST_NAMED_LEVELS;

/// The hashed part of a model.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HashedSummary {
    /// The names of the hashed features.
    pub features: Vec<String>,
    /// The size of the hash table in bits: it has room for 2 to this power of levels.
    pub bits: u32,
    /// The number of weights in the table.
    pub slots_used: u64,
    /// The number of weights that are not 0.
    pub nonzero_weights: u64,
    /// The strength of the weakest prior: a level with this many typical rows keeps half its effect.
    pub prior_rows: f64,
}

/// One shrunk term. A model of format version 1 knows only its name.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ShrunkSummary {
    /// The term's name, such as `user` or `price:user`.
    pub name: String,
    /// The number of its levels, words or tags.
    pub levels: Option<u64>,
    /// The standard deviation of its levels' effects, before any of their rows are seen.
    pub prior_sd: Option<f64>,
}

/// One absorbed term.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AbsorbedSummary {
    /// The term's name, such as `firm` or `exporter:year`.
    pub name: String,
    /// The number of its levels in the rows that were used.
    pub levels: u64,
}

impl Model {
    /// Returns the summary in which `coefficients` are the levels of the shrunk or absorbed term `name`. The effects of
    /// the first absorbed term include the model's constant.
    pub fn levels(&self, name: &str) -> Result<Summary> {
        let fit = &self.0;
        let Some(at) = fit.shrunk().find(|&at| fit.features[at].name == name) else {
            let known = match Vec::from_iter(fit.shrunk().map(|at| &fit.features[at].name)) {
                all if all.is_empty() => "it has none".to_owned(),
                all => format!("it has {}", listed(all)),
            };
            return Err(Error::new(
                ErrorKind::Model,
                format!("the model has no shrunk or absorbed term {name:?}; {known}"),
            ));
        };
        let of = |fit: &Fitted, class: Option<&String>| {
            let features = vec![fit.with_listed_levels(at).ok_or_else(|| fit.nameless(at))?];
            let all = Fitted {
                intercept: None,
                features,
                hashed: None,
                absorbed: None,
                covariance: None,
                ..fit.clone()
            }
            .own_summary()
            .coefficients;
            Ok(Vec::from_iter(
                all.into_iter().map(|it| Coefficient { class: class.cloned(), ..it }),
            ))
        };
        let coefficients = match fit.reported_classes() {
            [] => of(fit, None)?,
            classes => classes
                .iter()
                .map(|it| of(&fit.of_member(it), Some(&it.name)))
                .collect::<Result<Vec<_>>>()?
                .concat(),
        };
        Ok(Summary { coefficients, std_errors: None, terms: Vec::new(), ..fit.summary() })
    }
}

impl Fitted {
    /// Returns where the levels of the shrunk or absorbed features are.
    pub(super) fn slots(&self) -> Option<&Slots> {
        self.hashed
            .as_ref()
            .map(|it| &*it.table.slots)
            .or(self.absorbed.as_ref().map(|it| &*it.slots))
    }

    pub(super) fn absorbed_summary(&self) -> Vec<AbsorbedSummary> {
        let Some(absorbed) = &self.absorbed else { return Vec::new() };
        let of = |(at, run): (usize, &Run)| {
            let separated = absorbed
                .separated
                .iter()
                .filter(|&&it| run.range().contains(&(it as usize)))
                .count();
            AbsorbedSummary {
                name: self.features[at].name.clone(),
                levels: (run.keys.count() - separated) as u64,
            }
        };
        absorbed.slots.runs().map(of).collect()
    }

    /// Returns the places of the shrunk or absorbed features.
    pub(super) fn shrunk(&self) -> impl Iterator<Item = usize> {
        (0..self.features.len())
            .filter(|&at| matches!(self.features[at].effect, Effect::Hashed { .. }))
    }

    /// Returns a shrunk feature with a coefficient for each level, if their names are known.
    pub(super) fn with_levels(&self, at: usize) -> Option<FittedFeature> {
        self.with_levels_above(at, 0.0)
    }

    /// Does the same, but the first absorbed term takes in the constant, as the model lists no intercept.
    pub(super) fn with_listed_levels(&self, at: usize) -> Option<FittedFeature> {
        let constant =
            self.intercept.filter(|_| self.absorbed.is_some() && self.shrunk().next() == Some(at));
        self.with_levels_above(at, constant.map_or(0.0, |it| it.estimate))
    }

    fn with_levels_above(&self, at: usize, constant: f64) -> Option<FittedFeature> {
        let fitted = &self.features[at];
        let (&Effect::Hashed { scale }, run) = (&fitted.effect, self.slots()?.run(at)?) else {
            return None;
        };
        let estimate = |slot: usize| {
            let (estimate, separated) = match (&self.hashed, &self.absorbed) {
                (Some(hashed), _) => (scale * f64::from(hashed.table.weights.0[slot]), false),
                (None, all) => all.as_ref().map_or((0.0, false), |it| {
                    (it.effects[slot], it.separated.binary_search(&(slot as u32)).is_ok())
                }),
            };
            Estimate {
                estimate: estimate + constant,
                std_error: None,
                weight: 1.0,
                aliased: false,
                separated,
            }
        };
        let named =
            run.keys.names()?.zip(run.range()).filter_map(|(name, slot)| Some((name?, slot)));
        let levels = fitted.feature().sort(named).into_iter().map(|it| FittedLevel {
            level: it.key.to_owned(),
            reference: false,
            effect: estimate(it.term),
        });
        Some(FittedFeature {
            effect: Effect::Categorical { mean_effect: 0.0, levels: levels.collect() },
            missing: run
                .keys
                .names()?
                .position(|name| name.is_none())
                .map(|it| estimate(run.start + it)),
            ..fitted.clone()
        })
    }

    /// Returns the error for a shrunk feature whose levels have no names.
    pub(super) fn nameless(&self, at: usize) -> Error {
        let feature = self.features[at].feature();
        let cause = match self.hashed.as_ref().and_then(|it| it.table.slots.run(at)) {
            None => "an earlier release trained the model; train it again".to_owned(),
            Some(run) if run.keys.count() <= MOST_NAMED_LEVELS || run.keys.is_shared => {
                "the table was full; train it afresh with a higher --hash-bits".to_owned()
            }
            Some(_) => format!(
                "it has more than {}; as {} in a --formula it keeps them all",
                Count(MOST_NAMED_LEVELS as u64),
                feature.as_shrunk(),
            ),
        };
        let problem = format!("is hashed, and its levels have no names, as {cause}");
        Error::new(ErrorKind::Model, problem).in_column(&feature.name)
    }

    pub(super) fn shrunk_summary(&self) -> Vec<ShrunkSummary> {
        let of = |at: usize| {
            let FittedTable { priors, table, .. } = self.hashed.as_ref()?;
            Some(ShrunkSummary {
                name: self.features[at].name.clone(),
                levels: table.slots.run(at).map(|it| it.keys.count() as u64),
                prior_sd: priors.iter().find(|it| it.feature == at).map(|it| it.deviation),
            })
        };
        self.shrunk().filter_map(of).collect()
    }

    pub fn hashed_summary(&self) -> Option<HashedSummary> {
        let &FittedTable { bits, prior_rows, ref table, .. } = self.hashed.as_ref()?;
        Some(HashedSummary {
            features: self.shrunk().map(|at| self.features[at].name.clone()).collect(),
            bits,
            slots_used: table.slots.count() as u64,
            nonzero_weights: table.weights.0.iter().filter(|&&weight| weight != 0.0).count() as u64,
            prior_rows,
        })
    }
}
