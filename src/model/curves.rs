//! A model's splines and polynomials as curves. Their coefficients mean nothing without their functions.

use serde::Serialize;

use super::{Effect, Fitted, FittedFeature};
use crate::design::triangle;
use crate::encode::Basis;
use crate::linalg::{difference, dot};
use crate::solver::CurveFit;

/// A curve is shown at about this many points.
const POINTS: usize = 45;

/// One fitted spline.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SmoothSummary {
    /// The term's name, such as `s(age)`.
    pub name: String,
    /// The class that it belongs to, if the family is `multinomial`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// The effective degrees of freedom: 1 for a straight line, and at most one less than `k`.
    pub edf: f64,
    /// The curve from its first knot to its last. It is straight beyond them.
    pub curve: Vec<CurvePoint>,
}

/// One point on a spline.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct CurvePoint {
    /// The value of the spline's variable.
    pub x: f64,
    /// What the spline adds to the linear predictor there, less its mean over the training rows.
    pub effect: f64,
    /// The standard error of that effect. The curves of a `multinomial` have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub std_error: Option<f64>,
}

/// The point at which a spline or a polynomial moved furthest.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CurveChange {
    /// The term's name, after that of any class or group.
    pub name: String,
    /// The value of the term's variable.
    pub x: f64,
    /// The old model's effect there, less its mean over the old training rows.
    pub old: f64,
    /// The same for the new model.
    pub new: f64,
    /// The new effect minus the old.
    pub change: f64,
    /// The change divided by the root of the sum of the two models' variances, if they have any.
    pub change_in_std_errors: Option<f64>,
}

/// The features that are the functions of one basis.
pub(super) struct Curve<'a> {
    name: String,
    pub basis: &'a Basis,
    pub coef: Vec<f64>,
    means: Vec<f64>,
    fit: Option<&'a CurveFit>,
}

impl FittedFeature {
    /// Returns whether the feature is one function of an `s()` or a `poly()` that is crossed with nothing.
    pub(super) fn is_in_curve(&self) -> bool {
        matches!(&self.variables[..], [it] if it.value.is_basis())
    }
}

impl Curve<'_> {
    fn at(&self, x: f64) -> CurvePoint {
        let functions = difference(&self.basis.at(&[x]), &self.means);
        let form = |lower: &[f64]| {
            let line = |at: usize| {
                functions[at]
                    * (2.0 * dot(&lower[triangle(at)..][..at], &functions)
                        + lower[triangle(at) + at] * functions[at])
            };
            (0..functions.len()).map(line).sum::<f64>().max(0.0).sqrt()
        };
        let covariance = self
            .fit
            .map(|it| &it.covariance[..])
            .filter(|it| it.len() == triangle(functions.len()));
        CurvePoint { x, effect: dot(&functions, &self.coef), std_error: covariance.map(form) }
    }

    /// Returns values from one end of the curve to the other, with as many between each two landmarks.
    fn grid(&self) -> Vec<f64> {
        let marks = self.basis.landmarks();
        let steps = POINTS.div_ceil(marks.len() - 1);
        let within = marks
            .windows(2)
            .flat_map(|it| (0..steps).map(|at| it[0] + (it[1] - it[0]) * at as f64 / steps as f64));
        within.chain(marks.last().copied()).collect()
    }
}

impl Fitted {
    pub(super) fn basis(&self, text: &str) -> Option<&Basis> {
        self.conventions.as_ref()?.bases.get(text)
    }

    /// Returns the curve whose last function is the feature at `last`, if there is one.
    pub(super) fn curve(&self, last: usize) -> Option<Curve<'_>> {
        let ends = |it: &FittedFeature| it.is_in_curve() && it.feature().items_after() == 0;
        let value = &Some(&self.features[last]).filter(|it| ends(it))?.variables[0].value;
        let basis = self.basis(&value.to_string())?;
        let numbers =
            self.features[(last + 1).checked_sub(basis.width())?..=last].iter().map(|it| match it
                .effect
            {
                Effect::Numeric { mean, slope, .. } => (slope.estimate, mean),
                _ => (0.0, 0.0),
            });
        let (coef, means) = numbers.unzip();
        let earlier = self.features[..last]
            .iter()
            .filter(|it| it.variables[0].value.is_spline() && ends(it))
            .count();
        Some(Curve {
            name: value.name(),
            basis,
            coef,
            means,
            fit: self.curves.get(earlier).filter(|_| value.is_spline()),
        })
    }

    fn all_curves(&self) -> impl Iterator<Item = Curve<'_>> {
        (0..self.features.len()).filter_map(|at| self.curve(at))
    }

    pub(super) fn smooths(&self) -> Vec<SmoothSummary> {
        let of = |curve: Curve| {
            let points = curve.grid().into_iter().map(|x| curve.at(x)).collect();
            // A fit that stopped before it chose the smoothness has no penalty on it.
            let edf = curve.fit.map_or(curve.coef.len() as f64, |it| it.edf);
            SmoothSummary { name: curve.name, class: None, edf, curve: points }
        };
        self.all_curves().filter(|it| matches!(it.basis, Basis::Spline { .. })).map(of).collect()
    }

    /// Returns the splines whose training values can't all lie near their knots, since they are too spread out. Values
    /// from a to b have a variance of at most (b − mean)(mean − a).
    pub fn outgrown_splines(&self) -> Vec<String> {
        let of = |last: usize| {
            let curve = self.curve(last).filter(|it| matches!(it.basis, Basis::Spline { .. }))?;
            // The first function is a straight line.
            let Effect::Numeric { mean, deviation, .. } =
                self.features[last + 1 - curve.coef.len()].effect
            else {
                return None;
            };
            let marks = curve.basis.landmarks();
            let [low, high] = [marks[0], marks[marks.len() - 1]].map(|it| curve.basis.at(&[it])[0]);
            let margin = 0.1 * (high - low);
            (deviation * deviation > (high + margin - mean) * (mean - low + margin)
                && deviation > 0.0)
                .then_some(curve.name)
        };
        (0..self.features.len()).filter_map(of).collect()
    }

    /// Returns how many of the coefficients that are not aliased the splines' penalties take back.
    pub(super) fn freedom_lost(&self) -> f64 {
        let is_counted = |it: &&FittedFeature| {
            it.variables[0].value.is_spline()
                && matches!(it.effect, Effect::Numeric { slope, .. } if !slope.aliased)
        };
        let lost = self.features.iter().filter(is_counted).count() as f64
            - self.curves.iter().map(|it| it.edf).sum::<f64>();
        lost * self.reported_classes().len().max(1) as f64
    }

    /// Returns how each curve that both models have moved, over the values that both cover.
    pub(super) fn curve_changes(&self, new: &Self) -> Vec<CurveChange> {
        let change = |now: Curve| {
            let before = self.all_curves().find(|it| it.name == now.name)?;
            let marks = before.basis.landmarks();
            let at = |x: f64| {
                let [old, new] =
                    [&before, &now].map(|it| it.at(x.clamp(marks[0], marks[marks.len() - 1])));
                let (change, spread) = (
                    new.effect - old.effect,
                    old.std_error.zip(new.std_error).map(|it| it.0.hypot(it.1)),
                );
                let change_in_std_errors = spread.map(|it| change / it).filter(|it| it.is_finite());
                CurveChange {
                    name: now.name.clone(),
                    x: new.x,
                    old: old.effect,
                    new: new.effect,
                    change,
                    change_in_std_errors,
                }
            };
            let size = |it: &CurveChange| it.change_in_std_errors.unwrap_or(it.change).abs();
            now.grid().into_iter().map(at).max_by(|a, b| size(a).total_cmp(&size(b)))
        };
        new.all_curves().filter_map(change).collect()
    }
}
