//! A model as a rating table: every effect, with those of reference levels and of the fall-backs.

use serde::Serialize;

use super::{Effect, Estimate, Fitted, FittedFeature, Model};
use crate::error::{Error, ErrorKind, Result};
use crate::spec::Missing;

const MISSING: &str = "(missing)";
/// In a slope for each level, this is for the rows that lack the number, and `(missing)` for those that lack the level.
const NO_NUMBER: &str = "(missing number)";
const UNSEEN: &str = "(unseen)";

/// One row of a rating table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Rating {
    /// The term's name, such as `(intercept)`, `region` or `value:body`.
    pub term: String,
    /// The level, `(missing)` or `(unseen)`. A slope has none.
    pub level: Option<String>,
    /// What is added to the linear predictor, times any numbers in the term. With none, the prediction is null.
    pub estimate: Option<f64>,
    /// exp(`estimate`), if that is a ratio of means or of odds.
    pub relativity: Option<f64>,
    /// The total weight of the level's training rows, if it is known.
    pub weight: Option<f64>,
    /// The class that it belongs to, if the family is `multinomial`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// The group that it belongs to, unless it is of a fit to all the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl Model {
    /// Returns the rating table. A model with splines or polynomials is refused, as is one whose shrunk levels have no names.
    pub fn table(&self) -> Result<Vec<Rating>> {
        let fit = &self.0;
        if let Some(curve) =
            fit.features.iter().flat_map(|it| &it.variables).find(|it| it.value.is_basis())
        {
            let problem = "is a curve, which a table cannot express; make bands of it with cut(), or export SQL";
            return Err(Error::new(ErrorKind::Model, problem).in_column(&curve.value.name()));
        }
        let mut all = if fit.classes().is_empty() { fit.clone().ratings()? } else { Vec::new() };
        for member in fit.members.iter().flat_map(|it| &it.all) {
            let name = |is_one: bool| is_one.then(|| member.name.clone());
            let own = fit.of_member(member).ratings()?.into_iter();
            all.extend(own.map(|it| Rating {
                class: name(fit.groups().is_none()),
                group: name(fit.groups().is_some()),
                ..it
            }));
        }
        Ok(all)
    }
}

impl FittedFeature {
    /// Returns a cell's levels, joined by colons. One that could be taken for something else is in quotes.
    fn spell(&self, key: &str) -> String {
        let cell = self.feature().cell(key);
        let spell = |level: &Option<String>| match level {
            None => MISSING.to_owned(),
            Some(it)
                if it.is_empty()
                    || it.starts_with("(missing")
                    || it.starts_with(UNSEEN)
                    || (cell.len() > 1 && it.contains(':')) =>
            {
                format!("{it:?}")
            }
            Some(it) => it.clone(),
        };
        Vec::from_iter(cell.iter().map(spell)).join(":")
    }
}

impl Fitted {
    fn ratings(self) -> Result<Vec<Rating>> {
        let shrunk = Vec::from_iter(self.shrunk());
        let (fit, mut all) = (self.with_named_levels()?, Vec::new());
        let (has_ratios, drops) =
            (fit.response.loss.link().has_ratios(), fit.missing == Missing::Drop);
        let mut add =
            |term: &str, level: Option<String>, estimate: Option<f64>, weight: Option<f64>| {
                let relativity =
                    estimate.filter(|_| has_ratios).map(f64::exp).filter(|it| it.is_finite());
                all.push(Rating {
                    term: term.to_owned(),
                    level,
                    estimate,
                    relativity,
                    weight,
                    class: None,
                    group: None,
                });
            };
        fit.intercept
            .into_iter()
            .for_each(|it| add(super::INTERCEPT, None, Some(it.estimate), Some(it.weight)));
        for (at, (fitted, fallback)) in fit.features.iter().zip(fit.fallbacks()).enumerate() {
            let (feature, name) = (fitted.feature(), &fitted.shown_name());
            let weight = |it: Estimate| (!shrunk.contains(&at)).then_some(it.weight);
            if let Effect::Numeric { slope, .. } = fitted.effect {
                add(name, None, Some(slope.estimate), weight(slope));
            }
            fitted.levels().iter().for_each(|it| {
                add(
                    name,
                    Some(fitted.spell(&it.level)),
                    Some(it.effect.estimate),
                    weight(it.effect),
                )
            });
            if feature.items_after() == 0
                && (drops || !feature.is_product() || !feature.is_partition())
            {
                let null = (!drops).then(|| fitted.missing.map_or(fallback.null, |it| it.estimate));
                let term = if feature.item().is_some() { &feature.whole_name() } else { name };
                let level = if feature.is_numeric() || feature.is_partition() {
                    MISSING
                } else {
                    NO_NUMBER
                };
                add(term, Some(level.to_owned()), null, fitted.missing.map_or(Some(0.0), weight));
            }
            for nesting in fit.nested.iter().filter(|it| it.child == at) {
                for (level, &mean) in &nesting.mean_effects {
                    let parent = fit.features[nesting.parent].feature().level_name(level, false);
                    add(name, Some(format!("{UNSEEN} in {parent}")), Some(mean), Some(0.0));
                }
            }
            if !feature.is_numeric() {
                add(name, Some(UNSEEN.to_owned()), Some(fallback.unseen), Some(0.0));
            }
        }
        Ok(all)
    }
}
