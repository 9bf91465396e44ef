//! A model's covariance matrix, and the Wald tests of its terms.

use serde::Serialize;

use super::{Estimate, Fitted, FittedFeature, Model};
use crate::design::Layout;
use crate::error::{Error, ErrorKind, Result};
use crate::infer::{Covariance, MOST_COVARIED, MOST_COVARIED_IN_A_GROUP};

/// The Wald test that all of one term's coefficients are 0.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TermTest {
    /// The term's name, such as `region` or `age:region`.
    pub name: String,
    /// The number of coefficients that are tested.
    pub degrees_of_freedom: u64,
    /// F where the coefficients have t, and otherwise χ².
    pub statistic: f64,
    /// The probability of a greater statistic, if the coefficients are all 0.
    pub p_value: f64,
}

/// One of the estimates of a model or of its classes, other than that of a reference level.
struct Entry<'a> {
    feature: Option<&'a FittedFeature>,
    estimate: Estimate,
    /// Its place in the covariance matrix, if it has a standard error.
    place: Option<usize>,
    /// Whether the summary lists it.
    is_listed: bool,
}

impl Model {
    /// Returns the covariance of the [summary](Model::summary)'s coefficients, row by row. It is NaN where one of the two
    /// has no standard error. In a model with groups, it is that of the fit to all the rows.
    pub fn covariance(&self) -> Result<Vec<Vec<f64>>> {
        let (all, mut listed) = (self.0.require_covariance()?.about_zero(), self.0.entries());
        listed.retain(|it| it.is_listed);
        let line = |a: &Entry| {
            listed
                .iter()
                .map(|b| a.place.zip(b.place).map_or(f64::NAN, |(a, b)| all.get(a, b)))
                .collect()
        };
        Ok(listed.iter().map(line).collect())
    }
}

impl Fitted {
    pub(super) fn require_covariance(&self) -> Result<&Covariance> {
        let cause = match self.entries().iter().filter(|it| it.place.is_some()).count() {
            0 if self.measures.is_some() => {
                "none of its coefficients has a standard error".to_owned()
            }
            0 => "train it to convergence with --solver newton, and no --l1 or --l2".to_owned(),
            count
                if count > MOST_COVARIED
                    || self.features.iter().map(|it| it.levels().len()).sum::<usize>()
                        > MOST_COVARIED =>
            {
                format!(
                    "it is kept for at most {MOST_COVARIED} coefficients, and for {MOST_COVARIED_IN_A_GROUP} in a group"
                )
            }
            _ => "an earlier release trained it; train it again".to_owned(),
        };
        self.covariance.as_ref().ok_or_else(|| {
            Error::new(ErrorKind::Model, format!("the model has no covariance matrix: {cause}"))
        })
    }

    /// Returns the estimates in the order of a layout, for each class that has any in turn.
    fn entries(&self) -> Vec<Entry<'_>> {
        let own = (
            self.intercept,
            Vec::from_iter(self.features.iter().map(|it| (&it.effect, it.missing))),
        );
        let classes = self
            .reported_classes()
            .iter()
            .map(|it| (it.intercept, it.effects.iter().map(|it| (&it.0, it.1)).collect()));
        let (mut all, mut places) = (Vec::new(), 0..);
        let mut add = |feature, estimate: Estimate, is_listed| {
            all.push(Entry {
                feature,
                estimate,
                place: estimate.std_error.and_then(|_| places.next()),
                is_listed,
            })
        };
        for (intercept, effects) in
            self.classes().is_empty().then_some(own).into_iter().chain(classes)
        {
            intercept.into_iter().for_each(|it| add(None, it, self.absorbed.is_none()));
            for (feature, (effect, missing)) in self.features.iter().zip(effects) {
                effect
                    .estimates()
                    .for_each(|it| add(Some(feature), it, !feature.variables[0].value.is_spline()));
                missing.into_iter().for_each(|it| add(Some(feature), it, true));
            }
        }
        all
    }

    /// Returns the part of a covariance, which is of these `terms`, for the estimates that have standard errors.
    pub fn select_covariance(
        &self,
        (terms, all): &(Vec<usize>, Covariance),
        layout: &Layout,
    ) -> Option<Covariance> {
        let classes = if self.classes().is_empty() { 0..1 } else { 1..self.classes().len() };
        let reported = classes
            .flat_map(|class| layout.order.iter().map(move |term| class * layout.terms + term));
        let wanted = reported.zip(self.entries()).filter(|it| it.1.place.is_some());
        let places = wanted
            .map(|(term, _)| terms.iter().position(|&it| it == term))
            .collect::<Option<Vec<_>>>()?;
        Some(all.select(&places)).filter(|it| it.size() > 0 && it.is_sound())
    }

    pub(super) fn has_sound_covariance(&self) -> bool {
        self.covariance.as_ref().is_none_or(|it| {
            it.is_sound()
                && it.size() == self.entries().iter().filter(|it| it.place.is_some()).count()
        })
    }

    /// Returns the test of each term whose coefficients all have a covariance, but for those that are aliased.
    pub(super) fn term_tests(&self) -> Vec<TermTest> {
        let (mut terms, mut places) =
            (Vec::<(String, Vec<Entry>)>::new(), std::collections::HashMap::new());
        for entry in self.entries().into_iter().filter(|it| !it.estimate.aliased) {
            let Some(feature) = entry.feature.filter(|it| !it.variables[0].value.is_spline())
            else {
                continue;
            };
            let parts = feature
                .variables
                .iter()
                .map(|it| if it.item.is_some() { it.value.name() } else { it.name.clone() });
            let at = *places.entry(Vec::from_iter(parts).join(":")).or_insert_with_key(|name| {
                terms.push((name.clone(), Vec::new()));
                terms.len() - 1
            });
            terms[at].1.push(entry);
        }
        let distribution = self.null_distribution();
        let test = |(name, entries): (String, Vec<Entry>)| {
            let (places, estimates) = (
                entries.iter().map(|it| it.place).collect::<Option<Vec<_>>>()?,
                Vec::from_iter(entries.iter().map(|it| it.estimate.estimate)),
            );
            let wald = match &entries[..] {
                [lone] => (lone.estimate.estimate / lone.estimate.std_error?).powi(2),
                _ => self.covariance.as_ref()?.inverse_form(&places, &estimates)?,
            };
            let (statistic, p_value) =
                distribution.joint(Some(wald).filter(|it| it.is_finite())?, places.len())?;
            Some(TermTest { name, degrees_of_freedom: places.len() as u64, statistic, p_value })
        };
        terms.into_iter().filter_map(test).collect()
    }
}

impl super::Effect {
    /// Returns the estimates, but for those of reference levels.
    pub(super) fn estimates(&self) -> impl Iterator<Item = Estimate> {
        let (slope, levels) = match self {
            Self::Numeric { slope, .. } => (Some(*slope), &[][..]),
            Self::Categorical { levels, .. } => (None, &levels[..]),
            Self::Hashed { .. } => (None, &[][..]),
        };
        slope.into_iter().chain(levels.iter().filter(|it| !it.reference).map(|it| it.effect))
    }
}
