//! The further sets of coefficients that a model may have over its features: one for each group under `--by`, or
//! one for each class.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Effect, Estimate, Fitted, FittedFeature, FittedTable, Training};
use crate::design::{Floats, Table};
use crate::encode::{Response, Variable};
use crate::infer::{Covariance, Measures};
use crate::solver::CurveFit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Members {
    /// The column whose values the members are. With none they are classes, and the model's own estimates are 0.
    pub by: Option<Variable>,
    pub all: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// The group's value, or the class's label.
    pub name: String,
    pub rows: u64,
    pub converged: bool,
    pub train_loss: f64,
    pub estimated_theta: Option<f64>,
    pub measures: Option<Measures>,
    pub intercept: Option<Estimate>,
    /// For each of the model's features, its effect and that of its missing values.
    pub effects: Vec<(Effect, Option<Estimate>)>,
    /// A class's weights for the levels in the model's table.
    pub weights: Option<Arc<Floats>>,
    pub curves: Vec<CurveFit>,
    pub covariance: Option<Covariance>,
}

impl Member {
    pub fn new(name: String, fit: Fitted) -> Self {
        let Training { rows, converged, train_loss, .. } = fit.training;
        let mut effects =
            Vec::from_iter(fit.features.into_iter().map(|it| (it.effect, it.missing)));
        effects.shrink_to_fit();
        let estimated_theta = fit.response.loss.estimated_theta();
        Self {
            name,
            rows,
            converged,
            train_loss,
            estimated_theta,
            measures: fit.measures,
            intercept: fit.intercept,
            effects,
            curves: fit.curves,
            covariance: fit.covariance,
            weights: fit.hashed.map(|it| it.table.weights),
        }
    }

    pub fn estimates(&self) -> impl Iterator<Item = &Estimate> {
        let of_features = self.effects.iter().flat_map(|(effect, missing)| {
            let (slope, levels) = match effect {
                Effect::Numeric { slope, .. } => (Some(slope), &[][..]),
                Effect::Categorical { levels, .. } => (None, &levels[..]),
                Effect::Hashed { .. } => (None, &[][..]),
            };
            slope.into_iter().chain(levels.iter().map(|it| &it.effect)).chain(missing)
        });
        self.intercept.iter().chain(of_features)
    }

    /// Returns the memory that the member takes in the fit, in the model and in its scorer or its stored form.
    pub fn bytes(&self) -> u64 {
        let names = self.effects.iter().map(|it| match &it.0 {
            Effect::Categorical { levels, .. } => levels.iter().map(|it| it.level.len()).sum(),
            _ => 0,
        });
        3 * (size_of::<Self>()
            + 64
            + self.name.len()
            + 128 * self.estimates().count()
            + names.sum::<usize>()
            + self.curves.iter().map(|it| 32 + 16 * it.covariance.len()).sum::<usize>()
            + self.covariance.as_ref().map_or(0, |it| 8 * (it.lower.len() + it.size()))
            + self.weights.as_ref().map_or(0, |it| 4 * it.0.len())) as u64
    }
}

impl Fitted {
    /// Returns the column of the groups and their fits, if the model has one for each.
    pub fn groups(&self) -> Option<(&Variable, &[Member])> {
        let Members { by, all } = self.members.as_deref()?;
        Some((by.as_ref()?, all))
    }

    /// Returns the classes, if the family is multinomial.
    pub fn classes(&self) -> &[Member] {
        self.members.as_deref().filter(|it| it.by.is_none()).map_or(&[], |it| &it.all)
    }

    /// Returns the classes that have coefficients. Without a penalty the first is the reference, and has none.
    pub fn reported_classes(&self) -> &[Member] {
        let has_reference = self.training.l1 == 0.0 && self.training.l2 == 0.0;
        self.classes().get(usize::from(has_reference)..).unwrap_or_default()
    }

    /// Returns the first class that has coefficients, as a model.
    pub fn first_class(&self) -> Option<Self> {
        self.reported_classes().first().map(|it| self.of_member(it))
    }

    /// Returns one member as a model of its own. An unseen level has its column's mean effect, whatever its parent.
    pub fn of_member(&self, member: &Member) -> Self {
        let &Member { rows, converged, train_loss, intercept, .. } = member;
        let feature = |(own, (effect, missing)): (&FittedFeature, &(Effect, _))| FittedFeature {
            name: own.name.clone(),
            variables: own.variables.clone(),
            effect: effect.clone(),
            missing: *missing,
        };
        Self {
            response: Response {
                loss: self.response.loss.with_estimated_theta(member.estimated_theta),
                ..self.response.clone()
            },
            missing: self.missing,
            conventions: self.conventions.clone(),
            intercept,
            features: self.features.iter().zip(&member.effects).map(feature).collect(),
            training: Training {
                rows,
                converged,
                train_loss,
                validation_loss: None,
                rows_from: Default::default(),
                ..self.training
            },
            validation_rows: 0,
            vetting: Default::default(),
            measures: member.measures.clone(),
            hashed: self
                .hashed
                .clone()
                .zip(member.weights.clone())
                .map(|(own, weights)| FittedTable { table: Table { weights, ..own.table }, ..own }),
            nested: Vec::new(),
            posterior: None,
            members: None,
            curves: member.curves.clone(),
            covariance: member.covariance.clone(),
            absorbed: None,
            cluster_by: Vec::new(),
            path: Vec::new(),
        }
    }

    /// Returns whether each member has an effect of the right kind for each feature, and no estimate that is not finite.
    pub(super) fn has_sound_members(&self) -> bool {
        let is_alike = |(own, (effect, _)): (&FittedFeature, &(Effect, _))| {
            std::mem::discriminant(&own.effect) == std::mem::discriminant(effect)
        };
        let is_sound = |it: &Member| {
            let weights =
                it.weights.as_ref().map(|it| it.0.iter().filter(|it| it.is_finite()).count());
            weights == self.hashed.as_ref().map(|it| it.table.slots.count())
                && it.effects.len() == self.features.len()
                && it.covariance.as_ref().is_none_or(|own| {
                    own.is_sound()
                        && own.size() == it.estimates().filter(|it| it.std_error.is_some()).count()
                })
                && self.features.iter().zip(&it.effects).all(is_alike)
                && it.estimates().all(|it| it.estimate.is_finite())
        };
        self.members.iter().flat_map(|it| &it.all).all(is_sound)
            && self.response.loss.has_classes() != self.classes().is_empty()
    }
}
