//! What changed from one model to the next.

use crate::warning::{Warning, WarningCode};
use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::summary::whole_name;
use super::{CurveChange, Effect, Estimate, Fitted, FittedFeature, Member, Model, rebase};

/// A mean has drifted once it has moved by this many standard deviations.
const MEAN_DRIFT: f64 = 0.1;
/// A feature's share of missing values has drifted once it has moved by this much.
const MISSING_DRIFT: f64 = 0.01;

/// How two models differ, once they are on the same reference levels.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The coefficients that both models have, starting with those that moved furthest.
    pub coefficients: Vec<Change>,
    /// The splines and polynomials that both models have, which are compared as curves.
    pub curves: Vec<CurveChange>,
    /// The features that only the new model has.
    pub features_added: Vec<String>,
    /// The features that only the old model has.
    pub features_removed: Vec<String>,
    /// The levels of shared features that only the new model has, such as `carrier[AA]`.
    pub levels_added: Vec<String>,
    /// The levels of shared features that only the old model has.
    pub levels_removed: Vec<String>,
    /// The numeric features whose mean moved by a tenth of their standard deviation or more.
    pub means_shifted: Vec<Drift>,
    /// The features whose share of missing values moved by 0.01 or more.
    pub missing_rates_shifted: Vec<Drift>,
    /// Why the coefficients mean different things in the two models, if they do.
    pub warnings: Vec<Warning>,
}

/// How one coefficient moved.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The coefficient's name, as in the new model's summary.
    pub name: String,
    /// The class that it belongs to, if the family is `multinomial`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// The group that it belongs to, unless it is of a fit to all the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The estimate in the old model.
    pub old: f64,
    /// The estimate in the new model.
    pub new: f64,
    /// The new estimate minus the old.
    pub change: f64,
    /// The change divided by the new model's standard error, or failing that by the old model's.
    pub change_in_std_errors: Option<f64>,
}

/// How a feature's mean or missing rate in the training rows moved.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Drift {
    /// The feature's name.
    pub name: String,
    /// The value in the old model's training rows.
    pub old: f64,
    /// The value in the new model's training rows.
    pub new: f64,
}

impl Change {
    /// Returns the name, after that of any class or group.
    pub(crate) fn whole_name(&self) -> String {
        whole_name(self.class.as_ref().or(self.group.as_ref()), &self.name)
    }
}

impl Model {
    /// Returns what changed from this model to `new`.
    pub fn diff(&self, new: &Model) -> Diff {
        self.0.diff(&new.0, true)
    }
}

impl Fitted {
    /// Returns what changed from this model to `new`, `with_shrunk` levels or without.
    pub(crate) fn diff(&self, new: &Self, with_shrunk: bool) -> Diff {
        let (mut old, original, mut new) = (self.clone(), new, new.clone());
        old.order_like(&new);
        rebase::align(&mut old, &mut new);
        let places: HashMap<_, _> =
            self.shrunk().map(|at| (self.features[at].identity().0, at)).collect();
        for at in Vec::from_iter(new.shrunk().filter(|_| with_shrunk)) {
            let Some(&before) = places.get(&new.features[at].identity().0) else { continue };
            if let Some(both) = self.with_listed_levels(before).zip(original.with_listed_levels(at))
            {
                (old.features[before], new.features[at]) = both;
            }
        }
        old.order_like(&new);
        let olds: HashMap<_, _> = old.features.iter().map(|it| (&it.name, it)).collect();
        let pairs = new.features.iter().filter_map(|it| Some((*olds.get(&it.name)?, it)));
        let pairs = Vec::from_iter(pairs.filter(|(old, new)| old.identity() == new.identity()));
        let is_alike = old.response.predicts_same_quantity(&new.response);
        let [was, is] = [&old, &new].map(|fit| fit.response.describe());
        let mut changes = if new.classes().is_empty() { changes(&old, &new) } else { Vec::new() };

        let references = [self, original].map(|it| {
            it.classes()
                .first()
                .filter(|_| it.classes().len() > it.reported_classes().len())
                .map(|it| &it.name)
        });
        let mut curves =
            if new.classes().is_empty() { old.curve_changes(&new) } else { Vec::new() };
        if references[0] == references[1] {
            changes.extend(self.changes_of_members(original, &mut curves));
        }
        changes.sort_by(|a, b| b.0.total_cmp(&a.0));
        let of_references = (is_alike && references[0] != references[1])
            .then(|| "the two models' coefficients are measured from different classes, and are not compared".to_owned());
        let unlike = new.features.iter().filter(|it| {
            !it.is_in_curve() && olds.contains_key(&it.name) && has_other_basis(it, &old, &new)
        });
        let unlike = Vec::from_iter(unlike.map(|it| &it.name));
        let of_bases = (!unlike.is_empty()).then(|| format!("the two models have different polynomials in these interactions, which are not compared: {}", crate::error::listed(unlike)));
        let of_targets =
            (!is_alike).then(|| format!("the old model is {was}, and the new is {is}"));
        Diff {
            coefficients: changes.into_iter().map(|it| it.1).collect(),
            curves,
            features_added: new.features_not_in(&old),
            features_removed: old.features_not_in(&new),
            levels_added: pairs
                .iter()
                .flat_map(|(old, new)| new.levels_not_in(old))
                .chain(new.members_not_in(&old))
                .collect(),
            levels_removed: pairs
                .iter()
                .flat_map(|(old, new)| old.levels_not_in(new))
                .chain(old.members_not_in(&new))
                .collect(),
            means_shifted: pairs.iter().filter_map(|(old, new)| mean_drift(old, new)).collect(),
            missing_rates_shifted: pairs
                .iter()
                .filter(|it| !places.contains_key(&it.0.identity().0))
                .filter_map(|(old, new)| missing_drift(old, new))
                .collect(),
            warnings: of_targets
                .into_iter()
                .chain(of_references)
                .chain(of_bases)
                .map(|it| WarningCode::ModelsDiffer.says(it))
                .collect(),
        }
    }

    /// Puts the variables of each product in the order that `other` has them in. The hashes of shrunk levels follow from that order, so those stay.
    fn order_like(&mut self, other: &Self) {
        let others: HashMap<_, _> = other
            .features
            .iter()
            .filter(|it| it.variables.len() > 1)
            .map(|it| (it.identity(), it))
            .collect();
        for own in self.features.iter_mut().filter(|it| !matches!(it.effect, Effect::Hashed { .. }))
        {
            let Some(other) = others.get(&own.identity()).filter(|it| it.name != own.name) else {
                continue;
            };
            let (before, place) = (own.feature(), |name: &String| {
                other.variables.iter().position(|it| it.name == *name)
            });
            own.variables.sort_by_key(|it| place(&it.name));
            own.name.clone_from(&other.name);
            if let Effect::Categorical { levels, .. } = &mut own.effect {
                for level in levels {
                    let mut cell = Vec::from_iter(
                        before.factors().map(|it| place(&it.name)).zip(before.cell(&level.level)),
                    );
                    cell.sort();
                    level.level =
                        serde_json::json!(Vec::from_iter(cell.into_iter().map(|it| it.1)))
                            .to_string();
                }
            }
        }
    }

    /// Returns each group or class under the name of a level, such as `store[17]`.
    fn named_members(&self) -> impl Iterator<Item = (String, &Member)> {
        let column =
            self.groups().map_or_else(|| self.response.target.name(), |it| it.0.name.clone());
        self.members
            .iter()
            .flat_map(|it| &it.all)
            .map(move |it| (format!("{column}[{}]", it.name), it))
    }

    fn members_not_in(&self, other: &Self) -> impl Iterator<Item = String> {
        let others = HashSet::<_>::from_iter(other.named_members().map(|it| it.0));
        self.named_members().map(|it| it.0).filter(move |it| !others.contains(it))
    }

    /// Returns the changes within each group or class that both models have, and adds to `curves` how theirs moved.
    fn changes_of_members(&self, new: &Self, curves: &mut Vec<CurveChange>) -> Vec<(f64, Change)> {
        let (olds, mut all) = (HashMap::<_, _>::from_iter(self.named_members()), Vec::new());
        for (name, member) in
            new.named_members().skip(new.classes().len() - new.reported_classes().len())
        {
            let Some(before) = olds.get(&name) else { continue };
            let (mut before, mut now) = (self.of_member(before), new.of_member(member));
            before.order_like(&now);
            rebase::align(&mut before, &mut now);
            curves.extend(
                before
                    .curve_changes(&now)
                    .into_iter()
                    .map(|it| CurveChange { name: whole_name(Some(&member.name), &it.name), ..it }),
            );
            let (class, group) = (
                new.groups().is_none().then_some(&member.name),
                new.groups().map(|_| &member.name),
            );
            all.extend(changes(&before, &now).into_iter().map(|(size, it)| {
                (size, Change { class: class.cloned(), group: group.cloned(), ..it })
            }));
        }
        all
    }

    /// Returns the names of the features that `other` lacks. A numeric and a categorical feature of
    /// the same name count as different.
    pub(crate) fn features_not_in(&self, other: &Self) -> Vec<String> {
        let others: HashSet<_> = other.features.iter().map(FittedFeature::identity).collect();
        let mut names = Vec::from_iter(
            self.features
                .iter()
                .filter(|it| !others.contains(&it.identity()))
                .map(|it| if it.is_in_curve() { it.identity().0 } else { it.name.clone() }),
        );
        names.dedup();
        names
    }
}

/// Returns each change with the size by which it is ranked.
fn changes(old: &Fitted, new: &Fitted) -> Vec<(f64, Change)> {
    let olds: HashMap<String, Estimate> = old.estimates().map(|(name, it, _)| (name, it)).collect();
    let numeric = new.features.iter().filter_map(|it| match it.effect {
        Effect::Numeric { deviation, .. } => Some((it.shown_name(), deviation)),
        _ => None,
    });
    let deviations: HashMap<_, _> = numeric.collect();
    let change = |(name, now, _): (String, Estimate, bool)| {
        let before = olds.get(&name)?;
        let change = now.estimate - before.estimate;
        let std_error =
            now.std_error.or(before.std_error).filter(|_| !now.separated && !before.separated);
        let change_in_std_errors = std_error.map(|it| change / it).filter(|it| it.is_finite());
        // With no standard error, rank by the one that the coefficient would have if fitted alone.
        let alone =
            (new.training.train_loss / now.weight).sqrt() / deviations.get(&name).unwrap_or(&1.0);
        let size = change_in_std_errors.unwrap_or(change / alone).abs().max(0.0);
        Some((
            size,
            Change {
                name,
                class: None,
                group: None,
                old: before.estimate,
                new: now.estimate,
                change,
                change_in_std_errors,
            },
        ))
    };
    new.estimates_but(|it| it.is_in_curve() || has_other_basis(it, old, new))
        .filter(|it| !it.2)
        .filter_map(change)
        .collect()
}

fn has_other_basis(feature: &FittedFeature, old: &Fitted, new: &Fitted) -> bool {
    let mut bases =
        feature.variables.iter().filter(|it| it.value.is_basis()).map(|it| it.value.to_string());
    bases.any(|it| old.basis(&it) != new.basis(&it))
}

fn mean_drift(old: &FittedFeature, new: &FittedFeature) -> Option<Drift> {
    let [before, now] = [old, new].map(|it| match it.effect {
        Effect::Numeric { mean, deviation, slope }
            if slope.weight > 0.0 && !it.variables.iter().any(|it| it.value.is_basis()) =>
        {
            Some((mean, deviation))
        }
        _ => None,
    });
    let ((before, deviation), (now, _)) = before.zip(now)?;
    let has_drifted = now != before && (now - before).abs() >= MEAN_DRIFT * deviation;
    has_drifted.then(|| Drift { name: new.name.clone(), old: before, new: now })
}

fn missing_drift(old: &FittedFeature, new: &FittedFeature) -> Option<Drift> {
    let (before, now) = old.missing_rate().zip(new.missing_rate())?;
    let name = new.feature().whole_name();
    ((now - before).abs() >= MISSING_DRIFT).then_some(Drift { name, old: before, new: now })
}

impl FittedFeature {
    /// A curve is one feature, however many functions it has, and so is a product in any order.
    fn identity(&self) -> (String, bool) {
        let mut names = Vec::from_iter(self.variables.iter().map(|it| it.name.as_str()));
        names.sort_unstable();
        (
            if self.is_in_curve() { self.feature().whole_name() } else { names.join(":") },
            matches!(self.effect, Effect::Numeric { .. }),
        )
    }

    fn missing_rate(&self) -> Option<f64> {
        let present = match &self.effect {
            _ if self.variables.len() > 1 => return None,
            Effect::Numeric { slope, .. } => slope.weight,
            Effect::Categorical { levels, .. } => levels.iter().map(|it| it.effect.weight).sum(),
            Effect::Hashed { .. } => return None,
        };
        Some(self.missing.map_or(0.0, |it| it.weight / (it.weight + present)))
    }

    fn levels_not_in(&self, other: &Self) -> Vec<String> {
        if [self, other].iter().any(|it| matches!(it.effect, Effect::Hashed { .. })) {
            return Vec::new();
        }
        let (feature, others) =
            (self.feature(), HashSet::<_>::from_iter(other.levels().iter().map(|it| &it.level)));
        let own = self.levels().iter().filter(|it| !others.contains(&it.level));
        let missing =
            (self.missing.is_some() && other.missing.is_none()).then(|| feature.missing_name());
        own.map(|it| feature.level_name(&it.level, self.missing.is_some())).chain(missing).collect()
    }
}
